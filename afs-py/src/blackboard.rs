//! The blackboard. Entries cross as JSON text, which Python parses faster than objects can be built for it.

use std::path::PathBuf;

use afs::blackboard::{self, Blackboard, Entry, Filter, Format, ImportOptions, Selection};
use arrow_array::ffi_stream::FFI_ArrowArrayStream;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::bridge;

fn raise(error: blackboard::Error) -> PyErr {
    match error {
        blackboard::Error::NewerSchema(_) => bridge::raise_as("SchemaVersionError", &error.into()),
        error => bridge::raise(error),
    }
}

#[pyclass(frozen, module = "afs._afs")]
pub(crate) struct Board(Blackboard);

impl Board {
    fn run<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(Blackboard) -> blackboard::Result<T> + Send,
    ) -> PyResult<T> {
        bridge::blocking(py, |interrupted| work(self.0.clone().interruptible(interrupted)))?.map_err(raise)
    }
}

#[pymethods]
impl Board {
    #[new]
    fn new(folder: Option<PathBuf>) -> PyResult<Self> {
        // A notebook may change its working folder while results still point into this one.
        let folder = folder.unwrap_or_else(|| Blackboard::default().folder().to_owned());
        Ok(Self(Blackboard::new(std::path::absolute(folder)?)))
    }

    fn folder(&self) -> PathBuf {
        self.0.folder().to_owned()
    }

    fn engines(&self) -> PyResult<Vec<String>> {
        self.0.engines().map_err(raise)
    }

    fn benchmarks(&self, engine: &str) -> PyResult<Vec<String>> {
        self.0.benchmarks(engine).map_err(raise)
    }

    fn append(&self, py: Python<'_>, lines: Vec<String>) -> PyResult<()> {
        self.run(py, |board| {
            board.append_all(&lines.iter().map(|line| line.parse()).collect::<Result<Vec<Entry>, _>>()?)
        })
    }

    fn query(&self, py: Python<'_>, conditions: &Bound<'_, PyAny>) -> PyResult<Found> {
        let filter: Filter = bridge::read(conditions)?;
        self.run(py, |board| board.query(&filter)).map(Found)
    }

    fn like(&self, py: Python<'_>, sql: &str, conditions: &Bound<'_, PyAny>) -> PyResult<Found> {
        let filter: Filter = bridge::read(conditions)?;
        self.run(py, |board| board.like(sql, &filter)).map(Found)
    }

    fn rewrites(&self, py: Python<'_>, query: &str, conditions: &Bound<'_, PyAny>) -> PyResult<Found> {
        let filter: Filter = bridge::read(conditions)?;
        self.run(py, |board| board.rewrites(query, &filter)).map(Found)
    }

    fn diff(
        &self,
        py: Python<'_>,
        before: &str,
        after: &str,
        conditions: &Bound<'_, PyAny>,
    ) -> PyResult<String> {
        let filter: Filter = bridge::read(conditions)?;
        bridge::json(&self.run(py, |board| board.diff(before, after, &filter))?)
    }

    fn import_files(
        &self,
        py: Python<'_>,
        paths: Vec<PathBuf>,
        engine: Option<String>,
        benchmark: Option<String>,
    ) -> PyResult<String> {
        let options = engine.into_iter().fold(ImportOptions::new(), ImportOptions::engine);
        let options = benchmark.into_iter().fold(options, ImportOptions::benchmark);
        let report = self.run(py, |board| board.import(&paths, &options))?;
        report.ensure_understood().map_err(raise)?;
        bridge::json(&report)
    }

    /// The profile, and the lines that could not be read.
    fn profile(&self, py: Python<'_>, engine: &str, save: bool) -> PyResult<String> {
        let profile = self.run(py, |board| {
            let profile = board.profile(engine)?;
            if save && !profile.evidence.benchmarks.is_empty() {
                board.save_profile(&profile)?;
            }
            Ok(profile)
        })?;
        bridge::json(&(&profile, &profile.problems))
    }

    fn check(&self, py: Python<'_>) -> PyResult<String> {
        bridge::json(&self.run(py, |board| board.check())?)
    }
}

#[pyclass(frozen, module = "afs._afs")]
pub(crate) struct Found(Selection);

#[pymethods]
impl Found {
    fn __len__(&self) -> usize {
        self.0.len()
    }

    fn problems(&self) -> PyResult<String> {
        bridge::json(&self.0.problems())
    }

    fn likeness(&self) -> Option<Vec<f64>> {
        self.0.likeness().map(Vec::from)
    }

    fn pick(&self, positions: Vec<usize>) -> Self {
        Self(self.0.pick(positions))
    }

    /// The entries as one JSON array.
    fn read(&self, py: Python<'_>) -> PyResult<String> {
        let lines = py.detach(|| self.0.json_lines().collect::<Result<Vec<_>, _>>()).map_err(raise)?;
        Ok(format!("[{}]", lines.join(",")))
    }

    fn export(&self, py: Python<'_>, path: PathBuf, format: Option<&str>) -> PyResult<()> {
        let format = format.map_or_else(|| Format::of_path(&path), str::parse).map_err(raise)?;
        bridge::blocking(py, |interrupted| self.0.clone().interruptible(interrupted).export(&path, format))?
            .map_err(raise)
    }

    fn arrow_stream<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let stream = FFI_ArrowArrayStream::new(Box::new(self.0.batches()));
        PyCapsule::new_with_value(py, stream, c"arrow_array_stream")
    }
}

#[pyfunction]
pub(crate) fn tags_for(entry: &str) -> PyResult<Vec<String>> {
    Ok(blackboard::tags_for(&entry.parse().map_err(raise)?))
}

#[pyfunction]
pub(crate) fn attempt_id(entry: &str) -> PyResult<Option<String>> {
    Ok(entry.parse::<Entry>().map_err(raise)?.attempt_id())
}

#[pyfunction]
pub(crate) fn fingerprint(py: Python<'_>, sql: &str) -> PyResult<String> {
    bridge::blocking(py, |_| afs::fingerprint(sql))
}
