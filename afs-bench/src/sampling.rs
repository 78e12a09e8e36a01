//! Timing a candidate against its control.

use std::time::{Duration, Instant};

use afs_core::{Call, Error, ErrorKind, Gain, Measurement, Plan, QueryExecutor, Result};

use crate::estimate::{compare_apart, compare_pairs, is_settled, typical};

/// A candidate this many times faster than every control sample needs no pairing to tell it from noise.
const FAR_AHEAD: f64 = 3.0;
/// Beside a slower call, reloading catalogs and plans is too little to pass for a gain.
const RELOAD_MATTERS_BELOW_MS: f64 = 100.0;

/// Even on a busy machine, a short call has been cut off by then.
const PROMPT_STOP: Duration = Duration::from_secs(3);

/// One side of a comparison.
pub(crate) struct Arm<'a> {
    pub(crate) session: &'a dyn QueryExecutor,
    /// Runs before each call, untimed, and is rolled back after it.
    pub(crate) prelude: &'a [String],
    pub(crate) call: Call,
}

impl Arm<'_> {
    pub(crate) async fn time(&self, timeout: Duration) -> Result<f64> {
        let call = self.call.clone().with_timeout(timeout);
        Ok(milliseconds(self.after_prelude(self.session.time(&call)).await?.elapsed))
    }

    pub(crate) async fn explain(&self) -> Result<Plan> {
        self.after_prelude(self.session.explain(&self.call)).await
    }

    pub(crate) async fn analyze(&self) -> Result<Plan> {
        self.after_prelude(self.session.analyze(&self.call)).await
    }

    /// Once a statement is known to finish, a pause of the machine should not end its trial.
    pub(crate) async fn sample(&self) -> Result<f64> {
        self.time(self.call.timeout * 2).await
    }

    /// A sample that, with `rewarm`, follows an untimed run under the same prelude.
    async fn warm_sample(&self, rewarm: bool) -> Result<f64> {
        let call = self.call.clone().with_timeout(self.call.timeout * 2);
        let work = async {
            if rewarm {
                self.session.time(&call).await?;
            }
            self.session.time(&call).await
        };
        Ok(milliseconds(self.after_prelude(work).await?.elapsed))
    }

    async fn after_prelude<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        if self.prelude.is_empty() {
            return work.await;
        }
        self.session.begin().await?;
        let result = async {
            for sql in self.prelude {
                self.session.execute(sql, self.call.timeout * 4).await?;
            }
            work.await
        }
        .await;
        self.session.rollback().await?;
        result
    }
}

/// How hard to sample.
pub(crate) struct Effort {
    pub(crate) confidence: f64,
    least_pairs: usize,
    most_pairs: usize,
    /// A settled answer is sampled up to this many pairs, while that takes under `patience`.
    enough_pairs: usize,
    patience: Duration,
    allowance: Duration,
    /// A control slower than this is not run again for a candidate that is far ahead of it.
    dear_control_ms: f64,
    /// A slower control is not warmed up. That flatters the candidate, so only screening may skip it.
    warm_control_below_ms: f64,
}

impl Effort {
    /// Cheap, for every candidate.
    pub(crate) const SCREEN: Self = Self {
        confidence: 0.95,
        least_pairs: 1,
        most_pairs: 16,
        enough_pairs: 4,
        patience: Duration::from_millis(300),
        allowance: Duration::from_millis(800),
        dear_control_ms: 0.0,
        warm_control_below_ms: 100.0,
    };

    /// For a leader, whose screening figure is the best of many and so too high.
    pub(crate) fn confirm(allowance: Duration) -> Self {
        Self {
            confidence: 0.99,
            least_pairs: 3,
            most_pairs: 300,
            enough_pairs: 15,
            patience: Duration::from_millis(1200),
            allowance,
            dear_control_ms: 1000.0,
            warm_control_below_ms: f64::INFINITY,
        }
    }

