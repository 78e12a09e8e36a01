//! Finding a statement's variants: a short run of the screening that `optimize` does, under the chosen indexes.

use std::time::{Duration, Instant};

use afs_bench::Bench;
use afs_consensus::search::{Model, Set, Stage, Testbed, Variation};
use afs_core::units::{duration, milliseconds};
use afs_core::{Change, Evidence, Kind, Proposal, Result, State, Trial, TrialStatus, WorkloadStatement};

use super::forks::Job;
use super::stored_columns::stores_columns;
use super::tuner::Tuner;
use super::variants::{History, unmeasured, wording};
use crate::OptimizeOptions;
use crate::optimize::{Field, Runner, Search, Subject, worth_showing};

/// A visit needs about this many runs of the statement and this many milliseconds besides, and can use this many.
const LEAST_VISIT: (f64, f64) = (5.0, 150.0);
const FULL_VISIT: (f64, f64) = (40.0, 1500.0);
/// Before there are indexes, only what is this many times faster is waited for; and this many, if it is still slow.
const FAR_FASTER: (f64, f64) = (1.6, 5.0);
/// A statement as it is written is waited for until the route that it takes is this many times ahead.
const PATIENCE: f64 = 3.0;
/// A statement this slow is not run again for a baseline that it has.
const SLOW_MS: f64 = 300.0;
/// Changing an application is worth it only for this much.
pub(super) const LEAST_SPEEDUP: f64 = 1.12;
/// Each setting and each rewrite has to be worth this much, so that noise picks no longer form.
const CHARGE_FOR_A_PART: f64 = 1.04;
/// A visit brings at most this many routes, each with other text or indexes.
const ADMITTED: usize = 2;
/// For checking a rewrite that brings generated columns.
const STORING: Duration = Duration::from_secs(10);

/// The screening of one statement.
pub(super) struct Visit {
    at: usize,
    statement: WorkloadStatement,
    evidence: Evidence,
    base: State,
    pub options: OptimizeOptions,
    pub field: Field,
    to_beat_ms: f64,
    /// When to cut the statement off as it is written.
    patience: Duration,
    /// It is over at once unless the rules have a proposal for the plan that is known.
    is_glance: bool,
}

pub(super) struct Visited {
    at: usize,
    field: Field,
    /// A winner that brings generated columns, and has passed the statement's own checks.
    stored: Option<Trial>,
    waited: Duration,
}

impl Job for Visit {
    type Output = Visited;

    async fn run(mut self, bench: &mut Bench) -> Result<Visited> {
        let (at, started) = (self.at, Instant::now());
        if self.is_glance && !self.field.has_ideas(&self.evidence, self.options.time_budget).await {
            return Ok(Visited { at, field: self.field, stored: None, waited: Duration::ZERO });
        }
        let subject = self.subject(bench).await?;
        self.evidence.plan = subject.baseline.plan.clone();
        let described =
            bench.enter(&subject.statement.application, &subject.base).await?.describe(subject.call());
        self.evidence.columns = described.await?.columns.into_iter().map(|column| column.name).collect();
        let mut runners = [Runner::new(bench, subject, &self.evidence.catalog)];
        let mut search =
            Search::new(self.field, &self.options, &self.evidence, started).skimming(self.to_beat_ms);
        search.screen(&mut runners).await?;
        let (mut field, waited, mut stored) = (search.field, search.waited, None);
        if ranked(&field.trials).first().is_some_and(|best| stores_columns(&best.proposal)) {
            let options = self.options.clone().time_budget(STORING.max(self.options.time_budget));
            let mut search =
                Search::new(field, &options, &self.evidence, Instant::now()).skimming(self.to_beat_ms);
            let decision = search.settle(&mut runners[0]).await?;
            stored = search.field.winner(&decision).filter(|it| stores_columns(&it.proposal)).cloned();
            field = search.field;
        }
        Ok(Visited { at, field, stored, waited })
    }
}

impl Visit {
    async fn subject(&self, bench: &mut Bench) -> Result<Subject> {
        let (statement, base, first) = (self.statement.clone(), self.base.clone(), &self.statement.cases[0]);
        let shape = bench.enter(&statement.application, &base).await?.explain(&first.call).await?.digest();
        if first
            .baseline
            .as_ref()
            .is_some_and(|(known, _)| *known == shape && self.evidence.plan.digest() == shape)
        {
            let mut subject = Subject { statement, base, baseline: Default::default() };
            subject.baseline.plan = self.evidence.plan.clone();
            return Ok(subject);
        }
        let mut hurried = unmeasured(&statement);
        hurried.cases[0].call.timeout = first.call.timeout.min(self.patience);
        let mut subject = Subject::measure(bench, hurried, base).await?;
        subject.statement.cases[0].call.timeout = first.call.timeout;
        Ok(subject)
    }
}

