//! Each change's script for Oracle Database 23ai, under SQL*Plus or SQLcl. None of it has been run on a server.
//!
//! No script removes anything that was there: the application's statements keep their answers, and the
//! rollback has only to drop what was added. Where data moves, the script makes a copy that triggers keep
//! true, and a separate cutover ends the copying.

mod copies;
mod json;
mod parts;
mod scripts;
mod writer;

use afs_core::TableName;
pub(crate) use parts::COLD_AFTER_DAYS;
pub(crate) use writer::write;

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

fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

struct Oracle;

impl Oracle {
    /// Always quoted, which needs no list of reserved words. Oracle allows no quote in a name; doubled, it
    /// fails to parse and still ends nothing.
    fn ident(&self, name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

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
        TableName::new(&base.schema, afs_sql::derived_name(&[&base.name, &word.to_uppercase()]))
    }
}

fn list(items: impl IntoIterator<Item = String>, separator: &str) -> String {
    items.into_iter().collect::<Vec<_>>().join(separator)
}
