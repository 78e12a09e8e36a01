//! Failures for a reader who must see no table's values: a language model, the blackboard, a report's.
//!
//! A server's message can hold any value in any form and language, and a function may raise what it likes under
//! any SQLSTATE. So nothing here looks for values. Only listed wording and the reader's own words are let through.

mod wording;

use std::collections::BTreeSet;

use self::wording::{
    COMPLAINTS, CONDITIONS, CONTEXTS, LEAD_INS, NUMBERED, OTHER_CONDITION, TYPES, UNFILLED, UNITS,
    UNSATISFIED, VOCABULARY,
};
use crate::words::{is_in_word, is_number, word_length};

/// What one reader may be told.
#[doc(hidden)]
#[derive(Default)]
pub struct Discretion {
    /// In lower case.
    known: BTreeSet<String>,
}

impl Discretion {
    /// Stands for a value. It is no literal, so SQL that holds it fails and does not do something else.
    pub const HIDDEN: &str = "‹hidden›";

    /// For a reader who has seen this text.
    pub fn new(known: &str) -> Self {
        let mut discretion = Self::default();
        discretion.learn(known);
        discretion
    }

    /// Adds to what the reader has seen.
    pub fn learn(&mut self, known: &str) {
        self.known.extend(words(known).map(str::to_lowercase));
    }

    /// Why something failed. With no SQLSTATE, the words may be a server's or AFS's.
    pub fn failure(&self, message: &str, sqlstate: Option<&str>) -> String {
        if sqlstate.is_some() || !split_contexts(message).0.is_empty() {
            return self.server_message(message, sqlstate);
        }
        let (own, quoted) = Self::split_sentence(message);
        match self.up_to_first_doubt(own) {
            shown if shown == own => shown + &self.server_message(quoted, None),
            cut => cut,
        }
    }

    /// A server's message. Only a complaint about the SQL is passed on; of any other, just its condition.
    pub fn server_message(&self, message: &str, sqlstate: Option<&str>) -> String {
        let (contexts, said) = split_contexts(message);
        let is_about_sql = sqlstate.is_none_or(|code| code.starts_with("42") || code.starts_with("0A"));
        let is_complaint = is_about_sql && COMPLAINTS.split('|').any(|opening| said.starts_with(opening));
        let told = match sqlstate {
            _ if is_complaint || said.is_empty() => self.up_to_first_doubt(said),
            Some(code) => {
                let found = CONDITIONS.iter().find(|(start, _)| code.starts_with(start));
                let condition = found.map_or(OTHER_CONDITION, |(_, condition)| condition);
                // In another language, the place is all that says which name is meant.
                let place = said.rfind(NUMBERED[0]).filter(|_| is_about_sql).map(|at| &said[at..]);
                let place = place.and_then(|place| place.split_inclusive(')').next());
                let place = place.filter(|place| self.up_to_first_doubt(place) == *place);
                format!("{condition}{}", place.map(|place| format!(" {place}")).unwrap_or_default())
            }
            None => match CONDITIONS.iter().find(|(_, condition)| said.starts_with(condition)) {
                Some((_, condition)) => (*condition).to_owned(),
                None => Self::HIDDEN.to_owned(),
            },
        };
        format!("{contexts}{told}{}", sqlstate.map(|code| format!(" (SQLSTATE {code})")).unwrap_or_default())
    }

    /// A sentence of AFS's, which may end in a server's message.
    pub fn sentence(&self, text: &str) -> String {
        let (own, quoted) = Self::split_sentence(text);
        self.in_doubt_after(own, UNSATISFIED) + &self.server_message(quoted, None)
    }

    /// AFS's own part of a sentence, and the message that it quotes.
    pub fn split_sentence(text: &str) -> (&str, &str) {
        let after_table = text.find(UNFILLED).and_then(|at| Some(at + text[at..].find(": ")? + 2));
        let ends = LEAD_INS.iter().filter_map(|lead| Some(text.find(lead)? + lead.len()));
        text.split_at(ends.chain(after_table).min().unwrap_or(text.len()))
    }

    /// An index's definition or title. A proposer may take a partial index's constants from the statistics, or
    /// from a plan that was made with drawn values.
    pub fn index(&self, definition: &str) -> String {
        self.in_doubt_after(definition, " WHERE ")
    }

    fn in_doubt_after(&self, text: &str, lead: &str) -> String {
        match text.split_once(lead) {
            Some((before, after)) => format!("{before}{lead}{}", self.up_to_first_doubt(after)),
            None => text.to_owned(),
        }
    }

    /// Whether a number that stands before this text is a figure of the run's.
    pub fn is_figure(after: &str) -> bool {
        let next = after.strip_prefix(' ').map_or("", |rest| &rest[..word_length(rest)]);
        after.starts_with('%') || UNITS.split(' ').any(|unit| unit == next)
    }

    fn is_known(&self, text: &str) -> bool {
        words(text).all(|word| self.known.contains(&word.to_lowercase()) || is_among(TYPES, word))
    }

