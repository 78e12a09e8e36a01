//! Telling a file's format by its start.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use afs_core::{Error, Result};
use afs_sql::Captured;

use super::group::Collector;
use super::log::Log;
use super::{records, statistics};

const HEAD_BYTES: u64 = 256 << 10;
/// The most that is read of an export, which is held whole.
const MAX_EXPORT_BYTES: usize = 64 << 20;
/// How far down an export's header may stand.
const TITLE_LINES: usize = 8;
const FORMATS: &str = "give SQL files or folders of them, a CSV export of pg_stat_statements with query and \
    calls in its header, or a server log as stderr (in English), csvlog or jsonlog; uncompressed, in UTF-8";
const IN_FOLDERS: &[&str] = &["sql", "log", "csv", "json"];

#[derive(PartialEq)]
enum Format {
    Sql,
    /// With its delimiter, and the lines above its header.
    Export(u8, usize),
    Stderr,
    CsvLog,
    JsonLog,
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

    fn read_file(&mut self, mut input: impl Read, path: &Path) -> Result<()> {
        let unreadable = |cause: io::Error| Error::input(cause.to_string());
        let mut head = Vec::new();
        input.by_ref().take(HEAD_BYTES).read_to_end(&mut head).map_err(unreadable)?;
        let head = head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&head);
        let format = detect(&with_line_feeds(&String::from_utf8_lossy(head)), extension(path) == "sql")
            .ok_or_else(|| Error::input("it is in no known format").with_hint(FORMATS))?;
        let lacks_line_feeds = head.contains(&b'\r') && !head.contains(&b'\n');
        let mut input = BufReader::with_capacity(1 << 16, head.chain(input));
        let read_log = match format {
            Format::Stderr => records::stderr,
            Format::CsvLog => records::csvlog,
            Format::JsonLog => records::jsonlog,
            Format::Sql => {
                let stem = path.file_stem().unwrap_or_default().to_string_lossy();
                let text = whole(input, afs_sql::MAX_SQL_BYTES)?;
                return self.add_script(&path.to_string_lossy(), &stem, &text);
            }
            Format::Export(delimiter, title_lines) => {
                let text = with_line_feeds(&whole(input, MAX_EXPORT_BYTES)?);
                let table = text.splitn(title_lines + 1, '\n').last().unwrap_or_default();
                return self.add_export(table.as_bytes(), delimiter, title_lines as u64);
            }
        };
        // In a log, a carriage return is as likely part of a statement.
        if lacks_line_feeds {
            return Err(Error::input("its lines end in carriage returns alone")
                .with_hint("give the log as the server wrote it, or save it with LF line endings"));
        }
        let mut log = Log::new(self);
        read_log(&mut input, &mut log).map_err(unreadable)?;
        log.finish();
        Ok(())
    }
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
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

fn detect(head: &str, named_sql: bool) -> Option<Format> {
    if head.contains('\0') {
        return None;
    }
    if named_sql {
        return Some(Format::Sql);
    }
    let export =
        |(at, line)| statistics::export_delimiter(line).map(|delimiter| Format::Export(delimiter, at));
    let log = |line: &str| {
        if line.starts_with('{') && line.contains("\"error_severity\"") {
            Some(Format::JsonLog)
        } else if records::starts_csvlog_record(line) {
            Some(Format::CsvLog)
        } else {
            records::split_stderr(line).map(|_| Format::Stderr)
        }
    };
    let is_sql = || {
        let first = afs_sql::read_captured(head, &[]).into_iter().next();
        match first {
            Some(Captured::Truncated) => head.len() as u64 >= HEAD_BYTES / 2 && head.contains(';'),
            _ => first.is_some_and(|first| first != Captured::Unparsable),
        }
    };
    // Whichever comes first, since a log's statement can look like a header, and an export's like a record.
    let told = |(at, line)| log(line).or_else(|| export((at, line)).filter(|_| at < TITLE_LINES));
    head.lines().enumerate().find_map(told).or_else(|| is_sql().then_some(Format::Sql))
}
