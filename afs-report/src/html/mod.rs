//! A page as HTML that fetches nothing.

mod plot;
mod scale;

use afs_sql::{Piece, pieces};

use crate::mask::HIDDEN;
use crate::page::{Block, NOT_RUNNABLE, Page, Step, Table, Tone, is_runnable};
use crate::printable;

const STYLE: &str = include_str!("style.css");
const COPY_BUTTONS: &str = include_str!("copy.js");
/// The one script that the page's policy lets run: `openssl dgst -sha256 -binary copy.js | base64`.
const COPY_BUTTONS_SHA256: &str = "ZMfSQF/ClmkM+c5w6cT3I9pnLo/QctaIHH56LsD4EQ0=";

pub(crate) fn document(page: &Page) -> String {
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'; \
         script-src 'sha256-{COPY_BUTTONS_SHA256}'; base-uri 'none'; form-action 'none'\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta name=\"color-scheme\" content=\"light dark\">\n<title>{} · afs {}</title>\n\
         <style>\n{STYLE}</style>\n</head>\n<body class=\"afs-page\">\n<main>{}</main>\n\
         <script>{COPY_BUTTONS}</script>\n</body>\n</html>\n",
        escape(&page.verdict),
        page.command,
        report(page)
    )
}

/// For a page of someone else's: it has no script, and its styles reach nothing outside it.
pub(crate) fn fragment(page: &Page) -> String {
    format!("<style>\n{STYLE}</style>\n{}\n", report(page))
}

/// Text for an element, or for an attribute in double quotes.
pub(crate) fn escape(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

fn each<T>(items: impl IntoIterator<Item = T>, html: impl FnMut(T) -> String) -> String {
    items.into_iter().map(html).collect()
}

fn report(page: &Page) -> String {
    let tone = match page.tone {
        Tone::Good => "good",
        Tone::Bad => "bad",
        Tone::Doubtful => "doubtful",
        Tone::Neutral => "neutral",
    };
    let figures = each(&page.figures, |it| {
        format!(
            "<div><dt>{}</dt><dd><b>{}</b><small>{}</small></dd></div>",
            it.label,
            escape(&it.value),
            escape(&it.note)
        )
    });
    let warnings = match &page.warnings[..] {
        [] => String::new(),
        [one] => format!("<div class=\"afs-warning\"><b>Take care.</b> {}</div>\n", escape(one)),
        several => format!("<div class=\"afs-warning\"><b>Take care</b>{}</div>\n", list(several)),
    };
    let sections = each(&page.sections, |(title, inner)| {
        format!("<section><h2>{title}</h2>\n{}</section>\n", blocks(inner, 0))
    });
    // MathJax would take the text between `$1` and `$2` for a formula.
    format!(
        "<div class=\"afs-report tex2jax_ignore mathjax_ignore\">\n<header class=\"afs-{tone}\">\
         <p class=\"afs-source\"><code>afs {}</code> {}</p>\n<h1>{}</h1>\n<p class=\"afs-lead\">{}</p></header>\n\
         <dl class=\"afs-figures\">{figures}</dl>\n{warnings}{sections}<footer>{}</footer>\n</div>",
        page.command,
        escape(&page.subject),
        escape(&page.verdict),
        escape(&page.lead),
        each(&page.footer, |line| format!("<p>{}</p>", escape(line))),
    )
}

fn blocks(blocks: &[Block], level: usize) -> String {
    each(blocks, |inner| block(inner, level) + "\n")
}

fn block(block: &Block, level: usize) -> String {
    match block {
        Block::Text(text) => format!("<p>{}</p>", escape(text)),
        Block::List(items) => list(items),
        Block::ModelSays(text) => {
            format!(
                "<aside><small>A language model's words, not checked</small><p>{}</p></aside>",
                escape(text.trim())
            )
        }
        Block::Script(sql) if is_runnable(sql) => {
            format!("<div class=\"afs-script\"><pre>{}</pre></div>", coloured(sql.trim()))
        }
        Block::Script(sql) => {
            format!("<div><pre>{}</pre><small>{NOT_RUNNABLE}</small></div>", coloured(sql.trim()))
        }
        Block::Sql(sql) => format!("<pre>{}</pre>", coloured(sql.trim())),
        Block::Diff(lines) => {
            let line = |(sign, line): &(char, String)| match sign {
                '+' => format!("<ins>{}</ins>", coloured(line)),
                '-' => format!("<del>{}</del>", coloured(line)),
                _ => format!("<span>{}</span>", coloured(line)),
            };
            format!("<pre class=\"afs-diff\">{}</pre>", each(lines, line))
        }
        Block::Table(rows) => table(rows),
        Block::Plot(rows) => plot::rows(rows),
        Block::Curve(points) => plot::curve(points),
        Block::Plan(steps) => format!("<ol class=\"afs-plan\">{}</ol>", each(steps, step)),
        Block::Titled(title, inner) => {
            let heading = 3 + level.min(1);
            format!(
                "<div class=\"afs-group\"><h{heading}>{}</h{heading}>\n{}</div>",
                escape(title),
                blocks(inner, level + 1)
            )
        }
        Block::Folded(title, inner) | Block::Long(title, inner) => format!(
            "<details><summary>{}</summary><div class=\"afs-group\">\n{}</div></details>",
            escape(title),
            blocks(inner, level + 1)
        ),
        Block::Background(inner) => blocks(inner, level),
        Block::Brief(_, inner) => self::block(inner, level),
        Block::Beside(inner) => format!("<div class=\"afs-beside\">\n{}</div>", blocks(inner, level)),
    }
}

fn list(items: &[String]) -> String {
    format!("<ul>{}</ul>", each(items, |item| format!("<li>{}</li>", escape(item))))
}

fn coloured(sql: &str) -> String {
    each(pieces(&printable(sql)), |(piece, text)| {
        let class = match piece {
            Piece::Word if text == HIDDEN => "hidden",
            Piece::Word if text.len() > 1 && text.bytes().all(|byte| byte.is_ascii_uppercase()) => "keyword",
            Piece::String if text.starts_with('$') => return escape(text),
            Piece::String | Piece::Number | Piece::Parameter => "value",
            Piece::Comment => "comment",
            _ => return escape(text),
        };
        format!("<span class=\"afs-{class}\">{}</span>", escape(text))
    })
}

fn table(table: &Table) -> String {
    let classes: Vec<_> = (0..table.header.len())
        .map(|column| if table.is_numeric(column) { " class=\"afs-number\"" } else { "" })
        .collect();
    let row = |cells: &[String], tag: &str| {
        let cell = |(cell, class): (&String, &&str)| format!("<{tag}{class}>{}</{tag}>", escape(cell));
        format!("<tr>{}</tr>\n", each(cells.iter().zip(&classes), cell))
    };
    format!(
        "<div class=\"afs-table\"><table><thead>{}</thead><tbody>{}</tbody></table></div>",
        row(&table.header, "th"),
        each(&table.rows, |cells| row(cells, "td"))
    )
}

fn step(step: &Step) -> String {
    let conditions =
        each(&step.conditions, |(name, sql)| format!("<small>{name} <code>{}</code></small>", coloured(sql)));
    let share = each(step.share, |share| {
        format!("<span class=\"afs-share\">{0:.0}%<i style=\"--share:{0:.0}%\"></i></span>", 100.0 * share)
    });
    format!(
        "<li{} style=\"--depth:{}\"><div><b>{}</b><small>{}</small>{conditions}</div>{share}</li>\n",
        if step.is_hot { " class=\"afs-hot\"" } else { "" },
        step.depth,
        escape(&step.label),
        escape(&step.facts),
    )
}
