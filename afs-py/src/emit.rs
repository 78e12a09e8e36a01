//! `afs.emit`.

use afs::Advice;
use pyo3::prelude::*;

use crate::bridge::{self, raise};

#[pyfunction]
pub(crate) fn emit(
    py: Python<'_>,
    result: &str,
    framework: &str,
    db: Option<&str>,
    after: Option<&str>,
    only: Vec<usize>,
) -> PyResult<String> {
    let (advice, framework) =
        (Advice::chosen_from_json(result, &only).map_err(raise)?, framework.parse().map_err(raise)?);
    let target = afs::Target::if_named(db);
    bridge::json(&bridge::wait(py, async || afs::emit(&advice, target.as_ref(), framework, after).await)?)
}
