//! What the server spends on keeping a change true.

use afs_core::units::MB;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::advisor::Advisor;
use crate::change::{Change, ChangeType};

const DAY_MS: f64 = 24.0 * 3_600_000.0;

/// A change's estimated upkeep by the server.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct ComputeCost {
    /// The upkeep against one core's day.
    pub cpu_overhead_percentage: f64,
    /// The memory that it holds.
    pub memory_overhead_mb: f64,
    /// The recurring work, such as `UPDATE_PROPAGATION`.
    pub maintenance_operations: Vec<String>,
    /// The upkeep. The statements that cause it are charged for it in the performance impact too.
    pub estimated_cpu_ms_per_day: f64,
    /// What these figures rest on.
    pub assumptions: Vec<String>,
}

pub(super) fn estimate(advisor: &Advisor<'_>, change: &Change, upkeep_ms: f64) -> ComputeCost {
    use ChangeType::*;
    let (oracle, owner) = (advisor.tables.is_oracle(), change.owner(&advisor.tables));
    let operation = match change.kind {
        DenormalizeColumns => Some("UPDATE_PROPAGATION"),
        MaterializedView => Some(if oracle { "REFRESH_FAST" } else { "REFRESH_COMPLETE" }),
        Normalize => Some("TRIGGER_SYNC"),
        PromoteFields => Some("GENERATED_COLUMNS"),
        _ => None,
    };
    let cached_row = if change.kind == CacheDimension { owner.row_bytes } else { 0.0 };
    let basis = match operation {
        Some(_) => {
            "Upkeep is all processor time, on one core; a write touches one row unless avg_rows says more."
        }
        None => "Nothing is refreshed or kept in step once the change is complete.",
    };
    ComputeCost {
        cpu_overhead_percentage: 100.0 * upkeep_ms / DAY_MS,
        memory_overhead_mb: cached_row * owner.rows / MB,
        maintenance_operations: operation.into_iter().map(String::from).collect(),
        estimated_cpu_ms_per_day: upkeep_ms,
        assumptions: vec![basis.to_owned()],
    }
}
