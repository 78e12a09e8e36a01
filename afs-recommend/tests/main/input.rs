//! Bad input is refused by its path, or skipped with its reason.

use afs_core::{Engine, ErrorKind};
use afs_recommend::{Advisor, Input, Options, SkippedKind};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::sketch::{self, SHIPPING, oracle};

fn analyse(input: &Value) -> afs_core::Result<afs_recommend::RecommendationResult> {
    Ok(Advisor::new(&Input::from_json(&input.to_string())?, &Options::default())?.recommend())
}

#[test]
fn a_wrong_value_is_refused_with_its_path() {
    for (pointer, value, path) in [
        ("/workload/queries/1/executions", json!(-5), "workload.queries[1].executions: "),
        ("/workload/queries/1/executions", json!("many"), "workload.queries[1].executions: "),
        ("/workload/queries/1/executions", json!(null), "workload.queries[1].executions: "),
        ("/workload/queries/0/avg_elapsed_time_ms", json!(-0.5), "workload.queries[0].avg_elapsed_time_ms: "),
        ("/schema/tables/1/num_rows", json!(1.5), "schema.tables[1].num_rows: "),
        ("/schema/tables/0/columns/2/nullable", json!("Y"), "schema.tables[0].columns[2].nullable: "),
        ("/schema/tables/0/columns/2/name", json!("ID"), "schema.tables[0].columns[2].name: "),
        ("/schema/tables/0/primary_key", json!(["NONE"]), "schema.tables[0].primary_key: "),
        ("/schema/tables/0/name", json!("A\n/\nB"), "schema.tables[0].name: "),
        ("/schema/tables", json!(7), "schema.tables: "),
        ("/snapshot_duration_hours", json!(0), "snapshot_duration_hours: "),
        ("/engine", json!("db2"), "engine: "),
    ] {
        let mut input = sketch::json("oracle", 24.0, SHIPPING);
        *input.pointer_mut(pointer).unwrap() = value;
        let error = analyse(&input).unwrap_err();
        assert!(error.kind() == ErrorKind::Input && error.message().starts_with(path), "{error}");
    }
    assert!(Input::from_json("{\"schema\": ").unwrap_err().message().starts_with("not valid JSON"));
    assert!(Input::from_json(&"[".repeat(100_000)).is_err());
}

#[test]
fn what_cannot_be_analysed_is_reported_and_changes_nothing() {
    let deep = format!("SELECT {}1{} FROM shipments", "(".repeat(50_000), ")".repeat(50_000));
    let result = oracle(&format!(
        "{SHIPPING}\ntable EMPTY 0: DOC CLOB 9000\n900 x 1: UPDATE empty SET doc = :1\n0 x 1: DELETE FROM shipments
         900 x 1: SELECT * FROM missing\n900 x 1: SELEKT oops\n900 x 1: COMMIT\n900 x 1: {deep}"
    ));
    let reasons = [
        "zero rows",
        "no rows",
        "zero executions",
        "unknown table MISSING",
        "could not parse",
        "not a SELECT",
        "too deeply",
    ];
    assert_eq!(result.skipped.len(), reasons.len());
    for (skipped, reason) in result.skipped.iter().zip(reasons) {
        assert!(skipped.reason.contains(reason), "{skipped:?}");
    }
    assert_eq!(result.recommendations, oracle(SHIPPING).recommendations);
}

#[test]
fn an_empty_workload_is_too_little_data() {
    let result = oracle("table T 5: A NUMBER");
    assert_eq!(result.skipped[0].kind, SkippedKind::Workload);
    assert!(result.summary.contains("too little data"));
}

#[test]
fn other_spellings_of_the_same_input_give_the_same_result() {
    let mut input = sketch::json("oracle", 24.0, SHIPPING);
    let tables = input["schema"]["tables"].take();
    input["workload"]["queries"][0]["executions"] = json!(8000.0);
    input["workload"]["queries"][0]["joins"] = json!(null);
    input["workload"]["queries"][0]["tables"] = json!(["shipments", "CARRIERS"]);
    let other = json!({"schema_metadata": {"tables": {"SHIPMENTS": tables[0], "CARRIERS": tables[1]}}, "workload_features": input["workload"], "extra": 1, "snapshot_duration_hours": 24});
    assert_eq!(analyse(&other).unwrap(), oracle(SHIPPING));
}

#[test]
fn types_tell_the_engine() {
    let mut input = sketch::json("oracle", 24.0, "table t 5: a jsonb");
    input["engine"].take();
    assert_eq!(analyse(&input).unwrap().engine, Engine::PostgreSql);
}

#[test]
fn a_wrong_option_is_refused() {
    assert!(
        Options::default().set("lob_size", 1.0).unwrap_err().message().contains("lob_inline_limit_bytes")
    );
    assert!(Options::default().set("join_max_columns", 1.5).is_err());
    let negative = Options::default().set("oltp_max_ms", -1.0).unwrap();
    assert!(Advisor::new(&Input::default(), &negative).is_err());
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    /// A figure that is not finite is written as null, which does not read back.
    #[test]
    fn extreme_figures_stay_finite(figures in prop::array::uniform8(prop::sample::select(vec![0_u64, 1, 300, 10_u64.pow(18)]))) {
        let [a, b, c, d, e, f, g, h] = figures;
        let result = oracle(&format!(
            "table F {a}: ID NUMBER {b} key, D_ID NUMBER {b}, DOC JSON {c} null\ntable D {d}: ID NUMBER {b} key, N VARCHAR2 {e}
             {f} x {g}: SELECT f.*, n FROM f JOIN d ON d.id = d_id\n{h} x {g}: UPDATE f SET doc = JSON_MERGEPATCH(doc, :1)
             {h} x {e}: SELECT sum(JSON_VALUE(doc, '$.a')) FROM f"
        ));
        prop_assert_eq!(&serde_json::from_value::<afs_recommend::RecommendationResult>(json!(result)).unwrap(), &result);
        prop_assert!(result.recommendations.iter().all(|advice| (0.0..=100.0).contains(&advice.priority_score)));
    }
}
