//! Rounds of cheap trials, then a careful second look at whichever would win.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use afs_bench::{Bench, ENTRY_TOO_LONG, is_promising, refresh_statements};
use afs_consensus::{Decision, decide};
use afs_core::{Call, Error, Kind, Proposal, QueryExecutor, Result, Trial, TrialStatus, quote_literal};
use afs_llm::Squad;
use afs_sql::Mode;
use afs_verify::{Check, Finding};

use super::contender::{Outlook, contender};
use super::field::{Field, Origin};
use super::options::OptimizeOptions;
use super::safer;
use super::survey::Survey;

const ROUNDS: u32 = 5;
/// How many may be confirmed on a chance, when screening showed no clear gain.
const LONG_SHOTS: usize = 2;
const CONFIRMING: Duration = Duration::from_secs(4);
const SEARCH_FOR_COUNTEREXAMPLES: Duration = Duration::from_millis(1500);
/// A change that takes longer than this to build is confirmed while it is in place.
const DEAR_BUILD_MS: f64 = 2000.0;
/// About how often the statement runs to confirm a finalist, vary it and check its answer.
const FINALIST_RUNS: f64 = 20.0;
const LEAST_RESERVE_MS: u64 = 8000;
pub(super) const OUT_OF_TIME: &str = "the time budget ran out";

pub(super) struct Search<'a> {
    pub(super) field: Field,
    terms: Terms<'a>,
}

/// What every trial of the run shares.
struct Terms<'a> {
    options: &'a OptimizeOptions,
    survey: &'a Survey,
    deadline: Instant,
    /// Time kept back for the finalist, which is built twice more.
    reserve_ms: AtomicU64,
}

impl<'a> Search<'a> {
    pub(super) fn new(
        field: Field,
        options: &'a OptimizeOptions,
        survey: &'a Survey,
        started: Instant,
    ) -> Self {
        Self {
            field,
            terms: Terms {
                options,
                survey,
                deadline: started + options.time_budget,
                reserve_ms: LEAST_RESERVE_MS.into(),
            },
        }
    }

    /// There is at least one bench; the first also takes the finalists.
    pub(super) async fn run(&mut self, benches: &mut [Bench]) -> Result<Decision> {
        let mut evidence = self.terms.survey.evidence.clone();
        let has_models = !self.terms.options.squad.is_empty();
        // An agent may sit a round out, and still have its say in the next.
        let least_rounds = if has_models { Squad::ROUNDS } else { 2 };
        for round in 0..ROUNDS {
            let known = self.field.trials.len();
            evidence.round = round;
            let asked = Instant::now();
            self.field.gather(&evidence, self.terms.remaining() / 2).await;
            if has_models {
                self.terms.deadline += asked.elapsed();
            }
            self.screen_from(known, benches).await?;
            for at in known..self.field.trials.len() {
                if self.field.trials[at].sqlstate.as_deref() == Some(ENTRY_TOO_LONG) {
                    self.try_safer_forms(at, &mut benches[0]).await?;
                }
            }
            self.check_leading_rewrites(&mut benches[0]).await?;
            let untried = self.field.trials.iter().any(|trial| trial.status == TrialStatus::Untried);
            // Proposals that there is no time to try are not worth their tokens.
            let is_late = has_models && self.terms.has_only_reserve();
            if untried || is_late || (round + 1 >= least_rounds && self.field.trials.len() == known) {
                break;
            }
        }
        self.settle_finalists(&mut benches[0]).await?;
        self.score(Outlook::Final)
    }

    async fn screen_from(&mut self, first: usize, benches: &mut [Bench]) -> Result<()> {
        let entries =
            self.field.trials.iter_mut().zip(self.field.origins.iter().copied()).enumerate().skip(first);
        let queue = Mutex::new(entries);
        let workers: Vec<_> = benches.iter_mut().map(|bench| self.terms.work(bench, &queue)).collect();
        futures_util::future::try_join_all(workers).await.map(drop)
    }

