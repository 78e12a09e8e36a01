//! Variants: other text or settings for one statement, as routes of the search.

use std::collections::BTreeSet;

use afs_bench::{call_in, is_statements_fault, or_nothing};
use afs_consensus::search::{Model, Set};
use afs_core::{Case, Change, Outcome, Proposal, Result, Settings, State, Trial, WorkloadStatement};

use super::tuner::{Measured, Tuner};

/// What tells one variant of a statement from another.
pub(super) type Wording = (Option<String>, Settings);

pub(super) fn wording(proposal: &Proposal) -> Wording {
    (proposal.query.clone(), proposal.settings.clone())
}

#[derive(Clone)]
pub(super) struct Variant {
    /// It has no setup: its indexes are candidates like any other.
    pub trial: Trial,
    /// Its calls on other values that have passed, with their plans.
    pub passed: BTreeSet<u64>,
    /// Once it is advised: the candidates that its plans use.
    pub uses: Set,
    /// And each case as it is today, against the same with all of the advice.
    pub outcomes: Vec<Outcome>,
}

/// What has been tried for a statement.
#[derive(Clone, Default)]
pub(super) struct History {
    /// The latest trial of each proposal that was run.
    pub trials: Vec<Trial>,
    /// Those of the ideas from outside.
    pub outside: Vec<Trial>,
    pub suggestions: Vec<Trial>,
    /// The variants that failed a check.
    pub failed: Vec<Wording>,
}

impl History {
    pub fn note(&mut self, trial: &Trial) {
        let is_same = |known: &Trial| {
            (&known.proposal.setup, wording(&known.proposal))
                == (&trial.proposal.setup, wording(&trial.proposal))
        };
        self.trials.retain(|known| !is_same(known));
        self.trials.push(trial.clone());
    }
}

/// A statement whose baselines are left to be taken in another state.
pub(super) fn unmeasured(statement: &WorkloadStatement) -> WorkloadStatement {
    let cases = statement.cases.iter().map(|case| Case { baseline: None, ..case.clone() }).collect();
    WorkloadStatement { cases, ..statement.clone() }
}

impl Tuner<'_> {
    pub fn under(&self, set: &Set) -> State {
        State::hiding((0..self.candidates.len()).filter(|at| !set.contains(at)).collect())
    }

    /// Goes on past a failure that is one statement's own.
    pub async fn survive<T>(&mut self, outcome: Result<T>) -> Result<Option<T>> {
        match outcome {
            Err(error) if is_statements_fault(&error) => self.bench.recover().await.map(|()| None),
            outcome => outcome.map(Some),
        }
    }

    /// Builds a proposal's indexes as candidates. `None` where one could not be built.
    pub async fn build_all(&mut self, model: &mut Model, proposal: &Proposal) -> Result<Option<Set>> {
        let mut built = Set::new();
        let extensions = proposal.changes.iter().filter(|change| matches!(change, Change::Extension { .. }));
        for change in &proposal.changes {
            let Change::Index(index) = change else { continue };
            let mut own = Proposal::default();
            own.changes =
                extensions.clone().filter(|_| index.method != "btree").chain([change]).cloned().collect();
            own.warnings.clone_from(&proposal.warnings);
            match self.build(model, own, self.build_limit()).await? {
                Some(candidate) => built.insert(candidate),
                None => return Ok(None),
            };
            self.tried.push(index.clone());
        }
        Ok(Some(built))
    }

    /// Makes a route of a trial's text and settings, and candidates of its indexes. Returns the route, which is the
    /// statement itself where there are only indexes, with those.
    pub async fn admit(
        &mut self,
        model: &mut Model,
        of: usize,
        mut trial: Trial,
    ) -> Result<Option<(usize, Set)>> {
        let Some(needs) = self.build_all(model, &trial.proposal).await? else { return Ok(None) };
        let own = wording(&trial.proposal);
        let is_same =
            |at: &usize| self.statements[*at].variant.iter().any(|it| wording(&it.trial.proposal) == own);
        if let Some(known) = (own == Wording::default()).then_some(of).or(model.variants(of).find(is_same)) {
            return Ok(Some((known, needs)));
        }
        let proposal = &mut trial.proposal;
        (proposal.changes, proposal.setup, proposal.undo) = Default::default();
        let (original, state) = (&self.statements[of], self.under(&(&model.chosen | &needs)).with(proposal));
        let mut route = Measured { history: History::default(), analysed: 0, ..original.clone() };
        route.statement = unmeasured(&original.statement);
        // Only a rule is known to keep to the statement's tables.
        route.statement.reach.complete &= proposal.query.is_none() || proposal.proof.is_some();
        let session = self.bench.enter(&original.statement.application, &state).await?;
        for (position, case) in route.statement.cases.iter_mut().enumerate() {
            // Where the rewrite cannot be given a case's literals, the statement stays as it is.
            case.call = call_in(&original.statement, case, &state).unwrap_or(case.call.clone());
            let Some(plan) = or_nothing(session.explain(&case.call).await)? else { return Ok(None) };
            if position == 0 {
                (route.evidence.statement, route.evidence.plan) = (case.call.statement.clone(), plan);
            }
        }
        route.columns.extend(afs_propose::columns_read(&route.evidence));
        let effects = self.candidates.iter().map(|candidate| self.effect(&route, candidate));
        let at = model.add_variant(of, effects.enumerate().filter_map(|(at, it)| Some((at, it?))).collect());
        let (passed, uses, outcomes) = Default::default();
        route.variant = Some(Variant { trial, passed, uses, outcomes });
        self.statements.push(route);
        Ok(Some((at, needs)))
    }

    /// Ends the search: each statement is given the variant that has passed all its checks, if one has.
    pub fn hand_variants_over(&mut self, model: &Model) {
        let count = model.originals().len();
        for (route, plans) in self.statements.split_off(count).into_iter().zip(&model.statements[count..]) {
            if let (Some(variant), Some(of), Some(checked)) =
                (route.variant, plans.variant_of, &plans.checked)
            {
                let (uses, outcomes) = (plans.needs(&checked.plans), checked.outcomes.clone());
                self.statements[of].variant = Some(Variant { uses, outcomes, ..variant });
            }
        }
    }
}
