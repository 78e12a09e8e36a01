//! The question that every pipeline asks: how does a statement run in one state, against another?

use std::time::Duration;

use afs_core::units::duration;
use afs_core::{Call, Case, Change, Error, Kind, Outcome, Result, Samples, State, WorkloadStatement};

use crate::bench::Bench;
use crate::effort::{Effort, Runs};
use crate::estimate::compare_apart;
use crate::faults::{is_interruption, is_statements_fault, or_nothing};
use crate::sampler::{Arm, FAR_AHEAD, cut_off};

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
            || b.changes.iter().any(|change| change.acts_beyond_the_plan() && statement.reach.meets(change));
        let lasting = || self.lasting.iter().filter(|change| statement.reach.meets(change));
        let has_lasting_change = !b.changes.is_empty() || lasting().next().is_some();
        let has_moved_unseen = lasting().any(Change::acts_beyond_the_plan);
        let (mut is_controls_turn, mut was_cut_off) = (true, false);
        let work = async {
            let shape = control.explain().await?.digest();
            is_controls_turn = false;
            // What cannot be hidden, such as new statistics, is compared with the samples from before it. Otherwise the
            // plan moved with the row counts that any build refreshes, and pairs are fairer than old samples.
            let baseline = case.baseline.as_ref().filter(|(known, _)| *known == shape || has_lasting_change);
            let has_moved = baseline.is_some_and(|(known, _)| *known != shape || has_moved_unseen);
            let may_skip = effort.skips_same_plan && !acts_unseen && !has_moved;
            if may_skip && candidate.explain().await?.digest() == shape {
                return Ok(Outcome::SamePlan);
            }
            is_controls_turn = true;
            let earlier = match baseline {
                Some((_, samples)) => samples.clone(),
                None => match first_look(&control, &candidate).await? {
                    (earlier, Some(own)) if earlier.timed_out && own.timed_out => {
                        return Ok(Outcome::Measured(cut_off(&earlier, candidate.call.timeout)));
                    }
                    (earlier, Some(own)) if !own.timed_out => {
                        let mut measured = compare_apart(&earlier.ms, &own.ms, effort.confidence);
                        (measured.lower_bound, measured.confirmed) = (earlier.timed_out, effort.confirms);
                        // A gain is shown only with an interval.
                        if effort.is_answered_by(&measured) && !measured.is_promising() {
                            return Ok(Outcome::Measured(measured));
                        }
                        earlier
                    }
                    (earlier, _) => earlier,
                },
            };
            if !earlier.timed_out && b.changes.iter().any(|change| matches!(change, Change::Function { .. }))
            {
                control.settle_plans(&statement.reach).await?;
            }
            (is_controls_turn, was_cut_off) = (false, earlier.timed_out);
            candidate.compare((!has_moved).then_some(&control), &earlier, effort).await.map(Outcome::Measured)
        };
        match work.await {
            Err(error) if is_interruption(&error) || !is_statements_fault(&error) => Err(error),
            Err(error) if is_controls_turn => Ok(Outcome::Skipped(error)),
            // A control that was cut off never got to the row that a constraint refuses.
            Err(error) if was_cut_off && is_own_violation(&error, b) => Ok(Outcome::Skipped(error)),
            Err(error) => Ok(Outcome::Failed(error)),
            outcome => outcome,
        }
    }
}

/// Whether one of the user's constraints refused what the user's own text does.
fn is_own_violation(error: &Error, state: &State) -> bool {
    error.sqlstate().is_some_and(|code| code.starts_with("23"))
        && state.query.is_none()
        && !state.changes.iter().filter_map(Change::kind).any(Kind::is_heavy)
}

/// The samples of a control that has never been run, which is waited for only until the candidate is far ahead.
/// Where the control is slow, the candidate has been run once too.
async fn first_look(control: &Arm<'_>, candidate: &Arm<'_>) -> Result<(Samples, Option<Samples>)> {
    const RUNS: Runs = Runs { most: 2, allowance_ms: 20.0, once_from_ms: 120.0 };
    // What a write takes is its price, and has to be known.
    let limit = if control.call.statement.kind.is_write() { Duration::MAX } else { FIRST_LOOK };
    let samples = control.within(limit.min(control.call.timeout)).sample(RUNS).await?;
    let theirs = if samples.timed_out { or_nothing(candidate.sample(Runs::ONCE).await)? } else { None };
    let Some(theirs) = theirs else { return Ok((samples, None)) };
    let needed = duration(theirs.ms[0] * FAR_AHEAD).min(control.call.timeout);
    let samples = if needed > limit { control.within(needed).sample(RUNS).await? } else { samples };
    Ok((samples, Some(theirs)))
}

/// Whether a call was timed to its end, and took under this many times as long.
pub fn is_within(outcome: &Outcome, tolerance: f64) -> bool {
    matches!(outcome, Outcome::Measured(it) if !it.upper_bound && it.speedup * tolerance > 1.0)
}
