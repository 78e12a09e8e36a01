//! The result of the whole analysis.

use afs_core::{Engine, ModelUse};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::advice::FinalRecommendation;
use crate::detect::DetectedPattern;

/// What was found, what to do about it, and what was left out. Every gain and cost in it is an estimate.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RecommendationResult {
    /// The version of this shape.
    pub format_version: u32,
    /// Always `recommend`.
    #[serde(default)]
    pub command: String,
    /// The engine that the SQL is written for.
    pub engine: Engine,
    /// The outcome in a few sentences.
    pub summary: String,
    /// The patterns found.
    pub patterns: Vec<DetectedPattern>,
    /// The accepted changes, most urgent first.
    pub recommendations: Vec<FinalRecommendation>,
    /// The changes that broke a limit or lost to another, each with its reason and its SQL.
    pub rejected: Vec<FinalRecommendation>,
    /// The length of `patterns`.
    pub patterns_detected: usize,
    /// The length of `recommendations`.
    pub recommendations_accepted: usize,
    /// The accepted changes' net savings, added up.
    pub total_estimated_benefit_ms_per_day: f64,
    /// How many statements were analysed.
    pub queries_analyzed: usize,
    /// What could not be analysed.
    pub skipped: Vec<Skipped>,
    /// With no recommendation, why that may not mean that there is none to give.
    #[serde(default)]
    pub inconclusive: Vec<String>,
    /// Limits of the input as a whole.
    pub notes: Vec<String>,
    /// A language model's commentary, if a caller adds one. It changes no figure.
    pub llm_analysis: Option<String>,
    /// What each language model was asked for.
    #[serde(default)]
    pub model_use: Vec<ModelUse>,
}

/// A part of the input that was left out.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Skipped {
    /// What sort of thing it is.
    pub kind: SkippedKind,
    /// The name of the table, or the id of the query or pattern.
    pub id: String,
    /// Why.
    pub reason: String,
}

impl Skipped {
    pub(crate) fn new(kind: SkippedKind, id: &str, reason: impl Into<String>) -> Self {
        Self { kind, id: id.to_owned(), reason: reason.into() }
    }
}

/// What was left out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SkippedKind {
    /// There are no statements at all.
    Workload,
    /// A table.
    Table,
    /// A table's foreign key.
    ForeignKey,
    /// A statement.
    Query,
    /// Some of a statement's tables.
    PartOfQuery,
    /// A pattern that does not fit the input.
    Pattern,
}