    /// Later rounds build on the leader, which is wasted if its rewrite is wrong.
    async fn check_leading_rewrites(&mut self, bench: &mut Bench) -> Result<()> {
        loop {
            let leader = self.score(Outlook::Hopeful)?.winner;
            let unchecked = |trial: &&mut Trial| trial.proposal.query.is_some() && trial.verdict.is_none();
            match find(&mut self.field.trials, leader).filter(unchecked) {
                Some(trial) => self.terms.check_answer(bench, trial).await?,
                None => return Ok(()),
            }
        }
    }

    async fn settle_finalists(&mut self, bench: &mut Bench) -> Result<()> {
        let (mut long_shots, mut overtime) = (0, 0);
        loop {
            let mut next = self.score(Outlook::Hopeful)?.winner;
            if next.is_none() && long_shots < LONG_SHOTS {
                long_shots += 1;
                next = self.best_long_shot();
            }
            let at = self.field.trials.iter().position(|trial| Some(&trial.proposal.id) == next.as_ref());
            if let Some(at) = at
                && self.try_safer_forms(at, bench).await?
            {
                long_shots = 0;
                continue;
            }
            if self.terms.remaining().is_zero() {
                overtime += 1;
                if overtime > 2 || self.score(Outlook::Final)?.winner.is_some() {
                    return Ok(());
                }
            }
            let Some(trial) = find(&mut self.field.trials, next) else { return Ok(()) };
            if is_confirmed(trial) && trial.verdict.is_some() {
                return Ok(());
            }
            if !is_confirmed(trial) {
                self.terms.confirm(bench, trial).await?;
            }
            if trial.gain().is_some() && trial.verdict.is_none() {
                self.terms.check_answer(bench, trial).await?;
            }
        }
    }

    /// Tries, until one takes its place, the forms of a trial whose indexes take every row. Returns whether there
    /// were any still to try.
    async fn try_safer_forms(&mut self, at: usize, bench: &mut Bench) -> Result<bool> {
        if self.field.origins[at].is_users || self.field.safer_forms.contains_key(&at) {
            return Ok(false);
        }
        self.field.safer_forms.insert(at, Vec::new());
        let evidence = &self.terms.survey.evidence;
        let limit = self.terms.build_limit(&self.field.trials[at]);
        let drafts = safer::drafts(bench, &self.field.trials[at], evidence, limit).await?;
        let has_any = !drafts.is_empty();
        for draft in drafts {
            let Some(form) = self.field.add_safer_form(at, draft, evidence) else { continue };
            let origin = self.field.origins[form];
            let trial = &mut self.field.trials[form];
            if trial.status == TrialStatus::Untried {
                self.terms.screen(bench, trial, origin, limit).await?;
            }
            // While it is built, and so that a few noisy samples do not speak against it.
            if trial.measurement.as_ref().is_some_and(is_promising) && !is_confirmed(trial) {
                self.terms.confirm(bench, trial).await?;
            }
            let id = trial.proposal.id.clone();
            if self.score(Outlook::Hopeful)?.winner == Some(id) {
                break;
            }
        }
        Ok(has_any)
    }

    fn best_long_shot(&self) -> Option<String> {
        let open = self.field.trials.iter().filter(|trial| {
            let undecided = trial.measurement.as_ref().is_some_and(|m| !m.confirmed && is_promising(m));
            let sound = trial.verdict.is_none_or(|verdict| verdict.keeps_answer());
            undecided && sound && trial.status == TrialStatus::Measured && trial.gain().is_none()
        });
        let best = open.max_by(|a, b| a.speedup.unwrap_or(0.0).total_cmp(&b.speedup.unwrap_or(0.0)));
        best.map(|trial| trial.proposal.id.clone())
    }

