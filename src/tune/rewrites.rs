//! Rewrites and settings for single statements, on top of the chosen indexes. Each is a short run of the search that
//! `optimize` makes.

use std::time::{Duration, Instant};

use afs_bench::{Effort, is_statements_fault};
use afs_consensus::Policy;
use afs_consensus::search::{Model, Search, Set, Testbed};
use afs_core::units::duration;
use afs_core::{Case, Change, Gain, Kind, Outcome, Proposal, Result, State, Trial, WorkloadStatement};

use super::tuner::Tuner;
use crate::OptimizeOptions;
use crate::optimize::{Field, Runner, Search as StatementSearch, Subject};

/// A statement that is quicker, or has under this share of the mean weight, is not worth a change to the application.
const WORTH_A_CHANGE: (f64, f64) = (1.0, 0.05);
/// A search needs about this many runs of its statement, and this many milliseconds besides.
const LEAST_SEARCH: (f64, f64) = (16.0, 1000.0);
/// A statement gets this many times its even share of the time, since most leave some of theirs.
const SHARE: f64 = 1.5;
const ALLOWANCE: Duration = Duration::from_millis(500);

/// Other text or settings for one statement.
pub(super) struct Rewrite {
    pub trial: Trial,
    /// The candidates that it was last found to gain with.
    visible: Vec<usize>,
    /// Those that its plan uses.
    pub uses: Set,
    /// Each case as it is today, against the same with all of the advice.
    pub outcomes: Vec<Outcome>,
}

/// An index alone has been searched for already. New statistics could not be hidden from the other statements.
fn is_for_one_statement(proposal: &mut Proposal) -> bool {
    proposal.changes.retain(|change| !matches!(change, Change::Analyze { .. }));
    let is_whole_index =
        |change: &Change| matches!(change, Change::Index(index) if index.predicate.is_none());
    let needs_only_indexes = proposal.query.is_some() && proposal.changes.iter().all(is_whole_index);
    needs_only_indexes || !proposal.settings.is_empty() && proposal.changes.is_empty()
}

/// A statement whose baselines are left to be taken in another state.
fn unmeasured(statement: &WorkloadStatement) -> WorkloadStatement {
    let cases = statement.cases.iter().map(|case| Case { baseline: None, ..case.clone() }).collect();
    WorkloadStatement { cases, ..statement.clone() }
}

