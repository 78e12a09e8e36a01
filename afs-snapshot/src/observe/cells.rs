//! Counting sampled values into cells.

use std::collections::{BTreeMap, BTreeSet};

use super::rounded;
use crate::axis::{DAY, HOUR};
use crate::literal::COMMONPLACE;
use crate::{Axis, Cell, Form, Part, Values};

/// About this many cells cover a column, beside those that literals cut.
const CELLS: usize = 16;
/// A cell of fewer values would give each of them away.
const FEWEST_VALUES: usize = 5;
/// As many common values as the planner keeps. Each is seen this often, and this many times as often as the mean.
const COMMON: (usize, usize, f64) = (100, 4, 3.0);
/// A column with no more values is a state, and each of them is common.
const STATES: usize = 24;
/// The values of a kept column that are kept.
const KEPT: usize = 200;
/// Rows lie in one part of a table if there are this many, and their quartiles are this far from even ones: a least
/// distance, and the factor of a Kolmogorov-Smirnov test.
const PLACED: (usize, f64, f64) = (10, 0.15, 1.7);
/// Cells end this long before and after the snapshot, since statements ask for what is recent or due.
const AGES: [i64; 7] = [0, HOUR, 6 * HOUR, DAY, 3 * DAY, 7 * DAY, 30 * DAY];

pub(super) const NO_LITERALS: &BTreeMap<String, bool> = &BTreeMap::new();

/// How one column's sample, or that of a part of its values, is counted.
#[derive(Clone, Copy)]
pub(super) struct Tally<'a> {
    /// The strings that may appear.
    pub known: Option<&'a BTreeSet<String>>,
    pub keeps_values: bool,
    /// What it is compared with, each with whether a statement looks for it.
    pub literals: &'a BTreeMap<String, bool>,
    /// What the sample stands for.
    pub rows: f64,
    /// By the planner's statistics.
    pub distinct: Option<f64>,
    pub now: i64,
}

/// Each value, in order, with the places in the sample that have it.
type Groups<T> = BTreeMap<T, Vec<usize>>;

fn groups<T: Ord>(values: impl Iterator<Item = Option<T>>) -> Groups<T> {
    let mut groups = Groups::new();
    values
        .enumerate()
        .filter_map(|(at, value)| Some((value?, at)))
        .for_each(|(value, at)| groups.entry(value).or_default().push(at));
    groups
}

/// The rows at these places, in order, of a sample of `sampled`.
pub(super) fn part(places: &[usize], sampled: usize) -> Part {
    let share = rounded(places.len() as f64 / sampled as f64);
    if places.len() < PLACED.0 || share > 0.5 {
        return Part::Spread(share);
    }
    let at =
        |quarter: usize| (places[(places.len() - 1) * quarter / 4] + quarter / 4) as f64 / sampled as f64;
    let distance = (0..5).map(|quarter| (at(quarter) - quarter as f64 / 4.0).abs()).fold(0.0, f64::max);
    match distance > PLACED.1.max(PLACED.2 / (places.len() as f64).sqrt()) {
        true => Part::Placed(share, [0, 1, 2, 3, 4].map(|quarter| (at(quarter) * 1e4).round() / 1e4)),
        false => Part::Spread(share),
    }
}

/// Spearman's correlation of values and places. Where one value has most rows, its own places say more.
fn order<T>(groups: &Groups<T>) -> f64 {
    let (mut pairs, count) = (Vec::new(), groups.values().map(Vec::len).sum::<usize>());
    for places in groups.values() {
        if 2 * places.len() > count {
            return 0.0;
        }
        let rank = pairs.len() as f64 + places.len() as f64 / 2.0;
        pairs.extend(places.iter().map(|at| (rank, *at as f64)));
    }
    let mean =
        |of: &dyn Fn(f64, f64) -> f64| pairs.iter().map(|(x, y)| of(*x, *y)).sum::<f64>() / count as f64;
    let (x0, y0) = (mean(&|x, _| x), mean(&|_, y| y));
    let spread = (mean(&|x, _| (x - x0).powi(2)) * mean(&|_, y| (y - y0).powi(2))).sqrt();
    if spread > 0.0 {
        (100.0 * mean(&|x, y| (x - x0) * (y - y0)) / spread).round() / 100.0 + 0.0
    } else {
        0.0
    }
}

