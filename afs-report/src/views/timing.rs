//! Measurements as plots.

use afs_core::{Gain, Measurement, ParameterSet, quote_literal, units};

use super::{count, joined};
use crate::mask::Mask;
use crate::optimization::speedup;
use crate::page::{Axis, Block, Ink, Mark, Plot, PlotRow};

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
    Some(format!("{} to {}", units::times(interval.low), units::times(interval.high)))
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

pub(super) fn speedups(of: &'static str, legend: Vec<(Ink, String)>, rows: Vec<PlotRow>) -> Block {
    Block::Plot(Plot {
        header: [of, "Measured speedup with its 99% interval"],
        axis: Axis::Speedup,
        legend,
        rows,
    })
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
    speedups("Parameters", Vec::new(), sets.map(row).collect())
}

/// Where a set of values comes from. Only those that the user gave are shown.
pub(super) fn parameters(set: &ParameterSet, mask: &Mask) -> String {
    let guessed = if set.guessed.is_empty() { "" } else { ", in part guessed" };
    match set.origin.as_str() {
        "given" if set.values.is_empty() => "as written".to_owned(),
        "given" => values(&set.values, mask),
        "logged" => "values from the log".to_owned(),
        "generic" => "under the generic plan".to_owned(),
        drawn => format!("values of a {drawn} row{guessed}"),
    }
}

pub(super) fn values(values: &[Option<String>], mask: &Mask) -> String {
    let value = |(number, value): (usize, &Option<String>)| {
        format!("${number} = {}", value.as_deref().map_or_else(|| "NULL".to_owned(), quote_literal))
    };
    mask.sql(&(1..).zip(values).map(value).collect::<Vec<_>>().join(", "))
}
