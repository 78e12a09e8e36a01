use afs_blackboard::{Entry, Filter};
use afs_core::StatementKind;
use serde_json::{Value, json};

use super::*;

fn measured(id: &str, speedup: f64, interval: [f64; 2], rest: Value) -> Value {
    let gain = if interval[0] > 1.1 { "faster" } else { "inconclusive" };
    let mut trial = json!({
        "id": id, "status": "measured", "kind": "query_rewrite",
        "measurement": {
            "gain": gain, "speedup": speedup, "before_ms": 100.0, "after_ms": 100.0 / speedup,
            "interval": {"low": interval[0], "high": interval[1]},
        },
    });
    trial.as_object_mut().unwrap().extend(rest.as_object().unwrap().clone());
    trial
}

fn run(run_id: &str, started_at: &str, proposals: Vec<Value>) -> Optimization {
    let scan = |table: &str, kept: f64, removed: f64| {
        json!({
            "node_type": "Seq Scan", "table": afs_core::TableName::new("public", table), "alias": table,
            "actual_rows": kept, "rows_removed": removed, "loops": 1.0,
        })
    };
    let join = |on: &str, children: [Value; 2]| json!({"node_type": "Hash Join", "join_condition": on, "children": children});
    let rides = join("(ride.dock_id = dock.id)", [scan("ride", 80.0, 900.0), scan("dock", 10.0, 0.0)]);
    let root = json!({"node_type": "Aggregate", "children": [join("(bike.id = ride.bike_id)", [rides, scan("bike", 10.0, 0.0)])]});
    let mut run: Optimization = serde_json::from_value(json!({
        "run_id": run_id, "started_at": started_at, "database": {"name": "city/bikes", "version": "15.4"},
        "statement": statement(7), "baseline": {"plan": {"root": root}}, "winner": proposals[0], "proposals": proposals,
    }))
    .unwrap();
    run.fork = Some(Default::default());
    run
}

fn statement(dock: u32) -> Statement {
    Statement::new(format!("SELECT count(*) FROM ride WHERE dock_id = {dock}"), StatementKind::Select)
}

fn index() -> Value {
    json!({"kind": "index", "setup": ["CREATE INDEX ON ride (dock_id)"], "verdict": "proven"})
}

fn first_run() -> Optimization {
    let no_hash = json!({"enable_hashjoin": "off", "jit": "off"});
    let proposals = vec![
        measured("winner", 8.0, [7.0, 9.0], index()),
        measured("wrong", 50.0, [40.0, 60.0], json!({"query": "SELECT 0", "verdict": "different"})),
        measured("noise", 2.5, [0.9, 4.0], json!({"query": "SELECT 1"})),
        measured("slower", 0.25, [0.2, 0.3], json!({"kind": "settings", "settings": no_hash})),
        measured(
            "both",
            1.5,
            [1.4, 1.6],
            json!({"query": "SELECT 2", "settings": no_hash, "transforms": ["a", "b"]}),
        ),
        json!({"id": "broken", "status": "failed", "query": "SELECT x", "detail": "no column x"}),
        json!({"id": "late", "status": "untried", "query": "SELECT 3", "transforms": ["late"]}),
    ];
    run("first", "2026-03-01T09:00:00Z", proposals)
}

async fn record(
    memory: &Memory,
    runs: impl IntoIterator<Item = Optimization>,
) -> (tempfile::TempDir, StateDir) {
    let folder = tempfile::tempdir().unwrap();
    let state = StateDir::new(folder.path());
    for mut run in runs {
        memory.record(Some(&state), &mut run).await;
        assert_eq!(run.warnings, [""; 0]);
    }
    (folder, state)
}

async fn recall(state: &StateDir, statement: &Statement) -> Vec<Lesson> {
    Memory::default().recall(Some(state), &first_run().database, statement, &mut Vec::new()).await
}

