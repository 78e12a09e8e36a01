//! Checking a migration, a setting or another server against the workload.

mod checker;
mod cure;
mod measure;
mod options;
mod rules;
mod sides;
mod statements;
mod touch;
mod weighing;
mod writes;

use std::time::Instant;

use afs_bench::is_statements_fault;
pub use afs_core::check::{Blocks, Check, CheckStatus, CheckVerdict, CheckedStatement, Lock, Step};
use afs_core::units::milliseconds;
use afs_core::{FORMAT_VERSION, Fidelity, Phase, Result, Stop};

use self::checker::Checker;
pub use self::options::CheckOptions;
use self::sides::Sides;
use crate::forks::left_behind;
use crate::workload::{Limits, Survey, naming};
use crate::{StateDir, Target};

/// The share of the time budget for reading the workload at the source.
const SURVEY: f64 = 0.25;

/// Makes a change on a fork, and says what it does to each statement of the workload and what each step locks.
///
/// The source is only read. Dropping the future cancels the running statement and deletes the forks.
///
/// # Errors
///
/// Where a step fails, with its line and the server's message, or would reach outside the fork.
pub async fn check(target: &Target, options: &CheckOptions) -> Result<Check> {
    let (target, options) = (target.shared(), options.clone());
    crate::run_thread::run(async move { run_check(&target, &options).await }).await
}

async fn run_check(target: &Target, options: &CheckOptions) -> Result<Check> {
    target.require_postgres("check")?;
    options.memory.check()?;
    if let Some(other) = &options.against {
        target.refuse_snapshot("--against").and(other.refuse_snapshot("--against"))?;
    }
    let stand_in = target.stand_in(&options.progress).await?;
    let (started, mut result) = (Instant::now(), Check::default());
    (result.format_version, result.command) = (FORMAT_VERSION, "check".to_owned());
    (result.run_id, result.started_at) = (StateDir::new_run_id(), jiff::Timestamp::now().to_string());
    (result.steps, result.settings) = (options.steps()?, options.settings.clone());
    result.allow_blocking = options.allow_blocking;
    let names = options.migrations.iter().map(|(name, _)| name);
    let idle = names.filter(|name| result.steps.iter().all(|step| step.file != **name)).count();
    result.warnings.extend((idle > 0).then(|| format!("{idle} of the migration's files held no statement.")));
    let sides = Sides::plan(target, options, &mut result).await?;
    let survey = read_workload(target, options, &mut result).await?;
    let budget = options.time_budget.saturating_sub(started.elapsed());

    let opened = Box::pin(sides.open(&survey, &mut result)).await.or_else(|error| {
        result.inconclusive.push(stand_in.and_then(|it| it.excuse(&error)).ok_or(error)?);
        Ok::<_, afs_core::Error>(None)
    });
    if let Some((bench, touched)) = opened? {
        let settings = sides.session_settings.clone();
        let mut checker = Checker::new(bench, &touched, settings, options, Instant::now() + budget);
        Box::pin(checker.run(&survey, &mut result)).await?;
        options.progress.enter(Phase::CleaningUp).step("Deleting the forks");
        result.warnings.extend(checker.bench.close().await.err().map(|error| left_behind(&error)));
    }
    for step in &mut result.steps {
        step.waiting = survey
            .admitted
            .iter()
            .filter(|it| touch::waits(it, step))
            .map(|it| it.entry.id.clone())
            .collect();
        step.sql = afs_sql::migration::without_passwords(&step.sql);
    }
    let is_unknown = |id: &&String| result.statements.iter().all(|row| row.id != **id);
    let unknown = Vec::from_iter(options.accepted.iter().filter(is_unknown));
    result.warnings.extend(naming(&unknown, "No statement has these accepted ids"));
    let is_far_off = |row: &&CheckedStatement| !row.accepted && row.fidelity.is_some_and(|it| it.far_off);
    let far_off = Vec::from_iter(result.statements.iter().filter(is_far_off).map(|row| &row.id));
    let far_off = naming(&far_off, "The values that these were measured with are unlike the recorded ones");
    result.inconclusive.extend(far_off.map(|sentence| format!("{sentence} {}", Fidelity::REMEDY)));
    stand_in.into_iter().for_each(|it| it.mark_check(&mut result));
    (result.verdict, result.elapsed_ms) = (result.weigh(), milliseconds(started.elapsed()));
    options.memory.record_check(options.state.as_ref(), &mut result).await;
    if let Some(state) = &options.state {
        state.save(&mut result);
    }
    Ok(result)
}

/// With none to be had, the survey is empty and the result says so.
async fn read_workload(target: &Target, options: &CheckOptions, result: &mut Check) -> Result<Survey> {
    let CheckOptions { application, progress, workload, .. } = options;
    let (allowance, stop) = (options.time_budget.mul_f64(SURVEY), &Stop::default());
    let stand_in = target.stand_in(progress).await?;
    let limits =
        Limits { application, top: Some(usize::MAX), allowance, only: None, stand_in, stop, progress };
    let (survey, why) = match Survey::take(&*target.source()?, workload, &limits).await {
        Err(error) if workload.is_empty() && is_statements_fault(&error) => {
            (Survey::default(), error.message().to_owned())
        }
        survey => (survey?, "the workload has none that can run on this database".to_owned()),
    };
    if survey.admitted.is_empty() {
        result
            .inconclusive
            .push(format!("No statement was checked: {why}. Give the application's with --workload."));
        result.statements = survey.skipped.iter().map(checker::unmeasured).collect();
    }
    result.ignored.clone_from(&survey.ignored);
    result.warnings.extend(survey.warnings.iter().cloned());
    Ok(survey)
}
