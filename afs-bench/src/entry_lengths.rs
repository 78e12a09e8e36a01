//! What a table's values mean for an index that can refuse a long one: how near they come, and what else would do.

use std::time::Duration;

use afs_core::{Catalog, Change, Error, Index, Plan, QueryExecutor, Result};
use afs_sql::index_limits::{self, MAX_ENTRY_BYTES, is_searched, long_keys, longest_entry, most_duplicates};

use crate::faults::within_limit;

/// The server's code for an entry that does not fit its index.
pub const ENTRY_TOO_LONG: &str = "54000";
/// Where stored values come this near to the limit, later ones may well pass it.
const SAFE_ENTRY_BYTES: u32 = MAX_ENTRY_BYTES / 4;

/// Fails with [`ENTRY_TOO_LONG`] unless the longest entry of each index would be far below its limit.
pub async fn check_entry_lengths(
    session: &dyn QueryExecutor,
    changes: &[Change],
    catalog: &Catalog,
    limit: Duration,
) -> Result<()> {
    for change in changes {
        let Change::Index(index) = change else { continue };
        let Some(sql) = catalog.table(&index.table).and_then(|table| longest_entry(index, table)) else {
            continue;
        };
        if number(session, &sql, limit).await? > SAFE_ENTRY_BYTES.into() {
            let message = format!(
                "values of over {SAFE_ENTRY_BYTES} bytes are stored, and the index would refuse one of about 2,700"
            );
            return Err(Error::refused(message).with_sqlstate(ENTRY_TOO_LONG));
        }
    }
    Ok(())
}

/// The indexes that take every row, and might do a B-tree's work for these plans.
pub async fn safer_forms(
    session: &dyn QueryExecutor,
    index: &Index,
    catalog: &Catalog,
    plans: &[&Plan],
    limit: Duration,
) -> Result<Vec<Index>> {
    let Some(table) = catalog.table(&index.table).filter(|_| index.method == "btree") else {
        return Ok(Vec::new());
    };
    let mut searched = Vec::new();
    for key in long_keys(index, table) {
        if is_searched(key, table, plans) {
            let duplicates = within_limit(number(session, &most_duplicates(index, key), limit).await)?;
            searched.push((key, duplicates.unwrap_or(u64::MAX)));
        }
    }
    Ok(index_limits::safer_forms(index, table, &searched))
}

/// 0 where there is no row.
async fn number(session: &dyn QueryExecutor, sql: &str, limit: Duration) -> Result<u64> {
    let value = session.query(sql, limit).await?.concat().pop().flatten();
    Ok(value.and_then(|text| text.parse().ok()).unwrap_or(0))
}
