//! A short way to write an input, as `fixtures/scenarios.txt` describes it.

use afs_recommend::{Advisor, Input, Options, RecommendationResult};
use serde_json::{Value, json};

pub fn json(engine: &str, hours: f64, sketch: &str) -> Value {
    let (mut tables, mut queries) = (Vec::new(), Vec::new());
    for line in sketch.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let (head, body) = line.split_once(": ").unwrap();
        match head.split(' ').collect::<Vec<_>>()[..] {
            ["table", name, rows] => tables.push(table(name, rows.parse().unwrap(), body)),
            [executions, "x", ms] => queries.push(json!({
                "query_id": format!("q{}", queries.len() + 1),
                "sql_text": body,
                "executions": executions.parse::<u64>().unwrap(),
                "avg_elapsed_time_ms": ms.parse::<f64>().unwrap(),
            })),
            _ => panic!("cannot read {line:?}"),
        }
    }
    json!({"engine": engine, "snapshot_duration_hours": hours, "schema": {"tables": tables}, "workload": {"queries": queries}})
}

fn table(name: &str, rows: u64, columns: &str) -> Value {
    let (mut described, mut key, mut references) = (Vec::new(), Vec::new(), Vec::new());
    for column in columns.split(", ") {
        let words: Vec<_> = column.split(' ').collect();
        let size = words.iter().find_map(|word| word.parse::<u64>().ok());
        described.push(json!({"name": words[0], "data_type": words[1], "nullable": words.contains(&"null"), "avg_size": size}));
        key.extend(words[1..].contains(&"key").then_some(words[0]));
        if let Some((table, target)) = words.iter().find_map(|word| word.strip_prefix("->")?.split_once('.'))
        {
            references.push(
                json!({"columns": [words[0]], "referenced_table": table, "referenced_columns": [target]}),
            );
        }
    }
    json!({"name": name, "num_rows": rows, "columns": described, "primary_key": key, "foreign_keys": references})
}

pub fn input(json: &Value) -> Input {
    Input::from_json(&json.to_string()).unwrap()
}

pub fn run_with(json: &Value, options: &Options) -> RecommendationResult {
    Advisor::new(&input(json), options).unwrap().recommend()
}

pub fn run(json: &Value) -> RecommendationResult {
    run_with(json, &Options::default())
}
