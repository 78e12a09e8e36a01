//! The four calculators, on figures that can be checked by hand.

use afs_recommend::{Advisor, ChangeType, DetectedPattern, Options, PatternType, ProposedChange, from_json};
use serde_json::json;

use crate::sketch::{self, SHIPPING, assert_near, change, oracle};

#[test]
fn a_denormalization_is_costed_in_full() {
    let result = oracle(SHIPPING);
    let cost = &change(&result, ChangeType::DenormalizeColumns).cost_analysis;
    let impact = &cost.performance_impact;
    assert_eq!((impact.queries_improved, impact.queries_degraded), (1, 2));
    assert_near(impact.time_saved_ms_per_day, 8000.0 * 20.0 / 2.0);
    assert_near(impact.time_cost_ms_per_day, 1998.0 * 0.05 + 2.0 * 1000.0);
    assert_near(
        -impact.affected_query_details.iter().map(|query| query.daily_impact_ms).sum::<f64>(),
        impact.net_time_ms_per_day,
    );
    assert_near(cost.storage_cost.additional_storage_mb, 20e6 / 1_048_576.0);
    assert_near(cost.storage_cost.percentage_increase, 10.0);
    assert_near(cost.compute_cost.estimated_cpu_ms_per_day, 2000.0);
    assert_near(cost.net_benefit_score, 20.0 * (77.9001_f64 + 1.0).log10() - 5.0 - 6.0);
    assert_eq!(cost.break_even_days, Some(1));
    assert!(cost.all_assumptions().any(|text| text.contains("one over the number of its tables")));
}

#[test]
fn only_updates_that_write_the_column_gain() {
    let result =
        oracle("table T 10: ID NUMBER key, STATE NUMBER, DOC CLOB 9000\n50000 x 5: UPDATE t SET state = :1");
    assert_eq!((result.patterns.len(), result.recommendations.len(), result.rejected.len()), (1, 0, 3));
    for advice in &result.rejected {
        assert_eq!(advice.cost_analysis.performance_impact.time_saved_ms_per_day, 0.0);
        assert_eq!(advice.cost_analysis.break_even_days, None);
    }
}

const MIXED: &str = "table STOCK 1000: SKU_ID NUMBER, UNITS NUMBER, DEPOT NUMBER
    40000 x 1: SELECT units FROM stock WHERE sku_id = :1\n20000 x 70: SELECT SUM(units) FROM stock";

#[test]
fn a_duality_view_stores_nothing_and_helps_no_analysis() {
    let result = oracle(MIXED);
    let advice = change(&result, ChangeType::DualityView);
    let cost = &advice.cost_analysis;
    assert_eq!(
        (cost.storage_cost.additional_storage_mb, cost.compute_cost.estimated_cpu_ms_per_day),
        (0.0, 0.0)
    );
    assert_eq!(cost.performance_impact.affected_query_details.len(), 1);
    assert!(cost.maintenance_burden.app_changes_required);
    assert!(advice.implementation.prerequisites[0].contains(r#"ADD PRIMARY KEY ("SKU_ID")"#));
}

#[test]
fn with_no_key_to_guess_the_advice_says_what_is_needed() {
    let result = oracle(&MIXED.replace("SKU_ID", "SKU").replace("sku_id", "sku"));
    let implementation = &change(&result, ChangeType::DualityView).implementation;
    assert!(
        implementation.sql.starts_with("-- No SQL")
            && implementation.prerequisites[0].contains("needs a primary key")
    );
}

#[test]
fn another_detectors_patterns_are_costed() {
    let pattern = |object: &str| json!({"pattern_id": object, "pattern_type": "DUALITY_VIEW_OPPORTUNITY", "severity": "HIGH", "confidence": 0.4, "affected_objects": [object]});
    let patterns: Vec<DetectedPattern> =
        from_json(&json!([pattern("SHOP.STOCK"), pattern("GONE")]).to_string()).unwrap();
    assert_eq!(json!(patterns[0].pattern_type), PatternType::DualityOpportunity.name());
    let input = sketch::input(&sketch::json("oracle", 24.0, MIXED));
    let costs = Advisor::new(&input, &Options::default()).unwrap().calculate_costs(&patterns);
    assert!(costs.cost_analyses.contains_key("SHOP.STOCK:DUALITY_VIEW"));
    assert_eq!(costs.skipped[0].reason, "unknown table GONE");
}

#[test]
fn a_callers_own_change_is_costed_or_refused() {
    let input = sketch::input(&sketch::json("oracle", 24.0, MIXED));
    let advisor = Advisor::new(&input, &Options::default()).unwrap();
    let index = |columns| {
        let change = json!({"type": "CREATE_INDEX", "table_name": "STOCK", "columns": columns});
        advisor.estimate_change(&from_json::<ProposedChange>(&change.to_string()).unwrap())
    };
    assert_near(index(json!(["SKU_ID"])).unwrap().storage_cost.percentage_increase, 40.0);
    assert_eq!(index(json!([])).unwrap_err().message(), "a CREATE_INDEX needs columns");
    assert_eq!(index(json!(["X"])).unwrap_err().message(), "STOCK has no column X");
}
