//! Sources of ideas, and what they are told.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::{Background, Catalog, Draft, Engine, Inner, Kind, Plan, Result, Statement, Trial};

/// What an earlier run learned on a like statement.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Lesson {
    /// What was tried. Its literals are the earlier statement's, unless it is `adapted`.
    pub draft: Draft,
    /// The speedup that was measured.
    pub speedup: Option<f64>,
    /// Whether it helped and kept the answer.
    pub helped: bool,
    /// Whether it was that run's winner.
    pub won: bool,
    /// Whether its rewrite has been given this statement's values and names, to be proposed again.
    pub adapted: bool,
}

/// Everything known about a statement. The pipeline gathers it, so that rules need no database.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Evidence {
    /// The engine that runs it.
    pub engine: Engine,
    /// The user's statement.
    pub statement: Statement,
    /// The names of its result's columns.
    pub columns: Vec<String>,
    /// The tables that it reaches, with their statistics.
    pub catalog: Catalog,
    /// Its plan. Real rows and times are missing when it timed out, or when there is no fork.
    pub plan: Plan,
    /// What runs inside its functions and triggers, the slowest first.
    #[serde(skip)]
    pub inner: Vec<Inner>,
    /// What the blackboard remembers.
    pub lessons: Vec<Lesson>,
    /// What it knows of other statements. This is gathered only for language models.
    pub background: Background,
    /// The kinds that the user asked for.
    pub kinds: Vec<Kind>,
    /// Whether the statement only ever runs with these values, so that an index may hold them.
    pub fixed_values: bool,
    /// The round, from 0.
    pub round: u32,
}

impl Evidence {
    /// The same for each inner statement, with its share of their time.
    pub fn of_inner(&self) -> impl Iterator<Item = (f64, Self)> {
        let weight = |inner: &Inner| inner.plan.execution_ms.unwrap_or(f64::MIN_POSITIVE);
        let all: f64 = self.inner.iter().map(weight).sum();
        self.inner.iter().map(move |inner| {
            let (statement, plan, catalog) =
                (inner.call.statement.clone(), inner.plan.clone(), self.catalog.clone());
            (
                weight(inner) / all,
                Self { statement, plan, catalog, kinds: self.kinds.clone(), ..Self::default() },
            )
        })
    }
}

/// A source of ideas. It is called once a round, until a round brings nothing new.
#[async_trait]
pub trait Proposer: Send + Sync {
    /// Its name in results.
    fn name(&self) -> &str;

    /// Ideas, the likeliest first, given the trials so far. Repeats are dropped, and a failure here does not
    /// end the run.
    async fn propose(&self, evidence: &Evidence, trials: &[Trial]) -> Result<Vec<Draft>>;
}
