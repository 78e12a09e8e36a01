//! Planning each statement on both sides, and running those that the change can touch.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use afs_bench::{Arm, Bench, Effort, Runs, is_statements_fault, or_nothing};
use afs_core::check::{Check, CheckStatus, CheckedStatement};
use afs_core::{
    Application, Call, Case, Error, ErrorKind, Operator, Outcome, Plan, QueryExecutor, Reach, Result,
    Settings, State, TableKind, TunedStatement, WorkloadStatement,
};
use afs_postgres::workload::{make_room_on_pages, names_leading_to, trace_write};
use afs_verify::{Agreement, compare_across};

use super::CheckOptions;
use super::touch::{Touch, Touched};
use super::weighing::{Remainder, more_pages, weigh};
use crate::empty_tables::is_empty;
use crate::parameters::{Form, OtherValues, is_bulk};
use crate::workload::{Admitted, NO_TABLE, NOT_REACHED, Survey, naming, row};

/// The longest search for one statement's values.
const FITTING: Duration = Duration::from_secs(3);
/// How long a call is timed for at first, and again where it looks worse.
const TIMING: (Duration, Duration) = (Duration::from_millis(150), Duration::from_millis(600));
const UNTOUCHED: &str = "the change does not touch it";
const SAME_PLAN: &str = "its plan stays as it is";

pub(super) struct Checker<'a> {
    pub bench: Bench,
    pub options: &'a CheckOptions,
    pub deadline: Instant,
    touched: &'a Touched,
    /// The changed side, as far as sessions make it so.
    changed: State,
    /// The ids of the statements of which something is not known.
    open: Vec<String>,
    /// The ids of the writes that are slower only by their WAL.
    paying: Vec<String>,
    /// The slower statements' ids, each with its worst call as the changed side runs it.
    pub slower: Vec<(String, WorkloadStatement)>,
}

/// The line of a statement that was not measured.
pub(super) fn unmeasured(skipped: &TunedStatement) -> CheckedStatement {
    let mut row = CheckedStatement::default();
    (row.id, row.error) = (skipped.id.clone(), skipped.reason.clone());
    row.sql = afs_sql::migration::without_passwords(&skipped.statement.sql);
    (row.application, row.calls, row.source_ms) =
        (skipped.application.clone(), skipped.calls, skipped.source_ms);
    row
}

/// Sets an error of the changed side's apart from one that stops the statement's check.
fn failure<T>(result: Result<T>) -> Result<Result<T>> {
    match result {
        // What a migration adds that reaches outside is cut off too, and that is no fault of the migration's.
        Err(error)
            if !is_statements_fault(&error)
                || matches!(error.kind(), ErrorKind::Timeout | ErrorKind::Refused)
                || error.message().contains("cut off on this AFS fork") =>
        {
            Err(error)
        }
        result => Ok(result),
    }
}

fn fail(row: &mut CheckedStatement, error: &Error) {
    (row.status, row.error) = (CheckStatus::Failed, Some(error.message().to_owned()));
}

fn under(call: &Call, state: &State) -> Call {
    let mut call = call.clone();
    call.settings.extend(state.settings.clone());
    call
}

impl<'a> Checker<'a> {
    pub fn new(
        bench: Bench,
        touched: &'a Touched,
        settings: Settings,
        options: &'a CheckOptions,
        deadline: Instant,
    ) -> Self {
        let changed = State { settings, ..State::default() };
        Self {
            bench,
            options,
            deadline,
            touched,
            changed,
            open: Vec::new(),
            paying: Vec::new(),
            slower: Vec::new(),
        }
    }

    pub async fn run(&mut self, survey: &Survey, result: &mut Check) -> Result<()> {
        // Even rolled back, a write leaves traces that change how its table is read.
        let mut queue = Vec::from_iter(&survey.admitted);
        queue.sort_by_key(|admitted| admitted.call.statement.kind.is_write());
        for (at, admitted) in queue.iter().enumerate() {
            self.options.progress.step(format!(
                "Checking {} ({} of {})",
                admitted.entry.id,
                at + 1,
                queue.len()
            ));
            let mut line = unmeasured(&row(&admitted.entry, None));
            let share = self.deadline.saturating_duration_since(Instant::now()) / (queue.len() - at) as u32;
            match Box::pin(self.check(admitted, &mut line, share)).await {
                Err(error) if is_statements_fault(&error) => {
                    (line.status, line.error) = (CheckStatus::Skipped, Some(error.message().to_owned()));
                    self.open.push(line.id.clone());
                    self.bench.recover().await?;
                }
                checked => checked?,
            }
            line.notes.extend(admitted.notes.iter().cloned());
            result.statements.push(line);
        }
        let improved =
            queue.iter().zip(&result.statements).filter(|(_, row)| row.status == CheckStatus::Improved);
        let gaining = BTreeSet::from_iter(improved.flat_map(|(it, _)| &it.reach.tables));
        for (admitted, row) in
            queue.iter().zip(&mut result.statements).filter(|(_, row)| self.paying.contains(&row.id))
        {
            row.tolerated = row.status == CheckStatus::Slower
                && admitted.reach.written.iter().any(|it| gaining.contains(it));
        }
        result.statements.extend(survey.skipped.iter().map(unmeasured));
        result.statements.iter_mut().for_each(|row| row.accepted = self.options.accepted.contains(&row.id));
        self.name_gaps(survey, result).await?;
        self.find_cures(result).await
    }

