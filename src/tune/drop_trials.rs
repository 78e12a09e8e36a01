//! The workload without the indexes that are to go, on top of the rest of the advice. This is the last phase.

use std::collections::BTreeMap;
use std::time::Duration;

use afs_bench::{Effort, call_in, or_nothing};
use afs_consensus::search::{Model, Set, Testbed};
use afs_core::units::milliseconds;
use afs_core::{Case, ExistingIndex, Kind, Outcome, Plan, Result, State, TableName};

use super::TuneOptions;
use super::drops::{Drops, Users};
use super::tuner::{Measured, Tuner};
use crate::parameters::OtherValues;

/// The share of the time budget that is kept for this phase.
const SHARE: f64 = 0.12;
/// Of that, this is for measuring what is left. The trials get as much again where the rest of the run is late.
const MEASURING: f64 = 0.25;
const NO_TIME: &str = "there was no time to try the workload without it";
const ALLOWANCE: Duration = Duration::from_millis(100);

/// The share of the time budget that the other phases have to leave.
pub(super) fn share(options: &TuneOptions) -> f64 {
    if options.kinds.contains(&Kind::DropIndex) { SHARE } else { 0.0 }
}

/// Indexes by their numbers on the bench.
type Going = BTreeMap<usize, ExistingIndex>;

#[derive(Clone)]
struct Passed {
    going: Going,
    /// What each statement has done without, and whether that changed how it runs.
    by_statement: Vec<(Set, bool)>,
}

