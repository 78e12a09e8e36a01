//! Names for new objects.

use afs_core::{Catalog, TableName};
use xxhash_rust::xxh3::xxh3_64;

/// The server cuts longer names short.
pub(crate) const MAX_NAME_BYTES: usize = 63;

/// A name like `{table}_{suffix}` in the table's schema that nothing in the catalog has. The same arguments
/// give the same name.
pub fn free_name(catalog: &Catalog, table: &TableName, suffix: &str) -> TableName {
    let whole = format!("{}_{suffix}", table.name);
    let numbered = |n: usize| {
        let mut name = if n == 0 { whole.clone() } else { format!("{whole}{n}") };
        if name.len() > MAX_NAME_BYTES {
            let tag = digest(&name);
            name.truncate(name.floor_char_boundary(MAX_NAME_BYTES - tag.len() - 1));
            name = format!("{name}_{tag}");
        }
        TableName::new(&table.schema, name)
    };
    let taken = (0..).take_while(|n| catalog.taken_names.contains(&numbered(*n))).count();
    numbered(taken)
}

/// Six hex digits that tell like definitions apart.
pub(crate) fn digest(text: &str) -> String {
    format!("{:06x}", xxh3_64(text.as_bytes()) >> 40)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_free_short_and_distinct() {
        let mut catalog = Catalog::default();
        catalog.taken_names.insert(TableName::new("s", "t_idx"));
        assert_eq!(free_name(&catalog, &TableName::new("s", "t"), "idx").name, "t_idx1");
        let long = TableName::new("s", "é".repeat(31));
        let (one, other) = (free_name(&catalog, &long, "a_idx"), free_name(&catalog, &long, "b_idx"));
        assert!(one != other && one.name.len() <= MAX_NAME_BYTES);
    }
}
