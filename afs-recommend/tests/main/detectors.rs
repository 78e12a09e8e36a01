//! Each detector's figures, and where it holds back.

use afs_recommend::{Level, Options};
use serde_json::json;

use crate::sketch::{self, SHIPPING, metric, oracle, pattern_ids, postgres};

const JOIN: &str = "EXPENSIVE_JOIN_SHIPMENTS__CARRIERS";

#[test]
fn a_lob_scores_only_what_is_known() {
    let scored = |column: &str, value: &str| {
        let result =
            oracle(&format!("table T 10: ID NUMBER key, DOC {column}\n500 x 5: UPDATE t SET doc = {value}"));
        result.patterns.first().map(|pattern| (pattern.confidence, pattern.severity))
    };
    assert_eq!(scored("CLOB 8000", ":1"), Some((0.6, Level::Medium)));
    assert_eq!(scored("JSON 8000", "JSON_MERGEPATCH(doc, :1)"), Some((0.8, Level::High)));
    assert_eq!(scored("CLOB 8000", "JSON_MERGEPATCH(doc, :1)"), Some((1.0, Level::High)));
    assert_eq!(scored("CLOB", "JSON_MERGEPATCH(doc, :1)"), None, "an unknown size adds nothing");
    assert_eq!(scored("CLOB 4000", ":1"), None);
}

#[test]
fn counts_are_scaled_to_a_day_and_thresholds_can_be_set() {
    let input = sketch::json(
        "oracle",
        2.0,
        "table T 10: ID NUMBER key, DOC CLOB 6000\n10 x 5: UPDATE t SET doc = :1",
    );
    assert_eq!(metric(&sketch::run(&input), "LOB_CLIFF_T_DOC", "updates_per_day"), 120.0);
    let larger_rows = Options::default().set("lob_inline_limit_bytes", 8000.0).unwrap();
    assert_eq!(sketch::run_with(&input, &larger_rows).patterns, []);
}

#[test]
fn a_join_is_credited_with_its_share_less_propagation() {
    let result = oracle(SHIPPING);
    assert_eq!(metric(&result, JOIN, "join_frequency_percentage"), 80.0);
    assert_eq!(metric(&result, JOIN, "total_join_cost_ms_per_day"), 80_000.0);
    assert_eq!(metric(&result, JOIN, "net_benefit_ms_per_day"), 78_000.0);
    assert_eq!(metric(&result, JOIN, "columns_accessed"), json!(["NAME"]));
}

#[test]
fn a_plan_gives_the_share() {
    let scan =
        |table, side, cost| json!({"Relation Name": table, "Parent Relationship": side, "Total Cost": cost});
    let mut input = sketch::json("oracle", 24.0, SHIPPING);
    input["workload"]["queries"][0]["plan"] = json!([{"Plan": {"Total Cost": 100, "Plans": [scan("SHIPMENTS", "Outer", 90), scan("CARRIERS", "Inner", 2)]}}]);
    assert_eq!(metric(&sketch::run(&input), JOIN, "avg_join_cost_ms"), 2.0);
}

#[test]
fn the_dimension_is_a_side_that_is_unique_on_the_columns_that_join_it() {
    let dimension = |watcher: &str, condition: &str| {
        let result = postgres(&format!(
            "table book 900: id int key, shelf_id int, title text\ntable watcher 10: {watcher}, muted bool\n\
             50 x 9: SELECT title, muted FROM book b LEFT JOIN watcher w ON {condition}"
        ));
        let mut joins = result.patterns.iter().filter(|found| found.pattern_id.starts_with("EXPENSIVE_JOIN"));
        joins.next().map(|join| join.affected_objects[1].clone())
    };
    let (pair, keyless) = ("shelf_id int key, reader_id int key", "id int, shelf_id int, reader_id int");
    for (watcher, condition, expected) in [
        (pair, "w.shelf_id = b.shelf_id AND w.reader_id = 7", None),
        (pair, "w.shelf_id = b.shelf_id", None),
        (pair, "w.shelf_id = b.shelf_id AND w.reader_id = b.id", Some("watcher")),
        (pair, "w.shelf_id = b.id", Some("book")),
        (keyless, "w.shelf_id = b.shelf_id", None),
        (keyless, "w.id = b.shelf_id", Some("watcher")),
    ] {
        assert_eq!(dimension(watcher, condition).as_deref(), expected, "{watcher}: {condition}");
    }
}

#[test]
fn listed_joins_and_columns_are_believed() {
    let mut input = sketch::json("oracle", 24.0, SHIPPING);
    let query = &mut input["workload"]["queries"][0];
    query["sql_text"] = json!("SELECT * FROM shipment_report");
    query["joins"] =
        json!([{"left_table": "shipments", "right_table": "carriers", "columns_fetched": ["c.phone"]}]);
    let result = sketch::run(&input);
    assert_eq!(metric(&result, JOIN, "columns_accessed"), json!(["PHONE"]));
    assert_eq!(metric(&result, JOIN, "join_columns"), json!(["CARRIER_ID"]));

    input["workload"]["queries"][0]["joins"][0]["columns_fetched"] = json!(["A", "B", "C", "D", "E", "F"]);
    assert_eq!(sketch::run(&input).patterns, []);
}

#[test]
fn two_joins_to_one_dimension_stay_apart() {
    let result = postgres(
        "table trip 9000: id int key, from_id int ->port.id, to_id int ->port.id, note text 900\ntable port 9: id int key, name text 9
         5000 x 9: SELECT a.name, b.name FROM trip JOIN port a ON a.id = from_id JOIN port b ON b.id = to_id",
    );
    assert_eq!(pattern_ids(&result), ["EXPENSIVE_JOIN_trip__port", "EXPENSIVE_JOIN_trip__port_2"]);
    let scripts: Vec<_> = result
        .recommendations
        .iter()
        .chain(&result.rejected)
        .map(|advice| &advice.implementation.sql)
        .collect();
    assert!(scripts[0].contains("ADD COLUMN from_name ") && scripts[1].contains("ADD COLUMN to_name "));
}

#[test]
fn the_document_score_has_four_weighted_parts() {
    let result = postgres(
        "table p 10: id int key, a text null, b text null\ntable c 90: id int key, p_id int ->p.id, x text
         50 x 1: SELECT p.*, c.x FROM p JOIN c ON c.p_id = p.id WHERE p.id = $1
         25 x 1: UPDATE p SET a = $1, b = $2 WHERE id = $3
         25 x 1: UPDATE p SET a = $1 WHERE id = $2",
    );
    assert_eq!(metric(&result, "DOCUMENT_CANDIDATE_p", "document_score"), 0.6);
}

#[test]
fn exactly_a_tenth_is_not_a_mix() {
    let mix = |reports: u32| {
        let sketch = format!(
            "table T 5: A NUMBER, B NUMBER\n900 x 1: DELETE FROM t\n{reports} x 1: SELECT sum(a) FROM t"
        );
        oracle(&sketch).patterns.len()
    };
    assert_eq!([mix(100), mix(101)], [0, 1]);
}
