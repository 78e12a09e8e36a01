//! Advice leaves a table taking every row that it took, and runs as printed for an application with its own role.

use std::time::Duration;

use afs::{
    Advice, Application, ApplyOptions, ApplyStatus, Confirm, Kind, Optimization, OptimizeOptions, StateDir,
    Target, TrialStatus, TuneOptions, Workload,
};
use afs_postgres::testing::TestDatabase;

const HITS: &str = "
    CREATE TABLE hit (id int PRIMARY KEY, referrer text, body jsonb, account int, note text, pad text);
    INSERT INTO hit SELECT n, 'https://x.test/' || n, jsonb_build_object('qty', n::text), n % 100, 'ok',
        repeat('p', 200) FROM generate_series(1, 100000) n;
    VACUUM ANALYZE;";
/// It does not compress to fit an index's entry.
const LONG: &str = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 100) n)";
const BY_REFERRER: &str = "SELECT * FROM hit WHERE referrer = 'https://x.test/5'";
const BY_QUANTITY: &str = "SELECT * FROM hit WHERE (body ->> 'qty')::int = 5";

fn indexes() -> OptimizeOptions {
    OptimizeOptions::default().state_dir(None).kinds([Kind::Index])
}

fn target(database: &TestDatabase) -> Target {
    Target::new(Some(&database.url()))
}

async fn run(database: &TestDatabase, sql: &str, options: OptimizeOptions) -> Optimization {
    afs::optimize(sql, &target(database), &options).await.unwrap()
}

#[track_caller]
fn setup(result: &Optimization) -> String {
    result.winner.as_ref().unwrap_or_else(|| panic!("{}", result.rationale)).proposal.setup.join(";\n")
}

fn takes_long_rows_after(database: &TestDatabase, setup: &str) {
    let insert = format!("INSERT INTO hit VALUES (0, {LONG}, jsonb_build_object('qty', {LONG}), 5, {LONG})");
    database.psql(&format!("BEGIN; {}; {insert}; ROLLBACK", setup.replace(" CONCURRENTLY", "")));
}

#[tokio::test]
async fn a_search_of_long_text_gets_an_index_that_takes_every_row() {
    let database = TestDatabase::new(HITS);
    for sql in [
        BY_REFERRER,
        "SELECT * FROM hit WHERE referrer LIKE 'https://x.test/5555%'",
        "SELECT * FROM hit WHERE body -> 'qty' = '\"5\"'",
    ] {
        takes_long_rows_after(&database, &setup(&run(&database, sql, indexes()).await));
    }
    let grouped = "SELECT note, count(*) FROM hit WHERE account BETWEEN 3 AND 9 GROUP BY note";
    let result = run(&database, grouped, indexes().estimate_only(true)).await;
    assert!(!result.proposals.is_empty());
    assert!(result.proposals.iter().all(|trial| !trial.proposal.title.contains("INCLUDE")));
}

#[tokio::test]
async fn a_btree_on_long_text_wins_only_where_it_must_and_its_values_are_short() {
    let database = TestDatabase::new(HITS);
    let sorted = "SELECT * FROM hit ORDER BY referrer LIMIT 5";
    let result = run(&database, sorted, indexes()).await;
    assert!(setup(&result).ends_with("hit (referrer)"));
    assert!(result.winner.unwrap().proposal.warnings[0].contains("2,700 bytes"));

    database.psql(&format!("UPDATE hit SET referrer = left({LONG}, 2000) WHERE id = 1"));
    let result = run(&database, sorted, indexes()).await;
    assert!(result.winner.is_none() && result.rationale.contains("would refuse"), "{}", result.rationale);
    assert!(setup(&run(&database, BY_REFERRER, indexes()).await).contains("USING hash"));
}

#[tokio::test]
async fn an_expression_that_can_fail_needs_a_check_or_the_users_word() {
    let database = TestDatabase::new(HITS);
    let result = run(&database, BY_QUANTITY, indexes()).await;
    assert!(
        result.winner.is_none() && result.rationale.contains("cannot be computed"),
        "{}",
        result.rationale
    );

    let own = r#"{"setup": ["CREATE INDEX ON hit (((body ->> 'qty')::int))"]}"#;
    let result = run(&database, BY_QUANTITY, indexes().kinds([]).proposal_json("own", own).unwrap()).await;
    assert!(result.winner.unwrap().proposal.warnings[0].contains("cannot be computed"));

    database.psql("ALTER TABLE hit ADD CHECK ((body ->> 'qty')::int > 0)");
    let result = run(&database, BY_QUANTITY, indexes()).await;
    assert_eq!(result.winner.unwrap().proposal.warnings, [""; 0]);
}

#[tokio::test]
async fn a_workload_gets_the_same_care_and_apply_repeats_its_warnings() {
    let database = TestDatabase::new(HITS);
    let workload = Workload::default()
        .sql("equal", BY_REFERRER)
        .sql("cast", BY_QUANTITY)
        .sql("grouped", "SELECT note, count(*) FROM hit WHERE account BETWEEN 3 AND 9 GROUP BY note");
    let options =
        TuneOptions::default().state_dir(None).time_budget(Duration::from_secs(30)).kinds([Kind::Index]);
    let result = afs::tune(&workload, &target(&database), &options).await.unwrap();
    assert!(result.setup.iter().any(|sql| sql.contains("USING hash (referrer)")), "{:?}", result.setup);
    takes_long_rows_after(&database, &result.setup.join(";"));

    let sorted = Workload::default().sql("sorted", "SELECT * FROM hit ORDER BY referrer LIMIT 5");
    let result = afs::tune(&sorted, &target(&database), &options).await.unwrap();
    let plan = ApplyOptions::default().dry_run(true);
    let planned =
        afs::apply(&Advice::from_tuning(&result).unwrap(), &target(&database), &plan).await.unwrap();
    for warnings in [result.warnings, planned.warnings] {
        assert!(warnings.iter().any(|warning| warning.contains("2,700 bytes")), "{warnings:?}");
    }
}

