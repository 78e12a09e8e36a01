//! What plans say about a statement, and about a change to it.

use std::collections::BTreeSet;

use afs_blackboard::Semantics;
use afs_core::{Operator, Plan, PlanNode, Statement, StatementKind, quote_ident};

pub(super) fn of(statement: &Statement, plan: &Plan) -> Semantics {
    let tables: Vec<_> = plan.tables().into_iter().map(|table| table.name.clone()).collect();
    let aggregations = plan.nodes().filter(|node| is_final_aggregate(node)).count();
    let (verb, archetype) = archetype(statement, plan, aggregations);
    let mut semantics = Semantics::default();
    semantics.business_intent = (!tables.is_empty()).then(|| format!("{verb} {}", tables.join(", ")));
    semantics.tables_accessed = tables;
    semantics.join_pattern = Some(join_pattern(plan).into());
    semantics.aggregation_type = Some(["none", "single_pass", "multi_stage"][aggregations.min(2)].into());
    semantics.filter_selectivity = selectivity(plan);
    semantics.query_archetype = Some(archetype.into());
    semantics
}

fn is_join(node: &PlanNode) -> bool {
    node.operator().is_join()
}

/// A parallel plan aggregates below its gather and again above it, which is one aggregation.
fn is_final_aggregate(node: &PlanNode) -> bool {
    let gathers =
        node.walk().any(|below| matches!(below.operator(), Operator::Gather | Operator::GatherMerge));
    node.operator().is_aggregate() && (gathers || !node.walk().any(|below| below.parallel))
}

fn archetype(statement: &Statement, plan: &Plan, aggregations: usize) -> (&'static str, &'static str) {
    let has = |operator| plan.nodes().any(|node| node.operator() == operator);
    let repeats_subplan =
        plan.nodes().any(|node| node.relationship.as_deref() == Some("SubPlan") && node.loops > Some(1.0));
    match statement.kind {
        StatementKind::Insert => ("Inserts, using", "insert"),
        StatementKind::Update => ("Updates, using", "update"),
        StatementKind::Delete => ("Deletes, using", "delete"),
        StatementKind::Merge => ("Merges, using", "merge"),
        _ if repeats_subplan => ("Runs a subquery for each row, over", "correlated_subquery"),
        _ if has(Operator::Window) => ("Computes window functions over", "window"),
        _ if aggregations > 0 => ("Aggregates", "aggregate"),
        _ if matches!(plan.root.operator(), Operator::Limit | Operator::TopN) => {
            ("Reads the first rows of", "top_n")
        }
        _ if plan.nodes().any(is_join) => ("Joins", "join"),
        _ => ("Looks rows up in", "lookup"),
    }
}

/// A star is two or more joins that all have one table in common.
fn join_pattern(plan: &Plan) -> &'static str {
    let aliases: BTreeSet<_> = plan.nodes().filter_map(|node| node.alias.as_deref()).collect();
    let links: Vec<Vec<&str>> = plan
        .nodes()
        .filter_map(|node| {
            node.join_condition.as_ref().or(node.join_filter.as_ref()).or(node.index_condition.as_ref())
        })
        .map(|condition| {
            aliases.iter().copied().filter(|alias| mentions(condition, alias)).collect::<Vec<_>>()
        })
        .filter(|linked| linked.len() > 1)
        .collect();
    let has_hub = || aliases.iter().any(|alias| links.iter().all(|linked| linked.contains(alias)));
    match plan.nodes().filter(|node| is_join(node)).count() {
        0 => "no_join",
        1 => "single_join",
        joins if links.len() >= joins && has_hub() => "star_schema",
        _ => "multi_join",
    }
}

fn mentions(condition: &str, alias: &str) -> bool {
    let starts_word = |at: usize| !condition[..at].ends_with(|c: char| c.is_alphanumeric() || c == '_');
    condition.match_indices(&format!("{}.", quote_ident(alias))).any(|(at, _)| starts_word(at))
}

/// The share of the rows read from tables that their filters kept.
fn selectivity(plan: &Plan) -> Option<f64> {
    let scans = plan.nodes().filter(|node| node.table.is_some() && node.operator().is_scan());
    let counts = scans.filter_map(|scan| {
        let (kept, loops) = (scan.actual_rows?, scan.loops?);
        Some((kept * loops, (kept + scan.rows_removed.unwrap_or(0.0)) * loops))
    });
    let (kept, read) = counts.fold((0.0, 0.0), |sum, scan| (sum.0 + scan.0, sum.1 + scan.1));
    (read > 0.0).then(|| kept / read)
}

/// The steps that a change took out of the plan, and those that it put in.
pub(super) fn plan_change(before: &Plan, after: &Plan) -> String {
    const SHOWN: usize = 4;
    let only_in = |one: &Plan, other: &Plan| {
        let mut steps: Vec<_> = one.nodes().map(PlanNode::label).collect();
        for label in other.nodes().map(PlanNode::label) {
            steps.iter().position(|step| *step == label).map(|at| steps.remove(at));
        }
        let more = steps.drain(SHOWN.min(steps.len())..).count();
        steps.extend((more > 0).then(|| format!("{more} more")));
        steps.join(", ")
    };
    match (only_in(before, after), only_in(after, before)) {
        (gone, new) if gone.is_empty() && new.is_empty() => "The plan has the same steps".into(),
        (gone, new) if new.is_empty() => format!("The plan no longer has {gone}"),
        (gone, new) if gone.is_empty() => format!("The plan adds {new}"),
        (gone, new) => format!("{new} in place of {gone}"),
    }
}

/// The figures that both plans have, before and after.
pub(super) fn plan_figures(before: &Plan, after: &Plan) -> String {
    let [before, after] = [before, after].map(|plan| {
        let summary = plan.summary();
        [
            Some(summary.total_cost),
            summary.buffers.map(|buffers| buffers.pages() as f64),
            summary.filter_removed_rows,
        ]
    });
    let names = ["estimated cost", "pages touched", "rows discarded"];
    let figures = (0..names.len())
        .filter_map(|at| Some(format!("{} {:.0} to {:.0}", names[at], before[at]?, after[at]?)));
    format!("EXPLAIN: {}", figures.collect::<Vec<_>>().join("; "))
}
