//! DuckDB's settings: optimizers that can be turned off, and thresholds between ways of running one step.
//!
//! None changes an answer. Each is tried only where the plan shows the step that it governs.

use afs_core::{Draft, Evidence, Operator, Plan, PlanNode, Settings, Trial};

use super::{Probe, WORTH_SCANNING_MS};
use crate::rounds;

const OPTIMIZERS: &str = "disabled_optimizers";
/// A step with less of the time than this cannot give a gain that counts.
const WORTH_A_TRIAL: f64 = 0.15;
const MAX_PROBES: usize = 4;

/// The statement as it is in the first round, and the leader in each later one.
pub(super) fn drafts(evidence: &Evidence, trials: &[Trial]) -> Vec<Draft> {
    let leader = rounds::leader(trials);
    let is_small = leader.is_some_and(|leader| rounds::time_left_ms(leader) < WORTH_SCANNING_MS);
    let is_new_ground = leader.map_or(evidence.round == 0, |leader| leader.round + 1 == evidence.round);
    if is_small || !is_new_ground || evidence.round > 2 || rounds::is_settled(evidence, leader) {
        return Vec::new();
    }
    let plan = leader.and_then(|leader| leader.plan.as_ref()).unwrap_or(&evidence.plan);
    let mut current = evidence.catalog.settings.clone();
    current.extend(leader.iter().flat_map(|leader| leader.proposal.settings.clone()));
    probes(plan, &current).into_iter().map(|probe| probe.draft(leader)).collect()
}

fn probes(plan: &Plan, current: &Settings) -> Vec<Probe> {
    let mut probes = optimizers(plan, current);
    probes.extend(thresholds(plan));
    probes.retain(|probe| probe.settings.iter().any(|(name, value)| current.get(*name) != Some(value)));
    probes.sort_by(|a, b| b.promise.total_cmp(&a.promise));
    probes.truncate(MAX_PROBES);
    probes
}

fn rows(node: &PlanNode) -> f64 {
    node.actual_rows.unwrap_or(node.estimated_rows)
}

/// The share of the time that some steps take themselves. In a plan that never ran, any of them may be the cause.
fn share(plan: &Plan, test: impl Fn(&PlanNode) -> bool) -> f64 {
    let mut steps = plan.nodes().filter(|node| test(node));
    match plan.root.total_ms().filter(|all| *all > 0.0) {
        Some(all) => steps.filter_map(PlanNode::own_ms).sum::<f64>() / all,
        None => steps.next().map_or(0.0, |_| 0.5),
    }
}

fn optimizers(plan: &Plan, current: &Settings) -> Vec<Probe> {
    let is_join = |node: &PlanNode| node.operator() == Operator::HashJoin;
    let is_scan = |node: &PlanNode| node.operator().is_scan();
    let has = |test: &dyn Fn(&PlanNode) -> bool| plan.nodes().any(test);
    let joins = plan.nodes().filter(|node| is_join(node)).count();
    // The second input is the one that is hashed.
    let hashes_more = |node: &PlanNode| {
        is_join(node) && matches!(node.children.as_slice(), [probe, build] if rows(build) > 2.0 * rows(probe))
    };
    let is_misjudged = |node: &PlanNode| is_join(node) && rows(node) > 10.0 * node.estimated_rows.max(1.0);
    let compresses = |node: &PlanNode| node.output.iter().any(|value| value.contains("__internal_"));
    let fetches_late = |node: &PlanNode| node.join_condition.as_ref().is_some_and(|on| on.contains("rowid"));
    let lists = |node: &PlanNode| {
        is_join(node) && node.children.iter().any(|input| input.operator() == Operator::ValuesScan)
    };
    let when = |seen: bool, share: f64| if seen { share } else { 0.0 };
    // The order of several joins also decides which filters reach the scans, and no one step shows a bad choice.
    let on_a_chance = when(joins > 1, share(plan, |node| is_join(node) || is_scan(node)) / 2.0);
    let candidates = [
        (
            "build_side_probe_side",
            "disable_build_side_probe_side",
            "A join may hash the wrong one of its inputs",
            share(plan, hashes_more).max(on_a_chance),
        ),
        (
            "join_order",
            "disable_join_order",
            "The written order of the joins may be better than the planner's",
            when(joins > 1 && has(&is_misjudged), share(plan, is_join)).max(on_a_chance),
        ),
        (
            "join_filter_pushdown",
            "disable_join_filter_pushdown",
            "The filters that joins hand to their scans may cost more than they save",
            when(joins > 0, share(plan, is_scan) / 2.0),
        ),
        (
            "compressed_materialization",
            "disable_compressed_materialization",
            "Values are packed and unpacked around a step, which may cost more than it saves",
            share(plan, compresses),
        ),
        (
            "in_clause",
            "disable_in_clause",
            "A list of values is joined, which keeps it from being tested early",
            when(has(&lists), 0.3),
        ),
        (
            "late_materialization",
            "disable_late_materialization",
            "The table is read a second time for the chosen rows' other columns",
            when(has(&fetches_late), 0.3),
        ),
        (
            "top_n",
            "disable_top_n",
            "Keeping the first rows in a heap may be slower than sorting them all",
            share(plan, |node| node.operator() == Operator::TopN),
        ),
    ];
    let off: Vec<_> =
        current.get(OPTIMIZERS).into_iter().flat_map(|list| list.split(',')).map(str::trim).collect();
    let wanted =
        candidates.into_iter().filter(|(name, .., share)| *share >= WORTH_A_TRIAL && !off.contains(name));
    let probe = |(name, transform, why, share): (&str, _, _, f64)| {
        let all: Vec<_> = off.iter().copied().filter(|name| !name.is_empty()).chain([name]).collect();
        Probe::new(&[(OPTIMIZERS, &all.join(","))], transform, why, 0.1 + 0.3 * share.min(1.0))
    };
    wanted.map(probe).collect()
}

