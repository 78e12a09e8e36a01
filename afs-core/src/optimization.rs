//! The result of optimising one statement.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Application, DatabaseInfo, ForkInfo, ModelUse, Plan, Prompt, Statement, Trial, Weights};

/// The statement as it runs today.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Baseline {
    /// Its time on the fork; absent when nothing was measured.
    pub ms: Option<f64>,
    /// It was cut off, so it takes at least that long.
    pub timed_out: bool,
    /// The rows that it returned or changed.
    pub rows: Option<u64>,
    /// Its plan.
    pub plan: Plan,
}

/// Everything that one run tried, found and decided. It holds SQL with its literals, and no table's rows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Optimization {
    /// See [`FORMAT_VERSION`](crate::FORMAT_VERSION).
    pub format_version: u32,
    /// Always `optimize`.
    pub command: String,
    /// The run's name.
    pub run_id: String,
    /// When it began, in RFC 3339.
    pub started_at: String,
    /// How long it took.
    pub elapsed_ms: f64,
    /// The source.
    pub database: DatabaseInfo,
    /// The user's statement.
    pub statement: Statement,
    /// Whether it was pasted from a log, so that its literals are data too.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub from_log: bool,
    /// The sets of values that it is judged on, the main one first.
    pub parameter_sets: Vec<crate::ParameterSet>,
    /// What runs inside its functions and triggers, the slowest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub inner: Vec<crate::InnerStatement>,
    /// Who it ran as.
    pub application: Application,
    /// A digest of each of the statement's tables' definitions at the source, by quoted name.
    pub table_digests: BTreeMap<String, String>,
    /// The fork; absent when the run only estimated.
    pub fork: Option<ForkInfo>,
    /// The statement as it runs today.
    pub baseline: Baseline,
    /// The weights of the scores.
    pub weights: Weights,
    /// The best proposal, if any earned it.
    pub winner: Option<Trial>,
    /// Changes that are clearly faster than the statement and than any winner, and that a caller can see.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub suggestions: Vec<Trial>,
    /// Every proposal, in the order of its trial.
    pub proposals: Vec<Trial>,
    /// Why the winner won, or why there is none.
    pub rationale: String,
    /// With no advice, why that may not mean that there is none to give. These are among the warnings too.
    pub inconclusive: Vec<String>,
    /// Reasons to read the figures with care.
    pub warnings: Vec<String>,
    /// What each language model was asked for.
    pub model_use: Vec<ModelUse>,
    /// Every prompt that was sent; or, with no `model_use`, those that the first round would send.
    pub prompts: Vec<Prompt>,
    /// The file that holds this result.
    pub saved_to: Option<String>,
}
