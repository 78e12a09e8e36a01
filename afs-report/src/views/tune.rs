//! The result of `tune`.

use afs_core::{Engine, Objective, StatementStatus, TunedStatement, Tuning, units};

use super::{change, count, database, joined, number, run, timing};
use crate::mask::{Mask, literals};
use crate::page::{Axis, Block, CurvePoint, Ink, Page, Plot, PlotRow, Tone};
use crate::tuning::{NEEDLESS_HEADER, PRICE_HEADER, gist, needless_row, price_row, search_effort, some_of};

/// The costliest statements are plotted, and the others folded away.
const PLOTTED: usize = 30;

pub(crate) fn page(result: &Tuning, mut mask: Mask) -> Page {
    learn(result, &mut mask);
    let (mask, engine) = (&mask, result.database.engine);
    let (skipped, mut measured): (Vec<_>, Vec<_>) =
        result.statements.iter().partition(|row| row.status == StatementStatus::Skipped);
    let cost = |row: &TunedStatement| row.calls * row.before_ms.unwrap_or(0.0);
    measured.sort_by(|a, b| cost(b).total_cmp(&cost(a)));

    let mut page = Page { command: "tune", subject: database(&result.database), ..Page::default() };
    announce(&mut page, result, &measured, skipped.len());
    let hazards = result
        .advice
        .iter()
        .flat_map(|advice| advice.warnings.iter().map(|it| format!("{}: {it}", advice.id)))
        .filter(|hazard| !result.warnings.contains(hazard));
    page.warnings =
        result.warnings.iter().cloned().chain(hazards).map(|warning| mask.prose(&warning)).collect();

    page.section("Changes to the database", changes(result, mask));
    let is_advised = |row: &&&TunedStatement| row.query.is_some() || !row.settings.is_empty();
    page.section(
        "Changes to the application",
        measured.iter().filter(is_advised).map(|row| for_application(row, engine, mask)),
    );
    let (first, rest) = measured.split_at(measured.len().min(PLOTTED));
    page.section(
        "Statements, the costliest first",
        [
            times(first, mask),
            Block::folded(format!("{} more", rest.len()), [times(rest, mask)]),
            Block::folded(
                "The text and the measurements of each",
                measured.iter().map(|row| details(row, mask)),
            ),
        ],
    );
    let with_arrows = |row: Vec<String>| row.iter().map(|cell| cell.replace(" -> ", " → ")).collect();
    page.section(
        "What each write pays, as measured",
        [Block::table(&PRICE_HEADER, measured.iter().filter_map(|row| price_row(row)).map(with_arrows))],
    );
    page.section(
        "Indexes that may be needless (AFS drops none)",
        [Block::table(&NEEDLESS_HEADER, result.needless_indexes.iter().map(needless_row))],
    );
    // These may be anything, even a statement that sets a password.
    let reasons = skipped.iter().map(|row| {
        vec![
            row.id.clone(),
            gist(&Mask::new(true).sql(&row.statement.sql)),
            mask.failure(row.reason.as_deref().unwrap_or_default()),
        ]
    });
    let ignored = result
        .ignored
        .iter()
        .map(|(why, records)| format!("{}: {}", count(*records as f64, "record"), mask.failure(why)));
    page.section(
        "Not measured",
        [
            Block::folded(
                format!("{} skipped", count(skipped.len() as f64, "statement")),
                [Block::table(&["id", "statement", "why"], reasons)],
            ),
            Block::List(ignored.collect()),
        ],
    );
    page.footer.push(run(&result.run_id, result.fork.as_ref(), result.elapsed_ms));
    page.footer.extend(result.fork.is_some().then(|| search_effort(&result.search)));
    page
}

