//! Expressions that build documents and take them apart.

use afs_core::{quote_ident, quote_literal};

use crate::input::Field;
use crate::schema::{ColumnId, TableInfo};
use crate::sql::list;
use crate::types::Family;

/// A function takes at most 100 arguments.
const FIELDS_PER_CALL: usize = 50;
const NUMBER: &str = "^-?[0-9]{1,255}([.][0-9]{1,255})?([eE][-+]?[0-9]{1,3})?$";

/// The name for a column of documents that stands beside the table's key.
pub(super) fn data_column(table: &TableInfo<'_>) -> &'static str {
    if table.row_key.iter().any(|id| table.columns[*id].name == "data") { "data_document" } else { "data" }
}

/// An object of these columns of `row`.
pub(super) fn object(table: &TableInfo<'_>, columns: &[ColumnId], row: &str) -> String {
    let field = |id: &ColumnId| {
        let name = &table.columns[*id].name;
        format!("{}, {row}.{}", quote_literal(name), quote_ident(name))
    };
    let calls = columns
        .chunks(FIELDS_PER_CALL)
        .map(|some| format!("jsonb_build_object({})", list(some.iter().map(field), ", ")));
    list(calls, " || ")
}

/// A field's value. One that is not a number gives NULL, so that a stray document is still accepted.
pub(super) fn field(document: &str, family: Family, field: &Field) -> String {
    let cast = if family.is_json() { "" } else { "::pg_catalog.jsonb" };
    let text = format!(
        "{document}{cast} #>> ARRAY[{}]",
        list(field.path.iter().map(|key| quote_literal(key)), ", ")
    );
    if field.numeric { format!("CASE WHEN ({text}) ~ '{NUMBER}' THEN ({text})::numeric END") } else { text }
}
