//! The executor: one session on one database.
//!
//! A session on a source or on a borrowed clone does everything inside a transaction, with `SET LOCAL`, and leaves
//! no prepared statement behind. So it works through a pooler that hands each transaction to another server
//! connection.

mod application;
mod call;
mod describe;
pub(crate) mod give_way;
mod link;
mod policy;
mod rehearsal;
mod server;

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use afs_core::{
    Application, Call, Catalog, DatabaseInfo, Description, Error, ErrorKind, Object, Plan, QueryExecutor,
    Reach, Result, RowSink, Rows, Sandbox, Settings, TableName, Timing, async_trait,
};

pub(crate) use self::application::RESERVED;
use self::application::{Persona, assignments};
pub(crate) use self::call::Signature;
use self::describe::DriverStatements;
use self::give_way::{Mark, Retries, gave_way};
pub(crate) use self::link::{Link, Turn};
pub(crate) use self::policy::{ForkPolicy, Ledger};
pub(crate) use self::server::Server;
use crate::sandbox::PostgresSandbox;
use crate::{Postgres, catalog, reach};

/// The time limit of AFS's own questions to the catalog.
pub(crate) const CATALOG_LIMIT: Duration = Duration::from_secs(60);
/// How long past the server's own time limit to wait for its word.
const GRACE: Duration = Duration::from_secs(5);

pub(crate) struct Session {
    source: Postgres,
    link: Link,
    server: Server,
    persona: Persona,
    /// What the login starts with, beyond what the server gives it.
    settings: Settings,
    /// Taken by each transaction, on a source and on a borrowed clone.
    mark: Option<Mark>,
    driver_statements: Mutex<DriverStatements>,
    /// How many `begin`s are open.
    depth: AtomicUsize,
    /// The texts that the server has confirmed to be one statement, under the settings that it read them with.
    signatures: Mutex<HashMap<(String, Settings), Signature>>,
}

/// Whom a piece of work runs as.
#[derive(Clone, Copy)]
pub(crate) enum Acting<'a> {
    Login,
    /// The application, with these settings on top.
    Application(&'a Settings),
}

/// Work inside a savepoint that is always rolled back.
pub(crate) struct Scope {
    turn: Turn,
    entry: String,
    nested: bool,
    limit: Duration,
    /// How many statements it has prepared.
    prepared: AtomicUsize,
}

impl std::ops::Deref for Scope {
    type Target = Turn;

    fn deref(&self) -> &Turn {
        &self.turn
    }
}

impl Scope {
    /// Does `work`, which has up to `statements` statements that may each take the whole time limit.
    pub async fn run<T>(&self, statements: u32, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.leave_with("");
        let work = async {
            self.turn.batch(&self.entry).await?;
            work.await
        };
        self.turn.run(self.limit.saturating_mul(statements).saturating_add(GRACE), work).await
    }

    /// Sets SQL to run between the rollback and the end of the transaction, for what a rollback leaves.
    fn leave_with(&self, sql: &str) {
        self.turn.finally(match (self.nested, sql) {
            (true, _) => vec![format!("ROLLBACK TO afs_call; RELEASE afs_call; {sql}")],
            (false, "") => vec!["ROLLBACK".into()],
            (false, _) => vec![format!("ROLLBACK TO afs_call; {sql}"), "ROLLBACK".into()],
        });
    }
}

fn set_time_limit(limit: Duration) -> String {
    format!("SET LOCAL statement_timeout = {};", timeout_ms(limit))
}

fn timeout_ms(limit: Duration) -> u128 {
    // Zero would mean no limit at all.
    limit.as_micros().div_ceil(1000).clamp(1, i32::MAX as u128)
}

/// A statement that makes these calls and returns no row.
fn perform(calls: impl Iterator<Item = String>) -> String {
    let calls: Vec<_> = calls.map(|call| call + "::text").collect();
    if calls.is_empty() {
        return String::new();
    }
    format!("SELECT WHERE pg_catalog.cardinality(ARRAY[{}]) = 0;", calls.join(", "))
}

/// Notes whether any row has passed, after which a statement cannot start again.
struct Tracked<'a> {
    sink: &'a mut dyn RowSink,
    has_rows: bool,
}

