//! Telling a file's format by its start.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use afs_core::{Error, Result};
use afs_sql::{Captured, Pasted};

use super::export::{self, Layout};
use super::group::Collector;
use super::log::Log;
use super::records::{self, unreadable};
use super::{download, stderr};

const HEAD_BYTES: u64 = 256 << 10;
/// The most that is read of an export, which is held whole.
const MAX_EXPORT_BYTES: usize = 64 << 20;
const FORMATS: &str = "give SQL files or folders of them; pg_stat_statements from psql or as CSV, with query and \
    calls in its header; or a server log as stderr (in English), csvlog or jsonlog, or its download as JSON or CSV";
const IN_FOLDERS: &[&str] = &["sql", "log", "csv", "json", "gz"];

enum Format {
    Sql,
    /// With the lines above its header.
    Export(usize, Layout),
    Log(LogFormat),
}

enum LogFormat {
    Stderr,
    Csv,
    Json,
    /// With its delimiter.
    CsvDownload(u8),
    JsonDownload,
}

/// The one statement in some lines of a server's log, with its values; `None` for other text. Their role is left
/// out, since the lines often come from another server.
pub fn read_pasted_log(text: &str) -> Option<Result<Pasted>> {
    let text = if stderr::holds_statement(text.trim_start()) {
        format!("LOG:  {}", text.trim_start())
    } else {
        text.into()
    };
    // The lines may be those of a statement that was bound or that failed, and so has no line of its own.
    let attempts =
        [("", ""), (" bind ", " execute "), (" parse ", " execute "), ("STATEMENT: ", "LOG:  statement: ")];
    for (found, meant) in attempts {
        let mut collector = Collector::default();
        if let Err(error) = collector.add_if_log(&text.replacen(found, meant, 1))? {
            return Some(Err(error));
        }
        match &collector.finish("").entries[..] {
            [] => {}
            [entry] => {
                let sample = entry.samples.iter().max_by_key(|sample| sample.params.len())?;
                return Some(afs_sql::read_statement(&sample.sql).map(|mut pasted| {
                    (pasted.statement, pasted.settings) =
                        (sample.clone(), entry.application.settings.clone());
                    pasted
                }));
            }
            all => {
                let error =
                    Error::input(format!("the log holds {} statements, and one is needed", all.len()));
                return Some(Err(error.with_hint("paste the lines of one, or give the log to `afs tune`")));
            }
        }
    }
    Some(Err(Error::input("the log holds no whole statement").with_hint("paste all the lines of one")))
}

impl Collector {
    /// Reads a file, a folder with all below it, or standard input for `-`. This blocks.
    pub fn add_path(&mut self, path: &Path) -> Result<()> {
        if path == Path::new("-") {
            return self.add_file(io::stdin().lock(), Path::new("stdin"));
        }
        let unreadable = |cause: &dyn std::fmt::Display| match path.to_string_lossy() {
            name if name.contains("://") || name.contains("password=") => {
                Error::input("a connection string stands where the workload belongs")
                    .with_hint("name the database with --db")
            }
            name => Error::input(format!("cannot read {name}: {cause}")),
        };
        if !path.is_dir() {
            return self.add_file(File::open(path).map_err(|cause| unreadable(&cause))?, path);
        }
        let is_shown = |entry: &walkdir::DirEntry| {
            entry.depth() == 0 || !entry.file_name().to_string_lossy().starts_with('.')
        };
        let mut files = Vec::new();
        for entry in walkdir::WalkDir::new(path)
            .follow_links(true)
            .sort_by_file_name()
            .into_iter()
            .filter_entry(is_shown)
        {
            let entry = entry.map_err(|cause| unreadable(&cause))?;
            // Rotation leaves empty logs.
            let is_empty =
                || entry.metadata().is_ok_and(|file| file.len() == 0) && extension(entry.path()) != "sql";
            if entry.file_type().is_file()
                && !is_empty()
                && IN_FOLDERS.contains(&extension(entry.path()).as_str())
            {
                files.push(entry.into_path());
            }
        }
        // Beside SQL files, the others are most likely their data or their results.
        if files.iter().any(|file| extension(file) == "sql") {
            files.retain(|file| extension(file) == "sql");
        }
        if files.is_empty() {
            return Err(unreadable(&"it holds no .sql, .log, .csv or .json file").with_hint(FORMATS));
        }
        files.iter().try_for_each(|file| self.add_path(file))
    }

    pub(super) fn add_file(&mut self, input: impl Read, path: &Path) -> Result<()> {
        self.read_file(input, path).map_err(|error| error.context(path.display()))
    }

    fn read_file(&mut self, input: impl Read, path: &Path) -> Result<()> {
        let (mut input, mut head) = (afs_sql::decoded(input).map_err(unreadable)?, Vec::new());
        input.by_ref().take(HEAD_BYTES).read_to_end(&mut head).map_err(unreadable)?;
        let format = detect(&with_line_feeds(&String::from_utf8_lossy(&head)), extension(path) == "sql")?;
        let lacks_line_feeds = head.contains(&b'\r') && !head.contains(&b'\n');
        let mut input = BufReader::with_capacity(1 << 16, head.as_slice().chain(input));
        match format {
            Format::Sql => {
                let text = whole(input, afs_sql::MAX_SQL_BYTES)?;
                let stem = unzipped(path).file_stem().unwrap_or_default().to_string_lossy();
                self.add_script(&path.to_string_lossy(), &stem, &text)
            }
            Format::Export(start, layout) => {
                self.add_export(&with_line_feeds(&whole(input, MAX_EXPORT_BYTES)?), start, layout)
            }
            // In a log, a carriage return is as likely part of a statement.
            Format::Log(_) if lacks_line_feeds => {
                Err(Error::input("its lines end in carriage returns alone")
                    .with_hint("give the log as the server wrote it, or save it with LF line endings"))
            }
            Format::Log(format) => self.add_log(&mut input, format),
        }
    }

