//! Whether two statements give the same answer, and the evidence.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{FORMAT_VERSION, ForkInfo, Statement, TableName, Verdict};

/// A row as text; `None` is NULL.
pub type Row = Vec<Option<String>>;

/// The result of `verify`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Verification {
    /// The version of this shape.
    pub format_version: u32,
    /// Always `verify`.
    pub command: String,
    /// The original statement.
    #[serde(default)]
    pub original: Statement,
    /// The statement that was held against it.
    #[serde(default)]
    pub rewrite: Statement,
    /// The verdict and its evidence.
    #[serde(flatten)]
    pub finding: Finding,
    /// The fork that was used; absent for a schema on a private server.
    pub fork: Option<ForkInfo>,
    /// What else the user should know.
    pub warnings: Vec<String>,
    /// The time from start to answer.
    pub elapsed_ms: f64,
}

impl Verification {
    /// A finding about two statements, with no fork and no warnings yet.
    pub fn new(original: Statement, rewrite: Statement, finding: Finding, elapsed_ms: f64) -> Self {
        let (format_version, command) = (FORMAT_VERSION, "verify".to_owned());
        Self {
            format_version,
            command,
            original,
            rewrite,
            finding,
            fork: None,
            warnings: Vec::new(),
            elapsed_ms,
        }
    }
}

/// The outcome of a check.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Finding {
    /// Whether the candidate keeps the answer.
    pub verdict: Verdict,
    /// How the verdict was reached. It may end in a server's message.
    pub reason: String,
    /// Statements that fill an empty copy of the schema with rows on which the answers differ.
    pub witness: Option<Vec<String>>,
    /// Whether the witness holds values that were borrowed from the tables.
    pub witness_has_real_values: bool,
    /// The values of `$1`, `$2` and so on that go with the witness.
    pub witness_params: Vec<Option<String>>,
    /// Both answers on the witness.
    pub witness_answers: Option<Difference>,
    /// Whether those answers come from the witness alone, and from nothing that cannot be emptied, such as a
    /// system table.
    #[serde(default)]
    pub witness_answers_are_generated: bool,
    /// How the answers compared on the fork's own rows.
    pub data: DataComparison,
    /// What the original leaves open, and so was not always compared.
    pub undetermined: Vec<String>,
    /// How hard the search looked; absent when there was none.
    pub search: Option<Effort>,
}

impl Finding {
    /// A verdict with no evidence yet.
    pub fn new(verdict: Verdict, reason: impl Into<String>) -> Self {
        Self {
            verdict,
            reason: reason.into(),
            witness: None,
            witness_has_real_values: false,
            witness_params: Vec::new(),
            witness_answers: None,
            witness_answers_are_generated: false,
            data: DataComparison::default(),
            undetermined: Vec::new(),
            search: None,
        }
    }
}

/// How the comparison on the fork's own rows ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DataOutcome {
    /// The answers are equal, as far as the original determines them.
    Equal,
    /// Both answers are empty, which shows nothing.
    Empty,
    /// The answers differ.
    Different,
    /// The answers differ in a way that the original may allow.
    Unclear,
    /// The original ran out of time.
    OriginalTimedOut,
    /// The candidate ran out of time.
    RewriteTimedOut,
    /// The statements were not run on these rows.
    #[default]
    NotRun,
}

/// The comparison on the fork's own rows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct DataComparison {
    /// How it ended.
    pub outcome: DataOutcome,
    /// The rows that the original returned or changed.
    pub rows: Option<u64>,
    /// The first rows that differ. These are real rows: keep them out of anything that is shared.
    pub difference: Option<Difference>,
}

/// Rows from two answers, side by side.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Difference {
    /// The table that a write left these rows in; absent for returned rows.
    pub table: Option<TableName>,
    /// The names of the columns.
    pub columns: Vec<String>,
    /// Rows of the original's.
    pub original: Vec<Row>,
    /// Rows of the candidate's.
    pub rewrite: Vec<Row>,
    /// How many rows the original has in all.
    pub original_count: u64,
    /// How many rows the candidate has in all.
    pub rewrite_count: u64,
    /// The error that the candidate gave in place of rows.
    pub error: Option<String>,
}

/// How hard the search for a counterexample looked.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Effort {
    /// The seed. The same one tries the same databases in the same order.
    pub seed: u64,
    /// The generated databases on which both statements ran.
    pub databases: u64,
    /// Those on which the original returned or changed rows.
    pub with_rows: u64,
    /// Further databases that a constraint or a trigger turned down.
    pub rejected: u64,
    /// Further databases on which the original failed.
    pub skipped: u64,
    /// The predicates, joins and limits in the two statements.
    pub conditions: usize,
    /// Those that no generated rows satisfied.
    pub never_reached: Vec<String>,
    /// The time taken.
    pub elapsed_ms: f64,
}
