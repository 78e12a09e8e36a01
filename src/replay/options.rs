//! What a caller can choose about a replay.

use std::time::Duration;

use afs_blackboard::Filter;
use afs_core::{Application, Progress};

use crate::bounds::LONGEST;

/// The options of [`replay`](crate::replay()).
#[derive(Clone, Debug)]
#[must_use]
pub struct ReplayOptions {
    pub(super) filter: Filter,
    pub(super) application: Application,
    pub(super) time_limit: Duration,
    pub(super) search_budget: Duration,
    pub(super) resume: bool,
    pub(super) progress: Progress,
}

impl Default for ReplayOptions {
    fn default() -> Self {
        Self {
            filter: Filter::new(),
            application: Application::default(),
            time_limit: Duration::from_secs(60),
            search_budget: Duration::from_secs(10),
            resume: false,
            progress: Progress::default(),
        }
    }
}

impl ReplayOptions {
    /// Which attempts to replay; by default all that are about the database's engine.
    pub fn filter(self, filter: Filter) -> Self {
        Self { filter, ..self }
    }

    /// The role and settings that the statements run under.
    pub fn application(self, application: Application) -> Self {
        Self { application, ..self }
    }

    /// When to give up on one attempt; 60 s by default. One run of a statement gets a quarter of it.
    pub fn time_limit(self, limit: Duration) -> Self {
        Self { time_limit: limit.clamp(Duration::from_millis(4), LONGEST), ..self }
    }

    /// How long the search for a counterexample to one rewrite may take before it is inconclusive; 10 s by default.
    pub fn search_budget(self, budget: Duration) -> Self {
        Self { search_budget: budget.min(LONGEST), ..self }
    }

    /// Passes over the attempts that were already replayed on this database and version. The result still has them.
    pub fn resume(self, resume: bool) -> Self {
        Self { resume, ..self }
    }

    /// Where progress goes.
    pub fn progress(self, progress: Progress) -> Self {
        Self { progress, ..self }
    }

    pub(super) fn call_timeout(&self) -> Duration {
        self.time_limit / 4
    }
}
