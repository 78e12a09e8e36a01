//! Whether point-in-time recovery works.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What `validate` found. Whatever was not shown to work is false.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PitrValidation {
    /// See [`FORMAT_VERSION`](crate::FORMAT_VERSION).
    pub format_version: u32,
    /// Always `validate-pitr`.
    #[serde(default)]
    pub command: String,
    /// How long an ordinary fork took to get ready; absent when none was made.
    pub fork_create_duration_ms: Option<u64>,
    /// Whether that was at most 10 seconds. A slower fork still passes.
    pub fork_create_under_10s: bool,
    /// The moment that was gone back to, by the server's clock, in RFC 3339; absent when none was tried.
    pub pitr_timestamp: Option<String>,
    /// Whether the fork of that moment had the earlier table and lacked the later one.
    pub rollback_ok: bool,
    /// Whether every fork and table that the check made is gone.
    pub cleanup_ok: bool,
    /// What went wrong; empty when nothing did.
    pub error: String,
}

impl PitrValidation {
    /// Whether recovery works and nothing was left.
    pub fn passed(&self) -> bool {
        self.rollback_ok && self.cleanup_ok && self.error.is_empty()
    }
}
