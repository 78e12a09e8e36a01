//! Measurements, in words and as plots.

use afs_core::{Gain, Measurement, ParameterSet, quote_literal, units};

use super::{count, joined};
use crate::layout::shortened;
use crate::mask::Mask;
use crate::page::{Axis, Block, Ink, Mark, Plot, PlotRow};

/// Times that differ by this factor are not called the same.
pub(super) const NOTICEABLE: f64 = 1.0 + Gain::MIN_PERCENT / 100.0;
/// The most characters shown of a value that was drawn from a table or a log.
const DRAWN_VALUE_CHARS: usize = 56;
/// A statement with more values has a long list among them.
const DRAWN_VALUES: usize = 16;

/// What the time before over the time after amounts to. `is_clear` says whether the samples showed a difference,
/// and `cut_off` that the time before was at least that long.
pub(super) fn comparison(speedup: f64, is_clear: bool, cut_off: bool) -> String {
    let factor = speedup.max(1.0 / speedup);
    let bound = |words| if cut_off { words } else { "" };
    match is_clear {
        false if factor < NOTICEABLE && !cut_off => "same".to_owned(),
        false => format!("unclear ({}{})", bound("over "), units::times(speedup)),
        true if speedup < 1.0 => format!("{}{} slower", bound("at most "), units::times(factor)),
        true => format!("{}{} faster", bound("over "), units::times(factor)),
    }
}

pub(super) fn speedup(measured: &Measurement) -> String {
    match (measured.lower_bound, measured.upper_bound) {
        (true, true) => "unknown".to_owned(),
        (true, false) => format!("over {}", units::times(measured.speedup)),
        (false, true) => format!("under {}", units::times(measured.speedup)),
        (false, false) => units::times(measured.speedup),
    }
}

/// Every sample on both sides, with the medians.
pub(super) fn samples(measured: &Measurement) -> Block {
    let side = |label: &str, samples: &[f64], median: f64, cut_off: bool, ink| PlotRow {
        label: label.to_owned(),
        note: if cut_off {
            "cut off at the time limit".to_owned()
        } else {
            format!("median of {}", count(samples.len() as f64, "run"))
        },
        value: time(median, cut_off),
        marks: samples
            .iter()
            .map(|ms| (Mark::Sample(*ms), ink))
            .chain([(Mark::Median(median), ink)])
            .collect(),
    };
    let rows = vec![
        side("Before", &measured.before_samples_ms, measured.before_ms, measured.lower_bound, Ink::Plain),
        side("After", &measured.after_samples_ms, measured.after_ms, measured.upper_bound, ink(measured)),
    ];
    Block::Plot(Plot { header: ["", "Measured time"], axis: Axis::Time, legend: Vec::new(), rows })
}

pub(super) fn time(ms: f64, cut_off: bool) -> String {
    format!("{}{}", if cut_off { "over " } else { "" }, units::time(ms))
}

pub(super) fn interval(measured: &Measurement) -> Option<String> {
    let interval = measured.interval.filter(|_| !measured.lower_bound && !measured.upper_bound)?;
    let confidence = if measured.confirmed { 99 } else { 95 };
    Some(format!("{confidence}% interval {} to {}", units::times(interval.low), units::times(interval.high)))
}

pub(super) fn ink(measured: &Measurement) -> Ink {
    match measured.gain {
        Gain::Faster => Ink::Good,
        Gain::Slower => Ink::Bad,
        _ => Ink::Plain,
    }
}

pub(super) fn speedup_row(label: String, note: String, measured: &Measurement, ink: Ink) -> PlotRow {
    let known = interval(measured);
    let span = measured.interval.filter(|_| known.is_some()).map(|it| (Mark::Line(it.low, it.high), ink));
    let marks = span.into_iter().chain([(Mark::Point(measured.speedup), ink)]).collect();
    PlotRow { label, note: joined([note, known.unwrap_or_default()]), value: speedup(measured), marks }
}

