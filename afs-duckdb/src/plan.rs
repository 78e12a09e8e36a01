//! DuckDB's JSON plans and profiles as AFS's plans.

use std::collections::BTreeMap;
use std::time::Duration;

use afs_core::{Error, ErrorKind, Operator, Plan, PlanNode, Result, TableName};
use serde_json::Value;
use serde_json::value::RawValue;

/// Steps that only the profile has, above the statement's own.
const WRAPPERS: &[&str] = &["", "EXECUTE", "EXPLAIN_ANALYZE", "RESULT_COLLECTOR"];

/// `elapsed` is how long the statement ran, if it did.
pub(crate) fn read(json: &str, elapsed: Option<Duration>) -> Result<Plan> {
    let document = parse(json)
        .map_err(|cause| Error::new(ErrorKind::Database, format!("could not read DuckDB's plan: {cause}")))?;
    // DuckDB 2 puts a profile's steps under `operator`.
    let steps = document.get("operator").unwrap_or(&document);
    let mut top = steps.get(0).unwrap_or(steps);
    while let Some(below) = top["children"].get(0).filter(|_| WRAPPERS.contains(&name(top))) {
        top = below;
    }
    let mut plan = Plan::default();
    plan.root = node(top, elapsed.is_some());
    plan.execution_ms = elapsed.map(|elapsed| elapsed.as_secs_f64() * 1e3);
    // Each step's time is the sum over its threads, which can exceed the statement's.
    if let Some((busy, whole)) =
        plan.root.actual_ms.zip(plan.execution_ms).filter(|(busy, whole)| busy > whole)
    {
        scale(&mut plan.root, whole / busy);
    }
    Ok(plan)
}

/// The parser's limit on nesting is 64 steps, which a long chain of joins passes. Such a plan is read a level at a time.
fn parse(json: &str) -> serde_json::Result<Value> {
    serde_json::from_str(json).or_else(|_| {
        if json.trim_start().starts_with('[') {
            serde_json::from_str::<Vec<&RawValue>>(json)?.into_iter().map(|item| parse(item.get())).collect()
        } else {
            let fields = serde_json::from_str::<BTreeMap<String, &RawValue>>(json)?;
            fields.into_iter().map(|(name, value)| Ok((name, parse(value.get())?))).collect()
        }
    })
}

fn field<'a>(step: &'a Value, names: &[&str]) -> &'a Value {
    names.iter().find_map(|name| step.get(name)).unwrap_or(&Value::Null)
}

fn name(step: &Value) -> &str {
    field(step, &["operator_name", "name"]).as_str().unwrap_or_default().trim()
}

/// A detail is one text or a list of them.
fn texts(detail: &Value) -> Vec<String> {
    let all = detail.as_array().map_or(std::slice::from_ref(detail), Vec::as_slice);
    all.iter().filter_map(Value::as_str).filter(|text| !text.is_empty()).map(str::to_owned).collect()
}

fn node(step: &Value, ran: bool) -> PlanNode {
    let details = &step["extra_info"];
    let list = |names: &[&str]| names.iter().flat_map(|name| texts(&details[name])).collect::<Vec<_>>();
    let joined = |names: &[&str]| Some(list(names).join(" AND ")).filter(|text| !text.is_empty());
    let mut node = PlanNode::default();
    name(step).clone_into(&mut node.node_type);
    node.children = step["children"].as_array().into_iter().flatten().map(|it| self::node(it, ran)).collect();
    node.table = joined(&["Table"]).map(|name| table(&name));
    node.variant = joined(&["Join Type"]);
    node.subplan = joined(&["CTE Name"]);
    node.join_condition = joined(&["Conditions", "Condition"]);
    // A filter that is filled in while the statement runs would make a profile differ from its plan.
    let filters = list(&["Filters", "Expression", "File Filters"]);
    let fixed: Vec<_> = filters.into_iter().filter(|filter| !filter.contains("Dynamic Filter")).collect();
    node.filter = Some(fixed.join(" AND ")).filter(|text| !text.is_empty());
    node.output = list(&["Projections", "Aggregates"]);
    node.group_keys = list(&["Groups"]);
    node.sort_keys = list(&["Order By"]);
    let below = node.children.first().map_or(0.0, |child| child.estimated_rows);
    node.estimated_rows =
        joined(&["Estimated Cardinality"]).and_then(|rows| rows.parse().ok()).unwrap_or(below);
    // DuckDB shows no cost. It orders joins by the rows that pass between steps.
    node.total_cost = node.estimated_rows + node.children.iter().map(|child| child.total_cost).sum::<f64>();
    if ran {
        node.loops = Some(1.0);
        node.actual_rows = field(step, &["operator_cardinality", "intermediate_rows"]).as_f64();
        let below: f64 = node.children.iter().filter_map(|child| child.actual_ms).sum();
        node.actual_ms = field(step, &["operator_timing", "timing"]).as_f64().map(|own| own * 1e3 + below);
        let taken = match node.operator() {
            Operator::Filter => node.children.first().and_then(|child| child.actual_rows),
            _ => field(step, &["operator_rows_scanned", "rows_scanned"]).as_f64().filter(|rows| *rows > 0.0),
        };
        node.rows_removed = taken.zip(node.actual_rows).map(|(taken, kept)| (taken - kept).max(0.0));
    }
    node
}

/// From `database.schema.table`, any part of which may be quoted.
fn table(qualified: &str) -> TableName {
    let mut quoted = false;
    let parts = qualified.split(|character| {
        quoted ^= character == '"';
        character == '.' && !quoted
    });
    let unquote = |part: &str| {
        let inner = part.strip_prefix('"').and_then(|part| part.strip_suffix('"'));
        inner.map_or(part.to_owned(), |inner| inner.replace("\"\"", "\"")).to_ascii_lowercase()
    };
    let mut parts: Vec<_> = parts.map(unquote).collect();
    let name = parts.pop().unwrap_or_default();
    TableName::new(parts.pop().unwrap_or_default(), name)
}

fn scale(node: &mut PlanNode, factor: f64) {
    node.actual_ms = node.actual_ms.map(|ms| ms * factor);
    node.children.iter_mut().for_each(|child| scale(child, factor));
}
