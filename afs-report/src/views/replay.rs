//! The result of `blackboard replay`.

use std::collections::BTreeSet;

use afs_core::replay::{Attempt, Crossing, Found, Replay};
use afs_core::units;

use super::{database, joined, number};
use crate::mask::Mask;
use crate::page::{Block, Page, Tone};

const ATTEMPTS_SHOWN: usize = 500;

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
    page.lead = format!("Replayed {} of {} attempts on a fork.", summary.replayed, result.attempts.len());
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
    let shown = result.attempts.len().min(ATTEMPTS_SHOWN);
    let rows = result.attempts[..shown].iter().map(|attempt| row(attempt, mask));
    let table = Block::table(&["Query", "Recorded", "Measured now"], rows);
    page.section("Attempts", [Block::folded(format!("{shown} of {}", result.attempts.len()), [table])]);
    page.footer.push(format!("Replay {} took {}.", result.run_id, units::time(result.elapsed_ms)));
    page
}

fn crossing(counts: &Crossing) -> Block {
    let columns: BTreeSet<&str> = counts.values().flat_map(|row| row.keys().map(String::as_str)).collect();
    let header: Vec<&str> = std::iter::once("Recorded").chain(columns.iter().copied()).collect();
    let mut rows = Vec::new();
    for (recorded, row) in counts {
        let cells = columns.iter().map(|column| number(row.get(*column).copied().unwrap_or(0) as f64));
        rows.push(std::iter::once(recorded.clone()).chain(cells).collect::<Vec<_>>());
    }
    Block::table(&header, rows)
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
