//! A short way to write an input, as `fixtures/scenarios.txt` describes it.

use afs_recommend::{Advisor, ChangeType, FinalRecommendation, Input, Options, RecommendationResult};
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

pub fn oracle(sketch: &str) -> RecommendationResult {
    run(&json("oracle", 24.0, sketch))
}

pub fn postgres(sketch: &str) -> RecommendationResult {
    run(&json("postgresql", 24.0, sketch))
}

pub fn pattern_ids(result: &RecommendationResult) -> Vec<&str> {
    result.patterns.iter().map(|pattern| pattern.pattern_id.as_str()).collect()
}

#[track_caller]
pub fn metric(result: &RecommendationResult, pattern_id: &str, name: &str) -> Value {
    let pattern = result.patterns.iter().find(|pattern| pattern.pattern_id == pattern_id);
    pattern.unwrap_or_else(|| panic!("only {:?}, {:?}", pattern_ids(result), result.skipped)).metrics[name]
        .clone()
}

/// The first change of a type, accepted or not.
#[track_caller]
pub fn change(result: &RecommendationResult, kind: ChangeType) -> &FinalRecommendation {
    let mut all = result.recommendations.iter().chain(&result.rejected);
    all.find(|advice| advice.cost_analysis.change.change_type == kind).expect("no such change")
}

#[track_caller]
pub fn assert_near(value: f64, expected: f64) {
    assert!((value - expected).abs() <= 1e-6 * expected.abs().max(1.0), "{value} is not {expected}");
}

/// 80% of the executions join for one narrow column.
pub const SHIPPING: &str = "
    table SHIPMENTS 1000000: ID NUMBER 6 key, CARRIER_ID NUMBER 4 ->CARRIERS.ID, NOTE VARCHAR2 190
    table CARRIERS 1000: ID NUMBER key, NAME VARCHAR2 20, PHONE VARCHAR2 12
    8000 x 20: SELECT s.id, c.name FROM shipments s JOIN carriers c ON c.id = s.carrier_id WHERE s.id > :1
    1998 x 1: INSERT INTO shipments VALUES (:1, :2, :3)
    2 x 1: UPDATE carriers SET name = :1 WHERE id = :2";
