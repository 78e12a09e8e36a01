//! A file's bytes as UTF-8.

use std::io::{self, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

const GZIP: &[u8] = b"\x1f\x8b";

/// Undoes gzip and UTF-16 as it reads, and drops a byte-order mark. The caller limits what comes out.
pub fn decoded<'a>(mut input: impl Read + 'a) -> io::Result<impl Read + 'a> {
    let mut start = Vec::new();
    input.by_ref().take(GZIP.len() as u64).read_to_end(&mut start)?;
    let is_gzip = start == GZIP;
    let input = io::Cursor::new(start).chain(input);
    let input: Box<dyn Read + 'a> =
        if is_gzip { Box::new(MultiGzDecoder::new(input)) } else { Box::new(input) };
    Ok(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input))
}
