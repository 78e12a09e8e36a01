//! From sampled rows to one set of values.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

use afs_core::{Column, Rows, StatementKind, Table, TypeCategory};
use afs_sql::parameters::{Slot, Use};
use serde_json::Value;

use super::Form;
use super::pool::Pool;

pub(super) type Values = Vec<Option<String>>;

/// The share of the rows that a range takes in, from one attempt to the next.
const WIDTHS: [f64; 5] = [0.02, 0.08, 0.005, 0.0, 0.4];
const INTERVALS: [&str; 5] = ["7 days", "1 day", "30 days", "1 year", "20 years"];
const PAGE_ROWS: f64 = 20.0;
/// The length of a list that nothing tells, and of one that is meant to be long.
const LIST_LENGTHS: (usize, usize) = (5, 50);
/// Draws start this far apart among the even keys, so that their lists differ.
const STRIDE: usize = 101;
/// A key that is no commoner than others may be in a sample this often.
const BY_CHANCE: i32 = 2;
/// An `UPDATE` that sets this many columns saves a whole object, in which most values stay as they are.
const WHOLE_OBJECT: usize = 4;

/// Which row the values are taken from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pick {
    Any,
    Common,
    Rare,
    /// The last row but one, which has the least value where the sample holds its table's ends.
    Early,
    /// The last row, which then has the greatest.
    Late,
    /// Any row, with keys that are drawn evenly from the tables that they belong to.
    Even,
    /// None.
    Unmatched,
}

impl Pick {
    pub fn name(self) -> &'static str {
        match self {
            Self::Any | Self::Even => "typical",
            Self::Unmatched => "unmatched",
            Self::Common => "common",
            Self::Rare => "rare",
            Self::Early => "early",
            Self::Late => "late",
        }
    }
}

pub(super) struct Attempt {
    pub number: usize,
    pub pick: Pick,
    pub usual_rows: Option<f64>,
    /// Whether a pattern is anchored at its start.
    pub is_prefix: bool,
    /// How many characters a search is for, if not a whole word.
    pub fragment: Option<usize>,
    /// The share of the rows that a range takes in, where that is settled.
    pub width: Option<f64>,
    /// How many values an array holds.
    pub length: usize,
    /// The parameters whose values are settled.
    pub fixed: BTreeMap<usize, String>,
}

impl Attempt {
    pub fn new(number: usize, usual_rows: Option<f64>) -> Self {
        let pick = [Pick::Any, Pick::Common, Pick::Rare].get(number).copied().unwrap_or(Pick::Any);
        // Whether the application anchors its patterns is not known, so both forms are tried.
        Self { number, usual_rows, ..Self::picking(pick, number % 2 == 1) }
    }

    pub fn picking(pick: Pick, is_prefix: bool) -> Self {
        let length = if pick == Pick::Common { LIST_LENGTHS.1 } else { LIST_LENGTHS.0 };
        Self {
            number: 0,
            pick,
            usual_rows: None,
            is_prefix,
            fragment: None,
            width: None,
            length,
            fixed: BTreeMap::new(),
        }
    }
}

/// Values that have the right types.
pub(super) fn stand_ins(form: &Form, attempt: &Attempt) -> Values {
    let value = |(slot, (name, family)): (&Slot, &(String, TypeCategory))| match (slot, family) {
        (Slot::Word(word), _) => (*word).to_owned(),
        (Slot::Limit, _) => {
            attempt.usual_rows.map_or(PAGE_ROWS, |rows| rows.ceil().max(PAGE_ROWS)).to_string()
        }
        // Between numbers, `%` is a remainder.
        (Slot::Column { usage: Use::Word, .. }, TypeCategory::Integer | TypeCategory::Decimal) => {
            "10".to_owned()
        }
        (Slot::Offset, _) | (Slot::Column { .. }, TypeCategory::Integer) => "0".to_owned(),
        (Slot::Column { usage: Use::Key(is_path), .. }, _) => {
            if *is_path { "{key}" } else { "key" }.to_owned()
        }
        (_, TypeCategory::Interval) => INTERVALS[attempt.number % INTERVALS.len()].to_owned(),
        (_, TypeCategory::Date | TypeCategory::Timestamp | TypeCategory::TimestampTz) => "today".to_owned(),
        (_, TypeCategory::Time) => "12:00".to_owned(),
        (_, TypeCategory::Uuid) => uuid::Uuid::nil().to_string(),
        (_, TypeCategory::Json | TypeCategory::Jsonb | TypeCategory::Array) => "{}".to_owned(),
        (_, TypeCategory::Network) => "0.0.0.0".to_owned(),
        (_, TypeCategory::Range) => "(,)".to_owned(),
        _ if name == "regconfig" => "english".to_owned(),
        _ => "1".to_owned(),
    };
    let is_open = |(slot, (_, family)): &(&Slot, &(String, TypeCategory))| {
        *family == TypeCategory::Enum && !matches!(slot, Slot::Word(_))
    };
    form.template.slots.iter().zip(&form.types).map(|slot| (!is_open(&slot)).then(|| value(slot))).collect()
}

