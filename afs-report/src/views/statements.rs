//! The statements of a workload: their times, their own changes, and what the writes pay.

use afs_core::{Engine, InnerStatement, ParameterSet, StatementStatus, TunedStatement, units};

use super::labels::labels;
use super::{change, count, joined, number, some_of, timing};
use crate::mask::Mask;
use crate::page::{Axis, Block, Ink, Mark, Plot, PlotRow};

/// The inner statements that stand under their caller's time. Its details have all.
const INNER_SHOWN: usize = 3;
/// The skipped statements that a terminal lists.
const SKIPPED_SHOWN: usize = 30;

/// Whether it comes from a log or the server's statistics, and not from a file of the user's. Such a statement
/// goes by the start of its fingerprint.
pub(super) fn is_captured(row: &TunedStatement) -> bool {
    let name = row.id.split('/').next().unwrap_or_default();
    row.source_ms.is_some()
        || row.parameter_sets.iter().any(|set| set.origin == "logged" || set.origin == "observed")
        || name.len() == 8 && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub(super) fn learn(rows: &[TunedStatement], mask: &mut Mask) {
    let (captured, written): (Vec<_>, Vec<_>) = rows.iter().partition(|row| is_captured(row));
    written.iter().for_each(|row| mask.learn_written(&row.statement.sql));
    captured.iter().for_each(|row| mask.learn_captured(&row.statement.sql));
    for row in rows {
        mask.learn_parameters(&row.statement.sql, &row.parameter_sets);
        let suggested = row
            .suggestions
            .iter()
            .chain(&row.proposals)
            .flat_map(|it| it.proposal.setup.iter().chain(&it.proposal.query));
        row.query.iter().chain(suggested).for_each(|sql| mask.learn_advised(sql));
        row.inner.iter().for_each(|inner| mask.learn_captured(&inner.sql));
    }
}

/// A statement's text, or its rewrite.
pub(crate) fn text(row: &TunedStatement, sql: &str, mask: &Mask) -> String {
    if is_captured(row) { mask.captured(&row.statement.sql, sql) } else { mask.sql(sql) }
}

/// Its share of `recorded_ms`, which is the time of all statements at the source.
fn share(row: &TunedStatement, recorded_ms: Option<f64>) -> Option<String> {
    let percent = 100.0 * row.source_ms? / recorded_ms.filter(|ms| *ms > 0.0)?;
    let decimals = usize::from(percent < 10.0);
    Some(format!("{}{:.decimals$}% of the time", if percent < 0.1 { "under " } else { "" }, percent.max(0.1)))
}

pub(super) fn for_application(row: &TunedStatement, engine: Engine, mask: &Mask) -> Block {
    let notes = Block::List(row.notes.iter().map(|note| mask.prose(note)).collect());
    let mut blocks = vec![notes, change::settings(&row.settings, engine)];
    blocks.extend(change::rewrite(&row.statement.sql, row.query.as_ref(), &|sql| text(row, sql, mask)));
    let answer = row.verdict.map(|verdict| format!("same answer: {verdict}"));
    Block::titled(joined([row.id.clone()].into_iter().chain(comparison(row)).chain(answer)), blocks)
}

/// A line for each statement, with its slowest inner statements under it.
pub(super) fn times(rows: &[&TunedStatement], recorded_ms: Option<f64>, mask: &Mask) -> Vec<Vec<PlotRow>> {
    let lines = |(row, label): (&&TunedStatement, String)| {
        let (before, after) = (row.before_ms?, row.after_ms?);
        let ink = match row.status {
            StatementStatus::Improved => Ink::Good,
            StatementStatus::Slower => Ink::Bad,
            _ => Ink::Plain,
        };
        let own = [row.query.as_ref().map(|_| "a rewrite"), (!row.settings.is_empty()).then_some("settings")];
        let by: Vec<_> =
            row.uses.iter().cloned().chain(own.into_iter().flatten().map(str::to_owned)).collect();
        let marks = [
            (row.parameter_sets.first().is_some_and(timing::is_drawn), "drawn values"),
            (row.fidelity.is_some_and(|it| it.far_off), "far off the record"),
            (row.batching.is_some(), "N+1"),
        ];
        let facts = [
            row.id.clone(),
            share(row, recorded_ms).unwrap_or_default(),
            format!("{} → {}", timing::time(before, row.lower_bound), units::time(after)),
            if row.calls > 1.0 { format!("{} calls", number(row.calls)) } else { String::new() },
            if by.is_empty() { String::new() } else { format!("by {}", some_of(&by)) },
        ];
        let note = joined(facts.into_iter().chain(marks.iter().filter(|it| it.0).map(|it| it.1.to_owned())));
        let line =
            PlotRow { label, note, value: comparison(row)?, marks: timing::change_marks(before, after, ink) };
        Some([line].into_iter().chain(inner_times(&row.inner, mask).take(INNER_SHOWN)).collect())
    };
    let texts: Vec<_> = rows.iter().map(|row| text(row, &row.statement.sql, mask)).collect();
    rows.iter().zip(labels(&texts)).filter_map(lines).collect()
}

fn inner_times<'a>(all: &'a [InnerStatement], mask: &Mask) -> impl Iterator<Item = PlotRow> + use<'a> {
    let texts: Vec<_> = all.iter().map(|inner| mask.observed(&inner.sql)).collect();
    all.iter().zip(labels(&texts)).map(|(inner, label)| PlotRow {
        label: format!("↳ {label}"),
        note: inner_place(inner),
        value: inner.ms.map(units::time).unwrap_or_default(),
        marks: inner.ms.map(|ms| (Mark::Point(ms), Ink::Plain)).into_iter().collect(),
    })
}

