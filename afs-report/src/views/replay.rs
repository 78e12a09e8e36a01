//! The result of `blackboard replay`.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use afs_core::replay::{Attempt, Crossing, Found, Replay};
use afs_core::{Verdict, units};

use super::{database, joined, number};
use crate::layout::shortened;
use crate::mask::Mask;
use crate::page::{Block, Page, Tone};

const ATTEMPTS_SHOWN: usize = 500;
/// The lost gains, and the reasons for skipping, that a terminal lists.
const LISTED: usize = 20;
const REASON_CHARS: usize = 90;
/// Statuses and verdicts, from the best to the worst.
const ORDER: &str = "WIN IMPROVED NEUTRAL REGRESSION FAIL ERROR proven tested inconclusive different";

pub(crate) fn page(result: &Replay, mask: &Mask) -> Page {
    let summary = &result.summary;
    let (held, recorded) = (summary.gains_that_held, summary.recorded_gains);
    let (tone, verdict) = if recorded == 0 {
        (Tone::Neutral, "No recorded gain was replayed".to_owned())
    } else {
        let tone = if held == recorded { Tone::Good } else { Tone::Doubtful };
        (tone, format!("{held} of {recorded} recorded gains held"))
    };
    let subject = database(&result.database);
    let mut page = Page { command: "blackboard replay", subject, tone, verdict, ..Page::default() };
    let resumed =
        if summary.resumed > 0 { format!(", {} of them earlier", summary.resumed) } else { String::new() };
    page.lead = match result.attempts.len() {
        0 => format!("No attempt about {} matches.", result.database.engine.name()),
        all => format!("Replayed {} of {all} attempts on a fork{resumed}.", summary.replayed),
    };
    page.warnings = result.warnings.iter().map(|warning| mask.prose(warning)).collect();
    if recorded > 0 {
        let verified = format!("{} of {held}", summary.gains_verified);
        page.figure("Same answer", verified, "proven or tested, of the gains that held");
    }
    if let Some((then, now)) = summary.recorded_speedup.zip(summary.measured_speedup) {
        let means = format!("{} → {}", units::times(then), units::times(now));
        page.figure("Mean speedup", means, "as recorded, and as measured");
    }
    page.section(
        "As recorded, and now",
        [
            Block::titled("By status", [crossing(&summary.statuses)]),
            Block::titled("By verdict", [crossing(&summary.verdicts)]),
        ],
    );
    page.section(
        "Gains that did not hold, the largest first",
        [lost_gains(&result.attempts, mask).brief(LISTED)],
    );
    page.section("Skipped", [skipped(&result.attempts, mask).brief(LISTED)]);
    let shown = result.attempts.len().min(ATTEMPTS_SHOWN);
    let rows = result.attempts[..shown].iter().map(|attempt| row(attempt, mask));
    let table = Block::table(&["Query", "Recorded", "Measured now"], rows);
    page.section("Attempts", [Block::folded(format!("{shown} of {}", result.attempts.len()), [table])]);
    page.footer.push(format!("Replay {} took {}.", result.run_id, units::time(result.elapsed_ms)));
    page
}

fn in_order<'a>(names: impl Iterator<Item = &'a String>) -> Vec<&'a str> {
    let place = |name: &str| ORDER.split(' ').position(|known| known == name).unwrap_or(usize::MAX);
    let sorted: BTreeSet<_> = names.map(|name| (place(name), name.as_str())).collect();
    sorted.into_iter().map(|(_, name)| name).collect()
}

fn crossing(counts: &Crossing) -> Block {
    let columns = in_order(counts.values().flat_map(BTreeMap::keys));
    let row = |recorded: &str| -> Vec<String> {
        let cells = columns.iter().map(|column| number(*counts[recorded].get(*column).unwrap_or(&0) as f64));
        std::iter::once(recorded.to_owned()).chain(cells).collect()
    };
    Block::table(&[&["Recorded"], &columns[..]].concat(), in_order(counts.keys()).into_iter().map(row))
}

fn lost_gains(attempts: &[Attempt], mask: &Mask) -> Block {
    let lost = attempts.iter().filter(|attempt| attempt.was_gain() && !attempt.is_gain());
    let mut lost: Vec<_> = lost.filter_map(|attempt| Some((attempt, attempt.found.as_ref()?))).collect();
    let claim = |attempt: &Attempt| attempt.recorded.speedup.unwrap_or(0.0);
    lost.sort_by(|(a, _), (b, _)| claim(b).total_cmp(&claim(a)));
    let rows = lost.into_iter().map(|(attempt, found)| {
        let is_wrong = found.verdict.is_none_or(|verdict| verdict == Verdict::Different);
        // A reason may quote a row, and the result has no SQL to tell names from values by.
        let why = found.reason.as_ref().filter(|_| is_wrong && mask.hides_nothing());
        vec![
            attempt.query_id.clone().unwrap_or_default(),
            attempt.worker_id.map(|worker| worker.to_string()).unwrap_or_default(),
            recorded(attempt),
            joined([now(found)].into_iter().chain(why.map(|why| shortened(why, REASON_CHARS)))),
        ]
    });
    Block::table(&["Query", "Worker", "Recorded", "Measured now"], rows)
}

fn skipped(attempts: &[Attempt], mask: &Mask) -> Block {
    let mut counts = BTreeMap::<String, usize>::new();
    for reason in attempts.iter().filter_map(|attempt| attempt.skipped.as_deref()) {
        *counts.entry(shortened(&mask.failure(reason), REASON_CHARS)).or_default() += 1;
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|(_, count)| Reverse(*count));
    Block::table(&["Attempts", "Why"], counts.into_iter().map(|(why, count)| vec![count.to_string(), why]))
}

fn row(attempt: &Attempt, mask: &Mask) -> Vec<String> {
    let now = match &attempt.found {
        Some(found) => now(found),
        None => format!("skipped: {}", mask.failure(attempt.skipped.as_deref().unwrap_or_default())),
    };
    vec![attempt.query_id.clone().unwrap_or_default(), recorded(attempt), now]
}

fn recorded(attempt: &Attempt) -> String {
    joined(attempt.recorded.status.clone().into_iter().chain(attempt.recorded.speedup.map(units::times)))
}

fn now(found: &Found) -> String {
    let bound = match found.speedup_type.as_deref() {
        Some("lower_bound") => "at least ",
        Some("upper_bound") => "at most ",
        _ => "",
    };
    let speedup = found.speedup.map(|speedup| format!("{bound}{}", units::times(speedup)));
    let verdict = found.verdict.map(|verdict| verdict.to_string());
    joined([found.status.clone()].into_iter().chain(speedup).chain(verdict))
}
