//! Doing no harm: the chosen set is measured afresh on every statement, and mended until none is slower.

use std::time::{Duration, Instant};

use afs_bench::{Side, compare_apart, milliseconds, within_limit};
use afs_core::{Gain, Measurement, Result, WritePrice};

use super::lab::{Lab, Set};
use super::subject::{CERTAIN, Subject, TOLERANCE, Time};
use crate::parameters::{is_statements_fault, or_nothing};

const MAX_PAIRS: usize = 40;
const ENOUGH_PAIRS: usize = 5;
/// A statement that may be harmed gets this many even when time is up, unless it is very slow.
const DOUBTFUL_PAIRS: usize = 7;
/// A machine may run this much slower than it did a while ago.
const DRIFT: f64 = 1.6;
/// After this many mends, whatever still harms a statement is only dropped.
const MENDS: usize = 4;
/// A control slower than this is never run again for a plan that is far ahead of it.
const DEAR_MS: f64 = 1000.0;

/// A statement measured afresh under some set.
pub(super) struct Outcome {
    /// The candidates that it could see.
    pub visible: Vec<usize>,
    pub routes: Vec<usize>,
    /// One for each case.
    pub measurements: Vec<Measurement>,
    pub price: Option<WritePrice>,
}

fn is_slower(measured: &Measurement, tolerance: f64, least_ms: f64) -> bool {
    // A statement too slow to run often is judged together with its run in the search, which saw no harm.
    let tolerance = match measured.after_samples_ms.len() {
        _ if measured.upper_bound => tolerance,
        1 => tolerance.max(1.25),
        2 => tolerance.max(1.15),
        _ => tolerance,
    };
    // Whatever else the machine does only adds to a time, so real harm shows in the best runs too.
    let best = |samples: &[f64]| samples.iter().copied().fold(f64::INFINITY, f64::min);
    let is_real = measured.gain == Gain::Slower
        || best(&measured.after_samples_ms) > best(&measured.before_samples_ms) * tolerance.sqrt();
    !measured.lower_bound
        && is_real
        && measured.speedup * tolerance < 1.0
        && measured.after_ms > measured.before_ms + least_ms
}

/// A few pairs give a wide interval, so a large gain counts without one.
fn is_faster(measured: &Measurement) -> bool {
    let is_large = measured.speedup > 1.6 && measured.before_ms > measured.after_ms + Gain::MIN_MS;
    !measured.upper_bound && (measured.gain == Gain::Faster || is_large)
}

