//! What each `$n` of a statement stands for, and the queries that find values for them.
//!
//! `pg_stat_statements` puts a parameter in place of every constant, also where the grammar or an index needs
//! a literal. Those are written into the text; the others stay parameters.

mod carry;
mod literals;
mod places;
mod samplers;
mod updates;

use std::collections::BTreeSet;

use afs_core::{FunctionBody, Result, TableName, quote_literal};

pub use self::carry::carry_over;
pub(crate) use self::carry::{SMALL_DIGITS, carry};
pub(crate) use self::literals::in_context;
pub use self::literals::{Literals, without_values};
pub use self::updates::{as_read, idle_update, pending_change};
use crate::lexer::{TokenKind, tokenize};

/// How a column's value bears on a parameter's.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Use {
    /// They are equal.
    Equal,
    /// They differ.
    Other,
    /// The parameter is an array that holds the value.
    List,
    /// The parameter is at or below the value.
    Lower,
    /// The parameter is at or above the value.
    Upper,
    /// The parameter is an interval of at least the value, in seconds.
    Age,
    /// The parameter is a whole `LIKE` pattern.
    Pattern,
    /// The parameter is a word of the value.
    Word,
    /// The parameter is a part of the value, which is a JSON document or an array.
    Part,
    /// The parameter is an element of the value, which is an array as JSON.
    Element,
    /// The parameter is a key of the value, which is JSON; with true, a path of that one key.
    Key(bool),
    /// The parameter is stored in the column of this name, or of this position after a `#`.
    Stored(String),
}

impl Use {
    /// Whether another row's value makes another call of the same form.
    pub fn picks_rows(&self) -> bool {
        matches!(
            self,
            Self::Equal | Self::List | Self::Lower | Self::Upper | Self::Pattern | Self::Word | Self::Element
        )
    }
}

/// What one parameter stands for.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Slot {
    /// It goes with a column of one of the samplers, both by position.
    Column {
        /// The sampler.
        sampler: usize,
        /// Its column.
        column: usize,
        /// How.
        usage: Use,
    },
    /// A literal that is most often this text.
    Word(&'static str),
    /// A number whose type the server cannot tell.
    Number,
    /// The count of a `LIMIT`.
    Limit,
    /// The count of an `OFFSET`.
    Offset,
    /// Something that picks, groups or sorts rows.
    Free,
    /// Something that is only returned or stored, or is not in the statement at all.
    #[default]
    Shown,
}

/// Queries for real rows of what some parameters are compared with.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Sampler {
    /// The expressions, as SQL.
    pub columns: Vec<String>,
    /// What may stand before and after `SELECT columns`: first with the statement's joins and fixed
    /// conditions, then with less. They may use the parameters of earlier samplers.
    pub sources: Vec<(String, String)>,
}

/// A statement whose parameters have no values yet.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Template {
    /// Its text, with `interval $1` and the like turned into casts.
    pub sql: String,
    /// What `$1`, `$2` and so on stand for.
    pub slots: Vec<Slot>,
    /// In the order in which they are to run.
    pub samplers: Vec<Sampler>,
    /// The table that it inserts into or updates.
    pub written: Option<TableName>,
    /// The positions of the parameters that stand in one arm of an `OR`.
    pub alternatives: BTreeSet<usize>,
    /// The positions of the keys whose values are cast to numbers.
    pub numeric_keys: BTreeSet<usize>,
    /// Which parameters are written into the text.
    literal: Vec<bool>,
    /// Those that are passed to a function.
    arguments: Vec<places::Argument>,
}

impl Template {
    /// Reads a statement. Where its grammar is beyond the parser, parameters are known by their neighbours alone.
    pub fn new(sql: &str) -> Result<Self> {
        let sql = places::lists_as_arrays(&places::cast_typed_literals(sql)?)?;
        let (slots, arguments) = places::slots(&tokenize(&sql)?)?;
        let literal = slots.iter().map(|slot| matches!(slot, Slot::Word(_) | Slot::Number)).collect();
        let mut template = Self { sql, slots, literal, arguments, ..Self::default() };
        let words = template.slots.iter().map(|slot| match slot {
            Slot::Word(word) => Some((*word).to_owned()),
            _ => Some("1".to_owned()),
        });
        let parsable = template.render(&template.sql, &words.collect::<Vec<_>>())?;
        samplers::find(&parsable, &mut template);
        Ok(template)
    }

