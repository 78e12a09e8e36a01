//! Every provider against real servers.

mod copy;
mod existing;
mod give_way;
mod locality;
mod outside;
mod template;

use std::sync::Arc;
use std::time::Duration;

use afs_core::{
    Application, Call, Confirm, Database, Error, Fork, ForkProvider, ForkRequest, Result, RowSink, Statement,
    StatementKind, TableName,
};

use crate::testing::{self, Pooler, TestDatabase};
use crate::{ForkOptions, LocalForks, Postgres, PrivateServer};

const LIMIT: Duration = Duration::from_secs(60);

const DOCKS: &str = "
    CREATE TABLE dock (id serial PRIMARY KEY, name text NOT NULL);
    CREATE TABLE ride (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, dock_id int REFERENCES dock, minutes int);
    CREATE TABLE unrelated AS SELECT generate_series(1, 10) AS n;
    INSERT INTO dock (name) SELECT 'dock ' || n FROM generate_series(1, 20) n;
    INSERT INTO ride (dock_id, minutes) SELECT 1 + n % 20, n FROM generate_series(1, 5000) n;
    VACUUM ANALYZE;";

fn postgres(url: &str) -> Postgres {
    Postgres::new(Some(url)).unwrap()
}

fn provider(url: &str, options: ForkOptions) -> LocalForks {
    LocalForks::new(postgres(url), options)
}

/// For a test that looks at everything on a server.
fn own_server() -> Arc<PrivateServer> {
    testing::start(testing::server_options())
}

fn needing(tables: &[&str]) -> ForkRequest {
    let mut request = ForkRequest::default();
    request.tables = Some(tables.iter().map(|table| TableName::new("", *table)).collect());
    request
}

async fn fork_of(url: &str, options: ForkOptions) -> Box<dyn Fork> {
    provider(url, options).create(&ForkRequest::default()).await.unwrap()
}

async fn refusal(url: &str, options: ForkOptions, request: &ForkRequest) -> Error {
    provider(url, options).create(request).await.err().expect("no fork should be made")
}

/// Runs as the login role, and prints as psql does.
async fn ask(database: &dyn Database, sql: &str) -> Result<String> {
    let rows = database.connect(&Application::default()).await?.query(sql, LIMIT).await?;
    let lines = rows
        .into_iter()
        .map(|row| row.into_iter().map(Option::unwrap_or_default).collect::<Vec<_>>().join("|"));
    Ok(lines.collect::<Vec<_>>().join("\n"))
}

/// Runs as the application.
async fn ask_as(database: &dyn Database, application: &Application, sql: &str) -> Result<String> {
    struct Lines(Vec<String>);
    impl RowSink for Lines {
        fn row(&mut self, _: usize, values: &[Option<&str>]) -> Result<()> {
            self.0.push(values.iter().map(|value| value.unwrap_or_default()).collect::<Vec<_>>().join("|"));
            Ok(())
        }
    }
    let (call, mut lines) = (Call::new(Statement::new(sql, StatementKind::Select), LIMIT), Lines(Vec::new()));
    database.connect(application).await?.answer(&call, &[], &mut lines).await?;
    Ok(lines.0.join("\n"))
}

fn call(sql: &str) -> Call {
    Call::new(Statement::new(sql, StatementKind::Select), LIMIT)
}

/// Waits until a query on this database's server gives `t`.
async fn until(database: &TestDatabase, condition: &str) {
    let server = postgres(&database.server().url("postgres"));
    while ask(&server, &format!("SELECT {condition}")).await.unwrap() != "t" {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// Its schema, privileges and stored settings.
fn definition(database: &TestDatabase) -> String {
    let mut dump = database.server().programs().command("pg_dump");
    let dump =
        String::from_utf8(dump.args(["--schema-only", "--create", &database.url()]).output().unwrap().stdout);
    let members =
        "SELECT md5(string_agg(pg_get_functiondef(oid), '' ORDER BY oid)) FROM pg_proc WHERE oid >= 16384";
    // Recent versions guard a dump with a random key.
    let lines = dump.as_ref().unwrap().lines().filter(|line| !line.starts_with('\\'));
    lines.collect::<Vec<_>>().join("\n") + &database.psql(members)
}

fn forks_on(database: &TestDatabase) -> String {
    database.psql("SELECT datname FROM pg_database WHERE datname LIKE 'afs%' ORDER BY 1")
}

/// A standby of this database's server.
fn standby_of(primary: &TestDatabase) -> Arc<PrivateServer> {
    let backup = tempfile::tempdir().unwrap();
    let mut command = primary.server().programs().command("pg_basebackup");
    command.args([
        "--checkpoint=fast",
        "--no-sync",
        "--write-recovery-conf",
        "--dbname",
        &primary.url(),
        "--pgdata",
    ]);
    assert!(command.arg(backup.path()).status().unwrap().success());
    testing::start(testing::server_options().restore(backup.path()))
}
