//! All of a column's values in their order, and how many rows each has.
//!
//! A value is known by its ordinal. A row's rank falls into a bin, whose ranks are shared evenly among its values.

use std::ops::Range;

use super::marker::{Marker, mark};
use super::order::{Order, hash, scale, uniform};
use super::writer::Writer;
use crate::axis::SECOND;
use crate::{Axis, Cell, Form, Part, Values};

/// Tables and sets of values up to this size are never scaled down: they are lookups and states.
const SMALL: f64 = 1000.0;
/// What a literal picks keeps at least this many of its rows in a scaled table.
pub(super) const FEW_ROWS: f64 = 100.0;
/// Text is split into this many bins, so that a range of it can be told from the rest.
const TEXT_BINS: u64 = 16;
/// Whole numbers that fill more than this share of a cell are taken to follow each other, as ids do.
const DENSE: i64 = 4;
/// Whatever a file says, sums of this many do not overflow.
const MOST_VALUES: f64 = 1e12;
/// No part of a table is taken to be narrower.
const NARROWEST: f64 = 1e-4;

/// What is left of a number of rows or values at a scale.
pub(super) fn shrink(count: f64, scale: f64) -> f64 {
    count.min(SMALL).max(count * scale)
}

/// One row's value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Draw {
    Null,
    Value(u64),
    /// A value that was moved to stand in order with another.
    Moved(u64, i64),
}

impl Draw {
    pub fn ordinal(self) -> Option<u64> {
        match self {
            Self::Null => None,
            Self::Value(ordinal) | Self::Moved(ordinal, _) => Some(ordinal),
        }
    }
}

/// Where a cell's values come from.
#[derive(Clone, Default)]
pub(super) struct Source {
    pub literal: Option<String>,
    /// Its bounds, where it has them.
    pub ticks: Option<Range<i64>>,
    /// The ordinals of the column that it points at.
    pub parent: Option<Range<u64>>,
    pub ordinals: Range<u64>,
    step: i64,
}

/// Values that are equally common.
#[derive(Clone, Default)]
pub(super) struct Bin {
    pub source: usize,
    pub ordinals: Range<u64>,
    ranks: Range<u64>,
    pub share: f64,
    /// Its share at the source, which a scaled table may have raised.
    pub real_share: f64,
    places: Option<[f64; 5]>,
    /// A literal's few rows, none of which may go to a NULL or a placed value.
    is_rare: bool,
}

impl Bin {
    /// Its share of the rows at a place in the table, from 0 to 1. It is nowhere quite zero.
    pub fn share_at(&self, place: f64) -> f64 {
        self.share
            * self
                .places
                .map_or(1.0, |places| density(Part::Placed(self.share, places), place).max(NARROWEST))
    }
}

/// What a column has to be like, beyond its shape.
#[derive(Clone, Copy, Default)]
pub(super) struct Needs<'a> {
    pub rows: u64,
    pub scale: f64,
    pub nulls: Part,
    pub order: f64,
    pub salt: u64,
    pub is_unique: bool,
    /// A key depends on it, so that each row keeps what its rank gives it.
    pub is_fixed: bool,
    pub least_distinct: f64,
    /// The ticks up to which a unique column may run on past its last cell.
    pub ceiling: i64,
    /// The microseconds by which its times move on.
    pub shift: i64,
    /// The words that its stand-ins must not hold.
    pub avoided: &'a [String],
    /// The column that it points at, and whether it has to.
    pub parent: Option<(&'a Domain, bool)>,
}

pub(super) struct Domain {
    pub axis: Option<Axis>,
    pub sources: Vec<Source>,
    pub bins: Vec<Bin>,
    pub writer: Writer,
    /// What a constraint asks of every stand-in.
    pub markers: Vec<Marker>,
    pub distinct: u64,
    pub is_fixed: bool,
    pub has_nulls: bool,
    rows: u64,
    /// The ranks that have a value. The others are NULL, or their rows are left out.
    filled: u64,
    /// What takes rows away from their ranks: a bin, or NULL.
    placed: Vec<(Option<usize>, Part)>,
    order: Order,
    salt: u64,
}

