//! The thread that a session's statements run on, and the one that interrupts them.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use afs_core::{Error, ErrorKind, Result};
use tokio::sync::{oneshot, watch};

use super::link::Link;
use crate::error::timed_out;
use crate::ffi::Connection;
use crate::instance::{Instance, run};

/// DuckDB forgets an interrupt when a statement starts, so one is sent at every tick until the work has ended.
const TICK: Duration = Duration::from_millis(10);
/// DuckDB plans recursively, and allows expressions a thousand deep.
const STACK_BYTES: usize = 64 << 20;
/// How long an interrupted statement is waited for. DuckDB hears nothing while it plans, which can take for ever.
const PATIENCE: Duration = Duration::from_secs(5);

type Job = Box<dyn FnOnce(&mut Link) + Send>;

struct Watched {
    connection: Arc<Connection>,
    deadline: Option<Instant>,
    cancelled: Arc<AtomicBool>,
    interrupted_at: Option<Instant>,
    restoring: Vec<String>,
}

impl Watched {
    fn is_over(&self) -> bool {
        self.cancelled.load(Ordering::Relaxed) || self.deadline.is_some_and(|end| Instant::now() >= end)
    }
}

/// Stops work at its time limit, or when nobody waits for it any more.
#[derive(Default)]
pub(super) struct Watch {
    running: Arc<Mutex<Option<Watched>>>,
    /// The current job's.
    cancelled: Arc<AtomicBool>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Watch {
    /// `restoring` puts the instance's settings back, should the work never end.
    pub(super) fn over<T>(
        &self,
        connection: &Arc<Connection>,
        limit: Duration,
        restoring: &[String],
        work: impl FnOnce(&Connection) -> Result<T>,
    ) -> Result<T> {
        let (deadline, cancelled) = (Instant::now().checked_add(limit), Arc::clone(&self.cancelled));
        *lock(&self.running) = Some(Watched {
            connection: Arc::clone(connection),
            deadline,
            cancelled,
            interrupted_at: None,
            restoring: restoring.to_vec(),
        });
        let outcome = work(connection);
        let is_over = lock(&self.running).take().is_some_and(|watched| watched.is_over());
        outcome.map_err(|error| if is_over { timed_out(limit) } else { error })
    }
}

pub(super) struct Worker {
    jobs: Option<mpsc::Sender<Job>>,
    /// Disconnects when the thread has closed its connections.
    ended: Mutex<mpsc::Receiver<()>>,
    /// Whether a statement was given up on, and the session with it.
    stuck: watch::Receiver<bool>,
}

/// A job's result. Dropping it cancels the job.
pub(super) struct Pending<T> {
    result: oneshot::Receiver<Result<T>>,
    cancelled: Arc<AtomicBool>,
}

impl<T> Pending<T> {
    pub(super) async fn wait(mut self) -> Result<T> {
        (&mut self.result)
            .await
            .map_err(|_| Error::new(ErrorKind::Connection, "the DuckDB session has ended"))?
    }
}

impl<T> Drop for Pending<T> {
    fn drop(&mut self) {
        self.cancelled.store(true, Ordering::Relaxed);
    }
}

impl Worker {
    pub(super) fn start(instance: Arc<Instance>) -> Result<Self> {
        let watch = Watch::default();
        let running = Arc::clone(&watch.running);
        let mut link = Link::new(Arc::clone(&instance), watch)?;
        let (instance, (give_up, stuck)) = (Arc::downgrade(&instance), watch::channel(false));
        let (jobs, queue) = mpsc::channel::<Job>();
        let ((alive, ended), (working, stopped)) = (mpsc::channel(), mpsc::channel::<()>());
        let work = move || {
            queue.into_iter().for_each(|job| job(&mut link));
            drop((link, working, alive));
        };
        let interrupt = move || {
            while stopped.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                let mut running = lock(&running);
                let Some(watched) = running.as_mut().filter(|watched| watched.is_over()) else { continue };
                watched.connection.interrupt();
                if watched.interrupted_at.get_or_insert_with(Instant::now).elapsed() > PATIENCE
                    && !*give_up.borrow()
                {
                    if let Some(Ok(other)) = instance.upgrade().map(|instance| instance.connect()) {
                        watched.restoring.iter().for_each(|sql| drop(run(&other, sql)));
                    }
                    give_up.send_replace(true);
                }
            }
        };
        let failed = |cause| Error::io("start a thread", cause);
        thread::Builder::new()
            .name("afs-duckdb".into())
            .stack_size(STACK_BYTES)
            .spawn(work)
            .map_err(failed)?;
        thread::Builder::new().name("afs-duckdb-watch".into()).spawn(interrupt).map_err(failed)?;
        Ok(Self { jobs: Some(jobs), ended: Mutex::new(ended), stuck })
    }

    /// Waits for something that the thread does, unless the thread has been given up on.
    pub(super) async fn unless_stuck<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut stuck = self.stuck.clone();
        tokio::select! {
            biased;
            true = async { stuck.wait_for(|stuck| *stuck).await.is_ok() } => {
                Err(Error::new(ErrorKind::Timeout, "DuckDB was still planning the statement well after its time limit")
                    .with_sqlstate("57014"))
            }
            outcome = work => outcome,
        }
    }

    /// Queues work behind whatever was submitted before.
    pub(super) fn submit<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Link) -> Result<T> + Send + 'static,
    ) -> Pending<T> {
        let (reply, result) = oneshot::channel();
        let pending = Pending { result, cancelled: Arc::default() };
        let cancelled = Arc::clone(&pending.cancelled);
        let job = move |link: &mut Link| {
            link.watch.cancelled = cancelled;
            let _ = reply.send(work(link));
        };
        // A job that cannot be sent is dropped with its reply, which `wait` reports.
        let _ = self.jobs.as_ref().map(|jobs| jobs.send(Box::new(job)));
        pending
    }
}

impl Drop for Worker {
    /// The source's lock is released, and the transaction is gone, by the time that this returns.
    fn drop(&mut self) {
        self.jobs = None;
        if !*self.stuck.borrow() {
            let _ = lock(&self.ended).recv_timeout(PATIENCE);
        }
    }
}
