//! `afs.check`.

use std::path::PathBuf;

use afs::{CheckOptions, Memory, Settings, Target};
use pyo3::prelude::*;
use serde::Deserialize;

use crate::bridge;
use crate::target::{self, TargetOptions};
use crate::tune::Sources;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    /// Each one's name, and its SQL.
    migrations: Vec<(String, String)>,
    single_transaction: bool,
    with_settings: Settings,
    against: Option<String>,
    upgrade_to: Option<String>,
    workload: Sources,
    allow_blocking: bool,
    accept: Vec<String>,
    target: TargetOptions,
    time_budget: Option<String>,
    statement_timeout: Option<String>,
    remember: bool,
    blackboard: Option<PathBuf>,
    benchmark: Option<String>,
}

impl Request {
    fn options(&self, target: &Target) -> PyResult<CheckOptions> {
        let memory = if self.remember { Memory::default() } else { Memory::off() };
        let memory = self.blackboard.iter().fold(memory, Memory::folder);
        let mut options = CheckOptions::default()
            .single_transaction(self.single_transaction)
            .workload(self.workload.workload())
            .allow_blocking(self.allow_blocking)
            .application(self.target.application())
            .state_dir(self.target.state())
            .memory(self.benchmark.iter().fold(memory, Memory::benchmark));
        options = self.migrations.iter().fold(options, |options, (name, sql)| options.migration(name, sql));
        options = self.with_settings.iter().fold(options, |options, (name, value)| options.with(name, value));
        options = self.against.iter().map(|url| target.beside(url)).fold(options, CheckOptions::against);
        options = self.upgrade_to.iter().fold(options, CheckOptions::upgrade_to);
        options = self.accept.iter().fold(options, CheckOptions::accept);
        let budget = target::duration("time_budget", self.time_budget.as_deref())?;
        let timeout = target::duration("statement_timeout", self.statement_timeout.as_deref())?;
        options = budget.into_iter().fold(options, CheckOptions::time_budget);
        Ok(timeout.into_iter().fold(options, CheckOptions::statement_timeout))
    }
}

#[pyfunction]
pub(crate) fn check(
    py: Python<'_>,
    request: &Bound<'_, PyAny>,
    progress: Option<Py<PyAny>>,
) -> PyResult<String> {
    let request: Request = bridge::read(request)?;
    let target = request.target.target()?;
    let options = request.options(&target)?.progress(target::progress(progress));
    bridge::json(&bridge::wait(py, async || afs::check(&target, &options).await)?)
}
