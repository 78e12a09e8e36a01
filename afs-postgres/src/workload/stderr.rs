//! A stderr log, joined into messages again.
//!
//! The server indents a message's further lines with a tab. Whatever carries the log may then put a prefix of its
//! own on every line, spell the tab its own way, and mix in the lines of other processes.

use std::collections::VecDeque;
use std::sync::LazyLock;

use afs_core::{Error, Result};
use regex::Regex;

use super::group;
use super::log::{Log, Message};
use super::records::MAX_RECORD;

pub(super) const LEVELS: &[&str] = &[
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
/// The levels of the lines that make up one message, in their order.
const PARTS: [&str; 3] = ["LOG", "DETAIL", "CONTEXT"];
/// A message stays open for its other lines until this many have followed it, or this much text.
const OPEN_MESSAGES: usize = 128;
const OPEN_BYTES: usize = 4 * MAX_RECORD;
/// For syslog the server cuts a line at 900 bytes, less a character or a word that would be split.
const SYSLOG_BYTES: usize = 897;

fn pattern(text: &str) -> Regex {
    let clause = "(?i:from|where|and|or|join|left|inner|on|set|values|group|order|having|limit|offset|returning|using)";
    Regex::new(&text.replace("CLAUSE", clause)).expect("the pattern is sound")
}

/// Syslog's `[message-chunk]`, or its `[chunk]` alone.
static CHUNK: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?:^| )\[(\d+)-(\d+)\](?: |$)|postgres\[\d+\]: \[(\d+)\] "));
/// A container runtime's prefix, which says whether the line is partial or full.
static CRI: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\S+ std(?:out|err) ([PF]) ?"));
/// SQL that goes on.
static GOES_ON: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^\s*(?:--|/\*|[(),]|CLAUSE(?:\s+[^|\s]|\s*$|\())"));
/// SQL that goes on behind a prefix.
static GOES_ON_LATER: LazyLock<Regex> =
    LazyLock::new(|| pattern(r" (?:\t|#011)|[:|\]] {8,}\S|(?:\t| {4}|[:|\]] )\s*CLAUSE\s"));
/// Another program's line, which starts with a name or a time.
static FOREIGN: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^(?:\S+ +\|(?: |$)|(?:\S+ )?[\w./@-]+(?:\[[^\]]*\])?:(?: |$)|\[[^\]]+\] |[^']{0,24}\d:\d\d:\d\d)",
    )
});

/// A line as its prefix, its level and its message. The server puts two spaces after the level.
fn split<'a>(line: &'a str, mark: &str) -> Option<(&'a str, &'static str, &'a str)> {
    line.match_indices(mark).find_map(|(at, _)| {
        let level = LEVELS.iter().find(|level| line[..at].ends_with(**level))?;
        Some((&line[..at - level.len()], *level, &line[at + mark.len()..]))
    })
}

/// The prefix and the level of a line that is surely the server's. A web page leaves one space of the two.
pub(super) fn server_line(line: &str) -> Option<(&str, &'static str)> {
    let found = split(line, ":  ").or_else(|| split(line, ": ").filter(|(.., text)| holds_statement(text)));
    found.map(|(prefix, level, _)| (prefix, level))
}

pub(super) fn holds_statement(message: &str) -> bool {
    ["duration: ", "statement: ", "execute "].iter().any(|start| message.starts_with(start))
}

/// A message, or with no level a line of another program.
#[derive(Default)]
struct Open {
    /// Of its latest part.
    prefix: String,
    level: &'static str,
    parts: [String; PARTS.len()],
    part: usize,
    /// The syslog chunks that followed the part's first, and the length of the last.
    chunks: u64,
    chunk_bytes: usize,
    bytes: usize,
}

impl Open {
    /// Returns how much it grew.
    fn append(&mut self, separator: &str, text: &str) -> usize {
        if self.level != "LOG" || self.bytes >= MAX_RECORD {
            return 0;
        }
        self.parts[self.part].extend([separator, text]);
        self.bytes += separator.len() + text.len();
        separator.len() + text.len()
    }

