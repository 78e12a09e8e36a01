//! Files named on the command line.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use afs::{Error, Result};

/// The most that is read of a file of SQL, a proposal or parameter values.
pub(crate) const SQL_LIMIT: u64 = afs_sql::MAX_SQL_BYTES as u64;
/// The most that is read of a result or of an input for recommendations.
pub(crate) const JSON_LIMIT: u64 = 128 << 20;

/// Reads a file of text, or standard input for `-`, refusing more than `limit` bytes.
pub(crate) async fn read_text(path: &Path, limit: u64) -> Result<String> {
    let owned = path.to_owned();
    // Off the command's thread, so that Ctrl-C is heard while standard input is awaited.
    let read = tokio::task::spawn_blocking(move || read_within(&owned, limit));
    read.await.map_err(io::Error::other).flatten().map_err(|cause| unreadable(path, &cause))
}

/// SQL as it is typed, or from the file that it names. This call blocks.
pub(crate) fn statement(argument: &str) -> Result<String> {
    let path = Path::new(argument);
    if argument.trim().contains(char::is_whitespace) && !path.exists() && !argument.ends_with(".sql") {
        return Ok(argument.to_owned());
    }
    let text = read_within(path, SQL_LIMIT).map_err(|cause| unreadable(path, &cause))?;
    Some(text)
        .filter(|text| !text.trim().is_empty())
        .ok_or_else(|| Error::input(format!("{argument} is empty")))
}

fn read_within(path: &Path, limit: u64) -> io::Result<String> {
    let admit = |bytes: u64| match bytes > limit {
        true => Err(io::Error::other(format!("it is over the limit of {} MB", limit >> 20))),
        false => Ok(()),
    };
    let source: Box<dyn Read> = if path == Path::new("-") {
        Box::new(io::stdin())
    } else {
        let file = File::open(path)?;
        admit(file.metadata()?.len())?;
        Box::new(file)
    };
    // Neither a pipe nor gzip tells its length.
    let mut bytes = Vec::new();
    admit(afs_sql::decoded(source)?.take(limit + 1).read_to_end(&mut bytes)? as u64)?;
    String::from_utf8(bytes).map_err(|cause| io::Error::new(io::ErrorKind::InvalidData, cause))
}

fn unreadable(path: &Path, cause: &io::Error) -> Error {
    let error = Error::input(format!("cannot read {}: {cause}", path.display()));
    match cause.kind() {
        io::ErrorKind::InvalidData => error.with_hint("save it as UTF-8"),
        io::ErrorKind::IsADirectory => error.with_hint("give one file; `afs tune` takes a folder of SQL"),
        io::ErrorKind::NotFound | io::ErrorKind::InvalidFilename
            if path.to_string_lossy().contains(char::is_whitespace) =>
        {
            error.with_hint("give a file's name, or - to read standard input")
        }
        _ => error,
    }
}

/// What a file's proposals go by.
pub(crate) fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
}
