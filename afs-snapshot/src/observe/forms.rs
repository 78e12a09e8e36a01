//! What a column's values look like, by its type and a sample.

use std::collections::BTreeMap;

use afs_core::{Column, TypeCategory};
use serde_json::Value;

use super::cells::{NO_LITERALS, Tally, part};
use super::rounded;
use crate::literal::elements;
use crate::{Axis, Cell, ColumnShape, Field, Form, Letters, Values};

/// The elements, and the documents, that stand for all of a column's.
const MOST_PARTS: usize = 20_000;
const MOST_DOCUMENTS: usize = 3000;
/// Deeper JSON counts as text of its length.
const DEEPEST: usize = 4;
/// Fields beyond this many, or in a smaller share of the objects, count as one text unless their keys are known.
const FIELDS: (usize, f64) = (30, 0.05);
/// A longer key is a whole document that could not be read.
const LONGEST_KEY: usize = 3000;
/// Decimals that are kept of a number whose type allows any, and the digits that a tick has room for.
const DECIMALS: (usize, usize) = (6, 17);
const SECONDS_A_DAY: i64 = 86_400;

/// Values for the types that have no form of their own. `#` stands for the type's length less one.
const PATTERNS: &[(&str, &str)] = &[
    ("inet cidr", r"10(\.1\d\d){3}"),
    ("macaddr macaddr8", "[0-9a-f]{12}"),
    ("bit", "[01]{#}[01]"),
    ("money oid", r"[1-9]\d{3}"),
    ("point", r"\(\d\d\.\d{4},\d\d\.\d{4}\)"),
    ("box lseg path polygon line", r"\(\(1\d,1\d\),\(2\d,2\d\)\)"),
    ("circle", r"<\(\d\d,\d\d\),[1-9]>"),
    ("geometry geography", r"POINT\(\d\.\d{5} \d\.\d{5}\)"),
    ("vector halfvec", r"\[(0\.\d{3},){#}0\.\d{3}\]"),
    ("xml", "<a>[a-z]{12}</a>"),
    ("hstore", "[a-f]=>[a-z]{6}"),
    ("ltree", r"[a-d]\.[a-z]{2}\.[a-z]{5}"),
    ("tsquery \"char\"", "[a-z]"),
    ("int4multirange int8multirange nummultirange datemultirange tsmultirange tstzmultirange", r"\{\}"),
];

pub(super) fn is_ordered(category: TypeCategory) -> bool {
    use TypeCategory::*;
    matches!(category, Integer | Decimal | Float | Date | Time | Timestamp | TimestampTz | Interval)
}

/// The least, the quartiles, and one that few exceed.
fn lengths(all: impl Iterator<Item = usize>) -> [u32; 5] {
    let mut all = Vec::from_iter(all);
    all.sort_unstable();
    [0, 25, 50, 75, 98].map(|percent| all.get(all.len() * percent / 100).map_or(0, |length| *length as u32))
}

/// The numbers in a type's brackets.
fn modifiers(type_name: &str) -> Vec<u32> {
    type_name.split(['(', ',', ')']).filter_map(|part| part.parse().ok()).collect()
}

fn text(values: &[Option<&str>], limit: Option<u32>) -> Form {
    let all = || values.iter().flatten();
    // Text that is cast has to read as what it is cast to.
    let is_all = |is: fn(&str) -> bool| all().next().is_some() && all().all(|it| is(it));
    if is_all(|it| it.len() == 36 && it.split('-').map(str::len).eq([8, 4, 4, 4, 12])) {
        return Form::Uuid;
    } else if is_all(|it| it.len() >= 10 && Axis::Date.parse(it).is_some()) {
        let time = if is_all(|it| it.len() >= 19) { r"T1\d:[0-5]\d:[0-5]\d" } else { "" };
        return Form::Matching(format!(r"20[12]\d-0[1-9]-[12][0-8]{time}"));
    } else if is_all(|it| it.len() >= 4 && it.contains('.') && it.parse::<f64>().is_ok()) {
        return Form::Matching(r"[1-9]\.\d\d".to_owned());
    }
    let letters = if all().all(|it| it.bytes().all(|byte| byte.is_ascii_digit())) {
        Letters::Digits
    } else if 2 * all().filter(|it| it.contains(' ')).count() > all().count() {
        Letters::Words
    } else if all().any(|it| it.contains(char::is_lowercase)) {
        Letters::Lower
    } else {
        Letters::Upper
    };
    let letters = if all().all(|it| it.is_empty()) { Letters::Lower } else { letters };
    Form::Text { letters, lengths: lengths(all().map(|it| it.len()).filter(|length| *length > 0)), limit }
}

