//! Scorers, proposers and model clients written in Python.

use std::sync::{Arc, OnceLock};

use afs::{
    Contender, Draft, Error, ErrorKind, Evidence, LlmClient, Prompt, Proposer, Reply, Scorer, Scores, Trial,
};
use pyo3::prelude::*;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// A Python function from JSON to JSON, which the `afs` package wraps around the user's object.
#[derive(Clone)]
pub(crate) struct Extension {
    name: String,
    function: Arc<Py<PyAny>>,
    /// The first exception that it raised.
    raised: Arc<OnceLock<PyErr>>,
}

impl Extension {
    pub(crate) fn new(name: impl Into<String>, function: Py<PyAny>) -> Self {
        Self { name: name.into(), function: Arc::new(function), raised: Arc::default() }
    }

    /// Makes the extension's own exception, with its traceback, the cause of the error that it led to.
    pub(crate) fn explain(&self, py: Python<'_>, error: PyErr) -> PyErr {
        error.set_cause(py, self.raised.get().map(|raised| raised.clone_ref(py)));
        error
    }

    fn call<T: DeserializeOwned>(&self, argument: &str) -> afs::Result<T> {
        let answer = Python::attach(|py| {
            self.function.call1(py, (argument,)).and_then(|answer| answer.extract::<String>(py)).map_err(
                |raised| {
                    let failure = self.failure(format_args!("raised {raised}"));
                    let _ = self.raised.set(raised);
                    failure
                },
            )
        })?;
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(&answer))
            .map_err(|cause| self.failure(format_args!("returned something unusable: {cause}")))
    }

    /// Off the pipeline's thread, so that Ctrl-C is heard and others can run while Python works.
    async fn call_aside<T: DeserializeOwned + Send + 'static>(&self, argument: String) -> afs::Result<T> {
        let extension = self.clone();
        let call = tokio::task::spawn_blocking(move || extension.call(&argument));
        call.await.map_err(|cause| self.failure(format_args!("stopped: {cause}")))?
    }

    fn encode(&self, argument: &impl Serialize) -> afs::Result<String> {
        serde_json::to_string(argument).map_err(|cause| self.failure(format_args!("was not called: {cause}")))
    }

    fn failure(&self, what: std::fmt::Arguments) -> Error {
        Error::new(ErrorKind::Extension, format!("{} {what}", self.name))
    }
}

impl Scorer for Extension {
    fn score(&self, contender: &Contender) -> afs::Result<Scores> {
        self.call(&self.encode(&(contender, contender.improvement_pct()))?)
    }
}

#[afs::async_trait]
impl Proposer for Extension {
    fn name(&self) -> &str {
        &self.name
    }

    async fn propose(&self, evidence: &Evidence, trials: &[Trial]) -> afs::Result<Vec<Draft>> {
        self.call_aside(self.encode(&(evidence, trials))?).await
    }
}

#[afs::async_trait]
impl LlmClient for Extension {
    fn model(&self) -> &str {
        &self.name
    }

    fn provider(&self) -> &str {
        "python"
    }

    async fn complete(&self, prompt: &Prompt) -> afs::Result<Reply> {
        self.call_aside(self.encode(prompt)?).await
    }
}
