//! Replaying the blackboard: which recorded wins are real, or survive an upgrade.

mod batch;
mod note;
mod options;
mod replayer;

use std::collections::HashMap;
use std::time::Instant;

use afs_bench::is_statements_fault;
use afs_blackboard::{Blackboard, Entry, Selection};
pub use afs_core::replay::{Attempt, Crossing, Found, Recorded, Replay, Summary};
use afs_core::{FORMAT_VERSION, Phase, Result, Trial};
use afs_verify::DataOutcome;
use serde_json::json;

use self::note::Note;
pub use self::options::ReplayOptions;
use self::replayer::{Query, Replayer};
use crate::memory::{off_thread, revision};
use crate::{StateDir, Target};

/// Measures and verifies the blackboard's attempts again, and supersedes each with what it finds.
///
/// It takes the attempts that are about the database's engine, and tries them on one fork; the source is only read.
/// Each new version is appended as soon as it is known, so dropping the future loses at most one attempt.
pub async fn replay(board: &Blackboard, target: &Target, options: &ReplayOptions) -> Result<Replay> {
    let (board, target, options) = (board.clone(), target.shared(), options.clone());
    crate::run_thread::run(async move { run_replay(&board, &target, &options).await }).await
}

async fn run_replay(board: &Blackboard, target: &Target, options: &ReplayOptions) -> Result<Replay> {
    let started = Instant::now();
    let mut result = Replay::default();
    (result.format_version, result.run_id) = (FORMAT_VERSION, StateDir::new_run_id());
    "blackboard replay".clone_into(&mut result.command);
    target.refuse_snapshot("blackboard replay")?;
    result.database = target.source()?.connect(&options.application).await?.database().clone();
    let filter =
        options.filter.clone().include_superseded(false).within_engine(result.database.engine.name())?;
    let searched = board.clone();
    let stored = off_thread(move || Ok(searched.query(&filter)?)).await?;
    result
        .warnings
        .extend(stored.problems().iter().map(|problem| format!("Skipped on the blackboard: {problem}")));

    let replayer = Replayer { target, options, bench: None, refusal: None };
    let mut run = Run { board, stored, replayer, result, done: 0 };
    for (original, positions) in run.plan()? {
        run.replay_all(&original, &positions)
            .await
            .map_err(|error| run.replayer.refusal.take().unwrap_or(error))?;
    }
    let Run { mut result, replayer, .. } = run;
    if let Some((bench, _)) = replayer.bench {
        result.warnings.extend(bench.fork().warnings.iter().cloned());
        if let Err(error) = bench.close().await {
            result
                .warnings
                .push(format!("A fork is left; `afs forks clean` removes it. {}", error.message()));
        }
    }
    result.summary = Summary::of(&result.attempts);
    result.elapsed_ms = afs_core::units::milliseconds(started.elapsed());
    Ok(result)
}

fn as_recorded(entry: &Entry) -> Attempt {
    let mut attempt = Attempt::default();
    (attempt.attempt_id, attempt.worker_id) = (entry.attempt_id(), entry.opt.worker_id);
    attempt.query_id = entry.id.clone().or(entry.base.query_id.clone());
    attempt.recorded.status = entry.outcome.status.as_ref().map(ToString::to_string);
    attempt.recorded.speedup = entry.outcome.speedup;
    attempt
}

/// What the attempts of one group set out to replace.
enum Original<'a> {
    One(Box<Query>),
    Several(Vec<&'a str>),
}

struct Run<'a> {
    board: &'a Blackboard,
    /// In the order of the result's attempts. Entries are read as they are needed, because each holds its SQL.
    stored: Selection,
    replayer: Replayer<'a>,
    result: Replay,
    done: usize,
}

