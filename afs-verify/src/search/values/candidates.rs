//! Texts that are worth trying in a column. The server decides which of them are values of its type.

use std::collections::HashSet;

use afs_core::{Column, TypeCategory};

use super::clues::Clues;
use super::{documents, edges, text, time};

/// The most values in a family, apart from its spares.
const MAX_VALUES: usize = 260;
/// How many of a family's constants get a run of values on each side.
const RUNS: usize = 3;

/// A family's values in order: its choices, its spares, then its extremes.
pub(super) struct List {
    pub texts: Vec<String>,
    pub first_spare: usize,
    pub first_extreme: usize,
    /// Whether it holds every constant with its neighbours.
    pub is_whole: bool,
}

/// A family's values, from the plainest to the most far-fetched.
#[derive(Default)]
pub(super) struct Candidates {
    plain: Vec<String>,
    /// The statements' constants.
    pub exact: Vec<String>,
    /// Their closest neighbours.
    pub near: Vec<String>,
    /// Awkward values of the type.
    awkward: Vec<String>,
    pub far: Vec<String>,
    /// Whether the statements apply different operations to it, which makes the next worth trying.
    has_operations: bool,
    pub edges: Vec<String>,
    pub extremes: Vec<String>,
    /// The literal parts of its patterns.
    pub words: Vec<String>,
    /// A document for each condition so far, from which those that satisfy several are built.
    pub documents: Vec<serde_json::Value>,
}

impl Candidates {
    /// Adds the values that any column of this type is tried with.
    pub fn add_ordinary(&mut self, column: &Column) {
        let mut values = ordinary(column, column.category);
        self.awkward.extend(values.split_off(values.len().min(3)));
        self.plain.extend(values);
    }

    /// Adds the values that break operations on this type.
    pub fn add_edges(&mut self, column: &Column, with_extremes: bool) {
        self.has_operations = true;
        self.edges.extend(edges::awkward(column.category));
        self.extremes.extend(edges::extremes(column).into_iter().filter(|_| with_extremes));
    }

    /// Adds the values that an expression's constants suggest.
    pub fn add(&mut self, column: &Column, clues: &Clues) {
        use TypeCategory as Type;
        match column.category {
            Type::Integer | Type::Decimal | Type::Float => self.add_numbers(column, clues),
            Type::Date | Type::Timestamp | Type::TimestampTz => {
                time::add_moments(self, column.category, clues)
            }
            Type::Time | Type::Interval => time::add_durations(self, column.category, clues),
            Type::Text | Type::TextSearch => text::add(self, clues),
            Type::Json | Type::Jsonb => documents::add(self, clues),
            Type::Array | Type::Range => {
                let mut element = column.clone();
                element.category = element_category(column);
                let mut elements = Self::default();
                elements.add(&element, clues);
                let whole = clues.constants.iter().filter(|constant| constant.starts_with(['{', '[', '(']));
                self.exact.extend(whole.cloned());
                elements.exact.retain(|element| !element.starts_with(['{', '[', '(']));
                let other = ordinary(column, element.category).into_iter().next().unwrap_or_default();
                self.near.extend(containers(column.category, &elements.exact, &other));
                self.far.extend(containers(column.category, &elements.near, &other));
            }
            Type::Boolean | Type::Enum => {}
            _ => self.exact.extend(clues.constants.iter().cloned()),
        }
    }

    fn add_numbers(&mut self, column: &Column, clues: &Clues) {
        let steps: &[f64] = match column.category {
            TypeCategory::Integer => &[1.0],
            // Sums of these are exact in binary, so the order of addition cannot matter.
            TypeCategory::Float => &[1.0, 0.25],
            _ => &[1.0, 0.01, 0.5, 0.001],
        };
        let print = |number: f64| ((number * 1e9).round() / 1e9 + 0.0).to_string();
        let mut numbers = Vec::new();
        for constant in &clues.constants {
            let Some(number) = constant.parse::<f64>().ok().filter(|number| number.is_finite()) else {
                continue;
            };
            numbers.push(number);
            self.exact.push(constant.clone());
            if let Ok(whole) = constant.parse::<i64>() {
                self.near.extend([i128::from(whole) - 1, i128::from(whole) + 1].map(|next| next.to_string()));
            } else {
                self.near.extend([number.floor(), number.ceil()].map(print));
            }
            self.near.extend(steps.iter().flat_map(|step| [number - step, number + step]).map(print));
            if column.category == TypeCategory::Decimal {
                // Its nearest neighbours: by the column's last decimal, or by one past the constant's own.
                let written = constant.split_once('.').map_or(0, |(_, fraction)| fraction.len() as i32);
                let step = 10_f64.powi(-decimals(&column.base_type).unwrap_or(written + 1).min(9));
                self.near.extend([number - step, number + step].map(print));
            }
            self.far.extend([-number, (number / 2.0).ceil(), number / 2.0, number * 2.0].map(print));
        }
        // Whole numbers in the ratio of a fraction.
        let fractions = numbers.iter().filter(|number| number.fract() != 0.0).take(4);
        self.edges.extend(fractions.flat_map(|ratio| [-ratio, -100.0 * ratio, 100.0 * ratio]).map(print));
        self.extremes
            .extend(clues.bounds.iter().flat_map(|bound| [*bound, bound + 1]).map(|end| end.to_string()));
        self.near.extend(clues.pieces().filter(|piece| piece.parse::<i64>().is_ok()));
        // The two parts of a number that was packed, as in `year * 100 + month = 202403`.
        for (whole, factor) in
            numbers.iter().take(4).flat_map(|a| numbers.iter().take(4).map(move |b| (*a, *b)))
        {
            let parts = [(whole / factor).floor(), whole % factor].into_iter();
            self.near
                .extend(parts.filter(|_| clues.multiplies && factor >= 10.0 && whole > factor).map(print));
        }
        // What solves `x + a = b`, `x * a = b` and `x / a = b`.
        for (a, b) in numbers.iter().take(4).flat_map(|a| numbers.iter().take(4).map(move |b| (*a, *b))) {
            let solutions = [b - a, b + a, b / a, b * a].into_iter().filter(|x| a != b && x.is_finite());
            self.far.extend(solutions.flat_map(|x| [x, x.floor() - 1.0, x.floor() + 1.0]).map(print));
        }
    }

