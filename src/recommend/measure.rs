//! Trying recommendations on a fork.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use afs_bench::{compare_apart, compare_pairs, milliseconds};
use afs_core::{
    Application, Call, Error, ErrorKind, Fork, ForkRequest, Measurement, Progress, QueryExecutor, Result,
    quote_literal, units,
};
use afs_recommend::{
    Figure, FinalRecommendation, Input, MeasuredChange, MeasuredQuery, QueryImpact, RecommendationResult,
};

use crate::Target;
use crate::parameters::{self, Form, Variant, is_statements_fault};

const CALL_LIMIT: Duration = Duration::from_secs(10);
const SCRIPT_LIMIT: Duration = Duration::from_secs(3600);
const MAX_QUERIES: usize = 12;
const SAMPLES: usize = 25;
const ALLOWANCE: Duration = Duration::from_millis(1000);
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

/// One statement, with each set of its values.
struct Calls {
    before: Vec<Call>,
    after: Vec<Call>,
    /// Samples from before the change, where there is no control to alternate with.
    earlier_ms: Vec<f64>,
}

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
            match async { self.compare(&calls?).await }.await {
                Ok(times) => {
                    let share = impact.estimated_new_cost_ms / impact.current_cost_ms.max(f64::MIN_POSITIVE);
                    (query.before_ms, query.after_ms) =
                        (Some(times.before_ms), Some(Figure::new(share * times.before_ms, times.after_ms)));
                    let daily_ms = impact.executions_per_day * impact.current_cost_ms;
                    let (estimated, found) = saved.unwrap_or((0.0, 0.0));
                    saved = Some((
                        estimated + daily_ms * (1.0 - share),
                        found + daily_ms * (1.0 - 1.0 / times.speedup),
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

    async fn calls(&self, impact: &QueryImpact) -> Result<Calls> {
        let rewritten = self.rewritten.and_then(|statements| statements.get(&impact.query_id));
        let needs_new_text = impact.estimated_new_cost_ms < impact.current_cost_ms
            && self.recommendation.cost_analysis.maintenance_burden.app_changes_required;
        if needs_new_text && rewritten.is_none() {
            return Err(Error::input(NEEDS_NEW_TEXT));
        }
        let (mut before, mut after) = (Vec::new(), Vec::new());
        for Variant { call, set, .. } in self.variants(&impact.query_id).await? {
            let literal = |value: &Option<String>| value.as_deref().map_or("NULL".to_owned(), quote_literal);
            let values: Vec<_> = set.values.iter().map(literal).collect();
            after.push(match rewritten {
                Some(sql) => plain_call(&afs_sql::bind(sql, &values)?)?,
                None => call.clone(),
            });
            before.push(call);
        }
        let earlier_ms = match self.control {
            Some(_) => Vec::new(),
            None => sample([(&*self.changed, &before)]).await?.concat(),
        };
        Ok(Calls { before, after, earlier_ms })
    }

    async fn variants(&self, id: &str) -> Result<Vec<Variant>> {
        let query = self.input.workload.queries.iter().find(|query| query.query_id.as_deref() == Some(id));
        let query = query.ok_or_else(|| Error::input("its text is not in the input"))?;
        let (session, call) = (&*self.changed, plain_call(&query.sql_text)?);
        if parameters::count(&call.statement.sql) == 0 {
            parameters::refuse_server_wide(&session.reach(&call).await?)?;
            return Ok(vec![Variant::new(call, "given")]);
        }
        let form = Form::new(session, &call).await?;
        let reach = session.reach(&form.stand_in()?).await?;
        parameters::refuse_server_wide(&reach)?;
        let catalog = session.catalog(Some(&reach.tables)).await?;
        form.draw(session, &catalog, query.avg_rows, true).await
    }

    async fn compare(&self, calls: &Calls) -> Result<Measurement> {
        if let Some(call) = calls.after.first() {
            parameters::refuse_server_wide(&self.changed.reach(call).await?)?;
        }
        let changed = (&*self.changed, &calls.after);
        Ok(match &self.control {
            Some(control) => {
                let [before, after] = sample([(&**control, &calls.before), changed]).await?;
                compare_pairs(&before, &after, 0.95)
            }
            None => compare_apart(&calls.earlier_ms, &sample([changed]).await?.concat(), 0.95),
        })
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

/// Samples some sides in turn. Each sample is the mean over the sets of values, and the first only warms up.
async fn sample<const SIDES: usize>(
    sides: [(&dyn QueryExecutor, &Vec<Call>); SIDES],
) -> Result<[Vec<f64>; SIDES]> {
    let (mut samples, started) = ([const { Vec::new() }; SIDES], Instant::now());
    for round in (0..=SAMPLES).take_while(|round| *round < 4 || started.elapsed() < ALLOWANCE) {
        for side in (0..SIDES).map(|side| (side + round) % SIDES) {
            let ((session, calls), mut total) = (sides[side], Duration::ZERO);
            for call in calls {
                total += session.time(call).await?.elapsed;
            }
            samples[side].extend((round > 0).then(|| milliseconds(total) / calls.len() as f64));
        }
    }
    Ok(samples)
}
