//! Signs in the original's plan that a rule could help. A plan that was never run is read by its estimates.
//! The names of steps in capitals are DuckDB's.

use afs_core::{Plan, PlanNode};

/// Fewer rows than this take too little time to be worth a rewrite.
const MANY: f64 = 1000.0;

pub(super) fn when(seen: bool, promise: f64) -> f64 {
    if seen { promise } else { 0.0 }
}

fn rows(node: &PlanNode) -> f64 {
    node.actual_rows.zip(node.loops).map_or(node.estimated_rows, |(rows, loops)| rows.max(1.0) * loops)
}

fn discards(node: &PlanNode) -> bool {
    match node.loops {
        Some(loops) => node.rows_removed.unwrap_or(0.0) * loops >= MANY,
        None => node.filter.is_some() || node.join_filter.is_some(),
    }
}

fn is_busy(node: &PlanNode) -> bool {
    node.walk().any(|step| rows(step) >= MANY || discards(step))
}

fn has_busy(plan: &Plan, types: &[&str]) -> bool {
    plan.nodes().any(|node| types.contains(&&*node.node_type) && is_busy(node))
}

pub(super) fn reads_many_rows(plan: &Plan) -> bool {
    is_busy(&plan.root)
}

pub(super) fn discards_rows(plan: &Plan) -> bool {
    plan.nodes().any(discards)
}

pub(super) fn joins(plan: &Plan) -> bool {
    has_busy(plan, &["Nested Loop", "Hash Join", "Merge Join"]) || duckdb_joins(plan).next().is_some()
}

fn duckdb_joins(plan: &Plan) -> impl Iterator<Item = &PlanNode> {
    plan.nodes().filter(|node| node.node_type.ends_with("_JOIN") && is_busy(node))
}

/// Whether DuckDB runs an outer join, either way round.
pub(super) fn keeps_unmatched(plan: &Plan) -> bool {
    let is_outer = |kind: &str| ["left", "right"].iter().any(|side| kind.eq_ignore_ascii_case(side));
    duckdb_joins(plan).any(|join| join.variant.as_deref().is_some_and(is_outer))
}

/// Whether DuckDB joins the outer keys into a correlated subquery.
fn decorrelates(plan: &Plan) -> bool {
    duckdb_joins(plan).any(|join| join.node_type.ends_with("DELIM_JOIN"))
}

pub(super) fn condenses(plan: &Plan) -> bool {
    has_busy(plan, &["Aggregate", "Group", "Unique", "WindowAgg"])
        || has_busy(plan, &["HASH_GROUP_BY", "PERFECT_HASH_GROUP_BY", "UNGROUPED_AGGREGATE", "WINDOW"])
}

pub(super) fn sorts(plan: &Plan) -> bool {
    has_busy(plan, &["Sort", "Incremental Sort"])
}

pub(super) fn stores_cte(plan: &Plan) -> bool {
    plan.nodes()
        .any(|node| node.subplan.as_ref().is_some_and(|name| name.starts_with("CTE")) && is_busy(node))
        || has_busy(plan, &["CTE"])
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
    let is_redone = |node: &PlanNode| {
        ["Aggregate", "Unique", "WindowAgg"].contains(&&*node.node_type)
            && node.loops.is_none_or(|loops| loops > 3.0)
    };
    let loops = plan.nodes().filter(|node| node.node_type == "Nested Loop");
    loops.filter_map(|node| node.children.last()).any(|inner| inner.walk().any(is_redone) && is_busy(inner))
}

/// Whether a `LIMIT` is fed by an index scan that goes a long way before it has enough rows.
pub(super) fn walks_index(plan: &Plan) -> bool {
    let is_long_walk = |node: &PlanNode| node.node_type.starts_with("Index") && is_busy(node);
    let is_sorted = |limit: &PlanNode| limit.children.first().is_some_and(|input| input.node_type == "Sort");
    plan.nodes().any(|node| node.node_type == "Limit" && !is_sorted(node) && node.walk().any(is_long_walk))
}
