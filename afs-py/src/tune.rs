//! `afs.tune`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use afs::{Memory, TuneOptions, Workload};
use pyo3::prelude::*;
use serde::Deserialize;

use crate::bridge::{self, raise};
use crate::extension::Extension;
use crate::models::Models;
use crate::target::{self, TargetOptions};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Sources {
    paths: Vec<PathBuf>,
    /// Each one's name, and its SQL.
    texts: Vec<(String, String)>,
}

impl Sources {
    pub(crate) fn workload(&self) -> Workload {
        let workload = self.paths.iter().fold(Workload::default(), Workload::path);
        self.texts.iter().fold(workload, |workload, (name, sql)| workload.sql(name, sql))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Remembering {
    remember: bool,
    blackboard: Option<PathBuf>,
    benchmark: Option<String>,
}

impl Remembering {
    pub(crate) fn memory(&self) -> Memory {
        let memory = if self.remember { Memory::default() } else { Memory::off() };
        let memory = self.blackboard.iter().fold(memory, Memory::folder);
        self.benchmark.iter().fold(memory, Memory::benchmark)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    workload: Sources,
    only_these_values: bool,
    target: TargetOptions,
    params: BTreeMap<String, Vec<Vec<Option<String>>>>,
    kinds: String,
    objective: Option<String>,
    storage_budget: Option<String>,
    time_budget: Option<String>,
    statement_timeout: Option<String>,
    top: Option<usize>,
    /// Each one's name, and its JSON.
    proposals: Vec<(String, String)>,
    max_forks: usize,
    memory: Remembering,
}

impl Request {
    fn options(&self) -> PyResult<TuneOptions> {
        let options = TuneOptions::default()
            .application(self.target.application())
            .max_forks(self.max_forks)
            .memory(self.memory.memory())
            .only_these_values(self.only_these_values);
        let mut options = options.state_dir(self.target.state()).kinds_named(&self.kinds).map_err(raise)?;
        for (id, sets) in &self.params {
            options = sets.iter().fold(options, |options, values| options.params(id, values.clone()));
        }
        for (name, json) in &self.proposals {
            options = options.proposal_json(name, json).map_err(raise)?;
        }
        if let Some(objective) = &self.objective {
            options = options.objective(objective.parse().map_err(raise)?);
        }
        let storage = target::size("storage_budget", self.storage_budget.as_deref())?;
        let budget = target::duration("time_budget", self.time_budget.as_deref())?;
        let timeout = target::duration("statement_timeout", self.statement_timeout.as_deref())?;
        options = storage.into_iter().fold(options, TuneOptions::storage_budget);
        options = budget.into_iter().fold(options, TuneOptions::time_budget);
        options = timeout.into_iter().fold(options, TuneOptions::statement_timeout);
        Ok(self.top.into_iter().fold(options, TuneOptions::top))
    }
}

#[pyfunction]
pub(crate) fn tune(
    py: Python<'_>,
    request: &Bound<'_, PyAny>,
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
    let workload = request.workload.workload();
    bridge::json(&bridge::wait(py, async || afs::tune(&workload, &target, &options).await)?)
}
