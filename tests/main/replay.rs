//! Replaying stored attempts, on each engine.

use std::time::Duration;

use afs::blackboard::{Blackboard, Entry, Filter, Status};
use afs::{ReplayOptions, Target, Verdict};
use afs_duckdb::testing::TestFile;
use afs_postgres::testing::TestDatabase;
use serde_json::json;

const SALES: &str =
    "CREATE TABLE sale AS SELECT i AS id, i % 50 AS kiosk FROM generate_series(1, 100000) AS n (i)";
const SLOW: &str = "SELECT count(*) AS n FROM sale WHERE md5(md5(kiosk::text)) IS NOT NULL";

fn win(engine: &str, original: &str, worker: i64, rewrite: Option<&str>) -> Entry {
    let mut entry = Entry::new(engine, "shop", "q1");
    (entry.base.original_sql, entry.opt.optimized_sql) = (Some(original.into()), rewrite.map(Into::into));
    (entry.opt.worker_id, entry.outcome.status, entry.outcome.speedup) =
        (Some(worker), Some(Status::Win), Some(9.0));
    entry.outcome.validation.insert("source".into(), json!({ "kept": true }));
    entry.tags = vec!["high_impact".into(), "mine".into()];
    entry
}

async fn supersedes_each_attempt_with_what_it_finds(engine: &str, db: &str) {
    let folder = tempfile::tempdir().unwrap();
    let (board, target) = (Blackboard::new(folder.path()), Target::new(Some(db)));
    let stored = [
        win(engine, SLOW, 1, Some("SELECT count(kiosk) AS n FROM sale")),
        win(engine, "SELECT * FROM gone", 2, Some("SELECT 1")),
        win(engine, SLOW, 3, Some("SELECT count(*) AS n FROM sale")),
        win(engine, SLOW, 4, Some("SELECT count(nothing) AS n FROM sale")),
        win(engine, SLOW, 5, None),
        win(engine, SLOW, 6, Some("DROP TABLE sale")),
        win(engine, "SELECT 1 / (kiosk - kiosk), 'x'::text::int + id FROM sale", 7, Some("SELECT 1")),
        win(
            engine,
            "SELECT max(id) AS n FROM sale",
            8,
            Some("SELECT max(least(a.id, b.id)) AS n FROM sale a, sale b"),
        ),
        win("oracle", SLOW, 9, Some("SELECT 1")),
    ];
    board.append_all(&stored).unwrap();
    let options = ReplayOptions::default().time_limit(Duration::from_secs(120));
    let first = afs::replay(&board, &target, &options.clone().filter(Filter::new().limit(1))).await.unwrap();
    let mut result = afs::replay(&board, &target, &options.resume(true)).await.unwrap();
    result.attempts.sort_by_key(|attempt| attempt.worker_id);

    let found =
        |attempt: &afs::replay::Attempt| attempt.found.clone().map(|found| (found.status, found.verdict));
    let expected = [
        Some(("WIN", Some(Verdict::Tested))),
        None,
        Some(("FAIL", Some(Verdict::Different))),
        Some(("ERROR", None)),
        None,
        None,
        None,
        Some(("REGRESSION", Some(Verdict::Inconclusive))),
    ];
    let expected = expected.map(|outcome| outcome.map(|(status, verdict)| (status.to_owned(), verdict)));
    assert_eq!(result.attempts.iter().map(found).collect::<Vec<_>>(), expected, "{result:#?}");
    assert!(result.attempts.iter().all(|attempt| attempt.found.is_some() != attempt.skipped.is_some()));
    assert_eq!(
        (&result.attempts[0].found, result.attempts[0].recorded.speedup),
        (&first.attempts[0].found, Some(9.0))
    );
    let summary = &result.summary;
    assert_eq!((summary.replayed, summary.resumed, summary.skipped), (4, 1, 4));
    assert_eq!((summary.recorded_gains, summary.gains_that_held, summary.statuses["WIN"]["FAIL"]), (4, 1, 1));

    let current = board.query(&Filter::new()).unwrap().to_vec().unwrap();
    assert_eq!(current.len(), stored.len());
    let wrong = current.iter().find(|entry| entry.attempt_id() == stored[2].attempt_id()).unwrap();
    assert_eq!((wrong.version.entry_version, wrong.outcome.rows_match()), (Some(2), Some(false)));
    assert_eq!(wrong.outcome.validation["source"], json!({ "kept": true }));
    let has = |tag: &str| wrong.tags.iter().any(|own| own == tag);
    assert!(has("mine") && has("wrong_rows") && has("replayed") && !has("high_impact"));
    assert!(current.contains(&stored[1]) && current.contains(&stored[8]));
    assert_eq!(
        afs::list_forks(&target).await.unwrap().forks.iter().filter(|fork| fork.method == "file").count(),
        0
    );
}