pub(super) fn speedups(of: &'static str, rows: Vec<PlotRow>) -> Block {
    Block::Plot(Plot { header: [of, "Measured speedup"], axis: Axis::Speedup, legend: Vec::new(), rows })
}

/// A time before and a time after.
pub(super) fn change_marks(before_ms: f64, after_ms: f64, ink: Ink) -> Vec<(Mark, Ink)> {
    vec![
        (Mark::Line(before_ms, after_ms), ink),
        (Mark::Point(before_ms), Ink::Plain),
        (Mark::Point(after_ms), ink),
    ]
}

/// The gain with each set of values.
pub(super) fn parameter_sets<'a>(
    sets: impl Iterator<Item = (&'a ParameterSet, &'a Measurement)>,
    mask: &Mask,
) -> Block {
    let row = |(set, measured): (&ParameterSet, &Measurement)| {
        let times = format!(
            "{} → {}",
            time(measured.before_ms, measured.lower_bound),
            time(measured.after_ms, measured.upper_bound)
        );
        speedup_row(parameters(set, mask), times, measured, ink(measured))
    };
    speedups("Parameters", sets.map(row).collect())
}

/// Whether AFS picked these values itself, so that the application may never send them.
pub(super) fn is_drawn(set: &ParameterSet) -> bool {
    !matches!(set.origin.as_str(), "given" | "logged" | "observed" | "generic")
}

/// Where a set of values comes from. A report shows only those that the user gave.
pub(super) fn parameters(set: &ParameterSet, mask: &Mask) -> String {
    let guessed = if set.guessed.is_empty() { "" } else { ", in part guessed" };
    match set.origin.as_str() {
        "given" if set.values.is_empty() => "as written".to_owned(),
        "given" => values(&set.values, mask),
        "generic" => "under the generic plan".to_owned(),
        origin if mask.hides_nothing() && !set.values.is_empty() => match is_drawn(set) {
            true => format!("drawn ({origin}) {}", drawn_values(set)),
            false => format!("{origin} {}", drawn_values(set)),
        },
        "logged" => "values from the log".to_owned(),
        "observed" => "values that a session was seen to run".to_owned(),
        origin => format!("drawn values ({origin}{guessed})"),
    }
}

fn drawn_values(set: &ParameterSet) -> String {
    let value = |(number, value): (usize, &Option<String>)| {
        let literal = value.as_ref().map(|text| quote_literal(&shortened(text, DRAWN_VALUE_CHARS)));
        let guessed = if set.guessed.contains(&number) { " (a guess)" } else { "" };
        format!("${number} = {}{guessed}", literal.as_deref().unwrap_or("NULL"))
    };
    let more = set.values.len().saturating_sub(DRAWN_VALUES);
    let shown = Vec::from_iter((1..).zip(&set.values).take(DRAWN_VALUES).map(value)).join(", ");
    if more > 0 { format!("{shown} and {more} more") } else { shown }
}

pub(super) fn values(values: &[Option<String>], mask: &Mask) -> String {
    let value = |(number, value): (usize, &Option<String>)| {
        format!("${number} = {}", value.as_deref().map_or_else(|| "NULL".to_owned(), quote_literal))
    };
    mask.sql(&(1..).zip(values).map(value).collect::<Vec<_>>().join(", "))
}

#[cfg(test)]
mod tests {
    use super::comparison;

    #[test]
    fn words_agree_with_numbers() {
        assert_eq!(comparison(0.95, false, false), "same");
        assert_eq!(comparison(183.0 / 240.0, false, false), "unclear (0.76x)");
        assert_eq!(comparison(1.0, false, true), "unclear (over 1.00x)");
        assert_eq!(comparison(0.9, true, false), "1.11x slower");
        assert_eq!(comparison(3.0, true, true), "over 3.00x faster");
    }
}
