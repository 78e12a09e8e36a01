//! A plain connection for the housekeeping of forks.

use std::time::Duration;

use afs_core::{Error, ErrorKind, Result, quote_literal};
use serde::de::DeserializeOwned;

use crate::Postgres;
use crate::session::Turn;
use crate::session::give_way::Mark;

/// Copying a table or a database has no natural limit. The source's other statements have a short one.
const LONGEST_STEP: Duration = Duration::from_secs(24 * 60 * 60);

/// Whatever the role's own settings are, names resolve in the catalog and values print in one way.
const NEUTRAL_SETTINGS: &str = "('search_path', 'pg_catalog, pg_temp'), ('DateStyle', 'ISO'), \
    ('IntervalStyle', 'postgres'), ('extra_float_digits', '3'), ('lc_monetary', 'C'), ('xmloption', 'content'), \
    ('array_nulls', 'on'), ('standard_conforming_strings', 'on'), ('jit', 'off'), ('idle_session_timeout', '0'), \
    ('idle_in_transaction_session_timeout', '0'), ('transaction_timeout', '0'), ('check_function_bodies', 'off')";

/// A reader that waits for one lock may hold others, for which the application then waits.
const READING: &str = "('statement_timeout', '1min'), ('lock_timeout', '500ms')";
const HOLDING: &str = "('statement_timeout', '1min'), ('lock_timeout', '10s')";
const WRITING: &str =
    "('statement_timeout', '0'), ('lock_timeout', '10s'), ('default_transaction_read_only', 'off')";

pub(super) struct Link {
    turn: Turn,
    /// Goes before each piece of SQL, in the same transaction.
    preamble: String,
}

fn set(settings: &str, local: bool) -> String {
    format!(
        "SELECT pg_catalog.set_config(name, value, {local}) \
         FROM (VALUES {NEUTRAL_SETTINGS}, {settings}) AS wanted (name, value) \
         WHERE pg_catalog.current_setting(name, true) IS NOT NULL;"
    )
}

impl Link {
    /// One read-only transaction. It sets nothing that outlasts it, so it is safe behind a pooler.
    pub(super) async fn reading(database: &Postgres) -> Result<Self> {
        Self::reading_after(database, "").await
    }

    /// Like [`reading`](Self::reading), with locks that are taken before the snapshot is.
    pub(super) async fn reading_after(database: &Postgres, locks: &str) -> Result<Self> {
        Self::begin(database, "REPEATABLE READ", &format!("{locks} {}", set(READING, true))).await
    }

    /// Like [`reading`](Self::reading), for holding a lock: between statements it keeps no snapshot.
    pub(super) async fn holding(database: &Postgres) -> Result<Self> {
        Self::begin(database, "READ COMMITTED", &set(HOLDING, true)).await
    }

    async fn begin(database: &Postgres, isolation: &str, sql: &str) -> Result<Self> {
        let link = Self { turn: database.unpooled().await?, preamble: String::new() };
        link.run(&format!("BEGIN ISOLATION LEVEL {isolation}, READ ONLY; {} {sql}", link.turn.untracked()))
            .await?;
        Ok(link)
    }

    /// A session that may write, with no time limit. Its settings last, so it must be its server process's only
    /// client: see [`refuse_pooler`].
    pub(super) async fn writing(database: &Postgres) -> Result<Self> {
        let link = Self::open(database, &set(WRITING, false)).await?;
        link.run(&link.turn.untracked().replace(" LOCAL", "")).await?;
        Ok(link)
    }

    /// Like [`writing`](Self::writing), and safe behind a pooler: each piece of SQL is a transaction.
    pub(super) async fn sharing(database: &Postgres) -> Result<Self> {
        let turn = database.unpooled().await?;
        let preamble =
            format!("SET LOCAL transaction_read_only = off; {} {}", turn.untracked(), set(WRITING, true));
        Ok(Self { turn, preamble })
    }

    /// A session that starts with nothing but `sql`.
    pub(super) async fn open(database: &Postgres, sql: &str) -> Result<Self> {
        let link = Self { turn: database.unpooled().await?, preamble: String::new() };
        link.run(sql).await?;
        Ok(link)
    }

    pub(super) async fn run(&self, sql: &str) -> Result<()> {
        self.attend(self.turn.batch(&format!("{}{sql}", self.preamble))).await
    }

    pub(super) fn turn(&self) -> &Turn {
        &self.turn
    }

    /// Does work on the [`turn`](Self::turn), which is cancelled on the server if the future is dropped.
    pub(super) async fn attend<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.turn.run(LONGEST_STEP, work).await
    }

    /// Ends the sessions that bear a mark, and waits until they are gone.
    pub(super) async fn end_sessions(&self, mark: Mark) -> Result<()> {
        while self.value::<u32>(&mark.terminate()).await? > 0 {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        Ok(())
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
        self.attend(self.turn.json(&format!("{}{query}", self.preamble))).await
    }
}

/// Making or dropping a database takes no transaction, so its settings would stay for a pooler's other clients.
pub(super) async fn refuse_pooler(server: &Postgres) -> Result<()> {
    let (one, other) = (Link::open(server, "").await?, Link::open(server, "").await?);
    let mut pids = Vec::new();
    for link in [&one, &one, &other, &one] {
        pids.push(link.value::<u32>("pg_catalog.pg_backend_pid()").await?);
    }
    // A pooler either reuses its last connection or takes each in turn.
    if pids[0] == pids[1] && pids[0] != pids[2] && pids[0] == pids[3] {
        return Ok(());
    }
    Err(Error::refused(format!(
        "{} is a pooler in transaction mode, through which no database can be made or dropped",
        server.endpoint()
    ))
    .with_hint("connect to the server itself"))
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
