//! From a database on which the answers differed to a witness that shows it again on empty tables.

use std::time::Instant;

use afs_core::Result;

use super::sample::Sample;
use super::shrink::Shrinker;
use super::stage::Stage;
use crate::Difference;

/// The share of the time left that shrinking may take. The rest is for the replay.
const SHRINKING: f64 = 0.6;

pub(crate) struct Witness {
    /// How the answers differ, in words that hold no values.
    pub reason: String,
    pub script: Vec<String>,
    pub params: Vec<Option<String>>,
    pub has_real_values: bool,
    pub answers: Difference,
    pub(super) sample: Sample,
}

impl Stage<'_> {
    /// The smallest database like one whose difference was confirmed. `None` where that shows ties to be the cause.
    pub async fn shrunk(&self, sample: Sample) -> Result<Option<Sample>> {
        let now = Instant::now();
        let deadline =
            self.judge.deadline.map(|end| now + end.saturating_duration_since(now).mul_f64(SHRINKING));
        let small = Shrinker { stage: self, best: sample.clone(), deadline }.shrink().await?;
        Ok(match self.confirmed(&small, 0).await? {
            Some(found) if !found.doubtful => Some(small),
            _ => (!self.judge.shape.has_inner_ties).then_some(sample),
        })
    }

    /// `None` where the difference does not show again, or ties might explain it.
    pub async fn replayed(&self, sample: Sample) -> Result<Option<Box<Witness>>> {
        let found = self.afresh(Box::pin(self.confirmed(&sample, 0))).await?;
        let Some(found) = found.filter(|found| !found.doubtful) else { return Ok(None) };
        let statements = self.script(&sample).into_iter().chain(self.refresh.iter().cloned());
        let mut script = Vec::from_iter(statements.map(|sql| sql + ";"));
        if script.is_empty() {
            script.push("-- The tables stay empty.".to_owned());
        }
        Ok(Some(Box::new(Witness {
            reason: found.reason,
            script,
            params: sample.params(self.schema, self.values),
            has_real_values: sample.has_real_values(self.schema, self.values),
            answers: found.answers,
            sample,
        })))
    }
}
