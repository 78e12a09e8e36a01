//! Rewrites that another tool recorded, proposed again.

use afs::blackboard::{Blackboard, ImportOptions};
use afs::{Memory, Optimization, OptimizeOptions, Target, Trial, TuneOptions, Verdict, Workload};
use afs_postgres::testing::TestDatabase;
use serde_json::json;
use tempfile::TempDir;

const VISITS: &str = "
    CREATE TABLE visit AS SELECT n AS id, n % 9 AS gate, n % 5 AS day FROM generate_series(1, 120000) n;
    VACUUM ANALYZE;";
/// No rule knows that the last condition holds for every id.
const HASHED: &str = "SELECT count(*) AS n FROM visit WHERE gate > 2 AND length(md5(md5(id::text))) = 32";
const RIGHT: &str = "select count(v.id) as n from visit v where v.gate > 2";
const WRONG: &str = "select count(*) as n from visit where gate > 2";

/// Its benchmark is not the database's.
fn history() -> (TempDir, Memory) {
    let folder = tempfile::tempdir().unwrap();
    let pairs =
        [(1, RIGHT, 9.0, true), (2, WRONG, 12.0, true), (3, "select 1 as n where 2 > 2", 900.0, false)];
    let pairs = pairs.map(|(worker, rewrite, speedup, valid)| {
        json!({"query_id": "q1", "worker_id": worker, "original_sql": HASHED, "optimized_sql": rewrite,
               "claimed_speedup": speedup, "claimed_valid": valid})
    });
    let (file, board) = (folder.path().join("pairs.json"), folder.path().join("board"));
    std::fs::write(&file, json!(pairs).to_string()).unwrap();
    Blackboard::new(&board)
        .import(&[file], &ImportOptions::new().engine("postgresql").benchmark("old"))
        .unwrap();
    (folder, Memory::default().folder(board))
}

fn recalled(result: &Optimization) -> Vec<&Trial> {
    result.proposals.iter().filter(|trial| trial.proposal.proposer == "blackboard").collect()
}

#[tokio::test]
async fn an_imported_rewrite_takes_new_values_and_is_checked_like_any_other() {
    let (database, (_folder, memory)) = (TestDatabase::new(VISITS), history());
    let options =
        OptimizeOptions::default().kinds_named("query_rewrite").unwrap().state_dir(None).memory(memory);
    let (target, today) = (Target::new(Some(&database.url())), HASHED.replace("> 2", "> 1"));

    let first = afs::optimize(&today, &target, &options).await.unwrap();
    let winner = first.winner.as_ref().unwrap_or_else(|| panic!("{first:#?}"));
    assert_eq!(
        (winner.proposal.query.clone(), winner.verdict),
        (Some(RIGHT.replace("> 2", "> 1")), Some(Verdict::Tested))
    );
    assert_eq!(recalled(&first).len(), 2);

    let like = HASHED.replace("gate > 2", "day > 1 AND id <> 4");
    let second = afs::optimize(&like, &target, &options.estimate_only(true)).await.unwrap();
    let texts =
        Vec::from_iter(recalled(&second).into_iter().flat_map(|trial| trial.proposal.query.as_deref()));
    assert!(texts.contains(&"select count(v.id) as n from visit v where v.day > 1 AND id <> 4"), "{texts:?}");
}

#[tokio::test]
async fn a_rewrite_that_was_found_wrong_here_is_not_proposed_again() {
    let (database, (_folder, memory)) = (TestDatabase::new(VISITS), history());
    let (target, options) =
        (Target::new(Some(&database.url())), OptimizeOptions::default().state_dir(None).memory(memory));
    let given =
        options.clone().kinds([]).proposal_json("mine", &json!({"query": WRONG}).to_string()).unwrap();
    assert_eq!(
        afs::optimize(HASHED, &target, &given).await.unwrap().proposals[0].verdict,
        Some(Verdict::Different)
    );

    let next = afs::optimize(HASHED, &target, &options.estimate_only(true)).await.unwrap();
    assert_eq!(
        Vec::from_iter(recalled(&next).iter().map(|trial| trial.proposal.query.as_deref())),
        [Some(RIGHT)]
    );
}

#[tokio::test]
async fn a_workloads_statements_get_them_too() {
    let (database, (_folder, memory)) = (TestDatabase::new(VISITS), history());
    let options = TuneOptions::default().kinds_named("query_rewrite").unwrap().state_dir(None).memory(memory);
    let workload = Workload::default().sql("hashed", HASHED.replace("> 2", "> 1"));
    let result = afs::tune(&workload, &Target::new(Some(&database.url())), &options).await.unwrap();
    assert_eq!(result.statements[0].query, Some(RIGHT.replace("> 2", "> 1")), "{result:#?}");
}
