//! The result of `blackboard replay`.

use std::collections::{BTreeMap, BTreeSet};

use afs_core::{DatabaseInfo, Verdict, units};
use serde::Deserialize;

use super::{database, joined, number};
use crate::mask::Mask;
use crate::page::{Block, Page, Tone};

const ATTEMPTS_SHOWN: usize = 500;

/// Counts by the recorded status, and then by something else.
type Crossing = BTreeMap<String, BTreeMap<String, usize>>;

/// As much of the result as is shown.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Replay {
    run_id: String,
    database: DatabaseInfo,
    summary: Summary,
    attempts: Vec<Attempt>,
    warnings: Vec<String>,
    elapsed_ms: f64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Summary {
    replayed: usize,
    statuses: Crossing,
    verdicts: Crossing,
    recorded_gains: usize,
    gains_that_held: usize,
    gains_verified: usize,
    recorded_speedup: Option<f64>,
    measured_speedup: Option<f64>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Attempt {
    query_id: Option<String>,
    recorded: Outcome,
    found: Option<Outcome>,
    skipped: Option<String>,
}

/// Its reason stays behind: that may quote a row, and the result has no SQL to tell names from values by.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Outcome {
    status: Option<String>,
    speedup: Option<f64>,
    speedup_type: Option<String>,
    verdict: Option<Verdict>,
}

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
        Some(found) => words(found),
        None => format!("skipped: {}", mask.failure(attempt.skipped.as_deref().unwrap_or_default())),
    };
    vec![attempt.query_id.clone().unwrap_or_default(), words(&attempt.recorded), now]
}

fn words(outcome: &Outcome) -> String {
    let bound = match outcome.speedup_type.as_deref() {
        Some("lower_bound") => "at least ",
        Some("upper_bound") => "at most ",
        _ => "",
    };
    let speedup = outcome.speedup.map(|speedup| format!("{bound}{}", units::times(speedup)));
    let verdict = outcome.verdict.map(|verdict| verdict.to_string());
    joined([outcome.status.clone(), speedup, verdict].into_iter().flatten())
}
