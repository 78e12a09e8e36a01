//! One call timed without and with the chosen set, in as few runs as tell whether it is harmed.

use std::time::{Duration, Instant};

use afs_bench::{Shelf, Side, compare_apart, milliseconds, within_limit};
use afs_core::{Gain, Measurement, Result};

use super::lab::{Lab, Set};
use super::subject::{Case, Subject, TOLERANCE};
use crate::parameters::{is_statements_fault, or_nothing};

const MAX_PAIRS: usize = 40;
const ENOUGH_PAIRS: usize = 5;
/// A statement that may be harmed gets this many even when time is up, unless it is very slow.
const DOUBTFUL_PAIRS: usize = 7;
/// A machine may run this much slower than it did a while ago.
const DRIFT: f64 = 1.6;
/// A control slower than this is never run again for a plan that is far ahead of it.
pub(super) const DEAR_MS: f64 = 1000.0;

pub(super) fn is_slower(measured: &Measurement, tolerance: f64, least_ms: f64) -> bool {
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
pub(super) fn is_faster(measured: &Measurement) -> bool {
    let is_large = measured.speedup > 1.6 && measured.before_ms > measured.after_ms + Gain::MIN_MS;
    !measured.upper_bound && (measured.gain == Gain::Faster || is_large)
}

impl Lab<'_> {
    /// `bare` is the case's route with no candidate, and `route` its route under `set`.
    pub async fn measure(
        &mut self,
        at: usize,
        case: usize,
        (bare, route): (usize, usize),
        set: &Set,
        allowance: Duration,
    ) -> Result<Measurement> {
        let (none, chosen) = (self.hidden(at, &Set::new()), self.hidden(at, set));
        let subject = &self.subjects[at];
        let case = &subject.cases[case];
        let call = case.variant.call.clone().with_timeout(case.variant.call.timeout * 2);
        // New statistics cannot be hidden, so what they changed is compared with the samples from before.
        let has_moved =
            case.routes[bare].shape != case.today.shape && !(self.statistics.is_empty() && bare == route);
        let comparison = Comparison {
            subject,
            case,
            route,
            control: Side { call: &call, hidden: &none },
            candidate: Side { call: &call, hidden: &chosen },
            after_ms: case.ms(route),
            allowance,
            started: Instant::now(),
        };
        comparison.run(&mut self.shelf, has_moved).await
    }
}

struct Comparison<'a> {
    subject: &'a Subject,
    case: &'a Case,
    route: usize,
    control: Side<'a>,
    candidate: Side<'a>,
    /// What the search expects of the candidate.
    after_ms: f64,
    allowance: Duration,
    started: Instant,
}

