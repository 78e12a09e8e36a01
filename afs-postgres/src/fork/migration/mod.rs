//! Running a user's migration on a fork as psql would, while watching what each step locks and reads.
//!
//! A step outside a transaction gets one of its own, so that its locks can be read, and its work refused, before it
//! commits. One that cannot run in a transaction is watched from a second session.

mod locks;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use afs_core::check::{Blocks, Step};
use afs_core::units::milliseconds;
use afs_core::{Error, ErrorKind, Phase, Progress, Result, quote_literal};
use afs_sql::migration::{
    Control, Extent, control, extent, extent_of_code, may_open_an_exit, on_own_server, without_passwords,
    words,
};
use futures_util::SinkExt;

use self::locks::{Ledger, Reading};
use super::link::Link;
use super::{Backing, LocalFork, seal};
use crate::error::failed;

/// How often the locks of a step that commits by itself are looked at.
const POLL: Duration = Duration::from_millis(5);
/// The server's codes for a statement that has to stand alone, and for a `COMMIT` inside one.
const NEEDS_NO_TRANSACTION: [&str; 2] = ["25001", "2D000"];
/// How much of a step an error quotes.
const QUOTED_CHARS: usize = 120;

const START: &str =
    "SET default_transaction_read_only = off; SET statement_timeout = 0; SET lock_timeout = 0;
    SET idle_in_transaction_session_timeout = 0; SET idle_session_timeout = 0;";

/// Lets a tablespace lie in the server's own folder.
const IN_PLACE: &str =
    "SELECT set_config(name, 'on', false) FROM pg_settings WHERE name = 'allow_in_place_tablespaces'";

/// The number of this session's transaction, which counts up.
const TRANSACTION: &str =
    "SELECT split_part(virtualtransaction, '/', 2)::int8 FROM pg_locks WHERE pid = pg_backend_pid() LIMIT 1";
/// Code that takes up to this many transactions does not work in batches. Asking for the number takes one more.
const FEW_TRANSACTIONS: i64 = 3;

/// Takes on the source's login with its search path. A login that only reads gives way to the owner of most tables.
const BECOME: &str = "
    WITH owner AS (SELECT relowner FROM pg_class WHERE oid >= 16384 AND relkind IN ('r', 'p')
                   GROUP BY 1 ORDER BY count(*) DESC LIMIT 1),
    acting AS (SELECT coalesce((SELECT relowner FROM owner WHERE NOT pg_has_role(r.oid, relowner, 'USAGE')), r.oid) AS oid
               FROM pg_roles r WHERE rolname = {login})
    SELECT set_config(CASE current_setting('is_superuser') WHEN 'on' THEN 'session_authorization' ELSE 'role' END,
                      pg_get_userbyid(oid), false),
           (SELECT set_config('search_path', substr(item, 13), false) FROM pg_db_role_setting, unnest(setconfig) item
            WHERE setrole = acting.oid AND item LIKE 'search\\_path=%'
              AND setdatabase = (SELECT oid FROM pg_database WHERE datname = current_database()))
    FROM acting";

/// Whether this transaction has written to a catalog that all databases share. Any new object's owner is noted in one.
const WROTE_SHARED: &str = "EXISTS (
    SELECT FROM pg_class WHERE relisshared AND relkind = 'r' AND relname <> 'pg_shdepend'
      AND pg_stat_get_xact_tuples_inserted(oid) + pg_stat_get_xact_tuples_updated(oid)
          + pg_stat_get_xact_tuples_deleted(oid) > 0)";

/// The bodies of the user's functions that a text names, at any depth.
const CODE_BEHIND: &str = "
    WITH RECURSIVE code (body) AS (
        SELECT {text}::text COLLATE \"C\"
        UNION SELECT prosrc FROM pg_proc, code WHERE oid >= 16384 AND strpos(lower(body), lower(proname)) > 0)
    SELECT body FROM code";

struct Migrator<'a> {
    fork: &'a LocalFork,
    link: Link,
    watcher: Link,
    pid: u32,
    ledger: Ledger,
    /// The ways out that were open, or harmless, from the start.
    exits: BTreeSet<String>,
    in_transaction: bool,
}

pub(super) async fn run(fork: &LocalFork, steps: &mut [Step], progress: &Progress) -> Result<()> {
    let mut migrator = Migrator::open(fork).await?;
    if migrator.is_private() && steps.iter().any(|step| words(&step.sql).any(|word| word == "tablespace")) {
        // A copy is made without them.
        let query = "SELECT quote_ident(spcname) FROM pg_tablespace WHERE oid >= 16384";
        migrator.watcher.run(IN_PLACE).await?;
        for name in Link::reading(&fork.source).await?.column::<String>(query).await? {
            migrator.watcher.run(&format!("CREATE TABLESPACE {name} LOCATION ''")).await?;
            migrator.watcher.run(&format!("GRANT CREATE ON TABLESPACE {name} TO PUBLIC")).await?;
        }
    }
    for at in 0..steps.len() {
        progress.enter(Phase::Measuring).step(format!("Running step {} of {}", at + 1, steps.len()));
        migrator.take(steps, at).await.map_err(|error| in_step(error, at, &steps[at]))?;
    }
    if migrator.in_transaction {
        return Err(Error::input("the migration ends inside a transaction, which psql would roll back")
            .with_hint("end it with COMMIT"));
    }
    // Autovacuum is off on a fork. At the source it would soon come to these.
    for table in migrator.ledger.due_for_vacuum(&migrator.link, migrator.pid).await? {
        migrator.watcher.run(&format!("VACUUM (ANALYZE) {table}")).await?;
    }
    // Their sessions may hold settings that the migration has changed.
    fork.database.close_idle();
    Ok(())
}

