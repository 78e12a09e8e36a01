//! PostgreSQL's lexical rules, in one pass and without recursion.

use afs_core::{Error, Result};

use crate::limits::{MAX_BRACKETS, check_depth, check_length, too_deep};

const OPERATOR_BYTES: &[u8] = b"+-*/<>=~!@#%^&|`?";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TokenKind {
    /// A keyword or an unquoted name.
    Word,
    QuotedName,
    String,
    Number,
    Parameter,
    /// An operator or punctuation.
    Symbol,
    /// A backslash command of psql's, to the end of its line.
    Command,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Token<'a> {
    pub kind: TokenKind,
    pub text: &'a str,
    pub start: usize,
    /// The brackets around it. A bracket is not inside itself.
    pub depth: usize,
}

impl Token<'_> {
    /// Whether it is this keyword or symbol.
    pub fn is(&self, text: &str) -> bool {
        matches!(self.kind, TokenKind::Word | TokenKind::Symbol) && self.text.eq_ignore_ascii_case(text)
    }

    pub fn is_any(&self, texts: &[&str]) -> bool {
        texts.iter().any(|text| self.is(text))
    }

    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }

    /// The name as the catalog stores it.
    pub fn name(&self) -> Option<String> {
        match self.kind {
            TokenKind::Word => Some(self.text.to_ascii_lowercase()),
            TokenKind::QuotedName => Some(self.text[1..self.text.len() - 1].replace("\"\"", "\"")),
            _ => None,
        }
    }

    /// A plain or dollar-quoted string's contents.
    pub fn string(&self) -> Option<String> {
        match (self.kind, self.text.as_bytes()[0]) {
            (TokenKind::String, b'\'') => Some(self.text[1..self.text.len() - 1].replace("''", "'")),
            (TokenKind::String, b'$') => {
                let tag = self.text[1..].find('$')? + 2;
                Some(self.text[tag..self.text.len() - tag].to_owned())
            }
            _ => None,
        }
    }

    /// The `n` of `$n`.
    pub fn parameter(&self) -> Option<usize> {
        (self.kind == TokenKind::Parameter).then(|| self.text[1..].parse().unwrap_or(usize::MAX))
    }
}

/// The text from the first of some tokens to the last.
pub(crate) fn span<'a>(sql: &'a str, tokens: &[Token]) -> &'a str {
    tokens.first().zip(tokens.last()).map_or("", |(first, last)| &sql[first.start..last.end()])
}

/// Whether a token is the sign of the number after it, and no operator.
pub(crate) fn is_sign(tokens: &[Token], at: usize) -> bool {
    let opens = |before: &Token| {
        before.is_any(&["between", "and", "then", "else", "select"])
            || before.kind == TokenKind::Symbol && !before.is_any(&[")", "]"])
    };
    tokens[at].is_any(&["-", "+"])
        && tokens.get(at + 1).is_some_and(|next| next.kind == TokenKind::Number)
        && at > 0
        && opens(&tokens[at - 1])
}

/// The tokens of `sql`, with each sign as part of its number.
pub(crate) fn with_signs<'a>(sql: &'a str, tokens: Vec<Token<'a>>) -> Vec<Token<'a>> {
    let signed = |at: usize| match at > 0 && is_sign(&tokens, at - 1) {
        true => Token { text: span(sql, &tokens[at - 1..=at]), start: tokens[at - 1].start, ..tokens[at] },
        false => tokens[at],
    };
    (0..tokens.len()).filter(|at| !is_sign(&tokens, *at)).map(signed).collect()
}

