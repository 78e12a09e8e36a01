//! Plots as inline SVG. Places are percentages, so a plot fits any width while its marks and words keep their size.

use afs_core::units;

use super::scale::Scale;
use super::{each, escape};
use crate::page::{Axis, CurvePoint, Ink, Mark, Plot};

/// Points of a curve that are closer than this, in percent both ways, share one label.
const CROWDED: f64 = 7.0;

pub(super) fn rows(plot: &Plot) -> String {
    let values = plot.rows.iter().flat_map(|row| &row.marks).flat_map(|(mark, _)| match *mark {
        Mark::Sample(at) | Mark::Median(at) | Mark::Point(at) => [at, at],
        Mark::Line(from, to) | Mark::Bar(from, to) => [from, to],
    });
    let (scale, label, origin): (_, fn(f64) -> String, _) = match plot.axis {
        Axis::Time => (Scale::logarithmic(values), units::time, None),
        Axis::Speedup => (Scale::logarithmic(values.chain([1.0])), units::times, Some(1.0)),
        Axis::Score => (Scale::linear([0.0, 100.0].into_iter()), |score| score.to_string(), None),
        Axis::Amount => (Scale::linear(values.chain([0.0])), |_| String::new(), Some(0.0)),
    };
    let ticks = if plot.axis == Axis::Amount { Vec::new() } else { scale.ticks() };
    let upright = |at: f64, class: &str| line(class, (scale.percent(at), 0.0), (scale.percent(at), 100.0));
    let grid =
        each(&ticks, |tick| upright(*tick, "afs-grid")) + &each(origin, |at| upright(at, "afs-origin"));
    let rows = each(&plot.rows, |row| {
        let marks = each(row.marks.iter().enumerate(), |(n, (shape, ink))| mark(shape, *ink, n, &scale));
        format!(
            "<div class=\"afs-row\"><div class=\"afs-label\">{}<small>{}</small></div>\
             <div class=\"afs-marks\"><svg aria-hidden=\"true\">{grid}{marks}</svg></div><b>{}</b></div>\n",
            escape(&row.label),
            escape(&row.note),
            escape(&row.value),
        )
    });
    let labels = each(ticks, |tick| {
        format!("<text x=\"{:.1}%\" y=\"16\">{}</text>", scale.percent(tick), round(&label(tick)))
    });
    let axis = if labels.is_empty() {
        labels
    } else {
        format!("<svg class=\"afs-axis\" aria-hidden=\"true\">{labels}</svg>")
    };
    let legend = each(&plot.legend, |(ink, name)| {
        format!("<span><i class=\"{}\"></i>{}</span>", class(*ink), escape(name))
    });
    let kind = if matches!(plot.axis, Axis::Time | Axis::Speedup) { ", on a logarithmic scale" } else { "" };
    format!(
        "<figure class=\"afs-plot\"><figcaption><span>{}{kind}</span>{legend}</figcaption>\n{rows}{axis}</figure>",
        plot.header[1]
    )
}

fn mark(mark: &Mark, ink: Ink, n: usize, scale: &Scale) -> String {
    let (class, x) = (class(ink), |value| scale.percent(value));
    match *mark {
        Mark::Sample(at) => {
            // Spread in height, so that equal samples can be told apart.
            let y = 28 + n * 17 % 45;
            format!("<circle class=\"{class} afs-sample\" cx=\"{:.2}%\" cy=\"{y}%\" r=\"3\"/>", x(at))
        }
        Mark::Median(at) => line(&class, (x(at), 14.0), (x(at), 86.0)),
        Mark::Point(at) => format!("<circle class=\"{class}\" cx=\"{:.2}%\" cy=\"50%\" r=\"4.5\"/>", x(at)),
        Mark::Line(from, to) => line(&class, (x(from), 50.0), (x(to), 50.0)),
        Mark::Bar(from, to) => format!(
            "<rect class=\"{class}\" x=\"{:.2}%\" width=\"{:.2}%\" y=\"50%\" height=\"14\" transform=\"translate(0 -7)\"/>",
            x(from.min(to)),
            (x(to) - x(from)).abs()
        ),
    }
}

/// Steps, since a part of an index gains nothing.
pub(super) fn curve(points: &[CurvePoint]) -> String {
    let largest = points.iter().map(|point| point.bytes).fold(0.0, f64::max);
    let larger = [(1024.0 * units::MB, "GB"), (units::MB, "MB")];
    let (unit, unit_name) = larger.into_iter().find(|(unit, _)| largest >= *unit).unwrap_or((1024.0, "kB"));
    let across = Scale::linear([0.0, 1.06 * largest / unit].into_iter());
    let up = Scale::logarithmic(points.iter().map(|point| point.speedup).chain([1.0]));
    let place = |bytes: f64, speedup| (across.percent(bytes / unit), 100.0 - up.percent(speedup));

    let mut svg = each(up.ticks(), |tick| {
        let (y, label) = (place(0.0, tick).1, round(&units::times(tick)));
        line("afs-grid", (0.0, y), (100.0, y))
            + &format!("<text class=\"afs-left\" x=\"-8\" y=\"{y:.1}%\" dy=\"4\">{label}</text>")
    });
    svg += &each(across.ticks(), |tick| {
        let label = if tick == 0.0 { "0".to_owned() } else { round(&format!("{tick:.2} {unit_name}")) };
        format!("<text x=\"{:.1}%\" y=\"100%\" dy=\"18\">{label}</text>", across.percent(tick))
    });
    let (mut last, mut labelled) = (place(0.0, 1.0), (f64::MIN, f64::MIN));
    for point in points {
        let (x, y) = place(point.bytes, point.speedup);
        svg += &(line("afs-good", last, (x, last.1)) + &line("afs-good", (x, last.1), (x, y)));
        let (name, size, gain) =
            (escape(&point.label), units::size(point.bytes), units::times(point.speedup));
        svg += &format!(
            "<circle class=\"afs-good\" cx=\"{x:.2}%\" cy=\"{y:.2}%\" r=\"4.5\"><title>{name}: {gain} for {size}</title></circle>"
        );
        if (x - labelled.0).abs().max((y - labelled.1).abs()) > CROWDED {
            svg += &format!("<text x=\"{x:.2}%\" y=\"{y:.2}%\" dy=\"-10\">{name}</text>");
            labelled = (x, y);
        }
        last = (x, y);
    }
    let caption = "Estimated speedup against storage, as each change is added";
    format!(
        "<figure class=\"afs-curve\"><figcaption>{caption}</figcaption><div><svg role=\"img\" aria-label=\"{caption}\">{svg}</svg></div></figure>"
    )
}

fn line(class: &str, from: (f64, f64), to: (f64, f64)) -> String {
    format!(
        "<line class=\"{class}\" x1=\"{:.2}%\" y1=\"{:.2}%\" x2=\"{:.2}%\" y2=\"{:.2}%\"/>",
        from.0, from.1, to.0, to.1
    )
}

fn class(ink: Ink) -> String {
    match ink {
        Ink::Plain => "afs-neutral".to_owned(),
        Ink::Good => "afs-good".to_owned(),
        Ink::Bad => "afs-bad".to_owned(),
        Ink::Part(n) => format!("afs-part{n}"),
    }
}

/// `1.50 ms` as `1.5 ms`.
fn round(figure: &str) -> String {
    let (number, unit) = figure.split_at(figure.find([' ', 'x']).unwrap_or(figure.len()));
    number.parse::<f64>().map_or_else(|_| figure.to_owned(), |number| format!("{number}{unit}"))
}