    fn add_log(&mut self, input: &mut dyn BufRead, format: LogFormat) -> Result<()> {
        let mut log = Log::new(self);
        match format {
            LogFormat::Stderr => records::stderr(input, &mut log)?,
            LogFormat::Csv => records::csvlog(input, &mut log)?,
            LogFormat::Json => records::jsonlog(input, &mut log)?,
            LogFormat::CsvDownload(delimiter) => download::csv(input, delimiter, &mut log)?,
            LogFormat::JsonDownload => download::json(input, &mut log)?,
        }
        log.finish();
        Ok(())
    }

    /// Reads text that was given as SQL, if it is a server's log after all.
    pub(super) fn add_if_log(&mut self, text: &str) -> Option<Result<()>> {
        let is_log = text.len() <= afs_sql::MAX_SQL_BYTES && !afs_sql::starts_as_sql(text);
        match is_log.then(|| detect(text, false))? {
            Ok(Format::Log(format)) => {
                Some(self.add_log(&mut text.trim_start_matches('\u{feff}').as_bytes(), format))
            }
            _ => None,
        }
    }
}

pub(super) fn unknown() -> Error {
    Error::input("it is in no known format").with_hint(FORMATS)
}

fn unzipped(path: &Path) -> &Path {
    path.file_stem().filter(|_| path.extension().is_some_and(|it| it == "gz")).map_or(path, Path::new)
}

/// What a file's name says that it holds. Rotation puts a number or a date after `.log`.
fn extension(path: &Path) -> String {
    let name = unzipped(path).file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    match name.rsplit_once('.') {
        Some((rest, last)) if rest.ends_with(".log") && last.starts_with(|c: char| c.is_ascii_digit()) => {
            "log".into()
        }
        Some((_, last)) => last.into(),
        None => path.extension().unwrap_or_default().to_string_lossy().into(),
    }
}

fn whole(input: impl Read, limit: usize) -> Result<String> {
    let mut bytes = Vec::new();
    input.take(limit as u64 + 1).read_to_end(&mut bytes).map_err(|cause| Error::input(cause.to_string()))?;
    if bytes.len() > limit {
        return Err(Error::input(format!("it is over the limit of {} MB", limit >> 20))
            .with_hint("split it into several files; only a server log may be of any size"));
    }
    String::from_utf8(bytes).map_err(|cause| Error::input(cause.to_string()).with_hint("save it as UTF-8"))
}

fn with_line_feeds(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

fn detect(head: &str, named_sql: bool) -> Result<Format> {
    if head.contains('\0') {
        return Err(unknown());
    }
    if named_sql {
        return Ok(Format::Sql);
    }
    // The server's own JSON starts each record with its time.
    let is_jsonlog = |line: &str| {
        line.contains("\"error_severity\"")
            && !line.contains("\"event_message\"")
            && line.split_once('{').is_some_and(|(before, record)| {
                let is_first = before.is_empty() && !record.contains("\"record\"");
                is_first
                    || record.starts_with("\"timestamp\"")
                        && !before.starts_with('[')
                        && !before.contains(":  ")
            })
    };
    let first = head.lines().find(|line| !line.trim().is_empty()).unwrap_or_default();
    let is_json = head.trim_start().trim_start_matches('[').trim_start().starts_with('{');
    let is_record = stderr::server_line(first).is_some() || records::starts_csvlog_record(first);
    let download = download::delimiter(first).filter(|_| !is_record);
    let export = export::layout(head);
    if is_json && !is_jsonlog(first) {
        return Ok(Format::Log(LogFormat::JsonDownload));
    } else if let Some(delimiter) = download.filter(|_| export.is_none() && !afs_sql::starts_as_sql(first)) {
        return Ok(Format::Log(LogFormat::CsvDownload(delimiter)));
    } else if head.contains("\ntextPayload: ") {
        return Err(
            Error::input("it is Cloud Logging's YAML, which folds lines").with_hint("add --format=json")
        );
    }
    let log = |line: &str| {
        if is_jsonlog(line) {
            Some(LogFormat::Json)
        } else if records::starts_csvlog_record(line) {
            Some(LogFormat::Csv)
        } else {
            stderr::server_line(line).map(|_| LogFormat::Stderr)
        }
    };
    let is_sql = || {
        let first = afs_sql::read_script(head).into_iter().next();
        match first {
            Some(Captured::Truncated) => head.len() as u64 >= HEAD_BYTES / 2 && head.contains(';'),
            _ => first.is_some_and(|first| first != Captured::Unparsable),
        }
    };
    // Whichever comes first, since a log's statement can look like a header, and an export's like a record.
    let log = head.lines().take(export.map_or(usize::MAX, |(start, _)| start + 1)).find_map(log);
    let told = log.map(Format::Log).or(export.map(|(start, layout)| Format::Export(start, layout)));
    told.or_else(|| is_sql().then_some(Format::Sql)).ok_or_else(unknown)
}
