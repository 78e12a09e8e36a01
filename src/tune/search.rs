//! The search for a set of indexes: build candidates, find the plans that they allow, time the promising
//! plans, choose, and see whether the choice holds.

use std::time::{Duration, Instant};

use afs_consensus::selection::Reach;
use afs_core::{Result, units};

use super::decide::HOPE;
use super::explore::Explorer;
use super::lab::Lab;
use super::stock::Stock;

/// The shares of the search's time that the first round and each later one may spend on one job.
const BUILDING: [f64; 2] = [0.15, 0.04];
const PLANNING: [f64; 2] = [0.08, 0.035];
const TIMING: [f64; 2] = [0.10, 0.045];
const CHOOSING: [f64; 2] = [0.12, 0.08];
/// In this last share nothing more is built, since it could not be tried.
const CLOSING: f64 = 0.2;
const IDLE_ROUNDS: u32 = 4;

impl Lab<'_> {
    /// Improves the chosen set until it is time to check it by `deadline`, and returns why it ended.
    pub async fn search(&mut self, deadline: Instant) -> Result<&'static str> {
        let whole = deadline.saturating_duration_since(Instant::now());
        let span = whole - self.checking_time().await?.min(whole / 3);
        let (mut explorer, mut stock) = (Explorer::new(self), Stock::default());
        let (mut round, mut idle) = (0, 0);
        loop {
            let before = self.chosen.clone();
            let until = deadline - self.checking_time().await?.min(whole / 3);
            let allowance = |shares: [f64; 2]| {
                let left = until.saturating_duration_since(Instant::now());
                span.mul_f64(shares[usize::from(round > 0)]).min(left / 3)
            };
            let is_worth_building = round == 0 || !self.is_past(until - span.mul_f64(CLOSING));
            let limit = (span / 2).max(Duration::from_secs(5));
            let is_stocked =
                is_worth_building && stock.add(self, round % 2 == 1, allowance(BUILDING), limit).await?;
            explorer.find_plans(self, Instant::now() + allowance(PLANNING), round == 0).await?;
            explorer.time_plans(self, Instant::now() + allowance(TIMING)).await?;
            self.decide(Reach::Wide(round), HOPE, Instant::now() + allowance(CHOOSING), until).await?;
            let gained = self.score(&self.chosen.clone()).await? - self.score(&before).await?;
            idle = if gained > 0.002 * self.subjects.len() as f64 + 0.02 { 0 } else { idle + 1 };
            self.report_best().await?;
            if self.options.stop.is_requested() {
                return Ok("stopped");
            } else if idle >= if is_stocked { 2 * IDLE_ROUNDS } else { IDLE_ROUNDS }
                || self.candidates.is_empty()
            {
                return Ok(if is_worth_building { "converged" } else { "time_budget" });
            } else if self.is_past(until - span / 100) {
                return Ok("time_budget");
            }
            round += 1;
        }
    }

    async fn report_best(&mut self) -> Result<()> {
        let routes = self.plan_all(&self.chosen.clone()).await?;
        let times = self.subjects.iter().zip(&routes).map(|(subject, routes)| {
            (subject.entry.calls, subject.mean(|case| subject.cases[case].base_ms()), subject.ms(routes))
        });
        self.options.progress.step(format!(
            "Best so far: {} indexes, {}, about {}",
            self.chosen.len(),
            units::size(self.bytes(&self.chosen) as f64),
            units::times(self.objective.speedup(times).unwrap_or(1.0)),
        ));
        Ok(())
    }
}
