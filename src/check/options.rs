//! What to check, and what a caller can choose about the run.

use std::collections::BTreeSet;
use std::time::Duration;

use afs_core::check::Step;
use afs_core::{Application, Error, Progress, Result, Settings};

use crate::{Memory, StateDir, Target, Workload, bounds};

/// The change, and the other options of [`check`](crate::check()).
#[derive(Clone, Debug)]
pub struct CheckOptions {
    pub(super) migrations: Vec<(String, String)>,
    single_transaction: bool,
    pub(super) settings: Settings,
    pub(super) against: Option<Target>,
    pub(super) upgrade: Option<String>,
    pub(super) workload: Workload,
    pub(super) application: Application,
    pub(super) allow_blocking: bool,
    pub(super) accepted: BTreeSet<String>,
    pub(super) time_budget: Duration,
    pub(super) statement_timeout: Duration,
    pub(super) state: Option<StateDir>,
    pub(super) memory: Memory,
    pub(super) progress: Progress,
}

impl Default for CheckOptions {
    fn default() -> Self {
        Self {
            migrations: Vec::new(),
            single_transaction: false,
            settings: Settings::new(),
            against: None,
            upgrade: None,
            workload: Workload::default(),
            application: Application::default(),
            allow_blocking: false,
            accepted: BTreeSet::new(),
            time_budget: Duration::from_secs(600),
            statement_timeout: Duration::from_secs(10),
            state: Some(StateDir::default()),
            memory: Memory::default(),
            progress: Progress::default(),
        }
    }
}

impl CheckOptions {
    /// Adds SQL to run after what was added before, as if from a file of this name.
    #[must_use]
    pub fn migration(mut self, name: impl Into<String>, sql: impl Into<String>) -> Self {
        self.migrations.push((name.into(), sql.into()));
        self
    }

    /// Runs each migration in a transaction, as Prisma, Flyway, goose and dbmate do.
    #[must_use]
    pub fn single_transaction(mut self, single_transaction: bool) -> Self {
        self.single_transaction = single_transaction;
        self
    }

    /// Adds a setting to compare with today's.
    #[must_use]
    pub fn with(mut self, name: &str, value: impl Into<String>) -> Self {
        self.settings.insert(name.trim().to_lowercase(), value.into());
        self
    }

    /// Compares with a fork of another database, which holds the same rows.
    #[must_use]
    pub fn against(mut self, other: Target) -> Self {
        self.against = Some(other);
        self
    }

    /// Compares with a copy in a newer PostgreSQL on this machine: its major version, or the folder of its programs.
    #[must_use]
    pub fn upgrade_to(mut self, version: impl Into<String>) -> Self {
        self.upgrade = Some(version.into());
        self
    }

    /// The application's statements; by default those in `pg_stat_statements`.
    #[must_use]
    pub fn workload(mut self, workload: Workload) -> Self {
        self.workload = workload;
        self
    }

    /// A role and settings for every statement, over those that its source gives.
    #[must_use]
    pub fn application(mut self, application: Application) -> Self {
        self.application = application;
        self
    }

    /// Lets steps block, as they may in a maintenance window.
    #[must_use]
    pub fn allow_blocking(mut self, allow_blocking: bool) -> Self {
        self.allow_blocking = allow_blocking;
        self
    }

    /// Says that the statement of this id is meant to change, so that it does not count toward the verdict.
    #[must_use]
    pub fn accept(mut self, id: impl Into<String>) -> Self {
        self.accepted.insert(id.into());
        self
    }

    /// How long the workload may be measured for; 10 minutes by default. Forks and migrations take what they take.
    #[must_use]
    pub fn time_budget(mut self, budget: Duration) -> Self {
        self.time_budget = bounds::budget(budget);
        self
    }

    /// When to cut off one run of a statement of the workload; 10 s by default.
    #[must_use]
    pub fn statement_timeout(mut self, timeout: Duration) -> Self {
        self.statement_timeout = bounds::timeout(timeout);
        self
    }

    /// Where the result is saved; `None` writes nothing.
    #[must_use]
    pub fn state_dir(mut self, state: impl Into<Option<StateDir>>) -> Self {
        self.state = state.into();
        self
    }

    /// Where findings go; by default the blackboard in the state folder.
    #[must_use]
    pub fn memory(mut self, memory: Memory) -> Self {
        self.memory = memory;
        self
    }

    /// Where progress goes.
    #[must_use]
    pub fn progress(mut self, progress: Progress) -> Self {
        self.progress = progress;
        self
    }

    /// Fails where there is nothing to check, or too much.
    pub(super) fn steps(&self) -> Result<Vec<Step>> {
        if self.against.is_some() && self.upgrade.is_some() {
            return Err(
                Error::input("--against and --upgrade-to each name the other side").with_hint("give one")
            );
        } else if self.migrations.is_empty() && self.settings.is_empty() && !self.moves() {
            return Err(Error::input("there is no change to check").with_hint(
                "give a migration's SQL, --with NAME=VALUE, --against URL or --upgrade-to VERSION",
            ));
        }
        let mut steps = Vec::new();
        for (name, sql) in &self.migrations {
            let own = afs_sql::migration::read_steps(name, sql)?;
            let around = |beside: Option<&Step>, sql: &str| {
                let mut step = beside.filter(|_| self.single_transaction)?.clone();
                (step.sql, step.input) = (sql.to_owned(), None);
                Some(step)
            };
            let (begin, commit) = (around(own.first(), "BEGIN"), around(own.last(), "COMMIT"));
            steps.extend(begin.into_iter().chain(own).chain(commit));
        }
        Ok(steps)
    }

    /// Whether the other side is another server.
    pub(super) fn moves(&self) -> bool {
        self.against.is_some() || self.upgrade.is_some()
    }
}
