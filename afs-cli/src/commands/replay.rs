//! `afs blackboard replay`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use afs::blackboard::Blackboard;
use afs::replay::{Attempt, Crossing};
use afs::{Replay, ReplayOptions, Result, units};
use afs_report::table;

use super::blackboard::Conditions;
use super::blackboard_text::speedup;
use crate::Exit;
use crate::application::RoleArgs;
use crate::console::Console;
use crate::target::TargetArgs;

/// How many attempts, and how many reasons for skipping, are listed.
const SHOWN: usize = 20;
const REASON_CHARS: usize = 90;
/// Statuses and verdicts, from the best to the worst.
const ORDER: &str = "WIN IMPROVED NEUTRAL REGRESSION FAIL ERROR proven tested inconclusive different";

#[derive(clap::Args)]
pub(super) struct Args {
    /// When to give up on one attempt; one run of a statement gets a quarter of it
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = crate::amounts::duration)]
    time_limit: Duration,
    /// How long to search for a counterexample to a rewrite that is faster; any other gets a quarter
    #[arg(long, value_name = "TIME", default_value = "500ms", value_parser = crate::amounts::duration)]
    search_budget: Duration,
    /// Pass over the attempts that were already replayed on this database and version
    #[arg(long)]
    resume: bool,
    #[command(flatten)]
    conditions: Conditions,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    who: RoleArgs,
}

impl Args {
    pub(super) async fn run(self, board: &Blackboard, console: &Console) -> Result<Exit> {
        let options = ReplayOptions::default()
            .filter(self.conditions.filter())
            .application(self.who.application())
            .time_limit(self.time_limit)
            .search_budget(self.search_budget)
            .resume(self.resume)
            .progress(console.progress());
        console.result(&afs::replay(board, &self.target.target(console), &options).await?, render)?;
        Ok(Exit::Done)
    }
}

fn render(replay: &Replay) -> String {
    let (summary, database) = (&replay.summary, &replay.database);
    let engine = database.engine.name();
    if replay.attempts.is_empty() {
        return format!("No attempt about {engine} matches.");
    }
    let resumed =
        if summary.resumed > 0 { format!(" ({} of them earlier)", summary.resumed) } else { String::new() };
    let mut parts = vec![format!(
        "Replayed {} of {} attempts{resumed} on {}, {engine} {}, in {}.",
        summary.replayed,
        replay.attempts.len(),
        database.name,
        database.version,
        units::time(replay.elapsed_ms)
    )];
    if summary.replayed > 0 {
        parts.extend([
            crossing("recorded \\ now", &summary.statuses),
            crossing("recorded \\ verdict", &summary.verdicts),
        ]);
    }
    if summary.recorded_gains > 0 {
        let means = summary.recorded_speedup.zip(summary.measured_speedup).map(|(then, now)| {
            format!(" Their mean speedup was recorded as {then:.2}x, and measures {now:.2}x.")
        });
        parts.push(format!(
            "Recorded gains: {}. Still gains: {}. Of those, proven or tested: {}.{}",
            summary.recorded_gains,
            summary.gains_that_held,
            summary.gains_verified,
            means.unwrap_or_default()
        ));
    }
    parts.extend(lost_gains(&replay.attempts));
    parts.extend(skipped(&replay.attempts));
    parts.extend(replay.warnings.iter().map(|warning| format!("warning: {warning}")));
    parts.join("\n\n")
}

fn in_order<'a>(names: impl Iterator<Item = &'a String>) -> Vec<&'a str> {
    let place = |name: &str| ORDER.split(' ').position(|known| known == name).unwrap_or(usize::MAX);
    let sorted: BTreeSet<_> = names.map(|name| (place(name), name.as_str())).collect();
    sorted.into_iter().map(|(_, name)| name).collect()
}

fn crossing(corner: &str, counts: &Crossing) -> String {
    let columns = in_order(counts.values().flat_map(BTreeMap::keys));
    let row = |recorded: &str| -> Vec<String> {
        let cells = columns.iter().map(|column| counts[recorded].get(*column).unwrap_or(&0).to_string());
        std::iter::once(recorded.to_owned()).chain(cells).collect()
    };
    table(&[&[corner], &columns[..]].concat(), in_order(counts.keys()).into_iter().map(row))
}

fn short(reason: &str) -> String {
    let start: String = reason.chars().take(REASON_CHARS).collect();
    if start.len() < reason.len() { start + "..." } else { start }
}

fn lost_gains(attempts: &[Attempt]) -> Option<String> {
    let lost = attempts.iter().filter(|attempt| attempt.was_gain() && !attempt.is_gain());
    let mut lost: Vec<_> = lost.filter_map(|attempt| Some((attempt, attempt.found.as_ref()?))).collect();
    lost.sort_by(|(a, _), (b, _)| {
        b.recorded.speedup.unwrap_or(0.0).total_cmp(&a.recorded.speedup.unwrap_or(0.0))
    });
    let rows = lost.iter().take(SHOWN).map(|(attempt, found)| {
        let is_wrong = found.verdict.is_none_or(|verdict| verdict == afs::Verdict::Different);
        vec![
            attempt.query_id.clone().unwrap_or_default(),
            attempt.worker_id.map(|worker| worker.to_string()).unwrap_or_default(),
            speedup(attempt.recorded.speedup),
            [speedup(found.speedup), found.speedup_type.clone().unwrap_or_default()].join(" "),
            found.status.clone(),
            short(found.reason.as_deref().filter(|_| is_wrong).unwrap_or_default()),
        ]
    });
    let listed = table(&["query", "worker", "recorded", "now", "status", "why"], rows);
    let more =
        if lost.len() > SHOWN { format!(" (the largest {SHOWN}; --json has all)") } else { String::new() };
    (!lost.is_empty()).then(|| format!("Gains that did not hold{more}:\n{listed}"))
}

fn skipped(attempts: &[Attempt]) -> Option<String> {
    let mut counts = BTreeMap::<String, usize>::new();
    for reason in attempts.iter().filter_map(|attempt| attempt.skipped.as_deref()) {
        *counts.entry(short(reason)).or_default() += 1;
    }
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    let rows = counts.iter().take(SHOWN).map(|(reason, count)| vec![count.to_string(), reason.clone()]);
    (!counts.is_empty()).then(|| table(&["skipped", "because"], rows))
}