fn thresholds(plan: &Plan) -> Vec<Probe> {
    let has_few_groups =
        |node: &PlanNode| node.operator() == Operator::HashAggregate && node.group_keys.len() <= 2;
    let has_range = |node: &PlanNode| {
        matches!(node.operator(), Operator::HashJoin | Operator::MergeJoin)
            && node.join_condition.as_ref().is_some_and(|on| on.matches(['<', '>']).count() >= 2)
    };
    let candidates = [
        (
            ("perfect_ht_threshold", "20"),
            "larger_perfect_hash",
            "Groups on small whole numbers could be kept in an array, with no hashing",
            share(plan, has_few_groups),
        ),
        (
            ("prefer_range_joins", "true"),
            "prefer_range_joins",
            "The join's ranges may narrow it more than its equalities do",
            share(plan, has_range),
        ),
        (
            ("nested_loop_join_threshold", "0"),
            "avoid_nested_loop_join",
            "A nested loop was chosen for fewer rows than it may get",
            share(plan, |node| node.operator() == Operator::NestedLoop),
        ),
        (
            ("merge_join_threshold", "0"),
            "avoid_merge_join",
            "A merge join on one inequality was chosen for fewer rows than it may get",
            share(plan, |node| node.operator() == Operator::MergeJoin),
        ),
    ];
    let wanted = candidates.into_iter().filter(|(.., share)| *share >= WORTH_A_TRIAL);
    wanted
        .map(|(setting, transform, why, share)| Probe::new(&[setting], transform, why, 0.1 + 0.3 * share))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn step(node_type: &str, rows: f64, own_ms: f64, children: Vec<PlanNode>) -> PlanNode {
        let mut node = PlanNode::default();
        let below: f64 = children.iter().filter_map(PlanNode::total_ms).sum();
        (node.node_type, node.children) = (node_type.to_owned(), children);
        (node.estimated_rows, node.actual_rows) = (rows, Some(rows));
        (node.loops, node.actual_ms) = (Some(1.0), Some(own_ms + below));
        node
    }

    fn proposed(probe_rows: f64, build_rows: f64, already_off: &str) -> Vec<String> {
        let inputs = [probe_rows, build_rows].map(|rows| step("SEQ_SCAN", rows, 1.0, Vec::new()));
        let mut plan = Plan::default();
        (plan.root, plan.execution_ms) = (step("HASH_JOIN", 10.0, 50.0, inputs.into()), Some(52.0));
        let current = Settings::from([(OPTIMIZERS.to_owned(), already_off.to_owned())]);
        probes(&plan, &current).into_iter().flat_map(|probe| probe.settings).map(|(_, value)| value).collect()
    }

    #[test]
    fn a_join_that_hashes_its_larger_input_is_turned_round() {
        assert_eq!(proposed(10.0, 1e6, ""), ["build_side_probe_side"]);
        assert!(proposed(1e6, 10.0, "").is_empty());
    }

    #[test]
    fn optimizers_that_are_off_stay_off() {
        assert_eq!(proposed(10.0, 1e6, "top_n"), ["top_n,build_side_probe_side"]);
        assert!(proposed(10.0, 1e6, "build_side_probe_side").is_empty());
    }
}