/// Whole numbers in proportion to some weights, which add up to `total`.
fn apportion(weights: &[f64], total: u64) -> Vec<u64> {
    let (all, mut sum, mut given) = (weights.iter().sum::<f64>(), 0.0, 0);
    let next = |weight: &f64| {
        sum += weight;
        let before = std::mem::replace(
            &mut given,
            if all > 0.0 { (sum / all * total as f64).round() as u64 } else { 0 },
        );
        given.saturating_sub(before)
    };
    weights.iter().map(next).collect()
}

fn density(part: Part, place: f64) -> f64 {
    let Part::Placed(_, places) = part else { return 1.0 };
    let width = |pair: &[f64]| (pair[1] - pair[0]).max(NARROWEST);
    places
        .windows(2)
        .filter(|pair| (pair[1] - width(pair)..pair[1]).contains(&place))
        .map(|pair| 0.25 / width(pair))
        .sum()
}

/// Each cell's bounds, moved on by so many microseconds.
fn bounds(values: &Values, shift: i64) -> Vec<Option<Range<i64>>> {
    let Form::Ordered(axis) = values.form else { return vec![None; values.cells.len()] };
    let read = |cell: &Cell| match (&cell.value, &cell.between) {
        (Some(value), _) => axis.parse(value).map(|at| at..at.saturating_add(1)),
        (_, Some((from, to))) => Some(axis.parse(from)?..axis.parse(to)?),
        _ => None,
    };
    let mut all = Vec::from_iter(values.cells.iter().map(read));
    let shift = axis.of_time(shift).unwrap_or(0);
    all.iter_mut()
        .flatten()
        .for_each(|it| *it = it.start.saturating_add(shift)..it.end.saturating_add(shift));
    all
}

