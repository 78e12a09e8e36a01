//! Language models, by name or as Python functions.

use std::sync::Arc;

use afs::recommend::{RecommendationResult, from_json};
use afs::{Model, ModelOptions, Squad};
use pyo3::prelude::*;

use crate::bridge::{self, raise};
use crate::extension::Extension;
use crate::target;

#[derive(FromPyObject)]
enum Choice {
    /// Its name, address, key and timeout.
    Served(String, Option<String>, Option<String>, Option<String>),
    Function(String, Py<PyAny>),
}

/// The models, and the cap on their tokens.
#[derive(FromPyObject)]
pub(crate) struct Models(Vec<Choice>, Option<u64>);

impl Models {
    pub(crate) fn squad(self) -> PyResult<Squad> {
        let squad = self.1.into_iter().fold(Squad::default(), Squad::max_tokens);
        self.0.into_iter().try_fold(squad, |squad, choice| match choice {
            Choice::Function(name, function) => Ok(squad.model(Arc::new(Extension::new(name, function)))),
            Choice::Served(name, url, key, timeout) => {
                let options = url.into_iter().fold(ModelOptions::default(), ModelOptions::url);
                let options = key.into_iter().fold(options, ModelOptions::key);
                let timeout = target::duration("timeout", timeout.as_deref())?;
                let options = timeout.into_iter().fold(options, ModelOptions::timeout);
                Ok(squad.model(Arc::new(Model::new(&name, &options).map_err(raise)?)))
            }
        })
    }
}

#[pyfunction]
pub(crate) fn comment(py: Python<'_>, result: &str, models: Models) -> PyResult<String> {
    let (mut result, squad): (RecommendationResult, _) = (from_json(result).map_err(raise)?, models.squad()?);
    bridge::json(&bridge::wait(py, async move || {
        squad.comment_on(&mut result).await;
        Ok(result)
    })?)
}

#[pyfunction]
pub(crate) fn synthesis_prompt(result: &str) -> PyResult<String> {
    bridge::json(&afs::synthesis_prompt(&from_json(result).map_err(raise)?))
}
