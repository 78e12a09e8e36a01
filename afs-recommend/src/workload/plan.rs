//! A statement's plan, and a join's share of it.

use afs_core::Plan;
use afs_propose::Steps;
use serde_json::{Value, json};

/// Takes all that `EXPLAIN (FORMAT JSON)` printed, or only its top step.
pub(crate) fn read(explained: &Value) -> Option<Plan> {
    let top = explained.get(0).unwrap_or(explained);
    afs_core::read_explain(&json!([{"Plan": top.get("Plan").unwrap_or(top)}]).to_string()).ok()
}

/// The step that has `dimension` as one whole side, with its other input and that side.
pub(crate) fn join_with(steps: &Steps<'_>, dimension: &str) -> Option<(usize, usize, usize)> {
    let is_dimension = |side: usize| {
        let mut scanned = steps.node(side).walk().filter_map(|step| step.table.as_ref()).peekable();
        scanned.peek().is_some() && scanned.all(|table| table.name == dimension)
    };
    steps.all().find_map(|at| {
        let [outer, inner] = steps.inputs(at).collect::<Vec<_>>()[..] else { return None };
        [(at, outer, inner), (at, inner, outer)].into_iter().find(|(.., side)| is_dimension(*side))
    })
}

/// The fraction of the plan's cost that would go if `dimension` were not joined.
pub(super) fn share(plan: &Plan, dimension: &str) -> Option<f64> {
    let steps = Steps::new(plan);
    let weight = |at: usize| steps.node(at).total_ms().unwrap_or(steps.node(at).total_cost);
    let (join, kept, _) = join_with(&steps, dimension)?;
    // Under a LIMIT, the top step costs less than the steps below it.
    let whole = steps.all().map(weight).fold(0.0, f64::max);
    Some(((weight(join) - weight(kept)) / whole).clamp(0.0, 1.0)).filter(|share| share.is_finite())
}
