//! Trying recommendations on a fork, and what becomes of them.

use afs::recommend::{
    ChangeType, FinalRecommendation, Input, MeasureOptions, Options, RecommendationResult, measure,
};
use afs::{
    Advice, Application, ApplyOptions, ApplyStatus, Confirm, ErrorKind, Framework, Memory, StateDir, Target,
    Verdict,
};
use afs_postgres::testing::TestDatabase;

use super::collect_from;

/// Each of the two statements is tens of times faster under its change.
const SETUP: &str = "
CREATE EXTENSION pg_stat_statements;
CREATE TABLE reading (id int PRIMARY KEY, doc json NOT NULL);
INSERT INTO reading SELECT n, json_build_object('kwh', n % 97, 'raw', array_fill(n, ARRAY[300])) FROM generate_series(1, 1500) n;
CREATE TABLE meter (id int PRIMARY KEY, serial text NOT NULL);
INSERT INTO meter SELECT n, md5(n::text) FROM generate_series(1, 60000) n;
VACUUM ANALYZE;
SELECT pg_stat_statements_reset(0, (SELECT oid FROM pg_database WHERE datname = current_database()), 0);
SELECT 'SELECT sum((doc ->> ''kwh'')::numeric) FROM reading' FROM generate_series(1, 10) \\gexec
SELECT format('SELECT id FROM meter WHERE serial = %L', md5(n::text)) FROM generate_series(1, 20) n \\gexec";

async fn advised(database: &TestDatabase) -> (Input, Target, RecommendationResult) {
    let mut input = collect_from(&database.url()).await;
    // What is recommended must not depend on how fast this machine is.
    input.workload.queries.iter_mut().for_each(|query| query.avg_elapsed_time_ms = 10.0);
    let result = afs::recommend(&input, &Options::default()).unwrap();
    assert_eq!(result.recommendations.len(), 2, "{result:#?}");
    (input, Target::new(Some(&database.url())), result)
}

fn change(result: &RecommendationResult, kind: ChangeType) -> &FinalRecommendation {
    let mut changes = result.recommendations.iter().chain(&result.rejected);
    changes.find(|change| change.cost_analysis.change.change_type == kind).unwrap()
}

#[tokio::test]
async fn measured_changes_are_verified_recorded_emitted_and_applied() {
    let (database, folder) = (TestDatabase::new(SETUP), tempfile::tempdir().unwrap());
    let ((input, target, mut result), state) = (advised(&database).await, StateDir::new(folder.path()));
    assert!(Advice::from_recommendations(&result).unwrap_err().hint().unwrap().contains("--measure"));

    measure(&mut result, &input, &target, &MeasureOptions::default().state_dir(state.clone())).await.unwrap();
    let promoted = change(&result, ChangeType::PromoteFields).measured.as_ref().unwrap();
    assert!(promoted.passed && promoted.queries[0].verdict == Some(Verdict::Tested), "{promoted:?}");
    assert!(change(&result, ChangeType::CreateIndex).measured.as_ref().unwrap().passed);
    let made = "SELECT (SELECT count(*) FROM pg_attribute WHERE attname = 'doc_kwh'), to_regclass('meter_serial_idx')";
    assert_eq!(database.psql(made), "0|");

    let mut options = Options::default();
    options.experience = Memory::default().experience(&state).unwrap();
    let again = afs::recommend(&input, &options).unwrap();
    let storage = |result| change(result, ChangeType::CreateIndex);
    let [corrected, measured] = [
        storage(&again).cost_analysis.storage_cost.additional_storage_mb,
        storage(&result).measured.as_ref().unwrap().storage_mb.unwrap().measured,
    ];
    assert!((corrected - measured).abs() < 1e-6, "{corrected} is not {measured}");
    assert!(storage(&again).cost_analysis.performance_impact.affected_query_details[0].correction.is_some());

    let advice = Advice::from_json(&serde_json::to_string(&result).unwrap()).unwrap();
    let file = afs::emit(&advice, Some(&target), Framework::Sql, None).await.unwrap().file.text;
    assert!(file.contains("ADD COLUMN doc_kwh") && file.contains("CREATE INDEX CONCURRENTLY"), "{file}");
    let options = ApplyOptions::default().confirm(Confirm::yes()).allow_blocking(true).state_dir(state);
    let applied = afs::apply(&advice, &target, &options).await.unwrap();
    assert_eq!((applied.status, applied.handover.len()), (ApplyStatus::Applied, 1), "{applied:?}");
    assert_eq!(database.psql(made), "1|meter_serial_idx");
    // The key was drawn, and the application sends its own.
    assert!(
        applied.handover[0].query.as_ref().unwrap().contains("CASE $1") && file.contains("CASE $1"),
        "{file}"
    );
    afs::rollback(&advice, &target, &options).await.unwrap();
    assert_eq!(database.psql(made), "0|");

    // Each choice is applied and taken back alone.
    let one = |number| Advice::chosen_from_json(&serde_json::to_string(&result).unwrap(), &[number]).unwrap();
    for number in [1, 2] {
        assert_eq!(afs::apply(&one(number), &target, &options).await.unwrap().status, ApplyStatus::Applied);
    }
    let error = afs::rollback(&advice, &target, &options).await.unwrap_err();
    assert!(error.hint().unwrap().contains("--only"), "{error}");
    for number in [1, 2] {
        afs::rollback(&one(number), &target, &options).await.unwrap();
    }
    assert_eq!(database.psql(made), "0|");
}

