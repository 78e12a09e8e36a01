//! A plan, with each step's share of the time.

use afs_core::{Plan, PlanNode, units};

use super::{count, joined, number};
use crate::layout::shortened;
use crate::mask::Mask;
use crate::page::{Block, Step};

const MOST_STEPS: usize = 150;
/// A step is hot from this share of the time, unless that is too short to be worth a look.
const HOT_SHARE: f64 = 0.25;
const HOT_MS: f64 = 1.0;
const CONDITION_CHARS: usize = 300;
/// An estimate that is out by this factor is worth a word.
const MISESTIMATE: f64 = 10.0;

pub(super) fn plan(title: &str, plan: &Plan, mask: &Mask) -> Block {
    if plan.root.node_type.is_empty() {
        return Block::titled(title, []);
    }
    let mut timed = Vec::new();
    let mut pending = vec![(0, &plan.root)];
    while let Some((depth, node)) = pending.pop() {
        timed.push((step(node, depth, mask), node.own_ms()));
        pending.extend(node.children.iter().rev().map(|child| (depth + 1, child)));
    }
    let aside = |label: String, facts: String, ms: f64| (Step { label, facts, ..Step::default() }, Some(ms));
    for trigger in &plan.triggers {
        let label = trigger
            .constraint
            .as_ref()
            .map_or(format!("Trigger {}", trigger.name), |name| format!("Checks of {name}"));
        timed.push(aside(label, count(trigger.calls as f64, "call"), trigger.ms));
    }
    if plan.execution_ms.is_some() {
        let overheads = [("Deferred checks", plan.deferred_ms), ("Planning", plan.planning_ms)];
        timed.extend(
            overheads
                .into_iter()
                .filter_map(|(label, ms)| Some(aside(label.to_owned(), units::time(ms?), ms?))),
        );
    }

    let total: f64 = timed.iter().filter_map(|(_, ms)| *ms).sum();
    let with_share = |(step, ms): (Step, Option<f64>)| Step {
        share: ms.filter(|_| total > 0.0).map(|ms| ms / total),
        is_hot: ms.is_some_and(|ms| ms >= HOT_MS.max(HOT_SHARE * total)),
        ..step
    };
    let (all, mut steps) = (timed.len(), Vec::from_iter(timed.into_iter().map(with_share)));
    let mut place = 0..;
    steps.retain(|step| place.next() < Some(MOST_STEPS) || step.share.is_some_and(|share| share >= 0.02));
    let left_out = (steps.len() < all)
        .then(|| Block::Text(format!("{} more steps are in the result's file.", all - steps.len())));
    let compiled =
        plan.jit_ms.map(|ms| Block::Text(format!("Compiling it just in time took {}.", units::time(ms))));
    let basis = match plan.execution_ms {
        Some(ms) => {
            let whole = ms + plan.planning_ms.unwrap_or(0.0);
            format!("{} in one instrumented run, with its planning", units::time(whole))
        }
        None => "estimated, not run".to_owned(),
    };
    Block::titled(
        format!("{title}: {basis}"),
        [Block::Plan(steps)].into_iter().chain(left_out).chain(compiled),
    )
}

fn step(node: &PlanNode, depth: usize, mask: &Mask) -> Step {
    let variant =
        node.variant.iter().filter(|variant| !["Forward", "Plain", "Inner"].contains(&variant.as_str()));
    let label: String = (node.subplan.iter().map(|name| format!("{name}: ")))
        .chain(node.parallel.then(|| "Parallel ".to_owned()))
        .chain([node.label()])
        .chain(node.cte.iter().map(|name| format!(" on {name}")))
        .chain(variant.map(|variant| format!(" ({variant})")))
        .collect();
    let keys = |keys: &[String]| (!keys.is_empty()).then(|| keys.join(", "));
    let conditions = [
        ("Index", node.index_condition.clone()),
        ("On", node.join_condition.clone()),
        ("Join filter", node.join_filter.clone()),
        ("Filter", node.filter.clone()),
        ("Group by", keys(&node.group_keys)),
        ("Sort by", keys(&node.sort_keys)),
    ];
    let conditions = conditions
        .into_iter()
        .filter_map(|(name, sql)| Some((name, shortened(&mask.observed(&sql?), CONDITION_CHARS))));
    Step { depth, label, facts: facts(node), conditions: conditions.collect(), ..Step::default() }
}

fn facts(node: &PlanNode) -> String {
    let expected = node.estimated_rows;
    let (Some(rows), Some(loops)) = (node.actual_rows, node.loops) else {
        return format!("{} expected", count(expected, "row"));
    };
    if loops == 0.0 {
        return "never run".to_owned();
    }
    let is_misjudged = rows.max(expected) >= MISESTIMATE * rows.min(expected).max(1.0);
    let facts = [
        Some(count(rows, "row")),
        is_misjudged.then(|| format!("{} expected", number(expected))),
        node.rows_removed.filter(|rows| *rows >= 1.0).map(|rows| format!("{} thrown away", number(rows))),
        (loops > 1.0).then(|| format!("in each of {}", count(loops, "loop"))),
        node.spilled_kb
            .filter(|kb| *kb > 0)
            .map(|kb| format!("{} spilled to disk", units::size(kb as f64 * 1024.0))),
        node.batches.filter(|batches| *batches > 1).map(|batches| format!("{batches} batches")),
    ];
    joined(facts.into_iter().flatten())
}
