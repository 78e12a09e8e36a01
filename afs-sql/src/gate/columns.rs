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
        require(
            words.items().all(|mut action| action.eat("alter") || action.eat("add") || action.eat("set (")),
        )?;
        let table = self.table(&name)?;
        words.items().try_for_each(|mut action| match () {
            () if action.eat("add") => self.add_column(table, action),
            () if action.eat("set") => self.autovacuum(table, action),
            () => self.alter_column(table, Cursor(&action.0[1..])),
        })
    }

    fn alter_column(&mut self, table: &Table, mut words: Cursor) -> Read {
        words.eat("column");
        let column = words.name().listed()?;
        if words.eat("set statistics") {
            return self.statistics_target(table, column, words);
        } else if words.eat("set compression") {
            return self.compression(table, column, words);
        } else if words.eat("set") {
            let options = words.group().filter(|_| words.is_done()).listed()?;
            return self.distinct_values(table, column, options);
        }
        require(words.eat("type jsonb") && table.column(&column).listed()?.type_name == "json")?;
        let is_cast = words.eat("using") && words.name().as_ref() == Some(&column) && words.eat(":: jsonb");
        require(is_cast && words.is_done())?;
        let name = quote_ident(&column);
        self.difference = Some(format!(
            "As jsonb, {name} loses its spacing, the order of its keys and repeated keys, which the undo does not bring \
             back, and it refuses \\u0000."
        ));
        let to =
            |to: &str| format!("ALTER TABLE {} ALTER COLUMN {name} TYPE {to} USING {name}::{to}", table.name);
        let (setup, undo) = self.own_columns(&table.name, true);
        setup.push(to("jsonb"));
        undo.insert(0, to("json"));
        Ok(())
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
        let is_generated = words.eat("generated always as");
        if is_generated {
            require(words.group().is_some() && words.eat("stored"))?;
        } else {
            self.warnings.push(format!("Nothing keeps the new column {name} true when rows change."));
        }
        require(words.is_done())?;
        let (setup, undo) = self.own_columns(&table.name, is_generated);
        let action = format!("ADD COLUMN {name} {}", definition.text());
        match setup.last_mut().filter(|_| is_generated) {
            // Each statement would rewrite the table.
            Some(earlier) => *earlier += &format!(",\n    {action}"),
            None => setup.push(format!("ALTER TABLE {} {action}", table.name)),
        }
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
        self.own_columns(&table, false).0.push(format!("UPDATE {table} {}", rest.text()));
        Ok(())
    }

    /// The setup and undo of the one change that holds a table's new columns: those that the server keeps true, or the others.
    fn own_columns(&mut self, table: &TableName, is_stored: bool) -> (&mut Vec<String>, &mut Vec<String>) {
        let (name, setup, undo) = (table.clone(), Vec::new(), Vec::new());
        let new = match is_stored {
            true => Change::StoredColumn { table: name, setup, undo },
            false => Change::Denormalization { table: name, setup, undo },
        };
        let held = self.changes.iter().position(|it| (it.kind(), it.table()) == (new.kind(), Some(table)));
        let at = held.unwrap_or(self.changes.len());
        self.changes.extend(held.is_none().then_some(new));
        match &mut self.changes[at] {
            Change::Denormalization { setup, undo, .. } | Change::StoredColumn { setup, undo, .. } => {
                (setup, undo)
            }
            _ => unreachable!("the change was found or made as one of the two"),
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
