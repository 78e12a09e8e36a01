//! Changes to statistics, maintenance and definitions. They come first, since every later plan rests on them, and they cannot be hidden.

use std::collections::BTreeSet;
use std::time::Duration;

use afs_bench::{Effort, is_statements_fault, or_nothing};
use afs_consensus::search::{CasePlans, Model, Set, Testbed};
use afs_core::{Change, Gain, Kind, Outcome, Proposal, Result, State, Trial, Verdict};

use super::baseline::today;
use super::tuner::Tuner;
use super::variants::unmeasured;
use crate::OptimizeOptions;
use crate::distinct_values::count_distinct;
use crate::optimize::{Field, Runner, Step, Subject};

/// `ANALYZE` samples at random, so that a small gain may not come again.
const LEAST_SPEEDUP: f64 = 1.5;
/// The kinds that are made for good on the fork, each with the most of the budget that it takes. A trial of `VACUUM`
/// replaces the fork, where statistics that were kept would be sampled anew, so it comes first.
pub(super) const LASTING: [(Kind, f64); 3] =
    [(Kind::Maintenance, 0.08), (Kind::Definition, 0.12), (Kind::Statistics, 0.04)];
/// The gate has proven a changed definition, so this many statements are searched besides, each for this long.
const VERIFIED: usize = 2;
const VERIFYING: Duration = Duration::from_secs(2);
/// The rest of the budget is for indexes and rewrites, however much these kinds find.
const LATEST: f64 = 0.5;
const LIMIT: Duration = Duration::from_secs(120);
const ALLOWANCE: Duration = Duration::from_millis(300);

