//! A walk over JSON text that checks it, and hands out fields as slices without decoding them.
//!
//! Most of an entry is SQL and prose that neither a search nor a profile reads. Passing over it this way is faster than
//! having `serde_json` ignore it, and copes with Python's `NaN` at no cost. Every method gives
//! `None` on text that is not JSON, and leaves it to `serde_json` to say why.

use std::borrow::Cow;

use serde_json::Value;

use crate::json;

/// As deep as `serde_json` loads.
const MAX_DEPTH: u8 = 127;

/// A value's JSON. It is empty when the value is missing, null or not a finite number.
#[derive(Clone, Copy, Default)]
pub(crate) struct Raw<'a>(&'a str);

impl<'a> From<&'a str> for Raw<'a> {
    fn from(json: &'a str) -> Self {
        Self(json)
    }
}

impl<'a> Raw<'a> {
    pub(crate) fn json(self) -> &'a str {
        self.0
    }

    /// A string's content, or any other value's JSON.
    pub(crate) fn text(self) -> Cow<'a, str> {
        match unquote(self.0) {
            Some(content) if !content.contains('\\') => content.into(),
            Some(_) => match json::parse(self.0) {
                Ok(Value::String(content)) => content.into(),
                _ => self.0.into(),
            },
            None => self.0.into(),
        }
    }

    /// A string as `serde_json` would spell it, without its quotes. Writers differ only in `\u` and `\/`, so this
    /// tells equal strings as [`Raw::text`] does, and seldom has to decode them.
    pub(crate) fn spelling(self) -> Cow<'a, str> {
        let bytes = self.0.as_bytes();
        if memchr::memchr_iter(b'\\', bytes).any(|at| matches!(bytes.get(at + 1), Some(b'u' | b'/'))) {
            return unquote(&Value::from(self.text()).to_string()).unwrap_or_default().to_owned().into();
        }
        unquote(self.0).unwrap_or(self.0).into()
    }

    pub(crate) fn number(self) -> Option<f64> {
        unquote(self.0).unwrap_or(self.0).trim().parse().ok().filter(|number: &f64| number.is_finite())
    }

    /// A pass through a data frame turns `true` into `1.0` or `"True"`.
    pub(crate) fn flag(self) -> Option<bool> {
        let spellings =
            [("true", true), ("false", false), ("1", true), ("0", false), ("1.0", true), ("0.0", false)];
        let text = unquote(self.0).unwrap_or(self.0);
        spellings.into_iter().find(|(spelling, _)| text.eq_ignore_ascii_case(spelling)).map(|(_, flag)| flag)
    }

    /// The text of each item, if this is an array.
    pub(crate) fn list(self) -> Vec<Cow<'a, str>> {
        let mut items = Vec::new();
        Skimmer::at_start(self.0).sequence(b'[', b']', |item| item.value().map(|raw| items.push(raw.text())));
        items
    }

    /// The text of each field in order of name, if this is an object.
    pub(crate) fn pairs(self) -> Vec<(Cow<'a, str>, Cow<'a, str>)> {
        let mut pairs = Vec::new();
        Skimmer::at_start(self.0)
            .fields(|name, field| field.value().map(|raw| pairs.push((name, raw.text()))));
        pairs.sort();
        pairs
    }
}

fn unquote(json: &str) -> Option<&str> {
    json.strip_prefix('"')?.strip_suffix('"')
}

pub(crate) struct Skimmer<'a> {
    text: &'a str,
    at: usize,
    depth: u8,
}

impl<'a> Skimmer<'a> {
    fn at_start(text: &'a str) -> Self {
        Self { text, at: 0, depth: 0 }
    }

    /// Reads a line that is one object, and whose only whitespace is spaces.
    pub(crate) fn line<T>(line: &'a str, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        // Checked for the whole line at once, which vectorises, so that strings need only be searched for their ends.
        let has_control_character = line.bytes().fold(u8::MAX, u8::min) < b' ';
        if has_control_character || !line.starts_with('{') {
            return None;
        }
        let mut skimmer = Self::at_start(line);
        read(&mut skimmer).filter(|_| skimmer.at == line.len())
    }

    /// Calls `read` to consume each field of an object. A value of any other type is passed over.
    #[inline]
    pub(crate) fn fields(
        &mut self,
        mut read: impl FnMut(Cow<'a, str>, &mut Self) -> Option<()>,
    ) -> Option<()> {
        if self.peek()? != b'{' {
            return self.value().map(drop);
        }
        self.sequence(b'{', b'}', |this| {
            this.peek().filter(|&next| next == b'"')?;
            let start = this.at;
            let name = match this.string()? {
                false => this.text.get(start + 1..this.at - 1)?.into(),
                true => Raw(this.text.get(start..this.at)?).text(),
            };
            this.eat(b':').then_some(())?;
            read(name, this)
        })
    }

    #[inline(always)]
    pub(crate) fn value(&mut self) -> Option<Raw<'a>> {
        let (first, start) = (self.peek()?, self.at);
        if first != b'"' {
            return self.unquoted_value(first);
        }
        self.string()?;
        self.text.get(start..self.at).map(Raw)
    }

