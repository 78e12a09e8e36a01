//! Measuring each statement as it runs today.

use std::time::Duration;

use afs_bench::{Effort, Runs, is_statements_fault, or_nothing, within_limit};
use afs_consensus::search::{CasePlans, KnownPlan, Model, Set, StatementPlans, Time};
use afs_core::units::milliseconds;
use afs_core::{Case, Evidence, Inner, Operator, Outcome, Phase, QueryExecutor, Result, State};

use super::candidates::ANALYSED_BELOW_MS;
use super::pace::Pace;
use super::tuner::{Measured, Tuner};
use crate::inner::inner_statements;
use crate::parameters::is_bulk;
use crate::workload::{Admitted, NOT_REACHED, row};

/// A statement's limit is this many times its even share of the time that is left, and at most this share of that.
const LIMIT_SHARES: (f64, f64) = (4.0, 0.5);
/// A statement that is expected to take this many times its limit is at first given that much less.
const HOPELESS: f64 = 3.0;
const LEAST_LIMIT: Duration = Duration::from_secs(1);
/// A statement that was cut off is run for longer only where that can be this many times as long.
const PROLONGED: f64 = 1.5;
/// How many reads are measured before all others.
const COSTLIEST: usize = 200;
/// A statement this quick gives the search little to do.
const QUICK_MS: f64 = 1.0;
/// The search for a statement's values gets this many times its even share of the time that is left, and at most this long.
const FITTING: (f64, Duration) = (2.0, Duration::from_secs(6));
/// Planning that takes over this long, and over this share of a call, varies by more than a quicker plan gains.
const SLOW_PLANNING: (f64, f64) = (1.0, 0.1);
const BASELINE: Runs = Runs { most: 4, allowance_ms: 100.0, once_from_ms: 500.0 };

impl Measured<'_> {
    /// Whether it inserts, updates or deletes, and does not only lock.
    pub fn changes_rows(&self) -> bool {
        self.evidence.plan.nodes().any(|node| node.operator() == Operator::ModifyTable)
    }
}

