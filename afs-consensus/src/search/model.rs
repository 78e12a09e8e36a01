//! All that the search knows: the statements with their plans, the candidates, and the best set so far.

use std::collections::{BTreeMap, HashMap};

use afs_core::{Objective, Outcome};

use super::Set;
use super::plans::{CasePlans, KnownPlan, Time};
use crate::constants::*;
use crate::selection::{Selection, StatementOptions};

/// An index that is on the fork.
#[derive(Clone, Debug, Default)]
pub struct Candidate {
    /// Its size.
    pub bytes: u64,
    /// It was dropped again, or may not be chosen.
    pub is_out: bool,
    /// It has been held against its forms that take every row.
    pub(super) was_challenged: bool,
    /// A variant has been measured to gain by it.
    pub(super) serves_a_variant: bool,
}

/// What a candidate on one of a statement's tables may mean to it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Effect {
    /// Whether it starts with something that the statement reads.
    pub may_serve: bool,
    /// Its table's rows over those of the statement's largest.
    pub table_share: f64,
    /// The milliseconds that keeping it up to date adds to a call; 0 for a statement that does not.
    pub upkeep_ms: f64,
}

/// A statement measured afresh under some set.
#[derive(Clone, Debug)]
pub struct Checked {
    /// The candidates that it could see.
    pub visible: Vec<usize>,
    /// Each case's plan.
    pub plans: Vec<usize>,
    /// What came of each case.
    pub outcomes: Vec<Outcome>,
}

/// A route as the search sees it: a statement as it is written, or a variant, which is other text or settings for one.
#[derive(Clone, Debug, Default)]
pub struct StatementPlans {
    /// Its name.
    pub id: String,
    /// How often it runs.
    pub calls: f64,
    /// Whether it inserts, updates or deletes, and does not only lock.
    pub is_write: bool,
    /// A write of so many rows that running it would change how the others read the table. It is judged by
    /// the planner's cost until they have all been measured.
    pub is_bulk: bool,
    /// Whether it runs queries that its plan does not show.
    pub hides_plans: bool,
    /// The calls on which it is judged.
    pub cases: Vec<CasePlans>,
    /// The candidates on its tables.
    pub effects: BTreeMap<usize, Effect>,
    /// The plan of each case under some sets of those.
    pub seen: HashMap<Vec<usize>, Vec<usize>>,
    /// Its latest fresh measurement.
    pub checked: Option<Checked>,
    /// For a variant, its statement's position.
    pub variant_of: Option<usize>,
    /// How many candidates there were when it had been shown them all.
    pub shown: usize,
    /// The shapes of the plans on which variants have been looked for.
    pub varied: Vec<u64>,
}

impl StatementPlans {
    /// Gives a variant up.
    pub fn retire(&mut self) {
        *self = Self { variant_of: self.variant_of, ..Self::default() };
    }

    /// Whether it is a variant that was given up.
    pub fn is_retired(&self) -> bool {
        self.cases.is_empty()
    }

    /// The candidates on its tables that a set lacks.
    pub fn hidden(&self, set: &Set) -> Set {
        self.effects.keys().copied().filter(|at| !set.contains(at)).collect()
    }

    /// Those that it has.
    pub fn visible(&self, set: &Set) -> Vec<usize> {
        self.effects.keys().copied().filter(|at| set.contains(at)).collect()
    }

    pub(super) fn share(&self, case: usize) -> f64 {
        self.cases[case].weight / self.cases.iter().map(|case| case.weight).sum::<f64>()
    }

    /// The mean of some figure over its cases, by how common they are.
    pub fn mean(&self, of_case: impl Fn(usize) -> f64) -> f64 {
        (0..self.cases.len()).map(|case| self.share(case) * of_case(case)).sum()
    }

    /// Its time with these plans.
    pub fn ms(&self, plans: &[usize]) -> f64 {
        self.mean(|case| self.cases[case].ms(plans[case]))
    }

    /// The part of that which an index might take away.
    pub(super) fn running_ms(&self, plans: &[usize]) -> f64 {
        self.mean(|case| self.cases[case].running_ms(plans[case]))
    }

    /// Whether, with these plans, enough of its time is running for an index to make it faster.
    pub(super) fn has_room(&self, plans: &[usize]) -> bool {
        self.ms(plans) > TOO_QUICK_MS
            && self.running_ms(plans) * CHARGE_IN_A_PLAN > self.ms(plans) * (CHARGE_IN_A_PLAN - 1.0)
    }

