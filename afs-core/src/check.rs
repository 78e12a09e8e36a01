//! The result of checking a migration, a setting or another server against a workload.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Application, DatabaseInfo, Fidelity, ForkInfo, ParameterSet, Plan, Settings, TableName, Trial, WritePrice,
};

/// What has to wait for a lock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Blocks {
    /// No statement of an application.
    #[default]
    None,
    /// Inserts, updates and deletes.
    Writes,
    /// Reads as well.
    Reads,
}

/// A lock on a table that was there before the migration.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Lock {
    /// The table, by its name before the migration. For a partition, the partitioned table.
    pub table: TableName,
    /// As in `pg_locks`, or `RowLocks` for those on many changed rows.
    pub mode: String,
    /// What waits for it.
    pub blocks: Blocks,
    /// How long it was held from this step on, which is to the end of its transaction.
    pub ms: f64,
}

/// One statement of a migration.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Step {
    /// Its text, without passwords.
    pub sql: String,
    /// The name of its file.
    pub file: String,
    /// The line on which it starts.
    pub line: usize,
    /// How long it took on the fork.
    pub ms: f64,
    /// The worst that it holds up, on a table with rows, for a time that grows with the table.
    pub blocks: Blocks,
    /// The strongest lock that it took on each table. Where it blocks, those that it holds from earlier steps too.
    pub locks: Vec<Lock>,
    /// The tables that it read through.
    pub scanned: Vec<TableName>,
    /// The tables that it wrote anew.
    pub rewritten: Vec<TableName>,
    /// The tables whose rows it changed.
    pub changed: Vec<TableName>,
    /// The ids of the statements that would have waited for it, where it blocks.
    pub waiting: Vec<String>,
    /// Statements that do the same without blocking. Each runs in a transaction of its own.
    pub online: Vec<String>,
    /// What else to do about its blocking.
    pub advice: Option<String>,
    /// The rows that follow `COPY ... FROM stdin`.
    #[serde(skip)]
    pub input: Option<String>,
}

/// What a change does to one statement.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CheckStatus {
    /// It is faster.
    Improved,
    /// It is about as fast, or the change cannot touch it.
    Unchanged,
    /// It is slower, or a write that does much more work.
    Slower,
    /// It ends in an error.
    Failed,
    /// It returns other rows, or changes another number of them.
    Different,
    /// It was not measured.
    #[default]
    Skipped,
}

/// One statement of the workload, before and after a change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct CheckedStatement {
    /// A lone statement's file stem, or a name that stays the same from run to run.
    pub id: String,
    /// Its text.
    pub sql: String,
    /// What the change does to it.
    pub status: CheckStatus,
    /// How it differs, why it is slower, or why it was not timed.
    pub reason: Option<String>,
    /// The error that it fails with, or that kept it from being measured.
    pub error: Option<String>,
    /// Whether the caller has said that it is meant to change.
    pub accepted: bool,
    /// Whether it is slower by too little to be a regression.
    pub tolerated: bool,
    /// Who runs it.
    pub application: Application,
    /// How often it ran, or stood in its file.
    pub calls: f64,
    /// Its time over all those calls, as the source recorded it.
    pub source_ms: Option<f64>,
    /// Its calls on the fork beside the recorded ones.
    pub fidelity: Option<Fidelity>,
    /// Its measured time today, as the mean over its sets of values.
    pub before_ms: Option<f64>,
    /// The same after the change.
    pub after_ms: Option<f64>,
    /// It was cut off after the change, so it takes at least that long.
    pub cut_off: bool,
    /// The pages that a call looks at today, with those of its functions, triggers and cascades.
    pub pages_before: Option<f64>,
    /// The same after the change.
    pub pages_after: Option<f64>,
    /// Its WAL and its HOT updates, as a write to a table whose indexes differ.
    pub write: Option<WritePrice>,
    /// Each call that it was judged on.
    pub parameter_sets: Vec<ParameterSet>,
    /// Its plan today, where it or its plan changed.
    pub plan_before: Option<Plan>,
    /// Its plan after the change.
    pub plan_after: Option<Plan>,
    /// What makes it faster again, measured on top of the change.
    pub cure: Option<Trial>,
    /// What else its user should know.
    pub notes: Vec<String>,
}

impl CheckedStatement {
    /// Whether it is slower, fails or gives other rows.
    pub fn is_worse(&self) -> bool {
        matches!(self.status, CheckStatus::Slower | CheckStatus::Failed | CheckStatus::Different)
    }

    /// Whether it makes the verdict `regression`.
    pub fn is_regression(&self) -> bool {
        self.is_worse() && !self.accepted && !self.tolerated
    }
}

/// Whether a change can go ahead. Where several hold, it is the first of these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CheckVerdict {
    /// A statement fails, gives other rows or is much slower.
    Regression,
    /// A step holds up reads or writes.
    Blocking,
    /// Something could not be checked.
    #[default]
    Inconclusive,
    /// Nothing speaks against it.
    Safe,
}

/// What a change does to a workload, and the evidence. Drawn parameter values come from tables' rows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Check {
    /// See [`FORMAT_VERSION`](crate::FORMAT_VERSION).
    pub format_version: u32,
    /// Always `check`.
    pub command: String,
    /// The run's name.
    pub run_id: String,
    /// When it began, in RFC 3339.
    pub started_at: String,
    /// How long it took.
    pub elapsed_ms: f64,
    /// The source.
    pub database: DatabaseInfo,
    /// The other server or the newer version that it was compared with.
    pub against: Option<DatabaseInfo>,
    /// The settings that were compared.
    pub settings: Settings,
    /// The fork of the source.
    pub fork: Option<ForkInfo>,
    /// Whether the change can go ahead.
    pub verdict: CheckVerdict,
    /// Whether a step may block.
    pub allow_blocking: bool,
    /// The migration's statements, in order.
    pub steps: Vec<Step>,
    /// The workload's statements.
    pub statements: Vec<CheckedStatement>,
    /// How many records of the workload's sources are not among the statements, by the reason.
    pub ignored: BTreeMap<String, u64>,
    /// What could not be checked.
    pub inconclusive: Vec<String>,
    /// Reasons to read the figures with care.
    pub warnings: Vec<String>,
    /// The file that holds this result.
    pub saved_to: Option<String>,
}

impl Check {
    /// The verdict that its findings add up to.
    pub fn weigh(&self) -> CheckVerdict {
        if self.statements.iter().any(CheckedStatement::is_regression) {
            CheckVerdict::Regression
        } else if !self.allow_blocking && self.steps.iter().any(|step| step.blocks != Blocks::None) {
            CheckVerdict::Blocking
        } else if self.inconclusive.is_empty() {
            CheckVerdict::Safe
        } else {
            CheckVerdict::Inconclusive
        }
    }
}
