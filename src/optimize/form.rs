//! Judging a finalist on its statement's form, and not on the one call that it was found for.

use std::sync::Arc;
use std::time::Duration;

use afs_bench::Effort;
use afs_core::{Case, Error, Gain, Outcome, Proposal, Result, State, Trial, WorkloadStatement};
use afs_propose::RewriteProposer;

use super::field::ask_rule;
use super::runner::Runner;
use crate::parameters::OtherValues;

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
        let (statement, base) = (&self.subject.statement, &self.subject.base);
        let drawn = self.other_values.iter().flat_map(|others| others.cases(&trial.proposal.changes));
        let cases: Vec<_> = statement.cases[1..].iter().cloned().chain(drawn).collect();
        let (states, effort) =
            ([base, &base.with(&trial.proposal)], Effort::guard(allowance / (cases.len() + 1) as u32));
        trial.parameter_sets.clear();
        for case in &cases {
            let derived = match afs_bench::call_in(statement, case, states[1]) {
                None => self.rewritten_afresh(&trial.proposal, case).await,
                Some(_) => None,
            };
            let outcome = match derived {
                Some(query) => {
                    let alone = WorkloadStatement { cases: vec![case.clone()], ..statement.clone() };
                    let state = State { query: Some(query), ..states[1].clone() };
                    self.bench.compare(&alone, case, [base, &state], &effort).await?
                }
                None => self.bench.compare(statement, case, states, &effort).await?,
            };
            // Other literals that are put into a rewrite may not fit its types.
            let is_misfit = |error: &Error| {
                case.call.statement.sql != statement.cases[0].call.statement.sql
                    && trial.proposal.query.is_some()
                    && error.sqlstate().is_some_and(|code| code.starts_with("42"))
            };
            let how =
                if case.is_generic() { "under the generic plan" } else { "with other parameter values" };
            trial.parameter_sets.push(outcome.for_set(case));
            if !matches!(&outcome, Outcome::Failed(error) if is_misfit(error)) {
                outcome.objection(&format!("the statement {how}")).map_or(Ok(()), Err)?;
            }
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
