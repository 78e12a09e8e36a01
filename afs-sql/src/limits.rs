//! How long and how deep SQL may be before anything, the server included, is given it.

use afs_core::{Error, Result};

use crate::lexer::{Token, TokenKind};

/// The longest SQL that is read at all, in bytes.
pub const MAX_SQL_BYTES: usize = 8 << 20;
/// The deepest brackets that are read at all.
pub(crate) const MAX_BRACKETS: usize = 1000;
/// The deepest tree, with or without brackets. PostgreSQL's own stacks end at about this depth.
const MAX_DEPTH: usize = 10_000;

/// What starts another item of a list. The server keeps `AND` and `OR` as lists too.
const SEPARATORS: &[&str] = &[",", "and", "or", "when", "then", "else"];
/// What puts all that came before it in its query one level down.
const LINKS: &[&str] = &["union", "intersect", "except", "join"];
const OPERATOR_WORDS: &[&str] = &["not", "is", "isnull", "notnull", "collate", "at"];

pub(crate) fn check_length(sql: &str) -> Result<()> {
    if sql.len() > MAX_SQL_BYTES {
        return Err(Error::input(format!("the SQL is longer than the limit of {} MB", MAX_SQL_BYTES >> 20))
            .with_hint("pass long lists of values as one array parameter"));
    }
    Ok(())
}

pub(crate) fn too_deep(limit: usize, what: &str) -> Error {
    Error::input(format!("the SQL nests deeper than the limit of {limit}"))
        .with_hint(format!("flatten its {what}"))
}

/// A statement, or the inside of a pair of brackets or of a `CASE`.
#[derive(Default)]
struct Level {
    is_case: bool,
    links: usize,
    /// The operators of the present item, and the deepest of its operands.
    operators: usize,
    operand: usize,
    deepest_item: usize,
}

impl Level {
    fn depth(&self) -> usize {
        self.links + self.deepest_item
    }

    fn close(&mut self, outer: &mut Vec<Self>) {
        let inside = self.depth();
        *self = outer.pop().unwrap_or_default();
        self.operand = self.operand.max(inside + 1);
        self.deepest_item = self.deepest_item.max(self.operators + self.operand);
    }
}

/// Refuses `a + a + a`, `NOT NOT a` and their like where they would make too deep a tree.
pub(crate) fn check_depth(tokens: &[Token]) -> Result<()> {
    if tokens.len() <= MAX_DEPTH {
        return Ok(());
    }
    let (mut level, mut outer) = (Level::default(), Vec::new());
    for token in tokens.iter().filter(|token| matches!(token.kind, TokenKind::Word | TokenKind::Symbol)) {
        if token.is(";") {
            level = Level::default();
            outer.clear();
        } else if token.is_any(&["(", "[", "case"]) {
            let inside = Level { is_case: token.is("case"), ..Level::default() };
            outer.push(std::mem::replace(&mut level, inside));
        } else if token.is_any(&[")", "]"]) {
            // A column may be named `case`, and then has no `END`.
            while level.is_case {
                level.close(&mut outer);
            }
            level.close(&mut outer);
        } else if token.is("end") && level.is_case {
            level.close(&mut outer);
        } else if token.is_any(SEPARATORS) || token.is_any(LINKS) {
            level.links += usize::from(token.is_any(LINKS));
            (level.operators, level.operand) = (0, 0);
        } else if (token.kind == TokenKind::Symbol && !token.is(".")) || token.is_any(OPERATOR_WORDS) {
            level.operators += 1;
            level.deepest_item = level.deepest_item.max(level.operators + level.operand);
        }
        if outer.len() + level.depth() > MAX_DEPTH {
            return Err(too_deep(MAX_DEPTH, "chains of operators, CASEs, UNIONs and JOINs"));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::split;

    #[test]
    fn depth_without_brackets_is_refused_only_past_the_limit() {
        for (head, open, core, close) in [
            ("SELECT ", "CASE WHEN a THEN ", "1", " END"),
            ("SELECT ", "NOT ", "a", ""),
            ("SELECT ", "- ", "a", ""),
            ("SELECT ", "", "a", " + t.a"),
            ("SELECT ", "", "a", " || f(a, b)"),
            ("SELECT ", "", "a", " + CASE WHEN a THEN 1 END"),
            ("SELECT ", "", "a", "::int"),
            ("SELECT ", "", "a", " IS NULL"),
            ("", "", "SELECT 1, 2", " UNION SELECT 1, 2"),
            ("", "", "SELECT 1 FROM t", " JOIN t ON a AND b"),
        ] {
            let nested = |depth: usize| format!("{head}{}{core}{}", open.repeat(depth), close.repeat(depth));
            assert!(split(&nested(9_990)).is_ok(), "{open}{close}");
            let error = split(&nested(10_010)).unwrap_err();
            assert_eq!(error.message(), "the SQL nests deeper than the limit of 10000", "{open}{close}");
        }
    }

    #[test]
    fn chains_inside_one_another_add_up() {
        let chain = " + a".repeat(4_000);
        assert!(split(&format!("SELECT (a{chain}){chain}")).is_ok());
        assert!(split(&format!("SELECT ((a{chain}){chain}){chain}")).is_err());
    }

    #[test]
    fn a_long_list_is_not_deep() {
        for (head, item, tail) in [
            ("SELECT 1 WHERE a IN (0", ", -1", ")"),
            ("SELECT 1 WHERE a = 0", " OR a = 1 AND NOT b", ""),
            ("SELECT CASE", " WHEN a = 1 THEN a + 1", " END"),
            ("INSERT INTO t VALUES (0)", ", (1::int)", ""),
            ("SELECT 0", ", (SELECT 1 AS case)", ""),
            ("", "BEGIN; SELECT 1 UNION SELECT 2; END;", ""),
        ] {
            assert!(split(&format!("{head}{}{tail}", item.repeat(12_000))).is_ok(), "{item}");
        }
    }
}
