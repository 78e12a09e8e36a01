//! The workload without the indexes that are to go, on top of the rest of the advice. This is the last phase.

use std::collections::BTreeMap;
use std::time::Duration;

use afs_bench::{Effort, call_in, or_nothing};
use afs_consensus::search::{Model, Set, Testbed};
use afs_core::units::milliseconds;
use afs_core::{Case, Kind, Outcome, Result, State, TableName};

use super::TuneOptions;
use super::drops::{Drops, Users};
use super::tuner::{Measured, Tuner};
use crate::parameters::OtherValues;

/// The share of the time budget that is kept for this phase.
const SHARE: f64 = 0.12;
const ALLOWANCE: Duration = Duration::from_millis(100);

/// The share of the time budget that the other phases have to leave.
pub(super) fn share(options: &TuneOptions) -> f64 {
    if options.kinds.contains(&Kind::DropIndex) { SHARE } else { 0.0 }
}

/// A call that has to come to no harm, in the state that the rest of the advice gives it.
struct Guarded {
    case: Case,
    state: State,
    /// Whether it is one of the workload's own, and was not drawn for this.
    is_known: bool,
}

impl Measured<'_> {
    fn can_touch(&self, table: &TableName, drops: &Drops<'_>) -> bool {
        let root = |name: &TableName| drops.catalog.table(name).map(|it| &drops.catalog.root(it).name);
        let reach = &self.statement.reach;
        !reach.complete || reach.tables.iter().any(|name| root(name) == root(table))
    }
}

