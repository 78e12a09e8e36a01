//! What the server's counters say about tables, indexes and one write.

use std::collections::BTreeMap;
use std::time::Duration;

use afs_core::{Call, QueryExecutor, Result, RowSink, TableName, quote_literal};

const LIMIT: Duration = Duration::from_secs(60);

/// What has happened to a table, with its partitions, chunks or heirs, since the counters were reset.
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
    let mut tables: BTreeMap<_, TableActivity> = BTreeMap::new();
    for row in session.query(include_str!("activity.sql"), LIMIT).await? {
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

/// Commits a write to a fork with the update triggers and rules of these relations switched off. What they do
/// would stay on a clone, and whatever follows a queue, an outbox or a channel there would send it on.
pub async fn commit_unobserved(
    session: &dyn QueryExecutor,
    relations: &[TableName],
    sql: &str,
    limit: Duration,
) -> Result<()> {
    let names: Vec<_> = relations.iter().map(|name| quote_literal(&name.to_string())).collect();
    let switches = format!(
        "WITH RECURSIVE tree (oid) AS (
             SELECT pg_catalog.to_regclass(name)::oid FROM unnest(ARRAY[{}]::text[]) AS name
             UNION SELECT inhrelid FROM pg_catalog.pg_inherits JOIN tree ON inhparent = tree.oid
         ), observer (relation, what, state) AS (
             SELECT tgrelid, 'TRIGGER ' || quote_ident(tgname), tgenabled FROM pg_catalog.pg_trigger
             WHERE NOT tgisinternal AND tgtype & 16 <> 0
             UNION ALL SELECT ev_class, 'RULE ' || quote_ident(rulename), ev_enabled FROM pg_catalog.pg_rewrite
             WHERE ev_type = '2')
         SELECT format('ALTER TABLE ONLY %I.%I DISABLE %s;', nspname, relname, what),
                format('ALTER TABLE ONLY %I.%I ENABLE %s %s;', nspname, relname,
                       CASE state WHEN 'A' THEN 'ALWAYS' END, what)
         FROM observer JOIN tree ON tree.oid = relation JOIN pg_catalog.pg_class c ON c.oid = relation
           JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
         WHERE state IN ('O', 'A')",
        names.join(", ")
    );
    let rows = session.query(&switches, LIMIT).await?;
    let [off, on] = [0, 1].map(|at| rows.iter().filter_map(|row| row[at].as_deref()).collect::<String>());
    let unit = format!("{off} {sql}\n; SET CONSTRAINTS ALL IMMEDIATE; SET LOCAL role TO DEFAULT; {on}");
    session.execute(&unit, limit).await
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
