//! What statements ask of their tables, and the plain B-trees that would answer.

use std::collections::{BTreeMap, BTreeSet};

use afs_core::{Evidence, Index, IndexKey, Table, TypeCategory, quote_ident};
use afs_sql::index_limits::{can_carry, long_keys};
use afs_sql::printed::Term;

use crate::reading::{Access, Filter, Order, Reading, Search};

const MAX_KEYS: usize = 5;
const MAX_COLUMNS: usize = 12;
/// Wider than this share of a row, an index is little faster to read than its table.
const MAX_ROW_SHARE: f64 = 0.6;
const MAX_WIDTH: u32 = 160;
/// The share of the time that an index saves which holds each equality and then the order.
const FOR_EVERY_VALUE: f64 = 0.97;
const MERGES_FOR_EACH_KEY: usize = 6;

/// What one statement asks of one table, in plain columns.
pub(super) struct Need<'a> {
    pub statement: usize,
    pub table: &'a Table,
    /// The statement's weight in the objective.
    weight: f64,
    /// The share of the statement's time that rides on it.
    share: f64,
    /// Each way to search the table: its keys, and the share of the time that a plain index would save.
    searches: Vec<(Vec<String>, f64)>,
    /// The columns that its conditions test, the most selective first.
    tested: Vec<String>,
    read: BTreeSet<String>,
    may_cover: bool,
}

pub(super) fn need<'a>(
    statement: usize,
    weight: f64,
    evidence: &Evidence,
    reading: &Reading<'a>,
    access: &Access<'a>,
    filters: &[Filter],
) -> Need<'a> {
    let name = |term: &Term| access.column(term).map(|column| column.name.clone());
    // The two ends of a range keep what neither throws away.
    let mut kept: BTreeMap<String, (bool, f64)> = BTreeMap::new();
    for filter in filters {
        let is_range = matches!(filter.search, Search::Range(..));
        let is_key = is_range || matches!(filter.search, Search::Equal(_) | Search::Among(_));
        if let Some(column) = filter.term().filter(|_| is_key).and_then(name) {
            let share = &mut kept.entry(column).or_insert((is_range, 1.0)).1;
            *share = (*share + filter.selectivity - 1.0).max(*share * filter.selectivity * 0.1);
        }
    }
    let mut kept: Vec<_> = kept.into_iter().collect();
    kept.sort_by(|a, b| a.1.1.total_cmp(&b.1.1));
    let saves = |share: f64| (1.0 - (share / 0.3).sqrt()).max(0.02);
    let mut searches: Vec<_> =
        kept.iter().take(3).map(|(column, (_, share))| (vec![column.clone()], saves(*share))).collect();
    let equal = kept.iter().filter(|(_, (is_range, _))| !is_range).take(MAX_KEYS - 1);
    let together: Vec<_> = equal.chain(kept.iter().find(|(_, (is_range, _))| *is_range)).collect();
    if together.len() > 1 {
        let share = together.iter().map(|(_, (_, share))| share).product();
        searches.push((together.into_iter().map(|(column, _)| column.clone()).collect(), saves(share)));
    }
    let joins = reading.joins(access);
    for join in &joins {
        let columns: Vec<_> = join.equal.iter().filter_map(name).collect();
        let saved = saves(join.kept).max(0.15);
        searches
            .extend(columns.iter().filter(|_| columns.len() > 1).map(|one| (vec![one.clone()], saved / 2.0)));
        searches.push((columns, saved));
    }
    let order = reading.order(access);
    // An order alone is too slight a reason for a key that can make the index refuse a row.
    let is_short = |column: &String| {
        btree(access.table, std::slice::from_ref(column), &BTreeSet::new())
            .is_some_and(|index| long_keys(&index, access.table).is_empty())
    };
    let sorted = |order: &Order| -> Vec<String> {
        order.keys.iter().map_while(|key| name(&key.term).filter(is_short)).collect()
    };
    searches.extend(order.iter().map(|order| (sorted(order), 0.05)));
    // A value that most rows have is no use as a key to this call, and the next call's value may be rare.
    let is_held = |column: &&String| {
        filters.iter().any(|it| {
            matches!(it.search, Search::Equal(_)) && it.term().and_then(name).as_ref() == Some(*column)
        })
    };
    let held = Vec::from_iter(kept.iter().map(|(column, _)| column).filter(is_held).cloned());
    let in_order: Vec<_> = order.iter().flat_map(sorted).collect();
    if !held.is_empty() && !in_order.is_empty() {
        searches.push(([held, in_order].concat(), FOR_EVERY_VALUE));
    }
    searches.retain(|(columns, _)| (1..=MAX_KEYS).contains(&columns.len()));

    let others = filters
        .iter()
        .flat_map(|filter| &filter.condition.whole.columns)
        .filter(|column| reading.owns(access, column));
    let above = joins.iter().map(|join| join.share).sum::<f64>() + order.map_or(0.0, |order| order.share);
    Need {
        statement,
        table: access.table,
        weight,
        share: (reading.share(access) + above / 2.0).clamp(0.02, 0.97),
        searches,
        tested: kept
            .into_iter()
            .map(|(column, _)| column)
            .chain(others.map(|column| column.name.clone()))
            .collect(),
        read: reading.needed_columns(access).into_iter().collect(),
        may_cover: !evidence.statement.kind.is_write(),
    }
}

