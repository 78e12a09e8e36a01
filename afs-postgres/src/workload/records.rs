//! The three log formats as one stream of messages. No line or record is held beyond a fixed size.

use std::borrow::Cow;
use std::io::{self, BufRead, Read};

use serde::Deserialize;

use super::group;
use super::log::{Log, Message};

const MAX_RECORD: usize = 4 << 20;
/// A longer record is passed over, but a line longer than this ends the reading: it may have no end.
const MAX_LINE: u64 = 128 << 20;
const LEVELS: &[&str] = &[
    "LOG",
    "DETAIL",
    "ERROR",
    "STATEMENT",
    "HINT",
    "CONTEXT",
    "WARNING",
    "FATAL",
    "NOTICE",
    "INFO",
    "PANIC",
    "LOCATION",
    "QUERY",
    "DEBUG",
];

/// Appends a line, as far as the record has room. Returns false at the end.
fn read_line(input: &mut dyn BufRead, record: &mut Vec<u8>) -> io::Result<bool> {
    let room = MAX_RECORD.saturating_sub(record.len());
    let read = Read::take(&mut *input, room as u64).read_until(b'\n', record)?;
    let whole = read > 0 && record.ends_with(b"\n");
    let skipped = if whole { 0 } else { Read::take(&mut *input, MAX_LINE).skip_until(b'\n')? };
    if skipped > 0 && (read + skipped) as u64 >= MAX_LINE {
        return Err(io::Error::other(format!(
            "a line is over the limit of {} MB; `cut -b -5000000` shortens it",
            MAX_LINE >> 20
        )));
    }
    if whole && record.ends_with(b"\r\n") {
        record.remove(record.len() - 2);
    }
    Ok(read + skipped > 0)
}

/// A line of a stderr log as its prefix, its level and its message.
pub(super) fn split_stderr(line: &str) -> Option<(&str, &str, &str)> {
    let first_line = line.split('\n').next().unwrap_or(line);
    first_line.match_indices(":  ").find_map(|(at, mark)| {
        let level = LEVELS.iter().find(|level| line[..at].ends_with(**level))?;
        Some((&line[..at - level.len()], *level, &line[at + mark.len()..]))
    })
}

pub(super) fn stderr(input: &mut dyn BufRead, log: &mut Log) -> io::Result<()> {
    let mut record = Vec::new();
    // A message waits for the next, which may hold its parameters.
    let mut waiting: Option<(String, String)> = None;
    let mut flush = |log: &mut Log, next: Option<(String, String)>, detail: &str| {
        if let Some((prefix, text)) = std::mem::replace(&mut waiting, next) {
            log.take(&Message { text: without_sqlstate(&text), detail, ..read_prefix(&prefix) });
        }
    };
    while read_line(input, &mut record)? {
        while input.fill_buf()?.first() == Some(&b'\t') {
            input.consume(1);
            read_line(input, &mut record)?;
        }
        let text = String::from_utf8_lossy(&record);
        match split_stderr(text.trim_end_matches('\n')) {
            Some((_, "LOG", _)) if record.len() >= MAX_RECORD => {
                flush(log, None, "");
                log.ignore(group::TOO_LONG);
            }
            Some((prefix, "LOG", text)) => flush(log, Some((prefix.to_owned(), text.to_owned())), ""),
            Some((_, "DETAIL", detail)) => flush(log, None, detail),
            _ => flush(log, None, ""),
        }
        record.clear();
    }
    flush(log, None, "");
    Ok(())
}

/// A verbose log puts a code before each message.
fn without_sqlstate(text: &str) -> &str {
    text.strip_prefix("00000: ").unwrap_or(text)
}

