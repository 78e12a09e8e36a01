//! Statements that read much of a table for a few of its rows.

use serde_json::json;

use super::{DetectedPattern, Level, PatternType, metrics};
use crate::advisor::Advisor;
use crate::input::MissingIndex;
use crate::number::{duration, total};
use crate::schema::TableId;
use crate::workload::{Statement, TableUse};

/// With no plan, a lookup counts where the table has this many rows for each that it returns.
const ROWS_FOR_EACH_FOUND: f64 = 10_000.0;

/// One pattern for each index that no other of them makes needless.
pub(super) fn detect(advisor: &Advisor<'_>, id: TableId) -> Vec<DetectedPattern> {
    let table = &advisor.tables.list[id];
    let is_unindexed = |statement: &Statement<'_>, used: &TableUse| {
        let is_selective =
            statement.query.avg_rows.is_some_and(|rows| rows.max(1.0) * ROWS_FOR_EACH_FOUND <= table.rows);
        let is_lookup = !statement.aggregates && statement.join_count == 0 && !used.looked_up.is_empty();
        !advisor.has_plans && is_selective && is_lookup && table.has_index_on(&used.looked_up) == Some(false)
    };
    let mut wanting: Vec<(&Statement, Option<&MissingIndex>, String)> = Vec::new();
    for (statement, used) in advisor.statements.on(id) {
        match statement.query.missing_index.as_ref().filter(|it| it.index.table == table.name) {
            Some(it) => wanting.push((statement, Some(it), afs_sql::index_definition(&it.index))),
            None if is_unindexed(statement, used) => {
                wanting.push((
                    statement,
                    None,
                    format!("({})", table.names(used.looked_up.clone()).join(", ")),
                ));
            }
            None => {}
        }
    }
    // The widest first, since it may serve the others.
    wanting.sort_by_key(|(_, missing, _)| std::cmp::Reverse(missing.map(|it| it.index.keys.len())));
    let mut patterns = Vec::new();
    while let Some((first, index, definition)) = wanting.first().cloned() {
        let is_served = |(_, other, own): &mut (_, Option<&MissingIndex>, String)| {
            *own == definition
                || index.zip(*other).is_some_and(|(a, b)| afs_propose::serves(&a.index, &b.index))
        };
        let ms = total(
            wanting.extract_if(.., is_served).map(|(statement, ..)| statement.per_day * statement.ms()),
        );
        let words = definition.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        patterns.push(DetectedPattern {
            pattern_id: format!("MISSING_INDEX_{}_{}", table.label, Vec::from_iter(words).join("_")),
            pattern_type: PatternType::MissingIndex,
            severity: Level::high_if(ms > advisor.options.thresholds.join_high_benefit_ms_per_day),
            confidence: index.map_or(0.5, |it| it.time_share.clamp(0.0, 1.0)),
            affected_objects: vec![table.label.clone()],
            description: format!(
                "Statements that take {} a day lack an index on {} {definition}",
                duration(ms),
                table.label
            ),
            metrics: metrics(json!({"query_id": first.id(), "total_ms_per_day": ms})),
            recommendation_hint: format!("Index {} {definition}", table.label),
        });
    }
    patterns
}
