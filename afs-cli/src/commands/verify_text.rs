//! A verification as text.

use afs::verify::{Difference, Effort, Finding, Row};
use afs::{Verification, quote_literal};
use afs_report::table;

/// The most characters shown of one value or condition.
const WIDTH: usize = 80;

pub(super) fn render(result: &Verification) -> String {
    let finding = &result.finding;
    let mut sections = vec![format!("{}: {}.", finding.verdict, finding.reason)];
    sections.extend(witness(finding));
    if let Some(difference) = &finding.data.difference {
        let labels = ["Only the original has", "Only the rewrite has"];
        sections.push(format!(
            "On the real rows, the first that differ:\n\n{}",
            sides(difference, labels, false)
        ));
    }
    if !finding.undetermined.is_empty() {
        let open = finding.undetermined.join(", ");
        sections.push(format!("Not compared wherever the original leaves it open: {open}."));
    }
    sections.extend(finding.search.iter().filter(|effort| effort.databases > 0).map(effort));
    sections.extend(result.warnings.iter().map(|warning| format!("Warning: {warning}")));
    sections.join("\n\n")
}

fn witness(finding: &Finding) -> Option<String> {
    let real = if finding.witness_has_real_values { " It holds values from the real rows." } else { "" };
    let mut text = format!("To see it, run this on an empty copy of the schema.{real}\n\n");
    text += &indent(&finding.witness.as_ref()?.join("\n"));
    if !finding.witness_params.is_empty() {
        let value = |(value, n): (&Option<String>, usize)| {
            format!("${n} = {}", value.as_deref().map_or("NULL".into(), quote_literal))
        };
        let values: Vec<_> = finding.witness_params.iter().zip(1..).map(value).collect();
        text += &format!("\n\nThen run both statements with {}.", values.join(", "));
    }
    let answers = finding.witness_answers.as_ref()?;
    let labels = if answers.table.is_some() {
        ["The original leaves", "The rewrite leaves"]
    } else {
        ["The original returns", "The rewrite returns"]
    };
    Some(format!("{text}\n\n{}", sides(answers, labels, true)))
}

/// With `whole`, the rows are the start of each answer, and not just those that differ.
fn sides(difference: &Difference, labels: [&str; 2], whole: bool) -> String {
    let place = difference.table.as_ref().map(|table| format!(" in {table}")).unwrap_or_default();
    let header: Vec<_> = difference.columns.iter().map(String::as_str).collect();
    let side = |label: &str, rows: &[Row], count: u64| {
        let cell = |value: &Option<String>| value.as_deref().map_or("NULL".into(), shown);
        let grid = indent(&table(&header, rows.iter().map(|row| row.iter().map(cell).collect())));
        match (rows.len() as u64, whole) {
            (0, true) => Some(format!("{label} no rows{place}.")),
            (0, false) => None,
            (listed, true) if listed < count => Some(format!("{label} {count} rows{place}, first:\n{grid}")),
            _ => Some(format!("{label}{place}:\n{grid}")),
        }
    };
    let rewrite = match &difference.error {
        Some(error) => Some(format!("The rewrite fails: {error}")),
        None => side(labels[1], &difference.rewrite, difference.rewrite_count),
    };
    let original = side(labels[0], &difference.original, difference.original_count);
    original.into_iter().chain(rewrite).collect::<Vec<_>>().join("\n\n")
}

/// A value such that blanks at its ends can be seen.
fn shown(value: &str) -> String {
    let short: String = value.chars().take(WIDTH).collect();
    let short = if short.len() < value.len() { short + "..." } else { short };
    if value.is_empty() || value.trim() != value || value == "NULL" { format!("'{short}'") } else { short }
}

fn effort(effort: &Effort) -> String {
    let mut text = format!(
        "Search: {} databases, {} with rows, in {:.1} s (seed {}).",
        effort.databases,
        effort.with_rows,
        effort.elapsed_ms / 1e3,
        effort.seed
    );
    if effort.rejected > 0 {
        text += &format!(" The schema turned down {} more.", effort.rejected);
    }
    if effort.skipped > 0 {
        text += &format!(" The original failed on {} more.", effort.skipped);
    }
    if !effort.never_reached.is_empty() {
        let conditions: Vec<_> = effort.never_reached.iter().map(|condition| shown(condition)).collect();
        text += &format!("\nNever satisfied:\n{}", indent(&conditions.join("\n")));
    }
    text
}

fn indent(text: &str) -> String {
    format!("  {}", text.replace('\n', "\n  "))
}
