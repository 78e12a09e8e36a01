//! What an application keeps the same from call to call, and a record does not show: a flag's value, a page's size,
//! how far back it looks, how long its lists are.

use std::collections::BTreeMap;

use afs_core::TypeCategory;
use afs_sql::parameters::{Slot, Use};
use jiff::SignedDuration;
use jiff::civil::DateTime;

use super::Form;
use super::pool::{Pool, SAMPLED_KEYS};
use super::values::{Attempt, Values, array};

const DAY: i64 = 24 * 60;
/// How far back an application looks, in minutes, the likeliest first.
const SPANS: [i64; 11] =
    [DAY, 7 * DAY, 30 * DAY, 60, 0, 6 * 60, 3 * DAY, 14 * DAY, 90 * DAY, 365 * DAY, 3650 * DAY];
const PAGE_SIZES: [f64; 9] = [20.0, 1.0, 10.0, 25.0, 30.0, 50.0, 100.0, 500.0, 5000.0];
const OFFSETS: [f64; 5] = [0.0, 20.0, 200.0, 2000.0, 20_000.0];
const LENGTHS: [usize; 14] = [5, 1, 2, 3, 10, 15, 20, 30, 50, 75, 100, 200, 400, SAMPLED_KEYS];
/// The shares of the rows that a range of numbers or text takes in.
const WIDTHS: [f64; 6] = [0.02, 0.0, 0.005, 0.08, 0.4, 1.0];
/// What any choice but a habit's first has to improve a fit by. More is asked of one that could explain any cost away,
/// and of one that goes against a call that was seen.
const PRICE: f64 = 0.03;
const STEEP_PRICE: f64 = 0.3;
/// What serves a search anywhere in a text serves one for its start too, so that is believed only where nothing else fits.
const PREFIX_PRICE: f64 = 1.0;
const FRAGMENTS: [Option<usize>; 5] = [None, Some(3), Some(4), Some(2), Some(6)];

/// One thing that an application might do.
#[derive(Clone, PartialEq)]
pub(super) enum Choice {
    /// It sends whatever a row has.
    Open,
    /// Each of these parameters has one value, or takes its values in turn.
    Values(Vec<(usize, Vec<String>)>),
    Width(f64),
    Length(usize),
    /// Whether a pattern is anchored at its start, and how many characters it has if not a whole word.
    Pattern(bool, Option<usize>),
}

impl Choice {
    fn of(values: impl IntoIterator<Item = (usize, String)>) -> Self {
        Self::Values(values.into_iter().map(|(position, value)| (position, vec![value])).collect())
    }

    pub fn is_one_value(&self) -> bool {
        match self {
            Self::Values(all) => all.iter().all(|(_, values)| values.len() == 1),
            other => *other != Self::Open,
        }
    }

    pub fn apply(&self, attempt: &mut Attempt) {
        match self {
            Self::Open => {}
            Self::Values(all) => {
                let number = attempt.number;
                attempt
                    .fixed
                    .extend(all.iter().map(|(at, values)| (*at, values[number % values.len()].clone())));
            }
            Self::Width(width) => attempt.width = Some(*width),
            Self::Length(length) => attempt.length = *length,
            Self::Pattern(is_prefix, length) => (attempt.is_prefix, attempt.fragment) = (*is_prefix, *length),
        }
    }
}

/// Choices of which an application has made one.
#[derive(Clone)]
pub(super) struct Habit {
    /// The likeliest first.
    pub choices: Vec<Choice>,
    price: f64,
    /// Whether choices that do the same work today may need different indexes.
    pub is_telling: bool,
    /// Whether they are the values of a state, the commonest first.
    pub is_state: bool,
}

impl Habit {
    fn new(choices: impl IntoIterator<Item = Choice>, is_telling: bool) -> Self {
        Self { choices: choices.into_iter().collect(), price: PRICE, is_telling, is_state: false }
    }

    /// What a choice has to improve a fit by.
    pub fn price_of(&self, at: usize) -> f64 {
        match self.choices[at] {
            _ if at == 0 => 0.0,
            Choice::Pattern(true, _) => PREFIX_PRICE,
            _ => self.price,
        }
    }

