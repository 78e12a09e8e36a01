//! What keeps a table's values out of a report.
//!
//! A view tells a [`Mask`] which literals the user wrote and which came from rows or logs. Then it passes each
//! text of the result through the method for its sort: SQL that someone wrote, SQL that a server printed, prose,
//! or a failure.

mod failure;
mod generated;
mod prose;

use std::collections::BTreeSet;

use afs_core::{Change, Discretion, ParameterSet};
use afs_sql::{Piece, pieces};

pub(crate) use self::generated::Generated;

pub(crate) const HIDDEN: &str = Discretion::HIDDEN;
/// A shorter value, such as `1`, turns up in any text by chance.
const TELLING_CHARS: usize = 3;
/// A number after one of these is part of a name or a setting.
const TAKES_A_COUNT: [&str; 3] = ["subplan", "initplan", "statistics"];
/// Bodies within bodies are hidden whole past this depth.
const MAX_BODY_DEPTH: usize = 4;

/// Values and names are held in lower case.
#[derive(Default)]
pub(crate) struct Mask {
    redact: bool,
    hides_nothing: bool,
    /// Whether statements ran with values that the user did not write.
    has_foreign_values: bool,
    written: BTreeSet<String>,
    secret: BTreeSet<String>,
    names: BTreeSet<String>,
    /// The names in the user's own SQL.
    written_names: BTreeSet<String>,
    /// It knows the names, and no literal.
    discretion: Discretion,
}

impl Mask {
    pub fn new(redact: bool) -> Self {
        Self { redact, ..Self::default() }
    }

    /// For the user's own terminal.
    pub fn none() -> Self {
        Self { hides_nothing: true, ..Self::default() }
    }

    /// Whether a view may show rows, drawn values and whole messages, for which there is no masked form.
    pub fn hides_nothing(&self) -> bool {
        self.hides_nothing
    }

    /// A mask for the same reader that has learnt nothing yet.
    pub fn fresh(&self, redact: bool) -> Self {
        Self { redact, hides_nothing: self.hides_nothing, ..Self::default() }
    }

    pub fn redacts(&self) -> bool {
        self.redact
    }

    /// Learns SQL that the user wrote. This comes before what is learnt of other values.
    pub fn learn_written(&mut self, sql: &str) {
        self.learn_advised(sql);
        self.written.extend(literals(sql));
        self.written_names.extend(names(sql));
    }

    /// Learns SQL that AFS or a proposer wrote.
    pub fn learn_advised(&mut self, sql: &str) {
        for name in names(sql) {
            self.discretion.learn(&name);
            self.names.insert(name);
        }
        if self.redact {
            self.secret.extend(literals(sql));
        }
    }

    /// Learns SQL that an application ran, whose literals are its users' data.
    pub fn learn_captured(&mut self, sql: &str) {
        self.learn_advised(sql);
        literals(sql).for_each(|value| self.learn_foreign(&value));
    }

    /// Learns the values that a statement ran with.
    pub fn learn_parameters(&mut self, sql: &str, sets: &[ParameterSet]) {
        let parameters: BTreeSet<_> =
            pieces(sql).filter(|(piece, _)| *piece == Piece::Parameter).map(|(_, text)| text).collect();
        for set in sets.iter().filter(|set| set.origin != "generic") {
            for (number, value) in (1..).zip(&set.values) {
                let Some(value) = value.as_deref().map(str::to_lowercase) else { continue };
                if set.origin == "given" {
                    self.secret.extend(self.redact.then(|| value.clone()));
                    self.written.insert(value);
                    continue;
                }
                // Its parameter is gone, so the value stands in the text, though the user did not put it there.
                if !parameters.contains(format!("${number}").as_str()) && !set.guessed.contains(&number) {
                    self.written.remove(&value);
                }
                self.learn_foreign(&value);
            }
        }
    }