/// Every token but comments and spacing.
pub(crate) fn tokenize(sql: &str) -> Result<Vec<Token<'_>>> {
    check_length(sql)?;
    let mut tokens = Vec::new();
    let mut start = if sql.starts_with('\u{feff}') { '\u{feff}'.len_utf8() } else { 0 };
    let mut depth = 0_usize;
    while start < sql.len() {
        let (kind, length) = next(&sql[start..]).map_err(|what| {
            let line = sql[..start].matches('\n').count() + 1;
            Error::input(format!("the {what} that starts on line {line} is never closed"))
                .with_hint("check that the whole statement was pasted")
        })?;
        if let Some(kind) = kind {
            let text = &sql[start..start + length];
            depth = depth.saturating_sub(usize::from(matches!(text, ")" | "]")));
            tokens.push(Token { kind, text, start, depth });
            depth += usize::from(matches!(text, "(" | "["));
            if depth > MAX_BRACKETS {
                return Err(too_deep(MAX_BRACKETS, "brackets and subqueries"));
            }
        }
        start += length;
    }
    check_depth(&tokens)?;
    Ok(tokens)
}

/// The kind and length of what `rest` starts with, or what is left open.
pub(crate) fn next(rest: &str) -> Result<(Option<TokenKind>, usize), &'static str> {
    let bytes = rest.as_bytes();
    let line = || run(bytes, 0, |b| b != b'\n' && b != b'\r');
    let (kind, length) = match bytes {
        [b' ' | b'\t' | b'\n' | b'\r' | 0x0b | 0x0c, ..] => return Ok((None, 1)),
        [b'-', b'-', ..] => return Ok((None, line())),
        [b'/', b'*', ..] => return Ok((None, block_comment(bytes).ok_or("comment")?)),
        [b'\'', ..] => (TokenKind::String, quoted(bytes, 0, false).ok_or("string")?),
        [b'e' | b'E', b'\'', ..] => (TokenKind::String, escape_string(bytes).ok_or("string")?),
        [b'b' | b'B' | b'x' | b'X' | b'n' | b'N', b'\'', ..] => {
            (TokenKind::String, quoted(bytes, 1, false).ok_or("string")?)
        }
        [b'u' | b'U', b'&', b'\'', ..] => (TokenKind::String, quoted(bytes, 2, false).ok_or("string")?),
        [b'"', ..] => (TokenKind::QuotedName, quoted(bytes, 0, false).ok_or("quoted name")?),
        [b'$', b'0'..=b'9', ..] => (TokenKind::Parameter, run(bytes, 1, |b| b.is_ascii_digit())),
        [b'$', ..] => match run(bytes, 1, |b| starts_word(b) || b.is_ascii_digit()) {
            end if bytes.get(end) == Some(&b'$') => {
                let (tag, body) = rest.split_at(end + 1);
                (TokenKind::String, body.find(tag).ok_or("dollar-quoted string")? + 2 * tag.len())
            }
            _ => (TokenKind::Symbol, 1),
        },
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => (TokenKind::Number, number(bytes)),
        [b':', b':' | b'=', ..] => (TokenKind::Symbol, 2),
        [b'\\', ..] => (TokenKind::Command, line()),
        [first, ..] if starts_word(*first) => {
            (TokenKind::Word, run(bytes, 1, |b| starts_word(b) || b.is_ascii_digit() || b == b'$'))
        }
        [first, ..] if OPERATOR_BYTES.contains(first) => (TokenKind::Symbol, operator(bytes)),
        _ => (TokenKind::Symbol, 1),
    };
    Ok((Some(kind), length))
}

fn starts_word(byte: u8) -> bool {
    byte.is_ascii_alphabetic() || byte == b'_' || !byte.is_ascii()
}

fn run(bytes: &[u8], from: usize, belongs: impl Fn(u8) -> bool) -> usize {
    from + bytes[from..].iter().take_while(|byte| belongs(**byte)).count()
}

fn block_comment(bytes: &[u8]) -> Option<usize> {
    let (mut at, mut open) = (2, 1);
    while open > 0 {
        match bytes.get(at..at + 2)? {
            b"/*" => (at, open) = (at + 2, open + 1),
            b"*/" => (at, open) = (at + 2, open - 1),
            _ => at += 1,
        }
    }
    Some(at)
}

