//! The loop: every run's trials go on the blackboard, and come back as lessons for the next like statement.

mod background;
mod entries;
#[cfg(feature = "postgres")]
mod findings;
mod lessons;
#[cfg(feature = "postgres")]
mod recommendations;
pub(crate) mod revision;
mod rewrites;
mod semantics;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use afs_blackboard::{Blackboard, Entry, benchmark_for_database};
use afs_core::{Background, DatabaseInfo, Error, Lesson, Optimization, Result, Statement};

#[cfg(feature = "postgres")]
pub(crate) use self::lessons::{Advised, Recalled};
#[cfg(feature = "postgres")]
pub(crate) use self::recommendations::Recommended;
use crate::StateDir;

/// Where a run reads its lessons and records its trials. Entries hold the SQL with its literals.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Memory {
    off: bool,
    folder: Option<PathBuf>,
    benchmark: Option<String>,
    query_name: Option<String>,
}

impl Memory {
    /// Reads nothing and writes nothing.
    pub fn off() -> Self {
        Self { off: true, ..Self::default() }
    }

    /// Uses the blackboard in this folder, not the one in the state folder.
    pub fn folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.folder = Some(folder.into());
        self
    }

    /// Files the trials under this benchmark, not under the database's name.
    pub fn benchmark(mut self, name: impl Into<String>) -> Self {
        self.benchmark = Some(name.into());
        self
    }

    /// Gives the entries this `id`, not the statement's fingerprint. Lessons go by the fingerprint all the same.
    pub fn query_name(mut self, name: impl Into<String>) -> Self {
        self.query_name = Some(name.into()).filter(|name| !name.is_empty());
        self
    }

    /// Refuses a benchmark's name that cannot be used, before any time is spent on trials.
    pub(crate) fn check(&self) -> Result<()> {
        Ok(self.benchmark.as_deref().map_or(Ok(()), afs_blackboard::check_benchmark)?)
    }

    /// What earlier runs learned on like statements, winners first. A blackboard that cannot be read costs only
    /// its lessons, and says so in `warnings`.
    pub(crate) async fn recall(
        &self,
        state: Option<&StateDir>,
        database: &DatabaseInfo,
        statement: &Statement,
        warnings: &mut Vec<String>,
    ) -> Vec<Lesson> {
        let Some((board, benchmark)) = self.existing(state, database) else { return Vec::new() };
        let (engine, sql) = (database.engine, statement.sql.clone());
        let recall = move || {
            let (mut lessons, problems) =
                lessons::recall(&board, engine, &benchmark, &afs_sql::fingerprint(&sql))?;
            lessons.extend(rewrites::recall(&board, engine, &benchmark, &[&sql])?.concat());
            Ok((lessons, problems))
        };
        match off_thread(recall).await {
            Ok((lessons, problems)) => {
                warnings.extend(problems.first().map(|first| {
                    format!(
                        "Skipped on the blackboard: {first}. `afs blackboard check` lists every such line."
                    )
                }));
                lessons
            }
            Err(error) => {
                warnings.push(format!("The blackboard's lessons were not used: {error}"));
                Vec::new()
            }
        }
    }

    /// The same for a workload's statements, which are given by id and text.
    #[cfg(feature = "postgres")]
    pub(crate) async fn recall_advice(
        &self,
        state: Option<&StateDir>,
        database: &DatabaseInfo,
        statements: Vec<(String, String)>,
        warnings: &mut Vec<String>,
    ) -> Recalled {
        let Some((board, benchmark)) = self.existing(state, database) else { return Recalled::default() };
        let engine = database.engine;
        let recall = move || {
            let texts = Vec::from_iter(statements.iter().map(|(_, sql)| sql.as_str()));
            let rewrites = rewrites::recall(&board, engine, &benchmark, &texts)?;
            Ok(Recalled {
                advice: lessons::recall_advice(&board, engine, &benchmark, &statements)?,
                rewrites: statements.into_iter().map(|(id, _)| id).zip(rewrites).collect(),
            })
        };
        off_thread(recall).await.unwrap_or_else(|error| {
            warnings.push(format!("The blackboard's lessons were not used: {error}"));
            Recalled::default()
        })
    }

    /// What a language model is shown of the blackboard.
    pub(crate) async fn background(
        &self,
        state: Option<&StateDir>,
        database: &DatabaseInfo,
        statement: &Statement,
        warnings: &mut Vec<String>,
    ) -> Background {
        let Some((board, _)) = self.existing(state, database) else { return Background::default() };
        let (engine, sql) = (database.engine, statement.sql.clone());
        off_thread(move || background::gather(&board, engine, &sql)).await.unwrap_or_else(|error| {
            warnings.push(format!("The models were shown nothing of the blackboard: {error}"));
            Background::default()
        })
    }

    /// Records every trial. If that fails the result still stands, with a warning.
    pub(crate) async fn record(&self, state: Option<&StateDir>, result: &mut Optimization) {
        // Without a fork nothing was measured, and estimates would pass for experience.
        if result.fork.is_some() {
            let entries = |benchmark: &str| entries::of_run(result, benchmark, self.query_name.as_deref());
            let failure = self.append(state, &result.database, entries).await;
            result.warnings.extend(failure);
        }
    }

    /// The same for a workload's statements, each with its id.
    #[cfg(feature = "postgres")]
    pub(crate) async fn record_tuning(
        &self,
        state: Option<&StateDir>,
        runs: &[(String, Optimization)],
        result: &mut afs_core::Tuning,
    ) {
        let entries = |benchmark: &str| {
            runs.iter().flat_map(|(id, run)| entries::of_run(run, benchmark, Some(id))).collect()
        };
        let failure = self.append(state, &result.database, entries).await;
        result.warnings.extend(failure);
    }

    /// The same for each statement that a check found to change.
    #[cfg(feature = "postgres")]
    pub(crate) async fn record_check(&self, state: Option<&StateDir>, result: &mut afs_core::check::Check) {
        let failure =
            self.append(state, &result.database, |benchmark| findings::of_check(result, benchmark)).await;
        result.warnings.extend(failure);
    }

    /// The same for each statement that a recommendation was tried for. Returns the warning for a failure.
    #[cfg(feature = "postgres")]
    pub(crate) async fn record_recommendations(
        &self,
        state: Option<&StateDir>,
        run: &afs_recommend::MeasuredRun,
        tried: Vec<Recommended>,
    ) -> Option<String> {
        self.append(state, &run.database, |benchmark| recommendations::of_run(run, tried, benchmark)).await
    }

    /// What measuring recommendations has shown, for `recommend::Options::experience`. It comes from every benchmark,
    /// unless one was named. This call blocks.
    #[cfg(feature = "postgres")]
    pub fn experience(&self, state: &StateDir) -> Result<Vec<afs_recommend::Experience>> {
        let board = self.existing(Some(state), &DatabaseInfo::default());
        board.map_or(Ok(Vec::new()), |(board, _)| recommendations::recall(&board, self.benchmark.as_deref()))
    }

    /// `entries` is given the benchmark's name. Returns the warning for a failure.
    async fn append(
        &self,
        state: Option<&StateDir>,
        database: &DatabaseInfo,
        entries: impl FnOnce(&str) -> Vec<Entry>,
    ) -> Option<String> {
        let (board, benchmark) = self.place(state, database)?;
        let entries = entries(&benchmark);
        let state = state.filter(|_| self.folder.is_none()).cloned();
        let append = move || {
            state.map(|state| state.folder("blackboard")).transpose()?;
            Ok(board.append_all(&entries)?)
        };
        off_thread(append)
            .await
            .err()
            .map(|error| format!("The trials were not recorded on the blackboard: {error}"))
    }

    /// A first run has nothing to learn from.
    fn existing(&self, state: Option<&StateDir>, database: &DatabaseInfo) -> Option<(Blackboard, String)> {
        self.place(state, database).filter(|(board, _)| board.folder().try_exists().unwrap_or(true))
    }

    fn place(&self, state: Option<&StateDir>, database: &DatabaseInfo) -> Option<(Blackboard, String)> {
        let folder = self.folder.clone().or_else(|| Some(state?.path().join("blackboard")))?;
        let benchmark = self.benchmark.clone().unwrap_or_else(|| benchmark_for_database(&database.name));
        (!self.off).then(|| (Blackboard::new(folder), benchmark))
    }
}

pub(crate) async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|cause| Error::io("use the blackboard", cause))?
}
