//! Files named on the command line.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use afs::{Error, Result, units};

/// The most that is read of a file of SQL or a proposal.
pub(crate) const SQL_LIMIT: u64 = 16 << 20;
/// The most that is read of a result.
pub(crate) const RESULT_LIMIT: u64 = 256 << 20;

/// Reads a file of UTF-8 text, or standard input for `-`, refusing more than `limit` bytes.
pub(crate) async fn read_text(path: &Path, limit: u64) -> Result<String> {
    let owned = path.to_owned();
    // Off the command's thread, so that Ctrl-C is heard while standard input is awaited.
    let read = tokio::task::spawn_blocking(move || {
        let source: Box<dyn Read> =
            if owned == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(owned)?) };
        let mut bytes = Vec::new();
        source.take(limit + 1).read_to_end(&mut bytes)?;
        Ok::<_, io::Error>(bytes)
    });
    let unreadable =
        |cause: &dyn std::fmt::Display| Error::input(format!("cannot read {}: {cause}", path.display()));
    let bytes = read.await.map_err(|cause| unreadable(&cause))?.map_err(|cause| unreadable(&cause))?;
    if bytes.len() as u64 > limit {
        return Err(unreadable(&format_args!("it is over the limit of {}", units::size(limit as f64))));
    }
    let text = String::from_utf8(bytes).map_err(|cause| unreadable(&cause).with_hint("save it as UTF-8"))?;
    Ok(text.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(text))
}
