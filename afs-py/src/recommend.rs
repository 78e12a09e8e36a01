//! `afs.recommend` and its four stages. Documents come in as JSON, so that they are read as the command reads them.

use afs::recommend::{Advisor, DetectedPattern, Input, MeasureOptions, Options, from_json};
use afs::{Error, Result, Target};
use pyo3::prelude::*;
use serde::{Deserialize, Serialize};

use crate::bridge::{self, raise};
use crate::target::{self, TargetOptions};
use crate::tune::Remembering;

/// Runs a stage on a pool of its own, because a shared one would be dead in a process that has forked.
fn advise<T: Serialize + Send>(
    py: Python<'_>,
    input: &str,
    options: &str,
    stage: impl FnOnce(&Advisor<'_>) -> Result<T> + Send,
) -> PyResult<String> {
    let outcome = bridge::blocking(py, |_| {
        let pool = rayon::ThreadPoolBuilder::new().build().map_err(|cause| Error::io("start", cause))?;
        pool.install(|| stage(&Advisor::new(&Input::from_json(input)?, &from_json::<Options>(options)?)?))
    })?;
    bridge::json(&outcome.map_err(raise)?)
}

fn read<T: serde::de::DeserializeOwned>(name: &str, json: &str) -> Result<T> {
    from_json(json).map_err(|error| error.context(name))
}

#[pyfunction]
pub(crate) fn collect_workload(py: Python<'_>, db: Option<&str>) -> PyResult<String> {
    bridge::json(&bridge::wait(py, async || afs::recommend::collect(&Target::new(db)).await)?)
}

#[pyfunction]
pub(crate) fn recommend(py: Python<'_>, input: &str, options: &str) -> PyResult<String> {
    advise(py, input, options, |advisor| Ok(advisor.recommend()))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Trying {
    target: TargetOptions,
    rewritten: String,
    with_rejected: bool,
    memory: Remembering,
}

#[pyfunction]
pub(crate) fn recall_experience(
    py: Python<'_>,
    target: &Bound<'_, PyAny>,
    memory: &Bound<'_, PyAny>,
) -> PyResult<String> {
    let (target, memory): (TargetOptions, Remembering) = (bridge::read(target)?, bridge::read(memory)?);
    bridge::json(&bridge::blocking(py, |_| memory.memory().experience(&target.state()))?.map_err(raise)?)
}

#[pyfunction]
pub(crate) fn measure_recommendations(
    py: Python<'_>,
    input: &str,
    result: &str,
    trying: &Bound<'_, PyAny>,
    progress: Option<Py<PyAny>>,
) -> PyResult<String> {
    let trying: Trying = bridge::read(trying)?;
    let (input, mut result) =
        (Input::from_json(input).map_err(raise)?, read("result", result).map_err(raise)?);
    let options = MeasureOptions::default()
        .application(trying.target.application())
        .with_rejected(trying.with_rejected)
        .state_dir(trying.target.state())
        .memory(trying.memory.memory())
        .progress(target::progress(progress));
    let (options, target) =
        (options.rewritten_json(&trying.rewritten).map_err(raise)?, trying.target.target()?);
    bridge::wait(py, async || afs::recommend::measure(&mut result, &input, &target, &options).await)?;
    bridge::json(&result)
}

#[pyfunction]
pub(crate) fn detect_patterns(py: Python<'_>, input: &str, options: &str) -> PyResult<String> {
    advise(py, input, options, |advisor| Ok(advisor.detect_patterns()))
}

#[pyfunction]
pub(crate) fn calculate_costs(
    py: Python<'_>,
    input: &str,
    options: &str,
    patterns: &str,
) -> PyResult<String> {
    advise(py, input, options, |advisor| Ok(advisor.calculate_costs(&read::<Vec<_>>("patterns", patterns)?)))
}

#[pyfunction]
pub(crate) fn estimate_change(py: Python<'_>, input: &str, options: &str, change: &str) -> PyResult<String> {
    advise(py, input, options, |advisor| advisor.estimate_change(&read("change", change)?))
}

#[pyfunction]
pub(crate) fn analyze_tradeoffs(
    py: Python<'_>,
    input: &str,
    options: &str,
    patterns: &str,
    costs: &str,
) -> PyResult<String> {
    advise(py, input, options, |advisor| {
        let patterns: Vec<_> = read("patterns", patterns)?;
        advisor.analyze_tradeoffs(
            &patterns,
            advisor.read_costs(&patterns, costs).map_err(|error| error.context("costs"))?,
        )
    })
}

#[pyfunction]
pub(crate) fn build_recommendations(
    py: Python<'_>,
    input: &str,
    options: &str,
    patterns: &str,
    ranked: &str,
) -> PyResult<String> {
    advise(py, input, options, |advisor| {
        let patterns: Vec<DetectedPattern> = read("patterns", patterns)?;
        Ok(advisor.build_recommendations(
            &patterns,
            advisor.read_ranked(ranked).map_err(|error| error.context("ranked"))?,
        ))
    })
}
