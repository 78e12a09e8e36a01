//! Indexes for a whole workload: each statement's own designs, narrower and wider forms of them, and merges
//! that serve several statements at once.
//!
//! These are many more than one statement would get, since it is measurement that chooses among them.

use std::collections::{BTreeMap, BTreeSet};

use afs_core::{
    Catalog, Draft, Evidence, Index, IndexKey, Needless, Table, TableKind, TableName, TypeCategory,
    quote_ident,
};
use afs_sql::printed::Term;

use super::{Candidate, Part, draft, for_access, keys, references};
use crate::reading::{Access, Filter, Reading, Search};

const MIN_ROWS: f64 = 1000.0;
const MAX_KEYS: usize = 5;
const MAX_COLUMNS: usize = 12;
/// Wider than this share of a row, an index is little faster to read than its table.
const MAX_ROW_SHARE: f64 = 0.6;
const MAX_WIDTH: u32 = 160;
const MERGES_FOR_EACH_KEY: usize = 6;

/// An index that some statements might use.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SharedIndex {
    /// What it is; it has no name yet.
    pub index: Index,
    /// What builds it, with a guess at its size.
    pub draft: Draft,
    /// The position of the statement that it is likeliest to serve.
    pub statement: usize,
}

/// What one statement asks of one table, in plain columns.
struct Need<'a> {
    statement: usize,
    table: &'a Table,
    /// How much of the objective rides on it.
    stake: f64,
    /// Each way to search the table: its keys, and the share of the time that a plain index would save.
    searches: Vec<(Vec<String>, f64)>,
    /// The columns that its conditions test, the most selective first.
    tested: Vec<String>,
    read: BTreeSet<String>,
    may_cover: bool,
}

/// The columns that a statement's plan reads, which are those that an index for it could start with.
pub fn columns_read(evidence: &Evidence) -> BTreeSet<(TableName, String)> {
    let reading = Reading::new(&evidence.plan, &evidence.catalog);
    let columns = |access: &Access| {
        let names = reading.needed_columns(access);
        names.into_iter().map(|name| (access.table.name.clone(), name)).collect::<Vec<_>>()
    };
    reading.accesses.iter().flat_map(columns).collect()
}

/// Candidates for statements that each come with their weight in the objective, the most promising for their
/// size first. A statement's `params` are the values that may not go into a partial index's condition.
pub fn shared_indexes(statements: &[(f64, Evidence)]) -> Vec<SharedIndex> {
    let mut needs = Vec::new();
    let mut designs: Vec<(usize, Part, f64)> = Vec::new();
    for (at, (weight, evidence)) in statements.iter().enumerate() {
        let reading = Reading::new(&evidence.plan, &evidence.catalog);
        let updated = afs_sql::updated_columns(&evidence.statement.sql);
        let mut own = references::candidates(&evidence.plan, &evidence.catalog, &updated);
        for access in &reading.accesses {
            let filters = reading.filters(access);
            let is_sound =
                |design: &Candidate| design.indexes.iter().all(|part| picks_a_state(part, access, &filters));
            own.extend(for_access(evidence, &reading, access, &updated).into_iter().filter(is_sound));
            if access.table.kind != TableKind::Foreign && access.table_rows >= MIN_ROWS {
                needs.push(need(at, *weight, evidence, &reading, access, &filters));
            }
        }
        for design in own {
            let worth = weight * design.worth();
            designs.extend(design.indexes.into_iter().map(|part| (at, part, worth)));
        }
    }
    let forms = needs.iter().flat_map(|need| need.forms().into_iter().map(|index| (need.statement, index)));
    let plain =
        forms.chain(merges(&needs)).map(|(at, index)| (at, Part { index, unordered: 0, rows: 1.0 }, 0.0));
    designs.extend(plain.collect::<Vec<_>>());

    let mut merged: BTreeMap<_, (usize, Part, f64)> = BTreeMap::new();
    for (at, mut part, worth) in designs {
        part.index.include.sort();
        let key = (part.index.table.clone(), afs_sql::index_definition(&part.index));
        merged.entry(key).or_insert((at, part, 0.0)).2 += worth;
    }
    let offer = |(at, part, worth): (usize, Part, f64)| {
        let evidence = &statements[at].1;
        let catalog = &evidence.catalog;
        if !part.is_possible(evidence) || part.exists(catalog, catalog.table(&part.index.table)?) {
            return None;
        }
        let worth = worth + needs.iter().map(|need| need.worth(&part.index)).sum::<f64>();
        let mut candidate = Candidate::new(part.index.clone(), "shared_index", String::new());
        candidate.indexes[0].rows = part.rows;
        let mut draft = draft(&candidate, catalog, None);
        // Fresh statistics would change other statements' plans, and could not be hidden again.
        draft.setup.retain(|sql| !sql.starts_with("ANALYZE "));
        draft.promise = worth / (draft.estimated_bytes.unwrap_or(0) as f64 / 1e6 + 1.0).sqrt();
        Some(SharedIndex { index: part.index, draft, statement: at })
    };
    let mut offers: Vec<_> = merged.into_values().filter_map(offer).collect();
    let by_promise = |a: &SharedIndex, b: &SharedIndex| b.draft.promise.total_cmp(&a.draft.promise);
    offers.sort_by(by_promise);
    // Indexes that start alike mostly serve the same statements.
    let mut earlier = BTreeMap::new();
    for offer in &mut offers {
        let start = (offer.index.table.clone(), offer.index.keys[0].expression.clone());
        offer.draft.promise /= *earlier.entry(start).and_modify(|count| *count += 0.5).or_insert(1.0);
    }
    offers.sort_by(by_promise);
    offers
}

