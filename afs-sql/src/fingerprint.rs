//! One name for all the statements that differ only in their values.

use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64;

use crate::lexer::{Token, TokenKind, is_sign, tokenize};

const VALUE: &str = "? ";

/// Sixteen hex digits that stay the same for other literals and parameters, spacing, comments, the case of
/// unquoted words, and lists of values of any length.
pub fn fingerprint(sql: &str) -> String {
    let shape = tokenize(sql).map(|tokens| shape(&tokens));
    format!("{:016x}", xxh3_64(shape.as_deref().unwrap_or(sql).as_bytes()))
}

/// What is known about the inside of one pair of brackets.
#[derive(Default)]
struct Level {
    /// Whether repeated items here count as one.
    list: bool,
    /// Whether a bare number here names an output column.
    positions: bool,
    item_start: usize,
    previous_item: Range<usize>,
}

impl Level {
    fn end_item(&mut self, shape: &mut String) {
        if self.list && shape[self.previous_item.clone()] == shape[self.item_start..] {
            shape.truncate(self.previous_item.end.max(self.item_start.saturating_sub(", ".len())));
        } else {
            self.previous_item = self.item_start..shape.len();
        }
    }
}

fn shape(tokens: &[Token]) -> String {
    let mut shape = String::new();
    let (mut level, mut outer) = (Level::default(), Vec::new());
    for (at, token) in tokens.iter().enumerate() {
        let after = |words: &[&str]| at > 0 && tokens[at - 1].is_any(words);
        if token.is(";") || is_sign(tokens, at) {
            continue;
        }
        if token.is_any(&[",", ")", "]"]) {
            level.end_item(&mut shape);
        } else if level.list && token.is_any(&["on", "returning", "select"]) {
            level.end_item(&mut shape);
            level.list = false;
        }
        match token.kind {
            TokenKind::Number if level.positions && after(&["by", ","]) => shape.extend([token.text, " "]),
            TokenKind::String | TokenKind::Number | TokenKind::Parameter => shape.push_str(VALUE),
            _ if token.is_any(&["true", "false", "null"]) && !after(&["is", "not"]) => shape.push_str(VALUE),
            _ if token.is("!=") => shape.push_str("<> "),
            _ => shape.extend([token.name().as_deref().unwrap_or(token.text), " "]),
        }
        let item_start = shape.len();
        let fresh = Level { item_start, previous_item: item_start..item_start, ..Level::default() };
        if token.is_any(&["(", "["]) {
            outer.push(std::mem::replace(&mut level, Level { list: after(&["in", "array"]), ..fresh }));
        } else if token.is_any(&[")", "]"]) {
            level = outer.pop().unwrap_or(fresh);
        } else if token.is("values") {
            level = Level { list: true, ..fresh };
        } else if token.is(",") {
            level.item_start = item_start;
        } else if token.is_any(&["by", "limit", "select"]) {
            level.positions = token.is("by");
        }
    }
    level.end_item(&mut shape);
    shape
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_and_spelling_do_not_count() {
        for (one, other) in [
            (
                "SELECT a FROM t WHERE b = 1 AND c != 'x';",
                "select \"a\" /* hi */ from T where b=-2 and c<>$1",
            ),
            ("select 1 where a in (1)", "select 1 where a in (1, -2, $3)"),
            (
                "select 1 where (a, b) in ((1, 'a'::uuid))",
                "select 1 where (a, b) in ((1, 'a'::uuid), (2, 'b'::uuid))",
            ),
            ("select array[1] && x", "select array[1, 2] && x"),
            ("insert into t values (1, true)", "insert into t values (1, null), (2, false)"),
            ("insert into t values (1) returning a", "insert into t values (1), (2) returning a"),
        ] {
            assert_eq!(fingerprint(one), fingerprint(other), "{other}");
        }
    }

    #[test]
    fn structure_counts() {
        for (one, other) in [
            ("select a from t", "select a from \"T\""),
            ("select a - 1", "select a + 1"),
            ("select f(1)", "select f(1, 2)"),
            ("select a, b from t order by 1", "select a, b from t order by 2"),
            ("select a is null", "select a is true"),
            ("select 'open", "select 'ajar"),
        ] {
            assert_ne!(fingerprint(one), fingerprint(other), "{other}");
        }
    }
}