    /// `run` is how many spares follow each of the first constants, on either side.
    pub fn into_list(mut self, category: TypeCategory, spares: usize, run: usize) -> List {
        let runs = self.exact.iter().take(RUNS).flat_map(|constant| {
            (2..2 + run as i64)
                .flat_map(move |step| [step, -step])
                .filter_map(move |step| moved(category, constant, step))
        });
        let spares = Vec::from_iter((0..spares).filter_map(|n| spare(category, n)).chain(runs));
        self.near.splice(0..0, text::mixed(&self.words));
        let mut seen = HashSet::new();
        let is_whole =
            HashSet::<&String>::from_iter(self.exact.iter().chain(&self.near)).len() < MAX_VALUES / 2;
        // A condition on several fields is tried on the first few of each, so the three sorts take turns.
        let mut sorts = [self.edges, self.near, self.awkward].map(Vec::into_iter);
        let next = match self.has_operations {
            true => Vec::from_iter((0..3 * MAX_VALUES).filter_map(|turn| sorts[turn % 3].next())),
            false => sorts.into_iter().skip(1).flatten().collect(),
        };
        let all = [self.plain, self.exact, next, self.far].into_iter().flatten();
        let mut texts: Vec<_> = all.filter(|text| seen.insert(text.clone())).take(MAX_VALUES).collect();
        let first_spare = texts.len();
        texts.extend(spares.into_iter().filter(|text| seen.insert(text.clone())));
        let first_extreme = texts.len();
        texts.extend(self.extremes.into_iter().filter(|text| seen.insert(text.clone())));
        List { texts, first_spare, first_extreme, is_whole }
    }
}

/// A value some steps from a constant, which is likely to pass the same tests as its neighbour on that side.
fn moved(category: TypeCategory, constant: &str, steps: i64) -> Option<String> {
    use TypeCategory as Type;
    match category {
        Type::Integer | Type::Decimal | Type::Float => {
            Some((constant.parse::<f64>().ok()?.floor() + steps as f64).to_string())
        }
        Type::Text => (steps > 0).then(|| format!("{constant}{steps}")),
        Type::Date | Type::Timestamp | Type::TimestampTz => time::moved(constant, steps),
        _ => None,
    }
}

/// A parameter's description has no element family, so its type's name has to tell.
fn element_category(column: &Column) -> TypeCategory {
    let named = |part: &str| column.base_type.contains(part);
    column.element.unwrap_or(match () {
        () if named("int") || named("numeric") => TypeCategory::Integer,
        () if named("uuid") => TypeCategory::Uuid,
        () if named("date") || named("timestamp") => TypeCategory::Date,
        () => TypeCategory::Text,
    })
}

