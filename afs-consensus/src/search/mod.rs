//! The search for a workload's indexes and variants: find other text and settings, build candidates, find the plans
//! that they allow, time the promising plans, choose, and see whether the choice holds.
//!
//! It knows no database and no clock but its [`Testbed`]. Moments are milliseconds on that clock.

mod candidates;
mod check;
mod choose;
mod explore;
mod model;
mod outline;
mod plans;
#[cfg(test)]
mod tests;
mod vary;

use std::collections::BTreeSet;

use afs_core::{Objective, Outcome, Result, async_trait, units};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

pub use self::model::{Checked, Effect, Model, StatementPlans};
pub use self::plans::{CasePlans, KnownPlan, Time};
pub use self::vary::{Stage, Variation};
use crate::constants::*;
use crate::selection::Radius;

/// Some candidates, by their positions.
pub type Set = BTreeSet<usize>;

/// The plan of a statement from which to design indexes for it.
#[derive(Clone, Debug)]
pub struct Focus {
    /// The statement's position.
    pub statement: usize,
    /// That of the case whose plan it is.
    pub case: usize,
    /// Its weight in the objective.
    pub weight: f64,
    /// What to hide from it, for that plan.
    pub hidden: Set,
    /// That plan.
    pub plan: KnownPlan,
}

/// What a search asks of a database. Routes, cases and candidates are known by their positions.
#[async_trait]
pub trait Testbed: Send {
    /// The time since the run began.
    fn now_ms(&self) -> f64;

    /// Whether the user has asked for the search to end.
    fn is_stopped(&self) -> bool;

    /// Says what is being done.
    fn step(&self, message: String);

    /// The plan of each case of a statement that sees `visible`, and none of `hidden`.
    async fn plan(&mut self, statement: usize, visible: &[usize], hidden: &Set) -> Result<Vec<KnownPlan>>;

    /// One look at a call's time, cut off a little past `limit_ms`. Its planning counts as `planning_ms`, unless that is 0.
    async fn time(
        &mut self,
        statement: usize,
        case: usize,
        hidden: &Set,
        limit_ms: f64,
        planning_ms: f64,
    ) -> Result<Time>;

    /// Designs the indexes to build next, in place of any that are still waiting.
    async fn design(&mut self, focus: Vec<Focus>, allowance_ms: f64, limit_ms: f64) -> Result<()>;

    /// Builds the most promising of those, and adds it to the model. Returns false where none is left.
    async fn build_next(&mut self, model: &mut Model, limit_ms: f64) -> Result<bool>;

    /// Builds the forms of a candidate that take every row, and adds them to the model.
    async fn build_safer_forms(&mut self, model: &mut Model, candidate: usize) -> Result<Vec<usize>>;

    /// Tries other text and settings for as many of these statements as it can by `until`, in their order. What gains is
    /// added to the model. Returns the routes of the statements that it got to, each with the candidates that it wants.
    async fn vary(&mut self, model: &mut Model, due: Vec<Variation>, until: f64)
    -> Result<Vec<(usize, Set)>>;

    /// Tries these variants on other values under the chosen set, as far as it can by `until`, and retires the harmful.
    async fn try_on_other_values(&mut self, model: &mut Model, variants: &[usize], until: f64) -> Result<()>;

    /// Drops candidates for good.
    async fn discard(&mut self, candidates: &[usize]) -> Result<()>;

    /// Measures a call afresh, without the first set of candidates and without the second.
    async fn measure(
        &mut self,
        statement: usize,
        case: usize,
        hidden: [&Set; 2],
        allowance_ms: f64,
    ) -> Result<Outcome>;

    /// The same with as few runs as show that the call comes to no harm.
    async fn guard(&mut self, statement: usize, case: usize, hidden: [&Set; 2]) -> Result<Outcome>;
}

/// Why a search ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// It found no more to gain.
    Converged,
    /// It ran out of time.
    TimeBudget,
    /// The user stopped it.
    Stopped,
}

/// A search at work.
pub struct Search<'a> {
    model: &'a mut Model,
    testbed: &'a mut dyn Testbed,
    rng: ChaCha8Rng,
}

