//! Choosing a set of changes for a whole workload, from the times of single plans.
//!
//! Of the plans that a set makes possible, the planner takes the one that it costs lowest, whatever that plan
//! really takes. So a set is judged by the measured time of each statement's cheapest plan. That foresees the
//! index that tempts the planner into a slower plan, and no set has to be built to be judged. Among a statement and
//! its variants, which are other text or settings for it, it is the user who chooses, and so the fastest is taken.

mod anneal;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use afs_core::Objective;

use self::anneal::Configuration;
use crate::constants::{AS_WRITTEN, CALL_MS, CREDIT_FOR_OWN_GAIN};

/// One plan of one call.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PlanOption {
    /// The changes that it uses.
    pub needs: Vec<usize>,
    /// The planner's cost.
    pub cost: f64,
    /// Its time.
    pub ms: f64,
    /// Whether it is too much slower than the call is today.
    pub harmful: bool,
}

/// One statement, or a variant of one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StatementOptions {
    /// How often it runs.
    pub calls: f64,
    /// Each call that it is judged on: its share of the statement's time, and its known plans. One of those
    /// needs no change.
    pub cases: Vec<(f64, Vec<PlanOption>)>,
    /// The milliseconds that each change adds to a call, whatever the plan.
    pub upkeep: Vec<(usize, f64)>,
    /// The position of the statement that it can stand in for. Variants come after all statements.
    pub variant_of: Option<usize>,
}

/// How far a choice may stray from the set that it starts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Radius {
    /// Anywhere; the number seeds the search.
    Wide(u64),
    /// Only where that clearly pays, since each difference brings plans that nobody has timed.
    Near,
    /// As little as ends the harm that it does, since each difference has to be measured again.
    Least,
}

/// A workload with the changes that could serve it, which are known by their positions.
#[derive(Clone, Debug)]
pub struct Selection {
    objective: Objective,
    sizes: Vec<u64>,
    budget: u64,
    data_bytes: f64,
    statements: Vec<StatementOptions>,
    /// For each statement, the positions of its variants.
    variants: Vec<Vec<usize>>,
    /// How much a statement's time as it is written counts, beside that of its fastest variant.
    as_written: f64,
    /// What each call takes besides its plan's time.
    call_ms: f64,
    /// For each change, the statement and the case that it bears on, with the plans there that need it.
    touched: Vec<Vec<(usize, usize, Vec<usize>)>>,
}

impl Selection {
    /// `data_bytes` is the size of the tables, against which a change is small or large.
    pub fn new(
        objective: Objective,
        sizes: Vec<u64>,
        budget: Option<u64>,
        data_bytes: u64,
        mut statements: Vec<StatementOptions>,
    ) -> Self {
        let mut touched: Vec<Vec<_>> = vec![Vec::new(); sizes.len()];
        for (at, statement) in statements.iter_mut().enumerate() {
            for (case, (_, plans)) in statement.cases.iter_mut().enumerate() {
                plans.sort_by(|a, b| a.cost.total_cmp(&b.cost).then_with(|| a.needs.cmp(&b.needs)));
                let mut needing: BTreeMap<usize, Vec<usize>> =
                    statement.upkeep.iter().map(|(change, _)| (*change, Vec::new())).collect();
                for (position, plan) in plans.iter().enumerate() {
                    plan.needs.iter().for_each(|change| needing.entry(*change).or_default().push(position));
                }
                needing.into_iter().for_each(|(change, plans)| touched[change].push((at, case, plans)));
            }
        }
        let mut variants = vec![Vec::new(); statements.iter().filter(|it| it.variant_of.is_none()).count()];
        for (at, statement) in statements.iter().enumerate() {
            statement.variant_of.into_iter().for_each(|of| variants[of].push(at));
        }
        let as_written = AS_WRITTEN[usize::from(objective == Objective::TotalTime)];
        let (budget, data_bytes) = (budget.unwrap_or(u64::MAX), data_bytes.max(1 << 20) as f64);
        Self {
            objective,
            sizes,
            budget,
            data_bytes,
            statements,
            variants,
            as_written,
            call_ms: CALL_MS,
            touched,
        }
    }

    fn credits(&self, most: f64) -> Vec<f64> {
        let today = |plans: &[PlanOption]| {
            plans.iter().find(|plan| plan.needs.is_empty()).map_or(0.0, |plan| plan.ms)
        };
        let ms = |it: &StatementOptions| {
            it.calls * it.cases.iter().map(|(share, plans)| share * today(plans)).sum::<f64>()
        };
        let statements = &self.statements[..self.variants.len()];
        let least = CREDIT_FOR_OWN_GAIN.1 * statements.iter().map(ms).sum::<f64>();
        let credit = |it| most * (ms(it) / least.max(f64::MIN_POSITIVE)).min(1.0);
        statements.iter().map(credit).collect()
    }

    /// The best set that was found within the budget. The same arguments give the same set.
    pub fn choose(&self, start: &BTreeSet<usize>, radius: Radius) -> BTreeSet<usize> {
        anneal::choose(self, start, radius)
    }

    /// How good a set is. Higher is better, and a set that harms a statement is below all that do not.
    pub fn score(&self, set: &BTreeSet<usize>) -> f64 {
        Configuration::new(self, set).score()
    }

    /// The changes of a set, the one that gives most for its size first, each with the objective's speedup
    /// up to there. That is with the variants.
    pub fn curve(&self, set: &BTreeSet<usize>) -> Vec<(usize, f64)> {
        let [today, adopted] =
            [1.0, 0.0].map(|as_written| Self { as_written, call_ms: 1e-6, ..self.clone() });
        let nothing = Configuration::new(&today, &BTreeSet::new()).gain();
        let mut state = Configuration::new(&adopted, set);
        let mut points = Vec::new();
        loop {
            let speedup = ((state.gain() - nothing) / self.variants.len().max(1) as f64).exp();
            let losses = state
                .set()
                .into_iter()
                .map(|change| (change, state.loss_per_byte(change, Configuration::gain)));
            let Some((least, _)) = losses.min_by(|a, b| a.1.total_cmp(&b.1)) else { break };
            points.push((least, speedup));
            state.toggle(least);
        }
        points.reverse();
        points
    }
}
