//! A finalist on variations of the user's statement, which shows whether its gain is a narrow one.

use std::time::{Duration, Instant};

use afs_core::units::{MB, milliseconds};
use afs_core::{
    Baseline, BenchmarkResult, Call, Catalog, Measurement, Plan, Result, Suite, SuiteTest, Trial,
};

use crate::bench::Bench;
use crate::effort::{Effort, Runs};
use crate::faults::is_interruption;

/// One query on both sides of the change.
type Sides = [(String, Option<Plan>); 2];

/// Runs the three variations for a trial that is measured and in place, as far as `allowance` goes.
pub async fn run(
    bench: &Bench,
    baseline: &Baseline,
    [control, candidate]: [Call; 2],
    trial: &Trial,
    catalog: &Catalog,
    allowance: Duration,
) -> Result<Suite> {
    let (started, mut suite) = (Instant::now(), Suite::default());
    let Some(measured) = &trial.measurement else { return Ok(suite) };
    let own = [
        (control.statement.sql.clone(), Some(baseline.plan.clone())),
        (candidate.statement.sql.clone(), trial.plan.clone()),
    ];
    record(&mut suite, "original", trial, measured, own);
    let needed_ms = 3.0 * (measured.before_ms + measured.after_ms);
    for (name, texts) in afs_sql::suite_variants(&control.statement, &candidate.statement.sql, catalog) {
        let mut test = SuiteTest::default();
        test.name = name.to_owned();
        let is_late =
            baseline.timed_out || milliseconds(started.elapsed()) + needed_ms > milliseconds(allowance);
        match texts {
            Err(reason) => test.skipped = Some(reason),
            Ok(_) if is_late => test.skipped = Some("the statement is too slow for the time left".to_owned()),
            Ok(texts) => {
                let mut calls = [control.clone(), candidate.clone()];
                (calls[0].statement.sql, calls[1].statement.sql) = texts;
                match compare(bench, calls, &mut test).await {
                    Ok((measured, sides)) => {
                        record(&mut suite, name, trial, &measured, sides);
                        continue;
                    }
                    Err(error) if is_interruption(&error) => return Err(error),
                    Err(error) if test.skipped.is_none() => test.error = Some(error.message().to_owned()),
                    Err(_) => {}
                }
            }
        }
        suite.tests.push(test);
    }
    let gains: Vec<_> = suite.tests.iter().filter_map(|test| test.improvement_pct).collect();
    suite.avg_improvement = gains.iter().sum::<f64>() / gains.len() as f64;
    suite.min_improvement = gains.iter().copied().fold(f64::MAX, f64::min);
    suite.max_improvement = gains.iter().copied().fold(f64::MIN, f64::max);
    suite.deviation = Suite::deviation_of(&gains);
    Ok(suite)
}

async fn compare(
    bench: &Bench,
    [before, after]: [Call; 2],
    test: &mut SuiteTest,
) -> Result<(Measurement, Sides)> {
    let (control, candidate) = (bench.control(before), bench.candidate(after));
    // A variation that fails without the change says nothing about the change.
    let plan = control.analyze().await.inspect_err(|error| {
        test.skipped = Some(format!("it fails without the change too: {}", error.message()));
    })?;
    let (plans, earlier) = ([plan, candidate.analyze().await?], control.sample(Runs::ONCE).await?);
    let measured = candidate.compare(Some(&control), &earlier, &Effort::SKIM).await?;
    let [before, after] = plans.map(Some);
    Ok((measured, [(control.call.statement.sql, before), (candidate.call.statement.sql, after)]))
}

fn record(suite: &mut Suite, name: &str, trial: &Trial, measured: &Measurement, [before, after]: Sides) {
    let mut test = SuiteTest::default();
    (test.name, test.improvement_pct) = (name.to_owned(), Some(measured.improvement_pct()));
    suite.tests.push(test);
    let size_mb = trial.storage.map(|storage| storage.bytes as f64 / MB);
    let sides =
        [("baseline", before, measured.before_ms, None), ("optimized", after, measured.after_ms, size_mb)];
    for (label, (sql, plan), ms, size_mb) in sides {
        let mut result = BenchmarkResult::default();
        result.query_name = format!("{label}_test{}", suite.tests.len());
        result.id = format!("{}-{}", trial.proposal.id, result.query_name);
        result.proposal_id.clone_from(&trial.proposal.id);
        (result.query_executed, result.execution_time_ms, result.storage_impact_mb) = (sql, ms, size_mb);
        result.rows_returned = plan.as_ref().and_then(|plan| plan.root.actual_rows).map(|rows| rows as u64);
        result.explain_plan = plan.as_ref().map(Plan::summary);
        result.created_at = jiff::Timestamp::now().to_string();
        suite.results.push(result);
    }
}
