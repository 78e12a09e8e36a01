//! The result of `verify`.

use afs_core::verify::{DataOutcome, Difference, Finding, Row, Verification};
use afs_core::{Verdict, quote_literal, units};

use super::{change, count, joined, number, sentence, timing, took};
use crate::layout::shortened;
use crate::mask::{Generated, HIDDEN, Mask};
use crate::page::{Block, Page, Table, Tone};

/// The most characters of one value or condition on a terminal, which cannot scroll sideways.
const VALUE_CHARS: usize = 80;

pub(crate) fn page(result: &Verification, mut mask: Mask) -> Page {
    let (finding, original, rewrite) = (&result.finding, &result.original.sql, &result.rewrite.sql);
    mask.learn_written(original);
    mask.learn_written(rewrite);
    let mask = &mask;
    let (tone, verdict) = match finding.verdict {
        Verdict::Proven => (Tone::Good, "Same answer: proven"),
        Verdict::Tested => (Tone::Good, "Same answer: tested"),
        Verdict::Different => (Tone::Bad, "The answers are different"),
        Verdict::Inconclusive => (Tone::Doubtful, "Inconclusive"),
    };
    let mut page = Page { command: "verify", tone, verdict: verdict.to_owned(), ..Page::default() };
    page.lead = sentence(&mask.prose(&finding.reason));
    page.warnings = result.warnings.iter().map(|warning| mask.prose(warning)).collect();
    figures(&mut page, finding);

    page.section("The counterexample", counterexample(result, mask));
    let sql = &|sql: &str| mask.sql(sql);
    let both = [("Original", original), ("Rewrite", rewrite)]
        .map(|(title, text)| Block::titled(title, [change::statement(text, sql)]));
    page.section(
        "The rewrite",
        [
            Block::background([change::diff(original, rewrite, sql)]),
            Block::folded("Both statements in full", [Block::beside(both)]),
        ],
    );
    page.section(
        "On the real rows",
        finding.data.difference.iter().flat_map(|difference| on_real_rows(difference, mask)),
    );
    let unmet = finding
        .search
        .iter()
        .flat_map(|search| &search.never_reached)
        .map(|condition| fitted(&mask.observed(condition), mask));
    let open = finding.undetermined.iter().map(|what| mask.prose(what));
    let strength = (finding.verdict == Verdict::Tested)
        .then(|| "A search that finds no difference is strong evidence, and no proof.".to_owned());
    page.section(
        "Where the check stops",
        [
            Block::Text(strength.unwrap_or_default()),
            Block::titled("Left open by the original, so not always compared", [Block::List(open.collect())]),
            Block::titled("Conditions that no generated rows satisfied", [Block::List(unmet.collect())]),
        ],
    );
    page.footer.push(took("The check", result.elapsed_ms, result.fork.as_ref(), mask));
    page
}

fn figures(page: &mut Page, finding: &Finding) {
    let outcome = match finding.data.outcome {
        DataOutcome::Equal => "equal",
        DataOutcome::Empty => "both empty",
        DataOutcome::Different => "different",
        DataOutcome::Unclear => "unclear",
        DataOutcome::OriginalTimedOut | DataOutcome::RewriteTimedOut => "out of time",
        _ => "not compared",
    };
    let rows = finding.data.rows.map(|rows| format!("the original gave {}", count(rows as f64, "row")));
    page.figure("On the real rows", outcome, rows.unwrap_or_default());
    let Some(search) = finding.search.as_ref().filter(|search| search.databases > 0) else { return };
    let more =
        |count: u64, what: &str| if count > 0 { format!("{what} {count} more") } else { String::new() };
    let basis = [
        format!("{} gave rows", number(search.with_rows as f64)),
        more(search.rejected, "the schema turned down"),
        more(search.skipped, "the original failed on"),
        units::time(search.elapsed_ms),
        format!("seed {}", search.seed),
    ];
    page.figure("Generated databases", number(search.databases as f64), joined(basis));
    if finding.verdict != Verdict::Different && search.conditions > 0 {
        let reached = search.conditions.saturating_sub(search.never_reached.len());
        page.figure(
            "Conditions reached",
            format!("{reached} of {}", search.conditions),
            "predicates, joins and limits",
        );
    }
}

