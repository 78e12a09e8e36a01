//! Pieces that every report uses.

use comfy_table::{Table, presets};

/// Text with its control characters spelled out, so that a name cannot drive the terminal.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.replace("\r\n", "\n").chars() {
        if drives_terminal(c) {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe
}

/// Whether a character controls a terminal, or reorders the text around it.
#[inline]
pub fn drives_terminal(c: char) -> bool {
    matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
        || (c.is_control() && c != '\n' && c != '\t')
}

/// Aligned columns under a header, with no borders.
pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header.iter().copied());
    for row in rows {
        table.add_row(row.iter().map(|cell| printable(cell)));
    }
    table.trim_fmt()
}

pub(crate) fn indent(text: &str) -> String {
    text.lines().map(|line| format!("  {line}")).collect::<Vec<_>>().join("\n")
}

/// The lines that differ, marked `-` and `+`, with a little context.
pub(crate) fn diff(before: &str, after: &str) -> String {
    let (before, after) = (format!("{}\n", before.trim_end()), format!("{}\n", after.trim_end()));
    let unified = similar::TextDiff::from_lines(&before, &after).unified_diff().context_radius(2).to_string();
    let lines = unified.lines().skip(1).map(|line| if line.starts_with("@@") { " ..." } else { line });
    lines.collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terminal_escapes_are_not_passed_on() {
        assert_eq!(printable("a\u{1b}[2J\r\nb\u{9b}\u{202e}é\r"), "a\\u{1b}[2J\nb\\u{9b}\\u{202e}é\\r");
    }
}
