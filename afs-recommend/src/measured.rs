//! What a change did on a fork, beside what was estimated.

use std::collections::BTreeMap;

use afs_core::{Application, DatabaseInfo, Gain, Statement, Verdict};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One figure, estimated and measured.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Figure {
    /// What the cost model said.
    pub estimated: f64,
    /// What the fork showed.
    pub measured: f64,
    /// The estimate's distance from the measurement, as a percentage of that; absent where that is zero.
    pub error_percentage: Option<f64>,
}

impl Figure {
    /// A pair of figures with its error.
    pub fn new(estimated: f64, measured: f64) -> Self {
        let error = 100.0 * (estimated - measured) / measured.abs();
        Self { estimated, measured, error_percentage: error.is_finite().then_some(error) }
    }
}

/// One statement with a change in place.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct MeasuredQuery {
    /// Its id in the input.
    pub query_id: String,
    /// Its measured time before the change.
    pub before_ms: Option<f64>,
    /// Its time after. The estimate is scaled from the source's time to the fork's.
    pub after_ms: Option<Figure>,
    /// Why it has no such figure.
    pub skipped: Option<String>,
    /// What the samples say.
    pub gain: Option<Gain>,
    /// Whether its rewritten text keeps its answer.
    pub verdict: Option<Verdict>,
    /// Who it ran as.
    #[serde(default)]
    pub application: Application,
    /// Its first call, with values that were drawn from the rows.
    pub statement: Option<Statement>,
    /// The same call in its rewritten text.
    pub rewritten: Option<String>,
}

/// A change as it was tried on a fork.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct MeasuredChange {
    /// The growth of all relations.
    pub storage_mb: Option<Figure>,
    /// How long its script took.
    pub build_time_ms: Option<Figure>,
    /// The time saved a day by the statements that were measured, at the source's times.
    pub net_time_ms_per_day: Option<Figure>,
    /// The statements that it was estimated to affect, and the costliest others on its tables.
    pub queries: Vec<MeasuredQuery>,
    /// Why it could not be tried, or taken back.
    pub error: Option<String>,
    /// Whether it gained, kept every answer and slowed no read. Only such a change is applied.
    #[serde(default)]
    pub passed: bool,
    /// A digest of each of its tables' definitions at the source, by quoted name.
    #[serde(default)]
    pub table_digests: BTreeMap<String, String>,
}

/// The run in which changes were measured.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct MeasuredRun {
    /// Its name.
    pub run_id: String,
    /// The source.
    pub database: DatabaseInfo,
}
