//! The second stage: what a change saves and costs. Every figure is an estimate, and lists its assumptions.

mod compute;
mod experience;
mod fractions;
mod maintenance;
mod pages;
mod performance;
mod planned;
mod storage;

use std::collections::BTreeMap;

pub use compute::ComputeCost;
pub use experience::Experience;
pub(crate) use fractions::object_read_saving;
pub use maintenance::{MaintenanceBurden, RollbackComplexity};
pub use performance::{ImpactType, PerformanceImpact, QueryImpact};
pub use planned::REFRESHES_A_DAY;
pub(crate) use planned::best_rewrite;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use storage::StorageCost;

use crate::advisor::Advisor;
use crate::change::{Change, ChangeType, ProposedChange};
use crate::proposal;
use crate::report::Skipped;

const BUILD_MS_PER_ROW: f64 = 0.01;
/// PostgreSQL's times, for an index and for writing a table anew.
const SORT_MS_PER_ROW: f64 = 0.00035;
const REWRITE_MS_PER_ROW: f64 = 0.0025;
/// 50 MB a second.
const BUILD_BYTES_PER_MS: f64 = 50.0 * afs_core::units::MB / 1000.0;

/// What the second stage returns.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Costs {
    /// The version of this shape.
    pub format_version: u32,
    /// The analyses by `change_id`.
    pub cost_analyses: BTreeMap<String, CostAnalysis>,
    /// The patterns that do not fit the input.
    pub skipped: Vec<Skipped>,
    /// What was assumed of the input.
    #[serde(default)]
    pub notes: Vec<String>,
}

/// The four calculators' estimates for one change.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct CostAnalysis {
    /// The change's id.
    pub change_id: String,
    /// The change.
    pub change: ProposedChange,
    /// Its effect on the statements' times.
    pub performance_impact: PerformanceImpact,
    /// Its size.
    pub storage_cost: StorageCost,
    /// Its upkeep by the server.
    pub compute_cost: ComputeCost,
    /// Its upkeep by people.
    pub maintenance_burden: MaintenanceBurden,
    /// The time saved against storage and complexity, from 0 to 100.
    pub net_benefit_score: f64,
    /// How long its SQL runs.
    #[serde(default)]
    pub build_time_ms: f64,
    /// The days until the time saved repays the build. Absent when it never does.
    pub break_even_days: Option<u64>,
    /// What the build time rests on. Each calculator lists its own besides.
    #[serde(default)]
    pub assumptions: Vec<String>,
    /// Why it cannot be made, or did not help when it was measured before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<String>,
}

impl CostAnalysis {
    /// The assumptions of all its estimates.
    pub fn all_assumptions(&self) -> impl Iterator<Item = &String> {
        let (performance, storage) = (&self.performance_impact.assumptions, &self.storage_cost.assumptions);
        let (compute, maintenance) = (&self.compute_cost.assumptions, &self.maintenance_burden.assumptions);
        [performance, storage, compute, maintenance, &self.assumptions].into_iter().flatten()
    }
}

pub(crate) fn analyse(advisor: &Advisor<'_>, change: &Change, proposed: ProposedChange) -> CostAnalysis {
    let made = (!advisor.tables.is_oracle()).then(|| proposal::propose(advisor, change));
    let rewritten = made.iter().flatten().next().map(|made| &made.rewritten);
    let (performance_impact, upkeep_ms) = performance::estimate(advisor, change, &proposed, rewritten);
    let storage_cost = storage::estimate(advisor, change, &proposed);
    let earlier = advisor.options.experience.iter().find(|it| it.change_id == proposed.change_id);
    let refuted =
        earlier.filter(|it| it.refuted).map(|_| "it did not help when it was last measured".to_owned());
    let obstacle = made
        .iter()
        .find_map(|it| it.as_ref().err())
        .map(|why| format!("it cannot be made: {why}"))
        .or(refuted);
    if let Some(Ok(made)) = made
        && let Ok(mut drafted) = advisor.drafted.lock()
    {
        drafted.insert(proposed.change_id.clone(), (change.clone(), made));
    }
    let maintenance_burden = maintenance::score(change.kind, advisor.tables.is_oracle());
    let net_ms = performance_impact.net_time_ms_per_day;
    let build_time_ms = build_time_ms(advisor, change);
    let build = if build_time_ms > 0.0 {
        "The build passes over the table once, at a fixed rate for its rows and bytes."
    } else {
        "The build changes only the catalog."
    };
    CostAnalysis {
        change_id: proposed.change_id.clone(),
        change: proposed,
        net_benefit_score: net_benefit_score(
            net_ms,
            storage_cost.percentage_increase,
            maintenance_burden.complexity_score,
        ),
        compute_cost: compute::estimate(advisor, change, upkeep_ms),
        performance_impact,
        storage_cost,
        maintenance_burden,
        build_time_ms,
        break_even_days: (net_ms > 0.0).then(|| (build_time_ms / net_ms).ceil() as u64),
        assumptions: vec![build.to_owned()],
        obstacle,
    }
}

/// Each tenfold in time saved earns 20 points, so that a small system's gains and a large one's both register.
fn net_benefit_score(net_ms_per_day: f64, storage_percentage: f64, complexity: u32) -> f64 {
    let gain = 20.0 * (net_ms_per_day.max(0.0) / 1000.0 + 1.0).log10();
    (gain - storage_percentage.max(0.0) / 2.0 - f64::from(complexity)).clamp(0.0, 100.0)
}

fn build_time_ms(advisor: &Advisor<'_>, change: &Change) -> f64 {
    use ChangeType::*;
    let oracle = advisor.tables.is_oracle();
    let table = &advisor.tables.list[change.table];
    match change.kind {
        DualityView | PartialDualityView | ReadOnlyDualityView | SplitDocument | CacheDimension
        | RewriteQuery => 0.0,
        _ if oracle => table.rows * (BUILD_MS_PER_ROW + table.row_bytes / BUILD_BYTES_PER_MS),
        CompressLob => 0.0,
        MaterializedView => planned::refresh_ms(advisor, change),
        CreateIndex => table.rows * SORT_MS_PER_ROW,
        _ => table.rows * (REWRITE_MS_PER_ROW + table.row_bytes / BUILD_BYTES_PER_MS),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_score_is_logarithmic_less_storage_and_complexity() {
        assert!((net_benefit_score(999_000.0, 10.0, 6) - 49.0).abs() < 1e-9);
        assert_eq!(net_benefit_score(-5_000.0, 0.0, 2), 0.0);
        assert_eq!(net_benefit_score(1e15, 0.0, 2), 100.0);
        assert_eq!(net_benefit_score(999_000.0, -50.0, 0), net_benefit_score(999_000.0, 0.0, 0));
    }
}
