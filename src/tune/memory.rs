//! The blackboard: what an earlier run advised is where the search starts, and this run's trials are recorded.

use afs_consensus::search::{Model, Search, Set, Testbed};
use afs_core::{
    Change, Draft, Evidence, Optimization, Outcome, Proposal, Result, Trial, TrialStatus, Tuning,
};
use afs_propose::RewriteProposer;
use afs_sql::Mode;

use super::tuner::Tuner;
use super::variants::{Wording, wording};
use crate::memory::{Advised, Recalled};
use crate::off_thread;
use crate::optimize::{Offer, admit};

/// As much of a recalled idea as today's run may advise.
fn recalled(draft: Draft, evidence: &Evidence) -> Option<Trial> {
    let mut trial =
        admit(&Offer::recalled(draft), evidence).filter(|it| it.status == TrialStatus::Untried)?;
    trial.proposal.changes.retain(|change| change.kind().is_none_or(|kind| evidence.kinds.contains(&kind)));
    trial.proposal.kinds().iter().all(|kind| evidence.kinds.contains(kind)).then_some(trial)
}

impl Tuner<'_> {
    /// Builds the indexes and takes up the variants that won before, and has earlier rewrites screened with the rules'.
    /// They are measured and checked like any other.
    pub async fn resume(&mut self, model: &mut Model, earlier: &Recalled, until: f64) -> Result<()> {
        for (measured, plans) in self.statements.iter_mut().zip(model.originals()) {
            measured.evidence.lessons = earlier.rewrites.get(&plans.id).cloned().unwrap_or_default();
        }
        let (mut start, mut routes) = (Set::new(), Vec::new());
        for Advised { id, run_id, draft } in &earlier.advice {
            let Some(at) = model.originals().iter().position(|it| it.id == *id && !it.is_bulk) else {
                continue;
            };
            let (mut draft, mut used) = (draft.clone(), Set::new());
            if self.is_past(until) {
                break;
            }
            self.step(format!("Taking up the earlier advice for {id}"));
            let mut setup = Draft::default();
            setup.setup = std::mem::take(&mut draft.setup);
            if let Some(trial) = recalled(setup, &self.statements[at].evidence) {
                used.extend(self.build_all(model, &trial.proposal).await?.into_iter().flatten());
            }
            let mut route = at;
            if draft.query.is_some() || !draft.settings.is_empty() {
                draft.proof = self.proof_of(at, &draft).await?;
                if let Some(trial) = recalled(draft, &self.statements[at].evidence) {
                    route = self.admit(model, at, trial).await?.map_or(at, |(variant, _)| variant);
                }
            }
            if route != at || !used.is_empty() {
                // Only one run's indexes are known to go together.
                if self.started_from.get_or_insert_with(|| run_id.clone()) == run_id {
                    start.extend(&used);
                }
                routes.push((route, used));
            }
        }
        Search::new(model, self).resume(start, routes, until).await
    }

    /// The facts that make a recalled rewrite exact, where the rules still write it.
    async fn proof_of(&mut self, at: usize, draft: &Draft) -> Result<Option<Vec<String>>> {
        let Some(query) = draft.query.clone() else { return Ok(None) };
        let (evidence, transforms) = (self.statements[at].evidence.clone(), draft.transforms.clone());
        let find = move || {
            let again = RewriteProposer::again(&evidence, &transforms)?;
            let text = afs_sql::gate(&again, &evidence.statement, &evidence.catalog).ok()?.query?;
            again.proof.filter(|_| text == query)
        };
        Ok(afs_bench::within_limit(off_thread::within(Default::default(), find).await)?.flatten())
    }

    /// Each statement's trials as a run of its own, for the blackboard. The advice is their winner: once as the setup that
    /// the statement uses, and once with its variant.
    pub fn runs(&self, model: &Model, result: &Tuning) -> Vec<(String, Optimization)> {
        let mut runs = Vec::new();
        for (at, (measured, plans)) in self.statements.iter().zip(&model.statements).enumerate() {
            let mut run = Optimization::default();
            (run.command, run.run_id, run.started_at) =
                (result.command.clone(), result.run_id.clone(), result.started_at.clone());
            (run.database, run.fork) = (result.database.clone(), result.fork.clone());
            (run.statement, run.from_log) =
                (measured.statement.cases[0].call.statement.clone(), measured.admitted.entry.counted);
            run.parameter_sets = measured.statement.cases.iter().map(|case| case.set.clone()).collect();
            (run.baseline.plan, run.inner) = (measured.plan_today.clone(), measured.inner.clone());
            let as_written = plans.checked.iter().filter_map(|checked| {
                self.winner(at, Trial::default(), &plans.needs(&checked.plans), &checked.outcomes[0])
            });
            let varied = measured
                .variant
                .iter()
                .filter_map(|it| self.winner(at, it.trial.clone(), &it.uses, &it.outcomes[0]));
            let advised = measured.variant.as_ref().map(|it| wording(&it.trial.proposal));
            let is_other = |trial: &&Trial| {
                Some(wording(&trial.proposal)) != advised || !trial.proposal.setup.is_empty()
            };
            // What was cut off for being behind the best says nothing of the statement as it is written.
            let tells = |trial: &&Trial| {
                trial
                    .measurement
                    .as_ref()
                    .is_none_or(|it| !it.upper_bound || it.gain != afs_core::Gain::Inconclusive)
            };
            for winner in as_written.chain(varied) {
                let mut own = run.clone();
                (own.proposals, own.winner) = (vec![winner.clone()], Some(winner));
                runs.push((plans.id.clone(), own));
            }
            run.proposals = measured.history.trials.iter().filter(is_other).filter(tells).cloned().collect();
            runs.push((plans.id.clone(), run));
        }
        runs
    }

    fn winner(&self, at: usize, mut trial: Trial, uses: &Set, outcome: &Outcome) -> Option<Trial> {
        let lasting = self.lasting.iter().filter(|(.., served)| served.contains(&at)).map(|(kept, ..)| kept);
        let mut changes: Vec<Change> = Vec::new();
        for change in
            lasting.chain(uses.iter().map(|at| &self.candidates[*at].proposal)).flat_map(|it| &it.changes)
        {
            changes.extend((!changes.contains(change)).then(|| change.clone()));
        }
        if changes.is_empty() && wording(&trial.proposal) == Wording::default() {
            return None;
        }
        let (script, proposal): (_, &mut Proposal) =
            (afs_sql::script(&changes, Mode::Online), &mut trial.proposal);
        (proposal.setup, proposal.undo, proposal.changes) = (script.setup, script.undo, changes);
        (proposal.id, proposal.kind) = ("advice".to_owned(), proposal.kinds().into_iter().max());
        if proposal.proposer.is_empty() {
            "tune".clone_into(&mut proposal.proposer);
        }
        (trial.status, trial.measurement, trial.plan) =
            (TrialStatus::Measured, outcome.clone().measured().ok(), None);
        Some(trial)
    }
}