impl Comparison<'_> {
    async fn run(&self, shelf: &mut Shelf, has_moved: bool) -> Result<Measurement> {
        let (case, today) = (self.case, &self.case.today);
        if case.is_endless() && case.routes[self.route].time == case.routes[0].time {
            return Ok(self.cut_off());
        }
        if let Some(measured) = self.untouched(shelf).await? {
            return Ok(measured);
        }
        // Where the control would take more than the statement's share, its latest samples stand in for it.
        let is_far_ahead = self.is_dear() && self.after_ms * 2.0 < case.base_ms();
        let measured = if !today.samples_ms.is_empty() && (today.timed_out || has_moved || is_far_ahead) {
            self.against_earlier_samples(shelf).await
        } else {
            let sides = [(self.control, case.base_ms()), (self.candidate, self.after_ms)];
            shelf.compare(self.role(), sides, |measured: &Measurement| self.is_enough(measured)).await
        };
        match measured {
            Err(error) if is_statements_fault(&error) => {
                tracing::debug!(%error, statement = self.subject.entry.id, "a statement failed under the chosen set");
                self.failed(shelf).await
            }
            measured => measured,
        }
    }

    fn role(&self) -> &Option<String> {
        &self.subject.entry.application.role
    }

    /// Whether its plan is today's.
    fn is_same(&self) -> bool {
        let route = &self.case.routes[self.route];
        route.shape == self.case.today.shape && route.needs.is_empty()
    }

    /// Whether its plan is today's but for small parts.
    fn is_alike(&self) -> bool {
        let case = self.case;
        self.is_same() || case.is_like(self.route, 0) && case.routes[0].shape == case.today.shape
    }

    fn is_dear(&self) -> bool {
        self.case.base_ms() > milliseconds(self.allowance).clamp(DEAR_MS / 4.0, DEAR_MS)
    }

    /// The measurement of a candidate that did not end.
    fn cut_off(&self) -> Measurement {
        let today = &self.case.today;
        let timeout =
            if today.timed_out { self.case.variant.call.timeout } else { self.candidate.call.timeout };
        let limit = [milliseconds(timeout)];
        let before: &[f64] = if today.samples_ms.is_empty() { &limit } else { &today.samples_ms };
        let mut measured = compare_apart(before, &limit, 0.0);
        (measured.lower_bound, measured.upper_bound) = (today.timed_out || today.samples_ms.is_empty(), true);
        measured
    }

    /// The measurement of a read that the set leaves as it is, where that needs no pairs.
    async fn untouched(&self, shelf: &mut Shelf) -> Result<Option<Measurement>> {
        let samples = &self.case.today.samples_ms;
        if !self.is_alike() || self.subject.is_write() || samples.is_empty() {
            return Ok(None);
        }
        if self.control.hidden == self.candidate.hidden {
            return Ok(Some(compare_apart(samples, samples, 0.0)));
        }
        if !self.is_dear() || self.subject.reach.hides_plans {
            return Ok(None);
        }
        // One run shows that it still works, and is both sides' time.
        Ok(match within_limit(shelf.sample(self.role(), self.candidate, self.after_ms).await)? {
            Some(ms) if self.is_same() || ms < DRIFT * self.case.base_ms() => {
                Some(compare_apart(&[ms], &[ms], 0.0))
            }
            Some(_) => None,
            None => Some(self.cut_off()),
        })
    }

    async fn against_earlier_samples(&self, shelf: &mut Shelf) -> Result<Measurement> {
        let (today, mut samples) = (&self.case.today, Vec::new());
        loop {
            match within_limit(shelf.sample(self.role(), self.candidate, self.after_ms).await)? {
                Some(ms) => samples.push(ms),
                None => return Ok(self.cut_off()),
            }
            if samples.len() >= ENOUGH_PAIRS
                || (samples.len() > 1 || self.after_ms > DEAR_MS) && self.started.elapsed() > self.allowance
            {
                let mut measured = compare_apart(&today.samples_ms, &samples, 0.95);
                (measured.lower_bound, measured.confirmed) = (today.timed_out, true);
                return Ok(measured);
            }
        }
    }

    fn is_enough(&self, measured: &Measurement) -> bool {
        let (subject, allowance, is_alike) = (self.subject, self.allowance, self.is_alike());
        let most = if subject.is_bulk { 3 } else { MAX_PAIRS };
        let (pairs, spent) = (measured.after_samples_ms.len(), self.started.elapsed());
        let is_safe = measured.interval.is_some_and(|interval| interval.low * TOLERANCE > 1.0)
            || measured.speedup > if pairs > 1 { 1.3 } else { 1.6 }
            || measured.after_ms < measured.before_ms + Gain::MIN_MS / 2.0 && measured.before_ms < 2.0
            || is_alike && !subject.reach.hides_plans && !is_slower(measured, 1.1, subject.least_loss_ms());
        let is_clear = measured.interval.is_some_and(|interval| interval.high * 1.1 < 1.0);
        // Where it is in doubt whether a statement is harmed, it gets more than its share of the time.
        let (wanted, patience) = match is_safe || is_clear {
            true => (ENOUGH_PAIRS, if is_alike { allowance / 4 } else { allowance / 2 }),
            false => (most, allowance * 3),
        };
        let is_unaffordable = spent > (allowance * 6).max(Duration::from_secs(3));
        pairs >= wanted.min(most)
            || spent > patience && (is_safe || pairs >= DOUBTFUL_PAIRS || is_unaffordable)
    }

    /// The measurement of a call that failed.
    async fn failed(&self, shelf: &mut Shelf) -> Result<Measurement> {
        let mut measured = self.cut_off();
        // A bulk write has not been run before, so it is not yet known which side is at fault.
        if self.case.today.samples_ms.is_empty()
            && let Some(ms) = or_nothing(shelf.sample(self.role(), self.control, DEAR_MS).await)?
        {
            measured = compare_apart(&[ms], &measured.after_samples_ms, 0.0);
            measured.upper_bound = true;
        }
        Ok(measured)
    }
}
