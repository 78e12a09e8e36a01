//! How fast the server is running just now.
//!
//! The search compares times that were taken minutes apart, and a shared machine's speed drifts by half within
//! seconds. So it divides each by the slowness of a fixed statement that ran beside it. No reported figure is
//! scaled: those come from alternating pairs.

use std::time::{Duration, Instant};

use afs_bench::{milliseconds, within_limit};
use afs_core::{Call, QueryExecutor, Result};

const YARDSTICK: &str =
    "SELECT pg_catalog.sum(n * 1.1) FROM pg_catalog.generate_series(1, 2000) AS n GROUP BY n % 7";
const LIMIT: Duration = Duration::from_secs(10);
/// A reading holds for this long.
const FRESH: Duration = Duration::from_millis(30);
/// Real statements also wait for memory, so they slow down less than the yardstick does.
const SENSITIVITY: f64 = 0.75;

pub(super) struct Pace {
    call: Call,
    first_ms: Option<f64>,
    latest: Option<(Instant, f64)>,
}

impl Pace {
    pub fn new() -> Result<Self> {
        let call = Call::new(afs_sql::read_statement(YARDSTICK)?.statement, LIMIT);
        Ok(Self { call, first_ms: None, latest: None })
    }

    /// How many times longer a statement takes now than at the first reading.
    pub async fn slowness(&mut self, session: &dyn QueryExecutor) -> Result<f64> {
        if let Some((_, slowness)) = self.latest.filter(|(taken, _)| taken.elapsed() < FRESH) {
            return Ok(slowness);
        }
        let mut ms = f64::INFINITY;
        for _ in 0..if self.first_ms.is_some() { 2 } else { 5 } {
            ms = ms.min(milliseconds(session.time(&self.call).await?.elapsed));
        }
        let slowness = (ms / *self.first_ms.get_or_insert(ms)).powf(SENSITIVITY).clamp(0.4, 2.5);
        self.latest = Some((Instant::now(), slowness));
        Ok(slowness)
    }

    /// Runs a call once. `None` where it was cut off.
    pub async fn time(&mut self, session: &dyn QueryExecutor, call: &Call) -> Result<Option<Paced>> {
        let before = self.slowness(session).await?;
        let Some(timing) = within_limit(session.time(call).await)? else { return Ok(None) };
        let (ms, after) = (milliseconds(timing.elapsed), self.slowness(session).await?);
        Ok(Some(Paced { ms, steady_ms: ms / (before * after).sqrt() }))
    }
}

/// One run's time.
pub(super) struct Paced {
    /// By the clock.
    pub ms: f64,
    /// At the pace of the first reading.
    pub steady_ms: f64,
}