impl Tuner<'_> {
    /// Returns the ids of the statements that there was no time for.
    pub async fn try_rewrites(&mut self, model: &mut Model, until: f64) -> Result<Vec<String>> {
        let chosen = model.chosen.clone();
        let all = Search::new(model, self).plan_all(&chosen).await?;
        let times =
            model.statements.iter().zip(&all).map(|(statement, plans)| statement.cases[0].ms(plans[0]));
        let mut queue: Vec<_> = (0..).zip(times).zip(model.weights(&all)).collect();
        queue.retain(|((at, ms), weight): &((usize, _), _)| {
            *ms > WORTH_A_CHANGE.0 && *weight > WORTH_A_CHANGE.1 && !self.statements[*at].is_bulk
        });
        // Under the geometric mean, a quick statement has as much to give and takes less time to try.
        queue.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.0.1.total_cmp(&b.0.1)));
        let mut unreached = Vec::new();
        for (position, ((at, ms), _)) in queue.iter().copied().enumerate() {
            let (left, least) = (self.left(until), duration(LEAST_SEARCH.0 * ms + LEAST_SEARCH.1));
            if least > left || self.is_stopped() {
                unreached.push(model.statements[at].id.clone());
                continue;
            }
            self.step(format!("Trying rewrites and settings for {}", model.statements[at].id));
            let budget = left.mul_f64(SHARE / (queue.len() - position) as f64).clamp(least, left);
            match self.search_one(model, at, budget).await {
                Ok(Some(trial)) => self.adopt(model, at, trial).await?,
                Err(error) if is_statements_fault(&error) => self.bench.recover().await?,
                outcome => drop(outcome?),
            }
        }
        Ok(unreached)
    }

    async fn search_one(&mut self, model: &Model, at: usize, budget: Duration) -> Result<Option<Trial>> {
        let (started, advised, measured) = (Instant::now(), model.advised(), &self.statements[at]);
        let kinds =
            self.options.kinds.iter().copied().filter(|kind| !kind.is_heavy() && *kind != Kind::Statistics);
        let policy = Policy::default().storage_budget(model.room(&advised).unwrap_or(0));
        let options = OptimizeOptions::default().kinds(kinds).time_budget(budget).policy(policy);
        let base = State::hiding((0..self.candidates.len()).filter(|at| !advised.contains(at)).collect());
        let subject = Subject::measure(&mut self.bench, unmeasured(&measured.statement), base).await?;
        let mut evidence = measured.evidence.clone();
        evidence.plan = subject.baseline.plan.clone();
        let described =
            self.bench.enter(&subject.statement.application, &subject.base).await?.describe(subject.call());
        evidence.columns = described.await?.columns.into_iter().map(|column| column.name).collect();
        for index in advised.iter().map(|at| &self.candidates[*at].index) {
            let table = evidence.catalog.tables.iter_mut().find(|table| table.name == index.table);
            table.into_iter().for_each(|table| table.indexes.push(index.clone()));
        }
        let field = Field::new(&options, &[]).only(is_for_one_statement);
        let mut search = StatementSearch::new(field, &options, &evidence, started).skimming();
        let decision = search.run(&mut [Runner::new(&mut self.bench, subject, &evidence.catalog)]).await?;
        Ok(search.field.winner(&decision).cloned())
    }

    /// Builds a winner's indexes for good.
    async fn adopt(&mut self, model: &mut Model, at: usize, trial: Trial) -> Result<()> {
        let mut needs = Set::new();
        for change in &trial.proposal.changes {
            let mut own = trial.proposal.clone();
            own.changes = vec![change.clone()];
            match self.build(model, own, self.bench.build_limit).await? {
                Some(candidate) => needs.insert(candidate),
                None => return Ok(()),
            };
        }
        if model.room(&(&model.advised() | &needs)).is_some() {
            model.pinned.extend(&needs - &model.chosen);
            let visible = model.statements[at].visible(&model.advised());
            self.statements[at].rewrite = Some(Rewrite { trial, visible, uses: needs, outcomes: Vec::new() });
        }
        Ok(())
    }

    /// Measures each rewrite under the set as it now is, and keeps those that still gain.
    pub async fn check_rewrites(&mut self, model: &mut Model) -> Result<()> {
        let advised = model.advised();
        for (measured, plans) in self.statements.iter_mut().zip(&model.statements) {
            let (statement, visible) = (&measured.statement, plans.visible(&advised));
            let is_due = |rewrite: &mut Rewrite| rewrite.visible != visible || rewrite.outcomes.is_empty();
            let Some(mut rewrite) = measured.rewrite.take_if(is_due) else { continue };
            let [bare, setup] = [&Set::new(), &advised].map(|set| State::hiding(plans.hidden(set)));
            let whole = State { changes: Vec::new(), ..setup.with(&rewrite.trial.proposal) };
            let mut holds = true;
            rewrite.outcomes.clear();
            for (position, case) in unmeasured(statement).cases.iter().enumerate() {
                let effort = Effort::assess(ALLOWANCE);
                if rewrite.visible != visible {
                    let outcome = self.bench.compare(statement, case, [&setup, &whole], &effort).await?;
                    let gains = matches!(&outcome, Outcome::Measured(it) if it.gain == Gain::Faster);
                    holds &= !outcome.may_harm() && (gains || position > 0);
                }
                let outcome = self
                    .bench
                    .compare(statement, &statement.cases[position], [&bare, &whole], &effort)
                    .await?;
                holds &= !outcome.may_harm();
                rewrite.outcomes.push(outcome);
            }
            if let Some(call) = afs_bench::call_in(statement, &statement.cases[0], &whole).filter(|_| holds) {
                let plan = self.bench.enter(&statement.application, &whole).await?.explain(&call).await?;
                rewrite.uses = visible
                    .iter()
                    .copied()
                    .filter(|at| self.candidates[*at].index.is_used_by(&plan))
                    .collect();
                measured.rewrite = Some(Rewrite { visible, ..rewrite });
            }
        }
        let rewrites = self.statements.iter().filter_map(|measured| measured.rewrite.as_ref());
        model.pinned = &model.pinned & &rewrites.flat_map(|rewrite| &rewrite.uses).copied().collect();
        Ok(())
    }
}