impl Tuner<'_> {
    /// Chooses the drops, keeps each index without which a call is slower, and measures what is left afresh.
    pub async fn try_drops(&mut self, model: &mut Model, drops: &mut Drops<'_>, deadline: f64) -> Result<()> {
        let until = deadline.max(self.now_ms()) + SHARE * milliseconds(self.options.time_budget);
        let (mut users, mut calls) = (Users::default(), Vec::new());
        users.unmeasured.extend(self.skipped.iter().map(|row| (row.id.clone(), row.statement.sql.clone())));
        drops.advised = model.advised().iter().map(|at| self.candidates[*at].index.clone()).collect();
        for at in 0..self.statements.len() {
            let is_late = self.is_past(until);
            calls.push(if is_late {
                None
            } else {
                Some(self.plan_users(model, at, drops, &mut users).await?)
            });
        }
        drops.choose(users);
        let mut going =
            BTreeMap::from_iter(drops.chosen().into_iter().map(|it| (self.bench.adopt(it), it.clone())));
        // What each statement has done without, and whether that changed how it runs.
        let mut passed = vec![(Set::new(), false); calls.len()];
        // An index that stays after all can change the plans that have passed.
        while let Some((at, mut gone)) = (0..calls.len()).find_map(|at| {
            let near = going.iter().filter(|(_, index)| self.statements[at].can_touch(&index.table, drops));
            Some((at, near.map(|(number, _)| *number).collect::<Set>()))
                .filter(|(_, near)| *near != passed[at].0)
        }) {
            self.step(format!("Trying {} without the needless indexes", model.statements[at].id));
            let mut outcome = self.try_without(at, calls[at].as_deref(), &gone, until).await?;
            if outcome.is_err() {
                outcome = Ok(false);
                for number in std::mem::take(&mut gone) {
                    gone.insert(number);
                    match self.try_without(at, calls[at].as_deref(), &gone, until).await? {
                        Err(why) => {
                            gone.remove(&number);
                            drops.kept.extend(going.remove(&number).map(|it| (it.full_name(), Some(why))));
                        }
                        harmless => outcome = harmless,
                    }
                }
            }
            passed[at] = (gone, outcome == Ok(true));
        }
        for (at, (gone, is_changed)) in passed.into_iter().enumerate() {
            let is_written =
                |number| self.statements[at].statement.reach.written.contains(&going[number].table);
            if is_changed || gone.iter().any(is_written) {
                self.measure_without(model, at, &gone).await?;
            }
        }
        Ok(())
    }

    /// Notes the indexes that a statement scans, and returns its calls: with other values and its rewrite too.
    async fn plan_users(
        &mut self,
        model: &Model,
        at: usize,
        drops: &Drops<'_>,
        users: &mut Users,
    ) -> Result<Vec<Guarded>> {
        let (measured, plans) = (&mut self.statements[at], &model.statements[at]);
        let (setup, mut others) = (State::hiding(plans.hidden(&model.advised())), Vec::new());
        let session = Self::enter(&mut self.bench, measured, &setup.hidden).await?;
        if !measured.is_bulk && !self.options.only_these_values {
            if measured.others.is_none() {
                measured.others = Some(
                    OtherValues::draw(session, &measured.statement.cases, &measured.evidence.catalog).await?,
                );
            }
            others.extend(measured.others.iter().flat_map(|it| it.cases(&[])));
        }
        let (statement, mut calls) = (&measured.statement, Vec::new());
        let rewritten =
            measured.rewrite.iter().map(|it| State { changes: Vec::new(), ..setup.with(&it.trial.proposal) });
        for state in rewritten.chain([setup.clone()]) {
            for (position, case) in statement.cases.iter().chain(&others).enumerate() {
                let (case, is_known) =
                    (Case { baseline: None, ..case.clone() }, position < statement.cases.len());
                calls.push(Guarded { case, state: state.clone(), is_known });
            }
        }
        let near: Vec<_> =
            drops.usage.indexes.iter().filter(|(_, it)| measured.can_touch(&it.index.table, drops)).collect();
        for (name, known) in &near {
            if known.index.tree().iter().any(|part| measured.indexes_today.contains(&part.name)) {
                let calls = if measured.admitted.entry.counted { plans.calls } else { 0.0 };
                *users.calls_today.entry((*name).clone()).or_default() += calls;
            }
        }
        for Guarded { case, state, .. } in &calls {
            let Some(call) = call_in(statement, case, state) else { continue };
            let Some(plan) = or_nothing(session.explain(&call).await)? else { continue };
            let scanned =
                near.iter().filter(|(_, it)| it.index.tree().iter().any(|part| plan.uses_index(&part.name)));
            let noted = if *state == setup { &mut users.planned } else { &mut users.rewritten };
            noted.extend(scanned.map(|(name, _)| ((*name).clone(), plans.id.clone())));
        }
        Ok(calls)
    }

    /// Whether a statement had to be timed without some indexes, or else why they have to stay.
    async fn try_without(
        &mut self,
        at: usize,
        calls: Option<&[Guarded]>,
        gone: &Set,
        until: f64,
    ) -> Result<Result<bool, String>> {
        let (measured, mut is_timed) = (&self.statements[at], false);
        let id = &measured.admitted.entry.id;
        let Some(calls) = calls.filter(|_| !self.is_past(until)) else {
            self.lost
                .insert("There was no time to try every statement without the needless indexes.".to_owned());
            return Ok(Err(format!("there was no time to try {id} without it")));
        };
        for Guarded { case, state, is_known } in calls {
            let without = State { hidden: &state.hidden | gone, ..state.clone() };
            match self
                .bench
                .compare(&measured.statement, case, [state, &without], &Effort::guard(ALLOWANCE))
                .await?
            {
                outcome if outcome.may_harm() => {
                    return Ok(Err(format!("{id} is slower without it, or fails")));
                }
                Outcome::Measured(it) if !it.is_unknown() => is_timed = true,
                Outcome::SamePlan => {}
                Outcome::Skipped(_) if !is_known || state.query.is_some() => {}
                _ => return Ok(Err(format!("{id} could not be timed without it"))),
            }
        }
        Ok(Ok(is_timed))
    }

    /// Puts a statement's figures under the whole advice in place of those under the rest.
    async fn measure_without(&mut self, model: &mut Model, at: usize, gone: &Set) -> Result<()> {
        let (advised, plans) = (model.advised(), &mut model.statements[at]);
        let hidden = [plans.hidden(&Set::new()), &plans.hidden(&advised) | gone];
        self.step(format!("Measuring {} afresh, with the drops", plans.id));
        self.statements[at].other_sets.clear();
        for (case, known) in
            plans.checked.iter_mut().flat_map(|checked| checked.outcomes.iter_mut().enumerate())
        {
            match self.measure(at, case, hidden.each_ref(), milliseconds(ALLOWANCE)).await? {
                outcome @ Outcome::Measured(_) => *known = outcome,
                _ => continue,
            }
        }
        Ok(())
    }
}
