//! Many indexes on one fork at once, of which a statement is shown any set.
//!
//! Each is built once and committed. Those that a statement must not see are dropped in a savepoint, which
//! takes a tenth of a millisecond each and is taken back by a rollback. So both sides of a comparison run in
//! one session and read the same pages.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use afs_core::{
    Application, Call, Change, Fork, ForkInfo, ForkProvider, ForkRequest, Measurement, QueryExecutor, Result,
};
use afs_sql::{Mode, script};

use crate::audit::{Difference, inventory};
use crate::estimate::{compare_pairs, typical};
use crate::sampling::milliseconds;

const DROP_LIMIT: Duration = Duration::from_secs(60);
const MAX_SESSIONS: usize = 8;
/// A call faster than this is repeated for each sample, after a run that reloads what the drops invalidated.
const QUICK_MS: f64 = 8.0;

/// What building a change took.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Built {
    /// The growth of all relations.
    pub bytes: u64,
    /// The time.
    pub ms: f64,
}

/// One side of a comparison.
#[derive(Clone, Copy, Debug)]
pub struct Side<'a> {
    /// What to run.
    pub call: &'a Call,
    /// The changes that it must not see.
    pub hidden: &'a BTreeSet<usize>,
}

/// A fork with changes that can each be hidden. A change is known by the number of changes before it.
pub struct Shelf {
    /// One for each role; the first holds the savepoints.
    sessions: Vec<(Option<String>, Box<dyn QueryExecutor>)>,
    /// What each open savepoint has dropped.
    layers: Vec<Vec<usize>>,
    /// What drops each change; nothing once it is gone.
    drops: Vec<String>,
    fork: Box<dyn Fork>,
}

impl Shelf {
    /// Makes a fork.
    pub async fn open(provider: &dyn ForkProvider, request: &ForkRequest) -> Result<Self> {
        let fork = provider.create(request).await?;
        let session = fork.connect(&Application::default()).await?;
        Ok(Self { sessions: vec![(None, session)], layers: Vec::new(), drops: Vec::new(), fork })
    }

    /// The fork.
    pub fn fork(&self) -> &ForkInfo {
        self.fork.info()
    }

    /// A session whose calls run as `role`, inside a transaction in which exactly `hidden` is missing.
    pub async fn session(
        &mut self,
        role: &Option<String>,
        hidden: &BTreeSet<usize>,
    ) -> Result<&dyn QueryExecutor> {
        if self.sessions[0].0 != *role {
            self.release().await?;
            let session = match self.sessions.iter().position(|(held, _)| held == role) {
                Some(at) => self.sessions.remove(at),
                None => {
                    let mut application = Application::default();
                    application.role.clone_from(role);
                    (role.clone(), self.fork.connect(&application).await?)
                }
            };
            self.sessions.insert(0, session);
            self.sessions.truncate(MAX_SESSIONS);
        }
        let is_present = |change: &&usize| !self.drops[**change].is_empty();
        let kept =
            self.layers.iter().take_while(|layer| layer.iter().all(|change| hidden.contains(change))).count();
        let session = &*self.sessions[0].1;
        while self.layers.len() > kept {
            self.layers.pop();
            session.rollback().await?;
        }
        let dropped: BTreeSet<_> = self.layers.iter().flatten().copied().collect();
        let layer: Vec<_> = hidden.difference(&dropped).filter(is_present).copied().collect();
        if !layer.is_empty() || self.layers.is_empty() {
            let sql: Vec<_> = layer.iter().map(|change| self.drops[*change].as_str()).collect();
            session.begin().await?;
            self.layers.push(layer);
            session.execute(&sql.join(";"), DROP_LIMIT).await?;
        }
        Ok(session)
    }

    /// Ends the transaction, so that nothing is hidden or locked, and returns its session.
    pub async fn release(&mut self) -> Result<&dyn QueryExecutor> {
        let session = &*self.sessions[0].1;
        while self.layers.pop().is_some() {
            session.rollback().await?;
        }
        Ok(session)
    }

    /// Builds changes for good, and checks that they did only what they declare.
    pub async fn commit(&mut self, changes: &[Change], limit: Duration) -> Result<Built> {
        self.release().await?;
        let session = &*self.sessions[0].1;
        session.begin().await?;
        let work = async {
            let before = inventory(session, changes).await?;
            let started = Instant::now();
            session.execute(&script(changes, Mode::Transaction).setup.join(";\n"), limit).await?;
            let ms = milliseconds(started.elapsed());
            let after = inventory(session, changes).await?;
            let difference = Difference::between(&before, &after);
            difference.check_declared(changes)?;
            let bytes = difference.new_bytes();
            session.commit().await?;
            Ok(Built { bytes, ms })
        };
        match work.await {
            Ok(built) => Ok(built),
            Err(error) => session.rollback().await.and(Err(error)),
        }
    }

    /// Builds an index that can be hidden.
    pub async fn add(&mut self, index: &Change, limit: Duration) -> Result<Built> {
        let changes = std::slice::from_ref(index);
        let built = self.commit(changes, limit).await?;
        self.drops.push(script(changes, Mode::Transaction).undo.join(";"));
        Ok(built)
    }

    /// Drops changes for good.
    pub async fn discard(&mut self, changes: impl IntoIterator<Item = usize>) -> Result<()> {
        let sql: Vec<_> = changes.into_iter().map(|change| std::mem::take(&mut self.drops[change])).collect();
        let session = self.release().await?;
        session.execute(&sql.join(";"), DROP_LIMIT).await
    }

    /// One sample of a call that is expected to take about `expected_ms`.
    pub async fn sample(&mut self, role: &Option<String>, side: Side<'_>, expected_ms: f64) -> Result<f64> {
        if side.call.statement.kind.is_write() {
            // The versions of a row that were rolled back are cleared from its page only after the transaction.
            self.release().await?;
        }
        let session = self.session(role, side.hidden).await?;
        if expected_ms >= QUICK_MS {
            session.explain(side.call).await?;
            return Ok(milliseconds(session.time(side.call).await?.elapsed));
        }
        let mut times = Vec::new();
        for _ in 0..=(QUICK_MS / expected_ms).clamp(2.0, 9.0) as usize {
            times.push(milliseconds(session.time(side.call).await?.elapsed));
        }
        times.remove(0);
        times.sort_by(f64::total_cmp);
        Ok(times[(times.len() - 1) / 2])
    }

    /// Samples two sides in alternating pairs until `is_enough`. Each comes with its expected time.
    pub async fn compare(
        &mut self,
        role: &Option<String>,
        sides: [(Side<'_>, f64); 2],
        mut is_enough: impl FnMut(&Measurement) -> bool + Send,
    ) -> Result<Measurement> {
        let mut samples = [Vec::new(), Vec::new()];
        loop {
            let first = samples[0].len().count_ones() as usize % 2;
            for at in [first, 1 - first] {
                let expected_ms = if samples[at].is_empty() { sides[at].1 } else { typical(&samples[at]) };
                samples[at].push(self.sample(role, sides[at].0, expected_ms).await?);
            }
            let mut measured = compare_pairs(&samples[0], &samples[1], 0.95);
            if is_enough(&measured) {
                measured.confirmed = true;
                return Ok(measured);
            }
        }
    }

    /// Drops what was added, since a fork that the user supplied lives on, and deletes the fork.
    pub async fn close(mut self) -> Result<()> {
        let discarded = self.discard(0..self.drops.len()).await;
        drop(self.sessions);
        self.fork.delete().await.and(discarded)
    }
}
