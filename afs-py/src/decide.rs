//! `afs.decide`, and the options for scoring that it shares with `afs.optimize`.

use std::sync::Arc;

use afs::{Contender, Curve, Policy};
use pyo3::prelude::*;

use crate::bridge::{self, raise};
use crate::extension::Extension;

#[derive(FromPyObject)]
enum ScorerChoice {
    Named(String),
    Function(Py<PyAny>),
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct Scoring {
    scorer: Option<ScorerChoice>,
    weights: Option<String>,
    storage_budget: Option<String>,
}

impl Scoring {
    /// Runs `work` under the policy. If a scorer written in Python fails it, its exception is the cause.
    pub(crate) fn apply<T>(self, py: Python<'_>, work: impl FnOnce(Policy) -> PyResult<T>) -> PyResult<T> {
        let mut policy = Policy::default();
        if let Some(weights) = self.weights {
            policy = policy.weights(weights.parse::<afs::Weights>().map_err(raise)?);
        }
        if let Some(bytes) = crate::target::size("storage_budget", self.storage_budget.as_deref())? {
            policy = policy.storage_budget(bytes);
        }
        match self.scorer {
            Some(ScorerChoice::Named(name)) => {
                work(policy.scorer(Arc::new(name.parse::<Curve>().map_err(raise)?)))
            }
            Some(ScorerChoice::Function(function)) => {
                let scorer = Extension::new("the scorer", function);
                work(policy.scorer(Arc::new(scorer.clone()))).map_err(|error| scorer.explain(py, error))
            }
            None => work(policy),
        }
    }
}

#[pyfunction]
pub(crate) fn decide(py: Python<'_>, contenders: &Bound<'_, PyAny>, scoring: Scoring) -> PyResult<String> {
    let contenders: Vec<Contender> = bridge::read(contenders)?;
    let decision =
        scoring.apply(py, |policy| py.detach(|| afs::decide(&contenders, &policy)).map_err(raise))?;
    bridge::json(&decision)
}
