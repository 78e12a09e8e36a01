//! What a change asks of the people who run the database.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::change::ChangeType;
use crate::detect::Level;

/// A change's estimated upkeep by people.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct MaintenanceBurden {
    /// From 1 to 10.
    pub complexity_score: u32,
    /// Whether statements must be rewritten to gain from it.
    pub app_changes_required: bool,
    /// Hours of work to bring it in.
    pub dba_effort_hours: f64,
    /// How hard it is to take back.
    pub rollback_complexity: RollbackComplexity,
    /// How likely it is to cause an incident.
    pub operational_risk: Level,
    /// What these figures rest on.
    #[serde(default)]
    pub assumptions: Vec<String>,
}

/// How hard a change is to take back.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum RollbackComplexity {
    /// Drop what was made.
    Simple,
    /// Change the application back as well.
    Moderate,
    /// Move data back as well.
    Complex,
}

pub(super) fn score(kind: ChangeType, oracle: bool) -> MaintenanceBurden {
    use ChangeType::*;
    use Level::{High, Low, Medium};
    use RollbackComplexity::{Complex, Moderate, Simple};
    let (complexity_score, app_changes_required, dba_effort_hours, rollback_complexity, operational_risk) =
        match kind {
            CreateIndex => (2, false, 0.5, Simple, Low),
            RewriteQuery => (2, true, 1.0, Simple, Low),
            CompressLob => (3, false, 1.0, Simple, if oracle { Medium } else { Low }),
            CacheDimension => (3, false, 1.0, Simple, Low),
            // Only an application that asks the view for documents gains from it.
            ReadOnlyDualityView => (3, true, 1.0, Simple, Low),
            DualityView | PartialDualityView => (4, true, 2.0, Simple, Low),
            PromoteFields => (4, true, 3.0, Simple, Medium),
            // Oracle redirects a statement to a materialized view; PostgreSQL does not.
            MaterializedView => (5, !oracle, 4.0, Moderate, Medium),
            SplitDocument => (5, true, 8.0, Moderate, Medium),
            DenormalizeColumns => (6, true, 8.0, Moderate, Medium),
            SeparateLobTable | Normalize => (6, true, 12.0, Moderate, Medium),
            HybridJsonColumn | HotColdDualityView => (7, true, 20.0, Complex, Medium),
            ConvertToJson => (9, true, 40.0, Complex, High),
        };
    MaintenanceBurden {
        complexity_score,
        app_changes_required,
        dba_effort_hours,
        rollback_complexity,
        operational_risk,
        assumptions: vec!["Complexity, effort and risk are fixed for each type of change.".to_owned()],
    }
}