fn in_step(error: Error, at: usize, step: &Step) -> Error {
    let text = Vec::from_iter(without_passwords(&step.sql).split_whitespace()).join(" ");
    let quoted = &text[..text.floor_char_boundary(QUOTED_CHARS)];
    let is_own_fault = matches!(error.kind(), ErrorKind::Database | ErrorKind::Timeout)
        && error.sqlstate().is_none_or(|code| !code.starts_with("53"));
    let error = if is_own_fault { error.with_kind(ErrorKind::Input) } else { error };
    let more = if quoted.len() < text.len() { " ..." } else { "" };
    error.context(format_args!("step {} ({}, line {}) failed: {quoted}{more}", at + 1, step.file, step.line))
}

/// Refuses what would reach past a fork. `is_private` says that its server is its own.
fn admit_extent(extent: Extent, is_private: bool) -> Result<()> {
    match extent {
        Extent::Outside(what) => Err(Error::refused(format!("{what} reaches outside the fork"))
            .with_hint("leave that step out of what is checked")),
        Extent::Server(what) if !is_private => Err(Error::refused(format!(
            "{what} acts on the whole server, which the fork shares with other databases"
        ))
        .with_hint("use --fork copy with no --fork-server, which starts a private server")),
        _ => Ok(()),
    }
}

/// Refuses the same before any fork is made, as far as the steps' text shows it.
pub fn admit_steps(steps: &[Step], is_private: bool) -> Result<()> {
    let admit = |(at, step): (usize, &Step)| {
        admit_extent(extent(&step.sql), is_private).map_err(|error| in_step(error, at, step))
    };
    steps.iter().enumerate().try_for_each(admit)
}

impl<'a> Migrator<'a> {
    async fn open(fork: &'a LocalFork) -> Result<Self> {
        let (link, watcher) =
            (Link::open(&fork.database, START).await?, Link::writing(&fork.database).await?);
        let (pid, exits) = (link.value("pg_backend_pid()").await?, seal::exits(&link).await?);
        let ledger = Ledger::open(&link, pid).await?;
        for (name, value) in &fork.database.policy().settings {
            link.run(&format!("SELECT set_config({}, {}, false)", quote_literal(name), quote_literal(value)))
                .await?;
        }
        if let Some(login) = &fork.stand_in.role {
            link.run(&BECOME.replace("{login}", &quote_literal(login))).await?;
        }
        Ok(Self { fork, link, watcher, pid, ledger, exits, in_transaction: false })
    }

    fn is_private(&self) -> bool {
        matches!(self.fork.backing, Backing::Private(_))
    }

    async fn take(&mut self, steps: &mut [Step], at: usize) -> Result<()> {
        let reach = extent(&steps[at].sql);
        admit_extent(reach.clone(), self.is_private())?;
        let Some(control) = control(&steps[at].sql) else { return self.work(steps, at, &reach).await };
        steps[at].ms = self.send(&steps[at].sql, None).await?;
        if matches!(control, Control::End | Control::Chain) {
            self.ledger.release(steps, at);
        }
        self.in_transaction = control != Control::End && (self.in_transaction || control != Control::Other);
        Ok(())
    }

