//! One condition on a table: how an index could answer it, and how many rows it keeps.

use afs_core::{ColumnStatistics, TypeCategory};
use afs_sql::printed::{Condition, Term, Test};

use super::{Access, Reading};

/// What is assumed where the statistics say nothing. They lean toward trying the index.
const UNKNOWN_EQUAL: f64 = 0.005;
const UNKNOWN_RANGE: f64 = 0.2;
const UNKNOWN_MATCH: f64 = 0.01;

/// How an index could answer a condition.
#[derive(Clone)]
pub(crate) enum Search {
    /// One value.
    Equal(Term),
    /// Several values, or NULL. Later keys are not in order across them.
    Among(Term),
    /// One end of a range over these terms; true for the lower end.
    Range(Vec<Term>, bool),
    /// Text that starts with something known.
    Prefix(Term),
    /// A method other than the B-tree, with its operator class.
    Special(Term, &'static str, Option<&'static str>),
    /// Alternatives that each need an index.
    Either(Vec<Vec<Filter>>),
    None,
}

#[derive(Clone)]
pub(crate) struct Filter {
    pub condition: Condition,
    pub search: Search,
    /// The share of the rows that it keeps.
    pub selectivity: f64,
    /// The literals that it compares with.
    pub values: Vec<String>,
}

impl Filter {
    pub(super) fn new(reading: &Reading, access: &Access, condition: Condition) -> Self {
        let statistics = |term: &Term| access.column(term)?.statistics.as_ref();
        let mut values = Vec::new();
        let (search, selectivity) = match &condition.test {
            Test::Null(term, is_null) if reading.is_own(access, term) => {
                let nulls = statistics(term).map_or(UNKNOWN_RANGE, |known| known.null_fraction);
                if *is_null { (Search::Among(term.clone()), nulls) } else { (Search::None, 1.0 - nulls) }
            }
            Test::Flag(term, value) if reading.is_own(access, term) => {
                let share =
                    statistics(term).map(|known| share_equal(known, Some(if *value { "t" } else { "f" })));
                (Search::Equal(term.clone()), share.unwrap_or(UNKNOWN_RANGE))
            }
            Test::Or(arms) => {
                let arm = |arm: &Vec<Condition>| {
                    arm.iter().map(|part| Self::new(reading, access, part.clone())).collect()
                };
                let arms: Vec<Vec<_>> = arms.iter().map(arm).collect();
                let kept =
                    arms.iter().map(|arm| arm.iter().map(|part| part.selectivity).product::<f64>()).sum();
                (Search::Either(arms), kept)
            }
            Test::Compare { left, operator, any, right } => {
                let faces = |own: &[Term], given: &[Term]| {
                    own.iter().all(|term| reading.is_own(access, term))
                        && given.iter().all(|term| reading.is_given(access, term))
                };
                let sides = if faces(left, right) {
                    Some((left, operator.as_str(), right))
                } else {
                    (faces(right, left) && !any).then(|| (right, mirrored(operator), left))
                };
                match sides
                    .and_then(|(own, operator, given)| Some((own, own.first()?, operator, given.first()?)))
                {
                    Some((own, term, operator, given)) => {
                        let is_list = *any || operator.ends_with("ALL");
                        values =
                            given.literal.as_deref().map(|text| literals(text, is_list)).unwrap_or_default();
                        let compared = Comparison { access, own, term, given, values: &values, any: *any };
                        compared.classify(operator)
                    }
                    None => (Search::None, 1.0),
                }
            }
            Test::Other => match starts_with(&condition.whole, access) {
                Some(term) if reading.is_own(access, &condition.whole) => {
                    (Search::Prefix(term), UNKNOWN_MATCH)
                }
                _ => (Search::None, 1.0),
            },
            _ => (Search::None, 1.0),
        };
        Self {
            condition,
            search,
            selectivity: selectivity.clamp(1.0 / access.table_rows.max(1.0), 1.0),
            values,
        }
    }

    /// The term that an index would hold first.
    pub fn term(&self) -> Option<&Term> {
        match &self.search {
            Search::Equal(term) | Search::Among(term) | Search::Prefix(term) | Search::Special(term, ..) => {
                Some(term)
            }
            Search::Range(terms, _) => terms.first(),
            Search::Either(_) | Search::None => None,
        }
    }
}

/// The column in `starts_with(column, 'literal')`.
fn starts_with(call: &Term, access: &Access) -> Option<Term> {
    let (subject, _) = call.sql.strip_prefix("starts_with(")?.split_once(", '")?;
    Some(afs_sql::printed::term(subject)).filter(|term| access.column(term).is_some())
}

fn mirrored(operator: &str) -> &str {
    const PAIRS: [(&str, &str); 5] = [("<", ">"), ("<=", ">="), ("<@", "@>"), ("<<", ">>"), ("<<=", ">>=")];
    let swapped =
        PAIRS.iter().find_map(|&(a, b)| (operator == a).then_some(b).or((operator == b).then_some(a)));
    swapped.unwrap_or(if ["=", "<>", "&&", "@@", "%", "<%"].contains(&operator) { operator } else { "" })
}

/// The values of a literal. An array's are only counted and looked up, so its quoting is read loosely.
fn literals(text: &str, is_list: bool) -> Vec<String> {
    match text.strip_prefix('{').and_then(|text| text.strip_suffix('}')).filter(|_| is_list) {
        Some(list) => list.split(',').map(|value| value.trim_matches('"').to_owned()).collect(),
        None => vec![text.to_owned()],
    }
}