/// Whether it comes from a log or the server's statistics, and not from a file of the user's. Such a statement
/// goes by the start of its fingerprint.
fn is_captured(row: &TunedStatement) -> bool {
    let name = row.id.split('/').next().unwrap_or_default();
    row.source_ms.is_some()
        || row.parameter_sets.iter().any(|set| set.origin == "logged")
        || name.len() == 8 && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub(crate) fn learn(result: &Tuning, mask: &mut Mask) {
    let (captured, written): (Vec<_>, Vec<_>) = result.statements.iter().partition(|row| is_captured(row));
    written.iter().for_each(|row| mask.learn_written(&row.statement.sql));
    captured.iter().for_each(|row| mask.learn_captured(&row.statement.sql));
    for row in &result.statements {
        mask.learn_parameters(&row.statement.sql, &row.parameter_sets);
        row.query.iter().for_each(|query| mask.learn_advised(query));
    }
    result.setup.iter().for_each(|sql| mask.learn_advised(sql));
    // Only AFS's own rules propose here, and they take their constants from the plan.
    mask.learn_predicates(&result.changes, |_| true);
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

fn announce(page: &mut Page, result: &Tuning, measured: &[&TunedStatement], skipped: usize) {
    let with = |status| measured.iter().filter(|row| row.status == status).count();
    let improved = with(StatementStatus::Improved);
    if let Some(speedup) = result.speedup.filter(|_| result.has_advice()) {
        let at_least = if measured.iter().any(|row| row.lower_bound) { "at least " } else { "" };
        let objective =
            if result.objective == Objective::TotalTime { "total time" } else { "geometric mean" };
        (page.tone, page.verdict) =
            (Tone::Good, format!("The workload is {at_least}{} faster", units::times(speedup)));
        page.lead = format!(
            "Measured by {objective}, with {} to the database.",
            count(result.advice.len() as f64, "change")
        );
        if let Some(alone) = result
            .setup_speedup
            .filter(|_| !result.setup.is_empty() && measured.iter().any(|row| row.verdict.is_some()))
        {
            page.lead += &format!(
                " That alone gives {}; the rest needs changes to the application.",
                units::times(alone)
            );
        }
        for (label, speedup) in
            [("Total time", result.total_time_speedup), ("Geometric mean", result.geometric_mean_speedup)]
        {
            speedup.into_iter().for_each(|speedup| page.figure(label, units::times(speedup), "measured"));
        }
        let budget = result.storage_budget_bytes.map(|bytes| format!("budget {}", units::size(bytes as f64)));
        page.figure(
            "Added storage",
            units::size(result.bytes as f64),
            joined(["measured".to_owned(), budget.unwrap_or_default()]),
        );
    } else {
        page.verdict = "No advice".to_owned();
        page.lead = if measured.is_empty() {
            "There was no statement to measure."
        } else {
            "Nothing that was tried helped without slowing something else."
        }
        .to_owned();
    }
    let others = format!("{} slower · {skipped} skipped", with(StatementStatus::Slower));
    page.figure("Statements improved", format!("{improved} of {}", measured.len()), others);
    if let Some(share) = result.measured_share {
        page.figure("Coverage", format!("{:.1}%", 100.0 * share), "of the recorded time");
    }
}

fn changes(result: &Tuning, mask: &Mask) -> [Block; 4] {
    let curve = result.storage_curve.iter().map(|point| CurvePoint {
        label: point.advice.clone(),
        bytes: point.bytes as f64,
        speedup: point.estimated_speedup,
    });
    let rows = result.advice.iter().map(|advice| {
        let point = result.storage_curve.iter().find(|point| point.advice == advice.id);
        vec![
            advice.id.clone(),
            mask.prose(&advice.title) + if advice.guessed { " (rests on a guess)" } else { "" },
            units::size(advice.bytes as f64),
            point.map(|point| units::times(point.estimated_speedup)).unwrap_or_default(),
            some_of(&advice.serves),
        ]
    });
    let sql = &|sql: &str| mask.sql(sql);
    [
        Block::Curve(curve.collect()),
        Block::table(&["id", "change", "size", "up to here (estimated)", "serves"], rows),
        change::script("Run", &result.setup, sql),
        Block::folded("Undo", [change::script("Take it all back", &result.undo, sql)]),
    ]
}

fn for_application(row: &TunedStatement, engine: Engine, mask: &Mask) -> Block {
    let mut blocks = vec![notes(row, mask), change::settings(&row.settings, engine)];
    blocks.extend(change::rewrite(&row.statement.sql, row.query.as_ref(), &|sql| text(row, sql, mask)));
    let gain = row.speedup.map(|speedup| format!("{} faster", units::times(speedup)));
    let answer = row.verdict.map(|verdict| format!("same answer: {verdict}"));
    Block::titled(joined([row.id.clone()].into_iter().chain(gain).chain(answer)), blocks)
}

fn notes(row: &TunedStatement, mask: &Mask) -> Block {
    Block::List(row.notes.iter().map(|note| mask.prose(note)).collect())
}

fn times(rows: &[&TunedStatement], mask: &Mask) -> Block {
    let row = |row: &&TunedStatement| {
        let (before, after) = (row.before_ms?, row.after_ms?);
        let speedup =
            format!("{}{}", if row.lower_bound { "over " } else { "" }, units::times(before / after));
        let (ink, value) = match row.status {
            StatementStatus::Improved => (Ink::Good, speedup),
            StatementStatus::Slower => (Ink::Bad, speedup),
            _ => (Ink::Plain, "same".to_owned()),
        };
        let own = [row.query.as_ref().map(|_| "a rewrite"), (!row.settings.is_empty()).then_some("settings")];
        let by: Vec<_> = row.uses.iter().map(String::as_str).chain(own.into_iter().flatten()).collect();
        let note = joined([
            row.id.clone(),
            format!("{} → {}", timing::time(before, row.lower_bound), units::time(after)),
            if row.calls > 1.0 { format!("{} calls", number(row.calls)) } else { String::new() },
            if by.is_empty() { String::new() } else { format!("by {}", by.join(", ")) },
        ]);
        Some(PlotRow {
            label: gist(&text(row, &row.statement.sql, mask)),
            note,
            value,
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

fn details(row: &TunedStatement, mask: &Mask) -> Block {
    let sets = row.parameter_sets.iter().filter_map(|set| Some((set, set.measurement.as_ref()?)));
    Block::folded(
        row.id.clone(),
        [
            change::statement(&row.statement.sql, &|sql| text(row, sql, mask)),
            Block::titled("Under the changes to the database alone", [timing::parameter_sets(sets, mask)]),
            notes(row, mask),
        ],
    )
}
