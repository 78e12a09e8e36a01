//! A rewrite, with the values of another call of its statement.

use std::collections::{BTreeMap, BTreeSet};

use super::literals::{in_context, is_literal, is_position, is_type_length};
use crate::lexer::{Token, TokenKind, tokenize, with_signs};

/// Numbers that stand in many roles, so that an equal one elsewhere is most likely another.
const COMMONPLACE: [&str; 2] = ["0", "1"];
/// Numbers of this many digits are often a rewrite's own labels.
pub(crate) const SMALL_DIGITS: usize = 2;

/// A rewrite of `original` as it would be for `other`, which is the same statement with other literals or with
/// parameters in their places. `None` where it cannot be told, as when the rewrite has worked out values from them.
pub fn carry_over(original: &str, rewrite: &str, other: &str) -> Option<String> {
    carry(original, rewrite, other, false)
}

/// The same. Where the outcome `is_verified` afterwards, it takes more on trust: a sign may change, and a number is the
/// rewrite's own unless the original has it, and for a small one has it after the same name.
pub(crate) fn carry(original: &str, rewrite: &str, other: &str, is_verified: bool) -> Option<String> {
    if original == other {
        return Some(rewrite.to_owned());
    }
    let read =
        |sql| tokenize(sql).ok().map(|tokens| if is_verified { with_signs(sql, tokens) } else { tokens });
    let (old, new, tokens) = (read(original)?, read(other)?, &read(rewrite)?);
    let mut becomes: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    for (at, (was, is)) in old.iter().zip(Some(&new).filter(|new| new.len() == old.len())?).enumerate() {
        if is_literal(was) {
            becomes.entry(was.text).or_default().push(at);
        } else if !was.text.eq_ignore_ascii_case(is.text) {
            return None;
        }
    }
    let change = |at: &usize| (old[*at].text, new[*at].text);
    let changed: BTreeSet<_> = becomes.values().flatten().map(change).filter(|(was, is)| was != is).collect();
    // Digits and length, by which a date or a number that was worked out is like the one that it came from.
    let kind = |text: &str| {
        (text.len() * usize::from(text.starts_with('\'')), text.contains(|c: char| c.is_ascii_digit()))
    };
    let changed_kinds = BTreeSet::from_iter(changed.iter().map(|(was, _)| kind(was)));
    let changed_texts = BTreeSet::from_iter(changed.iter().map(|(was, _)| *was));
    let (mut used, mut carried, mut copied) = (BTreeSet::new(), String::new(), 0);
    for (at, token) in tokens.iter().enumerate().filter(|(_, token)| is_literal(token)) {
        // The rest looks back through the statement, which a long list must be spared.
        let is_known = becomes.contains_key(token.text);
        if !changed_texts.contains(token.text) && (is_known || !changed_kinds.contains(&kind(token.text))) {
            continue;
        }
        let (text, name) = in_context(tokens, at);
        let mut places = becomes.get(text).cloned().unwrap_or_default();
        let is_alike = |place: &usize| in_context(&old, *place).1 == name;
        let is_trusted = is_verified && token.kind == TokenKind::Number;
        let is_small = is_trusted && text.trim_start_matches('-').len() <= SMALL_DIGITS;
        let is_own =
            is_small || COMMONPLACE.contains(&text) || is_position(tokens, at) || is_type_length(tokens, at);
        if is_own || places.iter().any(is_alike) {
            places.retain(is_alike);
            // In `a <= 2 + 2`, only what stands around them tells the two apart.
            let best = places.iter().map(|place| surroundings(&old, *place, tokens, at)).max();
            places.retain(|place| Some(surroundings(&old, *place, tokens, at)) == best);
        }
        let options = BTreeSet::from_iter(places.iter().map(change));
        let is_derived = || !is_own && !is_trusted && kind(text).1 && changed_kinds.contains(&kind(text));
        (options.len() == 1 || options.is_empty() && !is_derived()).then_some(())?;
        if let Some(&(was, is)) = options.first() {
            carried += &rewrite[copied..token.start];
            // Two minus signs in a row would start a comment.
            carried.extend([
                if is.starts_with('-') && carried.ends_with(|c: char| !c.is_whitespace() && !"(,".contains(c))
                {
                    " "
                } else {
                    ""
                },
                is,
            ]);
            copied = token.end();
            used.insert((was, is));
        }
    }
    used.is_superset(&changed).then(|| carried + &rewrite[copied..])
}

/// How many of the nearest tokens on each side two places share, leaving out qualifiers and brackets.
fn surroundings(one: &[Token], at: usize, other: &[Token], other_at: usize) -> usize {
    const REACH: usize = 8;
    fn side<'t>(tokens: &'t [Token], places: impl Iterator<Item = usize>) -> impl Iterator<Item = &'t str> {
        let qualifies = |at: usize| tokens.get(at + 1).is_some_and(|next| next.is("."));
        places
            .filter(move |at| !qualifies(*at) && !tokens[*at].is_any(&[".", "(", ")"]))
            .map(|at| tokens[at].text)
            .take(REACH)
    }
    let is_same = |(a, b): &(&str, &str)| a.eq_ignore_ascii_case(b);
    side(one, (0..at).rev()).zip(side(other, (0..other_at).rev())).take_while(is_same).count()
        + side(one, at + 1..one.len()).zip(side(other, other_at + 1..other.len())).take_while(is_same).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rewrite_takes_other_literals_unless_it_worked_some_out() {
        let (original, other) =
            ("SELECT a FROM t WHERE a = 1 OR b = 5 LIMIT 5", "SELECT a FROM t WHERE a = 8 OR b = $1 LIMIT 5");
        assert_eq!(
            carry_over(original, "SELECT 1 WHERE t.a = 1 UNION SELECT a + 0 WHERE t.b = 5 LIMIT 5", other)
                .unwrap(),
            "SELECT 1 WHERE t.a = 8 UNION SELECT a + 0 WHERE t.b = $1 LIMIT 5"
        );
        let day = |day: &str| format!("SELECT 1 FROM t WHERE at::date = '{day}'");
        let carried = |rewrite| carry_over(&day("2025-03-10"), rewrite, &day("2025-04-01"));
        assert!(
            carried("at >= '2025-03-10' AND at < '2025-03-10'::date + 1")
                .is_some_and(|it| !it.contains("03-10"))
        );
        assert_eq!(carried("at >= '2025-03-10' AND at < '2025-03-11'"), None);
        let twice = carry_over(
            "SELECT a WHERE b <= 2 + 2",
            "SELECT a WHERE (t.b <= 2 + 2) ORDER BY 2",
            "SELECT a WHERE b <= 3 + 2",
        );
        assert_eq!(twice.unwrap(), "SELECT a WHERE (t.b <= 3 + 2) ORDER BY 2");
        assert_eq!(carry_over("SELECT a + 1 = 7351", "SELECT a = 7350", "SELECT a + 1 = 9"), None);
    }
}