/// The process, role and database, where the prefix shows them in one of the usual ways: `[%p]`, `%u@%d`,
/// `user=%u` and `db=%d`.
fn read_prefix(prefix: &str) -> Message<'_> {
    let is_name = |c: char| c.is_alphanumeric() || "_-.$".contains(c);
    let name_at = |at: usize| prefix[at..].split(|c| !is_name(c)).next().filter(|name| !name.is_empty());
    let labelled =
        |labels: &[&str]| labels.iter().find_map(|label| name_at(prefix.find(label)? + label.len()));
    let is_pid = |text: &&str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let pid = prefix.split('[').skip(1).filter_map(|rest| rest.split([']', '-']).next()).find(is_pid);
    let at = prefix.rfind('@');
    let before_at =
        at.and_then(|at| prefix[..at].rsplit(|c| !is_name(c)).next()).filter(|name| !name.is_empty());
    Message {
        client: pid.or_else(|| labelled(&["pid="])).unwrap_or_default(),
        role: labelled(&["user="]).or(before_at),
        database: labelled(&["db=", "database="]).or_else(|| name_at(at? + 1)),
        ..Message::default()
    }
}

pub(super) fn starts_csvlog_record(line: &str) -> bool {
    let is_date = line
        .as_bytes()
        .get(..5)
        .is_some_and(|year| year[..4].iter().all(u8::is_ascii_digit) && year[4] == b'-');
    is_date
        && LEVELS.iter().any(|level| line.contains(&format!(",{level},")))
        && split_stderr(line).is_none_or(|(prefix, ..)| prefix.contains(",00000,"))
}

pub(super) fn csvlog(input: &mut dyn BufRead, log: &mut Log) -> io::Result<()> {
    const COLUMNS: usize = 32;
    let mut parser = csv_core::Reader::new();
    let (mut record, mut fields, mut ends) = (Vec::new(), Vec::new(), [0; COLUMNS]);
    let is_open = |text: &[u8]| memchr::memchr_iter(b'"', text).count() % 2 == 1;
    // A record that was cut short would swallow the next, so an open quote ends where a record starts.
    let starts_record = |next: &[u8]| {
        let line = next.split(|byte| *byte == b'\n').next().unwrap_or_default();
        line.first().is_some_and(u8::is_ascii_digit) && starts_csvlog_record(&String::from_utf8_lossy(line))
    };
    while read_line(input, &mut record)? {
        let mut open = is_open(&record);
        while open && !starts_record(input.fill_buf()?) {
            let start = record.len();
            if !read_line(input, &mut record)? {
                break;
            }
            open ^= is_open(&record[start..]);
        }
        record.push(b'\n');
        fields.resize(record.len(), 0);
        parser.reset();
        let (.., count) = parser.read_record(&record, &mut fields, &mut ends);
        let field = |at: usize| String::from_utf8_lossy(&fields[ends[at - 1]..ends[at]]);
        if record.len() > MAX_RECORD {
            log.ignore(group::TOO_LONG);
        } else if open || (1..15).contains(&count) {
            log.ignore(group::TRUNCATED);
        } else if count > 0 && field(11) == "LOG" {
            let (role, database) = (field(1), field(2));
            let (role, database) = (Some(&*role).filter(|name| !name.is_empty()), Some(&*database));
            log.take(&Message { client: &field(5), role, database, text: &field(13), detail: &field(14) });
        }
        record.clear();
    }
    Ok(())
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct JsonRecord<'a> {
    user: Option<String>,
    dbname: Option<String>,
    #[serde(borrow)]
    session_id: Cow<'a, str>,
    #[serde(borrow)]
    error_severity: Cow<'a, str>,
    #[serde(borrow)]
    message: Cow<'a, str>,
    #[serde(borrow)]
    detail: Cow<'a, str>,
}

pub(super) fn jsonlog(input: &mut dyn BufRead, log: &mut Log) -> io::Result<()> {
    let mut record = Vec::new();
    while read_line(input, &mut record)? {
        let line = String::from_utf8_lossy(&record);
        match serde_json::from_str::<JsonRecord>(&line) {
            Ok(json) if json.error_severity == "LOG" => log.take(&Message {
                client: &json.session_id,
                role: json.user.as_deref(),
                database: json.dbname.as_deref(),
                text: &json.message,
                detail: &json.detail,
            }),
            Err(_) if record.len() >= MAX_RECORD => log.ignore(group::TOO_LONG),
            Err(_) if !line.trim().is_empty() => log.ignore(group::TRUNCATED),
            _ => {}
        }
        record.clear();
    }
    Ok(())
}