    /// Puts first what real calls were seen to do.
    fn heed(&mut self, seen: &[Values]) {
        let Some(Choice::Values(own)) = self.choices.iter().find(|it| matches!(it, Choice::Values(_))) else {
            return;
        };
        let values =
            |at: usize| seen.iter().map(|values| values.get(at)?.clone()).collect::<Option<Vec<_>>>();
        let heeded = own.iter().map(|(at, _)| Some((*at, values(*at).filter(|all| !all.is_empty())?)));
        if let Some(heeded) = heeded.collect() {
            self.choices.insert(0, Choice::Values(heeded));
            (self.price, self.is_telling) = (STEEP_PRICE, false);
        }
    }
}

/// In the order in which they are best settled. `rows` is what the mean call returns, and `now` the server's time.
pub(super) fn habits(
    form: &Form,
    pool: &Pool,
    rows: Option<f64>,
    now: Option<DateTime>,
    seen: &[Values],
) -> Vec<Habit> {
    let [mut limits, mut spans, mut others, mut states, mut offsets] = [const { Vec::new() }; 5];
    let numbers = |at: usize, numbers: &[f64]| {
        Vec::from_iter(numbers.iter().map(|it| Choice::of([(at, it.to_string())])))
    };
    // A whole number of rows in the mean call is most likely a full page each time.
    let whole = rows.filter(|rows| *rows >= 1.0 && rows.fract() == 0.0);
    let mut columns: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (at, slot) in form.template.slots.iter().enumerate() {
        match (slot, form.types[at].1) {
            (Slot::Limit, _) => {
                let sizes =
                    PAGE_SIZES.into_iter().filter(|size| Some(*size) > rows.filter(|rows| *rows > 1.0));
                let sizes =
                    whole.into_iter().chain(sizes).chain(rows.map(|rows| (2.0 * rows).ceil().max(1.0)));
                limits.push(Habit::new(numbers(at, &Vec::from_iter(sizes)), false));
            }
            (Slot::Offset, _) => {
                offsets.push(Habit { price: STEEP_PRICE, ..Habit::new(numbers(at, &OFFSETS), false) })
            }
            (Slot::Free, TypeCategory::Boolean) => columns.entry((at, usize::MAX, 0)).or_default().push(at),
            (Slot::Free, TypeCategory::Interval) => {
                spans.push(Habit::new(SPANS.map(|minutes| Choice::of([(at, interval(minutes))])), true));
            }
            (Slot::Column { sampler, column, usage }, _) => {
                let role = match usage {
                    Use::Equal | Use::List => 0,
                    Use::Other => 1,
                    Use::Stored(_) => 2,
                    Use::Lower | Use::Upper | Use::Age => 3,
                    _ => 4,
                };
                let group = pool.keys[at].map_or((*sampler, *column, role), |key| (key, usize::MAX, role));
                columns.entry(group).or_default().push(at);
            }
            _ => {}
        }
    }
    for positions in columns.values() {
        let (first, known) = (positions[0], pool.states(form, positions[0]));
        let choices = match form.usage(first) {
            Some(Use::Lower | Use::Upper | Use::Age) => {
                match now.and_then(|now| times(form, pool, positions, now)) {
                    Some(times) => {
                        spans.push(times);
                        continue;
                    }
                    None => WIDTHS.map(Choice::Width).to_vec(),
                }
            }
            Some(usage @ (Use::Pattern | Use::Word)) => {
                let anchors = [false].into_iter().chain((*usage == Use::Pattern).then_some(true));
                anchors
                    .flat_map(|is_prefix| FRAGMENTS.map(|length| Choice::Pattern(is_prefix, length)))
                    .collect()
            }
            None | Some(Use::Equal | Use::List | Use::Other | Use::Stored(_)) if known.len() > 1 => {
                states.push(Habit { is_state: true, ..state(form, pool, positions, &known) });
                continue;
            }
            _ if positions.iter().any(|at| form.usage(*at) == Some(&Use::List)) => rows
                .map(|rows| rows.round().max(1.0) as usize)
                .into_iter()
                .chain(LENGTHS)
                .map(Choice::Length)
                .collect(),
            _ => continue,
        };
        if others.iter().all(|known: &Habit| known.choices != choices) {
            others.push(Habit::new(choices, false));
        }
    }
    let mut all: Vec<_> = [limits, spans, others, states, offsets].into_iter().flatten().collect();
    all.iter_mut().for_each(|habit| habit.heed(seen));
    all
}

