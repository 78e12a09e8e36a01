//! Trying recommendations on a fork.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use afs_bench::{Arm, Effort, Runs, is_statements_fault};
use afs_core::units::{self, milliseconds};
use afs_core::{
    Application, Call, Case, Error, ErrorKind, Fork, ForkRequest, Progress, QueryExecutor, Result, Samples,
    quote_literal,
};
use afs_recommend::{
    Figure, FinalRecommendation, Input, MeasuredChange, MeasuredQuery, QueryImpact, RecommendationResult,
};

use crate::Target;
use crate::parameters::{self, Form};

const CALL_LIMIT: Duration = Duration::from_secs(10);
const SCRIPT_LIMIT: Duration = Duration::from_secs(3600);
const MAX_QUERIES: usize = 12;
const BASELINE: Runs = Runs { most: 10, allowance_ms: 150.0, once_from_ms: 1000.0 };
/// For each set of a statement's values.
const ALLOWANCE: Duration = Duration::from_millis(400);
const NEEDS_NEW_TEXT: &str = "it gains only once it is rewritten for the change, and no such text was given";

/// The options of [`measure`].
#[derive(Clone, Debug, Default)]
pub struct MeasureOptions {
    application: Application,
    rewritten: BTreeMap<String, BTreeMap<String, String>>,
    with_rejected: bool,
    progress: Progress,
}

impl MeasureOptions {
    /// The role and settings that the statements run under. The changes' scripts run as the login role.
    #[must_use]
    pub fn application(mut self, application: Application) -> Self {
        self.application = application;
        self
    }

    /// How the application would write a statement once a change is in place. It takes the same `$n`.
    #[must_use]
    pub fn rewritten(mut self, change_id: &str, query_id: &str, sql: impl Into<String>) -> Self {
        self.rewritten.entry(change_id.to_owned()).or_default().insert(query_id.to_owned(), sql.into());
        self
    }

