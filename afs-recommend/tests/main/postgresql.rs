//! Changes on PostgreSQL: their proposals and rewritten statements, and estimates from plans.

use afs_recommend::{ChangeType, Constraints, Options, RecommendationResult, from_json};
use serde_json::{Value, json};

use crate::sketch::{self, assert_near, change, postgres};

const TABLES: &str =
    "table sale 100000: id int key, shop_id int null ->shop.id, cents int, note text 200, doc jsonb 9000
table shop 2000: id int key, name text 9, city text 9\n";
const BY_CITY: &str =
    "900 x 20: SELECT s.city, max(cents) FROM sale JOIN shop s ON s.id = shop_id WHERE cents > $1 GROUP BY 1";

fn rewritten(kind: ChangeType, sql: &str) -> String {
    let result = postgres(&format!("{TABLES}900 x 200: {sql}\n200 x 1: UPDATE sale SET doc = $1"));
    let texts = change(&result, kind).implementation.rewritten.values();
    Vec::from_iter(texts.flat_map(|sql| sql.split_whitespace())).join(" ")
}

#[test]
fn a_join_is_dropped_however_it_is_written() {
    for (sql, expected) in [
        (
            "SELECT s.name FROM sale LEFT JOIN shop s ON s.id = shop_id",
            "SELECT sale.shop_name AS name FROM sale",
        ),
        (
            "SELECT name FROM shop s, sale x WHERE x.shop_id = s.id AND s.id > $1 ORDER BY name",
            "SELECT x.shop_name AS name FROM sale x WHERE x.shop_id > $1 ORDER BY x.shop_name",
        ),
        (
            "SELECT count(*) FROM (SELECT s.name FROM sale JOIN shop s ON s.id = sale.shop_id) x",
            "SELECT count(*) FROM ( SELECT sale.shop_name AS name FROM sale WHERE sale.shop_id IS NOT NULL ) x",
        ),
        // The copy is there even where this condition would blank it.
        ("SELECT s.name FROM sale LEFT JOIN shop s ON s.id = shop_id AND cents > $1", ""),
        ("SELECT s.name FROM sale FULL JOIN shop s ON s.id = shop_id", ""),
    ] {
        assert_eq!(rewritten(ChangeType::DenormalizeColumns, sql), expected);
    }
}

#[test]
fn a_field_is_read_from_its_column_and_a_hidden_key_picks_one() {
    let promoted = |sql: &str| rewritten(ChangeType::PromoteFields, sql);
    assert_eq!(
        promoted("SELECT max(doc -> 'a' ->> 'b'), min(doc #>> '{a,b}') FROM sale"),
        "SELECT max(sale.doc_a_b), min(sale.doc_a_b) FROM sale"
    );
    assert_eq!(
        promoted("SELECT max(doc ->> $1), min(doc ->> 'n') FROM sale"),
        "SELECT max(CASE $1 WHEN 'n' THEN sale.doc_n ELSE doc ->> $1 END), min(sale.doc_n) FROM sale"
    );
    // A column of text cannot stand for a value that stays JSON.
    assert_eq!(promoted("SELECT count(doc -> 'n') FROM sale"), "");
    for whole in ["doc", "doc -> 'a'", "ROLLUP (doc)"] {
        assert_eq!(promoted(&format!("SELECT doc -> 'a' ->> 'b', count(*) FROM sale GROUP BY {whole}")), "");
    }
}

#[test]
fn a_new_column_captures_no_name_of_any_statement_on_its_table() {
    for (other, name) in [
        ("SELECT note AS shop_city FROM sale", "shop_city"),
        ("SELECT note AS shop_city FROM sale GROUP BY shop_city", "shop_city_copy"),
        ("DELETE FROM sale USING bill WHERE bill.id = sale.id", "shop_city_copy"),
    ] {
        let result =
            postgres(&format!("{TABLES}table bill 9: id int, shop_city text 9\n{BY_CITY}\n1 x 1: {other}"));
        let script = &change(&result, ChangeType::DenormalizeColumns).implementation.sql;
        assert!(script.contains(&format!("ADD COLUMN {name} ")), "{script}");
    }
}

#[test]
fn a_change_that_cannot_be_made_is_rejected_with_its_reason() {
    let why = |sketch: &str| {
        let result = postgres(sketch);
        let advice = change(&result, ChangeType::DenormalizeColumns);
        assert!(!advice.accepted && advice.proposal.is_none());
        advice.cost_analysis.obstacle.clone().unwrap()
    };
    assert!(why(&format!("{}{BY_CITY}", TABLES.replace(" ->shop.id", ""))).contains("foreign key"));
    let archived = "table old 9: id int\n1 x 1: INSERT INTO old SELECT * FROM sale";
    assert!(why(&format!("{TABLES}{BY_CITY}\n{archived}")).contains("q2 takes every column of sale"));
}

fn step(kind: &str, rows: u32, cost: u32, inputs: &[Value]) -> Value {
    json!({"Node Type": kind, "Strategy": "Hashed", "Plan Rows": rows, "Total Cost": cost, "Plans": inputs})
}

fn scan(table: &str, rows: u32) -> Value {
    json!({"Node Type": "Seq Scan", "Relation Name": table, "Plan Rows": rows, "Total Cost": 1})
}

