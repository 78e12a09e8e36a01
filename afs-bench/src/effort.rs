//! How hard to sample. Efforts differ; the rule that judges the samples does not.

use std::time::Duration;

use afs_core::{Gain, Measurement};

/// How often a call is run by itself.
#[derive(Clone, Copy, Debug)]
pub struct Runs {
    /// The most samples.
    pub most: usize,
    /// No further sample is begun after this long.
    pub allowance_ms: f64,
    /// A first run that takes this long is the only sample. Any other only warms the caches.
    pub once_from_ms: f64,
}

impl Runs {
    /// One run, to see what a call takes and returns.
    pub const ONCE: Self = Self { most: 1, allowance_ms: 0.0, once_from_ms: 0.0 };
}

/// What the samples have to settle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Question {
    Gain,
    Harm,
    Both,
}

/// How hard to sample a comparison.
#[derive(Clone, Copy, Debug)]
pub struct Effort {
    question: Question,
    pub(crate) confidence: f64,
    /// What looks faster or slower gets this many pairs, however long they take.
    least_pairs: usize,
    /// A settled answer is sampled up to this many pairs, while that takes under `patience`.
    enough_pairs: usize,
    most_pairs: usize,
    patience: Duration,
    allowance: Duration,
    /// A control slower than this is not run again for a candidate that is far ahead of it.
    pub(crate) slow_control_ms: f64,
    /// The control is never run again: its earlier samples will do.
    pub(crate) is_unpaired: bool,
    /// The samples are fresh, and no choice was made by them.
    pub(crate) confirms: bool,
    /// A candidate that is slower is not cut off, since the question is by how much.
    pub(crate) runs_to_the_end: bool,
    /// A call whose plan stays as it is is not timed.
    pub(crate) skips_same_plan: bool,
    /// A candidate whose first run takes longer is of no use, however it compares with the control.
    pub(crate) limit: Duration,
    /// A call that takes under this many times as long leaves no doubt of harm.
    tolerance: f64,
}

impl Effort {
    /// Cheap, for every candidate.
    pub const SCREEN: Self = Self {
        question: Question::Gain,
        confidence: 0.95,
        least_pairs: 1,
        enough_pairs: 4,
        most_pairs: 16,
        patience: Duration::from_millis(300),
        allowance: Duration::from_millis(800),
        slow_control_ms: 0.0,
        is_unpaired: false,
        confirms: false,
        runs_to_the_end: false,
        skips_same_plan: false,
        limit: Duration::MAX,
        tolerance: 1.0,
    };

    /// Cheaper still, where many statements share the time.
    pub const SKIM: Self = Self {
        confidence: 0.8,
        least_pairs: 2,
        most_pairs: 3,
        allowance: Duration::from_millis(20),
        is_unpaired: true,
        ..Self::SCREEN
    };

    /// For a leader, whose screening figure is the best of many and so too high.
    pub fn confirm(allowance: Duration) -> Self {
        Self {
            confidence: 0.99,
            least_pairs: 3,
            enough_pairs: 15,
            most_pairs: 300,
            patience: allowance.mul_f64(0.3).min(Duration::from_millis(1200)),
            allowance,
            slow_control_ms: 1000.0,
            confirms: true,
            ..Self::SCREEN
        }
    }

    /// For a statement under advice that has been chosen: is it faster, slower or the same?
    pub fn assess(allowance: Duration) -> Self {
        let slow_control_ms = afs_core::units::milliseconds(allowance).clamp(250.0, 1000.0);
        Self {
            question: Question::Both,
            enough_pairs: 4,
            most_pairs: 40,
            slow_control_ms,
            ..Self::confirm(allowance)
        }
    }

    /// For a call that looked worse once, before that is held against a change.
    pub fn reassess(allowance: Duration) -> Self {
        Self { enough_pairs: 15, most_pairs: 100, ..Self::assess(allowance) }
    }

