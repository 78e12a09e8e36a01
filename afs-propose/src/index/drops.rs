//! Which of a table's indexes can go together.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use afs_core::{Catalog, ForeignKey, Index, Needless, Table};

use super::covered::{cover_of, covers};

/// What it takes for an index to go, with the reason that it stays otherwise.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hold {
    /// Nothing is known to need it.
    Free,
    /// Another index has to do all of its work.
    UnlessCovered(String),
    /// Another index has to be the same.
    UnlessDuplicate(String),
    /// It stays.
    Always(String),
    /// It is part of a partitioned index, and stays or goes with that. So it stands in for no other, unless it is unique.
    Part,
}

/// Each index of a table, with the reason that it stays, if it does. `advised` are new indexes, on any table, and `judge`
/// gives an index's hold and its scans.
pub fn choose_drops<'a>(
    catalog: &Catalog,
    table: &'a Table,
    advised: &[Index],
    judge: impl Fn(&Index) -> (Hold, u64),
) -> Vec<(&'a Index, Option<String>)> {
    let mut order: Vec<_> = table.indexes.iter().map(|index| (index, judge(index))).collect();
    // A wide index goes first, so that an idle one does not stay to cover the narrow one that plans prefer.
    order.sort_by_key(|&(index, (_, scans))| {
        (Reverse(index.keys.len() + index.include.len()), scans, Reverse(&index.name))
    });
    let own = order
        .iter()
        .filter(|(index, (hold, _))| index.unique || *hold != Hold::Part)
        .map(|(index, _)| *index);
    let mut staying: Vec<_> = own.chain(advised.iter().filter(|it| it.table == table.name)).collect();
    let foreign_keys = foreign_keys(catalog, table);
    let mut chosen: Vec<(&Index, Option<String>)> = Vec::new();
    for (index, (hold, _)) in order {
        let rest: Vec<_> = staying.iter().copied().filter(|other| other.name != index.name).collect();
        let cover = |index: &Index| cover_of(index, rest.iter().copied()).map(|(finding, _)| finding);
        let relies_on_it = |(gone, kept): &&(&Index, Option<String>)| {
            kept.is_none() && covers(index, gone) && cover(gone).is_none()
        };
        let needs_it = |key: &&ForeignKey| {
            let whole = rest.iter().filter(|other| other.predicate.is_none() && other.method == "btree");
            let own = lead(index, key);
            // A check can also scan an index by a later key, which is still less to read than the table.
            index.keys.iter().flat_map(|it| &it.column).any(|column| key.columns.contains(column))
                && !whole
                    .map(|other| lead(other, key))
                    .any(|other| !other.is_empty() && other.is_superset(&own))
        };
        let kept = match (hold, cover(index)) {
            _ if index.unique => Some("it enforces uniqueness".to_owned()),
            (Hold::Part, _) => Some("it is part of another".to_owned()),
            (Hold::Always(why), _) | (Hold::UnlessCovered(why), None) => Some(why),
            (Hold::UnlessDuplicate(why), cover) if cover != Some(Needless::Duplicate) => Some(why),
            (_, Some(_)) => None,
            _ => (foreign_keys.iter().copied().find(needs_it))
                .map(|key| format!("it serves the foreign key {}", key.name))
                .or_else(|| {
                    chosen
                        .iter()
                        .find(relies_on_it)
                        .map(|(gone, _)| format!("it stands in for {}", gone.name))
                }),
        };
        if kept.is_none() {
            staying = rest;
        }
        chosen.push((index, kept));
    }
    chosen
}

/// A table's, and those of the partitions below it.
fn foreign_keys<'a>(catalog: &'a Catalog, table: &'a Table) -> Vec<&'a ForeignKey> {
    let below = table.partitioning.iter().flat_map(|_| catalog.partitions(&table.name));
    table.foreign_keys.iter().chain(below.flat_map(|it| foreign_keys(catalog, it))).collect()
}

/// Those of an index's first keys that a foreign key's check can search by.
fn lead<'a>(index: &'a Index, key: &ForeignKey) -> BTreeSet<&'a String> {
    let keys = index.keys.iter().take_while(|it| it.collation.is_none());
    keys.map_while(|it| it.column.as_ref().filter(|it| key.columns.contains(it))).collect()
}

#[cfg(test)]
mod tests {
    use afs_core::IndexKey;

    use super::*;

    /// Its name has a letter for each column, and may end in a digit.
    fn index(name: &str) -> Index {
        let mut index = Index::default();
        (index.name, index.method) = (name.to_owned(), "btree".to_owned());
        for column in name.chars().filter(char::is_ascii_lowercase) {
            let mut key = IndexKey::default();
            (key.expression, key.column) = (column.into(), Some(column.into()));
            index.keys.push(key);
        }
        index
    }

    /// The columns `k` and `t` are a foreign key.
    fn dropped(indexes: Vec<Index>, scanned: &[&str]) -> String {
        let (mut table, mut key) = (Table::default(), ForeignKey::default());
        key.columns.extend(["k".to_owned(), "t".to_owned()]);
        (table.indexes, table.foreign_keys) = (indexes, vec![key]);
        let judge = |index: &Index| match scanned.contains(&&*index.name) {
            true => (Hold::UnlessCovered(String::new()), 1),
            false => (Hold::Free, 0),
        };
        let gone = choose_drops(&Catalog::default(), &table, &[], judge)
            .into_iter()
            .filter(|(_, kept)| kept.is_none());
        Vec::from_iter(gone.map(|(index, _)| index.name.clone())).join(" ")
    }

    #[test]
    fn whatever_is_needed_keeps_one_index() {
        for (names, scanned, expected) in [
            (&["a1", "a2", "a3"][..], &[][..], "a3 a2"),
            (&["a1", "a2"], &["a2"], "a1"),
            (&["a", "ab"], &["a"], "ab"),
            (&["a", "ab", "abc"], &["a", "ab", "abc"], "ab a"),
            (&["b", "ab"], &["b", "ab"], ""),
            (&["k", "ka", "ak"], &[], "ka ak"),
            (&["k", "ka"], &["ka"], "k"),
            (&["t", "ka"], &[], ""),
            (&["ak", "b"], &[], "b"),
        ] {
            assert_eq!(dropped(names.iter().copied().map(index).collect(), scanned), expected, "{names:?}");
        }
    }

    #[test]
    fn near_twins_do_not_cover_each_other() {
        let edits: [fn(&mut Index, &mut Index); 4] = [
            |a, _| a.keys[0].collation = Some("\"C\"".to_owned()),
            |a, _| a.keys[0].operator_class = Some("text_pattern_ops".to_owned()),
            |a, b| (a.unique, b.unique) = (true, true),
            |a, b| {
                (a.predicate, b.predicate) =
                    (Some("((x OR y) AND z)".into()), Some("(x OR (y AND z))".into()))
            },
        ];
        for edit in edits {
            let (mut a, mut b) = (index("a1"), index("a2"));
            edit(&mut a, &mut b);
            assert_eq!(dropped(vec![a, b], &["a1", "a2"]), "");
        }
    }
}
