//! Running one statement beside a live application: waiting for other sessions, and never making them wait long.

use std::time::{Duration, Instant};

use afs_core::apply::Blocking;
use afs_core::{Error, ErrorKind, Result, TableName, units};
use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::time::sleep;

use super::step::{oid_of, tree_of};
use super::{LIMIT, Online};

const POLL: Duration = Duration::from_millis(100);
/// A busy table always has some transaction in the way for a moment, which is not worth a message.
const WORTH_SAYING: Duration = Duration::from_millis(500);
/// A statement may take several locks, each within the lock timeout, so it has a limit of its own.
const LOCKS_IN_A_STATEMENT: u32 = 2;

/// A session `a` in words. Its statement is left out: that may hold anything.
const DESCRIPTION: &str = "concat('connection ', a.pid, ' (', concat_ws(', ', coalesce(a.usename, a.backend_type),
    nullif(a.application_name, ''), a.client_addr, 'in a transaction since ' || date_trunc('second', a.xact_start)), ')')";

/// The time that one step has spent waiting for others.
pub(super) struct Wait {
    allowed: Duration,
    spent: Duration,
    said: String,
}

impl Wait {
    pub fn up_to(allowed: Duration) -> Self {
        Self { allowed, spent: Duration::ZERO, said: String::new() }
    }
}

impl Online {
    /// Counts time spent waiting for `whom`, and fails once there has been too much.
    fn waited(&self, wait: &mut Wait, time: Duration, whom: &str) -> Result<()> {
        wait.spent += time;
        if wait.spent > wait.allowed {
            let waited = units::time(wait.spent.as_secs_f64() * 1e3);
            return Err(Error::new(ErrorKind::Timeout, format!("stopped after waiting {waited} for {whom}")));
        }
        if wait.spent >= WORTH_SAYING {
            self.say(wait, format!("Waiting for {whom}"));
        }
        Ok(())
    }

    fn say(&self, wait: &mut Wait, message: String) {
        if wait.said != message {
            self.options.progress.step(&message);
            wait.said = message;
        }
    }

    /// Lets the transactions that are in the way now come to their end, without queueing behind them: a queued
    /// lock would stop the application, and a build that is cancelled while it waits leaves an invalid index.
    pub(super) async fn give_way(&self, table: &TableName, to: Obstacle, wait: &mut Wait) -> Result<()> {
        let tree = tree_of(&oid_of(table));
        let modes = if to == Obstacle::Anyone { "''" } else { "'AccessShareLock', 'RowShareLock'" };
        let sql = format!(
            "SELECT DISTINCT l.virtualtransaction, {DESCRIPTION}
             FROM pg_catalog.pg_locks l JOIN pg_catalog.pg_stat_activity a USING (pid)
             WHERE a.datname = current_database() AND a.usesysid IS NOT NULL AND a.pid NOT IN (pg_backend_pid(), {})
               AND ({} AND a.backend_xmin IS NOT NULL OR l.granted AND l.mode NOT IN ('SIReadLock', {modes})
                    AND l.relation IN {tree})
             ORDER BY 2",
            self.pid,
            to == Obstacle::WritersAndSnapshots,
        );
        let mut remaining = self.observer.query(&sql, LIMIT).await?;
        let mut pause = POLL / 10;
        while !remaining.is_empty() {
            let started = Instant::now();
            sleep(pause).await;
            pause = (pause * 2).min(POLL * 2);
            let now = self.observer.query(&sql, LIMIT).await?;
            remaining.retain(|earlier| now.iter().any(|row| row[0] == earlier[0]));
            if let Some(first) = remaining.first() {
                self.waited(wait, started.elapsed(), first[1].as_deref().unwrap_or_default())?;
            }
        }
        Ok(())
    }

