//! What every pipeline on a database takes: where it is, how to fork it, who runs the statements, and who listens.

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use afs::{Application, Confirm, Error, Event, Phase, Progress, Settings, StateDir, Target};
use pyo3::prelude::*;
use serde::Deserialize;

use crate::bridge::raise;

/// The Python package's `target(db, options)`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct TargetOptions {
    db: Option<String>,
    fork: Option<String>,
    fork_server: Option<String>,
    fork_db: Option<String>,
    fork_create: Option<String>,
    fork_delete: Option<String>,
    fork_from: Option<String>,
    fork_timeout: Option<String>,
    size_limit: Option<String>,
    replicas: Vec<String>,
    yes: bool,
    role: Option<String>,
    settings: Settings,
    state_dir: Option<PathBuf>,
}

impl TargetOptions {
    pub(crate) fn target(&self) -> PyResult<Target> {
        let consent = if self.yes { Confirm::yes() } else { Confirm::default() };
        let mut target = Target::new(self.db.as_deref()).confirm(consent).state_dir(self.state());
        if let Some(method) = &self.fork {
            target = target.fork(method.parse().map_err(raise)?);
        }
        target = self.fork_server.iter().fold(target, Target::fork_server);
        target = self.replicas.iter().fold(target, Target::replica);
        target = self.fork_db.iter().fold(target, Target::fork_db);
        target = self.fork_create.iter().fold(target, Target::fork_create);
        target = self.fork_delete.iter().fold(target, Target::fork_delete);
        target = self.fork_from.iter().fold(target, Target::fork_from);
        target = size("size_limit", self.size_limit.as_deref())?.into_iter().fold(target, Target::size_limit);
        Ok(duration("fork_timeout", self.fork_timeout.as_deref())?
            .into_iter()
            .fold(target, Target::fork_timeout))
    }

    pub(crate) fn application(&self) -> Application {
        let mut application = Application::default();
        application.role.clone_from(&self.role);
        application.settings.clone_from(&self.settings);
        application
    }

    pub(crate) fn state(&self) -> StateDir {
        self.state_dir.clone().map(StateDir::new).unwrap_or_default()
    }
}

/// A time as the command line reads it.
pub(crate) fn duration(option: &str, text: Option<&str>) -> PyResult<Option<Duration>> {
    text.map(afs_cli::amounts::duration)
        .transpose()
        .map_err(|cause| raise(Error::input(cause).context(option)))
}

/// A size as the command line reads it.
pub(crate) fn size(option: &str, text: Option<&str>) -> PyResult<Option<u64>> {
    text.map(afs_cli::amounts::size).transpose().map_err(|cause| raise(Error::input(cause).context(option)))
}

/// Sends each message, with its phase, to a Python function. If that raises, Python reports it and the run goes on.
pub(crate) fn progress(listener: Option<Py<PyAny>>) -> Progress {
    let Some(listener) = listener else { return Progress::default() };
    let current = Mutex::new(Phase::Reading);
    Progress::new(move |event| {
        let phase = || current.lock().unwrap_or_else(PoisonError::into_inner);
        if let Event::Phase { phase: entered } = event {
            *phase() = *entered;
        } else if let Event::Step { message } | Event::Note { message } = event {
            let phase = serde_json::json!(*phase());
            Python::attach(|py| {
                let event = py
                    .import("afs._progress")
                    .and_then(|it| it.call_method1("Event", (message, phase.as_str())));
                if let Err(raised) = event.and_then(|event| listener.call1(py, (event,))) {
                    raised.write_unraisable(py, Some(listener.bind(py)));
                }
            });
        }
    })
}