impl RowSink for Tracked<'_> {
    fn row(&mut self, result: usize, values: &[Option<&str>]) -> Result<()> {
        self.has_rows = true;
        self.sink.row(result, values)
    }
}

impl Session {
    pub async fn open(source: &Postgres, application: &Application) -> Result<Self> {
        let (link, server) = source.link().await?;
        let ForkPolicy { settings, ledger, .. } = source.policy();
        let mut session = Self {
            source: source.clone(),
            settings: source.client_settings().clone().into_iter().chain(settings.clone()).collect(),
            mark: if source.is_writable() { ledger.as_ref().map(|it| it.mark) } else { Some(Mark::new()) },
            driver_statements: Mutex::default(),
            link,
            server,
            persona: Persona::default(),
            depth: 0.into(),
            signatures: Mutex::default(),
        };
        if *application != Application::default() || !session.settings.is_empty() {
            session.persona = session.try_persona(application).await?;
        }
        Ok(session)
    }

    /// A role or a setting that will not work is reported once, and not as the fault of each statement.
    async fn try_persona(&self, application: &Application) -> Result<Persona> {
        let scope = self.scope(Acting::Login, CATALOG_LIMIT).await?;
        let attempt = scope.run(1, async {
            let persona = Persona::load(&scope, application, self.source.client_settings()).await?;
            scope.batch(&persona.sql(&Settings::new())).await?;
            Ok(persona)
        });
        attempt.await.map_err(|error| {
            let error = error.context("could not act as the application");
            match (error.sqlstate(), &application.role) {
                (Some("42501"), Some(role)) if error.message().contains("set role") => {
                    let (role, login) =
                        (afs_core::quote_ident(role), afs_core::quote_ident(self.source.user()));
                    error.with_hint(format!("log in as that role, or run GRANT {role} TO {login}"))
                }
                (Some("22023" | "42704" | "42602" | "55P02"), _) if error.hint().is_none() => error
                    .with_kind(ErrorKind::Input)
                    .with_hint("check the role's name, each setting, PGTZ and PGDATESTYLE"),
                (Some("22023"), _) => error.with_kind(ErrorKind::Input),
                _ => error,
            }
        })
    }

    fn depth(&self) -> usize {
        self.depth.load(Ordering::Relaxed)
    }

    fn start_transaction(&self) -> String {
        let mut sql = String::from(if self.source.is_writable() { "BEGIN;" } else { "BEGIN READ ONLY;" });
        if self.server.linux {
            // A statement then ends even if AFS is killed before it can cancel.
            sql += "SET LOCAL client_connection_check_interval = 1000;";
        }
        sql + &self.preamble()
    }

    /// What each transaction starts with.
    fn preamble(&self) -> String {
        let calls = self.mark.map(Mark::take).into_iter().chain(assignments(&self.settings, true));
        self.link.untracked().to_owned() + &perform(calls)
    }

    /// For a limit that varies. `pg_stat_statements` would keep an entry for each `SET`, and keeps one for all calls.
    fn time_limit(&self, limit: Duration) -> String {
        let call = format!("pg_catalog.set_config('statement_timeout', '{}', true)", timeout_ms(limit));
        if self.server.is_tracked { perform([call].into_iter()) } else { set_time_limit(limit) }
    }

    /// `None` where a read of the source was cut short because somebody waited for it.
    async fn attempt<T>(&self, work: impl Future<Output = Result<T>>) -> Option<Result<T>> {
        match self.mark.filter(|_| !self.source.is_writable() && self.depth() == 0) {
            Some(mark) => mark.unless_awaited(&self.source, work).await,
            None => Some(work.await),
        }
    }

    /// Starts `work` again each time that it has given way.
    async fn giving_way<T, F: Future<Output = Result<T>>>(&self, work: impl Fn() -> F) -> Result<T> {
        let mut retries = Retries::new();
        loop {
            match self.attempt(Box::pin(work())).await {
                Some(outcome) => return outcome,
                None => retries.pause().await?,
            }
        }
    }

