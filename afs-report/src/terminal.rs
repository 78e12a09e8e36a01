//! A page as text for a terminal, without what is folded, drawn or background.

use afs_sql::{Piece, pieces};

use crate::layout::{printable, shortened, table};
use crate::page::{Block, NOT_RUNNABLE, Page, Plot, is_runnable};

/// The unchanged lines that are kept on each side of a changed one.
const DIFF_CONTEXT: usize = 2;
/// The width of the first column of a brief table, which leaves room for the figures beside it.
const BRIEF_LABEL_CHARS: usize = 60;

pub(crate) fn document(page: &Page) -> String {
    let figures = page.figures.iter().map(|it| vec![it.label.to_owned(), it.value.clone(), it.note.clone()]);
    let mut parts = vec![lines([page.verdict.clone(), page.lead.clone(), grid(&[], figures.collect(), 1)])];
    parts.extend(page.sections.iter().map(|(title, blocks)| titled(title, blocks, 0)));
    parts.push(lines(page.warnings.iter().map(|warning| format!("Take care: {warning}"))));
    let subject = (!page.subject.is_empty()).then(|| format!("For {}.", page.subject));
    parts.push(lines(subject.into_iter().chain(page.footer.clone()).chain(page.next_steps.clone())));
    parts.retain(|part| !part.is_empty());
    printable(&parts.join("\n\n"))
}

fn block(this: &Block, depth: usize) -> String {
    match this {
        Block::Text(words) => indented(words, depth),
        Block::List(items) => {
            lines(items.iter().map(|item| indented(&format!("- {}", item.replace('\n', "\n  ")), depth)))
        }
        Block::ModelSays(words) => {
            titled("A language model's words, not checked", &[Block::Text(words.clone())], depth)
        }
        Block::Script(sql) if !is_runnable(sql) => lines([code(sql, depth), indented(NOT_RUNNABLE, depth)]),
        Block::Sql(sql) | Block::Script(sql) => code(sql, depth),
        Block::Diff(diff) => indented(&around_changes(diff), depth),
        Block::Table(_) | Block::Plot(_) => {
            let (header, rows) = cells(this);
            grid(&header, rows, depth)
        }
        Block::Brief(most, inner) => brief(*most, inner, depth),
        Block::Titled(title, blocks) | Block::Long(title, blocks) => titled(title, blocks, depth),
        Block::Beside(blocks) => lines(blocks.iter().map(|inner| block(inner, depth))),
        Block::Folded(..) | Block::Background(_) | Block::Curve(_) | Block::Plan(_) => String::new(),
    }
}

fn titled(title: &str, blocks: &[Block], depth: usize) -> String {
    let has_parts =
        |block: &Block| matches!(block, Block::Titled(_, inner) | Block::Long(_, inner) if inner.len() > 1);
    let mut shown: Vec<_> = blocks.iter().map(|inner| block(inner, depth + 1)).collect();
    shown.retain(|text| !text.is_empty());
    if shown.is_empty() {
        return String::new();
    }
    let gap = if depth == 0 && blocks.iter().any(has_parts) { "\n\n" } else { "\n" };
    format!("{}:\n{}", indented(title.trim_end_matches('.'), depth), shown.join(gap))
}

/// SQL is not indented where that would change a string or a name that spans lines.
fn code(sql: &str, depth: usize) -> String {
    let spans_lines =
        pieces(sql).any(|(piece, text)| piece != Piece::Space && text.trim_end().contains('\n'));
    if spans_lines { sql.trim().to_owned() } else { indented(sql.trim(), depth) }
}

fn around_changes(diff: &[(char, String)]) -> String {
    let is_near_change = |at: usize| {
        let near = &diff[at.saturating_sub(DIFF_CONTEXT)..diff.len().min(at + DIFF_CONTEXT + 1)];
        near.iter().any(|(sign, _)| *sign != ' ')
    };
    lines(diff.iter().enumerate().filter_map(|(at, (sign, line))| match is_near_change(at) {
        true => Some(format!("{sign}{line}")),
        false => (at == 0 || is_near_change(at - 1)).then(|| " ...".to_owned()),
    }))
}

fn brief(most: usize, inner: &Block, depth: usize) -> String {
    let (header, mut rows) = cells(inner);
    let more = (rows.len() > most).then(|| format!("and {} more, in the JSON", rows.len() - most));
    rows.truncate(most);
    rows.iter_mut().for_each(|row| row[0] = shortened(&row[0], BRIEF_LABEL_CHARS));
    lines([grid(&header, rows, depth), indented(&more.unwrap_or_default(), depth)])
}

/// The header and the rows of a table, or of a plot's words.
fn cells(block: &Block) -> (Vec<&str>, Vec<Vec<String>>) {
    match block {
        Block::Table(table) => (table.header.iter().map(String::as_str).collect(), table.rows.clone()),
        Block::Plot(Plot { header, rows, .. }) => {
            // A value shares its column with its note, since their heading is wider than the values alone.
            let width = rows.iter().map(|row| row.value.chars().count()).max().unwrap_or(0);
            let rows =
                rows.iter().map(|it| vec![it.label.clone(), format!("{:width$}  {}", it.value, it.note)]);
            (header.to_vec(), rows.collect())
        }
        _ => (Vec::new(), Vec::new()),
    }
}

fn grid(header: &[&str], rows: Vec<Vec<String>>, depth: usize) -> String {
    if rows.is_empty() {
        return String::new();
    }
    lines(table(header, rows).lines().map(|line| indented(line.strip_prefix(' ').unwrap_or(line), depth)))
}

fn indented(text: &str, depth: usize) -> String {
    let indent = |line: &str| if line.is_empty() { String::new() } else { "  ".repeat(depth) + line };
    text.lines().map(indent).collect::<Vec<_>>().join("\n")
}

/// The parts that are not empty, each on its own lines.
fn lines(parts: impl IntoIterator<Item = String>) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn indenting_never_reaches_into_a_string() {
        assert_eq!(code("SELECT 'a' -- b\nFROM t", 1), "  SELECT 'a' -- b\n  FROM t");
        assert_eq!(code("SELECT 'a\nb'", 1), "SELECT 'a\nb'");
    }

    #[test]
    fn a_diff_keeps_two_lines_around_a_change() {
        let diff: Vec<_> =
            "    +   ".chars().zip('a'..).map(|(sign, line)| (sign, line.to_string())).collect();
        assert_eq!(around_changes(&diff), " ...\n c\n d\n+e\n f\n g\n ...");
    }
}