    /// Adds a line, if it is the next syslog chunk of this message.
    fn append_chunk(&mut self, line: &str) -> Option<usize> {
        let (ours, theirs) = (Chunk::of(&self.prefix)?, Chunk::of(line)?);
        let is_next =
            ours.message == theirs.message && theirs.number.checked_sub(ours.number)? == self.chunks + 1;
        (is_next && after_shared(ours.prefix, theirs.prefix).is_empty()).then_some(())?;
        let indented = theirs.text.strip_prefix('\t').or(theirs.text.strip_prefix("#011"));
        let word = theirs.text.strip_prefix(' ').map_or(0, |rest| 1 + rest.find(' ').unwrap_or(rest.len()));
        let was_cut = indented.is_none() && self.chunk_bytes + word >= SYSLOG_BYTES;
        (self.chunks, self.chunk_bytes) = (self.chunks + 1, theirs.text.len());
        Some(self.append(if was_cut { "" } else { "\n" }, indented.unwrap_or(theirs.text)))
    }
}

struct Chunk<'a> {
    prefix: &'a str,
    message: &'a str,
    number: u64,
    text: &'a str,
}

impl<'a> Chunk<'a> {
    fn of(line: &'a str) -> Option<Self> {
        let found = CHUNK.captures(line)?;
        let number = found.get(2).or(found.get(3))?;
        let prefix = &line[..found.get(1).unwrap_or(number).start()];
        let (message, text) = (found.get(1).map_or("", |it| it.as_str()), &line[found.get(0)?.end()..]);
        (!may_be_sql(prefix)).then_some(Self { prefix, message, number: number.as_str().parse().ok()?, text })
    }
}

/// Whether what looks like a prefix could be the start of a line of SQL that quotes a log.
fn may_be_sql(prefix: &str) -> bool {
    prefix.contains(['\'', '\t', '#', '*']) || prefix.contains("-- ")
}

pub(super) struct Stderr<'l, 'c> {
    log: &'l mut Log<'c>,
    /// The one that grew last is at the back.
    open: VecDeque<Open>,
    open_bytes: usize,
    /// Syslog chunks that came before their turn, with their lines' numbers.
    early: Vec<(u64, String)>,
    lines: u64,
    /// The start of a line that a container runtime split.
    begun: String,
}

impl<'l, 'c> Stderr<'l, 'c> {
    pub fn new(log: &'l mut Log<'c>) -> Self {
        Self { log, open: VecDeque::new(), open_bytes: 0, early: Vec::new(), lines: 0, begun: String::new() }
    }

    pub fn line(&mut self, line: &str) -> Result<()> {
        self.lines += 1;
        let Some(found) = CRI.captures(line) else { return self.whole_line(line) };
        self.begun += &line[found[0].len()..];
        if &found[1] == "P" && self.begun.len() < MAX_RECORD {
            return Ok(());
        }
        let whole = std::mem::take(&mut self.begun);
        self.whole_line(&whole)
    }

    fn whole_line(&mut self, line: &str) -> Result<()> {
        if let Some(text) = line.strip_prefix('\t') {
            self.open_bytes += self.open.back_mut().map_or(0, |open| open.append("\n", text));
            return Ok(());
        }
        let sure = split(line, ":  ");
        match sure.or_else(|| split(line, ": ")) {
            Some(start) if sure.is_some() && !may_be_sql(start.0) => self.start(line, start),
            start => self.go_on(line, start)?,
        }
        while let Some(at) = (0..self.early.len()).find(|at| self.join_chunk(&self.early[*at].1.clone())) {
            self.early.remove(at);
        }
        while self.open.len() > OPEN_MESSAGES || self.open_bytes > OPEN_BYTES {
            self.close_oldest();
        }
        match self.early.first() {
            Some((line, _)) if self.lines - line > OPEN_MESSAGES as u64 => Err(lost_chunk(*line)),
            _ => Ok(()),
        }
    }

    pub fn finish(mut self) -> Result<()> {
        while !self.open.is_empty() {
            self.close_oldest();
        }
        self.early.first().map_or(Ok(()), |(line, _)| Err(lost_chunk(*line)))
    }

