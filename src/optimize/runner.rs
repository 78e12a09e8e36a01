//! The steps of a statement's trials on one fork. A proposal's failure is written into its trial, and a step fails
//! only when no later trial could work.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use afs_bench::{
    Arm, Bench, DISK_FULL, ENTRY_TOO_LONG, Effort, Runs, call_in, check_entry_lengths, is_interruption,
    typical, within_limit,
};
use afs_core::{
    Baseline, Call, Catalog, Change, Error, ErrorKind, Evidence, Kind, Plan, Proposal, QueryExecutor, Result,
    State, Trial, TrialStatus, WorkloadStatement, quote_literal,
};
use afs_sql::Mode;
use afs_verify::{Check, Finding};
use futures_util::FutureExt;

use super::form::Lenience;
use super::neighbours::Neighbours;
use crate::parameters::OtherValues;

/// A trial that loses its session more often than this is likely to be what ends it.
const RETRIES: u32 = 2;
const BASELINE: Runs = Runs { most: 5, allowance_ms: 400.0, once_from_ms: 200.0 };
/// A statement slower than this is not run a third time, unless its second run took under this share of the first.
const SLOW: (f64, f64) = (1000.0, 0.9);
/// The search takes about a second, and one that is cut off cannot win.
pub(crate) const SEARCH_FOR_COUNTEREXAMPLES: Duration = Duration::from_secs(20);

/// A statement as it runs before any trial.
#[derive(Clone)]
pub(crate) struct Subject {
    pub statement: WorkloadStatement,
    /// The state that proposals are tried on top of.
    pub base: State,
    pub baseline: Baseline,
}

impl Subject {
    pub async fn measure(bench: &mut Bench, mut statement: WorkloadStatement, base: State) -> Result<Self> {
        let session = bench.enter(&statement.application, &base).await?;
        let (call, mut baseline) = (statement.cases[0].call.clone(), Baseline::default());
        baseline.plan = session.explain(&call).await?;
        let (shape, mut samples) =
            (baseline.plan.digest(), Arm::new(session, call.clone()).sample(Runs::ONCE).await?);
        if !samples.timed_out {
            if samples.ms[0] < BASELINE.once_from_ms {
                Arm::new(session, call.clone()).settle_plans(&statement.reach).await?;
            }
            let patient = call.clone().with_timeout(call.timeout * 2);
            baseline.plan = within_limit(session.analyze(&patient).await)?.unwrap_or(baseline.plan);
            let was_cold = baseline.plan.execution_ms.is_some_and(|ms| ms < SLOW.1 * samples.ms[0]);
            if samples.ms[0] < SLOW.0 || was_cold {
                samples = Arm::new(session, patient).sample(BASELINE).await?;
            }
        }
        (baseline.ms, baseline.timed_out, baseline.rows) =
            (Some(typical(&samples.ms)), samples.timed_out, samples.rows);
        statement.cases[0].baseline = Some((shape, samples));
        Ok(Self { statement, base, baseline })
    }

    /// The same for a statement that has the fork to itself.
    pub async fn measure_alone(bench: &mut Bench, statement: WorkloadStatement) -> Result<Self> {
        let subject = Self::measure(bench, statement, State::default()).await?;
        bench.watch(&subject.statement.application, subject.call(), subject.shape());
        Ok(subject)
    }

    pub fn call(&self) -> &Call {
        &self.statement.cases[0].call
    }

    fn shape(&self) -> u64 {
        self.statement.cases[0].baseline.as_ref().map_or(0, |(shape, _)| *shape)
    }
}

