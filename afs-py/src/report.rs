//! `afs.report`, and the views of results in notebooks and as text.

use afs::{Error, Report};
use pyo3::prelude::*;

use crate::bridge::{self, raise};

#[pyfunction]
pub(crate) fn report(py: Python<'_>, result: &str, format: &str, redact: bool) -> PyResult<String> {
    let write: fn(&Report) -> afs::Result<String> = match format {
        "html" => |report| Ok(report.to_html()),
        "html_fragment" => |report| Ok(report.to_html_fragment()),
        "markdown" => |report| Ok(report.to_markdown()),
        "junit" => Report::to_junit,
        _ => {
            let error = Error::input(format!("unknown format {format:?}"));
            return Err(raise(error.with_hint("use html, html_fragment, markdown or junit")));
        }
    };
    bridge::blocking(py, |_| Report::from_json(result).and_then(|report| write(&report.redact(redact))))?
        .map_err(raise)
}

#[pyfunction]
pub(crate) fn text(py: Python<'_>, result: &str) -> PyResult<String> {
    bridge::blocking(py, |_| afs_report::text::from_json(result))?.map_err(raise)
}
