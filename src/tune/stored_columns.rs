//! The generated columns that one statement's rewrite reads, held against the rest of the workload.

use std::time::Duration;

use afs_bench::{Built, Effort};
use afs_consensus::search::Model;
use afs_core::{Evidence, Kind, Outcome, Proposal, Result, ResultColumn, State, Trial};
use afs_sql::definition::Usage;

use super::tuner::{Measured, Tuner};
use super::variants::unmeasured;

const ALLOWANCE: Duration = Duration::from_millis(300);

pub(super) fn stores_columns(proposal: &Proposal) -> bool {
    proposal.kinds().contains(&Kind::StoredColumn)
}

/// Whether it, or a function or trigger behind it, may turn whole rows into documents, which would gain a field.
fn packs_rows(evidence: &Evidence) -> bool {
    const PACKING: [&str; 6] = ["to_json", "to_jsonb", "row_to_json", "json_agg", "jsonb_agg", "hstore"];
    let bodies =
        Usage::of(&evidence.statement.sql, &evidence.catalog).functions.into_iter().map(|it| it.body);
    let mut names =
        bodies.chain([evidence.statement.sql.clone()]).flat_map(|sql| afs_sql::names_in(&sql)).flatten();
    names.any(|name| PACKING.contains(&name.as_str()))
}

impl Measured<'_> {
    /// Whether the rewrite that is advised for it has a name which only this setup gives.
    pub fn reads_columns_of(&self, stored: &Proposal) -> bool {
        let names = |sql: &str| afs_sql::names_in(sql).unwrap_or_default();
        let (written, added) = (names(&self.evidence.statement.sql), names(&stored.setup.join(";")));
        let rewrite = self.variant.iter().flat_map(|it| &it.trial.proposal.query);
        rewrite.flat_map(|sql| names(sql)).any(|name| added.contains(&name) && !written.contains(&name))
    }
}

impl Tuner<'_> {
    /// Makes the change that has won for a statement, and returns the route of its rewrite, unless another statement would gain columns by
    /// it or be slowed. A write may pay for it, where the workload gains in total.
    pub async fn store_columns(
        &mut self,
        model: &mut Model,
        own: usize,
        mut trial: Trial,
    ) -> Result<Option<usize>> {
        let (proposal, before) = (&trial.proposal, self.under(&model.chosen));
        let after = State { changes: proposal.changes.clone(), ..before.clone() };
        let touched = self.touched_by(proposal);
        let others = Vec::from_iter(touched.iter().copied().filter(|at| *at != own));
        if others.iter().any(|at| packs_rows(&self.statements[*at].evidence))
            || self.columns(&others, &before).await? != self.columns(&others, &after).await?
        {
            return Ok(None);
        }
        let mut saved_ms =
            trial.gain().map_or(0.0, |it| model.statements[own].calls * (it.before_ms - it.after_ms));
        for at in touched.iter().copied() {
            let (statement, plans) = (unmeasured(&self.statements[at].statement), &model.statements[at]);
            for (position, case) in statement.cases.iter().enumerate() {
                match self
                    .bench
                    .compare(&statement, case, [&before, &after], &Effort::assess(ALLOWANCE))
                    .await?
                {
                    Outcome::Measured(it) if plans.is_write && !it.upper_bound => {
                        saved_ms -=
                            if position == 0 { plans.calls * (it.after_ms - it.before_ms) } else { 0.0 };
                    }
                    Outcome::Measured(it) if !it.may_harm() && !it.is_unknown() => {}
                    _ => return Ok(None),
                }
            }
        }
        let bytes = trial.storage.map_or(0, |storage| storage.bytes.max(0).unsigned_abs());
        if saved_ms <= 0.0 || model.room(&model.chosen).is_none_or(|room| room < bytes) {
            return Ok(None);
        }
        let built = self.bench.commit(&proposal.changes, self.bench.build_limit).await?;
        model.storage_budget.iter_mut().for_each(|budget| *budget -= bytes);
        touched.into_iter().for_each(|at| model.statements[at].checked = None);
        self.lasting.push((proposal.clone(), Built { bytes, ..built }, vec![own]));
        trial.proposal.changes.clear();
        let route = self.admit(model, own, trial).await?.map(|(route, _)| route);
        // It is the one variant that the columns are there for.
        for other in Vec::from_iter(model.variants(own).filter(|at| Some(*at) != route)) {
            model.statements[other].retire();
        }
        Ok(route)
    }

    async fn columns(&mut self, statements: &[usize], state: &State) -> Result<Vec<Vec<ResultColumn>>> {
        let mut all = Vec::new();
        for statement in statements.iter().map(|at| &self.statements[*at].statement) {
            let session = self.bench.enter(&statement.application, state).await?;
            all.push(session.describe(&statement.cases[0].call).await?.columns);
        }
        Ok(all)
    }
}
