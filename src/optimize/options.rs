//! What a caller can choose about one run.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use afs_consensus::Policy;
use afs_core::{Application, Draft, Kind, Progress, Proposer, Result};
use afs_llm::Squad;

use crate::{Memory, StateDir, Workload, bounds};

/// The options of [`optimize`](crate::optimize()).
#[derive(Clone)]
pub struct OptimizeOptions {
    pub(crate) application: Application,
    pub(crate) params: Vec<Option<String>>,
    pub(crate) only_these_values: bool,
    pub(crate) workload: Workload,
    pub(crate) kinds: Vec<Kind>,
    pub(crate) drafts: Vec<(String, Draft)>,
    pub(crate) proposers: Vec<Arc<dyn Proposer>>,
    pub(crate) squad: Squad,
    pub(crate) show_prompt: bool,
    pub(crate) policy: Policy,
    pub(crate) time_budget: Duration,
    statement_timeout: Option<Duration>,
    pub(crate) estimate_only: bool,
    pub(crate) max_forks: usize,
    pub(crate) state: Option<StateDir>,
    pub(crate) memory: Memory,
    pub(crate) progress: Progress,
}

impl Default for OptimizeOptions {
    fn default() -> Self {
        Self {
            application: Application::default(),
            params: Vec::new(),
            only_these_values: false,
            workload: Workload::default(),
            kinds: Kind::ALL.iter().copied().filter(|kind| !kind.is_heavy()).collect(),
            drafts: Vec::new(),
            proposers: Vec::new(),
            squad: Squad::default(),
            show_prompt: false,
            policy: Policy::default(),
            time_budget: Duration::from_secs(60),
            statement_timeout: None,
            estimate_only: false,
            max_forks: 1,
            state: Some(StateDir::default()),
            memory: Memory::default(),
            progress: Progress::default(),
        }
    }
}

impl fmt::Debug for OptimizeOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut options = f.debug_struct("OptimizeOptions");
        options.field("kinds", &self.kinds).field("time_budget", &self.time_budget).finish_non_exhaustive()
    }
}

impl OptimizeOptions {
    /// The role and settings that the statement runs under.
    #[must_use]
    pub fn application(mut self, application: Application) -> Self {
        self.application = application;
        self
    }

    /// The values of `$1`, `$2` and so on, as text; `None` is NULL.
    #[must_use]
    pub fn params(mut self, params: Vec<Option<String>>) -> Self {
        self.params = params;
        self
    }

    /// Judges advice on the statement's own values alone, and lets an index hold them. That is for a statement that
    /// never runs with others.
    #[must_use]
    pub fn only_these_values(mut self, only_these_values: bool) -> Self {
        self.only_these_values = only_these_values;
        self
    }

    /// The application's other statements, which the winner must not harm; by default those in `pg_stat_statements`.
    #[must_use]
    pub fn workload(mut self, workload: Workload) -> Self {
        self.workload = workload;
        self
    }

    /// The kinds that the built-in proposers try; the light ones by default.
    #[must_use]
    pub fn kinds(mut self, kinds: impl IntoIterator<Item = Kind>) -> Self {
        self.kinds = kinds.into_iter().collect();
        self
    }

    /// Like [`kinds`](Self::kinds), from a list such as `index,settings`, `light`, `all` or `none`. There
    /// `index` means all three index kinds.
    pub fn kinds_named(self, names: &str) -> Result<Self> {
        let mut kinds = Vec::new();
        for name in names.split(',') {
            let all = Kind::ALL.iter().copied();
            match name.trim().to_lowercase().as_str() {
                "none" => {}
                "all" => kinds.extend(all),
                "light" => kinds.extend(all.filter(|kind| !kind.is_heavy())),
                "index" => kinds.extend(all.filter(|kind| kind.is_index())),
                name => kinds.push(name.parse::<Kind>().map_err(|error| {
                    let hint = format!("{}, or light, all or none", error.hint().unwrap_or_default());
                    error.with_hint(hint)
                })?),
            }
        }
        Ok(self.kinds(kinds))
    }

    /// Adds an idea of the caller's, shown under the name `proposer`. It is tried first, and always checked.
    #[must_use]
    pub fn proposal(mut self, proposer: impl Into<String>, draft: Draft) -> Self {
        self.drafts.push((proposer.into(), draft));
        self
    }

    /// Like [`proposal`](Self::proposal), from a JSON object with `setup`, `query` and `settings`.
    pub fn proposal_json(self, proposer: impl Into<String>, json: &str) -> Result<Self> {
        let proposer = proposer.into();
        let draft = Draft::from_json(json).map_err(|error| error.context(&proposer))?;
        Ok(self.proposal(proposer, draft))
    }

    /// Adds a source of ideas to the built-in ones.
    #[must_use]
    pub fn proposer(mut self, proposer: Arc<dyn Proposer>) -> Self {
        self.proposers.push(proposer);
        self
    }

    /// Language models that propose beside the rules. Time spent waiting for them is not counted against the
    /// time budget.
    #[must_use]
    pub fn squad(mut self, squad: Squad) -> Self {
        self.squad = squad;
        self
    }

    /// Tries nothing and asks no model: the result holds the `prompts` that the first round would send.
    #[must_use]
    pub fn show_prompt(mut self, show_prompt: bool) -> Self {
        self.show_prompt = show_prompt;
        self
    }

    /// The scorer, weights and storage budget.
    #[must_use]
    pub fn policy(mut self, policy: Policy) -> Self {
        self.policy = policy;
        self
    }

    /// How long the run may take; 60 s by default. The fork is always made, the first proposal tried and the
    /// first leader checked, so a budget too short for those is overrun.
    #[must_use]
    pub fn time_budget(mut self, budget: Duration) -> Self {
        self.time_budget = bounds::budget(budget);
        self
    }

    /// When to cut off one run of the statement; by default a quarter of the time budget, and at least 2 s.
    #[must_use]
    pub fn statement_timeout(mut self, timeout: Duration) -> Self {
        self.statement_timeout = Some(bounds::timeout(timeout));
        self
    }

    /// Makes no fork, and lists the candidates without measuring them.
    #[must_use]
    pub fn estimate_only(mut self, estimate_only: bool) -> Self {
        self.estimate_only = estimate_only;
        self
    }

    /// Spreads trials over this many forks, where each has a machine of its own.
    #[must_use]
    pub fn max_forks(mut self, forks: usize) -> Self {
        self.max_forks = forks.max(1);
        self
    }

    /// Where the result is saved; `None` writes nothing.
    #[must_use]
    pub fn state_dir(mut self, state: impl Into<Option<StateDir>>) -> Self {
        self.state = state.into();
        self
    }

    /// Where lessons come from and trials go; by default the blackboard in the state folder.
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

    pub(crate) fn call_timeout(&self) -> Duration {
        self.statement_timeout.unwrap_or((self.time_budget / 4).max(Duration::from_secs(2)))
    }
}