#[tokio::test]
async fn every_trial_is_recorded_with_the_status_that_its_evidence_earns() {
    let (folder, _) = record(&Memory::default(), [first_run()]).await;
    let board = Blackboard::new(folder.path().join("blackboard"));
    let entries: Vec<Entry> = board.load("postgresql", "city_bikes").unwrap().to_vec().unwrap();

    let statuses: Vec<_> = entries.iter().map(|entry| &entry.outcome.status).collect();
    assert_eq!(
        json!(statuses),
        json!(["WIN", "FAIL", "NEUTRAL", "REGRESSION", "IMPROVED", "ERROR", "NEUTRAL"])
    );
    let impacts = |entry: &Entry| (entry.config.impact_additive, entry.config.impact_combined);
    assert_eq!([impacts(&entries[3]), impacts(&entries[4])], [(Some(0.25), None), (Some(0.25), Some(1.5))]);
    let expected = json!({
        "business_intent": "Aggregates bike, dock, ride", "tables_accessed": ["bike", "dock", "ride"],
        "join_pattern": "star_schema", "aggregation_type": "single_pass", "filter_selectivity": 0.1,
        "query_archetype": "aggregate",
    });
    assert_eq!(json!(entries[0].semantics), expected);
    assert_eq!(board.query(&Filter::new().transform("b")).unwrap().len(), 1);

    let profile = board.profile("postgresql").unwrap();
    assert_eq!(profile.gaps["MISSING_INDEX"].wins.len(), 1);
    assert!(profile.strengths.contains_key("STRENGTH_JOIN_METHOD"));
    assert!(!profile.evidence.transforms.contains_key("late"));
}

#[tokio::test]
async fn a_statement_with_other_literals_learns_what_won_and_what_lost() {
    let (_folder, state) = record(&Memory::default(), [first_run()]).await;
    let lessons = recall(&state, &statement(12)).await;

    assert_eq!(lessons[0].draft.setup, ["CREATE INDEX ON ride (dock_id)"]);
    let marks: Vec<_> = lessons.iter().map(|lesson| (lesson.won, lesson.helped)).collect();
    assert_eq!(marks, [&[(true, true), (false, true)][..], &[(false, false); 4]].concat());
    assert_eq!(recall(&state, &statement(12).with_sql("SELECT * FROM dock")).await, []);
}

#[tokio::test]
async fn the_latest_trial_of_a_proposal_decides_its_lesson() {
    let rewrite = measured("winner", 3.0, [2.0, 4.0], json!({"query": "SELECT 9"}));
    let later =
        run("later", "2026-04-01T09:00:00Z", vec![rewrite, measured("faded", 1.0, [0.9, 1.1], index())]);
    let (_folder, state) = record(&Memory::default(), [later, first_run()]).await;
    let lessons = recall(&state, &statement(7)).await;

    assert_eq!(lessons[0].draft.query.as_deref(), Some("SELECT 9"));
    assert!(
        lessons
            .iter()
            .filter(|lesson| !lesson.draft.setup.is_empty())
            .map(|lesson| lesson.helped)
            .eq([false])
    );
}

#[test]
fn a_gap_is_credited_to_the_main_change_and_never_to_an_unverified_one() {
    let helped =
        json!({"kind": "settings", "settings": {"jit": "off"}, "query": "SELECT 1", "transforms": ["a"]});
    let unverified = json!({"query": "SELECT 2", "transforms": ["a"], "verdict": "inconclusive"});
    let proposals = [helped, unverified].map(|rest| measured("any", 3.0, [2.0, 4.0], rest));
    let entries = entries::of_run(&run("only", "2026-03-01T09:00:00Z", proposals.into()), "shop", None);
    assert_eq!(
        json!([entries[0].principle.gap_exploited, entries[1].principle.gap_exploited]),
        json!(["A", null])
    );
    assert!(entries[1].tags.contains(&"unverified".to_owned()));
}

#[test]
fn a_constant_that_came_from_rows_is_not_recorded_and_leaves_nothing_to_try_again() {
    let partial = |predicate: &str| {
        let mut index = afs_core::Index::default();
        (index.table, index.predicate) = (afs_core::TableName::new("public", "ride"), Some(predicate.into()));
        let setup = format!("CREATE INDEX ON ride (id) WHERE {predicate}");
        let rest =
            json!({"setup": [setup], "reason": predicate, "changes": [afs_core::Change::Index(index)]});
        measured("any", 3.0, [2.0, 4.0], rest)
    };
    let proposals = vec![partial("dock_id = 7"), partial("rider = 'zqann'")];
    let entries = entries::of_run(&run("only", "2026-03-01T09:00:00Z", proposals), "shop", None);
    assert!(!json!(entries).to_string().contains("zqann"));
    assert_eq!([0, 1].map(|at| revision::draft(&entries[at]).is_some()), [true, false]);
}

#[tokio::test]
async fn memory_that_is_off_writes_nothing() {
    let (folder, _) = record(&Memory::off(), [first_run()]).await;
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[tokio::test]
async fn an_unusable_blackboard_is_a_warning() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let (memory, state, mut run) = (Memory::default().folder(file.path()), StateDir::default(), first_run());
    assert_eq!(memory.recall(Some(&state), &run.database, &run.statement, &mut run.warnings).await, []);
    memory.record(Some(&state), &mut run).await;
    assert_eq!(run.warnings.len(), 2);
    assert!(Memory::default().benchmark("../up").check().is_err());
}
