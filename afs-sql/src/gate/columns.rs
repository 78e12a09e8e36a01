//! Columns that a proposal adds and fills by its own statements.

use afs_core::{Change, Error, Table, TableName, quote_ident};

use super::{Gate, Listed, Read, check_name, require};
use crate::cursor::Cursor;
use crate::lexer::TokenKind;

/// Words that would start a constraint or a default, and so make a new column refuse or invent values.
const CONSTRAINTS: &[&str] = &[
    "constraint",
    "check",
    "default",
    "foreign",
    "exclude",
    "generated",
    "not",
    "primary",
    "references",
    "unique",
];

/// Types that bring a default and `NOT NULL` with them.
const SERIALS: &[&str] = &["smallserial", "serial", "bigserial", "serial2", "serial4", "serial8"];

impl Gate<'_> {
    pub(super) fn alter_table(&mut self, mut words: Cursor) -> Read {
        words.eat("if exists");
        words.eat("only");
        let name = words.qualified().listed()?;
        require(words.items().all(|mut action| action.eat("alter") || action.eat("add")))?;
        let table = self.table(&name)?;
        words.items().try_for_each(|mut action| match action.eat("add") {
            true => self.add_column(table, action),
            false => self.statistics_target(table, Cursor(&action.0[1..])),
        })
    }

    fn add_column(&mut self, table: &Table, mut words: Cursor) -> Read {
        words.eat("column");
        words.eat("if not exists");
        require(!words.0.first().listed()?.is_any(CONSTRAINTS))?;
        let column = words.name().listed()?;
        check_name(&column)?;
        let name = quote_ident(&column);
        if table.column(&column).is_some() {
            return Err(Error::refused(format!("{} already has a column {name}", table.name)).into());
        }
        let definition = words;
        require(
            !words.0.iter().filter_map(|token| token.name()).any(|name| SERIALS.contains(&name.as_str())),
        )?;
        self.check_inert(definition)?;
        let data_type = words.until(CONSTRAINTS);
        require(!data_type.is_done() && data_type.0.iter().all(|token| token.kind != TokenKind::String))?;
        if words.eat("generated always as") {
            require(words.group().is_some() && words.eat("stored"))?;
        } else {
            self.warnings.push(format!("Nothing keeps the new column {name} true when rows change."));
        }
        require(words.is_done())?;
        let (setup, undo) = self.own_columns(&table.name);
        setup.push(format!("ALTER TABLE {} ADD COLUMN {name} {}", table.name, definition.text()));
        undo.insert(0, format!("ALTER TABLE {} DROP COLUMN {name}", table.name));
        self.added_columns.push((table.name.clone(), column));
        Ok(())
    }

    /// An `UPDATE` that assigns only columns which this proposal added.
    pub(super) fn fill_columns(&mut self, mut words: Cursor) -> Read {
        let table = self.catalog.table(&words.qualified().listed()?).listed()?.name.clone();
        let rest = words;
        words.until(&["set"]);
        require(words.eat("set"))?;
        let assigned = assigned_columns(words).listed()?;
        let is_added = |column: &String| self.added_columns.contains(&(table.clone(), column.clone()));
        require(assigned.iter().all(is_added))?;
        self.check_inert(rest)?;
        self.own_columns(&table).0.push(format!("UPDATE {table} {}", rest.text()));
        Ok(())
    }

    /// The setup and undo of the one change that holds a table's new columns.
    fn own_columns(&mut self, table: &TableName) -> (&mut Vec<String>, &mut Vec<String>) {
        let held =
            |change: &Change| matches!(change, Change::Denormalization { table: held, .. } if held == table);
        let at = self.changes.iter().position(held).unwrap_or_else(|| {
            self.changes.push(Change::Denormalization {
                table: table.clone(),
                setup: Vec::new(),
                undo: Vec::new(),
            });
            self.changes.len() - 1
        });
        match &mut self.changes[at] {
            Change::Denormalization { setup, undo, .. } => (setup, undo),
            _ => unreachable!("the change was found or made as a denormalization"),
        }
    }
}

/// The columns that follow `SET`. Nothing unless every target is a whole column, so that none goes unseen.
fn assigned_columns(words: Cursor) -> Option<Vec<String>> {
    let tokens = words.0;
    // `IS DISTINCT FROM` and `t.where` end nothing.
    let ends = |at: &usize| {
        tokens[*at].depth == 0
            && tokens[*at].is_any(&["from", "where"])
            && !tokens[*at - 1].is_any(&[".", "distinct"])
    };
    let end = (1..tokens.len()).find(ends).unwrap_or(tokens.len());
    let mut columns = Vec::new();
    for mut item in Cursor(&tokens[..end]).items() {
        match item.group() {
            Some(list) => columns.extend(list.names()?),
            None => columns.push(item.name()?),
        }
        item.eat("=").then_some(())?;
    }
    Some(columns)
}
