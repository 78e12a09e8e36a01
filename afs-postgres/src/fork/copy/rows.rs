//! Moving rows and sequence positions, in the source's physical order and under one snapshot.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use afs_core::{Progress, Result, quote_literal, units};
use bytes::Bytes;
use futures_util::{SinkExt, TryFutureExt, TryStreamExt};

use super::selection::{Relation, Selection};
use crate::error::failed;
use crate::fork::link::Link;

/// With `row_security` off, a policy that appeared since the check is an error and not a filter.
const READ_SETTINGS: &str = "SET LOCAL row_security = off; SET LOCAL synchronize_seqscans = off; \
    SET LOCAL max_parallel_workers_per_gather = 0; SET LOCAL enable_seqscan = on; SET LOCAL enable_indexscan = off; \
    SET LOCAL enable_bitmapscan = off; SET LOCAL enable_tidscan = on; SET LOCAL statement_timeout = '6h'";

/// A table that is read in parts starts with this many pages. Later parts grow or shrink to take about `PART_TIME`.
const FEWEST_PAGES: u64 = 8;
const PART_TIME: Duration = Duration::from_millis(300);

const REPORT_EVERY_BYTES: usize = 16 << 20;

/// Where the role may not read a sequence, it is moved past the values in its column.
pub(in crate::fork) const OWNED_SEQUENCES: &str = "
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
    /// Whether a second connection watches for sessions that wait on the source.
    pub(super) is_watched: &'a AtomicBool,
    pub(super) progress: &'a Progress,
}

/// SQL that keeps the tables from being emptied or rewritten. It waits for none while it holds another.
pub(super) fn locks(selection: &Selection) -> String {
    let tables =
        selection.tables().filter(|table| table.kind == 'r').filter_map(|table| table.read_through.as_ref());
    tables.map(|name| format!("LOCK TABLE {name} IN ACCESS SHARE MODE NOWAIT;")).collect()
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
            _ => format!("ONLY {name} WHERE true"),
        };
        let encoding = quote_literal(self.encoding);
        let list = if columns.is_empty() { String::new() } else { format!("({columns})") };
        let read = |pages: &str| {
            format!("COPY (SELECT {columns} FROM {from} {pages}) TO STDOUT (ENCODING {encoding})")
        };
        let write = format!("COPY {name} {list} FROM STDIN (ENCODING {encoding}, FREEZE {freeze})");
        self.source.attend(self.stream(table, read, &write).map_err(failed)).await?;
        self.fork.run(&format!("{} COMMIT", recast('m'))).await
    }

    async fn stream(
        &self,
        table: &Relation,
        read: impl Fn(&str) -> String,
        write: &str,
    ) -> Result<(), tokio_postgres::Error> {
        let mut sink = pin!(self.fork.turn().client().copy_in::<_, Bytes>(write).await?);
        let (mut sent, mut reported, mut next, mut part) = (0, 0, Some(0), FEWEST_PAGES);
        while let Some(start) = next {
            // Unwatched, the reading connection has to come up for air and look for itself. Otherwise one scan is
            // kinder, since it does not sweep the source's cache.
            let in_parts = table.is_heap && !self.is_watched.load(Ordering::Relaxed);
            next = Some(start + part).filter(|end| in_parts && Some(*end) < table.pages);
            let mut pages = if start > 0 { format!("AND ctid >= '({start},0)'") } else { String::new() };
            pages.extend(next.map(|end| format!(" AND ctid < '({end},0)'")));
            let began = Instant::now();
            let mut rows = pin!(self.source.turn().client().copy_out(&read(&pages)).await?);
            while let Some(row) = rows.try_next().await? {
                sent += row.len();
                sink.feed(row).await?;
                if sent - reported > REPORT_EVERY_BYTES {
                    reported = sent;
                    self.progress.step(format!("Copying {}: {}", table.name, units::size(sent as f64)));
                }
            }
            part = ((part as f64 * PART_TIME.div_duration_f64(began.elapsed()).min(2.0)) as u64)
                .max(FEWEST_PAGES);
        }
        sink.finish().await.map(drop)
    }
}
