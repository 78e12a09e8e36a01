//! `afs.report`, and the views of results in notebooks and as text.

use afs::{Error, Report};
use pyo3::prelude::*;

use crate::bridge::{self, raise};

#[pyfunction]
pub(crate) fn report(py: Python<'_>, result: &str, format: &str, redact: bool) -> PyResult<String> {
    let write = match format {
        "html" => Report::to_html,
        "html_fragment" => Report::to_html_fragment,
        "markdown" => Report::to_markdown,
        _ => {
            let error = Error::input(format!("unknown format {format:?}"));
            return Err(raise(error.with_hint("use html, html_fragment or markdown")));
        }
    };
    bridge::blocking(py, |_| Report::from_json(result).map(|report| write(&report.redact(redact))))?
        .map_err(raise)
}

#[pyfunction]
pub(crate) fn text(py: Python<'_>, result: &str) -> PyResult<String> {
    bridge::blocking(py, |_| afs_report::text::from_json(result))?.map_err(raise)
}
