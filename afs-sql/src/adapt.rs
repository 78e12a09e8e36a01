//! A rewrite of one statement, fitted to a like one: what tells the two apart is done to the rewrite as well.
//!
//! This goes by the text, and proves nothing. What comes out is a proposal, to be verified like any other.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use afs_core::Engine;
use similar::{Algorithm, DiffOp, DiffTag, capture_diff_slices};

use crate::lexer::{Token, TokenKind, span, tokenize, with_signs};
use crate::likeness::{Role, Term, terms};
use crate::parameters::{SMALL_DIGITS, carry, carry_over, in_context};
use crate::parse;

/// Comparing longer statements takes time in the square of their length.
const MAX_TERMS: usize = 3000;
/// Statements that differ in more places are not alike.
const MAX_EDITS: usize = 24;
/// The terms on each side by which a place is known. Places that match this far are copies of each other.
const CONTEXT: usize = 4;

/// Text for a range of bytes.
type Splice<'a> = (Range<usize>, &'a str);

/// Rewrites for `other`, from a `rewrite` of `original`: with its values, its names, and the parts that it adds or
/// lacks. There are two where an added part could go in either of two places, and none where it has no place.
pub fn adapt(original: &str, rewrite: &str, other: &str) -> Vec<String> {
    let Some((old, new)) = read(original).zip(read(other)).filter(|_| read(rewrite).is_some()) else {
        return Vec::from_iter((original.trim() == other.trim()).then(|| rewrite.to_owned()));
    };
    let is_reordered = !old.iter().map(Term::form).eq(new.iter().map(Term::form))
        && conditions_sorted(&old) == conditions_sorted(&new);
    if is_reordered || old.iter().map(|term| &term.text).eq(new.iter().map(|term| &term.text)) {
        return vec![rewrite.to_owned()];
    }
    let names = renamings(&old, &new, other);
    let found = edited(original, rewrite, other, &new, &names).filter(|found| !found.is_empty());
    found.unwrap_or_else(|| carry_over(original, rewrite, other).into_iter().collect())
}

fn read(sql: &str) -> Option<Vec<Term>> {
    terms(sql).filter(|terms| terms.len() <= MAX_TERMS)
}

fn edited(
    original: &str,
    rewrite: &str,
    other: &str,
    new: &[Term],
    names: &HashMap<String, &str>,
) -> Option<Vec<String>> {
    let original = renamed(original, names)?;
    let rewrite = unfolded(&renamed(rewrite, names)?, &original)?;
    let (old, known) = (read(&original)?, read(&rewrite)?);

    // The original in the other's words, so that only values are left to carry over.
    let (mut old_values, mut edits) = (Vec::new(), Vec::new());
    for (tag, was, is) in diff(&old, new, Term::form) {
        if tag != DiffTag::Equal {
            edits.push((was, is));
            continue;
        }
        for (was, is) in was.zip(is).filter(|(was, _)| old[*was].role == Role::Value) {
            let texts = [&original[old[was].span.clone()], &other[new[is].span.clone()]];
            if texts
                .iter()
                .all(|text| tokenize(text.trim_start_matches('-')).is_ok_and(|tokens| tokens.len() == 1))
                && !texts[0].starts_with('$')
            {
                old_values.push((new[is].span.clone(), texts[0]));
            } else if old[was].text != new[is].text {
                edits.push((was..was + 1, is..is + 1));
            }
        }
    }
    let parses = |sql: &str| parse(sql, Engine::PostgreSql).is_ok();
    let base = spliced(other, old_values).filter(|_| edits.len() <= MAX_EDITS)?;
    let mut found = Vec::from_iter([true, false].into_iter().filter_map(|follows| {
        let mut splices = Vec::new();
        for (mut was, mut is) in edits.clone() {
            // `b AND` after `a AND` is `AND b` after `a`, which may stand last in the rewrite.
            let is_separator = |at: usize| ["and", "or", ","].contains(&new[at].form());
            if follows
                && was.is_empty()
                && was.start > 0
                && is.start > 0
                && is_separator(is.end - 1)
                && new[is.start - 1].form() == new[is.end - 1].form()
            {
                (was, is) = (was.start - 1..was.end - 1, is.start - 1..is.end - 1);
            }
            let text =
                if is.is_empty() { "" } else { &other[new[is.start].span.start..new[is.end - 1].span.end] };
            splices.extend(placed(&old, was, text, &known, follows)?);
        }
        carry(&base, &spliced(&rewrite, splices)?, other, true).filter(|sql| parses(sql) || !parses(&rewrite))
    }));
    found.dedup();
    Some(found)
}

