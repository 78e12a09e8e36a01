//! From a check's findings to entries. They hold no setup, so no later run takes a migration for advice.

use afs_blackboard::{Entry, tags_for};
use afs_core::check::{Check, CheckStatus, CheckedStatement};
use afs_core::{Measurement, Statement, Trial, TrialStatus, Verdict};

use super::{entries, semantics};

/// An entry tells of this much of the change.
const TOLD_CHARS: usize = 2000;

pub(super) fn of_check(run: &Check, benchmark: &str) -> Vec<Entry> {
    let masked = afs_report::masked_check(run);
    let steps = masked.steps.iter().map(|step| step.sql.clone());
    let settings = masked.settings.iter().map(|(name, value)| format!("{name} = {value}"));
    let server = run.against.iter().map(|other| format!("PostgreSQL {}", other.version));
    let what =
        afs_report::shortened(&Vec::from_iter(server.chain(settings).chain(steps)).join("; "), TOLD_CHARS);
    let entry = |(whole, row): (&CheckedStatement, &CheckedStatement)| {
        let mut entry = Entry::new(run.database.engine.name(), benchmark, &row.id);
        (entry.base.original_sql, entry.base.timestamp) =
            (Some(row.sql.clone()), Some(run.started_at.clone()));
        entry.base.fingerprint = Some(afs_sql::fingerprint(&whole.sql));
        (entry.opt.approach, entry.principle.what) = (Some("afs_check".into()), Some(what.clone()));
        if let (Some(before), Some(after)) = (&row.plan_before, &row.plan_after) {
            let kind = afs_sql::read_statement(&whole.sql).map(|it| it.statement.kind).unwrap_or_default();
            entry.semantics = semantics::of(&Statement::new(&row.sql, kind), before);
            entry.principle.mechanism = Some(semantics::plan_change(before, after));
        }
        entry.outcome = entries::outcome(&as_trial(row)?, false, true, &run.database.version);
        (entry.provenance.run_id, entry.provenance.provider) = (Some(run.run_id.clone()), Some("afs".into()));
        (entry.provenance.reviewed, entry.tags) = (Some(false), vec!["check".to_owned()]);
        entry.tags = tags_for(&entry);
        Some(entry)
    };
    run.statements.iter().zip(&masked.statements).filter_map(entry).collect()
}

/// With the call that changed most.
fn as_trial(row: &CheckedStatement) -> Option<Trial> {
    let mut trial = Trial::default();
    let measured = row.parameter_sets.iter().filter_map(|set| set.measurement.as_ref());
    let by_speedup = |a: &&Measurement, b: &&Measurement| a.speedup.total_cmp(&b.speedup);
    (trial.status, trial.verdict, trial.measurement) = match row.status {
        CheckStatus::Improved => (TrialStatus::Measured, None, measured.max_by(by_speedup).cloned()),
        CheckStatus::Slower => (TrialStatus::Measured, None, measured.min_by(by_speedup).cloned()),
        CheckStatus::Different => (TrialStatus::Measured, Some(Verdict::Different), None),
        CheckStatus::Failed => (TrialStatus::Failed, None, None),
        _ => return None,
    };
    (trial.detail, trial.verdict_reason) = (row.error.clone(), row.reason.clone());
    Some(trial)
}
