//! The result of tuning a workload.

use std::collections::BTreeMap;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Application, Change, DatabaseInfo, Error, Fidelity, ForkInfo, Kind, Measurement, ModelUse, Prompt,
    Settings, Statement, TableName, Trial, Verdict,
};

/// What makes one set of changes better than another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Objective {
    /// Less time over all calls.
    TotalTime,
    /// A higher geometric mean of the statements' speedups.
    #[default]
    GeometricMean,
}

impl Objective {
    /// The workload's speedup, from each statement's calls, its time before and its time after.
    pub fn speedup(self, statements: impl IntoIterator<Item = (f64, f64, f64)>) -> Option<f64> {
        let (mut count, mut logs, mut total_before, mut total_after) = (0.0, 0.0, 0.0, 0.0);
        for (calls, before, after) in statements {
            (count, logs) = (count + 1.0, logs + (before / after).ln());
            (total_before, total_after) = (total_before + calls * before, total_after + calls * after);
        }
        let speedup = if self == Self::TotalTime { total_before / total_after } else { (logs / count).exp() };
        speedup.is_finite().then_some(speedup)
    }
}

impl FromStr for Objective {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.trim().to_lowercase().replace('-', "_").as_str() {
            "total_time" | "total" => Ok(Self::TotalTime),
            "geometric_mean" | "geomean" => Ok(Self::GeometricMean),
            _ => Err(Error::input(format!("unknown objective {text:?}"))
                .with_hint("use total_time or geometric_mean")),
        }
    }
}

/// One call of a statement on which changes are judged.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct ParameterSet {
    /// Where the values come from: `given`, `logged`, `observed` in a running session, or `typical`, `common`, `rare`,
    /// `early`, `late` and `unmatched` for those that AFS drew. `generic` is the first set again under the generic plan.
    pub origin: String,
    /// The values of `$1`, `$2` and so on as text, or of the literals that vary; `None` is NULL.
    pub values: Vec<Option<String>>,
    /// The numbers of the parameters that are no column's values, and were guessed.
    pub guessed: Vec<usize>,
    /// The call timed without and with the change.
    pub measurement: Option<Measurement>,
    /// Whether it was not timed with the change, because its plan stays as it is.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub same_plan: bool,
}

/// What came of one statement.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum StatementStatus {
    /// It is faster by at least a tenth and 0.2 ms.
    Improved,
    /// It was measured, and is about as fast as before.
    Unchanged,
    /// A write that pays for an index.
    Slower,
    /// It was not measured.
    #[default]
    Skipped,
}

/// What a write pays for the indexes, for one call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct WritePrice {
    /// The WAL that it writes today.
    pub wal_bytes_before: f64,
    /// The WAL that it writes with the change.
    pub wal_bytes_after: f64,
    /// The share of its updates that need no index entry today, where their page has room.
    pub hot_before: Option<f64>,
    /// The same with the change.
    pub hot_after: Option<f64>,
    /// That share over all of its table's updates, by the source's counters.
    pub hot_at_source: Option<f64>,
}

/// A statement in a function or trigger that another one calls.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct InnerStatement {
    /// The function that holds it.
    pub function: String,
    /// Its text, with a parameter for each variable.
    pub sql: String,
    /// The time of one run by itself, on drawn values and with no change; absent where it was only planned.
    pub ms: Option<f64>,
}

/// One statement of the workload, before and after.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct TunedStatement {
    /// A lone statement's file stem, or a name that stays the same from run to run.
    pub id: String,
    /// What came of it.
    pub status: StatementStatus,
    /// Why it was skipped.
    pub reason: Option<String>,
    /// Its text, with the first set of values.
    pub statement: Statement,
    /// Who runs it.
    pub application: Application,
    /// How often it ran, or stood in its file.
    pub calls: f64,
    /// Its time over all those calls, as the source recorded it.
    pub source_ms: Option<f64>,
    /// Its calls on the fork beside the recorded ones, where there is a record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fidelity: Option<Fidelity>,
    /// What runs inside its functions and triggers, the slowest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub inner: Vec<InnerStatement>,
    /// Text to run in its place.
    pub query: Option<String>,
    /// Settings to run it under.
    pub settings: Settings,
    /// Whether that text and those settings keep its answer.
    pub verdict: Option<Verdict>,
    /// The ids of the advice that it gains by.
    pub uses: Vec<String>,
    /// Its measured time today, as the mean over its sets of values.
    pub before_ms: Option<f64>,
    /// Its measured time with the setup, and with its own text and settings.
    pub after_ms: Option<f64>,
    /// The time before over the time after.
    pub speedup: Option<f64>,
    /// The speedup of its present text under the setup alone.
    pub setup_speedup: Option<f64>,
    /// It is cut off today, so the true speedup is at least this.
    pub lower_bound: bool,
    /// Each call that it was judged on, under the setup alone.
    pub parameter_sets: Vec<ParameterSet>,
    /// The same with its own text and settings too, where it has any.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rewrite_sets: Vec<ParameterSet>,
    /// Changes that are clearly faster for it than the advice, and that a caller can see. They are in no speedup.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub suggestions: Vec<Trial>,
    /// What came of the ideas that the user, a model or an outside proposer had for it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub proposals: Vec<Trial>,
    /// Its batched form, where it is a cheap lookup that makes up much of the calls.
    pub batching: Option<Batching>,
    /// What it pays as a write.
    pub write: Option<WritePrice>,
    /// What else its user should know.
    pub notes: Vec<String>,
}

