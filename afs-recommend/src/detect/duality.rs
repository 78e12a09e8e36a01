//! Tables that serve both transactions and analysis.

use serde_json::json;

use super::{DetectedPattern, Level, PatternType, metrics};
use crate::advisor::Advisor;
use crate::cost::object_read_saving;
use crate::number::{share, tidy, total};
use crate::schema::TableId;

/// The mix alone decides. Whether a view is worth having is for the constraints to judge.
pub(super) fn detect(advisor: &Advisor<'_>, table: TableId) -> Option<DetectedPattern> {
    let thresholds = &advisor.options.thresholds;
    let (oltp, analytics) = advisor.access_mix(table);
    let [oltp_percentage, analytics_percentage] =
        [oltp, analytics].map(|part| tidy(100.0 * share(part, oltp + analytics)));
    let smaller = oltp_percentage.min(analytics_percentage);
    if smaller <= thresholds.duality_min_percentage {
        return None;
    }

    let uses = advisor.statements.on(table);
    let benefit =
        total(uses.map(|(read, used)| read.per_day * read.ms() * object_read_saving(advisor, read, used)));
    let (label, score) = (&advisor.tables.list[table].label, tidy(smaller / 100.0));
    Some(DetectedPattern {
        pattern_id: format!("DUALITY_OPPORTUNITY_{label}"),
        pattern_type: PatternType::DualityOpportunity,
        severity: Level::high_if(score > thresholds.duality_high_score),
        confidence: score,
        affected_objects: vec![label.clone()],
        description: format!(
            "{label} serves transactions ({oltp_percentage:.0}%) and analysis ({analytics_percentage:.0}%)"
        ),
        // The view stores nothing, so nothing is refreshed and analysis reads the same table as before.
        metrics: metrics(json!({
            "oltp_query_percentage": oltp_percentage,
            "analytics_query_percentage": analytics_percentage,
            "oltp_executions_per_day": oltp,
            "analytics_executions_per_day": analytics,
            "oltp_benefit_ms_per_day": benefit,
            "analytics_benefit_ms_per_day": 0.0,
            "refresh_overhead_ms_per_day": 0.0,
            "net_benefit_ms_per_day": benefit,
        })),
        recommendation_hint: format!("Give {label} a document view, and leave the table to analysis"),
    })
}
