//! Every plan that a call has been seen to take, and that plan's time.

use afs_core::{Gain, Plan};

use super::Set;
use super::outline::outline;
use crate::constants::*;
use crate::selection::PlanOption;

/// PostgreSQL before 18 adds this to a plan's cost for a step that it was told to avoid.
const DISABLED_STEP: f64 = 1e10;

/// What is known of a plan's time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Time {
    /// It has not been run.
    #[default]
    Unknown,
    /// It was cut off.
    AtLeast(f64),
    /// The mean of some looks at it. A look is the best of a few runs in a row.
    Run(f64, u32),
}

impl Time {
    pub(super) fn and(self, look: Self) -> Self {
        match (self, look) {
            (Self::Run(mean, looks), Self::Run(ms, _) | Self::AtLeast(ms)) => {
                Self::Run(mean * (ms / mean).powf(1.0 / f64::from(looks + 1)), looks + 1)
            }
            _ => look,
        }
    }
}

/// One plan of one call.
#[derive(Clone, Debug, Default)]
pub struct KnownPlan {
    /// What tells it from every other plan.
    pub shape: u64,
    /// The same for plans that differ only in small parts.
    pub outline: u64,
    /// The candidates that it uses, in order.
    pub needs: Vec<usize>,
    /// The planner's cost.
    pub cost: f64,
    /// The search's own figure, which is never reported as measured.
    pub time: Time,
    /// The fewest candidates under which it was seen. It can be run only under a set that leads to it.
    pub(super) under: Vec<usize>,
}

impl KnownPlan {
    /// A plan that has not been run.
    pub fn new(plan: &Plan, needs: Vec<usize>) -> Self {
        let cost = plan.root.total_cost.max(0.01);
        Self { shape: plan.digest(), outline: outline(plan), needs, cost, ..Self::default() }
    }

    /// The same under settings that change its time and leave its steps, of which this is a digest.
    #[must_use]
    pub fn under_settings(self, digest: u64) -> Self {
        Self { shape: self.shape ^ digest, outline: self.outline ^ digest, ..self }
    }

    /// The planner's cost, without what it adds for each step of a method that is turned off.
    fn work(&self) -> f64 {
        if self.cost == f64::MAX { self.cost } else { (self.cost % DISABLED_STEP).max(0.01) }
    }

    /// The same with the plan of a statement that runs inside it.
    #[must_use]
    pub fn around(self, inner: &Plan) -> Self {
        let (shape, outline) =
            (self.shape.rotate_left(1) ^ inner.digest(), self.outline.rotate_left(1) ^ outline(inner));
        Self { shape, outline, cost: self.cost + inner.root.total_cost, ..self }
    }
}

/// The plans of one call.
#[derive(Clone, Debug)]
pub struct CasePlans {
    /// How common the call is, beside its statement's others.
    pub weight: f64,
    /// The part of each plan's time that is planning, which no index takes away; 0 where it is a small part.
    pub planning_ms: f64,
    /// The first is its plan with no candidate.
    pub plans: Vec<KnownPlan>,
}

impl CasePlans {
    /// Its time with no candidate.
    pub fn base_ms(&self) -> f64 {
        self.ms(0)
    }

    /// The part of a plan's time that an index might take away.
    pub(super) fn running_ms(&self, at: usize) -> f64 {
        (self.ms(at) - self.planning_ms).max(self.ms(at) * LEAST_RUNNING)
    }

    /// Whether it is cut off when it has no candidate.
    pub(super) fn is_endless(&self) -> bool {
        matches!(self.plans[0].time, Time::AtLeast(_))
    }

    /// Whether it is cut off with this plan too.
    pub(super) fn stays_endless(&self, at: usize) -> bool {
        self.is_endless() && self.plans[at].time == self.plans[0].time
    }

    /// A plan's time; where it has not been run, that of the most alike plan, scaled by their costs.
    pub fn ms(&self, at: usize) -> f64 {
        let plan = &self.plans[at];
        match plan.time {
            Time::Run(ms, _) => ms,
            Time::AtLeast(ms) => ms * if self.stays_endless(at) { 1.0 } else { PAST_THE_LIMIT },
            Time::Unknown => {
                let distance = |other: &usize| {
                    let other = &self.plans[*other];
                    let shared = plan.needs.iter().filter(|need| other.needs.contains(need)).count();
                    (plan.work() / other.work()).ln().abs()
                        + DISTANCE_OF_AN_INDEX * (plan.needs.len() + other.needs.len() - 2 * shared) as f64
                };
                let timed = (0..self.plans.len()).filter(|other| self.plans[*other].time != Time::Unknown);
                match timed.min_by(|a, b| distance(a).total_cmp(&distance(b))) {
                    Some(nearest) if self.plans[nearest].cost == f64::MAX => self.ms(nearest),
                    Some(nearest) => {
                        self.ms(nearest)
                            + self.running_ms(nearest) * (plan.work() / self.plans[nearest].work() - 1.0)
                    }
                    None => plan.work() / COST_PER_MS,
                }
            }
        }
    }

