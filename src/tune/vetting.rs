//! What a variant has to pass: it gains on fresh samples, harms no other values, and keeps the answer.

use std::time::Duration;

use afs_bench::{Bench, Effort};
use afs_consensus::search::{Checked, Model, Search, Testbed, Time};
use afs_core::units::duration;
use afs_core::{Evidence, Gain, Outcome, Result, State, TrialStatus, WorkloadStatement};

use super::forks::Job;
use super::other_values::SLIGHT;
use super::tuner::Tuner;
use super::variants::{Variant, unmeasured, wording};
use crate::optimize::{Lenience, Runner, Step, Subject, planned_call};
use crate::parameters::OtherValues;

/// Fresh pairs get the time of this many runs, within these bounds.
const CONFIRMING: (f64, Duration, Duration) = (24.0, Duration::from_millis(400), Duration::from_secs(3));
/// A variant that is this many times ahead needs only the fewest pairs.
const FAR_AHEAD: f64 = 2.0;
const OTHER_VALUES: Duration = Duration::from_millis(100);
/// A call on other values is cut off at this many times the variant's own time, or the statement's if that is more,
/// plus this long.
const PATIENCE: (f64, Duration) = (10.0, Duration::from_millis(500));
/// Searching beside a rule's proof gets this share of a variant's even part of the time that is left, and at least this long.
const SECOND_GUARD: (f64, Duration) = (0.25, Duration::from_millis(200));
/// For each case against today.
const MEASURING: Duration = Duration::from_millis(100);

struct Vetting {
    at: usize,
    statement: WorkloadStatement,
    evidence: Evidence,
    variant: Variant,
    setup: State,
    lenience: Lenience,
    others: Option<OtherValues>,
    /// The time for fresh pairs. Absent where only other values are tried.
    confirming: Option<Duration>,
    /// How long to search for a counterexample beside a proof.
    if_proven: Duration,
}

struct Vetted {
    at: usize,
    variant: Variant,
    others: Option<OtherValues>,
    has_passed: bool,
}

impl Job for Vetting {
    type Output = Vetted;

    async fn run(mut self, bench: &mut Bench) -> Result<Vetted> {
        if self.confirming.is_some() {
            self.leave_idle_settings_out(bench).await?;
        }
        let Self { at, statement, evidence, mut variant, setup, confirming, .. } = self;
        let (trial, mut has_passed) = (&mut variant.trial, true);
        trial.status = TrialStatus::Measured;
        if let Some(allowance) = confirming {
            let (states, effort) = ([&setup, &setup.with(&trial.proposal)], Effort::assess(allowance));
            let measured =
                bench.compare(&statement, &statement.cases[0], states, &effort).await?.measured()?;
            (has_passed, trial.speedup) = (measured.gain == Gain::Faster, Some(measured.speedup));
            trial.measurement = Some(measured);
        }
        let subject = Subject { statement, base: setup, baseline: Default::default() };
        let mut runner = Runner::new(bench, subject, &evidence.catalog);
        (runner.evidence, runner.other_values, runner.lenience) =
            (Some(evidence.clone()), self.others, Some(self.lenience));
        let answer =
            (confirming.is_some() && trial.verdict.is_none()).then_some(Step::Answer(self.if_proven));
        for step in [Step::Prepare { with_neighbours: false }, Step::OtherValues(OTHER_VALUES)]
            .into_iter()
            .chain(answer)
        {
            if has_passed {
                runner.take(trial, step).await?;
                has_passed =
                    trial.status == TrialStatus::Measured && trial.verdict.is_none_or(|it| it.keeps_answer());
            }
        }
        variant.passed = runner.lenience.map(|it| it.passed).unwrap_or_default();
        Ok(Vetted { at, variant, others: runner.other_values, has_passed })
    }
}