impl Run<'_> {
    /// Lists every attempt in the result, and returns the positions of those to replay under their originals.
    fn plan(&mut self) -> Result<Vec<(String, Vec<usize>)>> {
        let mut groups = HashMap::<String, Vec<usize>>::new();
        for (position, entry) in self.stored.entries().enumerate() {
            let entry = entry?;
            let mut attempt = as_recorded(&entry);
            let earlier = Note::of(&entry, &self.result.database).filter(|_| self.replayer.options.resume);
            match (earlier, revision::draft(&entry), entry.base.original_sql) {
                (Some(note), ..) => {
                    (attempt.recorded, attempt.found, attempt.resumed) =
                        (note.recorded, Some(note.found), true);
                }
                (_, _, None) => attempt.skipped = Some("the entry does not hold its original".to_owned()),
                (_, None, _) => {
                    attempt.skipped = Some("the entry holds no rewrite, setup or settings in full".to_owned())
                }
                (_, _, Some(original)) => groups.entry(original).or_default().push(position),
            }
            self.done += usize::from(attempt.resumed || attempt.skipped.is_some());
            self.result.attempts.push(attempt);
        }
        let mut groups: Vec<_> = groups.into_iter().collect();
        // Writes go last: even rolled back, they slow the reads after them.
        let writes = |sql: &str| afs_sql::read_statement(sql).is_ok_and(|it| it.statement.kind.is_write());
        groups.sort_by_cached_key(|(original, positions)| (writes(original), positions[0]));
        Ok(groups)
    }

    /// Replays the attempts at one original, which is read and measured once for all of them.
    async fn replay_all(&mut self, original: &str, positions: &[usize]) -> Result<()> {
        let (target, options) = (self.replayer.target, self.replayer.options);
        let original = match batch::queries(original) {
            Some(queries) => Ok(Original::Several(queries)),
            None => match Query::read(original, target, options).await {
                Ok(query) => self.replayer.turn_to(&query).await.map(|()| Original::One(Box::new(query))),
                Err(error) => Err(error),
            },
        };
        for (&position, entry) in positions.iter().zip(self.stored.pick(positions.iter().copied()).entries())
        {
            let entry = entry?;
            self.done += 1;
            let tried = match &original {
                Err(error) => Err(error.clone().context("the original")),
                Ok(original) => {
                    let (id, all) = (entry.id.as_deref().unwrap_or_default(), self.stored.len());
                    options
                        .progress
                        .enter(Phase::Measuring)
                        .step(format!("Replaying attempt {} of {all}, at {id}", self.done));
                    let draft = revision::draft(&entry).unwrap_or_default();
                    match original {
                        Original::One(query) => self.replayer.try_again(query, &draft).await,
                        Original::Several(queries) => Box::pin(self.replayer.try_each(queries, &draft)).await,
                    }
                }
            };
            match tried {
                Ok((trial, data)) => self.supersede(position, &entry, trial, data).await?,
                Err(error) if is_statements_fault(&error) => {
                    self.result.attempts[position].skipped = Some(error.message().to_owned());
                }
                Err(error) if error.hint().is_some() => return Err(error),
                Err(error) => {
                    return Err(
                        error.with_hint("what was found so far is kept, and --resume goes on from there")
                    );
                }
            }
        }
        Ok(())
    }

    async fn supersede(
        &mut self,
        position: usize,
        entry: &Entry,
        trial: Trial,
        data: DataOutcome,
    ) -> Result<()> {
        let mut found = Found::default();
        (found.verdict, found.data) = (trial.verdict, data);
        let reason = |trial: &Trial| trial.verdict_reason.clone().or(trial.detail.clone());
        found.reason = reason(&trial);
        let trial = revision::masked(entry, trial);
        let masked_reason = reason(&trial);
        found.interval = trial.measurement.as_ref().and_then(|measured| measured.interval);
        let database = &self.result.database;
        let mut next = revision::next_version(entry, trial, &database.version);
        found.status = next.outcome.status.as_ref().map(ToString::to_string).unwrap_or_default();
        (found.speedup, found.speedup_type) = (next.outcome.speedup, next.outcome.speedup_type.clone());
        let attempt = &mut self.result.attempts[position];
        let mut note = Note {
            run_id: self.result.run_id.clone(),
            timestamp: jiff::Timestamp::now().to_string(),
            database: database.identity.clone(),
            server_version: database.version.clone(),
            recorded: attempt.recorded.clone(),
            found: found.clone(),
        };
        note.found.reason = masked_reason;
        next.outcome.validation.insert(Note::FIELD.to_owned(), json!(note));
        attempt.found = Some(found);
        let board = self.board.clone();
        off_thread(move || Ok(board.append(&next)?)).await
    }
}