    /// Like [`rewritten`](Self::rewritten), from a JSON object that gives each change its statements by id.
    pub fn rewritten_json(mut self, json: &str) -> Result<Self> {
        let given: BTreeMap<String, BTreeMap<String, String>> = afs_recommend::from_json(json)
            .map_err(|error| error.with_hint(r#"write it as {"CHANGE_ID": {"QUERY_ID": "SELECT ..."}}"#))?;
        for (change_id, statements) in given {
            self.rewritten.entry(change_id).or_default().extend(statements);
        }
        Ok(self)
    }

    /// Whether the rejected changes are tried too.
    #[must_use]
    pub fn with_rejected(mut self, with_rejected: bool) -> Self {
        self.with_rejected = with_rejected;
        self
    }

    /// Where progress goes.
    #[must_use]
    pub fn progress(mut self, progress: Progress) -> Self {
        self.progress = progress;
        self
    }

    fn check_ids(&self, result: &RecommendationResult, input: &Input) -> Result<()> {
        let unknown = |what: &str, id: &str| {
            Error::input(format!("there is rewritten text for {id:?}, and no {what} of that id"))
                .with_hint("use the ids that an earlier run printed")
        };
        for (change_id, statements) in &self.rewritten {
            let mut changes = result.recommendations.iter().chain(&result.rejected);
            if !changes.any(|change| change.cost_analysis.change_id == *change_id) {
                return Err(unknown("change", change_id));
            }
            for (query_id, sql) in statements {
                if !input.workload.queries.iter().any(|query| query.query_id.as_ref() == Some(query_id)) {
                    return Err(unknown("statement", query_id));
                }
                afs_sql::read_statement(sql).map_err(|error| error.context(query_id))?;
            }
        }
        Ok(())
    }
}

/// Runs each recommendation's script on a fork, times the statements that it should affect with and without it,
/// and puts the figures in its `measured`. `input` is what [`collect`](super::collect) read from `target`.
pub async fn measure(
    result: &mut RecommendationResult,
    input: &Input,
    target: &Target,
    options: &MeasureOptions,
) -> Result<()> {
    options.check_ids(result, input)?;
    let rejected = result.rejected.iter_mut().filter(|_| options.with_rejected);
    target.refuse_snapshot("recommend")?;
    let (provider, mut request) = (target.forks()?, ForkRequest::default());
    (request.application, request.progress) = (options.application.clone(), options.progress.clone());
    let mut control: Option<Box<dyn Fork>> = None;
    for recommendation in result.recommendations.iter_mut().chain(rejected) {
        // A rollback leaves a table larger than it was, so each change has a fork of its own.
        let fork = provider.create(&request).await?;
        if control.is_none() {
            control = match provider.create(&request).await {
                Err(error) if error.kind() == ErrorKind::Unsupported => None,
                made => Some(made?),
            };
        }
        options.progress.step(format!("Trying {}", recommendation.title));
        let trial = Trial {
            changed: fork.connect(&options.application).await?,
            control: match &control {
                Some(control) => Some(control.connect(&options.application).await?),
                None => None,
            },
            rewritten: options.rewritten.get(&recommendation.cost_analysis.change_id),
            recommendation,
            input,
        };
        let mut measured = MeasuredChange::default();
        match trial.run(&mut measured).await {
            Err(error) if is_statements_fault(&error) => measured.error = Some(error.message().to_owned()),
            outcome => outcome?,
        }
        recommendation.measured = Some(measured);
        fork.delete().await?;
    }
    match control {
        Some(control) => control.delete().await,
        None => Ok(()),
    }
}

struct Trial<'a> {
    changed: Box<dyn QueryExecutor>,
    /// A fork that stays as the source is, where the provider has a second.
    control: Option<Box<dyn QueryExecutor>>,
    rewritten: Option<&'a BTreeMap<String, String>>,
    recommendation: &'a FinalRecommendation,
    input: &'a Input,
}

/// A statement with one set of its values: as it is, as it will be, and its samples from before the change.
type Calls = (Call, Call, Samples);

impl Trial<'_> {
    async fn run(self, measured: &mut MeasuredChange) -> Result<()> {
        let cost = &self.recommendation.cost_analysis;
        let mut impacts: Vec<_> = cost.performance_impact.affected_query_details.iter().collect();
        impacts.sort_by(|a, b| b.daily_impact_ms.abs().total_cmp(&a.daily_impact_ms.abs()));
        let mut statements = Vec::new();
        for impact in impacts.into_iter().take(MAX_QUERIES) {
            statements.push((impact, self.calls(impact).await));
        }
        let (bytes_before, started) = (self.bytes().await?, Instant::now());
        self.run_script(&self.recommendation.implementation.sql).await?;
        measured.build_time_ms = Some(Figure::new(cost.build_time_ms, milliseconds(started.elapsed())));
        let grown_mb = (self.bytes().await? - bytes_before) / units::MB;
        // Until a cutover, the data is in two places.
        let storage = &cost.storage_cost;
        measured.storage_mb =
            Some(Figure::new(storage.additional_storage_mb + storage.transitional_storage_mb, grown_mb));

        let mut saved = None;
        for (impact, calls) in statements {
            let mut query = MeasuredQuery::default();
            query.query_id.clone_from(&impact.query_id);
            match async { self.compare(calls?).await }.await {
                Ok((before_ms, after_ms)) => {
                    let share = impact.estimated_new_cost_ms / impact.current_cost_ms.max(f64::MIN_POSITIVE);
                    (query.before_ms, query.after_ms) =
                        (Some(before_ms), Some(Figure::new(share * before_ms, after_ms)));
                    let daily_ms = impact.executions_per_day * impact.current_cost_ms;
                    let (estimated, found) = saved.unwrap_or((0.0, 0.0));
                    saved = Some((
                        estimated + daily_ms * (1.0 - share),
                        found + daily_ms * (1.0 - after_ms / before_ms),
                    ));
                }
                Err(error) if is_statements_fault(&error) => query.skipped = Some(error.message().to_owned()),
                Err(error) => return Err(error),
            }
            measured.queries.push(query);
        }
        measured.net_time_ms_per_day = saved.map(|(estimated, found)| Figure::new(estimated, found));
        let rollback = self.run_script(&self.recommendation.rollback.sql).await;
        rollback.map_err(|error| error.context("its rollback failed"))
    }

