//! Timing a statement on both sides, and comparing its answers.

use std::time::Duration;

use afs_bench::{Arm, Effort, or_nothing};
use afs_core::check::{CheckStatus, CheckedStatement};
use afs_core::{Case, Error, ErrorKind, Operator, Outcome, QueryExecutor, Result, State, WorkloadStatement};
use afs_verify::{Agreement, compare_across};

use super::checker::{Checker, under, unless_failed};
use super::touch::Touch;
use super::weighing::{Remainder, Timed, more_pages, weigh};
use super::writes::{compare_counts, price};
use crate::parameters::is_bulk;
use crate::workload::Admitted;

/// How long a call is timed for at first, and again where it looks worse.
const TIMING: (Duration, Duration) = (Duration::from_millis(150), Duration::from_millis(600));
const SAME_PLAN: &str = "its plan stays as it is";

/// What the plans of a statement's usual calls show.
#[derive(Default)]
struct Planned {
    has_moved: bool,
    is_write: bool,
    is_bulk: bool,
}

fn is_cut_off(outcome: &Outcome) -> bool {
    matches!(outcome, Outcome::Measured(it) if it.lower_bound || it.upper_bound)
}

impl Checker<'_> {
    pub async fn measure(
        &mut self,
        admitted: &Admitted,
        mut statement: WorkloadStatement,
        touch: Touch,
        row: &mut CheckedStatement,
    ) -> Result<()> {
        let ([before, after], mut planned) =
            (self.bench.sides(&statement.application).await?, Planned::default());
        for case in statement.cases.iter().filter(|case| case.weight > 0.0) {
            let (old, new) =
                (before.explain(&case.call).await?, after.explain(&under(&case.call, &self.changed)).await);
            let Some(new) = unless_failed(new, row)? else { return Ok(()) };
            planned.has_moved |= old.digest() != new.digest();
            planned.is_write |= old.nodes().any(|node| node.operator() == Operator::ModifyTable);
            planned.is_bulk |= is_bulk(&old);
        }
        statement.cases.truncate(if planned.is_bulk { 1 } else { usize::MAX });
        // Where no index came, two forks' WAL differs only by luck.
        if planned.is_write
            && statement.reach.written.iter().any(|table| self.touched.indexed.contains(table))
        {
            let sides = [(before, &State::default()), (after, &self.changed)];
            row.write = price(sides, &statement, &admitted.catalog, planned.is_bulk).await?;
        }
        // The usual calls show what its functions and checks do. The others are there for their plans.
        let hides_plans = std::mem::take(&mut statement.reach.hides_plans);
        let is_timed = planned.is_write || planned.has_moved || touch == Touch::Rows || hides_plans;
        let Some(outcomes) = self.time(&statement, is_timed, planned.is_bulk, row).await? else {
            return Ok(());
        };

        let cases = || statement.cases.iter().zip(&outcomes);
        row.parameter_sets = cases().map(|(case, outcome)| outcome.for_set(case)).collect();
        let timed = Vec::from_iter(cases().filter_map(|(case, outcome)| match outcome {
            Outcome::Measured(it) if !it.is_unknown() => Some((case, it)),
            _ => None,
        }));
        match weigh(row, &timed, planned.is_write) {
            Remainder::Doubt => self.open.push(row.id.clone()),
            Remainder::Price => self.paying.push(row.id.clone()),
            Remainder::Nothing => {}
        }
        row.reason = row.reason.take().or_else(|| row.before_ms.is_none().then(|| SAME_PLAN.to_owned()));
        let lost = |(case, it): &&Timed| (it.after_ms - it.before_ms) * case.weight.max(f64::EPSILON);
        let worst = timed
            .iter()
            .filter(|_| row.status == CheckStatus::Slower)
            .max_by(|a, b| lost(a).total_cmp(&lost(b)));
        let mut shown = worst.map_or(&statement.cases[0], |(case, _)| case);
        if (touch == Touch::Rows || planned.is_write) && !admitted.reach.reads_system {
            let ended = cases().filter(|(case, outcome)| !case.is_generic() && !is_cut_off(outcome));
            let ended = Vec::from_iter(ended.map(|(case, _)| case));
            shown = self.compare_answers(admitted, &ended, planned.is_write, row).await?.unwrap_or(shown);
        }

        let has_changed = row.status != CheckStatus::Unchanged;
        let is_run = has_changed && !planned.is_bulk && !outcomes.iter().any(is_cut_off);
        let (sides, changed) =
            (self.bench.sides(&statement.application).await?, under(&shown.call, &self.changed));
        let plans =
            sides.into_iter().zip([&shown.call, &changed]).zip([&mut row.plan_before, &mut row.plan_after]);
        for ((session, call), plan) in plans.take(if has_changed || planned.has_moved { 2 } else { 0 }) {
            *plan =
                or_nothing(if is_run { session.analyze(call).await } else { session.explain(call).await })?;
        }
        if row.status == CheckStatus::Slower && !row.tolerated && !planned.is_bulk {
            let is_missed =
                |name: &&String| row.plan_before.as_ref().is_some_and(|plan| plan.uses_index(name));
            let missed = self.touched.dropped.iter().filter(is_missed);
            row.notes.extend(Vec::from_iter(
                missed.map(|name| format!("It used the index {name}, which is gone.")),
            ));
            let cases = vec![Case { call: changed, weight: 1.0, ..shown.clone() }];
            self.slower.push((row.id.clone(), WorkloadStatement { cases, ..statement.clone() }));
        }
        Ok(())
    }

    /// What came of each case, or `None` where the statement has failed. Counts the pages of one that `is_timed`.
    async fn time(
        &mut self,
        statement: &WorkloadStatement,
        is_timed: bool,
        is_bulk: bool,
        row: &mut CheckedStatement,
    ) -> Result<Option<Vec<Outcome>>> {
        let (states, mut outcomes) = ([&State::default(), &self.changed], Vec::new());
        for case in &statement.cases {
            let is_usual = case.weight > 0.0;
            let effort =
                if is_timed && is_usual { Effort::assess(TIMING.0) } else { Effort::guard(TIMING.0 / 2) };
            let outcome = self.bench.compare(statement, case, states, &effort).await?;
            match &outcome {
                Outcome::Skipped(error) if is_usual => return Err(error.clone()),
                Outcome::Measured(it) if is_usual && it.is_unknown() => {
                    return Err(Error::new(
                        ErrorKind::Timeout,
                        "it is cut off on both sides; raise --statement-timeout",
                    ));
                }
                Outcome::Failed(error) if is_usual => return unless_failed(Err(error.clone()), row),
                // Other values are real ones of their columns, which a type that has changed may no longer take.
                Outcome::Failed(error) if error.sqlstate().is_some_and(|code| code.starts_with("22")) => {
                    if statement.fidelity.is_none() {
                        return unless_failed(Err(error.clone()), row);
                    }
                    row.notes.push(format!("With {} values it fails: {}", case.set.origin, error.message()));
                }
                _ => {}
            }
            outcomes.push(outcome);
        }
        if is_timed && !is_bulk && !outcomes.iter().any(is_cut_off) {
            let [before, after] = self.bench.sides(&statement.application).await?;
            row.pages_before = pages(before, statement, states[0]).await?;
            row.pages_after = pages(after, statement, states[1]).await?;
        }
        // The worst of many calls looks worse than it is, and a session can be slow by luck.
        let (does_more, mut is_renewed) = (more_pages(row).is_some(), false);
        for (case, outcome) in statement.cases.iter().zip(&mut outcomes) {
            if matches!(outcome, Outcome::Measured(it) if it.may_harm() || case.weight > 0.0 && does_more) {
                if !std::mem::replace(&mut is_renewed, true) {
                    self.bench.recover().await?;
                }
                let again = self.bench.compare(statement, case, states, &Effort::reassess(TIMING.1)).await?;
                *outcome = Outcome::Measured(again.measured()?);
            }
        }
        Ok(Some(outcomes))
    }

    /// Returns the first case whose answers differ.
    async fn compare_answers<'c>(
        &mut self,
        admitted: &Admitted,
        cases: &[&'c Case],
        is_write: bool,
        row: &mut CheckedStatement,
    ) -> Result<Option<&'c Case>> {
        let [before, after] = self.bench.sides(&admitted.application()).await?;
        for case in cases.iter().filter(|case| !is_write || case.weight > 0.0) {
            let sides = [(before, &case.call), (after, &under(&case.call, &self.changed))];
            let compared = match is_write {
                true => compare_counts(sides).await,
                false => compare_across(sides, &admitted.catalog, &admitted.reach).await,
            };
            match if case.weight > 0.0 { Some(compared?) } else { or_nothing(compared)? } {
                Some(Agreement::Different(how)) => {
                    (row.status, row.reason, row.tolerated) = (CheckStatus::Different, Some(how), false);
                    return Ok(Some(case));
                }
                Some(Agreement::Unclear(why)) if case.weight > 0.0 && !self.open.contains(&row.id) => {
                    row.notes.push(format!("Its rows could not be compared: {why}."));
                    self.open.push(row.id.clone());
                }
                _ => {}
            }
        }
        Ok(None)
    }
}

/// The mean over a statement's usual calls.
async fn pages(
    session: &dyn QueryExecutor,
    statement: &WorkloadStatement,
    state: &State,
) -> Result<Option<f64>> {
    let mut sum = Some(0.0);
    for case in statement.cases.iter().filter(|case| case.weight > 0.0) {
        let found = or_nothing(Arm::new(session, under(&case.call, state)).footprint(|_| false).await)?;
        sum = sum.zip(found.and_then(|it| it.pages)).map(|(sum, pages)| sum + case.weight * pages);
    }
    Ok(sum.map(|sum| sum / statement.weight()))
}
