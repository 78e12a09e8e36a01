//! Schema 2.0.

use std::str::FromStr;

use serde_json::{Map, Value};

use crate::error::{Error, Flaw};
use crate::field::{Field, section};
use crate::skim::Raw;
use crate::{Status, head, json};

/// The schema that entries are written in. Later minor versions are read too.
pub(crate) const SCHEMA_VERSION: &str = "2.0";

section! {
    /// One attempt at one query. Whatever is not known is `None` or empty, never zero.
    Entry {
        /// Names the query, not the attempt: see [`Entry::attempt_id`].
        id: Option<String>,
        /// The query as it came.
        base: Base,
        /// What was tried.
        opt: Opt,
        /// The idea behind it.
        principle: Principle,
        /// What the query does.
        semantics: Semantics,
        /// The settings that the attempt ran under.
        config: Config,
        /// What an experiment with settings showed about the planner.
        scanner_finding: Option<ScannerFinding>,
        /// What was measured.
        outcome: Outcome,
        /// Labels to search by; see [`tags_for`](crate::tags_for).
        tags: Vec<String>,
        /// Who made the attempt.
        provenance: Provenance,
        /// Which record of the attempt this is.
        version: Version,
    }
}

section! {
    /// The query as it came.
    Base {
        /// The same as the entry's `id`.
        query_id: Option<String>,
        /// Such as `postgresql` or `duckdb`.
        engine: Option<String>,
        /// A benchmark's name, or a database's.
        benchmark: Option<String>,
        /// The query, with its literals.
        original_sql: Option<String>,
        /// Shared by queries of one structure.
        fingerprint: Option<String>,
        /// When the attempt was made, in ISO 8601.
        timestamp: Option<String>,
    }
}

section! {
    /// What was tried.
    Opt {
        /// The kind of optimiser, such as `4w_worker` or `plan_scanner`.
        approach: Option<String>,
        /// Which of a run's workers made the attempt.
        worker_id: Option<i64>,
        /// The optimiser's name for its plan of attack.
        strategy: Option<String>,
        /// The round, from 0.
        iteration: Option<i64>,
        /// The rewritten query, if there is one.
        optimized_sql: Option<String>,
        /// The examples that the optimiser was shown.
        examples_used: Vec<String>,
        /// The engine profile that it was shown.
        engine_profile_version: Option<String>,
    }
}

section! {
    /// The idea behind an attempt.
    Principle {
        /// The change.
        what: Option<String>,
        /// The reason that it helped, or did not.
        why: Option<String>,
        /// How it acts on the plan.
        mechanism: Option<String>,
        /// The name under which like changes are counted.
        transform_type: Option<String>,
        /// What the engine failed to do by itself.
        gap_exploited: Option<String>,
        /// What the plans showed.
        supporting_evidence: Option<String>,
        /// `high`, `medium` or `low`.
        confidence: Option<String>,
    }
}

section! {
    /// What a query does.
    Semantics {
        /// The question that it answers.
        business_intent: Option<String>,
        /// The tables that it reads or writes.
        tables_accessed: Vec<String>,
        /// Such as `star_schema`.
        join_pattern: Option<String>,
        /// Such as `single_pass` or `multi_stage`.
        aggregation_type: Option<String>,
        /// The share of scanned rows that its filters keep.
        filter_selectivity: Option<f64>,
        /// The family of queries that it belongs to.
        query_archetype: Option<String>,
    }
}

section! {
    /// The settings that an attempt ran under.
    Config {
        /// Values by setting.
        settings: Map<String, Value>,
        /// `trigger`, `rationale`, `expected_benefit` and `risk_assessment`.
        reasoning: Map<String, Value>,
        /// The speedup of the settings alone.
        impact_additive: Option<f64>,
        /// The speedup of the settings together with the rewrite.
        impact_combined: Option<f64>,
    }
}

section! {
    /// What an experiment with settings showed about the planner.
    ScannerFinding {
        /// The finding, in a sentence.
        claim: Option<String>,
        /// The part of the planner, such as `join_method`.
        category: Option<String>,
        /// Values by setting.
        setting_tested: Map<String, Value>,
        /// The planner's estimate without the settings.
        baseline_plan_cost: Option<f64>,
        /// The planner's estimate with them.
        modified_plan_cost: Option<f64>,
        /// The measured time without the settings.
        baseline_time_ms: Option<f64>,
        /// The measured time with them.
        modified_time_ms: Option<f64>,
        /// What to do about it.
        implication: Option<String>,
        /// Where it holds.
        boundaries: Vec<String>,
        /// The queries that it was seen on.
        applicable_queries: Vec<String>,
    }
}

section! {
    /// What was measured.
    Outcome {
        /// `WIN`, `IMPROVED`, `NEUTRAL`, `REGRESSION`, `FAIL`, `ERROR`, or another tool's word.
        #[schemars(with = "Option<String>")]
        status: Option<Status>,
        /// The original's time over the attempt's.
        speedup: Option<f64>,
        /// How the speedup is known, such as `measured`.
        speedup_type: Option<String>,
        /// `original_ms` and `optimized_ms`.
        timing: Map<String, Value>,
        /// `confidence`, `rows_match` and `checksum_match`. AFS's own evidence is under `trial`, and whatever an
        /// imported record had beyond the schema is under `source`.
        validation: Map<String, Value>,
        /// Null, or an object with `category` and `message`.
        error: Value,
    }
}