impl<'a> Tuner<'a> {
    /// The statements' time limits are cut from the time up to `shared`. None is begun after `until`, or after `latest`
    /// where all so far are too quick to need a search.
    pub async fn take_baselines(
        &mut self,
        model: &mut Model,
        shared: f64,
        [until, latest]: [f64; 2],
    ) -> Result<()> {
        let mut queue: Vec<_> = self.survey.admitted.iter().collect();
        let cost = |admitted: &Admitted| if admitted.entry.counted { 0.0 } else { admitted.cost };
        let is_write = |admitted: &Admitted| admitted.call.statement.kind.is_write();
        // Reads go before writes, and the costliest before the many others. Among those, the likeliest to be cut off go
        // last, and get the time that the others left.
        queue.sort_by(|a, b| is_write(a).cmp(&is_write(b)).then(cost(b).total_cmp(&cost(a))));
        let costliest = queue.iter().take(COSTLIEST).filter(|admitted| !is_write(admitted)).count();
        queue[..costliest].sort_by(|a, b| cost(a).total_cmp(&cost(b)));
        let mut needs_search = false;
        let mut least_ms_per_cost = None;
        for (at, admitted) in queue.iter().copied().enumerate() {
            let entry = &admitted.entry;
            // A write that is left out would be left unguarded, so the writes have time of their own.
            let end = if is_write(admitted) { 2.0 * until - shared } else { until };
            if at > 0 && self.is_past(if needs_search { end.min(latest) } else { latest }) {
                self.skipped.push(row(entry, Some(NOT_REACHED.to_owned())));
                continue;
            }
            self.options.progress.enter(Phase::Baseline).step(format!(
                "Measuring {} as it is ({} of {})",
                entry.id,
                at + 1,
                queue.len()
            ));
            let share = (LIMIT_SHARES.0 / (if at < costliest { costliest } else { queue.len() } - at) as f64)
                .min(LIMIT_SHARES.1);
            let mut timeout = self.options.call_timeout(self.left(shared).mul_f64(share));
            let expected_ms = admitted.cost * least_ms_per_cost.unwrap_or(0.0);
            if expected_ms > HOPELESS * milliseconds(timeout) && self.options.statement_timeout.is_none() {
                timeout = timeout.div_f64(HOPELESS).max(LEAST_LIMIT);
            }
            let fitting = self.left(shared).mul_f64(FITTING.0 / (queue.len() - at + 2) as f64).min(FITTING.1);
            match self.take_baseline(admitted, timeout, fitting).await {
                Ok((measured, plans)) => {
                    if let KnownPlan { time: Time::Run(ms, _), cost, .. } = plans.cases[0].plans[0] {
                        least_ms_per_cost = Some((ms / cost).min(least_ms_per_cost.unwrap_or(f64::MAX)));
                    }
                    needs_search |= plans.cases[0].base_ms() > QUICK_MS;
                    self.statements.push(measured);
                    model.statements.push(plans);
                }
                Err(error) if is_statements_fault(&error) => {
                    let lead = if error.sqlstate().is_some() { "it fails: " } else { "" };
                    self.skipped.push(row(entry, Some(format!("{lead}{}", error.message()))))
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    async fn take_baseline(
        &mut self,
        admitted: &'a Admitted,
        timeout: Duration,
        fitting: Duration,
    ) -> Result<(Measured<'a>, StatementPlans)> {
        let (entry, mut notes) = (&admitted.entry, admitted.notes.clone());
        let session = self.bench.enter(&admitted.application(), &State::default()).await?;
        let given = self.options.params.get(&entry.id);
        let mut statement = admitted.with_values(session, given, timeout, Some(fitting), &mut notes).await?;
        let mut evidence = Evidence::default();
        evidence.plan = session.explain(&statement.cases[0].call).await?;
        let (is_bulk, mut cases) = (is_bulk(&evidence.plan), Vec::<CasePlans>::new());
        for mut case in std::mem::take(&mut statement.cases) {
            let is_slow = |first: &CasePlans| {
                matches!(first.plans[0].time, Time::AtLeast(_))
                    || first.base_ms() > ANALYSED_BELOW_MS && cases.len() >= 2
            };
            let today = match cases.first().map(is_slow) {
                None => Ok(today(session, &mut self.pace, &mut case, is_bulk).await?),
                Some(true) => Err("the statement is too slow to run with more"),
                Some(false) => match or_nothing(today(session, &mut self.pace, &mut case, is_bulk).await)? {
                    Some(today) if !matches!(today.plans[0].time, Time::AtLeast(_)) => Ok(today),
                    Some(_) => Err("it was cut off"),
                    None => Err("it failed"),
                },
            };
            match today {
                Ok(today) => {
                    cases.push(today);
                    statement.cases.push(case);
                }
                Err(why) => notes.push(format!("A {} set of values was left out: {why}.", case.set.origin)),
            }
        }
        let call = &statement.cases[0].call;
        if !is_bulk && cases[0].base_ms() < ANALYSED_BELOW_MS.min(milliseconds(timeout) / 2.0) {
            evidence.plan = within_limit(session.analyze(call).await)?.unwrap_or(evidence.plan);
        }
        if !is_bulk {
            let ms = cases.iter().map(CasePlans::base_ms).fold(0.0, f64::max);
            evidence.inner = inner_statements(session, call, ms, &admitted.reach, &admitted.catalog).await?;
        }
        for plan in cases.iter_mut().map(|case| &mut case.plans[0]) {
            *plan = evidence.inner.iter().map(|inner| &inner.plan).fold(plan.clone(), KnownPlan::around);
        }
        // Calls that do ten times the recorded work can stand for no more than a tenth of the real ones.
        let excess = statement.fidelity.and_then(|it| Some(it.on_fork.pages? / it.recorded.pages?.max(1.0)));
        evidence.engine = self.survey.database.engine;
        (evidence.statement, evidence.catalog) = (call.statement.clone(), admitted.catalog.clone());
        (evidence.kinds, evidence.fixed_values) =
            (self.options.kinds.clone(), self.options.only_these_values);
        let measured = Measured {
            admitted,
            columns: afs_propose::columns_read(&evidence),
            inner: evidence.inner.iter().map(Inner::shown).collect(),
            indexes_today: (evidence.inner.iter().map(|inner| &inner.plan).chain([&evidence.plan]))
                .flat_map(|plan| plan.nodes().filter_map(|node| node.index.clone()))
                .collect(),
            plan_today: evidence.plan.clone(),
            analysed: cases[0].plans[0].shape,
            planning_ms: evidence.plan.planning_ms.unwrap_or(0.0),
            statement,
            evidence,
            is_bulk,
            price: None,
            variant: None,
            history: Default::default(),
            passed: Default::default(),
            others: None,
            other_sets: Vec::new(),
            other_sets_under: Vec::new(),
            notes,
        };
        let (id, is_write, hides_plans) =
            (entry.id.clone(), measured.changes_rows(), admitted.reach.hides_plans);
        let plans = StatementPlans {
            id,
            calls: entry.calls / excess.unwrap_or(1.0).max(1.0),
            is_write,
            is_bulk,
            hides_plans,
            cases,
            ..Default::default()
        };
        Ok((measured, plans))
    }

    /// Where a statement that was cut off has been cured, the time that is left goes to running it as it was for
    /// longer, which raises the lower bound on its gain.
    pub async fn prolong_baselines(&mut self, model: &mut Model, until: f64) -> Result<()> {
        let is_cured = |at: &usize| {
            let first = model.statements[*at].checked.as_ref().map(|checked| &checked.outcomes[0]);
            let first = self.statements[*at].variant.as_ref().map(|it| &it.outcomes[0]).or(first);
            matches!(first, Some(Outcome::Measured(it)) if it.lower_bound && !it.upper_bound)
                && !model.statements[*at].is_write
        };
        let (cured, advised): (Vec<_>, _) =
            ((0..self.statements.len()).filter(is_cured).collect(), model.chosen.clone());
        for (position, at) in cured.iter().copied().enumerate() {
            let timeout = self.options.call_timeout(self.left(until) / (cured.len() - position + 1) as u32);
            let (measured, plans) = (&self.statements[at], &mut model.statements[at]);
            let mut case = measured.statement.cases[0].clone();
            if timeout < case.call.timeout.mul_f64(PROLONGED) || self.is_past(until - milliseconds(timeout)) {
                continue;
            }
            self.options
                .progress
                .enter(Phase::Baseline)
                .step(format!("Measuring {} as it is, for longer", plans.id));
            let states = [&Set::new(), &advised].map(|set| State::hiding(plans.hidden(set)));
            let (was, session) =
                (case.baseline.take(), Self::enter(&mut self.bench, measured, &states[0].hidden).await?);
            case.call.timeout = timeout;
            // Under new statistics it can no longer be run as it was.
            if or_nothing(today(session, &mut self.pace, &mut case, false).await)?.is_none()
                || case.baseline.as_ref().map(|it| it.0) != was.map(|it| it.0)
            {
                continue;
            }
            let Measured { statement, variant, .. } = &mut self.statements[at];
            let as_written = plans.checked.iter_mut().map(|it| (states[1].clone(), &mut it.outcomes[0]));
            let varied =
                variant.iter_mut().map(|it| (states[1].with(&it.trial.proposal), &mut it.outcomes[0]));
            for (state, known) in as_written.chain(varied) {
                let effort = Effort::assess(Duration::ZERO);
                if matches!(known, Outcome::Measured(it) if !it.upper_bound)
                    && let outcome @ Outcome::Measured(_) =
                        self.bench.compare(statement, &case, [&states[0], &state], &effort).await?
                {
                    *known = outcome;
                }
            }
        }
        Ok(())
    }
}

/// Plans and times a call as the session's database is, and makes that its baseline. A bulk write is only planned.
pub(super) async fn today(
    session: &dyn QueryExecutor,
    pace: &mut Pace,
    case: &mut Case,
    is_bulk: bool,
) -> Result<CasePlans> {
    let explained = session.explain(&case.call).await?;
    let (mut plan, mut planning_ms) = (KnownPlan::new(&explained, Vec::new()), 0.0);
    if !is_bulk {
        let (samples, time) = pace.look(session, &case.call, BASELINE).await?;
        (case.baseline, plan.time) = (Some((plan.shape, samples)), time);
        if let (Time::Run(ms, _), Some(planning)) = (time, explained.planning_ms)
            && planning > SLOW_PLANNING.0.max(SLOW_PLANNING.1 * ms)
            && let time @ Time::Run(..) = pace.look_past_planning(session, &case.call, planning).await?
        {
            (plan.time, planning_ms) = (time, planning);
        }
    }
    Ok(CasePlans { weight: case.weight, planning_ms, plans: vec![plan] })
}
