//! A session's connection, with the savepoints that DuckDB lacks.
//!
//! The statements of each level are kept. To take back an inner level, or to go on after an error, the whole
//! transaction is rolled back, and the remaining levels are run again when something next needs them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use afs_core::{Error, ErrorKind, Result, Settings};

use super::call::Signature;
use super::worker::Watch;
use crate::ffi::Connection;
use crate::instance::{Instance, run};
use crate::quoting::{literal, quoted};
use crate::text::Tokens;

/// Settings with these in their names reach files, the network or extensions, or change what AFS reads.
const OUTSIDE: &[&str] = &[
    "access",
    "allow",
    "director",
    "error",
    "explain",
    "extension",
    "file_search",
    "http",
    "lock_conf",
    "log",
    "profil",
    "progress",
    "secret",
];

#[derive(Default)]
struct Level {
    done: Vec<String>,
    failed: bool,
    /// From here on, the session is on the empty twin.
    emptied: bool,
}

pub(crate) struct Link {
    pub(crate) instance: Arc<Instance>,
    pub(super) watch: Watch,
    pub(super) signatures: HashMap<String, Signature>,
    /// The application's.
    pub(super) settings: Settings,
    own: Arc<Connection>,
    twin: Option<Arc<Connection>>,
    levels: Vec<Level>,
    /// Whether a transaction is open, and holds all that the levels did.
    open: bool,
}

impl Link {
    pub(super) fn new(instance: Arc<Instance>, watch: Watch) -> Result<Self> {
        let own = Arc::new(instance.connect()?);
        let (signatures, settings) = Default::default();
        Ok(Self { instance, watch, signatures, settings, own, twin: None, levels: Vec::new(), open: false })
    }

    fn emptied_at(&self) -> Option<usize> {
        self.levels.iter().rposition(|level| level.emptied)
    }

    fn connection(&self) -> Arc<Connection> {
        Arc::clone(self.twin.as_ref().filter(|_| self.emptied_at().is_some()).unwrap_or(&self.own))
    }

    fn abandon(&mut self) {
        if std::mem::take(&mut self.open)
            && let Err(error) = run(&self.connection(), "ROLLBACK")
        {
            tracing::debug!(%error, "the transaction had already ended");
        }
    }

    /// Opens the transaction, if it is not open.
    fn resume(&mut self) -> Result<Arc<Connection>> {
        if self.levels.last().is_some_and(|level| level.failed) {
            return Err(Error::new(
                ErrorKind::Database,
                "the transaction has failed, and must be rolled back",
            )
            .with_sqlstate("25P02"));
        }
        let connection = self.connection();
        if !self.open {
            run(&connection, "BEGIN")?;
            self.open = true;
            let mut done = self.levels[self.emptied_at().unwrap_or(0)..].iter().flat_map(|level| &level.done);
            let again = |connection: &Connection| done.try_for_each(|sql| run(connection, sql).map(drop));
            self.watch.over(&connection, Duration::MAX, &[], again).inspect_err(|_| self.abandon())?;
        }
        Ok(connection)
    }

    pub(super) fn begin(&mut self) {
        self.levels.push(Level::default());
    }

    pub(super) fn rollback(&mut self) {
        let is_idle = |level: &Level| level.done.is_empty() && !level.emptied;
        if self.levels.len() < 2 || !self.levels.last().is_some_and(is_idle) {
            self.abandon();
        }
        self.levels.pop();
    }

    pub(super) fn commit(&mut self) -> Result<()> {
        if self.levels.last().is_some_and(|level| level.emptied) {
            return Err(Error::unsupported("committing emptied tables"));
        }
        let connection = self.resume()?;
        let done = self.levels.pop().unwrap_or_default().done;
        if let Some(outer) = self.levels.last_mut() {
            outer.done.extend(done);
            return Ok(());
        }
        self.open = false;
        run(&connection, "COMMIT")?;
        if !done.is_empty() {
            self.twin = None;
            // Only then are new rows stored as the source would store them, compressed and with a size.
            if let Err(error) = self.watch.over(&connection, Duration::MAX, &[], |it| run(it, "CHECKPOINT")) {
                tracing::debug!(%error, "no checkpoint");
            }
        }
        Ok(())
    }

    /// Moves to the empty twin, until this level is rolled back.
    pub(super) fn empty(&mut self) -> Result<()> {
        self.abandon();
        if self.twin.is_none() {
            self.twin = Some(Arc::new(self.instance.empty_twin()?));
        }
        let level =
            self.levels.last_mut().ok_or_else(|| Error::refused("emptying tables needs a transaction"))?;
        *level = Level { emptied: true, ..Level::default() };
        Ok(())
    }

    pub(super) fn execute(&mut self, script: &str, limit: Duration) -> Result<()> {
        if self.levels.is_empty() {
            self.begin();
            return self.execute(script, limit).and_then(|()| self.commit()).inspect_err(|_| self.rollback());
        }
        let outcome = afs_sql::split(script).and_then(|statements| {
            statements.iter().try_for_each(|sql| Tokens::of(sql)?.allow_setup())?;
            let connection = self.resume()?;
            let all = |it: &Connection| statements.iter().try_for_each(|sql| run(it, sql).map(drop));
            self.watch.over(&connection, limit, &[], all).map(|()| statements)
        });
        if outcome.is_err() {
            self.abandon();
        }
        let Some(level) = self.levels.last_mut() else { return outcome.map(drop) };
        level.failed |= outcome.is_err();
        level.done.extend(outcome?.into_iter().map(str::to_owned));
        Ok(())
    }

    /// Does work under the application's settings and these. Whatever it `writes` is taken back.
    pub(crate) fn visit<T>(
        &mut self,
        settings: &Settings,
        limit: Duration,
        writes: bool,
        work: impl FnOnce(&Connection) -> Result<T>,
    ) -> Result<T> {
        let (connection, on_twin) = (self.resume()?, self.emptied_at().is_some());
        let mut all = self.settings.clone();
        all.extend(settings.clone());
        // Starting threads takes longer than any statement on the twin.
        all.retain(|name, _| !(on_twin && name.ends_with("threads")));
        // Many settings are the whole instance's, and no rollback restores any.
        let restore = |name: &str| match name {
            "search_path" | "schema" => format!("USE {}.main", quoted(&self.instance.info.name)),
            name => format!("RESET {}", quoted(name)),
        };
        let mut restoring = Vec::new();
        let outcome = all
            .iter()
            .try_for_each(|(name, value)| {
                set(&connection, name, value).map(|()| restoring.push(restore(name)))
            })
            .and_then(|()| self.watch.over(&connection, limit, &restoring, work));
        if writes || outcome.is_err() || self.levels.is_empty() {
            self.abandon();
        }
        restoring.iter().try_for_each(|sql| run(&connection, sql).map(drop))?;
        outcome
    }
}

fn set(connection: &Connection, name: &str, value: &str) -> Result<()> {
    if OUTSIDE.iter().any(|part| name.to_lowercase().contains(part)) {
        return Err(Error::refused(format!(
            "the setting {name} is not allowed: it can act outside the database"
        )));
    }
    let outcome = run(connection, &format!("SET {} = {}", quoted(name), literal(value)));
    let bad = |error: Error| Error::input(format!("could not set {name}: {}", error.message()));
    outcome.map(drop).map_err(|error| bad(error).with_sqlstate("42704"))
}
