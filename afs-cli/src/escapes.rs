//! JSON and CSV on standard output, which may be a terminal.

use std::io::{self, Write};

use afs_report::drives_terminal;

/// Spells control characters as JSON does. In JSON they only stand inside strings, so its meaning is kept.
pub(crate) fn spelled_out(text: String) -> String {
    if !text.contains(drives_terminal) {
        return text;
    }
    let (mut safe, mut chars) = (String::with_capacity(text.len()), text.chars().peekable());
    while let Some(c) = chars.next() {
        if drives_terminal(c) && !(c == '\r' && chars.peek() == Some(&'\n')) {
            safe += &format!("\\u{:04x}", u32::from(c));
        } else {
            safe.push(c);
        }
    }
    safe
}

/// Does the same to a stream of lines. It has to be flushed.
pub(crate) struct SpelledOut<W> {
    out: W,
    /// The start of a line, which may end within a character.
    pending: Vec<u8>,
}

impl<W: Write> SpelledOut<W> {
    pub(crate) fn new(out: W) -> Self {
        Self { out, pending: Vec::new() }
    }

    fn pass_on(&mut self) -> io::Result<()> {
        let text = String::from_utf8_lossy(&self.pending).into_owned();
        self.pending.clear();
        self.out.write_all(spelled_out(text).as_bytes())
    }
}

impl<W: Write> Write for SpelledOut<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let lines = bytes.iter().rposition(|byte| *byte == b'\n').map(|end| &bytes[..=end]);
        self.pending.extend(lines.unwrap_or(bytes));
        lines.map_or(Ok(bytes.len()), |lines| self.pass_on().map(|()| lines.len()))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.pass_on().and_then(|()| self.out.flush())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_escape_is_caught_wherever_the_stream_is_cut() {
        let mut stream = SpelledOut::new(Vec::new());
        "é\u{9b}2J\r\n\u{1b}\r\t".bytes().for_each(|byte| stream.write_all(&[byte]).unwrap());
        stream.flush().unwrap();
        assert_eq!(String::from_utf8(stream.out).unwrap(), "é\\u009b2J\r\n\\u001b\\u000d\t");
    }
}
