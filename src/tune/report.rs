//! From the lab's measurements to the result.

use std::collections::{BTreeMap, BTreeSet};

use afs_core::{
    AdvisedChange, Catalog, Change, Gain, Needless, NeedlessIndex, Objective, Proposal, StatementStatus,
    StoragePoint, TableName, TunedStatement, Tuning, units,
};
use afs_sql::Mode;

use super::lab::{Lab, Set};
use super::subject::{Subject, Time};
use super::survey::{BEYOND_TOP, NO_TABLE, row};
use crate::table_digests::table_digests;

const MAX_NAMED: usize = 8;

fn warn(ids: Vec<&str>, what: &str) -> Option<String> {
    let more =
        if ids.len() > MAX_NAMED { format!(" and {} more", ids.len() - MAX_NAMED) } else { String::new() };
    (!ids.is_empty()).then(|| format!("{what}: {}{more}.", ids[..ids.len().min(MAX_NAMED)].join(", ")))
}

/// Names the statements that should have been measured and were not.
pub(super) fn unmeasured(statements: &[TunedStatement]) -> Option<String> {
    let skipped = || statements.iter().filter(|row| row.status == StatementStatus::Skipped);
    if skipped().count() == statements.len() {
        return Some("No statement was measured.".to_owned());
    }
    let due = skipped().filter(|row| !matches!(row.reason.as_deref(), Some(NO_TABLE | BEYOND_TOP)));
    warn(due.map(|row| row.id.as_str()).collect(), "These were not measured, and might have had advice")
}

