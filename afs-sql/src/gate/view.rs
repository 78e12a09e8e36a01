//! Materialized views, and the summary tables that stand in for them on DuckDB.

use afs_core::{Change, StatementKind, TableName};

use super::{Gate, Listed, Read, check_name, require};
use crate::cursor::Cursor;
use crate::lexer::span;
use crate::pasted::kind_of;

impl Gate<'_> {
    pub(super) fn view(&mut self, sql: &str, mut words: Cursor) -> Read {
        words.eat("if not exists");
        let mut name = words.qualified().listed()?;
        check_name(&name.name)?;
        if name.schema.is_empty() {
            name.schema = self
                .catalog
                .search_path
                .iter()
                .find(|schema| !schema.starts_with(['$']) && !schema.starts_with("pg_"))
                .cloned()
                .unwrap_or_default();
        }
        let columns = words.group().map(|list| list.names().listed()).transpose()?;
        require(words.eat("as"))?;
        // The view is always filled: an empty one cannot be read.
        let query = match words.0 {
            [query @ .., with, data] if with.is("with") && data.is("data") => query,
            [query @ .., with, no, data] if with.is("with") && no.is("no") && data.is("data") => query,
            query => query,
        };
        self.check_inert(Cursor(query))?;
        require(kind_of(query)? == StatementKind::Select)?;
        let query = match (columns, span(sql, query)) {
            (Some(columns), query) => {
                let names: Vec<_> =
                    columns.iter().map(|name| self.catalog.engine.quote_ident(name)).collect();
                format!("SELECT * FROM ({query}) AS named ({})", names.join(", "))
            }
            (None, query) => query.to_owned(),
        };
        self.add(match self.is_duckdb() {
            true => Change::SummaryTable { name, query },
            false => Change::MaterializedView {
                name,
                query,
                search_path: self.needed_path(),
                reader: self.catalog.role.clone(),
            },
        });
        Ok(())
    }

    /// The one grant that a view of the proposal's own gets anyway.
    pub(super) fn grant(&self, mut words: Cursor) -> Read {
        words.eat("table");
        self.own_view(&words.qualified().listed()?).listed()?;
        require(words.eat("to") && Some(words.name().listed()?) == self.catalog.role && words.is_done())
    }

    /// Refreshing a view that was only just filled changes nothing, so it is left out.
    pub(super) fn refresh(&self, mut words: Cursor) -> Read {
        words.eat("concurrently");
        self.own_view(&words.qualified().listed()?).listed()?;
        words.eat("with data");
        require(words.is_done())
    }

    /// The full name of a view that this proposal makes.
    pub(super) fn own_view(&self, wanted: &TableName) -> Option<TableName> {
        self.changes.iter().find_map(|change| match change {
            Change::MaterializedView { name, .. } if name.name == wanted.name => {
                (wanted.schema.is_empty() || wanted.schema == name.schema).then(|| name.clone())
            }
            _ => None,
        })
    }
}
