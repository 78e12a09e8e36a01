//! The evidence as a model is shown it.
//!
//! Statistics appear as counts and shares only. A plan appears without its conditions, which can hold
//! parameter values that were drawn from the tables.

use std::collections::BTreeSet;
use std::fmt::Write;

use afs_core::{Column, Draft, Engine, Evidence, Plan, PlanNode, Table, TableKind, quote_ident, units};
use serde_json::json;

const MOST_TABLES: usize = 30;
const MOST_COLUMNS: usize = 80;
const MOST_STEPS: usize = 80;
const HOT_SPOTS: usize = 5;

pub(crate) fn of(evidence: &Evidence) -> String {
    let mut sections = vec![
        format!("## Statement\n{}", evidence.statement.sql),
        format!("## Tables\n{}", tables(evidence)),
        format!("## Plan\n{}", plan(&evidence.plan)),
    ];
    let background = &evidence.background;
    if !background.profile.is_empty() {
        sections.push(format!("## Known of this engine\n{}", background.profile.join("\n")));
    }
    sections.extend(background.examples.iter().map(|example| {
        let (outcome, tried) = (&example.outcome, idea(&example.draft));
        format!("## An earlier attempt on a like statement: {outcome}\n{}\nTried: {tried}", example.original)
    }));
    sections.join("\n\n")
}

/// A partitioning's bounds come from the table's values, so its setup is left out.
pub(crate) fn idea(draft: &Draft) -> String {
    let partitions = draft.setup.iter().any(|sql| sql.to_uppercase().contains("FOR VALUES"));
    let setup = if partitions { json!("(partitions a table)") } else { json!(draft.setup) };
    json!({"setup": setup, "query": draft.query, "settings": draft.settings}).to_string()
}

fn tables(evidence: &Evidence) -> String {
    let catalog = &evidence.catalog;
    let text = evidence.statement.sql.to_lowercase();
    // A plan names no view. DuckDB's also leaves out files, and tables that their statistics rule out.
    let is_named = |table: &&Table| {
        (table.kind == TableKind::View || evidence.engine == Engine::DuckDb)
            && text.contains(&table.name.name.to_lowercase())
    };
    let read =
        evidence.plan.tables().into_iter().filter_map(|name| catalog.table(name)).map(|t| catalog.root(t));
    let mut seen = BTreeSet::new();
    let mut tables: Vec<_> = read.chain(catalog.relations().filter(is_named)).collect();
    if evidence.statement.kind.is_write() {
        let pointing =
            tables.iter().flat_map(|table| catalog.references_to(&table.name)).map(|(child, _)| child);
        tables.extend(pointing.collect::<Vec<_>>());
    }
    let distinct = tables.into_iter().filter(|table| seen.insert(&table.name));
    distinct.take(MOST_TABLES).map(|one| table(one, &text)).collect::<Vec<_>>().join("\n")
}

fn table(table: &Table, statement: &str) -> String {
    let is_wanted =
        |c: &&Column| table.columns.len() <= MOST_COLUMNS || statement.contains(&c.name.to_lowercase());
    let columns = table.columns.iter().filter(is_wanted).map(column);
    if let Some(query) = table.definition.as_ref().filter(|_| table.kind == TableKind::View) {
        // DuckDB keeps a view's `*` as it was written.
        let head = format!("view {}: {}", table.name, query.trim());
        return std::iter::once(head).chain(columns).collect::<Vec<_>>().join("\n  ");
    }
    let list = |names: &[String]| names.iter().map(|name| quote_ident(name)).collect::<Vec<_>>().join(", ");
    let rows = table.rows.map_or_else(|| "never counted".to_owned(), |rows| format!("about {rows:.0} rows"));
    let mut lines = vec![format!("table {} ({rows})", table.name)];
    lines.extend(columns);
    lines.extend(table.unique_keys.iter().map(|key| {
        format!("{} ({})", if key.primary { "PRIMARY KEY" } else { "UNIQUE" }, list(&key.columns))
    }));
    lines.extend(table.foreign_keys.iter().filter(|key| key.validated).map(|key| {
        format!(
            "FOREIGN KEY ({}) REFERENCES {} ({})",
            list(&key.columns),
            key.references,
            list(&key.referenced_columns)
        )
    }));
    lines.extend(table.checks.values().map(|check| format!("CHECK {check}")));
    lines.extend(
        table
            .indexes
            .iter()
            .map(|index| format!("INDEX {} {}", index.name, afs_sql::index_definition(index))),
    );
    lines.extend(table.partitioning.iter().map(|by| format!("PARTITION BY {}", by.definition)));
    lines.extend(table.row_security.then(|| "row-level security applies".to_owned()));
    lines.join("\n  ")
}