    /// Learns partial indexes. Their constants are secret unless the user wrote them or `is_planned` knows them
    /// from a view's plan, since a proposer may take them from a parameter, a function or the statistics.
    pub fn learn_predicates(&mut self, changes: &[Change], is_planned: impl Fn(&str) -> bool) {
        for change in changes {
            let Change::Index(index) = change else { continue };
            let is_behind_view = !self.written_names.contains(&index.table.name.to_lowercase());
            for value in index.predicate.iter().flat_map(|predicate| literals(predicate)) {
                let is_views = is_behind_view && !self.has_foreign_values && is_planned(&value);
                if !self.is_written(&value) && !is_views {
                    self.secret.insert(value);
                }
            }
        }
    }

    /// Learns a rewrite of the user's statement, once the secrets are known. Its other constants are worked out
    /// from the user's.
    pub fn learn_derived(&mut self, sql: &str) {
        self.written.extend(literals(sql).filter(|value| !self.secret.contains(value)));
    }

    fn learn_foreign(&mut self, value: &str) {
        self.has_foreign_values = true;
        if value.chars().count() >= TELLING_CHARS && !self.written.contains(value) {
            self.secret.insert(value.to_owned());
        }
    }

    /// SQL that a person or a proposer wrote: all but its secrets is shown.
    pub fn sql(&self, sql: &str) -> String {
        self.hide(sql, &|value| self.redact || self.secret.contains(value), self.redact)
    }

    /// SQL from a plan or a log, where any value may be data: only what the user wrote is shown.
    pub fn observed(&self, sql: &str) -> String {
        self.hide(sql, &|value| self.redact || !self.is_written(value), true)
    }

    /// Like [`sql`](Self::sql), for an application's statement, whose comments may name its user.
    pub fn uncommented(&self, sql: &str) -> String {
        self.hide(sql, &|value| self.redact || self.secret.contains(value), true)
    }

    /// A statement that an application ran, or its rewrite, which may work out new constants from those of the `original`.
    pub fn captured(&self, original: &str, sql: &str) -> String {
        if literals(original).next().is_some() { self.observed(sql) } else { self.uncommented(sql) }
    }

    /// Rows that were generated to fit a statement, and so may be made of the values that it ran with.
    pub fn generated(&self, sql: &str) -> String {
        if self.has_foreign_values { self.observed(sql) } else { self.sql(sql) }
    }

    fn hide(&self, sql: &str, hides: &dyn Fn(&str) -> bool, hides_comments: bool) -> String {
        if self.hides_nothing { sql.to_owned() } else { hide(sql, hides, hides_comments, 0) }
    }

    /// Whether the user wrote it, allowing for how a server prints it: `5` as `5.00` or `'-5'`, a date with a
    /// time of midnight, and a list as an array.
    fn is_written(&self, value: &str) -> bool {
        let is_one = |value: &str| {
            let bare = match value.split_once([' ', '.']) {
                Some((head, rest)) if rest.bytes().all(|byte| b"0:+".contains(&byte)) => head,
                _ => value,
            };
            [value, bare, bare.trim_start_matches('-')].iter().any(|form| self.written.contains(*form))
        };
        let list = value.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
        is_one(value) || list.is_some_and(|list| list.split(',').all(|item| is_one(item.trim_matches('"'))))
    }
}

fn names(sql: &str) -> impl Iterator<Item = String> {
    let names = pieces(sql).filter(|(piece, _)| matches!(piece, Piece::Word | Piece::QuotedName));
    names.map(|(_, name)| name.trim_matches('"').replace("\"\"", "\"").to_lowercase())
}

/// The values of some SQL's literals, in lower case.
pub(crate) fn literals(sql: &str) -> impl Iterator<Item = String> {
    let is_literal = |piece| matches!(piece, Piece::String | Piece::Number);
    pieces(sql).filter(move |(piece, _)| is_literal(*piece)).map(|(_, text)| value(text))
}

fn value(literal: &str) -> String {
    let quoted = || Some(literal.split_once('\'')?.1.strip_suffix('\'')?.replace("''", "'"));
    let inner = dollar_quoted(literal).map(|(_, body)| body.to_owned()).or_else(quoted);
    inner.as_deref().unwrap_or(literal).to_lowercase()
}

