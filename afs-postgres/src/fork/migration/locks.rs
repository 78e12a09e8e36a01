//! What a step held up: the locks of its transaction, beside the rows that the server's counters show it to have read.

use std::collections::{BTreeMap, BTreeSet};

use afs_core::check::{Blocks, Lock, Step};
use afs_core::{Result, TableName};
use afs_sql::migration::suggest_online_form;
use serde::Deserialize;

use crate::fork::link::Link;

/// A step that reads or writes this many rows is taken to grow with its table, whichever that is. Fewer are a
/// framework's note of its version, or a lookup.
const MANY_ROWS: i64 = 1000;
/// Autovacuum's default for analysing a table: this many changed rows, and this share of them all.
const VACUUM_AFTER: (f64, f64) = (50.0, 0.1);
const ROW_LOCKS: &str = "RowLocks";
const EXCLUSIVE: &str = "AccessExclusiveLock";
/// The modes that are worth showing, the weakest first.
const MODES: [(&str, Blocks); 7] = [
    ("RowExclusiveLock", Blocks::None),
    ("ShareUpdateExclusiveLock", Blocks::None),
    (ROW_LOCKS, Blocks::Writes),
    ("ShareLock", Blocks::Writes),
    ("ShareRowExclusiveLock", Blocks::Writes),
    ("ExclusiveLock", Blocks::Writes),
    (EXCLUSIVE, Blocks::Reads),
];

const RELATIONS: &str = "
    SELECT c.oid::int8, json_build_object('schema', n.nspname, 'name', root.relname) AS table,
           c.relkind IN ('i', 'I') AS is_index, t.relkind IN ('m', 'v') AS is_view, t.relkind = 'p' AS is_partitioned,
           t.relkind = 'v' OR pg_relation_size(t.oid) > 0
               OR EXISTS (SELECT FROM pg_partition_tree(t.oid) WHERE pg_relation_size(relid) > 0) AS has_rows
    FROM pg_class c LEFT JOIN pg_index i ON i.indexrelid = c.oid
    JOIN pg_class t ON t.oid = coalesce(i.indrelid, c.oid)
    JOIN pg_class root ON root.oid = coalesce(pg_partition_root(t.oid), t.oid)
    JOIN pg_namespace n ON n.oid = root.relnamespace
    WHERE c.oid >= 16384 AND t.relkind IN ('r', 'p', 'm', 'v') AND t.relpersistence <> 't'";

/// A session reports its counts between transactions, so each is the sum of what it has and has not reported.
const READINGS: &str = "
    WITH held AS (SELECT relation AS oid, array_agg(mode) AS modes FROM pg_locks
                  WHERE pid = {pid} AND locktype = 'relation' AND relation >= 16384 GROUP BY 1)
    SELECT oid::int8, coalesce(modes, '{}') AS modes, pg_relation_filenode(oid)::int8 AS file,
           CASE WHEN relkind IN ('r', 'm') AND relpersistence <> 't'
                THEN relnamespace::regnamespace || '.' || quote_ident(relname) END AS name,
           greatest(reltuples, 0) AS rows, (SELECT indrelid::int8 FROM pg_index WHERE indexrelid = wanted.oid) AS indexes,
           pg_stat_get_tuples_returned(oid) + pg_stat_get_xact_tuples_returned(oid) AS read,
           pg_stat_get_tuples_inserted(oid) + pg_stat_get_xact_tuples_inserted(oid) AS inserted,
           pg_stat_get_tuples_updated(oid) + pg_stat_get_xact_tuples_updated(oid)
               + pg_stat_get_tuples_deleted(oid) + pg_stat_get_xact_tuples_deleted(oid) AS changed
    FROM (SELECT oid FROM held UNION SELECT oid FROM pg_class WHERE oid >= 16384 AND {also}) wanted
    LEFT JOIN held USING (oid) LEFT JOIN pg_class USING (oid)";

pub(super) fn blocks(mode: &str) -> Blocks {
    MODES.iter().find(|(name, _)| *name == mode).map_or(Blocks::None, |(_, blocks)| *blocks)
}

/// A table, a view or an index as it was before the migration, or one that has since been committed in its place or
/// on it. The application uses no other.
#[derive(Clone, Deserialize)]
struct Relation {
    oid: u32,
    table: TableName,
    is_index: bool,
    is_view: bool,
    is_partitioned: bool,
    has_rows: bool,
}

