//! Many databases at once. Nearly all of them give two identical answers, and need no second look.

use std::time::Duration;

use afs_core::{ErrorKind, Result, RowSink, Scene};

use super::sample::Sample;
use super::stage::{Agreement, Outcome, Stage};
use crate::answer::Answer;
use crate::judge::tolerate;

/// A statement that takes longer on a few rows is most likely a recursion that never ends.
const TIMEOUT: Duration = Duration::from_millis(400);

/// Both statements' answers on each database, in turn.
struct Answers {
    all: Vec<Answer>,
    parts: usize,
}

impl RowSink for Answers {
    fn row(&mut self, result: usize, values: &[Option<&str>]) -> Result<()> {
        self.all.get_mut(result / self.parts).map_or(Ok(()), |answer| answer.row(result % self.parts, values))
    }
}

impl Stage<'_> {
    /// The outcome on each database, or `None` where it takes an [`attempt`](Self::attempt) to know.
    pub async fn screen(&self, samples: &[Sample]) -> Result<Vec<Option<Outcome>>> {
        let judge = &self.judge;
        let unknown = || samples.iter().map(|_| None).collect();
        if samples.len() < 2 || !judge.setup.is_empty() {
            return Ok(unknown());
        }
        // Even if every one is cut off, the group ends by the deadline.
        let limit =
            TIMEOUT.min(judge.limit(Duration::MAX)? / samples.len() as u32).max(Duration::from_millis(1));
        let calls = [&judge.original, &judge.candidate].map(|side| side.call.clone().with_timeout(limit));
        let scene = |sample: &Sample| {
            Scene::new(self.loading(sample).join(";\n"), sample.params(self.schema, self.values))
        };
        let scenes: Vec<_> = samples.iter().map(scene).collect();
        let parts = judge.layouts.len();
        let mut answers =
            Answers { all: (0..2 * samples.len()).map(|_| Answer::new(parts)).collect(), parts };
        let Some(outcomes) =
            tolerate(judge.session.rehearse(&calls, &judge.effects(), &scenes, &mut answers).await)?
        else {
            return Ok(unknown());
        };
        let outcome = |(counts, pair): (Result<Vec<u64>>, &[Answer])| match counts {
            Ok(counts) if pair[0].is_identical(&pair[1], judge.shape.ordered) => {
                Some(Outcome::Agreed(Agreement::new(counts.first().copied()?, &pair[0])))
            }
            Err(error) if error.kind() == ErrorKind::Timeout && limit == TIMEOUT => Some(Outcome::TimedOut),
            // Only a write can break a constraint, so for a query it was the rows.
            Err(error) if parts == 1 && error.constraint().is_some() => Some(Outcome::Rejected(error)),
            _ => None,
        };
        Ok(outcomes.into_iter().zip(answers.all.chunks(2)).map(outcome).collect())
    }
}