    /// Whether a plan differs from a slow one that has been run only in small parts.
    pub(super) fn is_like(&self, at: usize, timed: usize) -> bool {
        let (plan, other) = (&self.plans[at], &self.plans[timed]);
        let is_slow = matches!(other.time, Time::Run(ms, _) if ms > ALIKE_FROM_MS || self.planning_ms > 0.0)
            || self.stays_endless(timed);
        is_slow
            && plan.outline == other.outline
            && (plan.work() / other.work() - 1.0).abs() < 1.5 * SMALL_PART
    }

    /// Gives a plan that has not been run the time of one like it, and returns whether there was one.
    pub(super) fn borrow_time(&mut self, at: usize) -> bool {
        let like = (0..self.plans.len())
            .find(|timed| self.plans[at].time == Time::Unknown && self.is_like(at, *timed));
        like.inspect(|like| self.plans[at].time = self.plans[*like].time).is_some()
    }

    /// Whether a plan is too slow for a set that leads to it to be chosen.
    pub(super) fn is_harmful(&self, at: usize, is_write: bool) -> bool {
        let (ms, doubt) = match self.plans[at].time {
            Time::Unknown => return false,
            Time::Run(ms, looks @ ..CERTAIN) => (ms, DOUBT / f64::from(looks)),
            Time::AtLeast(ms) | Time::Run(ms, _) => (ms, 0.0),
        };
        let tolerance = if is_write { WRITE_TOLERANCE } else { TOLERANCE + doubt };
        !self.is_endless() && ms > self.base_ms() * tolerance && ms > self.base_ms() + Gain::MIN_MS
    }

    /// Whether it is so by too little, and on too few looks, to be sure.
    pub(super) fn seems_harmful(&self, at: usize, is_write: bool) -> bool {
        let is_doubtful = |ms, looks| looks < SECOND_OPINIONS.0 && ms < SECOND_OPINIONS.1 * self.base_ms();
        matches!(self.plans[at].time, Time::Run(ms, looks) if is_doubtful(ms, looks))
            && self.is_harmful(at, is_write)
    }

    /// Adds a plan that was seen with `hidden` missing, and returns its position.
    pub(super) fn record(&mut self, plan: KnownPlan, hidden: &Set) -> usize {
        let known =
            self.plans.iter().position(|known| (known.shape, &known.needs) == (plan.shape, &plan.needs));
        let at = known.unwrap_or(self.plans.len());
        match self.plans.get_mut(at) {
            Some(known) if plan.under.len() < known.under.len() => known.under = plan.under,
            Some(_) => {}
            None => self.plans.push(plan),
        }
        self.borrow_time(at);
        // The planner treats costs within a percent as equal, and an index can change an estimate without
        // being used. So a plan that it passed over is made to cost more.
        let taken = self.plans[at].cost;
        for (_, passed) in self.plans.iter_mut().enumerate().filter(|(other, _)| *other != at) {
            if passed.cost <= taken && !passed.needs.iter().any(|need| hidden.contains(need)) {
                passed.cost = taken + 1e-6 * (taken % DISABLED_STEP);
            }
        }
        at
    }

    /// A plan as the choice sees it. One that has not been run counts at `share` of its estimate.
    pub(super) fn option(&self, at: usize, is_write: bool, share: f64) -> PlanOption {
        let (plan, base) = (&self.plans[at], self.base_ms());
        let ms =
            self.ms(at) + if plan.time == Time::Unknown { (share - 1.0) * self.running_ms(at) } else { 0.0 };
        let is_safe = plan.needs.is_empty()
            || self.is_like(at, 0)
            || base < QUICK_MS
            || ms < RISKY_PLAN.0 * base
            || matches!(plan.time, Time::Run(_, CERTAIN..));
        let is_idle = base - ms < Gain::MIN_MS || ms > base * (1.0 - LEAST_GAIN);
        // Among plans this quick, the planner's cost says more than the luckier run.
        let least = (3.0 * Gain::MIN_MS + Gain::MIN_MS.min(base * plan.cost / self.plans[0].cost)) / 2.0;
        let counted = if is_idle {
            ms.max(base)
        } else if ms < 2.0 * Gain::MIN_MS {
            least.min(base / 2.0).max(ms / 2.0)
        } else {
            ms
        };
        let ms = counted * if is_safe { 1.0 } else { RISKY_PLAN.1 };
        PlanOption { needs: plan.needs.clone(), cost: plan.cost, ms, harmful: self.is_harmful(at, is_write) }
    }
}
