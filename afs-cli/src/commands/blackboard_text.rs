//! The blackboard's results as text.

use afs::Result;
use afs::blackboard::{
    CheckReport, Entry, ImportReport, Profile, QueryChange, QueryDiff, RunDiff, Selection, Tally,
};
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
            entry
                .speedup()
                .map_or(speedup(None), |it| format!("{} {}", speedup(Some(it)), cell(&outcome.speedup_type))),
            cell(&entry.principle.transform_type),
            cell(&entry.provenance.run_id),
            cell(&entry.principle.what),
        ]
    };
    let mut rows =
        found.entries().take(ROWS_SHOWN).map(|entry| entry.map(row)).collect::<Result<Vec<_>, _>>()?;
    for (row, likeness) in rows.iter_mut().zip(found.likeness().unwrap_or_default()) {
        row.insert(0, format!("{likeness:.2}"));
    }
    let header = ["likeness", "query", "benchmark", "status", "speedup", "transform", "run", "what"];
    let mut text = table(&header[usize::from(found.likeness().is_none())..], rows);
    text += &format!("\n\n{}", entry_count(found.len()));
    if found.len() > ROWS_SHOWN {
        text += &format!("; the first {ROWS_SHOWN} are shown. Narrow the search, or use --json or export.");
    }
    Ok(text)
}

/// As a file of SQL.
pub(super) fn best(found: &Selection) -> Result<String> {
    let Some(entry) = found.entries().next().transpose()? else {
        return Ok("-- No rewrite of that query is known to be faster and to give its rows.".into());
    };
    let (query, run, attempt) = (cell(&entry.id), cell(&entry.provenance.run_id), cell(&entry.attempt_id()));
    let status = entry.outcome.status.as_ref().map(ToString::to_string);
    let mut lines = vec![format!(
        "-- {query}: {} at {} in the run {run}, attempt {attempt}",
        cell(&status),
        speedup(entry.speedup())
    )];
    let setup = entry.outcome.validation.get("trial").and_then(|trial| trial["setup"].as_array());
    let setup = setup.into_iter().flatten().filter_map(|sql| sql.as_str()).map(String::from);
    let settings = entry.config.settings.iter().map(|(name, value)| format!("{name} = {value}"));
    let needs = setup.chain(settings).map(|need| need.split_whitespace().collect::<Vec<_>>().join(" "));
    lines.extend(needs.map(|need| format!("-- measured with {need}")));
    lines.extend(entry.opt.optimized_sql.as_ref().map(|sql| sql.trim().to_owned()));
    Ok(lines.join("\n"))
}

pub(super) fn diff(diff: &RunDiff) -> String {
    let (same, changed): (Vec<_>, Vec<_>) =
        diff.queries.iter().partition(|it| it.change == QueryChange::Same);
    let row = |it: &&QueryDiff| {
        let names = [&it.transforms_before, &it.transforms_after].map(|names| cell(&Some(names.join(", "))));
        let change = format!("{:?}", it.change).to_lowercase();
        let query =
            it.benchmark.iter().fold(it.query.clone(), |query, benchmark| format!("{query} ({benchmark})"));
        [cell(&Some(query)), change, speedup(it.speedup_before), speedup(it.speedup_after)]
            .into_iter()
            .chain(names)
            .collect()
    };
    let header = ["query", "change", "before", "after", "transforms before", "transforms after"];
    let rows = (!changed.is_empty()).then(|| table(&header, changed.iter().map(row)) + "\n\n");
    format!("{}{} changed, {} the same.", rows.unwrap_or_default(), changed.len(), same.len())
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
