//! The one place where a statement is timed.

use std::time::{Duration, Instant};

use afs_core::units::{duration, milliseconds};
use afs_core::{Call, Footprint, Gain, Measurement, Plan, QueryExecutor, Reach, Result, Samples, Timing};

use crate::effort::{Effort, Runs};
use crate::estimate::{compare_apart, compare_pairs, typical};
use crate::faults::within_limit;

/// A candidate this many times faster than every control sample needs no pairing to tell it from noise.
pub(crate) const FAR_AHEAD: f64 = 3.0;
/// Beside a slower call, a cold start is too little to pass for a difference.
const WARM_UP_BELOW_MS: f64 = 100.0;
/// A candidate is cut off at this many times its control, plus slack for loading catalogs and the JIT compiler.
const CUTOFF: (f64, f64) = (1.25, 400.0);
/// A cut-off this short may have been a pause of the machine, so the candidate gets a second chance.
const SHORT_CUTOFF: Duration = Duration::from_millis(600);
/// Even on a busy machine, a short call has been cut off by then, unless it is being compiled.
const PROMPT_STOP: Duration = Duration::from_secs(3);

/// One side of a comparison.
#[derive(Clone)]
pub struct Arm<'a> {
    pub(crate) session: &'a dyn QueryExecutor,
    /// Runs before each call, untimed, and is rolled back after it.
    pub(crate) prelude: String,
    pub(crate) call: Call,
    /// Calls that run after it, and count toward its time.
    pub(crate) further: Vec<Call>,
}

impl<'a> Arm<'a> {
    /// A call in a session as it is.
    pub fn new(session: &'a dyn QueryExecutor, call: Call) -> Self {
        Self { session, prelude: String::new(), call, further: Vec::new() }
    }

    /// The same with more calls, one after another, as an application's loop sends them.
    #[must_use]
    pub fn followed_by(self, further: Vec<Call>) -> Self {
        Self { further, ..self }
    }

    /// The same under another time limit.
    #[must_use]
    pub fn within(&self, timeout: Duration) -> Self {
        Self { call: self.call.clone().with_timeout(timeout), ..self.clone() }
    }

    pub(crate) async fn explain(&self) -> Result<Plan> {
        self.after_prelude(self.session.explain(&self.call)).await
    }

    pub(crate) async fn analyze(&self) -> Result<Plan> {
        self.after_prelude(self.session.analyze(&self.call)).await
    }

    /// Times the call by itself.
    pub async fn sample(&self, runs: Runs) -> Result<Samples> {
        let Some(first) = within_limit(self.run(false).await)? else {
            return Ok(Samples { ms: vec![milliseconds(self.call.timeout)], timed_out: true, rows: None });
        };
        let (first_ms, mut ms) = (milliseconds(first.elapsed), Vec::new());
        while first_ms < runs.once_from_ms
            && (ms.is_empty()
                || ms.len() < runs.most && first_ms + ms.iter().sum::<f64>() < runs.allowance_ms)
            && let Some(timing) = within_limit(self.run(false).await)?
        {
            ms.push(milliseconds(timing.elapsed));
        }
        ms.extend(ms.is_empty().then_some(first_ms));
        Ok(Samples { ms, timed_out: false, rows: Some(first.rows) })
    }

    /// Runs a quick read as often as it takes for its functions to settle on the plans that they keep.
    pub async fn settle_plans(&self, reach: &Reach) -> Result<()> {
        const UNTIL_GENERIC: Runs = Runs { most: 5, allowance_ms: 100.0, once_from_ms: 20.0 };
        match reach.bodies.is_empty() || !reach.written.is_empty() {
            true => Ok(()),
            false => self.sample(UNTIL_GENERIC).await.map(drop),
        }
    }

    /// The call's rows and pages, and the server's time for running it. Where `again` asks for a second run, the
    /// time is the lesser.
    pub async fn footprint(&self, again: impl Fn(f64) -> bool) -> Result<Footprint> {
        let first = self.after_prelude(self.session.footprint(&self.call)).await?;
        let Some(first_ms) = first.ms.filter(|ms| again(*ms)) else { return Ok(first) };
        let second = self.after_prelude(self.session.footprint(&self.call)).await?;
        Ok(Footprint { ms: second.ms.map(|ms| ms.min(first_ms)), ..second })
    }

