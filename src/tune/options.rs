//! What to tune, and what a caller can choose about the run.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use afs_core::{Application, Draft, Error, Kind, Objective, Progress, Proposer, Result, Stop};
use afs_llm::Squad;
use serde_json::Value;

use crate::{Memory, OptimizeOptions, StateDir, bounds};

/// An idea of the caller's.
#[derive(Clone)]
pub(super) struct Given {
    pub proposer: String,
    /// The id of the statement that it is for.
    pub statement: Option<String>,
    pub draft: Draft,
}

/// The options of [`tune`](crate::tune()).
#[derive(Clone)]
pub struct TuneOptions {
    pub(crate) application: Application,
    pub(super) params: BTreeMap<String, Vec<Vec<Option<String>>>>,
    pub(super) only_these_values: bool,
    pub(super) kinds: Vec<Kind>,
    pub(super) objective: Option<Objective>,
    pub(super) storage_budget: Option<u64>,
    pub(crate) time_budget: Duration,
    pub(super) statement_timeout: Option<Duration>,
    pub(super) top: Option<usize>,
    pub(super) given: Vec<Given>,
    pub(super) proposers: Vec<Arc<dyn Proposer>>,
    pub(super) squad: Squad,
    pub(super) max_forks: usize,
    pub(super) memory: Memory,
    pub(super) stop: Stop,
    pub(super) state: Option<StateDir>,
    pub(crate) progress: Progress,
}

impl Default for TuneOptions {
    fn default() -> Self {
        Self {
            application: Application::default(),
            params: BTreeMap::new(),
            only_these_values: false,
            kinds: OptimizeOptions::default().kinds,
            objective: None,
            storage_budget: None,
            time_budget: Duration::from_secs(600),
            statement_timeout: None,
            top: None,
            given: Vec::new(),
            proposers: Vec::new(),
            squad: Squad::default(),
            max_forks: 1,
            memory: Memory::default(),
            stop: Stop::default(),
            state: Some(StateDir::default()),
            progress: Progress::default(),
        }
    }
}

impl fmt::Debug for TuneOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut options = f.debug_struct("TuneOptions");
        options.field("kinds", &self.kinds).field("time_budget", &self.time_budget).finish_non_exhaustive()
    }
}

impl TuneOptions {
    /// A role and settings for every statement, over those that its source gives.
    #[must_use]
    pub fn application(mut self, application: Application) -> Self {
        self.application = application;
        self
    }

    /// Adds a set of values for the statement of this id, in place of logged or drawn ones.
    #[must_use]
    pub fn params(mut self, id: impl Into<String>, values: Vec<Option<String>>) -> Self {
        self.params.entry(id.into()).or_default().push(values);
        self
    }