    /// For a call that only has to come to no harm.
    pub fn guard(allowance: Duration) -> Self {
        Self {
            question: Question::Harm,
            patience: Duration::from_millis(60),
            slow_control_ms: 10.0,
            ..Self::assess(allowance).skipping_same_plan()
        }
    }

    /// The same, but that a call whose plan stays as it is is not timed.
    #[must_use]
    pub fn skipping_same_plan(self) -> Self {
        Self { skips_same_plan: true, ..self }
    }

    /// The same, but that a candidate is cut off after this long.
    #[must_use]
    pub fn within(self, limit: Duration) -> Self {
        Self { limit, ..self }
    }

    /// The same for a call that may take up to this many times as long.
    #[must_use]
    pub fn tolerating(self, tolerance: f64) -> Self {
        Self { tolerance, ..self }
    }

    /// The same, but that a slower candidate is not cut off.
    #[must_use]
    pub fn to_the_end(self) -> Self {
        Self { runs_to_the_end: true, ..self }
    }

    /// A first run that takes this long is a sample. Any other only warms the caches.
    pub(crate) fn once_from_ms(&self) -> f64 {
        match (self.is_unpaired, self.question) {
            (true, _) => 30.0,
            (_, Question::Harm) => 100.0,
            _ => 1000.0,
        }
    }

    /// Whether one run of each side, just taken, is enough.
    pub(crate) fn is_answered_by(&self, measured: &Measurement) -> bool {
        self.question == Question::Harm && measured.speedup * self.tolerance.sqrt() > 1.0
    }

    pub(crate) fn is_done(&self, measured: &Measurement, spent: Duration) -> bool {
        /// A call that looks harmed, or much faster without showing it, gets this many times its allowance, or a
        /// second.
        const DOUBT: u32 = 4;
        /// With three pairs, one pause of the machine hides a gain of any size. From this size it is worth the wait.
        const LARGE_GAIN: f64 = 2.0;
        let (pairs, margin) = (measured.after_samples_ms.len(), Gain::margin(measured.before_ms));
        let is_beside = |bound: f64| measured.interval.is_some_and(|it| it.low > bound || it.high < bound);
        let is_settled = match self.question {
            Question::Gain => is_beside(margin.high),
            Question::Harm => is_beside(margin.low),
            Question::Both => measured.gain != Gain::Inconclusive,
        };
        let is_in_doubt = self.question != Question::Gain
            && measured.may_harm()
            && measured.speedup * self.tolerance.sqrt() < 1.0;
        let looks_same = Gain::between(measured.before_ms, measured.after_ms) == Gain::Negligible;
        let is_unshown = self.confirms
            && self.question != Question::Harm
            && measured.gain == Gain::Inconclusive
            && measured.is_promising()
            && measured.speedup >= LARGE_GAIN;
        let is_late = match is_in_doubt || is_unshown {
            true => spent >= self.allowance.max(Duration::from_millis(250)) * DOUBT,
            false => spent >= self.allowance,
        };
        let is_enough = is_settled && (pairs >= self.enough_pairs || spent >= self.patience);
        pairs >= self.most_pairs
            || is_late && (looks_same || self.question == Question::Harm && !is_in_doubt)
            || pairs >= self.least_pairs && (is_late || is_enough)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::estimate::compare_pairs;

    #[test]
    fn one_pause_does_not_end_the_sampling_of_a_large_gain() {
        let (effort, spent) = (Effort::assess(Duration::from_millis(100)), Duration::from_millis(200));
        let (before, after) = ([61.2, 60.5, 61.5, 61.0, 61.1], [6.2, 2.06, 2.11, 2.1, 2.08]);
        let [three, five] = [3, 5].map(|pairs| compare_pairs(&before[..pairs], &after[..pairs], 0.99));
        assert_eq!((three.gain, effort.is_done(&three, spent)), (Gain::Inconclusive, false));
        assert_eq!((five.gain, effort.is_done(&five, spent)), (Gain::Faster, true));
        assert!(effort.is_done(&three, Duration::from_secs(1)));
    }
}
