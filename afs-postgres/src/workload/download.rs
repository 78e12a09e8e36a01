//! A log as a cloud's console or a collector saves it: entries in JSON or CSV, each with a line or a message.

use std::cell::Cell;
use std::fmt;
use std::io::{self, BufReader, Read};

use afs_core::{Error, Result};
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};

use super::log::Log;
use super::stderr::{Stderr, holds_statement, server_line};

/// The most that is read for one entry, and the most that is put in order at a time.
const MAX_BYTES: usize = 32 << 20;
/// Docker splits a line into entries of this size.
const DOCKER_BYTES: usize = 16 << 10;
/// What an entry takes besides its text.
const ENTRY_BYTES: usize = 64;
/// What the services call the message, its time, level, client, role, database, detail and context.
const FIELDS: [&[&str]; 8] = [
    &["message", "textpayload", "event_message", "log", "line", "logfiledata"],
    &["timestamp", "time", "log_time", "realtime_timestamp"],
    &["error_severity", "errorlevel"],
    &["session_id", "process_id", "processid", "pid"],
    &["user_name", "user"],
    &["database_name", "dbname"],
    &["detail"],
    &["context"],
];

type Fields = [Option<String>; FIELDS.len()];

fn field(name: &str) -> Option<usize> {
    let name = name.rsplit('.').next()?.trim_matches(['@', '_', '"', ' ']);
    FIELDS.iter().position(|names| names.iter().any(|known| known.eq_ignore_ascii_case(name)))
}

/// The character between the columns of a download's header, if `line` is one.
pub(super) fn delimiter(line: &str) -> Option<u8> {
    let has_message = |delimiter: &u8| line.split(char::from(*delimiter)).any(|name| field(name) == Some(0));
    b",;\t".iter().copied().find(has_message)
}

pub(super) fn csv(input: &mut dyn Read, delimiter: u8, log: &mut Log) -> Result<()> {
    let unreadable = |cause: csv::Error| Error::input(cause.to_string());
    let left = Cell::new(MAX_BYTES);
    let mut download = Download::new(log, &left);
    let mut reader = csv::ReaderBuilder::new().delimiter(delimiter).from_reader(Bounded(input, &left));
    let columns = Vec::from_iter(reader.headers().map_err(unreadable)?.iter().map(field));
    for record in reader.byte_records() {
        let mut fields = Fields::default();
        for (column, text) in columns.iter().zip(&record.map_err(unreadable)?) {
            if let Some(at) = column.filter(|_| !text.is_empty()) {
                fields[at].get_or_insert_with(|| String::from_utf8_lossy(text).into_owned());
            }
        }
        download.add(fields)?;
    }
    download.finish()
}

/// Entries may be one a line, or anywhere in a document.
pub(super) fn json(input: &mut dyn Read, log: &mut Log) -> Result<()> {
    let left = Cell::new(MAX_BYTES);
    let mut download = Download::new(log, &left);
    let mut documents = serde_json::Deserializer::from_reader(BufReader::new(Bounded(input, &left)));
    while documents.end().is_err() {
        let read = Walk(&mut download, &mut Fields::default(), None).deserialize(&mut documents);
        read.map_err(|cause| {
            download.failure.take().unwrap_or_else(|| Error::input(format!("as JSON: {cause}")))
        })?;
    }
    download.finish()
}

/// Fails once it has read what is left, since the parsers hold a field whole.
struct Bounded<'a>(&'a mut dyn Read, &'a Cell<usize>);

impl Read for Bounded<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.0.read(buffer)?;
        let over = || io::Error::other(format!("an entry is over the limit of {} MB", MAX_BYTES >> 20));
        self.1.set(self.1.get().checked_sub(read).ok_or_else(over)?);
        Ok(read)
    }
}

struct Download<'l, 'c> {
    stderr: Stderr<'l, 'c>,
    left: &'l Cell<usize>,
    /// Entries with their times, as they came.
    held: Vec<(Option<f64>, String)>,
    held_bytes: usize,
    has_entries: bool,
    /// The start of a line that Docker split.
    begun: String,
    /// What ended a walk through JSON, whose errors hold only text.
    failure: Option<Error>,
}

impl<'l, 'c> Download<'l, 'c> {
    fn new(log: &'l mut Log<'c>, left: &'l Cell<usize>) -> Self {
        Self {
            stderr: Stderr::new(log),
            left,
            held: Vec::new(),
            held_bytes: 0,
            has_entries: false,
            begun: String::new(),
            failure: None,
        }
    }

