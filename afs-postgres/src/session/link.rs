//! One connection, which is put back in order however a piece of work on it ends.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use afs_core::{Error, ErrorKind, Result, Rows, units};
use deadpool_postgres::Object;
use serde::de::DeserializeOwned;
use tokio::sync::OwnedMutexGuard;
use tokio::time::{sleep, timeout};
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, SimpleQueryMessage};

use crate::connection::Canceller;
use crate::error::{blame_sql_ascii, failed, unreadable};
use crate::own;

/// How long a statement has to end by itself before it is cancelled, and a stray cancel to land afterwards.
const MOMENT: Duration = Duration::from_millis(25);
/// A cancel that arrives between two statements does nothing, so it is sent again.
const CANCEL_INTERVAL: Duration = Duration::from_millis(250);
/// After this long, a connection that has not come to rest is given up.
const SETTLE_LIMIT: Duration = Duration::from_secs(20);

const REMEMBERED_ANSWERS: usize = 4096;

/// Text that stays the same only while the catalog does, since any commit on the server changes it. It is NULL in
/// a transaction that has written, and on a standby, whose snapshots do not show every commit.
const CATALOG_STATE: &str = "SELECT pg_catalog.concat_ws(' ', pg_catalog.pg_current_snapshot(), current_user,
        pg_catalog.current_schemas(true))
    WHERE pg_catalog.pg_current_xact_id_if_assigned() IS NULL AND NOT pg_catalog.pg_is_in_recovery()";

pub(crate) struct Link {
    connection: Arc<Connection>,
    turn: Arc<tokio::sync::Mutex<()>>,
}

struct Connection {
    /// Absent only while it is dropped.
    pooled: Option<Object>,
    canceller: Canceller,
    reusable: AtomicBool,
    lost: AtomicBool,
    sql_ascii: AtomicBool,
    may_stop_tracking: AtomicBool,
    /// What its prepared statements are named after. Each new name is new entries in `pg_stat_statements`, so it
    /// changes only where a statement may have been left behind.
    stem: AtomicU32,
    /// A state of the catalog, and the answers to questions that were asked in it.
    answers: Mutex<(String, HashMap<String, String>)>,
}

impl Link {
    pub fn new(pooled: Object, canceller: Canceller) -> Self {
        let connection = Connection {
            pooled: Some(pooled),
            canceller,
            reusable: true.into(),
            lost: false.into(),
            sql_ascii: false.into(),
            may_stop_tracking: false.into(),
            stem: uuid::Uuid::new_v4().as_fields().0.into(),
            answers: Mutex::default(),
        };
        Self { connection: Arc::new(connection), turn: Arc::default() }
    }

    /// Has the connection closed at the end, where it may hold something that the next session must not get.
    pub fn retire(&self) {
        self.connection.reusable.store(false, Ordering::Relaxed);
    }

    /// Says whether the database stores text as bytes of no known encoding.
    pub fn set_sql_ascii(&self, sql_ascii: bool) {
        self.connection.sql_ascii.store(sql_ascii, Ordering::Relaxed);
    }

    /// Says whether `pg_stat_statements` counts this login's statements, and the login may turn that off.
    pub fn set_may_stop_tracking(&self, may: bool) {
        self.connection.may_stop_tracking.store(may, Ordering::Relaxed);
    }

    /// SQL that keeps the rest of a transaction out of `pg_stat_statements`, or nothing.
    pub fn untracked(&self) -> &'static str {
        self.connection.untracked()
    }

    /// Waits until earlier work, finished or abandoned, is out of the way.
    pub async fn turn(&self) -> Result<Turn> {
        let guard = self.turn.clone().lock_owned().await;
        if self.connection.lost.load(Ordering::Relaxed) {
            return Err(Error::new(ErrorKind::Connection, "the server stopped answering")
                .with_hint("check the server and the network, then run again"));
        }
        let (connection, cleanup) = (self.connection.clone(), Mutex::default());
        Ok(Turn { connection, guard: Some(guard), cleanup, at_rest: true.into() })
    }
}

impl Connection {
    fn client(&self) -> &Client {
        self.pooled.as_ref().expect("the connection is taken only when it is dropped")
    }

    fn untracked(&self) -> &'static str {
        let may = self.may_stop_tracking.load(Ordering::Relaxed);
        if may { "SET LOCAL pg_stat_statements.track = 'none';" } else { "" }
    }

    /// Cancels whatever still runs, then cleans up.
    async fn settle(&self, cleanup: &[String]) {
        self.stem.fetch_add(1, Ordering::Relaxed);
        let client = self.client();
        let work = async {
            let mut patience = MOMENT;
            while timeout(patience, client.check_connection()).await.is_err() {
                if let Err(error) = self.canceller.cancel(&client.cancel_token()).await {
                    tracing::debug!(%error, "could not cancel a statement");
                }
                patience = CANCEL_INTERVAL;
            }
            if patience != MOMENT {
                sleep(MOMENT).await;
            }
            self.clean_up(cleanup).await
        };
        match timeout(SETTLE_LIMIT, work).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => tracing::debug!(%error, "could not clean up after a statement"),
            Err(_) => {
                self.lost.store(true, Ordering::Relaxed);
                self.reusable.store(false, Ordering::Relaxed);
            }
        }
    }

    /// Runs every batch, even after one has failed.
    async fn clean_up(&self, cleanup: &[String]) -> Result<()> {
        let mut outcome = Ok(());
        for sql in cleanup {
            let mut result = self.client().batch_execute(sql).await;
            // A short time limit that was meant for the work can strike the statement that lifts it.
            if result.as_ref().is_err_and(|error| error.code() == Some(&SqlState::QUERY_CANCELED)) {
                result = self.client().batch_execute(sql).await;
            }
            if let Err(error) = result {
                self.reusable.store(false, Ordering::Relaxed);
                self.stem.fetch_add(1, Ordering::Relaxed);
                outcome = outcome.and(Err(failed(error)));
            }
        }
        outcome
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if let Some(pooled) = self.pooled.take().filter(|_| !*self.reusable.get_mut()) {
            drop(Object::take(pooled));
        }
    }
}