    /// Decides, and writes each trial's standing into it.
    fn score(&mut self, outlook: Outlook) -> Result<Decision> {
        let tables_mb = self.terms.survey.tables_mb();
        let entries = self.field.trials.iter().zip(&self.field.origins).enumerate();
        let facts = |(at, (trial, origin)): (usize, (&Trial, &Origin))| {
            let mut facts = contender(trial, origin.precedence, tables_mb, outlook)?;
            let parts = self.field.trials.iter().filter(|other| trial.proposal.extends(&other.proposal));
            facts.extends = parts.map(|other| other.proposal.id.clone()).collect();
            let forms = self.field.safer_forms.get(&at).into_iter().flatten();
            facts.safer_forms = forms.map(|form| self.field.trials[*form].proposal.id.clone()).collect();
            // A B-tree that was confirmed early has yet to meet those forms.
            facts.screened_only |=
                outlook == Outlook::Final && !origin.is_users && !self.field.safer_forms.contains_key(&at);
            Some(facts)
        };
        let contenders: Vec<_> = entries.filter_map(facts).collect();
        let decision = decide(&contenders, &self.terms.options.policy)?;
        for trial in &mut self.field.trials {
            let measured = trial.status == TrialStatus::Measured;
            trial.score = decision.all_scores.get(&trial.proposal.id).filter(|_| measured).cloned();
        }
        Ok(decision)
    }
}

