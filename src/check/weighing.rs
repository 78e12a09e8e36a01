//! From a statement's calls on both sides to its status. [`Gain`] says what is slower; this says what is a regression.

use afs_core::check::{CheckStatus, CheckedStatement};
use afs_core::{Case, Gain, Measurement, WritePrice, units};

/// A statement that takes this many times as long is a regression, however quick it is. A write may pay less than
/// that for an index, a constraint or a trigger.
const MUCH_SLOWER: f64 = 2.0;
/// So is a read that takes this many times as long, and this many milliseconds more. Two forks differ by less by luck.
const SLOWER: (f64, f64) = (1.25, 1.0);
/// So is one set of its values that does, whatever the others gain, if it has this share of the calls.
const SOME_CALLS: (f64, f64, f64) = (3.0, 1.0, 0.05);
/// A call's way to the server hides much of a quick one's time, and none of its work: this many times the pages, and
/// this many more.
const MORE_PAGES: (f64, f64) = (3.0, 20.0);
/// The same for a write's bytes of WAL.
const MORE_WAL: (f64, f64) = (3.0, 500.0);
/// Updates have lost HOT where its share falls by this much, and their WAL grows this many times. The bloat that
/// follows shows on no fork.
const LOST_HOT: (f64, f64) = (0.5, 2.0);

/// What is left to say of a statement once it has its status.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Remainder {
    Nothing,
    /// It looks like a regression, and the samples did not settle that.
    Doubt,
    /// It is a write that only logs more, which may be the price of another statement's gain.
    Price,
}

/// One call, with its measurement.
pub(super) type Timed<'a> = (&'a Case, &'a Measurement);

fn is_past(before: f64, after: f64, (times, more): (f64, f64)) -> bool {
    after >= times * before && after - before >= more
}

pub(super) fn more_pages(row: &CheckedStatement) -> Option<String> {
    let (old, new) = row.pages_before.zip(row.pages_after)?;
    is_past(old, new, MORE_PAGES).then(|| format!("it looks at {new:.0} pages in place of {old:.0}"))
}

pub(super) fn more_wal(price: WritePrice) -> Option<String> {
    let (old, new) = (price.wal_bytes_before, price.wal_bytes_after);
    let lost_hot = price.hot_before.zip(price.hot_after).is_some_and(|(old, new)| old - new >= LOST_HOT.0);
    let lead = if lost_hot { "its updates are no longer HOT, and " } else { "" };
    (is_past(old, new, MORE_WAL) || lost_hot && new >= LOST_HOT.1 * old)
        .then(|| format!("{lead}it writes {} the WAL", units::times(new / old)))
}

