//! A workload's result.

use afs_core::{Needless, Objective, StatementStatus, TunedStatement, Tuning, units};

use crate::layout::{diff, indent, table};

const EXCERPT: usize = 56;
/// Longer lists are left to the JSON.
const LISTED: usize = 30;
const NAMED: usize = 6;
pub(crate) const PRICE_HEADER: [&str; 5] = ["id", "time", "WAL bytes", "HOT updates", "HOT at the source"];
pub(crate) const NEEDLESS_HEADER: [&str; 4] = ["index", "table", "size", "why"];

/// The report of `afs tune`.
pub fn tuning(result: &Tuning) -> String {
    let (skipped, measured): (Vec<_>, Vec<_>) =
        result.statements.iter().partition(|row| row.status == StatementStatus::Skipped);
    let mut parts = vec![headline(result, &measured, skipped.len())];
    let mut section = |title: &str, body: String| {
        if !body.trim().is_empty() {
            parts.push(format!("{title}\n{}", indent(&body)));
        }
    };
    let lines = |lines: &mut dyn Iterator<Item = String>| lines.collect::<Vec<_>>().join("\n");
    section("Statements (measured)", statements(&measured));
    section("Changes, the most for their size first", changes(result));
    section("Setup", lines(&mut result.setup.iter().map(|sql| format!("{sql};"))));
    section("For the application", lines(&mut measured.iter().filter_map(|row| for_application(row))));
    section("What writes pay for each call (measured)", prices(&measured));
    section(
        "Parameter values (? marks a guess; --params gives others)",
        lines(&mut measured.iter().filter_map(|row| values(row))),
    );
    section("Indexes that may be needless (AFS drops none)", needless(result));
    let reasons = skipped
        .iter()
        .take(LISTED)
        .map(|row| format!("{}: {}", row.id, row.reason.as_deref().unwrap_or_default()));
    let more = (skipped.len() > LISTED).then(|| format!("{} more are in the JSON", skipped.len() - LISTED));
    let counted = result.ignored.iter().map(|(reason, count)| format!("{count} x {reason}"));
    section("Skipped", lines(&mut reasons.chain(more).chain(counted)));
    section("Warnings", result.warnings.join("\n"));
    parts.extend(result.saved_to.as_ref().map(|path| match result.setup.is_empty() {
        true => format!("Saved as {path}"),
        false => format!("To apply: afs apply {path} --db URL"),
    }));
    parts.join("\n\n")
}

fn headline(result: &Tuning, measured: &[&TunedStatement], skipped: usize) -> String {
    let improved = measured.iter().filter(|row| row.status == StatementStatus::Improved).count();
    let objective =
        if result.objective == Objective::TotalTime { "in total time" } else { "by geometric mean" };
    let at_least = if measured.iter().any(|row| row.lower_bound) { "at least " } else { "" };
    let mut lines = vec![match result.speedup.filter(|_| result.has_advice()) {
        Some(speedup) => format!(
            "The workload is {at_least}{} faster {objective} (measured), for {}.",
            units::times(speedup),
            units::size(result.bytes as f64)
        ),
        None if measured.is_empty() => "No advice: there was no statement to measure.".to_owned(),
        None => "No advice: nothing that was tried helped without slowing something else.".to_owned(),
    }];
    if let Some(speedup) =
        result.setup_speedup.filter(|alone| !result.setup.is_empty() && Some(*alone) != result.speedup)
        && measured.iter().any(|row| row.verdict.is_some())
    {
        lines.push(format!(
            "The setup alone gives {}; the rest needs changes to the application.",
            units::times(speedup)
        ));
    }
    let share =
        result.measured_share.map(|share| format!(", with {:.1}% of the recorded time", 100.0 * share));
    lines.push(format!(
        "Statements: {} measured{}, {improved} improved, {skipped} skipped.",
        measured.len(),
        share.unwrap_or_default()
    ));
    if let Some(fork) = &result.fork {
        lines.push(search_effort(&result.search));
        lines.push(format!("Fork: {} ({}).", fork.method, fork.reason.trim_end_matches('.')));
    }
    lines.join("\n")
}

pub(crate) fn search_effort(search: &afs_core::SearchEffort) -> String {
    let ended = match search.ended.as_str() {
        "stopped" => "was stopped",
        "time_budget" => "used its time budget",
        _ => "found no more to gain",
    };
    format!(
        "The search built {} indexes, timed {} of {} plans, and {ended}.",
        search.indexes_built, search.plans_timed, search.plans_seen
    )
}

/// A statement in a few words. What a query selects says less than where from.
pub(crate) fn gist(sql: &str) -> String {
    let from = sql.find(" FROM ").filter(|at| *at > EXCERPT / 2 && sql.starts_with("SELECT"));
    excerpt(&from.map_or(sql.to_owned(), |at| format!("SELECT ...{}", &sql[at..])))
}

fn titled(header: &[&str], rows: Vec<Vec<String>>) -> String {
    if rows.is_empty() { String::new() } else { table(header, rows) }
}

fn excerpt(text: &str) -> String {
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    if line.chars().count() > EXCERPT {
        line.chars().take(EXCERPT - 3).chain("...".chars()).collect()
    } else {
        line
    }
}

pub(crate) fn some_of(ids: &[String]) -> String {
    let more = if ids.len() > NAMED { format!(" and {} more", ids.len() - NAMED) } else { String::new() };
    ids[..ids.len().min(NAMED)].join(" ") + &more
}