fn quoted(bytes: &[u8], opening: usize, backslashes: bool) -> Option<usize> {
    let quote = bytes[opening];
    let mut at = opening + 1;
    loop {
        match *bytes.get(at)? {
            b'\\' if backslashes => at += 2,
            byte if byte == quote && bytes.get(at + 1) == Some(&quote) => at += 2,
            byte if byte == quote => return Some(at + 1),
            _ => at += 1,
        }
    }
}

/// A string that goes on after a line break keeps its backslash escapes.
fn escape_string(bytes: &[u8]) -> Option<usize> {
    let mut end = quoted(bytes, 1, true)?;
    loop {
        let mut at = run(bytes, end, |b| b.is_ascii_whitespace() || b == 0x0b);
        while bytes[at..].starts_with(b"--") {
            at = run(bytes, at, |b| b != b'\n' && b != b'\r');
            at = run(bytes, at, |b| b.is_ascii_whitespace() || b == 0x0b);
        }
        if bytes.get(at) != Some(&b'\'') || !bytes[end..at].iter().any(|b| matches!(b, b'\n' | b'\r')) {
            return Some(end);
        }
        end = quoted(bytes, at, true)?;
    }
}

fn number(bytes: &[u8]) -> usize {
    if let [b'0', b'x' | b'X' | b'o' | b'O' | b'b' | b'B', digit, ..] = bytes
        && digit.is_ascii_hexdigit()
    {
        return run(bytes, 2, |b| b.is_ascii_hexdigit() || b == b'_');
    }
    let digits = |from| run(bytes, from, |b| b.is_ascii_digit() || b == b'_');
    let mut end = digits(0);
    if bytes.get(end) == Some(&b'.') {
        end = digits(end + 1);
    }
    match bytes[end..] {
        [b'e' | b'E', b'0'..=b'9', ..] | [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => digits(end + 2),
        _ => end,
    }
}

fn operator(bytes: &[u8]) -> usize {
    // The server's own limit on a name, which also keeps a long run of signs from being scanned repeatedly.
    const LONGEST: usize = 63;
    let continues = |at: &usize| match &bytes[*at..] {
        [b'-', b'-', ..] | [b'/', b'*', ..] | [] => false,
        [byte, ..] => OPERATOR_BYTES.contains(byte),
    };
    let mut end = 1 + (1..LONGEST).take_while(continues).count();
    // `a=-1` compares with minus one: only an unusual operator may end in a sign.
    if !bytes[..end].iter().any(|byte| b"~!@#%^&|`?".contains(byte)) {
        while end > 1 && matches!(bytes[end - 1], b'+' | b'-') {
            end -= 1;
        }
    }
    end
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn texts(sql: &str) -> Vec<&str> {
        tokenize(sql).unwrap().iter().map(|token| token.text).collect()
    }

    #[test]
    fn tokens_end_where_the_server_ends_them() {
        assert_eq!(texts("a>=-1.5e3/* /* ; */ */b$1--x\r$2"), ["a", ">=", "-", "1.5e3", "b$1", "$2"]);
        assert_eq!(texts(r"'a\' E'a\';' $x$;$$;$x$"), [r"'a\'", r"E'a\';'", "$x$;$$;$x$"]);
        assert_eq!(texts("E'a'\n'\\';' x"), ["E'a'\n'\\';'", "x"]);
        assert_eq!(texts(r#""a"";"::é->>'k'"#), [r#""a"";""#, "::", "é", "->>", "'k'"]);
    }

    #[test]
    fn an_open_quote_is_named_with_its_line() {
        let error = tokenize("select\n'oops").unwrap_err();
        assert_eq!(error.message(), "the string that starts on line 2 is never closed");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn any_text_is_cut_into_ordered_pieces(sql in r#"[eEuU&'"$\\/*\-é0x.( \n;]{0,24}"#) {
            let tokens = tokenize(&sql).unwrap_or_default();
            prop_assert!(tokens.windows(2).all(|pair| pair[0].end() <= pair[1].start));
            tokens.iter().for_each(|token| drop((token.name(), token.string())));
        }
    }
}
