//! Tuning a workload: the set of changes that helps most within a storage budget, and slows nothing.

mod baseline;
mod batching;
mod candidates;
mod claim;
mod drop_trials;
mod drops;
mod forks;
mod lasting;
mod memory;
mod options;
mod other_values;
mod outsiders;
mod pace;
mod report;
mod run;
mod screening;
mod shared_settings;
mod stored_columns;
mod tuner;
mod variants;
mod vetting;
mod writes;

use std::borrow::Cow;
use std::time::Instant;

use afs_core::units::milliseconds;
pub use afs_core::{
    AdvisedChange, Batching, CounterAge, Needless, NeedlessIndex, SearchEffort, SharedSetting,
    StatementStatus, StoragePoint, TunedStatement, WritePrice,
};
use afs_core::{Error, FORMAT_VERSION, Kind, Objective, Phase, Result, Tuning};
use afs_postgres::workload::default_setting;

use self::drops::Drops;
pub use self::options::TuneOptions;
use self::tuner::Tuner;
pub use crate::workload::Workload;
use crate::workload::{Limits, Survey};
use crate::{StateDir, Target};

/// By this share of the time budget, the source has been read.
const SURVEY: f64 = 0.33;

/// Finds what is slow in a workload, and the changes that help it most, by measuring on a fork.
///
/// The source is only read. Dropping the future cancels the running statement and deletes the fork;
/// [`TuneOptions::stop`] ends the search with its best set so far.
pub async fn tune(workload: &Workload, target: &Target, options: &TuneOptions) -> Result<Tuning> {
    let (workload, target, options) = (workload.clone(), target.shared(), options.clone());
    crate::run_thread::run(async move { run_tune(&workload, &target, &options).await }).await
}

async fn run_tune(workload: &Workload, target: &Target, options: &TuneOptions) -> Result<Tuning> {
    let (mut options, asked_bytes) = (for_engine(options, target)?, options.storage_budget);
    let stand_in = target.stand_in(&options.progress).await?;
    if let Some((stand_in, bytes)) = stand_in.zip(asked_bytes) {
        options.to_mut().storage_budget = Some(stand_in.budget(bytes));
    }
    let options = &*options;
    let (started, mut result) = (Instant::now(), Tuning::default());
    (result.format_version, result.command) = (FORMAT_VERSION, "tune".to_owned());
    (result.run_id, result.started_at) = (StateDir::new_run_id(), jiff::Timestamp::now().to_string());
    let TuneOptions { application, top, stop, progress, .. } = options;
    options.memory.check()?;
    let (allowance, only) = (options.time_budget.mul_f64(SURVEY), None);
    let limits = Limits { application, top: *top, allowance, only, stand_in, stop, progress };
    let usage = Drops::usage(target, options).await?;
    let survey = match Survey::take(&*target.source()?, workload, &limits).await {
        Err(error) => drops::without_statements(error, workload, target, options).await?,
        Ok(survey) => survey,
    };
    let mut drops = Drops::read(&survey, target, usage).await?;
    let is_known = |id: &&String| {
        survey.admitted.iter().any(|found| found.entry.id == **id)
            || survey.skipped.iter().any(|row| row.id == **id)
    };
    if let Some(id) = options.params.keys().find(|id| !is_known(id)) {
        return Err(Error::input(format!(
            "there are parameter values for {id:?}, and no statement of that id"
        ))
        .with_hint("use the ids that an earlier run printed"));
    }
    for given in &options.given {
        if let Some(id) = given.statement.as_ref().filter(|id| !is_known(id)) {
            return Err(Error::input(format!(
                "{} is for {id:?}, and there is no statement of that id",
                given.proposer
            ))
            .with_hint("use the ids that an earlier run printed"));
        }
        given.check(&survey)?;
    }
    let is_counted = survey.admitted.iter().any(|admitted| admitted.entry.counted);
    result.objective =
        options.objective.unwrap_or(if is_counted { Objective::TotalTime } else { Objective::GeometricMean });
    (result.database, result.storage_budget_bytes) = (survey.database.clone(), options.storage_budget);
    (result.statements, result.ignored) = (survey.skipped.clone(), survey.ignored.clone());
    result.warnings.clone_from(&survey.warnings);
    if options.kinds.iter().any(|kind| *kind > Kind::StoredColumn) {
        let warning = "Heavy kinds but stored_column are not tried for a workload: use `afs optimize` on one statement.";
        result.warnings.push(warning.to_owned());
    }
    let (state, muster) = (options.state.as_ref(), options.squad.muster(survey.database.engine));
    let statements =
        survey.admitted.iter().map(|it| (it.entry.id.clone(), it.call.statement.sql.clone())).collect();
    let earlier =
        options.memory.recall_advice(state, &survey.database, statements, &mut result.warnings).await;
    let mut with_lasting = true;
    while !survey.admitted.is_empty() {
        let mut tuner = Tuner::open(&survey, target, options, &muster, started).await?;
        let is_sound = tuner.run(with_lasting, &earlier, drops.as_mut(), &mut result).await?;
        let is_only_fork = tuner.bench.fork().method == "existing";
        progress.enter(Phase::CleaningUp).step("Deleting the fork");
        result.warnings.extend(tuner.close().await);
        if is_sound {
            break;
        } else if is_only_fork {
            return Err(Error::refused(
                "new statistics slowed a statement, and stay on the fork that was given",
            )
            .with_hint(
                "make that fork again, and leave statistics, maintenance and definition out of --kinds",
            ));
        }
        with_lasting = false;
        result
            .warnings
            .push("A change that was kept slowed a statement, so the run began again without statistics, maintenance or definitions.".to_owned());
    }
    for mut setting in std::mem::take(&mut result.shared_settings) {
        let roles = survey.admitted.iter().map(|it| it.entry.application.role.clone()).collect();
        let scripts = async {
            let session = target.source()?.connect(&Default::default()).await?;
            default_setting(&*session, roles, &setting.name, &setting.value).await
        };
        match scripts.await {
            Ok(scripts) => {
                (setting.setup, setting.undo) = scripts;
                result.shared_settings.push(setting);
            }
            Err(error) => {
                result.warnings.push(format!("{} is not advised for every statement: {error}", setting.name))
            }
        }
    }
    drops.into_iter().for_each(|drops| drops.advise(&mut result));
    report::account_for_unmeasured(&mut result);
    stand_in.into_iter().for_each(|it| it.mark_tuning(&mut result));
    result.storage_budget_bytes = asked_bytes;
    (result.model_use, result.prompts) = (muster.model_use(), muster.prompts());
    result.elapsed_ms = milliseconds(started.elapsed());
    if let Some(state) = state {
        state.save(&mut result);
    }
    Ok(result)
}

/// DuckDB's joins and sorts use no index, so a workload there gets rewrites and settings alone.
fn for_engine<'o>(options: &'o TuneOptions, target: &Target) -> Result<Cow<'o, TuneOptions>> {
    let Err(refusal) = target.require_postgres("tuning with these kinds") else {
        return Ok(Cow::Borrowed(options));
    };
    let kinds = Vec::from_iter(
        options.kinds.iter().copied().filter(|it| [Kind::QueryRewrite, Kind::Settings].contains(it)),
    );
    match kinds.is_empty() && !options.kinds.is_empty() || options.kinds.contains(&Kind::DropIndex) {
        true => Err(refusal.with_hint("on DuckDB, give --kinds query_rewrite,settings")),
        false => Ok(Cow::Owned(options.clone().kinds(kinds))),
    }
}
