//! The work that a call does, by which a fork's calls are held against the source's record.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What one call takes, as far as that is known. Rows and pages carry over from one server to another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Footprint {
    /// The rows that it returns or changes.
    pub rows: Option<f64>,
    /// The pages that it looks at, with those of its functions and triggers.
    pub pages: Option<f64>,
    /// The server's time for running it.
    pub ms: Option<f64>,
}

/// How like the application's calls of a statement are those that were measured.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Fidelity {
    /// The mean call at the source.
    pub recorded: Footprint,
    /// The mean call on the fork.
    pub on_fork: Footprint,
    /// They differ too much for a gain on the fork to say what the application would gain.
    pub far_off: bool,
}

impl Fidelity {
    /// What to do about a statement that is far off.
    pub const REMEDY: &str = "To log real ones, set log_min_duration_sample = 0, log_statement_sample_rate = 0.01 and \
        log_parameter_max_length = -1, and give that log as the workload.";
}
