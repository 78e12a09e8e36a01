//! Letting go of the source when somebody waits for AFS.
//!
//! A read blocks nobody but DDL. Yet everything else on that table queues behind the waiting DDL, so a long
//! read can stop an application.

use std::future::pending;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use afs_core::{Error, ErrorKind, Result};
use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::time::sleep;

use super::Turn;
use crate::Postgres;

/// Leaves most of a second for connecting and cancelling. Each look briefly locks the server's lock table.
const LOOK_INTERVAL: Duration = Duration::from_millis(200);

/// Together about two minutes, in which a deployment's migrations can end.
const RETRIES: usize = 10;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// The server's own code for a lock that was not to be had.
pub(crate) const LOCK_NOT_AVAILABLE: &str = "55P03";

/// An advisory lock that tells which server processes work for AFS. Behind a pooler nothing else does.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Mark(pub i64);

impl Mark {
    pub fn new() -> Self {
        Self(uuid::Uuid::new_v4().as_u64_pair().1.cast_signed() & i64::MAX)
    }

    /// A call that marks the open transaction.
    pub fn take(self) -> String {
        format!("pg_catalog.pg_advisory_xact_lock_shared({})", self.0)
    }

    /// A query for the `pid` of each process that bears it.
    pub fn bearers(self) -> String {
        format!(
            "SELECT pid FROM pg_catalog.pg_locks WHERE locktype = 'advisory' AND objsubid = 1 \
             AND (classid::int8 << 32) | objid::int8 = {}",
            self.0
        )
    }

    /// A query that ends the sessions that bear it, and counts them.
    pub fn terminate(self) -> String {
        format!(
            "SELECT pg_catalog.count(pg_catalog.pg_terminate_backend(pid)) FROM ({}) AS bearers",
            self.bearers()
        )
    }

    /// Looks through `turn` until somebody waits for a transaction with this mark. `sees` is set once the mark
    /// has been seen, since behind a load balancer `turn` may be on another server.
    pub async fn until_awaited(self, turn: &Turn, sees: &AtomicBool) -> Result<()> {
        // A standby's replay waits like a session, but pg_blocking_pids does not know its process.
        let query = format!(
            "WITH lock AS (SELECT * FROM pg_catalog.pg_locks)
             SELECT pg_catalog.to_json(pg_catalog.bool_or(EXISTS (
                 SELECT FROM lock wanted WHERE NOT wanted.granted
                 AND (ours.pid = ANY (pg_catalog.pg_blocking_pids(wanted.pid))
                      OR wanted.mode = 'AccessExclusiveLock' AND (wanted.database, wanted.relation) IN (
                          SELECT database, relation FROM lock WHERE pid = ours.pid AND granted)))))
             FROM ({}) ours",
            self.bearers()
        );
        loop {
            match turn.json(&query).await? {
                Some(true) => return Ok(()),
                Some(false) => sees.store(true, Ordering::Relaxed),
                None => {}
            }
            sleep(LOOK_INTERVAL).await;
        }
    }

    /// The same through a connection of its own, which it returns. Without one to be had, it never ends.
    pub async fn watch(self, database: &Postgres, sees: &AtomicBool) -> Turn {
        let watch = async {
            let turn = database.unpooled().await?;
            // A transaction keeps its place in a pooler, which those who queue behind the DDL will fill.
            let begin = "BEGIN ISOLATION LEVEL READ COMMITTED, READ ONLY; SET LOCAL jit = off;";
            turn.batch(&[begin, turn.untracked()].concat()).await?;
            self.until_awaited(&turn, sees).await.map(|()| turn)
        };
        match watch.await {
            Ok(turn) => turn,
            Err(error) => {
                tracing::debug!(%error, "no second connection watches for waiting sessions");
                sees.store(false, Ordering::Relaxed);
                pending().await
            }
        }
    }

    /// `None` where `work` was dropped because somebody waited for it. Brief work needs no second connection.
    pub async fn unless_awaited<T>(self, database: &Postgres, work: impl Future<Output = T>) -> Option<T> {
        let watch = async {
            sleep(LOOK_INTERVAL).await;
            Box::pin(self.watch(database, &AtomicBool::default())).await
        };
        tokio::select! {
            biased;
            done = work => Some(done),
            _ = watch => None,
        }
    }
}

/// The failure of work that let go.
pub(crate) fn gave_way() -> Error {
    Error::new(ErrorKind::Database, "AFS gave way to a session that needs to lock a table of the source")
        .with_sqlstate(LOCK_NOT_AVAILABLE)
        .with_hint("run again when the migration has ended, or give --db a standby")
}

/// The tries that are left to work that gave way.
pub(crate) struct Retries(ExponentialBackoff);

impl Retries {
    pub fn new() -> Self {
        let pauses = ExponentialBuilder::new().with_min_delay(FIRST_PAUSE).with_max_delay(LONGEST_PAUSE);
        Self(pauses.with_max_times(RETRIES).build())
    }

    /// Waits before the next try, or fails if none is left.
    pub async fn pause(&mut self) -> Result<()> {
        sleep(self.0.next().ok_or_else(|| gave_way().context(format!("after {RETRIES} more tries")))?).await;
        Ok(())
    }
}
