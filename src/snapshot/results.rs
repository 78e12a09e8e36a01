//! What a result has to say where it is from a snapshot's rows.

use std::collections::{BTreeMap, BTreeSet};

use afs_core::check::{Blocks, Check};
use afs_core::verify::Verification;
use afs_core::{
    Change, Error, ForkInfo, Optimization, Reach, Statement, Synthetic, TableName, Trial, Tuning, Verdict,
};
use afs_snapshot::Recorded;
use afs_sql::migration::holds_code;
use afs_sql::parameters::{Literals, literals};

use super::source::{StandIn, UNFILLED};
use crate::workload::naming;

/// The words of the steps that a row can make fail.
const TESTS_ROWS: [&str; 6] = ["unique", "primary", "constraint", "check", "not null", "references"];

impl StandIn {
    /// How many times larger than here the largest of some tables is at the source. One that is not known is scaled.
    fn factor<'t>(&self, tables: impl IntoIterator<Item = &'t TableName>) -> f64 {
        let of = |table: &TableName| match self.filled.snapshot().tables.iter().find(|it| it.name == *table) {
            Some(shape) => shape.rows / shape.rows_at(self.synthetic.scale).max(1) as f64,
            None => 1.0 / self.synthetic.scale,
        };
        tables.into_iter().map(of).fold(1.0, f64::max)
    }

    fn scale_up(&self, trial: &mut Trial) {
        let factor = self.factor(trial.proposal.changes.iter().filter_map(Change::table));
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
        let taken = self.filled.snapshot().warnings.iter().filter(|it| !it.contains("will not be filled"));
        own.extend(taken.chain(self.filled.warnings()).cloned());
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
            let sent = literals(&statement.sql);
            let has_them = |it: &Recorded| it.samples.iter().any(|(own, _)| literals(&own.sql) == sent);
            let mut alike = all.iter().zip(&forms).filter(|(_, its)| **its == form).map(|(it, _)| it);
            match all.iter().find(|it| it.id == id && it.is_counted).or_else(|| alike.find(|it| has_them(it)))
            {
                // Parameters get their values from the rows that are here.
                None => unknown.extend(Literals::find(&statement.sql).map(|_| id)),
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
            let factor = self.factor(advice.changes.iter().filter_map(Change::table));
            before += advice.bytes;
            (advice.bytes, advice.build_ms) =
                ((advice.bytes as f64 * factor) as u64, advice.build_ms * factor);
            after += advice.bytes;
        }
        let sizes = result.storage_curve.iter_mut().map(|point| &mut point.bytes).chain([&mut result.bytes]);
        sizes
            .filter(|_| before > 0)
            .for_each(|bytes| *bytes = (*bytes as f64 * after as f64 / before as f64) as u64);
        let mut freed = (0.0, 0.0);
        for index in &mut result.needless_indexes {
            let (here, factor) = (index.bytes.unwrap_or(0) as f64, self.factor([&index.table]));
            (index.bytes, freed) =
                (index.bytes.map(|_| (here * factor) as u64), (freed.0 + here, freed.1 + here * factor));
        }
        result.freed_bytes = (result.freed_bytes as f64 * freed.1 / freed.0.max(1.0)) as u64;
    }

    /// This comes before its verdict.
    pub fn mark_check(&self, result: &mut Check) {
        let touched = result.statements.iter().filter(|row| !row.parameter_sets.is_empty() && !row.accepted);
        let touched =
            Vec::from_iter(touched.map(|row| (&*row.id, Statement::new(&row.sql, Default::default()))));
        result.inconclusive.extend(self.doubts(touched.iter().map(|(id, statement)| (*id, statement))));
        self.mark(&mut result.fork, &mut result.warnings);
        let mut read = Vec::new();
        for step in &mut result.steps {
            let (place, factor) = (
                format!("Line {} of {}", step.line, step.file),
                self.factor(step.scanned.iter().chain(&step.rewritten)),
            );
            let locked = Vec::from_iter(step.locks.iter().map(|lock| lock.table.clone()));
            result
                .inconclusive
                .extend(self.obstacle(&locked).map(|why| format!("{place} acts on no rows, since {why}.")));
            if step.blocks == Blocks::None && self.factor(&step.changed) > 1.0 {
                result.inconclusive.push(format!("{place} changes rows of a table that was scaled down, and may lock far more at the source."));
            }
            step.locks.iter_mut().map(|lock| &mut lock.ms).chain([&mut step.ms]).for_each(|ms| *ms *= factor);
            let words = step.sql.to_lowercase();
            if step.locks.iter().any(|lock| lock.mode == "RowExclusiveLock") && self.picks_blindly(&step.sql)
            {
                result.inconclusive.push(format!("{place} picks rows by a value that the snapshot lacks. Give `afs snapshot` that statement too."));
            }
            read.extend(
                (!step.scanned.is_empty() && TESTS_ROWS.iter().any(|it| words.contains(it))).then_some(place),
            );
        }
        result.warnings.extend(naming(&read, "Synthetic rows cannot show that the real ones pass these"));
    }

    /// Whether a step's conditions have a literal that was not counted. Those inside code are not told apart.
    fn picks_blindly(&self, sql: &str) -> bool {
        let snapshot = self.filled.snapshot();
        let counted = snapshot
            .tables
            .iter()
            .flat_map(|it| &it.conditions)
            .flat_map(|set| &set.each)
            .flat_map(|it| literals(&it.sql));
        let cells = snapshot
            .tables
            .iter()
            .flat_map(|it| &it.columns)
            .flat_map(|it| &it.values.cells)
            .filter_map(|it| it.value.clone());
        let own = snapshot.statements.iter().flat_map(|it| &it.samples).flat_map(|(it, _)| literals(&it.sql));
        let known = BTreeSet::from_iter(counted.chain(cells).chain(own));
        let values = Literals::find(sql).map(|it| it.values).unwrap_or_default();
        holds_code(sql) && sql.to_lowercase().contains("where")
            || values.iter().flatten().any(|value| !known.contains(value))
    }

    /// Why a step's failure says nothing of the source, where it is the rows that it fails on.
    pub fn excuse(&self, error: &Error) -> Option<String> {
        let is_by_rows =
            error.sqlstate().is_some_and(|code| matches!(code.get(..2), Some("21" | "22" | "23")));
        is_by_rows.then(|| {
            let next = "Check it on a clone, or take the snapshot with that column in --keep-values.";
            format!("The synthetic rows may be unlike the real ones here: {}. {next}", error.message())
        })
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
