//! The three log formats as one stream of messages. No line or record is held beyond a fixed size.

use std::borrow::Cow;
use std::io::{self, BufRead, Read};

use afs_core::{Error, Result};
use serde::Deserialize;

use super::group;
use super::log::{Log, Message};
use super::stderr::{LEVELS, Stderr, server_line};

pub(super) const MAX_RECORD: usize = 4 << 20;
/// A longer record is passed over, but a line longer than this ends the reading: it may have no end.
const MAX_LINE: u64 = 128 << 20;

pub(super) fn unreadable(cause: io::Error) -> Error {
    Error::input(cause.to_string())
}

/// Appends a line, as far as the record has room. Returns false at the end.
fn read_line(input: &mut dyn BufRead, record: &mut Vec<u8>) -> Result<bool> {
    let room = MAX_RECORD.saturating_sub(record.len());
    let read = Read::take(&mut *input, room as u64).read_until(b'\n', record).map_err(unreadable)?;
    let whole = read > 0 && record.ends_with(b"\n");
    let skipped =
        if whole { 0 } else { Read::take(&mut *input, MAX_LINE).skip_until(b'\n').map_err(unreadable)? };
    if skipped > 0 && (read + skipped) as u64 >= MAX_LINE {
        return Err(Error::input(format!(
            "a line is over the limit of {} MB; `cut -b -5000000` shortens it",
            MAX_LINE >> 20
        )));
    }
    if whole && record.ends_with(b"\r\n") {
        record.remove(record.len() - 2);
    }
    Ok(read + skipped > 0)
}

pub(super) fn stderr(input: &mut dyn BufRead, log: &mut Log) -> Result<()> {
    let (mut line, mut stderr) = (Vec::new(), Stderr::new(log));
    while read_line(input, &mut line)? {
        stderr.line(&String::from_utf8_lossy(line.strip_suffix(b"\n").unwrap_or(&line)))?;
        line.clear();
    }
    stderr.finish()
}

pub(super) fn starts_csvlog_record(line: &str) -> bool {
    let is_date = line
        .as_bytes()
        .get(..5)
        .is_some_and(|year| year[..4].iter().all(u8::is_ascii_digit) && year[4] == b'-');
    is_date
        && LEVELS.iter().any(|level| line.contains(&format!(",{level},")))
        && server_line(line).is_none_or(|(prefix, ..)| prefix.contains(",00000,"))
}

pub(super) fn csvlog(input: &mut dyn BufRead, log: &mut Log) -> Result<()> {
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
        while open && !starts_record(input.fill_buf().map_err(unreadable)?) {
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
            let (text, detail, context) =
                (&field(13), &field(14), &if count > 18 { field(18) } else { "".into() });
            log.take(&Message { client: &field(5), role, database, text, detail, context });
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
    #[serde(borrow)]
    context: Cow<'a, str>,
}

pub(super) fn jsonlog(input: &mut dyn BufRead, log: &mut Log) -> Result<()> {
    let mut record = Vec::new();
    while read_line(input, &mut record)? {
        let line = String::from_utf8_lossy(&record);
        match serde_json::from_str::<JsonRecord>(&line[line.find("{\"").unwrap_or(0)..]) {
            Ok(json) if json.error_severity == "LOG" => log.take(&Message {
                client: &json.session_id,
                role: json.user.as_deref(),
                database: json.dbname.as_deref(),
                text: &json.message,
                detail: &json.detail,
                context: &json.context,
            }),
            Err(_) if record.len() >= MAX_RECORD => log.ignore(group::TOO_LONG),
            Err(_) if !line.trim().is_empty() => log.ignore(group::TRUNCATED),
            _ => {}
        }
        record.clear();
    }
    Ok(())
}
