//! Judging a finalist on the application's other statements that use the same tables.

use std::time::{Duration, Instant};

use afs_bench::{Effort, or_nothing};
use afs_core::units::{self, duration};
use afs_core::{
    Application, Call, Case, Change, Engine, Error, Evidence, Gain, Outcome, Reach, Result, State, Statement,
    StatementKind, StatementStatus, Table, TableName, Trial, TunedStatement, WorkloadStatement, quote_ident,
};
use afs_postgres::workload::{WriteTrace, make_room_on_pages, trace_write};

use super::OptimizeOptions;
use super::runner::Runner;
use crate::Target;
use crate::parameters::{Form, OtherValues, is_bulk};
use crate::workload::{Admitted, NO_TABLE, NOT_REACHED, Survey, naming, row};

/// The share of the budget for reading the neighbours at the source, and again for drawing their values.
const PREPARING: f64 = 0.12;
/// However short the budget, this is enough for a few of them on a busy machine.
const LEAST_PREPARING: Duration = Duration::from_secs(3);
/// A neighbour is cut off at this many times its recorded mean, or after this long if that is more.
const PATIENCE: (f64, Duration) = (10.0, Duration::from_secs(2));
/// An insert is priced on this many rows, so that a small cost for each shows; failing that, on one.
const PRICED_ROWS: usize = 50;
/// Every index costs writes something. One that makes them this many times slower is worth a warning.
const STEEP_PRICE: f64 = 1.5;
/// On values that only have to come to no harm, a write with a new plan may be this many times slower, for its upkeep.
const WRITE_TOLERANCE: f64 = 2.0;
const INSERT_ID: &str = "an insert into";

/// Another statement, ready to be measured.
struct Neighbour {
    /// Its line in a trial, as yet skipped.
    row: TunedStatement,
    /// With no case where it got no values.
    statement: WorkloadStatement,
    evidence: Evidence,
    /// What it writes today, and whether that is many rows.
    trace: Option<(WriteTrace, bool)>,
}

/// The statements on a statement's tables.
#[derive(Default)]
pub(crate) struct Neighbours {
    /// Those that are yet to get their values.
    waiting: Vec<Admitted>,
    ready: Vec<Neighbour>,
    /// The ids of those that cannot be run.
    unusable: Vec<String>,
    /// How often the statement itself is in the workload.
    own_calls: Option<f64>,
    /// Ways in which the workload is lopsided.
    gaps: Vec<String>,
    /// Why there is no workload.
    missing: Option<String>,
    allowance: Duration,
    timeout: Duration,
    /// The plans of the neighbour that the latest trial slowed, as it is and under that trial.
    pub harmed: Vec<Evidence>,
}

impl Neighbours {
    pub async fn read(
        target: &Target,
        own: &Statement,
        reach: &Reach,
        options: &OptimizeOptions,
    ) -> Result<Self> {
        let allowance = options.time_budget.mul_f64(PREPARING).max(LEAST_PREPARING);
        let mut neighbours = Self { allowance, timeout: options.call_timeout(), ..Self::default() };
        let (source, stand_in) = (target.source()?, target.stand_in(&options.progress).await?);
        let survey = Survey::around(
            &*source,
            stand_in,
            &options.workload,
            &reach.tables,
            allowance,
            &options.progress,
        )
        .await;
        match survey {
            Err(error) if options.workload.is_empty() && afs_bench::is_statements_fault(&error) => {
                neighbours.missing = Some(error.message().to_owned());
            }
            survey => {
                let (Survey { admitted, skipped, warnings, .. }, form) =
                    (survey?, afs_sql::fingerprint(&own.sql));
                let (same, others): (Vec<_>, _) = admitted.into_iter().partition(|it| it.form == form);
                neighbours.own_calls = same.iter().map(|it| it.entry.calls).reduce(|a, b| a + b);
                (neighbours.waiting, neighbours.gaps) = (others, warnings);
                let skipped = skipped.into_iter().filter(|row| row.reason.as_deref() != Some(NO_TABLE));
                neighbours.unusable = skipped.map(|row| row.id).collect();
            }
        }
        Ok(neighbours)
    }

    /// The tables that a fork needs for them.
    pub fn tables(&self) -> impl Iterator<Item = &TableName> {
        self.waiting.iter().flat_map(|admitted| &admitted.reach.tables)
    }

