//! The hazards of changes that are allowed.

use afs_core::{Change, Column, Index, IndexKey, Table, TypeCategory, quote_ident};

use super::Gate;
use crate::cursor::Cursor;
use crate::lexer::{Token, TokenKind, tokenize};
use crate::writes::updated_columns;

/// A B-tree entry holds 2,704 bytes, and a character takes up to four.
const SAFE_CHARACTERS: u32 = 670;
const TEXT_TYPES: &[&str] = &["text", "varchar", "character", "char", "bpchar", "citext", "name"];
const SHORT_RESULTS: &[&str] = &["md5", "sha256", "hashtext", "length", "char_length", "cardinality", "left"];
const FAILING_CALLS: &[&str] = &["to_number", "to_date", "to_timestamp", "jsonb_array_length", "sqrt", "ln"];

/// The warnings, which lower a proposal's score, and the notes, which do not.
pub(super) fn review(gate: &Gate, statement: &str, own_notes: &[String]) -> (Vec<String>, Vec<String>) {
    let (mut warnings, mut notes) = (gate.warnings.clone(), own_notes.to_vec());
    let updated = updated_columns(statement);
    for change in &gate.changes {
        match change {
            Change::Index(index) => {
                if let Some(table) = gate.catalog.table(&index.table) {
                    warnings.extend(index_hazards(index, table, &updated));
                }
                if index.partitions.is_some() {
                    notes.push(
                        "Each partition's index is built without blocking writes. Attaching it, and the undo, \
                         lock briefly and wait for running queries."
                            .to_owned(),
                    );
                }
            }
            Change::MaterializedView { name, .. } => {
                warnings.push(format!(
                    "The view goes stale: it shows the rows as they were at the last REFRESH MATERIALIZED VIEW {name}."
                ));
                notes.push(format!(
                    "Row-level security does not apply to {name}, and other roles need SELECT on it granted."
                ));
            }
            Change::SummaryTable { name, .. } => warnings.push(format!(
                "The table goes stale: run the setup again, as CREATE OR REPLACE TABLE {name}, when the data changes."
            )),
            Change::Partitioning { table, .. } | Change::Denormalization { table, .. } => {
                warnings.push(format!("The migration blocks reads and writes of {table} until it ends."));
            }
            _ => {}
        }
    }
    let off = |value: &str| ["off", "false", "0", "no"].contains(&value.to_ascii_lowercase().as_str());
    for (name, _) in gate.settings.iter().filter(|(name, value)| name.starts_with("enable_") && off(value)) {
        warnings.push(format!(
            "With {name} off, the planner cannot go back to that method when the data changes."
        ));
    }
    if let Some(optimizers) = gate.settings.get("disabled_optimizers") {
        warnings.push(format!("Without {optimizers}, the plan may suffer when the data changes."));
    }
    for name in
        ["disabled_optimizers", "threads"].into_iter().filter(|name| gate.settings.contains_key(*name))
    {
        notes.push(format!(
            "{name} holds for every connection to the database: RESET it after the statement."
        ));
    }
    (without_repeats(warnings), without_repeats(notes))
}

fn without_repeats(mut texts: Vec<String>) -> Vec<String> {
    let mut seen = std::collections::BTreeSet::new();
    texts.retain(|text| seen.insert(text.clone()));
    texts
}

/// An index that built cleanly can still refuse a later row, or slow the write that it is meant to help.
fn index_hazards(index: &Index, table: &Table, updated: &[String]) -> Vec<String> {
    let mut hazards = Vec::new();
    let carried = index.include.iter().filter(|name| table.column(name).is_some_and(is_unbounded));
    let long = index.keys.iter().filter(|key| can_be_long(key, table)).map(|key| key.expression.clone());
    let long: Vec<_> = long.chain(carried.map(|name| quote_ident(name))).collect();
    if index.method == "btree" && !long.is_empty() {
        hazards.push(format!(
            "Nothing limits the length of {}, and the index will refuse a row whose entry is over about 2,700 bytes.",
            long.join(", ")
        ));
    }
    let mut used = index.include.clone();
    for expression in index.keys.iter().map(|key| &key.expression).chain(&index.predicate) {
        let tokens = tokenize(expression).unwrap_or_default();
        if can_fail(&tokens, table) {
            hazards.push(format!("The index will refuse a row for which {expression} cannot be computed."));
        }
        used.extend(columns_in(&tokens, table).map(|column| column.name.clone()));
    }
    if let Some(column) = used.iter().find(|column| updated.contains(column)) {
        hazards.push(format!(
            "The statement updates {}; with that column indexed, each such update writes to every index of the table.",
            quote_ident(column)
        ));
    }
    hazards
}

fn columns_in<'t>(tokens: &'t [Token], table: &'t Table) -> impl Iterator<Item = &'t Column> {
    tokens.iter().filter_map(|token| table.column(&token.name()?))
}

fn is_unbounded(column: &Column) -> bool {
    let limit = column.base_type.split(['(', ')']).nth(1).and_then(|length| length.parse::<u32>().ok());
    match column.category {
        TypeCategory::Text => limit.is_none_or(|limit| limit > SAFE_CHARACTERS),
        TypeCategory::Json | TypeCategory::Jsonb | TypeCategory::Bytes | TypeCategory::Array => true,
        _ => false,
    }
}

fn can_be_long(key: &IndexKey, table: &Table) -> bool {
    let tokens = tokenize(&key.expression).unwrap_or_default();
    let mut call = Cursor(&tokens);
    let shortened = call.take().is_some_and(|name| name.is_any(SHORT_RESULTS)) && call.group().is_some();
    !shortened && !converts(&tokens) && columns_in(&tokens, table).any(is_unbounded)
}

/// Whether something other than a literal is cast to a type that is not text.
fn converts(tokens: &[Token]) -> bool {
    let converts = |three: &[Token]| {
        three[1].is_any(&["::", "as"]) && three[0].kind != TokenKind::String && !three[2].is_any(TEXT_TYPES)
    };
    tokens.windows(3).any(converts)
}

fn can_fail(tokens: &[Token], table: &Table) -> bool {
    let is_text = |column: &Column| {
        matches!(column.category, TypeCategory::Text | TypeCategory::Json | TypeCategory::Jsonb)
    };
    let fails = |two: &[Token]| {
        two[0].is_any(FAILING_CALLS) && two[1].is("(")
            || two[0].is_any(&["/", "%"]) && two[1].kind != TokenKind::Number
    };
    converts(tokens) && columns_in(tokens, table).any(is_text) || tokens.windows(2).any(fails)
}