    /// Says what the change touches and was not measured.
    async fn name_gaps(&mut self, survey: &Survey, result: &mut Check) -> Result<()> {
        let [before, _] = self.bench.sides(&Application::default()).await?;
        let names = names_leading_to(before, &Vec::from_iter(self.touched.tables.keys().cloned())).await?;
        let skipped = survey.skipped.iter().filter(|row| row.reason.as_deref() != Some(NO_TABLE));
        let skipped = skipped.map(|row| (&row.id, &row.statement.sql));
        for (id, sql) in skipped.chain(survey.unlisted.iter().map(|(id, sql)| (id, sql))) {
            let is_named = afs_sql::names_in(sql).unwrap_or_default().iter().any(|name| names.contains(name));
            self.open.extend((is_named || self.touched.everything > Touch::None).then(|| id.clone()));
        }
        self.open.retain(|id| !self.options.accepted.contains(id));
        result
            .inconclusive
            .extend(naming(&self.open, "The change can touch these, which could not be measured"));

        let used = survey
            .admitted
            .iter()
            .flat_map(|it| it.reach.tables.iter().filter_map(|name| it.catalog.table(name)));
        let stored = used.filter(|table| matches!(table.kind, TableKind::Table | TableKind::Partitioned));
        let touched = BTreeSet::from_iter(
            stored.map(|it| &it.name).filter(|it| self.touched.of_table(it) > Touch::None),
        );
        for table in &touched {
            if !is_empty(before, table).await? {
                return Ok(());
            }
        }
        let names = Vec::from_iter(touched.iter().map(ToString::to_string));
        result
            .inconclusive
            .extend(naming(&names, "No harm can show on an empty table, and the change touches only such"));
        Ok(())
    }

    /// `share` is its even share of the time that is left.
    async fn check(
        &mut self,
        admitted: &Admitted,
        row: &mut CheckedStatement,
        share: Duration,
    ) -> Result<()> {
        let (timeout, changed) = (self.options.statement_timeout, &self.changed);
        let [before, after] = match failure(self.bench.sides(&admitted.application()).await)? {
            Ok(sides) => sides,
            Err(error) => {
                fail(row, &error);
                return self.bench.recover().await;
            }
        };
        let stand_in =
            under(&admitted.call.clone().with_settings(admitted.entry.application.settings.clone()), changed);
        if let Err(error) = failure(after.describe(&stand_in).await)? {
            fail(row, &error);
            return Ok(());
        }
        let reach = or_nothing(after.reach(&stand_in).await)?.unwrap_or_else(|| admitted.reach.clone());
        let touch = self.touched.of(admitted, &admitted.reach).max(self.touched.of(admitted, &reach));
        if touch == Touch::None {
            let drawn = match share.is_zero() {
                true => None,
                false => {
                    or_nothing(admitted.with_values(before, None, timeout, None, &mut Vec::new()).await)?
                }
            };
            let call = drawn.as_ref().map_or(&stand_in, |it| &it.cases[0].call);
            let shape = |plan: Result<Plan>| or_nothing(plan).map(|plan| plan.map(|it| it.digest()));
            if shape(before.explain(call).await)? == shape(after.explain(call).await)? {
                (row.status, row.reason) = (CheckStatus::Unchanged, Some(UNTOUCHED.to_owned()));
                return Ok(());
            }
        }
        if share.is_zero() {
            return Err(Error::new(ErrorKind::Timeout, NOT_REACHED));
        }
        if let Some(error) = broken_inside([before, after], admitted, &reach, &stand_in).await? {
            fail(row, &error);
            return Ok(());
        }
        let fitting = Some(share.min(FITTING));
        let mut statement = admitted.with_values(before, None, timeout, fitting, &mut row.notes).await?;
        if breaks_new_rule(after, &statement, changed).await? {
            // Values that were drawn from the rows of before, as for a column that is now unique.
            let catalog = after.catalog(Some(&reach.tables)).await?;
            let again = Admitted { catalog, reach: reach.clone(), ..admitted.clone() };
            let drawn = or_nothing(again.with_values(after, None, timeout, fitting, &mut Vec::new()).await)?;
            let drawn = drawn.filter(|it| it.cases[0].set.origin != "unmatched");
            statement.cases = drawn.map_or(statement.cases, |it| it.cases);
        }
        statement
            .cases
            .extend(OtherValues::draw(before, &statement.cases, &admitted.catalog).await?.cases(&[]));
        statement.reach.hides_plans |= reach.hides_plans;
        row.fidelity = statement.fidelity;
        self.measure(admitted, statement, touch, row).await
    }

