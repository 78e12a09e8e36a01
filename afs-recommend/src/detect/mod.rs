//! The first stage: patterns in how the workload uses the schema.

mod document;
mod duality;
mod index;
pub(crate) mod join;
pub(crate) mod lob;

use std::collections::{BTreeMap, HashSet};

use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::advisor::Advisor;
use crate::report::Skipped;
use crate::schema::{ColumnId, TableId};
use crate::types::Family;

/// What the first stage returns.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Detection {
    /// The version of this shape.
    pub format_version: u32,
    /// The patterns, most severe first.
    pub patterns: Vec<DetectedPattern>,
    /// When they were found.
    pub detection_timestamp: jiff::Timestamp,
    /// How many there are of each type.
    pub analysis_summary: BTreeMap<PatternType, usize>,
    /// What could not be analysed.
    pub skipped: Vec<Skipped>,
    /// What was assumed of the input.
    #[serde(default)]
    pub notes: Vec<String>,
}

/// A mismatch between a schema and its use.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct DetectedPattern {
    /// Unique within a result.
    pub pattern_id: String,
    /// Which detector found it.
    pub pattern_type: PatternType,
    /// How much it matters.
    pub severity: Level,
    /// The detector's score, from 0 to 1.
    pub confidence: f64,
    /// `TABLE.COLUMN` for a LOB cliff, the fact and the dimension for a join, and otherwise the table.
    pub affected_objects: Vec<String>,
    /// What was seen.
    #[serde(default)]
    pub description: String,
    /// The figures behind it, by type. One that cannot be known is null.
    #[serde(default)]
    pub metrics: Map<String, Value>,
    /// The usual remedy.
    #[serde(default)]
    pub recommendation_hint: String,
}

/// The patterns that can be found.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[non_exhaustive]
pub enum PatternType {
    /// A large value in a table that is updated often.
    LobCliff,
    /// A frequent join for a few columns.
    ExpensiveJoin,
    /// Rows that are used as whole objects.
    DocumentCandidate,
    /// Documents that are used as rows and columns.
    RelationalCandidate,
    /// A table that serves both transactions and analysis.
    #[serde(alias = "DUALITY_VIEW_OPPORTUNITY")]
    DualityOpportunity,
    /// Statements that read much of a table for a few of its rows.
    MissingIndex,
}

impl PatternType {
    /// Its name in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::LobCliff => "LOB_CLIFF",
            Self::ExpensiveJoin => "EXPENSIVE_JOIN",
            Self::DocumentCandidate => "DOCUMENT_CANDIDATE",
            Self::RelationalCandidate => "RELATIONAL_CANDIDATE",
            Self::DualityOpportunity => "DUALITY_OPPORTUNITY",
            Self::MissingIndex => "MISSING_INDEX",
        }
    }
}

/// A severity, priority or risk.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
#[allow(missing_docs)]
pub enum Level {
    Low,
    Medium,
    High,
}

impl Level {
    /// Its name in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Low => "LOW",
            Self::Medium => "MEDIUM",
            Self::High => "HIGH",
        }
    }

    fn high_if(high: bool) -> Self {
        if high { Self::High } else { Self::Medium }
    }
}

pub(crate) fn all(advisor: &Advisor<'_>) -> Vec<DetectedPattern> {
    let tables = (0..advisor.tables.list.len()).into_par_iter();
    let mut patterns: Vec<_> = tables
        .flat_map_iter(|table| {
            lob::detect(advisor, table)
                .into_iter()
                .chain(document::detect(advisor, table))
                .chain(duality::detect(advisor, table))
                .chain(index::detect(advisor, table))
        })
        .collect();
    patterns.extend(advisor.statements.joins().filter_map(|key| join::detect(advisor, key)));
    patterns.sort_by(|a, b| {
        b.severity
            .cmp(&a.severity)
            .then(b.confidence.total_cmp(&a.confidence))
            .then_with(|| a.pattern_id.cmp(&b.pattern_id))
    });

    // Two joins between the same tables, or `A_B.C` and `A.B_C`, would share an id.
    let mut ids = HashSet::new();
    for (position, pattern) in patterns.iter_mut().enumerate() {
        while !ids.insert(pattern.pattern_id.clone()) {
            pattern.pattern_id = format!("{}_{}", pattern.pattern_id, position + 1);
        }
    }
    patterns
}

fn metrics(object: Value) -> Map<String, Value> {
    match object {
        Value::Object(metrics) => metrics,
        _ => Map::new(),
    }
}

impl Advisor<'_> {
    /// Whether a column holds JSON, by its type, the input's word or the workload's use. Absent when unknown.
    pub(crate) fn holds_json(&self, table: TableId, column: ColumnId) -> Option<bool> {
        let info = &self.tables.list[table].columns[column];
        match info.family {
            family if family.is_json() => Some(true),
            Family::LargeText | Family::Text => info.input.holds_json.or_else(|| {
                self.statements.on(table).any(|(_, used)| used.as_json.contains(&column)).then_some(true)
            }),
            _ => Some(false),
        }
    }

    pub(crate) fn document_columns(&self, table: TableId) -> Vec<ColumnId> {
        let columns = 0..self.tables.list[table].columns.len();
        columns.filter(|column| self.holds_json(table, *column) == Some(true)).collect()
    }

    /// A table's executions a day that are transactional, and those that are analytical.
    pub(crate) fn access_mix(&self, table: TableId) -> (f64, f64) {
        let thresholds = &self.options.thresholds;
        (
            self.statements.per_day_where(table, |statement, _| statement.is_transactional(thresholds)),
            self.statements.per_day_where(table, |statement, _| statement.is_analytical(thresholds)),
        )
    }
}