impl Domain {
    pub fn new(values: &Values, needs: Needs) -> Self {
        let Needs { rows, salt, is_fixed, .. } = needs;
        let all = values.distinct().max(1.0);
        let kept = if needs.is_unique { needs.scale } else { shrink(all, needs.scale) / all };
        let growth = kept.max(needs.least_distinct / all);
        let writer = Writer::new(
            &values.form,
            if needs.is_unique { rows } else { (all * growth + 1.0).min(MOST_VALUES) as u64 },
            needs,
        );
        let axis = if let Form::Ordered(axis) = values.form { Some(axis) } else { None };
        let mut domain = Self {
            axis,
            sources: Vec::new(),
            bins: Vec::new(),
            writer,
            markers: Vec::new(),
            distinct: 0,
            is_fixed,
            has_nulls: needs.nulls.share() > 0.0,
            rows,
            filled: 0,
            placed: Vec::new(),
            order: Order::new(rows, needs.order, salt),
            salt,
        };
        let (mut counts, mut room) = (Vec::new(), Vec::new());
        for (cell, ticks) in values.cells.iter().zip(bounds(values, needs.shift)) {
            let mut source = Source { literal: cell.value.clone(), ticks, ..Source::default() };
            source.parent = needs.parent.and_then(|(parent, must)| parent.like(&source, must));
            let mut left = match (&source.parent, &source.ticks) {
                _ if source.literal.is_some() => 1,
                (Some(ordinals), _) => ordinals.end - ordinals.start,
                (_, Some(ticks)) => ticks.end.saturating_sub(ticks.start).max(1) as u64,
                _ => domain.writer.capacity(),
            };
            // A key keeps its rows, so in a smaller table it has a greater share.
            let (share, most) = (cell.share() * rows as f64, FEW_ROWS.max(2.0 * rows as f64 / (all * kept)));
            let is_picked = (cell.value.is_some() || cell.is_exact) && share > 0.0;
            let boost = if is_picked { ((share / kept).min(most) / share).max(1.0) } else { 1.0 };
            let [distinct, frequent] = [cell.distinct, cell.frequent.1]
                .map(|it| (it * growth * boost).clamp(1.0, MOST_VALUES) as u64);
            let frequent = (cell.frequent.0 > 0.0).then_some((Part::Spread(cell.frequent.0), frequent));
            let slices = if matches!(values.form, Form::Text { .. }) && distinct >= 4 * TEXT_BINS {
                TEXT_BINS
            } else {
                1
            };
            let rest = (0..slices)
                .filter(|_| cell.rest > 0.0)
                .map(|at| (Part::Spread(cell.rest / slices as f64), (distinct + at) / slices));
            for (part, count) in cell.common.iter().map(|part| (*part, 1)).chain(frequent).chain(rest) {
                let (real_share, share) = (part.share(), part.share() * boost);
                match domain.bins.last_mut().filter(|_| left == 0) {
                    Some(last) => {
                        (last.share, last.real_share) = (last.share + share, last.real_share + real_share)
                    }
                    None => {
                        let places = if let (Part::Placed(_, places), false) = (part, is_fixed) {
                            Some(places)
                        } else {
                            None
                        };
                        let is_rare = is_picked && share * (rows as f64) < FEW_ROWS && places.is_none();
                        domain.bins.push(Bin {
                            source: domain.sources.len(),
                            share,
                            real_share,
                            places,
                            is_rare,
                            ..Bin::default()
                        });
                        counts.push(count.min(left));
                        left -= count.min(left);
                        room.push(0);
                    }
                }
            }
            room.last_mut()
                .filter(|_| domain.bins.last().is_some_and(|it| it.source == domain.sources.len()))
                .into_iter()
                .for_each(|it| *it = left);
            domain.sources.push(source);
        }
        let mut ranks = domain.ranks(needs.nulls);
        if needs.is_unique {
            let last = domain
                .bins
                .last()
                .map(|bin| &domain.sources[bin.source])
                .filter(|it| it.literal.is_none() && it.parent.is_none());
            if let Some((ticks, room)) = last.and_then(|it| it.ticks.as_ref()).zip(room.last_mut()) {
                *room += needs.ceiling.saturating_sub(ticks.end).max(0) as u64;
            }
            counts =
                domain.one_each(&ranks, counts.iter().zip(room).map(|(count, room)| count + room).collect());
            ranks.clone_from(&counts);
        }
        domain.lay_out(&ranks, &counts);
        domain
    }

    /// How many ranks each bin gets. Placed ones get none, and take their rows from the others.
    fn ranks(&mut self, nulls: Part) -> Vec<u64> {
        if let Some(largest) = self.bins.iter_mut().max_by(|a, b| a.share.total_cmp(&b.share)) {
            (largest.places, largest.is_rare) = (None, false);
        }
        let placed = self
            .bins
            .iter()
            .enumerate()
            .filter_map(|(at, bin)| Some((Some(at), Part::Placed(bin.share, bin.places?))));
        self.placed = placed.chain((self.has_nulls && !self.is_fixed).then_some((None, nulls))).collect();
        let rare =
            |bin: &Bin| if bin.is_rare { ((bin.share * self.rows as f64).round() as u64).max(1) } else { 0 };
        let all =
            if self.is_fixed { ((1.0 - nulls.share()) * self.rows as f64).round() as u64 } else { self.rows };
        let weights = Vec::from_iter(
            self.bins.iter().map(|bin| if bin.is_rare || bin.places.is_some() { 0.0 } else { bin.share }),
        );
        let others = apportion(&weights, all.saturating_sub(self.bins.iter().map(rare).sum()));
        self.bins.iter().zip(others).map(|(bin, ranks)| rare(bin) + ranks).collect()
    }