pub(super) fn witness(statements: &[String], mask: &Mask) -> Block {
    Block::titled(
        "Generated rows, for an empty copy of the schema",
        [Block::Script(mask.generated(&statements.join("\n")))],
    )
}

fn counterexample(result: &Verification, mask: &Mask) -> Vec<Block> {
    let finding = &result.finding;
    let Some(statements) = &finding.witness else { return Vec::new() };
    // Borrowed values cannot be told from made ones, so all of them go.
    let everything = mask.fresh(true);
    let mask = if finding.witness_has_real_values { &everything } else { mask };
    let mut blocks = Vec::new();
    if finding.witness_has_real_values {
        let hidden = if mask.hides_nothing() { "" } else { ", so its values are hidden" };
        blocks.push(Block::Text(format!("It borrows values from the real rows{hidden}.")));
    }
    blocks.push(witness(statements, mask));
    if !finding.witness_params.is_empty() {
        blocks.push(Block::Text(format!(
            "Then run both statements with {}.",
            timing::values(&finding.witness_params, mask)
        )));
    }
    if let Some(answers) = &finding.witness_answers {
        let sql = [result.original.sql.as_str(), &result.rewrite.sql, &statements.join("\n")];
        let generated = Generated::new(&sql, &finding.witness_params, finding.witness_answers_are_generated);
        let shows = |value: &str| mask.hides_nothing() || !mask.redacts() && generated.explains(value);
        let answer = |side: &str, rows: &[Row], all: u64| {
            let amount = count(all as f64, "row");
            let title = match &answers.table {
                Some(table) => format!("{side} leaves {amount} in {table}"),
                None => format!("{side} returns {amount}"),
            };
            if rows.is_empty() {
                return Block::Text(title + ".");
            }
            let start = if (rows.len() as u64) < all { ", starting with these" } else { "" };
            Block::titled(title + start, [table(rows, answers, &shows, mask)])
        };
        let rewrite = match &answers.error {
            Some(error) => failure(error, mask),
            None => answer("The rewrite", &answers.rewrite, answers.rewrite_count),
        };
        blocks.push(Block::beside([
            answer("The original", &answers.original, answers.original_count),
            rewrite,
        ]));
    }
    blocks
}

/// A report says only how many there are.
fn on_real_rows(difference: &Difference, mask: &Mask) -> Vec<Block> {
    let amounts = format!(
        "The original gives {} and the rewrite {}.",
        count(difference.original_count as f64, "row"),
        number(difference.rewrite_count as f64)
    );
    let mut blocks = vec![match &difference.error {
        Some(error) => failure(error, mask),
        None if mask.hides_nothing() => Block::Text(amounts),
        None => {
            Block::Text(amounts + " Those that differ are real rows, so they are only in the result's file.")
        }
    }];
    if mask.hides_nothing() {
        let place = difference.table.as_ref().map(|table| format!(" in {table}")).unwrap_or_default();
        for (side, rows) in [("original", &difference.original), ("rewrite", &difference.rewrite)] {
            let title = format!("The first that only the {side} has{place}");
            blocks.push(Block::titled(title, [table(rows, difference, &|_| true, mask)]));
        }
    }
    blocks
}

fn failure(error: &str, mask: &Mask) -> Block {
    Block::Text(format!("The rewrite fails: {}", mask.server_message(error)))
}

/// A value is quoted where its blanks could not be seen, or it could be taken for NULL.
fn table(rows: &[Row], answers: &Difference, shows: &dyn Fn(&str) -> bool, mask: &Mask) -> Block {
    let cell = |value: &Option<String>| match value.as_deref() {
        None => "NULL".to_owned(),
        Some(text) if !shows(text) => HIDDEN.to_owned(),
        Some(text) if text.is_empty() || text.trim() != text || text == "NULL" => {
            quote_literal(&fitted(text, mask))
        }
        Some(text) => fitted(text, mask),
    };
    let rows = rows.iter().map(|row| row.iter().map(cell).collect()).collect();
    Block::Table(Table { header: answers.columns.clone(), rows })
}

fn fitted(text: &str, mask: &Mask) -> String {
    if mask.hides_nothing() { shortened(text, VALUE_CHARS) } else { text.to_owned() }
}
