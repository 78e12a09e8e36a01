//! SQL cut into pieces that add up to the whole text, for callers that colour it or hide parts of it.

use crate::lexer::{TokenKind, next};

/// What a piece of SQL is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Piece {
    /// A keyword or an unquoted name.
    Word,
    /// A name in double quotes.
    QuotedName,
    /// A string in any of its spellings, with its quotes.
    String,
    /// A number, without its sign.
    Number,
    /// `$1` and the like.
    Parameter,
    /// An operator or punctuation.
    Symbol,
    /// A comment, or a backslash command of psql's.
    Comment,
    /// One character of spacing.
    Space,
    /// The rest of the text, from a quote or comment that is never closed.
    Unclosed,
}

/// Every piece of any text, in order.
pub fn pieces(sql: &str) -> impl Iterator<Item = (Piece, &str)> {
    let mut rest = sql;
    std::iter::from_fn(move || {
        let is_space = rest.bytes().next()? <= b' ';
        let (piece, length) = match next(rest) {
            Ok((Some(TokenKind::Word), length)) => (Piece::Word, length),
            Ok((Some(TokenKind::QuotedName), length)) => (Piece::QuotedName, length),
            Ok((Some(TokenKind::String), length)) => (Piece::String, length),
            Ok((Some(TokenKind::Number), length)) => (Piece::Number, length),
            Ok((Some(TokenKind::Parameter), length)) => (Piece::Parameter, length),
            Ok((Some(TokenKind::Symbol), length)) => (Piece::Symbol, length),
            Ok((None, length)) if is_space => (Piece::Space, length),
            Ok((None | Some(TokenKind::Command), length)) => (Piece::Comment, length),
            Err(_) => (Piece::Unclosed, rest.len()),
        };
        let text;
        (text, rest) = rest.split_at(length);
        Some((piece, text))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_lost_even_where_the_text_is_cut_short() {
        use Piece::*;
        let (kinds, text): (Vec<_>, std::string::String) = pieces("é=$1/* ' */E'\\'' 2\"a\"'cut").unzip();
        assert_eq!(kinds, [Word, Symbol, Parameter, Comment, String, Space, Number, QuotedName, Unclosed]);
        assert_eq!(text, "é=$1/* ' */E'\\'' 2\"a\"'cut");
    }
}