impl Lab<'_> {
    pub fn report(&self, result: &mut Tuning) {
        let advised = self.advised();
        let mut curve = self.selection(1.0, None).curve(&self.chosen);
        let last = curve.last().map_or(1.0, |(_, speedup)| *speedup);
        curve.extend(self.pinned.difference(&self.chosen).map(|at| (*at, last)));
        for (proposal, built, served) in &self.statistics {
            result.advice.push(self.advice(result.advice.len(), proposal, *built, served.clone()));
        }
        for (at, estimated_speedup) in curve {
            let candidate = &self.candidates[at];
            let served =
                (0..self.subjects.len()).filter(|subject| self.subjects[*subject].uses().contains(&at));
            let served = served.filter(|subject| !self.subjects[*subject].never_finished());
            let mut advice =
                self.advice(result.advice.len(), &candidate.proposal, candidate.built, served.collect());
            let maintains = |subject: &usize| self.upkeep(*subject).iter().any(|(found, _)| *found == at);
            advice.maintained_by = (0..self.subjects.len())
                .filter(maintains)
                .map(|at| self.subjects[at].entry.id.clone())
                .collect();
            result.bytes += advice.bytes;
            let mut point = StoragePoint::default();
            (point.advice, point.bytes, point.estimated_speedup) =
                (advice.id.clone(), result.bytes, estimated_speedup);
            result.storage_curve.push(point);
            result.advice.push(advice);
        }
        // In the order in which the fork got them, since the planner breaks ties between indexes by their age.
        let proposals = self.statistics.iter().map(|(proposal, ..)| proposal);
        for change in proposals
            .chain(advised.iter().map(|at| &self.candidates[*at].proposal))
            .flat_map(|proposal| &proposal.changes)
        {
            if matches!(change, Change::Analyze { .. }) {
                result.changes.retain(|known| known != change);
            }
            result.changes.extend((!result.changes.contains(change)).then(|| change.clone()));
        }
        let script = afs_sql::script(&result.changes, Mode::Online);
        (result.setup, result.undo) = (script.setup, script.undo);
        result.guessed = result.advice.iter().any(|advice| advice.guessed);
        let tables: Vec<_> = result.changes.iter().filter_map(Change::table).cloned().collect();
        result.table_digests = table_digests(&self.survey.inventory, &tables);

        let rows: Vec<_> = self.subjects.iter().map(|subject| subject.row(&result.advice)).collect();
        let measured =
            || rows.iter().filter_map(|row| Some((row, (row.calls, row.before_ms?, row.after_ms?))));
        let speedup = |objective: Objective| objective.speedup(measured().map(|(_, times)| times));
        (result.total_time_speedup, result.geometric_mean_speedup) =
            (speedup(Objective::TotalTime), speedup(Objective::GeometricMean));
        result.speedup = speedup(self.objective);
        let under_setup = measured()
            .map(|(row, (calls, before, _))| (calls, before, before / row.setup_speedup.unwrap_or(1.0)));
        result.setup_speedup = self.objective.speedup(under_setup);
        let measured_ms: f64 = rows
            .iter()
            .filter(|row| row.status != StatementStatus::Skipped)
            .filter_map(|row| row.source_ms)
            .sum();
        result.measured_share =
            (self.survey.recorded_ms > 0.0).then(|| (measured_ms / self.survey.recorded_ms).clamp(0.0, 1.0));
        result.statements.extend(rows.into_iter().chain(self.skipped.iter().cloned()));
        let order: BTreeMap<_, _> =
            self.survey.admitted.iter().map(|admitted| &admitted.entry.id).zip(0..).collect();
        result.statements.sort_by_key(|row| order.get(&row.id).copied().unwrap_or(usize::MAX));

        result.needless_indexes = self.needless_indexes(&advised);
        let routes = || self.subjects.iter().flat_map(|subject| &subject.cases).flat_map(|case| &case.routes);
        result.search = self.effort.clone();
        result.search.plans_seen = routes().count();
        result.search.plans_timed = routes().filter(|route| route.time != Time::Unknown).count();
        result.warnings.extend(self.warnings.iter().cloned().chain(self.unchecked(&tables)));
        for advice in &result.advice {
            result.warnings.extend(advice.warnings.iter().map(|warning| format!("{}: {warning}", advice.id)));
        }
    }

    /// Warnings of the statements that the advice may have slowed unseen.
    fn unchecked(&self, advised: &[TableName]) -> Vec<String> {
        let replanned =
            self.subjects.iter().filter(|subject| subject.never_finished() && !subject.uses().is_empty());
        let names_one = |row: &&TunedStatement| {
            let names = afs_sql::names_in(&row.statement.sql).unwrap_or_default();
            advised.iter().any(|table| names.contains(&table.name))
        };
        let skipped = self.survey.skipped.iter().chain(&self.skipped).filter(names_one);
        let warnings = [
            warn(
                replanned.map(|subject| subject.entry.id.as_str()).collect(),
                "These get another plan and were cut off under both, so they may be slower; raise \
                 --statement-timeout to find out",
            ),
            warn(
                skipped.map(|row| row.id.as_str()).collect(),
                "These were skipped, so nothing shows that the changes to their tables do not slow them",
            ),
        ];
        warnings.into_iter().flatten().collect()
    }

    fn advice(
        &self,
        position: usize,
        proposal: &Proposal,
        built: afs_bench::Built,
        served: Vec<usize>,
    ) -> AdvisedChange {
        let mut advice = AdvisedChange::default();
        let is_main = |change: &&Change| {
            proposal.changes.len() == 1
                || !matches!(change, Change::Analyze { .. } | Change::Extension { .. })
        };
        let titles: Vec<_> = proposal.changes.iter().filter(is_main).map(afs_sql::describe).collect();
        advice.title = if titles.is_empty() { proposal.title.clone() } else { titles.join(" + ") };
        (advice.id, advice.kind) =
            (format!("c{}", position + 1), proposal.changes.iter().filter_map(Change::kind).max());
        let script = afs_sql::script(&proposal.changes, Mode::Online);
        (advice.setup, advice.undo, advice.changes) = (script.setup, script.undo, proposal.changes.clone());
        (advice.bytes, advice.build_ms, advice.warnings) = (built.bytes, built.ms, proposal.warnings.clone());
        advice.guessed = !served.is_empty()
            && served.iter().all(|at| !self.subjects[*at].cases[0].variant.set.guessed.is_empty());
        advice.serves = served.into_iter().map(|at| self.subjects[at].entry.id.clone()).collect();
        advice
    }

    fn needless_indexes(&self, advised: &Set) -> Vec<NeedlessIndex> {
        let tables = self.subjects.iter().flat_map(|subject| &subject.evidence.catalog.tables);
        let mut catalog = Catalog::default();
        catalog.tables = tables
            .map(|table| (&table.name, table))
            .collect::<BTreeMap<_, _>>()
            .into_values()
            .cloned()
            .collect();
        let advised: Vec<_> = advised.iter().map(|at| &self.candidates[*at].index).collect();
        let covered = afs_propose::covered_indexes(&catalog, &advised);
        let mut found = Vec::new();
        for index in catalog.tables.iter().flat_map(|table| &table.indexes) {
            let counters =
                self.survey.activity.get(&index.table).and_then(|table| table.indexes.get(&index.name));
            let is_planned = self.subjects.iter().any(|subject| {
                subject.indexes_today.contains(&index.name) || subject.evidence.plan.uses_index(&index.name)
            });
            let mut needless = NeedlessIndex::default();
            match covered.iter().find(|(known, ..)| std::ptr::eq(*known, index)) {
                Some((_, finding, other)) => {
                    (needless.finding, needless.covered_by) = (*finding, Some(other.clone()))
                }
                None if counters.is_some_and(|(scans, _)| *scans == 0) && !index.unique && !is_planned => {
                    needless.finding = Needless::Unused
                }
                None => continue,
            }
            (needless.name, needless.table, needless.bytes) =
                (index.name.clone(), index.table.clone(), counters.map(|(_, bytes)| *bytes));
            found.push(needless);
        }
        found
    }
}

