//! Doing no harm: the chosen set is mended until no statement is slower under it.

use std::time::Instant;

use afs_bench::Side;
use afs_core::Result;

use super::afresh::Outcome;
use super::lab::{Lab, Set};
use super::sampling::is_faster;
use crate::parameters::or_nothing;

/// After this many mends, whatever still harms a statement is only dropped.
const MENDS: usize = 4;

impl Lab<'_> {
    /// The chosen set with what the rewrites need.
    pub fn advised(&self) -> Set {
        self.chosen.union(&self.pinned).copied().collect()
    }

    /// Measures the reads, and then the writes too if `with_writes`, until the set does no harm.
    pub async fn check(&mut self, with_writes: bool, until: Instant) -> Result<()> {
        for mends in 0.. {
            self.chosen = self.without_unused(&self.chosen.clone()).await?;
            self.prefer_safer_forms().await?;
            let mut harmed = self.measure_all(false, until).await?;
            if harmed.is_empty() && with_writes {
                harmed = self.measure_all(true, until).await?;
                if harmed.is_empty()
                    && !self.reprice_writes(mends < MENDS).await?
                    && !self.drop_idle().await?
                {
                    break;
                }
            } else if harmed.is_empty() {
                break;
            }
            if mends < MENDS && !harmed.is_empty() && !self.options.stop.is_requested() {
                let ids: Vec<_> = harmed.iter().map(|at| self.subjects[*at].entry.id.as_str()).collect();
                self.options.progress.step(format!("Mending a set that slows {}", ids.join(", ")));
                self.mend(until).await?;
            }
            for at in harmed {
                self.drop_culprit(at).await?;
            }
        }
        Ok(())
    }

    /// Takes out an index that only the search's noisy times spoke for, and returns whether there was one.
    async fn drop_idle(&mut self) -> Result<bool> {
        'candidates: for candidate in self.chosen.difference(&self.pinned).copied().collect::<Vec<_>>() {
            let mut rest = self.advised();
            rest.remove(&candidate);
            for at in 0..self.subjects.len() {
                let subject = &self.subjects[at];
                let Some(outcome) = &subject.outcome else { continue };
                let is_used = subject.needs(&outcome.routes).contains(&candidate)
                    || subject.reach.hides_plans && outcome.visible.contains(&candidate);
                if !is_used {
                    continue;
                }
                if outcome.measurements.iter().any(is_faster) {
                    continue 'candidates;
                }
                // It may be what keeps this statement off a slower plan through another index.
                let routes = self.plan(at, &rest).await?;
                if !self.subjects[at].needs(&routes).is_empty() {
                    continue 'candidates;
                }
            }
            self.ban(candidate);
            return Ok(true);
        }
        Ok(false)
    }

    /// Where a statement is still harmed as it was, takes out the index at fault that is missed least.
    async fn drop_culprit(&mut self, at: usize) -> Result<()> {
        let set = self.advised();
        let (routes, visible) = (self.plan(at, &set).await?, self.visible(at, &set));
        let subject = &self.subjects[at];
        let is_as_it_was = |known: &Outcome| {
            known.routes == routes && (known.visible == visible || !subject.needs(&routes).is_empty())
        };
        let Some(case) = self.harmed_case(at).filter(|_| subject.outcome.as_ref().is_some_and(is_as_it_was))
        else {
            self.subjects[at].outcome = None;
            return Ok(());
        };
        let needs = subject.cases[case].routes[routes[case]].needs.clone();
        let mut merits = Vec::new();
        for suspect in if needs.is_empty() { &visible } else { &needs } {
            let rest = &set - &Set::from([*suspect]);
            // Where no plan shows an index at work, only a run can tell which it is.
            let merit = match needs.is_empty() {
                true => -self.sample_under(at, case, &rest).await?,
                false => self.score(&rest).await?,
            };
            merits.push((merit, *suspect));
        }
        if let Some((_, culprit)) = merits.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)) {
            self.ban(culprit);
        }
        self.subjects[at].outcome = None;
        Ok(())
    }

    async fn sample_under(&mut self, at: usize, case: usize, set: &Set) -> Result<f64> {
        let (hidden, subject) = (self.hidden(at, set), &self.subjects[at]);
        let side = Side { call: &subject.cases[case].variant.call, hidden: &hidden };
        let sample = self.shelf.sample(&subject.entry.application.role, side, subject.cases[case].base_ms());
        Ok(or_nothing(sample.await)?.unwrap_or(f64::MAX))
    }

    pub fn ban(&mut self, candidate: usize) {
        self.candidates[candidate].is_out = true;
        self.chosen.remove(&candidate);
        self.pinned.remove(&candidate);
    }
}