/// A relation's locks and counters at one moment.
#[derive(Clone, Default, Deserialize)]
pub(super) struct Reading {
    pub oid: u32,
    pub modes: Vec<String>,
    file: Option<u32>,
    /// Only what can be vacuumed has one.
    name: Option<String>,
    rows: f64,
    /// The table of an index.
    indexes: Option<u32>,
    read: i64,
    inserted: i64,
    changed: i64,
}

pub(super) struct Ledger {
    relations: BTreeMap<u32, Relation>,
    first: BTreeMap<u32, Reading>,
    last: BTreeMap<u32, Reading>,
    /// The relations that a step has locked, whose counters may have been reported since.
    touched: BTreeSet<u32>,
    /// The open transaction's strongest mode on each table, as a place among [`MODES`]; absent before its first work.
    held: Option<BTreeMap<TableName, usize>>,
    /// The rows that it has updated or deleted.
    locked_rows: BTreeMap<u32, i64>,
    /// Its first step.
    start: usize,
}

impl Ledger {
    pub async fn open(link: &Link, pid: u32) -> Result<Self> {
        let relations = link.rows::<Relation>(RELATIONS).await?.into_iter().map(|it| (it.oid, it)).collect();
        let (first, last, touched, held, locked_rows, start) = Default::default();
        let mut ledger = Self { relations, first, last, touched, held, locked_rows, start };
        ledger.restart(link, pid).await?;
        ledger.first = ledger.last.clone();
        Ok(ledger)
    }

    /// The relations that are locked or ever were, or else all.
    pub async fn read(&self, link: &Link, pid: u32, all: bool) -> Result<Vec<Reading>> {
        let touched = Vec::from_iter(self.touched.iter().map(u32::to_string)).join(",");
        let also = if all { "true".to_owned() } else { format!("oid = ANY ('{{{touched}}}')") };
        link.rows(&READINGS.replace("{pid}", &pid.to_string()).replace("{also}", &also)).await
    }

    /// Takes the counters from which a transaction's work is counted, unless it has begun to work.
    pub async fn begin(&mut self, link: &Link, pid: u32) -> Result<()> {
        if self.held.is_none() {
            self.last.extend(self.read(link, pid, false).await?.into_iter().map(|it| (it.oid, it)));
            self.held = Some(BTreeMap::new());
        }
        Ok(())
    }

    /// Takes all counters afresh.
    pub async fn restart(&mut self, link: &Link, pid: u32) -> Result<()> {
        self.last = self.read(link, pid, true).await?.into_iter().map(|it| (it.oid, it)).collect();
        Ok(())
    }

