//! Measured recommendations as entries, and back as corrections of later estimates.

use std::collections::HashSet;

use afs_blackboard::{Blackboard, Entry, Filter};
use afs_core::{Engine, Optimization, Result, Statement, Trial};
use afs_recommend::{Experience, MeasuredRun};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use super::{entries, lessons};

const TAG: &str = "recommend";
/// Tables grow and workloads change, so an older measurement corrects nothing.
const KEPT: SignedDuration = SignedDuration::from_hours(30 * 24);
/// The field of `outcome.validation` that holds the [`Experience`].
const ESTIMATE: &str = "estimate";

/// One statement under a recommendation that was tried.
pub(crate) struct Recommended {
    pub statement: Statement,
    pub trial: Trial,
    pub experience: Experience,
}

pub(super) fn of_run(run: &MeasuredRun, tried: Vec<Recommended>, benchmark: &str) -> Vec<Entry> {
    let entry = |Recommended { statement, trial, mut experience }| {
        experience.database = Some(run.database.identity.clone());
        let mut one = Optimization::default();
        (one.command, one.run_id) = (TAG.to_owned(), run.run_id.clone());
        (one.started_at, one.database) = (Timestamp::now().to_string(), run.database.clone());
        (one.statement, one.proposals) = (statement, vec![trial]);
        let mut entry = entries::of_run(&one, benchmark, Some(&experience.query_id)).pop()?;
        entry.outcome.validation.insert(ESTIMATE.to_owned(), serde_json::json!(experience));
        entry.tags.push(TAG.to_owned());
        Some(entry)
    };
    tried.into_iter().filter_map(entry).collect()
}

/// The newest measurement of each change on each statement, the newest first.
pub(super) fn recall(board: &Blackboard, benchmark: Option<&str>) -> Result<Vec<Experience>> {
    let filter = Filter::new().engine(Engine::PostgreSql.name()).tag(TAG);
    let (found, mut seen) =
        (board.query(&benchmark.into_iter().fold(filter, Filter::benchmark))?, HashSet::new());
    let mut entries = lessons::newest(&found, lessons::RECENT_ENTRIES)?;
    let age =
        |entry: &Entry| Some(Timestamp::now().duration_since(entry.base.timestamp.as_ref()?.parse().ok()?));
    entries.retain(|entry| age(entry).is_some_and(|age| age < KEPT));
    let all = entries
        .iter()
        .filter_map(|entry| Experience::deserialize(entry.outcome.validation.get(ESTIMATE)?).ok());
    Ok(all
        .filter(|it| seen.insert((it.database.clone(), it.change_id.clone(), it.query_id.clone())))
        .collect())
}