/// A lookup that is sent in a loop (N+1), and one statement that does the loop's work. It is for the application to
/// adopt, and is in no speedup of the workload.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Batching {
    /// The table and column that it looks rows up by.
    pub key: String,
    /// The lookup's share of all calls.
    pub share_of_calls: f64,
    /// Takes an array of different keys, and returns each key's rows with the key.
    pub query: String,
    /// How many keys it was tried on.
    pub keys: usize,
    /// The rows that it returned for them, which are those of the lookups.
    pub rows: usize,
    /// Those lookups one by one, against the one statement. Both ran under the setup.
    pub measurement: Measurement,
}

/// One change to the database.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct AdvisedChange {
    /// Its name within the run.
    pub id: String,
    /// What it does, in one line.
    pub title: String,
    /// Its kind.
    pub kind: Option<Kind>,
    /// SQL that runs as printed in psql.
    pub setup: Vec<String>,
    /// SQL that takes the setup back.
    pub undo: Vec<String>,
    /// What the setup does.
    pub changes: Vec<Change>,
    /// Its measured size.
    pub bytes: u64,
    /// How long it took to build on the fork.
    pub build_ms: f64,
    /// The ids of the statements whose plans use it.
    pub serves: Vec<String>,
    /// The ids of the writes that keep it up to date.
    pub maintained_by: Vec<String>,
    /// Whether it rests on guessed parameter values.
    pub guessed: bool,
    /// Hazards, and what else its user should know.
    pub warnings: Vec<String>,
}

/// What the advice up to some point would give.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct StoragePoint {
    /// The id of the advice that is added here.
    pub advice: String,
    /// The size of all up to here.
    pub bytes: u64,
    /// The objective's speedup, estimated from the times of single plans.
    pub estimated_speedup: f64,
}

/// Why an index that exists may be needless.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Needless {
    /// Another index is the same.
    Duplicate,
    /// Another index does all that it does.
    Redundant,
    /// The workload accounts for all its scans, and with the advice no plan uses it.
    Replaced,
    /// The source's counters show no scan of it, and no measured plan uses it.
    #[default]
    Unused,
}

/// An index that exists and may be needless.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct NeedlessIndex {
    /// Its name.
    pub name: String,
    /// Its table.
    pub table: TableName,
    /// What is wrong with it.
    pub finding: Needless,
    /// The index, existing or advised, that does its work.
    pub covered_by: Option<String>,
    /// Its size.
    pub bytes: Option<u64>,
    /// Whether the setup drops it. This and the rest are known only with the kind `drop_index`.
    pub dropped: bool,
    /// Why it stays all the same.
    pub kept_because: Option<String>,
    /// Its scans, on all servers whose counters were read.
    pub scans: Option<u64>,
    /// The rows that were written to its table, but for heap-only updates. Each needs an entry, unless it is partial.
    pub writes: Option<u64>,
}

/// How far back one server's counters of index scans go.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct CounterAge {
    /// `the source`, or `replica 1` and so on in the order given.
    pub server: String,
    /// The seconds since they began.
    pub seconds: f64,
    /// The database's were never reset, so that is the age of the server's, and the database may be younger.
    pub upper_bound: bool,
}

