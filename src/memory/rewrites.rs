//! Rewrites that gained before, whoever recorded them, fitted to today's statements.

use std::collections::HashSet;

use afs_blackboard::{Blackboard, Entry, Filter, Selection, Status};
use afs_core::{Engine, Lesson, Result, Verdict, units};

use super::lessons::{RECENT_ENTRIES, lesson};
use super::revision::record;

/// The same structure on other tables is just above this.
const LEAST_LIKENESS: f64 = 0.4;
/// Each takes a trial from the rules' ideas: so many of the statement's own, and so many from like statements.
const MOST: (usize, usize) = (12, 4);

/// The lessons for each statement, the likeliest first. They come from all of an engine's benchmarks.
pub(super) fn recall(
    board: &Blackboard,
    engine: Engine,
    benchmark: &str,
    statements: &[&str],
) -> Result<Vec<Vec<Lesson>>> {
    let filter =
        [Status::Win, Status::Improved, Status::Fail].into_iter().fold(Filter::new(), Filter::status);
    let found = board.like_each(statements, &filter.engine(engine.name()))?;
    statements.iter().zip(&found).map(|(sql, found)| fitted(sql, found, benchmark)).collect()
}

fn fitted(sql: &str, found: &Selection, benchmark: &str) -> Result<Vec<Lesson>> {
    let likeness = found.likeness().unwrap_or_default().iter().take_while(|it| **it >= LEAST_LIKENESS);
    let (mut lessons, mut wrong) = (Vec::new(), HashSet::new());
    for (&likeness, entry) in likeness.zip(found.entries()).take(RECENT_ENTRIES) {
        let entry = entry?;
        let is_own = likeness == 1.0 && entry.base.benchmark.as_deref() == Some(benchmark);
        if entry.speedup().is_none() {
            wrong.extend(entry.opt.optimized_sql.as_deref().filter(|_| is_own).map(afs_sql::fingerprint));
        } else if likeness == 1.0 || lessons.len() < MOST.0 + MOST.1 {
            lessons
                .extend(adapted(entry, sql, likeness, is_own).into_iter().map(|lesson| (likeness, lesson)));
        }
    }
    let mut seen = HashSet::new();
    lessons.retain(|(_, Lesson { draft, .. })| {
        let form = draft.query.as_deref().map(afs_sql::fingerprint).unwrap_or_default();
        !wrong.contains(&form) && seen.insert((form, draft.setup.clone(), draft.settings.clone()))
    });
    let (own, alike): (Vec<_>, Vec<_>) = lessons.into_iter().partition(|(likeness, _)| *likeness == 1.0);
    Ok(own.into_iter().take(MOST.0).chain(alike.into_iter().take(MOST.1)).map(|(_, lesson)| lesson).collect())
}

/// `is_own` where it was this statement on this database, for which alone a setup holds.
fn adapted(entry: Entry, sql: &str, likeness: f64, is_own: bool) -> Vec<Lesson> {
    let (trial, original) = (record(&entry), entry.base.original_sql.clone().unwrap_or_default());
    // The rules write what they have proven again, and with its proof. What AFS never verified may be wrong.
    let is_worth_it = trial.status.is_none() || trial.verdict == Some(Verdict::Tested);
    let fits = |it: &Lesson| it.helped && is_worth_it && (it.draft.setup.is_empty() || is_own && it.won);
    let Some(mut earlier) = lesson(entry).filter(fits) else { return Vec::new() };
    let (speedup, rewrite) = (earlier.speedup.unwrap_or(1.0), earlier.draft.query.take().unwrap_or_default());
    let whose = if likeness == 1.0 { "this statement" } else { "a like statement" };
    earlier.draft.reason = format!("The blackboard has it as {} faster for {whose}.", units::times(speedup));
    earlier.draft.promise = likeness * (1.0 - speedup.recip());
    (earlier.adapted, earlier.won) = (true, earlier.won && is_own);
    let with_text = |query| {
        let mut lesson = earlier.clone();
        lesson.draft.query = Some(query);
        lesson
    };
    let Some((original, rewrite)) = nearest_pair(&original, &rewrite, sql) else { return Vec::new() };
    afs_sql::adapt(original, rewrite, sql).into_iter().map(with_text).collect()
}

/// Where an original holds several statements, the one most like `sql`, and the rewrite's in the same place.
fn nearest_pair<'a>(original: &'a str, rewrite: &'a str, sql: &str) -> Option<(&'a str, &'a str)> {
    let (originals, rewrites) = (afs_sql::split(original).ok()?, afs_sql::split(rewrite).ok()?);
    if let [only] = originals[..] {
        // The gate takes a `SET` before a rewrite.
        return (!rewrites.is_empty()).then_some((only, rewrite));
    }
    (originals.len() == rewrites.len()).then_some(())?;
    let likeness = |pair: &(&str, &str)| afs_sql::Shape::of(pair.0).likeness(&afs_sql::Shape::of(sql));
    originals.into_iter().zip(rewrites).max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}
