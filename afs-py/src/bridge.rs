//! What every binding needs: reading options, waiting without the GIL, and raising errors.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use afs::{Error, ErrorKind};
use pyo3::prelude::*;
use serde::Serialize;
use serde::de::DeserializeOwned;

const SIGNAL_POLL: Duration = Duration::from_millis(50);
/// As much as a program's main thread has: SQL trees are walked recursively.
const STACK_BYTES: usize = 8 << 20;

/// Reads a Python value into a Rust one. A mismatch is the caller's bad input, and names the field.
pub(crate) fn read<T: DeserializeOwned>(value: &Bound<'_, PyAny>) -> PyResult<T> {
    crate::limits::check_size(value)?;
    serde_path_to_error::deserialize(&mut pythonize::Depythonizer::from_object(value))
        .map_err(|cause| raise(Error::input(cause.to_string())))
}

/// A result as the JSON that the command line prints.
pub(crate) fn json(result: &impl Serialize) -> PyResult<String> {
    serde_json::to_string(result).map_err(|cause| raise(Error::io("write JSON", cause)))
}

/// The exception for an error.
pub(crate) fn raise(error: impl Into<Error>) -> PyErr {
    let error = error.into();
    let class = match error.kind() {
        ErrorKind::Input => "InputError",
        ErrorKind::Refused => "RefusedError",
        ErrorKind::Connection => "ConnectionFailedError",
        ErrorKind::Database => "DatabaseError",
        ErrorKind::Timeout => "StatementTimeoutError",
        ErrorKind::Fork => "ForkError",
        ErrorKind::Unsupported => "UnsupportedError",
        ErrorKind::Io => "FileError",
        ErrorKind::Extension => "ExtensionError",
        _ => "AfsError",
    };
    raise_as(class, &error)
}

pub(crate) fn raise_as(class: &str, error: &Error) -> PyErr {
    Python::attach(|py| {
        let told = (class, error.to_string(), error.hint(), error.sqlstate());
        let exception = py.import("afs._wording")?.call_method1("exception", told)?;
        Ok(PyErr::from_value(exception))
    })
    .unwrap_or_else(|failure: PyErr| failure)
}

/// Runs `work` on a thread of its own while this one, without the GIL, listens for signals. On Ctrl-C it sets the
/// flag, waits for `work` to end, and raises `KeyboardInterrupt`. A cancelled task of `afs.aio` does the same.
pub(crate) fn blocking<T: Send>(
    py: Python<'_>,
    work: impl FnOnce(Arc<AtomicBool>) -> T + Send,
) -> PyResult<T> {
    let check_cancelled = py.import("afs._progress")?.getattr("check_cancelled")?.unbind();
    py.detach(|| {
        let interrupted = Arc::new(AtomicBool::new(false));
        let (flag, (running, finished)) = (interrupted.clone(), mpsc::channel::<()>());
        std::thread::scope(|scope| {
            let worker =
                std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, move || {
                    let _running = running;
                    work(flag)
                })?;
            while finished.recv_timeout(SIGNAL_POLL) == Err(RecvTimeoutError::Timeout) {
                if let Some(Err(signal)) =
                    Python::try_attach(|py| py.check_signals().and_then(|()| check_cancelled.call0(py)))
                {
                    interrupted.store(true, Ordering::Relaxed);
                    return Err(signal);
                }
            }
            Ok(worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })
    })
}

/// Runs a pipeline to its end. Ctrl-C drops it, which cancels its statement and deletes its forks.
///
/// Each call has its own runtime, because a shared one would be dead in a process that has forked.
pub(crate) fn wait<T: Send>(
    py: Python<'_>,
    pipeline: impl AsyncFnOnce() -> afs::Result<T> + Send,
) -> PyResult<T> {
    let outcome = blocking(py, |interrupted| {
        let runtime = tokio::runtime::Runtime::new().map_err(|cause| Error::io("start", cause))?;
        afs::run_on_this_thread();
        let interruption = async {
            while !interrupted.load(Ordering::Relaxed) {
                tokio::time::sleep(SIGNAL_POLL).await;
            }
        };
        let outcome = runtime.block_on(async {
            let finished = tokio::select! {
                outcome = pipeline() => Some(outcome),
                () = interruption => None,
            };
            if finished.is_none() {
                // A cancel request is sent from a task of its own, which needs a moment.
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
            finished
        });
        // A proposer written in Python may still be running, and cannot be stopped.
        runtime.shutdown_background();
        outcome.unwrap_or_else(|| Err(Error::io("finish", "interrupted")))
    });
    outcome?.map_err(raise)
}