/// The same for statements that differ only in spelling, and in the order of conditions that are joined by `AND`.
fn conditions_sorted(terms: &[Term]) -> Vec<Vec<&str>> {
    let ends = |term: &Term| {
        term.role == Role::Syntax && ["where", "and", "group", "order", "limit"].contains(&&*term.text)
    };
    let mut parts =
        Vec::from_iter(terms.split(ends).map(|part| Vec::from_iter(part.iter().map(|term| &*term.text))));
    parts.sort();
    parts
}

fn diff<'a>(
    old: &'a [Term],
    new: &'a [Term],
    key: impl Fn(&'a Term) -> &'a str,
) -> Vec<(DiffTag, Range<usize>, Range<usize>)> {
    let [old, new] = [old, new].map(|terms| Vec::from_iter(terms.iter().map(&key)));
    capture_diff_slices(Algorithm::Myers, &old, &new).iter().map(DiffOp::as_tag_tuple).collect()
}

/// The names that only the old statement has, each with the one name that the new has in all of its places.
fn renamings<'a>(old: &[Term], new: &[Term], other: &'a str) -> HashMap<String, &'a str> {
    let [ours, theirs] =
        [old, new].map(|terms| HashSet::<&str>::from_iter(terms.iter().map(|term| &*term.text)));
    let is_own = |term: &Term| {
        term.role == Role::Name && !(ours.contains(&*term.text) && theirs.contains(&*term.text))
    };
    let mut becomes: BTreeMap<&str, Vec<&Term>> = BTreeMap::new();
    for (tag, was, is) in diff(old, new, |term| if is_own(term) { "_" } else { term.form() }) {
        for (was, is) in old[was].iter().zip(&new[is]).filter(|(was, _)| tag == DiffTag::Equal && is_own(was))
        {
            becomes.entry(&was.text).or_default().push(is);
        }
    }
    let unqualified = |term: &Term| Some(tokenize(&other[term.span.clone()]).ok()?.last()?.text);
    let agreed = becomes.into_iter().filter(|(_, all)| all.iter().all(|is| is.text == all[0].text));
    agreed.filter_map(|(was, all)| Some((was.to_owned(), unqualified(all[0])?))).collect()
}

fn renamed(sql: &str, names: &HashMap<String, &str>) -> Option<String> {
    let tokens = tokenize(sql).ok()?;
    let uncalled =
        tokens.iter().enumerate().filter(|(at, _)| !tokens.get(at + 1).is_some_and(|next| next.is("(")));
    spliced(
        sql,
        uncalled
            .filter_map(|(_, token)| Some((token.start..token.end(), *names.get(&token.name()?)?)))
            .collect(),
    )
}

/// The rewrite with `(1200 + 11)` again where it has worked out 1211.
fn unfolded(rewrite: &str, original: &str) -> Option<String> {
    let whole = |token: &Token| token.text.parse::<i64>().ok().filter(|_| token.kind == TokenKind::Number);
    let [tokens, folded] = [original, rewrite].map(|sql| Some(with_signs(sql, tokenize(sql).ok()?)));
    let (tokens, folded) = (tokens?, folded?);
    // A small number is known only together with the name before it.
    let key = |value: i64, tokens: &[Token], at| {
        (value, in_context(tokens, at).1.filter(|_| value.unsigned_abs().to_string().len() <= SMALL_DIGITS))
    };
    let (mut sums, mut written) = (HashMap::new(), HashSet::new());
    for (at, value) in tokens.iter().enumerate().filter_map(|(at, token)| Some((at, whole(token)?))) {
        let sum = match (tokens.get(at + 1).map(|it| it.text), tokens.get(at + 2).and_then(whole)) {
            (Some("+"), Some(other)) => value.checked_add(other),
            (Some("-"), Some(other)) => value.checked_sub(other),
            _ => None,
        };
        if let Some(sum) = sum {
            sums.insert(key(sum, &tokens, at), format!("({})", span(original, &tokens[at..at + 3])));
        } else if at == 0 || !tokens[at - 1].is_any(&["+", "-"]) {
            written.insert(key(value, &tokens, at));
        }
    }
    let unfold = |(at, token): (usize, &Token)| {
        let is_operand =
            folded[at.saturating_sub(1)..].iter().take(3).any(|beside| beside.is_any(&["+", "-"]));
        let key =
            Some(key(whole(token)?, &folded, at)).filter(|key| !is_operand && !written.contains(key))?;
        Some((token.start..token.end(), &**sums.get(&key)?))
    };
    spliced(rewrite, folded.iter().enumerate().filter_map(unfold).collect())
}

