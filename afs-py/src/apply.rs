//! `afs.apply` and `afs.rollback`.

use afs::{Advice, ApplyOptions, Confirm, Event, Progress};
use pyo3::prelude::*;
use serde::Deserialize;

use crate::bridge::{self, raise};
use crate::target::{self, TargetOptions};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    undo: bool,
    result: String,
    target: TargetOptions,
    only: Vec<usize>,
    yes: bool,
    dry_run: bool,
    allow_other_database: bool,
    allow_blocking: bool,
    allow_definitions: bool,
    wait: Option<String>,
    deadline: Option<String>,
    lock_timeout: Option<String>,
    statement_timeout: Option<String>,
}

impl Request {
    fn options(&self) -> PyResult<ApplyOptions> {
        let mut options = ApplyOptions::default()
            .confirm(if self.yes { Confirm::yes() } else { Confirm::default() })
            .dry_run(self.dry_run)
            .allow_other_database(self.allow_other_database)
            .allow_blocking(self.allow_blocking)
            .allow_definitions(self.allow_definitions)
            .state_dir(self.target.state());
        let times = [
            ("wait", &self.wait, ApplyOptions::wait as fn(_, _) -> _),
            ("deadline", &self.deadline, ApplyOptions::deadline),
            ("lock_timeout", &self.lock_timeout, ApplyOptions::lock_timeout),
            ("statement_timeout", &self.statement_timeout, ApplyOptions::statement_timeout),
        ];
        for (name, text, set) in times {
            options = target::duration(name, text.as_deref())?.into_iter().fold(options, set);
        }
        Ok(options)
    }
}

#[pyfunction]
pub(crate) fn apply(
    py: Python<'_>,
    request: &Bound<'_, PyAny>,
    progress: Option<Py<PyAny>>,
) -> PyResult<String> {
    let request: Request = bridge::read(request)?;
    let (advice, target) =
        (Advice::chosen_from_json(&request.result, &request.only).map_err(raise)?, request.target.target()?);
    let messages = target::progress(progress);
    let by_name = Progress::new(move |event| match event {
        Event::OptimizationApplied { .. } => messages.note("optimization_applied"),
        Event::TaskCompleted { .. } => messages.note("task_completed"),
        other => messages.send(other),
    });
    let (options, undo) = (request.options()?.progress(by_name), request.undo);
    let outcome = bridge::wait(py, async move || match undo {
        true => afs::rollback(&advice, &target, &options).await,
        false => afs::apply(&advice, &target, &options).await,
    })?;
    bridge::json(&outcome)
}
