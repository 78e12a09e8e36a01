//! `afs.optimize`.

use std::sync::Arc;

use afs::{Memory, OptimizeOptions};
use pyo3::prelude::*;
use serde::Deserialize;

use crate::bridge::{self, raise};
use crate::decide::Scoring;
use crate::extension::Extension;
use crate::models::Models;
use crate::target::{self, TargetOptions};
use crate::tune::{Remembering, Sources};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    sql: String,
    target: TargetOptions,
    params: Vec<Option<String>>,
    only_these_values: bool,
    workload: Sources,
    kinds: String,
    /// Each one's name, and its JSON.
    proposals: Vec<(String, String)>,
    time_budget: Option<String>,
    statement_timeout: Option<String>,
    estimate_only: bool,
    show_prompt: bool,
    max_forks: usize,
    memory: Remembering,
    query_name: Option<String>,
}

impl Request {
    fn options(&self) -> PyResult<OptimizeOptions> {
        let memory = self.query_name.iter().fold(self.memory.memory(), Memory::query_name);
        let mut options = OptimizeOptions::default()
            .application(self.target.application())
            .params(self.params.clone())
            .only_these_values(self.only_these_values)
            .workload(self.workload.workload())
            .estimate_only(self.estimate_only)
            .show_prompt(self.show_prompt)
            .max_forks(self.max_forks)
            .state_dir(self.target.state())
            .memory(memory)
            .kinds_named(&self.kinds)
            .map_err(raise)?;
        for (name, json) in &self.proposals {
            options = options.proposal_json(name, json).map_err(raise)?;
        }
        let budget = target::duration("time_budget", self.time_budget.as_deref())?;
        let timeout = target::duration("statement_timeout", self.statement_timeout.as_deref())?;
        options = budget.into_iter().fold(options, OptimizeOptions::time_budget);
        Ok(timeout.into_iter().fold(options, OptimizeOptions::statement_timeout))
    }
}

#[pyfunction]
pub(crate) fn optimize(
    py: Python<'_>,
    request: &Bound<'_, PyAny>,
    scoring: Scoring,
    proposers: Vec<(String, Py<PyAny>)>,
    models: Models,
    progress: Option<Py<PyAny>>,
) -> PyResult<String> {
    let request: Request = bridge::read(request)?;
    let target = request.target.target()?;
    let mut options = request.options()?.squad(models.squad()?).progress(target::progress(progress));
    for (name, function) in proposers {
        options = options.proposer(Arc::new(Extension::new(name, function)));
    }
    let result = scoring.apply(py, |policy| {
        let options = options.policy(policy);
        bridge::wait(py, async || afs::optimize(&request.sql, &target, &options).await)
    })?;
    bridge::json(&result)
}