/// Where the rewrite has the terms `was` of the original, or the gap that they stand for. It goes first by the terms
/// that the place `follows`, or else by those after it.
fn placed<'a>(
    old: &[Term],
    was: Range<usize>,
    text: &'a str,
    known: &[Term],
    follows: bool,
) -> Option<Vec<Splice<'a>>> {
    let is_same = |(a, b): &(&Term, &Term)| (a.role, &a.text) == (b.role, &b.text);
    // Punctuation and keywords alone are found everywhere.
    let weigh = |pairs: &mut dyn Iterator<Item = (&Term, &Term)>| -> usize {
        pairs
            .take(CONTEXT)
            .take_while(is_same)
            .map(|(term, _)| if term.role == Role::Name { CONTEXT } else { 1 })
            .sum()
    };
    let mut places = Vec::new();
    for at in 0..(known.len() + 1).saturating_sub(was.len()) {
        let end = at + was.len();
        if old[was.clone()].iter().zip(&known[at..]).all(|pair| is_same(&pair)) {
            let before = weigh(&mut old[..was.start].iter().rev().zip(known[..at].iter().rev()));
            let is_last = was.end == old.len() && end == known.len();
            let after = if is_last { CONTEXT } else { weigh(&mut old[was.end..].iter().zip(&known[end..])) };
            if before + after >= CONTEXT || old[was.clone()].iter().any(|term| term.role != Role::Syntax) {
                places.push((if follows { (before, after) } else { (after, before) }, at..end));
            }
        }
    }
    let Some(best) = places.iter().map(|(fit, _)| fit.0).max() else {
        // A condition that has gone may stand first in the rewrite, or alone.
        let rest = match &old[was.clone()] {
            [first, _, ..] if first.text == "and" => was.start + 1..was.end,
            [_, .., last] if last.text == "and" => was.start..was.end - 1,
            _ => return None,
        };
        return placed(old, rest, "true", known, follows).filter(|_| text.is_empty());
    };
    let bytes = |at: Range<usize>| {
        let end = at.end.checked_sub(1).map_or(0, |last| known[last].span.end);
        if at.is_empty() { end..end } else { known[at.start].span.start..end }
    };
    Some(places.into_iter().filter(|(fit, _)| fit.0 == best).map(|(_, at)| (bytes(at), text)).collect())
}

/// `None` where two ranges overlap.
fn spliced(sql: &str, mut splices: Vec<Splice>) -> Option<String> {
    splices.sort_by_key(|(range, text)| (range.start, range.end, *text));
    splices.dedup();
    let (mut text, mut copied) = (String::new(), 0);
    for (range, new) in splices {
        text += sql.get(copied..range.start)?;
        let is_joined =
            text.ends_with(|c: char| !c.is_whitespace() && !"(.".contains(c)) && !new.starts_with(',');
        let runs_on = sql[range.end..].starts_with(|c: char| !c.is_whitespace() && !"(),.;".contains(c));
        text.extend([if is_joined { " " } else { "" }, new, if runs_on { " " } else { "" }]);
        copied = range.end;
    }
    Some(text + &sql[copied..])
}

#[cfg(test)]
mod tests {
    use super::*;

    const ORIGINAL: &str = "select plate, sum(km) from trip, van where van.id = van_id and seats = -2 and driver in (1, 2) \
                            and week between 10 and 10 + 3 group by plate";
    const REWRITE: &str = "WITH v AS (SELECT * FROM van WHERE seats = -2) SELECT v.plate, SUM(t.km) FROM trip t \
                           JOIN v ON v.id = t.van_id WHERE t.driver IN (1, 2) AND t.week BETWEEN 10 AND 13 GROUP BY v.plate";

    fn adapted(changes: &[(&str, &str)]) -> Vec<String> {
        adapt(
            ORIGINAL,
            REWRITE,
            &changes.iter().fold(ORIGINAL.to_owned(), |sql, (was, is)| sql.replace(was, is)),
        )
    }