/// Each value of a state, or for a list each run of values that are about as common; and last, all of them in turn.
fn state(form: &Form, pool: &Pool, positions: &[usize], known: &[String]) -> Habit {
    let is_list = |at: &usize| form.usage(*at) == Some(&Use::List);
    // The items of one `IN` list differ, and the same key in several tables does not.
    let place = |at: usize| {
        positions
            .iter()
            .filter(|it| **it < at && form.template.slots[**it] == form.template.slots[at])
            .count()
    };
    let longest = positions.iter().map(|at| place(*at) + 1).max().unwrap_or(1).min(known.len());
    let lengths = if positions.iter().any(is_list) { 1..=known.len().min(3) } else { longest..=longest };
    let value = |at: usize, run: &[String]| {
        if is_list(&at) { array(run.to_vec()) } else { run[place(at) % run.len()].clone() }
    };
    let runs: Vec<_> = lengths.flat_map(|length| known.windows(length)).collect();
    let each = runs.iter().map(|run| Choice::of(positions.iter().map(|at| (*at, value(*at, run)))));
    let in_turn = positions.iter().map(|at| (*at, runs.iter().map(|run| value(*at, run)).collect()));
    let is_stored = matches!(form.usage(positions[0]), Some(Use::Stored(_)));
    let is_open = is_stored || pool.keys[positions[0]].is_some();
    Habit::new(
        is_open.then_some(Choice::Open).into_iter().chain(each).chain([Choice::Values(in_turn.collect())]),
        !is_open,
    )
}

/// Ranges of time that go back from now, and from the newest row where that is older. `None` for other ranges.
fn times(form: &Form, pool: &Pool, positions: &[usize], now: DateTime) -> Option<Habit> {
    use TypeCategory::{Date, Integer, Timestamp, TimestampTz};
    let has = |usage: Use| positions.iter().any(|at| form.usage(*at) == Some(&usage));
    let Slot::Column { sampler, column, .. } = form.template.slots[positions[0]] else { return None };
    let sampled = pool.rows[sampler].iter().filter_map(|row| row[column].as_ref());
    let known =
        pool.origins[positions[0]].and_then(|(_, column)| column.statistics.as_ref()?.histogram.last());
    let ages = sampled.chain(known).filter_map(|value| match moment(value) {
        Some(then) => Some(now.duration_since(then).as_mins()),
        None => Some(value.parse::<f64>().ok().filter(|_| has(Use::Age))? as i64 / 60),
    });
    let ends = [0].into_iter().chain(ages.min().filter(|minutes| *minutes > DAY));
    let mut spans = SPANS;
    // What is due, or comes before a cursor, is most often asked for as of now.
    spans.sort_by_key(|minutes| *minutes != 0 || has(Use::Lower) || has(Use::Age));
    let value = |at: usize, end: i64, span: i64| {
        let minutes = if form.usage(at) == Some(&Use::Upper) && has(Use::Lower) { end } else { end + span };
        let then = now.checked_sub(SignedDuration::from_mins(minutes)).ok()?;
        Some((
            at,
            match (form.usage(at)?, form.types[at].1) {
                (Use::Age, Integer) => (minutes / DAY).to_string(),
                (Use::Age, _) => interval(minutes),
                (_, Date) => then.date().to_string(),
                (_, Timestamp | TimestampTz) => then.strftime("%F %T").to_string(),
                _ => return None,
            },
        ))
    };
    let choice = |(end, span)| {
        positions.iter().map(|at| value(*at, end, span)).collect::<Option<Vec<_>>>().map(Choice::of)
    };
    let choices: Option<Vec<_>> = ends.flat_map(|end| spans.map(|span| (end, span))).map(choice).collect();
    Some(Habit::new(choices?, true))
}

fn interval(minutes: i64) -> String {
    if minutes % DAY == 0 { format!("{} days", minutes / DAY) } else { format!("{minutes} minutes") }
}

/// A date or a time as the server prints it, in the session's zone.
pub(super) fn moment(text: &str) -> Option<DateTime> {
    text.get(..19).unwrap_or(text).parse().ok()
}
