//! Doing no harm: every statement is measured afresh, and the set is repaired until none is slower under it and
//! every index in it earns its place.

use afs_core::{Error, Gain, Measurement, Objective, Outcome, Result};

use super::{Checked, Search, Set, StatementPlans, Time, best, each_plan, without};
use crate::constants::*;
use crate::selection::Radius;

/// The order in which statements are measured.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    /// It has a call that only has to come to no harm, and so has been harmed before.
    Suspect,
    Usual,
    Costly,
    /// Its plans are as they were, so it gets what time is left.
    Unchanged,
}

fn is_slight(measured: &Measurement) -> bool {
    measured.speedup * SECOND_OPINIONS.1 > 1.0 && !measured.upper_bound
}

fn is_surely_slower(measured: &Measurement) -> bool {
    measured.interval.is_some_and(|it| it.high < 1.0)
        && measured.after_ms > (measured.before_ms * TOLERANCE).max(measured.before_ms + QUICK_MS)
}

impl StatementPlans {
    fn measurement(&self, case: usize) -> Option<&Measurement> {
        match &self.checked.as_ref()?.outcomes[case] {
            Outcome::Measured(measured) => Some(measured),
            _ => None,
        }
    }

    fn has(&self, gain: Gain) -> bool {
        let counted = (0..self.cases.len()).filter(|case| self.cases[*case].weight > 0.0);
        counted.filter_map(|case| self.measurement(case)).any(|measured| measured.gain == gain)
    }

    /// Whether a call has the same plan, or one whose running the search has timed apart from a slow planning.
    fn runs_as_fast(&self, case: usize, plan: usize, measured: &Measurement) -> bool {
        let known = &self.cases[case];
        let was_timed_apart = known.planning_ms > 0.0
            && matches!(known.plans[plan].time, Time::Run(ms, _) if ms <= known.base_ms() * TOLERANCE);
        plan == 0 && !self.hides_plans || was_timed_apart && is_slight(measured)
    }

    /// Whether other plans leave it nearly all that it gains with those that were checked.
    fn is_served_by(&self, plans: &[usize]) -> bool {
        let Some(best_ms) = self.checked.as_ref().map(|checked| self.ms(&checked.plans)) else {
            return false;
        };
        let gain_ms = self.mean(|case| self.cases[case].base_ms()) - best_ms;
        !self.needs(plans).is_empty()
            && self.ms(plans) - best_ms < SECOND_INDEX.1.min(SECOND_INDEX.0 * gain_ms)
    }

    /// The first case that the set harms. What a write pays to keep indexes up to date is priced instead.
    fn harmed_case(&self) -> Option<usize> {
        let checked = self.checked.as_ref().filter(|checked| !checked.visible.is_empty())?;
        let has_upkeep = self.upkeep(&checked.visible.iter().copied().collect()).next().is_some();
        (0..self.cases.len()).find(|case| match &checked.outcomes[*case] {
            Outcome::Measured(measured) if has_upkeep && !measured.upper_bound => {
                let is_replanned = !self.cases[*case].plans[checked.plans[*case]].needs.is_empty();
                is_replanned && measured.may_harm() && measured.speedup * WRITE_TOLERANCE < 1.0
            }
            // Where only planning can have become slower, noise gets no benefit of the doubt.
            Outcome::Measured(measured) if self.runs_as_fast(*case, checked.plans[*case], measured) => {
                measured.gain == Gain::Slower
            }
            // A new plan that is surely a little slower here can be past the tenth on the source.
            Outcome::Measured(measured) if is_surely_slower(measured) => true,
            outcome => outcome.may_harm(),
        })
    }

    /// Its calls, with its measured time before and after. Under the same plan, only a verdict tells them apart.
    fn measured_times(&self) -> (f64, f64, f64) {
        let times = |case: usize| match (self.measurement(case), &self.checked) {
            (Some(it), Some(checked))
                if checked.plans[case] != 0 || self.is_write || it.gain == Gain::Faster =>
            {
                (it.before_ms, it.after_ms)
            }
            _ => (self.cases[case].base_ms(), self.cases[case].base_ms()),
        };
        (self.calls, self.mean(|case| times(case).0), self.mean(|case| times(case).1))
    }

