//! A plain connection for the housekeeping of forks.

use std::time::Duration;

use afs_core::{Error, ErrorKind, Result, quote_literal};
use serde::de::DeserializeOwned;
use tokio_postgres::Client;

use crate::Postgres;
use crate::error::failed;
use crate::session::Turn;

/// Copying a table or a database has no natural limit. The source's other statements have a short one.
const LONGEST_STEP: Duration = Duration::from_secs(24 * 60 * 60);

/// Whatever the role's own settings are, names resolve in the catalog and values print in one way.
const NEUTRAL_SETTINGS: &str = "('search_path', 'pg_catalog, pg_temp'), ('DateStyle', 'ISO'), \
    ('IntervalStyle', 'postgres'), ('extra_float_digits', '3'), ('lc_monetary', 'C'), ('xmloption', 'content'), \
    ('array_nulls', 'on'), ('standard_conforming_strings', 'on'), ('jit', 'off'), ('idle_session_timeout', '0'), \
    ('idle_in_transaction_session_timeout', '0'), ('transaction_timeout', '0'), ('lock_timeout', '10s')";

pub(super) struct Link(Turn);

impl Link {
    /// One read-only transaction. It sets nothing that outlasts it, so it is safe behind a pooler.
    pub(super) async fn reading(database: &Postgres) -> Result<Self> {
        Self::open(
            database,
            "BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY;",
            "('statement_timeout', '1min')",
        )
        .await
    }

    /// Like [`reading`](Self::reading), for holding a lock: between statements it keeps no snapshot.
    pub(super) async fn holding(database: &Postgres) -> Result<Self> {
        Self::open(
            database,
            "BEGIN ISOLATION LEVEL READ COMMITTED, READ ONLY;",
            "('statement_timeout', '1min')",
        )
        .await
    }

    /// A session that may write, with no time limit.
    pub(super) async fn writing(database: &Postgres) -> Result<Self> {
        Self::open(database, "", "('statement_timeout', '0'), ('default_transaction_read_only', 'off')").await
    }

    async fn open(database: &Postgres, begin: &str, settings: &str) -> Result<Self> {
        let link = Self(database.unpooled().await?);
        let local = !begin.is_empty();
        link.run(&format!(
            "{begin} SELECT pg_catalog.set_config(name, value, {local}) \
             FROM (VALUES {NEUTRAL_SETTINGS}, {settings}) AS wanted (name, value) \
             WHERE pg_catalog.current_setting(name, true) IS NOT NULL"
        ))
        .await?;
        Ok(link)
    }

    pub(super) async fn run(&self, sql: &str) -> Result<()> {
        self.0.run(LONGEST_STEP, self.0.batch(sql)).await
    }

    pub(super) fn client(&self) -> &Client {
        self.0.client()
    }

    /// Does work on the [`client`](Self::client), which is cancelled on the server if the future is dropped.
    pub(super) async fn attend<T>(
        &self,
        work: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T> {
        self.0.run(LONGEST_STEP, async { work.await.map_err(failed) }).await
    }

    /// A query's rows, read by column name.
    pub(super) async fn rows<T: DeserializeOwned>(&self, query: &str) -> Result<Vec<T>> {
        self.json(&format!("SELECT coalesce(json_agg(found), '[]') FROM ({query}\n) AS found")).await
    }

    /// The first row of a query that always has one.
    pub(super) async fn row<T: DeserializeOwned>(&self, query: &str) -> Result<T> {
        self.json(&format!("SELECT to_json(found) FROM ({query}\n) AS found")).await
    }

    /// The values of a query with one column.
    pub(super) async fn column<T: DeserializeOwned>(&self, query: &str) -> Result<Vec<T>> {
        self.json(&format!("SELECT to_json(ARRAY({query}\n))")).await
    }

    /// The value of an expression.
    pub(super) async fn value<T: DeserializeOwned>(&self, expression: &str) -> Result<T> {
        self.json(&format!("SELECT coalesce(to_json(({expression}\n)), 'null')")).await
    }

    async fn json<T: DeserializeOwned>(&self, query: &str) -> Result<T> {
        self.0.run(LONGEST_STEP, self.0.json(query)).await
    }
}

/// A `text[]` constant.
pub(super) fn text_array(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| quote_literal(item.as_ref())).collect();
    format!("ARRAY[{}]::text[]", items.join(", "))
}

/// Runs a clean-up to its end from a `Drop`, where nothing can be awaited and the caller's runtime may be
/// the very thread that is waiting. The future must open its own connections.
pub fn finish_blocking(cleanup: impl Future<Output = Result<()>> + Send) -> Result<()> {
    let run = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.map_err(|cause| Error::io("start a clean-up", cause))?.block_on(cleanup)
    };
    std::thread::scope(|scope| scope.spawn(run).join())
        .unwrap_or_else(|_| Err(Error::new(ErrorKind::Fork, "a clean-up panicked")))
}
