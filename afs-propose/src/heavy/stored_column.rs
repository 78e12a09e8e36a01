//! Parsing that is done once, when a row is written: text into lexemes, and a large document into its parts.

use afs_core::{Column, Draft, Evidence, Table, TableKind, TypeCategory, quote_ident};
use afs_sql::binder::Bound;
use afs_sql::binder::facts::Facts;
use afs_sql::binder::syntax::{
    ColumnRef, GO_ON, call, column, free_columns, parse_expr, peel, push_new, string, substitute, unused,
};
use afs_sql::printed;
use afs_sql::tree::uncast;
use afs_sql::walk;
use sqlparser::ast::{BinaryOperator, Expr, Ident};

use super::print_widened;
use crate::index::is_immutable;

/// From about this width on, a value is compressed or stored apart, and has to be put together for each key.
const WIDE: u32 = 400;
/// The width of the pointer to a value that is stored apart.
const POINTER: u32 = 18;
/// The escapes on which taking a field of `json` fails.
const UNREADABLE: &str = r"'\\u(0000|[dD][89a-fA-F])'";

/// An expression over one row of a table.
#[derive(PartialEq)]
pub(super) struct Stored<'a> {
    pub table: &'a Table,
    /// With bare columns.
    pub sql: String,
    pub type_name: &'static str,
    pub name: String,
    /// The `json` column that it parses. That can fail, and the new column is then NULL.
    pub parsed: Option<String>,
}

impl Stored<'_> {
    /// What a statement reads from the relation `alias` in place of `expr`.
    pub fn read(&self, alias: &str, expr: &Expr) -> String {
        let new = ColumnRef::new(alias, &self.name);
        if self.parsed.is_some() { format!("coalesce({new}, {expr})") } else { new.to_string() }
    }
}

pub(super) fn adding<'s>(columns: impl Iterator<Item = &'s Stored<'s>>) -> Draft {
    let mut draft = Draft::default();
    for Stored { table, sql, type_name, name, parsed } in columns {
        let guarded = |source: &String| {
            format!("CASE WHEN {}::text !~ {UNREADABLE} THEN {sql} END", quote_ident(source))
        };
        draft.setup.push(format!(
            "ALTER TABLE {} ADD COLUMN {} {type_name} GENERATED ALWAYS AS ({}) STORED",
            table.name,
            quote_ident(name),
            parsed.as_ref().map_or_else(|| sql.clone(), guarded)
        ));
    }
    draft.reason =
        "Each call parses the same stored values again, which a generated column does once.".to_owned();
    draft.notes = vec!["SELECT * on the table gains the new columns, and a write computes them.".to_owned()];
    draft.transforms = vec!["generated_column".to_owned()];
    draft
}

pub(super) fn draft(evidence: &Evidence) -> Option<Draft> {
    let mut bound = read(evidence)?;
    let (mut stored, facts) = (Vec::<Stored>::new(), &bound.facts);
    // Whole expressions are replaced before their parts are looked at.
    let mut wholes = Vec::new();
    let _ = walk::read_expressions(&bound.statement, |expr| {
        if !wholes.iter().any(|(whole, _): &(Expr, _)| afs_sql::tree::any_expr(whole, |part| part == expr))
            && let Some((mut found, alias)) = storable(expr, facts)
        {
            let known = stored.iter().find(|it| (it.table, &it.sql) == (found.table, &found.sql));
            let is_taken =
                |name: &str| found.table.column(name).is_some() || stored.iter().any(|it| it.name == name);
            found.name = known.map_or_else(|| unused(&found.name, is_taken), |it| it.name.clone());
            wholes.push((expr.clone(), parse_expr(&found.read(&alias, expr))));
            push_new(&mut stored, found);
        }
        GO_ON
    });
    wholes.reverse();
    for (whole, new) in wholes {
        let new = new?;
        let _ = walk::edit_expressions(&mut bound.statement, |expr| {
            if *expr == whole {
                expr.clone_from(&new);
            }
            GO_ON
        });
    }
    let mut draft = adding(stored.iter().rev());
    let searched =
        stored.iter().filter(|it| it.type_name == "tsvector" && evidence.statement.sql.contains("@@"));
    let index =
        |it: &Stored| format!("CREATE INDEX ON {} USING gin ({})", it.table.name, quote_ident(&it.name));
    draft.setup.extend(searched.map(index));
    let added = stored.iter().map(|it| (it.table, &it.name));
    (draft.query, draft.promise) = (Some(print_widened(bound, added).filter(|_| !stored.is_empty())?), 0.7);
    Some(draft)
}

