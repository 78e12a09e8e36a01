//! From paths to JSON values, whether a file has one on each line or is one document.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::error::{At, Error, Flaw, Result};
use crate::json;
use crate::lines::{self, Lines};

/// A document is parsed whole, unlike a file of lines, which may be of any size.
const MAX_DOCUMENT_BYTES: u64 = 128 << 20;

/// Takes a line number, and the value that starts there or what is wrong.
type Accept<'a> = &'a mut dyn FnMut(u64, Result<Value, Flaw>) -> Result<()>;

/// The files that `paths` stand for. A missing one is found before anything is written.
pub(super) fn expand(paths: &[impl AsRef<Path>]) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths.iter().map(AsRef::as_ref) {
        let unreadable = |cause: &dyn std::fmt::Display| {
            Error::Invalid(format!("cannot read {}: {cause}", path.display()))
        };
        if path == Path::new("-") || !path.metadata().map_err(|error| unreadable(&error))?.is_dir() {
            files.push(path.to_owned());
            continue;
        }
        let before = files.len();
        let visible = |item: &walkdir::DirEntry| {
            item.depth() == 0 || !item.file_name().to_string_lossy().starts_with('.')
        };
        for item in walkdir::WalkDir::new(path).sort_by_file_name().into_iter().filter_entry(visible) {
            let file = item.map_err(|error| unreadable(&error))?.into_path();
            let extension = file.extension().unwrap_or_default();
            if ["json", "jsonl", "ndjson"].iter().any(|known| extension.eq_ignore_ascii_case(known))
                && file.is_file()
            {
                files.push(file);
            }
        }
        if files.len() == before {
            return Err(Error::Invalid(format!("{} holds no .json or .jsonl file", path.display())));
        }
    }
    Ok(files)
}

pub(super) fn read(path: &Path, accept: Accept) -> Result<()> {
    let source: Box<dyn Read> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path).at(path)?) };
    let mut reader = BufReader::with_capacity(1 << 16, source);
    // A whole object on one line, early in the file, marks a file of lines even if the first of them is torn.
    let mut start = Vec::new();
    while start.len() as u64 <= MAX_DOCUMENT_BYTES {
        let from = start.len();
        let room = MAX_DOCUMENT_BYTES + 1 - from as u64;
        if reader.by_ref().take(room).read_until(b'\n', &mut start).at(path)? == 0 {
            return read_document(&start, accept);
        }
        let line = lines::decode(&start[from..]).unwrap_or_default().trim_end();
        if line.starts_with('{') && line.ends_with('}') && !opens_list(&start) {
            return read_lines(start.as_slice().chain(reader), path, accept);
        }
    }
    let limit = MAX_DOCUMENT_BYTES >> 20;
    accept(
        1,
        Err(Flaw::Broken(format!(
            "the JSON document is over the limit of {limit} MB; give one record on each line instead"
        ))),
    )
}

fn opens_list(start: &[u8]) -> bool {
    start.iter().find(|byte| byte.is_ascii_graphic()) == Some(&b'[')
}

fn read_lines(reader: impl BufRead, path: &Path, accept: Accept) -> Result<()> {
    let (mut lines, mut number) = (Lines::new(reader.take(MAX_DOCUMENT_BYTES), 0), 0);
    while lines.advance().at(path)? {
        number += 1;
        // Such a line may have no end.
        if lines.reader.limit() == 0 {
            let limit = MAX_DOCUMENT_BYTES >> 20;
            let why =
                format!("the line is over the limit of {limit} MB, so the rest of the file was not read");
            return accept(number, Err(Flaw::Broken(why)));
        }
        lines.reader.set_limit(MAX_DOCUMENT_BYTES);
        match lines.text() {
            Ok("") => {}
            text => {
                accept(number, text.and_then(|text| json::parse(text).map_err(|error| json::broken(&error))))?
            }
        }
    }
    Ok(())
}

/// Reads one value, or several in a row as `jq` prints them.
fn read_document(bytes: &[u8], accept: Accept) -> Result<()> {
    let text = match lines::decode(bytes) {
        Ok(text) => json::standardize(text),
        Err(flaw) => return accept(1, Err(flaw)),
    };
    if text.trim().is_empty() {
        return accept(1, Err(Flaw::Broken("the file is empty".into())));
    }
    let mut values = serde_json::Deserializer::from_str(&text).into_iter::<Value>();
    let (mut line, mut counted) = (1, 0);
    loop {
        let start = text.len() - text[values.byte_offset()..].trim_start().len();
        line += text[counted..start].matches('\n').count() as u64;
        counted = start;
        match values.next() {
            Some(Ok(value)) => accept(line, Ok(value))?,
            Some(Err(error)) => return accept(error.line() as u64, Err(json::broken(&error))),
            None => return Ok(()),
        }
    }
}
