//! `pg_stat_statements` as psql prints it, `COPY` writes it or a spreadsheet saves it.

use afs_core::{Error, Result};

use super::group::{self, Collector};
use super::statistics::{HIDDEN_TEXT, Statistics, StatisticsRow};

/// How far down a header may stand, below titles or the query that made the export.
const TITLE_LINES: usize = 40;
const AS_CSV: &str = "export it with \\copy ... CSV HEADER, which quotes the query";
/// The columns that are read as numbers, each under its names. The first four are counts.
const NUMBERS: [&[&str]; 7] = [
    &["calls"],
    &["rows"],
    &["shared_blks_hit"],
    &["shared_blks_read"],
    &["total_exec_time", "total_time"],
    &["mean_exec_time", "mean_time"],
    &["total_plan_time"],
];
const COUNTS: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Layout {
    Delimited(u8),
    /// Between bars, in columns or not.
    Psql,
    Expanded,
}

/// Cells, with the number of the line that they start on.
type Row = (usize, Vec<String>);

/// The line at which an export starts, and how it is laid out.
pub(super) fn layout(head: &str) -> Option<(usize, Layout)> {
    let has_names =
        |names: Vec<String>| ["query", "calls"].iter().all(|name| names.iter().any(|it| it == name));
    let layout = |line: &str| {
        if starts_record(line) {
            let names =
                head.lines().map(|line| column_name(bars(line).split('|').next().unwrap_or_default()));
            return has_names(names.collect()).then_some(Layout::Expanded);
        }
        let line = bars(line);
        // The query that made the export lists the same names.
        let is_header = |delimiter: &char| {
            has_names(line.split(*delimiter).map(column_name).collect())
                && !line.to_lowercase().contains("select ")
        };
        let delimiter = ",;\t|".chars().find(is_header)?;
        Some(if delimiter == '|' { Layout::Psql } else { Layout::Delimited(delimiter as u8) })
    };
    let mut found =
        head.lines().take(TITLE_LINES).enumerate().filter_map(|(at, line)| Some((at, layout(line)?)));
    found.clone().find(|(_, layout)| !matches!(layout, Layout::Delimited(_))).or_else(|| found.next())
}

fn column_name(text: &str) -> String {
    text.trim().trim_matches('"').trim().to_lowercase().replace([' ', '-'], "_")
}

/// A line of psql's with plain bars, and no frame around it.
fn bars(line: &str) -> String {
    let line = line.replace(['│', '║'], "|");
    let framed = line.strip_prefix("| ").and_then(|line| line.trim_end().strip_suffix('|'));
    framed.map(|inside| format!(" {inside}")).unwrap_or(line)
}

fn starts_record(line: &str) -> bool {
    line.split_once("[ RECORD ").is_some_and(|(before, _)| is_rule(before))
}

fn is_rule(line: &str) -> bool {
    line.contains(['-', '─', '═']) && line.chars().all(|c| "-+|: ".contains(c) || ('─'..='╿').contains(&c))
}

fn is_footer(line: &str) -> bool {
    let count = line.trim().strip_prefix('(').and_then(|rest| rest.strip_suffix(')')?.split_once(' '));
    count.is_some_and(|(count, rows)| count.parse::<u64>().is_ok() && rows.chars().all(char::is_alphabetic))
}

fn misfit(line: usize, what: &str) -> Error {
    Error::input(format!("line {line} has {what} columns than the header")).with_hint(AS_CSV)
}

/// Adds the next line of a cell that psql printed on several. Its first and last characters are margins, or marks
/// that it goes on.
fn go_on(cell: &mut String, next: &str) {
    let is_wrapped = next.starts_with(['.', '…']);
    if cell.ends_with(['+', '↵', '.', '…']) {
        cell.pop();
    }
    if !is_wrapped {
        cell.truncate(cell.trim_end_matches(' ').trim_end_matches("\\r").len());
        cell.push('\n');
    }
    cell.extend(next.chars().skip(1));
}

/// The header and the rows.
fn expanded(lines: impl Iterator<Item = (usize, String)>) -> Vec<Row> {
    let mut rows: Vec<Row> = vec![Row::default()];
    for (number, line) in lines {
        let is_first = rows.len() == 2;
        if starts_record(&line) {
            rows.push((number, Vec::new()));
        } else if let (Some((name, value)), [header, .., (_, cells)]) = (line.split_once('|'), &mut rows[..])
        {
            match cells.last_mut().filter(|_| name.trim().is_empty()) {
                Some(cell) => go_on(cell, value),
                None => {
                    header.1.extend(is_first.then(|| name.to_owned()));
                    cells.push(value.to_owned());
                }
            }
        }
    }
    rows
}