impl Subject {
    fn never_finished(&self) -> bool {
        let first = self.outcome.as_ref().map(|outcome| &outcome.measurements[0]);
        first.is_some_and(|first| first.lower_bound && first.upper_bound) && self.tweak.is_none()
    }

    /// The candidates that its plans use.
    fn uses(&self) -> Set {
        let own = self.outcome.iter().flat_map(|outcome| self.needs(&outcome.routes));
        own.chain(self.tweak.iter().flat_map(|tweak| tweak.uses.clone())).collect()
    }

    fn row(&self, advice: &[AdvisedChange]) -> TunedStatement {
        let mut row = row(&self.entry, None);
        (row.statement, row.notes) = (self.evidence.statement.clone(), self.notes.clone());
        let Some(outcome) = &self.outcome else { return row };
        let measured = &outcome.measurements;
        let before_ms = self.mean(|case| measured[case].before_ms);
        if self.never_finished() {
            row.reason =
                Some(format!("it was cut off after {}, with and without the advice", units::time(before_ms)));
            // It counts as no gain, as in any benchmark with a time limit.
            (row.before_ms, row.after_ms, row.lower_bound) = (Some(before_ms), Some(before_ms), true);
            return row;
        }
        // Where nothing that a read uses has changed, any difference is noise and must not count as a gain.
        let is_same = !self.is_write() && !advice.iter().any(|advice| advice.serves.contains(&row.id));
        let under_setup = |case: usize| match &measured[case] {
            one if is_same && !one.lower_bound && one.gain != Gain::Slower => one.before_ms,
            one => one.after_ms,
        };
        let setup_ms = self.mean(under_setup);
        let after_ms = self
            .mean(|case| under_setup(case) / self.tweak.as_ref().map_or(1.0, |tweak| tweak.speedups[case]));
        (row.before_ms, row.after_ms, row.lower_bound) =
            (Some(before_ms), Some(after_ms), measured[0].lower_bound);
        (row.speedup, row.setup_speedup, row.write) =
            (Some(before_ms / after_ms), Some(before_ms / setup_ms), outcome.price);
        row.uses = advice
            .iter()
            .filter(|advice| advice.serves.contains(&row.id))
            .map(|advice| advice.id.clone())
            .collect();
        let pays = self.is_write() && measured.iter().any(|one| one.gain == Gain::Slower);
        let gains =
            after_ms <= before_ms * (1.0 - Gain::MIN_PERCENT / 100.0) && after_ms + Gain::MIN_MS <= before_ms;
        row.status = match (!row.uses.is_empty() || self.tweak.is_some()) && gains {
            true => StatementStatus::Improved,
            false if pays && after_ms > 1.1 * before_ms => StatementStatus::Slower,
            false => StatementStatus::Unchanged,
        };
        for (case, measured) in self.cases.iter().zip(measured) {
            let mut set = case.variant.set.clone();
            set.measurement = Some(measured.clone());
            row.parameter_sets.push(set);
            if case.variant.is_generic()
                && row.setup_speedup > Some(2.0)
                && measured.speedup < 1.2
                && measured.after_ms > 2.0 * setup_ms
            {
                row.notes.push(
                    "Its generic plan does not gain, so do not let a driver keep it prepared.".to_owned(),
                );
            }
        }
        if let Some(tweak) = &self.tweak {
            (row.query, row.settings) = (tweak.proposal.query.clone(), tweak.proposal.settings.clone());
            row.verdict = Some(tweak.verdict);
            let notes: BTreeSet<_> =
                tweak.proposal.notes.iter().chain(&tweak.proposal.warnings).cloned().collect();
            row.notes.extend([tweak.proposal.reason.clone()].into_iter().chain(notes));
        }
        row
    }
}