/// A hash join of the whole tables, and then a few groups.
fn planned() -> Value {
    let mut input = sketch::json("postgresql", 24.0, &format!("{TABLES}{BY_CITY}"));
    let join =
        step("Hash Join", 100_000, 8, &[scan("sale", 100_000), step("Hash", 2000, 1, &[scan("shop", 2000)])]);
    input["workload"]["queries"][0]["plan"] = step("Aggregate", 9, 9, &[join]);
    input["schema"]["tables"][0]["pages"] = json!(3000);
    input
}

fn after_ms(result: &RecommendationResult) -> Option<f64> {
    let impact = &change(result, ChangeType::DenormalizeColumns).cost_analysis.performance_impact;
    impact.improved().next().map(|query| query.estimated_new_cost_ms)
}

#[test]
fn an_estimate_follows_the_plan_and_names_a_fraction_as_one() {
    let says_fractions = |result: &RecommendationResult| {
        change(result, ChangeType::DenormalizeColumns)
            .cost_analysis
            .all_assumptions()
            .any(|it| it.contains("fixed fractions"))
    };
    let (mut input, unplanned) = (planned(), postgres(&format!("{TABLES}{BY_CITY}")));
    let result = sketch::run(&input);
    assert!(says_fractions(&unplanned) && !says_fractions(&result));
    assert!((12.0..14.0).contains(&after_ms(&result).unwrap()), "{:?}", after_ms(&result));
    let impact = &result.recommendations[0].cost_analysis.performance_impact;
    let range = impact.net_time_range_ms_per_day.unwrap();
    assert!(
        0.0 < range.low && range.low < impact.net_time_ms_per_day && impact.net_time_ms_per_day < range.high
    );

    // Calls that read so few pages do not run this plan.
    input["workload"]["queries"][0]["avg_pages"] = json!(40);
    assert_eq!(sketch::run(&input).recommendations, []);
}

#[test]
fn a_rewrite_that_gives_most_of_the_gain_comes_first() {
    let mut input = planned();
    let sql = "SELECT city, max(cents) FROM shop, LATERAL (SELECT cents FROM sale WHERE shop_id = shop.id AND cents > $1) s GROUP BY 1";
    let plan = step("Aggregate", 9, 9, &[scan("sale", 100_000)]);
    input["workload"]["queries"][0]["rewrites"] = json!([{"sql": sql, "transforms": [], "plan": plan}]);
    let result = sketch::run(&input);
    let [only] = &result.recommendations[..] else { panic!("{result:#?}") };
    assert_eq!(only.implementation.rewritten["q1"], sql);
    assert!(
        change(&result, ChangeType::DenormalizeColumns).decision_rationale.contains("gives most of its gain")
    );
    assert!(result.summary.contains("most of what a new data model would for sale"), "{}", result.summary);
}

#[test]
fn with_no_plan_a_lookup_of_few_rows_gets_an_index() {
    let mut input =
        sketch::json("postgresql", 24.0, &format!("{TABLES}900 x 20: SELECT id FROM sale WHERE cents = $1"));
    input["schema"]["tables"][0]["index_columns"] = json!([]);
    assert_eq!(sketch::run(&input).recommendations, [], "it may return most of the table");
    input["workload"]["queries"][0]["avg_rows"] = json!(2);
    let sql = &sketch::run(&input).recommendations[0].implementation.sql;
    assert_eq!(sql, "CREATE INDEX CONCURRENTLY sale_cents_idx ON sale (cents);\n");
}

#[test]
fn measurements_correct_their_own_change_at_once_and_their_type_from_three() {
    let with = |measured: &[(&str, f64, bool)]| {
        let one = |(id, time, refuted): &(&str, f64, bool)| json!({"change_type": "DENORMALIZE_COLUMNS", "change_id": id, "query_id": "q1", "time": time, "refuted": refuted});
        let mut options = Options::default().constraints(Constraints::unlimited());
        options.experience = from_json(&Value::from_iter(measured.iter().map(one)).to_string()).unwrap();
        sketch::run_with(&planned(), &options)
    };
    let (own, plain) = ("EXPENSIVE_JOIN_sale__shop:DENORMALIZE_COLUMNS", after_ms(&with(&[])).unwrap());
    let factor = |measured: &[(&str, f64, bool)]| after_ms(&with(measured)).unwrap() / plain;
    assert_near(factor(&[("a", 0.5, false), ("b", 0.5, false)]), 1.0);
    assert_near(factor(&[("a", 0.5, false), ("b", 0.01, false), ("c", 0.6, false)]), 0.5);
    assert_near(factor(&[(own, 0.8, false), ("a", 0.5, false), ("b", 0.5, false)]), 0.8);
    assert_eq!(with(&[(own, 1.0, true)]).recommendations, []);

    let mut options = Options::default().constraints(Constraints::unlimited());
    let elsewhere = json!([{"database": "staging", "change_type": "DENORMALIZE_COLUMNS", "change_id": own, "query_id": "q1", "time": 9, "refuted": true}]);
    options.experience = from_json(&elsewhere.to_string()).unwrap();
    assert_eq!(sketch::run_with(&planned(), &options), with(&[]));
}
