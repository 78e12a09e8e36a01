//! The question that every pipeline asks: how does a statement run in one state, against another?

use std::time::Duration;

use afs_core::{Call, Case, Error, Outcome, Result, Samples, State, WorkloadStatement};

use crate::bench::Bench;
use crate::effort::{Effort, Runs};
use crate::faults::{is_interruption, is_statements_fault};
use crate::sampler::{Arm, FAR_AHEAD};

/// A control that has never been run gets this long at first, which may show that the candidate is far ahead.
const FIRST_LOOK: Duration = Duration::from_millis(120);

/// A case as it is sent in a state. `None` where the state's rewrite cannot be given the case's literals.
pub fn call_in(statement: &WorkloadStatement, case: &Case, state: &State) -> Option<Call> {
    let mut call = case.call.clone();
    call.settings.extend(state.settings.clone());
    if let Some(query) = &state.query {
        let main = &statement.cases[0].call.statement.sql;
        call.statement.sql = afs_sql::parameters::carry_over(main, query, &call.statement.sql)?;
    }
    Some(call)
}

impl Bench {
    /// Times one case of a statement in state `b` against state `a`, which has no changes of its own to build. The
    /// case's baseline, if it has one, is from state `a`.
    ///
    /// # Errors
    ///
    /// Where the state cannot be built, or the fork is at fault. The bench then has to [recover](Self::recover).
    pub async fn compare(
        &mut self,
        statement: &WorkloadStatement,
        case: &Case,
        [a, b]: [&State; 2],
        effort: &Effort,
    ) -> Result<Outcome> {
        let (Some(before), Some(after)) = (call_in(statement, case, a), call_in(statement, case, b)) else {
            return Ok(Outcome::Skipped(Error::refused(
                "the rewrite holds values that it derived from others",
            )));
        };
        // The versions of a row that were rolled back are cleared from its page only after the transaction.
        let is_alone = before.statement.kind.is_write() && b.changes.is_empty();
        let hidden = if is_alone { Default::default() } else { &a.hidden & &b.hidden };
        let shared = State { hidden, ..b.clone() };
        self.enter(&statement.application, &shared).await?;
        let (mut control, mut candidate) = (self.control(before), self.candidate(after));
        control.prelude += &self.dropping(a.hidden.difference(&shared.hidden));
        candidate.prelude += &self.dropping(b.hidden.difference(&shared.hidden));

        let acts_unseen = statement.reach.hides_plans
            || b.settings.keys().any(|name| afs_sql::acts_beyond_the_plan(name))
            || case.call.statement.kind.is_write() && (a.hidden != b.hidden || !b.changes.is_empty());
        let mut is_controls_turn = true;
        let work = async {
            let shape = control.explain().await?.digest();
            is_controls_turn = false;
            // What cannot be hidden, such as new statistics, is compared with the samples from before it.
            let has_moved = case.baseline.as_ref().is_some_and(|(known, _)| *known != shape);
            let may_skip = effort.skips_same_plan && !acts_unseen && !has_moved;
            if may_skip && candidate.explain().await?.digest() == shape {
                return Ok(Outcome::SamePlan);
            }
            is_controls_turn = true;
            let earlier = match &case.baseline {
                Some((_, samples)) => samples.clone(),
                None => first_look(&control, &candidate).await?,
            };
            is_controls_turn = false;
            candidate.compare((!has_moved).then_some(&control), &earlier, effort).await.map(Outcome::Measured)
        };
        match work.await {
            Err(error) if is_interruption(&error) || !is_statements_fault(&error) => Err(error),
            Err(error) if is_controls_turn => Ok(Outcome::Skipped(error)),
            Err(error) => Ok(Outcome::Failed(error)),
            outcome => outcome,
        }
    }
}

async fn first_look(control: &Arm<'_>, candidate: &Arm<'_>) -> Result<Samples> {
    const RUNS: Runs = Runs { most: 2, allowance_ms: 20.0, once_from_ms: 120.0 };
    if control.call.timeout > FIRST_LOOK && !control.call.statement.kind.is_write() {
        let samples = control.within(FIRST_LOOK).sample(RUNS).await?;
        let hurried = candidate.within(FIRST_LOOK.div_f64(FAR_AHEAD));
        if !samples.timed_out || hurried.sample(Runs::ONCE).await.is_ok_and(|it| !it.timed_out) {
            return Ok(samples);
        }
    }
    control.sample(RUNS).await
}