    /// One rank for each value. What a cell has no room for goes to the next that has, or else to an earlier one.
    fn one_each(&self, ranks: &[u64], room: Vec<u64>) -> Vec<u64> {
        let (mut counts, mut left, mut over) = (ranks.to_vec(), vec![0; self.sources.len()], 0);
        self.bins
            .iter()
            .zip(room)
            .for_each(|(bin, room)| left[bin.source] = room.saturating_add(left[bin.source]));
        for (count, bin) in counts.iter_mut().zip(&self.bins) {
            over += *count;
            *count = over.min(left[bin.source]).min(if bin.is_rare { *count } else { u64::MAX });
            (over, left[bin.source]) = (over - *count, left[bin.source] - *count);
        }
        for (count, bin) in counts.iter_mut().zip(&self.bins).rev() {
            let more = over.min(left[bin.source]);
            (*count, over, left[bin.source]) = (*count + more, over - more, left[bin.source] - more);
        }
        counts
    }

    fn lay_out(&mut self, ranks: &[u64], counts: &[u64]) {
        for ((bin, ranks), count) in self.bins.iter_mut().zip(ranks).zip(counts) {
            // Every value of a fixed column is in some row, so that others may point at it.
            let count = if *ranks > 0 || self.is_fixed { *count.min(ranks) } else { *count };
            (bin.ranks, bin.ordinals) =
                (self.filled..self.filled + ranks, self.distinct..self.distinct + count);
            let source = &mut self.sources[bin.source].ordinals;
            *source = if source.is_empty() { bin.ordinals.clone() } else { source.start..bin.ordinals.end };
            (self.filled, self.distinct) = (bin.ranks.end, bin.ordinals.end);
        }
        for source in &mut self.sources {
            let width = source.ticks.as_ref().map_or(1, |it| it.end.saturating_sub(it.start));
            let step = (width / (source.ordinals.end - source.ordinals.start).max(1) as i64).max(1);
            source.step = match self.axis {
                Some(Axis::Number(0)) if step <= DENSE => 1,
                Some(Axis::Timestamp) if step > SECOND => step / SECOND * SECOND,
                _ => step,
            };
            // Most columns have more values near zero than far from it.
            if let Some(ticks) = source
                .ticks
                .as_mut()
                .filter(|it| it.end <= 0 && !matches!(self.axis, Some(Axis::Date | Axis::Timestamp)))
            {
                ticks.start = ticks.start.max(
                    ticks
                        .end
                        .saturating_sub((source.ordinals.end - source.ordinals.start) as i64 * source.step),
                );
            }
        }
    }

    /// The ordinals that a cell of a column that points here stands for. With `must`, it gets the nearest.
    fn like(&self, cell: &Source, must: bool) -> Option<Range<u64>> {
        let present = || self.sources.iter().filter(|it| !it.ordinals.is_empty());
        let found = match (&cell.ticks, &cell.literal) {
            (Some(ticks), _) if self.axis.is_some() => self.below(ticks.start)..self.below(ticks.end),
            (_, Some(_)) => {
                present().find(|it| it.literal == cell.literal).map_or(0..0, |it| it.ordinals.clone())
            }
            _ => present().find(|it| it.literal.is_none()).map_or(0, |it| it.ordinals.start)..self.distinct,
        };
        let nearest = found.start.min(self.distinct.checked_sub(1)?);
        if found.is_empty() { must.then_some(nearest..nearest + 1) } else { Some(found) }
    }

    /// How many of its values are less.
    fn below(&self, ticks: i64) -> u64 {
        let count = |source: &Source| {
            let steps = (ticks.saturating_sub(source.ticks.as_ref()?.start).max(0) as u64)
                .div_ceil(source.step as u64);
            Some(steps.min(source.ordinals.end - source.ordinals.start))
        };
        self.sources.iter().filter_map(count).sum()
    }

    pub fn bin(&self, ordinal: u64) -> usize {
        self.bins.partition_point(|bin| bin.ordinals.end <= ordinal)
    }

    pub fn source(&self, ordinal: u64) -> &Source {
        &self.sources[self.bins[self.bin(ordinal)].source]
    }