    async fn calls(&self, impact: &QueryImpact) -> Result<Vec<Calls>> {
        let rewritten = self.rewritten.and_then(|statements| statements.get(&impact.query_id));
        let needs_new_text = impact.estimated_new_cost_ms < impact.current_cost_ms
            && self.recommendation.cost_analysis.maintenance_burden.app_changes_required;
        if needs_new_text && rewritten.is_none() {
            return Err(Error::input(NEEDS_NEW_TEXT));
        }
        let mut calls = Vec::new();
        for Case { call, set, .. } in self.cases(&impact.query_id).await? {
            let literal = |value: &Option<String>| value.as_deref().map_or("NULL".to_owned(), quote_literal);
            let after = match rewritten {
                Some(sql) => {
                    plain_call(&afs_sql::bind(sql, &Vec::from_iter(set.values.iter().map(literal)))?)?
                }
                None => call.clone(),
            };
            let earlier = Arm::new(&*self.changed, call.clone()).sample(BASELINE).await?;
            calls.push((call, after, earlier));
        }
        Ok(calls)
    }

    async fn cases(&self, id: &str) -> Result<Vec<Case>> {
        let query = self.input.workload.queries.iter().find(|query| query.query_id.as_deref() == Some(id));
        let query = query.ok_or_else(|| Error::input("its text is not in the input"))?;
        let (session, call) = (&*self.changed, plain_call(&query.sql_text)?);
        if parameters::count(&call.statement.sql) == 0 {
            parameters::refuse_server_wide(&session.reach(&call).await?)?;
            return Ok(vec![Case::new(call, "given")]);
        }
        let form = Form::new(session, &call).await?;
        let reach = session.reach(&form.stand_in()?).await?;
        parameters::refuse_server_wide(&reach)?;
        let catalog = session.catalog(Some(&reach.tables)).await?;
        form.draw(session, &catalog, query.avg_rows, true).await
    }

    /// The mean time over the sets of values, before and after.
    async fn compare(&self, calls: Vec<Calls>) -> Result<(f64, f64)> {
        let (count, mut means) = (calls.len() as f64, (0.0, 0.0));
        for (before, after, earlier) in calls {
            parameters::refuse_server_wide(&self.changed.reach(&after).await?)?;
            let control = self.control.as_ref().map(|control| Arm::new(&**control, before));
            let effort = Effort::assess(ALLOWANCE).to_the_end();
            let measured =
                Arm::new(&*self.changed, after).compare(control.as_ref(), &earlier, &effort).await?;
            if measured.lower_bound || measured.upper_bound {
                return Err(Error::new(ErrorKind::Timeout, "it was cut off at the time limit"));
            }
            means = (means.0 + measured.before_ms / count, means.1 + measured.after_ms / count);
        }
        Ok(means)
    }

    async fn bytes(&self) -> Result<f64> {
        Ok(self.changed.inventory().await?.iter().filter_map(|object| object.bytes).sum::<u64>() as f64)
    }

    /// As psql would, a statement at a time.
    async fn run_script(&self, script: &str) -> Result<()> {
        for statement in afs_sql::split(script)? {
            self.changed.execute(statement, SCRIPT_LIMIT).await?;
        }
        Ok(())
    }
}

fn plain_call(sql: &str) -> Result<Call> {
    Ok(Call::new(afs_sql::read_statement(sql)?.statement, CALL_LIMIT))
}
