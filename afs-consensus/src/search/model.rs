//! All that the search knows: the statements with their plans, the candidates, and the best set so far.

use std::collections::{BTreeMap, HashMap};

use afs_core::{Objective, Outcome};

use super::Set;
use super::plans::{CasePlans, Time};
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

/// A statement as the search sees it.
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
}

impl StatementPlans {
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
    /// The workload.
    pub statements: Vec<StatementPlans>,
    /// Every index that was built, in order.
    pub candidates: Vec<Candidate>,
    /// The best set so far.
    pub chosen: Set,
    /// The candidates that a rewrite needs, which the choice does not see.
    pub pinned: Set,
}

impl Model {
    /// Adds an index with its effect on each statement that can see it, and returns its position.
    pub fn add(&mut self, bytes: u64, effects: impl IntoIterator<Item = (usize, Effect)>) -> usize {
        for (statement, effect) in effects {
            self.statements[statement].effects.insert(self.candidates.len(), effect);
        }
        self.candidates.push(Candidate { bytes, ..Candidate::default() });
        self.candidates.len() - 1
    }

    /// The chosen set with what the rewrites need.
    pub fn advised(&self) -> Set {
        &self.chosen | &self.pinned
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
        self.pinned.remove(&candidate);
    }

    /// How much of the objective rides on each statement, given its plans; 1 on average.
    pub fn weights(&self, plans: &[Vec<usize>]) -> Vec<f64> {
        let times = self
            .statements
            .iter()
            .zip(plans)
            .map(|(statement, plans)| statement.calls * statement.running_ms(plans));
        let mean = times.clone().sum::<f64>() / plans.len() as f64;
        times.map(|ms| if self.objective == Objective::TotalTime { ms / mean } else { 1.0 }).collect()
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
            StatementOptions { calls: statement.calls, cases, upkeep: statement.upkeep(&all).collect() }
        };
        let sizes = self.candidates.iter().map(|candidate| candidate.bytes).collect();
        let budget = self.storage_budget.map(|_| self.room(&self.pinned).unwrap_or(0));
        let statements = self.statements.iter().enumerate().map(options).collect();
        Selection::new(self.objective, sizes, budget, self.data_bytes, statements)
    }
}