/// The trials that gain enough and are not known to be wrong, the best first.
fn ranked(trials: &[Trial]) -> Vec<&Trial> {
    let merit = |trial: &Trial| {
        let is_sound =
            trial.status == TrialStatus::Measured && trial.verdict.is_none_or(|it| it.keeps_answer());
        let measured = trial.measurement.as_ref().filter(|it| is_sound && it.is_promising())?;
        let parts = trial.proposal.settings.len() + usize::from(trial.proposal.query.is_some());
        (measured.speedup >= LEAST_SPEEDUP).then(|| measured.speedup / CHARGE_FOR_A_PART.powi(parts as i32))
    };
    let mut gaining = Vec::from_iter(trials.iter().filter_map(|trial| Some((merit(trial)?, trial))));
    gaining.sort_by(|a, b| b.0.total_cmp(&a.0));
    gaining.into_iter().map(|(_, trial)| trial).collect()
}

/// Whether a trial is to be entered. Indexes alone are searched for apart, and a change that cannot be hidden would reach
/// the other statements.
fn is_for_one_statement(trial: &mut Trial, is_rules: bool, history: &History, is_glance: bool) -> bool {
    let proposal = &mut trial.proposal;
    if proposal.difference.is_some() || is_rules && stores_columns(proposal) {
        return true;
    }
    proposal.changes.retain(|change| !matches!(change, Change::Analyze { .. }));
    if !is_rules {
        let is_index = |change: &Change| matches!(change, Change::Index(_) | Change::Extension { .. });
        let is_empty = proposal.changes.is_empty() && wording(proposal) == Default::default();
        if trial.status == TrialStatus::Untried && (is_empty || !proposal.changes.iter().all(is_index)) {
            let why = "for a workload, an idea may hold only indexes, a rewrite and settings; `afs optimize` takes the rest";
            (trial.status, trial.detail) = (TrialStatus::Refused, Some(why.to_owned()));
        }
        return true;
    }
    let is_whole_index =
        |change: &Change| matches!(change, Change::Index(index) if index.predicate.is_none());
    let was_built = |known: &Trial| {
        (&known.proposal.changes, &known.proposal.query) == (&proposal.changes, &proposal.query)
    };
    let is_new = match proposal.changes.is_empty() {
        true => wording(proposal) != Default::default(),
        false => {
            proposal.query.is_some()
                && proposal.changes.iter().all(is_whole_index)
                && !history.trials.iter().any(was_built)
        }
    };
    is_new && !is_glance && !history.failed.contains(&wording(proposal))
}

