//! The indexes that one use of a table calls for.

mod partial;
mod special;

use afs_core::{Evidence, Index, IndexKey, TypeCategory, quote_ident};
use afs_sql::index_limits::can_carry;
use afs_sql::printed::Term;

use super::Candidate;
use super::keys;
use crate::reading::{Access, Filter, Join, Order, Reading, Search};
use crate::varying::varying_value;

/// Past this share of a table, reading all of it is about as fast as any index.
const SELECTIVE: f64 = 0.3;
/// A condition that keeps more than this share is not worth a key.
const WORTH_A_KEY: f64 = 0.6;
/// So few rows need no further key to find or sort them.
const FEW_ROWS: f64 = 4.0;
const MAX_KEYS: usize = 5;
/// From this many rows on, not visiting the table is worth a wider index.
const WORTH_COVERING: f64 = 500.0;
const MAX_CARRIED_BYTES: u32 = 80;
/// A B-tree on wider text is large, and close to refusing rows.
const LONG_TEXT: u32 = 256;

/// Designs indexes for one use of a table.
pub(super) struct Designer<'d, 'a> {
    pub reading: &'d Reading<'a>,
    pub access: &'d Access<'a>,
    /// Columns to keep out of the index.
    pub avoided: &'d [String],
    pub evidence: &'d Evidence,
    pub is_write: bool,
}

/// B-tree keys under construction.
#[derive(Clone)]
struct Keys {
    keys: Vec<IndexKey>,
    /// How many of the leading keys are compared for equality.
    equal: usize,
    selectivity: f64,
}

impl Keys {
    fn has(&self, key: &IndexKey) -> bool {
        self.keys.iter().any(|held| held.expression == key.expression)
    }

    fn push(&mut self, key: IndexKey, selectivity: f64) {
        if !self.has(&key) && self.keys.len() < MAX_KEYS {
            self.keys.push(key);
            self.selectivity *= selectivity;
        }
    }
}

impl Designer<'_, '_> {
    /// Each design is a set of indexes that work together.
    pub fn designs(&self) -> Vec<Candidate> {
        let usable = |filter: &Filter| {
            !filter.condition.whole.columns.iter().any(|column| self.avoided.contains(&column.name))
        };
        let mut filters = self.reading.filters(self.access);
        let count = filters.len();
        filters.retain(usable);
        let order = self.reading.order(self.access);
        let mut designs = self.btrees(&filters, order.as_ref(), filters.len() == count);
        let filtered = designs.iter().map(|design| design.selectivity).fold(1.0, f64::min);
        for join in self.reading.joins(self.access).iter().filter(|join| join.kept < SELECTIVE).take(2) {
            designs.extend(self.for_join(join, &filters));
        }
        designs.extend(filters.iter().filter_map(|filter| self.special(filter)));
        designs.extend(order.as_ref().and_then(|order| self.nearest(order)));
        if let Some(partial) = self.partial(&filters, order.as_ref(), filtered) {
            designs.iter_mut().for_each(|design| design.fit *= 0.8);
            designs.push(partial);
        }
        designs
    }

    fn rows(&self, selectivity: f64) -> f64 {
        self.access.table_rows * selectivity
    }

    fn key(&self, term: &Term) -> Option<IndexKey> {
        let is_avoided = term.columns.iter().any(|column| self.avoided.contains(&column.name));
        keys::key(self.reading.catalog, self.access, term).filter(|_| !is_avoided && !self.varies(term))
    }

    fn varies(&self, term: &Term) -> bool {
        varying_value(&term.sql, self.access.table, self.evidence).is_some()
    }

    fn candidate(&self, keys: Keys, transform: &'static str, why: &str) -> Candidate {
        let mut index = Index::default();
        (index.table, index.method, index.keys) =
            (self.access.table.name.clone(), "btree".to_owned(), keys.keys);
        let table = quote_ident(&self.access.table.name.name);
        let mut candidate = Candidate::new(index, transform, why.replace("{table}", &table));
        candidate.indexes[0].unordered = keys.equal;
        candidate.selectivity = keys.selectivity;
        candidate.share = self.reading.share(self.access);
        candidate.fit = fit(keys.selectivity);
        candidate
    }

    /// The keys that are compared with one value, the most selective first.
    fn equalities(&self, start: &[Term], filters: &[Filter]) -> Keys {
        let mut keys = Keys { keys: Vec::new(), equal: 0, selectivity: 1.0 };
        for term in start {
            let distinct = self.access.column(term).and_then(|column| column.statistics.as_ref()?.distinct);
            self.key(term)
                .into_iter()
                .for_each(|key| keys.push(key, 1.0 / distinct.unwrap_or(200.0).max(1.0)));
        }
        self.narrow(&mut keys, filters, |search| matches!(search, Search::Equal(_)));
        keys.equal = keys.keys.len();
        keys
    }

