//! Times as a caller gives them, brought within what a clock and a server can take.

use std::time::{Duration, Instant};

/// Longer than any run, and short enough to add to a clock and to give a server as a timeout.
pub(crate) const LONGEST: Duration = Duration::from_secs(4 * 24 * 3600);

pub(crate) fn budget(given: Duration) -> Duration {
    given.min(LONGEST)
}

/// A server takes zero for no limit.
pub(crate) fn timeout(given: Duration) -> Duration {
    given.clamp(Duration::from_millis(1), LONGEST)
}

/// When a budget began, now that the fork is ready. Making it takes at most a third of the budget with it.
pub(crate) fn budget_start(started: Instant, budget: Duration) -> Instant {
    started.max(Instant::now().checked_sub(budget / 3).unwrap_or(started))
}