/// One thing to find out about a proposal.
#[derive(Clone, Copy)]
pub(crate) enum Step {
    /// Refuses an index that would come near to refusing the values that are stored.
    EntryLengths,
    /// Builds it and times it cheaply. With true, not if its text and settings lead to a plan that has been timed.
    Screen(Effort, bool),
    /// Draws the values that the next steps need, before it is built again.
    Prepare { with_neighbours: bool },
    /// Times it again on fresh samples, for up to about this long.
    Confirm(Duration),
    /// Tries it on the statement's other values, for about this long.
    OtherValues(Duration),
    /// Tries its changes on the statement's neighbours, for about this long and at most until then.
    Neighbours(Duration, Instant),
    /// Runs the suite's three variations, as far as this time goes.
    Suite(Duration),
    /// Checks that it keeps the answer. Where a rule proves that, the search for a counterexample gets at most this long.
    Answer(Duration),
    /// Gives a suggestion its verdict, and sees that it changes no more than it says.
    Difference,
}

pub(crate) struct Runner<'a> {
    pub bench: &'a mut Bench,
    pub subject: Subject,
    pub catalog: &'a Catalog,
    /// What the rules were told, where they take part.
    pub evidence: Option<Evidence>,
    /// Absent until a finalist needs them.
    pub other_values: Option<OtherValues>,
    pub lenience: Option<Lenience>,
    pub(super) neighbours: Neighbours,
    /// The first trial that was timed with each plan.
    timed_plans: BTreeMap<String, String>,
    /// The ids of the trials that failed through no fault that their proposals were shown to have.
    pub lost: Vec<String>,
}

impl<'a> Runner<'a> {
    pub fn new(bench: &'a mut Bench, subject: Subject, catalog: &'a Catalog) -> Self {
        let (evidence, other_values, lenience, neighbours, timed_plans, lost) = Default::default();
        Self { bench, subject, catalog, evidence, other_values, lenience, neighbours, timed_plans, lost }
    }

    /// Takes a step, and again on new sessions if it is interrupted.
    pub async fn take(&mut self, trial: &mut Trial, step: Step) -> Result<()> {
        for retries in 0.. {
            let Err(error) = self.attempt(trial, step).boxed().await else { break };
            tracing::debug!(proposal = trial.proposal.id, %error, "trial failed");
            if error.sqlstate() == Some(DISK_FULL) || is_interruption(&error) && retries == RETRIES {
                return Err(error.context(format!("could not try {}", trial.proposal.id)));
            }
            self.bench.recover().await?;
            if !is_interruption(&error) {
                self.record_failure(trial, &error, matches!(step, Step::EntryLengths));
                break;
            }
        }
        Ok(())
    }

    fn record_failure(&mut self, trial: &mut Trial, error: &Error, is_unbuilt: bool) {
        let lacks_resources =
            error.sqlstate().is_some_and(|code| code.starts_with("53") || code.starts_with("58"));
        let is_lost = matches!(
            error.kind(),
            ErrorKind::Timeout | ErrorKind::Fork | ErrorKind::Io | ErrorKind::Unsupported
        );
        self.lost.extend((lacks_resources || is_lost).then(|| trial.proposal.id.clone()));
        let is_refused = is_unbuilt && error.sqlstate() == Some(ENTRY_TOO_LONG);
        trial.status = if is_refused { TrialStatus::Refused } else { TrialStatus::Failed };
        trial.sqlstate = error.sqlstate().map(str::to_owned);
        trial.detail = Some(match error.kind() {
            ErrorKind::Timeout => format!("{}; a larger time budget may let it finish", error.message()),
            _ => error.message().to_owned(),
        });
    }

