//! Moving rows from one combination of conditions to another, until each is as common as at the source.
//!
//! Columns are drawn one by one. A rule counts the combinations that this gives, and changes as few rows as it takes.

use std::collections::BTreeMap;

use super::domain::{Draw, FEW_ROWS};
use super::order::{Order, hash, uniform};
use super::{Row, Table};
use crate::Conditions;

/// A combination is off where it is this many times too rare or too common, and by this many standard errors.
const OFF: (f64, f64) = (1.5, 3.0);

/// What decides a condition.
#[derive(Clone, Debug)]
pub(super) enum Test {
    Bins {
        column: usize,
        holds: Vec<bool>,
        of_null: bool,
    },
    Order {
        low: usize,
        high: usize,
        is_strict: bool,
    },
    /// With the marker it `holds` or not, and without it the opposite.
    Marked {
        column: usize,
        marker: usize,
        holds: bool,
    },
}

impl Test {
    fn holds(&self, table: &Table, row: &Row) -> bool {
        match self {
            Self::Bins { column, holds, of_null } => row.draws[*column]
                .ordinal()
                .map_or(*of_null, |ordinal| holds[table.domains[*column].bin(ordinal)]),
            Self::Order { low, high, is_strict } => {
                let [low, high] = [low, high].map(|at| table.domains[*at].place(row.draws[*at]));
                low.zip(high).is_some_and(|(low, high)| low < high || low == high && !is_strict)
            }
            Self::Marked { column, marker, holds } => {
                row.draws[*column] != Draw::Null && (row.marks >> marker & 1 == 1) == *holds
            }
        }
    }

    fn is_fixed(&self, table: &Table) -> bool {
        match self {
            Self::Bins { column, .. } => table.domains[*column].is_fixed,
            Self::Order { low, high, .. } => table.domains[*low].is_fixed && table.domains[*high].is_fixed,
            Self::Marked { .. } => false,
        }
    }

    /// How many times greater a share its rows have than at the source, in a table that was scaled down.
    fn boost(&self, table: &Table, share: f64) -> f64 {
        match self {
            Self::Bins { column, holds, of_null: false } => {
                let bins = || table.domains[*column].bins.iter().zip(holds).filter(|it| *it.1).map(|it| it.0);
                bins().map(|it| it.share).sum::<f64>() / bins().map(|it| it.real_share).sum::<f64>()
            }
            Self::Marked { holds: true, .. } => {
                (FEW_ROWS / (share * table.rows as f64)).min(1.0 / table.scale)
            }
            _ => 1.0,
        }
        .max(1.0)
    }
}

pub(super) struct Rule {
    tests: Vec<Test>,
    /// The tests that no row can be moved across.
    fixed: u32,
    /// The combinations that the source has, each with the share of the rows that it lacks. No row keeps another.
    wanted: Vec<(u32, f64)>,
    /// For each that is too common, the share of its rows that move.
    moving: BTreeMap<u32, f64>,
    /// The column of whose values one row at most has all tests hold, and the share of them that have one.
    once_per: Option<(usize, f64)>,
    order: Order,
    salt: u64,
}

impl Rule {
    /// `rows` are some of the table's, as the earlier rules leave them.
    pub fn new(
        set: &Conditions,
        tests: Vec<Option<Test>>,
        table: &Table,
        rows: &[Row],
        salt: u64,
    ) -> Option<Self> {
        let once_per = table.layout.once_per.get(&set.of).filter(|_| tests.iter().all(Option::is_some));
        let known = Vec::from_iter(
            tests
                .into_iter()
                .zip(&set.each)
                .enumerate()
                .filter_map(|(at, (test, it))| Some((at, test?, it.share)))
                .take(u32::BITS as usize - 1),
        );
        let mut shares: BTreeMap<u32, f64> = BTreeMap::new();
        for (name, share) in &set.together {
            let true_ones =
                known.iter().zip(0..).filter(|((at, ..), _)| name.as_bytes().get(*at) == Some(&b'1'));
            let boost =
                true_ones.clone().map(|((_, test, share), _)| test.boost(table, *share)).fold(1.0, f64::max);
            let least = if set.is_constraint { 0.0 } else { 1.0 / table.rows as f64 };
            *shares.entry(true_ones.map(|(_, bit)| 1 << bit).sum()).or_default() +=
                (share * boost).max(least);
        }
        let all: f64 = shares.values().sum();
        shares.values_mut().for_each(|share| *share /= all);
        let tests = Vec::from_iter(known.into_iter().map(|(_, test, _)| test));
        let once_per = once_per.map(|at| {
            let covered = shares.get(&((1 << tests.len()) - 1)).unwrap_or(&0.0) * table.rows as f64;
            (*at, covered / table.domains[*at].distinct.max(1) as f64)
        });
        let fixed = tests.iter().zip(0..).map(|(test, at)| u32::from(test.is_fixed(table)) << at).sum();
        let (wanted, moving, order) = (Vec::new(), BTreeMap::new(), Order::new(table.rows, 0.0, salt));
        let mut rule = Self { tests, fixed, wanted, moving, once_per, order, salt };

        let mut found: BTreeMap<u32, f64> = BTreeMap::new();
        rows.iter().for_each(|row| {
            *found.entry(rule.combination(table, row)).or_default() += 1.0 / rows.len() as f64
        });
        let of = |all: &BTreeMap<u32, f64>, bits: &u32| all.get(bits).copied().unwrap_or(0.0);
        // A marker is in no row until a rule puts it there, however few need it.
        let is_unmarked = |bits: &u32| {
            let mut tests = rule.tests.iter().zip(0..);
            of(&found, bits) == 0.0 && tests.any(|(test, at)| matches!(test, Test::Marked { holds, .. } if *holds == (bits >> at & 1 == 1)))
        };
        let is_off = |bits: &u32| {
            let (low, high) =
                (of(&found, bits).min(of(&shares, bits)), of(&found, bits).max(of(&shares, bits)));
            high > OFF.0 * low && high - low > OFF.1 * (high / rows.len() as f64).sqrt() || is_unmarked(bits)
        };
        let is_off = found.keys().chain(shares.keys()).any(is_off);
        rule.wanted =
            shares.iter().map(|(bits, share)| (*bits, (share - of(&found, bits)).max(0.0))).collect();
        if is_off && !set.is_constraint {
            let excess = |(bits, share): (&u32, &f64)| (*bits, 1.0 - of(&shares, bits) / share);
            rule.moving = found.iter().map(excess).filter(|(_, excess)| *excess > 0.0).collect();
        }
        // The one row that a key picks has to pass the other conditions as it did at the source.
        let has_strays = found.keys().any(|bits| !shares.contains_key(bits));
        let is_movable = fixed != (1 << rule.tests.len()) - 1;
        let is_needed = set.is_constraint || is_off || has_strays || fixed != 0;
        (is_needed && is_movable).then_some(rule)
    }