impl<'a> Search<'a> {
    /// Takes up what the model knows.
    pub fn new(model: &'a mut Model, testbed: &'a mut dyn Testbed) -> Self {
        Self { model, testbed, rng: ChaCha8Rng::seed_from_u64(0) }
    }

    /// Improves the chosen set until it is time to [check](Self::check) it by `deadline`.
    pub async fn improve(&mut self, deadline: f64) -> Result<Ending> {
        // What an earlier run found is checked before anything new is looked for.
        let shares = if self.model.start.is_some() { [1.0; 2] } else { [CHECKING.1, VETTING] };
        let most = shares.map(|share| share * self.left(deadline));
        let span = self.left(deadline) - self.closing_ms(most).await?;
        if span <= 0.0 && self.model.start.is_some() {
            return Ok(Ending::TimeBudget);
        }
        let (mut round, mut idle) = (0, 0);
        let mut stage = if self.model.candidates.is_empty() { Stage::First } else { Stage::Middle };
        loop {
            let before = self.model.chosen.clone();
            let until = deadline - self.closing_ms(most).await?;
            // No one job takes over a third of what is left.
            let end_of = |search: &Self, shares: [f64; 2]| {
                search.testbed.now_ms()
                    + (span * shares[usize::from(round > 0)]).min(search.left(until) / 3.0)
            };
            let may_build = round == 0 || !self.is_past(until - span * CLOSING);
            let limit_ms = (span / 2.0).max(LEAST_BUILD_MS);
            let known = self.score(&before).await?;
            self.vary(std::mem::replace(&mut stage, Stage::Middle), end_of(self, VARYING)).await?;
            let by_variants = self.score(&before).await? - known;
            let has_new = may_build && self.build(round % 2 == 1, end_of(self, BUILDING), limit_ms).await?;
            self.find_plans(end_of(self, PLANNING), (round == 0).then_some(until - span / 2.0)).await?;
            self.time_plans(end_of(self, TIMING)).await?;
            self.choose(Radius::Wide(round), OPTIMISM, end_of(self, CHOOSING), until).await?;
            for _ in 0..if round == 0 { 0 } else { REPAIRS } {
                if !self.measure_risky(end_of(self, TIMING)).await? {
                    break;
                }
                self.choose(Radius::Near, PESSIMISM, end_of(self, CHOOSING), until).await?;
            }
            self.try_variants_relied_on(end_of(self, TIMING)).await?;
            let gained =
                by_variants + self.score(&self.model.chosen.clone()).await? - self.score(&before).await?;
            let least = LEAST_PROGRESS * (1.0 + self.model.originals().len() as f64 / 10.0);
            idle = if gained > least { 0 } else { idle + 1 };
            if idle == IDLE_ROUNDS / 2 && self.model.objective == Objective::TotalTime {
                self.reconsider_unserved(end_of(self, TIMING)).await?;
            }
            self.report_best().await?;
            if self.testbed.is_stopped() {
                return Ok(Ending::Stopped);
            } else if idle >= IDLE_ROUNDS * (1 + u32::from(has_new)) || self.model.candidates.is_empty() {
                return Ok(if may_build { Ending::Converged } else { Ending::TimeBudget });
            } else if self.is_past(until - span * PLANNING[1] / 3.0) {
                return Ok(Ending::TimeBudget);
            }
            round += 1;
        }
    }

    /// The time to keep back for the last check and for the variants' own, which get at most this much each.
    async fn closing_ms(&mut self, most: [f64; 2]) -> Result<f64> {
        Ok(self.checking_ms().await?.min(most[0]) + self.vetting_ms().await?.min(most[1]))
    }

    /// What the search's own times promise of the chosen set.
    async fn foreseen_speedup(&mut self) -> Result<f64> {
        let all = self.plan_all(&self.model.chosen.clone()).await?;
        let Model { statements, objective, .. } = &*self.model;
        let times = self.model.taken(&all).into_iter().map(|at| (&statements[at], &all[at])).map(
            |(statement, plans)| {
                (statement.calls, statement.mean(|case| statement.cases[case].base_ms()), statement.ms(plans))
            },
        );
        Ok(objective.speedup(times).unwrap_or(1.0))
    }

