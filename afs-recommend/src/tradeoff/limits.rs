//! The six thresholds: five that reject a change, and one that warns.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{PrioritizedRecommendation, Tradeoff};
use crate::change::ChangeType;
use crate::number::{duration, share, tidy};
use crate::options::Constraints;

/// The default limit, in percent of the table.
const STORAGE: f64 = 20.0;
/// An index on a narrow table is a large part of it, and is as quickly dropped as made.
const INDEX_STORAGE: f64 = 100.0;

/// A constraint that a change does not keep.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct BrokenLimit {
    /// The name of the field in [`Constraints`].
    pub constraint: String,
    /// Its value.
    pub limit: f64,
    /// The change's estimate.
    pub value: f64,
    /// The same in words.
    pub reason: String,
}

pub(super) fn check(change: &mut PrioritizedRecommendation, limits: &Constraints) {
    let cost = &change.cost_analysis;
    let impact = &cost.performance_impact;
    let mut broken = Vec::new();

    let (value, limit) = (impact.net_time_ms_per_day, limits.min_net_benefit_ms_per_day);
    if value < limit {
        let reason =
            format!("net benefit of {} a day is under the limit of {}", duration(value), duration(limit));
        broken.push(BrokenLimit {
            constraint: "min_net_benefit_ms_per_day".to_owned(),
            limit,
            value,
            reason,
        });
    }
    // By time, not by count: one slightly slower insert must not outvote one much faster read.
    let degradation = 100.0
        * share(impact.time_cost_ms_per_day, impact.time_cost_ms_per_day + impact.time_saved_ms_per_day);
    let is_index = cost.change.change_type == ChangeType::CreateIndex;
    let ceilings = [
        (
            "max_storage_overhead_percentage",
            "storage overhead",
            "%",
            cost.storage_cost.percentage_increase,
            limits.max_storage_overhead_percentage.unwrap_or(if is_index { INDEX_STORAGE } else { STORAGE }),
        ),
        (
            "max_compute_overhead_percentage",
            "compute overhead",
            "%",
            cost.compute_cost.cpu_overhead_percentage,
            limits.max_compute_overhead_percentage,
        ),
        (
            "max_maintenance_complexity",
            "complexity",
            "",
            cost.maintenance_burden.complexity_score.into(),
            limits.max_maintenance_complexity.into(),
        ),
        (
            "acceptable_query_degradation_percentage",
            "query degradation",
            "%",
            degradation,
            limits.acceptable_query_degradation_percentage,
        ),
    ];
    for (constraint, what, unit, value, limit) in ceilings {
        if tidy(value) > limit {
            let reason = format!(
                "{what} of {}{unit} is over the limit of {limit}{unit}",
                tidy(value * 10.0).ceil() / 10.0
            );
            broken.push(BrokenLimit { constraint: constraint.to_owned(), limit, value, reason });
        }
    }

    if let Some(days) = cost.break_even_days.filter(|days| *days > limits.long_break_even_days) {
        change.tradeoffs.push(Tradeoff::new(
            "Late break-even",
            format!("The time saved repays the build only after {days} days."),
            "Build it in a quiet period, and only if this workload will last.",
        ));
    }
    change.cost_analysis.obstacle.clone().iter().for_each(|obstacle| change.reject(obstacle));
    broken.iter().for_each(|limit| change.reject(&limit.reason));
    change.broken_limits = broken;
}