    /// A value may hold quotes and spaces, so where it ends is not known.
    fn up_to_first_doubt(&self, text: &str) -> String {
        let mut at = 0;
        while let Some(first) = text[at..].chars().next() {
            let (shown, rest) = text.split_at(at);
            let safe_length = if first == '"' || first == '\'' && !shown.ends_with(is_in_word) {
                let inner = rest[1..].split_once(first).map(|(inner, _)| inner);
                let is_plain = |c: char| c.is_ascii() || is_in_word(c);
                inner.filter(|it| self.is_known(it) && it.chars().all(is_plain)).map(|it| it.len() + 2)
            } else if is_in_word(first) {
                let (word, after) = rest.split_at(word_length(rest));
                let is_own = is_number(word)
                    && (Self::is_figure(after) || NUMBERED.iter().any(|lead| shown.ends_with(lead)));
                (is_own || self.is_known(word) || is_among(VOCABULARY, word)).then_some(word.len())
            } else {
                first.is_ascii().then_some(1)
            };
            match safe_length {
                Some(length) => at += length,
                None => return format!("{shown}{}", Self::HIDDEN),
            }
        }
        text.to_owned()
    }
}

/// What AFS has put before a message, and the message.
fn split_contexts(message: &str) -> (&str, &str) {
    let mut said = message;
    while let Some(rest) = CONTEXTS.iter().find_map(|it| said.strip_prefix(it)?.strip_prefix(": ")) {
        said = rest;
    }
    message.split_at(message.len() - said.len())
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c| !is_in_word(c)).filter(|word| !word.is_empty())
}

fn is_among(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed.eq_ignore_ascii_case(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reader() -> Discretion {
        Discretion::new("select r.metre from ride r where r.state = 'open'")
    }

    #[test]
    fn a_complaint_about_the_sql_is_passed_on_with_its_code() {
        for message in [
            r#"column "r.metre" does not exist (line 1, column 8)"#,
            "its setup failed: operator does not exist: text = integer",
            "permission denied for table ride",
            "No function matches the given name and argument types 'metre(VARCHAR)'",
        ] {
            assert_eq!(reader().failure(message, Some("42000")), format!("{message} (SQLSTATE 42000)"));
        }
    }

    #[test]
    fn any_other_message_gives_way_to_its_condition() {
        for (message, code, told) in [
            (r#"invalid input syntax for type integer: "open""#, "22P02", "invalid input syntax"),
            (
                "Spalte »ann« existiert nicht (line 1, column 8)",
                "42703",
                "a column does not exist (line 1, column 8)",
            ),
            ("la relation « ann » n'existe pas", "42P01", "a relation does not exist"),
            ("型「安」は存在しません", "42704", "the SQL is at fault"),
            (r#"relation "ann@example.test" does not exist"#, "42P01", "relation ‹hidden›"),
            (r#"type "r" ann "r" does not exist"#, "42704", r#"type "r" ‹hidden›"#),
            // A function chooses its own code, and a value may be a plain word or look like a figure.
            ("access is denied for new users", "42501", "permission denied"),
            ("4711 rows", "0A000", "the server does not support something in it"),
            ("its undo failed: ann", "ZZ999", "its undo failed: an error while running"),
        ] {
            assert_eq!(reader().failure(message, Some(code)), format!("{told} (SQLSTATE {code})"));
        }
    }

    #[test]
    fn a_message_with_no_code_is_shown_up_to_its_first_doubtful_word() {
        for whole in [
            "it was cut off after 2.50 s, with and without the advice",
            "it is not among the costliest statements (--top)",
            "another role's text is hidden",
            "its answer could not be checked: it slows the statement under the generic plan",
        ] {
            assert_eq!(reader().failure(whole, None), whole);
        }
        for (message, start) in [
            (
                r#"invalid input syntax for type integer: "a" is "b""#,
                "invalid input syntax for type integer: ",
            ),
            ("Could not convert string 'ann' to INT32", "Could not convert string "),
            ("value 4111 is out of range", "value "),
            ("no row for 安", "no row for "),
            ("cut short at \"ann", "cut short at "),
            ("it fails: no row for new users", "it fails: "),
        ] {
            assert_eq!(reader().failure(message, None), format!("{start}‹hidden›"));
        }
    }

    #[test]
    fn a_sentence_keeps_its_own_part_however_often_it_is_filtered() {
        for (sentence, told) in [
            (
                "no rows could be generated for a.b: not for new users",
                "no rows could be generated for a.b: ‹hidden›",
            ),
            ("the rewrite fails: division by zero in ann", "the rewrite fails: division by zero"),
            ("nothing satisfied r.metre = 4711", "nothing satisfied r.metre = ‹hidden›"),
            ("both return 7 rows, with different values", "both return 7 rows, with different values"),
        ] {
            assert_eq!([reader().sentence(sentence), reader().sentence(told)], [told, told]);
        }
    }

    #[test]
    fn a_partial_index_keeps_only_constants_that_the_reader_has_seen() {
        let seen = "CREATE INDEX ON ride (id) WHERE state = 'open'::text AND metre IS NOT NULL";
        assert_eq!(reader().index(seen), seen);
        assert_eq!(reader().index("ride (id) WHERE state = 'new'"), "ride (id) WHERE state = ‹hidden›");
        assert_eq!(reader().index("ride (id) WHERE metre = 4711"), "ride (id) WHERE metre = ‹hidden›");
    }
}
