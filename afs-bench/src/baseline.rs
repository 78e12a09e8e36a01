//! The statement as it runs before any change.

use std::time::{Duration, Instant};

use afs_core::{Baseline, Call, QueryExecutor, Result};

use crate::estimate::typical;
use crate::sampling::{Recorded, milliseconds, within_limit};

const SAMPLES: usize = 5;
const ALLOWANCE: Duration = Duration::from_millis(400);
/// A statement slower than this is not run a third time unless its first run looks cold.
const DEAR: Duration = Duration::from_secs(1);

pub(crate) async fn take(session: &dyn QueryExecutor, call: &Call) -> Result<(Baseline, Recorded)> {
    let mut baseline = Baseline::default();
    let Some(first) = within_limit(session.time(call).await)? else {
        let limit = milliseconds(call.timeout);
        (baseline.ms, baseline.timed_out) = (Some(limit), true);
        baseline.plan = session.explain(call).await?;
        return Ok((baseline, Recorded { samples_ms: vec![limit], timed_out: true }));
    };
    let patient = call.clone().with_timeout(call.timeout * 2);
    baseline.plan = match within_limit(session.analyze(&patient).await)? {
        Some(plan) => plan,
        None => session.explain(call).await?,
    };
    let first_ms = milliseconds(first.elapsed);
    let was_warm = baseline.plan.execution_ms.is_none_or(|second_ms| second_ms > 0.9 * first_ms);
    let mut samples_ms = Vec::new();
    if first.elapsed > DEAR && was_warm {
        samples_ms.push(first_ms);
    } else {
        let started = Instant::now();
        while samples_ms.len() < SAMPLES && (samples_ms.is_empty() || started.elapsed() < ALLOWANCE) {
            samples_ms.push(milliseconds(session.time(&patient).await?.elapsed));
        }
    }
    (baseline.ms, baseline.rows) = (Some(typical(&samples_ms)), Some(first.rows));
    Ok((baseline, Recorded { samples_ms, timed_out: false }))
}