#[tokio::test]
async fn on_duckdb() {
    supersedes_each_attempt_with_what_it_finds("duckdb", &TestFile::new(SALES).db()).await;
}

#[tokio::test]
async fn on_postgres() {
    supersedes_each_attempt_with_what_it_finds("postgresql", &TestDatabase::new(SALES).url()).await;
}

#[tokio::test]
async fn an_original_of_several_queries_is_replayed_query_by_query() {
    let (file, folder) = (TestFile::new(SALES), tempfile::tempdir().unwrap());
    let (last, right) = ("SELECT max(id) AS n FROM sale", "SELECT count(kiosk) AS n FROM sale");
    let original = format!("{SLOW};\n{last};");
    let rewrites = [
        format!("{right}; {last}"),
        format!("{right}; SELECT min(id) AS n FROM sale"),
        right.to_owned(),
        format!("{right}; {last}; {last}"),
    ];
    let stored =
        rewrites.iter().zip(1..).map(|(sql, worker)| win("duckdb", &original, worker, Some(sql.as_str())));
    let board = Blackboard::new(folder.path());
    board.append_all(&stored.collect::<Vec<_>>()).unwrap();
    let mut result =
        afs::replay(&board, &Target::new(Some(&file.db())), &ReplayOptions::default()).await.unwrap();
    result.attempts.sort_by_key(|attempt| attempt.worker_id);

    let found: Vec<_> = result.attempts.iter().flat_map(|attempt| &attempt.found).collect();
    let statuses: Vec<_> = found.iter().map(|found| found.status.as_str()).collect();
    assert_eq!(statuses, ["WIN", "FAIL", "FAIL"], "{result:#?}");
    assert!(found[1].reason.as_ref().unwrap().starts_with("statement 2 of 2: "));
    assert!(found[2].reason.as_ref().unwrap().contains("gives 2 answers and the rewrite 1"));
    assert!(result.attempts[3].skipped.as_ref().unwrap().contains("holds 3 statements"));
}

#[tokio::test]
async fn the_trials_of_an_earlier_run_keep_their_identity_and_their_setup() {
    let database = TestDatabase::new(&format!("{SALES}; ANALYZE"));
    let (folder, target) = (tempfile::tempdir().unwrap(), Target::new(Some(&database.url())));
    let options =
        afs::OptimizeOptions::default().state_dir(None).memory(afs::Memory::default().folder(folder.path()));
    let options =
        options.kinds([]).proposal_json("mine", r#"{"setup": ["CREATE INDEX ON sale (id)"]}"#).unwrap();
    afs::optimize("SELECT * FROM sale WHERE id = 7", &target, &options).await.unwrap().winner.unwrap();

    let board = Blackboard::new(folder.path());
    let result = afs::replay(&board, &target, &ReplayOptions::default()).await.unwrap();
    assert_eq!(result.summary.gains_verified, 1, "{result:#?}");
    let [entry] = &board.query(&Filter::new()).unwrap().to_vec().unwrap()[..] else {
        panic!("not one attempt")
    };
    assert!(entry.tags.contains(&"winner".into()) && entry.version.entry_version == Some(2));
}