    /// Writes into a step what it did. With `is_one_transaction`, the rows that it changed stayed locked.
    pub fn note(&mut self, steps: &mut [Step], at: usize, readings: Vec<Reading>, is_one_transaction: bool) {
        let (earlier, mut held) = (self.held.take().unwrap_or_default(), BTreeMap::<TableName, usize>::new());
        let (mut with_rows, mut is_long, mut is_partitioned) = (BTreeSet::new(), false, false);
        let [mut scanned, mut rewritten, mut changed] = [const { BTreeSet::new() }; 3];
        for mut now in readings {
            let was = self.last.insert(now.oid, now.clone()).unwrap_or_default();
            let (read, updated, inserted) =
                (now.read - was.read, now.changed - was.changed, now.inserted - was.inserted);
            self.touched.extend((!now.modes.is_empty() || read + updated + inserted > 0).then_some(now.oid));
            is_long |= read.max(updated).max(inserted) >= MANY_ROWS;
            let Some(relation) = self.relations.get(&now.oid) else { continue };
            let has_new_file = now.file.is_some() && now.file != was.file;
            now.modes.extend(has_new_file.then(|| EXCLUSIVE.to_owned()));
            let is_rebuilt = has_new_file && relation.is_index && now.rows > 0.0;
            let has_new_file = has_new_file && !relation.is_index;
            // TRUNCATE gives a table a new file too, and reads nothing.
            let is_rewritten =
                has_new_file && relation.has_rows && (read > 0 || now.rows > 0.0 || inserted > 0);
            let is_scanned =
                !relation.is_index && read > 0 && (read >= MANY_ROWS || 2.0 * read as f64 >= was.rows);
            let locked_rows = self.locked_rows.entry(now.oid).or_default();
            *locked_rows += if is_one_transaction { updated } else { 0 };
            now.modes.extend((*locked_rows >= MANY_ROWS).then(|| ROW_LOCKS.to_owned()));
            // Planning a statement locks every index of its tables. Nothing writes to a view but its refresh.
            let counts = |mode: &&String| {
                *mode == EXCLUSIVE
                    || !relation.is_index && (!relation.is_view || blocks(mode) == Blocks::None)
            };
            let places =
                now.modes.iter().filter(counts).filter_map(|mode| MODES.iter().position(|it| it.0 == mode));
            if let Some(place) = places.max() {
                let strongest = held.entry(relation.table.clone()).or_default();
                *strongest = place.max(*strongest);
                is_long |= MODES[place].1 != Blocks::None && (is_scanned || is_rewritten || is_rebuilt);
                is_partitioned |= MODES[place].1 != Blocks::None && relation.is_partitioned;
            }
            with_rows.extend(relation.has_rows.then_some(&relation.table));
            scanned.extend(is_scanned.then(|| relation.table.clone()));
            rewritten.extend(is_rewritten.then(|| relation.table.clone()));
            changed.extend(
                (updated + inserted > 0 || has_new_file && !is_rewritten).then(|| relation.table.clone()),
            );
        }
        let worst = |locks: &BTreeMap<TableName, usize>| {
            let on_rows = locks.iter().filter(|(table, _)| is_long && with_rows.contains(table));
            on_rows.map(|(_, place)| MODES[*place].1).max().unwrap_or_default()
        };
        let step = &mut steps[at];
        step.blocks = worst(&held);
        for (table, place) in &held {
            let (mode, blocks) = MODES[*place];
            if earlier.get(table) != Some(place) || step.blocks != Blocks::None && blocks != Blocks::None {
                let mut lock = Lock::default();
                (lock.table, lock.mode, lock.blocks) = (table.clone(), mode.to_owned(), blocks);
                step.locks.push(lock);
            }
        }
        [step.scanned, step.rewritten, step.changed] = [scanned, rewritten, changed].map(Vec::from_iter);
        if step.blocks != Blocks::None {
            suggest_online_form(step, worst(&earlier) < step.blocks, is_partitioned);
        }
        self.held = Some(held);
    }

    /// Ends the transaction with this step, which settles how long each of its locks was held.
    pub fn release(&mut self, steps: &mut [Step], at: usize) {
        let mut ms = 0.0;
        for step in steps[self.start..=at].iter_mut().rev() {
            ms += step.ms;
            step.locks.iter_mut().for_each(|lock| lock.ms = ms);
        }
        let known = self
            .first
            .values()
            .filter_map(|it| Some((it.name.as_ref()?, self.relations.get(&it.oid)?.clone())));
        let known = BTreeMap::from_iter(known);
        for Reading { oid, name, .. } in self.last.values() {
            if let Some(former) = name.as_ref().and_then(|name| known.get(name)).cloned() {
                self.relations.entry(*oid).or_insert(Relation { oid: *oid, ..former });
            }
        }
        for Reading { oid, indexes, .. } in self.last.values() {
            if let Some(table) = indexes.and_then(|table| self.relations.get(&table)).cloned() {
                self.relations.entry(*oid).or_insert(Relation { oid: *oid, is_index: true, ..table });
            }
        }
        (self.held, self.locked_rows, self.start) = (None, BTreeMap::new(), at + 1);
    }

    /// The tables that the migration has changed enough of.
    pub async fn due_for_vacuum(&self, link: &Link, pid: u32) -> Result<Vec<String>> {
        let is_due = |now: &Reading| {
            let was = self.first.get(&now.oid).cloned().unwrap_or_default();
            (now.changed + now.inserted - was.changed - was.inserted) as f64
                > VACUUM_AFTER.0 + VACUUM_AFTER.1 * was.rows
        };
        Ok(self.read(link, pid, false).await?.into_iter().filter(is_due).filter_map(|it| it.name).collect())
    }
}
