//! A page as GitHub-flavoured Markdown.

use crate::html::escape;
use crate::page::{Block, NOT_RUNNABLE, Page, Step, Table, is_runnable};
use crate::{printable, shortened};

/// GitHub takes 65,536 characters in a comment. This leaves a few for whoever posts it.
const MOST_BYTES: usize = 65_000;

/// How much of a page is written.
#[derive(Clone, Copy)]
struct Room {
    /// The parts of what is folded away.
    folded: usize,
    /// The rows of a table, the items of a list, and the parts of a section.
    items: usize,
    /// The characters of one text. Code that has more is left out whole, since a part of it could be run.
    chars: usize,
}

/// Each is tried in turn. Details go first, then the ends of long lists, and the SQL to run goes last.
const ROOMS: [(usize, usize, usize); 10] = [
    (usize::MAX, usize::MAX, usize::MAX),
    (30, usize::MAX, usize::MAX),
    (10, 100, 30_000),
    (0, 100, 30_000),
    (0, 30, 30_000),
    (0, 10, 30_000),
    (0, 10, 4_000),
    (0, 6, 500),
    (0, 3, 100),
    (0, 1, 30),
];
const SHORTENED: &str = "*This report was shortened to fit a GitHub comment. The HTML report and the result's JSON have all of it.*";

pub(crate) fn document(page: &Page) -> String {
    let mut document = String::new();
    for (folded, items, chars) in ROOMS {
        document = Room { folded, items, chars }.document(page, !document.is_empty());
        if document.len() <= MOST_BYTES {
            break;
        }
    }
    document
}

impl Room {
    fn document(self, page: &Page, is_shortened: bool) -> String {
        let mut parts = vec![format!("## {}", self.text(&page.verdict)), self.text(&page.lead)];
        if !page.figures.is_empty() {
            let rows =
                page.figures.iter().map(|it| vec![it.label.to_owned(), it.value.clone(), it.note.clone()]);
            self.block(&Block::table(&["", "Result", "Basis"], rows), 0, &mut parts);
        }
        parts.extend(is_shortened.then(|| SHORTENED.to_owned()));
        let warnings = page.warnings.iter().take(self.items);
        parts.extend(warnings.map(|warning| format!("> **Take care:** {}", self.text(warning))));
        parts.push(left_out(page.warnings.len(), self.items, "warnings"));
        for (title, blocks) in &page.sections {
            parts.push(format!("### {title}"));
            self.blocks(blocks, self.items, 0, &mut parts);
        }
        let source = format!(
            "afs {}{}{}.",
            page.command,
            if page.subject.is_empty() { "" } else { ", " },
            page.subject
        );
        parts.extend(["---".to_owned(), self.text(&format!("{source} {}", page.footer.join(" ")))]);
        parts.retain(|part| !part.is_empty());
        parts.join("\n\n") + "\n"
    }

    fn blocks(self, blocks: &[Block], most: usize, level: usize, parts: &mut Vec<String>) {
        blocks.iter().take(most).for_each(|inner| self.block(inner, level, parts));
        parts.push(left_out(blocks.len(), most, "parts"));
    }

    /// No block is indented, since that would change a string that spans lines.
    fn block(self, this: &Block, level: usize, parts: &mut Vec<String>) {
        match this {
            Block::Text(words) => parts.push(self.text(words)),
            Block::List(items) => {
                parts.push(lines(items.iter().take(self.items).map(|item| format!("- {}", self.text(item)))));
                parts.push(left_out(items.len(), self.items, "items"));
            }
            Block::ModelSays(words) => {
                let words = shortened(words, self.chars);
                let paragraphs = words.lines().filter(|line| !line.trim().is_empty());
                let quoted: String = paragraphs.map(|line| format!("\n>\n> {}", text(line))).collect();
                parts.push(format!("> **A language model's words, not checked**{quoted}"));
            }
            Block::Sql(sql) => parts.push(self.code("sql", sql)),
            Block::Script(sql) => {
                parts.push(self.code("sql", sql));
                parts.extend((!is_runnable(sql)).then(|| format!("*{NOT_RUNNABLE}*")));
            }
            Block::Diff(diff) => {
                parts
                    .push(self.code("diff", &lines(diff.iter().map(|(sign, line)| format!("{sign}{line}")))));
            }
            Block::Table(table) => {
                parts.extend([self.table(table), left_out(table.rows.len(), self.items, "rows")])
            }
            Block::Plot(plot) => {
                let rows =
                    plot.rows.iter().map(|row| vec![row.label.clone(), row.value.clone(), row.note.clone()]);
                self.block(&Block::table(&[plot.header[0], plot.header[1], ""], rows), level, parts);
            }
            // The table beside it has the same figures.
            Block::Curve(_) => {}
            Block::Plan(steps) => parts.push(self.code("text", &lines(steps.iter().map(step)))),
            Block::Titled(title, blocks) => {
                parts.push(format!("{} {}", "#".repeat(4 + level.min(2)), self.text(title)));
                self.blocks(blocks, self.items, level + 1, parts);
            }
            Block::Folded(title, _) if self.folded == 0 => {
                parts.push(format!("*Left out:* {}", self.text(title)))
            }
            Block::Folded(title, blocks) | Block::Long(title, blocks) => {
                let title = unlinked(&escape(&one_line(&shortened(title, self.chars))));
                parts.push(format!("<details><summary>{title}</summary>"));
                let most = if matches!(this, Block::Folded(..)) { self.folded } else { self.items };
                self.blocks(blocks, most, level + 1, parts);
                parts.push("</details>".to_owned());
            }
            Block::Brief(_, inner) => self.block(inner, level, parts),
            Block::Beside(blocks) | Block::Background(blocks) => {
                self.blocks(blocks, self.items, level, parts)
            }
        }
    }

    fn text(self, words: &str) -> String {
        text(&shortened(words, self.chars))
    }

    fn code(self, language: &str, code: &str) -> String {
        match code.chars().count() {
            length if length > self.chars => format!("*Left out: {length} characters of {language}.*"),
            _ => fenced(language, code),
        }
    }

    fn table(self, table: &Table) -> String {
        // A counterexample has as many columns as its statement.
        let columns = self.chars.min(table.header.len());
        let row = |cells: &Vec<String>| {
            format!(
                "|{}",
                String::from_iter(cells.iter().take(columns).map(|cell| format!(" {} |", self.text(cell))))
            )
        };
        let rule = (0..columns).map(|column| if table.is_numeric(column) { "--:|" } else { "---|" });
        let head = [row(&table.header), format!("|{}", String::from_iter(rule))];
        let rows = lines(head.into_iter().chain(table.rows.iter().take(self.items).map(row)));
        format!("{rows}\n\n{}", left_out(table.header.len(), columns, "columns")).trim_end().to_owned()
    }
}

fn left_out(all: usize, shown: usize, what: &str) -> String {
    if all > shown { format!("*Left out: the last {} of {all} {what}.*", all - shown) } else { String::new() }
}

fn lines(lines: impl Iterator<Item = String>) -> String {
    lines.collect::<Vec<_>>().join("\n")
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
