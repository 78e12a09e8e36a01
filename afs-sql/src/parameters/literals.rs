//! A statement that is written with literals, as one call of a form whose other calls have other ones.

use std::collections::{BTreeMap, BTreeSet};

use afs_core::quote_literal;

use super::places::type_before;
use super::{Slot, Template, Use, is_number};
use crate::lexer::{Token, TokenKind, tokenize};

/// Past this many, the literals are a list that the application builds, and varying them says nothing more.
const MAX_LITERALS: usize = 2000;

/// A longer number is neither a column's position nor a type's length.
const MAX_SYNTAX_DIGITS: usize = 4;

/// The literals of a statement that are compared with columns.
#[derive(Clone, Debug)]
pub struct Literals {
    sql: String,
    /// The parameter that each such token stands for, by where it starts.
    places: BTreeMap<usize, usize>,
    /// The value of each parameter.
    pub values: Vec<Option<String>>,
}

pub(super) fn is_literal(token: &Token) -> bool {
    matches!(token.kind, TokenKind::String | TokenKind::Number)
}

pub(super) fn is_type_length(tokens: &[Token], at: usize) -> bool {
    const TYPES: [&str; 8] =
        ["varchar", "varying", "char", "character", "numeric", "decimal", "timestamp", "bit"];
    let opening = tokens[..at].iter().rposition(|token| token.depth < tokens[at].depth);
    tokens[at].kind == TokenKind::Number && opening.is_some_and(|at| at > 0 && tokens[at - 1].is_any(&TYPES))
}

/// Whether a number stands for an output column, in `ORDER BY` or `GROUP BY`.
pub(super) fn is_position(tokens: &[Token], at: usize) -> bool {
    const CLAUSES: [&str; 9] =
        ["by", "select", "from", "where", "having", "limit", "offset", "returning", "values"];
    let before = tokens[..at].iter().rev().take_while(|token| token.depth >= tokens[at].depth);
    let mut clause = before.filter(|token| token.depth == tokens[at].depth && token.is_any(&CLAUSES));
    let is_alone = |next: &Token| {
        next.kind == TokenKind::Word && !next.is_any(&["in", "between"]) || next.is_any(&[",", ")"])
    };
    tokens[at].kind == TokenKind::Number
        && at > 0
        && tokens[at - 1].is_any(&["by", ","])
        && tokens.get(at + 1).is_none_or(is_alone)
        && clause.next().is_some_and(|clause| clause.is("by"))
}

/// A statement that an application ran, without what it could tell of the data: its comments go, and each value
/// becomes a parameter, but for the strings that are `known`. `None` where it cannot be read to its end.
pub fn without_values(sql: &str, known: impl Fn(&str) -> bool) -> Option<String> {
    let is_remark = |piece, text| piece == crate::Piece::Comment && text != "/*, ... */";
    let bare = String::from_iter(
        crate::pieces(sql).map(|(piece, text)| if is_remark(piece, text) { " " } else { text }),
    );
    let mut count = tokenize(&bare).ok()?.iter().filter_map(Token::parameter).max().unwrap_or(0);
    Some(replace(bare.trim(), |tokens, at| {
        let is_short = tokens[at].text.len() <= MAX_SYNTAX_DIGITS;
        let stays = is_short && (is_position(tokens, at) || is_type_length(tokens, at))
            || tokens[at].string().is_some_and(|value| known(&value));
        count = count.saturating_add(usize::from(!stays));
        (!stays).then(|| format!("${count}"))
    }))
}

/// The text with other text in place of some tokens.
fn replace(sql: &str, mut new: impl FnMut(&[Token], usize) -> Option<String>) -> String {
    let (tokens, mut text, mut copied) = (tokenize(sql).unwrap_or_default(), String::new(), 0);
    for (at, token) in tokens.iter().enumerate().filter(|(_, token)| is_literal(token)) {
        if let Some(new) = new(&tokens, at) {
            text.extend([&sql[copied..token.start], &new]);
            copied = token.end();
        }
    }
    text + &sql[copied..]
}

impl Literals {
    /// `None` where the statement has none, or has parameters, beside which its literals are fixed.
    pub fn find(sql: &str) -> Option<Self> {
        let tokens = tokenize(sql).ok().filter(|all| all.iter().all(|token| token.parameter().is_none()))?;
        // The parser takes no parameter for a type's length, nor for an interval's amount before its unit.
        let is_syntax = |at: usize| is_type_length(&tokens, at) || at > 0 && tokens[at - 1].is("interval");
        let literals: Vec<_> =
            (0..tokens.len()).filter(|at| is_literal(&tokens[*at])).take(MAX_LITERALS + 1).collect();
        let value = |token: &Token| {
            if token.kind == TokenKind::Number { Some(token.text.to_owned()) } else { token.string() }
        };
        let literals =
            Some(literals).filter(|all| all.len() <= MAX_LITERALS)?.into_iter().filter(|at| !is_syntax(*at));
        let literals: Vec<_> = literals.filter_map(|at| Some((&tokens[at], value(&tokens[at])?))).collect();
        let places = literals.iter().map(|(token, _)| token.start).zip(0..).collect();
        let template =
            Template::new(&Self { sql: sql.to_owned(), places, values: Vec::new() }.as_form()).ok()?;

        let (mut found, mut known) =
            (Self { sql: sql.to_owned(), places: BTreeMap::new(), values: Vec::new() }, Vec::new());
        for ((token, value), slot) in literals.iter().zip(&template.slots) {
            let Slot::Column { sampler, column, usage } = slot else { continue };
            let column = &template.samplers[*sampler].columns[*column];
            // A bound on a score, as of similarity to a search text, is the form's own.
            if usage.picks_rows() && !(matches!(usage, Use::Lower | Use::Upper) && column.contains('$')) {
                let key = (token.text, (token.kind == TokenKind::Number).then_some(column));
                let at = known.iter().position(|known| *known == key).unwrap_or(known.len());
                if at == known.len() {
                    known.push(key);
                    found.values.push(Some(value.clone()));
                }
                found.places.insert(token.start, at);
            }
        }
        // A search text is the same in the select list and the order.
        for (token, _) in &literals {
            found
                .places
                .extend(known.iter().position(|key| *key == (token.text, None)).map(|at| (token.start, at)));
        }
        (!found.values.is_empty()).then_some(found)
    }