    fn is_done(&self, measured: &Measurement, spent: Duration) -> bool {
        let pairs = measured.after_samples_ms.len();
        let enough = pairs >= self.enough_pairs || spent >= self.patience;
        pairs >= self.least_pairs
            && (pairs >= self.most_pairs || spent >= self.allowance || (enough && is_settled(measured)))
    }
}

/// The control's samples from before any trial.
pub(crate) struct Recorded {
    pub(crate) samples_ms: Vec<f64>,
    /// The one sample is the time limit.
    pub(crate) timed_out: bool,
}

pub(crate) async fn measure(
    control: &Arm<'_>,
    candidate: &Arm<'_>,
    recorded: &Recorded,
    effort: &Effort,
) -> Result<Measurement> {
    let before_ms = typical(&recorded.samples_ms);
    // The slack covers a first run's loading of catalogs and the JIT compiler.
    let cutoff = Duration::from_secs_f64((before_ms * 1.5 + 300.0) / 1000.0).min(candidate.call.timeout * 2);
    let cutoff = if recorded.timed_out { candidate.call.timeout } else { cutoff };
    let asked = Instant::now();
    let mut warm = within_limit(candidate.time(cutoff).await)?;
    // A call that would not stop when it was told to, as while it is compiled, gets no second chance.
    if warm.is_none() && cutoff < Duration::from_millis(600) && asked.elapsed() < PROMPT_STOP {
        warm = within_limit(candidate.time(cutoff).await)?;
    }
    let Some(warm_ms) = warm else { return Ok(cut_off(recorded, cutoff)) };

    let far_ahead = recorded.samples_ms.iter().all(|ms| warm_ms * FAR_AHEAD < *ms);
    let paired = !(recorded.timed_out || (far_ahead && before_ms > effort.dear_control_ms));
    if paired && before_ms < effort.warm_control_below_ms {
        control.sample().await?;
    }
    // A prelude throws away the session's cached catalogs and its triggers' plans. The control would always
    // reload them and the candidate only at times, which makes an idle index look like a gain.
    let rewarm = paired && !control.prelude.is_empty() && before_ms < RELOAD_MATTERS_BELOW_MS;
    let (mut before, mut after) = (Vec::new(), Vec::new());
    let started = Instant::now();
    loop {
        // The Thue-Morse order: balanced, and with no period for a scheduler to fall in step with.
        let control_first = after.len().count_ones() % 2 == 0;
        if paired && control_first {
            before.push(control.warm_sample(rewarm).await?);
        }
        after.push(candidate.warm_sample(rewarm).await?);
        if paired && !control_first {
            before.push(control.warm_sample(rewarm).await?);
        }
        let mut measured = if paired {
            compare_pairs(&before, &after, effort.confidence)
        } else {
            compare_apart(&recorded.samples_ms, &after, effort.confidence)
        };
        if effort.is_done(&measured, started.elapsed()) {
            measured.lower_bound = recorded.timed_out;
            return Ok(measured);
        }
    }
}

fn cut_off(recorded: &Recorded, cutoff: Duration) -> Measurement {
    let mut measured = compare_apart(&recorded.samples_ms, &[milliseconds(cutoff)], 0.0);
    measured.gain = if recorded.timed_out { Gain::Inconclusive } else { Gain::Slower };
    (measured.lower_bound, measured.upper_bound) = (recorded.timed_out, true);
    measured
}

/// Whether something outside the statement ended it: the network, an administrator, or another session's locks.
pub(crate) fn is_interruption(error: &Error) -> bool {
    error.kind() == ErrorKind::Connection
        || error.kind() != ErrorKind::Timeout
            && matches!(error.sqlstate(), Some("57014" | "40001" | "40P01" | "55P03"))
}

/// `None` where the work was cut off.
pub fn within_limit<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::Timeout => Ok(None),
        other => other.map(Some),
    }
}

/// A duration in milliseconds.
pub fn milliseconds(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1000.0
}