    /// What a winner's user should know of them.
    pub fn warnings(&self, winner: &Trial) -> Vec<String> {
        let (rows, mut warnings) = (&winner.neighbours, self.gaps.clone());
        if winner.proposal.changes.is_empty() {
            return Vec::new();
        } else if let Some(why) = &self.missing {
            warnings.push(format!(
                "No neighbour was checked: {why}. Give the other statements on these tables with --workload."
            ));
        } else if rows.iter().all(|row| row.id.starts_with(INSERT_ID)) && self.unusable.is_empty() {
            warnings.push(
                "No neighbour was checked: the workload shows no other statement on these tables.".to_owned(),
            );
        }
        let skipped = rows.iter().filter(|row| row.status == StatementStatus::Skipped).map(|row| &row.id);
        warnings.extend(naming(
            &Vec::from_iter(skipped.chain(&self.unusable)),
            "These could not be checked, and may be slowed",
        ));
        let pays = |row: &&TunedStatement| {
            row.status == StatementStatus::Slower && row.speedup < Some(1.0 / STEEP_PRICE)
        };
        for row in rows.iter().filter(pays) {
            let [before, after] = [row.before_ms, row.after_ms].map(|ms| units::time(ms.unwrap_or_default()));
            let wal = row.write.map(|it| {
                format!(", and writes {} the WAL", units::times(it.wal_bytes_after / it.wal_bytes_before))
            });
            warnings.push(format!(
                "Writes pay for the change: {} goes from {before} to {after}{}.",
                row.id,
                wal.unwrap_or_default()
            ));
        }
        warnings
    }
}

fn is_touched(reach: &Reach, evidence: &Evidence, changes: &[Change]) -> bool {
    let catalog = &evidence.catalog;
    let is_changed = |name: &TableName| changes.iter().any(|change| change.table() == Some(name));
    let is_below_changed =
        |table: &Table| catalog.lineage(catalog.root(table)).iter().any(|it| is_changed(&it.name));
    changes.iter().any(|change| reach.meets(change))
        || reach
            .tables
            .iter()
            .any(|name| is_changed(name) || catalog.table(name).is_some_and(is_below_changed))
}

/// Adds what came of one case to a neighbour's line. Its times are those of the case that fares worst.
fn record(row: &mut TunedStatement, case: &Case, outcome: &Outcome) {
    let mut set = outcome.for_set(case);
    // The rows that were made up are copies of the table's own.
    if row.id.starts_with(INSERT_ID) {
        (set.values, set.guessed, row.statement.params) = Default::default();
    }
    row.parameter_sets.push(set);
    match outcome {
        Outcome::Measured(it) if !it.is_unknown() && row.speedup.is_none_or(|worst| it.speedup < worst) => {
            (row.before_ms, row.after_ms, row.speedup) =
                (Some(it.before_ms), Some(it.after_ms), Some(it.speedup));
            (row.lower_bound, row.reason) = (it.lower_bound, None);
            row.status = match it.gain {
                Gain::Faster => StatementStatus::Improved,
                Gain::Slower => StatementStatus::Slower,
                _ => StatementStatus::Unchanged,
            };
        }
        Outcome::SamePlan if row.status == StatementStatus::Skipped => {
            (row.status, row.reason) = (StatementStatus::Unchanged, None)
        }
        Outcome::Skipped(error) if row.status == StatementStatus::Skipped => {
            row.reason = Some(format!("it fails: {}", error.message()))
        }
        _ => {}
    }
}

/// An insert of some rows into every column that takes a value.
fn insert_into(table: &Table, rows: usize) -> String {
    let takes_value = |column: &&afs_core::Column| {
        !column.identity
            && column.generated.is_none()
            && column.default.as_ref().is_none_or(|it| !it.contains("nextval"))
    };
    let columns: Vec<_> =
        table.columns.iter().filter(takes_value).map(|column| quote_ident(&column.name)).collect();
    let values = |row: usize| {
        Vec::from_iter((1..=columns.len()).map(|at| format!("${}", row * columns.len() + at))).join(", ")
    };
    format!(
        "INSERT INTO {} ({}) VALUES ({})",
        table.name,
        columns.join(", "),
        Vec::from_iter((0..rows).map(values)).join("), (")
    )
}

