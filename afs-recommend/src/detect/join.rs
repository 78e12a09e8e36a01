//! Expensive joins: much of the workload joins a stable table for a few of its columns.

use std::collections::BTreeSet;

use serde_json::json;

use super::{DetectedPattern, Level, PatternType, metrics};
use crate::advisor::Advisor;
use crate::number::{share, tidy, total};
use crate::schema::{ColumnId, Tables};
use crate::workload::{JoinKey, Statement};

/// The time to bring one copied row up to date.
pub(crate) const PROPAGATION_MS: f64 = 1.0;

pub(super) fn detect(advisor: &Advisor<'_>, key: &JoinKey) -> Option<DetectedPattern> {
    let (thresholds, statements) = (&advisor.options.thresholds, &advisor.statements);
    let (fact, dimension) = (&advisor.tables.list[key.fact], &advisor.tables.list[key.dimension]);
    let uses = statements.with_join(key);
    let per_day = total(uses.clone().map(|(statement, _)| statement.per_day));
    let percentage = tidy(100.0 * share(per_day, statements.per_day));
    if percentage < thresholds.join_min_frequency_percentage {
        return None;
    }

    let (mut known, mut unknown) = (BTreeSet::new(), BTreeSet::new());
    for (_, join) in uses.clone() {
        if join.listed.is_empty() {
            known.extend(&join.columns);
        }
        for name in &join.listed {
            match dimension.column_named(name) {
                Some(column) => known.insert(column),
                None => unknown.insert(name.clone()),
            };
        }
    }
    let accessed: Vec<_> = dimension.names(known).into_iter().chain(unknown).collect();
    if accessed.is_empty() || accessed.len() > thresholds.join_max_columns {
        return None;
    }

    let updates_per_day = statements.per_day_where(key.dimension, |_, used| used.updates());
    if dimension.rows > thresholds.join_large_dimension_rows
        && updates_per_day > thresholds.join_stable_updates_per_day
    {
        return None;
    }

    let cost = total(uses.map(|(statement, join)| statement.per_day * statement.ms() * join.share));
    let copied = statements.joined_columns(key);
    let writers = statements.on(key.dimension).map(|(statement, _)| statement);
    let propagation =
        total(writers.map(|writer| writer.per_day * propagation_ms(writer, key, &copied, &advisor.tables)));
    let net = cost - propagation;
    if net <= 0.0 {
        return None;
    }

    let (fact_name, dimension_name, columns) = (&fact.label, &dimension.label, accessed.join(", "));
    Some(DetectedPattern {
        pattern_id: format!("EXPENSIVE_JOIN_{fact_name}__{dimension_name}"),
        pattern_type: PatternType::ExpensiveJoin,
        severity: Level::high_if(net > thresholds.join_high_benefit_ms_per_day),
        confidence: (percentage / 100.0).min(0.95),
        affected_objects: vec![fact_name.clone(), dimension_name.clone()],
        description: format!(
            "{fact_name} joins {dimension_name} for {columns} {per_day:.0} times a day, in {percentage:.0}% of all executions"
        ),
        metrics: metrics(json!({
            "join_frequency_per_day": per_day,
            "join_frequency_percentage": percentage,
            "avg_join_cost_ms": share(cost, per_day),
            "total_join_cost_ms_per_day": cost,
            "columns_accessed": accessed,
            "join_columns": fact.names(key.fact_columns()),
            "dimension_table_rows": dimension.input.num_rows,
            "dimension_updates_per_day": updates_per_day,
            "update_propagation_ms_per_day": propagation,
            "net_benefit_ms_per_day": net,
        })),
        recommendation_hint: format!("Copy {columns} into {fact_name}"),
    })
}

/// The fact's rows for each row of the dimension.
pub(crate) fn fan_out(key: &JoinKey, tables: &Tables<'_>) -> f64 {
    share(tables.list[key.fact].rows, tables.list[key.dimension].rows)
}

/// What one execution would spend on passing its update of the dimension on to the copies.
pub(crate) fn propagation_ms(
    statement: &Statement<'_>,
    key: &JoinKey,
    copied: &[ColumnId],
    tables: &Tables<'_>,
) -> f64 {
    match statement.use_of(key.dimension) {
        Some(used) if used.updates_any(copied) => statement.rows() * fan_out(key, tables) * PROPAGATION_MS,
        _ => 0.0,
    }
}
