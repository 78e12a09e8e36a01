//! Indexes for the foreign-key checks and triggers behind a write, which no plan shows.

use afs_core::{Catalog, Index, IndexKey, Operator, Plan, ReferentialAction, TableName, quote_ident};

use super::Candidate;

/// Reading a smaller table for each check costs too little to be worth an index.
const MIN_ROWS: f64 = 500.0;
/// A guess is worth a build only where triggers take most of the time.
const MIN_TRIGGER_SHARE: f64 = 0.5;

/// One candidate for each foreign key whose table is searched when the statement deletes or rekeys a row.
pub(super) fn candidates(plan: &Plan, catalog: &Catalog, updated: &[String]) -> Vec<Candidate> {
    let written = plan.nodes().filter(|node| node.operator() == Operator::ModifyTable);
    // Each table whose rows go (true) or change (false).
    let mut pending: Vec<(&TableName, bool)> = written
        .filter_map(|node| Some((node.table.as_ref()?, node.variant.as_deref()?)))
        .filter(|(_, operation)| *operation != "Insert")
        .map(|(table, operation)| (table, operation != "Update"))
        .collect();
    let total_ms = plan.execution_ms.map(|ms| ms + plan.deferred_ms.unwrap_or(0.0));
    let mut candidates = Vec::new();
    let mut visited = 0;
    while let Some(&(target, deletes)) = pending.get(visited) {
        visited += 1;
        for (holder, key) in catalog.references_to(target).filter(|(holder, _)| holder.partition_of.is_none())
        {
            if !deletes && !key.referenced_columns.iter().any(|column| updated.contains(column)) {
                continue;
            }
            if deletes
                && key.on_delete == ReferentialAction::Cascade
                && !pending.contains(&(&holder.name, true))
            {
                pending.push((&holder.name, true));
            }
            let reason = format!(
                "The foreign key {} reads all of {} for each row that it checks",
                quote_ident(&key.name),
                quote_ident(&holder.name.name)
            );
            let mut candidate = on_key(&holder.name, &key.columns, reason);
            let fired = plan.triggers.iter().filter(|trigger| trigger.constraint.as_ref() == Some(&key.name));
            let deferred_ms = plan.deferred_ms.filter(|_| key.deferrable).unwrap_or(0.0);
            let own_ms = fired.map(|trigger| trigger.ms).reduce(|a, b| a + b);
            // A check further down a cascade is timed as part of the one above it.
            let hidden_ms =
                plan.triggers.iter().map(|trigger| trigger.ms).sum::<f64>() * f64::from(visited > 1);
            candidate.share = total_ms.map_or(1.0, |total| {
                (own_ms.unwrap_or(hidden_ms) + deferred_ms) / total.max(f64::MIN_POSITIVE)
            });
            if holder.rows.is_none_or(|rows| rows >= MIN_ROWS) {
                candidates.push(candidate);
            }
        }
    }
    candidates
}

/// For a write whose time goes to the user's own triggers, where their statements could not be read. What they search by is
/// usually a foreign key, as when a parent's total is counted again. The largest tables go first.
pub(super) fn behind_triggers(plan: &Plan, catalog: &Catalog) -> Vec<Candidate> {
    let own = plan.triggers.iter().filter(|trigger| trigger.constraint.is_none());
    let own_ms: f64 = own.map(|trigger| trigger.ms).sum();
    let share = plan.execution_ms.map_or(0.0, |ms| own_ms / ms.max(f64::MIN_POSITIVE));
    if share < MIN_TRIGGER_SHARE {
        return Vec::new();
    }
    let most_rows = catalog.tables.iter().filter_map(|table| table.rows).fold(MIN_ROWS, f64::max);
    let mut candidates = Vec::new();
    for table in catalog.tables.iter().filter(|table| table.partition_of.is_none()) {
        let Some(rows) = table.rows.filter(|rows| *rows >= MIN_ROWS) else { continue };
        for key in &table.foreign_keys {
            let reason = format!(
                "Most of the time goes to triggers, which may search {} by its foreign key {}",
                quote_ident(&table.name.name),
                quote_ident(&key.name)
            );
            let mut candidate = on_key(&table.name, &key.columns, reason);
            (candidate.share, candidate.fit) = (share, 0.3 + 0.3 * rows / most_rows);
            candidates.push(candidate);
        }
    }
    candidates
}

fn on_key(table: &TableName, columns: &[String], reason: String) -> Candidate {
    let mut index = Index::default();
    (index.table, index.method) = (table.clone(), "btree".to_owned());
    index.keys = columns.iter().map(|column| column_key(column)).collect();
    let mut candidate = Candidate::new(index, "foreign_key_index", reason);
    candidate.indexes[0].unordered = columns.len();
    candidate
}

fn column_key(name: &str) -> IndexKey {
    let mut key = IndexKey::default();
    (key.expression, key.column) = (quote_ident(name), Some(name.to_owned()));
    key
}
