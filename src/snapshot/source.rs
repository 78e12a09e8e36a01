//! A filled snapshot as the pipelines see it: its workload, and what cannot be measured on it.

use std::sync::Arc;

use afs_core::{Database, Error, Footprint, Reach, Result, Synthetic, TableName};
use afs_postgres::Filled;
use afs_postgres::workload::{Capture, Entry};
use afs_snapshot::Recorded;

use super::plans::is_reproduced;

pub(super) const UNFILLED: &str = "could not be filled";

/// The generated rows that stand in for a source.
pub(crate) struct StandIn {
    pub(super) filled: Arc<Filled>,
    pub(super) synthetic: Synthetic,
}

impl StandIn {
    /// `database` is the filled one.
    pub async fn new(filled: Arc<Filled>, database: &dyn Database) -> Result<Self> {
        let mut synthetic = filled.synthetic();
        for recorded in &filled.snapshot().statements {
            match is_reproduced(database, recorded).await? {
                Some(true) => synthetic.reproduced.push(recorded.id.clone()),
                Some(false) => synthetic.not_reproduced.push(recorded.id.clone()),
                None => {}
            }
        }
        Ok(Self { filled, synthetic })
    }

    /// The workload that was recorded.
    pub fn capture(&self) -> Result<Capture> {
        let entry = |recorded: &Recorded| {
            let mut entry = Entry::default();
            (entry.id, entry.application) = (recorded.id.clone(), recorded.application.clone());
            (entry.samples, entry.shares) = recorded.samples.iter().cloned().unzip();
            entry.constants = afs_sql::parameters::literals(&entry.samples.first()?.sql);
            for sample in &entry.samples[1..] {
                let own = afs_sql::parameters::literals(&sample.sql);
                entry.constants.retain(|it| own.contains(it));
            }
            (entry.calls, entry.counted, entry.has_twin) =
                (recorded.calls, recorded.is_counted, recorded.has_twin);
            (entry.total_ms, entry.rows) = (recorded.total_ms, recorded.rows);
            // Smaller tables take fewer pages and less time, and no values could make up for that.
            let is_whole = self.synthetic.scale >= 1.0;
            entry.recorded = if is_whole {
                recorded.footprint
            } else {
                Footprint { rows: recorded.footprint.rows, ..Footprint::default() }
            };
            // A file is not believed about what a statement does.
            for sample in &mut entry.samples {
                sample.kind = afs_sql::read_statement(&sample.sql).ok()?.statement.kind;
            }
            Some(entry)
        };
        let (mut capture, snapshot) = (Capture::default(), self.filled.snapshot());
        (capture.entries, capture.nested) =
            (snapshot.statements.iter().filter_map(entry).collect(), snapshot.nested.clone());
        match capture.entries.is_empty() {
            true => {
                Err(Error::input("the snapshot holds no workload").with_hint("give one to `afs snapshot`"))
            }
            false => Ok(capture),
        }
    }

    /// Why nothing can be learnt of what reads one of these tables.
    pub fn obstacle(&self, tables: &[TableName]) -> Option<String> {
        tables.iter().find_map(|table| {
            Some(format!("{table} {UNFILLED} ({})", self.filled.unfilled(&table.to_string())?))
        })
    }

    /// The same for a statement, which may read any table if not all that it does is known.
    pub fn obstacle_to(&self, reach: &Reach) -> Option<String> {
        let all = || Vec::from_iter(self.filled.snapshot().tables.iter().map(|it| it.name.clone()));
        self.obstacle(&reach.tables).or_else(|| self.obstacle(&all()).filter(|_| !reach.complete))
    }

    /// What a budget for the real tables leaves for the scaled ones.
    pub fn budget(&self, bytes: u64) -> u64 {
        (bytes as f64 * self.synthetic.scale) as u64
    }
}
