//! A filled snapshot as the pipelines see it: its workload, and what their results have to say about it.

use std::collections::BTreeMap;
use std::sync::Arc;

use afs_core::check::Check;
use afs_core::verify::Verification;
use afs_core::{
    Change, Database, Error, Footprint, ForkInfo, Optimization, Reach, Result, Statement, Synthetic,
    TableName, Trial, Tuning, Verdict,
};
use afs_postgres::Filled;
use afs_postgres::workload::{Capture, Entry};
use afs_snapshot::Recorded;

use super::plans::is_reproduced;
use crate::workload::naming;

/// The generated rows that stand in for a source.
pub(crate) struct StandIn {
    filled: Arc<Filled>,
    synthetic: Synthetic,
}

impl StandIn {
    /// `database` is the filled one.
    pub async fn new(filled: Arc<Filled>, database: &dyn Database) -> Result<Self> {
        let mut synthetic = filled.synthetic();
        for recorded in &filled.snapshot().statements {
            let is_alike = is_reproduced(database, recorded).await?;
            if is_alike { &mut synthetic.reproduced } else { &mut synthetic.not_reproduced }
                .push(recorded.id.clone());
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
            entry.constants.retain(|it| {
                entry.samples.iter().all(|sample| afs_sql::parameters::literals(&sample.sql).contains(it))
            });
            (entry.calls, entry.counted) = (recorded.calls, recorded.is_counted);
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
        let (table, why) =
            tables.iter().find_map(|table| self.synthetic.unfilled.get_key_value(&table.to_string()))?;
        Some(format!("{table} {UNFILLED} ({why})"))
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

    /// How many times larger the real tables are than those that some changes were built on.
    fn factor(&self, changes: &[Change]) -> f64 {
        let of = |table: &TableName| {
            let shape = self.filled.snapshot().tables.iter().find(|it| it.name == *table)?;
            Some(shape.rows / shape.rows_at(self.synthetic.scale).max(1) as f64)
        };
        let factors =
            changes.iter().map(|change| change.table().and_then(of).unwrap_or(1.0 / self.synthetic.scale));
        factors.fold(1.0, f64::max)
    }

    fn scale_up(&self, trial: &mut Trial) {
        let factor = self.factor(&trial.proposal.changes);
        if let Some(storage) = trial.storage.as_mut().filter(|_| !trial.proposal.changes.is_empty()) {
            (storage.bytes, storage.measured) = ((storage.bytes as f64 * factor) as i64, false);
        }
        trial.build_ms.iter_mut().chain(&mut trial.refresh_ms).for_each(|ms| *ms *= factor);
    }

    /// What every result says first.
    fn mark(&self, fork: &mut Option<ForkInfo>, warnings: &mut Vec<String>) {
        let Synthetic { source, taken_at, scale, unfilled, .. } = &self.synthetic;
        fork.iter_mut().for_each(|fork| fork.synthetic = Some(self.synthetic.clone()));
        let day = taken_at.get(..10).unwrap_or_default();
        let mut own = vec![format!(
            "Every figure is from synthetic rows, made from the snapshot of {} of {day}.",
            source.name
        )];
        own.extend((*scale < 1.0).then(|| {
            format!(
                "The large tables have 1 row for every {:.1} of the source's. Times are of that size; sizes and build times are estimates, scaled up.",
                1.0 / scale
            )
        }));
        own.extend(unfilled.iter().map(|(table, why)| format!("{table} {UNFILLED}: {why}.")));
        own.extend(self.filled.warnings().iter().cloned());
        warnings.splice(..0, own);
    }

    /// Why the fork may not show what these statements do at the source, each given with its id.
    fn doubts<'s>(&self, statements: impl IntoIterator<Item = (&'s str, &'s Statement)>) -> Vec<String> {
        let (mut unknown, mut unlike, all) = (Vec::new(), Vec::new(), &self.filled.snapshot().statements);
        let forms = Vec::from_iter(
            all.iter().map(|it| it.samples.first().map(|(first, _)| afs_sql::fingerprint(&first.sql))),
        );
        for (id, statement) in statements {
            let form = Some(afs_sql::fingerprint(&statement.sql));
            let literals = afs_sql::parameters::literals(&statement.sql);
            let has_them = |it: &Recorded| {
                it.samples.iter().any(|(own, _)| afs_sql::parameters::literals(&own.sql) == literals)
            };
            let mut alike = all.iter().zip(&forms).filter(|(_, its)| **its == form).map(|(it, _)| it);
            match all.iter().find(|it| it.id == id && it.is_counted).or_else(|| alike.find(|it| has_them(it)))
            {
                None => unknown.push(id),
                Some(recorded) if self.synthetic.not_reproduced.contains(&recorded.id) => unlike.push(id),
                Some(_) => {}
            }
        }
        let unknown = naming(
            &unknown,
            "The snapshot lacks these statements or their literals, which may pick other rows here than at the source",
        );
        unknown
            .into_iter()
            .chain(naming(&unlike, "The fork does not reproduce the source's plan for these"))
            .collect()
    }

    /// The source's own digests, by which `apply` knows its tables.
    fn digests(&self, measured: &mut BTreeMap<String, String>) {
        let real = &self.filled.snapshot().schema.table_digests;
        *measured =
            measured.keys().filter_map(|table| Some((table.clone(), real.get(table)?.clone()))).collect();
    }

    pub fn mark_optimization(&self, result: &mut Optimization) {
        let doubts = self.doubts([("the statement", &result.statement)]);
        result.inconclusive.extend(doubts.iter().filter(|_| result.winner.is_none()).cloned());
        result.warnings.splice(..0, doubts);
        self.mark(&mut result.fork, &mut result.warnings);
        self.digests(&mut result.table_digests);
        result
            .winner
            .iter_mut()
            .chain(&mut result.suggestions)
            .chain(&mut result.proposals)
            .for_each(|trial| self.scale_up(trial));
    }

    pub fn mark_tuning(&self, result: &mut Tuning) {
        let (lost, measured): (Vec<_>, Vec<_>) =
            result.statements.iter().partition(|row| row.reason.is_some());
        let lost = Vec::from_iter(
            lost.iter()
                .filter(|row| row.reason.as_ref().is_some_and(|it| it.contains(UNFILLED)))
                .map(|row| &row.id),
        );
        let mut doubts = self.doubts(measured.iter().map(|row| (&*row.id, &row.statement)));
        doubts.extend(naming(&lost, "These read a table that could not be filled"));
        result
            .inconclusive
            .extend(doubts.iter().filter(|_| !result.has_advice()).cloned().collect::<Vec<_>>());
        result.warnings.splice(..0, doubts);
        self.mark(&mut result.fork, &mut result.warnings);
        self.digests(&mut result.table_digests);
        result
            .statements
            .iter_mut()
            .flat_map(|row| &mut row.proposals)
            .for_each(|trial| self.scale_up(trial));
        let (mut before, mut after) = (0, 0);
        for advice in &mut result.advice {
            let factor = self.factor(&advice.changes);
            before += advice.bytes;
            (advice.bytes, advice.build_ms) =
                ((advice.bytes as f64 * factor) as u64, advice.build_ms * factor);
            after += advice.bytes;
        }
        let sizes = result.storage_curve.iter_mut().map(|point| &mut point.bytes).chain([&mut result.bytes]);
        sizes
            .filter(|_| before > 0)
            .for_each(|bytes| *bytes = (*bytes as f64 * after as f64 / before as f64) as u64);
        let freed = result
            .needless_indexes
            .iter_mut()
            .filter_map(|it| it.bytes.as_mut())
            .chain([&mut result.freed_bytes]);
        freed.for_each(|bytes| *bytes = (*bytes as f64 / self.synthetic.scale) as u64);
    }

    /// This comes before its verdict.
    pub fn mark_check(&self, result: &mut Check) {
        let statements = Vec::from_iter(
            result.statements.iter().map(|row| (&*row.id, Statement::new(&row.sql, Default::default()))),
        );
        result.warnings.splice(..0, self.doubts(statements.iter().map(|(id, statement)| (*id, statement))));
        self.mark(&mut result.fork, &mut result.warnings);
        for step in &mut result.steps {
            let locked = Vec::from_iter(step.locks.iter().map(|lock| lock.table.clone()));
            result.inconclusive.extend(
                self.obstacle(&locked)
                    .map(|why| format!("Line {} of {} acts on no rows, since {why}.", step.line, step.file)),
            );
            // Only work on rows grows with them.
            if !step.scanned.is_empty() || !step.rewritten.is_empty() {
                step.locks
                    .iter_mut()
                    .map(|lock| &mut lock.ms)
                    .chain([&mut step.ms])
                    .for_each(|ms| *ms /= self.synthetic.scale);
            }
        }
    }

    /// `tables` are those that the statements read, or `None` for any.
    pub fn mark_verification(&self, result: &mut Verification, tables: Option<&[TableName]>) {
        self.mark(&mut result.fork, &mut result.warnings);
        let mut reach = Reach::default();
        (reach.tables, reach.complete) = (tables.unwrap_or_default().to_vec(), tables.is_some());
        if let Some(why) = self.obstacle_to(&reach).filter(|_| result.finding.verdict != Verdict::Different) {
            (result.finding.verdict, result.finding.reason) = (Verdict::Inconclusive, why);
        }
    }
}

const UNFILLED: &str = "could not be filled";
