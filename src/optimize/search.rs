//! Rounds of cheap trials, then a careful second look at whichever would win.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use afs_bench::{ENTRY_TOO_LONG, Effort};
use afs_consensus::{Decision, decide};
use afs_core::units::duration;
use afs_core::{Evidence, Measurement, Phase, Result, Trial, TrialStatus};
use afs_llm::Squad;

use super::contender::{Outlook, contender, tables_mb};
use super::field::{Field, Origin};
use super::options::OptimizeOptions;
use super::runner::{Runner, Step};
use super::safer;
use super::simplify::draft_of;

const ROUNDS: u32 = 5;
/// How many may be confirmed on a chance, when screening showed no clear gain.
const LONG_SHOTS: usize = 2;
/// Confirming may take this long, or as long as this many runs of a slow statement.
const CONFIRMING: (Duration, f64) = (Duration::from_secs(4), 20.0);
/// A build that has succeeded once is given this many times as long to succeed again.
const BUILD_PATIENCE: f64 = 4.0;
/// The time kept back for the finalist: this much, two builds and `CONFIRMING`'s runs, up to this share of the budget.
const RESERVE: (f64, f64) = (8000.0, 0.4);
/// With no winner yet, finalists after the first may go on for this share of the budget past its end.
const OVERTIME: f64 = 0.1;
/// A leader has fallen where what is left after the checks is this many times slower.
const FALLEN: f64 = 2.0;
/// How many finalists are tried in the hope that they gain on more values than one that has passed.
const BROADER_RIVALS: usize = 3;
/// How often a finalist that slows a neighbour is tried again with an index for that, and with how many such indexes.
const REPAIRS: (usize, usize) = (3, 2);
/// The shares of the budget for a finalist's other values, its neighbours and its suite.
const OTHER_VALUES: f64 = 0.1;
const NEIGHBOURS: f64 = 0.15;
const SUITE: f64 = 0.1;
/// The neighbours leave this share for checking the answer.
const ANSWER: f64 = 0.1;
/// For searching beside a rule's proof.
const SECOND_GUARD: f64 = 0.04;
/// Among many statements, a rule's proposal is cut off at this many times the best time so far, plus this many
/// milliseconds for a first run's extra work.
const TO_BEAT: (f64, f64) = (1.2, 8.0);
pub(super) const OUT_OF_TIME: &str = "the time budget ran out";

pub(crate) struct Search<'a> {
    pub field: Field,
    /// The time that went to waiting for models.
    pub waited: Duration,
    terms: Terms<'a>,
    repairs: usize,
    has_had_finalist: bool,
}

/// What every trial of the run shares.
struct Terms<'a> {
    options: &'a OptimizeOptions,
    evidence: &'a Evidence,
    deadline: Instant,
    reserve_ms: AtomicU64,
    /// It is one of many statements, so it is screened more cheaply, has other time for its finalists, and runs no suite.
    skims: bool,
    /// There, the microseconds that a rule's proposal has to beat.
    to_beat_us: AtomicU64,
}

impl<'a> Search<'a> {
    pub fn new(field: Field, options: &'a OptimizeOptions, evidence: &'a Evidence, started: Instant) -> Self {
        let (deadline, reserve_ms) = (started + options.time_budget, AtomicU64::new(RESERVE.0 as u64));
        let terms = Terms { options, evidence, deadline, reserve_ms, skims: false, to_beat_us: 0.into() };
        Self { field, waited: Duration::ZERO, terms, repairs: 0, has_had_finalist: false }
    }

    #[cfg(feature = "postgres")]
    pub fn skimming(mut self, to_beat_ms: f64) -> Self {
        (self.terms.skims, self.terms.reserve_ms) = (true, 0.into());
        self.terms.to_beat_us = ((1000.0 * to_beat_ms) as u64).into();
        self
    }

