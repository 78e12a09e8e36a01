//! Schema recommendations from a workload.
//!
//! [`recommend`](fn@crate::recommend) analyses an [`Input`], which is read from JSON or made by [`collect`].
//! An [`Advisor`] runs any one of its four stages alone.

#[cfg(feature = "postgres")]
mod collect;
#[cfg(feature = "postgres")]
mod measure;
#[cfg(feature = "postgres")]
mod trial;

use afs_core::Result;
pub use afs_recommend::{
    Advisor, BrokenLimit, ChangeType, Column, ComputeCost, Conflict, ConflictType, Constraints, CostAnalysis,
    Costs, DetectedPattern, Detection, Experience, Field, Figure, FinalRecommendation, ForeignKey,
    ImpactType, Implementation, Input, Join, Level, MaintenanceBurden, MeasuredChange, MeasuredQuery,
    MeasuredRun, MissingIndex, Options, PatternType, PerformanceImpact, PrioritizedRecommendation,
    ProposedChange, Query, QueryImpact, RecommendationResult, Rewrite, RollbackComplexity, RollbackPlan,
    Schema, Skipped, SkippedKind, StorageCost, Table, TestingApproach, Thresholds, Tradeoff, View, Workload,
    from_json,
};
#[cfg(feature = "postgres")]
pub use collect::collect;
#[cfg(feature = "postgres")]
pub use measure::{MeasureOptions, measure};

/// Finds patterns in a schema and its workload, and recommends changes. It touches no database.
pub fn recommend(input: &Input, options: &Options) -> Result<RecommendationResult> {
    Ok(Advisor::new(input, options)?.recommend())
}
