//! The result of `check`.

use afs_core::check::{Blocks, Check, CheckStatus, CheckVerdict, CheckedStatement, Step};
use afs_core::{StatementStatus, TunedStatement, units};

use super::labels::labels;
use super::{
    change, count, database, joined, number, plan, saved, sentence, some_of, statements, timing, took,
};
use crate::junit::{TestCase, TestOutcome};
use crate::layout::shortened;
use crate::mask::Mask;
use crate::page::{Block, Page, Tone};

/// How much of a step stands in its line.
const STEP_CHARS: usize = 70;
/// The steps that a terminal lists.
const STEPS_SHOWN: usize = 30;

/// The same statement as the views of `tune` take it.
pub(crate) fn as_tuned(row: &CheckedStatement) -> TunedStatement {
    let mut tuned = TunedStatement::default();
    (tuned.id, tuned.statement.sql, tuned.reason) = (row.id.clone(), row.sql.clone(), row.error.clone());
    (tuned.calls, tuned.source_ms, tuned.fidelity) = (row.calls, row.source_ms, row.fidelity);
    (tuned.before_ms, tuned.after_ms, tuned.write) = (row.before_ms, row.after_ms, row.write);
    tuned.parameter_sets.clone_from(&row.parameter_sets);
    tuned.status = match row.status {
        CheckStatus::Improved => StatementStatus::Improved,
        CheckStatus::Slower => StatementStatus::Slower,
        _ => StatementStatus::Unchanged,
    };
    tuned
}

pub(crate) fn learn(result: &Check, mask: &mut Mask) {
    result.steps.iter().for_each(|step| mask.learn_written(&step.sql));
    statements::learn(&Vec::from_iter(result.statements.iter().map(as_tuned)), mask);
    for cure in result.statements.iter().filter_map(|row| row.cure.as_ref()) {
        cure.proposal.setup.iter().chain(&cure.proposal.query).for_each(|sql| mask.learn_advised(sql));
        mask.learn_predicates(&cure.proposal.changes, |_| true);
    }
}

pub(crate) fn page(result: &Check, mut mask: Mask) -> Page {
    learn(result, &mut mask);
    let mask = &mask;
    let mut page = Page { command: "check", subject: database(&result.database), ..Page::default() };
    announce(&mut page, result, mask);
    page.warnings = result.warnings.iter().map(|warning| mask.prose(warning)).collect();
    let with = |holds: fn(&CheckedStatement) -> bool| {
        Vec::from_iter(result.statements.iter().filter(|row| holds(row)))
    };
    let findings = |rows: Vec<&CheckedStatement>| {
        let labelled = rows.iter().zip(labelled(&rows, mask));
        Vec::from_iter(labelled.map(|(row, label)| finding(row, label, result, mask)))
    };
    page.section("Regressions", findings(with(CheckedStatement::is_regression)));
    page.section("Steps that block", blocking(result).map(|step| blocking_step(step, mask)));
    page.section("Not known", [Block::List(result.inconclusive.iter().map(|it| mask.prose(it)).collect())]);
    page.section("Accepted", findings(with(|row| row.accepted && row.is_worse())));

    let others = with(|row| row.status == CheckStatus::Improved || row.tolerated && !row.accepted);
    let cells = others
        .iter()
        .zip(labelled(&others, mask))
        .map(|(row, label)| vec![row.id.clone(), label, outcome(row, mask)]);
    let plans = others.iter().map(|row| Block::folded(row.id.clone(), evidence(row, mask)));
    page.section(
        "Other statements that changed",
        [
            Block::table(&["id", "statement", "after the change"], cells),
            Block::folded("The plans of each", plans),
        ],
    );
    let notes =
        result.statements.iter().filter(|row| row.status != CheckStatus::Skipped && !row.is_regression());
    let notes =
        notes.flat_map(|row| row.notes.iter().map(|note| format!("{}: {}", row.id, mask.prose(note))));
    page.section("Notes", [Block::List(notes.collect())]);
    let works = result.steps.iter().filter(|step| afs_sql::migration::control(&step.sql).is_none());
    let steps = works.map(|step| {
        let text = Vec::from_iter(mask.sql(&step.sql).split_whitespace()).join(" ");
        vec![
            place(step),
            shortened(&text, STEP_CHARS),
            units::time(step.ms),
            joined([locks(step), work(step)]),
        ]
    });
    page.section(
        "Steps",
        [Block::table(&["at", "step", "time", "locks and work"], steps).brief(STEPS_SHOWN)],
    );

    let same = with(|row| row.status == CheckStatus::Unchanged);
    let cells = same
        .iter()
        .zip(labelled(&same, mask))
        .map(|(row, label)| vec![row.id.clone(), label, outcome(row, mask)]);
    let title = format!("{} unchanged", count(same.len() as f64, "statement"));
    page.section(
        "Unchanged",
        [Block::folded(title, [Block::table(&["id", "statement", "how that is known"], cells)])],
    );
    let skipped = Vec::from_iter(with(|row| row.status == CheckStatus::Skipped).into_iter().map(as_tuned));
    page.section("Not measured", [statements::skipped(&Vec::from_iter(&skipped), None, mask)]);
    super::mark_synthetic(&mut page, result.fork.as_ref());
    page.footer.push(took(&format!("Run {}", result.run_id), result.elapsed_ms, result.fork.as_ref(), mask));
    page.next_steps = saved(result.saved_to.as_ref(), false);
    if result.verdict == CheckVerdict::Regression {
        page.next_steps.push("If a statement is meant to change, give --accept with its id.".to_owned());
    }
    page
}