fn statements(measured: &[&TunedStatement]) -> String {
    let row = |row: &&TunedStatement| {
        let bound = if row.lower_bound { ">" } else { "" };
        let own = [row.query.as_ref().map(|_| "rewrite"), (!row.settings.is_empty()).then_some("settings")];
        let by: Vec<_> =
            row.uses.iter().cloned().chain(own.into_iter().flatten().map(str::to_owned)).collect();
        vec![
            row.id.clone(),
            format!("{:.0}", row.calls),
            format!("{bound}{}", row.before_ms.map(units::time).unwrap_or_default()),
            row.after_ms.map(units::time).unwrap_or_default(),
            match row.status {
                StatementStatus::Unchanged => "same".to_owned(),
                _ => format!("{bound}{}", row.speedup.map(units::times).unwrap_or_default()),
            },
            some_of(&by),
            gist(&row.statement.sql),
        ]
    };
    titled(
        &["id", "calls", "before", "after", "speedup", "by", "statement"],
        measured.iter().map(row).collect(),
    )
}

fn changes(result: &Tuning) -> String {
    let row = |advice: &afs_core::AdvisedChange| {
        let point = result.storage_curve.iter().find(|point| point.advice == advice.id);
        let so_far = point.map(|point| {
            format!("{} for {}", units::times(point.estimated_speedup), units::size(point.bytes as f64))
        });
        let guessed = if advice.guessed { " (rests on a guess)" } else { "" };
        let title = format!("{}{guessed}", advice.title);
        vec![
            advice.id.clone(),
            units::size(advice.bytes as f64),
            so_far.unwrap_or_default(),
            title,
            some_of(&advice.serves),
        ]
    };
    titled(
        &["id", "size", "up to here (estimated)", "change", "serves"],
        result.advice.iter().map(row).collect(),
    )
}

fn for_application(row: &TunedStatement) -> Option<String> {
    let settings = row
        .settings
        .iter()
        .map(|(name, value)| format!("SET LOCAL {name} = {};", afs_core::quote_literal(value)));
    let rewrite =
        row.query.as_ref().map(|query| diff(&afs_sql::pretty(&row.statement.sql), &afs_sql::pretty(query)));
    let body: Vec<_> = row.notes.iter().cloned().chain(settings).chain(rewrite).collect();
    let verdict = row.verdict.map(|verdict| format!(" (same answer: {verdict})")).unwrap_or_default();
    (!body.is_empty()).then(|| format!("{}{verdict}\n{}", row.id, indent(&body.join("\n"))))
}

fn prices(measured: &[&TunedStatement]) -> String {
    titled(&PRICE_HEADER, measured.iter().filter_map(|row| price_row(row)).collect())
}

pub(crate) fn price_row(row: &TunedStatement) -> Option<Vec<String>> {
    let price = row.write.filter(|price| {
        price.wal_bytes_after != price.wal_bytes_before || row.status == StatementStatus::Slower
    })?;
    let percent = |share: f64| format!("{:.0}%", 100.0 * share);
    let hot = price
        .hot_before
        .zip(price.hot_after)
        .map(|(before, after)| format!("{} -> {}", percent(before), percent(after)));
    Some(vec![
        row.id.clone(),
        format!("{} -> {}", units::time(row.before_ms?), units::time(row.after_ms?)),
        format!("{:.0} -> {:.0}", price.wal_bytes_before, price.wal_bytes_after),
        hot.unwrap_or_default(),
        price.hot_at_source.map(percent).unwrap_or_default(),
    ])
}

fn values(row: &TunedStatement) -> Option<String> {
    let sets = row.parameter_sets.iter().filter(|set| !set.values.is_empty() && set.origin != "generic");
    let lines: Vec<_> = sets.map(|set| format!("{} {}", row.id, parameter_set(set))).collect();
    (!lines.is_empty() && row.status == StatementStatus::Improved).then(|| lines.join("\n"))
}

/// A set of values on one line.
pub(crate) fn parameter_set(set: &afs_core::ParameterSet) -> String {
    let value = |(number, value): (usize, &Option<String>)| {
        let mark = if set.guessed.contains(&number) { "?" } else { "" };
        format!(
            "${number}={}{mark}",
            value.as_deref().map_or("NULL".to_owned(), |text| afs_core::quote_literal(&excerpt(text)))
        )
    };
    let shown: Vec<_> = (1..).zip(&set.values).map(value).collect();
    let speedup = set.measurement.as_ref().map(|measured| format!(" ({})", units::times(measured.speedup)));
    format!("{}{}: {}", set.origin, speedup.unwrap_or_default(), some_of(&shown))
}

fn needless(result: &Tuning) -> String {
    titled(&NEEDLESS_HEADER, result.needless_indexes.iter().map(needless_row).collect())
}

pub(crate) fn needless_row(index: &afs_core::NeedlessIndex) -> Vec<String> {
    let other = index.covered_by.as_deref().unwrap_or_default();
    let why = match index.finding {
        Needless::Duplicate => format!("the same as {other}"),
        Needless::Redundant => format!("{other} does its work"),
        _ => "never scanned on this server since its counters were reset".to_owned(),
    };
    vec![
        index.name.clone(),
        index.table.to_string(),
        index.bytes.map(|bytes| units::size(bytes as f64)).unwrap_or_default(),
        why,
    ]
}
