//! The indexes that `tune` drops, or finds needless.

use afs_core::{Kind, Needless, NeedlessIndex, Tuning, units};

use super::{count, number};
use crate::page::{Block, Page, Tone};

/// Adds its sections. Where drops are all of the advice, they are the verdict and come first.
pub(super) fn add(page: &mut Page, result: &Tuning) {
    let (dropped, kept): (Vec<_>, Vec<_>) = result.needless_indexes.iter().partition(|index| index.dropped);
    if result.counters.is_empty() {
        let table = Block::table(&["index", "table", "size", "why"], kept.iter().map(|it| row(it, [])));
        return page
            .section("Indexes that may be needless (--kinds drop_index checks and drops them)", [table]);
    }
    let (freed, first) = (units::size(result.freed_bytes as f64), page.sections.len());
    let ages = result.counters.iter().map(|age| format!("{} on {}", age.in_words(), age.server));
    let counters = format!("The counters go back {}.", Vec::from_iter(ages).join(", and "));
    let counts = |it: &NeedlessIndex| [it.scans, it.writes].map(|n| number(n.unwrap_or(0) as f64));
    let header = ["index", "table", "size", "why", "scans", "rows written"];
    let table = Block::table(&header, dropped.iter().map(|it| row(it, counts(it))));
    page.section(
        "Indexes to drop, the largest first",
        [table, Block::Text(format!("{freed} in all. {counters}"))]
            .into_iter()
            .filter(|_| !dropped.is_empty()),
    );
    let rows = kept.iter().map(|it| row(it, it.kept_because.clone()));
    page.section(
        "Indexes that look needless, and stay",
        [Block::table(&["index", "table", "size", "looks", "but"], rows)],
    );

    let is_alone = result.advice.iter().all(|advice| advice.kind == Some(Kind::DropIndex))
        && result.statements.iter().all(|row| row.query.is_none() && row.settings.is_empty());
    if dropped.is_empty() {
        return page.lead += &format!(" No index can be dropped. {counters}");
    } else if is_alone {
        let added = page.sections.len() - first;
        page.sections.rotate_right(added);
        page.figures.retain(|figure| figure.label == "Coverage");
        let indexes = if dropped.len() == 1 { "index" } else { "indexes" };
        (page.tone, page.verdict) =
            (Tone::Good, format!("{} {indexes} can be dropped, which frees {freed}", dropped.len()));
        page.lead = match result.fork {
            Some(_) => "No statement that was measured is slower without them.",
            None => "That rests on their definitions and counters: no statement was measured.",
        }
        .to_owned();
    }
    page.figure("Freed storage", freed, format!("by {}", count(dropped.len() as f64, "drop")));
    let priced = result.statements.iter().filter_map(|row| Some((row.calls, row.write?)));
    let (before, after) = priced.fold((0.0, 0.0), |sum, (calls, it)| {
        (sum.0 + calls * it.wal_bytes_before, sum.1 + calls * it.wal_bytes_after)
    });
    if before > 0.0 {
        page.figure(
            "WAL of the writes",
            format!("{:+.0}%", 100.0 * (after / before - 1.0)),
            "measured, over all calls",
        );
    }
}

fn row(index: &NeedlessIndex, more: impl IntoIterator<Item = String>) -> Vec<String> {
    let other = index.covered_by.as_deref().unwrap_or_default();
    let why = match index.finding {
        Needless::Duplicate => format!("the same as {other}"),
        Needless::Redundant => format!("{other} does its work"),
        Needless::Replaced => "the advice replaces it".to_owned(),
        _ if index.scans.is_some() => "never scanned".to_owned(),
        _ => "never scanned on this server since its counters were reset".to_owned(),
    };
    let size = index.bytes.map(|bytes| units::size(bytes as f64)).unwrap_or_default();
    [index.name.clone(), index.table.to_string(), size, why].into_iter().chain(more).collect()
}
