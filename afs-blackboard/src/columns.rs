//! Entries as flat columns, for CSV, Parquet and Arrow alike.

use std::borrow::Cow;

use serde_json::{Map, Value};

use crate::error::Result;
use crate::{Entry, ScannerFinding, Selection, Status, head, json};

pub(crate) struct Row {
    attempt_id: String,
    /// The `id`, which may have been a number or only in `base`.
    query: String,
    entry: Entry,
    /// The length of its line.
    #[cfg_attr(not(feature = "arrow"), expect(dead_code))]
    pub(crate) bytes: usize,
}

impl Selection {
    pub(crate) fn rows(&self) -> impl Iterator<Item = Result<Row>> + Send + use<> {
        self.read(|line| {
            let (attempt_id, query) =
                head::read(line, |head| (head.identity().to_string(), head.query().into()))?;
            Ok(Row { attempt_id, query, entry: line.parse::<Entry>()?.masked(), bytes: line.len() })
        })
    }
}

type Cell<'a> = Option<Cow<'a, str>>;

/// A column's type, and how to get its value. Unknown is null.
pub(crate) enum Column {
    Text(fn(&Row) -> Cell<'_>),
    Float(fn(&Row) -> Option<f64>),
    Integer(fn(&Row) -> Option<i64>),
    Flag(fn(&Row) -> Option<bool>),
}
use Column::{Flag, Float, Integer, Text};

pub(crate) const COLUMNS: &[(&str, Column)] = &[
    ("id", Text(|row| Some(row.query.as_str().into()))),
    ("engine", Text(|row| text(&row.entry.base.engine))),
    ("benchmark", Text(|row| text(&row.entry.base.benchmark))),
    ("status", Text(|row| row.entry.outcome.status.as_ref().map(Status::as_str).map(Cow::from))),
    ("speedup", Float(|row| row.entry.outcome.speedup)),
    ("speedup_type", Text(|row| text(&row.entry.outcome.speedup_type))),
    ("original_ms", Float(|row| row.entry.outcome.timing.get("original_ms")?.as_f64())),
    ("optimized_ms", Float(|row| row.entry.outcome.timing.get("optimized_ms")?.as_f64())),
    ("rows_match", Flag(|row| row.entry.outcome.rows_match())),
    ("checksum_match", Flag(|row| validation(row, "checksum_match")?.as_bool())),
    ("validation_confidence", Text(|row| value(validation(row, "confidence")?))),
    ("error", Text(|row| value(&row.entry.outcome.error))),
    ("transform_type", Text(|row| text(&row.entry.principle.transform_type))),
    ("transforms", Text(|row| names(&row.entry.transforms()))),
    ("gap_exploited", Text(|row| text(&row.entry.principle.gap_exploited))),
    ("what", Text(|row| text(&row.entry.principle.what))),
    ("why", Text(|row| text(&row.entry.principle.why))),
    ("mechanism", Text(|row| text(&row.entry.principle.mechanism))),
    ("supporting_evidence", Text(|row| text(&row.entry.principle.supporting_evidence))),
    ("confidence", Text(|row| text(&row.entry.principle.confidence))),
    ("tags", Text(|row| names(&row.entry.tags))),
    ("query_id", Text(|row| text(&row.entry.base.query_id))),
    ("canonical_query", Text(|row| Some(crate::names::canonical_query(&row.query)))),
    ("fingerprint", Text(|row| text(&row.entry.base.fingerprint))),
    ("timestamp", Text(|row| text(&row.entry.base.timestamp))),
    ("original_sql", Text(|row| text(&row.entry.base.original_sql))),
    ("optimized_sql", Text(|row| text(&row.entry.opt.optimized_sql))),
    ("approach", Text(|row| text(&row.entry.opt.approach))),
    ("worker_id", Integer(|row| row.entry.opt.worker_id)),
    ("strategy", Text(|row| text(&row.entry.opt.strategy))),
    ("iteration", Integer(|row| row.entry.opt.iteration)),
    ("examples_used", Text(|row| names(&row.entry.opt.examples_used))),
    ("engine_profile_version", Text(|row| text(&row.entry.opt.engine_profile_version))),
    ("business_intent", Text(|row| text(&row.entry.semantics.business_intent))),
    ("tables_accessed", Text(|row| names(&row.entry.semantics.tables_accessed))),
    ("join_pattern", Text(|row| text(&row.entry.semantics.join_pattern))),
    ("aggregation_type", Text(|row| text(&row.entry.semantics.aggregation_type))),
    ("filter_selectivity", Float(|row| row.entry.semantics.filter_selectivity)),
    ("query_archetype", Text(|row| text(&row.entry.semantics.query_archetype))),
    ("settings", Text(|row| object(&row.entry.config.settings))),
    ("reasoning", Text(|row| object(&row.entry.config.reasoning))),
    ("impact_additive", Float(|row| row.entry.config.impact_additive)),
    ("impact_combined", Float(|row| row.entry.config.impact_combined)),
    ("claim", Text(|row| text(&finding(row)?.claim))),
    ("category", Text(|row| text(&finding(row)?.category))),
    ("setting_tested", Text(|row| object(&finding(row)?.setting_tested))),
    ("baseline_plan_cost", Float(|row| finding(row)?.baseline_plan_cost)),
    ("modified_plan_cost", Float(|row| finding(row)?.modified_plan_cost)),
    ("baseline_time_ms", Float(|row| finding(row)?.baseline_time_ms)),
    ("modified_time_ms", Float(|row| finding(row)?.modified_time_ms)),
    ("implication", Text(|row| text(&finding(row)?.implication))),
    ("boundaries", Text(|row| sentences(&finding(row)?.boundaries))),
    ("applicable_queries", Text(|row| names(&finding(row)?.applicable_queries))),
    ("run_id", Text(|row| text(&row.entry.provenance.run_id))),
    ("model", Text(|row| text(&row.entry.provenance.model))),
    ("provider", Text(|row| text(&row.entry.provenance.provider))),
    ("git_sha", Text(|row| text(&row.entry.provenance.git_sha))),
    ("reviewed", Flag(|row| row.entry.provenance.reviewed)),
    ("attempt_id", Text(|row| Some(row.attempt_id.as_str().into()))),
    ("schema_version", Text(|row| text(&row.entry.version.schema_version))),
    ("entry_version", Integer(|row| row.entry.version.entry_version)),
    ("superseded_by", Text(|row| text(&row.entry.version.superseded_by))),
    ("version_status", Text(|row| text(&row.entry.version.status))),
    ("trial", Text(|row| value(validation(row, "trial")?))),
    ("source", Text(|row| value(validation(row, "source")?))),
];

fn finding(row: &Row) -> Option<&ScannerFinding> {
    row.entry.scanner_finding.as_ref()
}

fn validation<'a>(row: &'a Row, name: &str) -> Option<&'a Value> {
    row.entry.outcome.validation.get(name)
}

fn text(field: &Option<String>) -> Cell<'_> {
    field.as_deref().map(Cow::from)
}

fn value(value: &Value) -> Cell<'_> {
    (!json::is_blank(value)).then(|| json::plain(value))
}

fn names<T: std::borrow::Borrow<str>>(names: &[T]) -> Cell<'static> {
    (!names.is_empty()).then(|| names.join(",").into())
}

/// Sentences have commas of their own, so they go as JSON.
fn sentences(sentences: &[String]) -> Cell<'static> {
    (!sentences.is_empty()).then(|| Value::from(sentences).to_string().into())
}

fn object(fields: &Map<String, Value>) -> Cell<'static> {
    serde_json::to_string(fields).ok().filter(|_| !fields.is_empty()).map(Cow::from)
}