section! {
    /// Who made an attempt.
    Provenance {
        /// The run that it was part of.
        run_id: Option<String>,
        /// The model or proposer.
        model: Option<String>,
        /// Who served it.
        provider: Option<String>,
        /// The commit of the tooling.
        git_sha: Option<String>,
        /// Whether the entry has been reviewed.
        reviewed: Option<bool>,
    }
}

section! {
    /// Which record of an attempt an entry is.
    Version {
        /// The version of the format, such as `2.0`.
        schema_version: Option<String>,
        /// Readers keep an attempt's highest version. None counts as 1.
        entry_version: Option<i64>,
        /// The attempt that replaces this one.
        superseded_by: Option<String>,
        /// `active` or `superseded`.
        status: Option<String>,
    }
}

impl Field for Option<ScannerFinding> {
    fn read(value: Value) -> Result<Self, Value> {
        if value.is_null() { Ok(None) } else { ScannerFinding::read(value).map(Some) }
    }
}

impl Entry {
    /// The first version of an attempt at a query, with every other field unknown.
    pub fn new(engine: &str, benchmark: &str, query: &str) -> Self {
        let mut entry = Self { id: Some(query.into()), ..Self::default() };
        entry.base.query_id = Some(query.into());
        entry.base.engine = Some(engine.into());
        entry.base.benchmark = Some(benchmark.into());
        entry.outcome.set_timing(None, None);
        for name in ["confidence", "rows_match", "checksum_match"] {
            entry.outcome.validation.insert(name.into(), Value::Null);
        }
        entry.version.schema_version = Some(SCHEMA_VERSION.into());
        entry.version.entry_version = Some(1);
        entry.version.status = Some("active".into());
        entry
    }

    /// The entry as one line of JSON, without a line ending.
    pub fn to_json(&self) -> String {
        // Every key is a string, so this cannot fail.
        serde_json::to_string(self).unwrap_or_default()
    }

    /// What all versions of one attempt share: a hash of its engine, benchmark, query, run, worker, round,
    /// settings, setup and rewritten SQL. `None` if the entry names no query.
    pub fn attempt_id(&self) -> Option<String> {
        head::read(&self.to_json(), |head| head.identity().to_string()).ok()
    }

    /// The speedup, unless the attempt failed or gave other rows.
    pub fn speedup(&self) -> Option<f64> {
        head::read(&self.to_json(), |head| head.speedup()).ok()?
    }

    /// A copy to correct and append, which then replaces this one.
    pub fn next_version(&self) -> Self {
        let mut next = self.clone();
        next.version.entry_version = Some(self.version.entry_version.unwrap_or(1).saturating_add(1));
        next
    }

    /// A copy to append, which retires this attempt in favour of another.
    pub fn superseded_by(&self, successor: &Entry) -> Self {
        let mut retired = self.next_version();
        retired.version.superseded_by = successor.attempt_id();
        retired.version.status = Some("superseded".into());
        retired
    }

    /// The principal transform, then any others that were applied with it.
    pub fn transforms(&self) -> Vec<&str> {
        let places = [("source", "transforms_applied"), ("source", "transforms"), ("trial", "transforms")];
        let lists = places.map(|(part, name)| self.outcome.validation.get(part)?.get(name)?.as_array());
        let applied = lists.into_iter().flatten().flatten().filter_map(Value::as_str);
        distinct(self.principle.transform_type.as_deref().into_iter().chain(applied))
    }

    pub(crate) fn from_json(value: Value) -> Result<Self, Flaw> {
        Self::read(value).map_err(|_| Flaw::Broken("an entry must be a JSON object".into()))
    }
}

/// The non-empty names, each once, in their order.
pub(crate) fn distinct<T: AsRef<str>>(names: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut seen = std::collections::HashSet::new();
    names
        .into_iter()
        .filter(|name| !name.as_ref().is_empty() && seen.insert(name.as_ref().to_owned()))
        .collect()
}

impl FromStr for Entry {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Ok(Self::from_json(json::parse(text).map_err(|error| json::broken(&error))?)?)
    }
}

impl<'de> serde::Deserialize<'de> for Entry {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_json(Value::deserialize(deserializer)?)
            .map_err(|flaw| serde::de::Error::custom(Error::from(flaw)))
    }
}

impl Outcome {
    /// Whether the attempt returned the original's rows, if that was checked.
    pub fn rows_match(&self) -> Option<bool> {
        Raw::from(&*self.validation.get("rows_match")?.to_string()).flag()
    }

    /// Records the times of the original and of the attempt, in milliseconds.
    pub fn set_timing(&mut self, original_ms: Option<f64>, optimized_ms: Option<f64>) {
        self.timing.insert("original_ms".into(), original_ms.into());
        self.timing.insert("optimized_ms".into(), optimized_ms.into());
    }
}
