//! Indexes for a whole workload: each statement's own designs, narrower and wider forms of them, and merges
//! that serve several statements at once.
//!
//! These are many more than one statement would get, since it is measurement that chooses among them.

mod need;
mod ranking;

use std::collections::{BTreeMap, BTreeSet};

use afs_core::{Change, Draft, Evidence, Index, TableKind, TableName};
use afs_sql::index_limits::new_failure;

use self::need::{merges, need};
use self::ranking::{Offer, Ranking};
use super::{Candidate, Part, draft, for_access, references};
use crate::reading::{Access, Filter, Reading, Search};

const MIN_ROWS: f64 = 1000.0;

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

/// The columns that a statement's plan or an inner one's reads, which are those that an index for it could start with.
pub fn columns_read(evidence: &Evidence) -> BTreeSet<(TableName, String)> {
    let reading = Reading::new(&evidence.plan, &evidence.catalog);
    let columns = |access: &Access| {
        let names = reading.needed_columns(access);
        names.into_iter().map(|name| (access.table.name.clone(), name)).collect::<Vec<_>>()
    };
    let inner = evidence.of_inner().flat_map(|(_, inner)| columns_read(&inner));
    reading.accesses.iter().flat_map(columns).chain(inner).collect()
}

/// Candidates for statements that each come with their weight in the objective, in the order in which they are
/// worth building after those that were `tried`. A statement's `params` are the values that may not go into a
/// partial index's condition.
pub fn shared_indexes(
    statements: &[(f64, Evidence)],
    tried: &[Index],
    storage_budget: Option<u64>,
) -> Vec<SharedIndex> {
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
    let mut ranking = Ranking::new(&needs, storage_budget);
    for index in tried {
        merged.remove(&(index.table.clone(), afs_sql::index_definition(index)));
        ranking.count_as_built(index);
    }
    let offer = |(at, part, designed): (usize, Part, f64)| {
        let evidence = &statements[at].1;
        let table = evidence.catalog.table(&part.index.table)?;
        let is_new = part.is_possible(evidence) && !part.exists(&evidence.catalog, table);
        let is_safe = || new_failure(&[Change::Index(part.index.clone())], &evidence.catalog).is_none();
        (is_new && is_safe()).then_some(Offer { statement: at, table, part, designed })
    };
    let shared = |(Offer { statement, part, .. }, promise): (Offer, f64)| {
        let mut candidate = Candidate::new(part.index.clone(), "shared_index", String::new());
        candidate.indexes[0].rows = part.rows;
        let mut draft = draft(&candidate, &statements[statement].1.catalog, None);
        // Fresh statistics would change other statements' plans, and could not be hidden again.
        draft.setup.retain(|sql| !sql.starts_with("ANALYZE "));
        draft.promise = promise;
        SharedIndex { index: part.index, draft, statement }
    };
    ranking.order(merged.into_values().filter_map(offer).collect()).into_iter().map(shared).collect()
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
