//! How a library talks to whoever is waiting for it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::Serialize;

/// Something that happened during a run.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Event {
    /// The kind of work that the steps from here on are. A run returns to a phase, and may name the same one again.
    Phase {
        /// Which.
        phase: Phase,
    },
    /// What is being done now. It replaces the step before.
    Step {
        /// A few words.
        message: String,
    },
    /// Something worth keeping on the screen.
    Note {
        /// A sentence.
        message: String,
    },
    /// A change is in the source database, and has passed the checks that follow it.
    OptimizationApplied {
        /// The run whose advice it is.
        run_id: String,
    },
    /// Nothing more is to be done about a run. It follows [`OptimizationApplied`](Self::OptimizationApplied).
    TaskCompleted {
        /// The run.
        run_id: String,
    },
}

/// A kind of work. A step's words may change between releases, and these do not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Phase {
    /// Reading the source's catalog, plans or workload.
    Reading,
    /// Making a fork, or starting a private server.
    Forking,
    /// Timing statements as they are.
    Baseline,
    /// Waiting for models and other proposers.
    Proposing,
    /// Building changes, and timing statements under them.
    Measuring,
    /// Comparing answers.
    Verifying,
    /// Changing the source.
    Applying,
    /// Taking a change to the source back.
    Undoing,
    /// Deleting forks.
    CleaningUp,
}

type Listener = dyn Fn(&Event) + Send + Sync;

/// Where events go. The default drops them.
#[derive(Clone, Default)]
pub struct Progress(Option<Arc<Listener>>);

impl Progress {
    /// Sends events to a callback, which should return quickly.
    pub fn new(listener: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(listener)))
    }

    /// Sends an event.
    pub fn send(&self, event: &Event) {
        if let Some(listener) = &self.0 {
            listener(event);
        }
    }

    /// Sends an [`Event::Phase`].
    pub fn enter(&self, phase: Phase) -> &Self {
        self.send(&Event::Phase { phase });
        self
    }

    /// Sends an [`Event::Step`], in the phase that was last entered.
    pub fn step(&self, message: impl Into<String>) {
        self.send(&Event::Step { message: message.into() });
    }

    /// Sends an [`Event::Note`].
    pub fn note(&self, message: impl Into<String>) {
        self.send(&Event::Note { message: message.into() });
    }
}

impl fmt::Debug for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Progress")
    }
}

type Answerer = dyn Fn(&str) -> bool + Send + Sync;

/// Who is asked before something that needs consent. The default says no.
#[derive(Clone, Default)]
pub struct Confirm(Option<Arc<Answerer>>);

impl Confirm {
    /// Puts each question to a callback, which may block.
    pub fn new(answer: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(answer)))
    }

    /// Says yes to everything.
    pub fn yes() -> Self {
        Self::new(|_| true)
    }

    /// Asks.
    pub fn ask(&self, question: &str) -> bool {
        self.0.as_ref().is_some_and(|answer| answer(question))
    }
}

impl fmt::Debug for Confirm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Confirm")
    }
}

/// Asks a search to end early with its best so far. Clones share one request.
#[derive(Clone, Debug, Default)]
pub struct Stop(Arc<AtomicBool>);

impl Stop {
    /// Asks.
    pub fn request(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Whether anyone has asked.
    pub fn is_requested(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}