    /// Fresh pairs say more about a plan than the search's few runs.
    fn learn(&mut self) {
        let (Some(checked), harmed) = (&self.checked, self.harmed_case()) else { return };
        for (at, (case, plan)) in self.cases.iter_mut().zip(checked.plans.iter().copied()).enumerate() {
            let speedup = match &checked.outcomes[at] {
                Outcome::Measured(measured) if !measured.lower_bound => {
                    if self.is_bulk {
                        case.plans[0].time = Time::Run(measured.before_ms, 1);
                    }
                    measured.speedup
                }
                Outcome::Failed(_) => 1.0,
                _ => continue,
            };
            let (base_ms, is_harm) = (case.base_ms(), harmed == Some(at));
            // The search's own times have to agree with the pairs on whether there is harm.
            let time = match is_harm {
                true => (base_ms / speedup).max(WRITE_TOLERANCE * (base_ms + Gain::MIN_MS)),
                false => (base_ms / speedup).min(base_ms * TOLERANCE),
            };
            // With harm, the plans like it too, or a repair would swap one small index after another.
            for other in 1..case.plans.len() {
                let is_meant = match is_harm {
                    true => other == plan || case.is_like(other, plan) && !case.is_like(other, 0),
                    false => other == plan && (self.is_bulk || !self.is_write),
                };
                if is_meant && !case.plans[other].needs.is_empty() {
                    case.plans[other].time = Time::Run(time, CERTAIN);
                }
            }
        }
    }
}