    /// The candidates that these plans use.
    pub fn needs(&self, plans: &[usize]) -> Set {
        self.cases.iter().zip(plans).flat_map(|(case, at)| &case.plans[*at].needs).copied().collect()
    }

    /// The candidates of a set that it keeps up to date, with the milliseconds for each.
    pub fn upkeep<'a>(&'a self, set: &'a Set) -> impl Iterator<Item = (usize, f64)> + 'a {
        let all = self.effects.iter().map(|(at, effect)| (*at, effect.upkeep_ms));
        all.filter(|(at, ms)| *ms > 0.0 && set.contains(at))
    }

    /// How little a case's timed plans say about each of its plans, from 0 to 1. The planner's cost is a poor
    /// guide to what an index gives, above all on the statement's largest table.
    pub(super) fn novelty(&self, case: usize) -> Vec<f64> {
        let plans = &self.cases[case].plans;
        let timed = plans.iter().filter(|plan| plan.time != Time::Unknown);
        let tried: Set = timed.flat_map(|plan| &plan.needs).copied().collect();
        let novelty = |needs: &Vec<usize>| {
            let untried = needs.iter().filter(|need| !tried.contains(need));
            untried
                .map(|need| self.effects[need].table_share)
                .fold(0.0, f64::max)
                .min(1.0)
                .powf(NOVELTY_POWER)
        };
        plans.iter().map(|plan| novelty(&plan.needs)).collect()
    }
}

/// The state of a search.
#[derive(Clone, Debug, Default)]
pub struct Model {
    /// What makes one set better than another.
    pub objective: Objective,
    /// The most that the advice may take.
    pub storage_budget: Option<u64>,
    /// The size of the workload's tables.
    pub data_bytes: u64,
    /// The time that the whole run may take.
    pub budget_ms: f64,
    /// The workload's statements, and after them their variants.
    pub statements: Vec<StatementPlans>,
    /// Every index that was built, in order.
    pub candidates: Vec<Candidate>,
    /// The best set so far.
    pub chosen: Set,
    /// The set that an earlier run advised, where the search began with that.
    pub start: Option<Set>,
}

impl Model {
    /// Adds an index with its effect on each statement that can see it, and returns its position.
    pub fn add(&mut self, bytes: u64, effects: impl IntoIterator<Item = (usize, Effect)>) -> usize {
        for (statement, effect) in effects {
            if !self.statements[statement].is_retired() {
                self.statements[statement].effects.insert(self.candidates.len(), effect);
            }
        }
        self.candidates.push(Candidate { bytes, ..Candidate::default() });
        self.candidates.len() - 1
    }

    /// Adds a variant with each candidate's effect on it, and returns its position.
    pub fn add_variant(&mut self, of: usize, effects: BTreeMap<usize, Effect>) -> usize {
        // Today's time comes first here too, as a plan that the planner takes only where no other is known.
        let today = |case: &CasePlans| CasePlans {
            plans: vec![KnownPlan { cost: f64::MAX, time: case.plans[0].time, ..KnownPlan::default() }],
            ..*case
        };
        let StatementPlans { id, calls, is_write, hides_plans, cases, .. } = &self.statements[of];
        self.statements.push(StatementPlans {
            id: id.clone(),
            calls: *calls,
            is_write: *is_write,
            hides_plans: *hides_plans,
            cases: cases.iter().map(today).collect(),
            effects,
            variant_of: Some(of),
            ..StatementPlans::default()
        });
        self.statements.len() - 1
    }

    /// The workload's statements as they are written.
    pub fn originals(&self) -> &[StatementPlans] {
        &self.statements[..self.statements.partition_point(|it| it.variant_of.is_none())]
    }

    /// The position of a route's statement.
    pub fn original(&self, route: usize) -> usize {
        self.statements[route].variant_of.unwrap_or(route)
    }

    /// The positions of a statement's variants, but for the retired.
    pub fn variants(&self, of: usize) -> impl Iterator<Item = usize> {
        let is_own = move |at: &usize| self.original(*at) == of && !self.statements[*at].is_retired();
        (self.originals().len()..self.statements.len()).filter(is_own)
    }