    /// Refuses SQL that could leave the fork by a way that is still open.
    async fn check_script(&self, sql: &str) -> Result<()> {
        let guard = &self.source.policy().guard;
        if guard.has_passed(sql) {
            return Ok(());
        }
        let scope = self.scope(Acting::Login, CATALOG_LIMIT).await?;
        scope.run(1, guard.check_script(&scope, sql)).await
    }

    pub async fn scope(&self, acting: Acting<'_>, limit: Duration) -> Result<Scope> {
        let turn = self.link.turn().await?;
        let nested = self.depth() > 0;
        let start = if nested { String::new() } else { self.start_transaction() };
        let settings = match acting {
            // Compiling a question to the catalog takes far longer than answering it.
            Acting::Login => "SET LOCAL jit = off;".to_owned(),
            Acting::Application(settings) => self.persona.sql(settings),
        };
        let entry = format!("{start} SAVEPOINT afs_call; {} {settings}", self.time_limit(limit));
        Ok(Scope { turn, entry, nested, limit, prepared: 0.into() })
    }

    /// Runs AFS's own SQL as the login role.
    async fn own(&self, sql: &str, limit: Duration) -> Result<Rows> {
        self.check_script(sql).await?;
        if let Some(ledger) = &self.source.policy().ledger {
            ledger.names().extend(reach::names_in_ddl(sql));
        }
        let turn = self.link.turn().await?;
        if self.source.is_writable() {
            self.link.retire();
            if self.depth() == 0 {
                return turn.run(limit, self.outside_transaction(&turn, sql)).await;
            }
        }
        let nested = self.depth() > 0;
        let start = if nested { String::new() } else { self.start_transaction() };
        let work = async {
            if !nested {
                turn.finally(vec!["ROLLBACK".into()]);
            }
            turn.batch(&(start + &self.time_limit(limit))).await?;
            let rows = turn.rows(sql).await?;
            if nested && limit < CATALOG_LIMIT {
                // Or a short limit would also strike the statements that manage the transaction.
                turn.finally(vec![set_time_limit(CATALOG_LIMIT)]);
            }
            Ok(rows)
        };
        turn.run(limit.saturating_add(GRACE), work).await
    }

    /// With no `BEGIN`, for `CREATE INDEX CONCURRENTLY` and its like. The server makes several statements one
    /// unit by itself.
    async fn outside_transaction(&self, turn: &Turn, sql: &str) -> Result<Rows> {
        if self.source.policy().ledger.is_some() {
            return match turn.rows(&(self.preamble() + sql)).await {
                // It has to stand alone.
                Err(error) if error.sqlstate() == Some("25001") => turn.rows(sql).await,
                outcome => outcome,
            };
        }
        if !self.settings.is_empty() {
            turn.batch(&perform(assignments(&self.settings, false))).await?;
        }
        turn.rows(sql).await
    }

    /// The SQL that takes back the `begin` that brought the depth to `level`.
    fn take_back(level: usize) -> String {
        if level == 1 { "ROLLBACK".into() } else { format!("ROLLBACK TO afs_{level}; RELEASE afs_{level}") }
    }

    fn open_level(&self) -> Result<usize> {
        Some(self.depth()).filter(|depth| *depth > 0).ok_or_else(|| Error::input("no transaction is open"))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if self.depth() > 0 {
            self.link.retire();
        }
    }
}

#[async_trait]
impl QueryExecutor for Session {
    fn database(&self) -> &DatabaseInfo {
        &self.server.info
    }

    async fn execute(&self, sql: &str, timeout: Duration) -> Result<()> {
        self.query(sql, timeout).await.map(drop)
    }

    async fn query(&self, sql: &str, timeout: Duration) -> Result<Rows> {
        self.giving_way(|| self.own(sql, timeout)).await
    }

