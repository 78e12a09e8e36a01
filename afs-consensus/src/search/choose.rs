//! Choosing a set from what is known, and looking at what it really does.

use afs_core::{Gain, Result};

use super::{PlanId, Search, Set, Time, best, each_plan, without};
use crate::constants::*;
use crate::selection::Radius;

impl Search<'_> {
    /// Begins with what an earlier run advised, if that fits the budget. Each route comes with the candidates
    /// that it used then.
    pub async fn resume(&mut self, set: Set, routes: Vec<(usize, Set)>, until: f64) -> Result<()> {
        // Harm that it does today is mended like any other.
        let fits = !routes.is_empty() && self.model.room(&set).is_some();
        if fits {
            (self.model.chosen, self.model.start) = (set.clone(), Some(set.clone()));
        }
        let mut resumed = Vec::new();
        for (at, used) in routes {
            self.plan(at, &used).await?;
            if !self.is_past(until) {
                // The planner's cost often speaks against a variant that is far faster.
                if self.model.statements[at].variant_of.is_some() {
                    self.time_route(at, &(&self.model.chosen | &used)).await?;
                }
                resumed.push(self.model.original(at));
            }
        }
        if fits {
            self.observe(&set, 0.0, until).await?;
            let all = self.plan_all(&set).await?;
            resumed.into_iter().for_each(|at| self.model.note_varied(at, &all));
        }
        Ok(())
    }

    /// Chooses a set, looks at what it really does, and chooses again nearby until it does as foreseen. The
    /// best that was seen becomes the chosen set. After `choosing_ends`, only harm is mended.
    pub(super) async fn choose(
        &mut self,
        mut radius: Radius,
        share: f64,
        choosing_ends: f64,
        until: f64,
    ) -> Result<()> {
        let (mut set, mut tried) = (self.model.chosen.clone(), Vec::new());
        // With nothing to show yet, even a stop waits for one set to be looked at.
        let is_first = set.is_empty();
        let last =
            if is_first { until.max(self.testbed.now_ms()) + GRACE * self.model.budget_ms } else { until };
        for turn in 0..CHOICES.0 {
            if self.is_past(if turn == 0 { until } else { choosing_ends }) && !(is_first && turn == 0) {
                break;
            }
            let next = self
                .model
                .selection(if turn < CHOICES.1 { share } else { PESSIMISM }, None)
                .choose(&set, radius);
            if tried.contains(&next) || !self.observe(&next, 0.0, last).await? {
                break;
            }
            self.adopt_if_better(&next, until).await?;
            tried.push(next.clone());
            (set, radius) = (next, if radius == Radius::Least { radius } else { Radius::Near });
        }
        self.mend(set, last, until).await?;
        self.mend(self.model.chosen.clone(), last, until).await
    }

    /// Looks at all that a set does, and repairs it until it harms nothing. No look begins after `last`.
    async fn mend(&mut self, mut set: Set, last: f64, until: f64) -> Result<()> {
        // Taking out an index that many statements share changes all their plans, and so finds new harm: the least
        // repair comes first. Repairs can go on for ever, but removals come to an end.
        for turn in 0.. {
            let deferred_ms =
                if self.is_no_worse(&set).await? { DEFERRED_SHARE * self.model.budget_ms } else { 0.0 };
            if !self.observe(&set, deferred_ms, last).await? {
                break;
            }
            self.adopt_if_better(&set, until).await?;
            let culprits = self.culprits(&set).await?;
            let mut next = &self.without_unused(&set).await? - &culprits;
            if !culprits.is_empty() && turn < REPAIRS && !self.is_past(until) {
                let repaired = self.model.selection(PESSIMISM, None).choose(&set, Radius::Least);
                if repaired != set {
                    next = repaired;
                }
            }
            if next == set {
                break;
            }
            set = next;
        }
        Ok(())
    }

    /// Plans every statement under a set, and runs the plans whose times are not yet known well enough. The most
    /// expensive are run last, and only while the set looks better than the chosen one. A statement that takes over
    /// `deferred_ms` is not run as it is written where a variant is far ahead. Returns false where `until` came first.
    pub(super) async fn observe(&mut self, set: &Set, deferred_ms: f64, until: f64) -> Result<bool> {
        let all = self.plan_all(set).await?;
        let ms = |(at, case, plan): &PlanId| self.model.statements[*at].cases[*case].ms(*plan);
        let mut plans = Vec::from_iter(each_plan(&all).map(|id| (ms(&id), id)));
        plans.sort_by(|a, b| a.0.total_cmp(&b.0));
        for (ms, id @ (at, case, plan)) in plans {
            let (statement, known) = (&self.model.statements[at], &self.model.statements[at].cases[case]);
            let rival_ms = self.model.best_rival_ms(at, case, &all);
            // A variant is of use only where it is the fastest, and a statement as it is written has to come to no harm.
            let bound_ms = known.base_ms().min(statement.variant_of.map_or(f64::MAX, |_| rival_ms));
            let is_open = match known.plans[plan].time {
                Time::Unknown if statement.variant_of.is_some() => ms * VARIANT_SURPRISE < rival_ms,
                Time::Unknown => !statement.is_bulk,
                Time::AtLeast(ms) => ms < bound_ms,
                Time::Run(..) => {
                    statement.variant_of.is_none() && known.seems_harmful(plan, statement.is_write)
                }
            };
            let is_deferred = statement.variant_of.is_none() && ms > deferred_ms.max(RELIED_ON * rival_ms);
            if !is_open || is_deferred {
                continue;
            } else if ms.min(bound_ms) > EXPENSIVE_SHARE * self.model.budget_ms
                && !self.is_better(set).await?
            {
                break;
            } else if self.testbed.now_ms() > until {
                return Ok(false);
            }
            let limit_ms = TOLERANCE * bound_ms + Gain::MIN_MS;
            self.time_unless_known(id, set, limit_ms).await?;
            self.confirm_harm(id, set, limit_ms).await?;
        }
        Ok(true)
    }

    /// One slow run may be the machine's doing, and so may one quick run of today's plan. While a plan seems a
    /// little slower, both are run again, in turn.
    async fn confirm_harm(&mut self, id @ (at, case, plan): PlanId, set: &Set, limit_ms: f64) -> Result<()> {
        for _ in 1..SECOND_OPINIONS.0 {
            let statement = &self.model.statements[at];
            if statement.variant_of.is_none() && statement.cases[case].seems_harmful(plan, statement.is_write)
            {
                self.time((at, case, 0), &Set::new(), PATIENCE * limit_ms).await?;
                self.time(id, set, limit_ms).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn adopt_if_better(&mut self, set: &Set, until: f64) -> Result<()> {
        if self.is_better(set).await? {
            self.look_again(set, until).await?;
            if self.is_better(set).await? {
                self.model.chosen.clone_from(set);
            }
        }
        Ok(())
    }

    async fn is_no_worse(&mut self, set: &Set) -> Result<bool> {
        Ok(*set == self.model.chosen || self.is_better(set).await?)
    }

    async fn is_better(&mut self, set: &Set) -> Result<bool> {
        let (chosen, mut margin) = (self.model.chosen.clone(), 0.0);
        // That set has been measured in pairs, and this one was picked for its single looks.
        if self.model.start.as_ref() == Some(&chosen) {
            let (now, next) = (self.plan_all(&chosen).await?, self.plan_all(set).await?);
            let changed = self.model.taken(&next).into_iter().filter(|at| now[*at] != next[*at]).count();
            margin = 2.0 * DOUBT * (changed as f64).sqrt();
        }
        Ok(*set != chosen && self.score(set).await? > self.score(&chosen).await? + margin)
    }

    /// Of many plans, a choice takes those whose one run was lucky. So each that may really be no faster than
    /// the statement is today gets a second run, and so does today's.
    async fn look_again(&mut self, set: &Set, until: f64) -> Result<()> {
        let all = self.plan_all(set).await?;
        let in_use = self.model.in_use(&all);
        for (at, case, plan) in each_plan(&all).filter(|(at, _, plan)| *plan != 0 && in_use.contains(at)) {
            let own = self.model.original(at);
            let rival = if at == own { (0, &Set::new()) } else { (all[own][case], set) };
            for (route, (timed, under)) in [(at, (plan, set)), (own, rival)] {
                let known = &self.model.statements[at].cases[case];
                let base_ms = self.model.statements[own].cases[case].ms(rival.0);
                let most_ms = PATIENCE * EXPENSIVE_SHARE * self.model.budget_ms;
                let is_doubtful =
                    !known.is_like(plan, 0) && PATIENCE * known.ms(plan) > base_ms && base_ms < most_ms;
                let time = self.model.statements[route].cases[case].plans[timed].time;
                if is_doubtful && matches!(time, Time::Run(_, 1)) && !self.is_past(until) {
                    self.time((route, case, timed), under, PATIENCE * base_ms).await?;
                }
            }
        }
        Ok(())
    }

    /// For each call that a set harms, the index at fault that is missed least.
    async fn culprits(&mut self, set: &Set) -> Result<Set> {
        let (selection, mut culprits) = (self.model.selection(1.0, None), Set::new());
        for (at, case, plan) in each_plan(&self.plan_all(set).await?) {
            let statement = &self.model.statements[at];
            if statement.variant_of.is_some() || !statement.cases[case].is_harmful(plan, statement.is_write) {
                continue;
            }
            let (mut suspects, visible) =
                (statement.cases[case].plans[plan].needs.clone(), statement.visible(set));
            // An index can change an estimate, and so a plan, without being used.
            for seen in if suspects.is_empty() { visible.clone() } else { Vec::new() } {
                suspects.extend((self.plan(at, &without(set, seen)).await?[case] != plan).then_some(seen));
            }
            let suspects = if suspects.is_empty() { visible } else { suspects };
            if !suspects.iter().any(|suspect| culprits.contains(suspect)) {
                let rest = set - &culprits;
                culprits.extend(best(
                    suspects.into_iter().map(|one| (selection.score(&without(&rest, one)), one)),
                ));
            }
        }
        Ok(culprits)
    }

    pub(super) async fn without_unused(&mut self, set: &Set) -> Result<Set> {
        let all = self.plan_all(set).await?;
        Ok(self
            .model
            .in_use(&all)
            .into_iter()
            .flat_map(|at| self.model.statements[at].needs(&all[at]))
            .collect())
    }
}