    async fn measure(
        &mut self,
        admitted: &Admitted,
        mut statement: WorkloadStatement,
        touch: Touch,
        row: &mut CheckedStatement,
    ) -> Result<()> {
        let (states, application) = ([&State::default(), &self.changed], statement.application.clone());
        let sides = self.bench.sides(&application).await?;
        let (mut has_moved, mut is_write, mut bulk) = (false, false, false);
        for case in statement.cases.iter().filter(|case| case.weight > 0.0) {
            let old = sides[0].explain(&case.call).await?;
            match failure(sides[1].explain(&under(&case.call, states[1])).await)? {
                Ok(new) => has_moved |= old.digest() != new.digest(),
                Err(error) => {
                    fail(row, &error);
                    return Ok(());
                }
            }
            is_write |= old.nodes().any(|node| node.operator() == Operator::ModifyTable);
            bulk |= is_bulk(&old);
        }
        statement.cases.truncate(if bulk { 1 } else { usize::MAX });
        let main = statement.cases[0].call.clone();
        if is_write {
            let mut traces = Vec::new();
            for (session, call) in sides.into_iter().zip(states.map(|state| under(&main, state))) {
                if !bulk {
                    or_nothing(
                        make_room_on_pages(session, &call, application.role.as_ref(), &admitted.catalog)
                            .await,
                    )?;
                }
                traces.extend(or_nothing(trace_write(session, &call, bulk).await)?);
            }
            row.write = traces.first().zip(traces.get(1)).map(|(old, new)| old.against(*new, None));
        }
        // The usual calls show what its functions and checks do. The others are there for their plans.
        let is_timed = is_write || has_moved || touch == Touch::Rows || statement.reach.hides_plans;
        statement.reach.hides_plans = false;
        let effort_for = |case: &Case| match is_timed && case.weight > 0.0 {
            true => Effort::assess(TIMING.0),
            false => Effort::guard(TIMING.0 / 2),
        };
        let mut outcomes = Vec::new();
        for case in &statement.cases {
            outcomes.push(self.bench.compare(&statement, case, states, &effort_for(case)).await?);
            if let Some(Outcome::Failed(error) | Outcome::Skipped(error)) =
                outcomes.last().filter(|_| case.weight > 0.0)
            {
                let is_failed = matches!(outcomes.last(), Some(Outcome::Failed(_)));
                let error =
                    if is_failed { failure::<()>(Err(error.clone()))? } else { return Err(error.clone()) };
                error.inspect_err(|error| fail(row, error)).ok();
                return Ok(());
            }
        }
        let is_cut_off =
            |outcome: &Outcome| matches!(outcome, Outcome::Measured(it) if it.lower_bound || it.upper_bound);
        if statement
            .cases
            .iter()
            .zip(&outcomes)
            .any(|(case, it)| case.weight > 0.0 && matches!(it, Outcome::Measured(it) if it.is_unknown()))
        {
            return Err(Error::new(
                ErrorKind::Timeout,
                "it is cut off on both sides; raise --statement-timeout",
            ));
        }
        let sides = self.bench.sides(&application).await?;
        if is_timed && !bulk && !outcomes.iter().any(is_cut_off) {
            row.pages_before = pages(sides[0], &statement, states[0]).await?;
            row.pages_after = pages(sides[1], &statement, states[1]).await?;
        }
        // The worst of many calls looks worse than it is, and a session can be slow by luck.
        let is_suspect =
            |case: &Case, it: &Outcome| it.may_harm() || case.weight > 0.0 && more_pages(row).is_some();
        let suspects = Vec::from_iter(
            (0..outcomes.len()).filter(|at| is_suspect(&statement.cases[*at], &outcomes[*at])),
        );
        if !suspects.is_empty() {
            self.bench.recover().await?;
        }
        for at in suspects {
            outcomes[at] = self
                .bench
                .compare(&statement, &statement.cases[at], states, &Effort::reassess(TIMING.1))
                .await?;
        }

        let cases = || statement.cases.iter().zip(&outcomes);
        row.parameter_sets = cases().map(|(case, outcome)| outcome.for_set(case)).collect();
        let timed = Vec::from_iter(cases().filter_map(|(case, outcome)| match outcome {
            Outcome::Measured(it) if !it.is_unknown() => Some((case, it)),
            _ => None,
        }));
        let remainder = weigh(row, &timed, is_write);
        let mut is_open = remainder == Remainder::Doubt;
        self.paying.extend((remainder == Remainder::Price).then(|| row.id.clone()));
        row.reason = row.reason.take().or_else(|| row.before_ms.is_none().then(|| SAME_PLAN.to_owned()));
        let lost = |(case, it): &&(&Case, &afs_core::Measurement)| {
            (it.after_ms - it.before_ms) * case.weight.max(1e-6)
        };
        let worst = timed
            .iter()
            .filter(|_| row.status == CheckStatus::Slower)
            .max_by(|a, b| lost(a).total_cmp(&lost(b)));
        let mut shown = worst.map_or(&statement.cases[0], |(case, _)| case);

        let sides = self.bench.sides(&application).await?;
        let is_compared = |(case, it): &(&Case, &Outcome)| {
            (touch == Touch::Rows || is_write)
                && !case.is_generic()
                && !is_cut_off(it)
                && !admitted.reach.reads_system
        };
        for (case, _) in cases().filter(is_compared) {
            let calls = states.map(|state| under(&case.call, state));
            let compared = match is_write {
                true if case.weight == 0.0 => continue,
                true => compare_counts(sides, calls).await,
                false => {
                    compare_across(
                        [(sides[0], &calls[0]), (sides[1], &calls[1])],
                        &admitted.catalog,
                        &admitted.reach,
                    )
                    .await
                }
            };
            match if case.weight > 0.0 { Some(compared?) } else { or_nothing(compared)? } {
                Some(Agreement::Different(how)) => {
                    (row.status, row.reason, row.tolerated, shown) =
                        (CheckStatus::Different, Some(how), false, case);
                    break;
                }
                Some(Agreement::Unclear(why)) if case.weight > 0.0 => {
                    (row.reason, is_open) = (Some(why), true);
                }
                _ => {}
            }
        }
        self.open.extend(is_open.then(|| row.id.clone()));
        if row.status != CheckStatus::Unchanged || has_moved {
            let is_run = !bulk && row.status != CheckStatus::Unchanged && !outcomes.iter().any(is_cut_off);
            row.plan_before = plan(sides[0], &shown.call, is_run).await?;
            row.plan_after = plan(sides[1], &under(&shown.call, states[1]), is_run).await?;
        }
        if row.status == CheckStatus::Slower && !row.tolerated && !bulk {
            let cases = vec![Case { call: under(&shown.call, states[1]), weight: 1.0, ..shown.clone() }];
            self.slower.push((row.id.clone(), WorkloadStatement { cases, ..statement.clone() }));
        }
        Ok(())
    }
}

