//! The chosen set on values that the workload does not hold.

use std::time::Duration;

use afs_bench::{Effort, or_nothing};
use afs_consensus::search::{Model, Set, Testbed};
use afs_core::{Outcome, Result, State};

use super::baseline::today;
use super::tuner::Tuner;
use crate::parameters::OtherValues;
use crate::workload::naming;

const ALLOWANCE: Duration = Duration::from_millis(100);
/// Other values are cut off at this many times the statement's own time, plus this long.
const PATIENCE: (f64, Duration) = (2.0, Duration::from_millis(300));

impl Tuner<'_> {
    /// Tries other values on each read that gets a new plan, the quickest first, since those have most to lose. A call
    /// that is harmed joins the search as one that only has to come to no harm. Returns whether any did.
    pub async fn try_other_values(&mut self, model: &mut Model, until: f64) -> Result<bool> {
        let (advised, mut found, mut unreached) = (model.advised(), false, Vec::new());
        let changes: Vec<_> =
            advised.iter().flat_map(|at| self.candidates[*at].proposal.changes.clone()).collect();
        let is_due = |at: &usize| {
            let plans = &model.statements[*at];
            !plans.is_write
                && plans.checked.as_ref().is_some_and(|checked| !plans.needs(&checked.plans).is_empty())
        };
        let mut due: Vec<_> = (0..self.statements.len()).filter(is_due).collect();
        due.sort_by(|a, b| {
            f64::total_cmp(&model.statements[*a].cases[0].base_ms(), &model.statements[*b].cases[0].base_ms())
        });
        for at in due {
            let plans = &mut model.statements[at];
            if self.is_past(until) {
                unreached.push(plans.id.clone());
                continue;
            }
            self.step(format!("Trying {} with other values", plans.id));
            let (measured, states) = (
                &mut self.statements[at],
                [&Set::new(), &advised].map(|set| State::hiding(plans.hidden(set))),
            );
            let session = Self::enter(&mut self.bench, measured, &states[1].hidden).await?;
            let others =
                OtherValues::draw(session, &measured.statement.cases, &measured.evidence.catalog).await?;
            let limit = afs_core::units::duration(PATIENCE.0 * plans.cases[0].base_ms()) + PATIENCE.1;
            for mut case in others.cases(&changes) {
                case.call.timeout = case.call.timeout.min(limit);
                let outcome = self
                    .bench
                    .compare(&measured.statement, &case, states.each_ref(), &Effort::guard(ALLOWANCE))
                    .await?;
                if !outcome.may_harm() {
                    measured
                        .other_sets
                        .extend(matches!(outcome, Outcome::Measured(_)).then(|| outcome.for_set(&case)));
                    continue;
                }
                let session = Self::enter(&mut self.bench, measured, &states[0].hidden).await?;
                if let Some(today) = or_nothing(today(session, &mut self.pace, &mut case, false).await)? {
                    plans.cases.push(today);
                    (plans.seen, plans.checked, found) = (Default::default(), None, true);
                    measured.statement.cases.push(case);
                }
            }
            measured.other_sets_under = plans.visible(&advised);
        }
        self.lost.extend(naming(&unreached, "There was no time to try other values for"));
        Ok(found)
    }
}