impl Terms<'_> {
    fn remaining(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    fn has_only_reserve(&self) -> bool {
        let reserve = Duration::from_millis(self.reserve_ms.load(Ordering::Relaxed));
        self.remaining() <= reserve.min(self.options.time_budget / 3)
    }

    /// A build that has succeeded once is given time to succeed again.
    fn build_limit(&self, trial: &Trial) -> Duration {
        let before = Duration::from_secs_f64(trial.build_ms.unwrap_or(0.0) / 1000.0);
        self.remaining().max(self.options.call_timeout()).max(before * 4)
    }

    async fn work<'t>(
        &self,
        bench: &mut Bench,
        queue: &Mutex<impl Iterator<Item = (usize, (&'t mut Trial, Origin))>>,
    ) -> Result<()> {
        loop {
            let next = queue.lock().unwrap_or_else(PoisonError::into_inner).next();
            let Some((position, (trial, origin))) = next else { return Ok(()) };
            if trial.status == TrialStatus::Refused {
                continue;
            }
            if position > 0 && self.has_only_reserve() {
                trial.detail = Some(OUT_OF_TIME.to_owned());
                continue;
            }
            self.screen(bench, trial, origin, self.build_limit(trial)).await?;
            if let (Some(gain), Some(build_ms)) = (trial.gain(), trial.build_ms) {
                let needed_ms = 2.0 * build_ms + FINALIST_RUNS * gain.before_ms;
                self.reserve_ms.fetch_max(needed_ms as u64 + LEAST_RESERVE_MS, Ordering::Relaxed);
                if build_ms > DEAR_BUILD_MS {
                    self.confirm(bench, trial).await?;
                }
            }
            // Whoever brought a rewrite wants to know whether it is right, even where it is no faster.
            if !origin.built_in && trial.proposal.query.is_some() && trial.status == TrialStatus::Measured {
                self.check_answer(bench, trial).await?;
            }
        }
    }

    async fn screen(
        &self,
        bench: &mut Bench,
        trial: &mut Trial,
        origin: Origin,
        limit: Duration,
    ) -> Result<()> {
        self.options.progress.step(format!("Trying {}: {}", trial.proposal.id, trial.proposal.title));
        trial.detail = None;
        if !origin.is_users {
            bench.check_entry_lengths(trial, &self.survey.evidence.catalog, limit).await?;
        }
        if trial.status == TrialStatus::Untried {
            bench.screen(trial, limit, origin.built_in).await?;
        }
        Ok(())
    }

    async fn confirm(&self, bench: &mut Bench, trial: &mut Trial) -> Result<()> {
        self.options.progress.step(format!("Measuring {} again on fresh samples", trial.proposal.id));
        let ten_pairs = Duration::from_secs_f64(bench.baseline().ms.unwrap_or(0.0) * 20.0 / 1000.0);
        let allowance = CONFIRMING.max(ten_pairs).min(self.remaining().max(Duration::from_secs(1)));
        bench.confirm(trial, self.build_limit(trial), allowance).await?;
        loop {
            let outcome = self.try_other_values(bench, trial).await;
            if bench.settle(trial, outcome).await? {
                break;
            }
        }
        let allowance = (self.remaining() / 4).min(self.options.time_budget / 10);
        bench.run_suite(trial, &self.survey.evidence.catalog, self.build_limit(trial), allowance).await
    }

    /// Fails where a proposal gains with the main values and slows the statement with others.
    async fn try_other_values(&self, bench: &mut Bench, trial: &mut Trial) -> Result<()> {
        trial.parameter_sets.clear();
        for other in if trial.gain().is_some() { &self.survey.others[..] } else { &[] } {
            let mut set = other.set.clone();
            set.measurement = bench.compare_on(&trial.proposal, &other.call, self.build_limit(trial)).await?;
            let harms = set.measurement.as_ref().is_some_and(|measured| {
                let lost_ms = measured.after_ms - measured.before_ms;
                measured.gain == afs_core::Gain::Slower
                    && lost_ms > afs_core::Gain::MIN_MS.max(0.1 * measured.before_ms)
            });
            trial.parameter_sets.push(set);
            if harms {
                let how =
                    if other.is_generic() { "under the generic plan" } else { "with other parameter values" };
                return Err(afs_core::Error::refused(format!("it slows the statement {how}")));
            }
        }
        Ok(())
    }

    async fn check_answer(&self, bench: &mut Bench, trial: &mut Trial) -> Result<()> {
        self.options.progress.step(format!("Checking that {} keeps the answer", trial.proposal.id));
        loop {
            let outcome = self.find_verdict(bench, trial).await;
            let outcome = outcome.map_err(|error: Error| error.context("its answer could not be checked"));
            if bench.settle(trial, outcome).await? {
                return Ok(());
            }
        }
    }

    async fn find_verdict(&self, bench: &mut Bench, trial: &mut Trial) -> Result<()> {
        let calls = bench.calls(&trial.proposal);
        let session = bench.clean_session().await?;
        let finding = self.check(session, &trial.proposal, calls.clone()).await?;
        (trial.verdict, trial.verdict_reason) = (Some(finding.verdict), Some(finding.reason));
        trial.witness = finding.witness.filter(|_| !finding.witness_has_real_values);
        if trial.proposal.authorship.is_some() {
            let witness = trial.witness.take();
            trial.witness = self.wholly_generated(witness, session, &trial.proposal, calls).await?;
        }
        Ok(())
    }

    async fn check(
        &self,
        session: &dyn QueryExecutor,
        proposal: &Proposal,
        (original, candidate): (Call, Call),
    ) -> Result<Finding> {
        let check = Check::new(original, candidate, &self.survey.evidence.catalog, &self.survey.reach)
            .setup(afs_sql::script(&proposal.changes, Mode::Transaction).setup)
            .refresh(refresh_statements(&proposal.changes))
            .heavy(proposal.kinds().into_iter().any(Kind::is_heavy))
            .proof(proposal.proof.is_some())
            .search_budget(SEARCH_FOR_COUNTEREXAMPLES);
        afs_verify::check(session, &check).await
    }

    /// A witness that a model may be shown. Rows are generated around the parameters' values, which are real, so
    /// the search is made again without them. They also take in the results of functions, which may read tables.
    async fn wholly_generated(
        &self,
        witness: Option<Vec<String>>,
        session: &dyn QueryExecutor,
        proposal: &Proposal,
        mut calls: (Call, Call),
    ) -> Result<Option<Vec<String>>> {
        let witness = witness.filter(|_| self.survey.reach.complete);
        if witness.is_none() || calls.0.statement.params.is_empty() {
            return Ok(witness);
        }
        calls.0.statement.params.clear();
        calls.1.statement.params.clear();
        let finding = self.check(session, proposal, calls).await?;
        let values = (1..).zip(&finding.witness_params).map(|(number, value): (usize, _)| {
            let value = value.as_deref().map_or_else(|| "NULL".to_owned(), quote_literal);
            format!("-- ${number} = {}", value.replace(['\n', '\r'], " "))
        });
        let script = finding.witness.filter(|_| !finding.witness_has_real_values);
        Ok(script.map(|script| values.chain(script).collect()))
    }
}

fn find(trials: &mut [Trial], id: Option<String>) -> Option<&mut Trial> {
    trials.iter_mut().find(|trial| Some(&trial.proposal.id) == id.as_ref())
}

fn is_confirmed(trial: &Trial) -> bool {
    trial.measurement.as_ref().is_some_and(|measured| measured.confirmed)
}