fn ordinary(column: &Column, category: TypeCategory) -> Vec<String> {
    use TypeCategory as Type;
    let texts: &[&str] = match category {
        Type::Boolean => &["true", "false"],
        Type::Integer => &["1", "2", "3", "0", "-1", "4", "5", "7", "10", "-3", "100"],
        Type::Decimal => {
            &["1", "2", "3", "0", "0.5", "-1", "1.25", "2.5", "10", "0.05", "-2.5", "100", "0.005"]
        }
        Type::Float => &["1", "2", "3", "0", "0.5", "-1", "1.25", "2.5", "10", "-2.5", "100"],
        Type::Text | Type::TextSearch => &[
            "a", "b", "c", "A", "", "ab", "1", "a ", "B", "2", " a", "10", "a b", "é", "a_c", "abc", "01",
            "a,b", "%",
        ],
        Type::Date | Type::Timestamp | Type::TimestampTz => return time::ordinary(category),
        Type::Time => &["12:00:00", "00:00:00", "08:30:00", "23:59:59.5", "12:00:01"],
        Type::Interval => {
            &["1 day", "01:00:00", "00:00:00", "2 days", "-1 days", "1 mon", "36:00:00", "00:00:01"]
        }
        Type::Uuid => return (1..=6).map(uuid).collect(),
        Type::Json | Type::Jsonb => {
            &["{}", r#"{"a": 1}"#, r#"{"a": "b"}"#, "[]", "null", "[1]", r#"{"a": null}"#]
        }
        Type::Bytes => &["\\x01", "\\x02", "\\x03", "\\x", "\\x0100"],
        Type::Enum => return column.labels.clone(),
        Type::Array | Type::Range => {
            let mut elements = ordinary(column, element_category(column));
            elements.truncate(3);
            let mut values = containers(category, &elements, elements.last().map_or("", String::as_str));
            values
                .insert(values.len().min(2), if category == Type::Array { "{}" } else { "empty" }.to_owned());
            return values;
        }
        Type::Network => &[
            "10.0.0.1",
            "10.0.0.2",
            "192.168.1.1",
            "10.0.0.0/8",
            "::1",
            "08:00:2b:01:02:03",
            "08:00:2b:01:02:04",
        ],
        Type::Geometry => {
            &["(0,0)", "(1,1)", "(3,4)", "((0,0),(1,1))", "((0,0),(2,2))", "<(0,0),1>", "<(1,1),2>"]
        }
        _ => &[
            "1", "0", "2", "a", "b", "a.b", "a=>1", "<a/>", "<b/>", "{}", "(1,1)", "(2,2)", "(,)", "(,,)",
            "[1,2,3]", "0/1",
        ],
    };
    texts.iter().map(|text| (*text).to_owned()).collect()
}

/// Arrays or ranges made of these elements.
fn containers(category: TypeCategory, elements: &[String], other: &str) -> Vec<String> {
    let quote = afs_core::quote_element;
    let elements: Vec<_> = elements.iter().take(6).map(|text| quote(text)).collect();
    let other = quote(other);
    let each = |shape: &dyn Fn(&String) -> String| elements.iter().map(shape).collect::<Vec<_>>();
    let pairs = || elements.iter().zip(elements.iter().skip(1));
    if category == TypeCategory::Array {
        let shapes = [
            each(&|one| format!("{{{one}}}")),
            vec![format!("{{{}}}", elements.join(","))],
            each(&|one| format!("{{{other},{one}}}")),
            each(&|one| format!("{{{one},{one}}}")),
            each(&|one| format!("{{{one},NULL}}")),
        ];
        return shapes.concat();
    }
    let shapes = [
        pairs().map(|(low, high)| format!("[{low},{high})")).collect(),
        each(&|one| format!("[{one},{one}]")),
        each(&|one| format!("[{one},)")),
        each(&|one| format!("(,{one})")),
    ];
    shapes.concat()
}

fn uuid(n: usize) -> String {
    format!("00000000-0000-4000-8000-{n:012}")
}

fn spare(category: TypeCategory, n: usize) -> Option<String> {
    use TypeCategory as Type;
    match category {
        Type::Integer | Type::Decimal | Type::Float => Some((11 + n).to_string()),
        Type::Text => Some(format!("{}{}", char::from(b'd' + (n % 20) as u8), n / 20)),
        Type::Uuid => Some(uuid(11 + n)),
        Type::Date | Type::Timestamp | Type::TimestampTz => time::spare(n),
        _ => None,
    }
}

/// Spares the server the texts that are sure to fail.
pub(super) fn plausible(column: &Column, text: &str) -> bool {
    let within = |limit: f64| text.parse::<f64>().is_ok_and(|number| number.abs() < limit);
    match (column.category, column.base_type.as_str()) {
        (TypeCategory::Integer, "smallint") => text.parse::<i16>().is_ok(),
        (TypeCategory::Integer, "integer") => text.parse::<i32>().is_ok(),
        (TypeCategory::Integer, _) => text.parse::<i64>().is_ok(),
        (TypeCategory::Decimal, name) => whole_digits(name).is_none_or(|digits| within(10f64.powi(digits))),
        (TypeCategory::Uuid, _) => text.len() >= 32,
        _ => !text.contains('\0'),
    }
}

/// The digits after the point in a type such as `numeric(5,2)`.
pub(in crate::search) fn decimals(type_name: &str) -> Option<i32> {
    type_name.split([',', ')']).nth(1)?.trim().parse().ok()
}

/// The digits before it.
pub(super) fn whole_digits(type_name: &str) -> Option<i32> {
    Some(type_name.split(['(', ',']).nth(1)?.trim().parse::<i32>().ok()? - decimals(type_name)?)
}
