//! How fast the server is running just now.
//!
//! The search compares times that were taken minutes apart, and a shared machine's speed drifts by half within
//! seconds. So it divides each by the slowness of a fixed statement that ran beside it. No reported figure is
//! scaled: those come from alternating pairs.

use std::time::{Duration, Instant};

use afs_bench::{Arm, Runs, typical, within_limit};
use afs_consensus::search::Time;
use afs_core::units::milliseconds;
use afs_core::{Call, Engine, QueryExecutor, Result, Samples, Statement, StatementKind};

const YARDSTICK: &str =
    "SELECT pg_catalog.sum(n * 1.1) FROM pg_catalog.generate_series(1, 2000) AS n GROUP BY n % 7";
const DUCKDB_YARDSTICK: &str = "SELECT sum(n * 1.1) FROM range(50000) AS numbers(n) GROUP BY n % 7";
const READING: Runs = Runs { most: 1, allowance_ms: 0.0, once_from_ms: f64::MAX };
const ROUND_TRIPS: Runs = Runs { most: 15, allowance_ms: 100.0, ..READING };
const LIMIT: Duration = Duration::from_secs(10);
const SMALL_PART: f64 = 0.1;
/// A reading holds for this long.
const FRESH: Duration = Duration::from_millis(40);
/// Real statements also wait for memory, so they slow down less than the yardstick does.
const SENSITIVITY: f64 = 0.75;
/// A reading outside this range is a pause, and no pace.
const BELIEVABLE: (f64, f64) = (0.4, 2.5);

#[derive(Default)]
pub(super) struct Pace {
    first_ms: Option<f64>,
    latest: Option<(Instant, f64)>,
}

impl Pace {
    /// How many times longer a statement takes now than at the first reading.
    pub async fn slowness(&mut self, session: &dyn QueryExecutor) -> Result<f64> {
        if let Some((_, slowness)) = self.latest.filter(|(taken, _)| taken.elapsed() < FRESH) {
            return Ok(slowness);
        }
        let sql = if session.database().engine == Engine::DuckDb { DUCKDB_YARDSTICK } else { YARDSTICK };
        let call = Call::new(Statement::new(sql, StatementKind::Select), LIMIT);
        let runs =
            if self.first_ms.is_some() { READING } else { Runs { most: 5, allowance_ms: 50.0, ..READING } };
        let ms = fastest(&Arm::new(session, call).sample(runs).await?);
        let slowness =
            (ms / *self.first_ms.get_or_insert(ms)).powf(SENSITIVITY).clamp(BELIEVABLE.0, BELIEVABLE.1);
        self.latest = Some((Instant::now(), slowness));
        Ok(slowness)
    }

    /// What any call takes on its way to the server and back.
    pub async fn round_trip_ms(session: &dyn QueryExecutor) -> Result<f64> {
        let mut call = Call::new(Statement::new("SELECT $1::int", StatementKind::Select), LIMIT);
        call.statement.params.push(None);
        Ok(typical(&Arm::new(session, call).sample(ROUND_TRIPS).await?.ms))
    }

    /// A call's samples by the clock, and its best time at the pace of the first reading.
    pub async fn look(
        &mut self,
        session: &dyn QueryExecutor,
        call: &Call,
        runs: Runs,
    ) -> Result<(Samples, Time)> {
        let before = self.slowness(session).await?;
        let samples = Arm::new(session, call.clone()).sample(runs).await?;
        let time = match samples.timed_out {
            true => Time::AtLeast(fastest(&samples)),
            false => Time::Run(fastest(&samples) / (before * self.slowness(session).await?).sqrt(), 1),
        };
        Ok((samples, time))
    }

    /// The same for the server's time in running it, with a fixed time in place of its planning.
    pub async fn look_past_planning(
        &mut self,
        session: &dyn QueryExecutor,
        call: &Call,
        planning_ms: f64,
    ) -> Result<Time> {
        let (before, arm) = (self.slowness(session).await?, Arm::new(session, call.clone()));
        // Below that, what a second run could take off is a small part of the whole.
        let found = within_limit(arm.footprint(|ms| ms >= planning_ms * SMALL_PART).await)?;
        let Some(best) = found.and_then(|found| found.ms) else {
            return Ok(Time::AtLeast(milliseconds(call.timeout)));
        };
        Ok(Time::Run(planning_ms + best / (before * self.slowness(session).await?).sqrt(), 1))
    }
}

fn fastest(samples: &Samples) -> f64 {
    samples.ms.iter().copied().fold(f64::MAX, f64::min)
}