    async fn work(&mut self, steps: &mut [Step], at: usize, reach: &Extent) -> Result<()> {
        let (mut sql, is_server_wide) = (steps[at].sql.clone(), matches!(reach, Extent::Server(_)));
        self.link.attend(self.fork.database.policy().guard.check_script(self.link.turn(), &sql)).await?;
        if is_server_wide {
            sql = on_own_server(&sql, [self.fork.source.database_name(), self.fork.database.database_name()]);
        }
        // A hosted service grants these through roles that no copy has.
        let role =
            self.raise(is_server_wide || words(&sql).nth(1).is_some_and(|it| it == "extension")).await?;
        if !self.in_transaction {
            // The server turns these down outside a transaction, which the step's own would hide.
            if words(&sql).next().is_some_and(|first| first == "lock" || first == "declare") {
                return self.send(&sql, None).await.map(|ms| steps[at].ms = ms);
            }
            self.link.run("BEGIN").await?;
        }
        self.ledger.begin(&self.link, self.pid).await?;
        match self.send(&sql, steps[at].input.as_deref()).await {
            Err(error)
                if !self.in_transaction
                    && error.sqlstate().is_some_and(|it| NEEDS_NO_TRANSACTION.contains(&it)) =>
            {
                self.link.run("ROLLBACK").await?;
                self.work_alone(&sql, steps, at).await?;
            }
            sent => {
                steps[at].ms = sent?;
                if !self.is_private() && self.link.value(WROTE_SHARED).await? {
                    admit_extent(Extent::Server("a function that it calls".to_owned()), false)?;
                }
                let readings = self.ledger.read(&self.link, self.pid, false).await?;
                if !self.in_transaction {
                    steps[at].ms += self.send("COMMIT", None).await?;
                }
                self.ledger.note(steps, at, readings, true);
            }
        }
        if !self.in_transaction {
            self.ledger.release(steps, at);
        }
        self.lower(role).await?;
        if may_open_an_exit(&sql) {
            let role = self.raise(true).await?;
            seal::cut_new_exits(&self.link, &self.exits).await?;
            self.lower(role).await?;
        }
        Ok(())
    }

    async fn work_alone(&mut self, sql: &str, steps: &mut [Step], at: usize) -> Result<()> {
        if !self.is_private() && words(sql).next().is_some_and(|first| first == "do" || first == "call") {
            for code in
                self.link.column::<String>(&CODE_BEHIND.replace("{text}", &quote_literal(sql))).await?
            {
                admit_extent(extent_of_code(&code), false)?;
            }
        }
        self.ledger.restart(&self.link, self.pid).await?;
        let (is_done, first) = (AtomicBool::new(false), self.link.value::<i64>(TRANSACTION).await?);
        let work = async {
            let sent = self.send(sql, None).await;
            is_done.store(true, Ordering::Relaxed);
            sent
        };
        let (ms, held) = tokio::join!(work, self.watch(&is_done));
        let (ms, held) = (ms?, held?);
        let is_batched = self.link.value::<i64>(TRANSACTION).await? - first > FEW_TRANSACTIONS + 1;
        // A lock that was met in passing, as when an old index is dropped, holds nobody up for long.
        let is_online = words(sql).any(|word| word == "concurrently");
        let lasts = |mode: &str, for_ms: f64| {
            locks::blocks(mode) == Blocks::None
                || !is_online && for_ms > (ms / 2.0).min(2.0 * milliseconds(POLL))
        };
        let mut readings: Vec<Reading> = self.ledger.read(&self.link, self.pid, true).await?;
        for reading in &mut readings {
            let own = held.iter().filter(|((oid, mode), ms)| *oid == reading.oid && lasts(mode, **ms));
            reading.modes = own.map(|((_, mode), _)| mode.clone()).collect();
        }
        steps[at].ms = ms;
        self.ledger.note(steps, at, readings, !is_batched);
        Ok(())
    }

    /// For how long each relation was seen to be locked in each mode.
    async fn watch(&self, is_done: &AtomicBool) -> Result<BTreeMap<(u32, String), f64>> {
        let query = format!(
            "SELECT json_build_array(relation::int8, mode) FROM pg_locks WHERE pid = {} AND locktype = 'relation'",
            self.pid
        );
        let (mut held, mut last) = (BTreeMap::new(), Instant::now());
        while !is_done.load(Ordering::Relaxed) {
            let locks: Vec<(u32, String)> = self.watcher.column(&query).await?;
            let ms = milliseconds(std::mem::replace(&mut last, Instant::now()).elapsed());
            locks.into_iter().for_each(|lock| *held.entry(lock).or_default() += ms);
            tokio::time::sleep(POLL).await;
        }
        Ok(held)
    }

    /// Sends one statement, in a message that admits no second, and returns its time.
    async fn send(&self, sql: &str, input: Option<&str>) -> Result<f64> {
        let (client, started) = (self.link.turn().client(), Instant::now());
        let work = async {
            let Some(rows) = input else { return client.execute_typed(sql, &[]).await };
            let mut sink = std::pin::pin!(client.copy_in(sql).await?);
            sink.send(bytes::Bytes::copy_from_slice(rows.as_bytes())).await?;
            sink.finish().await
        };
        self.link.attend(async { work.await.map_err(failed) }).await?;
        Ok(milliseconds(started.elapsed()))
    }

    /// Becomes a private server's superuser, and returns the SQL that goes back.
    async fn raise(&self, is_needed: bool) -> Result<Option<String>> {
        const BACK: &str =
            "format('SET SESSION AUTHORIZATION %I; SET ROLE %L', session_user, current_setting('role'))";
        if !is_needed || !self.is_private() {
            return Ok(None);
        }
        let back = self.link.value(BACK).await?;
        self.link.run(&format!("RESET SESSION AUTHORIZATION; RESET ROLE; {IN_PLACE}")).await?;
        Ok(back)
    }

    async fn lower(&self, back: Option<String>) -> Result<()> {
        self.link.run(&back.unwrap_or_default()).await
    }
}
