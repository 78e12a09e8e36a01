//! What could not be checked does not pass for "nothing helps".

use std::sync::Arc;
use std::time::Duration;

use afs::{ErrorKind, Event, ForkMethod, Kind, OptimizeOptions, Progress, Target, TuneOptions, Workload};
use afs_postgres::testing::{self, TestDatabase};

const RIDES: &str =
    "CREATE TABLE ride AS SELECT g AS id, g % 5000 AS dock FROM generate_series(1, 100000) g; ANALYZE";
const BY_DOCK: &str = "SELECT id FROM ride WHERE dock = 17";
const END_SESSIONS: &str =
    "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname LIKE 'afs_fork%';";

fn indexes() -> OptimizeOptions {
    OptimizeOptions::default().state_dir(None).kinds([Kind::Index])
}

/// Optimises on a server of its own, where `sql` runs before each step that names the first proposal.
async fn disturbed_by(sql: String) -> afs::Result<afs::Optimization> {
    let database = Arc::new(TestDatabase::on(&testing::start(testing::server_options()), RIDES));
    let target = Target::new(Some(&database.url())).fork(ForkMethod::Template);
    let progress = Progress::new(move |event| {
        if matches!(event, Event::Step { message } if message.contains("p1")) {
            database.psql(&sql);
        }
    });
    afs::optimize(BY_DOCK, &target, &indexes().progress(progress)).await
}

#[tokio::test]
async fn a_step_that_loses_its_connection_is_taken_again() {
    let result = disturbed_by(END_SESSIONS.to_owned()).await.unwrap();
    assert_eq!(result.winner.expect(&result.rationale).proposal.id, "p1");
}

#[tokio::test]
async fn a_fork_that_stays_out_of_reach_fails_the_run() {
    let close = "SELECT format('ALTER DATABASE %I ALLOW_CONNECTIONS false', datname) FROM pg_database
                 WHERE datname LIKE 'afs_fork%' \\gexec\n";
    let error = disturbed_by(format!("{close}{END_SESSIONS}")).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Connection, "{error}");
}

#[tokio::test]
async fn no_advice_is_inconclusive_on_empty_tables_and_for_what_was_not_tried() {
    let database = TestDatabase::new(&format!("CREATE TABLE note (owner int); {RIDES};
         CREATE FUNCTION notes() RETURNS bigint LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT count(*) FROM note); END'"));
    let target = Target::new(Some(&database.url()));
    let (empty, whole) = ("SELECT count(*) FROM note WHERE owner = 7", "SELECT sum(dock) FROM ride");
    let reasons =
        async |sql, options| afs::optimize(sql, &target, &options).await.unwrap().inconclusive.concat();
    assert!(reasons(empty, indexes()).await.contains("no rows in public.note"));
    assert!(reasons("SELECT notes(), sum(dock) FROM ride", indexes()).await.contains("public.note"));
    assert_eq!(reasons(whole, indexes()).await, "");
    let brief = indexes().statement_timeout(Duration::from_millis(50));
    assert!(reasons("SELECT pg_sleep(9) FROM ride LIMIT 1", brief).await.contains("cut off"));
    let idle = |options: OptimizeOptions, column| {
        options.proposal_json("own", &format!(r#"{{"setup": "CREATE INDEX ON ride ({column})"}}"#)).unwrap()
    };
    let hurried = ["id", "dock"].into_iter().fold(indexes().time_budget(Duration::ZERO), idle);
    assert!(reasons(whole, hurried).await.contains("not tried to the end: p2"));

    let options = TuneOptions::default().state_dir(None).kinds([]);
    let reasons = async |statements: &[&str]| {
        let workload = Workload::default().sql("all", statements.join(";"));
        afs::tune(&workload, &target, &options).await.unwrap().inconclusive.concat()
    };
    assert!(reasons(&[whole, empty]).await.contains("no rows in public.note"));
    assert!(reasons(&[whole, "SELECT * FROM gone"]).await.contains("all:2"));
    assert_eq!(reasons(&[whole, "SELECT 1"]).await, "");
}
