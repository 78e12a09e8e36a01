//! `afs.list_forks`, `afs.clean_forks` and `afs.validate_pitr`.

use pyo3::prelude::*;

use crate::bridge;
use crate::target::{self, TargetOptions};

#[pyfunction]
pub(crate) fn list_forks(py: Python<'_>, options: &Bound<'_, PyAny>) -> PyResult<String> {
    let target = bridge::read::<TargetOptions>(options)?.target()?;
    bridge::json(&bridge::wait(py, async || afs::list_forks(&target).await)?)
}

#[pyfunction]
pub(crate) fn clean_forks(py: Python<'_>, options: &Bound<'_, PyAny>) -> PyResult<String> {
    let target = bridge::read::<TargetOptions>(options)?.target()?;
    bridge::json(&bridge::wait(py, async || afs::clean_forks(&target).await)?)
}

#[pyfunction]
pub(crate) fn validate_pitr(
    py: Python<'_>,
    options: &Bound<'_, PyAny>,
    progress: Option<Py<PyAny>>,
) -> PyResult<String> {
    let (target, progress) = (bridge::read::<TargetOptions>(options)?.target()?, target::progress(progress));
    bridge::json(&bridge::wait(py, async || afs::validate_pitr(&target, &progress).await)?)
}
