//! A statement on the fork, with every plan that it has been seen to take and that plan's time.

use std::collections::{BTreeSet, HashMap};

use afs_consensus::selection;
use afs_core::{Evidence, Gain, Reach, TableName};
use afs_postgres::workload::Entry;

use super::afresh::Outcome;
use super::outline::SMALL_PART;
use super::singles::Tweak;
use crate::parameters::Variant;

/// A plan this much slower is taken to do harm. It is under a tenth, since the next measurement will differ.
pub(super) const TOLERANCE: f64 = 1.06;
/// One look at a plan is this far off too often, so that among many statements some would always seem harmed.
const DOUBT: f64 = 0.12;
/// The looks that a time from alternating pairs counts for.
pub(super) const CERTAIN: u32 = 20;
/// A plan has to save this share of the time, so that noise buys no index.
const LEAST_GAIN: f64 = 0.08;
/// A new plan that gains little may yet prove slower, so it counts as this much worse until pairs have timed it.
const DISTURBANCE: f64 = 1.1;
/// From this time on, a plan takes as long as one that differs from it only in small parts.
const ALIKE_FROM_MS: f64 = 200.0;
/// Where calls are not known, nothing suggests that a statement runs so often that less than this is a loss.
const LEAST_UNCOUNTED_LOSS_MS: f64 = 0.7;

/// What is known of a plan's time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Time {
    Unknown,
    /// It was cut off.
    AtLeast(f64),
    /// The mean of some looks at it. A look is the best of a few runs in a row, at a steady pace.
    Run(f64, u32),
}

impl Time {
    pub fn with_look(self, ms: f64) -> Self {
        match self {
            Self::Run(mean, looks) => {
                Self::Run(mean * (ms / mean).powf(1.0 / f64::from(looks + 1)), looks + 1)
            }
            _ => Self::Run(ms, 1),
        }
    }
}

pub(super) struct Route {
    pub shape: u64,
    pub outline: u64,
    /// The candidates that it uses, in order.
    pub needs: Vec<usize>,
    /// The fewest candidates under which it was seen. It can be run only under a set that leads to it.
    pub under: Vec<usize>,
    pub cost: f64,
    pub time: Time,
}

/// A call as it runs before any change.
#[derive(Clone, Default)]
pub(super) struct Today {
    pub shape: u64,
    /// Empty for a write that has not been run.
    pub samples_ms: Vec<f64>,
    pub timed_out: bool,
}

/// One call on which a statement is judged.
pub(super) struct Case {
    pub variant: Variant,
    pub today: Today,
    /// The first is its plan with no candidate.
    pub routes: Vec<Route>,
}

impl Case {
    pub fn base_ms(&self) -> f64 {
        self.ms(0)
    }

    /// Whether it is cut off when it has no candidate.
    pub fn is_endless(&self) -> bool {
        matches!(self.routes[0].time, Time::AtLeast(_))
    }

    /// A plan's time; where it has not been run, that of the most alike plan, scaled by their costs.
    pub fn ms(&self, at: usize) -> f64 {
        let route = &self.routes[at];
        match route.time {
            Time::Run(ms, _) => ms,
            Time::AtLeast(ms) if route.time == self.routes[0].time => ms,
            Time::AtLeast(ms) => 1.3 * ms,
            Time::Unknown => {
                let distance = |other: &Route| {
                    let shared = route.needs.iter().filter(|need| other.needs.contains(need)).count();
                    (route.cost / other.cost).ln().abs()
                        + 0.1 * (route.needs.len() + other.needs.len() - 2 * shared) as f64
                };
                let known = (0..self.routes.len()).filter(|other| self.routes[*other].time != Time::Unknown);
                let nearest =
                    known.min_by(|a, b| distance(&self.routes[*a]).total_cmp(&distance(&self.routes[*b])));
                nearest
                    .map_or(route.cost / 100.0, |other| self.ms(other) * route.cost / self.routes[other].cost)
            }
        }
    }

    /// Whether a plan differs from a slow one that has been run only in small parts.
    pub fn is_like(&self, at: usize, timed: usize) -> bool {
        let (route, timed) = (&self.routes[at], &self.routes[timed]);
        let is_slow = match timed.time {
            Time::Run(ms, _) => ms > ALIKE_FROM_MS,
            cut_off => self.is_endless() && cut_off == self.routes[0].time,
        };
        is_slow && route.outline == timed.outline && (route.cost / timed.cost - 1.0).abs() < 1.5 * SMALL_PART
    }

    /// Gives a plan that has not been run the time of one like it.
    pub fn borrow_time(&mut self, at: usize) {
        if self.routes[at].time == Time::Unknown
            && let Some(like) = (0..self.routes.len()).find(|timed| self.is_like(at, *timed))
        {
            self.routes[at].time = self.routes[like].time;
        }
    }