    async fn attempt(&mut self, trial: &mut Trial, step: Step) -> Result<()> {
        match step {
            Step::EntryLengths => {
                let (catalog, limit) = (self.catalog, self.bench.build_limit);
                check_entry_lengths(self.unchanged().await?, &trial.proposal.changes, catalog, limit).await
            }
            Step::Screen(effort, skips_known_plans) => self.screen(trial, &effort, skips_known_plans).await,
            Step::Prepare { with_neighbours } => {
                self.draw_other_values().await?;
                match with_neighbours && !trial.proposal.changes.is_empty() {
                    true => self.prepare_neighbours(&trial.proposal.changes).await,
                    false => Ok(()),
                }
            }
            Step::Neighbours(allowance, until) => self.try_neighbours(trial, allowance, until).await,
            Step::Confirm(allowance) => self.time(trial, &Effort::confirm(allowance)).await,
            Step::OtherValues(allowance) => self.try_other_values(trial, allowance).await,
            Step::Suite(allowance) => {
                self.enter(&trial.proposal).await?;
                let (calls, baseline) = (self.calls(&trial.proposal), &self.subject.baseline);
                let suite =
                    afs_bench::suite::run(self.bench, baseline, calls, trial, self.catalog, allowance);
                trial.suite = Some(suite.await?);
                Ok(())
            }
            Step::Difference => self.check_difference(trial).await,
            Step::Answer(if_proven) => self
                .check_answer(trial, if_proven)
                .await
                .map_err(|e| e.context("its answer could not be checked")),
        }
    }

    /// The statement's session, with no proposal in place.
    pub async fn unchanged(&mut self) -> Result<&dyn QueryExecutor> {
        self.bench.enter(&self.subject.statement.application, &self.subject.base).await
    }

    async fn enter(&mut self, proposal: &Proposal) -> Result<&dyn QueryExecutor> {
        self.bench.enter(&self.subject.statement.application, &self.subject.base.with(proposal)).await
    }

    /// The user's statement, and the same with a proposal's text and settings.
    pub fn calls(&self, proposal: &Proposal) -> [Call; 2] {
        let (Subject { statement, base, .. }, call) = (&self.subject, self.subject.call());
        [
            call.clone(),
            call_in(statement, &statement.cases[0], &base.with(proposal)).unwrap_or_else(|| call.clone()),
        ]
    }

    async fn screen(&mut self, trial: &mut Trial, effort: &Effort, skips_known_plans: bool) -> Result<()> {
        let [_, call] = self.calls(&trial.proposal);
        let plan = self.enter(&trial.proposal).await?.explain(&call).await?;
        let stage = self.bench.stage().cloned().unwrap_or_default();
        (trial.build_ms, trial.refresh_ms, trial.undo_rehearsed) =
            (Some(stage.build_ms), stage.refresh_ms, true);
        trial.storage = stage.storage().or(trial.storage);
        // DuckDB picks an index as it runs, so there a plan does not show whether one is used.
        let shows_all = !stage.has_unusable_index && !self.subject.statement.reach.hides_plans;
        trial.detail =
            self.reason_not_to_time(&trial.proposal, &plan, skips_known_plans).filter(|_| shows_all);
        trial.plan = Some(plan);
        if trial.detail.is_some() {
            trial.status = TrialStatus::Unchanged;
            return Ok(());
        }
        self.time(trial, effort).await
    }

    fn reason_not_to_time(
        &mut self,
        proposal: &Proposal,
        plan: &Plan,
        skips_known_plans: bool,
    ) -> Option<String> {
        let setup_only = proposal.query.is_none() && proposal.settings.is_empty();
        let unseen: Vec<_> =
            proposal.settings.iter().filter(|(name, _)| afs_sql::acts_beyond_the_plan(name)).collect();
        let is_shown = unseen.is_empty()
            && proposal.difference.is_none()
            && !proposal.changes.iter().any(Change::acts_beyond_the_plan);
        if (setup_only || skips_known_plans) && is_shown && plan.digest() == self.subject.shape() {
            return Some("the plan stayed as it was".to_owned());
        }
        let is_used = |change: &Change| matches!(change, Change::Index(index) if index.is_used_by(plan));
        if setup_only && proposal.kinds().iter().all(|kind| kind.is_index()) {
            if !proposal.changes.iter().any(is_used) {
                return Some("the plan does not use it".to_owned());
            }
            // Synthetic rows cannot show which way the real ones tip a tie.
            if self.bench.fork().synthetic.is_some() && plan.ties_with(&self.subject.baseline.plan) {
                return Some(
                    "the planner prices it like the present plan, so the source may not use it".to_owned(),
                );
            }
        }
        let key = format!("{:?}", (&proposal.changes, &proposal.query, unseen, plan.digest()));
        let first = self.timed_plans.entry(key).or_insert_with(|| proposal.id.clone());
        (skips_known_plans && *first != proposal.id).then(|| format!("it gives the same plan as {first}"))
    }