/// A call that has to come to no harm, in the state that the rest of the advice gives it.
struct Guarded {
    case: Case,
    state: State,
    /// That of its plan in that state.
    shape: Option<u64>,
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
        let share_ms = SHARE * milliseconds(self.options.time_budget);
        let until = (deadline + share_ms * (1.0 - MEASURING)).max(self.now_ms() + share_ms * MEASURING);
        let (mut users, mut calls) = (Users::default(), Vec::new());
        users.unmeasured.extend(self.skipped.iter().map(|row| (row.id.clone(), row.statement.sql.clone())));
        drops.advised = model.chosen.iter().map(|at| self.candidates[*at].index.clone()).collect();
        for at in 0..self.statements.len() {
            let is_late = self.is_past(until);
            self.count_scans(at, drops, &mut users);
            calls.push(if is_late {
                None
            } else {
                Some(self.plan_users(model, at, false, drops, &mut users).await?)
            });
        }
        drops.choose(users.clone());
        // Other values matter to a statement that loses an index which it scans today.
        let losing =
            Vec::from_iter(drops.chosen().into_iter().flat_map(|it| it.tree()).map(|it| it.name.clone()));
        for (at, calls) in calls.iter_mut().enumerate() {
            if losing.iter().any(|name| self.statements[at].indexes_today.contains(name)) {
                match calls.as_mut().filter(|_| !self.is_past(until)) {
                    Some(calls) => calls.extend(self.plan_users(model, at, true, drops, &mut users).await?),
                    None => *calls = None,
                }
            }
        }
        drops.choose(users);
        let all = Going::from_iter(drops.chosen().into_iter().map(|it| (self.bench.adopt(it), it.clone())));
        let mut state = Passed { going: Going::new(), by_statement: vec![(Set::new(), false); calls.len()] };
        // Those that no plan scans go first: few calls have to be timed for them.
        for is_scanned in [false, true] {
            let mut next = state.clone();
            let batch = Vec::from_iter(
                all.iter().filter(|(_, it)| drops.planned.contains(&it.full_name()) == is_scanned),
            );
            next.going.extend(batch.iter().map(|(number, index)| (**number, (*index).clone())));
            match self.try_batch(model, &calls, &mut next, drops, until).await? {
                true => state = next,
                false => {
                    self.lost.insert("There was no time to try every needless index.".to_owned());
                    state.going.values().for_each(|it| drop(drops.kept.insert(it.full_name(), None)));
                    drops.kept.extend(batch.iter().map(|(_, it)| (it.full_name(), Some(NO_TIME.to_owned()))));
                }
            }
        }
        let Passed { going, by_statement: passed } = state;
        for (at, (gone, is_changed)) in passed.into_iter().enumerate() {
            let is_written =
                |number| self.statements[at].statement.reach.written.contains(&going[number].table);
            if is_changed || gone.iter().any(is_written) && !self.is_past(until + share_ms * MEASURING) {
                self.measure_without(model, at, &gone).await?;
            }
        }
        Ok(())
    }

    /// Takes out of `state` each index without which a call is slower. Returns false where the time ran out.
    async fn try_batch(
        &mut self,
        model: &Model,
        calls: &[Option<Vec<Guarded>>],
        state: &mut Passed,
        drops: &mut Drops<'_>,
        until: f64,
    ) -> Result<bool> {
        let Passed { going, by_statement } = state;
        // An index that stays after all can change the plans that have passed.
        while let Some((at, mut gone)) = (0..calls.len()).find_map(|at| {
            let near = going.iter().filter(|(_, index)| self.statements[at].can_touch(&index.table, drops));
            Some((at, near.map(|(number, _)| *number).collect::<Set>()))
                .filter(|(_, near)| *near != by_statement[at].0)
        }) {
            let Some(calls) = calls[at].as_deref().filter(|_| !self.is_past(until)) else { return Ok(false) };
            self.step(format!("Trying {} without the needless indexes", model.statements[at].id));
            let mut outcome = self.try_without(at, calls, &gone).await?;
            // Halves that pass are taken whole, so that one needed index among many costs few trials.
            let mut open =
                Vec::from_iter(outcome.is_err().then(|| Vec::from_iter(std::mem::take(&mut gone))));
            outcome = Ok(outcome.unwrap_or(false));
            while let Some(mut some) = open.pop() {
                if self.is_past(until) {
                    return Ok(false);
                }
                let more = gone.iter().chain(&some).copied().collect();
                match self.try_without(at, calls, &more).await? {
                    Err(_) if some.len() > 1 => open.extend([some.split_off(some.len() / 2), some]),
                    Err(why) => {
                        drops.kept.extend(going.remove(&some[0]).map(|it| (it.full_name(), Some(why))))
                    }
                    harmless => (gone, outcome) = (more, harmless),
                }
            }
            by_statement[at] = (gone, outcome == Ok(true));
        }
        Ok(true)
    }

    /// Puts a statement's recorded calls down to the indexes that it scans today.
    fn count_scans(&self, at: usize, drops: &Drops<'_>, users: &mut Users) {
        let measured = &self.statements[at];
        for (name, known) in
            drops.usage.indexes.iter().filter(|(_, it)| measured.can_touch(&it.index.table, drops))
        {
            if known.index.tree().iter().any(|part| measured.indexes_today.contains(&part.name)) {
                let calls = if measured.admitted.entry.counted { measured.admitted.entry.calls } else { 0.0 };
                *users.calls_today.entry(name.clone()).or_default() += calls;
            }
        }
    }

    /// Returns a statement's calls, or those on `other_values`, with its rewrite too. Notes the indexes that they scan.
    async fn plan_users(
        &mut self,
        model: &Model,
        at: usize,
        other_values: bool,
        drops: &Drops<'_>,
        users: &mut Users,
    ) -> Result<Vec<Guarded>> {
        let (measured, plans) = (&mut self.statements[at], &model.statements[at]);
        let setup = State::hiding(plans.hidden(&model.chosen));
        let session = Self::enter(&mut self.bench, measured, &setup.hidden).await?;
        let mut cases = if other_values { Vec::new() } else { measured.statement.cases.clone() };
        if other_values && !measured.is_bulk && !self.options.only_these_values {
            if measured.others.is_none() {
                measured.others = Some(
                    OtherValues::draw(session, &measured.statement.cases, &measured.evidence.catalog).await?,
                );
            }
            cases.extend(measured.others.iter().flat_map(|it| it.cases(&[])));
        }
        let near: Vec<_> =
            drops.usage.indexes.iter().filter(|(_, it)| measured.can_touch(&it.index.table, drops)).collect();
        let rewritten = measured.variant.iter().map(|it| setup.with(&it.trial.proposal));
        let mut note = |plan: &Plan, state: &State| {
            let noted = if *state == setup { &mut users.planned } else { &mut users.rewritten };
            let scanned =
                near.iter().filter(|(_, it)| it.index.tree().iter().any(|part| plan.uses_index(&part.name)));
            noted.extend(scanned.map(|(name, _)| ((*name).clone(), plans.id.clone())));
        };
        for inner in measured.evidence.inner.iter().filter(|_| !other_values) {
            or_nothing(session.explain(&inner.call).await)?.inspect(|plan| note(plan, &setup));
        }
        let mut calls = Vec::new();
        for state in rewritten.chain([setup.clone()]) {
            for case in &cases {
                let plan = match call_in(&measured.statement, case, &state) {
                    Some(call) => or_nothing(session.explain(&call).await)?,
                    None => None,
                };
                plan.iter().for_each(|plan| note(plan, &state));
                let (case, shape) = (Case { baseline: None, ..case.clone() }, plan.map(|plan| plan.digest()));
                calls.push(Guarded { case, state: state.clone(), shape, is_known: !other_values });
            }
        }
        Ok(calls)
    }

    /// Whether a statement had to be timed without some indexes, or else why they have to stay.
    async fn try_without(
        &mut self,
        at: usize,
        calls: &[Guarded],
        gone: &Set,
    ) -> Result<Result<bool, String>> {
        let (measured, mut is_timed) = (&self.statements[at], false);
        let id = &measured.admitted.entry.id;
        for Guarded { case, state, shape, is_known } in calls {
            let without = State { hidden: &state.hidden | gone, ..state.clone() };
            // One state serves all the calls that keep their plans, which is far quicker than comparing each.
            if let Some(call) =
                call_in(&measured.statement, case, &without).filter(|_| !measured.statement.reach.hides_plans)
            {
                let session = Self::enter(&mut self.bench, measured, &without.hidden).await?;
                if or_nothing(session.explain(&call).await)?.is_some_and(|plan| Some(plan.digest()) == *shape)
                {
                    continue;
                }
            }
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
        let (advised, plans) = (model.chosen.clone(), &mut model.statements[at]);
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
