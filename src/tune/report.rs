//! From the measurements to the result.

use std::collections::{BTreeMap, BTreeSet};

use afs_bench::{Built, typical};
use afs_consensus::search::{Ending, Model, Set, StatementPlans, Time};
use afs_core::{
    AdvisedChange, Case, Catalog, Change, Gain, Measurement, Needless, NeedlessIndex, Outcome, ParameterSet,
    Proposal, StatementStatus, StoragePoint, TableName, TunedStatement, Tuning, units,
};
use afs_sql::Mode;

use super::stored_columns::stores_columns;
use super::tuner::{Measured, Tuner};
use crate::optimize::worth_showing;
use crate::table_digests::table_digests;
use crate::workload::{BEYOND_TOP, NO_TABLE, NOT_REACHED, naming, row};

/// A generic plan is pointed out where it does not gain, and the statement's other plans are this many times faster.
const GENERIC_LAG: f64 = 2.0;

/// Says which statements should have been measured and were not.
pub(super) fn account_for_unmeasured(result: &mut Tuning) {
    let skipped = || result.statements.iter().filter(|row| row.status == StatementStatus::Skipped);
    let ids = |is_meant: fn(&str) -> bool| {
        Vec::from_iter(
            skipped().filter(|row| is_meant(row.reason.as_deref().unwrap_or_default())).map(|row| &row.id),
        )
    };
    let late =
        naming(&ids(|reason| reason == NOT_REACHED), "The time budget ran out before these were reached");
    if late.is_some() && result.search.ended != "stopped" {
        "time_budget".clone_into(&mut result.search.ended);
    }
    if result.has_advice() {
        return result.warnings.extend(late);
    }
    let others = match skipped().count() == result.statements.len() {
        true => Some("No statement was measured.".to_owned()),
        false => naming(
            &ids(|reason| ![NO_TABLE, BEYOND_TOP, NOT_REACHED].contains(&reason)),
            "These were not measured, and might have had advice",
        ),
    };
    result.inconclusive.extend(late.into_iter().chain(others));
    result.warnings.extend(result.inconclusive.clone());
}

