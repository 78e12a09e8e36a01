//! A decision in words.

use afs_core::{Contender, Kind, Suite, units};

use crate::decision::Entry;

/// Above this sample deviation of the suite's gains, in points, a change may not carry over to like queries.
const UNEVEN_DEVIATION: f64 = 20.0;
const EVEN_DEVIATION: f64 = 10.0;
const RUNNERS_UP: usize = 2;
const LISTED_LOSERS: usize = 8;

/// Takes the entries best first.
pub(crate) fn write(entries: &[Entry<'_>]) -> String {
    let Some(winner) = entries.iter().find(|entry| entry.standing.rank == Some(1)) else {
        return no_winner(entries);
    };
    let best = winner.contender;
    let mut lines = vec![format!(
        "{} wins with {:.1} points: it saves {:.1}% of the time ({} to {}).",
        title(best),
        winner.standing.weighted_total,
        best.improvement_pct(),
        units::time(best.before_ms),
        units::time(best.after_ms),
    )];
    let strengths = strengths(winner);
    if !strengths.is_empty() {
        lines.push(format!("Strengths: {}.", strengths.join("; ")));
    }
    let mut rivals: Vec<_> = entries
        .iter()
        .filter(|entry| entry.contender.id != best.id && entry.contender.failure.is_none())
        .collect();
    rivals.sort_by_key(|entry| (entry.standing.rank.is_none(), !entry.outpaced));
    lines.extend(rivals.iter().take(RUNNERS_UP).map(|rival| runner_up(winner, rival)));
    if entries.iter().any(|entry| entry.outpaced) {
        lines.push(
            "Proposals that a rival clearly beats by 2x (10x if it is a heavy change) and by 0.5 ms were set \
             aside before ranking; give weights to rank them all."
                .to_owned(),
        );
    }
    let failed: Vec<_> = entries.iter().filter(|entry| entry.contender.failure.is_some()).collect();
    if !failed.is_empty() {
        let ids: Vec<_> = failed.iter().map(|entry| entry.contender.id.as_str()).collect();
        let alone = if rivals.is_empty() { ", so it was the only one to be scored" } else { "" };
        lines.push(format!("Note: {} failed{alone}.", ids.join(", ")));
    }
    lines.extend(cautions(best));
    lines.join("\n")
}

fn no_winner(entries: &[Entry<'_>]) -> String {
    if entries.is_empty() {
        return "No winner: no proposal got as far as a measurement.".to_owned();
    }
    let mut lines = vec!["No winner: nothing that was tried helped enough.".to_owned()];
    lines.extend(entries.iter().take(LISTED_LOSERS).map(|entry| {
        format!("{}: {}.", title(entry.contender), entry.standing.set_aside.as_deref().unwrap_or_default())
    }));
    if entries.len() > LISTED_LOSERS {
        lines.push(format!("{} more did no better.", entries.len() - LISTED_LOSERS));
    }
    lines.join("\n")
}

fn title(contender: &Contender) -> String {
    let kinds: Vec<_> = contender.kinds.iter().map(|kind| kind.name().replace('_', " ")).collect();
    if kinds.is_empty() { contender.id.clone() } else { format!("{} ({})", contender.id, kinds.join(" + ")) }
}

fn strengths(winner: &Entry<'_>) -> Vec<String> {
    let (best, scores) = (winner.contender, &winner.standing.scores);
    let size = match best.storage_mb {
        Some(mb) if mb > 0.0 => format!("little storage ({})", units::size(mb * units::MB)),
        _ => "no extra storage".to_owned(),
    };
    let even = Suite::deviation_of(&best.suite_improvements).is_some_and(|points| points < EVEN_DEVIATION);
    [
        (best.improvement_pct() > 80.0, "a large gain"),
        (scores.storage > 90.0 && best.storage_mb.is_some(), size.as_str()),
        (scores.complexity > 80.0, "simple to run and to take back"),
        (even, "a like gain on each variation of the query"),
        (best.index_only, "the index alone answers a scan"),
        (best.kinds.contains(&Kind::MaterializedView), "the result is computed ahead of time"),
        (best.kinds.contains(&Kind::Partitioning), "only the partitions that matter are read"),
    ]
    .into_iter()
    .filter(|(holds, _)| *holds)
    .map(|(_, strength)| strength.to_owned())
    .collect()
}

fn runner_up(winner: &Entry<'_>, rival: &Entry<'_>) -> String {
    let (ours, theirs) = (winner.contender.improvement_pct(), rival.contender.improvement_pct());
    let gain = if theirs < 0.0 {
        "saves nothing".to_owned()
    } else if (ours - theirs).abs() < 0.05 {
        format!("saves the same {theirs:.1}%")
    } else {
        format!("saves {theirs:.1}%")
    };
    let behind = match (&rival.standing.set_aside, rival.standing.weighted_total) {
        (Some(reason), total) if rival.outpaced || total >= winner.standing.weighted_total => {
            format!("was set aside: {reason}")
        }
        _ => drawbacks(winner, rival),
    };
    format!(
        "Runner-up: {}, {:.1} points, {gain} and {behind}.",
        title(rival.contender),
        rival.standing.weighted_total
    )
}

fn drawbacks(winner: &Entry<'_>, rival: &Entry<'_>) -> String {
    let (ours, theirs) = (&winner.standing.scores, &rival.standing.scores);
    let larger = match (winner.contender.storage_mb, rival.contender.storage_mb) {
        (Some(small), Some(large)) => format!("needs {} more", units::size((large - small) * units::MB)),
        _ => "has an unknown size".to_owned(),
    };
    let drawbacks: Vec<_> = [
        (theirs.performance < ours.performance, "gains less"),
        (theirs.storage < ours.storage, larger.as_str()),
        (theirs.complexity < ours.complexity, "is more to look after"),
        (theirs.risk < ours.risk, "is riskier"),
    ]
    .into_iter()
    .filter_map(|(holds, drawback)| holds.then_some(drawback))
    .collect();
    if drawbacks.is_empty() { "lost the tie on size or order".to_owned() } else { drawbacks.join(", ") }
}

fn cautions(best: &Contender) -> Vec<String> {
    let mut cautions = Vec::new();
    let gains = &best.suite_improvements;
    if Suite::deviation_of(gains).is_some_and(|points| points > UNEVEN_DEVIATION) {
        let (least, most) = gains.iter().fold((f64::MAX, f64::MIN), |(lo, hi), &g| (lo.min(g), hi.max(g)));
        cautions.push(format!(
            "Note: the gain varied from {least:.0}% to {most:.0}% across variations of the query, so it may \
             not carry over to like queries."
        ));
    }
    if best.suite_failures > 0 {
        cautions.push(format!("Note: {} of the suite's queries failed.", best.suite_failures));
    }
    match best.storage_mb {
        None => cautions.push("Note: its size is unknown.".to_owned()),
        Some(_) if best.storage_estimated => {
            cautions.push("Note: its size is estimated, because it could not be measured.".to_owned());
        }
        Some(_) => {}
    }
    cautions
}
