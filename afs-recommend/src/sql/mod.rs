//! Each change's SQL.
//!
//! No script removes anything that was there: the application's statements keep their answers, and the
//! rollback has only to drop what was added. Where data moves, the script makes a copy that triggers keep
//! true, and a separate cutover ends the copying.

mod oracle;
mod parts;
mod postgres;
mod writer;

use afs_core::TableName;
pub(crate) use parts::COLD_AFTER_DAYS;
use parts::{Copied, Mirror, View};
pub(crate) use writer::{Written, write};

use crate::input::Field;
use crate::schema::{ColumnId, TableInfo};

/// A change's statements, without their terminators.
#[derive(Default)]
struct Script {
    setup: Vec<String>,
    undo: Vec<String>,
    /// Ends the copying, so that the new table can be written.
    cutover: Vec<String>,
}

impl Script {
    /// This script and then another, undone in the opposite order.
    fn then(mut self, mut next: Self) -> Self {
        self.setup.append(&mut next.setup);
        self.cutover.append(&mut next.cutover);
        next.undo.append(&mut self.undo);
        Self { undo: next.undo, ..self }
    }
}

/// One engine's way to make each kind of object. An error says what the input lacks for it.
trait Dialect {
    fn ident(&self, name: &str) -> String;
    /// A word of a new object's name, in the case that the engine folds to.
    fn word(&self, word: &str) -> String;
    /// The statements as a file for the engine's own client.
    fn render(&self, statements: &[String]) -> String;

    fn index(&self, table: &TableInfo<'_>, name: &TableName, columns: &[ColumnId]) -> Script;
    fn mirror(&self, mirror: &Mirror<'_>) -> Script;
    fn collection(&self, table: &TableInfo<'_>, name: &TableName) -> Script;
    fn view(&self, view: &View<'_>) -> Script;
    /// Also returns an update that uses the new column.
    fn split(
        &self,
        table: &TableInfo<'_>,
        column: ColumnId,
        edits: &str,
        view: &TableName,
    ) -> (Script, String);
    fn compress(&self, table: &TableInfo<'_>, column: ColumnId) -> Script;
    fn promote(&self, table: &TableInfo<'_>, column: ColumnId, fields: &[(String, &Field)]) -> Script;
    fn denormalize(&self, copied: &Copied<'_>) -> Result<Script, String>;
    /// `stored` has the fact's side of the join.
    fn stored_join(&self, stored: &Mirror<'_>, copied: &Copied<'_>) -> Result<Script, String>;
    /// Keeps a table in memory, where the engine can.
    fn pin(&self, table: &TableInfo<'_>) -> Option<Script>;

    fn table(&self, name: &TableName) -> String {
        let parts = [&name.schema, &name.name].into_iter().filter(|part| !part.is_empty());
        list(parts.map(|part| self.ident(part)), ".")
    }

    fn column(&self, table: &TableInfo<'_>, column: ColumnId) -> String {
        self.ident(&table.columns[column].name)
    }

    fn columns(&self, table: &TableInfo<'_>, columns: &[ColumnId]) -> String {
        list(columns.iter().map(|column| self.column(table, *column)), ", ")
    }

    /// The condition that two rows of a table's shape have the same values in `key`.
    fn same_key(&self, table: &TableInfo<'_>, key: &[ColumnId], one: &str, other: &str) -> String {
        list(
            key.iter().map(|id| self.column(table, *id)).map(|name| format!("{one}.{name} = {other}.{name}")),
            " AND ",
        )
    }

    /// The condition that joins a row `f` of one table to a row `d` of another.
    fn joined(
        &self,
        fact: &TableInfo<'_>,
        dimension: &TableInfo<'_>,
        on: &[(ColumnId, ColumnId)],
        f: &str,
        d: &str,
    ) -> String {
        let pair = |&(a, b): &(ColumnId, ColumnId)| {
            format!("{f}.{} = {d}.{}", self.column(fact, a), self.column(dimension, b))
        };
        list(on.iter().map(pair), " AND ")
    }

    /// The name of something that goes with `base`.
    fn beside(&self, base: &TableName, word: &str) -> TableName {
        TableName::new(&base.schema, afs_sql::derived_name(&[&base.name, &self.word(word)]))
    }
}

fn list(items: impl IntoIterator<Item = String>, separator: &str) -> String {
    items.into_iter().collect::<Vec<_>>().join(separator)
}
