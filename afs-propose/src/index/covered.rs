//! Indexes that a database could do without.

use afs_core::{Catalog, Index, Needless};

use super::keys;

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