/// The header and the rows. Only the query can hold a bar or a line break, so the other cells are counted from the ends.
fn psql(mut lines: impl Iterator<Item = (usize, String)>) -> Result<Vec<Row>> {
    let (_, header) = lines.next().unwrap_or_default();
    let names = Vec::from_iter(header.split('|').map(column_name));
    let [query, calls] = ["query", "calls"].map(|name| names.iter().position(|it| it == name).unwrap_or(0));
    let cells = |line: &str| {
        let mut cells = Vec::from_iter(line.splitn(query + 1, '|').map(str::to_owned));
        let rest = cells.pop().unwrap_or_default();
        cells.extend(
            Vec::from_iter(rest.rsplitn(names.len() - query, '|')).into_iter().rev().map(str::to_owned),
        );
        cells
    };
    let has_calls = |line: &str| {
        let cell = if calls < query {
            line.split('|').nth(calls)
        } else {
            line.rsplit('|').nth(names.len() - 1 - calls)
        };
        line.matches('|').count() >= if calls < query { query } else { 1 }
            && cell.is_some_and(|cell| {
                number(cell.trim().trim_matches('"'), '.').or(number(cell.trim(), ',')).is_some()
            })
    };
    let mut lines = lines.peekable();
    let is_aligned = lines.peek().is_some_and(|(_, line)| is_rule(line));
    let mut rows = vec![(0, names.clone())];
    while let Some((number, mut line)) = lines.next() {
        if is_footer(&line) {
            lines.find(|(_, line)| *line == header);
            continue;
        } else if is_rule(&line) || line.chars().all(|c| c == '|' || c.is_whitespace()) {
            continue;
        }
        // Unaligned, a row goes on until its count of calls has come, or until the next one does.
        let mut is_whole = is_aligned || calls > query && has_calls(&line);
        while let Some((_, next)) =
            lines.next_if(|(_, next)| !is_whole && !is_footer(next) && (calls > query || !has_calls(next)))
        {
            is_whole = calls > query && has_calls(&next);
            line.extend(["\n", &next]);
        }
        let cells = cells(&line);
        match &mut rows[..] {
            _ if cells.len() < names.len() => return Err(misfit(number, "fewer")),
            [_, .., (_, above)] if is_aligned && cells[calls].trim().is_empty() => {
                go_on(&mut above[query], &cells[query])
            }
            _ => rows.push((number, cells)),
        }
    }
    for cell in rows.iter_mut().flat_map(|(_, cells)| cells) {
        if let Some(quoted) = cell.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            *cell = quoted.replace("\"\"", "\"");
        }
    }
    Ok(rows)
}

/// The header and the rows.
fn delimited(table: &str, delimiter: u8, lines_before: usize) -> Result<Vec<Row>> {
    let mut builder = csv::ReaderBuilder::new();
    let reader = builder.delimiter(delimiter).has_headers(false).flexible(true).from_reader(table.as_bytes());
    // `COPY` quotes nothing, and escapes what CSV would quote.
    let is_copy = delimiter == b'\t' && !table.contains("\t\"") && !table.contains("\n\"");
    let row = |record: csv::StringRecord| {
        let cell = |text: &str| is_copy.then(|| unescaped(text)).flatten().unwrap_or_else(|| text.to_owned());
        (
            lines_before + record.position().map_or(0, |at| at.line() as usize),
            record.iter().map(cell).collect(),
        )
    };
    let rows = reader.into_records().map(|record| record.map(row)).collect::<csv::Result<_>>();
    rows.map_err(|cause| Error::input(cause.to_string()).with_hint(AS_CSV))
}

/// None where `COPY` would not have written it.
fn unescaped(cell: &str) -> Option<String> {
    let (mut characters, mut text) = (cell.chars(), String::new());
    while let Some(character) = characters.next().filter(|_| cell != "\\N") {
        let escaped = |code| "bfnrtv\\".find(code).and_then(|at| "\x08\x0c\n\r\t\x0b\\".chars().nth(at));
        text.push(if character == '\\' { escaped(characters.next()?)? } else { character });
    }
    Some(text)
}

/// A number with this decimal mark, and perhaps with its thousands set apart.
fn number(text: &str, decimal: char) -> Option<f64> {
    let (whole, fraction) =
        text.split_once(decimal).map_or((text, None), |(whole, rest)| (whole, Some(rest)));
    let groups = Vec::from_iter(whole.split(|c: char| ",.'’".contains(c) || c.is_whitespace()));
    let is_grouped = (1..=3).contains(&groups[0].len())
        && !groups[0].starts_with('0')
        && groups[1..].iter().all(|group| group.len() == 3);
    let plain = groups.concat() + &fraction.map(|digits| format!(".{digits}")).unwrap_or_default();
    plain
        .parse()
        .ok()
        .filter(|number: &f64| (groups.len() == 1 || is_grouped) && number.is_finite() && *number >= 0.0)
}