impl CounterAge {
    /// The age in words, such as `at most 3 days`.
    pub fn in_words(&self) -> String {
        let units = [("days", 86_400.0), ("hours", 3600.0), ("minutes", 60.0)];
        let (unit, length) =
            units.into_iter().find(|it| self.seconds >= 2.0 * it.1).unwrap_or(("seconds", 1.0));
        format!("{}{:.0} {unit}", if self.upper_bound { "at most " } else { "" }, self.seconds / length)
    }
}

/// A setting that helps most statements and harms none. It is not in the setup, since it also reaches statements
/// that the workload does not hold.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct SharedSetting {
    /// Its name.
    pub name: String,
    /// Its value.
    pub value: String,
    /// SQL that makes it the default for the workload's roles, or else for the database.
    pub setup: Vec<String>,
    /// SQL that takes that back.
    pub undo: Vec<String>,
    /// The ids of the statements that are clearly faster with it.
    pub serves: Vec<String>,
}

/// How much a search did.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct SearchEffort {
    /// Indexes that were built on the fork.
    pub indexes_built: usize,
    /// Indexes that were first screened with HypoPG.
    pub indexes_screened: usize,
    /// Different plans that were met.
    pub plans_seen: usize,
    /// Those that were run.
    pub plans_timed: usize,
    /// Rewrites and settings that were run.
    pub variants_timed: usize,
    /// The run on the blackboard whose advice it started from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_from: Option<String>,
    /// Why it ended: `converged`, `time_budget` or `stopped`.
    pub ended: String,
}

/// What to change for a whole workload, and the evidence. Drawn parameter values come from tables' rows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Tuning {
    /// See [`FORMAT_VERSION`](crate::FORMAT_VERSION).
    pub format_version: u32,
    /// Always `tune`.
    pub command: String,
    /// The run's name.
    pub run_id: String,
    /// When it began, in RFC 3339.
    pub started_at: String,
    /// How long it took.
    pub elapsed_ms: f64,
    /// The source.
    pub database: DatabaseInfo,
    /// A digest of each changed table's definition at the source, by quoted name.
    pub table_digests: BTreeMap<String, String>,
    /// The fork; absent when there was nothing to measure.
    pub fork: Option<ForkInfo>,
    /// What the search went by.
    pub objective: Objective,
    /// The measured speedup by that objective, with each statement's own text and settings.
    pub speedup: Option<f64>,
    /// The same under the setup alone.
    pub setup_speedup: Option<f64>,
    /// The measured speedup of the time over all calls.
    pub total_time_speedup: Option<f64>,
    /// The geometric mean of the measured speedups.
    pub geometric_mean_speedup: Option<f64>,
    /// The share of the source's recorded time that is in measured statements.
    pub measured_share: Option<f64>,
    /// The most that the advice could take.
    pub storage_budget_bytes: Option<u64>,
    /// What it takes.
    pub bytes: u64,
    /// SQL that makes every change, and runs as printed in psql.
    pub setup: Vec<String>,
    /// SQL that takes the setup back.
    pub undo: Vec<String>,
    /// What the setup does.
    pub changes: Vec<Change>,
    /// Whether some advice rests on guessed parameter values.
    pub guessed: bool,
    /// Each change, the one that gives most for its size first.
    pub advice: Vec<AdvisedChange>,
    /// Settings that can be made once, in place of each statement's own.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shared_settings: Vec<SharedSetting>,
    /// The gain against the storage.
    pub storage_curve: Vec<StoragePoint>,
    /// Every statement.
    pub statements: Vec<TunedStatement>,
    /// How many records of the sources are not among the statements, by the reason.
    pub ignored: BTreeMap<String, u64>,
    /// Indexes that exist and may be needless.
    pub needless_indexes: Vec<NeedlessIndex>,
    /// The size of those that the setup drops.
    pub freed_bytes: u64,
    /// The counters by which those were judged.
    pub counters: Vec<CounterAge>,
    /// How much the search did.
    pub search: SearchEffort,
    /// With no advice, why that may not mean that there is none to give. These are among the warnings too.
    pub inconclusive: Vec<String>,
    /// Reasons to read the figures with care.
    pub warnings: Vec<String>,
    /// What each language model was asked for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub model_use: Vec<ModelUse>,
    /// Every prompt that was sent.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub prompts: Vec<Prompt>,
    /// The file that holds this result.
    pub saved_to: Option<String>,
}

impl Tuning {
    /// Whether it advises anything: a change, a rewrite or a setting.
    pub fn has_advice(&self) -> bool {
        !self.setup.is_empty() || self.statements.iter().any(|s| s.query.is_some() || !s.settings.is_empty())
    }
}
