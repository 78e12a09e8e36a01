//! Weights, limits, conflicts and diminishing returns.

use afs_recommend::{Advisor, ChangeType, ConflictType, Constraints, Options, from_json};
use serde_json::json;

use crate::sketch::{self, SHIPPING, assert_near, change, oracle, run_with};

#[test]
fn each_limit_rejects_by_name_and_a_rejected_change_displaces_nothing() {
    let input = sketch::json("oracle", 24.0, SHIPPING);
    let result = sketch::run(&input);
    assert_eq!(result.recommendations[0].cost_analysis.change.change_type, ChangeType::DenormalizeColumns);
    assert_eq!(
        change(&result, ChangeType::CacheDimension).conflicts[0].conflict_type,
        ConflictType::Redundant
    );

    for (name, limit) in [
        ("min_net_benefit_ms_per_day", 78_000.0),
        ("max_storage_overhead_percentage", 9.0),
        ("max_compute_overhead_percentage", 0.001),
        ("max_maintenance_complexity", 5.0),
        ("acceptable_query_degradation_percentage", 2.0),
    ] {
        let result = run_with(&input, &Options::default().set(name, limit).unwrap());
        let advice = change(&result, ChangeType::DenormalizeColumns);
        let broken: Vec<_> =
            advice.broken_limits.iter().map(|broken| (broken.constraint.as_str(), broken.limit)).collect();
        assert_eq!((advice.accepted, broken), (false, vec![(name, limit)]));
        assert_eq!(change(&result, ChangeType::CacheDimension).accepted, !name.starts_with("min_"));
    }
}

#[test]
fn a_late_break_even_only_warns() {
    let result = run_with(
        &sketch::json("oracle", 24.0, SHIPPING),
        &Options::default().set("long_break_even_days", 0.0).unwrap(),
    );
    assert!(result.recommendations[0].tradeoffs.iter().any(|tradeoff| tradeoff.aspect == "Late break-even"));
}

#[test]
fn a_lob_is_weighted_by_its_tables_frequency_and_small_gains_are_halved() {
    let table = |name: &str, count: u32, ms: u32| {
        format!("table {name} 10: ID NUMBER key, DOC BLOB 9000\n{count} x {ms}: UPDATE {name} SET doc = :1\n")
    };
    let counts = [("A", 9000, 900), ("B", 8000, 2), ("C", 7000, 900), ("D", 6000, 900), ("E", 5000, 900)];
    let result = oracle(&counts.map(|(name, count, ms)| table(name, count, ms)).concat());
    let weight = |table: &str| {
        let advice = result
            .recommendations
            .iter()
            .find(|advice| advice.cost_analysis.change.table_name == table)
            .unwrap();
        10.0 * advice.priority_score / advice.cost_analysis.net_benefit_score
    };
    for (table, expected) in [("A", 10.0), ("B", 2.5), ("C", 2.0), ("D", 1.0)] {
        assert_near(weight(table), expected);
    }
    assert!(result.recommendations.is_sorted_by(|a, b| a.priority_score >= b.priority_score));
}

#[test]
fn opposite_changes_exclude_each_other_and_neighbours_are_noted() {
    let sketch =
        "table F 9000: ID NUMBER key, D_ID NUMBER, DOC JSON 9000\ntable D 90: ID NUMBER key, NAME VARCHAR2 9
        9000 x 200: SELECT name, sum(JSON_VALUE(doc, '$.n')) FROM f JOIN d ON d.id = d_id GROUP BY 1
        200 x 90: UPDATE f SET doc = :1";
    let input = sketch::input(&sketch::json("oracle", 24.0, sketch));
    let advisor = Advisor::new(&input, &Options::default().constraints(Constraints::unlimited())).unwrap();
    let patterns = advisor.detect_patterns().patterns;
    let costs = advisor.calculate_costs(&patterns).cost_analyses.into_values();
    let kinds = [ChangeType::Normalize, ChangeType::CompressLob, ChangeType::DenormalizeColumns];
    let ranked = advisor
        .analyze_tradeoffs(&patterns, costs.filter(|cost| kinds.contains(&cost.change.change_type)))
        .unwrap();
    let outcomes =
        ranked.iter().map(|change| (change.cost_analysis.change.change_type, change.accept_decision));
    assert_eq!(outcomes.collect::<Vec<_>>(), [(kinds[0], true), (kinds[1], true), (kinds[2], false)]);
    assert_eq!(ranked[1].conflicts[0].conflict_type, ConflictType::Cascading);
    assert_eq!(ranked[2].conflicts[0].conflict_type, ConflictType::MutuallyExclusive);
    assert_eq!(ranked[2].conflicts_with, ["RELATIONAL_CANDIDATE_F"]);
}

#[test]
fn the_stages_alone_through_json_give_the_whole() {
    let input = sketch::input(&sketch::json("oracle", 24.0, SHIPPING));
    let advisor = Advisor::new(&input, &Options::default()).unwrap();
    let patterns: Vec<_> = from_json(&json!(advisor.detect_patterns().patterns).to_string()).unwrap();
    let costs: afs_recommend::Costs =
        from_json(&json!(advisor.calculate_costs(&patterns)).to_string()).unwrap();
    assert!(advisor.analyze_tradeoffs(&[], costs.cost_analyses.clone().into_values()).is_err());
    let ranked = advisor.analyze_tradeoffs(&patterns, costs.cost_analyses.into_values().rev()).unwrap();
    let ranked = from_json(&json!(ranked).to_string()).unwrap();
    assert_eq!(advisor.build_recommendations(&patterns, ranked), advisor.recommend());
}
