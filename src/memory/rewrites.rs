//! Rewrites that gained before, whoever recorded them, fitted to today's statements.

use std::collections::HashSet;

use afs_blackboard::{Blackboard, Entry, Filter, Selection, Status};
use afs_core::{Draft, Engine, Lesson, Result, Verdict, units};

use super::lessons::lesson;
use super::revision::record;

/// The same structure on other tables is just above this.
const LEAST_LIKENESS: f64 = 0.4;
/// Each takes a trial from the rules' ideas: so many of the statement's own, and so many from like statements.
const MOST: [usize; 2] = [12, 4];
/// Reading more would slow each run more than the last. Most are the same few rewrites, run after run.
pub(super) const MOST_READ: usize = 5000;
/// Fitting a long one takes some milliseconds, and may come to nothing.
const MOST_FITTED: usize = 48;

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
    let idea = |form: String, draft: &Draft| (form, draft.setup.clone(), draft.settings.clone());
    let (mut gains, mut distinct, mut wrong) = (Vec::new(), HashSet::new(), HashSet::new());
    for (&likeness, entry) in likeness.zip(found.entries()).take(MOST_READ) {
        let entry = entry?;
        let Some(form) = entry.opt.optimized_sql.as_deref().map(afs_sql::fingerprint) else { continue };
        let is_own = likeness == 1.0 && entry.base.benchmark.as_deref() == Some(benchmark);
        let original = entry.base.original_sql.clone().unwrap_or_default();
        if entry.speedup().is_none() {
            wrong.extend(is_own.then_some(form));
        } else if let Some(earlier) = worth_repeating(entry, likeness, is_own)
            && gains.len() < MOST_FITTED
            && distinct.insert(idea(form, &earlier.draft))
        {
            gains.push((usize::from(likeness < 1.0), original, earlier));
        }
    }
    let (mut seen, mut lessons) = (HashSet::new(), [Vec::new(), Vec::new()]);
    for (sort, original, earlier) in gains {
        let pair = nearest_pair(&original, earlier.draft.query.as_deref().unwrap_or_default(), sql);
        for query in pair.into_iter().flat_map(|(original, rewrite)| afs_sql::adapt(original, rewrite, sql)) {
            let (form, mut lesson) = (afs_sql::fingerprint(&query), earlier.clone());
            lesson.draft.query = Some(query);
            if lessons[sort].len() < MOST[sort]
                && !wrong.contains(&form)
                && seen.insert(idea(form, &lesson.draft))
            {
                lessons[sort].push(lesson);
            }
        }
    }
    Ok(lessons.concat())
}

/// `is_own` where it was this statement on this database, for which alone a setup holds.
fn worth_repeating(entry: Entry, likeness: f64, is_own: bool) -> Option<Lesson> {
    let trial = record(&entry);
    // The rules write what they have proven again, and with its proof. What AFS never verified may be wrong.
    let is_worth_it = trial.status.is_none() || trial.verdict == Some(Verdict::Tested);
    let fits = |it: &Lesson| it.helped && is_worth_it && (it.draft.setup.is_empty() || is_own && it.won);
    let mut earlier = lesson(entry).filter(fits)?;
    let speedup = earlier.speedup?;
    let whose = if likeness == 1.0 { "this statement" } else { "a like statement" };
    earlier.draft.reason = format!("The blackboard has it as {} faster for {whose}.", units::times(speedup));
    earlier.draft.promise = likeness * (1.0 - speedup.recip());
    (earlier.adapted, earlier.won) = (true, earlier.won && is_own);
    Some(earlier)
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
