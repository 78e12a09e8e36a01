//! What writes pay for the indexes.

use afs_bench::or_nothing;
use afs_consensus::search::Set;
use afs_core::{Evidence, Index, Kind, Result, State, StatementKind};
use afs_postgres::workload::{make_room_on_pages, trace_write};

use super::tuner::{BuiltIndex, Measured, Tuner};

/// Adding one entry to an index takes about this many times what a build spends on each row.
const UPKEEP_OVER_BUILD: f64 = 8.0;
/// The build of a smaller table is mostly overhead.
const LEAST_ROWS: f64 = 10_000.0;
const LEAST_ENTRY_MS: f64 = 0.003;
/// An update that is no longer HOT pays for its entries this many times: it also logs whole pages, bloats each index,
/// and leaves dead entries for scans to pass over and for vacuum to remove.
const LOST_HOT: f64 = 8.0;

impl Tuner<'_> {
    /// The milliseconds that a candidate is likely to add to a write.
    pub fn upkeep_ms(&self, measured: &Measured<'_>, candidate: &BuiltIndex) -> Option<f64> {
        let (Evidence { statement, catalog, plan, .. }, entry) =
            (&measured.evidence, &measured.admitted.entry);
        let table = catalog.table(&candidate.index.table)?;
        let is_written = measured.changes_rows() && measured.statement.reach.written.contains(&table.name);
        let changed =
            plan.root.children.last().map(|input| input.actual_rows.unwrap_or(input.estimated_rows));
        let rows = entry.rows.map(|rows| rows / entry.calls.max(1.0)).or(changed).unwrap_or(1.0);
        let holds_updated = |index: &Index| {
            let names = afs_sql::names_in(&afs_sql::index_definition(index)).unwrap_or_default();
            afs_sql::updated_columns(&statement.sql).iter().any(|column| names.contains(column))
        };
        let activity = self.survey.activity.get(&table.name);
        // An index that is never scanned may be about to go.
        let is_idle = |index: &Index| {
            let scans = activity.and_then(|seen| seen.indexes.get(&index.name)).map(|(scans, _)| *scans);
            scans == Some(0) && !index.unique && self.options.kinds.contains(&Kind::DropIndex)
        };
        let hot = match table.indexes.iter().any(holds_updated) {
            true => 1.0,
            false => activity.and_then(|seen| seen.hot_share()).unwrap_or(1.0),
        };
        // An update that changes no indexed column makes no entry, unless its page is full.
        let entries = match statement.kind {
            _ if !is_written => return None,
            StatementKind::Delete => return None,
            StatementKind::Update if table.indexes.iter().any(|it| holds_updated(it) && !is_idle(it)) => 1.0,
            StatementKind::Update if holds_updated(&candidate.index) => {
                1.0 + LOST_HOT * hot * table.indexes.len() as f64
            }
            StatementKind::Update => 1.0 - hot,
            _ => 1.0,
        };
        let entry_ms = UPKEEP_OVER_BUILD * candidate.built.ms / table.rows.unwrap_or(0.0).max(LEAST_ROWS);
        Some((rows * entries * entry_ms.max(LEAST_ENTRY_MS)).max(f64::MIN_POSITIVE))
    }

    /// Readies a write for timing, and finds its WAL and its HOT updates without each set of candidates.
    pub async fn price_write(&mut self, at: usize, hidden: [&Set; 2]) -> Result<()> {
        let Measured { admitted, statement, evidence, is_bulk, .. } = &self.statements[at];
        if statement.cases[0].baseline.as_ref().is_some_and(|(_, samples)| samples.timed_out) {
            return Ok(());
        }
        for case in statement.cases.iter().filter(|_| !is_bulk) {
            let (session, role) = (self.bench.release().await?, admitted.entry.application.role.as_ref());
            or_nothing(make_room_on_pages(session, &case.call, role, &evidence.catalog).await)?;
        }
        let mut traces = Vec::new();
        for hidden in hidden {
            self.bench.release().await?;
            let session = self.bench.enter(&statement.application, &State::hiding(hidden.clone())).await?;
            traces.extend(or_nothing(trace_write(session, &statement.cases[0].call, *is_bulk).await)?);
        }
        let counters = evidence.plan.root.table.as_ref().and_then(|table| self.survey.activity.get(table));
        self.statements[at].price = match traces[..] {
            [before, after] => Some(before.against(after, counters)),
            _ => None,
        };
        Ok(())
    }
}
