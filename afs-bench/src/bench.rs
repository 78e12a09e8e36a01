//! The trials of one statement on one fork.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use afs_core::{
    Application, Baseline, Call, Catalog, Change, Error, ErrorKind, ForkInfo, ForkProvider, ForkRequest,
    Measurement, Plan, Proposal, QueryExecutor, Result, Trial, TrialStatus,
};

use crate::entry_lengths::{ENTRY_TOO_LONG, check_entry_lengths};
use crate::estimate::{compare_apart, is_promising, typical};
use crate::rig::Rig;
use crate::sampling::{Effort, Recorded, is_interruption, measure, milliseconds, within_limit};
use crate::{baseline, suite};

const DISK_FULL: &str = "53100";
/// A trial that loses its session more often than this is likely to be what ends it.
const RETRIES: u32 = 2;

/// Tries proposals for one statement.
///
/// A proposal's failure is written into its trial. A method fails only when no later trial could work.
pub struct Bench {
    rig: Rig,
    forked_at: Instant,
    baseline: Baseline,
    recorded: Recorded,
    hides_plans: bool,
    /// The first trial that was timed with each plan.
    timed_plans: BTreeMap<String, String>,
    /// How often the step at hand has been interrupted.
    interruptions: u32,
    lost: Vec<String>,
}

impl Bench {
    /// Makes a fork and measures the statement on it. `hides_plans` is the statement's
    /// [`Reach::hides_plans`](afs_core::Reach::hides_plans).
    pub async fn open(
        provider: Arc<dyn ForkProvider>,
        request: ForkRequest,
        call: Call,
        hides_plans: bool,
    ) -> Result<Self> {
        let progress = request.progress.clone();
        let rig = Rig::open(provider, request, call).await?;
        let forked_at = Instant::now();
        progress.step("Measuring the statement as it is");
        let (baseline, recorded) = baseline::take(&*rig.site.lab, &rig.call).await?;
        let (timed_plans, lost) = Default::default();
        Ok(Self { rig, forked_at, baseline, recorded, hides_plans, timed_plans, interruptions: 0, lost })
    }

    /// Measures another statement on the same fork, whose trials then follow. After a failure, only this and
    /// [`close`](Self::close) may be called.
    pub async fn turn_to(&mut self, call: Call, application: &Application, hides_plans: bool) -> Result<()> {
        self.rig.turn_to(call, application).await?;
        (self.baseline, self.recorded) = baseline::take(&*self.rig.site.lab, &self.rig.call).await?;
        (self.hides_plans, self.timed_plans) = (hides_plans, BTreeMap::new());
        Ok(())
    }

    /// The statement before any change.
    pub fn baseline(&self) -> &Baseline {
        &self.baseline
    }

    /// When the fork was ready.
    pub fn forked_at(&self) -> Instant {
        self.forked_at
    }

    /// The fork in use.
    pub fn fork(&self) -> &ForkInfo {
        self.rig.site.fork.info()
    }

    /// The ids of the trials that failed through no fault that their proposals were shown to have.
    pub fn lost(&self) -> &[String] {
        &self.lost
    }

    /// The user's statement, and the same with a proposal's text and settings.
    pub fn calls(&self, proposal: &Proposal) -> (Call, Call) {
        let mut candidate = self.rig.call.clone().with_settings(proposal.settings.clone());
        if let Some(query) = &proposal.query {
            candidate.statement.sql.clone_from(query);
        }
        (self.rig.call.clone(), candidate)
    }

    /// Builds a proposal, within `build_limit`, and times it cheaply. With `skip_known_plans`, one whose text
    /// and settings lead to a plan that has been timed already is not timed again.
    pub async fn screen(
        &mut self,
        trial: &mut Trial,
        build_limit: Duration,
        skip_known_plans: bool,
    ) -> Result<()> {
        loop {
            let outcome = self.try_screen(trial, build_limit, skip_known_plans).await;
            if self.settle(trial, outcome).await? {
                return Ok(());
            }
        }
    }

    /// Refuses a trial whose index would come near to refusing the values that are stored.
    pub async fn check_entry_lengths(
        &mut self,
        trial: &mut Trial,
        catalog: &Catalog,
        limit: Duration,
    ) -> Result<()> {
        loop {
            let outcome =
                check_entry_lengths(&*self.rig.site.lab, &trial.proposal.changes, catalog, limit).await;
            if self.settle(trial, outcome).await? {
                if trial.sqlstate.as_deref() == Some(ENTRY_TOO_LONG) {
                    trial.status = TrialStatus::Refused;
                }
                return Ok(());
            }
        }
    }

