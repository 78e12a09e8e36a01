//! Signs in the original's plan that a rule could help. A plan that was never run is read by its estimates.

use afs_core::{Gain, Operator, Plan, PlanNode};

/// Fewer rows than this take too little time to be worth a rewrite.
const MANY: f64 = 1000.0;

pub(super) fn when(seen: bool, promise: f64) -> f64 {
    if seen { promise } else { 0.0 }
}

fn rows(node: &PlanNode) -> f64 {
    node.actual_rows.zip(node.loops).map_or(node.estimated_rows, |(rows, loops)| rows.max(1.0) * loops)
}

fn has_filter(node: &PlanNode) -> bool {
    node.filter.is_some() || node.join_filter.is_some()
}

fn discards(node: &PlanNode) -> bool {
    match node.loops {
        Some(loops) => node.rows_removed.unwrap_or(0.0) * loops >= MANY,
        None => has_filter(node),
    }
}

fn is_busy(node: &PlanNode) -> bool {
    node.walk().any(|step| rows(step) >= MANY || discards(step))
}

fn has_busy(plan: &Plan, wanted: impl Fn(Operator) -> bool) -> bool {
    plan.nodes().any(|node| wanted(node.operator()) && is_busy(node))
}

pub(super) fn reads_many_rows(plan: &Plan) -> bool {
    is_busy(&plan.root)
}

/// A `LIMIT` that was met by the first rows hides what a condition throws away on other values, so the estimates
/// count below one.
pub(super) fn discards_rows(plan: &Plan) -> bool {
    let could_discard =
        |node: &PlanNode| has_filter(node) && node.walk().any(|step| step.estimated_rows >= MANY);
    let mut limits = plan.nodes().filter(|node| node.operator() == Operator::Limit);
    plan.nodes().any(discards) || limits.any(|limit| limit.walk().any(could_discard))
}

pub(super) fn joins(plan: &Plan) -> bool {
    has_busy(plan, Operator::is_join)
}

/// Whether it runs an outer join, either way round.
pub(super) fn keeps_unmatched(plan: &Plan) -> bool {
    let is_outer = |kind: &str| ["left", "right"].iter().any(|side| kind.eq_ignore_ascii_case(side));
    plan.nodes().any(|node| node.variant.as_deref().is_some_and(is_outer) && is_busy(node))
}

/// Whether DuckDB joins the outer keys into a correlated subquery.
fn decorrelates(plan: &Plan) -> bool {
    has_busy(plan, |operator| operator == Operator::DependentJoin)
}

pub(super) fn condenses(plan: &Plan) -> bool {
    has_busy(plan, Operator::groups)
}

/// Whether working out the aggregates takes much of the time.
pub(super) fn mostly_aggregates(plan: &Plan) -> bool {
    const MUCH: f64 = 0.3;
    let own_ms: f64 =
        plan.nodes().filter(|node| node.operator().is_aggregate()).filter_map(PlanNode::own_ms).sum();
    condenses(plan) && plan.root.total_ms().is_none_or(|all_ms| own_ms > MUCH * all_ms)
}

pub(super) fn sorts(plan: &Plan) -> bool {
    has_busy(plan, |operator| matches!(operator, Operator::Sort | Operator::IncrementalSort))
}

pub(super) fn stores_cte(plan: &Plan) -> bool {
    plan.nodes()
        .any(|node| node.subplan.as_ref().is_some_and(|name| name.starts_with("CTE")) && is_busy(node))
        || has_busy(plan, |operator| operator == Operator::Cte)
}

pub(super) fn runs_subplan(plan: &Plan) -> bool {
    plan.nodes().any(|node| node.relationship.as_deref() == Some("SubPlan")) && reads_many_rows(plan)
        || decorrelates(plan)
}

pub(super) fn repeats_subplan(plan: &Plan) -> bool {
    let repeats = |node: &PlanNode| node.loops.is_none_or(|loops| loops > 2.0 && is_busy(node));
    plan.nodes().any(|node| node.relationship.as_deref() == Some("SubPlan") && repeats(node))
        || decorrelates(plan)
}

/// Whether the inner side of a nested loop groups or sorts again for each outer row.
pub(super) fn regroups(plan: &Plan) -> bool {
    let is_redone = |node: &PlanNode| node.operator().groups() && node.loops.is_none_or(|loops| loops > 3.0);
    let loops = plan.nodes().filter(|node| node.operator() == Operator::NestedLoop);
    loops.filter_map(|node| node.children.last()).any(|inner| inner.walk().any(is_redone) && is_busy(inner))
}

/// Whether a `LIMIT` is fed by an index scan that goes a long way before it has enough rows.
pub(super) fn walks_index(plan: &Plan) -> bool {
    let is_long_walk = |node: &PlanNode| {
        matches!(node.operator(), Operator::IndexScan | Operator::IndexOnlyScan) && is_busy(node)
    };
    let is_sorted =
        |limit: &PlanNode| limit.children.first().is_some_and(|input| input.operator() == Operator::Sort);
    plan.nodes()
        .any(|node| node.operator() == Operator::Limit && !is_sorted(node) && node.walk().any(is_long_walk))
}

/// For work that no step of a plan shows: whether the statement takes long enough to be worth a trial.
pub(super) fn takes_time(plan: &Plan) -> bool {
    plan.execution_ms.is_none_or(|ms| ms >= Gain::MIN_MS)
}

/// Whether a `LIMIT` stands over much work.
pub(super) fn pages(plan: &Plan) -> bool {
    has_busy(plan, |operator| operator == Operator::Limit)
}

/// Whether an `OFFSET` throws many rows away.
pub(super) fn skips_rows(plan: &Plan) -> bool {
    let skips = |limit: &PlanNode| limit.children.iter().any(|input| rows(input) - rows(limit) >= MANY);
    plan.nodes().any(|node| node.operator() == Operator::Limit && skips(node))
}

/// Whether a join gives more rows than any table did.
pub(super) fn multiplies(plan: &Plan) -> bool {
    let most = |wanted: fn(&PlanNode) -> bool| {
        plan.nodes().filter(|node| wanted(node)).map(rows).fold(0.0, f64::max)
    };
    let stored = most(|node| node.table.is_some() && node.loops.is_none_or(|loops| loops <= 1.0));
    // Estimates are furthest off for just such joins.
    joins(plan) && (plan.execution_ms.is_none() || most(|node| node.operator().is_join()) > stored)
}

/// Whether a join keeps little of what one of its inputs read.
pub(super) fn joins_few_of_many(plan: &Plan) -> bool {
    /// A lookup costs about as much as reading this many rows in sequence.
    const LOOKUP_COST: f64 = 5.0;
    plan.nodes().filter(|node| node.operator().is_join()).any(|join| {
        let fewest = join.children.iter().map(rows).fold(rows(join), f64::min);
        join.walk().any(|step| rows(step) >= MANY.max(LOOKUP_COST * fewest))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_limit_that_is_met_at_once_does_not_hide_a_filter() {
        let plan = |top: &str, table_rows: f64| -> Plan {
            let scan = json!({"estimated_rows": table_rows, "actual_rows": 4, "loops": 1});
            let join = json!({"join_filter": "a OR b", "rows_removed": 3, "loops": 1, "children": [scan]});
            serde_json::from_value(json!({"root": {"node_type": top, "children": [join]}})).unwrap()
        };
        assert!(discards_rows(&plan("Limit", 60_000.0)));
        assert!(!discards_rows(&plan("Limit", 60.0)));
        // Nothing stopped this one, so its estimate is merely wrong.
        assert!(!discards_rows(&plan("Sort", 60_000.0)));
    }
}