impl Vetting {
    /// A setting that gained under other indexes may change no plan under these.
    async fn leave_idle_settings_out(&mut self, bench: &mut Bench) -> Result<()> {
        let (statement, proposal) = (&self.statement, &mut self.variant.trial.proposal);
        for name in Vec::from_iter(
            proposal.settings.keys().filter(|name| !afs_sql::acts_beyond_the_plan(name)).cloned(),
        ) {
            let (whole, mut is_idle) = (self.setup.with(proposal), true);
            let mut rest = whole.clone();
            rest.settings.remove(&name);
            for case in &statement.cases {
                let with = planned_call(bench, statement, case, &whole).await?;
                is_idle =
                    is_idle && with.is_some() && with == planned_call(bench, statement, case, &rest).await?;
            }
            if is_idle {
                proposal.settings.remove(&name);
            }
        }
        Ok(())
    }
}

impl Tuner<'_> {
    /// Checks the variants that are taken, and the next best of any that fails, until each statement has one that has
    /// passed or none. What there is no time to check is given up.
    pub async fn settle_variants(&mut self, model: &mut Model, until: f64) -> Result<()> {
        loop {
            let chosen = model.chosen.clone();
            let mut search = Search::new(model, self);
            let (all, mut due) = (search.plan_all(&chosen).await?, search.variants_taken().await?);
            // What has passed stands as long as the set has only lost indexes that its plans did not use.
            let holds = |at: usize| {
                let visible = model.statements[at].visible(&chosen);
                let checked = model.statements[at].checked.iter();
                checked
                    .into_iter()
                    .any(|it| it.plans == all[at] && visible.iter().all(|index| it.visible.contains(index)))
            };
            due.retain(|(at, _)| !holds(*at));
            if due.is_empty() {
                break;
            }
            for at in self.check_variants(model, &due, until).await? {
                self.unchecked_variants.insert(model.original(at));
                model.statements[at].retire();
            }
        }
        let count = model.originals().len();
        model.statements[count..].iter_mut().filter(|it| it.checked.is_none()).for_each(|it| it.retire());
        Ok(())
    }

    /// Checks the variants that are far ahead. The check of the set cannot be cut short, and may leave them no time.
    pub async fn check_leading_variants(&mut self, model: &mut Model, until: f64) -> Result<()> {
        let chosen = model.chosen.clone();
        let mut search = Search::new(model, self);
        let (all, mut due) = (search.plan_all(&chosen).await?, search.variants_taken().await?);
        let ms = |route: usize| model.statements[route].ms(&all[route]);
        due.retain(|(at, _)| ms(model.original(*at)) > FAR_AHEAD * ms(*at));
        self.check_variants(model, &due, until).await.map(drop)
    }

    /// Each comes with about how long its checks take. Returns those that there was no time for.
    async fn check_variants(
        &mut self,
        model: &mut Model,
        due: &[(usize, f64)],
        until: f64,
    ) -> Result<Vec<usize>> {
        let (chosen, mut left_out) = (model.chosen.clone(), Vec::new());
        let all = Search::new(model, self).plan_all(&chosen).await?;
        let guard = self.left(until).mul_f64(SECOND_GUARD.0 / due.len().max(1) as f64).max(SECOND_GUARD.1);
        for batch in due.chunks(self.fork_count()) {
            let mut timely = Vec::new();
            for (at, checks_ms) in batch.iter().copied() {
                // One that has passed before needs only its times again.
                if model.statements[at].checked.is_none() && self.is_past(until - checks_ms / 2.0) {
                    left_out.push(at);
                } else {
                    self.step(format!("Checking a rewrite or setting for {}", model.statements[at].id));
                    timely.push(at);
                }
            }
            for at in self.vet(model, &timely, Some(guard)).await? {
                self.measure_variant(model, at, &all).await?;
            }
        }
        Ok(left_out)
    }

    /// Retires the variants that fail, and returns the others. `guard` is the time for searching beside a proof; without it,
    /// only other values are tried.
    pub async fn vet(
        &mut self,
        model: &mut Model,
        variants: &[usize],
        guard: Option<Duration>,
    ) -> Result<Vec<usize>> {
        let chosen = model.chosen.clone();
        let all = Search::new(model, self).plan_all(&chosen).await?;
        let jobs = variants.iter().filter_map(|at| self.vetting(model, *at, &all, guard)).collect();
        let mut passed = Vec::new();
        for Vetted { at, variant, others, has_passed } in
            self.spread(jobs, &chosen).await?.into_iter().flatten()
        {
            let original = &mut self.statements[model.original(at)];
            original.others = others;
            if guard.is_some() || !has_passed {
                original.history.note(&variant.trial);
            }
            if variant.trial.status != TrialStatus::Measured
                || variant.trial.verdict.is_some_and(|it| !it.keeps_answer())
            {
                original.history.failed.push(wording(&variant.trial.proposal));
            }
            tracing::debug!(
                id = model.statements[at].id,
                has_passed,
                title = variant.trial.proposal.title,
                speedup = variant.trial.speedup,
                detail = variant.trial.detail,
                verdict = variant.trial.verdict_reason,
                "a variant was checked"
            );
            passed.extend(has_passed.then_some(at));
            let route = &mut self.statements[at];
            for name in route.variant.iter().flat_map(|it| it.trial.proposal.settings.keys()) {
                if !variant.trial.proposal.settings.contains_key(name) {
                    route.statement.cases.iter_mut().for_each(|case| _ = case.call.settings.remove(name));
                    model.statements[at].seen.clear();
                }
            }
            route.variant = Some(variant);
        }
        variants.iter().filter(|at| !passed.contains(at)).for_each(|at| model.statements[*at].retire());
        Ok(passed)
    }

    fn vetting(
        &self,
        model: &Model,
        at: usize,
        all: &[Vec<usize>],
        guard: Option<Duration>,
    ) -> Option<Vetting> {
        let (of, variant) = (model.original(at), self.statements[at].variant.clone()?);
        let (original, known) = (&self.statements[of], &model.statements[of].cases[0]);
        let (today_ms, ms) = (known.base_ms(), model.statements[at].cases[0].ms(all[at][0]));
        let lenience = Lenience {
            today: self.under(&Default::default()),
            tolerance: (today_ms / ms).sqrt().clamp(1.0, SLIGHT),
            limit: duration(today_ms.max(PATIENCE.0 * ms)) + PATIENCE.1,
            passed: variant.passed.clone(),
        };
        // A proof counts only beside equal answers on the fork, which a statement that is cut off cannot show.
        let finishes = match known.plans[all[of][0]].time {
            Time::Unknown => !matches!(known.plans[0].time, Time::AtLeast(_)),
            time => matches!(time, Time::Run(..)),
        };
        let mut statement = unmeasured(&original.statement);
        for call in statement.cases.iter_mut().map(|case| &mut case.call).filter(|_| !finishes) {
            call.timeout = call.timeout.min(duration(PATIENCE.0 * ms) + PATIENCE.1);
        }
        Some(Vetting {
            at,
            statement,
            evidence: original.evidence.clone(),
            setup: self.under(&model.chosen),
            others: self.options.only_these_values.then(OtherValues::default).or(original.others.clone()),
            confirming: guard.map(|_| match known.ms(all[of][0]) > FAR_AHEAD * ms {
                true => MEASURING,
                false => duration(CONFIRMING.0 * ms).clamp(CONFIRMING.1, CONFIRMING.2),
            }),
            if_proven: guard.filter(|_| finishes).unwrap_or(Duration::MAX),
            variant,
            lenience,
        })
    }

    /// Measures each case as it is today against the same with all of the advice.
    async fn measure_variant(&mut self, model: &mut Model, at: usize, all: &[Vec<usize>]) -> Result<()> {
        let (statement, plans) = (&self.statements[model.original(at)].statement, &model.statements[at]);
        let Some(Variant { trial, .. }) = &self.statements[at].variant else { return Ok(()) };
        let states = [self.under(&Default::default()), self.under(&model.chosen).with(&trial.proposal)];
        let mut outcomes = Vec::new();
        for case in &statement.cases[..plans.cases.len()] {
            outcomes.push(
                self.bench.compare(statement, case, states.each_ref(), &Effort::assess(MEASURING)).await?,
            );
        }
        let is_harmed = |(outcome, case): (&Outcome, &afs_core::Case)| {
            outcome.may_harm() && (case.weight > 0.0 || case.is_generic())
        };
        let checked = Checked { visible: plans.visible(&model.chosen), plans: all[at].clone(), outcomes };
        match checked.outcomes.iter().zip(&statement.cases).any(is_harmed) {
            true => model.statements[at].retire(),
            false => model.statements[at].checked = Some(checked),
        }
        Ok(())
    }
}