/// The sole use of a connection. Dropped in the middle of [`run`](Self::run), it cancels the statement and
/// cleans up in the background, and the next turn waits for that.
pub(crate) struct Turn {
    connection: Arc<Connection>,
    guard: Option<OwnedMutexGuard<()>>,
    cleanup: Mutex<Vec<String>>,
    at_rest: AtomicBool,
}

impl Turn {
    pub fn client(&self) -> &Client {
        self.connection.client()
    }

    /// As [`Link::untracked`].
    pub fn untracked(&self) -> &'static str {
        self.connection.untracked()
    }

    /// A name for the `nth` statement that this turn prepares.
    pub fn statement_name(&self, nth: usize) -> String {
        format!("{}_{:x}_{nth}", own::CALL, self.connection.stem.load(Ordering::Relaxed))
    }

    /// Sets the SQL that follows the work, however the work ends.
    pub fn finally(&self, cleanup: Vec<String>) {
        *self.cleanup.lock().unwrap_or_else(PoisonError::into_inner) = cleanup;
    }

    fn cleanup(&self) -> Vec<String> {
        self.cleanup.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Does `work` within `limit`, and then cleans up.
    pub async fn run<T>(&self, limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.at_rest.store(false, Ordering::Relaxed);
        let mut result = timeout(limit, work).await.unwrap_or_else(|_| {
            let message = format!("cancelled after {}", units::time(limit.as_secs_f64() * 1e3));
            Err(Error::new(ErrorKind::Timeout, message).with_sqlstate("57014"))
        });
        match &result {
            Ok(_) => result = self.connection.clean_up(&self.cleanup()).await.and(result),
            Err(_) => self.connection.settle(&self.cleanup()).await,
        }
        self.at_rest.store(true, Ordering::Relaxed);
        if self.connection.sql_ascii.load(Ordering::Relaxed) {
            result.map_err(blame_sql_ascii)
        } else {
            result
        }
    }

    pub async fn batch(&self, sql: &str) -> Result<()> {
        self.client().batch_execute(&own::signed(sql)).await.map_err(failed)
    }

    /// The rows of all the statements in `sql`.
    pub async fn rows(&self, sql: &str) -> Result<Rows> {
        let messages = self.client().simple_query(&own::signed(sql)).await.map_err(failed)?;
        let text = |message: &SimpleQueryMessage| match message {
            SimpleQueryMessage::Row(row) => Some(
                (0..row.len()).map(|at| Ok(row.try_get(at).map_err(failed)?.map(str::to_owned))).collect(),
            ),
            _ => None,
        };
        messages.iter().filter_map(text).collect()
    }

    /// The JSON value that the last statement in `sql` returns.
    pub async fn json<T: DeserializeOwned>(&self, sql: &str) -> Result<T> {
        from_json(self.last_value(sql).await?.as_deref())
    }

    /// Like [`json`](Self::json), for a question to the catalog. Planning one takes far longer than finding out
    /// that its last answer still holds.
    pub async fn recall<T: DeserializeOwned>(&self, sql: String) -> Result<T> {
        let Some(state) = self.last_value(CATALOG_STATE).await? else { return self.json(&sql).await };
        let answers = || self.connection.answers.lock().unwrap_or_else(PoisonError::into_inner);
        {
            let mut answers = answers();
            if answers.0 != state || answers.1.len() >= REMEMBERED_ANSWERS {
                *answers = (state, HashMap::new());
            } else if let Some(answer) = answers.1.get(&sql) {
                return from_json(Some(answer));
            }
        }
        let answer = self.last_value(&sql).await?;
        let value = from_json(answer.as_deref());
        answers().1.extend(answer.map(|answer| (sql, answer)));
        value
    }

    async fn last_value(&self, sql: &str) -> Result<Option<String>> {
        Ok(self.rows(sql).await?.pop().and_then(|mut row| row.pop()).flatten())
    }
}

fn from_json<T: DeserializeOwned>(text: Option<&str>) -> Result<T> {
    serde_json::from_str(text.unwrap_or("null")).map_err(|error| unreadable("catalog", error))
}

impl Drop for Turn {
    fn drop(&mut self) {
        if *self.at_rest.get_mut() {
            return;
        }
        self.connection.reusable.store(false, Ordering::Relaxed);
        let (connection, guard, cleanup) = (self.connection.clone(), self.guard.take(), self.cleanup());
        let Ok(runtime) = tokio::runtime::Handle::try_current() else {
            return connection.lost.store(true, Ordering::Relaxed);
        };
        runtime.spawn(async move {
            connection.settle(&cleanup).await;
            drop(guard);
        });
    }
}