/// A literal that picks one of a column's equally common values is a parameter, however it is written. A
/// state that deserves an index of its own is rare.
fn picks_a_state(part: &Part, access: &Access, filters: &[Filter]) -> bool {
    let Some(predicate) = &part.index.predicate else { return true };
    filters.iter().filter(|filter| predicate.contains(&filter.condition.whole.sql)).all(|filter| {
        let distinct = filter.term().and_then(|term| access.column(term)?.statistics.as_ref()?.distinct);
        let even_share = distinct.map_or(1.0, |distinct| filter.values.len() as f64 / distinct);
        let is_plain = !matches!(filter.search, Search::Either(_)) || !filter.condition.whole.has_literal;
        is_plain && (filter.values.is_empty() || filter.selectivity < 0.6 * even_share)
    })
}

fn need<'a>(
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
    searches.extend(
        order.iter().map(|order| (order.keys.iter().map_while(|key| name(&key.term)).collect(), 0.05)),
    );
    searches.retain(|(columns, _)| (1..=MAX_KEYS).contains(&columns.len()));

    let others = filters
        .iter()
        .flat_map(|filter| &filter.condition.whole.columns)
        .filter(|column| reading.owns(access, column));
    let above = joins.iter().map(|join| join.share).sum::<f64>() + order.map_or(0.0, |order| order.share);
    Need {
        statement,
        table: access.table,
        stake: weight * (reading.share(access) + above / 2.0).clamp(0.02, 1.0),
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
    fn forms(&self) -> Vec<Index> {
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

    fn worth(&self, index: &Index) -> f64 {
        if index.table != self.table.name || index.method != "btree" || index.predicate.is_some() {
            return 0.0;
        }
        let keys: Vec<_> = index.keys.iter().map_while(|key| key.column.as_ref()).collect();
        let starts = |columns: &[String]| {
            keys.get(..columns.len()).is_some_and(|keys| keys.iter().all(|key| columns.contains(key)))
        };
        let searches = self.searches.iter().filter(|(columns, _)| starts(columns));
        let saved = searches.map(|(_, saved)| *saved).reduce(f64::max);
        let covers = self.may_cover
            && self.read.iter().all(|name| keys.contains(&name) || index.include.contains(name));
        self.stake
            * match (saved, covers) {
                (Some(saved), true) => 0.6 + saved,
                (Some(saved), false) => saved,
                (None, true) => 0.05,
                (None, false) => 0.0,
            }
    }
}

/// For statements that search a table by the same column, indexes that cover more and more of them.
fn merges(needs: &[Need]) -> Vec<(usize, Index)> {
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
                    .map(|other| other.stake)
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
    Some(index)
}

/// The indexes of a catalog whose work another index does, each with that other's name. `advised` may do it too.
pub fn covered_indexes<'a>(catalog: &'a Catalog, advised: &[&Index]) -> Vec<(&'a Index, Needless, String)> {
    let mut found = Vec::new();
    for table in catalog.tables.iter().filter(|table| table.partition_of.is_none()) {
        for (at, index) in table.indexes.iter().enumerate() {
            let covers = |other: &Index| keys::covers(other, index, 0);
            let is_same = |other: &Index| covers(other) && keys::covers(index, other, 0);
            // Of two that are the same, the one that enforces a key stays, or else the first.
            let outranks =
                |(position, other): &(usize, &Index)| (other.unique, at) > (index.unique, *position);
            let twin = table.indexes.iter().enumerate().filter(outranks).find(|(_, other)| is_same(other));
            let advised = advised.iter().copied().filter(|other| other.table == table.name);
            let mut others = table.indexes.iter().chain(advised).filter(|_| !index.unique);
            if let Some((_, twin)) = twin {
                found.push((index, Needless::Duplicate, twin.name.clone()));
            } else if let Some(wider) =
                others.find(|other| covers(other) && !is_same(other) && other.predicate == index.predicate)
            {
                found.push((index, Needless::Redundant, wider.name.clone()));
            }
        }
    }
    found
}