    /// The route that each statement does best to take, given the plans of all.
    pub fn taken(&self, plans: &[Vec<usize>]) -> Vec<usize> {
        let own = self.originals().iter().zip(plans).zip(0..);
        let mut best = Vec::from_iter(own.map(|((statement, plans), at)| (statement.ms(plans), at)));
        for (at, variant) in self.statements.iter().enumerate().skip(best.len()) {
            let is_sound = |(case, plan): (&CasePlans, &usize)| !case.is_harmful(*plan, variant.is_write);
            let (ms, of) = (charged_as_variant(variant.ms(&plans[at])), self.original(at));
            // Its measurement says more than the looks do.
            let ms = if variant.checked.is_some() { 0.0 } else { ms };
            if !variant.is_retired()
                && ms < best[of].0
                && (ms == 0.0 || variant.cases.iter().zip(&plans[at]).all(is_sound))
            {
                best[of] = (ms, at);
            }
        }
        best.into_iter().map(|(_, at)| at).collect()
    }

    /// The statements as they are written, and the variants that are taken.
    pub(super) fn in_use(&self, plans: &[Vec<usize>]) -> Set {
        (0..self.originals().len()).chain(self.taken(plans)).collect()
    }

    /// The size of some candidates.
    pub fn bytes<'a>(&self, set: impl IntoIterator<Item = &'a usize>) -> u64 {
        set.into_iter().map(|at| self.candidates[*at].bytes).sum()
    }

    /// What the storage budget has left beside a set.
    pub fn room(&self, set: &Set) -> Option<u64> {
        self.storage_budget.unwrap_or(u64::MAX).checked_sub(self.bytes(set))
    }

    pub(super) fn ban(&mut self, candidate: usize) {
        self.candidates[candidate].is_out = true;
        self.chosen.remove(&candidate);
    }

    /// How much of the objective rides on each route, given its plans; 1 on average for those that are taken.
    pub fn weights(&self, plans: &[Vec<usize>]) -> Vec<f64> {
        let taken = self.taken(plans);
        let time = |at: usize| self.statements[at].calls * self.statements[at].running_ms(&plans[at]);
        let mean = (0..taken.len()).map(time).sum::<f64>() / taken.len() as f64;
        let weight = |at: usize| {
            let best = taken[self.original(at)];
            let share = if best == at { 1.0 } else { RUNNER_UP };
            match self.objective {
                _ if self.statements[at].is_retired() => 0.0,
                Objective::TotalTime if at < taken.len() => time(at) / mean,
                Objective::TotalTime => share * time(best) / mean,
                _ => share,
            }
        };
        (0..plans.len()).map(weight).collect()
    }

    /// Everything known, for choosing a set; or only the given plans, for judging the set that led to them. A plan
    /// that has not been run counts at `share` of its estimate.
    pub fn selection(&self, share: f64, only: Option<&[Vec<usize>]>) -> Selection {
        let all = (0..self.candidates.len()).collect();
        let options = |(at, statement): (usize, &StatementPlans)| {
            let case = |(position, case): (usize, &CasePlans)| {
                let is_open = |plan: &usize| match only {
                    Some(only) => only[at][position] == *plan,
                    None => case.plans[*plan].needs.iter().all(|need| !self.candidates[*need].is_out),
                };
                let novelty = (share < 1.0).then(|| statement.novelty(position));
                let option = |plan: usize| {
                    let bonus = novelty.as_ref().map_or(0.0, |novelty| OPTIMISM_FOR_NEW * novelty[plan]);
                    let mut option = case.option(plan, statement.is_write, share * (1.0 - bonus));
                    if self.objective == Objective::TotalTime {
                        let charged = option.ms * CHARGE_IN_A_PLAN.powi(option.needs.len() as i32);
                        option.ms = charged.min(option.ms.max(case.base_ms()));
                    }
                    option
                };
                (statement.share(position), (0..case.plans.len()).filter(is_open).map(option).collect())
            };
            let cases = statement.cases.iter().enumerate().map(case).collect();
            let (calls, variant_of) = (statement.calls, statement.variant_of);
            StatementOptions { calls, cases, upkeep: statement.upkeep(&all).collect(), variant_of }
        };
        let sizes = self.candidates.iter().map(|candidate| candidate.bytes).collect();
        let statements = self.statements.iter().enumerate().map(options).collect();
        Selection::new(self.objective, sizes, self.storage_budget, self.data_bytes, statements)
    }
}