    /// Runs SQL with no time limit, while the second session reports its progress and whom it waits for.
    pub(super) async fn watched(&self, sql: &str, wait: &mut Wait) -> Result<()> {
        let status = format!(
            "SELECT (SELECT {DESCRIPTION} FROM pg_catalog.pg_stat_activity a
                     WHERE a.pid = ANY (pg_blocking_pids({pid})) ORDER BY a.xact_start LIMIT 1),
                    (SELECT concat(relid::regclass, ': ', phase, ', ' || 10 * coalesce(
                         10 * tuples_done / nullif(tuples_total, 0), 10 * blocks_done / nullif(blocks_total, 0)) || '%')
                     FROM pg_catalog.pg_stat_progress_create_index WHERE pid = {pid})",
            pid = self.pid
        );
        let watch = async {
            loop {
                let started = Instant::now();
                sleep(POLL * 2).await;
                // Never to be taken for a failed attempt: the statement may have committed meanwhile.
                let seen = self.observer.query(&status, LIMIT).await;
                match seen.map_err(|error| error.with_kind(ErrorKind::Connection))?.concat().as_slice() {
                    [Some(whom), _] => self.waited(wait, started.elapsed(), whom)?,
                    [None, Some(phase)] => self.say(wait, format!("Indexing {phase}")),
                    _ => {}
                }
            }
        };
        // Dropping the statement's future cancels it.
        tokio::select! {
            outcome = self.worker.execute(sql, Duration::MAX) => outcome,
            stopped = watch => stopped,
        }
    }

    /// Runs `work` in a transaction of its own, again and again until it gets its locks in time. `announce` is
    /// told each attempt's transaction number before that attempt takes a lock that anyone would wait for.
    pub(super) async fn transact(
        &self,
        work: &Work<'_>,
        wait: &mut Wait,
        announce: &mut (dyn FnMut(String) -> Result<()> + Send),
    ) -> Result<()> {
        let backoff =
            ExponentialBuilder::new().with_min_delay(POLL * 2).with_max_delay(Duration::from_secs(5));
        let mut pauses = backoff.with_jitter().without_max_times().build();
        loop {
            if let Some(table) = work.table.filter(|_| work.blocking != Blocking::Nothing) {
                let writes = work.blocking == Blocking::WritesBriefly;
                self.give_way(table, if writes { Obstacle::Writers } else { Obstacle::Anyone }, wait).await?;
            }
            let started = Instant::now();
            let Err(error) = self.attempt(work, wait, announce).await else { return Ok(()) };
            self.worker.execute("ROLLBACK", LIMIT).await.map_err(|_| error.clone())?;
            let timed_out = error.kind() == ErrorKind::Timeout && error.sqlstate().is_some();
            if !timed_out && !matches!(error.sqlstate(), Some("55P03" | "40P01")) {
                return Err(error);
            }
            sleep(pauses.next().unwrap_or(POLL)).await;
            let table = work.table.map_or_else(|| "the catalog".into(), TableName::to_string);
            self.waited(wait, started.elapsed(), &format!("a moment in which {table} can be locked"))?;
        }
    }

    /// Runs a statement that takes a lock on one chunk after another, and returns whether it got each in time.
    pub(super) async fn by_chunk(&self, sql: &str, table: &TableName, wait: &mut Wait) -> Result<bool> {
        self.give_way(table, Obstacle::Writers, wait).await?;
        let started = Instant::now();
        self.worker.execute(&format!("SET lock_timeout = {}", self.lock_timeout_ms()), LIMIT).await?;
        let built = self.watched(sql, wait).await;
        let reset = self.worker.execute("SET lock_timeout = 0", LIMIT).await;
        match built {
            Err(error) if matches!(error.sqlstate(), Some("55P03" | "40P01")) => {
                sleep(POLL * 2).await;
                let whom = format!("a moment in which each chunk of {table} can be locked");
                reset.and(self.waited(wait, started.elapsed(), &whom)).map(|()| false)
            }
            built => built.and(reset).map(|()| true),
        }
    }

    fn lock_timeout_ms(&self) -> u128 {
        self.options.lock_timeout.as_millis().clamp(1, 1 << 29)
    }

    async fn attempt(
        &self,
        work: &Work<'_>,
        wait: &mut Wait,
        announce: &mut (dyn FnMut(String) -> Result<()> + Send),
    ) -> Result<()> {
        // Under a stricter level, a migration would copy the rows as they were before it had its lock.
        let begin = "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_catalog.pg_current_xact_id()::xid";
        announce(self.worker.query(begin, LIMIT).await?.concat().pop().flatten().unwrap_or_default())?;

        let lock =
            |mode| work.table.filter(|_| work.lockable).map(|table| format!("LOCK {table} IN {mode} MODE;"));
        let mut sql = String::new();
        if work.blocking != Blocking::Nothing {
            // Autovacuum yields only to a lock that has waited a second. Nobody's rows wait behind this one.
            if let Some(gentle) = lock("SHARE UPDATE EXCLUSIVE") {
                self.watched(&gentle, wait).await?;
            }
            let limit = self.lock_timeout_ms();
            let whole = limit * u128::from(LOCKS_IN_A_STATEMENT);
            sql += &format!("SET LOCAL lock_timeout = {limit}; SET LOCAL statement_timeout = {whole};");
        }
        if work.blocking == Blocking::Throughout || !work.guard.is_empty() {
            sql.extend(lock("ACCESS EXCLUSIVE"));
            sql += &work.guard;
        }
        if work.blocking == Blocking::Throughout {
            // A policy has to fail a copy of the rows, and never thin it.
            sql += "SET LOCAL statement_timeout = 0; SET LOCAL row_security = off;";
        }
        // All in one message: no lock is held while the server waits for a client that may be gone.
        self.watched(&format!("{sql}{}\n; COMMIT", work.sql), wait).await
    }
}

/// Whose transactions a statement would have to wait for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Obstacle {
    Writers,
    /// A concurrent build also waits for every older snapshot in the database.
    WritersAndSnapshots,
    Anyone,
}

/// Statements for one transaction.
pub(super) struct Work<'a> {
    pub sql: &'a str,
    pub blocking: Blocking,
    pub table: Option<&'a TableName>,
    /// `LOCK` does not take a materialized view.
    pub lockable: bool,
    /// SQL that has to pass under the table's lock first.
    pub guard: String,
}