/// A number's axis, and how far from zero its ticks may go.
fn number(type_name: &str, values: &[Option<&str>]) -> (Axis, i64) {
    let parts = || values.iter().flatten().map(|value| value.split_once('.').unwrap_or((value, "")));
    let digits = parts().map(|(whole, _)| whole.len()).max().unwrap_or(1);
    let decimals = parts().map(|(_, decimals)| decimals.len()).max().unwrap_or(0);
    let decimals = decimals.min(DECIMALS.0).min(DECIMALS.1.saturating_sub(digits)) as u32;
    let limit = match (type_name, &modifiers(type_name)[..]) {
        ("smallint", _) => i16::MAX.into(),
        ("integer", _) => i32::MAX.into(),
        (_, [precision, scale]) => 10_i64.saturating_pow((precision + decimals).saturating_sub(*scale)) - 1,
        _ => i64::MAX,
    };
    (Axis::Number(decimals as u8), limit.max(1))
}

impl Tally<'_> {
    /// All of a column's shape but its names. `None` where no values of its type can be made up.
    pub fn column(&self, column: &Column, values: &[Option<&str>]) -> Option<ColumnShape> {
        let nulls = Vec::from_iter((0..values.len()).filter(|at| values[*at].is_none()));
        let (found, order) = match self.values(column.category, column.element, &column.base_type, values) {
            None if nulls.len() == values.len() => (Values::default(), 0.0),
            found => found?,
        };
        Some(ColumnShape {
            nulls: part(&nulls, values.len()),
            order,
            values: found,
            ..ColumnShape::default()
        })
    }

    fn values(
        &self,
        category: TypeCategory,
        element: Option<TypeCategory>,
        type_name: &str,
        values: &[Option<&str>],
    ) -> Option<(Values, f64)> {
        use TypeCategory as Type;
        let length = modifiers(type_name).first().copied();
        let form = match category {
            Type::Integer | Type::Decimal | Type::Float => {
                let (axis, limit) = number(type_name, values);
                return Some(self.ordered(axis, limit, values));
            }
            Type::Date => return Some(self.ordered(Axis::Date, i64::MAX, values)),
            Type::Timestamp | Type::TimestampTz => {
                return Some(self.ordered(Axis::Timestamp, i64::MAX, values));
            }
            Type::Time => return Some(self.ordered(Axis::Clock, SECONDS_A_DAY, values)),
            Type::Interval => return Some(self.ordered(Axis::Clock, i32::MAX.into(), values)),
            Type::Boolean | Type::Enum => Form::Listed,
            Type::Text => text(values, length),
            Type::TextSearch if type_name == "tsvector" => Form::Text {
                letters: Letters::Words,
                lengths: lengths(values.iter().flatten().map(|it| it.len() / 2)),
                limit: None,
            },
            Type::Uuid => Form::Uuid,
            Type::Bytes => Form::Bytes {
                lengths: lengths(values.iter().flatten().map(|it| (it.len() / 2).saturating_sub(1))),
            },
            Type::Range if !type_name.contains("multirange") => Form::Range(match element? {
                Type::Date => Axis::Date,
                Type::Timestamp | Type::TimestampTz => Axis::Timestamp,
                Type::Time | Type::Interval => Axis::Clock,
                _ => Axis::Number(0),
            }),
            Type::Json | Type::Jsonb => {
                let documents = values.iter().flatten().step_by(values.len() / MOST_DOCUMENTS + 1);
                // One that was too long to be read whole still has its length.
                let read = |text: &&str| {
                    serde_json::from_str(text).unwrap_or_else(|_| serde_json::json!({ *text: "" }))
                };
                let documents: Vec<Value> = documents.map(read).collect();
                Form::Json { value: self.json(&Vec::from_iter(&documents), self.rows, 0).into() }
            }
            Type::Array => {
                let arrays =
                    Vec::from_iter(values.iter().flatten().map(|it| elements(it).unwrap_or_default()));
                let parts =
                    Vec::from_iter(arrays.iter().flatten().take(MOST_PARTS).map(|it| Some(it.as_str())));
                let count =
                    self.rows * arrays.iter().map(Vec::len).sum::<usize>() as f64 / values.len() as f64;
                let (element, _) =
                    self.inner(count).values(element?, None, type_name.trim_end_matches("[]"), &parts)?;
                Form::Array { lengths: lengths(arrays.iter().map(Vec::len)), element: element.into() }
            }
            _ => {
                let name = type_name.split(['(', ' ']).next()?.rsplit('.').next()?;
                let (_, pattern) =
                    PATTERNS.iter().find(|(names, _)| names.split(' ').any(|it| it == name))?;
                let usual = || values.iter().flatten().next().map_or(1, |it| it.split(',').count() as u32);
                Form::Matching(
                    pattern.replace('#', &length.unwrap_or_else(usual).saturating_sub(1).to_string()),
                )
            }
        };
        Some(self.unordered(form, values))
    }

    /// For the parts of values. What a condition looks for is added to those later, in just the right share.
    fn inner(&self, rows: f64) -> Self {
        Self { known: None, literals: NO_LITERALS, distinct: None, rows, ..*self }
    }

    /// JSON of the commonest type among `values`, which stand for `count`.
    fn json(&self, values: &[&Value], count: f64, depth: usize) -> Values {
        let kinds = [
            Value::is_object,
            Value::is_array,
            Value::is_string,
            Value::is_number,
            Value::is_boolean,
            Value::is_null,
        ];
        let of_kind = |is: &fn(&Value) -> bool| Vec::from_iter(values.iter().copied().filter(|it| is(it)));
        let values = kinds.iter().map(of_kind).max_by_key(Vec::len).unwrap_or_default();
        let form = match values.first() {
            Some(Value::Object(_)) if depth < DEEPEST => {
                Form::Object { fields: self.fields(&values, count, depth) }
            }
            Some(Value::Array(_)) if depth < DEEPEST => {
                let arrays = || values.iter().filter_map(|it| it.as_array());
                let count = count * arrays().map(Vec::len).sum::<usize>() as f64 / values.len() as f64;
                let element =
                    self.json(&Vec::from_iter(arrays().flatten().take(MOST_PARTS)), count, depth + 1);
                Form::Array { lengths: lengths(arrays().map(Vec::len)), element: element.into() }
            }
            first => {
                let texts = Vec::from_iter(
                    values.iter().map(|it| it.as_str().map_or_else(|| it.to_string(), str::to_owned)),
                );
                let (texts, inner) =
                    (Vec::from_iter(texts.iter().map(|it| Some(it.as_str()))), self.inner(count));
                return match first {
                    Some(Value::Number(_)) => {
                        let (axis, limit) = number("", &texts);
                        inner.ordered(axis, limit, &texts).0
                    }
                    Some(Value::Bool(_) | Value::Null) => inner.unordered(Form::Listed, &texts).0,
                    _ => inner.unordered(text(&texts, None), &texts).0,
                };
            }
        };
        Values { form, cells: vec![Cell { rest: 1.0, distinct: rounded(count).round(), ..Cell::default() }] }
    }

    fn fields(&self, objects: &[&Value], count: f64, depth: usize) -> Vec<Field> {
        let mut by_key: BTreeMap<_, Vec<_>> = BTreeMap::new();
        let members = || objects.iter().filter_map(|it| it.as_object());
        members().flatten().for_each(|(key, value)| by_key.entry(key).or_default().push(value));
        let mut by_key = Vec::from_iter(by_key);
        by_key.sort_by_key(|(_, values)| std::cmp::Reverse(values.len()));
        let (mut fields, mut other_bytes) = (Vec::new(), 0);
        for (key, values) in by_key {
            let share = values.len() as f64 / objects.len() as f64;
            let (is_known, is_usual) = (
                self.known.is_some_and(|known| known.contains(key)),
                fields.len() < FIELDS.0 && share >= FIELDS.1 && key.len() < LONGEST_KEY,
            );
            if is_known || is_usual {
                let name = (is_known || self.keeps_values).then(|| key.clone());
                fields.push(Field {
                    name,
                    share: rounded(share),
                    values: self.json(&values, count * share, depth + 1),
                });
            } else {
                other_bytes += values.iter().map(|value| key.len() + value.to_string().len()).sum::<usize>();
            }
        }
        let form = Form::Text {
            letters: Letters::Words,
            lengths: [(other_bytes / objects.len()) as u32; 5],
            limit: None,
        };
        let cells = vec![Cell { rest: 1.0, distinct: rounded(count).round(), ..Cell::default() }];
        fields.extend((other_bytes >= objects.len()).then_some(Field {
            name: None,
            share: 1.0,
            values: Values { form, cells },
        }));
        fields
    }
}