impl Tuner<'_> {
    /// Visits the statements in their order, while there is time.
    pub async fn visit_all(
        &mut self,
        model: &mut Model,
        due: &[Variation],
        until: f64,
    ) -> Result<Vec<(usize, Set)>> {
        let (mut found, mut waiting) = (Vec::new(), due);
        while !waiting.is_empty() && !self.is_past(until) {
            let mut visits = Vec::new();
            while let [next, rest @ ..] = waiting
                && visits.len() < self.fork_count()
            {
                let allowance = allowance_ms(next, rest, milliseconds(self.left(until)));
                visits.extend(allowance.and_then(|ms| self.visit(model, next, duration(ms), false)));
                waiting = rest;
            }
            found.extend(self.run_visits(model, visits).await?);
        }
        Ok(found)
    }

    /// `None` where none of the kinds is tried at this stage.
    pub fn visit(
        &self,
        model: &Model,
        due: &Variation,
        allowance: Duration,
        is_thorough: bool,
    ) -> Option<Visit> {
        let (measured, is_first) = (&self.statements[due.statement], due.stage == Stage::First);
        let is_tried = |kind: &Kind| match kind {
            Kind::QueryRewrite | Kind::Settings => true,
            // The definitions that keep their meaning have been tried. These bring suggestions.
            Kind::Definition | Kind::StoredColumn => due.stage == Stage::Last,
            _ => false,
        };
        let kinds = Vec::from_iter(self.options.kinds.iter().copied().filter(is_tried));
        if kinds.is_empty() && !is_thorough {
            return None;
        }
        let mut options = OptimizeOptions::default().kinds(kinds).time_budget(allowance);
        options.policy = options.policy.storage_budget(model.room(&model.chosen).unwrap_or(0));
        let mut evidence = measured.evidence.clone();
        for index in model.chosen.iter().map(|at| &self.candidates[*at].index) {
            let table = evidence.catalog.tables.iter_mut().find(|table| table.name == index.table);
            table.into_iter().for_each(|table| table.indexes.push(index.clone()));
        }
        let agents = if is_thorough {
            self.bring_outsiders(due.statement, &mut options, &mut evidence.statement.sql)
        } else {
            Vec::new()
        };
        let (history, is_glance, is_last) =
            (measured.history.clone(), due.is_known, due.stage == Stage::Last);
        let mut field = Field::new(&options, &agents).without_simplifying().only(move |trial, is_rules| {
            let Proposal { settings, query, difference, .. } = &trial.proposal;
            // A plan is not steered before it has its indexes, but for what it shows to be wrong.
            let is_early = is_first && !settings.is_empty() && (trial.round > 0 || query.is_some());
            !is_early
                && (is_last || difference.is_none())
                && is_for_one_statement(trial, is_rules, &history, is_glance)
        });
        self.statements[due.taken].variant.iter().for_each(|it| field.starting_from(&it.trial));
        let has_moved = self
            .lasting
            .iter()
            .flat_map(|(kept, ..)| &kept.changes)
            .any(|it| measured.statement.reach.meets(it));
        let keeps_baseline = !has_moved && (is_first || due.ms[0] > SLOW_MS);
        let far_faster_ms = (due.ms[1] / FAR_FASTER.0).min((due.ms[1] / FAR_FASTER.1).max(SLOW_MS));
        let to_beat_ms =
            if is_first { far_faster_ms.min(milliseconds(allowance) / PATIENCE) } else { due.ms[1] };
        Some(Visit {
            at: due.statement,
            statement: if keeps_baseline {
                measured.statement.clone()
            } else {
                unmeasured(&measured.statement)
            },
            base: self.under(&model.chosen),
            patience: if is_thorough {
                Duration::MAX
            } else {
                duration(PATIENCE * (to_beat_ms + LEAST_VISIT.0))
            },
            evidence,
            options,
            field,
            to_beat_ms,
            is_glance,
        })
    }

    /// Returns the routes of the statements, each with the candidates that it wants.
    pub async fn run_visits(&mut self, model: &mut Model, visits: Vec<Visit>) -> Result<Vec<(usize, Set)>> {
        for visit in visits.iter().filter(|visit| !visit.is_glance) {
            self.step(format!("Trying rewrites and settings for {}", model.statements[visit.at].id));
        }
        let (visited, mut found) = (self.spread(visits, &model.chosen).await?, Vec::new());
        // Waiting for models is not counted against the budget.
        self.started += visited.iter().flatten().map(|it| it.waited).max().unwrap_or_default();
        for Visited { at, field, stored, .. } in visited.into_iter().flatten() {
            self.remember(at, &field);
            found.push((at, model.chosen.clone()));
            if let Some(trial) = stored {
                let stored = self.store_columns(model, at, trial).await;
                if let Some(route) = self.survive(stored).await?.flatten() {
                    found.push((route, model.chosen.clone()));
                    continue;
                }
            }
            let mut best = ranked(&field.trials);
            let mut seen = Vec::new();
            best.retain(|Trial { proposal, .. }| {
                let key = (&proposal.query, &proposal.changes);
                proposal.difference.is_none() && !stores_columns(proposal) && !seen.contains(&key) && {
                    seen.push(key);
                    true
                }
            });
            for trial in best.into_iter().take(ADMITTED) {
                let admitted = self.admit(model, at, trial.clone()).await?;
                found.extend(admitted.map(|(route, needs)| (route, &model.chosen | &needs)));
            }
        }
        Ok(found)
    }

    fn remember(&mut self, at: usize, field: &Field) {
        let history = &mut self.statements[at].history;
        // A plan may hold values of the table's.
        let shown = |mut trial: Trial| {
            trial.plan = None;
            trial
        };
        history.suggestions.extend(worth_showing(&field.trials, LEAST_SPEEDUP).into_iter().map(shown));
        history.outside.extend(field.outside_trials().cloned().map(shown));
        for trial in
            field.trials.iter().filter(|it| it.measurement.is_some() || it.status == TrialStatus::Failed)
        {
            self.variants_timed += usize::from(trial.measurement.is_some());
            history.note(trial);
            history
                .failed
                .extend(trial.verdict.filter(|it| !it.keeps_answer()).map(|_| wording(&trial.proposal)));
        }
        self.warnings.extend(field.warnings.iter().cloned());
    }
}

/// `None` where there is too little time for it.
fn allowance_ms(next: &Variation, rest: &[Variation], left_ms: f64) -> Option<f64> {
    let runs_ms = |(runs, more): (f64, f64)| runs * next.ms[1] + more;
    if next.stage == Stage::First {
        // Most have no rewrite, and leave their share. A cure is quick, however slow the statement is.
        let share = |due: &Variation| due.ms[1].sqrt();
        let fair_ms = left_ms * share(next) / (share(next) + rest.iter().map(share).sum::<f64>());
        return Some((PATIENCE * fair_ms).min(left_ms / 2.0).max(LEAST_VISIT.1).min(runs_ms(FULL_VISIT)));
    }
    let fair_ms = left_ms / (rest.len() as f64 / PATIENCE + 1.0).sqrt();
    (runs_ms(LEAST_VISIT) < left_ms || next.is_known)
        .then(|| fair_ms.clamp(runs_ms(LEAST_VISIT), runs_ms(FULL_VISIT)))
}