/// The tag and the contents.
fn dollar_quoted(literal: &str) -> Option<(&str, &str)> {
    let (tag, rest) = literal.split_at(literal.strip_prefix('$')?.find('$')? + 2);
    Some((tag, rest.strip_suffix(tag)?))
}

fn hide(sql: &str, hides: &dyn Fn(&str) -> bool, hides_comments: bool, depth: usize) -> String {
    let (mut shown, mut previous) = (String::with_capacity(sql.len()), "");
    for (piece, text) in pieces(sql) {
        let follows = |words: &[&str]| words.iter().any(|word| previous.eq_ignore_ascii_case(word));
        let body = dollar_quoted(text).filter(|_| follows(&["do", "as"]) && depth < MAX_BODY_DEPTH);
        match (piece, body) {
            (Piece::String, Some((tag, body))) => {
                shown.extend([tag, &hide(body, hides, hides_comments, depth + 1), tag]);
            }
            (Piece::Number, _) if follows(&TAKES_A_COUNT) => shown.push_str(text),
            // A column's position in a plan of DuckDB's.
            (Piece::Number, _) if shown.ends_with('#') && text.len() < TELLING_CHARS => shown.push_str(text),
            (Piece::String | Piece::Number, _) if hides(&value(text)) => shown.push_str(HIDDEN),
            (Piece::Comment, _) if hides_comments => shown.extend(["/* ", HIDDEN, " */"]),
            (Piece::Unclosed, _) => shown.push_str(HIDDEN),
            _ => shown.push_str(text),
        }
        if piece != Piece::Space {
            previous = text;
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    pub(super) fn drawn(redact: bool, sql: &str, values: &[&str]) -> Mask {
        let (mut mask, mut set) = (Mask::new(redact), ParameterSet::default());
        set.origin = "typical".to_owned();
        set.values = values.iter().map(|value| Some((*value).to_owned())).collect();
        mask.learn_written(sql);
        mask.learn_parameters(sql, &[set]);
        mask
    }

    #[test]
    fn a_plan_shows_only_what_the_user_wrote_however_the_server_spells_it() {
        let mask = drawn(false, "d > '2024-03-01' AND k IN (3, 4) AND n = -5 AND m LIKE $1", &["Ann%"]);
        let kept = "d > '2024-03-01 00:00:00+00'::timestamptz AND k = ANY ('{3,4}') AND n = '-5.00' AND (SubPlan 12)";
        assert_eq!(mask.observed(kept), kept);
        assert_eq!(mask.observed("#0, bits # 7"), "#0, bits # ‹hidden›");
        assert_eq!(
            mask.observed(
                "m >= 'Ann' AND m < 'Ano' AND id = 7 AND k = ANY ('{3,9}') AND d = '2024-03-01 10:00'"
            ),
            "m >= ‹hidden› AND m < ‹hidden› AND id = ‹hidden› AND k = ANY (‹hidden›) AND d = ‹hidden›"
        );
    }

    #[test]
    fn a_rewrite_keeps_its_own_constants_and_loses_drawn_values() {
        let mask = drawn(false, "m = $1 AND k = $2", &["O'Neil", "1"]);
        assert_eq!(mask.sql("m = 'O''Neil' AND x < 'z' LIMIT 1"), "m = ‹hidden› AND x < 'z' LIMIT 1");
    }

    #[test]
    fn a_drawn_value_that_was_written_into_the_text_is_not_the_users() {
        let sql = "m = 'ann' AND s = 'open'";
        assert_eq!(drawn(false, sql, &["ann"]).sql(sql), "m = ‹hidden› AND s = 'open'");
    }

    #[test]
    fn redaction_reaches_every_spelling_of_a_literal() {
        assert_eq!(
            Mask::new(true).sql("DO $f$ x := E'a\\'b' || $$c$$ || U&'d' + 1e3; $f$; \"n'1\" = $1 -- e\n'cut"),
            "DO $f$ x := ‹hidden› || ‹hidden› || ‹hidden› + ‹hidden›; $f$; \"n'1\" = $1 /* ‹hidden› */\n‹hidden›"
        );
    }
}
