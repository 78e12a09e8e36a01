//! How near some calls come to a record, which is the mean of many.

use afs_core::{Fidelity, Footprint};

/// Differences that are small beside this many rows, pages or milliseconds mean nothing.
const SLACK: [f64; 3] = [0.5, 5.0, 0.1];
/// Times differ this much between machines, and beyond that count for this much beside rows and pages.
const TIME: (f64, f64) = (1.5, 0.3);
/// Rows or pages that are this many times more or fewer are far off.
const FAR: f64 = 3.0;
/// So is a time alone that differs this many times, and by more than a commit's wait for the disk.
const FAR_IN_TIME: (f64, f64) = (10.0, 20.0);
/// What shares pay for straying from the expected ones, for each nat of their divergence.
const STRAYING: f64 = 0.15;
/// Shares shift between the smallest call and the largest in at most this many steps, each of this factor.
const SHIFTS: (i32, f64) = (12, 1.7);
/// Calls that differ by less than this factor are shifted between only in part, since that may be noise.
const CLOSE_SIZES: f64 = 4.0;

fn figures(footprint: &Footprint) -> [Option<f64>; 3] {
    [footprint.rows, footprint.pages, footprint.ms]
}

/// The logarithms of the ratios of their rows, pages and times, with no sign.
pub(super) fn gaps(a: &Footprint, b: &Footprint) -> [Option<f64>; 3] {
    let (a, b) = (figures(a), figures(b));
    [0, 1, 2].map(|at| Some(((a[at]? + SLACK[at]) / (b[at]? + SLACK[at])).ln().abs()))
}

fn distance(a: &Footprint, b: &Footprint) -> f64 {
    let [rows, pages, ms] = gaps(a, b);
    let ms = ms.map_or(0.0, |gap| (gap - TIME.0.ln()).max(0.0));
    rows.unwrap_or(0.0) + pages.map_or(ms, |pages| pages + TIME.1 * ms)
}

fn mean(calls: &[(f64, Footprint)]) -> Footprint {
    let all: f64 = calls.iter().map(|(share, _)| share).sum();
    let [rows, pages, ms] =
        [0, 1, 2].map(|at| calls.iter().map(|(share, it)| Some(share * figures(it)[at]? / all)).sum());
    Footprint { rows, pages, ms }
}

/// Shifts the shares that some calls are expected to have toward the larger or the smaller ones, as far as the record
/// asks for. Returns how far off their mean then is, with the price of that shift.
pub(super) fn weigh(calls: &mut [(f64, Footprint)], recorded: &Footprint) -> f64 {
    let size = |it: &Footprint| match recorded.pages.and(it.pages) {
        Some(pages) => pages + SLACK[1],
        None => it.ms.unwrap_or(0.0) + SLACK[2],
    };
    // Each call's place between the least and the greatest, on a scale of logarithms.
    let places = |of: &dyn Fn(&Footprint) -> f64| {
        let logs = || calls.iter().map(|(_, it)| of(it).ln());
        let (least, most) = (logs().fold(f64::MAX, f64::min), logs().fold(f64::MIN, f64::max));
        Vec::from_iter(logs().map(|log| (log - least) / (most - least).max(CLOSE_SIZES.ln())))
    };
    let (sizes, rows) = (places(&size), places(&|it| it.rows.unwrap_or(0.0) + SLACK[0]));
    let expected: f64 = calls.iter().map(|(share, _)| share).sum();
    let (mut best, steps) = ((f64::MAX, Vec::new()), || (-SHIFTS.0..=SHIFTS.0).map(f64::from));
    for (by_size, by_rows) in steps().flat_map(|a| steps().map(move |b| (a, b))) {
        let tilted = |at: usize| calls[at].0 * SHIFTS.1.powf(by_size * sizes[at] + by_rows * rows[at]);
        let all: f64 = (0..calls.len()).map(tilted).sum();
        let shifted: Vec<_> = (0..calls.len()).map(|at| (tilted(at) / all, calls[at].1)).collect();
        let strays =
            shifted.iter().zip(&*calls).map(|((new, _), (old, _))| new * (new * expected / old).ln());
        let misfit = distance(&mean(&shifted), recorded) + STRAYING * strays.sum::<f64>();
        if misfit < best.0 {
            best = (misfit, shifted);
        }
    }
    calls.iter_mut().zip(best.1).for_each(|(call, shifted)| *call = shifted);
    best.0
}

/// Holds calls with their shares against the record.
pub(crate) fn fidelity(calls: &[(f64, Footprint)], recorded: Footprint) -> Fidelity {
    let on_fork = mean(calls);
    let [rows, pages, ms] = gaps(&on_fork, &recorded);
    let lost_ms = recorded.ms.zip(on_fork.ms).map_or(0.0, |(a, b)| (a - b).abs());
    let by_time = pages.is_none() && ms > Some(FAR_IN_TIME.0.ln()) && lost_ms > FAR_IN_TIME.1;
    Fidelity { recorded, on_fork, far_off: by_time || rows > Some(FAR.ln()) || pages > Some(FAR.ln()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call(rows: f64, pages: f64) -> Footprint {
        Footprint { rows: Some(rows), pages: Some(pages), ms: None }
    }

    #[test]
    fn shares_reproduce_a_mean_that_lies_between_the_calls_and_no_other() {
        let calls = [(0.5, call(1.0, 10.0)), (0.5, call(1.0, 2000.0))];
        let (mut near, mut far) = (calls, calls);
        assert!(weigh(&mut near, &call(1.0, 110.0)) < 0.3 && (0.03..0.08).contains(&near[1].0), "{near:?}");
        assert!(!fidelity(&near, call(1.0, 110.0)).far_off);
        weigh(&mut far, &call(1.0, 9000.0));
        assert!(fidelity(&far, call(1.0, 9000.0)).far_off);
    }
}
