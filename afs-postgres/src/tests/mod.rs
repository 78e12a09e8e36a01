//! The executor on real servers. What every executor has to do is in the conformance suite.

mod calls;
mod catalog;
mod reach;

use std::time::Duration;

use afs_core::{Application, Call, Database, QueryExecutor, Result, RowSink, Statement, TableName};

use crate::Postgres;
use crate::testing::TestDatabase;

const LIMIT: Duration = Duration::from_secs(30);

/// The same database on the oldest and the newest server.
fn on_both(setup: &str) -> [TestDatabase; 2] {
    [TestDatabase::new(setup), TestDatabase::on_newest(setup)]
}

async fn reader(url: &str) -> Box<dyn QueryExecutor> {
    Postgres::new(Some(url)).unwrap().connect(&Application::default()).await.unwrap()
}

async fn writer(database: &TestDatabase) -> Box<dyn QueryExecutor> {
    Postgres::new(Some(&database.url())).unwrap().writable().connect(&Application::default()).await.unwrap()
}

fn call(sql: &str) -> Call {
    let kind = afs_sql::read_statement(sql).map(|pasted| pasted.statement.kind).unwrap_or_default();
    Call::new(Statement::new(sql, kind), LIMIT)
}

fn call_with(sql: &str, values: &[Option<&str>]) -> Call {
    let mut call = call(sql);
    call.statement.params = values.iter().map(|value| value.map(str::to_owned)).collect();
    call
}

fn names(tables: &[TableName]) -> String {
    tables.iter().map(|table| table.name.as_str()).collect::<Vec<_>>().join(" ")
}

/// Rows as psql prints them.
#[derive(Default)]
struct Lines(Vec<String>);

impl RowSink for Lines {
    fn row(&mut self, _: usize, values: &[Option<&str>]) -> Result<()> {
        self.0.push(values.iter().map(|value| value.unwrap_or("")).collect::<Vec<_>>().join("|"));
        Ok(())
    }
}

async fn answer(session: &dyn QueryExecutor, call: &Call) -> Result<String> {
    let mut lines = Lines::default();
    session.answer(call, &[], &mut lines).await?;
    Ok(lines.0.join("\n"))
}
