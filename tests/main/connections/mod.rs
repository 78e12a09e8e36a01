//! PostgreSQL's executor and forks against the conformance suite, and each way of reaching a server.

mod tls;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::time::Duration;

use afs::conformance::{FIXTURE, check_executor, check_provider, check_source};
use afs::{
    Advice, Application, ApplyOptions, Call, Database, ErrorKind, Result, Statement, StatementKind, Target,
};
use afs_postgres::testing::{self, Pooler, TestDatabase};
use afs_postgres::{ForkOptions, LocalForks, Postgres};

const LIMIT: Duration = Duration::from_secs(30);

fn postgres(db: &str) -> Postgres {
    Postgres::new(Some(db)).unwrap()
}

async fn value(db: &str, sql: &str) -> Result<String> {
    let session = Postgres::new(Some(db))?.connect(&Application::default()).await?;
    Ok(session.query(sql, LIMIT).await?[0][0].clone().unwrap_or_default())
}

async fn refusal_to_apply(db: &str) -> String {
    let result = r#"{"format_version": 1, "command": "optimize", "statement": {"sql": "SELECT 1", "kind": "select"}, "winner": {}}"#;
    let (advice, options) = (Advice::from_json(result).unwrap(), ApplyOptions::default().dry_run(true));
    afs::apply(&advice, &Target::new(Some(db)), &options).await.unwrap_err().to_string()
}

#[tokio::test]
async fn the_executor_conforms() {
    for database in [TestDatabase::new(FIXTURE), TestDatabase::on_newest(FIXTURE)] {
        check_source(&postgres(&database.url())).await.unwrap();
        check_executor(&postgres(&database.url()).writable()).await.unwrap();
    }
}

#[tokio::test]
async fn the_suite_catches_a_source_that_writes() {
    let database = TestDatabase::new(FIXTURE);
    let error = check_source(&postgres(&database.url()).writable()).await.unwrap_err();
    assert_eq!(error.message(), "does not conform: a source runs no write");
}

#[tokio::test]
async fn local_forks_conform() {
    for database in [TestDatabase::new(FIXTURE), TestDatabase::on_newest(FIXTURE)] {
        let source = postgres(&database.url());
        for options in [ForkOptions::template(), ForkOptions::copy()] {
            check_provider(&LocalForks::new(source.clone(), options), &source).await.unwrap();
        }
    }
}

#[tokio::test]
async fn a_standby_is_a_source_and_is_chosen_or_passed_over() {
    let primary = TestDatabase::on(&testing::start(testing::server_options()), FIXTURE);
    let backup = tempfile::tempdir().unwrap();
    let mut command = primary.server().programs().command("pg_basebackup");
    command.args(["--checkpoint=fast", "--no-sync", "--write-recovery-conf", "--dbname", &primary.url()]);
    assert!(command.arg("--pgdata").arg(backup.path()).status().unwrap().success());
    let standby = testing::start(testing::server_options().restore(backup.path()));
    let url = standby.url(primary.name());
    check_source(&postgres(&url)).await.unwrap();
    assert!(refusal_to_apply(&url).await.contains("standby"));

    let [first, second] =
        [&standby, primary.server()].map(|server| server.socket_folder().display().to_string());
    let both = format!(
        "host={},{first},{second} port=5432 user=postgres dbname={}",
        backup.path().display(),
        primary.name()
    );
    for (wanted, recovering) in [("any", "t"), ("read-write", "f"), ("primary", "f"), ("prefer-standby", "t")]
    {
        let db = format!("{both} target_session_attrs={wanted}");
        assert_eq!(value(&db, "SELECT pg_is_in_recovery()").await.unwrap(), recovering, "{wanted}");
    }
    let error = value(&format!("{url}&target_session_attrs=primary"), "").await.unwrap_err();
    assert!(error.kind() == ErrorKind::Connection && error.message().contains("is not primary"), "{error}");
}

#[tokio::test]
async fn behind_a_transaction_pooler_nothing_is_left_on_the_server() {
    let database = TestDatabase::new(&format!("{FIXTURE} CREATE TYPE mood AS ENUM ('ok')"));
    let pooler = Pooler::before(&database, 20);
    let mut application = Application::default();
    application.settings.insert("work_mem".into(), "9MB".into());
    let session = postgres(&pooler.db()).connect(&application).await.unwrap();
    let mut call = Call::new(Statement::new("SELECT $1::mood", StatementKind::Select), LIMIT);
    call.statement.params = vec![Some("ok".into())];
    for _ in 0..2 {
        assert_eq!(session.describe(&call).await.unwrap().columns[0].type_name, "mood");
        assert_eq!(session.time(&call).await.unwrap().rows, 1);
    }
    assert_eq!(pooler.leftovers(), "");
    assert!(refusal_to_apply(&pooler.db()).await.contains("pooler in transaction mode"));
    check_source(&postgres(&pooler.db())).await.unwrap();
}

#[tokio::test]
async fn a_host_that_is_not_there_or_says_nothing_is_named() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = silent.local_addr().unwrap().port();
    let url = format!("postgres://ann:hunter2@127.0.0.1:{port}/shop?connect_timeout=1");
    let unanswered = value(&url, "").await.unwrap_err();
    let empty = tempfile::tempdir().unwrap();
    let absent = value(&format!("host={} password=hunter2", empty.path().display()), "").await.unwrap_err();
    for (error, cause) in [(unanswered, "no answer in 1 s"), (absent, "No such file")] {
        assert!(error.kind() == ErrorKind::Connection && error.message().contains(cause), "{error}");
        assert!(error.hint().is_some() && !format!("{error:?} {:?}", postgres(&url)).contains("hunter2"));
    }
}