/// Values from the samples that there are so far, and stand-ins for the rest.
pub(super) fn draw(form: &Form, pool: &Pool, attempt: &Attempt) -> Values {
    let mut values = stand_ins(form, attempt);
    // A user's or a tenant's id is the same wherever a statement asks for it.
    let mut shared: HashMap<usize, String> = HashMap::new();
    // A document's key is part of the statement, and no value that could match nothing.
    let is_drawn =
        |at: usize| attempt.pick != Pick::Unmatched || matches!(form.uses_of(at)[..], [(.., Use::Key(_))]);
    for (at, rows) in pool.rows.iter().enumerate().filter(|(at, rows)| !rows.is_empty() && is_drawn(*at)) {
        let is_write = form.call.statement.kind.is_write();
        let mut draw = Draw { rows, attempt, anchor: 0, uses: form.uses_of(at), is_write };
        let known = draw.uses.iter().filter_map(|&(position, column, usage)| {
            let value = attempt.fixed.get(&position).or_else(|| shared.get(&pool.keys[position]?))?;
            matches!(usage, Use::Equal | Use::Other | Use::Stored(_)).then(|| (column, usage, value.clone()))
        });
        draw.anchor = draw.anchor(&Vec::from_iter(known), pool);
        let (mut repeats, mut first_columns) = (HashMap::new(), HashMap::new());
        for &(position, column, usage) in &draw.uses {
            let repeat = *repeats.entry((column, usage)).and_modify(|count| *count += 1).or_insert(0);
            let value = &mut values[position];
            *value = match usage {
                Use::Stored(name) => draw.stored(form, pool, name, (position, column), repeat),
                Use::Key(_) if form.template.numeric_keys.contains(&position) => {
                    draw.value(column, usage, repeat, TypeCategory::Decimal).or(value.take())
                }
                _ => draw.value(column, usage, repeat, form.types[position].1).or(value.take()),
            };
            let Some(key) = pool.keys[position] else { continue };
            if let Some(all) =
                pool.even.get(&key).filter(|_| attempt.pick == Pick::Even && *usage != Use::Other)
            {
                let mut even =
                    all.iter().cycle().skip(attempt.number * STRIDE + position).take(all.len()).cloned();
                *value =
                    if *usage == Use::List { Some(array(even.take(attempt.length))) } else { even.next() };
            }
            // Two columns of one row, such as a sender and a receiver, differ unless either will do.
            let is_same = match usage {
                Use::Equal => {
                    *first_columns.entry(key).or_insert(column) == column
                        || form.template.alternatives.contains(&position)
                }
                _ => *usage == Use::Other && !draw.has(column, &Use::Equal) && shared.contains_key(&key),
            };
            // The items of a list differ, and so do the arms of an `OR`. A join and a `WHERE` ask for the same.
            let slots = &form.template.slots;
            let first = slots.iter().position(|slot| *slot == slots[position]).unwrap_or(position);
            let is_item = repeat > 0
                && (position > 0 && slots[position - 1] == slots[position]
                    || form.template.alternatives.contains(&first));
            if let Some(value) = value.as_mut().filter(|_| is_same && !is_item) {
                value.clone_from(shared.entry(key).or_insert(value.clone()));
            }
        }
    }
    attempt.fixed.iter().for_each(|(position, value)| values[*position] = Some(value.clone()));
    values
}