impl Runner<'_> {
    /// Gives values to the neighbours that these changes can touch, and makes up an insert where the workload has none.
    pub(super) async fn prepare_neighbours(&mut self, changes: &[Change]) -> Result<()> {
        let (started, neighbours) = (Instant::now(), &mut self.neighbours);
        let mut evidence = Evidence::default();
        // The cheap writes would be left to the last, and are the likeliest to pay.
        neighbours.waiting.sort_by_key(|admitted| !admitted.call.statement.kind.is_write());
        while let Some(at) = neighbours.waiting.iter().position(|admitted| {
            evidence.catalog.clone_from(&admitted.catalog);
            is_touched(&admitted.reach, &evidence, changes)
        }) {
            let (admitted, mut notes) = (&neighbours.waiting[at], Vec::new());
            let (entry, is_write) = (&admitted.entry, admitted.call.statement.kind.is_write());
            let mut statement = WorkloadStatement { reach: admitted.reach.clone(), ..Default::default() };
            let mut reason = NOT_REACHED.to_owned();
            if started.elapsed() < neighbours.allowance {
                let mean_ms = entry.total_ms.map(|ms| ms / entry.calls.max(1.0));
                let timeout = mean_ms.map_or(Duration::MAX, |ms| duration(PATIENCE.0 * ms).max(PATIENCE.1));
                let session = self.bench.enter(&admitted.application(), &State::default()).await?;
                let is_quick = mean_ms.is_some_and(|ms| duration(PATIENCE.0 * ms) < neighbours.allowance);
                let fitting = (is_write || is_quick)
                    .then(|| neighbours.allowance / (neighbours.waiting.len() + 1) as u32);
                let drawn = async {
                    let mut found = admitted
                        .with_values(session, None, timeout.min(neighbours.timeout), fitting, &mut notes)
                        .await?;
                    let others =
                        OtherValues::draw(session, &found.cases, &admitted.catalog).await?.cases(&[]);
                    found.cases.extend(others);
                    Ok(found)
                };
                match drawn.await {
                    Err(error) if afs_bench::is_statements_fault(&error) => {
                        reason = error.message().to_owned()
                    }
                    found => statement = found?,
                }
            }
            let row = row(entry, Some(reason));
            let neighbour = Neighbour::new(self.bench, row, statement, evidence.clone()).await?;
            neighbours.ready.push(neighbour);
            neighbours.waiting.remove(at);
        }
        let adds_upkeep = |change: &&Change| {
            matches!(change, Change::Index(_) | Change::Denormalization { .. } | Change::StoredColumn { .. })
        };
        for table in
            changes.iter().filter(adds_upkeep).filter_map(|change| self.catalog.table(change.table()?))
        {
            let inserts = |it: &Neighbour| {
                let stands_in = it.trace.is_some() || it.row.id.starts_with(INSERT_ID);
                it.row.statement.kind == StatementKind::Insert
                    && it.statement.reach.written.contains(&table.name)
                    && stands_in
            };
            if table.definition.is_none() && !self.neighbours.ready.iter().any(inserts) {
                let neighbour = self.made_up_insert(table).await?;
                self.neighbours.ready.push(neighbour);
            }
        }
        Ok(())
    }

    async fn made_up_insert(&mut self, table: &Table) -> Result<Neighbour> {
        let (application, mut row) = (self.subject.statement.application.clone(), TunedStatement::default());
        let session = self.bench.enter(&application, &State::default()).await?;
        let mut statement = WorkloadStatement { application, ..Default::default() };
        (statement.reach.tables, statement.reach.written) =
            (vec![table.name.clone()], vec![table.name.clone()]);
        (row.id, row.reason) =
            (format!("{INSERT_ID} {}", table.name), Some("no row could be made for it".to_owned()));
        (statement.reach.complete, row.statement.kind) = (true, StatementKind::Insert);
        for rows in [PRICED_ROWS, 1] {
            let call = Call::new(Statement::new(insert_into(table, rows), StatementKind::Insert), PATIENCE.1);
            let drawn =
                async { Form::new(session, &call).await?.draw(session, self.catalog, None, true).await };
            if let Some(case) = or_nothing(drawn.await)?.into_iter().flatten().next() {
                row.id += &format!(" of {rows} {}", if rows == 1 { "row" } else { "rows" });
                statement.cases.push(case);
                break;
            }
        }
        let mut evidence = Evidence::default();
        evidence.catalog.clone_from(self.catalog);
        Neighbour::new(self.bench, row, statement, evidence).await
    }

    /// Plans each neighbour under a proposal's changes, and times the writes and those whose plans change. Fails
    /// where one is harmed. Those that come up after `until` are left unchecked, and named.
    pub(super) async fn try_neighbours(
        &mut self,
        trial: &mut Trial,
        allowance: Duration,
        until: Instant,
    ) -> Result<()> {
        let (changes, neighbours) = (trial.proposal.changes.clone(), &mut self.neighbours);
        let touched =
            neighbours.ready.iter().filter(|it| is_touched(&it.statement.reach, &it.evidence, &changes));
        let mut touched: Vec<_> = touched.collect();
        // Each other role has the changes built again. Writes go last, since even rolled back they leave traces.
        let own = &self.subject.statement.application;
        touched.sort_by_key(|it| {
            (it.statement.application != *own, &it.statement.application.role, it.trace.is_some())
        });
        let (states, each) = (
            [&State::default(), &State { changes, ..State::default() }],
            allowance / (touched.len() + 2) as u32,
        );
        let saved_ms = trial.measurement.as_ref().map_or(0.0, |it| it.before_ms - it.after_ms);
        let (mut paid, until) = (0.0, until.max(Instant::now() + LEAST_PREPARING));
        (trial.neighbours, neighbours.harmed) = (Vec::new(), Vec::new());
        for neighbour in touched {
            let (statement, mut row) = (&neighbour.statement, neighbour.row.clone());
            // Its upkeep is priced on its own values, and what its triggers and checks do with them.
            let (is_write, mut planned) = (neighbour.trace.is_some(), statement.clone());
            planned.reach.hides_plans &= !is_write;
            let (what, mut objection) = (format!("the neighbour {}", row.id), None);
            if Instant::now() > until {
                trial.neighbours.push(row);
                continue;
            }
            // Before the timed runs fill its page with dead rows.
            if let Some((before, is_bulk)) = neighbour.trace {
                let session = self.bench.enter(&statement.application, states[1]).await?;
                let after = or_nothing(trace_write(session, &statement.cases[0].call, is_bulk).await)?;
                row.write = after.map(|after| before.against(after, None));
            }
            for case in &statement.cases {
                let is_priced = is_write && case.weight > 0.0;
                let effort = if is_priced {
                    Effort::assess(each)
                } else {
                    Effort::guard(each / statement.cases.len() as u32)
                };
                let outcome = self.bench.compare(&planned, case, states, &effort).await?;
                record(&mut row, case, &outcome);
                objection = match &outcome {
                    // A write pays for each index, which is harm once the writes pay more than the statement saves.
                    Outcome::Measured(it) if is_priced && !it.upper_bound => {
                        let calls = neighbours.own_calls.map_or(row.calls.min(1.0), |own| row.calls / own);
                        let lost_ms = if it.may_harm() { it.after_ms - it.before_ms } else { 0.0 };
                        paid += lost_ms * calls * case.weight / statement.weight();
                        (paid > saved_ms).then(|| {
                            Error::refused(format!("it costs the write {} more than it saves", row.id))
                        })
                    }
                    Outcome::Measured(it)
                        if is_write && !it.upper_bound && it.speedup * WRITE_TOLERANCE > 1.0 =>
                    {
                        None
                    }
                    _ => outcome.objection(&what),
                };
                if objection.is_some() {
                    row.status = StatementStatus::Slower;
                    neighbours.harmed = neighbour.plans(self.bench, case, states).await?;
                    break;
                }
            }
            trial.neighbours.push(row);
            objection.map_or(Ok(()), Err)?;
        }
        Ok(())
    }
}

