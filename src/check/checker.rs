//! Going through the workload, and saying what was left open.

use std::collections::BTreeSet;
use std::time::Instant;

use afs_bench::{Bench, is_statements_fault, or_nothing};
use afs_core::check::{Check, CheckStatus, CheckedStatement};
use afs_core::{
    Application, Call, ErrorKind, Phase, Result, Settings, State, TableKind, TunedStatement,
    WorkloadStatement,
};
use afs_postgres::workload::names_leading_to;

use super::CheckOptions;
use super::touch::{Touch, Touched};
use crate::empty_tables::is_empty;
use crate::workload::{NO_TABLE, Survey, naming, row};

pub(super) struct Checker<'a> {
    pub bench: Bench,
    pub options: &'a CheckOptions,
    pub deadline: Instant,
    pub touched: &'a Touched,
    /// The changed side, as far as sessions make it so.
    pub changed: State,
    /// The ids of the statements of which something is not known.
    pub open: Vec<String>,
    /// The ids of the writes that are slower only by their WAL.
    pub paying: Vec<String>,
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

/// What the changed side gave. Where the change is why that is an error, the statement has failed and it is `None`.
pub(super) fn unless_failed<T>(result: Result<T>, row: &mut CheckedStatement) -> Result<Option<T>> {
    match result {
        // What a migration adds that reaches outside is cut off too, and that is no fault of the migration's.
        Err(error)
            if is_statements_fault(&error)
                && !matches!(error.kind(), ErrorKind::Timeout | ErrorKind::Refused)
                && !error.message().contains("cut off on this AFS fork") =>
        {
            (row.status, row.error) = (CheckStatus::Failed, Some(error.message().to_owned()));
            Ok(None)
        }
        result => result.map(Some),
    }
}

pub(super) fn under(call: &Call, state: &State) -> Call {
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
        let (changed, (open, paying, slower)) = (State { settings, ..State::default() }, Default::default());
        Self { bench, options, deadline, touched, changed, open, paying, slower }
    }

    pub async fn run(&mut self, survey: &Survey, result: &mut Check) -> Result<()> {
        // Even rolled back, a write leaves traces that change how its table is read.
        let mut queue = Vec::from_iter(&survey.admitted);
        queue.sort_by_key(|admitted| admitted.call.statement.kind.is_write());
        for (at, admitted) in queue.iter().enumerate() {
            self.options.progress.enter(Phase::Measuring).step(format!(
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
        for (admitted, row) in queue.iter().zip(&mut result.statements) {
            let pays = row.status == CheckStatus::Slower && self.paying.contains(&row.id);
            row.tolerated |= pays && admitted.reach.written.iter().any(|table| gaining.contains(table));
        }
        result.statements.extend(survey.skipped.iter().map(unmeasured));
        self.try_tableless(survey, result).await?;
        result.statements.iter_mut().for_each(|row| row.accepted = self.options.accepted.contains(&row.id));
        self.name_gaps(survey, result).await?;
        self.name_broken_rules(&queue, result).await?;
        self.find_cures(result).await
    }

    /// A statement that uses no table is not run, and may still lose its function or its sequence.
    async fn try_tableless(&mut self, survey: &Survey, result: &mut Check) -> Result<()> {
        let [before, after] = self.bench.sides(&Application::default()).await?;
        for tableless in &survey.tableless {
            let call = Call::new(tableless.statement.clone(), self.options.statement_timeout);
            let mut line = unmeasured(tableless);
            if or_nothing(before.describe(&call).await)?.is_some()
                && or_nothing(unless_failed(after.describe(&call).await, &mut line))? == Some(None)
            {
                result.statements.retain(|row| row.id != line.id);
                result.statements.push(line);
            }
        }
        Ok(())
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
        // The statistics keep every load, backfill and query that somebody once typed.
        let ran_once = |id: &&String| {
            survey.skipped.iter().any(|row| row.id == **id && row.source_ms.is_some() && row.calls <= 1.0)
        };
        let (once, open): (Vec<_>, Vec<_>) = self.open.iter().partition(ran_once);
        result.warnings.extend(naming(&once, "These were recorded only once, and could not be checked"));
        result.inconclusive.extend(naming(&open, "The change can touch these, which could not be measured"));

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
}
