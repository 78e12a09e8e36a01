//! From entries to lessons.

use std::collections::HashSet;

use afs_blackboard::{Blackboard, Entry, Filter, Problem, Status};
use afs_core::{Engine, Lesson, Result};
use serde::Deserialize;

use super::entries::TrialRecord;

/// Older trials say less about today's data, and reading them all would slow each run more than the last.
const RECENT_ENTRIES: usize = 500;

/// One lesson for each distinct proposal, from its latest trial: winners first, the newest of them leading, then
/// whatever else helped, then the rest. Also the lines that could not be read.
pub(super) fn recall(
    board: &Blackboard,
    engine: Engine,
    benchmark: &str,
    fingerprint: &str,
) -> Result<(Vec<Lesson>, Vec<Problem>)> {
    let found =
        board.query(&Filter::new().engine(engine.name()).benchmark(benchmark).fingerprint(fingerprint))?;
    let mut recent = found.pick((0..found.len()).rev().take(RECENT_ENTRIES)).to_vec()?;
    // An import can put old trials after new ones.
    let started = |entry: &Entry| entry.base.timestamp.as_ref()?.parse::<jiff::Timestamp>().ok();
    recent.sort_by_cached_key(|entry| std::cmp::Reverse(started(entry)));

    let mut seen = HashSet::new();
    let mut is_first = |lesson: &Lesson| {
        seen.insert((lesson.draft.setup.clone(), lesson.draft.query.clone(), lesson.draft.settings.clone()))
    };
    let mut lessons: Vec<_> = recent.into_iter().filter_map(lesson).filter(&mut is_first).collect();
    let merit = |lesson: &Lesson| match (lesson.won, lesson.helped) {
        (true, _) => f64::INFINITY,
        (_, true) => lesson.speedup.unwrap_or(1.0),
        _ => 0.0,
    };
    lessons.sort_by(|a, b| merit(b).total_cmp(&merit(a)));
    Ok((lessons, found.problems().to_vec()))
}

/// An entry that another tool wrote teaches too, by its status.
pub(super) fn lesson(entry: Entry) -> Option<Lesson> {
    let trial = entry.outcome.validation.get("trial").and_then(|trial| TrialRecord::deserialize(trial).ok());
    if trial.as_ref().is_some_and(|trial| !trial.was_tried()) {
        return None;
    }
    let mut lesson = Lesson::default();
    lesson.speedup = entry.outcome.speedup;
    lesson.helped = entry.outcome.status.as_ref().is_some_and(Status::is_gain)
        && entry.outcome.rows_match() != Some(false);
    if let Some(trial) = trial {
        lesson.helped &= trial.helped;
        lesson.won = lesson.helped && trial.won;
    }
    lesson.draft = super::revision::draft(&entry)?;
    Some(lesson)
}
