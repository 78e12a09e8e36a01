//! The blackboard's results as text.

use afs::Result;
use afs::blackboard::{CheckReport, Entry, ImportReport, Profile, Selection, Tally};
use afs_report::{shortened, table};

/// A table of more is no use on a terminal, and would have to be held whole to be aligned.
const ROWS_SHOWN: usize = 2000;
const CELL_CHARS: usize = 60;

pub(super) fn entry_count(count: usize) -> String {
    format!("{count} {}", if count == 1 { "entry" } else { "entries" })
}

pub(super) fn import(report: &ImportReport) -> String {
    let mut text = format!("Imported {}; {} already on the blackboard", report.imported, report.skipped);
    if report.merged > 0 {
        text += &format!(", of which {} added detail", report.merged);
    }
    if !report.problems.is_empty() {
        text += &format!("; {} unusable", report.problems.len());
    }
    text + "."
}

pub(super) fn entries(found: &Selection) -> Result<String> {
    if found.is_empty() {
        return Ok("No entry matches.".into());
    }
    let row = |entry: Entry| {
        let outcome = &entry.outcome;
        vec![
            cell(&entry.id),
            cell(&entry.base.benchmark),
            cell(&outcome.status.as_ref().map(ToString::to_string)),
            [speedup(outcome.speedup), outcome.speedup_type.clone().unwrap_or_default()].join(" "),
            cell(&entry.principle.transform_type),
            cell(&entry.provenance.run_id),
            cell(&entry.principle.what),
        ]
    };
    let rows = found.entries().take(ROWS_SHOWN).map(|entry| entry.map(row)).collect::<Result<Vec<_>, _>>()?;
    let mut text = table(&["query", "benchmark", "status", "speedup", "transform", "run", "what"], rows);
    text += &format!("\n\n{}", entry_count(found.len()));
    if found.len() > ROWS_SHOWN {
        text += &format!("; the first {ROWS_SHOWN} are shown. Narrow the search, or use --json or export.");
    }
    Ok(text)
}

pub(super) fn profile(profile: &Profile) -> String {
    let evidence = &profile.evidence;
    let mut parts = vec![format!("{}, from {}", profile.engine, entry_count(profile.derived_from))];
    for (subject, tallies) in [("gap", &evidence.gaps), ("transform", &evidence.transforms)] {
        let mut tallies: Vec<_> = tallies.iter().collect();
        tallies.sort_by_key(|(_, tally)| std::cmp::Reverse(tally.wins));
        let header = [subject, "attempts", "wins", "regressions", "invalid", "median", "best", "worst"];
        parts.extend((!tallies.is_empty()).then(|| table(&header, tallies.into_iter().map(tally_row))));
    }
    let strengths = evidence.strengths.iter().map(|(id, shown)| {
        let settings = shown.settings.iter().cloned().collect::<Vec<_>>().join(", ");
        vec![id.clone(), shown.regressions.to_string(), speedup(shown.worst_speedup), settings]
    });
    if !evidence.strengths.is_empty() {
        parts.push(table(&["strength", "regressions", "worst", "turned off by"], strengths));
    }
    parts.join("\n\n")
}

fn tally_row((name, tally): (&String, &Tally)) -> Vec<String> {
    let counts =
        [tally.attempts, tally.wins, tally.regressions, tally.invalid].map(|count| count.to_string());
    let speedups = [tally.median_speedup, tally.best_speedup, tally.worst_speedup].map(speedup);
    [name.clone()].into_iter().chain(counts).chain(speedups).collect()
}

pub(super) fn check(report: &CheckReport) -> String {
    let rows = report
        .files
        .iter()
        .map(|file| vec![file.file.clone(), file.entries.to_string(), file.superseded.to_string()]);
    let mut lines = Vec::from_iter(
        (!report.files.is_empty()).then(|| table(&["file", "entries", "superseded"], rows) + "\n"),
    );
    lines.extend(report.problems.iter().map(ToString::to_string));
    lines.extend(report.ok.then(|| "Every line can be used.".to_owned()));
    lines.join("\n")
}

fn speedup(speedup: Option<f64>) -> String {
    speedup.map_or_else(|| "-".into(), |speedup| format!("{speedup:.2}x"))
}

/// The start of a text, on one line.
fn cell(text: &Option<String>) -> String {
    let text = text.as_deref().unwrap_or("-").split_whitespace().collect::<Vec<_>>().join(" ");
    shortened(&text, CELL_CHARS)
}
