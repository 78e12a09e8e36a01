//! A record of how a statement's tables were defined, by which `apply` tells that they are as measured.

use std::collections::BTreeMap;

use afs_core::{Object, TableName};
use xxhash_rust::xxh3::xxh3_64;

pub(crate) fn table_digests(inventory: &[Object], tables: &[TableName]) -> BTreeMap<String, String> {
    let digest = |table: &TableName| {
        let own =
            inventory.iter().filter(|object| object.name == *table || object.table.as_ref() == Some(table));
        let text: Vec<_> = own.map(|object| format!("{} {}", object.name, object.definition)).collect();
        format!("{:016x}", xxh3_64(text.join("\n").as_bytes()))
    };
    tables.iter().map(|table| (table.to_string(), digest(table))).collect()
}