struct Draw<'a> {
    rows: &'a Rows,
    attempt: &'a Attempt,
    /// The row that the statement is made to return.
    anchor: usize,
    /// Each parameter's position and column.
    uses: Vec<(usize, usize, &'a Use)>,
    is_write: bool,
}

impl Draw<'_> {
    fn has(&self, column: usize, usage: &Use) -> bool {
        self.uses.iter().any(|(_, found, how)| (*found, *how) == (column, usage))
    }

    fn anchor(&self, known: &[(usize, &Use, String)], pool: &Pool) -> usize {
        let rows = self.rows;
        let columns = 0..rows[0].len();
        let equal: Vec<_> =
            columns.clone().filter(|at| self.has(*at, &Use::Equal) || self.has(*at, &Use::List)).collect();
        let key = |row: usize| equal.iter().map(|at| &rows[row][*at]).collect::<Vec<_>>();
        let fit = |row: &usize| {
            let has_value = |(_, at, usage): &(_, usize, &Use)| {
                rows[*row][*at].is_some() || matches!(usage, Use::Stored(_))
            };
            let agrees = |(at, usage, value): &&(usize, &Use, String)| {
                (rows[*row][*at].as_ref() == Some(value)) == (**usage == Use::Equal)
            };
            (self.uses.iter().all(has_value), known.iter().filter(agrees).count())
        };
        let best = (0..rows.len()).map(|row| fit(&row)).max();
        let mut open: Vec<_> = (0..rows.len()).filter(|row| Some(fit(row)) == best).collect();
        let turn = self.attempt.number % open.len();
        open.rotate_left(turn);
        let mut counts = HashMap::new();
        open.iter().for_each(|row| *counts.entry(key(*row)).or_insert(0_i32) += 1);
        // How many of the row's keys the planner knows to be common.
        let listed = |row: &usize| {
            let is_listed = |(position, at, _): &&(usize, usize, &Use)| {
                let known = pool.origins[*position].and_then(|(_, column)| column.statistics.as_ref());
                equal.contains(at)
                    && known.is_some_and(|it| {
                        it.common.iter().any(|(value, _)| rows[*row][*at].as_ref() == Some(value))
                    })
            };
            self.uses.iter().filter(is_listed).count()
        };
        let (candidates, count) = (open.iter().copied(), |row: &usize| counts[&key(*row)]);
        let picked = match self.attempt.pick {
            Pick::Any | Pick::Even | Pick::Unmatched => open[0],
            Pick::Common => candidates
                .min_by_key(|row| Reverse((count(row).max(BY_CHANCE), listed(row), count(row))))
                .unwrap_or(0),
            Pick::Rare => candidates.min_by_key(count).unwrap_or(0),
            Pick::Early => return rows.len().saturating_sub(2),
            Pick::Late => return rows.len() - 1,
        };
        // A range with one end most often asks for the newest or the oldest rows.
        let is_lower = |at: &usize| self.has(*at, &Use::Lower);
        let is_upper = |at: &usize| self.has(*at, &Use::Upper) || self.has(*at, &Use::Age);
        let Some(at) = columns.clone().find(|at| is_lower(at) != is_upper(at)) else { return picked };
        let is_unique = counts.len() == open.len();
        let alike = open
            .iter()
            .copied()
            .filter(|row| is_unique && self.attempt.number == 0 || key(*row) == key(picked));
        let by_value = |a: &usize, b: &usize| order(rows[*a][at].as_deref(), rows[*b][at].as_deref());
        if is_lower(&at) { alike.max_by(by_value) } else { alike.min_by(by_value) }.unwrap_or(picked)
    }

    /// The anchor's value in a column, then each other value once.
    fn distinct(&self, column: usize) -> impl Iterator<Item = &String> {
        let rows = self.rows[self.anchor..].iter().chain(&self.rows[..self.anchor]);
        let mut seen = HashSet::new();
        rows.filter_map(move |row| row[column].as_ref()).filter(move |value| seen.insert(*value))
    }

    fn value(&self, column: usize, usage: &Use, repeat: usize, family: TypeCategory) -> Option<String> {
        let own = self.distinct(column).next()?;
        let nth = |n: usize| self.distinct(column).take(n + 1).last().cloned();
        let json = || serde_json::from_str::<Value>(own).ok();
        match usage {
            Use::Other => nth(repeat + 1),
            Use::List => Some(array(self.distinct(column).take(self.attempt.length).cloned())),
            Use::Lower | Use::Upper => self.bound(column, *usage == Use::Lower),
            Use::Age => {
                let seconds = self.bound(column, false)?.parse::<f64>().ok()?.max(0.0).ceil() + 60.0;
                Some(if family == TypeCategory::Integer {
                    (seconds / 86400.0).ceil().to_string()
                } else {
                    format!("{seconds} seconds")
                })
            }
            Use::Word if matches!(family, TypeCategory::Integer | TypeCategory::Decimal) => None,
            Use::Word => self.attempt.fragment.map(|length| start(own, length)).or_else(|| self.word(own)),
            Use::Pattern if self.attempt.is_prefix => Some(
                start(own, self.attempt.fragment.unwrap_or((own.chars().count() * 2 / 3).clamp(1, 12))) + "%",
            ),
            Use::Pattern => {
                Some(format!("%{}%", start(&self.word(own)?, self.attempt.fragment.unwrap_or(usize::MAX))))
            }
            Use::Element => json()?.as_array()?.get(repeat).map(text),
            Use::Part => match json()? {
                Value::Array(items) if family == TypeCategory::Array => {
                    Some(array(items.iter().take(1).map(text)))
                }
                Value::Array(items) => Some(Value::from_iter(items.into_iter().take(1)).to_string()),
                Value::Object(fields) => {
                    let key = self.key(column, 0, false)?;
                    Some(Value::from_iter(fields.into_iter().filter(|(name, _)| *name == key)).to_string())
                }
                // A path, a range or a network holds itself.
                Value::String(text)
                    if matches!(
                        family,
                        TypeCategory::Range | TypeCategory::Network | TypeCategory::Other
                    ) =>
                {
                    Some(text)
                }
                _ => None,
            },
            Use::Key(is_path) => {
                // It is written into the statement, and a key that few documents share may be a row's own value.
                let most = self.rows.iter().filter(|row| row[column].is_some()).count() / 2;
                self.key(column, most.max(1), family == TypeCategory::Decimal)
                    .map(|key| if *is_path { array([key]) } else { key })
            }
            _ => nth(repeat),
        }
    }

    /// A value some way past the anchor's. A write gets the narrowest range.
    fn bound(&self, column: usize, is_lower: bool) -> Option<String> {
        let mut sorted: Vec<_> = self.rows.iter().filter_map(|row| row[column].as_deref()).collect();
        sorted.sort_by(|a, b| order(Some(a), Some(b)));
        if !is_lower {
            sorted.reverse();
        }
        let own = self.distinct(column).next()?;
        let width = if self.is_write { 0.0 } else { WIDTHS[self.attempt.number % WIDTHS.len()] };
        let (width, at) =
            (self.attempt.width.unwrap_or(width), sorted.iter().position(|value| value == own)?);
        Some(sorted[at.saturating_sub(1 + (width * sorted.len() as f64) as usize)].to_owned())
    }

    /// The word of a text that the fewest rows share.
    fn word(&self, own: &str) -> Option<String> {
        let words = own.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).take(40);
        let rows_with =
            |word: &str| self.rows.iter().flatten().flatten().filter(|value| value.contains(word)).count();
        words
            .min_by_key(|word| (word.chars().count() < 3, rows_with(word), usize::MAX - word.len()))
            .map(str::to_owned)
    }

    /// The commonest key that over `least` documents have, and of those the short one that tells them apart best.
    fn key(&self, column: usize, least: usize, of_numbers: bool) -> Option<String> {
        /// A longer value is prose or a nested document, by which nobody picks or groups rows.
        const SHORT: usize = 200;
        let mut keys: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for document in self.rows.iter().filter_map(|row| serde_json::from_str(row[column].as_ref()?).ok()) {
            match document {
                Value::Object(fields) => fields
                    .into_iter()
                    .for_each(|(key, value)| keys.entry(key).or_default().push(value.to_string())),
                Value::Array(_) => keys.entry("0".to_owned()).or_default().push(String::new()),
                _ => {}
            }
        }
        let is_number = |value: &String| value == "null" || value.trim_matches('"').parse::<f64>().is_ok();
        keys.retain(|_, values| values.len() > least && (!of_numbers || values.iter().all(is_number)));
        let rank = |values: &Vec<String>| {
            (
                values.len(),
                values.iter().all(|value| value.len() < SHORT),
                values.iter().collect::<HashSet<_>>().len(),
            )
        };
        keys.into_iter().max_by_key(|(_, values)| rank(values)).map(|(key, _)| key)
    }

    /// An inserted row is like one that exists, and an update takes another row's value. Keys are made new.
    fn stored(
        &self,
        form: &Form,
        pool: &Pool,
        name: &str,
        (position, column): (usize, usize),
        repeat: usize,
    ) -> Option<String> {
        let row = |offset: usize| self.rows[(self.anchor + offset) % self.rows.len()][column].clone();
        let table = form.template.written.as_ref().and_then(|name| pool.catalog.table(name));
        let place = name.strip_prefix('#').and_then(|position| position.parse::<usize>().ok());
        let found = table.and_then(|table| {
            Some((table, place.map_or_else(|| table.column(name), |at| table.columns.get(at))?))
        });
        let Some((table, definition)) = found else { return row(repeat) };
        let holds = |index: &&afs_core::Index| {
            let names = |key: &afs_core::IndexKey| afs_sql::names_in(&key.expression).unwrap_or_default();
            index.keys.iter().any(|key| names(key).contains(&definition.name))
        };
        let is_unique = table.indexes.iter().filter(holds).any(|index| index.unique);
        if form.call.statement.kind == StatementKind::Update {
            let assigned = self.uses.iter().filter(|(.., usage)| matches!(usage, Use::Stored(_))).count();
            if assigned >= WHOLE_OBJECT && table.indexes.iter().any(|index| holds(&index)) {
                return row(0);
            }
            if !is_unique {
                let others = self.distinct(column).take(2).cloned().chain(pool.states(form, position));
                return others.into_iter().find(|value| Some(value) != row(0).as_ref()).or_else(|| row(0));
            }
        }
        let serial = self.attempt.number * 1000 + repeat;
        match is_unique {
            true => fresh(table, definition, &row(repeat)?, serial)
                .or_else(|| row(repeat + column * (self.attempt.number + 1))),
            false => row(repeat),
        }
    }
}

