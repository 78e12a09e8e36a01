//! What the first release stored opens whole. Never edit those files to make a test pass.

use std::fs;
use std::path::{Path, PathBuf};

use afs::blackboard::{Blackboard, Entry, Filter, Profile};
use afs::recommend::{Input, RecommendationResult};
use afs::{Advice, Draft, TuneOptions};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored/v1").join(name)
}

fn text(name: &str) -> String {
    fs::read_to_string(path(name)).unwrap()
}

/// Later releases may add fields, and nothing else.
fn assert_kept(at: &str, stored: &Value, now: Option<&Value>) {
    match (stored, now) {
        (Value::Object(fields), Some(Value::Object(now))) => {
            for (name, field) in fields {
                assert_kept(&format!("{at}.{name}"), field, now.get(name));
            }
        }
        (Value::Array(items), Some(Value::Array(now))) if items.len() == now.len() => {
            for (place, item) in items.iter().enumerate() {
                assert_kept(&format!("{at}[{place}]"), item, now.get(place));
            }
        }
        _ => assert_eq!(now, Some(stored), "{at}"),
    }
}

fn assert_whole<T: Serialize + DeserializeOwned>(name: &str) {
    let text = text(name);
    let typed: T = serde_json::from_str(&text).unwrap_or_else(|cause| panic!("{name}: {cause}"));
    let (stored, now): (Value, Value) = (text.parse().unwrap(), serde_json::to_value(typed).unwrap());
    assert_kept(name, &stored, Some(&now));
}

#[test]
fn each_result_loads_into_its_type_and_loses_nothing() {
    for file in path("results").read_dir().unwrap().flatten() {
        let file = file.file_name().into_string().unwrap();
        let name = format!("results/{file}");
        match file.split(['-', '.']).next().unwrap() {
            "optimize" => assert_whole::<afs::Optimization>(&name),
            "verify" => assert_whole::<afs::Verification>(&name),
            "tune" => assert_whole::<afs::Tuning>(&name),
            "recommend" => assert_whole::<RecommendationResult>(&name),
            "apply" | "rollback" => assert_whole::<afs::Applied>(&name),
            "migration" => assert_whole::<afs::Migration>(&name),
            "validate" => assert_whole::<afs::PitrValidation>(&name),
            "forks" => assert_whole::<afs::ForkList>(&name),
            "replay" => assert_whole::<afs::Replay>(&name),
            // The reports of import, query and check are only ever written.
            other => assert_eq!(other, "blackboard"),
        }
    }
}

/// `Advice` refuses a result whose SQL is not what its changes print as, so this also holds the printer still.
#[test]
fn each_winner_is_still_advice() {
    for kind in ["", "-losers", "-materialized_view", "-denormalization", "-partitioning"] {
        Advice::from_json(&text(&format!("results/optimize{kind}.json"))).unwrap();
    }
    Advice::from_json(&text("results/tune.json")).unwrap();
}

#[test]
fn the_profile_and_the_recommendation_input_lose_nothing() {
    assert_whole::<Profile>("engine_profiles/postgresql.json");
    assert_whole::<Input>("recommend-input.json");
}

#[test]
fn each_entry_is_written_back_as_it_was_and_keeps_its_identity() {
    for file in ["duckdb_library.jsonl", "postgresql_library.jsonl"] {
        for line in text(&format!("blackboard/{file}")).lines() {
            let entry: Entry = line.parse().unwrap();
            assert_eq!(entry.to_json().parse::<Value>().unwrap(), line.parse::<Value>().unwrap());
            assert!(entry.unrecognized().is_empty() && entry.outcome.unrecognized().is_empty(), "{line}");
        }
    }
    // `superseded_by` and a replay's result refer to attempts by this hash.
    let replay: afs::Replay = serde_json::from_str(&text("results/replay.json")).unwrap();
    let current = Blackboard::new(path("blackboard")).query(&Filter::new()).unwrap().to_vec().unwrap();
    let replayed = current.iter().filter(|entry| entry.attempt_id() == replay.attempts[0].attempt_id);
    assert_eq!(Vec::from_iter(replayed.map(|entry| entry.version.entry_version)), [Some(2)]);
}

#[test]
fn proposals_and_parameters_mean_what_they_meant() {
    let full = Draft::from_json(&text("inputs/proposal.json")).unwrap();
    assert_eq!((full.setup.len(), full.query.is_some()), (3, true));
    assert_eq!(Vec::from_iter(full.settings.values()), ["off", "1.5", "8MB"]);
    assert_eq!(full.reason, "One reader's loans, already in order");
    assert_eq!(full.transforms, ["covering_index"]);

    let short = Draft::from_json(&text("inputs/proposal-short.json")).unwrap();
    assert_eq!(short.setup, ["CREATE INDEX ON loan (reader) WHERE reader IS NOT NULL"]);
    assert_eq!(short.reason, "Most readers have few loans");

    assert!(TuneOptions::default().params_json(&text("inputs/params.json")).is_ok());
}
