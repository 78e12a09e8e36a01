//! Every statement measured afresh under the chosen set: which are harmed, and what the search learns of its plans.

use std::time::{Duration, Instant};

use afs_core::{Measurement, Result, WritePrice};

use super::lab::{Lab, Set};
use super::sampling::{DEAR_MS, is_slower};
use super::subject::{CERTAIN, Subject, TOLERANCE, Time};

/// A statement measured afresh under some set.
pub(super) struct Outcome {
    /// The candidates that it could see.
    pub visible: Vec<usize>,
    pub routes: Vec<usize>,
    /// One for each case.
    pub measurements: Vec<Measurement>,
    pub price: Option<WritePrice>,
}

impl Lab<'_> {
    /// About how long it takes to measure every statement afresh under the chosen set, and to mend it once.
    pub async fn checking_time(&mut self) -> Result<Duration> {
        let all = self.plan_all(&self.chosen.clone()).await?;
        let cases =
            self.subjects.iter().zip(&all).flat_map(|(subject, routes)| subject.cases.iter().zip(routes));
        let ms = cases.map(|(case, route)| {
            let (before, after) = (case.base_ms(), case.ms(*route));
            150.0
                + match (case.is_endless(), after * 1.6 < before) {
                    (true, true) => 2.0 * after,
                    (true, false) => 0.0,
                    (false, true) => 2.0 * (before.min(DEAR_MS) + after),
                    (false, false) if *route == 0 || case.is_like(*route, 0) => 2.0 * before,
                    (false, false) => (12.0 * before).min(2.0 * (DEAR_MS + before)),
                }
        });
        let budget = self.options.time_budget;
        Ok(Duration::from_secs_f64(2.0 * ms.sum::<f64>() / 1000.0).clamp(budget / 12, budget / 3))
    }

    /// Measures the statements that have not been measured under this set, and returns the harmed.
    pub async fn measure_all(&mut self, writes: bool, until: Instant) -> Result<Vec<usize>> {
        let set = self.advised();
        let (all, bare) = (self.plan_all(&set).await?, self.plan_all(&Set::new()).await?);
        // A slow plan that a mend has changed only in small parts keeps its measurement.
        for (at, routes) in all.iter().enumerate() {
            let is_harmed = self.harmed_case(at).is_some();
            let Subject { cases, outcome, .. } = &mut self.subjects[at];
            let Some(outcome) = outcome.as_mut().filter(|_| !is_harmed) else { continue };
            if cases
                .iter()
                .zip(routes)
                .zip(&outcome.routes)
                .all(|((case, new), old)| case.is_like(*new, *old))
            {
                outcome.routes.clone_from(routes);
            }
        }
        let is_due = |at: &usize| {
            let subject = &self.subjects[*at];
            let sees_all = subject.is_write() || subject.reach.hides_plans;
            let holds = |known: &Outcome| {
                known.routes == all[*at] && (!sees_all || known.visible == self.visible(*at, &set))
            };
            subject.is_write() == writes && !subject.outcome.as_ref().is_some_and(holds)
        };
        let mut due: Vec<_> = (0..self.subjects.len()).filter(is_due).collect();
        due.sort_by_key(|at| self.subjects[*at].is_bulk);
        for (position, at) in due.iter().copied().enumerate() {
            self.options.progress.step(format!(
                "Measuring {} afresh ({} of {})",
                self.subjects[at].entry.id,
                position + 1,
                due.len()
            ));
            // A part is kept back for what a mend changes.
            let left = if self.options.stop.is_requested() {
                Duration::ZERO
            } else {
                until.saturating_duration_since(Instant::now())
            };
            let cases = all[at].len();
            let allowance = left.mul_f64(0.6) / ((due.len() - position + 1) * cases) as u32;
            for (case, route) in all[at].iter().copied().enumerate() {
                let known = &self.subjects[at].cases[case];
                if known.is_endless() && known.routes[route].time == Time::Unknown {
                    self.settle(at, case, route, &set, known.base_ms()).await?;
                }
            }
            let mut price = None;
            if writes && !self.subjects[at].cases[0].is_endless() {
                self.make_room_on_pages(at).await?;
                price = self.write_price(at, &set).await?;
            }
            let mut measurements = Vec::new();
            for case in 0..cases {
                measurements
                    .push(self.measure(at, case, (bare[at][case], all[at][case]), &set, allowance).await?);
            }
            let (visible, routes) = (self.visible(at, &set), all[at].clone());
            self.subjects[at].outcome = Some(Outcome { visible, routes, measurements, price });
            self.learn(at);
        }
        Ok((0..self.subjects.len())
            .filter(|at| self.subjects[*at].is_write() == writes && self.harmed_case(*at).is_some())
            .collect())
    }

    /// The first case that the set makes slower. A write's upkeep is no harm here, since it is priced.
    pub fn harmed_case(&self, at: usize) -> Option<usize> {
        let subject = &self.subjects[at];
        let outcome = subject.outcome.as_ref().filter(|outcome| !outcome.visible.is_empty())?;
        let least_ms = subject.least_loss_ms();
        let has_upkeep = self.upkeep(at).iter().any(|(candidate, _)| outcome.visible.contains(candidate));
        (0..subject.cases.len()).find(|case| {
            let (measured, route) =
                (&outcome.measurements[*case], &subject.cases[*case].routes[outcome.routes[*case]]);
            let is_clear =
                measured.upper_bound || measured.interval.is_some_and(|interval| interval.high * 1.1 < 1.0);
            let is_alike = route.needs.is_empty() || subject.cases[*case].is_like(outcome.routes[*case], 0);
            match (has_upkeep, is_alike) {
                (true, true) => measured.upper_bound && !measured.lower_bound,
                (true, false) => is_slower(measured, 2.0, least_ms),
                // With the same plan, only planning or a function's own queries can have become slower.
                (false, true) => is_slower(measured, 1.1, least_ms) && is_clear,
                (false, false) => is_slower(measured, TOLERANCE, least_ms),
            }
        })
    }

    /// Fresh pairs say more about a plan than the search's few runs.
    fn learn(&mut self, at: usize) {
        let subject = &mut self.subjects[at];
        let Some(outcome) = &subject.outcome else { return };
        let (is_read, least_ms) = (!subject.is_write(), subject.least_loss_ms());
        for ((case, route), measured) in
            subject.cases.iter_mut().zip(&outcome.routes).zip(&outcome.measurements)
        {
            if subject.is_bulk {
                case.routes[0].time = Time::Run(measured.before_ms, 1);
            }
            if is_read
                && !measured.lower_bound
                && !measured.upper_bound
                && case.routes[0].shape == case.today.shape
            {
                case.today.samples_ms.clone_from(&measured.before_samples_ms);
            }
            let is_telling =
                (is_read || subject.is_bulk || is_slower(measured, 2.0, least_ms)) && !measured.lower_bound;
            if is_telling && !case.routes[*route].needs.is_empty() && case.routes[0].shape == case.today.shape
            {
                let ms = case.base_ms() / measured.speedup;
                // The search's own times have to agree with the pairs on whether there is harm.
                let is_harm = is_slower(measured, TOLERANCE, least_ms);
                let ms = match is_harm {
                    true => ms.max(case.base_ms() + 1.01 * least_ms),
                    false => ms.min(case.base_ms() * TOLERANCE),
                };
                case.routes[*route].time = Time::Run(ms, CERTAIN);
                // Or a mend would swap one small index after another, and meet the same harm each time.
                for other in 1..case.routes.len() {
                    if is_harm && case.is_like(other, *route) && !case.is_like(other, 0) {
                        case.routes[other].time = Time::Run(ms, CERTAIN);
                    }
                }
            }
        }
    }
}