fn blocking(result: &Check) -> impl Iterator<Item = &Step> {
    result.steps.iter().filter(|step| step.blocks != Blocks::None)
}

fn announce(page: &mut Page, result: &Check, mask: &Mask) {
    let with = |status| result.statements.iter().filter(|row| row.status == status).count();
    let regressions = result.statements.iter().filter(|row| row.is_regression()).count();
    let worst = blocking(result).map(|step| step.blocks).max().map_or("", blocked);
    (page.tone, page.verdict) = match result.verdict {
        CheckVerdict::Regression => {
            (Tone::Bad, format!("Regression in {}", count(regressions as f64, "statement")))
        }
        CheckVerdict::Blocking => (Tone::Bad, format!("The migration blocks {worst}")),
        CheckVerdict::Inconclusive => (Tone::Doubtful, "Inconclusive".to_owned()),
        CheckVerdict::Safe if worst.is_empty() => (Tone::Good, "Safe".to_owned()),
        CheckVerdict::Safe => (Tone::Good, format!("Safe, but it blocks {worst} while it runs")),
    };
    if let Some(other) = &result.against {
        page.figure(
            "Against",
            format!("PostgreSQL {}", other.version.split(' ').next().unwrap_or_default()),
            "",
        );
    }
    // An application's own setting, such as a tenant, may hold its data.
    let value = |name: &str, value: &str| {
        if name.contains('.') { mask.observed(&afs_core::quote_literal(value)) } else { value.to_owned() }
    };
    for (name, given) in &result.settings {
        page.figure("With", format!("{name} = {}", value(name, given)), "");
    }
    let counts = [
        (CheckStatus::Failed, "failed"),
        (CheckStatus::Different, "with other rows"),
        (CheckStatus::Slower, "slower"),
        (CheckStatus::Improved, "improved"),
        (CheckStatus::Unchanged, "unchanged"),
        (CheckStatus::Skipped, "skipped"),
    ];
    let counts = counts
        .into_iter()
        .filter(|it| with(it.0) > 0)
        .map(|(status, name)| format!("{} {name}", with(status)));
    page.figure("Statements", result.statements.len().to_string(), joined(counts));
    if !result.steps.is_empty() {
        let (ms, blocking) = (result.steps.iter().map(|step| step.ms).sum(), blocking(result).count());
        page.figure(
            "Migration",
            units::time(ms),
            format!("measured · {} blocking", count(blocking as f64, "step")),
        );
    }
}

fn blocked(blocks: Blocks) -> &'static str {
    if blocks == Blocks::Reads { "reads and writes" } else { "writes" }
}

fn labelled(rows: &[&CheckedStatement], mask: &Mask) -> Vec<String> {
    labels(&Vec::from_iter(rows.iter().map(|row| statements::text(&as_tuned(row), &row.sql, mask))))
}

/// What came of a statement, on one line.
fn outcome(row: &CheckedStatement, mask: &Mask) -> String {
    let times = row.before_ms.zip(row.after_ms).filter(|_| row.status != CheckStatus::Different).map(
        |(before, after)| {
            // A write can be slower by its work alone, and a read for some of its values.
            let is_clear = row.status != CheckStatus::Unchanged
                && (after > before) == (row.status == CheckStatus::Slower);
            let words = timing::comparison(before / after, is_clear, false);
            let bound = if row.cut_off { "over " } else { "" };
            format!("{bound}{words} · {} → {}", units::time(before), timing::time(after, row.cut_off))
        },
    );
    let error = row.error.as_ref().map(|error| match row.status {
        CheckStatus::Failed => format!("it fails: {}", mask.server_message(error)),
        _ => mask.failure(error),
    });
    let tolerated = row.tolerated.then(|| "no regression".to_owned());
    joined([times, row.reason.as_ref().map(|it| mask.prose(it)), error, tolerated].into_iter().flatten())
}

fn finding(row: &CheckedStatement, label: String, result: &Check, mask: &Mask) -> Block {
    let calls = if row.calls > 1.0 { format!("{} calls", number(row.calls)) } else { String::new() };
    let mut blocks = vec![Block::Text(sentence(&joined([outcome(row, mask), calls])))];
    blocks.push(Block::List(row.notes.iter().map(|note| mask.prose(note)).collect()));
    if let Some((cure, measured)) =
        row.cure.as_ref().and_then(|it| Some((&it.proposal, it.measurement.as_ref()?)))
    {
        let tuned = as_tuned(row);
        let mut parts = vec![change::statements(&cure.setup, &|sql| mask.sql(sql))];
        parts.push(change::settings(&cure.settings, result.database.engine));
        parts.extend(change::rewrite(&row.sql, cure.query.as_ref(), &|sql| {
            statements::text(&tuned, sql, mask)
        }));
        let (before, after) =
            (timing::time(measured.before_ms, measured.lower_bound), units::time(measured.after_ms));
        blocks.push(Block::titled(format!("The cure, measured at {before} → {after}"), parts));
    }
    blocks.push(Block::folded("Its text, values and plans", evidence(row, mask)));
    Block::titled(format!("{}  {label}", row.id), blocks)
}

