//! The native module of the AFS Python wheel.
//!
//! It only converts. Options come in as dicts, results go out as the JSON that the command line prints, and the
//! `afs` package gives both their Python form.

mod apply;
mod blackboard;
mod bridge;
mod check;
mod decide;
mod emit;
mod extension;
mod forks;
mod limits;
mod models;
mod optimize;
mod recommend;
mod replay;
mod report;
mod snapshot;
mod target;
mod tune;
mod verify;

use std::ffi::OsString;
use std::path::PathBuf;

use pyo3::prelude::*;

/// Runs the `afs` command and returns its exit status.
#[pyfunction]
fn run_command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| afs_cli::run(arguments))
}

/// The `duckdb` package's native module, which exports DuckDB's C API. It is found and not imported.
fn duckdb_module() -> Option<PathBuf> {
    Python::attach(|py| {
        let spec = py.import("importlib.util").ok()?.call_method1("find_spec", ("_duckdb",)).ok()?;
        spec.getattr("origin").ok()?.extract().ok()
    })
}

#[pymodule]
fn _afs(module: &Bound<'_, PyModule>) -> PyResult<()> {
    afs::locate_duckdb_with(duckdb_module);
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<blackboard::Board>()?;
    module.add_class::<blackboard::Found>()?;
    module.add_function(wrap_pyfunction!(apply::apply, module)?)?;
    module.add_function(wrap_pyfunction!(blackboard::attempt_id, module)?)?;
    module.add_function(wrap_pyfunction!(blackboard::fingerprint, module)?)?;
    module.add_function(wrap_pyfunction!(blackboard::tags_for, module)?)?;
    module.add_function(wrap_pyfunction!(check::check, module)?)?;
    module.add_function(wrap_pyfunction!(decide::decide, module)?)?;
    module.add_function(wrap_pyfunction!(emit::emit, module)?)?;
    module.add_function(wrap_pyfunction!(forks::clean_forks, module)?)?;
    module.add_function(wrap_pyfunction!(forks::list_forks, module)?)?;
    module.add_function(wrap_pyfunction!(forks::validate_pitr, module)?)?;
    module.add_function(wrap_pyfunction!(limits::check_size, module)?)?;
    module.add_function(wrap_pyfunction!(models::comment, module)?)?;
    module.add_function(wrap_pyfunction!(models::synthesis_prompt, module)?)?;
    module.add_function(wrap_pyfunction!(optimize::optimize, module)?)?;
    module.add_function(wrap_pyfunction!(recommend::analyze_tradeoffs, module)?)?;
    module.add_function(wrap_pyfunction!(recommend::build_recommendations, module)?)?;
    module.add_function(wrap_pyfunction!(recommend::calculate_costs, module)?)?;
    module.add_function(wrap_pyfunction!(recommend::collect_workload, module)?)?;
    module.add_function(wrap_pyfunction!(recommend::measure_recommendations, module)?)?;
    module.add_function(wrap_pyfunction!(recommend::recall_experience, module)?)?;
    module.add_function(wrap_pyfunction!(recommend::detect_patterns, module)?)?;
    module.add_function(wrap_pyfunction!(recommend::estimate_change, module)?)?;
    module.add_function(wrap_pyfunction!(recommend::recommend, module)?)?;
    module.add_function(wrap_pyfunction!(replay::replay, module)?)?;
    module.add_function(wrap_pyfunction!(report::report, module)?)?;
    module.add_function(wrap_pyfunction!(report::text, module)?)?;
    module.add_function(wrap_pyfunction!(snapshot::read_snapshot, module)?)?;
    module.add_function(wrap_pyfunction!(snapshot::snapshot, module)?)?;
    module.add_function(wrap_pyfunction!(snapshot::snapshot_text, module)?)?;
    module.add_function(wrap_pyfunction!(verify::verify, module)?)?;
    module.add_function(wrap_pyfunction!(run_command, module)?)?;
    module.add_function(wrap_pyfunction!(tune::tune, module)?)?;
    Ok(())
}
