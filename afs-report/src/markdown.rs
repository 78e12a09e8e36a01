//! A page as GitHub-flavoured Markdown.

use crate::html::escape;
use crate::page::{Block, NOT_RUNNABLE, Page, Step, Table, is_runnable};
use crate::printable;

pub(crate) fn document(page: &Page) -> String {
    let mut parts = vec![format!("## {}", text(&page.verdict)), text(&page.lead)];
    if !page.figures.is_empty() {
        let rows = page.figures.iter().map(|it| vec![it.label.to_owned(), it.value.clone(), it.note.clone()]);
        block(&Block::table(&["", "Result", "Basis"], rows), 0, &mut parts);
    }
    parts.extend(page.warnings.iter().map(|warning| format!("> **Take care:** {}", text(warning))));
    for (title, blocks) in &page.sections {
        parts.push(format!("### {title}"));
        blocks.iter().for_each(|inner| block(inner, 0, &mut parts));
    }
    let source =
        format!("afs {}{}{}.", page.command, if page.subject.is_empty() { "" } else { ", " }, page.subject);
    parts.extend(["---".to_owned(), text(&format!("{source} {}", page.footer.join(" ")))]);
    parts.retain(|part| !part.is_empty());
    parts.join("\n\n") + "\n"
}

/// No block is indented, since that would change a string that spans lines.
fn block(this: &Block, level: usize, parts: &mut Vec<String>) {
    match this {
        Block::Text(words) => parts.push(text(words)),
        Block::List(items) => parts.push(lines(items.iter().map(|item| format!("- {}", text(item))))),
        Block::ModelSays(words) => {
            let paragraphs = words.lines().filter(|line| !line.trim().is_empty());
            let quoted: String = paragraphs.map(|line| format!("\n>\n> {}", text(line))).collect();
            parts.push(format!("> **A language model's words, not checked**{quoted}"));
        }
        Block::Sql(sql) => parts.push(fenced("sql", sql)),
        Block::Script(sql) => {
            parts.push(fenced("sql", sql));
            parts.extend((!is_runnable(sql)).then(|| format!("*{NOT_RUNNABLE}*")));
        }
        Block::Diff(diff) => {
            parts.push(fenced("diff", &lines(diff.iter().map(|(sign, line)| format!("{sign}{line}")))));
        }
        Block::Table(rows) => parts.push(table(rows)),
        Block::Plot(plot) => {
            let rows =
                plot.rows.iter().map(|row| vec![row.label.clone(), row.value.clone(), row.note.clone()]);
            block(&Block::table(&[plot.header[0], plot.header[1], ""], rows), level, parts);
        }
        // The table beside it has the same figures.
        Block::Curve(_) => {}
        Block::Plan(steps) => parts.push(fenced("text", &lines(steps.iter().map(step)))),
        Block::Titled(title, blocks) => {
            parts.push(format!("{} {}", "#".repeat(4 + level.min(2)), text(title)));
            blocks.iter().for_each(|inner| block(inner, level + 1, parts));
        }
        Block::Folded(title, blocks) | Block::Long(title, blocks) => {
            parts.push(format!("<details><summary>{}</summary>", unlinked(&escape(&one_line(title)))));
            blocks.iter().for_each(|inner| block(inner, level + 1, parts));
            parts.push("</details>".to_owned());
        }
        Block::Brief(_, inner) => block(inner, level, parts),
        Block::Beside(blocks) | Block::Background(blocks) => {
            blocks.iter().for_each(|inner| block(inner, level, parts))
        }
    }
}

fn lines(lines: impl Iterator<Item = String>) -> String {
    lines.collect::<Vec<_>>().join("\n")
}

fn table(table: &Table) -> String {
    let row = |cells: &Vec<String>| {
        format!("|{}", String::from_iter(cells.iter().map(|cell| format!(" {} |", text(cell)))))
    };
    let rule = (0..table.header.len()).map(|column| if table.is_numeric(column) { "--:|" } else { "---|" });
    lines(
        [row(&table.header), format!("|{}", String::from_iter(rule))]
            .into_iter()
            .chain(table.rows.iter().map(row)),
    )
}

fn step(step: &Step) -> String {
    let share = step.share.map_or_else(String::new, |share| format!("{:.0}%", 100.0 * share));
    let (indent, heat) = ("  ".repeat(step.depth), if step.is_hot { '*' } else { ' ' });
    let facts = if step.facts.is_empty() { String::new() } else { format!("  ({})", step.facts) };
    let conditions = step.conditions.iter().map(|(name, sql)| format!("\n{:6}{indent}  {name}: {sql}", ""));
    format!("{share:>4}{heat} {indent}{}{facts}{}", step.label, String::from_iter(conditions))
}

/// The fence is longer than any run of backticks inside it.
fn fenced(language: &str, code: &str) -> String {
    let longest = code.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}{language}\n{}\n{fence}", printable(code).trim_end())
}

fn one_line(words: &str) -> String {
    printable(words).split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Words on one line, none of which is markup.
fn text(words: &str) -> String {
    let chars: Vec<_> = one_line(words).chars().collect();
    let leading_digits = chars.iter().take_while(|c| c.is_ascii_digit()).count();
    let mut safe = String::new();
    for (at, &c) in chars.iter().enumerate() {
        let (before, after) = (at.checked_sub(1).map(|at| chars[at]), chars.get(at + 1).copied());
        let is_markup = match c {
            '\\' | '`' | '*' | '[' | ']' | '|' | '~' | '$' | '#' => true,
            '_' => !(before.is_some_and(char::is_alphanumeric) && after.is_some_and(char::is_alphanumeric)),
            '-' | '+' | '=' => at == 0,
            // A list's number, or an address that would become a link.
            '.' | ')' if at == leading_digits && after.is_none_or(|next| next == ' ') => true,
            '.' => before.is_some_and(|c| c.eq_ignore_ascii_case(&'w')),
            ':' => after == Some('/'),
            _ => false,
        };
        match c {
            '&' => safe.push_str("&amp;"),
            '<' => safe.push_str("&lt;"),
            '>' => safe.push_str("&gt;"),
            _ => safe.extend(is_markup.then_some('\\').into_iter().chain([c])),
        }
    }
    unlinked(&safe)
}

/// A forge takes `@name` for a person to notify however it is escaped, unless a word joiner parts the two.
fn unlinked(escaped: &str) -> String {
    escaped.replace('@', "@&NoBreak;")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_are_never_markup() {
        assert_eq!(
            text("1. a_b _c_ | ![x](https://y)\n# <b> $1"),
            r"1\. a_b \_c\_ \| !\[x\](https\://y) \# &lt;b&gt; \$1"
        );
        assert_eq!(text("- 1.5 ms for @all"), r"\- 1.5 ms for @&NoBreak;all");
    }

    #[test]
    fn code_cannot_close_its_fence() {
        assert_eq!(fenced("sql", "a\n````\nb"), "`````sql\na\n````\nb\n`````");
    }
}