fn inner_place(inner: &InnerStatement) -> String {
    let how = if inner.ms.is_some() { "run by itself on drawn values" } else { "only planned" };
    format!("inside {}(), {how}", inner.function)
}

/// Each in full. Their text comes from the database and not from the user, so its literals count as captured.
pub(super) fn inner(all: &[InnerStatement], mask: &Mask) -> Vec<Block> {
    let block = |inner: &InnerStatement| {
        let title = joined([inner.ms.map(units::time).unwrap_or_default(), inner_place(inner)]);
        Block::titled(title, [change::statement(&inner.sql, &|sql| mask.observed(sql))])
    };
    all.iter().map(block).collect()
}

pub(super) fn plot(statements: Vec<Vec<PlotRow>>) -> Block {
    let legend = [(Ink::Plain, "before"), (Ink::Good, "faster"), (Ink::Bad, "slower")]
        .map(|(ink, name)| (ink, name.to_owned()));
    Block::Plot(Plot {
        header: ["Statement", "Measured time of a call"],
        axis: Axis::Time,
        legend: legend.into(),
        rows: statements.into_iter().flatten().collect(),
    })
}

pub(super) fn details(row: &TunedStatement, mask: &Mask) -> Block {
    let plot = |sets: &[ParameterSet]| {
        timing::parameter_sets(sets.iter().filter_map(|set| Some((set, set.measurement.as_ref()?))), mask)
    };
    Block::folded(
        row.id.clone(),
        [
            change::statement(&row.statement.sql, &|sql| text(row, sql, mask)),
            Block::titled("Under the changes to the database alone", [plot(&row.parameter_sets)]),
            Block::titled("With its own text and settings too", [plot(&row.rewrite_sets)]),
            Block::titled("What runs inside it", inner(&row.inner, mask)),
        ],
    )
}

fn comparison(row: &TunedStatement) -> Option<String> {
    let is_clear = row.status != StatementStatus::Unchanged;
    Some(timing::comparison(row.before_ms? / row.after_ms?, is_clear, row.lower_bound))
}