impl Need<'_> {
    /// For each search: its keys alone, with the tested columns, and with every column that is read.
    pub fn forms(&self) -> Vec<Index> {
        let mut forms = Vec::new();
        for (keys, _) in &self.searches {
            forms.extend(btree(self.table, keys, &BTreeSet::new()));
            let tested: Vec<_> = keys.iter().chain(self.tested.iter().take(2)).cloned().collect();
            forms.extend(btree(self.table, &tested, &BTreeSet::new()));
            if self.may_cover {
                forms.extend(btree(self.table, &tested, &self.read));
            }
        }
        forms.extend(
            self.tested
                .first()
                .filter(|_| self.may_cover && self.searches.is_empty())
                .and_then(|first| btree(self.table, std::slice::from_ref(first), &self.read)),
        );
        forms
    }

    /// How many times quicker an index is likely to make this access, as a natural logarithm.
    pub fn relief(&self, index: &Index) -> f64 {
        if index.table != self.table.name || index.method != "btree" || index.predicate.is_some() {
            return 0.0;
        }
        let keys: Vec<_> = index.keys.iter().map_while(|key| key.column.as_ref()).collect();
        let starts = |columns: &[String]| {
            keys.get(..columns.len()).is_some_and(|keys| keys.iter().all(|key| columns.contains(key)))
        };
        let searches = self.searches.iter().filter(|(columns, _)| starts(columns));
        let covers = self.may_cover
            && self.read.iter().all(|name| keys.contains(&name) || index.include.contains(name));
        let Some(saved) = searches.map(|(_, saved)| *saved).reduce(f64::max) else {
            return if covers { 0.05 } else { 0.0 };
        };
        let is_tested = |name: &&String| self.tested.contains(name);
        // A later key keeps the rows that fail its test from being fetched.
        let tests = keys.iter().skip(1).copied().filter(is_tested).take(2).count();
        let without_the_table = match keys.first() {
            _ if !covers => 0.2 * tests as f64,
            Some(first) if is_tested(first) => 1.4,
            _ => 0.5 + saved,
        };
        without_the_table - (1.0 - saved).max(0.02).ln()
    }

    /// What the objective gains when the access gets that much quicker.
    pub fn gain(&self, relief: f64) -> f64 {
        -self.weight * (1.0 - self.share * (1.0 - (-relief).exp())).ln()
    }
}

/// For statements that search a table by the same column, indexes that cover more and more of them.
pub(super) fn merges(needs: &[Need]) -> Vec<(usize, Index)> {
    let mut by_key: BTreeMap<_, Vec<&Need>> = BTreeMap::new();
    for need in needs.iter().filter(|need| need.may_cover) {
        let keys: BTreeSet<_> = need.searches.iter().map(|(columns, _)| &columns[0]).collect();
        keys.into_iter().for_each(|key| by_key.entry((&need.table.name, key)).or_default().push(need));
    }
    let mut merges = Vec::new();
    for ((_, key), mut waiting) in by_key {
        let (table, statement) = (waiting[0].table, waiting[0].statement);
        let mut columns = BTreeSet::from([key.clone()]);
        // An entry is padded to eight bytes, so only the last index of each width is worth building.
        let mut by_width = BTreeMap::new();
        let mut served = 0;
        while !waiting.is_empty() {
            let gain_per_byte = |need: &Need| {
                let grown: BTreeSet<_> = columns.union(&need.read).cloned().collect();
                let stake: f64 = waiting
                    .iter()
                    .filter(|other| other.read.is_subset(&grown))
                    .map(|other| other.weight * other.share)
                    .sum();
                stake / f64::from(width(table, &grown) - width(table, &columns) + 2)
            };
            let ranked = waiting.iter().map(|need| (gain_per_byte(need), *need));
            let Some((_, next)) = ranked.max_by(|a, b| a.0.total_cmp(&b.0)) else { break };
            let grown = columns.union(&next.read).cloned().collect();
            waiting.retain(|need| !std::ptr::eq(*need, next));
            if let Some(index) = btree(table, std::slice::from_ref(key), &grown) {
                (columns, served) = (grown, served + 1);
                by_width.extend((served > 1).then(|| (width(table, &columns).div_ceil(8), index)));
            }
        }
        merges.extend(by_width.into_values().take(MERGES_FOR_EACH_KEY).map(|index| (statement, index)));
    }
    merges
}

fn width(table: &Table, columns: &BTreeSet<String>) -> u32 {
    let known = |name: &String| Some(table.column(name)?.statistics.as_ref()?.width);
    columns.iter().map(|name| known(name).unwrap_or(8)).sum()
}

/// A B-tree, unless it would be too wide to pay, or could come to refuse a row.
fn btree(table: &Table, keys: &[String], carried: &BTreeSet<String>) -> Option<Index> {
    let all: BTreeSet<_> = keys.iter().chain(carried).cloned().collect();
    let is_small = |name: &String| {
        use TypeCategory::{Array, Bytes, Geometry, Json, Jsonb, Other, TextSearch};
        let column = table.column(name);
        column.is_some_and(|column| {
            !matches!(column.category, Array | Bytes | Geometry | Json | Jsonb | Other | TextSearch)
        })
    };
    let whole = width(table, &table.columns.iter().map(|column| column.name.clone()).collect());
    let limit = (f64::from(whole + 24) * MAX_ROW_SHARE).min(f64::from(MAX_WIDTH));
    if !all.iter().all(is_small) || all.len() > MAX_COLUMNS || f64::from(width(table, &all)) > limit {
        return None;
    }
    let mut index = Index::default();
    (index.table, index.method) = (table.name.clone(), "btree".to_owned());
    for name in keys {
        let mut key = IndexKey::default();
        (key.expression, key.column) = (quote_ident(name), Some(name.clone()));
        if !index.keys.contains(&key) {
            index.keys.push(key);
        }
    }
    index.include = all.into_iter().filter(|name| !keys.contains(name)).collect();
    Some(index).filter(|index| can_carry(index, table))
}