    #[test]
    fn a_rewrite_follows_its_statement() {
        let cases: [(&[_], &[&str]); 9] = [
            (&[("-2", "5")], &["seats = 5)"]),
            (&[("(1, 2)", "(2, 9, 1)")], &["t.driver IN (2, 9, 1) AND"]),
            (&[("10", "40")], &["BETWEEN 40 AND (40 + 3) GROUP"]),
            (
                &[("trip", "ride"), ("km", "miles"), ("10", "7")],
                &["SUM(t.miles) FROM ride t", "BETWEEN 7 AND (7 + 3)"],
            ),
            (&[(" group", " and fare > 3 group")], &["(10 + 3) and fare > 3 GROUP"]),
            (&[(" and seats = -2", "")], &["FROM van WHERE true)"]),
            (&[("sum(km)", "max(km), count(*)")], &["max(t.km), count(*) FROM"]),
            (&[("by plate", "by plate order by 2 limit 4")], &["BY v.plate order by 2 limit 4"]),
            (
                &[
                    ("van.id = van_id and seats = -2", "seats = -2 and van_id_"),
                    ("van_id_", "id = trip.van_id"),
                ],
                &[REWRITE],
            ),
        ];
        for (changes, parts) in cases {
            let found = adapted(changes);
            assert!(
                found.iter().any(|sql| parts.iter().all(|part| sql.contains(part))),
                "{changes:?}: {found:#?}"
            );
        }
    }

    #[test]
    fn a_small_number_changes_only_beside_its_column() {
        let sql = |a: i32| format!("SELECT count(*) FROM van WHERE doors = {a} AND seats <= {a} + 2");
        let rewrite =
            "SELECT count(CASE WHEN doors = 4 THEN 4 WHEN doors = 4 THEN 6 END) FROM van WHERE seats <= 6";
        assert_eq!(
            adapt(&sql(4), rewrite, &sql(-1)),
            [
                "SELECT count(CASE WHEN doors = -1 THEN 4 WHEN doors = -1 THEN 6 END) FROM van WHERE seats <= (-1 + 2)"
            ]
        );
    }

    #[test]
    fn values_that_change_places_are_carried_over() {
        let sql = |a, b| format!("SELECT 1 FROM t WHERE id BETWEEN 1 AND {a} AND km BETWEEN 2 AND {b}");
        assert_eq!(adapt(&sql(50, 5), &(sql(50, 5) + " LIMIT 1"), &sql(5, 50)), [sql(5, 50) + " LIMIT 1"]);
    }

    #[test]
    fn parameters_and_literals_stand_in_for_each_other() {
        let [stored, today] =
            ["$1", "42"].map(|value| format!("SELECT id FROM t WHERE a = {value} OR b = {value}"));
        let union =
            |value| format!("SELECT id FROM t WHERE a = {value} UNION SELECT id FROM t WHERE b = {value}");
        assert_eq!(adapt(&stored, &union("$1"), &today), [union("42")]);
        assert_eq!(adapt(&today, &union("42"), &stored), [union("$1")]);
    }

    #[test]
    fn a_difference_with_no_place_in_the_rewrite_gives_nothing() {
        let day = |day: &str| format!("SELECT 1 FROM t WHERE at::date = '{day}'");
        let range = "SELECT 1 FROM t WHERE at >= '2025-03-10' AND at < '2025-03-11'";
        assert_eq!(adapt(&day("2025-03-10"), range, &day("2025-04-01")), [""; 0]);
        let (unequal, fixed) = ("SELECT a FROM t WHERE b <> c", "SELECT a FROM t WHERE b = c");
        assert_eq!(adapt(unequal, "SELECT a FROM t WHERE b < c OR b > c", fixed), [""; 0]);
    }

    proptest::proptest! {
        #![proptest_config(proptest::prelude::ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..Default::default()
        })]
        #[test]
        fn any_texts_are_survived(texts in proptest::array::uniform3(r"( |a|é|\.|,|\(|\)|1|\+|'x'| and | in \(|\$1|;){0,14}")) {
            for sql in adapt(&texts[0], &texts[1], &texts[2]) {
                proptest::prop_assert!(texts[0] != texts[2] || sql == texts[1]);
            }
        }
    }
}