    async fn begin(&self) -> Result<()> {
        let turn = self.link.turn().await?;
        let level = self.depth() + 1;
        let mut sql = if level == 1 { self.start_transaction() } else { format!("SAVEPOINT afs_{level};") };
        if level == 1 && self.source.is_writable() {
            // A trial's transaction sits idle while its control is timed in another session.
            sql += "SET LOCAL idle_in_transaction_session_timeout = 0;";
            if self.server.version >= 170_000 {
                sql += "SET LOCAL transaction_timeout = 0;";
            }
        }
        turn.finally(vec![Self::take_back(level)]);
        let work = async {
            turn.batch(&sql).await?;
            turn.finally(Vec::new());
            self.depth.store(level, Ordering::Relaxed);
            Ok(())
        };
        turn.run(CATALOG_LIMIT, work).await
    }

    async fn rollback(&self) -> Result<()> {
        let turn = self.link.turn().await?;
        let level = self.open_level()?;
        self.depth.store(level - 1, Ordering::Relaxed);
        turn.finally(vec![Self::take_back(level)]);
        turn.run(CATALOG_LIMIT, async { Ok(()) }).await
    }

    async fn commit(&self) -> Result<()> {
        let turn = self.link.turn().await?;
        let level = self.open_level()?;
        let work = async {
            if level > 1 {
                turn.batch(&format!("RELEASE afs_{level}")).await?;
            } else {
                // COMMIT would roll a failed transaction back and report success. This fails instead, and
                // like a deferred check that fails, it leaves the transaction for `rollback` to end.
                turn.batch("SET LOCAL statement_timeout = 0; SET CONSTRAINTS ALL IMMEDIATE; COMMIT").await?;
            }
            self.depth.store(level - 1, Ordering::Relaxed);
            Ok(())
        };
        turn.run(Duration::MAX, work).await
    }

    async fn describe(&self, call: &Call) -> Result<Description> {
        self.giving_way(|| describe::describe(self, call)).await
    }

    async fn reach(&self, call: &Call) -> Result<Reach> {
        self.giving_way(|| reach::reach(self, call)).await
    }

    async fn explain(&self, call: &Call) -> Result<Plan> {
        self.giving_way(|| call::plan(self, call, false)).await
    }

    async fn analyze(&self, call: &Call) -> Result<Plan> {
        self.giving_way(|| call::plan(self, call, true)).await
    }

    async fn footprint(&self, call: &Call) -> Result<afs_core::Footprint> {
        self.giving_way(|| call::footprint(self, call)).await
    }

    async fn time(&self, call: &Call) -> Result<Timing> {
        self.giving_way(|| call::time(self, call)).await
    }

    async fn answer(&self, call: &Call, afterwards: &[String], sink: &mut dyn RowSink) -> Result<u64> {
        for sql in afterwards {
            self.check_script(sql).await?;
        }
        let (mut sink, mut retries) = (Tracked { sink, has_rows: false }, Retries::new());
        loop {
            match self.attempt(call::answer(self, call, afterwards, &mut sink)).await {
                Some(outcome) => return outcome,
                None if sink.has_rows => return Err(gave_way()),
                None => retries.pause().await?,
            }
        }
    }

    async fn catalog(&self, tables: Option<&[TableName]>) -> Result<Catalog> {
        self.giving_way(|| catalog::catalog(self, tables)).await
    }

    async fn inventory(&self) -> Result<Vec<Object>> {
        self.giving_way(|| catalog::inventory(self, None)).await
    }

    async fn inventory_of(&self, relations: &[TableName]) -> Result<Vec<Object>> {
        self.giving_way(|| catalog::inventory(self, Some(relations))).await
    }

    fn sandbox(&self) -> Result<&dyn Sandbox> {
        Ok(&PostgresSandbox)
    }

    async fn empty(&self, relations: &[TableName], timeout: Duration) -> Result<()> {
        // The sandbox puts this together on the server, where the guard cannot read it.
        let names: Vec<_> = relations.iter().map(TableName::to_string).collect();
        self.check_script(&format!("TRUNCATE {}", names.join(", "))).await?;
        self.execute(&PostgresSandbox.empty(relations).join(";"), timeout).await
    }

    async fn rehearse(
        &self,
        calls: &[Call],
        afterwards: &[String],
        scenes: &[afs_core::Scene],
        sink: &mut dyn RowSink,
    ) -> Result<Vec<Result<Vec<u64>>>> {
        rehearsal::rehearse(self, calls, afterwards, scenes, sink).await
    }
}
