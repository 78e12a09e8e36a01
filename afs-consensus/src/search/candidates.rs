//! Which candidates are on the fork: new ones from the plans that the best set leaves, and safer forms of the chosen.

use afs_core::Result;

use super::{Focus, Search, Set, Time, each_plan, without};
use crate::about_as_fast;
use crate::constants::*;

impl Search<'_> {
    /// Builds the most promising new candidates, and returns whether there were any. They are designed on the chosen
    /// set's plans or, if `looks_ahead`, on each statement's fastest.
    pub(super) async fn build(&mut self, looks_ahead: bool, until: f64, limit_ms: f64) -> Result<bool> {
        let (allowance_ms, all) = (self.left(until), self.plan_all(&self.model.chosen.clone()).await?);
        let has_room =
            |(at, weight): &(usize, f64)| *weight > 0.0 && self.model.statements[*at].has_room(&all[*at]);
        let mut weights: Vec<_> = self.model.weights(&all).into_iter().enumerate().filter(has_room).collect();
        let ms = |at: usize| self.model.statements[at].ms(&all[at]);
        weights.sort_by(|a, b| b.1.total_cmp(&a.1).then(ms(b.0).total_cmp(&ms(a.0))));
        weights.truncate(MAX_DESIGNED_FOR);
        let mut focus = Vec::new();
        for (at, weight) in weights {
            let statement = &self.model.statements[at];
            let time_in = |(case, plan): (usize, &usize)| {
                (statement.share(case) * statement.cases[case].ms(*plan), case)
            };
            let case = super::best(all[at].iter().enumerate().map(time_in)).unwrap_or(0);
            let faster = self.faster_set(at, case, all[at][case]).filter(|_| looks_ahead);
            focus.push(
                self.focus(at, case, weight, &faster.unwrap_or_else(|| self.model.chosen.clone())).await?,
            );
        }
        self.build_for(focus, MAX_BUILT_AT_ONCE, allowance_ms, limit_ms).await
    }

    /// Builds what a call that only has to come to no harm would need, since nothing was designed for it.
    pub(super) async fn build_cure(&mut self, at: usize, case: usize, until: f64) -> Result<()> {
        if self.model.statements[at].cases[case].weight == 0.0 {
            let (focus, left_ms) = (self.focus(at, case, 1.0, &Set::new()).await?, self.left(until));
            self.build_for(vec![focus], CURES, left_ms, left_ms.max(LEAST_BUILD_MS)).await?;
        }
        Ok(())
    }

    async fn focus(&mut self, at: usize, case: usize, weight: f64, set: &Set) -> Result<Focus> {
        let (plan, statement) = (self.plan(at, set).await?[case], &self.model.statements[at]);
        let plan = statement.cases[case].plans[plan].clone();
        Ok(Focus { statement: at, case, weight, hidden: statement.hidden(set), plan })
    }

    async fn build_for(
        &mut self,
        focus: Vec<Focus>,
        most: usize,
        allowance_ms: f64,
        limit_ms: f64,
    ) -> Result<bool> {
        self.testbed.design(focus, allowance_ms, limit_ms).await?;
        let (until, mut built) = (self.testbed.now_ms() + allowance_ms, 0);
        while built < most
            && !self.is_past(if built == 0 { f64::MAX } else { until })
            && self.make_room().await?
            && self.testbed.build_next(self.model, limit_ms).await?
        {
            built += 1;
        }
        Ok(built > 0)
    }

    /// What gives a statement its fastest affordable plan, where that is well ahead of the one that it has.
    fn faster_set(&self, at: usize, case: usize, current: usize) -> Option<Set> {
        let (model, case) = (&self.model, &self.model.statements[at].cases[case]);
        let open = case.plans.iter().filter(|plan| {
            model.storage_budget.is_none_or(|budget| model.bytes(&plan.needs) <= budget / 2)
                && plan.under.iter().all(|seen| !model.candidates[*seen].is_out)
        });
        let ahead = open.filter_map(|plan| match plan.time {
            Time::Run(ms, _) if WELL_AHEAD * ms < case.ms(current) => Some((-ms, plan)),
            _ => None,
        });
        Some(super::best(ahead)?.under.iter().copied().collect())
    }

    fn is_full(&self) -> bool {
        let held = || self.model.candidates.iter().filter(|candidate| !candidate.is_out);
        held().count() >= MAX_ON_FORK
            || held().map(|it| it.bytes).sum::<u64>() > ROOM_BYTES.max(self.model.data_bytes)
    }

    /// On a full fork, drops the third of the candidates that have done the least for their size. Returns whether
    /// there is room.
    async fn make_room(&mut self) -> Result<bool> {
        if !self.is_full() {
            return Ok(true);
        }
        let model = &mut *self.model;
        let mut gains = vec![0.0_f64; model.candidates.len()];
        for case in model.statements.iter().flat_map(|statement| &statement.cases) {
            for (at, plan) in case.plans.iter().enumerate() {
                let gain = (case.base_ms() / case.ms(at)).ln() / plan.needs.len() as f64;
                plan.needs.iter().for_each(|need| gains[*need] = gains[*need].max(gain));
            }
        }
        // Those that no statement has been shown yet have had no chance.
        let shown = model.statements.iter().map(|it| it.shown).max().unwrap_or(0);
        let is_spare = |at: &usize| !model.candidates[*at].is_out && !model.chosen.contains(at);
        let mut spare: Vec<_> = (0..shown).filter(is_spare).collect();
        let worth = |at: &usize| (gains[*at] + LEAST_PROGRESS) / (model.candidates[*at].bytes as f64).sqrt();
        spare.sort_by(|a, b| worth(a).total_cmp(&worth(b)));
        spare.truncate(spare.len().div_ceil(3));
        spare.iter().for_each(|at| model.ban(*at));
        self.testbed.discard(&spare).await?;
        Ok(!self.is_full())
    }

    /// A chosen B-tree that could refuse a long row gives way to a form that takes every row, where every call is
    /// about as fast with that.
    pub(super) async fn prefer_safer_forms(&mut self) -> Result<()> {
        for candidate in self.model.chosen.clone() {
            if std::mem::replace(&mut self.model.candidates[candidate].was_challenged, true) {
                continue;
            }
            for form in self.testbed.build_safer_forms(self.model, candidate).await? {
                let mut swapped = without(&self.model.chosen, candidate);
                swapped.insert(form);
                let fits = self.model.room(&swapped).is_some();
                if fits && self.does_about_as_well(&swapped).await? {
                    self.model.ban(candidate);
                    self.model.chosen = swapped;
                    break;
                }
            }
        }
        Ok(())
    }

    async fn does_about_as_well(&mut self, set: &Set) -> Result<bool> {
        let chosen = self.plan_all(&self.model.chosen.clone()).await?;
        let in_use = self.model.in_use(&chosen);
        for (at, case, plan) in each_plan(&self.plan_all(set).await?).filter(|id| in_use.contains(&id.0)) {
            let best_ms = self.model.statements[at].cases[case].ms(chosen[at][case]);
            if ![0, chosen[at][case]].contains(&plan) {
                self.time((at, case, plan), set, PATIENCE * best_ms).await?;
            }
            let known = &self.model.statements[at].cases[case];
            if !about_as_fast(known.base_ms(), best_ms, known.ms(plan)) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
