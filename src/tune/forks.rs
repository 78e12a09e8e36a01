//! Spreading trials over several forks. The search itself stays on the first, since it compares times with each other.

use afs_bench::{Bench, is_statements_fault};
use afs_consensus::search::Set;
use afs_core::Result;
use futures_util::future::try_join_all;

use super::tuner::Tuner;

/// Work on one statement that compares only times of its own.
pub(super) trait Job {
    type Output;

    fn run(self, bench: &mut Bench) -> impl Future<Output = Result<Self::Output>> + Send;
}

impl Tuner<'_> {
    pub fn fork_count(&self) -> usize {
        1 + self.helpers.len()
    }

    /// Runs the jobs side by side, each on a fork that has the indexes of `set`. There are no more of them than forks.
    /// `None` is for one that failed through its statement's fault.
    pub async fn spread<J: Job>(&mut self, jobs: Vec<J>, set: &Set) -> Result<Vec<Option<J::Output>>> {
        let (hidden, limit) = (self.under(set).hidden, self.build_limit());
        let indexes = Vec::from_iter(self.candidates.iter().map(|it| &it.proposal.changes[..]));
        self.bench.build_limit = limit;
        let mut following = Vec::new();
        for helper in self.helpers.iter_mut().take(jobs.len().saturating_sub(1)) {
            following.push(helper.follow(&self.bench, &indexes, &hidden));
        }
        try_join_all(following).await?;
        let mut running = Vec::new();
        for (job, bench) in jobs.into_iter().zip([&mut self.bench].into_iter().chain(&mut self.helpers)) {
            running.push(run(job, bench));
        }
        try_join_all(running).await
    }
}

async fn run<J: Job>(job: J, bench: &mut Bench) -> Result<Option<J::Output>> {
    match job.run(bench).await {
        Err(error) if is_statements_fault(&error) => bench.recover().await.map(|()| None),
        output => output.map(Some),
    }
}