#[tokio::test]
async fn nothing_is_proposed_that_the_schema_has_or_makes_pointless() {
    let database = TestDatabase::new(
        "CREATE TABLE book (id int PRIMARY KEY, shelf_id int NOT NULL, title varchar(40) NOT NULL);
         CREATE INDEX ON book (shelf_id);
         CREATE TABLE watcher (shelf_id int NOT NULL, reader_id int NOT NULL, UNIQUE (shelf_id, reader_id));
         INSERT INTO book SELECT g, 1 + g % 5000, md5(g::text) FROM generate_series(1, 20000) g;
         INSERT INTO watcher SELECT 1 + g % 5000, 1 + g % 30011 FROM generate_series(1, 150000) g;
         VACUUM ANALYZE;",
    );
    let sql = "SELECT b.id FROM book b LEFT JOIN watcher w ON w.shelf_id = b.shelf_id AND w.reader_id = 77
               WHERE w.reader_id IS NOT NULL ORDER BY b.title LIMIT 20";
    let folder = tempfile::tempdir().unwrap();
    let options = indexes().state_dir(StateDir::new(folder.path()));
    let first = run(&database, sql, options.clone()).await;
    assert!(first.proposals.iter().all(|trial| !trial.proposal.title.contains("IS NOT NULL")));

    let winner = first.winner.unwrap().proposal;
    database.psql(&winner.setup.join(";").replace("CONCURRENTLY ", "CONCURRENTLY mine_"));
    let again = run(&database, sql, options.estimate_only(true)).await;
    assert!(
        again.proposals.iter().all(|trial| trial.proposal.title != winner.title),
        "{:?}",
        again.proposals
    );
}

#[tokio::test]
async fn a_proposal_is_read_as_the_application_and_its_view_is_granted_no_more_than_it_may_see() {
    let database = TestDatabase::new(
        "CREATE SCHEMA app; SET search_path = app;
         CREATE FUNCTION norm(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN $1 % 5000; END';
         CREATE TABLE ride AS SELECT g AS id, g % 7 AS dock FROM generate_series(1, 100000) g;
         CREATE TABLE wage AS SELECT 1 AS cents;
         CREATE TABLE diary AS SELECT 1 AS page;
         ALTER TABLE diary ENABLE ROW LEVEL SECURITY;
         ANALYZE;",
    );
    let role = format!("{}_app", database.name());
    database.psql(&format!(
        "CREATE ROLE {role}; ALTER ROLE {role} SET search_path = app;
         GRANT USAGE ON SCHEMA app TO {role}; GRANT SELECT ON app.ride, app.diary TO {role}"
    ));
    let mut application = Application::default();
    application.role = Some(role.clone());
    let only = |proposals: &[&str]| {
        let add = |options: OptimizeOptions, json: &&str| options.proposal_json("own", json).unwrap();
        proposals.iter().fold(indexes().kinds([]).application(application.clone()), add)
    };
    let index = only(&[r#"{"setup": ["CREATE INDEX ON ride (norm(id))"]}"#]);
    let indexed = run(&database, "SELECT id FROM ride WHERE norm(id) = 7", index).await;

    let views = only(&[
        r#"{"setup": ["CREATE MATERIALIZED VIEW spy AS SELECT * FROM wage"]}"#,
        r#"{"setup": ["CREATE MATERIALIZED VIEW spy AS SELECT * FROM diary"]}"#,
        r#"{"setup": ["CREATE MATERIALIZED VIEW spy AS SELECT 1", "GRANT SELECT ON spy TO PUBLIC"]}"#,
        r#"{"setup": ["CREATE MATERIALIZED VIEW docks AS SELECT dock, count(*) AS n FROM ride GROUP BY 1"],
            "query": "SELECT dock, n FROM docks"}"#,
    ]);
    let stored = run(&database, "SELECT dock, count(*) AS n FROM ride GROUP BY 1", views).await;
    let statuses: Vec<_> = stored.proposals.iter().map(|trial| trial.status).collect();
    assert_eq!(
        statuses,
        [TrialStatus::Failed, TrialStatus::Failed, TrialStatus::Refused, TrialStatus::Measured]
    );

    let folder = tempfile::tempdir().unwrap();
    let options = ApplyOptions::default().state_dir(StateDir::new(folder.path())).confirm(Confirm::yes());
    for result in [&stored, &indexed] {
        let undo = result.winner.as_ref().unwrap().proposal.undo.join(";");
        database.psql(&format!("{}; {undo}", setup(result)));
        let applied =
            afs::apply(&Advice::from_optimization(result).unwrap(), &target(&database), &options).await;
        assert_eq!(applied.unwrap().status, ApplyStatus::Applied);
    }
    assert_eq!(database.psql(&format!("SET ROLE {role}; SELECT count(*) FROM app.docks")), "7");
}