    /// Has what is passed to a function go with the column that it meets in one of that function's
    /// [statements](crate::statements_in).
    pub fn follow(&mut self, function: &FunctionBody, inner: &Self) {
        let first = self.samplers.len();
        for argument in self.arguments.iter().filter(|argument| argument.function == function.name) {
            let named = |name| function.arguments.iter().position(|known| known == name);
            let position = argument.name.as_ref().map_or(Some(argument.position), named);
            if let Some(Slot::Column { sampler, column, usage }) = position.and_then(|at| inner.slots.get(at))
                && matches!(self.slots[argument.slot], Slot::Free | Slot::Shown)
                && usage.picks_rows()
                && !inner.samplers[*sampler].columns.concat().contains('$')
            {
                let sampler = &inner.samplers[*sampler];
                let known = (first..self.samplers.len()).find(|at| self.samplers[*at] == *sampler);
                self.samplers.extend(known.is_none().then(|| sampler.clone()));
                let sampler = known.unwrap_or(self.samplers.len() - 1);
                self.slots[argument.slot] = Slot::Column { sampler, column: *column, usage: usage.clone() };
            }
        }
    }

    /// Has every parameter that goes with no column written as a literal, for a server that cannot type them.
    pub fn write_out_free(&mut self) {
        for (slot, literal) in self.slots.iter().zip(&mut self.literal) {
            *literal |= matches!(slot, Slot::Free | Slot::Shown);
        }
    }

    /// The statement's or a sampler's text with the values that have to be literals written in.
    pub fn render(&self, sql: &str, values: &[Option<String>]) -> Result<String> {
        let fragment = |(at, value): (usize, &Option<String>)| match value {
            _ if !self.literal.get(at).is_some_and(|literal| *literal) => format!("${}", at + 1),
            Some(number) if is_number(number) => number.clone(),
            Some(text) => quote_literal(text),
            None => "NULL".to_owned(),
        };
        crate::bind(sql, &values.iter().enumerate().map(fragment).collect::<Vec<_>>())
    }
}

fn is_number(text: &str) -> bool {
    text.parse::<f64>().is_ok() && text.bytes().all(|byte| byte.is_ascii_digit() || b".-".contains(&byte))
}

/// The values of a statement's literals, sorted and each once.
pub fn literals(sql: &str) -> Vec<String> {
    let value = |token: &crate::lexer::Token| match token.kind {
        TokenKind::String => Some(token.string().unwrap_or_else(|| token.text.to_owned())),
        TokenKind::Number => Some(token.text.to_owned()),
        _ => token.is_any(&["true", "false"]).then(|| token.text.to_ascii_lowercase()),
    };
    let mut values: Vec<_> = tokenize(sql).unwrap_or_default().iter().filter_map(value).collect();
    values.sort();
    values.dedup();
    values
}

/// The statement with a parameter for each string and number, as `pg_stat_statements` would show it.
pub fn without_literals(sql: &str) -> Result<String> {
    let tokens = tokenize(sql)?;
    let mut count = tokens.iter().filter_map(|token| token.parameter()).max().unwrap_or(0);
    let (mut text, mut copied) = (String::new(), 0);
    for token in tokens.iter().filter(|token| matches!(token.kind, TokenKind::String | TokenKind::Number)) {
        count = count.saturating_add(1);
        text.extend([&sql[copied..token.start], &format!("${count}")]);
        copied = token.end();
    }
    Ok(text + &sql[copied..])
}

/// The statement with `NULL` for each parameter before `IS`, which says nothing of that parameter's type.
pub fn without_null_tests(sql: &str) -> Result<String> {
    let (mut text, mut copied) = (String::new(), 0);
    for pair in tokenize(sql)?.windows(2).filter(|it| it[0].parameter().is_some() && it[1].is("is")) {
        text.extend([&sql[copied..pair[0].start], "NULL"]);
        copied = pair[0].end();
    }
    Ok(text + &sql[copied..])
}

