//! A finalist on variations of the user's statement, which shows whether its gain is a narrow one.

use std::time::{Duration, Instant};

use afs_core::{Baseline, BenchmarkResult, Call, Catalog, Plan, Result, Suite, SuiteTest, Trial, units};

use crate::estimate::typical;
use crate::rig::Rig;
use crate::sampling::{is_interruption, milliseconds};

const PAIRS: usize = 3;
const PAIRS_ALLOWANCE: Duration = Duration::from_millis(200);

/// One query on one side of the change.
struct Side {
    sql: String,
    ms: f64,
    plan: Option<Plan>,
}

pub(crate) async fn run(
    rig: &Rig,
    baseline: &Baseline,
    (control, candidate): (Call, Call),
    trial: &Trial,
    catalog: &Catalog,
    allowance: Duration,
) -> Result<Suite> {
    let started = Instant::now();
    let mut suite = Suite::default();
    let Some(measured) = &trial.measurement else { return Ok(suite) };
    let own = [
        Side {
            sql: control.statement.sql.clone(),
            ms: measured.before_ms,
            plan: Some(baseline.plan.clone()),
        },
        Side { sql: candidate.statement.sql.clone(), ms: measured.after_ms, plan: trial.plan.clone() },
    ];
    record(&mut suite, "original", trial, own);

    for (name, texts) in afs_sql::suite_variants_pair(&control.statement, &candidate.statement.sql, catalog) {
        let mut test = SuiteTest::default();
        test.name = name.to_owned();
        let needed_ms = 2.0 * (measured.before_ms + measured.after_ms);
        match texts {
            Err(reason) => test.skipped = Some(reason),
            Ok(_)
                if baseline.timed_out
                    || milliseconds(started.elapsed()) + needed_ms > milliseconds(allowance) =>
            {
                test.skipped = Some("the statement is too slow for the time left".to_owned());
            }
            Ok((before, after)) => {
                let (mut control, mut candidate) = (control.clone(), candidate.clone());
                (control.statement.sql, candidate.statement.sql) = (before, after);
                match compare(rig, control, candidate, &mut test).await {
                    Ok(sides) => {
                        record(&mut suite, name, trial, sides);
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

async fn compare(rig: &Rig, control: Call, candidate: Call, test: &mut SuiteTest) -> Result<[Side; 2]> {
    let (control, candidate) = (rig.control(control), rig.candidate(candidate));
    // A variation that fails without the change says nothing about the change.
    let control_plan = control.analyze().await.inspect_err(|error| {
        test.skipped = Some(format!("it fails without the change too: {}", error.message()));
    })?;
    let candidate_plan = candidate.analyze().await?;
    let (mut before, mut after) = (Vec::new(), Vec::new());
    let started = Instant::now();
    while before.len() < PAIRS && (before.is_empty() || started.elapsed() < PAIRS_ALLOWANCE) {
        before.push(control.sample().await?);
        after.push(candidate.sample().await?);
    }
    Ok([
        Side { sql: control.call.statement.sql, ms: typical(&before), plan: Some(control_plan) },
        Side { sql: candidate.call.statement.sql, ms: typical(&after), plan: Some(candidate_plan) },
    ])
}

fn record(suite: &mut Suite, name: &str, trial: &Trial, [before, after]: [Side; 2]) {
    let mut test = SuiteTest::default();
    test.name = name.to_owned();
    test.improvement_pct = Some(100.0 * (before.ms - after.ms) / before.ms);
    suite.tests.push(test);
    let size_mb = trial.storage.map(|storage| storage.bytes as f64 / units::MB);
    for (label, side, size_mb) in [("baseline", before, None), ("optimized", after, size_mb)] {
        let mut result = BenchmarkResult::default();
        result.query_name = format!("{label}_test{}", suite.tests.len());
        result.id = format!("{}-{}", trial.proposal.id, result.query_name);
        result.proposal_id.clone_from(&trial.proposal.id);
        result.query_executed = side.sql;
        result.execution_time_ms = side.ms;
        result.rows_returned =
            side.plan.as_ref().and_then(|plan| plan.root.actual_rows).map(|rows| rows as u64);
        result.explain_plan = side.plan.as_ref().map(Plan::summary);
        result.storage_impact_mb = size_mb;
        result.created_at = jiff::Timestamp::now().to_string();
        suite.results.push(result);
    }
}