fn column(column: &Column) -> String {
    let mut line = format!(
        "{} {}{}",
        quote_ident(&column.name),
        column.type_name,
        if column.not_null { " NOT NULL" } else { "" }
    );
    if let Some((statistics, distinct)) = column.statistics.as_ref().and_then(|s| Some((s, s.distinct?))) {
        let _ = write!(line, " -- {distinct:.0} distinct");
        if statistics.null_fraction > 0.0 {
            let _ = write!(line, ", {:.0}% NULL", 100.0 * statistics.null_fraction);
        }
    }
    line
}

pub(crate) fn plan(plan: &Plan) -> String {
    let mut lines = Vec::new();
    let mut pending = vec![(0, &plan.root)];
    while let Some((depth, node)) = pending.pop().filter(|_| lines.len() < MOST_STEPS) {
        lines.push(format!("{}{}", "  ".repeat(depth), step(node)));
        pending.extend(node.children.iter().rev().map(|child| (depth + 1, child)));
    }
    lines.extend(plan.jit_ms.map(|ms| format!("JIT compilation: {}", units::time(ms))));
    let spots = plan.hot_spots().into_iter().take(HOT_SPOTS).filter(|(_, share)| *share >= 0.05);
    lines.extend(spots.map(|(what, share)| format!("Hot spot: {:.0}% of the time in {what}", 100.0 * share)));
    lines.join("\n")
}

fn step(node: &PlanNode) -> String {
    let mut line = node.subplan.iter().fold(node.label(), |label, subplan| format!("{subplan}: {label}"));
    let _ = write!(line, ", expected {:.0} rows", node.estimated_rows);
    if let (Some(rows), Some(loops), Some(ms)) = (node.actual_rows, node.loops, node.total_ms()) {
        let _ = write!(line, ", got {rows:.0} x {loops:.0} loops in {}", units::time(ms));
    }
    if let Some(removed) = node.rows_removed.filter(|rows| *rows > 0.0) {
        let _ = write!(line, ", filtered out {removed:.0}");
    }
    if let Some(kb) = node.spilled_kb {
        let _ = write!(line, ", spilled {kb} kB");
    }
    line
}

#[cfg(test)]
mod tests {
    use afs_core::TableName;

    use super::*;

    #[test]
    fn on_duckdb_a_relation_that_the_plan_leaves_out_is_shown_with_its_columns() {
        for kind in [TableKind::Table, TableKind::View] {
            let mut fare = Column::default();
            (fare.name, fare.type_name) = ("fare".to_owned(), "DOUBLE".to_owned());
            let mut trips = Table::default();
            (trips.name, trips.kind, trips.columns) = (TableName::new("main", "trips"), kind, vec![fare]);
            trips.definition = Some("SELECT * FROM 'trips.parquet'".to_owned());
            let mut evidence = Evidence::default();
            (evidence.engine, evidence.statement.sql) = (Engine::DuckDb, "FROM trips".to_owned());
            evidence.catalog.tables.push(trips.into());
            assert!(tables(&evidence).contains("fare DOUBLE"));
        }
    }
}
