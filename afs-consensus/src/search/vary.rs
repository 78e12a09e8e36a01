//! Variants: which statements to find other text and settings for, and which of those to keep.

use afs_core::{Objective, Result};

use super::{Model, PlanId, Search, Set, Time};
use crate::constants::*;
use crate::selection::Radius;

/// How far the search has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// There are no indexes yet, so only what is far faster is worth finding.
    First,
    /// The chosen set may still change.
    Middle,
    /// It has been checked.
    Last,
}

/// A statement to find variants for, under the chosen set.
#[derive(Clone, Copy, Debug)]
pub struct Variation {
    /// Its position.
    pub statement: usize,
    /// The route that it takes so far.
    pub taken: usize,
    /// The time of its first case as it is written, and by that route.
    pub ms: [f64; 2],
    /// Whether variants have been looked for on that plan already.
    pub is_known: bool,
    /// How far the search has come.
    pub stage: Stage,
}

impl Model {
    /// Whether a statement of this weight is worth a change to the application.
    pub fn is_worth_varying(&self, weight: f64, it: &Variation) -> bool {
        let is_settled = it.taken != it.statement && self.statements[it.taken].checked.is_some();
        !is_settled
            && it.ms[1] > WORTH_A_VARIANT.0
            && weight > WORTH_A_VARIANT.1
            && !self.statements[it.statement].is_bulk
    }

    fn routes(&self, of: usize) -> Vec<usize> {
        self.variants(of).chain([of]).collect()
    }

    /// A plan as the other routes of its statement know it. They share one time for it, or the luckier would seem to gain.
    fn twins(&self, (at, case, plan): PlanId) -> Vec<PlanId> {
        let shape = self.statements[at].cases[case].plans[plan].shape;
        let twin = |route: usize| {
            Some((
                route,
                case,
                self.statements[route].cases.get(case)?.plans.iter().position(|it| it.shape == shape)?,
            ))
        };
        self.routes(self.original(at)).into_iter().filter(|route| *route != at).filter_map(twin).collect()
    }

    fn time_of(&mut self, (at, case, plan): PlanId) -> &mut Time {
        &mut self.statements[at].cases[case].plans[plan].time
    }

    /// Gives a plan the time that another route has for it.
    pub(super) fn take_time(&mut self, id: PlanId) {
        for twin in self.twins(id) {
            if *self.time_of(twin) != Time::Unknown {
                *self.time_of(id) = *self.time_of(twin);
            }
        }
    }

    /// Gives the other routes a plan's new time.
    pub(super) fn share_time(&mut self, id: PlanId) {
        for twin in self.twins(id) {
            *self.time_of(twin) = *self.time_of(id);
        }
    }

    /// The least time that a call has been seen to take by another route of its statement, with these plans.
    pub(super) fn best_rival_ms(&self, at: usize, case: usize, plans: &[Vec<usize>]) -> f64 {
        let ms = |route: usize| match self.statements[route].cases.get(case)?.plans[plans[route][case]].time {
            Time::Run(ms, _) => Some(ms),
            _ => None,
        };
        let others = self.routes(self.original(at)).into_iter().filter(|route| *route != at);
        others.filter_map(ms).fold(f64::MAX, f64::min)
    }

    /// What a statement's variants are looked for on: the plan of the route that it takes.
    fn ground(&self, taken: usize, plans: &[Vec<usize>]) -> u64 {
        self.statements[taken].cases[0].plans[plans[taken][0]].outline
    }

    pub(super) fn note_varied(&mut self, at: usize, plans: &[Vec<usize>]) {
        let ground = self.ground(self.taken(plans)[at], plans);
        self.statements[at].varied.push(ground);
    }
}

