//! Oracle's documents: duality views, and expressions that build documents and take them apart.

use super::parts::{Document, View, Writes};
use super::{Oracle, list, literal};
use crate::input::Field;
use crate::schema::{ColumnId, TableInfo};

/// Parts of the names of the types that a duality view cannot show.
const UNSUPPORTED: [&str; 9] =
    ["LOCAL TIME ZONE", "LONG", "BFILE", "ROWID", "XMLTYPE", "ANYTYPE", "ANYDATA", "URITYPE", "SDO_"];

pub(super) fn duality_view(view: &View<'_>) -> String {
    let table = view.root.table;
    let rights = match view.writes {
        Writes::None => "NOINSERT NOUPDATE NODELETE",
        Writes::Updates => "NOINSERT UPDATE NODELETE",
        Writes::All => "INSERT UPDATE DELETE",
    };
    let id = match &table.row_key[..] {
        [only] => format!("s.{}", Oracle.column(table, *only)),
        several => format!("{{{}}}", list(several.iter().map(|id| pair(table, *id, "s", ":")), ", ")),
    };
    let own = shown(&view.root).filter(|id| !table.row_key.contains(id)).map(|id| pair(table, id, "s", ":"));
    let nested = view.children.iter().zip(1..).map(|(child, n)| {
        let (rows, alias) = (child.rows.table, format!("c{n}"));
        let wanted = |id: &ColumnId| rows.row_key.contains(id) || child.on.iter().all(|pair| pair.0 != *id);
        format!(
            "{} : [SELECT JSON {{{}}}\n    FROM {} {alias} WITH {rights} WHERE {}]",
            literal(&child.field),
            list(shown(&child.rows).filter(wanted).map(|id| pair(rows, id, &alias, ":")), ", "),
            Oracle.table(&rows.name),
            Oracle.joined(rows, table, child.on, &alias, "s")
        )
    });
    format!(
        "CREATE JSON RELATIONAL DUALITY VIEW {} AS\nSELECT JSON {{\n  {}}}\nFROM {} s WITH {rights}",
        Oracle.table(&view.name),
        list(std::iter::once(format!("'_id' : {id}")).chain(own).chain(nested), ",\n  "),
        Oracle.table(&table.name)
    )
}

fn shown<'d>(document: &'d Document<'_>) -> impl Iterator<Item = ColumnId> + 'd {
    document.columns.iter().copied().filter(|id| {
        let data_type = document.table.columns[*id].input.data_type.to_ascii_uppercase();
        !UNSUPPORTED.iter().any(|name| data_type.contains(name))
    })
}

fn pair(table: &TableInfo<'_>, id: ColumnId, row: &str, separator: &str) -> String {
    format!("{} {separator} {row}.{}", literal(&table.columns[id].name), Oracle.column(table, id))
}

/// A document of those of these columns that are not null.
pub(super) fn optional(table: &TableInfo<'_>, columns: &[ColumnId], row: &str) -> String {
    format!(
        "JSON_OBJECT({} ABSENT ON NULL RETURNING JSON)",
        list(columns.iter().map(|id| pair(table, *id, row, "VALUE")), ", ")
    )
}

/// A document of a whole row, with its key as `_id`.
pub(super) fn whole(table: &TableInfo<'_>, row: &str) -> String {
    let id = match &table.row_key[..] {
        [only] => format!("{row}.{}", Oracle.column(table, *only)),
        several => optional(table, several, row),
    };
    let rest = (0..table.columns.len())
        .filter(|id| !table.row_key.contains(id))
        .map(|id| pair(table, id, row, "VALUE"));
    format!(
        "JSON_OBJECT({} RETURNING JSON)",
        list(std::iter::once(format!("'_id' VALUE {id}")).chain(rest), ", ")
    )
}

/// The condition that the collection's document `m` is the one for `row`.
pub(super) fn has_id(table: &TableInfo<'_>, row: &str) -> String {
    let keys = || table.row_key.iter().copied().zip(1..);
    let field =
        |id: ColumnId| if table.row_key.len() == 1 { String::new() } else { step(&table.columns[id].name) };
    let tests = list(keys().map(|(id, n)| format!("@._id{} == $k{n}", field(id))), " && ");
    let values = list(keys().map(|(id, n)| format!("{row}.{} AS \"k{n}\"", Oracle.column(table, id))), ", ");
    format!("JSON_EXISTS(m.DATA, {} PASSING {values})", literal(&format!("$?({tests})")))
}

fn step(key: &str) -> String {
    format!(".{}", serde_json::Value::from(key))
}

pub(super) fn field_type(field: &Field) -> &'static str {
    if field.numeric { "NUMBER" } else { "VARCHAR2(4000)" }
}

pub(super) fn field(document: &str, field: &Field) -> String {
    let path = literal(&format!("${}", list(field.path.iter().map(|key| step(key)), "")));
    format!("JSON_VALUE({document}, {path} RETURNING {} NULL ON ERROR)", field_type(field))
}
