//! From pairs of timings to a speedup with its interval.

use afs_bench::compare_pairs;
use criterion::Criterion;
use rand::RngExt;

use crate::{at_two_sizes, seeded};

pub(crate) fn run(criterion: &mut Criterion) {
    at_two_sizes(criterion, "statistics/pairs", 30, timings, |(before, after)| {
        compare_pairs(before, after, 0.99)
    });
}

/// A gain of 30% on a machine whose speed drifts, and on which one call in eight is held up.
fn timings(pairs: usize) -> (Vec<f64>, Vec<f64>) {
    let mut rng = seeded();
    let pair = |_| {
        let usual = rng.random_range(8.0_f64..14.0);
        let mut call = |ms: f64| {
            let pause = if rng.random_ratio(1, 8) { rng.random_range(0.0_f64..40.0) } else { 0.0 };
            ms * rng.random_range(0.8_f64..1.25) + pause
        };
        (call(usual), call(0.7 * usual))
    };
    (0..pairs).map(pair).unzip()
}
