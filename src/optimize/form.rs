//! Judging a finalist on its statement's form, and not on the one call that it was found for.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use afs_bench::{Bench, Effort, or_nothing};
use afs_core::{Case, Error, Gain, Outcome, Proposal, Result, State, Trial, WorkloadStatement};
use afs_propose::RewriteProposer;
use xxhash_rust::xxh3::xxh3_64;

use super::field::ask_rule;
use super::runner::Runner;
use crate::parameters::OtherValues;

/// How a statement's other values are judged where it is one of a workload's.
pub(crate) struct Lenience {
    /// The control, which has none of the advice.
    pub today: State,
    /// A call that nobody made may take this many times as long.
    pub tolerance: f64,
    /// No run takes longer.
    pub limit: Duration,
    /// The [calls with their plans](planned_call) that have passed.
    pub passed: BTreeSet<u64>,
}

/// A digest of a call with the plan that it gets in a state. `None` where that would not tell how it runs.
pub(crate) async fn planned_call(
    bench: &mut Bench,
    statement: &WorkloadStatement,
    case: &Case,
    state: &State,
) -> Result<Option<u64>> {
    let is_shown = !statement.reach.hides_plans && !case.call.statement.kind.is_write();
    let Some(call) = afs_bench::call_in(statement, case, state).filter(|_| is_shown) else { return Ok(None) };
    let plan = or_nothing(bench.enter(&statement.application, state).await?.explain(&call).await)?;
    Ok(plan
        .map(|plan| xxh3_64(format!("{:?}", (&call.statement, case.is_generic(), plan.digest())).as_bytes())))
}

impl Runner<'_> {
    pub(super) async fn draw_other_values(&mut self) -> Result<()> {
        if self.other_values.is_none() {
            let (known, catalog) = (self.subject.statement.cases.clone(), self.catalog);
            self.other_values = Some(OtherValues::draw(self.unchanged().await?, &known, catalog).await?);
        }
        Ok(())
    }

    /// What the rules make of another call, where they worked a proposal's rewrite out from the literals.
    async fn rewritten_afresh(&self, proposal: &Proposal, case: &Case) -> Option<String> {
        let (mut evidence, form) = (self.evidence.clone()?, afs_sql::fingerprint(proposal.query.as_ref()?));
        (evidence.statement, evidence.round) = (case.call.statement.clone(), 0);
        let drafts = ask_rule(Arc::new(RewriteProposer), Arc::new((evidence, Vec::new())), Duration::ZERO)
            .await
            .ok()?;
        drafts.into_iter().filter_map(|draft| draft.query).find(|query| afs_sql::fingerprint(query) == form)
    }

    /// Fails where a proposal gains with the main values and slows the statement with others.
    pub(super) async fn try_other_values(&mut self, trial: &mut Trial, allowance: Duration) -> Result<()> {
        let (statement, proposed) = (&self.subject.statement, self.subject.base.with(&trial.proposal));
        let drawn = self.other_values.iter().flat_map(|others| others.cases(&trial.proposal.changes));
        // A workload shows whether a statement is ever prepared.
        let drawn = drawn.filter(|case| self.lenience.is_none() || !case.is_generic());
        let cases: Vec<_> = statement.cases[1..].iter().cloned().chain(drawn).collect();
        let effort = Effort::guard(allowance / (cases.len() + 1) as u32);
        let control = self.lenience.as_ref().map_or(&self.subject.base, |it| &it.today).clone();
        trial.parameter_sets.clear();
        for mut case in cases {
            let derived = match afs_bench::call_in(statement, &case, &proposed) {
                None => self.rewritten_afresh(&trial.proposal, &case).await,
                Some(_) => None,
            };
            let (own, state) = match derived {
                Some(query) => (
                    &WorkloadStatement { cases: vec![case.clone()], ..statement.clone() },
                    &State { query: Some(query), ..proposed.clone() },
                ),
                None => (statement, &proposed),
            };
            let mut planned = None;
            if let Some(lenience) = &self.lenience {
                case.call.timeout = case.call.timeout.min(lenience.limit);
                planned = planned_call(self.bench, own, &case, state).await?;
                if planned.is_some_and(|it| lenience.passed.contains(&it)) {
                    continue;
                }
            }
            let tolerance =
                self.lenience.as_ref().filter(|_| case.weight == 0.0).map_or(1.0, |it| it.tolerance);
            let outcome =
                self.bench.compare(own, &case, [&control, state], &effort.tolerating(tolerance)).await?;
            // Other literals that are put into a rewrite may not fit its types.
            let is_misfit = |error: &Error| {
                case.call.statement.sql != statement.cases[0].call.statement.sql
                    && trial.proposal.query.is_some()
                    && error.sqlstate().is_some_and(|code| code.starts_with("42"))
            };
            let how =
                if case.is_generic() { "under the generic plan" } else { "with other parameter values" };
            trial.parameter_sets.push(outcome.for_set(&case));
            if !afs_bench::is_within(&outcome, tolerance)
                && !matches!(&outcome, Outcome::Failed(error) if is_misfit(error))
            {
                outcome.objection(&format!("the statement {how}")).map_or(Ok(()), Err)?;
            }
            self.lenience.iter_mut().for_each(|it| it.passed.extend(planned));
        }
        Ok(())
    }
}

/// The geometric mean of a trial's speedups on the other values that it was tried with.
pub(super) fn speedup_on_others(trial: &Trial) -> Option<f64> {
    let sets = trial.parameter_sets.iter().filter(|set| set.origin != "generic");
    let speedups = sets.filter_map(|set| match (&set.measurement, set.same_plan) {
        (None, same_plan) => same_plan.then_some(1.0),
        // Nothing that counts can be gained there.
        (Some(it), _) if it.before_ms <= 2.0 * Gain::MIN_MS || it.is_unknown() => None,
        // It was not waited for, once the gain was clear.
        (Some(it), _) if it.lower_bound => Some(it.speedup.max(trial.speedup?)),
        (Some(it), _) => Some(it.speedup),
    });
    let logs: Vec<_> = speedups.map(f64::ln).collect();
    (!logs.is_empty()).then(|| (logs.iter().sum::<f64>() / logs.len() as f64).exp())
}
