//! How alike two statements are, whatever their values, aliases and spelling.

use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64;

use crate::fingerprint;
use crate::lexer::{Token, TokenKind, tokenize, with_signs};

/// The words that give a statement its structure. Any other is a name, or a function's.
const KEYWORDS: &str = "all and any between by case cross delete desc distinct else end except exists false \
    filter from full group having ilike in insert intersect interval into is join lateral \
    left like limit not null offset on or order over partition returning right select set \
    then true union update when where";
/// Words that writers put in or leave out at will.
const OPTIONAL: [&str; 5] = ["as", "asc", "inner", "outer", ";"];
/// The share of a likeness that is for naming the same things. The rest is for structure alone.
const NAMES_WEIGHT: f64 = 0.55;
/// Only one fingerprint gives a likeness of 1.
const MOST_FOR_ANOTHER_FORM: f64 = 0.99;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Name,
    Value,
    Syntax,
}

/// A token in its one spelling, with its qualifier, or a whole list of values.
#[derive(Clone, Debug)]
pub(crate) struct Term {
    pub role: Role,
    pub text: String,
    pub span: Range<usize>,
}

impl Term {
    /// The same for all values.
    pub(crate) fn form(&self) -> &str {
        if self.role == Role::Value { "?" } else { &self.text }
    }
}

pub(crate) fn terms(sql: &str) -> Option<Vec<Term>> {
    let tokens = with_signs(sql, tokenize(sql).ok()?);
    let is_value =
        |token: &Token| matches!(token.kind, TokenKind::String | TokenKind::Number | TokenKind::Parameter);
    let (mut terms, mut at) = (Vec::new(), 0);
    while let Some(first) = tokens.get(at) {
        let start = at;
        while tokens[at].name().is_some() && at + 2 < tokens.len() && tokens[at + 1].is(".") {
            at += 2;
        }
        if is_value(first)
            && at >= 2
            && tokens[at - 1].is_any(&["(", "["])
            && tokens[at - 2].is_any(&["in", "array"])
        {
            let more = tokens[at + 1..]
                .chunks_exact(2)
                .take_while(|pair| pair[0].is(",") && is_value(&pair[1]))
                .count();
            at += if tokens.get(at + 2 * more + 1).is_some_and(|end| end.is_any(&[")", "]"])) {
                2 * more
            } else {
                0
            };
        }
        let (last, is_called) = (&tokens[at], tokens.get(at + 1).is_some_and(|next| next.is("(")));
        let (role, text) = match last.name() {
            _ if is_value(last) => {
                let texts = tokens[start..=at].iter().map(|token| token.text.trim_matches('\''));
                (Role::Value, texts.collect())
            }
            Some(name) if is_called || KEYWORDS.split(' ').any(|keyword| last.is(keyword)) => {
                (Role::Syntax, name)
            }
            Some(name) => (Role::Name, name),
            None => (Role::Syntax, last.text.replace("!=", "<>")),
        };
        if !last.is_any(&OPTIONAL) {
            terms.push(Term { role, text, span: first.start..last.end() });
        }
        at += 1;
    }
    Some(terms)
}

/// What is compared of a statement.
#[derive(Clone, Debug)]
pub struct Shape {
    fingerprint: String,
    /// Hashes, sorted: of each name with the term before it, and of each three terms without their names.
    named: Vec<u64>,
    bare: Vec<u64>,
}

impl Shape {
    /// The shape of one statement.
    pub fn of(sql: &str) -> Self {
        let terms = terms(sql).unwrap_or_default();
        let hashes = |runs: &mut dyn Iterator<Item = &[Term]>, text: fn(&Term) -> &str| {
            let mut all = Vec::from_iter(
                runs.map(|run| xxh3_64(Vec::from_iter(run.iter().map(text)).join(" ").as_bytes())),
            );
            all.sort_unstable();
            all
        };
        let mut with_names =
            terms.windows(2).chain(terms.windows(1)).filter(|run| run[run.len() - 1].role == Role::Name);
        Self {
            fingerprint: fingerprint(sql),
            named: hashes(&mut with_names, Term::form),
            bare: hashes(
                &mut terms.windows(3),
                |term| if term.role == Role::Name { "_" } else { term.form() },
            ),
        }
    }

    /// From 0 to 1, which it is for statements of one fingerprint. The same structure on other tables gives about 0.45.
    pub fn likeness(&self, other: &Self) -> f64 {
        if self.fingerprint == other.fingerprint {
            return 1.0;
        }
        let (named, bare) = (jaccard(&self.named, &other.named), jaccard(&self.bare, &other.bare));
        (NAMES_WEIGHT * named + (1.0 - NAMES_WEIGHT) * bare).min(MOST_FOR_ANOTHER_FORM)
    }
}

/// Of two sorted multisets.
fn jaccard(one: &[u64], other: &[u64]) -> f64 {
    let (mut ours, mut theirs, mut shared) = (0, 0, 0);
    while let (Some(a), Some(b)) = (one.get(ours), other.get(theirs)) {
        shared += usize::from(a == b);
        (ours, theirs) = (ours + usize::from(a <= b), theirs + usize::from(a >= b));
    }
    shared as f64 / (one.len() + other.len() - shared).max(1) as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn likeness_falls_with_each_difference() {
        let sql = "SELECT plate, sum(km) FROM trip JOIN van ON van.id = van_id WHERE driver IN (1, 2) GROUP BY plate";
        let others = [
            "select plate, SUM(km) from trip join van on van.id = van_id where driver in (7) group by plate;",
            "SELECT van.plate, sum(trip.km) FROM trip INNER JOIN van ON id = van_id WHERE driver IN (3) GROUP BY plate",
            "SELECT plate, sum(km) FROM trip JOIN van ON van.id = van_id WHERE driver IN (1) AND km > 9 GROUP BY plate",
            "SELECT name, sum(cents) FROM sale JOIN shop ON shop.no = shop_no WHERE day IN (1) GROUP BY name",
            "DELETE FROM session WHERE expires < now()",
        ];
        let found = others.map(|other| Shape::of(sql).likeness(&Shape::of(other)));
        assert!(found.is_sorted_by(|a, b| a > b), "{found:?}");
        assert!(found[0] == 1.0 && found[3] > 0.44 && found[4] < 0.1, "{found:?}");
    }
}
