//! The order in which to build candidates: by what each adds to those before it, for the time that it takes.
//!
//! Ranked each on its own, the near copies of one good index would all go before another statement's first.

use std::collections::BTreeMap;

use afs_core::{Index, Table, TableName, TypeCategory};

use super::need::Need;
use crate::index::{Part, keys};

/// More are not built in one round.
const MOST: usize = 400;
/// An index that takes this share of the storage budget promises half as much, since it displaces others.
const FAIR_SHARE: f64 = 0.25;
/// What is left of an index's relief where another gives as much: the planner may take only this one.
const SECOND_CHANCE: f64 = 0.1;
/// Sizing an index and showing it to statements takes as long as building it on this many rows.
const OVERHEAD_ROWS: f64 = 40_000.0;
/// Sorting by text takes this many times longer.
const TEXT_SORT: f64 = 3.0;

pub(super) struct Offer<'a> {
    /// The statement that it is likeliest to serve.
    pub statement: usize,
    pub table: &'a Table,
    pub part: Part,
    /// Its worth to the statements for which it was designed.
    pub designed: f64,
}

/// What indexes that serve the same statements have in common.
type Start = (TableName, String, String, bool);

pub(super) struct Ranking<'a> {
    needs: &'a [Need<'a>],
    budget: f64,
    /// For each need, the size and the relief of each index so far that serves it.
    served: Vec<Vec<(f64, f64)>>,
    starts: BTreeMap<Start, f64>,
}

/// An offer with what does not change as others are picked.
struct Entry<'a> {
    offer: Offer<'a>,
    bytes: f64,
    reliefs: Vec<(usize, f64)>,
}

fn start(index: &Index) -> Start {
    let first = index.keys.first().map(|key| key.expression.clone()).unwrap_or_default();
    (index.table.clone(), index.method.clone(), first, index.predicate.is_some())
}

fn bytes(index: &Index, table: &Table, share_of_rows: f64) -> f64 {
    keys::estimated_bytes(index, table, table.rows.unwrap_or(0.0) * share_of_rows) as f64
}

impl<'a> Ranking<'a> {
    pub fn new(needs: &'a [Need<'a>], budget: Option<u64>) -> Self {
        let budget = budget.map_or(f64::INFINITY, |bytes| bytes.max(1) as f64);
        Self { needs, budget, served: vec![Vec::new(); needs.len()], starts: BTreeMap::new() }
    }

    pub fn count_as_built(&mut self, index: &Index) {
        for (at, relief) in self.reliefs(index) {
            self.served[at].push((bytes(index, self.needs[at].table, 1.0), relief));
        }
        *self.starts.entry(start(index)).or_default() += 1.0;
    }

    /// The offers that could fit the budget, each with its promise.
    pub fn order(mut self, offers: Vec<Offer<'a>>) -> Vec<(Offer<'a>, f64)> {
        let entry = |offer: Offer<'a>| {
            let Part { index, rows, .. } = &offer.part;
            Entry { bytes: bytes(index, offer.table, *rows), reliefs: self.reliefs(index), offer }
        };
        // An estimate leaves out that equal keys are stored once.
        let fitting = offers.into_iter().map(entry).filter(|entry| entry.bytes <= 2.0 * self.budget);
        let mut waiting: Vec<_> = fitting.map(|entry| (self.promise(&entry), entry)).collect();
        waiting.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut ordered = Vec::new();
        // A promise only falls, so only the leader's has to be brought up to date.
        while let Some((was, mut entry)) = waiting.pop().filter(|_| ordered.len() < MOST) {
            let promise = self.promise(&entry);
            if promise < was {
                waiting.insert(waiting.partition_point(|other| other.0 <= promise), (promise, entry));
                continue;
            }
            let gains = entry.reliefs.iter().map(|(at, relief)| (self.gain(*at, entry.bytes, *relief), *at));
            if let Some((_, at)) = gains.max_by(|a, b| a.0.total_cmp(&b.0)) {
                entry.offer.statement = self.needs[at].statement;
            }
            self.count_as_built(&entry.offer.part.index);
            ordered.push((entry.offer, promise));
        }
        ordered
    }

    fn reliefs(&self, index: &Index) -> Vec<(usize, f64)> {
        let reliefs = self.needs.iter().map(|need| need.relief(index));
        reliefs.enumerate().filter(|(_, relief)| *relief > 0.0).collect()
    }

    /// What an index adds for one need. Being smaller than those that serve it as well counts in part.
    fn gain(&self, at: usize, bytes: f64, relief: f64) -> f64 {
        let served = &self.served[at];
        let best_within = |most_bytes: f64| {
            served
                .iter()
                .filter(|(size, _)| *size <= most_bytes)
                .map(|(_, relief)| *relief)
                .fold(0.0, f64::max)
        };
        let rivals = served.iter().filter(|(_, other)| *other >= relief).count();
        let added = [
            relief - best_within(f64::INFINITY),
            0.4 * (relief - best_within(1.25 * bytes)),
            SECOND_CHANCE * relief / (1 + rivals) as f64,
        ];
        self.needs[at].gain(added.into_iter().fold(0.0, f64::max))
    }

    fn promise(&self, Entry { offer, bytes, reliefs }: &Entry<'_>) -> f64 {
        let index = &offer.part.index;
        let is_plain = index.method == "btree"
            && index.predicate.is_none()
            && index.keys.iter().all(|key| key.column.is_some());
        // The needs already speak for most of what a plain design is worth.
        let designed = offer.designed * if is_plain { 0.4 } else { 2.0 };
        let alike = self.starts.get(&start(index)).copied().unwrap_or(0.0);
        let gains = reliefs.iter().map(|(at, relief)| self.gain(*at, *bytes, *relief));
        let worth = designed / (1.0 + alike) + gains.sum::<f64>();

        let first = index.keys[0].column.as_ref().and_then(|name| offer.table.column(name));
        let sort =
            if first.is_some_and(|column| column.category == TypeCategory::Text) { TEXT_SORT } else { 1.0 };
        let work = offer.table.rows.unwrap_or(0.0) * (0.3 + 0.7 * offer.part.rows * sort) / OVERHEAD_ROWS;
        worth / (1.0 + work).powf(0.6) / (1.0 + (bytes / self.budget / FAIR_SHARE).powi(2))
    }
}
