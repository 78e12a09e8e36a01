//! What the tokens around a parameter say about it.

use afs_core::{Error, Result};

use super::Slot;
use crate::lexer::{Token, tokenize};

const MAX_PARAMETERS: usize = 65_535;
const TYPED_LITERALS: &[&str] = &[
    "timestamp with time zone",
    "timestamp without time zone",
    "time with time zone",
    "time without time zone",
    "interval",
    "date",
    "timestamp",
    "timestamptz",
    "time",
    "numeric",
    "uuid",
    "json",
    "jsonb",
    "inet",
    "text",
];
/// A function, the position of an argument, and the likeliest literal there.
const WORDS: &[(&str, usize, &str)] = &[
    ("date_trunc", 0, "day"),
    ("date_trunc", 2, "UTC"),
    ("date_part", 0, "year"),
    ("extract", 0, "year"),
    ("timezone", 0, "UTC"),
    ("to_char", 1, "YYYY-MM-DD"),
    ("to_date", 1, "YYYY-MM-DD"),
    ("string_agg", 1, ","),
    ("array_to_string", 1, ","),
    ("split_part", 1, " "),
    ("setweight", 1, "A"),
    ("percentile_cont", 0, "0.5"),
    ("percentile_disc", 0, "0.5"),
    ("encode", 1, "hex"),
];
const CLAUSES: &[&str] = &["select", "set", "values", "returning", "where", "on", "having", "by", "from"];
const ARITHMETIC: &[&str] = &["+", "-", "*", "/", "%"];

/// The type's name that stands before a token, as in `date '2024-01-02'`, and where it starts.
pub(super) fn type_before(tokens: &[Token], at: usize) -> Option<(usize, &'static str)> {
    TYPED_LITERALS.iter().find_map(|name| {
        let words = &tokens[at.checked_sub(name.split(' ').count())?..at];
        words.iter().zip(name.split(' ')).all(|(token, word)| token.is(word)).then(|| (words[0].start, *name))
    })
}

/// `interval $1` as `$1::interval`.
pub(super) fn cast_typed_literals(sql: &str) -> Result<String> {
    let tokens = tokenize(sql)?;
    let (mut text, mut copied) = (String::new(), 0);
    for (at, token) in tokens.iter().enumerate().filter(|(_, token)| token.parameter().is_some()) {
        if let Some((start, name)) = type_before(&tokens, at) {
            text.extend([&sql[copied..start], token.text, "::", name]);
            copied = token.end();
        }
    }
    Ok(text + &sql[copied..])
}

/// From version 18, `pg_stat_statements` shows a list of any length as `IN ($1 /*, ... */)`. This has `= ANY ($1)`.
pub(super) fn lists_as_arrays(sql: &str) -> Result<String> {
    let tokens = tokenize(sql)?;
    let (mut text, mut copied) = (String::new(), 0);
    for window in tokens.windows(5) {
        let [before, word, _, parameter, closing] = window else { continue };
        if parameter.parameter().is_some() && sql[parameter.end()..closing.start].trim() == "/*, ... */" {
            let (start, new) = match (before.is("not"), word.is("in")) {
                (true, true) => (before.start, format!("<> ALL ({})", parameter.text)),
                (_, true) => (word.start, format!("= ANY ({})", parameter.text)),
                _ if word.is("array") => (word.start, parameter.text.to_owned()),
                _ => continue,
            };
            text.extend([&sql[copied..start], &new]);
            copied = closing.end();
        }
    }
    Ok(text + &sql[copied..])
}

/// A parameter that is passed to a function, by position or by name.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Argument {
    pub slot: usize,
    pub function: String,
    pub position: usize,
    pub name: Option<String>,
}

/// One pair of brackets.
#[derive(Clone, Default)]
struct Level {
    function: String,
    argument: usize,
    picks_rows: bool,
}

pub(super) fn slots(tokens: &[Token]) -> Result<(Vec<Slot>, Vec<Argument>)> {
    let count = tokens.iter().filter_map(Token::parameter).max().unwrap_or(0);
    if count > MAX_PARAMETERS {
        return Err(Error::input(format!("a statement takes at most {MAX_PARAMETERS} parameters")));
    }
    let mut slots = vec![Slot::Shown; count];
    let (mut levels, mut arguments) = (vec![Level::default()], Vec::new());
    for (at, token) in tokens.iter().enumerate() {
        let near = |offset: isize| at.checked_add_signed(offset).and_then(|at| tokens.get(at));
        let is = |offset, words: &[&str]| near(offset).is_some_and(|token| token.is_any(words));
        let is_parameter = |offset| near(offset).is_some_and(|token| token.parameter().is_some());
        levels.truncate(token.depth + 1);
        let Some(level) = levels.last_mut() else { break };
        if token.is_any(&["(", "["]) {
            let (function, picks_rows) =
                (near(-1).and_then(Token::name).unwrap_or_default(), level.picks_rows);
            levels.push(Level { function, argument: 0, picks_rows });
        } else if token.is(",") {
            level.argument += 1;
        } else if token.is_any(CLAUSES) {
            level.picks_rows = !token.is_any(&CLAUSES[..4]);
        } else if let Some(position) = token.parameter().and_then(|number| number.checked_sub(1)) {
            let (slot, is_named) = (&mut slots[position], is(-1, &["=>", ":="]));
            arguments.extend((is_named || is(-1, &["(", ","])).then(|| Argument {
                slot: position,
                function: level.function.clone(),
                position: level.argument,
                name: near(-2).filter(|_| is_named).and_then(Token::name),
            }));
            let word = WORDS
                .iter()
                .find(|(name, argument, _)| (*name, *argument) == (&level.function, level.argument));
            let is_text_search = level.function.ends_with("to_tsquery") || level.function == "to_tsvector";
            let in_sum = |side: isize| {
                is(side, ARITHMETIC) && is_parameter(2 * side) && !is(side.max(0) * 2 + 1, &["::"])
            };
            *slot = match word {
                Some((.., word)) if is(-1, &["(", ","]) && is(1, &[",", ")", "from", "::"]) => {
                    Slot::Word(word)
                }
                _ if is_text_search && is(-1, &["("]) && (is(1, &[","]) || is(2, &["regconfig"])) => {
                    Slot::Word("english")
                }
                _ if is(-1, &["zone"]) => Slot::Word("UTC"),
                _ if is(-1, &["escape"]) => Slot::Word("\\"),
                _ if is(-1, &["limit", "first", "next"]) => Slot::Limit,
                _ if is(-1, &["offset"]) => Slot::Offset,
                _ if (in_sum(-1) || in_sum(1)) && !is(1, &["::"]) && !is(-3, &["::"]) => Slot::Number,
                _ if level.picks_rows || *slot == Slot::Free => Slot::Free,
                _ => Slot::Shown,
            };
        }
    }
    Ok((slots, arguments))
}