fn evidence(row: &CheckedStatement, mask: &Mask) -> Vec<Block> {
    let tuned = as_tuned(row);
    let sets = row.parameter_sets.iter().filter_map(|set| Some((set, set.measurement.as_ref()?)));
    let plans = [("Before", &row.plan_before), ("After", &row.plan_after)];
    vec![
        change::statement(&row.sql, &|sql| statements::text(&tuned, sql, mask)),
        timing::parameter_sets(sets, mask),
        statements::prices(&[&tuned]),
        Block::beside(
            plans.into_iter().filter_map(|(title, it)| Some(plan::plan(title, it.as_ref()?, mask))),
        ),
    ]
}

/// By the file's name alone, or its folder's where all are named alike, since a path may name its user.
fn place(step: &Step) -> String {
    let mut parts = step.file.rsplit(['/', '\\']);
    let name = parts.next().unwrap_or_default();
    let folder = parts.next().filter(|_| ["migration.sql", "up.sql"].contains(&name));
    format!("{}{name}:{}", folder.map(|it| format!("{it}/")).unwrap_or_default(), step.line)
}

fn locks(step: &Step) -> String {
    let shown = step.locks.iter().filter(|lock| lock.blocks != Blocks::None);
    some_of(&Vec::from_iter(
        shown.map(|lock| format!("{} on {} for {}", lock.mode, lock.table.name, units::time(lock.ms))),
    ))
}

fn work(step: &Step) -> String {
    let (verb, tables) = match (&step.rewritten, &step.changed, &step.scanned) {
        (tables, ..) if !tables.is_empty() => ("rewrites", tables),
        (_, tables, _) if !tables.is_empty() => ("changes rows of", tables),
        (.., tables) if !tables.is_empty() => ("scans", tables),
        _ => return String::new(),
    };
    format!("{verb} {}", some_of(&Vec::from_iter(tables.iter().map(|table| table.name.clone()))))
}

fn blocking_facts(step: &Step) -> String {
    let waiting = (!step.waiting.is_empty()).then(|| {
        format!("{} would wait: {}", count(step.waiting.len() as f64, "statement"), some_of(&step.waiting))
    });
    joined([locks(step), work(step)].into_iter().chain(waiting))
}

fn blocking_step(step: &Step, mask: &Mask) -> Block {
    let sql = &|sql: &str| mask.sql(sql);
    let blocks = [
        Block::Sql(sql(&step.sql)),
        Block::Text(sentence(&blocking_facts(step))),
        change::script("The online form", &step.online, sql),
        Block::Text(step.advice.clone().unwrap_or_default()),
    ];
    Block::titled(format!("{} blocks {}", place(step), blocked(step.blocks)), blocks)
}

/// A test for each step and each statement, and one for all that is not known.
pub(crate) fn test_cases(result: &Check, mut mask: Mask) -> Vec<TestCase> {
    learn(result, &mut mask);
    let steps =
        result.steps.iter().filter(|step| afs_sql::migration::control(&step.sql).is_none()).map(|step| {
            let outcome = match step.blocks == Blocks::None || result.allow_blocking {
                true => TestOutcome::Passed,
                false => TestOutcome::Failed(format!(
                    "it blocks {}: {}",
                    blocked(step.blocks),
                    blocking_facts(step)
                )),
            };
            TestCase { class: "steps", name: place(step), ms: step.ms, text: mask.sql(&step.sql), outcome }
        });
    let statements = result.statements.iter().map(|row| {
        let (text, outcome) = match row.status {
            CheckStatus::Skipped => {
                (Mask::new(true).sql(&row.sql), TestOutcome::Skipped(outcome(row, &mask)))
            }
            _ => (
                statements::text(&as_tuned(row), &row.sql, &mask),
                if row.is_regression() {
                    TestOutcome::Failed(outcome(row, &mask))
                } else {
                    TestOutcome::Passed
                },
            ),
        };
        TestCase { class: "statements", name: row.id.clone(), ms: row.after_ms.unwrap_or(0.0), text, outcome }
    });
    let open = Vec::from_iter(result.inconclusive.iter().map(|it| mask.prose(it))).join(" ");
    let outcome = if open.is_empty() { TestOutcome::Passed } else { TestOutcome::Error(open) };
    let whole =
        TestCase { class: "check", name: "conclusive".to_owned(), ms: 0.0, text: String::new(), outcome };
    steps.chain(statements).chain([whole]).collect()
}
