//! The result of the whole analysis.

use std::collections::{BTreeSet, HashSet};

use afs_core::{Engine, ModelUse};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::advice::{FinalRecommendation, count};
use crate::detect::DetectedPattern;
use crate::measured::MeasuredRun;
use crate::number::{duration, total};

/// What was found, what to do about it, and what was left out. Gains and costs are estimates, but for those in `measured`.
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
    /// Where its changes were measured, if they were.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<MeasuredRun>,
}

impl RecommendationResult {
    /// Works out the totals and the summary from the changes.
    pub fn sum_up(&mut self) {
        let accepted = &self.recommendations;
        let net = |it: &FinalRecommendation| it.cost_analysis.performance_impact.net_time_ms_per_day;
        (self.recommendations_accepted, self.total_estimated_benefit_ms_per_day) =
            (accepted.len(), total(accepted.iter().map(net)));
        let statements = count(self.queries_analyzed, "statement");
        self.summary = match accepted.len() {
            0 if self.queries_analyzed == 0 => "No statement could be analysed: too little data.".to_owned(),
            0 => format!("No change to the schema would repay its cost for these {statements}."),
            changes => format!(
                "{} would save an estimated {} a day, over {statements}.",
                count(changes, "change"),
                duration(self.total_estimated_benefit_ms_per_day)
            ),
        };
        let is_cheap = |it: &FinalRecommendation| it.cost_analysis.change.change_type.is_cheap_fix();
        let fixes = HashSet::<_>::from_iter(
            accepted.iter().filter(|it| is_cheap(it)).map(|it| &it.cost_analysis.change_id),
        );
        let is_spared = |it: &&FinalRecommendation| {
            !is_cheap(it) && it.conflicts.iter().any(|it| fixes.contains(&it.change_a))
        };
        let spared = BTreeSet::from_iter(
            self.rejected.iter().filter(is_spared).map(|it| &*it.cost_analysis.change.table_name),
        );
        if !spared.is_empty() {
            let tables = Vec::from_iter(spared).join(", ");
            self.summary +=
                &format!(" An index or a rewrite gives most of what a new data model would for {tables}.");
        }
    }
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
