//! What the server's counters say about tables, indexes and one write.

use std::collections::BTreeMap;
use std::time::Duration;

use afs_core::{
    Call, Catalog, QueryExecutor, Result, Statement, StatementKind, TableName, WritePrice, quote_ident,
    quote_literal,
};

const LIMIT: Duration = Duration::from_secs(60);
/// After this many updates, a row has reached a page with room.
const COMMITTED_REPEATS: usize = 2;
/// Whole pages after a checkpoint, and other sessions, only add to the WAL, so the least of this many is taken.
const TRACES: usize = 3;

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

impl TableActivity {
    /// The share of its updates that needed no new index entry.
    pub fn hot_share(&self) -> Option<f64> {
        (self.updated > 0).then(|| self.hot_updated as f64 / self.updated as f64)
    }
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

/// On a full page no update is heap-only, and one that is rolled back never leaves it, so that an index that ends
/// such updates would look free. Committed repeats that change no value move a fork's rows to where there is room, as
/// the application's own updates have done at the source.
pub async fn make_room_on_pages(
    session: &dyn QueryExecutor,
    call: &Call,
    role: Option<&String>,
    catalog: &Catalog,
) -> Result<()> {
    let Some(idle) = afs_sql::parameters::idle_update(&call.statement.sql) else { return Ok(()) };
    let literal = |value: &Option<String>| value.as_deref().map_or("NULL".to_owned(), quote_literal);
    let mut bound = call.clone();
    let sql = afs_sql::bind(&idle, &Vec::from_iter(call.statement.params.iter().map(literal)))?;
    bound.statement = Statement::new(sql, StatementKind::Update);
    let path = Vec::from_iter(catalog.search_path.iter().map(|schema| quote_ident(schema))).join(",");
    bound.settings.insert("search_path".to_owned(), path);
    let reach = session.reach(&bound).await?;
    let settings = bound
        .settings
        .iter()
        .map(|(name, value)| (name.as_str(), value))
        .chain(role.map(|role| ("role", role)));
    let set = |(name, value): (&str, &String)| {
        format!("SELECT set_config({}, {}, true);", quote_literal(name), quote_literal(value))
    };
    let sql = settings.map(set).collect::<String>() + &bound.statement.sql;
    // What a function does while it picks the rows would be committed too.
    for _ in 0..if reach.volatile_functions.is_empty() { COMMITTED_REPEATS } else { 0 } {
        commit_unobserved(session, &reach.tables, &sql, call.timeout).await?;
    }
    Ok(())
}

/// Commits a write to a fork with the update triggers and rules of these relations switched off. What they do
/// would stay on a clone, and whatever follows a queue, an outbox or a channel there would send it on.
async fn commit_unobserved(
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
#[derive(Clone, Copy, Debug)]
pub struct WriteTrace {
    wal_bytes: f64,
    /// The share of the rows that it and its triggers updated which needed no new index entry.
    hot: Option<f64>,
}

impl WriteTrace {
    /// The less WAL and the more HOT updates of two runs.
    #[must_use]
    pub fn cheaper(self, other: Self) -> Self {
        Self {
            wal_bytes: self.wal_bytes.min(other.wal_bytes),
            hot: self.hot.into_iter().chain(other.hot).reduce(f64::max),
        }
    }

    /// The price of going from this to `after`. `counters` are the source's, for the table that it writes.
    pub fn against(self, after: Self, counters: Option<&TableActivity>) -> WritePrice {
        let mut price = WritePrice::default();
        (price.wal_bytes_before, price.hot_before) = (self.wal_bytes, self.hot);
        (price.wal_bytes_after, price.hot_after) = (after.wal_bytes, after.hot);
        price.hot_at_source = self.hot.and(counters).and_then(TableActivity::hot_share);
        price
    }
}

/// Runs a write on a fork and rolls it back: a few times, unless it is `is_bulk`.
pub async fn trace_write(session: &dyn QueryExecutor, call: &Call, is_bulk: bool) -> Result<WriteTrace> {
    session.begin().await?;
    let work = async {
        let (first, mut wal_bytes) = (counters(session).await?, f64::MAX);
        let mut last = first;
        for _ in 0..if is_bulk { 1 } else { TRACES } {
            let (plan, now) = (session.analyze(call).await?, counters(session).await?);
            // The plan counts no other session's WAL, but none of its own triggers' and cascades' either.
            let only_checks = plan.triggers.iter().all(|trigger| trigger.constraint.is_some());
            let is_whole =
                plan.triggers.is_empty() || only_checks && call.statement.kind != StatementKind::Delete;
            wal_bytes = wal_bytes.min(plan.wal_bytes.filter(|_| is_whole).unwrap_or(now[0] - last[0]));
            last = now;
        }
        let (updated, hot) = (last[1] - first[1], last[2] - first[2]);
        Ok(WriteTrace { wal_bytes, hot: (updated > 0.0).then(|| hot / updated) })
    };
    let trace = work.await;
    session.rollback().await.and(trace)
}

/// The server's place in the WAL, the rows that this transaction has updated, and those of them that were heap-only.
async fn counters(session: &dyn QueryExecutor) -> Result<[f64; 3]> {
    let sql = "SELECT pg_catalog.pg_current_wal_insert_lsn() - '0/0', sum(n_tup_upd), sum(n_tup_hot_upd) \
        FROM pg_catalog.pg_stat_xact_user_tables";
    let row = session.query(sql, LIMIT).await?.concat();
    Ok([0, 1, 2].map(|at| row.get(at).cloned().flatten().and_then(|text| text.parse().ok()).unwrap_or(0.0)))
}
