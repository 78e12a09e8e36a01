//! Entries as flat columns, for CSV, Parquet and Arrow alike.

use std::borrow::Cow;

use serde_json::{Map, Value};

use crate::error::Result;
use crate::{Entry, ScannerFinding, Selection, head, json};

pub(crate) struct Row {
    attempt_id: String,
    /// The `id`, which may have been a number or only in `base`.
    query: String,
    /// These two are as searches see them.
    status: String,
    speedup: Option<f64>,
    likeness: Option<f64>,
    entry: Entry,
    /// The length of its line.
    #[cfg_attr(not(feature = "arrow"), expect(dead_code))]
    pub(crate) bytes: usize,
}

impl Selection {
    pub(crate) fn rows(&self) -> impl Iterator<Item = Result<Row>> + Send + use<> {
        let rows = self.read(|line| {
            let entry = line.parse::<Entry>()?.masked();
            Ok(head::read(line, |head| Row {
                attempt_id: head.identity().to_string(),
                query: head.query().into(),
                status: head.status().into(),
                speedup: head.speedup(),
                likeness: None,
                entry,
                bytes: line.len(),
            })?)
        });
        let found = self.clone();
        rows.enumerate()
            .map(move |(at, row)| Ok(Row { likeness: found.likeness().map(|all| all[at]), ..row? }))
    }

    /// Each with its name.
    pub(crate) fn columns(&self) -> &'static [(&'static str, Column)] {
        &COLUMNS[usize::from(self.likeness().is_none())..]
    }
}

type Cell<'a> = Option<Cow<'a, str>>;

/// A column's type, and how to get its value. Unknown is null.
pub(crate) enum Column {
    Text(fn(&Row) -> Cell<'_>),
    Float(fn(&Row) -> Option<f64>),
    Integer(fn(&Row) -> Option<i64>),
    Flag(fn(&Row) -> Option<bool>),
    Names(fn(&Row) -> Vec<&str>),
    /// A list whose items have commas of their own.
    Sentences(fn(&Row) -> Vec<&str>),
    /// In ISO 8601.
    Time(fn(&Row) -> Cell<'_>),
}
use Column::{Flag, Float, Integer, Names, Sentences, Text, Time};

const COLUMNS: &[(&str, Column)] = &[
    ("likeness", Float(|row| row.likeness)),
    ("id", Text(|row| Some(row.query.as_str().into()))),
    ("engine", Text(|row| text(&row.entry.base.engine))),
    ("benchmark", Text(|row| text(&row.entry.base.benchmark))),
    ("status", Text(|row| Some(row.status.as_str().into()).filter(|_| !row.status.is_empty()))),
    ("speedup", Float(|row| row.speedup)),
    ("speedup_type", Text(|row| text(&row.entry.outcome.speedup_type))),
    ("original_ms", Float(|row| row.entry.outcome.timing.get("original_ms")?.as_f64())),
    ("optimized_ms", Float(|row| row.entry.outcome.timing.get("optimized_ms")?.as_f64())),
    ("rows_match", Flag(|row| row.entry.outcome.rows_match())),
    ("checksum_match", Flag(|row| validation(row, "checksum_match")?.as_bool())),
    ("validation_confidence", Text(|row| value(validation(row, "confidence")?))),
    ("error", Text(|row| value(&row.entry.outcome.error))),
    ("transform_type", Text(|row| text(&row.entry.principle.transform_type))),
    ("transforms", Names(|row| row.entry.transforms())),
    ("gap_exploited", Text(|row| text(&row.entry.principle.gap_exploited))),
    ("what", Text(|row| text(&row.entry.principle.what))),
    ("why", Text(|row| text(&row.entry.principle.why))),
    ("mechanism", Text(|row| text(&row.entry.principle.mechanism))),
    ("supporting_evidence", Text(|row| text(&row.entry.principle.supporting_evidence))),
    ("confidence", Text(|row| text(&row.entry.principle.confidence))),
    ("tags", Names(|row| list(&row.entry.tags))),
    ("query_id", Text(|row| text(&row.entry.base.query_id))),
    ("canonical_query", Text(|row| Some(crate::names::canonical_query(&row.query)))),
    ("fingerprint", Text(fingerprint)),
    ("timestamp", Time(|row| text(&row.entry.base.timestamp))),
    ("original_sql", Text(|row| text(&row.entry.base.original_sql))),
    ("optimized_sql", Text(|row| text(&row.entry.opt.optimized_sql))),
    ("approach", Text(|row| text(&row.entry.opt.approach))),
    ("worker_id", Integer(|row| row.entry.opt.worker_id)),
    ("strategy", Text(|row| text(&row.entry.opt.strategy))),
    ("iteration", Integer(|row| row.entry.opt.iteration)),
    ("examples_used", Names(|row| list(&row.entry.opt.examples_used))),
    ("engine_profile_version", Text(|row| text(&row.entry.opt.engine_profile_version))),
    ("business_intent", Text(|row| text(&row.entry.semantics.business_intent))),
    ("tables_accessed", Names(|row| list(&row.entry.semantics.tables_accessed))),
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
    ("boundaries", Sentences(|row| finding(row).map_or(Vec::new(), |it| list(&it.boundaries)))),
    ("applicable_queries", Names(|row| finding(row).map_or(Vec::new(), |it| list(&it.applicable_queries)))),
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
    ("recorded_speedup", Float(|row| row.entry.outcome.speedup)),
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

fn list(items: &[String]) -> Vec<&str> {
    items.iter().map(String::as_str).collect()
}

fn fingerprint(row: &Row) -> Cell<'_> {
    let of_sql = || row.entry.base.original_sql.as_deref().map(|sql| afs_sql::fingerprint(sql).into());
    text(&row.entry.base.fingerprint).filter(|stored| !stored.is_empty()).or_else(of_sql)
}

fn object(fields: &Map<String, Value>) -> Cell<'static> {
    serde_json::to_string(fields).ok().filter(|_| !fields.is_empty()).map(Cow::from)
}