impl Neighbour {
    async fn new(
        bench: &mut afs_bench::Bench,
        mut row: TunedStatement,
        mut statement: WorkloadStatement,
        evidence: Evidence,
    ) -> Result<Self> {
        let mut trace = None;
        if let Some(Case { call, .. }) = statement.cases.first() {
            let session = bench.enter(&statement.application, &State::default()).await?;
            row.statement = call.statement.clone();
            if call.statement.kind.is_write() && session.database().engine == Engine::PostgreSql {
                let is_bulk = or_nothing(session.explain(call).await)?.is_some_and(|plan| is_bulk(&plan));
                let Application { role, .. } = &statement.application;
                if !is_bulk {
                    or_nothing(make_room_on_pages(session, call, role.as_ref(), &evidence.catalog).await)?;
                }
                trace = or_nothing(trace_write(session, call, is_bulk).await)?.map(|trace| (trace, is_bulk));
                statement.cases.truncate(if is_bulk { 1 } else { usize::MAX });
            }
        }
        Ok(Self { row, statement, evidence, trace })
    }

    /// What an index for it can be designed from: its plan in each state.
    async fn plans(
        &self,
        bench: &mut afs_bench::Bench,
        case: &Case,
        states: [&State; 2],
    ) -> Result<Vec<Evidence>> {
        let mut plans = Vec::new();
        for state in states.into_iter().rev().filter(|_| self.trace.is_none() || case.weight == 0.0) {
            let (session, mut evidence) =
                (bench.enter(&self.statement.application, state).await?, self.evidence.clone());
            let Some(plan) = or_nothing(session.analyze(&case.call).await)? else { continue };
            (evidence.plan, evidence.statement) = (plan, case.call.statement.clone());
            plans.push(evidence);
        }
        Ok(plans)
    }
}
