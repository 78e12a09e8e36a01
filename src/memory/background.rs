//! From entries to what a language model is shown: the engine's profile, and the most like wins and failures.

use std::collections::BTreeSet;

use afs_blackboard::{Blackboard, Entry, Filter, Profile, Status};
use afs_core::{Background, Engine, Example, Result, units};

use super::lessons::lesson;
use super::rewrites::MOST_READ;

const EXAMPLES_OF_EACH_SORT: usize = 2;
const PROFILE_LINES_OF_EACH_SORT: usize = 6;
/// A longer example would crowd out the statement itself.
const LONGEST_EXAMPLE: usize = 8000;

pub(super) fn gather(board: &Blackboard, engine: Engine, sql: &str) -> Result<Background> {
    let mut background = Background::default();
    let profile = board.profile(engine.name())?;
    if profile.derived_from == 0 {
        return Ok(background);
    }
    background.profile = sentences(&profile);
    background.profile_version = Some(profile.version);

    let filter = [Status::Win, Status::Improved, Status::Regression, Status::Fail]
        .into_iter()
        .fold(Filter::new(), Filter::status);
    let found = board.like(sql, &filter.engine(engine.name()).limit(MOST_READ))?.to_vec()?;
    let candidates = Vec::from_iter(found.into_iter().filter_map(|entry| example(entry.masked())));
    for sort in [true, false] {
        let mut seen = BTreeSet::new();
        let of_sort = candidates.iter().filter(|(helped, _)| *helped == sort).map(|(_, example)| example);
        let distinct =
            of_sort.filter(|it| seen.insert((&it.draft.setup, &it.draft.query, &it.draft.settings)));
        background.examples.extend(distinct.take(EXAMPLES_OF_EACH_SORT).cloned());
    }
    Ok(background)
}

/// A win or a failure. What made no difference teaches little, and what was refused is not to be repeated.
fn example(entry: Entry) -> Option<(bool, Example)> {
    let status =
        entry.outcome.status.clone().filter(|status| !matches!(status, Status::Neutral | Status::Error))?;
    let mut example = Example::default();
    example.id = entry.attempt_id()?;
    example.original = entry.base.original_sql.clone()?;
    let lesson = lesson(entry)?;
    example.outcome = match lesson.speedup {
        _ if status == Status::Fail => "it changed the answer".to_owned(),
        Some(speedup) if lesson.helped || !status.is_gain() => {
            format!("{status} at {}", units::times(speedup))
        }
        _ => return None,
    };
    let texts = lesson.draft.setup.iter().chain(&lesson.draft.query).chain([&example.original]);
    let length: usize = texts.map(String::len).sum();
    example.draft = lesson.draft;
    (length <= LONGEST_EXAMPLE).then_some((lesson.helped, example))
}

fn sentences(profile: &Profile) -> Vec<String> {
    let mut gaps: Vec<_> = profile.gaps.iter().filter(|(_, gap)| !gap.wins.is_empty()).collect();
    gaps.sort_by_key(|(_, gap)| std::cmp::Reverse(gap.wins.len()));
    // By name and count alone: a gap's own words can quote a proposal, and so a partition's bounds.
    let gaps = gaps.into_iter().take(PROFILE_LINES_OF_EACH_SORT).map(|(name, gap)| {
        format!(
            "The planner leaves room for {name}: {} wins, {} regressions.",
            gap.wins.len(),
            gap.failures.len()
        )
    });
    let strengths = profile.strengths.iter().take(PROFILE_LINES_OF_EACH_SORT).map(|(name, strength)| {
        format!("It does well by itself at {name}. {}", strength.field_note.as_deref().unwrap_or_default())
    });
    gaps.chain(strengths).collect()
}
