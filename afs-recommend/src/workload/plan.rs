//! A join's share of its statement, from PostgreSQL's `EXPLAIN (FORMAT JSON)`.

use serde_json::Value;

/// The fraction of the plan that would go if `dimension` were not joined: the join's step less its other
/// input. Absent when the dimension is not one whole side of a join.
pub(super) fn share(explained: &Value, dimension: &str) -> Option<f64> {
    let top = explained.get(0).unwrap_or(explained);
    let root = top.get("Plan").unwrap_or(top);
    // Under a LIMIT, the top step costs less than the steps below it.
    let whole = steps(root).filter_map(weight).fold(0.0, f64::max);
    steps(root).find_map(|step| {
        let mut inputs = children(step)
            .filter(|child| matches!(child["Parent Relationship"].as_str(), Some("Outer" | "Inner")));
        let (outer, inner) = (inputs.next()?, inputs.next()?);
        let other =
            [(inner, outer), (outer, inner)].into_iter().find(|(side, _)| scans_only(side, dimension))?.1;
        Some(((weight(step)? - weight(other)?) / whole).clamp(0.0, 1.0)).filter(|share| share.is_finite())
    })
}

fn children(step: &Value) -> impl Iterator<Item = &Value> {
    step["Plans"].as_array().into_iter().flatten()
}

fn steps(root: &Value) -> impl Iterator<Item = &Value> {
    let mut pending = vec![root];
    std::iter::from_fn(move || pending.pop().inspect(|step| pending.extend(children(step))))
}

fn weight(step: &Value) -> Option<f64> {
    let measured =
        step["Actual Total Time"].as_f64().map(|ms| ms * step["Actual Loops"].as_f64().unwrap_or(1.0));
    measured.or(step["Total Cost"].as_f64())
}

fn scans_only(side: &Value, table: &str) -> bool {
    let mut scanned = steps(side).filter_map(|step| step["Relation Name"].as_str()).peekable();
    scanned.peek().is_some() && scanned.all(|name| name == table)
}
