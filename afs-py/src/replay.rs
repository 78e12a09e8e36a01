//! `afs.Blackboard.replay`.

use std::path::PathBuf;

use afs::ReplayOptions;
use afs::blackboard::{Blackboard, Filter};
use pyo3::prelude::*;
use serde::Deserialize;

use crate::bridge;
use crate::target::{self, TargetOptions};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    blackboard: PathBuf,
    conditions: Filter,
    target: TargetOptions,
    time_limit: Option<String>,
    search_budget: Option<String>,
    resume: bool,
}

#[pyfunction]
pub(crate) fn replay(
    py: Python<'_>,
    request: &Bound<'_, PyAny>,
    progress: Option<Py<PyAny>>,
) -> PyResult<String> {
    let request: Request = bridge::read(request)?;
    let (board, target) = (Blackboard::new(request.blackboard), request.target.target()?);
    let limit = target::duration("time_limit", request.time_limit.as_deref())?;
    let budget = target::duration("search_budget", request.search_budget.as_deref())?;
    let mut options = ReplayOptions::default()
        .filter(request.conditions)
        .application(request.target.application())
        .resume(request.resume)
        .progress(target::progress(progress));
    options = limit.into_iter().fold(options, ReplayOptions::time_limit);
    options = budget.into_iter().fold(options, ReplayOptions::search_budget);
    bridge::json(&bridge::wait(py, async || afs::replay(&board, &target, &options).await)?)
}
