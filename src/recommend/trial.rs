//! One recommendation on the fork: its answers, its times, and what it does to the other statements on its tables.

use std::collections::BTreeMap;
use std::time::Duration;

use afs_bench::{Arm, Bench, Effort, Runs, or_nothing, typical};
use afs_core::units::MB;
use afs_core::{
    Call, Case, Change, Draft, Error, Gain, Kind, Measurement, Outcome, Proposal, Result, State, Statement,
    StatementKind, TableName, Trial, TrialStatus, Verdict, WorkloadStatement,
};
use afs_recommend::{
    Experience, Figure, FinalRecommendation, MeasuredChange, MeasuredQuery, REFRESHES_A_DAY,
};
use afs_sql::parameters::Template;

use crate::memory::Recommended;
use crate::optimize::{Runner, SEARCH_FOR_COUNTEREXAMPLES, Subject};
use crate::workload::{Admitted, Survey};

const CALL_LIMIT: Duration = Duration::from_secs(30);
/// For finding a statement's values, and for timing each set of them.
const ALLOWANCE: Duration = Duration::from_millis(1000);
/// Of the statements that it was not estimated to affect, so many of the costliest are checked for harm.
const MAX_NEIGHBOURS: usize = 30;
/// Wider rows slow every scan of their table. Up to this many times, that is a price and no harm.
const WIDER_ROWS: f64 = 1.5;
const OVERHEAD: Runs = Runs { most: 9, allowance_ms: 30.0, once_from_ms: 30.0 };
/// The server's own time for the quickest statement.
const LEAST_MS: f64 = 0.01;
const UNBUILT: &str = "it could not be built";

#[derive(Default)]
pub(super) struct Found {
    pub measured: MeasuredChange,
    /// Why it is no gain.
    pub objection: Option<String>,
    pub recorded: Vec<Recommended>,
}

/// A statement with its values.
#[derive(Clone)]
struct Ready {
    statement: WorkloadStatement,
    /// Planning and the round trip, which the recorded times leave out.
    overhead_ms: f64,
}

pub(super) struct Trials<'a> {
    pub bench: &'a mut Bench,
    survey: &'a Survey,
    /// How many times the recorded period goes into a day.
    runs_a_day: f64,
    ready: BTreeMap<&'a str, Result<Ready>>,
}

impl<'a> Trials<'a> {
    pub fn new(bench: &'a mut Bench, survey: &'a Survey, hours: f64) -> Self {
        Self { bench, survey, runs_a_day: 24.0 / hours, ready: BTreeMap::new() }
    }

