//! Finding the plans that statements could take near the chosen set, and running those most worth their time.

use afs_core::{Objective, Result};
use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};

use super::{KnownPlan, PlanId, Search, Set, Time, best, without};
use crate::constants::*;

impl Search<'_> {
    /// Nothing is run. With `every_one_by`, every statement is looked at, if that can be done by then.
    pub(super) async fn find_plans(&mut self, until: f64, every_one_by: Option<f64>) -> Result<()> {
        let all = self.plan_all(&self.model.chosen.clone()).await?;
        let weights = self.model.weights(&all);
        let has_room = |at: &usize| {
            let statement = &self.model.statements[*at];
            !statement.effects.is_empty()
                && (statement.has_room(&vec![0; statement.cases.len()]) || statement.has_room(&all[*at]))
        };
        let mut order: Vec<_> = (0..all.len()).filter(has_room).collect();
        order.shuffle(&mut self.rng);
        let shown = |at: &usize| self.model.statements[*at].shown;
        order.sort_by(|a, b| weights[*b].total_cmp(&weights[*a]).then(shown(a).cmp(&shown(b))));
        for (position, at) in order.iter().copied().enumerate() {
            if self.is_past(every_one_by.unwrap_or(until)) && !(every_one_by.is_some() && position == 0) {
                break;
            }
            if every_one_by.is_some() || self.rng.random::<f64>() < weights[at] / LIGHT + LIGHT {
                let fair_ms = self.left(until) / (order.len() - position) as f64;
                self.visit(at, self.testbed.now_ms() + 2.0 * fair_ms).await?;
            }
        }
        Ok(())
    }

    /// Shows a statement the candidates that may serve it, and takes away those that it picks, one after another.
    pub(super) async fn visit(&mut self, at: usize, until: f64) -> Result<()> {
        let chosen = self.model.chosen.clone();
        let current = self.plan(at, &chosen).await?;
        let (model, budget) = (&self.model, self.model.storage_budget.unwrap_or(u64::MAX));
        let useful = model.statements[at].effects.iter().filter(|(candidate, effect)| {
            effect.may_serve && !model.candidates[**candidate].is_out && model.bytes([*candidate]) <= budget
        });
        let (fresh, mut known): (Vec<_>, Vec<_>) = useful
            .map(|(candidate, _)| *candidate)
            .partition(|candidate| *candidate >= model.statements[at].shown);
        self.model.statements[at].shown = model.candidates.len();
        known.shuffle(&mut self.rng);
        known.truncate(SHOWN);
        let is_slow_to_plan = self.model.statements[at].cases.iter().any(|case| case.planning_ms > 0.0);
        for (position, pool) in fresh.chunks(SHOWN).chain([&known[..]]).enumerate() {
            let mut set: Set = chosen.iter().chain(pool).copied().collect();
            let (keeps_chosen, mut picked) = (self.rng.random_ratio(1, 2), Vec::new());
            // Where time is short, each pool is still looked at once; where planning is slow too, the first two are.
            for step in 0..if position > 0 && self.is_past(until) { 1 } else { DESCENT } {
                if is_slow_to_plan && (position > 1 || step > 1) && self.is_past(until) {
                    break;
                }
                let plans = self.plan(at, &set).await?;
                let mut needs = Vec::from_iter(self.model.statements[at].needs(&plans));
                needs.retain(|need| !(keeps_chosen && chosen.contains(need)));
                // Taking away the large ones leads to the plans that a tight budget can afford.
                let size = |need: &usize| (self.model.bytes([need]) as f64 + 1.0).sqrt();
                let Ok(&next) = needs.choose_weighted(&mut self.rng, size) else { break };
                set.remove(&next);
                picked.extend((!chosen.contains(&next)).then_some(next));
            }
            for added in picked {
                self.plan(at, &chosen.iter().copied().chain([added]).collect()).await?;
            }
        }
        for removed in self.model.statements[at].needs(&current) {
            self.plan(at, &without(&chosen, removed)).await?;
        }
        Ok(())
    }

    /// Runs new plans, the most promising for its time first, whichever statement it belongs to.
    pub(super) async fn time_plans(&mut self, until: f64) -> Result<()> {
        let current = self.plan_all(&self.model.chosen.clone()).await?;
        let mut weights = self.model.weights(&current);
        // By total time the statement as it is written counts for much, whatever its variants take.
        let (taken, is_own) = (self.model.taken(&current), self.model.objective == Objective::TotalTime);
        let rival = |at: usize| if is_own && at < taken.len() { at } else { taken[self.model.original(at)] };
        let to_beat = |at: usize| {
            let (rival, cases) = (rival(at), 0..current[at].len());
            let ms = |route: usize, case: usize| {
                Some(self.model.statements[route].cases.get(case)?.ms(current[route][case]))
            };
            Vec::from_iter(cases.map(|case| ms(rival, case).or(ms(at, case)).unwrap_or_default()))
        };
        let to_beat = Vec::from_iter((0..current.len()).map(to_beat));
        let mut prospects: Vec<_> = (0..current.len()).map(|at| self.prospect(at, &to_beat[at])).collect();
        let mut runs = vec![1.0; current.len()];
        while !self.is_past(until) {
            let ranked = prospects.iter().flatten().map(|(promise, id)| (promise * weights[id.0], *id));
            let Some(id @ (at, case, plan)) = best(ranked) else { break };
            // Many visible indexes slow the planning, so a plan is timed with its own alone where that gives it.
            let needs = self.model.statements[at].cases[case].plans[plan].needs.iter().copied().collect();
            self.plan(at, &needs).await?;
            let known = &self.model.statements[at].cases[case];
            let limit_ms = (PATIENCE * to_beat[at][case]).min(TOLERANCE * known.base_ms());
            self.time_unless_known(id, &known.plans[plan].under.iter().copied().collect(), limit_ms).await?;
            // Each further run of one statement counts for less, or the quick statements would take all the time.
            weights[at] *= runs[at] / (runs[at] + 1.0);
            runs[at] += 1.0;
            prospects[at] = self.prospect(at, &to_beat[at]);
        }
        Ok(())
    }

    /// Measures in pairs what the planner likes best for each weighty read that the chosen set does nothing for. Looks
    /// are taken minutes apart and among many candidates, whose planning can hide all that a quick statement gains.
    pub(super) async fn reconsider_unserved(&mut self, until: f64) -> Result<()> {
        let chosen = self.model.chosen.clone();
        let all = self.plan_all(&chosen).await?;
        for (at, weight) in
            self.model.weights(&all).into_iter().enumerate().take(self.model.originals().len())
        {
            let statement = &self.model.statements[at];
            let is_unserved = statement.needs(&all[at]).is_empty() && !statement.is_write;
            if !is_unserved || weight < RECONSIDERED.0 || statement.ms(&all[at]) > ALIKE_FROM_MS {
                continue;
            }
            let is_open =
                |plan: &&KnownPlan| matches!(plan.needs[..], [one] if !self.model.candidates[one].is_out);
            let mut liked = Vec::from_iter(statement.cases[0].plans.iter().filter(is_open));
            liked.sort_by(|a, b| a.cost.total_cmp(&b.cost));
            for added in Vec::from_iter(liked.iter().take(RECONSIDERED.1).map(|plan| plan.needs[0])) {
                let set = &chosen | &Set::from([added]);
                for (case, plan) in self.plan(at, &set).await?.into_iter().enumerate() {
                    let statement = &self.model.statements[at];
                    let is_known = matches!(statement.cases[case].plans[plan].time, Time::Run(_, CERTAIN..));
                    if plan == 0 || is_known || self.is_past(until) {
                        continue;
                    }
                    let hidden = [statement.hidden(&Set::new()), statement.hidden(&set)];
                    let outcome = self.testbed.measure(at, case, hidden.each_ref(), self.retest_ms()).await?;
                    if let Some(it) = outcome.measured().ok().filter(|it| !it.lower_bound && !it.upper_bound)
                    {
                        let known = &mut self.model.statements[at].cases[case];
                        if !matches!(known.plans[0].time, Time::Run(_, CERTAIN..)) {
                            known.plans[0].time = Time::Run(it.before_ms.max(known.base_ms()), CERTAIN);
                        }
                        known.plans[plan].time = Time::Run(known.base_ms() / it.speedup, CERTAIN);
                    }
                }
            }
        }
        Ok(())
    }

    /// A statement's untimed plan that promises most for each millisecond, over the timed ones that need no more storage.
    /// `current_ms` has the time to beat for each case.
    fn prospect(&mut self, at: usize, current_ms: &[f64]) -> Option<(f64, PlanId)> {
        let (model, statement) = (&self.model, &self.model.statements[at]);
        let budget = model.storage_budget.unwrap_or(u64::MAX).min(model.data_bytes.max(1)) as f64;
        let price = PRICE_OF_BUDGET * (model.originals().len() as f64).sqrt() / budget;
        let mut prospects = Vec::new();
        for (position, case) in statement.cases.iter().enumerate().filter(|_| !statement.is_bulk) {
            let added = |plan: usize| {
                model.bytes(case.plans[plan].needs.iter().filter(|it| !model.chosen.contains(it))) as f64
            };
            let (open, timed): (Vec<_>, Vec<_>) = (0..case.plans.len())
                .filter(|plan| case.plans[*plan].under.iter().all(|seen| !model.candidates[*seen].is_out))
                .partition(|plan| case.plans[*plan].time == Time::Unknown);
            let rivals: Vec<_> = timed.into_iter().map(|plan| (added(plan), case.ms(plan))).collect();
            let novelty = statement.novelty(position);
            for plan in open {
                let (ms, added) = (case.ms(plan), added(plan));
                let no_larger = rivals.iter().filter(|(bytes, _)| *bytes <= added).map(|(_, ms)| *ms);
                let to_beat = no_larger.fold(current_ms[position], f64::min);
                let surprise = SURPRISE[0] + SURPRISE[1] * novelty[plan];
                let gain = (to_beat / ms).ln() + surprise - added * price * self.rng.random::<f64>();
                let promise = statement.share(position) * gain / (ms.min(to_beat) + OVERHEAD_MS).sqrt();
                prospects.extend((promise > 0.0).then_some((promise, (promise, (at, position, plan)))));
            }
        }
        best(prospects)
    }

    /// Times a plan, unless one like it has been, or its statement never finishes and the planner expects little
    /// better of it.
    pub(super) async fn time_unless_known(&mut self, id: PlanId, set: &Set, limit_ms: f64) -> Result<()> {
        let (at, case, plan) = id;
        let known = &mut self.model.statements[at].cases[case];
        if known.borrow_time(plan) {
            return Ok(());
        } else if !known.is_endless() {
            return self.time(id, set, limit_ms).await;
        }
        let (endless, base_ms) = (known.plans[0].time, known.base_ms());
        let failed = known.plans.iter().filter(|other| other.time == endless);
        let least = failed.map(|other| other.cost).fold(f64::INFINITY, f64::min);
        let has_finished = known
            .plans
            .iter()
            .any(|other| matches!(other.time, Time::Run(..)) && other.cost >= least * LIKE_COST);
        if has_finished || known.plans[plan].cost <= least * CURE_COST {
            let cure_ms = (base_ms * CURE.0).max(base_ms.min(CURE.1));
            self.time(id, set, limit_ms.min(cure_ms)).await?;
            let time = self.model.statements[at].cases[case].plans[plan].time;
            if !matches!(time, Time::AtLeast(ms) if ms >= cure_ms) {
                return Ok(());
            }
        }
        self.model.statements[at].cases[case].plans[plan].time = endless;
        Ok(())
    }
}