impl Search<'_> {
    /// Every statement as it stands under the chosen set, with its weight.
    pub async fn variations(&mut self, stage: Stage) -> Result<Vec<(f64, Variation)>> {
        let all = self.plan_all(&self.model.chosen.clone()).await?;
        let (model, weights) = (&*self.model, self.model.weights(&all));
        let variation = |(statement, taken): (usize, usize)| {
            let ms = [statement, taken].map(|route| model.statements[route].cases[0].ms(all[route][0]));
            let is_known = model.statements[statement].varied.contains(&model.ground(taken, &all));
            (weights[taken], Variation { statement, taken, ms, is_known, stage })
        };
        Ok(model.taken(&all).into_iter().enumerate().map(variation).collect())
    }

    /// Looks for variants of the statements whose plans are new, the most promising for their time first. At the last
    /// stage the others follow.
    pub async fn vary(&mut self, stage: Stage, until: f64) -> Result<()> {
        let mut due = self.variations(stage).await?;
        due.retain(|(weight, it)| {
            self.model.is_worth_varying(*weight, it) && (!it.is_known || stage == Stage::Last)
        });
        let promise = |(weight, it): &(f64, Variation)| match stage {
            // The slowest have most to gain, and make the rest of the search slow.
            Stage::First => weight * it.ms[1],
            _ => {
                weight
                    / (it.ms[1] + OVERHEAD_MS).sqrt()
                    / (1 + self.model.statements[it.statement].varied.len()).pow(2) as f64
            }
        };
        due.sort_by(|a, b| a.1.is_known.cmp(&b.1.is_known).then(promise(b).total_cmp(&promise(a))));
        let found = self.testbed.vary(self.model, due.into_iter().map(|(_, it)| it).collect(), until).await?;
        self.take_up(found, stage).await
    }

    /// Plans and times new routes, each under the candidates that it wants. At the last stage, the chosen set gains those
    /// that pay.
    pub async fn take_up(&mut self, found: Vec<(usize, Set)>, stage: Stage) -> Result<()> {
        for (at, set) in &found {
            if self.model.statements[*at].variant_of.is_some() || *set != self.model.chosen {
                self.time_route(*at, set).await?;
            }
        }
        let all = self.plan_all(&self.model.chosen.clone()).await?;
        // Settings are not tried at the first stage.
        for at in Set::from_iter(found.iter().map(|(at, _)| self.model.original(*at)))
            .into_iter()
            .filter(|_| stage != Stage::First)
        {
            self.model.note_varied(at, &all);
        }
        let lacks_indexes = found.iter().any(|(_, set)| *set != self.model.chosen);
        if lacks_indexes && stage == Stage::Last {
            let until = self.testbed.now_ms() + LEAST_REPAIR * self.model.budget_ms;
            self.choose(Radius::Least, PESSIMISM, until, until).await?;
        }
        self.keep_best_variants().await
    }

    /// Runs each call of a route whose plan under the set has no time yet.
    pub(super) async fn time_route(&mut self, at: usize, set: &Set) -> Result<()> {
        for (case, plan) in self.plan(at, set).await?.into_iter().enumerate() {
            let known = &self.model.statements[at].cases[case];
            if known.plans[plan].time == Time::Unknown {
                self.time((at, case, plan), set, PATIENCE * known.base_ms()).await?;
            }
        }
        Ok(())
    }

    /// A variant is as good as its fastest plan that has been run, whatever indexes that needs.
    async fn keep_best_variants(&mut self) -> Result<()> {
        let all = self.plan_all(&self.model.chosen.clone()).await?;
        for (of, taken) in self.model.taken(&all).into_iter().enumerate() {
            let best_ms = |at: usize| {
                let runs = self.model.statements[at].cases[0].plans.iter().map(|plan| match plan.time {
                    Time::Run(ms, _) => ms,
                    _ => f64::MAX,
                });
                runs.fold(f64::MAX, f64::min)
            };
            let mut variants =
                Vec::from_iter(self.model.variants(of).map(|at| (at != taken, best_ms(at), at)));
            variants.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
            variants.iter().skip(MAX_VARIANTS).for_each(|(.., at)| self.model.statements[*at].retire());
        }
        Ok(())
    }

    /// The variants that are taken under the chosen set, each with about how long its checks will take. The one that
    /// gains most for that time comes first.
    pub async fn variants_taken(&mut self) -> Result<Vec<(usize, f64)>> {
        let all = self.plan_all(&self.model.chosen.clone()).await?;
        let (model, mut found) = (&*self.model, Vec::new());
        for (of, at) in model.taken(&all).into_iter().enumerate().filter(|(of, at)| of != at) {
            let [written_ms, ms] = [of, at].map(|route| model.statements[route].ms(&all[route]));
            let gain = match model.objective {
                Objective::TotalTime => model.statements[of].calls * (written_ms - ms),
                _ => (written_ms / ms).ln(),
            };
            let is_waited_for = !model.statements[of].cases[0].stays_endless(all[of][0]);
            let checks_ms =
                if is_waited_for { written_ms } else { 0.0 } + VETTING_RUNS.0 * ms + VETTING_RUNS.1;
            found.push((gain / checks_ms, (at, checks_ms)));
        }
        found.sort_by(|a, b| b.0.total_cmp(&a.0));
        Ok(found.into_iter().map(|(_, variant)| variant).collect())
    }

    /// About how long the checks of those variants will take, but for the ones that have passed.
    pub async fn vetting_ms(&mut self) -> Result<f64> {
        let taken = self.variants_taken().await?.into_iter();
        Ok(taken.filter(|(at, _)| self.model.statements[*at].checked.is_none()).map(|(_, ms)| ms).sum())
    }

    /// A variant that is found to harm other values only at the end would leave indexes that were chosen for it, and a
    /// statement for which none were.
    pub(super) async fn try_variants_relied_on(&mut self, until: f64) -> Result<()> {
        let all = self.plan_all(&self.model.chosen.clone()).await?;
        let needs = |at: usize| self.model.statements[at].needs(&all[at]);
        let as_written: Set = (0..self.model.originals().len()).flat_map(needs).collect();
        let is_relied_on = |at: &usize| {
            let [written_ms, ms] =
                [self.model.original(*at), *at].map(|it| self.model.statements[it].ms(&all[it]));
            written_ms > RELIED_ON * ms || !needs(*at).is_subset(&as_written)
        };
        let relied_on = Set::from_iter(self.model.taken(&all).into_iter().filter(is_relied_on));
        let mut variants = Vec::from_iter(self.variants_taken().await?.into_iter().map(|(at, _)| at));
        variants.retain(|at| relied_on.contains(at));
        self.testbed.try_on_other_values(self.model, &variants, until).await
    }
}