/// One decimal mark holds for a whole export, so any of its numbers may settle what `1,234` is.
fn numbers(cells: &[(usize, [Option<&str>; NUMBERS.len()])], layout: Layout) -> Result<Vec<Option<f64>>> {
    let all = || {
        cells.iter().flat_map(|(line, row)| row.iter().enumerate().map(move |(at, cell)| (*line, at, *cell)))
    };
    let read = |decimal: char| {
        let read = |(line, at, cell): (usize, usize, Option<_>)| {
            let Some(text): Option<&str> = cell else { return Ok(None) };
            let has_thousands =
                text.split_once(decimal).is_some_and(|(whole, rest)| whole.len() < 4 && rest.len() == 3);
            number(text, decimal).filter(|_| at >= COUNTS || !has_thousands).map(Some).ok_or((line, text))
        };
        all().map(read).collect::<Result<Vec<_>, _>>()
    };
    let (line, text) = match (read('.'), read(',')) {
        // Semicolons stand between the columns where commas stand in numbers.
        (Ok(point), Ok(comma)) => {
            match all().find(|(.., cell)| cell.is_some_and(|text| text.contains(','))) {
                Some(_) if layout == Layout::Delimited(b';') => return Ok(comma),
                Some((line, _, text)) if point != comma => (line, text.unwrap_or_default()),
                _ => return Ok(point),
            }
        }
        (Ok(numbers), _) | (_, Ok(numbers)) => return Ok(numbers),
        (Err(one), Err(other)) => one.max(other),
    };
    let shown: String = text.chars().take(40).collect();
    Err(Error::input(format!("line {line} has {shown:?}, which is not clearly a count or a time"))
        .with_hint("write numbers as the server does, such as 1234.5"))
}

impl Collector {
    /// `start` is how many lines stand above the header.
    pub(super) fn add_export(&mut self, text: &str, start: usize, layout: Layout) -> Result<()> {
        let table = text.splitn(start + 1, '\n').last().unwrap_or_default();
        let lines = (start + 1..).zip(table.lines().map(bars));
        let mut rows = match layout {
            Layout::Delimited(delimiter) => delimited(table, delimiter, start)?,
            Layout::Psql => psql(lines)?,
            Layout::Expanded => expanded(lines),
        };
        let header = Vec::from_iter(rows.remove(0).1.iter().map(|name| column_name(name)));
        rows.retain(|(_, cells)| cells.iter().any(|cell| !cell.trim().is_empty()) && !is_footer(&cells[0]));
        let cell = |row: usize, names: &[&str]| {
            let at = names.iter().find_map(|name| header.iter().position(|found| found == name))?;
            rows[row].1.get(at).map(|text| text.trim()).filter(|text| !text.is_empty())
        };
        let mut cells = Vec::new();
        for (at, (line, row)) in rows.iter().enumerate() {
            if row.iter().skip(header.len()).any(|extra| !extra.is_empty()) {
                return Err(misfit(*line, "more"));
            }
            // It is a line of a query that was not quoted, unless the file was cut there.
            let may_be_cut = at + 1 == rows.len() && header.last().is_some_and(|name| name != "query");
            if row.len() < header.len() && cell(at, &["calls"]).is_none() && !may_be_cut {
                return Err(misfit(*line, "fewer"));
            }
            cells.push((*line, NUMBERS.map(|names| cell(at, names))));
        }
        let mut statistics = Statistics::default();
        for (at, numbers) in numbers(&cells, layout)?.chunks(NUMBERS.len()).enumerate() {
            let &[Some(calls), rows, hit, read, total_ms, mean_ms, planning_ms] = numbers else {
                self.ignore(group::TRUNCATED, None);
                continue;
            };
            statistics.rows.push(StatisticsRow {
                sql: cell(at, &["query"]).filter(|sql| *sql != HIDDEN_TEXT).map(str::to_owned),
                role: cell(at, &["rolname", "usename", "role"]).map(str::to_owned),
                database: cell(at, &["datname", "database"]).map(str::to_owned),
                calls,
                total_ms: total_ms.or(mean_ms.map(|ms| ms * calls)).map(|ms| ms + planning_ms.unwrap_or(0.0)),
                planning_ms,
                rows,
                pages: hit.zip(read).map(|(hit, read)| hit + read),
                is_nested: cell(at, &["toplevel"]).is_some_and(|top| top.starts_with(['f', 'F', '0'])),
            });
        }
        self.add_statistics(statistics);
        Ok(())
    }
}