/// The `json` columns that the statement takes fields of, as `jsonb`.
pub(super) fn as_jsonb(evidence: &Evidence) -> Option<Draft> {
    let (bound, mut draft) = (read(evidence)?, Draft::default());
    let _ = walk::read_expressions(&bound.statement, |expr| {
        if let Some((table, source, _)) =
            field(expr, &bound.facts).filter(|(_, it, _)| it.type_name == "json")
        {
            let name = quote_ident(&source.name);
            push_new(
                &mut draft.setup,
                format!("ALTER TABLE {} ALTER COLUMN {name} TYPE jsonb USING {name}::jsonb", table.name),
            );
        }
        GO_ON
    });
    draft.reason =
        "A json value is parsed for every field that is taken from it, and a jsonb value never.".to_owned();
    (draft.transforms, draft.promise) = (vec!["json_to_jsonb".to_owned()], 0.4);
    (!draft.setup.is_empty()).then_some(draft)
}

fn read(evidence: &Evidence) -> Option<Bound<'_>> {
    super::read(&evidence.statement.sql, &evidence.catalog).filter(|_| !evidence.statement.kind.is_write())
}

/// What is worth storing of an expression, with its relation's alias.
fn storable<'a>(expr: &Expr, facts: &Facts<'a>) -> Option<(Stored<'a>, String)> {
    let columns = free_columns(expr);
    let first = columns.first().filter(|first| columns.iter().all(|it| it.alias == first.alias))?;
    let table = facts
        .table(&first.alias)
        .filter(|table| matches!(table.kind, TableKind::Table | TableKind::Partitioned))?;
    let (type_name, suffix) = match field(expr, facts) {
        Some((_, source, key))
            if source.statistics.as_ref().is_some_and(|it| it.width > WIDE || it.width == POINTER) =>
        {
            match expr {
                Expr::BinaryOp { op: BinaryOperator::Arrow, .. } if source.category == TypeCategory::Json => {
                    ("json", key)
                }
                Expr::BinaryOp { op: BinaryOperator::Arrow, .. } => ("jsonb", key),
                _ if source.category == TypeCategory::Jsonb => ("text", key),
                _ => return None,
            }
        }
        None if !matches!(expr, Expr::Nested(_)) && is_lexemes(expr) => ("tsvector", "lexemes".to_owned()),
        _ => return None,
    };
    let mut bare = expr.clone();
    substitute(&mut bare, |column| Some(Expr::Identifier(Ident::new(quote_ident(&column.name)))));
    let (sql, term) = (bare.to_string(), printed::term(&bare.to_string()));
    let is_fit = !term.has_input
        && is_immutable(facts.catalog, table, &term)
        && columns.iter().all(|it| table.column(&it.name).is_some_and(|it| it.generated.is_none()));
    let name = format!(
        "{}_{}",
        first.name,
        suffix.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_")
    );
    let parsed = (type_name == "json").then(|| first.name.clone());
    is_fit.then(|| (Stored { table, sql, type_name, name, parsed }, first.alias.clone()))
}

/// `column -> 'key'` or `column ->> 'key'`.
fn field<'a>(expr: &Expr, facts: &Facts<'a>) -> Option<(&'a Table, &'a Column, String)> {
    let Expr::BinaryOp { left, op: BinaryOperator::Arrow | BinaryOperator::LongArrow, right } = expr else {
        return None;
    };
    let (source, key) = (column(left)?, string(uncast(right))?);
    let table = facts.table(&source.alias)?;
    let source = table
        .column(&source.name)
        .filter(|it| matches!(it.category, TypeCategory::Json | TypeCategory::Jsonb))?;
    Some((table, source, key.to_owned()))
}

/// A document for text search, under a configuration that it names.
fn is_lexemes(expr: &Expr) -> bool {
    match (peel(expr), call(peel(expr))) {
        (Expr::BinaryOp { left, op: BinaryOperator::StringConcat, right }, _) => {
            is_lexemes(left) && is_lexemes(right)
        }
        (_, Some(call)) if call.name == "setweight" => call.args.first().is_some_and(|it| is_lexemes(it)),
        (_, Some(call)) => {
            call.name == "to_tsvector" && call.args.len() == 2 && string(uncast(call.args[0])).is_some()
        }
        _ => false,
    }
}
