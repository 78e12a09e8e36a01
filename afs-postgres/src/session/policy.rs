//! What a fork asks of each session on it.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use afs_core::Settings;

use super::give_way::Mark;
use crate::reach::Guard;

#[derive(Default)]
pub(crate) struct ForkPolicy {
    /// The login's settings at the source, where the fork does not store them.
    pub settings: Settings,
    pub guard: Guard,
    /// Present on a clone that outlives the run, and whose connections a pooler may share with others.
    pub ledger: Option<Arc<Ledger>>,
}

/// How a run's sessions and objects are told from other clients'.
pub(crate) struct Ledger {
    pub mark: Mark,
    names: Mutex<BTreeSet<String>>,
}

impl Ledger {
    pub fn new() -> Self {
        Self { mark: Mark::new(), names: Mutex::default() }
    }

    /// Every name in the DDL that the run has sent.
    pub fn names(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.names.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