/// The error of a statement in one of its functions that the change breaks, even in a branch that is seldom taken.
async fn broken_inside(
    [before, after]: [&dyn QueryExecutor; 2],
    admitted: &Admitted,
    reach: &Reach,
    caller: &Call,
) -> Result<Option<Error>> {
    for body in admitted.reach.bodies.iter().filter(|body| reach.bodies.contains(body)) {
        for statement in afs_sql::statements_in(body, &admitted.catalog) {
            let call = Call::new(statement, caller.timeout).with_settings(caller.settings.clone());
            let Some(form) = or_nothing(Form::new(before, &call).await)? else { continue };
            if let Err(error) = failure(after.describe(&form.stand_in()?).await)? {
                return Ok(Some(error));
            }
        }
    }
    Ok(None)
}

/// Whether a write's drawn values break a constraint after the change. Those that the user gave or logged are real.
async fn breaks_new_rule(
    after: &dyn QueryExecutor,
    statement: &WorkloadStatement,
    changed: &State,
) -> Result<bool> {
    let is_drawn = |case: &&Case| !["given", "logged", "generic"].contains(&case.set.origin.as_str());
    for case in statement.cases.iter().filter(is_drawn).filter(|case| case.call.statement.kind.is_write()) {
        let ran = Arm::new(after, under(&case.call, changed)).sample(Runs::ONCE).await;
        if ran.is_err_and(|error| {
            error.sqlstate().is_some_and(|code| code.starts_with("23") || code.starts_with("22"))
        }) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The keys and times that a write returns differ from run to run, so only its count is compared.
async fn compare_counts(
    [before, after]: [&dyn QueryExecutor; 2],
    [old, new]: [Call; 2],
) -> Result<Agreement> {
    let old = Arm::new(before, old).sample(Runs::ONCE).await?.rows;
    Ok(match old.zip(Arm::new(after, new).sample(Runs::ONCE).await?.rows) {
        Some((old, new)) if old != new => {
            Agreement::Different(format!("it changes {new} rows in place of {old}"))
        }
        _ => Agreement::Same,
    })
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

async fn plan(session: &dyn QueryExecutor, call: &Call, is_run: bool) -> Result<Option<Plan>> {
    or_nothing(if is_run { session.analyze(call).await } else { session.explain(call).await })
}