/// The values that each statement was measured with, and all those of a gain. A report has them among the details.
pub(super) fn values(rows: &[&TunedStatement], mask: &Mask) -> Block {
    let mut cells = Vec::new();
    for row in rows {
        let sets = row.parameter_sets.iter().filter(|set| !set.values.is_empty() && set.origin != "generic");
        let is_gain = row.status == StatementStatus::Improved;
        for (_, set) in sets.enumerate().filter(|(at, set)| is_gain || *at == 0 && timing::is_drawn(set)) {
            let speedup = set.measurement.as_ref().filter(|_| is_gain).map(timing::speedup);
            cells.push(vec![row.id.clone(), speedup.unwrap_or_default(), timing::parameters(set, mask)]);
        }
    }
    Block::table(&["id", "speedup by the setup", "values"], cells)
}

/// Each statement's work on the fork, beside what the source recorded.
pub(super) fn fidelity(rows: &[&TunedStatement]) -> Block {
    let amount = |value: f64| if value < 10.0 { format!("{value:.1}") } else { number(value) };
    let cells = |row: &&TunedStatement| {
        let it = row.fidelity?;
        let figures = [it.recorded.pages, it.on_fork.pages, it.recorded.rows, it.on_fork.rows];
        let mark = if it.far_off { "far off: its gain is not counted" } else { "" };
        let figures = figures.map(|value| value.map(amount).unwrap_or_default());
        Some([&[row.id.clone()][..], &figures, &[mark.to_owned()]].concat())
    };
    let header = ["id", "pages recorded", "on the fork", "rows recorded", "on the fork", ""];
    Block::table(&header, rows.iter().filter_map(cells))
}

/// A lookup that is sent in a loop, with its batched form.
pub(super) fn batching(row: &TunedStatement, mask: &Mask) -> Option<Block> {
    let it = row.batching.as_ref()?;
    let finding = format!(
        "This lookup by {} is {:.0}% of all calls. If the application sends it in a loop, send the keys as one array.",
        it.key,
        100.0 * it.share_of_calls
    );
    let measured = format!(
        "For {} drawn keys, that takes {} against {} one by one ({}), and returns the same {}.",
        it.keys,
        units::time(it.measurement.after_ms),
        units::time(it.measurement.before_ms),
        timing::comparison(it.measurement.speedup, true, it.measurement.lower_bound),
        count(it.rows as f64, "row")
    );
    let script = change::statements(std::slice::from_ref(&it.query), &|sql| text(row, sql, mask));
    Some(Block::titled(row.id.clone(), [Block::Text(finding), script, Block::Text(measured)]))
}

/// These may be anything, even a statement that sets a password, so not even a terminal shows their literals.
pub(super) fn skipped(rows: &[&TunedStatement], recorded_ms: Option<f64>, mask: &Mask) -> Block {
    let texts: Vec<_> = rows.iter().map(|row| Mask::new(true).sql(&row.statement.sql)).collect();
    let reasons = rows.iter().zip(labels(&texts)).map(|(row, label)| {
        let why = mask.failure(row.reason.as_deref().unwrap_or_default());
        vec![row.id.clone(), label, joined([why, share(row, recorded_ms).unwrap_or_default()])]
    });
    Block::table(&["id", "statement", "why"], reasons).brief(SKIPPED_SHOWN)
}

pub(super) fn prices(rows: &[&TunedStatement]) -> Block {
    let header = ["id", "time", "WAL bytes", "HOT updates", "HOT at the source"];
    Block::table(&header, rows.iter().filter_map(|row| price(row)))
}

fn price(row: &TunedStatement) -> Option<Vec<String>> {
    let price = row.write.filter(|price| {
        price.wal_bytes_after != price.wal_bytes_before || row.status == StatementStatus::Slower
    })?;
    let percent = |share: f64| format!("{:.0}%", 100.0 * share);
    let hot = price
        .hot_before
        .zip(price.hot_after)
        .map(|(before, after)| format!("{} → {}", percent(before), percent(after)));
    Some(vec![
        row.id.clone(),
        format!("{} → {}", units::time(row.before_ms?), units::time(row.after_ms?)),
        format!("{:.0} → {:.0}", price.wal_bytes_before, price.wal_bytes_after),
        hot.unwrap_or_default(),
        price.hot_at_source.map(percent).unwrap_or_default(),
    ])
}
