//! The statements of a workload: their times, their own changes, and what the writes pay.

use afs_core::{Engine, ParameterSet, StatementStatus, TunedStatement, units};

use super::{change, joined, number, some_of, timing};
use crate::layout::shortened;
use crate::mask::{Mask, literals};
use crate::page::{Axis, Block, Ink, Plot, PlotRow};

const GIST_CHARS: usize = 56;
/// The skipped statements that a terminal lists.
const SKIPPED_SHOWN: usize = 30;

/// Whether it comes from a log or the server's statistics, and not from a file of the user's. Such a statement
/// goes by the start of its fingerprint.
pub(super) fn is_captured(row: &TunedStatement) -> bool {
    let name = row.id.split('/').next().unwrap_or_default();
    row.source_ms.is_some()
        || row.parameter_sets.iter().any(|set| set.origin == "logged")
        || name.len() == 8 && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// A statement's text, or its rewrite.
pub(crate) fn text(row: &TunedStatement, sql: &str, mask: &Mask) -> String {
    if !is_captured(row) {
        mask.sql(sql)
    } else if literals(&row.statement.sql).next().is_some() {
        // A rewrite may work out new constants from the captured ones.
        mask.observed(sql)
    } else {
        mask.uncommented(sql)
    }
}

/// A statement in a few words. What a query selects says less than where from.
pub(super) fn gist(sql: &str) -> String {
    let line = sql.split_whitespace().collect::<Vec<_>>().join(" ");
    let from = line.find(" FROM ").filter(|at| *at > GIST_CHARS / 2 && line.starts_with("SELECT"));
    shortened(&from.map_or(line.clone(), |at| format!("SELECT ...{}", &line[at..])), GIST_CHARS)
}

pub(super) fn for_application(row: &TunedStatement, engine: Engine, mask: &Mask) -> Block {
    let notes = Block::List(row.notes.iter().map(|note| mask.prose(note)).collect());
    let mut blocks = vec![notes, change::settings(&row.settings, engine)];
    blocks.extend(change::rewrite(&row.statement.sql, row.query.as_ref(), &|sql| text(row, sql, mask)));
    let answer = row.verdict.map(|verdict| format!("same answer: {verdict}"));
    Block::titled(joined([row.id.clone()].into_iter().chain(comparison(row)).chain(answer)), blocks)
}

pub(super) fn times(rows: &[&TunedStatement], mask: &Mask) -> Block {
    let row = |row: &&TunedStatement| {
        let (before, after) = (row.before_ms?, row.after_ms?);
        let ink = match row.status {
            StatementStatus::Improved => Ink::Good,
            StatementStatus::Slower => Ink::Bad,
            _ => Ink::Plain,
        };
        let own = [row.query.as_ref().map(|_| "a rewrite"), (!row.settings.is_empty()).then_some("settings")];
        let by: Vec<_> =
            row.uses.iter().cloned().chain(own.into_iter().flatten().map(str::to_owned)).collect();
        let note = joined([
            row.id.clone(),
            format!("{} → {}", timing::time(before, row.lower_bound), units::time(after)),
            if row.calls > 1.0 { format!("{} calls", number(row.calls)) } else { String::new() },
            if by.is_empty() { String::new() } else { format!("by {}", some_of(&by)) },
        ]);
        Some(PlotRow {
            label: gist(&text(row, &row.statement.sql, mask)),
            note,
            value: comparison(row)?,
            marks: timing::change_marks(before, after, ink),
        })
    };
    let legend = [(Ink::Plain, "before"), (Ink::Good, "faster"), (Ink::Bad, "slower")]
        .map(|(ink, name)| (ink, name.to_owned()));
    Block::Plot(Plot {
        header: ["Statement", "Measured time of a call"],
        axis: Axis::Time,
        legend: legend.into(),
        rows: rows.iter().filter_map(row).collect(),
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
        ],
    )
}

fn comparison(row: &TunedStatement) -> Option<String> {
    let is_clear = row.status != StatementStatus::Unchanged;
    Some(timing::comparison(row.before_ms? / row.after_ms?, is_clear, row.lower_bound))
}

/// The values that each gain was measured with, which a report has among the details.
pub(super) fn values(rows: &[&TunedStatement], mask: &Mask) -> Block {
    let mut cells = Vec::new();
    for row in rows.iter().filter(|row| row.status == StatementStatus::Improved) {
        for set in row.parameter_sets.iter().filter(|set| !set.values.is_empty() && set.origin != "generic") {
            let speedup = set.measurement.as_ref().map(timing::speedup).unwrap_or_default();
            cells.push(vec![row.id.clone(), speedup, timing::parameters(set, mask)]);
        }
    }
    Block::table(&["id", "speedup by the setup", "values"], cells)
}

/// These may be anything, even a statement that sets a password, so not even a terminal shows their literals.
pub(super) fn skipped(rows: &[&TunedStatement], mask: &Mask) -> Block {
    let reasons = rows.iter().map(|row| {
        let sql = gist(&Mask::new(true).sql(&row.statement.sql));
        vec![row.id.clone(), sql, mask.failure(row.reason.as_deref().unwrap_or_default())]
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