/// The values that a call with literals has where its form has parameters. `None` where the two do not line up.
pub fn values_in(form: &str, call: &str) -> Option<Vec<Option<String>>> {
    let (form, call) = (tokenize(form).ok()?, tokenize(call).ok()?);
    let (mut values, mut real) = (Vec::new(), call.iter());
    for token in &form {
        let next = real.next()?;
        let Some(number) = token.parameter().filter(|number| (1..=form.len()).contains(number)) else {
            (token.text.eq_ignore_ascii_case(next.text)
                || token.name().is_some_and(|name| next.name() == Some(name)))
            .then_some(())?;
            continue;
        };
        values.resize(values.len().max(number), None);
        values[number - 1] = match next.kind {
            TokenKind::String => Some(next.string()?),
            TokenKind::Number => Some(next.text.to_owned()),
            _ if next.is("-") => Some(format!("-{}", real.next()?.text)),
            _ if next.is_any(&["true", "false"]) => Some(next.text[..1].to_ascii_lowercase()),
            _ => next.is("null").then_some(None)?,
        };
    }
    Some(values)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each parameter as its use and its column, or as its slot.
    fn slots(sql: &str) -> Vec<String> {
        let template = Template::new(sql).unwrap();
        let text = |slot: &Slot| match slot {
            Slot::Column { sampler, column, usage } => {
                format!("{usage:?} {}", template.samplers[*sampler].columns[*column])
            }
            other => format!("{other:?}"),
        };
        template.slots.iter().map(text).collect()
    }

    #[test]
    fn parameters_are_traced_to_their_columns() {
        assert_eq!(
            slots(
                "SELECT $1 FROM a WHERE lower(m) = lower($2::text) AND $3 < t AND k IN ($4) AND n = ANY($5) LIMIT $6"
            ),
            ["Shown", "Equal lower(m)", "Lower t", "Equal k", "List n", "Limit"]
        );
        assert_eq!(
            slots("SELECT 1 FROM a WHERE (d, id) < ($1, $2) AND s ILIKE $3 || $4 || $5 AND j ->> $6 = $7"),
            [
                "Upper d",
                "Upper id",
                "Word(\"%\")",
                "Word s",
                "Word(\"%\")",
                "Key(false) to_jsonb(j)",
                "Equal j ->> $6"
            ]
        );
        assert_eq!(
            slots("UPDATE a SET n = n + $1, s = $2 WHERE id = $3"),
            ["Shown", "Stored(\"s\") a.s", "Equal id"]
        );
        assert_eq!(slots("INSERT INTO a VALUES (DEFAULT, $1)"), ["Stored(\"#1\") afs_1"]);
    }

    #[test]
    fn what_the_grammar_needs_as_a_literal_becomes_one() {
        let sql = "SELECT extract($1 from t), $2 + $3 FROM a WHERE t > now() - interval $4 AND d < date $5";
        let template = Template::new(sql).unwrap();
        let values = ["year", "1", "-2", "1 day", "2024-01-01"].map(|value| Some(value.to_owned()));
        assert_eq!(
            template.render(&template.sql, &values).unwrap(),
            "SELECT extract('year' from t), 1 +  -2 FROM a WHERE t > now() - $4::interval AND d < $5::date"
        );
        assert!(matches!(template.slots[3], Slot::Column { usage: Use::Age, .. }));
    }

    #[test]
    fn a_sampler_keeps_the_joins_and_the_fixed_conditions() {
        let template =
            Template::new("SELECT 1 FROM a JOIN b ON b.a = a.id AND b.k = $1 WHERE a.live AND a.n > $2")
                .unwrap();
        assert_eq!(
            template.samplers[0].sources[0].1,
            "FROM a JOIN b ON b.a = a.id AND true WHERE a.live AND true"
        );
    }

    #[test]
    fn an_outer_join_is_sampled_by_itself() {
        let template =
            Template::new("SELECT 1 FROM a LEFT JOIN b ON b.a = a.id AND b.k = $1 WHERE a.n = $2").unwrap();
        let first = |sampler: &Sampler| sampler.sources[0].1.clone();
        assert_eq!(
            Vec::from_iter(template.samplers.iter().map(first)),
            ["FROM a LEFT JOIN b ON false WHERE true", "FROM b"]
        );
    }

    #[test]
    fn a_list_of_unknown_length_is_an_array() {
        let sql = "SELECT 1 FROM a WHERE k IN ($1 /*, ... */) AND m NOT IN ( $2 /*, ... */ ) AND n = ANY(ARRAY[$3 /*, ... */]) AND o IN ($4)";
        assert_eq!(
            Template::new(sql).unwrap().sql,
            "SELECT 1 FROM a WHERE k = ANY ($1) AND m <> ALL ($2) AND n = ANY($3) AND o IN ($4)"
        );
    }

    #[test]
    fn a_real_call_gives_its_values() {
        let form = "SELECT $4 FROM a WHERE b = $1 AND c > $2 AND d = $3";
        let values =
            values_in(form, "select NULL from a where b = 'it''s' and c > -2 and d = FALSE;").unwrap();
        assert_eq!(
            Vec::from_iter(values.iter().map(Option::as_deref)),
            [Some("it's"), Some("-2"), Some("f"), None]
        );
        assert_eq!(values_in("SELECT 1 WHERE a IN ($1)", "SELECT 1 WHERE a IN (1, 2)"), None);
    }
}
