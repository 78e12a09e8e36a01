//! Indexes for the foreign-key checks behind a write, which no plan shows.

use afs_core::{Catalog, Index, IndexKey, Plan, ReferentialAction, TableName, quote_ident};

use super::Candidate;

/// Reading a smaller table for each check costs too little to be worth an index.
const MIN_ROWS: f64 = 500.0;

/// One candidate for each foreign key whose table is searched when the statement deletes or rekeys a row.
pub(super) fn candidates(plan: &Plan, catalog: &Catalog, updated: &[String]) -> Vec<Candidate> {
    let written = plan.nodes().filter(|node| node.node_type == "ModifyTable");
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
            let mut index = Index::default();
            (index.table, index.method) = (holder.name.clone(), "btree".to_owned());
            index.keys = key.columns.iter().map(|column| column_key(column)).collect();
            let reason = format!(
                "The foreign key {} reads all of {} for each row that it checks",
                quote_ident(&key.name),
                quote_ident(&holder.name.name)
            );
            let mut candidate = Candidate::new(index, "foreign_key_index", reason);
            candidate.indexes[0].unordered = key.columns.len();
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

fn column_key(name: &str) -> IndexKey {
    let mut key = IndexKey::default();
    (key.expression, key.column) = (quote_ident(name), Some(name.to_owned()));
    key
}
