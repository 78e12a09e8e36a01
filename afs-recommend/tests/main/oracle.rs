//! Oracle's scripts, which no test can run. The snapshot is the text that was checked against the grammar.

use std::collections::BTreeMap;

use afs_recommend::ChangeType;
use serde_json::json;

use crate::sketch::{self, SHIPPING, change};

#[test]
fn every_strategy_has_a_script_and_a_rollback() {
    let sketch = "
        table CLAIMS 90000: ID NUMBER key, HOLDER_ID NUMBER ->HOLDERS.ID, FILED DATE, STATE VARCHAR2, DOSSIER CLOB 9000
        table HOLDERS 900: ID NUMBER key, NAME VARCHAR2, PHONE VARCHAR2(20) null, FAX VARCHAR2 null, TELEX VARCHAR2 null
        table VISITS 9000: SITE NUMBER key, N NUMBER key, PAGE VARCHAR2, BODY JSON 300
        9000 x 5: SELECT h.*, c.state FROM holders h JOIN claims c ON c.holder_id = h.id WHERE h.id = :1
        900 x 9: UPDATE claims SET dossier = JSON_MERGEPATCH(dossier, :1) WHERE id = :2
        2000 x 90: SELECT count(*) FROM claims
        2000 x 1: SELECT page FROM visits WHERE site = :1
        9000 x 90: SELECT JSON_VALUE(body, '$.geo.city'), SUM(JSON_VALUE(body, '$.ms')) FROM visits";
    let mut input = sketch::json("oracle", 24.0, sketch);
    for table in input["schema"]["tables"].as_array_mut().unwrap() {
        table["schema"] = json!("APP");
        table["index_columns"] = json!([]);
    }
    let result = sketch::run(&input);
    let mut scripts = BTreeMap::new();
    for advice in result.recommendations.iter().chain(&result.rejected) {
        let (change, sql) = (&advice.cost_analysis.change, &advice.implementation.sql);
        scripts
            .entry(change.change_type)
            .or_insert(format!("-- {}\n{sql}-- rollback\n{}", advice.title, advice.rollback.sql));
        assert!(!json!(advice).to_string().contains("TBD") && !advice.tradeoffs.is_empty());
    }
    assert_eq!(scripts.len(), 15);
    let split = json!(change(&result, ChangeType::SplitDocument)).to_string();
    assert!(split.contains(":1 ERROR ON ERROR)"), "edits that overflow must not become NULL: {split}");
    insta::assert_snapshot!(scripts.into_values().collect::<Vec<_>>().join("\n"));
}

#[test]
fn names_and_types_stay_what_they_are() {
    let mut input = sketch::json("oracle", 24.0, &SHIPPING.replace("c.name", "c.\"N'; DROP &x\""));
    input["schema"]["tables"][1]["columns"][1]["name"] = json!("N'; DROP &x");
    let sql =
        |input: &_| change(&sketch::run(input), ChangeType::DenormalizeColumns).implementation.sql.clone();
    let script = sql(&input);
    assert!(script.starts_with("SET DEFINE OFF\n"));
    assert!(script.split('"').step_by(2).all(|unquoted| !unquoted.contains("DROP")), "{script}");

    input["schema"]["tables"][1]["columns"][1]["data_type"] = json!("NUMBER); DROP TABLE T --");
    assert!(sql(&input).starts_with("-- No SQL"));
}
