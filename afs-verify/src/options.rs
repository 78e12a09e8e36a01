//! What to check, and how hard.

use std::time::Duration;

use afs_core::{Call, Catalog, Progress, Reach};

/// Two statements to compare.
#[derive(Clone, Debug)]
pub struct Check<'a> {
    pub(crate) original: Call,
    pub(crate) candidate: Call,
    pub(crate) catalog: &'a Catalog,
    pub(crate) reach: &'a Reach,
    pub(crate) setup: Vec<String>,
    pub(crate) refresh: Vec<String>,
    pub(crate) heavy: bool,
    pub(crate) always_search: bool,
    pub(crate) proof: bool,
    pub(crate) search_budget: Duration,
    pub(crate) databases: Option<u64>,
    pub(crate) brief: bool,
    pub(crate) seed: u64,
    pub(crate) progress: Progress,
}

impl<'a> Check<'a> {
    /// `catalog` and `reach` are the original's, from before any setup. Both statements take the original's
    /// parameter values; without any, they are compared on generated rows and values alone.
    pub fn new(original: Call, candidate: Call, catalog: &'a Catalog, reach: &'a Reach) -> Self {
        Self {
            original,
            candidate,
            catalog,
            reach,
            setup: Vec::new(),
            refresh: Vec::new(),
            heavy: false,
            always_search: false,
            proof: false,
            search_budget: Duration::from_secs(20),
            databases: None,
            brief: false,
            seed: 0,
            progress: Progress::default(),
        }
    }

    /// Statements that the candidate needs. They are run in a transaction and rolled back.
    #[must_use]
    pub fn setup(mut self, statements: Vec<String>) -> Self {
        self.setup = statements;
        self
    }

    /// Statements that bring the candidate's own materialized views up to date after rows are generated.
    #[must_use]
    pub fn refresh(mut self, statements: Vec<String>) -> Self {
        self.refresh = statements;
        self
    }

    /// Says that the candidate comes with a change to the data model. Even unchanged text is then searched,
    /// tables that the catalog lacks are left for triggers to fill, and rows are also updated and deleted.
    #[must_use]
    pub fn heavy(mut self, heavy: bool) -> Self {
        self.heavy = heavy;
        self
    }

    /// Searches even when the text is unchanged. That is for a candidate whose settings can change an
    /// answer, as a time zone can and a planner setting cannot.
    #[must_use]
    pub fn always_search(mut self, always: bool) -> Self {
        self.always_search = always;
        self
    }

    /// Says that a rule's conditions hold in the catalog. The search still runs, and can overrule the proof.
    #[must_use]
    pub fn proof(mut self, proof: bool) -> Self {
        self.proof = proof;
        self
    }

    /// When a search that has not tried all its databases ends as inconclusive; 20 s by default.
    #[must_use]
    pub fn search_budget(mut self, budget: Duration) -> Self {
        self.search_budget = budget;
        self
    }

    /// Tries fewer databases where they are costly, for a caller that has many candidates.
    #[must_use]
    pub fn brief(mut self) -> Self {
        self.brief = true;
        self
    }

    /// How many databases to try. The default follows the statements' size.
    #[must_use]
    pub fn databases(mut self, databases: u64) -> Self {
        self.databases = Some(databases);
        self
    }

    /// The seed of the search; 0 by default.
    #[must_use]
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// Where to say what is being done.
    #[must_use]
    pub fn progress(mut self, progress: Progress) -> Self {
        self.progress = progress;
        self
    }

    pub(crate) fn is_heavy(&self) -> bool {
        self.heavy || !self.refresh.is_empty()
    }
}
