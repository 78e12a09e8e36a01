//! A few databases of thousands of rows, for counts that no small one reaches.

use std::collections::HashSet;

use afs_core::Result;
use rand::seq::IndexedRandom;

use super::generate::Generator;
use super::reading::Reading;
use super::sample::Sample;
use super::scale::{SMALL, small_counts};
use super::stage::{Extras, Outcome, Stage};
use super::witness::Witness;
use crate::Effort;

/// The most rows in one database, which take about a second to load.
pub(super) const MAX_SERIES: u64 = 250_000;
/// The most databases, and the most rows in all of them: where a difference is known to be there, and where it may be.
const LIFTING: (usize, usize) = (60, 1_000_000);
const REACHING: (usize, usize) = (40, 150_000);
/// How many of the smallest databases that gave rows are copied from, and how many new ones.
const PARENTS: usize = 4;

/// What to try.
pub(super) struct Large {
    parents: Vec<Sample>,
    /// The numbers of copies to choose from.
    copies: Vec<u64>,
    allowance: (usize, usize),
}

impl Large {
    /// From a witness for the statements with their counts scaled down. It lacks the rows that scaling took off.
    pub fn lifting(witness: Sample, unscaled: &Reading) -> Self {
        let large = small_counts(&unscaled.counts)
            .into_iter()
            .filter(|(count, _)| (SMALL + 1..=MAX_SERIES).contains(count));
        let lacking = |(count, small): (u64, u64)| {
            let taken = count - small.min(count - 1);
            [taken, taken, taken, taken + 1, count - 2, count - 1, count, count + 1]
        };
        Self { parents: vec![witness], copies: large.flat_map(lacking).collect(), allowance: LIFTING }
    }

    /// For numbers of rows that cannot be scaled down. `None` where small databases reach them all.
    pub fn reaching(
        mut parents: Vec<Sample>,
        generator: &mut Generator<'_>,
        sizes: impl Iterator<Item = u64>,
    ) -> Option<Self> {
        parents.sort_by_key(Sample::rows);
        parents.retain(|parent| parent.rows() as u64 <= 4 * SMALL);
        parents.truncate(PARENTS);
        parents.extend((0..PARENTS).map(|_| generator.units()));
        let large = sizes.filter(|size| (SMALL + 1..=MAX_SERIES).contains(size));
        let copies = Vec::from_iter(large.flat_map(|size| [size - 1, size, size + 1]));
        (!copies.is_empty()).then_some(Self { parents, copies, allowance: REACHING })
    }

    pub async fn search(
        &self,
        stage: &Stage<'_>,
        generator: &mut Generator<'_>,
        effort: &mut Effort,
    ) -> Result<Option<Box<Witness>>> {
        let (mut seen, mut rows) = (HashSet::new(), 0);
        for _ in 0..8 * self.allowance.0 {
            let choice = self.parents.choose(&mut generator.rng).zip(self.copies.choose(&mut generator.rng));
            let Some((parent, copies)) =
                choice.filter(|_| seen.len() < self.allowance.0 && rows < self.allowance.1)
            else {
                break;
            };
            let sample = generator.inflated(parent, *copies).filter(|it| it.rows() as u64 <= 2 * MAX_SERIES);
            let Some(sample) = sample.filter(|sample| seen.insert(sample.clone())) else { continue };
            match stage.afresh(Box::pin(stage.attempt(&sample, Extras::default()))).await? {
                Outcome::Rejected(_) => effort.rejected += 1,
                Outcome::Skipped => (effort.skipped, rows) = (effort.skipped + 1, rows + sample.rows()),
                outcome => {
                    (effort.databases, rows) = (effort.databases + 1, rows + sample.rows());
                    if matches!(outcome, Outcome::Differed(_))
                        && let Some(witness) = stage.replayed(sample).await?
                    {
                        return Ok(Some(witness));
                    }
                }
            }
        }
        Ok(None)
    }
}
