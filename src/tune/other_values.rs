//! The chosen set on values that the workload does not hold.

use std::time::Duration;

use afs_bench::{Effort, or_nothing};
use afs_consensus::search::{Model, Set, Testbed};
use afs_core::units::duration;
use afs_core::{Measurement, Outcome, Result, State};

use super::baseline::today;
use super::tuner::Tuner;
use crate::optimize::planned_call;
use crate::parameters::OtherValues;
use crate::workload::naming;

const ALLOWANCE: Duration = Duration::from_millis(40);
/// However late it is, other values are given this many times the statement's own time, plus this long.
const PATIENCE: (f64, Duration) = (2.0, Duration::from_millis(300));
/// An index that serves the calls of a whole workload is not given up for a loss under this, on a call that nobody made.
pub(super) const SLIGHT: f64 = 1.5;

impl Tuner<'_> {
    /// Tries other values on each statement that the set may serve, and has not met them under it. The quickest go
    /// first, since they have most to lose. A call that is harmed joins the search as one that only has to come to no
    /// harm. Returns whether any did.
    pub async fn try_other_values(&mut self, model: &mut Model, until: f64) -> Result<bool> {
        let (advised, mut found) = (model.chosen.clone(), false);
        let changes: Vec<_> =
            advised.iter().flat_map(|at| self.candidates[*at].proposal.changes.clone()).collect();
        let mut due = self.not_tried_on_other_values(model);
        due.sort_by_key(|at| duration(model.statements[*at].cases[0].base_ms()));
        for at in due {
            let plans = &mut model.statements[at];
            if self.is_past(until) {
                break;
            }
            self.step(format!("Trying {} with other values", plans.id));
            let limit =
                (duration(PATIENCE.0 * plans.cases[0].base_ms()) + PATIENCE.1).max(self.left(until) / 4);
            let states = [&Set::new(), &advised].map(|set| State::hiding(plans.hidden(set)));
            let measured = &mut self.statements[at];
            if measured.others.is_none() {
                let session = Self::enter(&mut self.bench, measured, &states[1].hidden).await?;
                measured.others = Some(
                    OtherValues::draw(session, &measured.statement.cases, &measured.evidence.catalog).await?,
                );
            }
            let mut planned = measured.statement.clone();
            planned.reach.hides_plans &= !plans.is_write;
            (measured.other_sets, measured.other_sets_under) = (Vec::new(), plans.visible(&advised));
            for mut case in measured.others.iter().flat_map(|others| others.cases(&changes)) {
                // The workload shows that it is sent with literals, and so is never given the generic plan.
                if case.is_generic() || planned.cases.iter().any(|known| known.set == case.set) {
                    continue;
                }
                case.call.timeout = case.call.timeout.min(limit);
                let key = planned_call(&mut self.bench, &planned, &case, &states[1]).await?;
                if let Some(known) = key.and_then(|key| measured.passed.get(&key)) {
                    measured.other_sets.extend(known.clone());
                    continue;
                }
                let outcome = self
                    .bench
                    .compare(&planned, &case, states.each_ref(), &Effort::guard(ALLOWANCE).tolerating(SLIGHT))
                    .await?;
                if afs_bench::is_within(&outcome, SLIGHT) || !outcome.may_harm() {
                    let set = matches!(outcome, Outcome::Measured(_)).then(|| outcome.for_set(&case));
                    measured.passed.extend(key.map(|key| (key, set.clone())));
                    measured.other_sets.extend(set);
                    continue;
                }
                let session = self.bench.enter(&planned.application, &states[0]).await?;
                if let Some(mut today) = or_nothing(today(session, &mut self.pace, &mut case, false).await)? {
                    for inner in &measured.evidence.inner {
                        today.plans[0] = today.plans[0].clone().around(&session.explain(&inner.call).await?);
                    }
                    plans.cases.push(today);
                    (plans.seen, plans.checked, found) = (Default::default(), None, true);
                    measured.statement.cases.push(case);
                }
            }
        }
        Ok(found)
    }

    fn not_tried_on_other_values(&self, model: &Model) -> Vec<usize> {
        let advised = &model.chosen;
        let is_due = |at: &usize| {
            let (plans, measured) = (&model.statements[*at], &self.statements[*at]);
            let visible = plans.visible(advised);
            let is_new =
                visible != measured.other_sets_under && visible.iter().any(|it| plans.effects[it].may_serve);
            is_new && !measured.is_bulk && !self.options.only_these_values
        };
        (0..model.originals().len()).filter(is_due).collect()
    }

    /// Names the statements of which it is not known how other values fare.
    pub fn unchecked_values(&self, model: &Model) -> Option<String> {
        let (due, advised) = (self.not_tried_on_other_values(model), model.chosen.clone());
        let is_open = |at: &usize| {
            let mut measurements = self.statements[*at].other_sets.iter().flat_map(|set| &set.measurement);
            // Where the set has only lost indexes since, none is untried.
            let is_untried = |it: &usize| !self.statements[*at].other_sets_under.contains(it);
            due.binary_search(at).is_ok() && model.statements[*at].visible(&advised).iter().any(is_untried)
                || measurements.any(Measurement::is_unknown)
        };
        let ids = (0..self.statements.len()).filter(is_open).map(|at| &model.statements[at].id);
        naming(
            &Vec::from_iter(ids),
            "There was no time to try these with other values, on which they may be slower",
        )
    }
}
