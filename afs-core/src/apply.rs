//! What `apply` and `rollback` report.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{DatabaseInfo, PlanSummary, Settings};

/// Where a change stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ApplyStatus {
    /// It is in the database, and was found good.
    Applied,
    /// It is not in the database.
    RolledBack,
    /// The database was not touched.
    #[default]
    Planned,
}

/// What a statement's locks mean for the application.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Blocking {
    /// Reads and writes go on, even while it waits.
    Nothing,
    /// Writes pause for no longer than the time limit on one attempt.
    WritesBriefly,
    /// Reads and writes pause for no longer than the time limit on one attempt.
    AllBriefly,
    /// Reads and writes of the table wait until it is done.
    Throughout,
    /// Writes to each chunk of a hypertable wait while that chunk is worked on.
    WritesByChunk,
}

/// SQL that runs as one unit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Action {
    /// The statements, as a person would run them.
    pub sql: String,
    /// What it holds up.
    pub blocking: Blocking,
}

impl Action {
    /// Some SQL, and what it holds up.
    pub fn new(sql: String, blocking: Blocking) -> Self {
        Self { sql, blocking }
    }
}

/// A statement on the source, before and after the change. Times are measured; a write has none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Validation {
    /// Its name within a workload.
    pub id: Option<String>,
    /// Its time before.
    pub before_ms: Option<f64>,
    /// It was cut off before, so it took at least that long.
    pub before_timed_out: bool,
    /// Its time after, with the advised text and settings.
    pub after_ms: Option<f64>,
    /// It was cut off after, so it takes at least that long.
    pub after_timed_out: bool,
    /// Its time on the fork.
    pub predicted_ms: Option<f64>,
    /// How far the time after lies from the fork's, either way.
    pub deviation_pct: Option<f64>,
    /// Whether that is at most 20%.
    pub within_prediction: Option<bool>,
    /// Its plan after.
    pub plan: Option<PlanSummary>,
}

/// Advice that only the application can follow. AFS never makes a rewrite or a setting global.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Handover {
    /// The statement's name within a workload.
    pub id: Option<String>,
    /// Text to run in its place.
    pub query: Option<String>,
    /// Settings to run it under.
    pub settings: Settings,
}

/// The result of `apply` or `rollback`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Applied {
    /// See [`FORMAT_VERSION`](crate::FORMAT_VERSION).
    pub format_version: u32,
    /// `apply` or `rollback`.
    pub command: String,
    /// The run whose advice this is.
    pub run_id: String,
    /// The database that was, or would be, changed.
    pub database: DatabaseInfo,
    /// Where the change stands.
    pub status: ApplyStatus,
    /// Why an apply was rolled back, or why nothing was done.
    pub reason: Option<String>,
    /// What this call ran or would run, leaving out what an earlier one had done.
    pub steps: Vec<Action>,
    /// What is left for the application to do.
    pub handover: Vec<Handover>,
    /// The statements before and after.
    pub validation: Vec<Validation>,
    /// The server's time just before the change, for a point-in-time restore.
    pub pitr_timestamp: Option<String>,
    /// The journal that `rollback` needs.
    pub journal: Option<String>,
    /// What else to know.
    pub warnings: Vec<String>,
    /// The names of the events that were sent: `optimization_applied` and `task_completed`.
    pub events: Vec<String>,
}
