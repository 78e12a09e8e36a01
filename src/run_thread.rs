//! A thread for each run. A run computes, and deleting its fork from a destructor may take minutes, so none of it happens
//! on the caller's runtime, which only drives its sockets and timers.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::{Mutex, PoisonError};
use std::thread::JoinHandle;

use afs_core::{Error, Result};
use futures_util::FutureExt;
use tokio::runtime::{Handle, Id};
use tokio::sync::{oneshot, watch};
use tracing::instrument::{Instrument, WithSubscriber};

use crate::off_thread::STACK_BYTES;

thread_local! {
    static MAY_BLOCK: Cell<bool> = const { Cell::new(false) };
}

/// The runs that were dropped, by runtime. Each channel closes when its run has cleaned up.
static DROPPED: Mutex<Vec<(Id, watch::Receiver<()>)>> = Mutex::new(Vec::new());

/// Has the pipelines that this thread awaits run on it, for a program that does nothing else there. Dropping one
/// then returns when its fork is gone.
#[doc(hidden)]
pub fn run_on_this_thread() {
    MAY_BLOCK.set(true);
}

/// Waits until the runs that have been dropped on this runtime have deleted their forks. Dropping the runtime waits
/// for them too.
pub async fn cleaned_up() {
    let (runtime, dropped) =
        (Handle::current().id(), DROPPED.lock().unwrap_or_else(PoisonError::into_inner).clone());
    for (_, mut ended) in dropped.into_iter().filter(|(id, _)| *id == runtime) {
        let _ = ended.changed().await;
    }
}

pub(crate) async fn run<T: Send + 'static>(
    pipeline: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let pipeline = Box::pin(pipeline);
    if MAY_BLOCK.get() {
        return pipeline.await;
    }
    let pipeline = AssertUnwindSafe(pipeline.in_current_span().with_current_subscriber()).catch_unwind();
    let ((mut answer, outcome), (alive, ended), runtime) =
        (oneshot::channel(), watch::channel(()), Handle::current());
    let work = move || {
        let _alive = alive;
        run_on_this_thread();
        runtime.block_on(async {
            tokio::select! {
                biased;
                () = answer.closed() => {}
                outcome = pipeline => drop(answer.send(outcome)),
            }
        });
    };
    let thread = std::thread::Builder::new().name("afs-run".into()).stack_size(STACK_BYTES).spawn(work);
    let thread = Some(thread.map_err(|cause| Error::io("start a thread", cause))?);
    let mut running = Running { outcome, thread, ended, runtime: Handle::current() };
    let outcome = (&mut running.outcome).await.map_err(|cause| Error::io("finish the run", cause));
    running.thread = None;
    outcome?.unwrap_or_else(|panic| resume_unwind(panic))
}

struct Running<T> {
    outcome: oneshot::Receiver<T>,
    /// Absent once the run has ended.
    thread: Option<JoinHandle<()>>,
    ended: watch::Receiver<()>,
    runtime: Handle,
}

impl<T> Drop for Running<T> {
    fn drop(&mut self) {
        let Some(thread) = self.thread.take() else { return };
        self.outcome.close();
        let mut dropped = DROPPED.lock().unwrap_or_else(PoisonError::into_inner);
        dropped.retain(|(_, ended)| ended.has_changed().is_ok());
        dropped.push((self.runtime.id(), self.ended.clone()));
        drop(dropped);
        // A runtime that shuts down waits for this task, or drops it unstarted. Either joins the thread.
        let joined = Joined(Some(thread));
        self.runtime.spawn_blocking(move || drop(joined));
    }
}

struct Joined(Option<JoinHandle<()>>);

impl Drop for Joined {
    fn drop(&mut self) {
        let _ = self.0.take().map(JoinHandle::join);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    /// Says when its drop begins, and then waits to be let go.
    struct SlowToDrop(mpsc::Sender<()>, mpsc::Receiver<()>);

    impl Drop for SlowToDrop {
        fn drop(&mut self) {
            let _ = (self.0.send(()), self.1.recv());
        }
    }

    #[test]
    fn a_dropped_run_cleans_up_elsewhere_and_is_waited_for() {
        let ((began, beginning), (release, released)) = (mpsc::channel(), mpsc::channel());
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let fork = SlowToDrop(began, released);
        runtime.block_on(async {
            let run = run(async move { std::future::pending::<Result<()>>().await.map(|()| drop(fork)) });
            assert!(run.now_or_never().is_none());
            beginning.recv().unwrap();
            assert!(cleaned_up().now_or_never().is_none());
        });
        release.send(()).unwrap();
        drop(runtime);
        assert_eq!(beginning.try_recv(), Err(mpsc::TryRecvError::Disconnected));
    }
}