    pub async fn run(
        &mut self,
        advice: &mut FinalRecommendation,
        tables: &[TableName],
        found: &mut Found,
    ) -> Result<()> {
        let (cost, texts) = (advice.cost_analysis.clone(), advice.implementation.rewritten.clone());
        let impact_on = |it: &Admitted| {
            cost.performance_impact
                .affected_query_details
                .iter()
                .find(|impact| impact.query_id == it.entry.id)
        };
        let is_meant = |it: &Admitted| {
            texts.contains_key(&it.entry.id)
                || cost.change.query_id.as_ref() == Some(&it.entry.id)
                || impact_on(it).is_some_and(|impact| impact.daily_impact_ms < 0.0)
        };
        let near = self
            .survey
            .admitted
            .iter()
            .filter(|it| it.reach.tables.iter().any(|table| tables.contains(table)));
        let (mut statements, others): (Vec<_>, Vec<_>) = near.partition(|it| is_meant(it));
        let first = *statements
            .first()
            .ok_or_else(|| Error::input("no statement that would gain from it could be run"))?;
        let proposal = gated(advice, first).inspect_err(|_| found.objection = Some(UNBUILT.into()))?;
        advice.adopt(proposal.clone());
        statements.extend(others.into_iter().filter(|_| !proposal.changes.is_empty()).take(MAX_NEIGHBOURS));
        // Each other role has the change built again. Writes go last, since even rolled back they leave traces.
        statements.sort_by_key(|it| (it.call.statement.kind.is_write(), it.application().role));

        let mut waiting = Vec::new();
        for admitted in statements {
            let mut query = MeasuredQuery::default();
            (query.query_id, query.application) =
                (admitted.entry.id.clone(), admitted.entry.application.clone());
            let checked = self.check(admitted, &proposal, texts.get(&admitted.entry.id), &mut query).await;
            match checked {
                Ok(ready) => waiting.push((admitted, ready, query)),
                Err(error) if afs_bench::is_statements_fault(&error) => {
                    self.bench.recover().await?;
                    if query.verdict == Some(Verdict::Different) {
                        found.objection =
                            Some(format!("the rewrite of {} gives other answers", query.query_id));
                        found.recorded.push(recorded(advice, admitted, &query, None));
                    }
                    query.skipped = Some(error.message().to_owned());
                    found.measured.queries.push(query);
                }
                Err(error) => return Err(error),
            }
        }

        let state = State::default().with(&proposal);
        self.bench
            .enter(&first.application(), &state)
            .await
            .inspect_err(|_| found.objection = Some(UNBUILT.into()))?;
        let stage = self.bench.stage().cloned().unwrap_or_default();
        let storage = &cost.storage_cost;
        let storage_mb =
            stage.storage().map(|it| Figure::new(storage.additional_storage_mb, it.bytes as f64 / MB));
        found.measured.storage_mb = storage_mb;
        found.measured.build_time_ms = Some(Figure::new(cost.build_time_ms, stage.build_ms));
        let (mut saved_ms, mut gains) = (-REFRESHES_A_DAY * stage.refresh_ms.unwrap_or(0.0), false);
        for (admitted, ready, mut query) in waiting {
            let (impact, is_write) = (impact_on(admitted), admitted.call.statement.kind.is_write());
            let is_timed = is_meant(admitted) || is_write && impact.is_some();
            let times = self.time(admitted, &ready, &state, texts.get(&query.query_id), is_timed).await?;
            found.objection = found.objection.take().or(times.objection);
            query.skipped = times.skipped;
            if let Some(measured) = &times.mean {
                let (before, after) = (measured.before_ms, measured.after_ms);
                let own = |ms: f64| (ms - ready.overhead_ms).max(LEAST_MS);
                let share =
                    impact.map_or(1.0, |it| it.estimated_new_cost_ms / it.current_cost_ms.max(LEAST_MS));
                (query.before_ms, query.gain) = (Some(before), Some(measured.gain));
                query.after_ms = Some(Figure::new(before - own(before) * (1.0 - share), after));
                gains |= is_meant(admitted) && measured.gain == Gain::Faster;
                // A difference that the samples do not show is noise, however often the statement runs.
                if matches!(measured.gain, Gain::Faster | Gain::Slower) {
                    let daily_ms = admitted.entry.total_ms.unwrap_or(0.0) * self.runs_a_day;
                    saved_ms += daily_ms * ((before - after) / own(before)).min(1.0);
                }
                if is_meant(admitted) {
                    let mut one = recorded(advice, admitted, &query, Some(measured.clone()));
                    let uncorrected = share / impact.and_then(|it| it.correction).unwrap_or(1.0);
                    one.experience.time = impact.map(|_| own(after) / own(before) / uncorrected);
                    one.experience.storage = storage_mb
                        .map(|it| it.measured * storage.correction.unwrap_or(1.0) / it.estimated)
                        .filter(|ratio| ratio.is_finite());
                    (one.trial.storage, one.trial.build_ms) = (stage.storage(), Some(stage.build_ms));
                    found.recorded.push(one);
                }
            }
            found.measured.queries.extend((times.mean.is_some() || query.skipped.is_some()).then_some(query));
        }
        if !found.recorded.is_empty() {
            found.measured.net_time_ms_per_day =
                Some(Figure::new(cost.performance_impact.net_time_ms_per_day, saved_ms));
            let is_idle = !gains || saved_ms <= 0.0;
            found.objection = found.objection.take().or(is_idle.then(|| "it saves no time".to_owned()));
            found.measured.passed = found.objection.is_none();
        }
        found.recorded.iter_mut().for_each(|one| one.experience.refuted = found.objection.is_some());
        // Only what was verified is handed over.
        let is_verified = |id: &String| {
            found.measured.queries.iter().any(|it| it.query_id == *id && it.gain == Some(Gain::Faster))
        };
        advice.implementation.rewritten.retain(|id, _| !found.measured.passed || is_verified(id));
        Ok(())
    }

