//! What samples say about a speedup.
//!
//! Times are compared as logarithms, because noise scales with the time, and by trimmed means, because a
//! busy machine adds rare long pauses. The interval is Yuen's.

use afs_core::{Gain, Interval, Measurement};
use statrs::distribution::{ContinuousCDF, StudentsT};

/// Fewer samples than this leave too little after trimming.
const TRIM_FROM: usize = 10;

/// The typical time of some samples: their geometric mean, without the highest and lowest fifth.
pub fn typical(samples_ms: &[f64]) -> f64 {
    Side::of(samples_ms).center.exp()
}

/// Compares samples that were taken in alternating pairs.
pub fn compare_pairs(before_ms: &[f64], after_ms: &[f64], confidence: f64) -> Measurement {
    let (before, after) = (Side::of(before_ms), Side::of(after_ms));
    let differences: Vec<_> = before.clipped.iter().zip(&after.clipped).map(|(b, a)| b - a).collect();
    let kept = before.kept.min(after.kept);
    let spread = squared_error(&differences, kept).map(|error| (error, kept));
    measurement(before_ms, after_ms, spread, confidence)
}

/// Compares new samples with a control that was sampled earlier. A control sampled once is taken to vary
/// as the candidate does.
pub(crate) fn compare_apart(before_ms: &[f64], after_ms: &[f64], confidence: f64) -> Measurement {
    let (before, after) = (Side::of(before_ms), Side::of(after_ms));
    let spread = squared_error(&after.clipped, after.kept).map(|error| {
        let assumed = error * after.kept as f64;
        (error + squared_error(&before.clipped, before.kept).unwrap_or(assumed), after.kept)
    });
    measurement(before_ms, after_ms, spread, confidence)
}

fn measurement(before: &[f64], after: &[f64], spread: Option<(f64, usize)>, confidence: f64) -> Measurement {
    let mut result = Measurement::default();
    (result.before_ms, result.after_ms) = (typical(before), typical(after));
    (result.before_samples_ms, result.after_samples_ms) = (before.to_vec(), after.to_vec());
    result.speedup = result.before_ms / result.after_ms;
    result.interval = spread.and_then(|(squared_error, kept)| {
        let t = StudentsT::new(0.0, 1.0, kept as f64 - 1.0).ok()?.inverse_cdf(0.5 + confidence / 2.0);
        // Two wild samples can give a factor too large for JSON.
        let factor = (t * squared_error.sqrt()).exp().min(1e6);
        Some(Interval { low: result.speedup / factor, high: result.speedup * factor })
    });
    result.gain = Gain::judge(result.before_ms, result.after_ms, result.interval);
    result
}

struct Side {
    center: f64,
    /// Logarithms in their first order, with the trimmed ones moved in to the nearest that was kept.
    clipped: Vec<f64>,
    kept: usize,
}

impl Side {
    fn of(samples_ms: &[f64]) -> Self {
        let logs: Vec<_> = samples_ms.iter().map(|ms| ms.max(1e-6).ln()).collect();
        let mut sorted = logs.clone();
        sorted.sort_by(f64::total_cmp);
        let trimmed = if logs.len() >= TRIM_FROM { logs.len() / 5 } else { 0 };
        let kept = &sorted[trimmed..logs.len() - trimmed];
        let (low, high) = (kept.first().unwrap_or(&0.0), kept.last().unwrap_or(&0.0));
        Self {
            center: kept.iter().sum::<f64>() / kept.len().max(1) as f64,
            clipped: logs.iter().map(|log| log.max(*low).min(*high)).collect(),
            kept: kept.len(),
        }
    }
}

fn squared_error(clipped: &[f64], kept: usize) -> Option<f64> {
    let mean = clipped.iter().sum::<f64>() / clipped.len() as f64;
    let squares: f64 = clipped.iter().map(|value| (value - mean).powi(2)).sum();
    (kept > 1).then(|| squares / (kept * (kept - 1)) as f64)
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    /// Pairs from a machine whose speed drifts, and on which one call in eight is held up.
    fn noisy_pairs(rng: &mut ChaCha8Rng, share_left: f64) -> Measurement {
        let (mut before, mut after) = (Vec::new(), Vec::new());
        for _ in 0..60 {
            let drift = rng.random_range(8.0..14.0);
            for (samples, share) in [(&mut before, 1.0), (&mut after, share_left)] {
                let pause = if rng.random_ratio(1, 8) { rng.random_range(0.0..40.0) } else { 0.0 };
                samples.push(drift * share * rng.random_range(0.8..1.25) + pause);
            }
        }
        compare_pairs(&before, &after, 0.99)
    }

    #[test]
    fn noise_is_not_a_gain_and_a_real_gain_is_found() {
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        let mut wins =
            |share| (0..1000).filter(|_| noisy_pairs(&mut rng, share).gain == Gain::Faster).count();
        assert!(wins(1.0) <= 5);
        assert!(wins(0.7) >= 980);
    }

    #[test]
    fn the_interval_is_students_for_few_pairs() {
        // Log ratios of 0.9, 1.0 and 1.1 have a standard error of 0.1 / sqrt(3), and t is 4.3027.
        let before = [0.9f64, 1.0, 1.1].map(|log| 10.0 * log.exp());
        let measured = compare_pairs(&before, &[10.0; 3], 0.95);
        assert!((measured.speedup.ln() - 1.0).abs() < 1e-9);
        assert!((measured.interval.unwrap().low.ln() - 0.7516).abs() < 1e-3);
    }

    #[test]
    fn a_difference_must_be_a_tenth_and_a_fifth_of_a_millisecond() {
        let gain = |before: f64, after: f64| {
            compare_pairs(&[before, before * 1.001, before], &[after, after, after * 1.001], 0.99).gain
        };
        assert_eq!(gain(10.0, 8.5), Gain::Faster);
        assert_eq!(gain(10.0, 9.5), Gain::Negligible);
        assert_eq!(gain(0.25, 0.1), Gain::Negligible);
        assert_eq!(gain(0.1, 0.01), Gain::Negligible);
        assert_eq!(gain(10.0, 12.0), Gain::Slower);
        assert_eq!(gain(10.0, 10.5), Gain::Negligible);
        assert_eq!(gain(0.1, 0.25), Gain::Negligible);
    }

    #[test]
    fn one_pair_decides_nothing() {
        let measured = compare_pairs(&[100.0], &[1.0], 0.99);
        assert_eq!((measured.gain, measured.interval), (Gain::Inconclusive, None));
        assert!(measured.is_promising());
    }
}