    async fn report_best(&mut self) -> Result<()> {
        let (speedup, chosen) = (units::times(self.foreseen_speedup().await?), &self.model.chosen);
        let size = units::size(self.model.bytes(chosen) as f64);
        self.testbed.step(format!("Best so far: {} indexes, {size}, about {speedup}", chosen.len()));
        Ok(())
    }

    fn left(&self, moment: f64) -> f64 {
        (moment - self.testbed.now_ms()).max(0.0)
    }

    fn is_past(&self, moment: f64) -> bool {
        self.testbed.now_ms() >= moment || self.testbed.is_stopped()
    }

    /// The plan that each case of a statement takes under a set. Nothing is run.
    async fn plan(&mut self, at: usize, set: &Set) -> Result<Vec<usize>> {
        let hidden = self.model.statements[at].hidden(set);
        self.plan_without(at, set, &hidden).await
    }

    /// The same for every route. One set of drops serves them all.
    pub async fn plan_all(&mut self, set: &Set) -> Result<Vec<Vec<usize>>> {
        let hidden: Set = (0..self.model.candidates.len()).filter(|at| !set.contains(at)).collect();
        let mut all = Vec::new();
        for at in 0..self.model.statements.len() {
            all.push(self.plan_without(at, set, &hidden).await?);
        }
        Ok(all)
    }

    async fn plan_without(&mut self, at: usize, set: &Set, hidden: &Set) -> Result<Vec<usize>> {
        let statement = &mut self.model.statements[at];
        let visible = statement.visible(set);
        if statement.is_retired() || visible.is_empty() && statement.variant_of.is_none() {
            return Ok(vec![0; statement.cases.len()]);
        } else if let Some(plans) = statement.seen.get(&visible) {
            return Ok(plans.clone());
        }
        let found = self.testbed.plan(at, &visible, hidden).await?;
        let record = |(case, plan): (&mut CasePlans, _)| {
            case.record(KnownPlan { under: visible.clone(), ..plan }, hidden)
        };
        let plans: Vec<_> = statement.cases.iter_mut().zip(found).map(record).collect();
        statement.seen.insert(visible, plans.clone());
        plans.iter().enumerate().for_each(|(case, plan)| self.model.take_time((at, case, *plan)));
        Ok(plans)
    }

    /// Runs a plan under a set that is known to lead to it.
    async fn time(&mut self, (at, case, plan): PlanId, set: &Set, limit_ms: f64) -> Result<()> {
        let statement = &mut self.model.statements[at];
        if !statement.is_bulk {
            let look = self
                .testbed
                .time(at, case, &statement.hidden(set), limit_ms, statement.cases[case].planning_ms)
                .await?;
            let time = &mut statement.cases[case].plans[plan].time;
            *time = time.and(look);
            self.model.share_time((at, case, plan));
        }
        Ok(())
    }

    async fn score(&mut self, set: &Set) -> Result<f64> {
        let plans = self.plan_all(set).await?;
        Ok(self.model.selection(1.0, Some(&plans)).score(set))
    }
}

/// The positions of a statement, of one of its cases, and of one of that case's plans.
type PlanId = (usize, usize, usize);

/// Each call's plan, from [`Search::plan_all`].
fn each_plan(all: &[Vec<usize>]) -> impl Iterator<Item = PlanId> + use<> {
    let of_statement = |(at, plans): (usize, &Vec<usize>)| {
        Vec::from_iter(plans.iter().zip(0..).map(|(plan, case)| (at, case, *plan)))
    };
    Vec::from_iter(all.iter().enumerate().flat_map(of_statement)).into_iter()
}

fn without(set: &Set, candidate: usize) -> Set {
    set.iter().copied().filter(|kept| *kept != candidate).collect()
}

/// The item with the highest figure.
fn best<T>(items: impl IntoIterator<Item = (f64, T)>) -> Option<T> {
    items.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, item)| item)
}