    /// Finds a statement's values, and verifies its new text where it has one.
    async fn check(
        &mut self,
        admitted: &'a Admitted,
        proposal: &Proposal,
        text: Option<&String>,
        query: &mut MeasuredQuery,
    ) -> Result<Ready> {
        if !self.ready.contains_key(&*admitted.entry.id) {
            let ready = self.prepare(admitted).await;
            self.ready.insert(&admitted.entry.id, ready);
        }
        let ready = self.ready[&*admitted.entry.id].clone()?;
        let call = ready.statement.cases[0].call.clone();
        query.statement = Some(call.statement.clone());
        let Some(text) = text else { return Ok(ready) };
        let (mut draft, mut rewritten) = (Draft::default(), call.clone());
        rewritten.statement.sql = sent_as(admitted, text, &ready.statement.cases[0])?;
        (draft.query, query.rewritten) =
            (Some(rewritten.statement.sql.clone()), Some(rewritten.statement.sql.clone()));
        afs_sql::gate(&draft, &call.statement, &admitted.catalog)?;
        let subject = Subject {
            statement: ready.statement.clone(),
            base: State::default(),
            baseline: Default::default(),
        };
        let mut runner = Runner::new(self.bench, subject, &admitted.catalog);
        let finding =
            Box::pin(runner.verify(proposal, [call, rewritten], SEARCH_FOR_COUNTEREXAMPLES)).await?;
        query.verdict = Some(finding.verdict);
        match finding.verdict.keeps_answer() {
            true => Ok(ready),
            false => Err(Error::refused(format!("its rewrite is {}: {}", finding.verdict, finding.reason))),
        }
    }

    async fn prepare(&mut self, admitted: &Admitted) -> Result<Ready> {
        let session = self.bench.enter(&admitted.application(), &State::default()).await?;
        let statement =
            admitted.with_values(session, None, CALL_LIMIT, Some(ALLOWANCE), &mut Vec::new()).await?;
        let mut idle: Call = statement.cases[0].call.clone();
        let is_write = idle.statement.kind.is_write();
        let planning_ms = if is_write { session.explain(&idle).await?.planning_ms } else { None };
        idle.statement = match is_write {
            true => Statement::new("SELECT", StatementKind::Select),
            false => {
                idle.statement.with_sql(format!("SELECT * FROM ({}\n) idle LIMIT 0", idle.statement.sql))
            }
        };
        let samples = or_nothing(Arm::new(session, idle).sample(OVERHEAD).await)?;
        Ok(Ready {
            statement,
            overhead_ms: samples.map_or(0.0, |it| typical(&it.ms)) + planning_ms.unwrap_or(0.0),
        })
    }