    /// Times a proposal again on fresh samples, for up to about `allowance`.
    pub async fn confirm(
        &mut self,
        trial: &mut Trial,
        build_limit: Duration,
        allowance: Duration,
    ) -> Result<()> {
        loop {
            let outcome = async {
                self.rig.stage(&trial.proposal.changes, build_limit).await?;
                self.time(trial, &Effort::confirm(allowance)).await?.confirmed = true;
                Ok(())
            }
            .await;
            if self.settle(trial, outcome).await? {
                return Ok(());
            }
        }
    }

    /// Runs the suite's three variations for a proposal that was just confirmed, as far as `allowance` goes.
    pub async fn run_suite(
        &mut self,
        trial: &mut Trial,
        catalog: &Catalog,
        build_limit: Duration,
        allowance: Duration,
    ) -> Result<()> {
        while trial.gain().is_some() && trial.suite.is_none() {
            let outcome = async {
                self.rig.stage(&trial.proposal.changes, build_limit).await?;
                let calls = self.calls(&trial.proposal);
                trial.suite =
                    Some(suite::run(&self.rig, &self.baseline, calls, trial, catalog, allowance).await?);
                Ok(())
            }
            .await;
            self.settle(trial, outcome).await?;
        }
        Ok(())
    }

    /// Times a proposal on another call of the statement. `None` where the proposal cannot matter to that call: its
    /// values break the statement as it is, it is cut off and keeps its plan, or a rewrite was made for other text.
    pub async fn compare_on(
        &mut self,
        proposal: &Proposal,
        call: &Call,
        build_limit: Duration,
    ) -> Result<Option<Measurement>> {
        let mut changed = call.clone();
        changed.settings.extend(proposal.settings.clone());
        match &proposal.query {
            Some(_) if call.statement.sql != self.rig.call.statement.sql => return Ok(None),
            Some(query) => changed.statement.sql.clone_from(query),
            None => {}
        }
        self.rig.stage(&proposal.changes, build_limit).await?;
        let (control, candidate) = (self.rig.control(call.clone()), self.rig.candidate(changed));
        let ms = match within_limit(control.time(call.timeout).await) {
            Err(error) if comes_of_values(&error) => return Ok(None),
            ms => ms?,
        };
        if ms.is_none() && control.explain().await?.shape() == candidate.explain().await?.shape() {
            return Ok(None);
        }
        let samples_ms = vec![ms.unwrap_or(milliseconds(call.timeout))];
        let recorded = Recorded { samples_ms, timed_out: ms.is_none() };
        let measured = measure(&control, &candidate, &recorded, &Effort::SCREEN).await?;
        if measured.lower_bound && measured.upper_bound {
            let message = "with other parameter values the statement is cut off, both with it and without";
            return Err(Error::new(ErrorKind::Timeout, message));
        }
        Ok(Some(measured))
    }

    /// A session on the fork, with no proposal in place.
    pub async fn clean_session(&mut self) -> Result<&dyn QueryExecutor> {
        self.rig.clear().await?;
        Ok(&*self.rig.site.lab)
    }

    /// Writes a failure into its trial and readies the fork for the next step. Returns false where the step was
    /// only interrupted, and is to be taken again.
    pub async fn settle(&mut self, trial: &mut Trial, outcome: Result<()>) -> Result<bool> {
        let interruptions = std::mem::take(&mut self.interruptions);
        let Err(error) = outcome else { return Ok(true) };
        tracing::debug!(proposal = trial.proposal.id, %error, "trial failed");
        let is_interrupted = is_interruption(&error);
        if error.sqlstate() == Some(DISK_FULL) || is_interrupted && interruptions == RETRIES {
            return Err(error.context(format!("could not try {}", trial.proposal.id)));
        }
        self.rig.recover().await?;
        if is_interrupted {
            self.interruptions = interruptions + 1;
            return Ok(false);
        }
        let lacks_resources =
            error.sqlstate().is_some_and(|code| code.starts_with("53") || code.starts_with("58"));
        if lacks_resources
            || matches!(
                error.kind(),
                ErrorKind::Timeout | ErrorKind::Fork | ErrorKind::Io | ErrorKind::Unsupported
            )
        {
            self.lost.push(trial.proposal.id.clone());
        }
        trial.status = TrialStatus::Failed;
        trial.sqlstate = error.sqlstate().map(str::to_owned);
        trial.detail = Some(match error.kind() {
            ErrorKind::Timeout => format!("{}; a larger time budget may let it finish", error.message()),
            _ => error.message().to_owned(),
        });
        Ok(true)
    }

