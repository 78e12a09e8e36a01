//! Names and values in AFS's own statements.

use afs_core::TableName;

/// A name that is always quoted: DuckDB reserves words that PostgreSQL does not.
pub(crate) fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// With its database, because `sales.day` is ambiguous where a schema has the database's name.
pub(crate) fn quoted_table(database: &str, name: &TableName) -> String {
    [database, name.schema.as_str(), name.name.as_str()].map(quoted).join(".")
}

/// A string literal. DuckDB reads no backslash in one.
pub(crate) fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