impl Tuner<'_> {
    pub fn report(&self, model: &Model, ending: Ending, round_trip_ms: f64, result: &mut Tuning) {
        let (advised, both) = (&model.chosen, || self.statements.iter().zip(&model.statements));
        let curve = model.selection(1.0, None).curve(advised);
        // A stored column goes with the rewrite that reads it.
        let is_idle = |kept, served: &[usize]| {
            stores_columns(kept) && !self.statements[served[0]].reads_columns_of(kept)
        };
        let lasting = || self.lasting.iter().filter(|(kept, _, served)| !is_idle(kept, served));
        for (proposal, built, served) in lasting() {
            result.bytes += if stores_columns(proposal) { built.bytes } else { 0 };
            result.advice.push(advice(
                result,
                proposal,
                *built,
                served.iter().map(|at| &self.statements[*at]),
            ));
        }
        for (at, estimated_speedup) in curve {
            let (candidate, own) = (&self.candidates[at], Set::from([at]));
            let served = both().filter(|(it, plans)| {
                it.uses(plans).contains(&at) && (it.variant.is_some() || !it.never_finished(plans))
            });
            let mut advice = advice(result, &candidate.proposal, candidate.built, served.map(|(it, _)| it));
            let maintaining = model.originals().iter().filter(|plans| plans.upkeep(&own).next().is_some());
            advice.maintained_by = maintaining.map(|plans| plans.id.clone()).collect();
            result.bytes += advice.bytes;
            let mut point = StoragePoint::default();
            (point.advice, point.bytes, point.estimated_speedup) =
                (advice.id.clone(), result.bytes, estimated_speedup);
            result.storage_curve.push(point);
            result.advice.push(advice);
        }
        // In the order in which the fork got them, since the planner breaks ties between indexes by their age.
        let proposals = lasting().map(|(proposal, ..)| proposal);
        for change in proposals
            .chain(advised.iter().map(|at| &self.candidates[*at].proposal))
            .flat_map(|it| &it.changes)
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

        let rows: Vec<_> = both().map(|(measured, plans)| measured.row(plans, &result.advice)).collect();
        self.claim(&rows, round_trip_ms, result);
        result.statements.extend(rows.into_iter().chain(self.skipped.iter().cloned()));
        let order: BTreeMap<_, _> =
            self.survey.admitted.iter().map(|admitted| &admitted.entry.id).zip(0..).collect();
        result.statements.sort_by_key(|row| order.get(&row.id).copied().unwrap_or(usize::MAX));

        (result.needless_indexes, result.fork) =
            (self.needless_indexes(advised), Some(self.bench.fork().clone()));
        let plans = || model.statements.iter().flat_map(|it| &it.cases).flat_map(|case| &case.plans);
        let search = &mut result.search;
        (search.indexes_built, search.indexes_screened) = (self.candidates.len(), self.screened);
        (search.plans_seen, search.plans_timed) =
            (plans().count(), plans().filter(|it| it.time != Time::Unknown).count());
        (search.variants_timed, search.started_from) = (self.variants_timed, self.started_from.clone());
        search.ended.push_str(match ending {
            Ending::Converged => "converged",
            Ending::TimeBudget => "time_budget",
            Ending::Stopped => "stopped",
        });
        result
            .warnings
            .extend(self.bench.fork().warnings.iter().cloned().chain(self.unchecked(model, &tables)));
        result.warnings.extend(self.warnings.iter().cloned());
        for (at, proposer) in self.given_indexes.iter().filter(|(at, _)| !advised.contains(at)) {
            let title = afs_sql::describe(&Change::Index(self.candidates[*at].index.clone()));
            result
                .warnings
                .push(format!("The index {title} of {proposer} was tried, and did not earn a place."));
        }
        for advice in &result.advice {
            result.warnings.extend(advice.warnings.iter().map(|warning| format!("{}: {warning}", advice.id)));
        }
    }

    /// Warnings of the statements that the advice may have slowed unseen.
    fn unchecked(&self, model: &Model, advised: &[TableName]) -> impl Iterator<Item = String> + use<> {
        let both = self.statements.iter().zip(&model.statements);
        let is_replanned =
            |plans: &StatementPlans| plans.checked.iter().any(|it| !plans.needs(&it.plans).is_empty());
        let replanned = both.clone().filter(|(it, plans)| it.never_finished(plans) && is_replanned(plans));
        let skipped = self.survey.skipped.iter().chain(&self.skipped).filter(|row| {
            let names = afs_sql::names_in(&row.statement.sql).unwrap_or_default();
            advised.iter().any(|table| names.contains(&table.name))
        });
        let cut_off = naming(
            &Vec::from_iter(replanned.map(|(_, plans)| &plans.id)),
            "These get another plan and were cut off under both, so they may be slower; raise --statement-timeout to find out",
        );
        let skipped = naming(
            &Vec::from_iter(skipped.map(|row| &row.id)),
            "These were skipped, so nothing shows that the changes to their tables do not slow them",
        );
        let is_open = |(_, plans): &(&Measured, &StatementPlans)| {
            let mut outcomes = plans.checked.iter().flat_map(|checked| &checked.outcomes);
            is_replanned(plans)
                && !plans.is_write
                && outcomes.any(|outcome| matches!(outcome, Outcome::Measured(it) if it.leaves_harm_open()))
        };
        let open = naming(
            &Vec::from_iter(both.filter(is_open).map(|(_, plans)| &plans.id)),
            "These get another plan and look a little slower, in times that varied too much to tell",
        );
        [cut_off, open, skipped].into_iter().flatten()
    }

    fn needless_indexes(&self, advised: &Set) -> Vec<NeedlessIndex> {
        let tables = self.statements.iter().flat_map(|measured| &measured.evidence.catalog.tables);
        let mut catalog = Catalog::default();
        catalog.tables = tables
            .map(|table| (&table.name, table))
            .collect::<BTreeMap<_, _>>()
            .into_values()
            .cloned()
            .collect();
        let advised: Vec<_> = advised.iter().map(|at| &self.candidates[*at].index).collect();
        let covered = afs_propose::covered_indexes(&catalog, &advised);
        let planned: BTreeSet<_> = (self.statements.iter())
            .flat_map(|it| {
                it.evidence.plan.nodes().filter_map(|node| node.index.as_ref()).chain(&it.indexes_today)
            })
            .collect();
        let mut found = Vec::new();
        for index in catalog.tables.iter().flat_map(|table| &table.indexes) {
            let counters =
                self.survey.activity.get(&index.table).and_then(|table| table.indexes.get(&index.name));
            let is_planned = planned.contains(&index.name);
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

fn advice<'a>(
    result: &Tuning,
    proposal: &Proposal,
    built: Built,
    served: impl Iterator<Item = &'a Measured<'a>>,
) -> AdvisedChange {
    let (mut advice, served) = (AdvisedChange::default(), Vec::from_iter(served));
    let is_main = |change: &&Change| {
        proposal.changes.len() == 1 || !matches!(change, Change::Analyze { .. } | Change::Extension { .. })
    };
    let titles: Vec<_> = proposal.changes.iter().filter(is_main).map(afs_sql::describe).collect();
    advice.title = if titles.is_empty() { proposal.title.clone() } else { titles.join(" + ") };
    advice.id = format!("c{}", result.advice.len() + 1);
    advice.kind = proposal.changes.iter().filter_map(Change::kind).max();
    let script = afs_sql::script(&proposal.changes, Mode::Online);
    (advice.setup, advice.undo, advice.changes) = (script.setup, script.undo, proposal.changes.clone());
    (advice.bytes, advice.build_ms, advice.warnings) = (built.bytes, built.ms, proposal.warnings.clone());
    advice.guessed = !served.is_empty()
        && served
            .iter()
            .map(|it| &it.statement)
            .all(|it| !it.cases[0].set.guessed.is_empty() || it.fidelity.is_some_and(|it| it.far_off));
    advice.serves = served.into_iter().map(|it| it.admitted.entry.id.clone()).collect();
    advice
}

/// A case with its samples. One that was not timed again has those from before alone, and no verdict but its plan's.
fn parameter_set(case: &Case, outcome: &Outcome) -> ParameterSet {
    let mut set = outcome.for_set(case);
    set.measurement = set.measurement.or_else(|| {
        let ((_, samples), mut measured) = (case.baseline.as_ref()?, Measurement::default());
        (measured.before_ms, measured.after_ms, measured.speedup) =
            (typical(&samples.ms), typical(&samples.ms), 1.0);
        (measured.before_samples_ms, measured.lower_bound) = (samples.ms.clone(), samples.timed_out);
        measured.upper_bound = samples.timed_out;
        measured.gain = if matches!(outcome, Outcome::SamePlan) && !samples.timed_out {
            Gain::Negligible
        } else {
            Gain::Inconclusive
        };
        Some(measured)
    });
    set
}

impl Measured<'_> {
    fn sets(&self, outcomes: &[Outcome]) -> Vec<ParameterSet> {
        self.statement
            .cases
            .iter()
            .zip(outcomes)
            .map(|(case, outcome)| parameter_set(case, outcome))
            .collect()
    }

    fn never_finished(&self, plans: &StatementPlans) -> bool {
        let first = plans
            .checked
            .iter()
            .flat_map(|it| parameter_set(&self.statement.cases[0], &it.outcomes[0]).measurement);
        first.take(1).any(|measured| measured.is_unknown())
    }

    /// The candidates that its plans use.
    fn uses(&self, plans: &StatementPlans) -> Set {
        let own = plans.checked.iter().flat_map(|checked| plans.needs(&checked.plans));
        own.chain(self.variant.iter().flat_map(|rewrite| rewrite.uses.clone())).collect()
    }

    fn row(&self, plans: &StatementPlans, advice: &[AdvisedChange]) -> TunedStatement {
        let mut row = row(&self.admitted.entry, None);
        (row.statement, row.notes) = (self.evidence.statement.clone(), self.notes.clone());
        (row.fidelity, row.inner) = (self.statement.fidelity, self.inner.clone());
        let best = self.variant.as_ref().and_then(|rewrite| rewrite.trial.speedup);
        row.suggestions = worth_showing(&self.history.suggestions, best.unwrap_or(1.0));
        row.proposals.clone_from(&self.history.outside);
        let Some(checked) = &plans.checked else { return row };
        let under_setup = self.sets(&checked.outcomes);
        let mut under_all = under_setup.clone();
        if let Some(rewrite) = &self.variant {
            row.rewrite_sets = self.sets(&rewrite.outcomes);
            // Where the rewrite could not be run, the statement stays as it is.
            for (at, _) in
                rewrite.outcomes.iter().enumerate().filter(|(_, it)| matches!(it, Outcome::Measured(_)))
            {
                under_all[at] = row.rewrite_sets[at].clone();
            }
            let (proposal, is_run) = (&rewrite.trial.proposal, |set: &ParameterSet| {
                set.measurement.as_ref().is_some_and(|it| !it.after_samples_ms.is_empty())
            });
            row.rewrite_sets.iter_mut().filter(|set| !is_run(set)).for_each(|set| set.measurement = None);
            (row.query, row.settings, row.verdict) =
                (proposal.query.clone(), proposal.settings.clone(), rewrite.trial.verdict);
            let notes: BTreeSet<_> = proposal.notes.iter().chain(&proposal.warnings).cloned().collect();
            row.notes.extend([proposal.reason.clone()].into_iter().chain(notes));
        }
        let [setup, all] =
            [&under_setup, &under_all].map(|sets| sets.iter().map(|set| set.measurement.clone()).collect());
        let (Some(setup), Some(all)): (Option<Vec<_>>, Option<Vec<_>>) = (setup, all) else {
            let cause = checked.outcomes.iter().find_map(|outcome| outcome.clone().measured().err());
            row.reason = cause.map(|error| format!("it fails: {}", error.message()));
            return row;
        };
        let times = |all: &[Measurement]| {
            (plans.mean(|case| all[case].before_ms), plans.mean(|case| all[case].after_ms))
        };
        let ((before_ms, after_ms), (bare_ms, setup_ms)) = (times(&all), times(&setup));
        (row.before_ms, row.after_ms, row.lower_bound) =
            (Some(before_ms), Some(after_ms), all[0].lower_bound);
        if self.variant.is_none() && self.never_finished(plans) {
            // It counts as no gain, as in any benchmark with a time limit.
            row.reason = Some(format!(
                "it was cut off after {}, and nothing that was tried cured that",
                units::time(before_ms)
            ));
            return row;
        }
        (row.speedup, row.setup_speedup, row.write) =
            (Some(before_ms / after_ms), Some(bare_ms / setup_ms), self.price);
        row.uses =
            advice.iter().filter(|advice| advice.serves.contains(&row.id)).map(|it| it.id.clone()).collect();
        let has =
            |gain: Gain| plans.cases.iter().zip(&all).any(|(case, it)| case.weight > 0.0 && it.gain == gain);
        row.status = match Gain::between(before_ms, after_ms) {
            Gain::Faster if has(Gain::Faster) && (!row.uses.is_empty() || self.variant.is_some()) => {
                StatementStatus::Improved
            }
            Gain::Slower if has(Gain::Slower) => StatementStatus::Slower,
            _ => StatementStatus::Unchanged,
        };
        let lags = |it: &Measurement| it.gain != Gain::Faster && it.after_ms > GENERIC_LAG * setup_ms;
        if bare_ms > GENERIC_LAG * setup_ms
            && self.statement.cases.iter().zip(&setup).any(|(case, it)| case.is_generic() && lags(it))
        {
            row.notes
                .push("Its generic plan does not gain, so do not let a driver keep it prepared.".to_owned());
        }
        row.parameter_sets = under_setup;
        row.parameter_sets
            .extend(self.other_sets.iter().filter(|_| self.other_sets_under == checked.visible).cloned());
        row
    }
}