struct Comparison<'c> {
    access: &'c Access<'c>,
    own: &'c [Term],
    term: &'c Term,
    given: &'c Term,
    values: &'c [String],
    any: bool,
}

impl Comparison<'_> {
    fn classify(&self, operator: &str) -> (Search, f64) {
        let term = self.term.clone();
        let column = self.access.column(self.term);
        let statistics = column.and_then(|column| column.statistics.as_ref());
        let one = |value: Option<&str>| statistics.map_or(UNKNOWN_EQUAL, |known| share_equal(known, value));
        let listed = match self.values {
            [] => one(None) * if self.any { 5.0 } else { 1.0 },
            values => values.iter().map(|value| one(Some(value))).sum(),
        };
        let value = self.values.first().map(String::as_str);
        let special = |method, class| (Search::Special(self.term.clone(), method, class), UNKNOWN_MATCH);
        match (operator, self.family()) {
            ("=", _) if self.any && self.values.len() != 1 => (Search::Among(term), listed),
            ("=", _) => (Search::Equal(term), listed),
            ("<>" | "<> ALL", _) => {
                (Search::None, 1.0 - listed - statistics.map_or(0.0, |known| known.null_fraction))
            }
            ("<" | "<=" | ">" | ">=", _) => {
                let is_lower = operator.starts_with('>');
                let kept = statistics.zip(value).and_then(|(known, value)| beyond(known, value, is_lower));
                (Search::Range(self.own.to_vec(), is_lower), kept.unwrap_or(UNKNOWN_RANGE))
            }
            ("~~" | "~" | "^@", _)
                if !self.any && value.is_some_and(|pattern| has_prefix(operator, pattern)) =>
            {
                (Search::Prefix(term), UNKNOWN_MATCH)
            }
            ("~~" | "~~*" | "~" | "~*" | "%" | "<%" | "%>", TypeCategory::Text) => {
                special("gin", Some("gin_trgm_ops"))
            }
            ("@>" | "@?" | "@@", TypeCategory::Jsonb) => special("gin", Some("jsonb_path_ops")),
            ("?" | "?|" | "?&", _) | ("@>" | "<@" | "&&", TypeCategory::Array) => special("gin", None),
            ("@@", TypeCategory::TextSearch) => special("gin", None),
            ("<<" | "<<=" | ">>" | ">>=" | "&&", TypeCategory::Network) => special("gist", Some("inet_ops")),
            ("@>" | "<@" | "&&" | "<<" | ">>" | "-|-" | "~=" | "~", _) => special("gist", None),
            _ => (Search::None, 1.0),
        }
    }

    /// The family of the indexed side. An expression's is told by what it is compared with.
    fn family(&self) -> TypeCategory {
        let column = self.access.column(self.term).map(|column| column.category);
        let called = |name: &str| {
            [self.term, self.given].iter().any(|term| term.words.iter().any(|word| word.contains(name)))
        };
        let cast = self.given.cast.as_deref().or(self.term.cast.as_deref()).unwrap_or_default();
        match (column, cast) {
            (Some(family), _) if family != TypeCategory::Other => family,
            (_, "jsonb" | "jsonpath") => TypeCategory::Jsonb,
            _ if cast == "tsquery" || called("tsquery") || called("tsvector") => TypeCategory::TextSearch,
            _ if cast.ends_with("[]") && !self.any => TypeCategory::Array,
            (None, _) if !called("range") && !called("point") && ["text", "text[]", ""].contains(&cast) => {
                TypeCategory::Text
            }
            _ => TypeCategory::Other,
        }
    }
}

fn has_prefix(operator: &str, pattern: &str) -> bool {
    match operator {
        "~~" => !pattern.is_empty() && !pattern.starts_with(['%', '_']),
        "~" => {
            let start = pattern.strip_prefix("^(?:").or_else(|| pattern.strip_prefix('^'));
            start.is_some_and(|start| start.starts_with(char::is_alphanumeric)) && !pattern.contains('|')
        }
        _ => true,
    }
}

/// The share of rows that equal a value, or that equal a typical one.
pub(crate) fn share_equal(known: &ColumnStatistics, value: Option<&str>) -> f64 {
    let distinct = known.distinct.unwrap_or(1.0 / UNKNOWN_EQUAL).max(1.0);
    let Some(value) = value else { return (1.0 - known.null_fraction) / distinct };
    let is_value =
        |common: &str| common == value || matches!((common, value), ("true", "t") | ("false", "f"));
    let rest = 1.0 - known.null_fraction - known.common.iter().map(|(_, share)| share).sum::<f64>();
    let common = known.common.iter().find(|(common, _)| is_value(common));
    common.map_or(rest / (distinct - known.common.len() as f64).max(1.0), |(_, share)| *share)
}

/// The share of rows above or below a value. Dates and times print so that they sort as text.
fn beyond(known: &ColumnStatistics, value: &str, above: bool) -> Option<f64> {
    let is_beyond = |other: &str| match (other.parse::<f64>(), value.parse::<f64>()) {
        (Ok(other), Ok(value)) => (other >= value) == above,
        _ => (other >= value) == above,
    };
    let common = |counts: &dyn Fn(&str) -> bool| {
        known.common.iter().filter(|(other, _)| counts(other)).map(|(_, share)| share).sum::<f64>()
    };
    let rest = 1.0 - known.null_fraction - common(&|_| true);
    let bounds = known.histogram.iter().filter(|bound| is_beyond(bound)).count() as f64;
    let has_values = !known.histogram.is_empty() || !known.common.is_empty();
    has_values.then(|| common(&is_beyond) + rest * (bounds + 0.5) / (known.histogram.len() as f64 + 1.0))
}
