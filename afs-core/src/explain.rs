//! Plans, from PostgreSQL's `EXPLAIN (FORMAT JSON)`.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::{Buffers, Error, ErrorKind, Plan, PlanNode, Result, TableName, TriggerTime};

/// A plan is read, copied and stored by recursion, which a deeper one could take past a thread's stack.
const MAX_DEPTH: usize = 200;

/// A step's own fields, with its inputs left unread: the JSON reader would give up at sixty steps.
type Fields<'a> = BTreeMap<String, &'a RawValue>;

fn read<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T> {
    serde_json::from_str(json).map_err(|cause| {
        Error::new(ErrorKind::Database, format!("could not read the server's plan: {cause}"))
    })
}

fn to_value(fields: Fields<'_>) -> Result<Value> {
    fields.into_iter().map(|(key, raw)| Ok((key, read::<Value>(raw.get())?))).collect()
}

/// Reads what PostgreSQL printed for `EXPLAIN (FORMAT JSON)`, with any other options.
pub fn read_explain(json: &str) -> Result<Plan> {
    // A rule can turn a statement into several, or into none.
    let first = read::<Vec<&RawValue>>(json)?.into_iter().find(|top| top.get().starts_with('{'));
    let mut top: Fields = read(first.map_or("{}", RawValue::get))?;
    let root =
        top.remove("Plan").ok_or_else(|| Error::input("a rule leaves the statement with nothing to do"))?;
    let top = to_value(top)?;

    Ok(Plan {
        root: node(root, 1)?,
        planning_ms: top["Planning Time"].as_f64(),
        execution_ms: top["Execution Time"].as_f64(),
        jit: top["JIT"].is_object(),
        jit_ms: top["JIT"]["Timing"]["Total"].as_f64(),
        wal_bytes: read::<Fields>(root.get())?.get("WAL Bytes").and_then(|bytes| bytes.get().parse().ok()),
        triggers: items(&top["Triggers"]).map(trigger).collect(),
        deferred_ms: None,
    })
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn trigger(json: &Value) -> TriggerTime {
    TriggerTime {
        name: json["Trigger Name"].as_str().unwrap_or_default().to_owned(),
        constraint: json["Constraint Name"].as_str().map(str::to_owned),
        table: json["Relation"].as_str().map(str::to_owned),
        ms: json["Time"].as_f64().unwrap_or_default(),
        calls: json["Calls"].as_u64().unwrap_or_default(),
    }
}

fn node(json: &RawValue, depth: usize) -> Result<PlanNode> {
    if depth > MAX_DEPTH {
        return Err(Error::input(format!("the plan is more than {MAX_DEPTH} steps deep"))
            .with_hint("optimise a part of the statement at a time"));
    }
    let mut fields: Fields = read(json.get())?;
    let inputs: Vec<&RawValue> = read(fields.remove("Plans").map_or("[]", RawValue::get))?;
    let mut found = step(&to_value(fields)?);
    for input in inputs {
        found.children.push(node(input, depth + 1)?);
    }
    Ok(found)
}

fn step(json: &Value) -> PlanNode {
    let text = |keys: &[&str]| keys.iter().find_map(|key| json[key].as_str()).map(str::to_owned);
    let texts = |value| items(value).filter_map(Value::as_str).map(str::to_owned).collect::<Vec<_>>();
    let count = |keys: &[&str]| keys.iter().find_map(|key| json[key].as_u64());

    // In a parallel plan, each process sorts and spills for itself.
    let processes = || std::iter::once(json).chain(items(&json["Workers"]));
    let sort_space = |kind: &str| {
        let sorts = processes().filter(|process| process["Sort Space Type"] == kind);
        sorts.filter_map(|process| process["Sort Space Used"].as_u64()).max()
    };
    PlanNode {
        node_type: text(&["Node Type"]).unwrap_or_default(),
        relationship: text(&["Parent Relationship"]),
        subplan: text(&["Subplan Name"]),
        variant: text(&["Join Type", "Strategy", "Operation", "Scan Direction"]),
        parallel: json["Parallel Aware"] == true,
        table: text(&["Relation Name"])
            .map(|name| TableName::new(text(&["Schema"]).unwrap_or_default(), name)),
        alias: text(&["Alias"]),
        cte: text(&["CTE Name"]),
        index: text(&["Index Name"]),
        output: texts(&json["Output"]),
        index_condition: text(&["Index Cond", "Recheck Cond", "TID Cond"]),
        join_condition: text(&["Hash Cond", "Merge Cond"]),
        join_filter: text(&["Join Filter"]),
        filter: text(&["Filter", "One-Time Filter"]),
        sort_keys: texts(&json["Sort Key"]).into_iter().chain(text(&["Order By"])).collect(),
        group_keys: texts(&json["Group Key"]),
        total_cost: json["Total Cost"].as_f64().unwrap_or_default(),
        estimated_rows: json["Plan Rows"].as_f64().unwrap_or_default(),
        width: count(&["Plan Width"]).unwrap_or_default(),
        actual_rows: json["Actual Rows"].as_f64(),
        loops: json["Actual Loops"].as_f64(),
        actual_ms: json["Actual Total Time"].as_f64(),
        heap_fetches: json["Heap Fetches"].as_u64(),
        rows_removed: [
            "Rows Removed by Filter",
            "Rows Removed by Join Filter",
            "Rows Removed by Index Recheck",
        ]
        .iter()
        .filter_map(|key| json[key].as_f64())
        .reduce(|sum, rows| sum + rows),
        sort_method: processes().find_map(|process| process["Sort Method"].as_str()).map(str::to_owned),
        spilled_kb: sort_space("Disk").or(count(&["Disk Usage"])).filter(|kb| *kb > 0),
        memory_kb: sort_space("Memory").or(count(&["Peak Memory Usage"])),
        batches: count(&["Hash Batches", "HashAgg Batches"]),
        workers: count(&["Workers Planned"]),
        buffers: count(&["Shared Hit Blocks"]).map(|hit| Buffers {
            shared_hit: hit,
            shared_read: count(&["Shared Read Blocks"]).unwrap_or_default(),
            temp_written: count(&["Temp Written Blocks"]).unwrap_or_default(),
        }),
        children: Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::read_explain;

    const PLAN: &str = r#"[{"Plan": {"Node Type": "Sort", "Sort Key": ["a"], "Plan Rows": 9, "Actual Rows": 9,
    "Actual Loops": 1, "Actual Total Time": 2.5, "Workers": [{"Sort Space Type": "Disk", "Sort Space Used": 7}],
    "Plans": [{"Node Type": "Seq Scan", "Relation Name": "é", "Shared Hit Blocks": 3}]},
    "Triggers": [{"Trigger Name": "t", "Calls": 1}], "JIT": {"Timing": {"Total": 1}}}]"#;

    #[test]
    fn a_damaged_plan_is_read_or_refused() {
        let whole = read_explain(PLAN).unwrap();
        assert_eq!((whole.root.children.len(), whole.root.spilled_kb), (1, Some(7)));
        for (at, _) in PLAN.char_indices() {
            assert!(read_explain(&PLAN[..at]).is_err());
        }
        // Each field in turn gets a value of another kind, and its own goes to a field that nothing reads.
        for (at, _) in PLAN.match_indices(':') {
            for value in ["null", "[]", "[[]]", "{}", "-1", "1e999", "\"\""] {
                let damaged = format!("{}: {value}, \"moved\"{}", &PLAN[..at], &PLAN[at..]);
                assert!(
                    read_explain(&damaged).ok().is_none_or(|plan| plan.root.children.len() <= 1),
                    "{damaged}"
                );
            }
        }
    }
}