    fn add(&mut self, fields: Fields) -> Result<()> {
        self.left.set(MAX_BYTES);
        let [Some(mut text), time, level, client, role, database, detail, context] = fields else {
            return Ok(());
        };
        if text.len() == DOCKER_BYTES && !text.ends_with('\n') && self.begun.len() < MAX_BYTES {
            self.begun += &text;
            return Ok(());
        }
        text.insert_str(0, &std::mem::take(&mut self.begun));
        let time =
            time.as_deref().and_then(instant).or_else(|| instant(&text[..text.match_indices(' ').nth(1)?.0]));
        // A service that took the server's line apart gives a bare message.
        if holds_statement(&text) || level.is_some() && level_of(&text).is_none() {
            let [client, role, database] = [client, role, database].map(Option::unwrap_or_default);
            let parts =
                [(level.as_deref().unwrap_or("LOG"), Some(text)), ("DETAIL", detail), ("CONTEXT", context)];
            let line = |(level, text): (&str, Option<String>)| {
                let text = text.filter(|text| !text.is_empty())?.replace('\n', "\n\t");
                Some(format!("pid=\"{client}\" user=\"{role}\" db=\"{database}\" {level}:  {text}\n"))
            };
            text = parts.into_iter().filter_map(line).collect();
        }
        self.held_bytes += ENTRY_BYTES + text.len();
        // With the newest first, a message is whole once its first line has come.
        let is_full = self.held_bytes > MAX_BYTES / if level_of(&text) == Some("LOG") { 2 } else { 1 };
        self.has_entries = true;
        self.held.push((time, text));
        if is_full { self.pass_on() } else { Ok(()) }
    }

    /// Consoles put the newest first, which would give each statement the values of another.
    fn pass_on(&mut self) -> Result<()> {
        let mut held = std::mem::take(&mut self.held);
        let times = || held.iter().filter_map(|(time, _)| *time);
        let starts =
            |entry: Option<&(_, String)>| entry.is_some_and(|(_, text)| level_of(text) == Some("LOG"));
        let (first, last) = (times().next(), times().next_back());
        if first > last || first == last && !starts(held.first()) && starts(held.last()) {
            held.reverse();
        }
        if held.iter().all(|(time, _)| time.is_some()) {
            held.sort_by(|a, b| a.0.unwrap_or(0.0).total_cmp(&b.0.unwrap_or(0.0)));
        }
        self.held_bytes = 0;
        for (at, line) in held.iter().flat_map(|(_, text)| text.lines().enumerate()) {
            // Some services take the server's tab off.
            match at > 0 && !line.starts_with('\t') && server_line(line).is_none() {
                true => self.stderr.line(&format!("\t{line}"))?,
                false => self.stderr.line(line)?,
            }
        }
        Ok(())
    }

    fn finish(mut self) -> Result<()> {
        if !self.has_entries {
            return Err(super::format::unknown());
        }
        self.pass_on()?;
        self.stderr.finish()
    }
}

fn level_of(entry: &str) -> Option<&'static str> {
    Some(server_line(entry.lines().next()?)?.1)
}

/// Only its order among the entries of one file counts.
fn instant(text: &str) -> Option<f64> {
    let in_utc = || format!("{text}Z").parse().ok();
    let moment = || text.parse::<jiff::Timestamp>().ok().or_else(in_utc);
    text.parse().ok().or_else(|| Some(moment()?.as_microsecond() as f64))
}

/// A JSON value, the fields of the object around it, and which of those it is.
struct Walk<'a, 'l, 'c>(&'a mut Download<'l, 'c>, &'a mut Fields, Option<usize>);

impl<'de> DeserializeSeed<'de> for Walk<'_, '_, '_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, value: D) -> Result<(), D::Error> {
        value.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Walk<'_, '_, '_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("log entries")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let mut fields = Fields::default();
        while let Some(name) = map.next_key::<String>()? {
            map.next_value_seed(Walk(self.0, &mut fields, field(&name)))?;
        }
        if fields[0].is_none() {
            self.1.iter_mut().zip(fields).for_each(|(outer, inner)| *outer = outer.take().or(inner));
            return Ok(());
        }
        self.0.failure = self.0.add(fields).err();
        self.0.failure.as_ref().map_or(Ok(()), |error| Err(de::Error::custom(error)))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(Walk(self.0, self.1, None))?.is_some() {}
        Ok(())
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        if let Some(at) = self.2 {
            self.1[at] = Some(text.to_owned());
        }
        Ok(())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<(), E> {
        // No message is a number, though `line` may be.
        if self.2 == Some(0) { Ok(()) } else { self.visit_str(&number.to_string()) }
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<(), E> {
        self.visit_f64(number as f64)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<(), E> {
        self.visit_f64(number as f64)
    }

    fn visit_bool<E: de::Error>(self, _: bool) -> Result<(), E> {
        Ok(())
    }

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        Ok(())
    }
}
