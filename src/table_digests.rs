//! A record of how a statement's tables were defined, by which `apply` tells that they are as measured.

use std::collections::{BTreeMap, BTreeSet};

use afs_core::{Object, ObjectKind, TableName};
use xxhash_rust::xxh3::xxh3_64;

/// The digests to record. Partitions, chunks and heirs come and go as a matter of routine, so they have none beside
/// their parent's, and are no part of that.
pub(crate) fn table_digests(inventory: &[Object], tables: &[TableName]) -> BTreeMap<String, String> {
    let mut whole: BTreeSet<_> = tables.iter().cloned().collect();
    let all = whole.clone();
    for part in inventory.iter().filter(|object| object.kind == ObjectKind::Table) {
        if part.table.as_ref().is_some_and(|parent| all.contains(parent)) {
            whole.remove(&part.name);
        }
    }
    digests(inventory, &Vec::from_iter(whole))
}

/// For each table, a digest of each of its aspects, such as `definition:1f3a.. indexes:90c2..`.
pub(crate) fn digests(inventory: &[Object], tables: &[TableName]) -> BTreeMap<String, String> {
    let mut texts: BTreeMap<_, BTreeMap<_, String>> =
        tables.iter().map(|table| (table, BTreeMap::new())).collect();
    for object in inventory {
        let (aspect, table) = match (object.kind, &object.table) {
            (ObjectKind::Table | ObjectKind::View | ObjectKind::MaterializedView, _) => {
                ("definition", &object.name)
            }
            (ObjectKind::Index, Some(table)) => ("indexes", table),
            (ObjectKind::Constraint, Some(table)) => ("constraints", table),
            (ObjectKind::Trigger, Some(table)) => ("triggers", table),
            (ObjectKind::Policy, Some(table)) => ("policies", table),
            (ObjectKind::Statistics, Some(table)) => ("statistics", table),
            _ => continue,
        };
        if let Some(aspects) = texts.get_mut(table) {
            *aspects.entry(aspect).or_default() += &format!("{} {}\n", object.name, object.definition);
        }
    }
    let digest = |(aspect, text): (&str, String)| format!("{aspect}:{:016x}", xxh3_64(text.as_bytes()));
    let digests = |aspects: BTreeMap<_, _>| aspects.into_iter().map(digest).collect::<Vec<_>>().join(" ");
    texts.into_iter().map(|(table, aspects)| (table.to_string(), digests(aspects))).collect()
}

/// How two digests of a table differ, in words.
#[cfg_attr(not(feature = "postgres"), allow(dead_code))]
pub(crate) fn difference(table: &str, then: &str, now: &str) -> Option<String> {
    let [then, now] = [then, now].map(|digests| digests.split_whitespace().collect::<BTreeSet<_>>());
    let aspects: BTreeSet<_> =
        then.symmetric_difference(&now).filter_map(|digest| digest.split(':').next()).collect();
    (!aspects.is_empty()).then(|| match now.is_empty() {
        true => format!("{table} is gone"),
        false => format!("{table} has changed in its {}", Vec::from_iter(aspects).join(" and ")),
    })
}