    async fn time(&mut self, trial: &mut Trial, effort: &Effort) -> Result<()> {
        let Subject { statement, base, .. } = &self.subject;
        let states = [base, &base.with(&trial.proposal)];
        let measured =
            self.bench.compare(statement, &statement.cases[0], states, effort).await?.measured()?;
        if measured.is_promising() && trial.plan.as_ref().is_none_or(|plan| plan.execution_ms.is_none()) {
            let [_, call] = self.calls(&trial.proposal);
            trial.plan =
                within_limit(self.enter(&trial.proposal).await?.analyze(&call).await)?.or(trial.plan.take());
        }
        (trial.status, trial.speedup) =
            (TrialStatus::Measured, (!measured.is_unknown()).then_some(measured.speedup));
        trial.measurement = Some(measured);
        Ok(())
    }

    /// Looks for rows on which two calls' answers differ, with a proposal's setup for the second.
    pub async fn verify(
        &mut self,
        proposal: &Proposal,
        calls: [Call; 2],
        budget: Duration,
    ) -> Result<Finding> {
        let ([original, candidate], Subject { statement, base, .. }) = (calls, &self.subject);
        let check = Check::new(original, candidate, self.catalog, &statement.reach)
            .setup(afs_sql::script(&proposal.changes, Mode::Transaction).setup)
            .refresh(afs_sql::refresh(&proposal.changes))
            .heavy(proposal.kinds().into_iter().any(|kind| kind.is_heavy() || kind == Kind::Definition))
            .proof(proposal.proof.is_some())
            .brief()
            .search_budget(budget);
        afs_verify::check(self.bench.enter(&statement.application, base).await?, &check).await
    }

    async fn check_answer(&mut self, trial: &mut Trial, if_proven: Duration) -> Result<()> {
        let (proposal, mut calls) = (&trial.proposal, self.calls(&trial.proposal));
        let budget =
            SEARCH_FOR_COUNTEREXAMPLES.min(proposal.proof.as_ref().map_or(Duration::MAX, |_| if_proven));
        let mut finding = self.verify(proposal, calls.clone(), budget).await?;
        if finding.verdict.keeps_answer() {
            finding = self.verify_policies(proposal, finding).await?;
        }
        let (verdict, reason) = (finding.verdict, std::mem::take(&mut finding.reason));
        let mut witness = finding.witness.filter(|_| !finding.witness_has_real_values);
        // A model may be shown only what is wholly generated. Rows are generated around the parameters' values, which
        // are real, and they take in the results of functions, which may read tables.
        if proposal.authorship.is_some() {
            witness = witness.filter(|_| self.subject.statement.reach.complete);
            if witness.is_some() && !calls[0].statement.params.is_empty() {
                calls.iter_mut().for_each(|call| call.statement.params.clear());
                let finding = self.verify(proposal, calls, SEARCH_FOR_COUNTEREXAMPLES).await?;
                let values = (1..).zip(&finding.witness_params).map(|(number, value): (usize, _)| {
                    let value = value.as_deref().map_or_else(|| "NULL".to_owned(), quote_literal);
                    format!("-- ${number} = {}", value.replace(['\n', '\r'], " "))
                });
                let script = finding.witness.filter(|_| !finding.witness_has_real_values);
                witness = script.map(|script| values.chain(script).collect());
            }
        }
        (trial.verdict, trial.verdict_reason, trial.witness) = (Some(verdict), Some(reason), witness);
        Ok(())
    }
}
