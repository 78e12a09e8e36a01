//! Tuning a workload: the set of changes that helps most within a storage budget, and slows nothing.

mod afresh;
mod baseline;
mod check;
mod decide;
mod explore;
mod lab;
mod options;
mod outline;
mod pace;
mod report;
mod safer;
mod sampling;
mod search;
mod singles;
mod statistics;
mod stock;
mod subject;
mod survey;
mod writes;

use std::collections::BTreeSet;
use std::time::Instant;

use afs_bench::Shelf;
pub use afs_core::{
    AdvisedChange, Needless, NeedlessIndex, SearchEffort, StatementStatus, StoragePoint, TunedStatement,
    WritePrice,
};
use afs_core::{Error, FORMAT_VERSION, ForkRequest, Kind, Objective, Result, Tuning};

use self::lab::{Lab, Set};
pub use self::options::{TuneOptions, Workload};
use self::survey::Survey;
use crate::empty_tables::empty_tables;
use crate::forks::left_behind;
use crate::{StateDir, Target};

/// The shares of the time budget for statistics, for single statements, for what is done after them, and for
/// deleting the fork.
const STATISTICS: f64 = 0.04;
const SINGLES: f64 = 0.22;
const RECHECK: f64 = 0.06;
const CLOSING: f64 = 0.03;

/// Finds what is slow in a workload, and the changes that help it most, by measuring on a fork.
///
/// The source is only read. Dropping the future cancels the running statement and deletes the fork;
/// [`TuneOptions::stop`] ends the search with its best set so far.
pub async fn tune(workload: &Workload, target: &Target, options: &TuneOptions) -> Result<Tuning> {
    target.require_postgres("tune")?;
    let started = Instant::now();
    let mut result = Tuning::default();
    (result.format_version, result.command) = (FORMAT_VERSION, "tune".to_owned());
    (result.run_id, result.started_at) = (StateDir::new_run_id(), jiff::Timestamp::now().to_string());
    let survey = Survey::take(&*target.source()?, workload, options).await?;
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
    let is_counted = survey.admitted.iter().any(|admitted| admitted.entry.counted);
    result.objective =
        options.objective.unwrap_or(if is_counted { Objective::TotalTime } else { Objective::GeometricMean });
    (result.database, result.storage_budget_bytes) = (survey.database.clone(), options.storage_budget);
    (result.statements, result.ignored) = (survey.skipped.clone(), survey.ignored.clone());
    result.warnings.clone_from(&survey.warnings);
    if options.kinds.iter().any(|kind| kind.is_heavy()) {
        result.warnings.push(
            "Heavy kinds are not tried for a workload: use `afs optimize` on one statement.".to_owned(),
        );
    }
    let mut with_statistics = options.kinds.contains(&Kind::Statistics);
    while !survey.admitted.is_empty() {
        let mut lab = Lab::open(&survey, target, options, result.objective, started).await?;
        let is_sound = lab.run(with_statistics).await?;
        if is_sound {
            result.fork = Some(lab.shelf.fork().clone());
            lab.report(&mut result);
            if !result.has_advice() {
                result.inconclusive = lab.open_questions().await?;
            }
        }
        let is_only_fork = lab.shelf.fork().method == "existing";
        result.warnings.extend(lab.close().await);
        if is_sound {
            break;
        } else if is_only_fork {
            return Err(Error::refused(
                "new statistics slowed a statement, and stay on the fork that was given",
            )
            .with_hint("make that fork again, and leave `statistics` out of --kinds"));
        }
        with_statistics = false;
        result
            .warnings
            .push("New statistics slowed a statement, so the run began again without any.".to_owned());
    }
    if !result.has_advice() {
        result.inconclusive.extend(report::unmeasured(&result.statements));
        result.warnings.extend(result.inconclusive.clone());
    }
    result.elapsed_ms = started.elapsed().as_secs_f64() * 1000.0;
    if let Some(state) = &options.state {
        state.save(&mut result);
    }
    Ok(result)
}

impl<'a> Lab<'a> {
    async fn open(
        survey: &'a Survey,
        target: &Target,
        options: &'a TuneOptions,
        objective: Objective,
        started: Instant,
    ) -> Result<Self> {
        let mut request = ForkRequest::default();
        let tables: BTreeSet<_> =
            survey.admitted.iter().flat_map(|admitted| admitted.reach.tables.clone()).collect();
        request.tables = survey
            .admitted
            .iter()
            .all(|admitted| admitted.reach.complete)
            .then(|| tables.into_iter().collect());
        request.application.role =
            survey.admitted.iter().find_map(|admitted| admitted.entry.application.role.clone());
        request.calls = survey.admitted.iter().map(|admitted| admitted.call.clone()).collect();
        request.progress = options.progress.clone();
        let shelf = Shelf::open(&*target.forks()?, &request).await?;
        // A slow fork takes at most a third of the budget with it.
        let started = started.max(Instant::now().checked_sub(options.time_budget / 3).unwrap_or(started));
        Ok(Self {
            warnings: shelf.fork().warnings.clone(),
            shelf,
            pace: pace::Pace::new()?,
            survey,
            options,
            objective,
            deadline: started + options.time_budget.mul_f64(1.0 - CLOSING),
            subjects: Vec::new(),
            skipped: Vec::new(),
            candidates: Vec::new(),
            statistics: Vec::new(),
            chosen: Set::new(),
            pinned: Set::new(),
            effort: SearchEffort::default(),
            lost: BTreeSet::new(),
        })
    }

    /// Returns false where the fork was spoiled.
    async fn run(&mut self, with_statistics: bool) -> Result<bool> {
        let (kinds, budget) = (&self.options.kinds, self.options.time_budget);
        self.take_baselines().await?;
        if with_statistics && !self.try_statistics(Instant::now() + budget.mul_f64(STATISTICS)).await? {
            return Ok(false);
        }
        let has_singles = kinds.contains(&Kind::QueryRewrite) || kinds.contains(&Kind::Settings);
        let left = self.deadline.saturating_duration_since(Instant::now());
        let until = self.deadline - left.mul_f64(if has_singles { SINGLES } else { 0.0 });
        let searches = kinds.iter().any(|kind| kind.is_index()) && !self.subjects.is_empty();
        self.effort.ended = if searches { self.search(until).await? } else { "converged" }.to_owned();
        self.check(!has_singles, until).await?;
        if has_singles {
            self.try_singles(self.deadline - left.mul_f64(RECHECK)).await?;
            loop {
                self.check(true, self.deadline).await?;
                let checked = self.advised();
                self.recheck_tweaks().await?;
                if self.advised() == checked {
                    break;
                }
            }
        }
        self.prolong_baselines().await?;
        if self.options.stop.is_requested() {
            "stopped".clone_into(&mut self.effort.ended);
        }
        Ok(true)
    }

    /// Why a run with no advice has not shown that there is none to give.
    async fn open_questions(&mut self) -> Result<Vec<String>> {
        let statements: Vec<_> =
            self.subjects.iter().map(|subject| (&subject.evidence, &subject.reach)).collect();
        let empty = empty_tables(self.shelf.release().await?, &statements).await?;
        Ok(empty.into_iter().chain(self.lost.iter().cloned()).collect())
    }

    /// Deletes the fork, or returns a warning.
    async fn close(self) -> Option<String> {
        self.options.progress.step("Deleting the fork");
        self.shelf.close().await.err().map(|error| left_behind(&error))
    }
}
