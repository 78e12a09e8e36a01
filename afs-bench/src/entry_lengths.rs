//! Whether a table's values leave an index room for longer ones.

use std::time::Duration;

use afs_core::{Catalog, Change, Error, QueryExecutor, Result};
use afs_sql::index_limits::{MAX_ENTRY_BYTES, longest_entry};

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
        let longest = session.query(&sql, limit).await?.concat().pop().flatten();
        if longest.and_then(|bytes| bytes.parse::<u64>().ok()) > Some(SAFE_ENTRY_BYTES.into()) {
            let message = format!(
                "values of over {SAFE_ENTRY_BYTES} bytes are stored, and the index would refuse one of about 2,700"
            );
            return Err(Error::refused(message).with_sqlstate(ENTRY_TOO_LONG));
        }
    }
    Ok(())
}