/// What is known of all of a column's values, by which each cell is filled in.
struct Census {
    sampled: usize,
    is_state: bool,
    /// A value that is seen this often is listed as common, and one that is seen this often is frequent.
    common_from: usize,
    frequent_from: usize,
    /// The values that the sample missed: for each one that it saw once, and else for each row.
    missed: (f64, f64),
}

impl Census {
    fn literal(&self, value: String, places: Option<&Vec<usize>>) -> Cell {
        Cell {
            value: Some(value),
            common: vec![part(places.map_or(&[], |it| it), self.sampled)],
            ..Cell::default()
        }
    }

    fn cell(&self, members: &[&Vec<usize>]) -> Cell {
        let (mut common, rest): (Vec<&Vec<usize>>, Vec<_>) =
            members.iter().partition(|it| it.len() >= self.common_from);
        let (frequent, rest): (Vec<_>, Vec<_>) =
            rest.into_iter().partition(|it| it.len() >= self.frequent_from);
        common.sort_by_key(|places| std::cmp::Reverse(places.len()));
        let describe = |places: &&Vec<usize>| match part(places, self.sampled) {
            found if self.is_state => found,
            found => Part::Spread(found.share()),
        };
        let (rows, once) = (
            rest.iter().map(|it| it.len()).sum::<usize>() as f64,
            rest.iter().filter(|it| it.len() == 1).count(),
        );
        Cell {
            common: common.iter().map(describe).collect(),
            frequent: (
                rounded(frequent.iter().map(|it| it.len()).sum::<usize>() as f64 / self.sampled as f64),
                frequent.len() as f64,
            ),
            rest: rounded(rows / self.sampled as f64),
            distinct: rounded(rest.len() as f64 + self.missed.0 * once as f64 + self.missed.1 * rows).round(),
            ..Cell::default()
        }
    }
}