    fn start(&mut self, line: &str, (prefix, level, text): (&str, &'static str, &str)) {
        let part = PARTS.iter().position(|part| *part == level).unwrap_or(0);
        let owner = (part > 0).then(|| self.owner(prefix, part)).flatten();
        let mut open = owner.unwrap_or_else(|| Open { level, ..Open::default() });
        prefix.clone_into(&mut open.prefix);
        let chunk = prefix.contains('-').then(|| Chunk::of(prefix)).flatten();
        let carried = chunk.map_or(0, |chunk| prefix.len() - chunk.text.len());
        (open.part, open.chunks, open.chunk_bytes) = (part, 0, line.len() - carried);
        self.open_bytes += open.append("", text) + line.len() - text.len();
        open.bytes += line.len() - text.len();
        self.open.push_back(open);
    }

    /// Takes out the message that a further part belongs to, which is the last of the same client.
    fn owner(&mut self, prefix: &str, part: usize) -> Option<Open> {
        let client = read_prefix(prefix).client;
        let at = self
            .open
            .iter()
            .rposition(|it| !it.level.is_empty() && read_prefix(&it.prefix).client == client)?;
        let numbers = Chunk::of(prefix).zip(Chunk::of(&self.open[at].prefix));
        let is_other =
            numbers.is_some_and(|(theirs, ours)| theirs.number > 1 && theirs.message != ours.message);
        (self.open[at].level == "LOG" && self.open[at].part < part && !is_other)
            .then(|| self.open.remove(at))?
    }

    /// A line that may continue a message. `start` is what it would be otherwise.
    fn go_on(&mut self, line: &str, start: Option<(&str, &'static str, &str)>) -> Result<()> {
        let is_chunk =
            |chunk: Chunk| chunk.number > 1 && (start.is_none() || unindented(chunk.text).is_some());
        if Chunk::of(line).is_some_and(is_chunk) {
            // A log may well begin in the middle of a message.
            if !self.join_chunk(line) && !self.open.is_empty() {
                self.early.push((self.lines, line.to_owned()));
            }
            return Ok(());
        }
        let starts_message = |rest: &str| {
            split(rest, ": ").is_some_and(|(before, _, text)| !before.contains('\'') || holds_statement(text))
        };
        let is_joined = self.join(|open| {
            let rest = after_shared(&open.prefix, line);
            let is_message = !open.level.is_empty();
            // A stray line that is joined spoils one call in plain sight. One that is left out would change it unseen.
            let is_unindented = || {
                (is_message || rest.len() < line.len()) && GOES_ON.is_match(rest)
                    || is_message
                        && !starts_message(rest)
                        && !FOREIGN.is_match(rest)
                        && !GOES_ON_LATER.is_match(rest)
            };
            Some(open.append("\n", unindented(rest).or_else(|| is_unindented().then_some(rest))?))
        });
        let follows_statement = self.open.back().is_some_and(|open| holds_statement(message(&open.parts[0])));
        match start {
            _ if is_joined => {}
            None if follows_statement && GOES_ON_LATER.is_match(line) => {
                return Err(Error::input(format!(
                    "line {} seems to continue a statement, but has another prefix than the statement's first line",
                    self.lines
                ))
                .with_hint("cut off what was put before the server's own lines, or give a csvlog or a jsonlog"));
            }
            _ => self.start(line, start.unwrap_or((line, "", ""))),
        }
        Ok(())
    }

    fn join_chunk(&mut self, line: &str) -> bool {
        self.join(|open| open.append_chunk(line))
    }

    /// Offers a line to each open message, the latest first, until one says how much it grew by it.
    fn join(&mut self, mut offer: impl FnMut(&mut Open) -> Option<usize>) -> bool {
        let found = self.open.iter_mut().enumerate().rev().find_map(|(at, open)| Some((at, offer(open)?)));
        let Some((at, grown)) = found else { return false };
        let open = self.open.remove(at);
        self.open.extend(open);
        self.open_bytes += grown;
        true
    }

    fn close_oldest(&mut self) {
        let Some(open) = self.open.pop_front() else { return };
        self.open_bytes -= open.bytes;
        if open.level == "LOG" && open.bytes >= MAX_RECORD {
            self.log.ignore(group::TOO_LONG);
        } else if open.level == "LOG" {
            let [text, detail, context] = open.parts.map(unescaped);
            let (text, detail, context) = (message(&text).trim_end(), detail.trim_end(), context.as_str());
            self.log.take(&Message { text, detail, context, ..read_prefix(&open.prefix) });
        }
    }
}

fn lost_chunk(line: u64) -> Error {
    Error::input(format!("line {line} is a syslog chunk, and the chunk before it is missing"))
        .with_hint("give the log with all its lines, the oldest first")
}

/// What is left of `line` after the fields that it shares with `prefix`, whatever their times.
fn after_shared<'a>(prefix: &str, line: &'a str) -> &'a str {
    /// Seconds since 1970 have this many.
    const EPOCH_DIGITS: usize = 10;
    let digits = |text: &[u8]| text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let (mut ours, theirs, mut at, mut field) = (prefix.as_bytes(), line.as_bytes(), 0, 0);
    while at < theirs.len() {
        let (own, other) = (digits(ours), digits(&theirs[at..]));
        let is_time = own > 0
            && other > 0
            && (other >= EPOCH_DIGITS
                || matches!(theirs[..at], [.., b'0'..=b'9', b':' | b'.' | b','])
                || matches!(theirs[at + other..], [b':' | b'.', b'0'..=b'9', ..]));
        let (own, other) = if is_time { (own, other) } else { (own.max(1), other.max(1)) };
        if !is_time && ours.get(..own) != Some(&theirs[at..at + other]) {
            let is_indent = theirs[at] == b'\t' || theirs[at..].starts_with(b"#011");
            return &line[if is_indent { at } else { field }..];
        }
        (ours, at) = (&ours[own..], at + other);
        field = if theirs[at - 1].is_ascii_whitespace() { at } else { field };
    }
    ""
}