    /// With `is_timed`, its usual calls are timed. Any other call only has to come to no harm.
    async fn time(
        &mut self,
        admitted: &Admitted,
        Ready { statement, .. }: &Ready,
        state: &State,
        text: Option<&String>,
        is_timed: bool,
    ) -> Result<Times> {
        let (mut times, mut usual) = (Times::default(), Vec::new());
        for case in &statement.cases {
            let is_usual = is_timed && case.weight > 0.0;
            let effort = if is_usual {
                Effort::reassess(ALLOWANCE).to_the_end()
            } else {
                Effort::guard(ALLOWANCE / 4)
            };
            let state =
                State { query: text.map(|text| sent_as(admitted, text, case)).transpose()?, ..state.clone() };
            let alone = WorkloadStatement { cases: vec![case.clone()], ..statement.clone() };
            let mut outcome = self.bench.compare(&alone, case, [&State::default(), &state], &effort).await?;
            if outcome.may_harm() && !is_usual {
                outcome = self
                    .bench
                    .compare(&alone, case, [&State::default(), &state], &Effort::reassess(ALLOWANCE))
                    .await?;
            }
            // What a write or a wider scan pays is weighed against the gains.
            let is_widened = state.changes.iter().filter_map(Change::kind).any(Kind::rewrites_a_table);
            let tolerance = match () {
                () if case.call.statement.kind.is_write() => f64::INFINITY,
                () if is_widened && text.is_none() => WIDER_ROWS,
                () => 0.0,
            };
            let is_priced = afs_bench::is_within(&outcome, tolerance);
            let what = format!("statement {}", admitted.entry.id);
            // The server's message can quote a row, and an objection goes to a model.
            let objection = match &outcome {
                Outcome::Failed(_) => Some(format!("with it, {what} fails")),
                other => {
                    other.objection(&what).filter(|_| !is_priced).map(|error| error.message().to_owned())
                }
            };
            times.objection = times.objection.or(objection);
            match outcome {
                Outcome::Measured(it)
                    if (is_usual || case.weight > 0.0 && it.gain == Gain::Slower)
                        && !it.lower_bound
                        && !it.upper_bound =>
                {
                    usual.push((case.weight, it))
                }
                Outcome::Measured(_) if is_usual => {
                    times.skipped = Some("it was cut off at the time limit".to_owned())
                }
                Outcome::Failed(error) => times.skipped = Some(error.message().to_owned()),
                Outcome::Skipped(error) if is_usual => times.skipped = Some(error.message().to_owned()),
                _ => {}
            }
        }
        let weight: f64 = usual.iter().map(|it| it.0).sum();
        let mean =
            |ms: fn(&Measurement) -> f64| usual.iter().map(|(own, it)| own * ms(it)).sum::<f64>() / weight;
        // The call that takes most of the time speaks for the statement.
        let chief = usual.iter().max_by(|a, b| (a.0 * a.1.before_ms).total_cmp(&(b.0 * b.1.before_ms)));
        times.mean = chief.map(|(_, chief)| {
            let mut all = chief.clone();
            (all.before_ms, all.after_ms) = (mean(|it| it.before_ms), mean(|it| it.after_ms));
            all.speedup = all.before_ms / all.after_ms;
            all.gain = if Gain::between(all.before_ms, all.after_ms) == all.gain {
                all.gain
            } else {
                Gain::Negligible
            };
            all
        });
        Ok(times)
    }
}

#[derive(Default)]
struct Times {
    /// Over its usual calls, by their weights.
    mean: Option<Measurement>,
    objection: Option<String>,
    skipped: Option<String>,
}

/// The proposal as the gate reads it against the database's own catalog.
fn gated(advice: &FinalRecommendation, admitted: &Admitted) -> Result<Proposal> {
    let (proposal, mut draft) = (advice.proposal.clone().unwrap_or_default(), Draft::default());
    if proposal.setup.is_empty() {
        return Ok(proposal);
    }
    (draft.setup, draft.reason, draft.transforms) = (proposal.setup, proposal.reason, proposal.transforms);
    let proposal = afs_sql::gate(&draft, &admitted.call.statement, &admitted.catalog)?;
    afs_sql::index_limits::new_failure(&proposal.changes, &admitted.catalog)
        .map_or(Ok(proposal), |how| Err(Error::refused(how)))
}

/// A statement's new text, with the values written in that one of its calls has written in.
fn sent_as(admitted: &Admitted, text: &str, case: &Case) -> Result<String> {
    let (mut template, values) = (Template::new(&admitted.entry.samples[0].sql)?, &case.set.values);
    if template.render(&template.sql, values)? != case.call.statement.sql {
        template.write_out_free();
    }
    template.render(&Template::new(text)?.sql, values)
}

fn recorded(
    advice: &FinalRecommendation,
    admitted: &Admitted,
    query: &MeasuredQuery,
    measurement: Option<Measurement>,
) -> Recommended {
    let (cost, mut trial) =
        (&advice.cost_analysis, Trial::new(advice.proposal.clone().unwrap_or_default(), 0));
    trial.proposal.query = advice.implementation.rewritten.get(&query.query_id).cloned();
    (trial.status, trial.verdict) = (TrialStatus::Measured, query.verdict.or(Some(Verdict::Proven)));
    (trial.speedup, trial.measurement) = (measurement.as_ref().map(|it| it.speedup), measurement);
    let experience = Experience {
        change_type: cost.change.change_type,
        database: None,
        change_id: cost.change_id.clone(),
        query_id: query.query_id.clone(),
        time: None,
        storage: None,
        refuted: false,
    };
    Recommended { statement: admitted.entry.samples[0].clone(), trial, experience }
}
