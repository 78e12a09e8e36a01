//! Trying recommendations on a fork.

use std::time::{Duration, Instant};

use afs_bench::{compare_apart, milliseconds};
use afs_core::{Application, Call, Error, Fork, ForkRequest, Progress, QueryExecutor, Result, units};
use afs_recommend::{
    Figure, FinalRecommendation, Input, MeasuredChange, MeasuredQuery, RecommendationResult,
};

use crate::Target;
use crate::parameters::{self, Form, is_statements_fault};

const CALL_LIMIT: Duration = Duration::from_secs(10);
const SCRIPT_LIMIT: Duration = Duration::from_secs(3600);
const MAX_QUERIES: usize = 12;
const SAMPLES: usize = 15;
const ALLOWANCE: Duration = Duration::from_millis(600);
const NEEDS_NEW_TEXT: &str = "it gains only once the application is rewritten for the change";

/// Runs each recommendation's script on a fork, times the statements that it should affect before and after,
/// and puts the figures in its `measured`. `input` is what [`collect`](super::collect) read from `target`.
pub async fn measure(
    result: &mut RecommendationResult,
    input: &Input,
    target: &Target,
    progress: &Progress,
) -> Result<()> {
    let mut request = ForkRequest::default();
    request.progress = progress.clone();
    let mut fork: Option<Box<dyn Fork>> = None;
    for recommendation in &mut result.recommendations {
        let current = match fork.take() {
            Some(fork) => fork,
            None => target.forks()?.create(&request).await?,
        };
        progress.step(format!("Trying {}", recommendation.title));
        let session = current.connect(&Application::default()).await?;
        let mut measured = MeasuredChange::default();
        let outcome = try_on(&*session, recommendation, input, &mut measured).await;
        drop(session);
        match outcome {
            Ok(()) => fork = Some(current),
            Err(error) if is_statements_fault(&error) => {
                measured.error = Some(error.message().to_owned());
                current.delete().await?;
            }
            Err(error) => return Err(error),
        }
        recommendation.measured = Some(measured);
    }
    match fork {
        Some(fork) => fork.delete().await,
        None => Ok(()),
    }
}

async fn try_on(
    session: &dyn QueryExecutor,
    recommendation: &FinalRecommendation,
    input: &Input,
    measured: &mut MeasuredChange,
) -> Result<()> {
    let cost = &recommendation.cost_analysis;
    let mut impacts: Vec<_> = cost.performance_impact.affected_query_details.iter().collect();
    impacts.sort_by(|a, b| b.daily_impact_ms.abs().total_cmp(&a.daily_impact_ms.abs()));
    let mut trials = Vec::new();
    for impact in impacts.into_iter().take(MAX_QUERIES) {
        let is_gain = impact.estimated_new_cost_ms < impact.current_cost_ms;
        let before = async {
            if is_gain && cost.maintenance_burden.app_changes_required {
                return Err(Error::input(NEEDS_NEW_TEXT));
            }
            let calls = calls(session, input, &impact.query_id).await?;
            Ok((sample(session, &calls).await?, calls))
        };
        trials.push((impact, before.await));
    }
    let bytes = async || {
        session.inventory().await.map(|all| all.iter().filter_map(|object| object.bytes).sum::<u64>() as f64)
    };
    let (bytes_before, started) = (bytes().await?, Instant::now());
    run(session, &recommendation.implementation.sql).await?;
    measured.build_time_ms = Some(Figure::new(cost.build_time_ms, milliseconds(started.elapsed())));
    let grown_mb = (bytes().await? - bytes_before) / units::MB;
    measured.storage_mb = Some(Figure::new(cost.storage_cost.additional_storage_mb, grown_mb));

    let mut saved = None;
    for (impact, before) in trials {
        let mut query = MeasuredQuery::default();
        query.query_id.clone_from(&impact.query_id);
        let compared = match before {
            Ok((before, calls)) => {
                sample(session, &calls).await.map(|after| compare_apart(&before, &after, 0.95))
            }
            Err(error) => Err(error),
        };
        match compared {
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
    run(session, &recommendation.rollback.sql).await.map_err(|error| error.context("its rollback failed"))
}

async fn calls(session: &dyn QueryExecutor, input: &Input, id: &str) -> Result<Vec<Call>> {
    let query = input.workload.queries.iter().find(|query| query.query_id.as_deref() == Some(id));
    let query = query.ok_or_else(|| Error::input("its text is not in the input"))?;
    let call = Call::new(afs_sql::read_statement(&query.sql_text)?.statement, CALL_LIMIT);
    if parameters::count(&call.statement.sql) == 0 {
        return Ok(vec![call]);
    }
    let form = Form::new(session, &call).await?;
    let catalog = session.catalog(Some(&session.reach(&form.stand_in()?).await?.tables)).await?;
    Ok(form
        .draw(session, &catalog, query.avg_rows, true)
        .await?
        .into_iter()
        .map(|variant| variant.call)
        .collect())
}

/// Each sample is the mean over the sets of values. The first only warms up.
async fn sample(session: &dyn QueryExecutor, calls: &[Call]) -> Result<Vec<f64>> {
    let (mut samples, started) = (Vec::new(), Instant::now());
    while samples.len() < 3 || samples.len() <= SAMPLES && started.elapsed() < ALLOWANCE {
        let mut total = Duration::ZERO;
        for call in calls {
            total += session.time(call).await?.elapsed;
        }
        samples.push(milliseconds(total) / calls.len() as f64);
    }
    Ok(samples.split_off(1))
}

/// As psql would, a statement at a time.
async fn run(session: &dyn QueryExecutor, script: &str) -> Result<()> {
    for statement in afs_sql::split(script)? {
        session.execute(statement, SCRIPT_LIMIT).await?;
    }
    Ok(())
}