    fn is_harmful(&self, at: usize, is_write: bool, least_ms: f64) -> bool {
        let (ms, doubt) = match self.routes[at].time {
            Time::Unknown => return false,
            Time::AtLeast(ms) => (ms, 0.0),
            Time::Run(ms, looks) => (ms, if looks < CERTAIN { DOUBT / f64::from(looks) } else { 0.0 }),
        };
        // A write's time holds its indexes' upkeep, which is weighed against the gains.
        let tolerance = if is_write { 2.0 } else { TOLERANCE + doubt };
        !self.is_endless() && ms > self.base_ms() * tolerance && ms > self.base_ms() + least_ms
    }

    /// Adds a plan that was seen with `hidden` missing, and returns its position.
    pub fn record(&mut self, route: Route, hidden: &BTreeSet<usize>) -> usize {
        let known =
            self.routes.iter().position(|known| (known.shape, &known.needs) == (route.shape, &route.needs));
        let at = known.unwrap_or(self.routes.len());
        match self.routes.get_mut(at) {
            Some(known) if route.under.len() < known.under.len() => known.under = route.under,
            Some(_) => {}
            None => self.routes.push(route),
        }
        self.borrow_time(at);
        // The planner treats costs within a percent as equal, and an index can change an estimate without
        // being used. So a plan that it passed over is made to cost more.
        let taken = self.routes[at].cost;
        for (_, passed) in self.routes.iter_mut().enumerate().filter(|(other, _)| *other != at) {
            if passed.cost <= taken && !passed.needs.iter().any(|need| hidden.contains(need)) {
                passed.cost = taken * (1.0 + 1e-6);
            }
        }
        at
    }
}

pub(super) struct Subject {
    pub entry: Entry,
    pub cases: Vec<Case>,
    pub reach: Reach,
    /// For the first case. Its plan is the latest that was analysed.
    pub evidence: Evidence,
    /// The route that this plan belongs to.
    pub analysed: usize,
    pub columns: BTreeSet<(TableName, String)>,
    /// The indexes that its first plan scanned.
    pub indexes_today: BTreeSet<String>,
    /// Whether it inserts, updates or deletes, and does not only lock.
    pub changes_rows: bool,
    /// A write of so many rows that running it would change how the others read the table. It is judged by
    /// the planner's cost until they have all been measured.
    pub is_bulk: bool,
    /// The route of each case under some sets of candidates on its tables.
    pub seen: HashMap<Vec<usize>, Vec<usize>>,
    /// The measured upkeep of indexes over the estimated.
    pub upkeep_factor: f64,
    pub outcome: Option<Outcome>,
    pub tweak: Option<Tweak>,
    pub notes: Vec<String>,
}

impl Subject {
    pub fn is_write(&self) -> bool {
        self.changes_rows
    }

    /// A call that is slower by less than this has come to no harm.
    pub fn least_loss_ms(&self) -> f64 {
        if self.entry.counted { Gain::MIN_MS } else { LEAST_UNCOUNTED_LOSS_MS }
    }

    pub fn is_harmed(&self, case: usize, route: usize) -> bool {
        self.cases[case].is_harmful(route, self.is_write(), self.least_loss_ms())
    }

    /// Each case's share of the statement's time. The generic plan only has to come to no harm.
    pub fn share(&self, case: usize) -> f64 {
        let weight = |case: &Case| if case.variant.is_generic() { 0.0 } else { case.variant.weight };
        weight(&self.cases[case]) / self.cases.iter().map(weight).sum::<f64>()
    }

    pub fn mean(&self, ms: impl Fn(usize) -> f64) -> f64 {
        (0..self.cases.len()).map(|case| self.share(case) * ms(case)).sum()
    }

    pub fn ms(&self, routes: &[usize]) -> f64 {
        self.mean(|case| self.cases[case].ms(routes[case]))
    }

    pub fn needs(&self, routes: &[usize]) -> BTreeSet<usize> {
        self.cases.iter().zip(routes).flat_map(|(case, at)| &case.routes[*at].needs).copied().collect()
    }

    /// A route as the choice sees it. One that has not been run counts at `hope` times its estimate.
    pub fn offer(&self, case: usize, at: usize, hope: f64) -> selection::Route {
        let (harmful, case) = (self.is_harmed(case, at), &self.cases[case]);
        let (route, base) = (&case.routes[at], case.base_ms());
        let ms = case.ms(at) * if route.time == Time::Unknown { hope } else { 1.0 };
        let is_safe = route.needs.is_empty()
            || case.is_like(at, 0)
            || base < 5.0 * self.least_loss_ms()
            || matches!(route.time, Time::Run(_, CERTAIN..));
        let is_idle = base - ms < Gain::MIN_MS || ms > base * (1.0 - LEAST_GAIN);
        // Among plans this quick, the smaller index should win and not the luckier run.
        let counted = ms.max(if is_idle { base } else { (2.0 * Gain::MIN_MS).min(base / 2.0) });
        let risk = if is_safe || ms < 0.75 * base { 1.0 } else { DISTURBANCE };
        selection::Route { needs: route.needs.clone(), cost: route.cost, ms: counted * risk, harmful }
    }
}