    /// Like [`params`](Self::params), from a JSON object that gives each id a list of sets of values.
    pub fn params_json(mut self, json: &str) -> Result<Self> {
        let sets: BTreeMap<String, Vec<Vec<Value>>> = serde_json::from_str(json).map_err(|cause| {
            Error::input(format!("could not read the parameter values: {cause}"))
                .with_hint(r#"write them as {"ID": [[7, "open"], [9, null]]}"#)
        })?;
        let text = |value: Value| match value {
            Value::Null => None,
            Value::String(text) => Some(text),
            other => Some(other.to_string()),
        };
        for (id, values) in
            sets.into_iter().flat_map(|(id, sets)| sets.into_iter().map(move |set| (id.clone(), set)))
        {
            self = self.params(id, values.into_iter().map(text).collect());
        }
        Ok(self)
    }

    /// Judges advice on the workload's own values alone, and lets an index hold them. That is for statements that
    /// never run with others.
    #[must_use]
    pub fn only_these_values(mut self, only_these_values: bool) -> Self {
        self.only_these_values = only_these_values;
        self
    }

    /// The kinds of change to try; the light ones by default. Of the heavy ones, only [`Kind::StoredColumn`] is tried. Only
    /// [`Kind::DropIndex`] drops the indexes that are needless.
    #[must_use]
    pub fn kinds(mut self, kinds: impl IntoIterator<Item = Kind>) -> Self {
        self.kinds = kinds.into_iter().collect();
        self
    }

    /// Like [`kinds`](Self::kinds), from a list as [`OptimizeOptions::kinds_named`] takes it.
    pub fn kinds_named(self, names: &str) -> Result<Self> {
        Ok(self.kinds(OptimizeOptions::default().kinds_named(names)?.kinds))
    }

    /// By default the total time where calls are known, and else the geometric mean.
    #[must_use]
    pub fn objective(mut self, objective: Objective) -> Self {
        self.objective = Some(objective);
        self
    }

    /// The most bytes that the advice may take together.
    #[must_use]
    pub fn storage_budget(mut self, bytes: u64) -> Self {
        self.storage_budget = Some(bytes);
        self
    }

    /// How long the run may take; 10 minutes by default. The fork is always made and the advice always
    /// measured afresh, so a budget too short for those is overrun.
    #[must_use]
    pub fn time_budget(mut self, budget: Duration) -> Self {
        self.time_budget = bounds::budget(budget);
        self
    }

    /// When to cut off one run of a statement. By default that is 10 s, or a ninetieth of a long time budget,
    /// and less where many statements have to share a short one.
    #[must_use]
    pub fn statement_timeout(mut self, timeout: Duration) -> Self {
        self.statement_timeout = Some(bounds::timeout(timeout));
        self
    }

    /// Measures only this many statements, the costliest. By default that is all in SQL files, and 200 others.
    #[must_use]
    pub fn top(mut self, statements: usize) -> Self {
        self.top = Some(statements.max(1));
        self
    }

    /// Adds an idea of the caller's, shown under the name `proposer`: indexes, a rewrite or settings. `statement` is the id
    /// of the one that it is for. With none, its indexes join the candidates and its settings are tried on each statement.
    #[must_use]
    pub fn proposal(mut self, proposer: impl Into<String>, statement: Option<&str>, draft: Draft) -> Self {
        self.given.push(Given { proposer: proposer.into(), statement: statement.map(str::to_owned), draft });
        self
    }

    /// Like [`proposal`](Self::proposal), from a JSON object with `statement`, `setup`, `query` and `settings`.
    pub fn proposal_json(self, proposer: impl Into<String>, json: &str) -> Result<Self> {
        let proposer = proposer.into();
        let (statement, draft) =
            Draft::with_statement_from_json(json).map_err(|error| error.context(&proposer))?;
        Ok(self.proposal(proposer, statement.as_deref(), draft))
    }

    /// Adds a source of ideas, which is asked about the statements that are still slow halfway through the search.
    #[must_use]
    pub fn proposer(mut self, proposer: Arc<dyn Proposer>) -> Self {
        self.proposers.push(proposer);
        self
    }

    /// Language models that are asked in the same way, under one cap on their tokens. Time spent waiting for them is not
    /// counted against the time budget.
    #[must_use]
    pub fn squad(mut self, squad: Squad) -> Self {
        self.squad = squad;
        self
    }

    /// Spreads the trials of rewrites and settings over this many forks, where each has a machine of its own.
    #[must_use]
    pub fn max_forks(mut self, forks: usize) -> Self {
        self.max_forks = forks.max(1);
        self
    }

    /// Where the search's start comes from and its trials go; by default the blackboard in the state folder.
    #[must_use]
    pub fn memory(mut self, memory: Memory) -> Self {
        self.memory = memory;
        self
    }

    /// A way to end the search early. The best set so far is then checked and returned.
    #[must_use]
    pub fn stop(mut self, stop: Stop) -> Self {
        self.stop = stop;
        self
    }

    /// Where the result is saved; `None` writes nothing.
    #[must_use]
    pub fn state_dir(mut self, state: impl Into<Option<StateDir>>) -> Self {
        self.state = state.into();
        self
    }

    /// Where progress goes.
    #[must_use]
    pub fn progress(mut self, progress: Progress) -> Self {
        self.progress = progress;
        self
    }

    /// The time limit of a call, where it would be fair to spend `share` on it.
    pub(super) fn call_timeout(&self, share: Duration) -> Duration {
        let longest = (self.time_budget / 90).max(Duration::from_secs(10)).min(self.time_budget / 8);
        self.statement_timeout.unwrap_or(share.min(longest).max(Duration::from_secs(1)))
    }
}