impl Tally<'_> {
    fn census<T>(&self, groups: &Groups<T>, sampled: usize) -> Census {
        let mut counts = Vec::from_iter(groups.values().map(Vec::len));
        counts.sort_unstable_by(|a, b| b.cmp(a));
        let (seen, present) = (counts.len() as f64, counts.iter().sum::<usize>() as f64);
        let once = counts.iter().filter(|count| **count == 1).count() as f64;
        let (growth, frequent_from) = (
            (self.rows / sampled as f64).max(1.0),
            ((COMMON.2 * present / seen.max(1.0)) as usize).max(COMMON.1),
        );
        // Haas and Stokes's estimator, which ANALYZE has too. Frequent values would make it far too low.
        let others = &counts[counts.partition_point(|count| *count >= frequent_from)..];
        let (all, rows) = (present * growth, others.iter().sum::<usize>() as f64);
        let estimate =
            others.len() as f64 * (rows / (rows - once + once / growth).max(f64::MIN_POSITIVE) - 1.0);
        let missed = estimate.max(self.distinct.unwrap_or(0.0).min(all) - seen).max(0.0);
        let is_state = counts.len() <= STATES && missed < seen;
        Census {
            sampled,
            is_state,
            common_from: if is_state {
                2
            } else {
                frequent_from.max(counts.get(COMMON.0).map_or(0, |count| count + 1))
            },
            frequent_from,
            missed: match all > present {
                true if once > 0.0 => (missed / once, 0.0),
                true => (0.0, missed / present),
                false => (0.0, 0.0),
            },
        }
    }

    fn kept<T: Ord + Copy>(&self, groups: &Groups<T>) -> BTreeSet<T> {
        let mut all = Vec::from_iter(groups.iter().filter(|_| self.keeps_values));
        all.sort_by_key(|(_, places)| std::cmp::Reverse(places.len()));
        all.into_iter().take(KEPT).map(|(value, _)| *value).collect()
    }

    /// The literals come first, and then one cell for all the rest. Returns the physical order too.
    pub fn unordered(&self, form: Form, values: &[Option<&str>]) -> (Values, f64) {
        let groups = groups(values.iter().copied());
        let (census, mut shown) = (self.census(&groups, values.len()), self.kept(&groups));
        shown.extend(
            groups.keys().filter(|value| {
                form == Form::Listed || self.known.is_some_and(|known| known.contains(**value))
            }),
        );
        if matches!(
            form,
            Form::Listed | Form::Text { .. } | Form::Uuid | Form::Bytes { .. } | Form::Matching(_)
        ) {
            shown.extend(
                self.literals
                    .keys()
                    .map(String::as_str)
                    .filter(|value| self.literals[*value] || groups.contains_key(value)),
            );
        }
        let mut cells =
            Vec::from_iter(shown.iter().map(|value| census.literal((*value).to_owned(), groups.get(value))));
        let rest = Vec::from_iter(
            groups.iter().filter(|(value, _)| !shown.contains(*value)).map(|(_, places)| places),
        );
        cells.extend((!rest.is_empty()).then(|| census.cell(&rest)));
        (Values { form, cells }, order(&groups))
    }

    /// Cells between round bounds, within `limit` of zero, and cut at each literal. Returns the physical order too.
    pub fn ordered(&self, axis: Axis, limit: i64, values: &[Option<&str>]) -> (Values, f64) {
        let ticks = groups(values.iter().map(|value| Some(axis.parse((*value)?)?.clamp(-limit, limit - 1))));
        let (census, mut points) = (self.census(&ticks, values.len()), self.kept(&ticks));
        points.extend(
            self.literals
                .keys()
                .filter_map(|literal| axis.parse(literal))
                .filter(|it| (-limit..limit).contains(it)),
        );
        // A stand-in of zero would be divided by, or break a check that the real values pass.
        let is_zero = |it: &i64| *it == 0 && matches!(axis, Axis::Number(_));
        let mut exact = BTreeSet::from_iter(points.iter().flat_map(|point| [*point, point + 1]));
        // A day or a month that is named may be meant whole.
        for day in points.iter().filter(|_| axis.day().is_some() && !self.keeps_values) {
            exact.extend(axis.day().map(|length| day + length));
            exact.extend(Some(axis.round(*day)).filter(|month| month.0 == *day).map(|month| month.1));
        }
        let ages = AGES
            .iter()
            .flat_map(|age| [self.now - age, self.now + age])
            .filter_map(|time| axis.of_time(time));
        let cuts = BTreeSet::from_iter(
            ages.chain([-limit, 0, 1, limit])
                .chain(exact.iter().copied())
                .filter(|it| (-limit..=limit).contains(it)),
        );

        let mut cells = Vec::new();
        for (start, end) in cuts.iter().zip(cuts.iter().skip(1)) {
            let is_exact = exact.contains(start) && exact.contains(end);
            let cell = |from: i64, to: i64, members: &[&Vec<usize>]| Cell {
                between: Some((axis.print(from), axis.print(to))),
                is_exact: is_exact && (from, to) == (*start, *end),
                ..census.cell(members)
            };
            let inside = Vec::from_iter(ticks.range(start..end));
            if is_zero(start) && !points.contains(start) {
                cells.extend(ticks.get(start).map(|places| census.literal("0".to_owned(), Some(places))));
            } else if points.contains(start) {
                cells.push(census.literal(axis.print(*start), ticks.get(start)));
            } else if inside.len() < FEWEST_VALUES && is_exact {
                cells.push(cell(*start, *end, &Vec::from_iter(inside.iter().map(|it| it.1))));
            } else {
                let (mut floor, mut first, mut rows) = (*start, 0, 0);
                for (at, (value, places)) in inside.iter().enumerate() {
                    rows += places.len();
                    let to = axis.round(**value).1.min(*end);
                    let is_full = rows * CELLS >= values.len()
                        && at + 1 - first >= FEWEST_VALUES
                        && inside.len() - at > FEWEST_VALUES;
                    if inside.get(at + 1).is_none_or(|next| is_full && *next.0 >= to) {
                        // Below the least value, even where that is round.
                        let from = axis.round(inside[first].0.saturating_sub(1)).0.max(floor);
                        cells.push(cell(from, to, &Vec::from_iter(inside[first..=at].iter().map(|it| it.1))));
                        (floor, first, rows) = (to, at + 1, 0);
                    }
                }
            }
        }
        // Infinity and its like are the type's own words.
        let others = groups(
            values
                .iter()
                .map(|value| value.filter(|it| COMMONPLACE.contains(it) && axis.parse(it).is_none())),
        );
        cells.extend(others.iter().map(|(value, places)| census.literal((*value).to_owned(), Some(places))));
        (Values { form: Form::Ordered(axis), cells }, order(&ticks))
    }
}