    fn write(&self, new: impl Fn(&[Token], usize, usize) -> Option<String>) -> String {
        replace(&self.sql, |tokens, at| new(tokens, at, *self.places.get(&tokens[at].start)?))
    }

    /// The statement with `$1`, `$2` and so on in their places, as `pg_stat_statements` would show them.
    pub fn as_form(&self) -> String {
        self.write(|_, _, parameter| Some(format!("${}", parameter + 1)))
    }

    /// The statement as a driver would prepare it. The literals that `keeps` stay, as do those after a type's name.
    pub fn as_prepared(&self, keeps: impl Fn(usize) -> bool) -> String {
        self.write(|tokens, at, parameter| {
            (!keeps(parameter) && type_before(tokens, at).is_none()).then(|| format!("${}", parameter + 1))
        })
    }

    /// The parameters whose literals some other text holds too: a string anywhere, and a number after the same name.
    pub fn held_by(&self, other: &str) -> BTreeSet<usize> {
        fn keys<'a>(tokens: &[Token<'a>]) -> Vec<(usize, (&'a str, Option<String>))> {
            let key = |at: usize| {
                if tokens[at].kind == TokenKind::Number {
                    in_context(tokens, at)
                } else {
                    (tokens[at].text, None)
                }
            };
            (0..tokens.len())
                .filter(|at| is_literal(&tokens[*at]))
                .map(|at| (tokens[at].start, key(at)))
                .collect()
        }
        let [own, theirs] = [&self.sql, other].map(|sql| keys(&tokenize(sql).unwrap_or_default()));
        let held = own.iter().filter(|(_, key)| theirs.iter().any(|(_, other)| other == key));
        held.filter_map(|(start, _)| self.places.get(start).copied()).collect()
    }

    /// The statement with these values as its literals.
    pub fn with(&self, values: &[Option<String>]) -> String {
        self.write(|tokens, at, parameter| {
            let value = values[parameter].as_ref().filter(|_| values[parameter] != self.values[parameter])?;
            let is_bare = tokens[at].kind == TokenKind::Number && is_number(value) && !value.starts_with('-');
            Some(if is_bare { value.clone() } else { quote_literal(value) })
        })
    }
}

/// A literal with the name that stands last before it, which tells `a = 1` from `b = 1` and from `LIMIT 1`.
pub(crate) fn in_context<'a>(tokens: &[Token<'a>], at: usize) -> (&'a str, Option<String>) {
    let is_name =
        |token: &&Token| !token.is_any(&["in", "between", "and", "not", "like", "ilike", "any", "array"]);
    (tokens[at].text, tokens[..at].iter().rev().filter(is_name).find_map(Token::name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_literals_that_meet_a_column_vary() {
        let sql = "SELECT 1, rank(v, 'owl'), x::varchar(9) FROM t WHERE a = 1 AND b = 1 AND v @@ to_tsquery('english', 'owl') \
                   AND d >= date '2024-01-02' AND e < now() - interval '1' day AND j ->> 'k' = 'x' ORDER BY 1 LIMIT 1";
        let literals = Literals::find(sql).unwrap();
        assert_eq!(
            literals.as_prepared(|at| at == 1),
            "SELECT 1, rank(v, $3), x::varchar(9) FROM t WHERE a = $1 AND b = 1 AND v @@ to_tsquery('english', $3) \
             AND d >= date '2024-01-02' AND e < now() - interval '1' day AND j ->> 'k' = $5 ORDER BY 1 LIMIT 1"
        );
        let other =
            literals.with(&["-4", "7", "it's", "2020-01-01", "x"].map(|value| Some(value.to_owned())));
        assert!(other.contains(
            "a = '-4' AND b = 7 AND v @@ to_tsquery('english', 'it''s') AND d >= date '2020-01-01'"
        ));
        assert_eq!(literals.held_by("t (a) WHERE b = 1 AND (j ->> 'k') = 'x'::text"), [1, 4].into());
        assert!(Literals::find("SELECT 1 FROM t WHERE a = $1 AND b = 2").is_none());
        assert!(Literals::find("SELECT 1 FROM t WHERE similarity(a, 'x') > 0.4 LIMIT 3").is_none());
    }

    #[test]
    fn no_value_is_left_in_a_logged_statement() {
        let sql = "/* user='ann' */ SELECT a::numeric(9, 2), f(7, 8) FROM t WHERE b = E'x' AND c = 'open' AND d IN ($1 /*, ... */) \
                   GROUP BY 1, 2 ORDER BY e = 5, 6 + e, 2 DESC LIMIT 3 -- ann";
        assert_eq!(
            without_values(sql, |value| value == "open").unwrap(),
            "SELECT a::numeric(9, 2), f($2, $3) FROM t WHERE b = $4 AND c = 'open' AND d IN ($1 /*, ... */) \
             GROUP BY 1, 2 ORDER BY e = $5, $6 + e, 2 DESC LIMIT $7"
        );
        assert_eq!(without_values("SELECT 'cut sh", |_| false), None);
    }
}
