//! What a replay found, beside what had been recorded.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::verify::DataOutcome;
use crate::{DatabaseInfo, Interval, Verdict};

/// The result of `replay`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Replay {
    /// The version of this shape.
    pub format_version: u32,
    /// Always `blackboard replay`.
    pub command: String,
    /// The name that the new versions carry.
    pub run_id: String,
    /// The source.
    pub database: DatabaseInfo,
    /// The attempts, counted.
    pub summary: Summary,
    /// Every attempt that the filter found.
    pub attempts: Vec<Attempt>,
    /// What else the user should know.
    pub warnings: Vec<String>,
    /// The time from start to answer.
    pub elapsed_ms: f64,
}

/// One stored attempt. It has either `found` or `skipped`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Attempt {
    /// See `Entry::attempt_id`.
    pub attempt_id: Option<String>,
    /// The query's name.
    pub query_id: Option<String>,
    /// The worker that made it.
    pub worker_id: Option<i64>,
    /// What the blackboard said before.
    pub recorded: Recorded,
    /// What it says now.
    pub found: Option<Found>,
    /// Whether an earlier replay found that.
    pub resumed: bool,
    /// Why it was not replayed. Its entry is then left as it was.
    pub skipped: Option<String>,
}

/// An attempt's outcome before a replay.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Recorded {
    /// Such as `WIN`.
    pub status: Option<String>,
    /// The speedup that was claimed.
    pub speedup: Option<f64>,
}

/// An attempt's outcome after a replay.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Found {
    /// Such as `WIN`.
    pub status: String,
    /// The measured speedup.
    pub speedup: Option<f64>,
    /// `measured`, or `upper_bound` or `lower_bound` where a side was cut off.
    pub speedup_type: Option<String>,
    /// The speedup's confidence interval.
    pub interval: Option<Interval>,
    /// Whether it keeps the answer; absent when it did not run.
    pub verdict: Option<Verdict>,
    /// How the verdict was reached, or the error.
    pub reason: Option<String>,
    /// How the answers compared on the database's own rows.
    pub data: DataOutcome,
}

/// Counts by the recorded status, and then by something else.
pub type Crossing = BTreeMap<String, BTreeMap<String, usize>>;

/// The attempts of a replay, counted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Summary {
    /// Those that have a new outcome, from this replay or a resumed one.
    pub replayed: usize,
    /// How many of them an earlier replay did.
    pub resumed: usize,
    /// Those that were not replayed.
    pub skipped: usize,
    /// By the new status.
    pub statuses: Crossing,
    /// By the verdict, which is `none` for an attempt that did not run.
    pub verdicts: Crossing,
    /// The replayed attempts that were recorded as `WIN` or `IMPROVED`.
    pub recorded_gains: usize,
    /// Those that still are.
    pub gains_that_held: usize,
    /// Those that still are, and are `proven` or `tested`.
    pub gains_verified: usize,
    /// The geometric mean of the recorded gains' speedups, over those that were timed to their end again.
    pub recorded_speedup: Option<f64>,
    /// The same attempts' mean now.
    pub measured_speedup: Option<f64>,
}

impl Attempt {
    /// Whether it was recorded as a gain.
    pub fn was_gain(&self) -> bool {
        self.recorded.status.as_deref().is_some_and(is_gain)
    }

    /// Whether it was found to be one.
    pub fn is_gain(&self) -> bool {
        self.found.as_ref().is_some_and(|found| is_gain(&found.status))
    }
}

fn is_gain(status: &str) -> bool {
    matches!(status, "WIN" | "IMPROVED")
}

impl Summary {
    /// Counts some attempts.
    pub fn of(attempts: &[Attempt]) -> Self {
        let (mut summary, mut speedups) = (Self::default(), Vec::new());
        for attempt in attempts {
            let Some(found) = &attempt.found else { continue };
            summary.replayed += 1;
            summary.resumed += usize::from(attempt.resumed);
            let recorded = attempt.recorded.status.as_deref().unwrap_or("none");
            let verdict = found.verdict.map_or("none".to_owned(), |verdict| verdict.to_string());
            for (counts, key) in
                [(&mut summary.statuses, found.status.clone()), (&mut summary.verdicts, verdict)]
            {
                *counts.entry(recorded.to_owned()).or_default().entry(key).or_default() += 1;
            }
            if attempt.was_gain() {
                summary.recorded_gains += 1;
                summary.gains_that_held += usize::from(attempt.is_gain());
                summary.gains_verified +=
                    usize::from(attempt.is_gain() && found.verdict.is_some_and(Verdict::keeps_answer));
                let measured = found.speedup.filter(|_| found.speedup_type.as_deref() == Some("measured"));
                speedups.extend(attempt.recorded.speedup.filter(|speedup| *speedup > 0.0).zip(measured));
            }
        }
        summary.skipped = attempts.len() - summary.replayed;
        let mean = |side: fn(&(f64, f64)) -> f64| {
            let logs: f64 = speedups.iter().map(|pair| side(pair).ln()).sum();
            (!speedups.is_empty()).then(|| (logs / speedups.len() as f64).exp())
        };
        (summary.recorded_speedup, summary.measured_speedup) = (mean(|pair| pair.0), mean(|pair| pair.1));
        summary
    }
}
