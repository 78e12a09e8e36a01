//! Recommendations as they were tried on a fork.

use afs_core::units;
use afs_recommend::{Figure, MeasuredChange, RecommendationResult};

use crate::layout::{indent, table};

pub(crate) const FIGURE_HEADER: [&str; 4] = ["", "estimated", "measured", "error"];

/// Each measured figure beside its estimate.
pub fn measured_recommendations(result: &RecommendationResult) -> String {
    let mut parts = Vec::new();
    for recommendation in result.recommendations.iter().chain(&result.rejected) {
        let Some(measured) = &recommendation.measured else { continue };
        let mut lines = vec![table(&FIGURE_HEADER, figure_rows(measured))];
        let skipped = |query: &afs_recommend::MeasuredQuery| {
            Some(format!("{} was not measured: {}", query.query_id, query.skipped.as_ref()?))
        };
        lines.extend(measured.queries.iter().filter_map(skipped).chain(measured.error.clone()));
        parts.push(format!("On a fork: {}\n{}", recommendation.title, indent(&lines.join("\n"))));
    }
    parts.join("\n\n")
}

pub(crate) fn figure_rows(measured: &MeasuredChange) -> Vec<Vec<String>> {
    let row = |name: String, figure: Option<Figure>, show: fn(f64) -> String| {
        let figure = figure?;
        let error = figure.error_percentage.map(|error| format!("{error:+.0}%"));
        Some(vec![name, show(figure.estimated), show(figure.measured), error.unwrap_or_default()])
    };
    let totals = [
        row("storage".to_owned(), measured.storage_mb, |mb| units::size(mb * units::MB)),
        row("build time".to_owned(), measured.build_time_ms, units::time),
        row("time saved a day".to_owned(), measured.net_time_ms_per_day, units::time),
    ];
    let queries = measured.queries.iter().map(|query| {
        row(
            format!("{}, from {}", query.query_id, units::time(query.before_ms?)),
            query.after_ms,
            units::time,
        )
    });
    totals.into_iter().chain(queries).flatten().collect()
}
