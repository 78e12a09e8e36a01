//! Indexes whose work another does.

use afs_core::{Catalog, Index, IndexKey, Needless};

use super::keys;

/// Whether `other` does all that an existing index does. This is stricter than the test for a design, since a mistake
/// here loses an index.
pub(super) fn covers(other: &Index, index: &Index) -> bool {
    let bare = |sql: &str| sql.trim_matches(['(', ')']).to_owned();
    let is_same = |(a, b): (&IndexKey, &IndexKey)| {
        a.collation == b.collation
            && (a.column.is_some() && a.column == b.column || bare(&a.expression) == bare(&b.expression))
    };
    keys::covers(other, index, 0)
        && other.keys.iter().zip(&index.keys).all(is_same)
        && other.predicate.as_deref().map(bare) == index.predicate.as_deref().map(bare)
        // Elsewhere they set how exact it is.
        && (index.method == "btree" || other.parameters == index.parameters)
}

/// The one among `others` that does an index's work: a twin, or else the narrowest.
pub fn cover_of<'a>(
    index: &Index,
    others: impl IntoIterator<Item = &'a Index>,
) -> Option<(Needless, &'a Index)> {
    let covering = others.into_iter().filter(|other| other.name != index.name && covers(other, index));
    let other =
        covering.min_by_key(|other| (!covers(index, other), other.keys.len() + other.include.len()))?;
    match covers(index, other) {
        true if other.unique || !index.unique => Some((Needless::Duplicate, other)),
        _ => (!index.unique).then_some((Needless::Redundant, other)),
    }
}

/// The indexes of a catalog whose work another index does, each with that other's name. `advised` may do it too.
pub fn covered_indexes<'a>(catalog: &'a Catalog, advised: &[&Index]) -> Vec<(&'a Index, Needless, String)> {
    let mut found = Vec::new();
    for table in catalog.tables.iter().filter(|table| table.partition_of.is_none()) {
        for (at, index) in table.indexes.iter().enumerate() {
            // Of two that are the same, the one that enforces a key stays, or else the first.
            let outranks = |(position, other): &(usize, &Index)| {
                !covers(index, other) || (other.unique, at) > (index.unique, *position)
            };
            let others = table.indexes.iter().enumerate().filter(outranks).map(|(_, other)| other);
            let advised = advised.iter().copied().filter(|other| other.table == table.name);
            let cover = cover_of(index, others.chain(advised));
            found.extend(cover.map(|(finding, other)| (index, finding, other.name.clone())));
        }
    }
    found
}
