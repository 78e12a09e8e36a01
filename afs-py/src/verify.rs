//! `afs.verify`.

use afs::VerifyOptions;
use pyo3::prelude::*;
use serde::Deserialize;

use crate::bridge;
use crate::target::{self, TargetOptions};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    original: String,
    rewrite: String,
    target: TargetOptions,
    schema: Option<String>,
    params: Vec<Option<String>>,
    seed: u64,
    databases: Option<std::num::NonZeroU64>,
    time_budget: Option<String>,
    statement_timeout: Option<String>,
}

#[pyfunction]
pub(crate) fn verify(
    py: Python<'_>,
    request: &Bound<'_, PyAny>,
    progress: Option<Py<PyAny>>,
) -> PyResult<String> {
    let request: Request = bridge::read(request)?;
    let target = request.target.target()?;
    let budget = target::duration("time_budget", request.time_budget.as_deref())?;
    let timeout = target::duration("statement_timeout", request.statement_timeout.as_deref())?;
    let mut options = VerifyOptions::default()
        .application(request.target.application())
        .params(request.params.clone())
        .seed(request.seed)
        .progress(target::progress(progress));
    options = request.databases.map(u64::from).into_iter().fold(options, VerifyOptions::databases);
    options = budget.into_iter().fold(options, VerifyOptions::time_budget);
    options = timeout.into_iter().fold(options, VerifyOptions::statement_timeout);

    let (original, rewrite) = (&request.original, &request.rewrite);
    let result = bridge::wait(py, async || match &request.schema {
        Some(schema) => afs::verify_on_schema(original, rewrite, schema, &options).await,
        None => afs::verify(original, rewrite, &target, &options).await,
    })?;
    bridge::json(&result)
}