    /// There is at least one runner; the first also takes the finalists.
    pub async fn run(&mut self, runners: &mut [Runner<'_>]) -> Result<Decision> {
        self.screen(runners).await?;
        let best_seen = self.best_speedup();
        let mut decision = self.settle(&mut runners[0]).await?;
        // Later rounds built on the leader. Where that has fallen, the rules get to build on what is left.
        if best_seen > FALLEN * self.best_speedup() && !self.terms.for_screening().is_zero() {
            self.field.leave_to_rules();
            self.screen(runners).await?;
            decision = self.settle(&mut runners[0]).await?;
        }
        if decision.winner.is_some() || self.terms.remaining().is_zero() {
            return Ok(decision);
        }
        // No finalist needed the time that was kept back, so half of it goes to what was left untried.
        *self.terms.reserve_ms.get_mut() = (self.terms.remaining() / 2).as_millis() as u64;
        let entries = self.field.trials.iter_mut().zip(self.field.origins.iter().copied()).enumerate();
        let left = entries.filter(|(_, (trial, _))| trial.detail.as_deref() == Some(OUT_OF_TIME));
        self.terms.work(&mut runners[0], &Mutex::new(left.collect::<Vec<_>>().into_iter())).await?;
        self.settle(&mut runners[0]).await
    }

    fn best_speedup(&self) -> f64 {
        self.field.trials.iter().filter_map(Trial::gain).map(|it| it.speedup).fold(1.0, f64::max)
    }

    /// The rounds of cheap trials.
    pub async fn screen(&mut self, runners: &mut [Runner<'_>]) -> Result<()> {
        let mut evidence = self.terms.evidence.clone();
        let has_models = !self.terms.options.squad.is_empty();
        // An agent may sit a round out, and still have its say in the next.
        let least_rounds = if has_models { Squad::ROUNDS } else { 2 };
        for round in 0..ROUNDS {
            let (known, asked) = (self.field.trials.len(), Instant::now());
            evidence.round = round;
            self.field.gather(&evidence, self.terms.remaining() / 2).await;
            if has_models {
                self.terms.deadline += asked.elapsed();
                self.waited += asked.elapsed();
            }
            let entries = self.field.trials.iter_mut().zip(self.field.origins.iter().copied());
            let queue = Mutex::new(entries.enumerate().skip(known));
            let workers: Vec<_> = runners.iter_mut().map(|runner| self.terms.work(runner, &queue)).collect();
            futures_util::future::try_join_all(workers).await?;
            for at in known..self.field.trials.len() {
                if self.field.trials[at].sqlstate.as_deref() == Some(ENTRY_TOO_LONG) {
                    self.try_safer_forms(at, &mut runners[0]).await?;
                }
            }
            // Proposals that there is no time to try are not worth their tokens.
            let is_idle = round + 1 >= least_rounds && self.field.trials.len() == known;
            if is_idle || self.terms.for_screening().is_zero() {
                break;
            }
            self.check_leading_rewrites(&mut runners[0]).await?;
        }
        Ok(())
    }

    /// Checks the leaders until one holds.
    pub async fn settle(&mut self, runner: &mut Runner<'_>) -> Result<Decision> {
        runner.evidence = Some(self.terms.evidence.clone());
        if self.terms.evidence.fixed_values {
            runner.other_values = Some(Default::default());
        }
        self.settle_finalists(runner).await?;
        self.score(Outlook::Final, runner)
    }

    /// The place of the trial that would win, if all that is unchecked held.
    fn leader(&mut self, runner: &Runner<'_>) -> Result<Option<usize>> {
        let winner = self.score(Outlook::Hopeful, runner)?.winner;
        Ok(self.field.trials.iter().position(|trial| Some(&trial.proposal.id) == winner.as_ref()))
    }

    /// Later rounds build on the leader, which is wasted if its rewrite is wrong.
    async fn check_leading_rewrites(&mut self, runner: &mut Runner<'_>) -> Result<()> {
        while let Some(at) = self.leader(runner)?
            && let trial @ Trial { verdict: None, .. } = &mut self.field.trials[at]
            && trial.proposal.query.is_some()
            && !(self.terms.skims && trial.proposal.proof.is_some() || self.terms.for_screening().is_zero())
        {
            self.terms.check_answer(runner, trial).await?;
        }
        Ok(())
    }

    async fn settle_finalists(&mut self, runner: &mut Runner<'_>) -> Result<()> {
        let mut long_shots = 0;
        loop {
            let mut next = self.leader(runner)?;
            if next.is_none() && long_shots < LONG_SHOTS && !self.terms.remaining().is_zero() {
                (next, long_shots) = (self.best_long_shot(), long_shots + 1);
            }
            let Some(at) = next else { return Ok(()) };
            let has_winner = self.score(Outlook::Final, runner)?.winner.is_some();
            let overtime = self.terms.options.time_budget.mul_f64(if has_winner { 0.0 } else { OVERTIME });
            let limit = (self.terms.deadline + overtime).saturating_duration_since(Instant::now());
            if limit.is_zero() && self.has_had_finalist {
                return Ok(());
            } else if self.try_safer_forms(at, runner).await? {
                long_shots = 0;
                continue;
            }
            let trial = &mut self.field.trials[at];
            if is_confirmed(trial) && trial.verdict.is_some() {
                return Ok(());
            }
            let work = async {
                if !is_confirmed(trial) {
                    self.terms.confirm(runner, trial).await?;
                }
                match trial.gain().is_some() && trial.verdict.is_none() {
                    true => self.terms.check_answer(runner, trial).await,
                    false => Ok(()),
                }
            };
            // The first is checked to the end, or a short budget would never have anything to show.
            let limit =
                if std::mem::replace(&mut self.has_had_finalist, true) { limit } else { Duration::MAX };
            match tokio::time::timeout(limit, work).await {
                Ok(outcome) => outcome?,
                Err(_) => return give_up(runner, trial).await,
            }
            self.repair(at, runner).await?;
        }
    }

    /// Where a finalist has just slowed a neighbour, tries it again beside the indexes that the neighbour would get.
    async fn repair(&mut self, at: usize, runner: &mut Runner<'_>) -> Result<()> {
        let (harmed, options) = (std::mem::take(&mut runner.neighbours.harmed), self.terms.options);
        let kinds: Vec<_> = options.kinds.iter().copied().filter(|kind| kind.is_index()).collect();
        if harmed.is_empty() || self.repairs == REPAIRS.0 || self.terms.remaining().is_zero() {
            return Ok(());
        }
        self.repairs += 1;
        let mut theirs = Field::new(&OptimizeOptions::default().kinds(kinds.clone()), &[]);
        for mut evidence in harmed {
            evidence.kinds.clone_from(&kinds);
            theirs.gather(&evidence, self.terms.remaining() / 2).await;
        }
        let whole = self.field.trials[at].proposal.clone();
        let cures = theirs
            .trials
            .iter()
            .filter(|it| it.status == TrialStatus::Untried && !whole.extends(&it.proposal));
        for cure in cures.filter(|cure| cure.proposal.changes != whole.changes).take(REPAIRS.1) {
            let mut both = whole.clone();
            both.changes
                .extend(cure.proposal.changes.iter().filter(|it| !whole.changes.contains(it)).cloned());
            let mut draft = draft_of(both);
            draft.reason = format!(
                "{} The index {} keeps a neighbour from being slowed by that.",
                whole.reason, cure.proposal.title
            );
            let Some(form) = self.field.add_variant(at, draft, self.terms.evidence) else { continue };
            if self.field.trials[form].status == TrialStatus::Untried {
                self.terms.screen(runner, &mut self.field.trials[form], self.field.origins[form]).await?;
            }
        }
        Ok(())
    }

    /// Tries, until one takes its place, the forms of a trial whose indexes take every row. Returns whether there
    /// were any still to try.
    async fn try_safer_forms(&mut self, at: usize, runner: &mut Runner<'_>) -> Result<bool> {
        if self.field.origins[at].is_users || self.field.safer_forms.contains_key(&at) {
            return Ok(false);
        }
        self.field.safer_forms.insert(at, Vec::new());
        self.terms.limit_builds(runner, &self.field.trials[at]);
        let drafts = safer::drafts(runner, &self.field.trials[at], self.terms.evidence).await?;
        let has_any = !drafts.is_empty();
        for draft in drafts {
            let Some(form) = self.field.add_variant(at, draft, self.terms.evidence) else { continue };
            self.field.safer_forms.entry(at).or_default().push(form);
            let (trial, origin) = (&mut self.field.trials[form], self.field.origins[form]);
            if trial.status == TrialStatus::Untried {
                self.terms.screen(runner, trial, origin).await?;
            }
            // While it is built, and so that a few noisy samples do not speak against it.
            if trial.measurement.as_ref().is_some_and(Measurement::is_promising) && !is_confirmed(trial) {
                self.terms.confirm(runner, trial).await?;
            }
            if self.leader(runner)? == Some(form) {
                break;
            }
        }
        Ok(has_any)
    }

    fn best_long_shot(&self) -> Option<usize> {
        let open = self.field.trials.iter().enumerate().filter(|(_, trial)| {
            let undecided = trial.measurement.as_ref().is_some_and(|it| !it.confirmed && it.is_promising());
            let sound = trial.verdict.is_none_or(|verdict| verdict.keeps_answer());
            undecided && sound && trial.status == TrialStatus::Measured && trial.gain().is_none()
        });
        open.max_by(|a, b| a.1.speedup.unwrap_or(0.0).total_cmp(&b.1.speedup.unwrap_or(0.0)))
            .map(|(at, _)| at)
    }

    /// Decides, and writes each trial's standing into it.
    fn score(&mut self, outlook: Outlook, runner: &Runner<'_>) -> Result<Decision> {
        let tables_mb = tables_mb(runner.catalog, &runner.subject.statement.reach);
        let entries = self.field.trials.iter().zip(&self.field.origins).enumerate();
        let confirmed =
            self.field.trials.iter().filter(|trial| is_confirmed(trial) && trial.gain().is_some()).count();
        let facts = |(at, (trial, origin)): (usize, (&Trial, &Origin))| {
            let mut facts = contender(trial, origin.precedence, tables_mb, outlook)?;
            let parts = self.field.trials.iter().filter(|other| trial.proposal.extends(&other.proposal));
            facts.extends = parts.map(|other| other.proposal.id.clone()).collect();
            let forms = self.field.safer_forms.get(&at).into_iter().flatten();
            facts.safer_forms = forms.map(|form| self.field.trials[*form].proposal.id.clone()).collect();
            if !is_confirmed(trial) && confirmed > BROADER_RIVALS {
                facts.speedup_on_others = Some(1.0);
            }
            // A B-tree that was confirmed early has yet to meet those forms.
            facts.screened_only |=
                outlook == Outlook::Final && !origin.is_users && !self.field.safer_forms.contains_key(&at);
            Some(facts)
        };
        let decision = decide(&Vec::from_iter(entries.filter_map(facts)), &self.terms.options.policy)?;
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

    fn for_screening(&self) -> Duration {
        let reserve = Duration::from_millis(self.reserve_ms.load(Ordering::Relaxed));
        self.remaining().saturating_sub(reserve.min(self.options.time_budget.mul_f64(RESERVE.1)))
    }

    fn limit_builds(&self, runner: &mut Runner<'_>, trial: &Trial) {
        let again = duration(BUILD_PATIENCE * trial.build_ms.unwrap_or(0.0));
        runner.bench.build_limit = self.remaining().max(self.options.call_timeout()).max(again);
    }

    async fn work<'t>(
        &self,
        runner: &mut Runner<'_>,
        queue: &Mutex<impl Iterator<Item = (usize, (&'t mut Trial, Origin))>>,
    ) -> Result<()> {
        loop {
            let next = queue.lock().unwrap_or_else(PoisonError::into_inner).next();
            let Some((position, (trial, origin))) = next else { return Ok(()) };
            let limit = if position == 0 { Duration::MAX } else { self.for_screening() };
            if trial.status == TrialStatus::Refused {
                continue;
            } else if limit.is_zero() {
                trial.detail = Some(OUT_OF_TIME.to_owned());
                continue;
            }
            self.limit_builds(runner, trial);
            match tokio::time::timeout(limit, self.screen(runner, trial, origin)).await {
                Ok(outcome) => outcome?,
                Err(_) => give_up(runner, trial).await?,
            }
            if let (Some(gain), Some(build_ms), false) = (trial.gain(), trial.build_ms, self.skims) {
                let needed_ms = RESERVE.0 + 2.0 * build_ms + CONFIRMING.1 * gain.before_ms;
                self.reserve_ms.fetch_max(needed_ms as u64, Ordering::Relaxed);
            }
            // Whoever brought a rewrite wants to know whether it is right, even where it is no faster.
            if !origin.built_in
                && trial.proposal.query.is_some()
                && trial.status == TrialStatus::Measured
                && trial.verdict.is_none()
            {
                self.check_answer(runner, trial).await?;
            }
        }
    }

    async fn screen(&self, runner: &mut Runner<'_>, trial: &mut Trial, origin: Origin) -> Result<()> {
        self.options
            .progress
            .enter(Phase::Measuring)
            .step(format!("Trying {}: {}", trial.proposal.id, trial.proposal.title));
        trial.detail = None;
        if !origin.is_users {
            runner.take(trial, Step::EntryLengths).await?;
        }
        if trial.status == TrialStatus::Untried {
            let to_beat_ms = self.to_beat_us.load(Ordering::Relaxed) as f64 / 1000.0;
            let effort = match self.skims && origin.built_in {
                true => Effort::SKIM.within(duration(TO_BEAT.0 * to_beat_ms + TO_BEAT.1)),
                false => Effort::SCREEN,
            };
            runner.take(trial, Step::Screen(effort, origin.built_in)).await?;
            // What needs an index may not get it.
            let is_free = trial.proposal.changes.is_empty() && trial.proposal.difference.is_none();
            if let Some(gain) = trial.gain().filter(|_| is_free && origin.built_in) {
                self.to_beat_us.fetch_min((1000.0 * gain.after_ms) as u64, Ordering::Relaxed);
            }
        }
        if trial.proposal.difference.is_some() && trial.status == TrialStatus::Measured {
            if trial.measurement.as_ref().is_some_and(Measurement::is_promising) {
                runner.take(trial, Step::Confirm(CONFIRMING.0.min(self.remaining() / 8))).await?;
            }
            runner.take(trial, Step::Difference).await?;
        }
        Ok(())
    }

    async fn confirm(&self, runner: &mut Runner<'_>, trial: &mut Trial) -> Result<()> {
        self.options
            .progress
            .enter(Phase::Measuring)
            .step(format!("Measuring {} again on fresh samples", trial.proposal.id));
        self.limit_builds(runner, trial);
        let wanted = CONFIRMING.0.max(duration(CONFIRMING.1 * runner.subject.baseline.ms.unwrap_or(0.0)));
        let share = |share: f64| (self.remaining() / 4).min(self.options.time_budget.mul_f64(share));
        runner.take(trial, Step::Prepare { with_neighbours: !self.skims }).await?;
        if trial.status == TrialStatus::Measured {
            runner
                .take(trial, Step::Confirm(wanted.min((self.remaining() / 3).max(CONFIRMING.0 / 8))))
                .await?;
        }
        if trial.gain().is_some() {
            runner.take(trial, Step::OtherValues(share(OTHER_VALUES))).await?;
        }
        if trial.gain().is_some() && !self.skims {
            runner.take(trial, Step::Suite(share(SUITE))).await?;
        }
        if trial.gain().is_some() && !trial.proposal.changes.is_empty() && !self.skims {
            self.options
                .progress
                .enter(Phase::Measuring)
                .step(format!("Checking that {} harms no neighbour", trial.proposal.id));
            runner.take(trial, Step::Neighbours(share(NEIGHBOURS), self.deadline - share(ANSWER))).await?;
        }
        Ok(())
    }

    async fn check_answer(&self, runner: &mut Runner<'_>, trial: &mut Trial) -> Result<()> {
        self.options
            .progress
            .enter(Phase::Verifying)
            .step(format!("Checking that {} keeps the answer", trial.proposal.id));
        let if_proven =
            if self.skims { Duration::MAX } else { self.options.time_budget.mul_f64(SECOND_GUARD) };
        runner.take(trial, Step::Answer(if_proven)).await
    }
}

/// After a step was dropped halfway. What was not checked to the end cannot win.
async fn give_up(runner: &mut Runner<'_>, trial: &mut Trial) -> Result<()> {
    (trial.status, trial.detail) = (TrialStatus::Untried, Some(OUT_OF_TIME.to_owned()));
    (trial.measurement, trial.speedup) = (None, None);
    runner.bench.recover().await
}

fn is_confirmed(trial: &Trial) -> bool {
    trial.measurement.as_ref().is_some_and(|measured| measured.confirmed)
}
