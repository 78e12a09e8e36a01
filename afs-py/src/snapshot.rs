//! `afs.snapshot`.

use std::path::PathBuf;

use afs::{Snapshot, SnapshotOptions};
use pyo3::prelude::*;
use serde::Deserialize;

use crate::bridge::{self, raise};
use crate::target::{self, TargetOptions};
use crate::tune::Sources;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    workload: Sources,
    output: Option<PathBuf>,
    keep_values: Vec<String>,
    target: TargetOptions,
}

#[pyfunction]
pub(crate) fn snapshot(
    py: Python<'_>,
    request: &Bound<'_, PyAny>,
    progress: Option<Py<PyAny>>,
) -> PyResult<String> {
    let Request { workload, output, keep_values, target: given } = bridge::read(request)?;
    let options =
        SnapshotOptions::default().application(given.application()).progress(target::progress(progress));
    let (options, target) =
        (keep_values.into_iter().fold(options, SnapshotOptions::keep_values), given.target()?);
    bridge::json(&bridge::wait(py, async || {
        output.iter().try_for_each(|file| afs::snapshot::check_output(file))?;
        let snapshot = afs::snapshot(&workload.workload(), &target, &options).await?;
        output.iter().try_for_each(|file| afs::snapshot::write(&snapshot, file)).map(|()| snapshot)
    })?)
}

#[pyfunction]
pub(crate) fn read_snapshot(file: PathBuf) -> PyResult<String> {
    bridge::json(&afs::snapshot::read(file).map_err(raise)?)
}

#[pyfunction]
pub(crate) fn snapshot_text(json: &str) -> PyResult<String> {
    let snapshot = Snapshot::from_json(json, "the snapshot").map_err(raise)?;
    Ok(afs_report::text::snapshot(&snapshot, "FILE", true))
}
