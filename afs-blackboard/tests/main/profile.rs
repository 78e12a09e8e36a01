use afs_blackboard::{Entry, ImportOptions, Profile};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::{attempt, empty_board, fixture};

fn profile_of(entries: &[Entry]) -> Profile {
    let (_folder, board) = empty_board();
    board.append_all(entries).unwrap();
    board.profile("postgresql").unwrap()
}

fn history() -> Vec<Entry> {
    let speedups =
        [("q1", 1.5), ("q2", 6.0), ("q3", 0.5), ("q4", 1.0), ("q5", 50.0), ("q6", 9.0), ("q7", 6.0)];
    let mut entries = speedups.map(|(query, speedup)| attempt(query, speedup)).to_vec();
    for entry in &mut entries {
        entry.principle.what = entry.outcome.speedup.map(|speedup| format!("at {speedup}"));
    }
    entries[0].base.benchmark = Some("billing".into());
    entries[4].outcome.validation.insert("rows_match".into(), false.into());
    entries[6].principle.why = Some("a tie with q2".into());
    entries.push(entries[5].superseded_by(&entries[1]));
    entries.push(attempt("q4", 1.01));
    entries.push(Entry::new("duckdb", "shop", "q9"));
    entries
}

#[test]
fn gaps_span_benchmarks_and_leave_out_wrong_and_superseded_wins() {
    let profile = profile_of(&history());
    let gap = &profile.gaps["LATE_FILTER"];
    assert_eq!(gap.what.as_deref(), Some("at 6"));
    assert_eq!(json!([gap.wins, gap.failures]), json!([["q1", "q2", "q7"], ["q3"]]));
    assert_eq!(profile.derived_from, 6);

    let tally = &profile.evidence.transforms["pushdown"];
    assert_eq!((tally.attempts, tally.wins, tally.regressions, tally.invalid), (6, 3, 1, 1));
    assert_eq!((tally.median_speedup, tally.best_speedup), (Some(1.5), Some(6.0)));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 16, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]
    #[test]
    fn the_order_of_entries_changes_nothing(shuffled in Just(history()).prop_shuffle()) {
        prop_assert_eq!(profile_of(&shuffled), profile_of(&history()));
    }
}

#[test]
fn only_a_measured_regression_from_turning_a_feature_off_is_a_strength() {
    let (folder, board) = empty_board();
    board.import(&[fixture("observations.jsonl")], &ImportOptions::new().benchmark("shop")).unwrap();

    let path = board.save_profile(&board.profile("postgresql").unwrap()).unwrap();
    assert_eq!(path, folder.path().join("engine_profiles/postgresql.json"));
    let saved: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let what = "Four times slower without nested loops.";
    assert_eq!(saved["strengths"], json!({"STRENGTH_JOIN_METHOD": {"what": what, "field_note": null}}));
    assert_eq!(
        saved["evidence"]["strengths"]["STRENGTH_JOIN_METHOD"]["settings"],
        json!(["enable_nestloop=off"])
    );
}

#[test]
fn the_version_follows_the_content() {
    assert_ne!(profile_of(&history()).version, profile_of(&history()[1..]).version);
}
