//! What the server's counters say about tables, indexes and one write.

use std::collections::BTreeMap;
use std::time::Duration;

use afs_core::{Call, QueryExecutor, Result, RowSink, TableName};

const LIMIT: Duration = Duration::from_secs(60);

/// What has happened to a table, or a whole partition tree, since the counters were reset.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct TableActivity {
    /// Rows inserted.
    pub inserted: u64,
    /// Rows updated.
    pub updated: u64,
    /// Those of them that needed no new index entry.
    pub hot_updated: u64,
    /// Rows deleted.
    pub deleted: u64,
    /// How often each of its indexes was scanned, and its size.
    pub indexes: BTreeMap<String, (u64, u64)>,
}

/// The counters of every user table.
pub async fn read_activity(session: &dyn QueryExecutor) -> Result<BTreeMap<TableName, TableActivity>> {
    let sql = "WITH roots AS (SELECT c.oid, n.nspname, c.relname FROM pg_catalog.pg_class c
            JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace)
        SELECT r.nspname, r.relname, NULL, sum(n_tup_ins), sum(n_tup_upd), sum(n_tup_hot_upd), sum(n_tup_del)
        FROM pg_catalog.pg_stat_user_tables s
          JOIN roots r ON r.oid = coalesce(pg_catalog.pg_partition_root(s.relid), s.relid) GROUP BY 1, 2
        UNION ALL
        SELECT r.nspname, r.relname, i.relname, sum(idx_scan), sum(pg_catalog.pg_relation_size(s.indexrelid)), 0, 0
        FROM pg_catalog.pg_stat_user_indexes s
          JOIN roots i ON i.oid = coalesce(pg_catalog.pg_partition_root(s.indexrelid), s.indexrelid)
          JOIN pg_catalog.pg_index x ON x.indexrelid = i.oid JOIN roots r ON r.oid = x.indrelid GROUP BY 1, 2, 3";
    let mut tables: BTreeMap<_, TableActivity> = BTreeMap::new();
    for row in session.query(sql, LIMIT).await? {
        let text = |at: usize| row[at].clone().unwrap_or_default();
        let count = |at: usize| text(at).parse().unwrap_or(0);
        let table = tables.entry(TableName::new(text(0), text(1))).or_default();
        match &row[2] {
            Some(index) => drop(table.indexes.insert(index.clone(), (count(3), count(4)))),
            None => {
                (table.inserted, table.updated) = (count(3), count(4));
                (table.hot_updated, table.deleted) = (count(5), count(6));
            }
        }
    }
    Ok(tables)
}

/// What one call of a write did besides taking time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct WriteTrace {
    /// The bytes by which the server's WAL grew meanwhile.
    pub wal_bytes: f64,
    /// Rows updated, by its triggers too.
    pub updated: f64,
    /// Those of them that needed no new index entry.
    pub hot_updated: f64,
}

/// Runs a write on a fork, inside the caller's transaction, and rolls it back.
pub async fn trace_write(session: &dyn QueryExecutor, call: &Call) -> Result<WriteTrace> {
    const COUNTERS: &str = "SELECT pg_catalog.pg_current_wal_insert_lsn() - '0/0', sum(n_tup_upd), \
        sum(n_tup_hot_upd) FROM pg_catalog.pg_stat_xact_user_tables";
    struct Counters([f64; 3]);
    impl RowSink for Counters {
        fn row(&mut self, result: usize, values: &[Option<&str>]) -> Result<()> {
            for (counter, value) in self.0.iter_mut().zip(values).filter(|_| result > 0) {
                *counter = value.and_then(|value| value.parse().ok()).unwrap_or(0.0) - *counter;
            }
            Ok(())
        }
    }
    let mut counters = Counters([0.0; 3]);
    for row in session.query(COUNTERS, LIMIT).await? {
        counters.row(1, &row.iter().map(Option::as_deref).collect::<Vec<_>>())?;
    }
    session.answer(call, &[COUNTERS.to_owned()], &mut counters).await?;
    let [wal_bytes, updated, hot_updated] = counters.0;
    Ok(WriteTrace { wal_bytes, updated, hot_updated })
}