    /// The ordinal of a rank, with which of that value's rows it is, and how many those are.
    fn at(&self, rank: u64) -> Option<(u64, u64, u64)> {
        let bin = self.bins.get(self.bins.partition_point(|bin| bin.ranks.end <= rank))?;
        let (ranks, count) = (bin.ranks.end - bin.ranks.start, bin.ordinals.end - bin.ordinals.start);
        let within = rank - bin.ranks.start;
        if count == ranks {
            return Some((bin.ordinals.start + within, 0, 1));
        }
        // The last value whose first rank is not beyond this one.
        let nth = ((u128::from(within + 1) * u128::from(count) - 1) / u128::from(ranks)) as u64;
        let first = scale(nth, ranks, count);
        Some((bin.ordinals.start + nth, within - first, scale(nth + 1, ranks, count) - first))
    }

    /// What a row of a fixed column gets: as for [`at`](Self::at).
    pub fn run(&self, row: u64) -> Option<(u64, u64, u64)> {
        self.at(self.order.rank(row))
    }

    /// The first row of a fixed column that has a value.
    pub fn row_of(&self, ordinal: u64) -> u64 {
        let Bin { ordinals, ranks, .. } = &self.bins[self.bin(ordinal)];
        self.order.row(
            ranks.start
                + scale(ordinal - ordinals.start, ranks.end - ranks.start, ordinals.end - ordinals.start),
        )
    }

    /// Where a value stands in order, which infinity does too.
    pub fn place(&self, draw: Draw) -> Option<i64> {
        let literal = || self.source(draw.ordinal()?).literal.as_ref();
        self.ticks(draw).or_else(|| literal().map(|it| if it.starts_with('-') { i64::MIN } else { i64::MAX }))
    }

    /// A second, where its values lie further apart, since a type may round finer ones away. Else one tick.
    pub fn least_step(&self, ordinal: u64) -> i64 {
        if self.axis == Some(Axis::Timestamp) && self.source(ordinal).step >= SECOND { SECOND } else { 1 }
    }

    /// The value that has this share of the rows below it.
    pub fn quantile(&self, share: f64) -> Option<u64> {
        self.at((share * self.filled as f64) as u64).map(|(ordinal, ..)| ordinal)
    }

    pub fn draw(&self, row: u64) -> Draw {
        let ranked = self.run(row).map(|(ordinal, ..)| ordinal);
        if !self.placed.is_empty() && !ranked.is_some_and(|ordinal| self.bins[self.bin(ordinal)].is_rare) {
            let (mut chance, place) = (uniform(self.salt, row), (row as f64 + 0.5) / self.rows as f64);
            for (bin, part) in &self.placed {
                chance -= part.share() * density(*part, place);
                if chance < 0.0 {
                    return bin.map_or(Draw::Null, |bin| Draw::Value(self.bins[bin].ordinals.start));
                }
            }
        }
        ranked.map_or(Draw::Null, Draw::Value)
    }

    pub fn ticks(&self, draw: Draw) -> Option<i64> {
        if let Draw::Moved(_, ticks) = draw {
            return Some(ticks);
        }
        let (ordinal, source) = draw.ordinal().map(|ordinal| (ordinal, self.source(ordinal)))?;
        Some(
            source
                .ticks
                .as_ref()?
                .start
                .saturating_add((ordinal - source.ordinals.start) as i64 * source.step),
        )
    }

    /// One of its own values. `in_json` is for a part of a document.
    pub fn write(&self, draw: Draw, in_json: bool, text: &mut String) {
        let Some(ordinal) = draw.ordinal() else { return };
        match (self.axis.zip(self.ticks(draw)), &self.source(ordinal).literal) {
            (Some((axis, ticks)), _) => axis.write(ticks, text),
            (_, Some(literal)) if in_json && self.writer.is_string() => {
                text.push_str(&serde_json::Value::from(&**literal).to_string())
            }
            (_, Some(literal)) => text.push_str(literal),
            _ => {
                let start = text.len();
                self.writer.write(ordinal, in_json, text);
                mark(self.markers.iter(), text, start, self.writer.room(), hash(self.salt, ordinal));
            }
        }
    }
}