#[tokio::test]
async fn a_text_with_other_answers_is_rejected() {
    let (database, folder) = (TestDatabase::new(SETUP), tempfile::tempdir().unwrap());
    let ((input, target, mut result), state) = (advised(&database).await, StateDir::new(folder.path()));
    result.recommendations.retain(|it| !it.implementation.rewritten.is_empty());
    let cost = result.recommendations[0].cost_analysis.clone();
    let query = &cost.performance_impact.affected_query_details[0].query_id;

    let misnamed = MeasureOptions::default().rewritten("PROMOTE", query, "SELECT 1");
    let error = measure(&mut result, &input, &target, &misnamed).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Input && error.message().contains("\"PROMOTE\""), "{error}");

    let wrong = "SELECT sum(doc_kwh::numeric) FROM reading WHERE id > 1";
    let options = MeasureOptions::default().state_dir(state.clone()).rewritten(&cost.change_id, query, wrong);
    measure(&mut result, &input, &target, &options).await.unwrap();
    assert_eq!((result.recommendations_accepted, result.total_estimated_benefit_ms_per_day), (0, 0.0));
    assert!(result.rejected[0].decision_rationale.ends_with("gives other answers"), "{result:#?}");
    // The text was the user's, so the change itself is not to blame.
    assert!(matches!(&Memory::default().experience(&state).unwrap()[..], [only] if !only.refuted));
}

#[tokio::test]
async fn what_cannot_be_run_as_the_application_does_not_pass() {
    let database = TestDatabase::new(SETUP);
    let (input, target, mut result) = advised(&database).await;
    let mut stranger = Application::default();
    stranger.role = Some(format!("{}_stranger", database.name()));
    database.psql(&format!("CREATE ROLE {}_stranger", database.name()));
    measure(&mut result, &input, &target, &MeasureOptions::default().application(stranger)).await.unwrap();
    for measured in result.recommendations.iter().map(|it| it.measured.as_ref().unwrap()) {
        assert!(
            !measured.passed && measured.queries[0].skipped.as_ref().unwrap().contains("permission denied"),
            "{measured:?}"
        );
    }
    assert!(Advice::from_recommendations(&result).is_err());
}

#[tokio::test]
async fn a_column_s_compression_is_applied_and_put_back() {
    let database = TestDatabase::new(
        "CREATE EXTENSION pg_stat_statements;
         CREATE TABLE note (id int PRIMARY KEY, body text COMPRESSION pglz NOT NULL);
         INSERT INTO note SELECT n, (SELECT string_agg('line ' || left(md5(n || '-' || l), 6), ' ends here, ') FROM generate_series(1, 20000) l)
         FROM generate_series(1, 10) n;
         ANALYZE;
         SELECT pg_stat_statements_reset(0, (SELECT oid FROM pg_database WHERE datname = current_database()), 0);
         SELECT format('UPDATE note SET body = body || ''.'' WHERE id = %s', n) FROM generate_series(1, 10) n \\gexec",
    );
    let (input, target) = (collect_from(&database.url()).await, Target::new(Some(&database.url())));
    let (mut result, folder) =
        (afs::recommend(&input, &Options::default()).unwrap(), tempfile::tempdir().unwrap());
    measure(&mut result, &input, &target, &MeasureOptions::default()).await.unwrap();
    let advice = Advice::from_recommendations(&result).unwrap_or_else(|_| panic!("{result:#?}"));
    let options = ApplyOptions::default().confirm(Confirm::yes()).state_dir(StateDir::new(folder.path()));
    let method =
        "SELECT attcompression FROM pg_attribute WHERE attrelid = 'note'::regclass AND attname = 'body'";
    afs::apply(&advice, &target, &options).await.unwrap();
    assert_eq!(database.psql(method), "l");
    afs::rollback(&advice, &target, &options).await.unwrap();
    assert_eq!(database.psql(method), "p");
}