impl Tuner<'_> {
    /// Returns false where what was kept turned out to harm a statement, which spoils the fork.
    pub async fn try_lasting(&mut self, model: &mut Model, kind: Kind, mut until: f64) -> Result<bool> {
        let (mut tried, mut order) = (BTreeSet::new(), Vec::from_iter(0..self.statements.len()));
        let mut counts = Default::default();
        let time = |at: &usize| model.statements[*at].calls * model.statements[*at].cases[0].base_ms();
        order.retain(|at| {
            model.statements[*at].cases[0].base_ms() > LEAST_SPEEDUP * Gain::MIN_MS / (LEAST_SPEEDUP - 1.0)
        });
        order.sort_by(|a, b| time(b).total_cmp(&time(a)));
        for at in order {
            let mut field = Field::new(&OptimizeOptions::default().kinds([kind]), &[]);
            let mut evidence = self.statements[at].evidence.clone();
            if kind == Kind::Maintenance {
                let allowance = self.left(until) / 4;
                count_distinct(self.bench.release().await?, &mut evidence, &mut counts, allowance).await?;
            }
            for round in 0..2 {
                if self.is_past(until) {
                    self.lost
                        .insert(format!("There was no time to try the kind {kind} for every statement."));
                    return Ok(true);
                }
                evidence.round = round;
                field.gather(&evidence, self.left(until)).await;
            }
            for proposal in field.trials.into_iter().map(|trial| trial.proposal) {
                let is_own = proposal.kinds() == [kind] && proposal.difference.is_none();
                if proposal.kind.is_none()
                    || !is_own
                    || self.is_past(until)
                    || self.clashes(&proposal)
                    || !tried.insert(proposal.setup.clone())
                {
                    continue;
                }
                self.step(format!("Trying {}", proposal.title));
                let state = State::default().with(&proposal);
                let gainers = match self.gainers(&state, &proposal, Some(at)).await {
                    Err(error) if is_statements_fault(&error) => self.bench.recover().await.map(|()| None)?,
                    gainers => gainers?,
                };
                let (Some(gainers), started) = (gainers, self.now_ms()) else { continue };
                if self.keeps_answers(&proposal, &gainers).await? {
                    if !self.keep(model, proposal, gainers).await? {
                        return Ok(false);
                    }
                    // Time that has paid is given back.
                    until = until.max((until + self.now_ms() - started).min(LATEST * model.budget_ms));
                    break;
                }
            }
        }
        Ok(true)
    }

    /// Whether it was worked out from a definition that has been changed since.
    fn clashes(&self, proposal: &Proposal) -> bool {
        let kept = || self.lasting.iter().flat_map(|(kept, ..)| &kept.changes).map(afs_sql::describe);
        let is_stale = |change: &Change| {
            matches!(change.kind(), Some(Kind::Definition | Kind::Maintenance))
                && kept().any(|it| it == afs_sql::describe(change))
        };
        proposal.changes.iter().any(is_stale)
    }

    /// Whether a changed definition leaves the answers of the statements that gain most by it.
    async fn keeps_answers(&mut self, proposal: &Proposal, gainers: &[usize]) -> Result<bool> {
        for at in gainers.iter().take(VERIFIED).filter(|_| proposal.kinds().contains(&Kind::Definition)) {
            let (measured, mut trial) = (&self.statements[*at], Trial::new(proposal.clone(), 0));
            let subject = Subject {
                statement: measured.statement.clone(),
                base: State::default(),
                baseline: Default::default(),
            };
            Runner::new(&mut self.bench, subject, &measured.evidence.catalog)
                .take(&mut trial, Step::Answer(VERIFYING))
                .await?;
            if !trial.verdict.is_some_and(Verdict::keeps_answer) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub fn touched_by(&self, proposal: &Proposal) -> Vec<usize> {
        let is_touched = |at: &usize| {
            let measured = &self.statements[*at];
            measured.variant.is_none()
                && proposal.changes.iter().any(|change| measured.statement.reach.meets(change))
        };
        (0..self.statements.len()).filter(is_touched).collect()
    }

    /// The statements that are clearly faster in a state. `None` where one is harmed, or where `first` does not gain
    /// enough. With no `first`, the change has been made, and they are held against their baselines.
    async fn gainers(
        &mut self,
        state: &State,
        of: &Proposal,
        first: Option<usize>,
    ) -> Result<Option<Vec<usize>>> {
        let (mut order, mut gainers) = (self.touched_by(of), Vec::new());
        order.sort_by_key(|at| (Some(*at) != first, &self.statements[*at].statement.application.role));
        self.bench.build_limit = LIMIT;
        order.retain(|at| !self.statements[*at].is_bulk);
        for at in order {
            let (own, effort) =
                (&self.statements[at].statement, Effort::assess(ALLOWANCE).skipping_same_plan());
            // A trial gets no credit for what was kept before it.
            let has_moved =
                self.lasting.iter().flat_map(|(kept, ..)| &kept.changes).any(|it| own.reach.meets(it));
            let statement = if has_moved && first.is_some() { unmeasured(own) } else { own.clone() };
            let least = if Some(at) == first { LEAST_SPEEDUP } else { 1.0 };
            for (case, kept) in statement.cases.iter().zip(&mut self.statements[at].statement.cases) {
                let outcome =
                    self.bench.compare(&statement, case, [&State::default(), state], &effort).await?;
                // Once the change is made, these stand for the statement as it was. Its first runs may have been cold.
                if let (Outcome::Measured(it), Some((_, samples))) = (&outcome, &mut kept.baseline)
                    && first.is_some()
                    && !has_moved
                    && !it.lower_bound
                    && it.before_samples_ms.len() > 1
                {
                    samples.ms.clone_from(&it.before_samples_ms);
                }
                match outcome {
                    outcome if outcome.may_harm() => return Ok(None),
                    Outcome::Measured(it) if it.gain == Gain::Faster && it.speedup >= least => {
                        gainers.push(at)
                    }
                    _ => {}
                }
            }
            if Some(at) == first && gainers.is_empty() {
                return Ok(None);
            }
        }
        gainers.dedup();
        Ok(Some(gainers))
    }

    /// Makes the change for good, which samples anew, and starts the search from the plans that it then gives.
    async fn keep(&mut self, model: &mut Model, proposal: Proposal, served: Vec<usize>) -> Result<bool> {
        let Some(built) = or_nothing(self.bench.commit(&proposal.changes, LIMIT).await)? else {
            return Ok(true);
        };
        if self.gainers(&State::default(), &proposal, None).await?.is_none() {
            return Ok(false);
        }
        for at in self.touched_by(&proposal) {
            let measured = &self.statements[at];
            let session = Self::enter(&mut self.bench, measured, &Set::new()).await?;
            for (case, known) in measured.statement.cases.iter().zip(&mut model.statements[at].cases) {
                let plan = session.explain(&case.call).await?;
                if plan.digest() == known.plans[0].shape
                    && !proposal.changes.iter().any(Change::acts_beyond_the_plan)
                {
                    known.plans[0].cost = plan.root.total_cost.max(known.plans[0].cost * f64::EPSILON);
                } else {
                    let mut now = today(session, &mut self.pace, &mut case.clone(), measured.is_bulk).await?;
                    for inner in &measured.evidence.inner {
                        now.plans[0] = now.plans[0].clone().around(&session.explain(&inner.call).await?);
                    }
                    *known = CasePlans { weight: known.weight, ..now };
                }
            }
        }
        self.lasting.push((proposal, built, served));
        Ok(true)
    }
}
