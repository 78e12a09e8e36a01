//! Reading a blackboard of so many entries, from the page cache.

use afs_blackboard::{Blackboard, Entry, Filter, Status, tags_for};
use criterion::Criterion;
use rand::RngExt;
use serde_json::json;
use tempfile::TempDir;

use crate::{at_two_sizes, seeded, sql};

const ENGINE: &str = "postgresql";
const BENCHMARK: &str = "shop";
const QUERIES: usize = 100;
const TRANSFORMS: [&str; 7] =
    ["decorrelate", "pushdown", "or_to_union", "single_pass", "early_filter", "keyset", "anti_join"];

pub(crate) fn run(criterion: &mut Criterion) {
    let wins = Filter::new().engine(ENGINE).transform("pushdown").min_speedup(2.0);
    at_two_sizes(criterion, "blackboard/search", 2000, filled, |(board, _)| board.query(&wins).unwrap());
    at_two_sizes(criterion, "blackboard/load", 2000, filled, |(board, _)| {
        for entry in board.load(ENGINE, BENCHMARK).unwrap().entries() {
            std::hint::black_box(entry.unwrap());
        }
    });
    at_two_sizes(criterion, "blackboard/profile", 2000, filled, |(board, _)| board.profile(ENGINE).unwrap());
}

/// Run after run over the same queries. Every tenth attempt turns a planner setting off.
fn filled(count: usize) -> (Blackboard, TempDir) {
    let (mut rng, queries) = (seeded(), sql::workload(QUERIES));
    let attempt = |number: usize| {
        let (query, transform) = (number % QUERIES, TRANSFORMS[rng.random_range(0..TRANSFORMS.len())]);
        let (text, speedup) = (&queries[query], rng.random_range(-0.7_f64..1.2).exp());
        let settings = (number % 10 == 9).then(|| json!({"enable_nestloop": "off"}));
        let finding = settings.as_ref().map(|set| json!({"category": "join_method", "setting_tested": set}));
        let line = json!({
            "id": format!("q{query}"),
            "base": {
                "query_id": format!("q{query}"), "engine": ENGINE, "benchmark": BENCHMARK,
                "original_sql": text, "timestamp": "2026-03-01T09:00:00Z"
            },
            "opt": {"worker_id": number % 4, "iteration": 0, "optimized_sql": format!("{text} -- {transform}")},
            "principle": {
                "what": format!("Applied {transform} to the largest table"),
                "why": "Fewer rows reach the join, so its hash table stays in memory",
                "transform_type": transform, "gap_exploited": transform.to_uppercase()
            },
            "config": {"settings": settings.unwrap_or_else(|| json!({}))},
            "scanner_finding": finding,
            "outcome": {
                "status": Status::of_speedup(Some(speedup)), "speedup": speedup, "speedup_type": "measured",
                "timing": {"original_ms": 460.0, "optimized_ms": 460.0 / speedup},
                "validation": {"confidence": "high", "rows_match": true, "checksum_match": true}
            },
            "provenance": {"run_id": format!("run_{}", number / QUERIES)},
            "version": {"schema_version": "2.0", "entry_version": 1, "status": "active"}
        });
        let mut entry: Entry = line.to_string().parse().unwrap();
        entry.tags = tags_for(&entry);
        entry
    };
    let entries: Vec<Entry> = (0..count).map(attempt).collect();
    let folder = tempfile::tempdir().unwrap();
    let board = Blackboard::new(folder.path());
    board.append_all(&entries).unwrap();
    assert_eq!(board.load(ENGINE, BENCHMARK).unwrap().len(), count);
    (board, folder)
}