impl Lab<'_> {
    /// The chosen set with what the rewrites need.
    pub fn advised(&self) -> Set {
        self.chosen.union(&self.pinned).copied().collect()
    }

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

    /// Measures the reads, and then the writes too if `with_writes`, until the set does no harm.
    pub async fn check(&mut self, with_writes: bool, until: Instant) -> Result<()> {
        for mends in 0.. {
            self.chosen = self.without_unused(&self.chosen.clone()).await?;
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

    /// Measures the statements that have not been measured under this set, and returns the harmed.
    async fn measure_all(&mut self, writes: bool, until: Instant) -> Result<Vec<usize>> {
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

    async fn measure(
        &mut self,
        at: usize,
        case: usize,
        (bare, route): (usize, usize),
        set: &Set,
        allowance: Duration,
    ) -> Result<Measurement> {
        let (none, chosen) = (self.hidden(at, &Set::new()), self.hidden(at, set));
        let subject = &self.subjects[at];
        let (role, known) = (&subject.entry.application.role, &subject.cases[case]);
        let (today, after_ms, least_ms) = (&known.today, known.ms(route), subject.least_loss_ms());
        let call = known.variant.call.clone().with_timeout(known.variant.call.timeout * 2);
        let (control, candidate) =
            (Side { call: &call, hidden: &none }, Side { call: &call, hidden: &chosen });
        let cut_off = || {
            let limit = milliseconds(if today.timed_out { known.variant.call.timeout } else { call.timeout });
            let before = if today.samples_ms.is_empty() { &[limit][..] } else { &today.samples_ms };
            let mut measured = compare_apart(before, &[limit], 0.0);
            (measured.lower_bound, measured.upper_bound) =
                (today.timed_out || today.samples_ms.is_empty(), true);
            measured
        };
        if known.is_endless() && known.routes[route].time == known.routes[0].time {
            return Ok(cut_off());
        }
        let is_same = known.routes[route].shape == today.shape && known.routes[route].needs.is_empty();
        let is_alike = is_same || known.is_like(route, 0) && known.routes[0].shape == today.shape;
        let started = Instant::now();
        // New statistics cannot be hidden, so what they changed is compared with the samples from before.
        let has_moved =
            known.routes[bare].shape != today.shape && !(self.statistics.is_empty() && bare == route);
        // Where the control would take more than the statement's share, its latest samples stand in for it.
        let is_dear = known.base_ms() > milliseconds(allowance).clamp(DEAR_MS / 4.0, DEAR_MS);
        let is_far_ahead = is_dear && after_ms * 2.0 < known.base_ms();
        let is_untouched = is_alike && !subject.is_write() && !today.samples_ms.is_empty();
        if is_untouched && none == chosen {
            return Ok(compare_apart(&today.samples_ms, &today.samples_ms, 0.0));
        } else if is_untouched && is_dear && !subject.reach.hides_plans {
            // One run shows that it still works, and is both sides' time.
            match within_limit(self.shelf.sample(role, candidate, after_ms).await)? {
                Some(ms) if is_same || ms < DRIFT * known.base_ms() => {
                    return Ok(compare_apart(&[ms], &[ms], 0.0));
                }
                Some(_) => {}
                None => return Ok(cut_off()),
            }
        }
        let measured = if !today.samples_ms.is_empty() && (today.timed_out || has_moved || is_far_ahead) {
            let mut samples = Vec::new();
            loop {
                match within_limit(self.shelf.sample(role, candidate, after_ms).await) {
                    Ok(Some(ms)) => samples.push(ms),
                    other => break other.map(|_| cut_off()),
                }
                if samples.len() >= ENOUGH_PAIRS
                    || (samples.len() > 1 || after_ms > DEAR_MS) && started.elapsed() > allowance
                {
                    let mut measured = compare_apart(&today.samples_ms, &samples, 0.95);
                    (measured.lower_bound, measured.confirmed) = (today.timed_out, true);
                    break Ok(measured);
                }
            }
        } else {
            let most = if subject.is_bulk { 3 } else { MAX_PAIRS };
            let is_enough = |measured: &Measurement| {
                let (pairs, spent) = (measured.after_samples_ms.len(), started.elapsed());
                let is_safe = measured.interval.is_some_and(|interval| interval.low * TOLERANCE > 1.0)
                    || measured.speedup > if pairs > 1 { 1.3 } else { 1.6 }
                    || measured.after_ms < measured.before_ms + Gain::MIN_MS / 2.0
                        && measured.before_ms < 2.0
                    || is_alike && !subject.reach.hides_plans && !is_slower(measured, 1.1, least_ms);
                let is_clear = measured.interval.is_some_and(|interval| interval.high * 1.1 < 1.0);
                // Where it is in doubt whether a statement is harmed, it gets more than its share of the time.
                let (wanted, patience) = match is_safe || is_clear {
                    true => (ENOUGH_PAIRS, if is_alike { allowance / 4 } else { allowance / 2 }),
                    false => (most, allowance * 3),
                };
                let is_unaffordable = spent > (allowance * 6).max(Duration::from_secs(3));
                pairs >= wanted.min(most)
                    || spent > patience && (is_safe || pairs >= DOUBTFUL_PAIRS || is_unaffordable)
            };
            self.shelf.compare(role, [(control, known.base_ms()), (candidate, after_ms)], is_enough).await
        };
        match measured {
            Err(error) if is_statements_fault(&error) => {
                tracing::debug!(%error, statement = subject.entry.id, "a statement failed under the chosen set");
                let mut measured = cut_off();
                // A bulk write has not been run before, so it is not yet known which side is at fault.
                if today.samples_ms.is_empty()
                    && let Some(ms) = or_nothing(self.shelf.sample(role, control, DEAR_MS).await)?
                {
                    measured = compare_apart(&[ms], &measured.after_samples_ms, 0.0);
                    measured.upper_bound = true;
                }
                Ok(measured)
            }
            measured => measured,
        }
    }

    /// The first case that the set makes slower. A write's upkeep is no harm here, since it is priced.
    fn harmed_case(&self, at: usize) -> Option<usize> {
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
