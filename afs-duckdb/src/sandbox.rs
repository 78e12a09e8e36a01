//! DuckDB's statements for generated rows.

use afs_core::{Column, Engine, NewRows, Sandbox, Table, TableName, TypeCategory};

use crate::quoting::literal;

pub(crate) struct DuckDbSandbox {
    pub(crate) database: String,
}

/// A witness is for people to read, so only what needs quotes gets them.
fn name(name: &str) -> String {
    Engine::DuckDb.quote_ident(name)
}

impl Sandbox for DuckDbSandbox {
    fn empty(&self, _: &[TableName]) -> Vec<String> {
        Vec::new()
    }

    /// DuckDB makes a foreign key only with its table, so tables cannot need each other.
    fn insert(&self, tables: &[NewRows<'_>], _: bool) -> Vec<String> {
        tables.iter().flat_map(|rows| self.insert_into(rows)).collect()
    }

    fn check_deferred(&self) -> Option<String> {
        None
    }

    /// A DuckDB sequence cannot be moved.
    fn skip_used_keys(&self, _: &Table) -> Vec<String> {
        Vec::new()
    }

    fn refresh(&self, _: &TableName) -> Option<String> {
        None
    }

    fn quote(&self, text: &str) -> String {
        literal(text)
    }

    fn read_as(&self, column: &Column, text: &str) -> String {
        match column.category {
            TypeCategory::Array => {
                format!(r"TRY_CAST(regexp_replace({text}, '^\{{(.*)\}}$', '[\1]') AS {})", column.base_type)
            }
            _ => format!("TRY_CAST({text} AS {})", column.base_type),
        }
    }
}

impl DuckDbSandbox {
    fn insert_into(&self, new: &NewRows<'_>) -> Vec<String> {
        let schema = &new.table.name.schema;
        // A schema that has the database's name is ambiguous on its own.
        let database = schema.eq_ignore_ascii_case(&self.database).then_some(schema);
        let parts = database.into_iter().chain([schema, &new.table.name.name]);
        let table = parts.map(|part| name(part)).collect::<Vec<_>>().join(".");
        if new.columns.is_empty() {
            return vec![format!("INSERT INTO {table} DEFAULT VALUES"); new.rows.len()];
        }
        let names: Vec<_> = new.columns.iter().map(|column| name(&column.name)).collect();
        let row = |values: &Vec<Option<&str>>| {
            let values = new.columns.iter().zip(values).map(|(column, value)| self.literal(column, *value));
            format!("({})", values.collect::<Vec<_>>().join(", "))
        };
        // A row does not see a parent that its own statement inserts.
        let points_at_itself = new.table.foreign_keys.iter().any(|key| key.references == new.table.name);
        let insert = |rows: &[Vec<Option<&str>>]| {
            let rows: Vec<_> = rows.iter().map(row).collect();
            format!("INSERT INTO {table} ({}) VALUES {}", names.join(", "), rows.join(", "))
        };
        new.rows.chunks(if points_at_itself { 1 } else { usize::MAX }).map(insert).collect()
    }
}