    /// Deletes the forks.
    pub async fn close(self) -> Result<()> {
        self.rig.close().await
    }

    async fn try_screen(&mut self, trial: &mut Trial, limit: Duration, skip_known_plans: bool) -> Result<()> {
        let stage = self.rig.stage(&trial.proposal.changes, limit).await?;
        trial.build_ms = Some(stage.build_ms);
        trial.refresh_ms = stage.refresh_ms;
        trial.storage = stage.storage.or(trial.storage);
        trial.undo_rehearsed = true;
        // DuckDB picks an index as it runs, so there a plan does not show whether one is used.
        let may_hide_its_use = stage.has_unusable_index;
        let plan = self.rig.candidate(self.calls(&trial.proposal).1).explain().await?;
        trial.detail =
            self.reason_not_to_time(&trial.proposal, &plan, skip_known_plans).filter(|_| !may_hide_its_use);
        trial.plan = Some(plan);
        if trial.detail.is_some() {
            trial.status = TrialStatus::Unchanged;
            return Ok(());
        }
        self.time(trial, &Effort::SCREEN).await.map(drop)
    }

    fn reason_not_to_time(
        &mut self,
        proposal: &Proposal,
        plan: &Plan,
        skip_known_plans: bool,
    ) -> Option<String> {
        if self.hides_plans {
            return None;
        }
        let shape = plan.shape();
        let setup_only = proposal.query.is_none() && proposal.settings.is_empty();
        let unseen: Vec<_> =
            proposal.settings.iter().filter(|(name, _)| afs_sql::acts_beyond_the_plan(name)).collect();
        if (setup_only || skip_known_plans) && unseen.is_empty() && shape == self.baseline.plan.shape() {
            return Some("the plan stayed as it was".to_owned());
        }
        let mut indexes = proposal.changes.iter().filter_map(|change| match change {
            Change::Index(index) => Some(index),
            _ => None,
        });
        if setup_only
            && proposal.kinds().iter().all(|kind| kind.is_index())
            && !indexes.any(|i| i.is_used_by(plan))
        {
            return Some("the plan does not use it".to_owned());
        }
        let key = format!("{:?}\n{:?}\n{unseen:?}\n{shape}", proposal.changes, proposal.query);
        let first = self.timed_plans.entry(key).or_insert_with(|| proposal.id.clone());
        (skip_known_plans && *first != proposal.id).then(|| format!("it gives the same plan as {first}"))
    }

    async fn time<'t>(&self, trial: &'t mut Trial, effort: &Effort) -> Result<&'t mut Measurement> {
        let (control, candidate) = self.calls(&trial.proposal);
        let (control, candidate) = (self.rig.control(control), self.rig.candidate(candidate));
        let mut measured = measure(&control, &candidate, &self.recorded, effort).await?;
        // A control whose plan a trial has changed may be slower than the statement really is.
        if self.rig.has_drifted
            && measured.before_ms > typical(&self.recorded.samples_ms)
            && !measured.upper_bound
        {
            measured =
                compare_apart(&self.recorded.samples_ms, &measured.after_samples_ms, effort.confidence);
            measured.lower_bound = self.recorded.timed_out;
        }
        let analysed = trial.plan.as_ref().is_some_and(|plan| plan.execution_ms.is_some());
        if !analysed && is_promising(&measured) {
            trial.plan = within_limit(candidate.analyze().await)?.or(trial.plan.take());
        }
        trial.status = TrialStatus::Measured;
        // With both sides cut off nothing is known.
        trial.speedup = (!(measured.lower_bound && measured.upper_bound)).then_some(measured.speedup);
        Ok(trial.measurement.insert(measured))
    }
}

/// Whether a statement failed on its data: a bad value, a broken constraint, or an exception that a function raised.
fn comes_of_values(error: &Error) -> bool {
    let classes = ["21", "22", "23", "44", "P0"];
    // Row-level security refuses a row as it would a missing privilege.
    error
        .sqlstate()
        .is_some_and(|code| code == "42501" || classes.iter().any(|class| code.starts_with(class)))
}