impl Search<'_> {
    /// About how long the check of the chosen set will take.
    pub(super) async fn checking_ms(&mut self) -> Result<f64> {
        let all = self.plan_all(&self.model.chosen.clone()).await?;
        let taken = self.model.taken(&all);
        let ms = each_plan(&all[..taken.len()]).map(|(at, case, plan)| {
            let case = &self.model.statements[at].cases[case];
            let runs_ms = match taken[at] == at {
                true => CHECKING_RUNS * (case.base_ms().min(SLOW_MS) + case.ms(plan) + OVERHEAD_MS),
                false => {
                    2.0 * case.ms(plan) + CHECKING_RUNS * (case.base_ms().min(SLOW_MS / 4.0) + OVERHEAD_MS)
                }
            };
            if plan == 0 || case.stays_endless(plan) { 0.0 } else { runs_ms }
        });
        Ok(ms.sum::<f64>().clamp(self.model.budget_ms * CHECKING.0, self.model.budget_ms * CHECKING.1))
    }

    /// Measures the reads, and then the writes too if `with_writes`, until the set does no harm. Past `until` it
    /// repairs once at most, then only takes indexes out, and measures as little as shows that the rest may stay.
    pub async fn check(&mut self, with_writes: bool, until: f64) -> Result<()> {
        let mut repairs = 0;
        loop {
            self.model.chosen = self.without_unused(&self.model.chosen.clone()).await?;
            self.prefer_safer_forms().await?;
            let mut harmed = self.measure_all(false, until).await?;
            if harmed.is_empty() && with_writes {
                harmed = self.measure_all(true, until).await?;
            }
            if harmed.is_empty() {
                if !with_writes
                    || !self.drop_costly()
                        && !self.drop_idle(repairs < REPAIRS && !self.is_past(until)).await?
                {
                    return Ok(());
                }
            } else if repairs < REPAIRS
                && (!self.is_past(until) || repairs == 0 && self.is_worth_a_late_repair(&harmed).await?)
            {
                repairs += 1;
                self.repair(&harmed, until).await?;
                continue;
            }
            for at in harmed {
                self.drop_culprit(at).await?;
            }
        }
    }

    /// Cures the harmed statements, or takes out the indexes at fault.
    async fn repair(&mut self, harmed: &[usize], until: f64) -> Result<()> {
        let ids: Vec<_> = harmed.iter().map(|at| self.model.statements[*at].id.as_str()).collect();
        self.testbed.step(format!("Repairing a set that slows {}", ids.join(", ")));
        let allowance_ms =
            |it: &Self| (it.left(until) * (1.0 - FIRST_PASS)).max(LEAST_REPAIR * it.model.budget_ms);
        let (foreseen, cure_ms) =
            (self.foreseen_speedup().await?, allowance_ms(self) / 2.0 / harmed.len() as f64);
        for at in harmed {
            if let Some(case) = self.model.statements[*at].harmed_case() {
                self.build_cure(*at, case, self.testbed.now_ms() + cure_ms).await?;
            }
            self.visit(*at, 0.0).await?;
        }
        // However long the cures took, there has to be time to choose among them.
        let end = self.testbed.now_ms() + allowance_ms(self);
        self.choose(Radius::Least, PESSIMISM, end, end).await?;
        for at in harmed {
            self.drop_culprit(*at).await?;
        }
        if self.foreseen_speedup().await? < COSTLY_REPAIR * foreseen && !self.is_past(until) {
            self.report_best().await?;
            let end = self.testbed.now_ms() + allowance_ms(self);
            self.choose(Radius::Near, PESSIMISM, end, end).await?;
        }
        self.report_best().await
    }

    /// Measures the statements that have not been measured under this set, and returns the harmed.
    async fn measure_all(&mut self, writes: bool, until: f64) -> Result<Vec<usize>> {
        let (set, all) = (self.model.chosen.clone(), self.plan_all(&self.model.chosen.clone()).await?);
        let statements = self.model.originals();
        let is_due = |at: &usize| {
            let statement = &statements[*at];
            let sees_all = statement.is_write || statement.hides_plans;
            let holds = |known: &Checked| {
                known.plans == all[*at] && (!sees_all || known.visible == statement.visible(&set))
            };
            statement.is_write == writes && !statement.checked.as_ref().is_some_and(holds)
        };
        let mut due: Vec<_> = (0..statements.len()).filter(is_due).collect();
        due.sort_by_cached_key(|at| (statements[*at].is_bulk, self.turn(*at, &all[*at])));
        let turns = Vec::from_iter(due.iter().map(|at| self.turn(*at, &all[*at])));
        let changed = due.iter().filter(|at| all[**at].iter().any(|plan| *plan != 0)).count();
        for (position, at) in due.iter().copied().enumerate() {
            let id = &self.model.statements[at].id;
            self.testbed.step(format!("Measuring {id} afresh ({} of {})", position + 1, due.len()));
            let sharing = if position < changed { changed } else { due.len() } - position + 1;
            let left_ms = if self.testbed.is_stopped() { 0.0 } else { self.left(until) };
            self.measure_one(at, &all, left_ms * FIRST_PASS / (sharing * all[at].len()) as f64, until)
                .await?;
            // Harm changes the set, so what follows would be measured in vain.
            let next =
                turns.get(position + 1).filter(|next| **next != turns[position] && **next != Turn::Unchanged);
            if next.is_some() {
                let is_harmed = |at: &usize| self.model.statements[*at].harmed_case().is_some();
                let harmed = Vec::from_iter(due[..=position].iter().copied().filter(is_harmed));
                if !harmed.is_empty() {
                    return Ok(harmed);
                }
            }
        }
        let is_harmed =
            |(_, it): &(usize, &StatementPlans)| it.is_write == writes && it.harmed_case().is_some();
        Ok(self.model.originals().iter().enumerate().filter(is_harmed).map(|(at, _)| at).collect())
    }

    fn turn(&self, at: usize, plans: &[usize]) -> Turn {
        let statement = &self.model.statements[at];
        let mut changed = statement.cases.iter().zip(plans).filter(|(_, plan)| **plan != 0).peekable();
        if changed.peek().is_none() {
            Turn::Unchanged
        } else if changed.any(|(case, _)| case.weight == 0.0) {
            Turn::Suspect
        } else if statement.mean(|case| statement.cases[case].base_ms()) > COSTLY_CHECK * self.model.budget_ms
        {
            Turn::Costly
        } else {
            Turn::Usual
        }
    }

    /// Measures a statement under the advised set, whose plans are `all`, and learns from that.
    async fn measure_one(
        &mut self,
        at: usize,
        all: &[Vec<usize>],
        allowance_ms: f64,
        until: f64,
    ) -> Result<()> {
        let (statement, set, mut outcomes) =
            (&self.model.statements[at], self.model.chosen.clone(), Vec::new());
        let (visible, hidden) =
            (statement.visible(&set), [statement.hidden(&Set::new()), statement.hidden(&set)]);
        let is_replaced = self.model.taken(all)[at] != at;
        for (case, plan) in all[at].iter().copied().enumerate() {
            let known = &self.model.statements[at].cases[case];
            let only_harm = is_replaced && known.ms(plan) > allowance_ms / CHECKING_RUNS;
            if known.is_endless() && known.plans[plan].time == Time::Unknown {
                self.time_unless_known((at, case, plan), &set, known.base_ms()).await?;
            }
            outcomes.push(match self.model.statements[at].cases[case].stays_endless(plan) {
                true if plan != 0 => {
                    Outcome::Skipped(Error::refused("it is cut off, and nothing promises a cure"))
                }
                _ if only_harm => self.testbed.guard(at, case, hidden.each_ref()).await?,
                _ => self.testbed.measure(at, case, hidden.each_ref(), allowance_ms).await?,
            });
        }
        self.model.statements[at].checked = Some(Checked { visible, plans: all[at].clone(), outcomes });
        // Among many calls, a few samples always make some look slower, and each would cost an index. They hide a real
        // loss as easily.
        for case in 0..all[at].len() {
            let statement = &self.model.statements[at];
            let (measured, has_time) =
                (statement.measurement(case), !self.is_past(until.max(RETEST.2 * self.model.budget_ms)));
            let is_harmed = statement.harmed_case() == Some(case) && measured.is_some_and(is_slight);
            let is_open = all[at][case] != 0
                && !statement.is_write
                && measured.is_some_and(Measurement::leaves_harm_open);
            if is_harmed && (has_time || self.shares_an_index(at, all)) || is_open && has_time {
                let allowance_ms = self.retest_ms().max(allowance_ms);
                let outcome = self.testbed.measure(at, case, hidden.each_ref(), allowance_ms).await?;
                self.model.statements[at]
                    .checked
                    .iter_mut()
                    .for_each(|it| it.outcomes[case] = outcome.clone());
            }
        }
        self.model.statements[at].learn();
        all[at].iter().enumerate().for_each(|(case, plan)| self.model.share_time((at, case, *plan)));
        Ok(())
    }

    /// Measures the reads whose new plans gain too little to be sure of, the least first. Harm that shows while the search
    /// goes on is mended with all its means, and the last check then has less to measure twice. Returns whether there was any.
    pub(super) async fn measure_risky(&mut self, until: f64) -> Result<bool> {
        let (all, mut risky) = (self.plan_all(&self.model.chosen.clone()).await?, Vec::new());
        for (at, case, plan) in each_plan(&all[..self.model.originals().len()]) {
            let (statement, known) = (&self.model.statements[at], &self.model.statements[at].cases[case]);
            let is_open = plan != 0
                && !statement.is_write
                && !matches!(known.plans[plan].time, Time::Run(_, CERTAIN..));
            let is_affordable = (QUICK_MS..self.retest_ms() / CHECKING_RUNS).contains(&known.base_ms());
            let kept = known.ms(plan) / known.base_ms();
            risky.extend((is_open && is_affordable && kept > RISKY_PLAN.0).then_some((kept, at)));
        }
        risky.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut is_harmed = false;
        for (_, at) in risky {
            let is_measured =
                self.model.statements[at].checked.as_ref().is_some_and(|it| it.plans == all[at]);
            if !is_measured && !self.is_past(until) {
                self.measure_one(at, &all, self.retest_ms() / 2.0, until).await?;
                is_harmed |= self.model.statements[at].harmed_case().is_some();
            }
        }
        Ok(is_harmed)
    }

    async fn is_worth_a_late_repair(&mut self, harmed: &[usize]) -> Result<bool> {
        let all = self.plan_all(&self.model.chosen.clone()).await?;
        Ok(!self.testbed.is_stopped() && harmed.iter().any(|at| self.shares_an_index(*at, &all)))
    }

    /// Whether others use an index that a statement does. To measure them again without it takes longer than a retest
    /// or a repair.
    fn shares_an_index(&self, at: usize, all: &[Vec<usize>]) -> bool {
        let needs = |at: usize| self.model.statements[at].needs(&all[at]);
        self.model.in_use(all).into_iter().any(|other| other != at && !needs(other).is_disjoint(&needs(at)))
    }

    /// Where a statement is still harmed as it was, takes out the index at fault that is missed least.
    async fn drop_culprit(&mut self, at: usize) -> Result<()> {
        let set = self.model.chosen.clone();
        let (plans, statement) = (self.plan(at, &set).await?, &mut self.model.statements[at]);
        let (visible, harmed) = (statement.visible(&set), statement.harmed_case());
        let (Some(case), Some(checked)) = (harmed, statement.checked.take()) else { return Ok(()) };
        let needs = statement.cases[case].plans[plans[case]].needs.clone();
        if checked.plans[case] != plans[case] || needs.is_empty() && checked.visible != visible {
            return Ok(());
        }
        let (is_unseen, mut merits) = (statement.hides_plans || statement.is_write, Vec::new());
        let (limit_ms, hidden) = (PATIENCE * statement.cases[case].base_ms(), statement.hidden(&set));
        let loss = checked.outcomes[case].clone().measured().map_or(1.0, |it| it.speedup.recip());
        for suspect in if needs.is_empty() { &visible } else { &needs } {
            let rest = without(&set, *suspect);
            let lacking = self.model.statements[at].hidden(&rest);
            // Where no plan shows an index at work, only a run can tell which it is.
            let merit = if needs.is_empty() && is_unseen {
                match self.testbed.time(at, case, &lacking, limit_ms, 0.0).await? {
                    Time::Run(ms, _) => -ms,
                    _ => f64::MIN,
                }
            } else if needs.is_empty() && visible.len() > 1 {
                // Planning has become slower, by too little for one run to show.
                let outcome = self.testbed.measure(at, case, [&hidden, &lacking], self.retest_ms()).await?;
                let is_cause = outcome.measured().is_ok_and(|it| it.speedup > loss.sqrt());
                self.score(&rest).await? + if is_cause { CHARGE_FOR_HARM } else { 0.0 }
            } else {
                self.score(&rest).await?
            };
            merits.push((merit, *suspect));
        }
        best(merits).into_iter().for_each(|culprit| self.model.ban(culprit));
        Ok(())
    }

    pub(super) fn retest_ms(&self) -> f64 {
        (self.model.budget_ms * RETEST.0).min(RETEST.1)
    }

    /// Puts the writes' measured prices in place of the estimates, and takes out what then does not pay. Returns
    /// whether there was any. There are no additions: they would be measured on a fork that the writes have changed.
    fn drop_costly(&mut self) -> bool {
        let (before, model) = (self.model.chosen.clone(), &mut *self.model);
        let mut times: Vec<_> = model.originals().iter().map(StatementPlans::measured_times).collect();
        // What each candidate costs all calls of the writes.
        let mut prices = vec![0.0_f64; model.candidates.len()];
        for (statement, (calls, before_ms, after_ms)) in model.statements.iter_mut().zip(&times) {
            let estimated: f64 = statement.upkeep(&before).map(|(_, ms)| ms).sum();
            let is_replanned =
                statement.checked.iter().any(|checked| !statement.needs(&checked.plans).is_empty());
            if estimated > 0.0 && !is_replanned {
                let factor = ((after_ms - before_ms) / estimated).max(LEAST_UPKEEP);
                statement.effects.values_mut().for_each(|effect| effect.upkeep_ms *= factor);
            }
            statement.upkeep(&before).for_each(|(candidate, ms)| prices[candidate] += calls * ms);
        }
        // A rewrite that needs no index pays for none.
        let uses_one =
            |it: &&StatementPlans| it.checked.iter().any(|checked| !it.needs(&checked.plans).is_empty());
        for variant in model.statements.iter().filter(uses_one) {
            variant.variant_of.into_iter().for_each(|of| times[of] = variant.measured_times());
        }
        for candidate in model.chosen.clone().into_iter().filter(|at| prices[*at] > 0.0) {
            let selection = model.selection(PESSIMISM, None);
            if selection.score(&without(&model.chosen, candidate))
                > selection.score(&model.chosen) + LEAST_PROGRESS
            {
                model.ban(candidate);
            }
        }
        // A write may pay only where the workload gains in total, and no set is advised that does not gain at all.
        let gains = |objective: Objective| objective.speedup(times.iter().copied()) > Some(1.0);
        let is_paid_for = prices.iter().all(|price| *price == 0.0) || gains(Objective::TotalTime);
        if model.chosen == before && !(gains(model.objective) && is_paid_for) {
            let selection = model.selection(PESSIMISM, None);
            let merit = |at: &usize| {
                if is_paid_for { selection.score(&without(&model.chosen, *at)) } else { prices[*at] }
            };
            best(model.chosen.iter().map(|at| (merit(at), *at)))
                .into_iter()
                .for_each(|worst| model.ban(worst));
        }
        model.chosen != before
    }

    /// A variant is measured against today, which does not tell what one of its indexes adds. `plans` are those without it.
    async fn is_idle_for_variant(&mut self, at: usize, candidate: usize, plans: &[usize]) -> Result<bool> {
        let (statement, set) = (&self.model.statements[at], &self.model.chosen);
        let is_close = |checked: &Checked| statement.ms(plans) < WELL_AHEAD * statement.ms(&checked.plans);
        if statement.variant_of.is_none()
            || self.model.candidates[candidate].serves_a_variant
            || !statement.checked.iter().any(is_close)
        {
            return Ok(false);
        }
        let hidden = [statement.hidden(&without(set, candidate)), statement.hidden(set)];
        for case in 0..plans.len() {
            let outcome = self.testbed.measure(at, case, hidden.each_ref(), self.retest_ms() / 2.0).await?;
            if outcome.measured().is_ok_and(|it| it.is_promising()) {
                self.model.candidates[candidate].serves_a_variant = true;
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Takes out an index that only the search's noisy times spoke for, or whose work another does, and returns whether there was one.
    async fn drop_idle(&mut self, may_repair: bool) -> Result<bool> {
        'candidates: for candidate in self.model.chosen.clone() {
            let rest = without(&self.model.chosen, candidate);
            for at in 0..self.model.statements.len() {
                let statement = &self.model.statements[at];
                let is_used = statement.checked.as_ref().is_some_and(|checked| {
                    statement.needs(&checked.plans).contains(&candidate)
                        || statement.hides_plans && checked.visible.contains(&candidate)
                });
                if !is_used {
                    continue;
                }
                let plans = self.plan(at, &rest).await?;
                let statement = &self.model.statements[at];
                let is_spare = may_repair
                    && self.model.objective == Objective::TotalTime
                    && statement.is_served_by(&plans);
                if statement.has(Gain::Faster)
                    && !is_spare
                    && !(may_repair && self.is_idle_for_variant(at, candidate, &plans).await?)
                {
                    continue 'candidates;
                }
                let statement = &self.model.statements[at];
                // It may be what keeps this statement off a slower plan through another index.
                let is_safe = |(case, plan): (&super::CasePlans, &usize)| {
                    *plan == 0 || may_repair && !case.is_harmful(*plan, statement.is_write)
                };
                if !statement.cases.iter().zip(&plans).all(is_safe) {
                    continue 'candidates;
                }
            }
            // A repair may yet want it back.
            return Ok(self.model.chosen.remove(&candidate));
        }
        Ok(false)
    }
}