/// A value like `like` that no row has. A column that points at another table cannot have one.
fn fresh(table: &Table, column: &Column, like: &str, serial: usize) -> Option<String> {
    if table.foreign_keys.iter().any(|key| key.columns.contains(&column.name)) {
        return None;
    }
    let top = match column.base_type.as_str() {
        "smallint" => 32_000,
        _ => 2_000_000_000,
    };
    match column.category {
        TypeCategory::Integer => Some((top - serial).to_string()),
        TypeCategory::Uuid => Some(uuid::Uuid::from_u128(u128::MAX - serial as u128).to_string()),
        TypeCategory::Text => {
            let mark = format!("{serial:x}zq");
            Some(
                mark.chars().chain(like.chars().skip(mark.len())).take(like.chars().count().max(2)).collect(),
            )
        }
        TypeCategory::Timestamp | TypeCategory::TimestampTz => {
            Some(format!("{}.{:06}", like.get(..19)?, serial + 1))
        }
        _ => None,
    }
}

/// The start of a text, for a pattern.
fn start(text: &str, length: usize) -> String {
    String::from_iter(text.chars().take(length)).replace(['\\', '%'], "_")
}

/// Numbers by value, and the rest as text, which is also the order of dates and times.
fn order(a: Option<&str>, b: Option<&str>) -> std::cmp::Ordering {
    let number = |text: Option<&str>| text.and_then(|text| text.parse::<f64>().ok()).unwrap_or(f64::INFINITY);
    number(a).total_cmp(&number(b)).then(a.cmp(&b))
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

pub(crate) fn array(items: impl IntoIterator<Item = String>) -> String {
    format!("{{{}}}", Vec::from_iter(items.into_iter().map(|item| afs_core::quote_element(&item))).join(","))
}
