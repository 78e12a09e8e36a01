//! Adding up the attempts of one gap, strength or transform, in a way that their order cannot affect.

use std::collections::{BTreeMap, BTreeSet};

use super::Tally;
use super::attempt::{Attempt, Ending};
use crate::Entry;
use crate::error::Result;
use crate::head::Identity;
use crate::lines::Revisit;
use crate::scan::Line;

#[derive(Default)]
pub(super) struct Outcomes {
    counts: Tally,
    speedups: Vec<f64>,
}

impl Outcomes {
    pub(super) fn add(&mut self, attempt: &Attempt) {
        self.counts.attempts += 1;
        match attempt.ending {
            Ending::Gain => self.counts.wins += 1,
            Ending::Regression => self.counts.regressions += 1,
            Ending::Invalid | Ending::FalseGain => self.counts.invalid += 1,
            Ending::Neutral => {}
        }
        if attempt.ending > Ending::Invalid && !attempt.speedup.is_nan() {
            self.speedups.push(attempt.speedup);
        }
    }

    pub(super) fn tally(mut self) -> Tally {
        let count = self.speedups.len();
        if count == 0 {
            return self.counts;
        }
        let mut nth = |at| *self.speedups.select_nth_unstable_by(at, f64::total_cmp).1;
        Tally {
            median_speedup: Some(nth((count - 1) / 2).midpoint(nth(count / 2))),
            best_speedup: Some(nth(count - 1)),
            worst_speedup: Some(nth(0)),
            ..self.counts
        }
    }
}

/// How many attempts each query had.
#[derive(Default)]
pub(super) struct Queries<'a>(BTreeMap<&'a str, usize>);

impl Queries<'_> {
    pub(super) fn each_attempt(&self) -> Vec<String> {
        self.0.iter().flat_map(|(&query, &count)| std::iter::repeat_n(query.to_owned(), count)).collect()
    }

    pub(super) fn each_once(&self) -> BTreeSet<String> {
        self.0.keys().map(|&query| query.to_owned()).collect()
    }
}

#[derive(Default)]
pub(super) struct Group<'a> {
    pub(super) outcomes: Outcomes,
    pub(super) gains: Queries<'a>,
    pub(super) regressions: Queries<'a>,
    pub(super) settings: BTreeSet<&'a String>,
    /// The rank of the entry that speaks for the group, then its file and offset.
    exemplar: Option<(Ending, u64, Identity, usize, u64)>,
}

impl<'a> Group<'a> {
    /// Among attempts that ended alike, the one of most `merit` speaks for the group.
    pub(super) fn add(&mut self, file: usize, line: &'a Line<Attempt>, merit: f64) {
        let attempt = &line.value;
        self.outcomes.add(attempt);
        match attempt.ending {
            Ending::Gain => *self.gains.0.entry(&attempt.query).or_default() += 1,
            Ending::Regression => *self.regressions.0.entry(&attempt.query).or_default() += 1,
            _ => {}
        }
        // The bits of a positive float sort as it does, and `max` turns NaN into 0.
        let candidate = (attempt.ending, merit.max(0.0).to_bits(), line.identity, file, line.offset);
        self.exemplar = self.exemplar.max(Some(candidate));
    }

    pub(super) fn exemplar(&self, files: &mut [Revisit]) -> Result<Entry> {
        self.exemplar.map_or_else(|| Ok(Entry::default()), |(.., file, offset)| files[file].entry(offset))
    }
}