    fn narrow(&self, keys: &mut Keys, filters: &[Filter], wanted: impl Fn(&Search) -> bool) {
        let mut chosen: Vec<_> =
            filters.iter().filter(|f| wanted(&f.search) && f.selectivity < WORTH_A_KEY).collect();
        chosen.sort_by(|a, b| a.selectivity.total_cmp(&b.selectivity));
        for filter in chosen {
            if let Some(key) = filter.term().and_then(|term| self.key(term))
                && (keys.keys.is_empty() || self.rows(keys.selectivity) > FEW_ROWS)
            {
                keys.push(key, filter.selectivity);
            }
        }
    }

    /// Lists of values, then the one range that keeps the least: keys after a range narrow nothing.
    fn searching(&self, mut keys: Keys, filters: &[Filter]) -> Keys {
        self.narrow(&mut keys, filters, |search| matches!(search, Search::Among(_)));
        let ranges = filters.iter().filter_map(|filter| self.range(filter, filters));
        let narrowest = ranges.min_by(|a, b| a.1.total_cmp(&b.1)).filter(|(_, kept)| *kept < WORTH_A_KEY);
        if let Some((range, kept)) =
            narrowest.filter(|_| keys.keys.is_empty() || self.rows(keys.selectivity) > FEW_ROWS)
        {
            range
                .into_iter()
                .zip(std::iter::once(kept).chain(std::iter::repeat(1.0)))
                .for_each(|(key, kept)| keys.push(key, kept));
        }
        keys
    }

    /// A range's keys, and what it keeps together with its other end.
    fn range(&self, filter: &Filter, filters: &[Filter]) -> Option<(Vec<IndexKey>, f64)> {
        match &filter.search {
            Search::Prefix(term) => {
                let (mut key, column) = (self.key(term)?, self.access.column(term));
                let is_padded = column.is_some_and(|column| column.base_type.starts_with("character("));
                let class = if is_padded { "bpchar_pattern_ops" } else { "text_pattern_ops" };
                key.operator_class =
                    (!column.is_some_and(|column| column.sorts_by_bytes)).then(|| class.to_owned());
                Some((vec![key], filter.selectivity))
            }
            Search::Range(terms, is_lower) => {
                let closes = |other: &&Filter| matches!(&other.search, Search::Range(same, end) if same == terms && end != is_lower);
                let kept = match filters.iter().find(closes) {
                    Some(other) if other.values.is_empty() || filter.values.is_empty() => {
                        filter.selectivity * other.selectivity
                    }
                    Some(other) => (filter.selectivity + other.selectivity - 1.0).max(0.002),
                    None => filter.selectivity,
                };
                Some((terms.iter().map(|term| self.key(term)).collect::<Option<_>>()?, kept))
            }
            _ => None,
        }
    }

    fn is_unique(&self, keys: &Keys) -> bool {
        let table = self.access.table;
        let is_held = |name: &String| {
            keys.keys.iter().any(|key| key.column.as_ref() == Some(name))
                && table.column(name).is_some_and(|column| column.not_null)
        };
        table.unique_keys.iter().any(|key| key.columns.iter().all(is_held))
    }

    fn ordered(&self, mut keys: Keys, order: &Order) -> Option<Keys> {
        let before = keys.keys.len();
        // An index is read backward as well, so the first key can always ascend.
        let reversed = order.keys.iter().all(|key| key.descending && key.nulls_first);
        for (wanted, at) in order.keys.iter().zip(0..) {
            let Some(mut key) = self.key(&wanted.term) else { break };
            // DISTINCT sorts by every column, but the rest of such a sort is quickly done on few rows.
            let is_wide = self
                .access
                .column(&wanted.term)
                .and_then(|column| column.statistics.as_ref())
                .is_some_and(|known| known.width > 64);
            if self.is_unique(&keys) || is_wide && at > 0 {
                break;
            }
            (key.descending, key.nulls_first) =
                (wanted.descending != reversed, wanted.nulls_first != reversed);
            keys.push(key, 1.0);
        }
        (keys.keys.len() > before).then_some(keys)
    }

    /// `is_whole` is whether these are all of the scan's conditions, and not those of one arm of an `OR` or of a
    /// partial index.
    fn btrees(&self, filters: &[Filter], order: Option<&Order>, is_whole: bool) -> Vec<Candidate> {
        let equal = self.equalities(&[], filters);
        let mut search = self.searching(equal.clone(), filters);
        // No index keeps fewer rows than the scan really did, whatever the statistics say.
        let kept = self.reading.kept(self.access).unwrap_or(0.0);
        search.selectivity = search.selectivity.max(if is_whole { kept } else { 0.0 });
        let mut designs = Vec::new();
        let is_worth_sorting =
            |order: &&Order| self.rows(search.selectivity) > FEW_ROWS && (order.limited || order.share > 0.2);
        let sorted = order
            .filter(is_worth_sorting)
            .and_then(|order| Some((order, self.ordered(equal.clone(), order)?)));
        let mut is_served = false;
        if let Some((order, mut keys)) = sorted {
            is_served = search.keys.iter().zip(0..).all(|(key, at)| {
                keys.keys
                    .get(at)
                    .is_some_and(|k| k.expression == key.expression && k.operator_class == key.operator_class)
            });
            keys.selectivity = if is_served { search.selectivity } else { keys.selectivity };
            let mut design = self.candidate(
                keys,
                "sort_index",
                "The rows of {table} are sorted on every call; this index holds them in that order",
            );
            design.share += order.share;
            if order.limited {
                // Rows that the other conditions reject are walked past, which is slow when they are most.
                let walks_far = !is_served && self.rows(search.selectivity) < 2000.0;
                let skips_updated = !self.avoided.is_empty() && kept < 0.05 * design.selectivity;
                design.fit = if walks_far || skips_updated { 0.6 } else { 1.0 };
                design.stops_early = true;
            } else {
                design.fit = design.fit.max(0.3);
            }
            designs.push(design);
        }
        if !is_served && !search.keys.is_empty() {
            let mut design = self.candidate(
                search,
                "filter_index",
                "Most of the rows read from {table} are thrown away; this index finds the others directly",
            );
            self.hash_long_text(&mut design.indexes[0].index);
            designs.extend(self.block_range(&design));
            designs.push(design);
        }
        let covering: Vec<_> = designs.iter().filter_map(|design| self.covering(design)).collect();
        designs.retain(|design| design.fit > 0.0);
        designs.into_iter().chain(covering).collect()
    }

