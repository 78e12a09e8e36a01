//! A statement, who runs it, and one execution of it.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Session settings by name, with unquoted values.
pub type Settings = BTreeMap<String, String>;

/// What a statement does to the data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum StatementKind {
    /// A query that changes and locks no row.
    #[default]
    Select,
    /// A query that writes in a CTE or locks rows, so it cannot run read-only.
    WritingSelect,
    /// `INSERT`.
    Insert,
    /// `UPDATE`.
    Update,
    /// `DELETE`.
    Delete,
    /// `MERGE`.
    Merge,
}

impl StatementKind {
    /// Whether running it changes or locks rows.
    pub fn is_write(self) -> bool {
        self != Self::Select
    }
}

/// One statement, in the user's own spelling.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Statement {
    /// The text, with no final semicolon. It may end in a line comment.
    pub sql: String,
    /// What it does.
    pub kind: StatementKind,
    /// The values of `$1`, `$2` and so on as text; `None` is NULL.
    #[serde(default)]
    pub params: Vec<Option<String>>,
}

impl Statement {
    /// A statement with no parameter values.
    pub fn new(sql: impl Into<String>, kind: StatementKind) -> Self {
        Self { sql: sql.into(), kind, params: Vec::new() }
    }

    /// Other text of the same kind, with the same parameter values.
    #[must_use]
    pub fn with_sql(&self, sql: impl Into<String>) -> Self {
        Self { sql: sql.into(), kind: self.kind, params: self.params.clone() }
    }
}

/// Who runs the user's statements. Row-level security and the search path depend on it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Application {
    /// The role; the login role when absent. The role's own settings apply too.
    pub role: Option<String>,
    /// Settings on top of the role's, such as `search_path` or `app.tenant`.
    pub settings: Settings,
}

/// One execution of a statement as the application.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Call {
    /// What to run.
    pub statement: Statement,
    /// Settings for this call alone, on top of the application's.
    pub settings: Settings,
    /// When to cut it off with [`ErrorKind::Timeout`](crate::ErrorKind::Timeout).
    pub timeout: Duration,
}

impl Call {
    /// A call with no settings of its own.
    pub fn new(statement: Statement, timeout: Duration) -> Self {
        Self { statement, settings: Settings::new(), timeout }
    }

    /// The same call under other settings.
    #[must_use]
    pub fn with_settings(mut self, settings: Settings) -> Self {
        self.settings = settings;
        self
    }

    /// The same call under another time limit.
    #[must_use]
    pub fn with_timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }
}
