//! Reading a file line by line, in bounded memory.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use crate::Entry;
use crate::error::{At, Error, Flaw, Result};

/// A longer line is reported, and never held in memory.
pub(crate) const MAX_LINE_BYTES: usize = 64 << 20;

pub(crate) struct Lines<R> {
    pub(crate) reader: R,
    line: Vec<u8>,
    /// Where the next line starts.
    pub(crate) offset: u64,
}

impl<R: BufRead> Lines<R> {
    pub(crate) fn new(reader: R, offset: u64) -> Self {
        Self { reader, line: Vec::new(), offset }
    }

    /// Moves to the next line, and says whether there is one.
    pub(crate) fn advance(&mut self) -> io::Result<bool> {
        let start = self.offset;
        self.line.clear();
        loop {
            let buffered = self.reader.fill_buf()?;
            let newline = memchr::memchr(b'\n', buffered);
            let taken = newline.map_or(buffered.len(), |at| at + 1);
            if self.line.len() <= MAX_LINE_BYTES {
                self.line.extend_from_slice(&buffered[..taken]);
            }
            self.reader.consume(taken);
            self.offset += taken as u64;
            if newline.is_some() || taken == 0 {
                return Ok(self.offset > start);
            }
        }
    }

    /// The line, without surrounding space.
    pub(crate) fn text(&self) -> Result<&str, Flaw> {
        if self.line.len() > MAX_LINE_BYTES {
            return Err(too_long());
        }
        decode(&self.line).map(str::trim)
    }
}

pub(crate) fn too_long() -> Flaw {
    Flaw::Broken(format!("the line is longer than the limit of {} MB", MAX_LINE_BYTES >> 20))
}

/// Any line may start with a byte-order mark, since files get joined with `cat`.
pub(crate) fn decode(bytes: &[u8]) -> Result<&str, Flaw> {
    match std::str::from_utf8(bytes) {
        Ok(text) => Ok(text.trim_start_matches('\u{feff}')),
        Err(_) => {
            Err(Flaw::Broken("not UTF-8 text: it is cut short, or the file must be saved as UTF-8".into()))
        }
    }
}

/// A file's length between appends, so that a line still being written is not taken for a torn one.
pub(crate) fn settled_length(file: &File) -> io::Result<u64> {
    file.lock_shared()?;
    let length = file.metadata().map(|metadata| metadata.len());
    file.unlock()?;
    length
}

/// The lines of a byte range, the first of which may be part of one.
pub(crate) fn range(mut file: &File, start: u64, end: u64) -> io::Result<Lines<impl BufRead>> {
    file.seek(SeekFrom::Start(start))?;
    Ok(Lines::new(BufReader::with_capacity(1 << 16, file.take(end - start)), start))
}

/// Reads again the lines that a scan found. Files only grow, so their offsets hold.
pub(crate) struct Revisit {
    path: PathBuf,
    lines: Lines<BufReader<File>>,
}

impl Revisit {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        Ok(Self { path: path.to_owned(), lines: Lines::new(BufReader::new(File::open(path).at(path)?), 0) })
    }

    pub(crate) fn text(&mut self, offset: u64) -> Result<&str> {
        self.lines.reader.seek_relative(offset as i64 - self.lines.offset as i64).at(&self.path)?;
        self.lines.offset = offset;
        self.lines.advance().at(&self.path)?;
        self.lines.text().ok().filter(|text| text.starts_with('{')).ok_or_else(|| {
            Error::Invalid(format!(
                "{} was rewritten since it was searched; search again",
                self.path.display()
            ))
        })
    }

    pub(crate) fn entry(&mut self, offset: u64) -> Result<Entry> {
        self.text(offset)?.parse()
    }
}
