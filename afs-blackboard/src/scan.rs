//! One parallel pass over a file, which keeps a few bytes for each line and works out which lines are current.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::Blackboard;
use crate::error::{At, Error, Flaw, Problem, Result};
use crate::head::{self, Head, Identity};
use crate::lines::{self, Revisit};

const CHUNK_BYTES: u64 = 1 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Standing {
    Current,
    /// The attempt's latest record, which says that it is no longer to be used.
    Retired,
    /// Another record of the attempt has a higher version, or is a copy of this one.
    Replaced,
    /// Another record of the attempt has the same version, says something else, and was preferred.
    Contradicted,
}

/// A sound line, and what the caller made of it.
pub(crate) struct Line<T> {
    pub(crate) identity: Identity,
    pub(crate) offset: u64,
    pub(crate) version: u32,
    pub(crate) standing: Standing,
    pub(crate) value: T,
}

pub(crate) struct Scan<T> {
    /// In the file's order.
    pub(crate) lines: Vec<Line<T>>,
    pub(crate) problems: Vec<Problem>,
}

impl<T> Scan<T> {
    /// Fails on a newer schema: such a line may supersede any other, so no answer could be trusted.
    pub(crate) fn understood(self) -> Result<Self> {
        match self.problems.iter().find(|problem| problem.newer_schema) {
            Some(problem) => Err(Error::NewerSchema(problem.to_string())),
            None => Ok(self),
        }
    }
}

struct Chunk<T> {
    index: u64,
    lines: Vec<Line<T>>,
    /// By line number within the chunk.
    flaws: Vec<(u64, Flaw)>,
    line_count: u64,
}

impl Blackboard {
    /// Calls `extract` on every sound line, with a scratch `S` for each thread. A missing file is an empty one.
    pub(crate) fn scan<S: Default, T: Send>(
        &self,
        path: &Path,
        extract: impl Fn(&mut S, &Head) -> T + Sync,
    ) -> Result<Scan<T>> {
        let length = match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => 0,
            opened => opened.and_then(|file| lines::settled_length(&file)).at(path)?,
        };
        let (chunk_count, next) = (length.div_ceil(CHUNK_BYTES), AtomicU64::new(0));
        let work = || -> Result<Vec<Chunk<T>>> {
            let (file, mut scratch) = (File::open(path).at(path)?, S::default());
            std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
                .take_while(|&index| index < chunk_count)
                .map(|index| {
                    self.check_interrupt()?;
                    read_chunk(&file, index, length, |head| extract(&mut scratch, head)).at(path)
                })
                .collect()
        };
        // Threads of its own, because a shared pool would hang in a Python process that has forked.
        let threads =
            chunk_count.min(std::thread::available_parallelism().map_or(1, |cores| cores.get() as u64));
        let mut chunks = Vec::new();
        for share in std::thread::scope(|scope| {
            let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
            workers.into_iter().map(|worker| worker.join()).collect::<Vec<_>>()
        }) {
            chunks.extend(share.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        chunks.sort_by_key(|chunk| chunk.index);

        let lines = Vec::with_capacity(chunks.iter().map(|chunk| chunk.lines.len()).sum());
        let (mut scan, mut lines_before) = (Scan { lines, problems: Vec::new() }, 0);
        for chunk in chunks {
            scan.lines.extend(chunk.lines);
            scan.problems
                .extend(chunk.flaws.into_iter().map(|(line, flaw)| flaw.at(path, lines_before + line)));
            lines_before += chunk.line_count;
        }
        self.keep_latest(path, &mut scan.lines)?;
        Ok(scan)
    }

    /// Leaves one record of each attempt standing, whatever order they were written in.
    fn keep_latest<T>(&self, path: &Path, lines: &mut [Line<T>]) -> Result<()> {
        let mut order: Vec<_> = lines.iter().enumerate().map(|(at, line)| (line.identity, at)).collect();
        order.sort_unstable();
        let mut attempts = order.chunk_by(|a, b| a.0 == b.0).filter(|records| records.len() > 1).peekable();
        if attempts.peek().is_none() {
            return Ok(());
        }
        let mut file = Revisit::open(path)?;
        for records in attempts {
            let mut kept = records[0].1;
            for &(_, rival) in &records[1..] {
                self.check_interrupt()?;
                let (rival_wins, standing) = contest(&mut file, &lines[kept], &lines[rival])?;
                let loser = if rival_wins { std::mem::replace(&mut kept, rival) } else { rival };
                lines[loser].standing = standing;
            }
        }
        Ok(())
    }
}

/// Whether `rival` is preferred to `kept`, and what becomes of the loser. Between equal versions a retirement
/// decides, then the timestamp, then the text.
fn contest<T>(file: &mut Revisit, kept: &Line<T>, rival: &Line<T>) -> Result<(bool, Standing)> {
    let rank = |line: &Line<T>| (line.version, line.standing == Standing::Retired);
    if rank(kept) != rank(rival) {
        return Ok((rank(rival) > rank(kept), Standing::Replaced));
    }
    let kept_text = file.text(kept.offset)?.to_owned();
    let rival_text = file.text(rival.offset)?;
    if kept_text == rival_text {
        return Ok((false, Standing::Replaced));
    }
    let is_copy = crate::json::parse(&kept_text).ok() == crate::json::parse(rival_text).ok();
    let timestamp = |text| head::read(text, |head| head.base.timestamp.text().into_owned());
    let rival_wins = (timestamp(rival_text)?, rival_text) > (timestamp(&kept_text)?, &kept_text);
    Ok((rival_wins, if is_copy { Standing::Replaced } else { Standing::Contradicted }))
}

/// Reads the lines that start within a chunk.
fn read_chunk<T>(
    file: &File,
    index: u64,
    length: u64,
    mut extract: impl FnMut(&Head) -> T,
) -> io::Result<Chunk<T>> {
    let (mut start, end) = (index * CHUNK_BYTES, length.min((index + 1) * CHUNK_BYTES));
    if start > 0 {
        let mut earlier_line = lines::range(file, start - 1, end)?;
        earlier_line.advance()?;
        start = earlier_line.offset;
    }
    let mut chunk = Chunk { index, lines: Vec::new(), flaws: Vec::new(), line_count: 0 };
    let mut lines = lines::range(file, start, length)?;
    loop {
        let offset = lines.offset;
        if offset >= end || !lines.advance()? {
            chunk.lines.shrink_to_fit();
            return Ok(chunk);
        }
        chunk.line_count += 1;
        let summarize = |head: &Head| Line {
            identity: head.identity(),
            offset,
            version: head.entry_version(),
            standing: if head.is_retired() { Standing::Retired } else { Standing::Current },
            value: extract(head),
        };
        match lines.text() {
            Ok("") => {}
            text => match text.and_then(|text| head::read(text, summarize)) {
                Ok(line) => chunk.lines.push(line),
                Err(flaw) => chunk.flaws.push((chunk.line_count, flaw)),
            },
        }
    }
}