    fn unquoted_value(&mut self, first: u8) -> Option<Raw<'a>> {
        let start = self.at;
        match first {
            b'{' | b'[' => self.container(first)?,
            b'n' => return self.word("null").map(|()| Raw::default()),
            b't' => self.word("true")?,
            b'f' => self.word("false")?,
            b'N' => return self.word("NaN").map(|()| Raw::default()),
            _ => {
                self.at += usize::from(first == b'-');
                if self.word("Infinity").is_some() {
                    return Some(Raw::default());
                }
                self.unsigned_number()?;
            }
        }
        self.text.get(start..self.at).map(Raw)
    }

    fn container(&mut self, open: u8) -> Option<()> {
        match open {
            b'{' => self.fields(|_, field| field.value().map(drop)),
            _ => self.sequence(b'[', b']', |item| item.value().map(drop)),
        }
    }

    #[inline]
    fn sequence(&mut self, open: u8, close: u8, mut item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        (self.eat(open) && self.depth < MAX_DEPTH).then_some(())?;
        self.depth += 1;
        if !self.eat(close) {
            loop {
                item(self)?;
                if !self.eat(b',') {
                    break;
                }
            }
            self.eat(close).then_some(())?;
        }
        self.depth -= 1;
        Some(())
    }

    /// Passes over the string that starts here, and says whether it has an escape.
    #[inline(always)]
    fn string(&mut self) -> Option<bool> {
        let (bytes, mut at, mut escaped) = (self.text.as_bytes(), self.at + 1, false);
        loop {
            at += quote_or_backslash(bytes.get(at..)?)?;
            if bytes[at] == b'"' {
                self.at = at + 1;
                return Some(escaped);
            }
            escaped = true;
            at += match bytes.get(at + 1)? {
                b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't' => 2,
                b'u' if bytes.get(at + 2..at + 6)?.iter().all(u8::is_ascii_hexdigit) => 6,
                _ => return None,
            };
        }
    }

    fn unsigned_number(&mut self) -> Option<()> {
        self.word("0").or_else(|| self.digits())?;
        if self.word(".").is_some() {
            self.digits()?;
        }
        if self.word("e").or_else(|| self.word("E")).is_some() {
            let _sign = self.word("-").or_else(|| self.word("+"));
            self.digits()?;
        }
        Some(())
    }

    fn digits(&mut self) -> Option<()> {
        let count =
            self.text.as_bytes().get(self.at..)?.iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += count;
        (count > 0).then_some(())
    }

    #[inline(always)]
    fn word(&mut self, word: &str) -> Option<()> {
        self.text.as_bytes().get(self.at..)?.starts_with(word.as_bytes()).then(|| self.at += word.len())
    }

    #[inline(always)]
    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    #[inline(always)]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.as_bytes().get(self.at)? {
                b' ' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }
}

/// Most strings are a few words long, and are searched eight bytes at a time before a call to `memchr` would pay.
#[inline(always)]
fn quote_or_backslash(bytes: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    // The lowest bit set marks the first byte that is zero.
    let zeros = |word: u64| word.wrapping_sub(ONES) & !word & (ONES << 7);
    let mut passed = 0;
    for chunk in bytes.as_chunks::<8>().0.iter().take(4) {
        let word = u64::from_le_bytes(*chunk);
        let found = zeros(word ^ (ONES * u64::from(b'"'))) | zeros(word ^ (ONES * u64::from(b'\\')));
        if found != 0 {
            return Some(passed + found.trailing_zeros() as usize / 8);
        }
        passed += 8;
    }
    memchr::memchr2(b'"', b'\\', &bytes[passed..]).map(|at| passed + at)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn is_accepted(line: &str) -> bool {
        Skimmer::line(line, Skimmer::value).is_some()
    }

    const SAMPLE: &str = r#"{"a": [0, -1.5e+3, true, null, NaN, -Infinity, {}], "é\u00e9": {"b": "a string that is long enough for both ways \"\\\n", "c": []}}"#;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 5000, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn it_accepts_exactly_what_can_be_loaded(at in 1..SAMPLE.len(), cut in 0..4usize, put in r#"[ "\\{}\[\],:0-2eu.+é\x01-]{0,2}"#) {
            let (before, after) = (&SAMPLE[..SAMPLE.floor_char_boundary(at)], &SAMPLE[SAMPLE.ceil_char_boundary(at + cut)..]);
            let line = format!("{before}{put}{after}");
            prop_assert_eq!(is_accepted(line.trim()), json::parse(&line).is_ok(), "{}", line);
        }
    }

    #[test]
    fn it_stops_at_the_depth_at_which_loading_does() {
        for depth in 120..135 {
            let line = format!(r#"{{"a": {}{}}}"#, "[".repeat(depth), "]".repeat(depth));
            assert_eq!(is_accepted(&line), json::parse(&line).is_ok(), "{depth}");
        }
    }

    #[test]
    fn fields_are_decoded_when_asked_for() {
        let pairs = Raw(r#"{"\u007a": "a\tb", "n": 1.50, "unknown": NaN}"#).pairs();
        assert_eq!(pairs, [("n", "1.50"), ("unknown", ""), ("z", "a\tb")].map(|(a, b)| (a.into(), b.into())));
        assert_eq!(Raw(r#""\u00e9\/\u000a""#).spelling(), Raw(r#""é/\n""#).spelling());
        assert_eq!(Raw(r#"["x", 2]"#).list(), ["x", "2"]);
        assert!(Raw("7").list().is_empty() && Raw("[1]").pairs().is_empty());
    }
}