    fn combination(&self, table: &Table, row: &Row) -> u32 {
        self.tests.iter().zip(0..).map(|(test, at)| u32::from(test.holds(table, row)) << at).sum()
    }

    pub fn apply(&self, table: &Table, row: &mut Row) {
        let (own, all) = (self.combination(table, row), (1 << self.tests.len()) - 1);
        let is_covered = self.once_per.map(|(column, share)| {
            table.domains[column]
                .run(row.number)
                .is_none_or(|(value, nth, _)| nth == 0 && uniform(self.salt, value) < share)
        });
        let is_allowed =
            |bits: u32| (bits ^ own) & self.fixed == 0 && is_covered.is_none_or(|it| it == (bits == all));
        let choices = || self.wanted.iter().filter(|(bits, _)| is_allowed(*bits));
        // By rank and not by chance, so that a combination of one row gets just one.
        let moves = self
            .moving
            .get(&own)
            .is_some_and(|share| self.order.rank(row.number) as f64 + 0.5 < share * table.rows as f64);
        let is_stray = || !is_allowed(own) || self.wanted.binary_search_by_key(&own, |it| it.0).is_err();
        if !moves && !is_stray() {
            return;
        }
        let mut chance = uniform(self.salt, row.number) * choices().map(|it| it.1).sum::<f64>();
        let lacking = choices().find(|(_, lack)| {
            chance -= lack;
            chance < 0.0
        });
        let nearest = || {
            choices()
                .min_by_key(|(bits, _)| ((bits ^ own).count_ones(), bits.count_zeros()))
                .filter(|_| is_stray())
        };
        if let Some((bits, _)) = lacking.or_else(nearest) {
            self.force(table, row, *bits);
        }
    }

    fn force(&self, table: &Table, row: &mut Row, bits: u32) {
        let wants = |at: usize| bits >> at & 1 == 1;
        let (chance, place) = (hash(!self.salt, row.number), row.number as f64 / table.rows as f64);
        // Bins come first, since the others build on the values.
        for (at, test) in self.tests.iter().enumerate() {
            let Test::Bins { column, .. } = test else { continue };
            if test.holds(table, row) == wants(at) {
                continue;
            }
            let suits = |bin: Option<usize>| {
                self.tests.iter().enumerate().all(|(at, test)| match test {
                    Test::Bins { column: same, holds, of_null } if same == column => {
                        bin.map_or(*of_null, |bin| holds[bin]) == wants(at)
                    }
                    _ => true,
                })
            };
            let domain = &table.domains[*column];
            let bins = || {
                domain
                    .bins
                    .iter()
                    .enumerate()
                    .filter(|(at, bin)| !bin.ordinals.is_empty() && suits(Some(*at)))
                    .map(|it| it.1)
            };
            let mut left = uniform(chance, at as u64) * bins().map(|bin| bin.share_at(place)).sum::<f64>();
            let chosen = bins().find(|bin| {
                left -= bin.share_at(place);
                left <= 0.0
            });
            match chosen {
                Some(bin) => {
                    row.draws[*column] = Draw::Value(
                        bin.ordinals.start
                            + hash(chance, at as u64) % (bin.ordinals.end - bin.ordinals.start),
                    )
                }
                None if domain.has_nulls && suits(None) => row.draws[*column] = Draw::Null,
                None => {}
            }
        }
        for (at, test) in self.tests.iter().enumerate() {
            match *test {
                _ if test.holds(table, row) == wants(at) => {}
                Test::Marked { column, marker, holds } => {
                    row.marks = row.marks & !(1 << marker) | u128::from(holds == wants(at)) << marker;
                    if row.draws[column] == Draw::Null {
                        row.draws[column] = Draw::Value(chance % table.domains[column].distinct);
                    }
                }
                Test::Order { low, high, is_strict } => {
                    let (moved, other, sign) =
                        if table.domains[high].is_fixed { (low, high, -1) } else { (high, low, 1) };
                    let step = match (wants(at), is_strict) {
                        (true, true) => 1,
                        (false, false) => -1,
                        _ => 0,
                    };
                    let unit = table.domains[low]
                        .axis
                        .and_then(|axis| axis.of_time(crate::axis::SECOND))
                        .unwrap_or(1)
                        .max(1);
                    if let (Some(ordinal), Some(ticks)) =
                        (row.draws[moved].ordinal(), table.domains[other].ticks(row.draws[other]))
                    {
                        row.draws[moved] = Draw::Moved(ordinal, ticks.saturating_add(sign * step * unit));
                    }
                }
                Test::Bins { .. } => {}
            }
        }
    }
}