/// The text after the server's tab, as rsyslog, journalctl or a terminal spells it.
fn unindented(text: &str) -> Option<&str> {
    let after = ["\t", "#011", "        "].iter().find_map(|indent| text.strip_prefix(indent));
    after.or(text.starts_with("  ").then_some(text))
}

/// Undoes rsyslog's spelling of control characters. In a string, `#011` is as likely a colour.
fn unescaped(text: String) -> String {
    if !text.contains("#01") {
        return text;
    }
    let plain = |(at, part): (usize, &str)| match at % 2 {
        0 => part.replace("#011", "\t").replace("#012", "\n").replace("#015", "\r"),
        _ => part.to_owned(),
    };
    text.replace("#012#011", "\n").split('\'').enumerate().map(plain).collect::<Vec<_>>().join("'")
}

/// A verbose log puts a code before each message.
fn message(text: &str) -> &str {
    text.strip_prefix("00000: ").unwrap_or(text)
}

/// The process, role and database, where the prefix shows them in one of the usual ways: `[%p]`, `%u@%d`,
/// `user=%u` and `db=%d`.
fn read_prefix(prefix: &str) -> Message<'_> {
    let is_name = |c: char| c.is_alphanumeric() || "_-.$@+".contains(c);
    let labelled = |labels: &[&str]| {
        let rest = labels.iter().find_map(|label| Some(prefix.split_once(label)?.1))?;
        let name = match rest.strip_prefix('"') {
            Some(quoted) => quoted.split('"').next(),
            None => rest.split(|c| !is_name(c)).next(),
        };
        name.filter(|name| !name.is_empty())
    };
    let number = |(at, _): (usize, &str)| {
        let rest = &prefix[at + 1..];
        let end = rest.find(|c: char| !c.is_ascii_digit()).filter(|end| *end > 0)?;
        // `postgres[7]: [3-1]` is the carrier's, and may name the postmaster.
        let is_own = !prefix[..at].ends_with(char::is_alphanumeric) && !prefix[..at].ends_with("]: ");
        rest[end..].starts_with([']', '-']).then(|| (!(is_own && rest[end..].starts_with(']')), &rest[..end]))
    };
    let pid =
        || Some(prefix.match_indices('[').filter_map(number).min_by_key(|(is_doubtful, _)| *is_doubtful)?.1);
    // A role may have an @ of its own, and so has the name of Debian's service.
    let pair =
        prefix.rsplit(|c| !is_name(c)).find(|word| word.contains('@') && !word.starts_with("postgresql@1"));
    let (role, database) = match (labelled(&["user="]), labelled(&["db=", "database="])) {
        (Some(role), Some(database)) => (Some(role), Some(database)),
        (role, database) => {
            let (before, after) = pair.and_then(|pair| pair.rsplit_once('@')).unzip();
            (role.filter(|role| Some(*role) != pair).or(before), database.or(after))
        }
    };
    Message {
        client: labelled(&["pid=", "[postgres."]).or_else(pid).unwrap_or_default(),
        role: role.filter(|name| !name.is_empty() && *name != "[unknown]"),
        database: database.filter(|name| !name.is_empty() && *name != "[unknown]"),
        ..Message::default()
    }
}
