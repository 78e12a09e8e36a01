//! The detectors' thresholds and the limits that a change must keep.

use afs_core::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::cost::Experience;

/// Everything about an analysis that can be set.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Options {
    /// When a pattern is reported.
    pub thresholds: Thresholds,
    /// When a change is accepted.
    pub constraints: Constraints,
    /// What was measured before, the newest first. It corrects the estimates.
    pub experience: Vec<Experience>,
}

impl Options {
    /// Replaces the limits on changes.
    #[must_use]
    pub fn constraints(self, constraints: Constraints) -> Self {
        Self { constraints, ..self }
    }

    /// Sets one threshold or constraint by its field's name.
    pub fn set(self, name: &str, value: f64) -> Result<Self> {
        let mut json = serde_json::json!(self);
        let group = if json["constraints"].get(name).is_some() { "constraints" } else { "thresholds" };
        if !value.is_finite() {
            return Err(Error::input(format!("{name} must be a finite number")));
        }
        let whole = value.fract() == 0.0 && value.abs() < 1e15;
        json[group][name] = if whole { (value as i64).into() } else { value.into() };
        serde_path_to_error::deserialize(json).map_err(|error| Error::input(error.to_string()))
    }

    pub(crate) fn check(&self) -> Result<()> {
        let json = serde_json::json!(self);
        let groups = ["thresholds", "constraints"].into_iter();
        for (name, value) in groups.filter_map(|group| json[group].as_object()).flatten() {
            // A negative least benefit lets a change through that costs time.
            if name != "min_net_benefit_ms_per_day" && value.as_f64().is_some_and(|value| value < 0.0) {
                return Err(Error::input(format!("{name} is {value}, but cannot be negative")));
            }
        }
        Ok(())
    }
}

/// When each detector reports its pattern.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Thresholds {
    /// Values above this size leave the row. By default 4,000 on Oracle and 2,000 on PostgreSQL.
    pub lob_inline_limit_bytes: Option<f64>,
    /// More updates of a table than this are frequent.
    pub lob_frequent_updates_per_day: f64,
    /// An update of less than this fraction of a document is small.
    pub lob_small_update_fraction: f64,
    /// The least risk score that is a LOB cliff.
    pub lob_min_risk: f64,
    /// The least risk score of high severity.
    pub lob_high_risk: f64,
    /// The least share of all executions that a join must be in.
    pub join_min_frequency_percentage: f64,
    /// The most columns that a join may take from its dimension.
    pub join_max_columns: usize,
    /// A dimension with more rows than this must be stable.
    pub join_large_dimension_rows: f64,
    /// The most updates of a stable dimension.
    pub join_stable_updates_per_day: f64,
    /// A net benefit over this is of high severity.
    pub join_high_benefit_ms_per_day: f64,
    /// How far apart the document and relational scores must be.
    pub document_min_net_score: f64,
    /// A table with more than this share of nullable columns is sparse.
    pub document_nullable_percentage: f64,
    /// Transactions and analysis must each be over this share of a table's executions.
    pub duality_min_percentage: f64,
    /// A smaller share over this fraction is of high severity.
    pub duality_high_score: f64,
    /// A simple read under this time is transactional.
    pub oltp_max_ms: f64,
    /// A read over this time is analytical.
    pub analytics_min_ms: f64,
}

impl Default for Thresholds {
    fn default() -> Self {
        Self {
            lob_inline_limit_bytes: None,
            lob_frequent_updates_per_day: 100.0,
            lob_small_update_fraction: 0.1,
            lob_min_risk: 0.6,
            lob_high_risk: 0.8,
            join_min_frequency_percentage: 10.0,
            join_max_columns: 5,
            join_large_dimension_rows: 1_000_000.0,
            join_stable_updates_per_day: 100.0,
            join_high_benefit_ms_per_day: 10_000.0,
            document_min_net_score: 0.3,
            document_nullable_percentage: 50.0,
            duality_min_percentage: 10.0,
            duality_high_score: 0.3,
            oltp_max_ms: 50.0,
            analytics_min_ms: 100.0,
        }
    }
}

/// The limits that a change must keep to be accepted.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Constraints {
    /// The least time to save.
    pub min_net_benefit_ms_per_day: f64,
    /// The most storage to add, against the table's size. By default 20, and 100 for an index.
    pub max_storage_overhead_percentage: Option<f64>,
    /// The most upkeep, against one core.
    pub max_compute_overhead_percentage: f64,
    /// The most complexity, from 1 to 10.
    pub max_maintenance_complexity: u32,
    /// The most time lost, against all the time that the change moves either way.
    pub acceptable_query_degradation_percentage: f64,
    /// A later break-even than this is noted as a trade-off, and rejects nothing.
    pub long_break_even_days: u64,
}

impl Default for Constraints {
    fn default() -> Self {
        Self {
            min_net_benefit_ms_per_day: 1_000.0,
            max_storage_overhead_percentage: None,
            max_compute_overhead_percentage: 5.0,
            max_maintenance_complexity: 7,
            acceptable_query_degradation_percentage: 5.0,
            long_break_even_days: 90,
        }
    }
}

impl Constraints {
    /// Limits that no change breaks. Conflicting changes still exclude each other.
    pub fn unlimited() -> Self {
        Self {
            min_net_benefit_ms_per_day: f64::MIN,
            max_storage_overhead_percentage: Some(f64::MAX),
            max_compute_overhead_percentage: f64::MAX,
            max_maintenance_complexity: 10,
            acceptable_query_degradation_percentage: 100.0,
            ..Self::default()
        }
    }
}
