//! Choosing a set from what is known, and looking at what it really does.

use std::time::{Duration, Instant};

use afs_bench::milliseconds;
use afs_consensus::selection::Reach;
use afs_core::{Gain, Result};

use super::lab::{Lab, Set};
use super::subject::{TOLERANCE, Time};

/// A plan that has not been run counts at this share of its estimate, so that a choice tries it out.
pub(super) const HOPE: f64 = 0.97;
/// The same where there is little time to try anything out.
const CAUTION: f64 = 1.15;
/// Where a statement is cut off, a new plan for it is given at least this long.
const PATIENCE_MS: f64 = 2000.0;
/// A plan is dear where one run takes this share of the time budget.
const DEAR_SHARE: f64 = 0.002;
const MENDS: usize = 5;

impl Lab<'_> {
    /// Times a route, unless its statement never finishes and the planner expects little better of this plan.
    pub async fn settle(
        &mut self,
        at: usize,
        case: usize,
        route: usize,
        set: &Set,
        limit_ms: f64,
    ) -> Result<()> {
        let known = &mut self.subjects[at].cases[case];
        let was = known.routes[route].time;
        known.borrow_time(route);
        if known.routes[route].time != was {
            return Ok(());
        }
        let endless = Time::AtLeast(known.base_ms());
        let failed: Vec<_> =
            known.routes.iter().filter(|other| other.time == endless).map(|other| other.cost).collect();
        let least = failed.iter().copied().fold(f64::INFINITY, f64::min);
        let has_finished =
            known.routes.iter().any(|other| matches!(other.time, Time::Run(..)) && other.cost >= least * 0.9);
        if known.is_endless() && !has_finished && known.routes[route].cost > least * 0.5 {
            known.routes[route].time = endless;
            return Ok(());
        }
        // A plan that cures such a statement is far faster, so it is not waited for as long.
        let cure_ms = (known.base_ms() / 4.0).max(known.base_ms().min(PATIENCE_MS));
        let limit_ms = if known.is_endless() { limit_ms.min(cure_ms) } else { limit_ms };
        self.time(at, case, route, set, limit_ms).await?;
        let known = &mut self.subjects[at].cases[case];
        if matches!(known.routes[route].time, Time::AtLeast(ms) if known.is_endless() && ms >= cure_ms) {
            known.routes[route].time = endless;
        }
        Ok(())
    }

    /// Plans every statement under a set, and runs the plans whose times are not yet known well enough. The
    /// dearest are run last, and only while the set looks better than the chosen one. Returns false where
    /// `until` came first.
    async fn observe(&mut self, set: &Set, until: Instant) -> Result<bool> {
        let all = self.plan_all(set).await?;
        let mut open = Vec::new();
        for (at, (subject, routes)) in self.subjects.iter().zip(&all).enumerate() {
            for (case, (known, route)) in subject.cases.iter().zip(routes.iter().copied()).enumerate() {
                let is_open = match known.routes[route].time {
                    Time::Unknown => !subject.is_bulk,
                    Time::AtLeast(ms) => ms < known.base_ms(),
                    // One slow run may have been the machine's doing.
                    Time::Run(ms, looks) => {
                        looks < 3 && ms < 1.5 * known.base_ms() && subject.is_harmed(case, route)
                    }
                };
                open.extend(is_open.then(|| (known.ms(route), at, case, route)));
            }
        }
        open.sort_by(|a, b| a.0.total_cmp(&b.0));
        for (ms, at, case, route) in open {
            if ms > self.dear_ms() && !self.is_better(set).await? {
                break;
            } else if Instant::now() > until {
                return Ok(false);
            }
            let limit_ms = TOLERANCE * self.subjects[at].cases[case].base_ms() + Gain::MIN_MS;
            self.settle(at, case, route, set, limit_ms).await?;
        }
        Ok(true)
    }

    pub async fn score(&mut self, set: &Set) -> Result<f64> {
        let routes = self.plan_all(set).await?;
        Ok(self.selection(1.0, Some(&routes)).score(set))
    }

    /// Chooses a set, looks at what it really does, and chooses again nearby until it does as foreseen. The
    /// best that was seen becomes the chosen set. After `choosing_ends`, harm is only met with removals.
    pub async fn decide(
        &mut self,
        reach: Reach,
        hope: f64,
        choosing_ends: Instant,
        until: Instant,
    ) -> Result<()> {
        let (mut set, mut reach) = (self.chosen.clone(), reach);
        // With nothing to show yet, even a stop waits for one set to be looked at.
        let is_first = self.chosen.is_empty();
        let last = if is_first { self.deadline.max(until) + self.options.time_budget / 10 } else { until };
        let mut tried = Vec::new();
        for mend in 0..MENDS {
            if self.is_past(if mend == 0 { until } else { choosing_ends }) && !(is_first && mend == 0) {
                break;
            }
            let next = self.selection(if mend < 2 { hope } else { CAUTION }, None).choose(&set, reach);
            if tried.contains(&next) || !self.observe(&next, last).await? {
                break;
            }
            self.adopt_if_better(&next, until).await?;
            tried.push(next.clone());
            (set, reach) = (next, if reach == Reach::Least { reach } else { Reach::Near });
        }
        // Mending can go on finding new harm, but removals come to an end.
        while self.observe(&set, last).await? {
            self.adopt_if_better(&set, until).await?;
            let rest = &self.without_unused(&set).await? - &self.culprits(&set).await?;
            if rest == set {
                break;
            }
            set = rest;
        }
        Ok(())
    }

    async fn adopt_if_better(&mut self, set: &Set, until: Instant) -> Result<()> {
        if self.is_better(set).await? {
            self.look_again(set, until).await?;
        }
        if self.is_better(set).await? {
            self.chosen.clone_from(set);
        }
        Ok(())
    }

    async fn is_better(&mut self, set: &Set) -> Result<bool> {
        Ok(self.score(set).await? > self.score(&self.chosen.clone()).await?)
    }

    /// Of many plans, a choice takes those whose one run was lucky. So each that may really be no faster than
    /// the statement is today gets a second run, and so does today's.
    async fn look_again(&mut self, set: &Set, until: Instant) -> Result<()> {
        let dear_ms = 2.0 * self.dear_ms();
        for (at, routes) in self.plan_all(set).await?.into_iter().enumerate() {
            for (case, route) in routes.into_iter().enumerate() {
                for (timed, under) in [(route, set), (0, &Set::new())] {
                    let known = &self.subjects[at].cases[case];
                    let base_ms = known.base_ms();
                    let is_doubtful = route != 0
                        && !known.is_like(route, 0)
                        && 2.0 * known.ms(route) > base_ms
                        && base_ms < dear_ms;
                    if is_doubtful
                        && matches!(known.routes[timed].time, Time::Run(_, 1))
                        && !self.is_past(until)
                    {
                        self.time(at, case, timed, under, 2.0 * base_ms).await?;
                    }
                }
            }
        }
        Ok(())
    }

    fn dear_ms(&self) -> f64 {
        DEAR_SHARE * milliseconds(self.options.time_budget)
    }

    /// For each call that a set harms, the index at fault that is missed least.
    async fn culprits(&mut self, set: &Set) -> Result<Set> {
        let (selection, mut culprits) = (self.selection(1.0, None), Set::new());
        for (at, routes) in self.plan_all(set).await?.into_iter().enumerate() {
            for (case, route) in routes.into_iter().enumerate() {
                let subject = &self.subjects[at];
                if !subject.is_harmed(case, route) {
                    continue;
                }
                let mut suspects = subject.cases[case].routes[route].needs.clone();
                // An index can change an estimate, and so a plan, without being used.
                for seen in if suspects.is_empty() { self.visible(at, set) } else { Vec::new() } {
                    let is_needed = self.plan(at, &(set - &Set::from([seen]))).await?[case] != route;
                    suspects.extend(is_needed.then_some(seen));
                }
                if suspects.is_empty() {
                    suspects = self.visible(at, set);
                }
                if !suspects.iter().any(|suspect| culprits.contains(suspect)) {
                    let without =
                        |one: usize| (selection.score(&(&(set - &culprits) - &Set::from([one]))), one);
                    let least = suspects.into_iter().map(without).max_by(|a, b| a.0.total_cmp(&b.0));
                    culprits.extend(least.map(|(_, suspect)| suspect));
                }
            }
        }
        Ok(culprits)
    }

    /// Chooses again, now that a measurement has spoken against the chosen set.
    pub async fn mend(&mut self, deadline: Instant) -> Result<()> {
        let left = deadline.saturating_duration_since(Instant::now());
        let until = Instant::now() + (left / 3).max(Duration::from_secs(2));
        self.decide(Reach::Least, CAUTION, until, until).await
    }

    pub async fn without_unused(&mut self, set: &Set) -> Result<Set> {
        let routes = self.plan_all(set).await?;
        Ok(self.subjects.iter().zip(&routes).flat_map(|(subject, routes)| subject.needs(routes)).collect())
    }
}
