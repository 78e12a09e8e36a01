//! Moving rows and sequence positions, in the source's physical order and under one snapshot.

use std::pin::pin;

use afs_core::{Progress, Result, quote_literal, units};
use bytes::Bytes;
use futures_util::{SinkExt, TryStreamExt};

use super::selection::{Relation, Selection};
use crate::fork::link::Link;

/// With `row_security` off, a policy that appeared since the check is an error and not a filter.
const READ_SETTINGS: &str = "SET LOCAL row_security = off; SET LOCAL synchronize_seqscans = off; \
    SET LOCAL max_parallel_workers_per_gather = 0; SET LOCAL enable_seqscan = on; SET LOCAL enable_indexscan = off; \
    SET LOCAL enable_bitmapscan = off; SET LOCAL statement_timeout = '6h'";

const REPORT_EVERY_BYTES: usize = 16 << 20;

/// Where the role may not read a sequence, it is moved past the values in its column.
const OWNED_SEQUENCES: &str = "
    SELECT format('SELECT setval(%s, max(%I)) FROM %s HAVING max(%2$I) BETWEEN %4$s AND %5$s',
                  s.seqrelid, a.attname, a.attrelid::regclass, s.seqmin, s.seqmax)
    FROM pg_sequence s
    JOIN pg_depend d ON d.classid = 'pg_class'::regclass AND d.objid = s.seqrelid AND d.refclassid = d.classid
    JOIN pg_attribute a ON a.attrelid = d.refobjid AND a.attnum = d.refobjsubid
    WHERE s.seqincrement > 0 AND a.atttypid = ANY ('{int2,int4,int8}'::regtype[])
      AND pg_sequence_last_value(s.seqrelid) IS NULL";

pub(super) struct Mover<'a> {
    pub(super) source: &'a Link,
    pub(super) fork: &'a Link,
    /// The encoding of both databases, so that no byte is converted.
    pub(super) encoding: &'a str,
    /// Whether the fork's catalog may be written.
    pub(super) superuser: bool,
    pub(super) progress: &'a Progress,
}

/// Keeps the tables from being emptied or rewritten under the snapshot.
pub(super) async fn lock(source: &Link, selection: &Selection) -> Result<()> {
    let tables =
        selection.tables().filter(|table| table.kind == 'r').filter_map(|table| table.read_through.as_ref());
    let locks: Vec<_> = tables.map(|name| format!("LOCK TABLE {name} IN ACCESS SHARE MODE")).collect();
    source.run(&locks.join(";")).await
}

impl Mover<'_> {
    /// Returns the materialized views that are still to be computed.
    pub(super) async fn move_all<'s>(&self, selection: &'s Selection) -> Result<Vec<&'s Relation>> {
        self.source.run(READ_SETTINGS).await?;
        let (moved, to_compute): (Vec<_>, Vec<_>) =
            selection.tables().partition(|table| table.kind == 'r' || self.superuser);
        for table in moved {
            self.move_table(table)
                .await
                .map_err(|error| error.context(format!("could not copy {}", table.name)))?;
        }
        let positions = "SELECT format('SELECT setval(to_regclass(%L), %s)', format('%I.%I', schemaname, sequencename), \
                         last_value) FROM pg_sequences WHERE last_value IS NOT NULL";
        self.fork.run(&self.source.column::<String>(positions).await?.join(";")).await?;
        self.fork.run(&self.fork.column::<String>(OWNED_SEQUENCES).await?.join(";")).await?;
        Ok(to_compute)
    }

    async fn move_table(&self, table: &Relation) -> Result<()> {
        let Relation { name, columns, .. } = table;
        self.progress.step(format!("Copying {name}"));
        // Refreshing a materialized view would hide how stale it is. For one transaction it passes as a table.
        let recast = |kind: char| match table.kind {
            'm' => format!(
                "UPDATE pg_class SET relkind = '{kind}', relispopulated = true WHERE oid = {}::regclass;",
                quote_literal(name)
            ),
            _ => String::new(),
        };
        // Frozen pages are all-visible, which an index-only scan needs. They are so only if most are at the source.
        let freeze = table.visible_pages * 2 > table.pages.unwrap_or(0);
        self.fork.run(&format!("BEGIN; {} TRUNCATE ONLY {name}", recast('r'))).await?;

        let from = match (&table.read_through, &table.condition) {
            (Some(parent), Some(condition)) => format!("{parent} WHERE {condition}"),
            _ => format!("ONLY {name}"),
        };
        let encoding = quote_literal(self.encoding);
        let list = if columns.is_empty() { String::new() } else { format!("({columns})") };
        let read = format!("COPY (SELECT {columns} FROM {from}) TO STDOUT (ENCODING {encoding})");
        let write = format!("COPY {name} {list} FROM STDIN (ENCODING {encoding}, FREEZE {freeze})");
        self.source.attend(self.stream(name, &read, &write)).await?;
        self.fork.run(&format!("{} COMMIT", recast('m'))).await
    }

    async fn stream(&self, name: &str, read: &str, write: &str) -> Result<(), tokio_postgres::Error> {
        let mut sink = pin!(self.fork.client().copy_in::<_, Bytes>(write).await?);
        let mut rows = pin!(self.source.client().copy_out(read).await?);
        let (mut sent, mut reported) = (0, 0);
        while let Some(row) = rows.try_next().await? {
            sent += row.len();
            sink.feed(row).await?;
            if sent - reported > REPORT_EVERY_BYTES {
                reported = sent;
                self.progress.step(format!("Copying {name}: {}", units::size(sent as f64)));
            }
        }
        sink.finish().await.map(drop)
    }
}
