//! Changes to statistics. They come first, since every later plan rests on them, and they cannot be hidden.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use afs_core::{Gain, Kind, Proposal, Result};
use afs_sql::Mode;

use super::baseline::today;
use super::lab::{Lab, Set};
use super::outline::shape;
use super::subject::Case;
use crate::OptimizeOptions;
use crate::optimize::Field;
use crate::parameters::or_nothing;

/// `ANALYZE` samples at random, so that a small gain may not come again.
const LEAST_SPEEDUP: f64 = 1.5;
const LIMIT: Duration = Duration::from_secs(120);

/// The new time over the old of a case's plan, where it has changed by enough to matter.
fn ratio(old: &Case, new: &Case) -> f64 {
    if (new.base_ms() - old.base_ms()).abs() < Gain::MIN_MS { 1.0 } else { new.base_ms() / old.base_ms() }
}

impl Lab<'_> {
    /// Returns false where what was kept turned out to harm a statement, which spoils the fork.
    pub async fn try_statistics(&mut self, until: Instant) -> Result<bool> {
        let mut tried = BTreeSet::new();
        let mut order: Vec<_> = (0..self.subjects.len()).collect();
        let time = |at: &usize| self.subjects[*at].entry.calls * self.subjects[*at].cases[0].base_ms();
        order.sort_by(|a, b| time(b).total_cmp(&time(a)));
        for at in order {
            if self.is_past(until) {
                break;
            }
            let mut field = Field::new(&OptimizeOptions::default().kinds([Kind::Statistics]), &[]);
            let mut evidence = self.subjects[at].evidence.clone();
            for round in 0..2 {
                evidence.round = round;
                field.gather(&evidence, until.saturating_duration_since(Instant::now())).await;
            }
            for proposal in field.trials.into_iter().map(|trial| trial.proposal) {
                if self.is_past(until) {
                    return Ok(true);
                }
                let is_new = proposal.kind.is_some() && tried.insert(proposal.setup.clone());
                if is_new && self.is_worth_keeping(at, &proposal).await? {
                    if !self.keep(proposal).await? {
                        return Ok(false);
                    }
                    break;
                }
            }
        }
        Ok(true)
    }

    fn touched_by(&self, proposal: &Proposal) -> Vec<usize> {
        let tables: Vec<_> = proposal.changes.iter().filter_map(|change| change.table()).collect();
        let is_touched = |at: &usize| {
            let reach = &self.subjects[*at].reach;
            !reach.complete || reach.tables.iter().any(|table| tables.contains(&table))
        };
        (0..self.subjects.len()).filter(is_touched).collect()
    }

    async fn is_worth_keeping(&mut self, first: usize, proposal: &Proposal) -> Result<bool> {
        self.options.progress.step(format!("Trying {}", proposal.title));
        let role = &self.subjects[first].entry.application.role;
        let others = self
            .touched_by(proposal)
            .into_iter()
            .filter(|at| *at != first && self.subjects[*at].entry.application.role == *role);
        let subjects: Vec<_> = [first].into_iter().chain(others).map(|at| &self.subjects[at]).collect();
        let session = self.shelf.session(role, &Set::new()).await?;
        session.begin().await?;
        let trial = async {
            session
                .execute(&afs_sql::script(&proposal.changes, Mode::Transaction).setup.join(";"), LIMIT)
                .await?;
            let mut gains = false;
            for subject in subjects.into_iter().filter(|subject| !subject.is_bulk) {
                for case in &subject.cases {
                    let is_same = shape(&session.explain(&case.variant.call).await?) == case.routes[0].shape;
                    if is_same && !subject.reach.hides_plans {
                        continue;
                    }
                    let mut variant = case.variant.clone();
                    let enough =
                        if case.today.timed_out { case.base_ms() / 4.0 } else { case.base_ms() * 1.5 + 50.0 };
                    variant.call.timeout = Duration::from_secs_f64(enough / 1000.0);
                    let new = today(session, &mut self.pace, variant, false).await?;
                    // A plan that only may have changed is allowed the noise of two runs apart.
                    if !case.today.timed_out && ratio(case, &new) > if is_same { 1.3 } else { 1.05 } {
                        return Ok(false);
                    }
                    gains |= !new.today.timed_out && ratio(case, &new) * LEAST_SPEEDUP < 1.0;
                }
                if !gains {
                    break;
                }
            }
            Ok(gains)
        };
        let outcome: Result<bool> = trial.await;
        session.rollback().await?;
        Ok(or_nothing(outcome)?.unwrap_or(false))
    }

    async fn keep(&mut self, proposal: Proposal) -> Result<bool> {
        let Some(built) = or_nothing(self.shelf.commit(&proposal.changes, LIMIT).await)? else {
            return Ok(true);
        };
        let mut served = Vec::new();
        for at in self.touched_by(&proposal) {
            let subject = &mut self.subjects[at];
            let session = self.shelf.session(&subject.entry.application.role, &Set::new()).await?;
            for case in &mut subject.cases {
                let plan = session.explain(&case.variant.call).await?;
                if shape(&plan) == case.routes[0].shape {
                    case.routes[0].cost = plan.root.total_cost.max(0.01);
                    continue;
                }
                let new = today(session, &mut self.pace, case.variant.clone(), subject.is_bulk).await?;
                if !subject.is_bulk && ratio(case, &new) > 1.1 {
                    return Ok(false);
                }
                served.extend((ratio(case, &new) < 0.9).then_some(at));
                case.routes = new.routes;
                subject.analysed = usize::MAX;
            }
            subject.seen.clear();
        }
        served.dedup();
        self.statistics.push((proposal, built, served));
        Ok(true)
    }
}
