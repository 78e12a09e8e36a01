//! From entries to lessons.

use std::collections::HashSet;

use afs_blackboard::{Blackboard, Entry, Filter, Problem, Selection, Status};
use afs_core::{Engine, Lesson, Result};
use serde::Deserialize;

use super::entries::TrialRecord;

/// Older trials say less about today's data, and reading them all would slow each run more than the last.
pub(super) const RECENT_ENTRIES: usize = 500;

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
    let recent = newest(&found, RECENT_ENTRIES)?;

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

pub(super) fn newest(found: &Selection, most: usize) -> Result<Vec<Entry>> {
    let mut recent = found.pick((0..found.len()).rev().take(most)).to_vec()?;
    // An import can put old trials after new ones.
    let started = |entry: &Entry| entry.base.timestamp.as_ref()?.parse::<jiff::Timestamp>().ok();
    recent.sort_by_cached_key(|entry| std::cmp::Reverse(started(entry)));
    Ok(recent)
}

/// What the blackboard has for a workload.
#[cfg(feature = "postgres")]
#[derive(Default)]
pub(crate) struct Recalled {
    /// What won last for each statement, the newest first.
    pub advice: Vec<Advised>,
    /// Earlier rewrites, by the id of the statement that they now fit.
    pub rewrites: std::collections::HashMap<String, Vec<Lesson>>,
}

/// What won for a statement in an earlier run.
#[cfg(feature = "postgres")]
pub(crate) struct Advised {
    /// The statement's id today.
    pub id: String,
    pub run_id: String,
    /// Its rewrite has today's literals.
    pub draft: afs_core::Draft,
}

/// The winners of each statement's latest run that had any.
#[cfg(feature = "postgres")]
pub(super) fn recall_advice(
    board: &Blackboard,
    engine: Engine,
    benchmark: &str,
    statements: &[(String, String)],
) -> Result<Vec<Advised>> {
    use std::collections::HashMap;
    /// A run has up to two for each statement.
    const WINNERS_FOR_EACH: usize = 8;

    let mut by_form: HashMap<_, Vec<_>> = HashMap::new();
    statements.iter().for_each(|it| by_form.entry(afs_sql::fingerprint(&it.1)).or_default().push(it));
    let found = board.query(&Filter::new().engine(engine.name()).benchmark(benchmark).tag("winner"))?;
    let (mut latest, mut all) = (HashMap::new(), Vec::new());
    for entry in newest(&found, RECENT_ENTRIES.max(WINNERS_FOR_EACH * statements.len()))? {
        let alike =
            entry.base.fingerprint.as_ref().and_then(|form| by_form.get(form)).map_or(&[][..], Vec::as_slice);
        let (Some(draft), Some(run_id)) = (super::revision::draft(&entry), &entry.provenance.run_id) else {
            continue;
        };
        // Statements of one form keep their own advice, where they have kept their names.
        let own = alike
            .iter()
            .position(|(id, _)| Some(id) == entry.id.as_ref())
            .map_or(alike, |at| &alike[at..=at]);
        for (id, sql) in
            own.iter().filter(|(id, _)| latest.entry(id).or_insert_with(|| run_id.clone()) == run_id)
        {
            let mut draft = draft.clone();
            if let Some(query) = &draft.query {
                let original = entry.base.original_sql.as_deref().unwrap_or_default();
                let Some(query) = afs_sql::parameters::carry_over(original, query, sql) else { continue };
                draft.query = Some(query);
            }
            all.push(Advised { id: id.clone(), run_id: run_id.clone(), draft });
        }
    }
    Ok(all)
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