    fn hash_long_text(&self, index: &mut Index) {
        let width =
            |key: &IndexKey| Some(self.access.table.column(key.column.as_ref()?)?.statistics.as_ref()?.width);
        if matches!(index.keys.as_slice(), [key] if key.operator_class.is_none() && width(key) > Some(LONG_TEXT))
        {
            index.method = "hash".to_owned();
        }
    }

    /// Where a wide range of a column lies in neighbouring pages, a BRIN index finds it at a tiny size.
    fn block_range(&self, btree: &Candidate) -> Option<Candidate> {
        let part = &btree.indexes[0];
        let [key] = part.index.keys.as_slice() else { return None };
        let column = self.access.table.column(key.column.as_ref()?)?;
        let follows_pages = column.statistics.as_ref()?.correlation?.abs() > 0.95;
        let is_wide = self.rows(btree.selectivity) > 5000.0 && part.unordered == 0;
        (follows_pages && is_wide && column.category != TypeCategory::Text).then(|| {
            let mut design = btree.clone();
            design.indexes[0].index.method = "brin".to_owned();
            design.indexes[0].index.parameters = vec!["pages_per_range = 32".to_owned()];
            design.transform = "brin_index";
            design.reason = format!(
                "{} grows with the table, so a summary of each run of pages finds a range of it",
                key.expression
            );
            design.fit *= 0.95;
            design
        })
    }

    /// The same index with the other columns that the statement reads, so that the table is not visited.
    fn covering(&self, plain: &Candidate) -> Option<Candidate> {
        let index = &plain.indexes[0].index;
        let visits =
            self.rows(plain.selectivity) * self.reading.steps.runs(self.access.step).max(plain.probes);
        if self.is_write || plain.stops_early || index.method != "btree" || visits < WORTH_COVERING {
            return None;
        }
        let is_key = |name: &String| index.keys.iter().any(|key| key.column.as_ref() == Some(name));
        let mut carried = self.reading.needed_columns(self.access);
        carried.retain(|name| !is_key(name));
        let width = |name: &String| {
            Some(self.access.table.column(name)?.statistics.as_ref().map_or(8, |known| known.width))
        };
        let bytes = carried.iter().map(width).sum::<Option<u32>>()?;
        (!carried.is_empty() && carried.len() <= MAX_KEYS && bytes <= MAX_CARRIED_BYTES)
            .then(|| {
                let mut design = plain.clone();
                design.indexes[0].index.include = carried;
                design.transform = "covering_index";
                design.reason += ", and carries every column that is read";
                design.fit = (plain.fit * 0.7).max(0.25);
                design.is_refinement = true;
                design
            })
            .filter(|design| can_carry(&design.indexes[0].index, self.access.table))
    }

    fn for_join(&self, join: &Join, filters: &[Filter]) -> Vec<Candidate> {
        let filters = [filters, &join.others].concat();
        let keys = self.searching(self.equalities(&join.equal, &filters), &filters);
        let mut designs: Vec<_> = join.others.iter().filter_map(|filter| self.special(filter)).collect();
        if !keys.keys.is_empty() {
            let why = "Few of the rows read from {table} find a match in the join; this index looks them up instead";
            let mut design = self.candidate(keys, "join_index", why);
            design.probes = self.reading.steps.rows(self.access.step) * join.kept
                / self.rows(design.selectivity).max(1.0);
            design.fit = fit(join.kept) * 0.95;
            designs.extend(self.covering(&design));
            designs.push(design);
        }
        designs.iter_mut().for_each(|design| design.share += join.share);
        designs
    }
}

/// From 0 to 1, how much of a scan's time an index saves when it keeps this share of the rows.
fn fit(selectivity: f64) -> f64 {
    (1.0 - (selectivity / SELECTIVE).sqrt() * 0.8).max(0.0) * f64::from(selectivity < SELECTIVE)
}