/// Sets a statement's times and status.
pub(super) fn weigh(row: &mut CheckedStatement, timed: &[Timed], is_write: bool) -> Remainder {
    let (usual, others): (Vec<Timed>, Vec<Timed>) = timed.iter().partition(|(case, _)| case.weight > 0.0);
    let weight: f64 = usual.iter().map(|(case, _)| case.weight).sum();
    let mean = |ms: fn(&Measurement) -> f64| {
        usual.iter().map(|(case, it)| case.weight * ms(it)).sum::<f64>() / weight
    };
    let (before, after) = (mean(|it| it.before_ms), mean(|it| it.after_ms));
    let any = |holds: fn(&Measurement) -> bool| usual.iter().any(|(_, it)| holds(it));
    let (gain, is_slower) = (Gain::between(before, after), any(|it| it.gain == Gain::Slower));
    if !usual.is_empty() {
        (row.before_ms, row.after_ms, row.cut_off) = (Some(before), Some(after), any(|it| it.upper_bound));
    }
    let is_much = gain == Gain::Slower
        && (row.cut_off || after >= MUCH_SLOWER * before || !is_write && is_past(before, after, SLOWER));
    let is_harmed = |(_, it): &&Timed| {
        it.gain == Gain::Slower
            && (it.upper_bound || is_past(it.before_ms, it.after_ms, (SOME_CALLS.0, SOME_CALLS.1)))
    };
    // Values that reproduce the record are the application's. Without a record, others may as well be.
    let may_be_sent = |(case, _): &&Timed| match case.weight > 0.0 {
        true => case.weight >= SOME_CALLS.2 * weight,
        false => !case.is_generic() && row.fidelity.is_none_or(|it| it.far_off),
    };
    let with = |(case, it): &Timed| {
        let values = if case.is_generic() {
            "under the generic plan".to_owned()
        } else {
            format!("with {} values", case.set.origin)
        };
        format!("{values} it goes from {} to {}", units::time(it.before_ms), units::time(it.after_ms))
    };
    let harmed = timed.iter().filter(is_harmed).find(may_be_sent).map(with);
    let takes_longer = after > before && any(|it| it.interval.is_some_and(|it| it.high < 1.0));
    let (pages, wal) = (
        more_pages(row).filter(|_| takes_longer),
        row.write.filter(|_| gain != Gain::Faster).and_then(more_wal),
    );
    let is_harm = is_much && is_slower || pages.is_some() || harmed.is_some();
    let remainder = match (is_harm, is_much) {
        (false, true) => Remainder::Doubt,
        (false, false) if wal.is_some() => Remainder::Price,
        _ => Remainder::Nothing,
    };
    row.status = match gain {
        _ if is_harm || wal.is_some() => CheckStatus::Slower,
        Gain::Slower if is_slower => {
            row.tolerated = true;
            CheckStatus::Slower
        }
        Gain::Faster if any(|it| it.gain == Gain::Faster) => CheckStatus::Improved,
        _ => CheckStatus::Unchanged,
    };
    if row.status != CheckStatus::Slower || row.tolerated {
        let doubt = |timed: &Timed| format!("The workload shows no such calls, but {}.", with(timed));
        row.notes.extend(others.iter().filter(is_harmed).map(doubt));
    }
    row.reason = wal.or(pages).or(harmed.filter(|_| !is_much));
    remainder
}

#[cfg(test)]
mod tests {
    use afs_core::{Call, Fidelity, Interval, Statement};

    use super::*;

    /// Each call's weight and its two times; then the status, and whether it is a regression.
    fn weighed(calls: &[(f64, f64, f64)], is_write: bool, has_record: bool) -> (CheckStatus, bool) {
        let call = |&(weight, before, after): &(f64, f64, f64)| {
            let mut it = Measurement::default();
            (it.before_ms, it.after_ms, it.gain) = (before, after, Gain::between(before, after));
            it.interval = Some(Interval { low: before / after, high: before / after });
            (Case { weight, ..Case::new(Call::new(Statement::default(), Default::default()), "rare") }, it)
        };
        let (calls, mut row) = (Vec::from_iter(calls.iter().map(call)), CheckedStatement::default());
        row.fidelity = has_record.then(Fidelity::default);
        weigh(&mut row, &Vec::from_iter(calls.iter().map(|(case, it)| (case, it))), is_write);
        (row.status, row.is_regression())
    }

    #[test]
    fn a_small_loss_is_called_slower_and_is_no_regression() {
        assert_eq!(weighed(&[(1.0, 100.0, 115.0)], false, true), (CheckStatus::Slower, false));
        assert_eq!(weighed(&[(1.0, 100.0, 140.0)], false, true), (CheckStatus::Slower, true));
        assert_eq!(weighed(&[(1.0, 100.0, 140.0)], true, true), (CheckStatus::Slower, false));
        assert_eq!(weighed(&[(1.0, 0.1, 0.25)], false, true), (CheckStatus::Unchanged, false));
    }

    #[test]
    fn a_gain_for_most_calls_does_not_excuse_a_loss_for_some() {
        assert_eq!(weighed(&[(0.9, 50.0, 1.0), (0.1, 1.0, 40.0)], false, true), (CheckStatus::Slower, true));
    }

    #[test]
    fn values_that_were_never_seen_count_only_without_a_record() {
        let calls = [(1.0, 5.0, 1.0), (0.0, 1.0, 90.0)];
        assert_eq!(weighed(&calls, false, true), (CheckStatus::Improved, false));
        assert_eq!(weighed(&calls, false, false), (CheckStatus::Slower, true));
    }
}
