//! Schema recommendations from a workload: patterns, costs and trade-offs.
//!
//! An [`Advisor`] parses the workload once. [`Advisor::recommend`] runs its four stages in turn, and each can
//! be called alone, on what the one before it returned or on the same shapes from elsewhere.
//!
//! ```
//! use afs_recommend::{Advisor, Input, Options, PatternType};
//!
//! let input = Input::from_json(r#"{
//!   "schema": {"tables": [{"name": "CLAIMS", "num_rows": 400000, "primary_key": ["ID"], "columns": [
//!     {"name": "ID", "data_type": "NUMBER"}, {"name": "DOSSIER", "data_type": "CLOB", "avg_size": 30000}]}]},
//!   "workload": {"queries": [{"executions": 9000, "avg_elapsed_time_ms": 14,
//!     "sql_text": "UPDATE claims SET dossier = JSON_MERGEPATCH(dossier, :1) WHERE id = :2"}]}
//! }"#)?;
//! let result = Advisor::new(&input, &Options::default())?.recommend();
//! assert_eq!(result.patterns[0].pattern_type, PatternType::LobCliff);
//! assert!(result.recommendations[0].implementation.sql.contains(r#"ALTER TABLE "CLAIMS""#));
//! # Ok::<(), afs_core::Error>(())
//! ```

mod advice;
mod advisor;
mod catalog;
mod change;
mod cost;
mod detect;
mod foreign;
mod input;
mod measured;
mod number;
mod options;
mod oracle;
mod proposal;
mod report;
mod schema;
mod strategy;
mod tradeoff;
mod types;
mod workload;

pub use crate::measured::{Figure, MeasuredChange, MeasuredQuery, MeasuredRun};
pub use advice::{FinalRecommendation, Implementation, RollbackPlan, TestingApproach};
pub use advisor::Advisor;
pub use change::{ChangeType, ProposedChange};
pub use cost::{
    ComputeCost, CostAnalysis, Costs, Experience, ImpactType, MaintenanceBurden, PerformanceImpact,
    QueryImpact, REFRESHES_A_DAY, RollbackComplexity, StorageCost,
};
pub use detect::{DetectedPattern, Detection, Level, PatternType};
pub use input::{
    Column, Field, ForeignKey, Input, Join, MissingIndex, Query, Rewrite, Schema, Table, View, Workload,
    from_json,
};
pub use number::duration;
pub use options::{Constraints, Options, Thresholds};
pub use report::{RecommendationResult, Skipped, SkippedKind};
pub use tradeoff::{BrokenLimit, Conflict, ConflictType, PrioritizedRecommendation, Tradeoff};