    /// Times the call against a control that gave the samples `earlier`. Where the control can run now, the two
    /// alternate.
    pub async fn compare(
        &self,
        control: Option<&Arm<'_>>,
        earlier: &Samples,
        effort: &Effort,
    ) -> Result<Measurement> {
        let before_ms = typical(&earlier.ms);
        // Once a statement is known to finish, a pause of the machine should not end its trial.
        let patient = self.call.timeout * 2;
        let cutoff = match earlier.timed_out {
            true => self.call.timeout,
            // What a write pays is weighed against the gains, so it has to be known.
            false if effort.runs_to_the_end || effort.confirms && self.call.statement.kind.is_write() => {
                patient
            }
            false => duration(before_ms * CUTOFF.0 + CUTOFF.1).min(patient),
        };
        let (may_retry, cutoff) = (cutoff < SHORT_CUTOFF.min(effort.limit), cutoff.min(effort.limit));
        let (hurried, asked) = (self.within(cutoff), Instant::now());
        let mut first = within_limit(hurried.run(false).await)?;
        if first.is_none() && may_retry && asked.elapsed() < PROMPT_STOP {
            first = within_limit(hurried.run(false).await)?;
        }
        let Some(first_ms) = first.map(|timing| milliseconds(timing.elapsed)) else {
            return Ok(cut_off(earlier, cutoff));
        };

        let is_far_ahead = earlier.ms.iter().all(|ms| first_ms * FAR_AHEAD < *ms);
        let is_paired =
            !(effort.is_unpaired || earlier.timed_out || is_far_ahead && before_ms > effort.slow_control_ms);
        let (candidate, control) =
            (self.within(patient), control.filter(|_| is_paired).map(|it| it.within(patient)));
        // A prelude throws away the session's cached catalogs and its triggers' plans. One side would always
        // reload them and the other only at times, which makes an idle index look like a gain.
        let has_prelude = control.iter().chain([self]).any(|arm| !arm.prelude.is_empty());
        let rewarm = |ms: f64| has_prelude && ms < WARM_UP_BELOW_MS;
        if let Some(control) = control.as_ref().filter(|_| before_ms < WARM_UP_BELOW_MS && !has_prelude) {
            control.run(false).await?;
        }
        let (mut before, mut after) = (Vec::new(), Vec::new());
        let mut unused = (first_ms >= effort.once_from_ms()).then_some(first_ms);
        let started = if unused.is_some() { asked } else { Instant::now() };
        loop {
            // The Thue-Morse order: balanced, and with no period for a scheduler to fall in step with.
            let candidate_first = after.len().count_ones() % 2 == 0;
            for is_candidate in [candidate_first, !candidate_first] {
                if is_candidate {
                    after.push(match unused.take() {
                        Some(ms) => ms,
                        None => milliseconds(candidate.run(rewarm(first_ms)).await?.elapsed),
                    });
                } else if let Some(control) = &control {
                    before.push(milliseconds(control.run(rewarm(before_ms)).await?.elapsed));
                }
            }
            let mut measured = match control {
                Some(_) => compare_pairs(&before, &after, effort.confidence),
                None => compare_apart(&earlier.ms, &after, effort.confidence),
            };
            (measured.lower_bound, measured.confirmed) = (earlier.timed_out, effort.confirms);
            if measured.lower_bound && measured.gain != Gain::Faster {
                measured.gain = Gain::Inconclusive;
            }
            if effort.is_done(&measured, started.elapsed()) {
                return Ok(measured);
            }
        }
    }

    /// One run, which with `rewarm` follows an untimed one under the same prelude.
    async fn run(&self, rewarm: bool) -> Result<Timing> {
        let work = async {
            if rewarm {
                self.session.time(&self.call).await?;
            }
            let mut timing = self.session.time(&self.call).await?;
            for call in &self.further {
                let Timing { elapsed, rows, .. } = self.session.time(call).await?;
                timing = Timing::new(timing.elapsed + elapsed, timing.rows + rows);
            }
            Ok(timing)
        };
        self.after_prelude(work).await
    }

    async fn after_prelude<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        if self.prelude.is_empty() {
            return work.await;
        }
        self.session.begin().await?;
        let result = async {
            self.session.execute(&self.prelude, crate::bench::DROP_LIMIT.max(self.call.timeout * 2)).await?;
            work.await
        }
        .await;
        self.session.rollback().await?;
        result
    }
}

/// The measurement of a candidate that did not end within `limit`.
pub(crate) fn cut_off(earlier: &Samples, limit: Duration) -> Measurement {
    let mut measured = compare_apart(&earlier.ms, &[milliseconds(limit)], 0.0);
    let is_slower =
        !earlier.timed_out && Gain::between(measured.before_ms, measured.after_ms) == Gain::Slower;
    measured.gain = if is_slower { Gain::Slower } else { Gain::Inconclusive };
    (measured.lower_bound, measured.upper_bound) = (earlier.timed_out, true);
    measured
}
