//! The plan scanner's records: observations of one query under some settings, and findings drawn from many.

use serde_json::{Map, Value};

use super::record::Record;
use super::{ImportOptions, Refusal};
use crate::{Entry, ScannerFinding, Status, names};

fn begin(record: &mut Record, id_field: &str, options: &ImportOptions) -> Result<Entry, Refusal> {
    // The scanner was written for PostgreSQL, and shares its folders with other engines' files. Only settings that
    // are not PostgreSQL's tell of another.
    let flags = record.copy::<Map<String, Value>>("flags");
    let given = options.engine.clone().filter(|_| !flags.is_empty());
    let engine =
        names::engine_of_settings(flags.keys()).map(String::from).or(given).or(Some("postgresql".into()));
    let mut entry = record.begin(id_field, &ImportOptions { engine, ..options.clone() })?;
    entry.opt.approach = Some("plan_scanner".into());
    Ok(entry)
}

/// Most observations compare only the planner's costs. A ratio of costs is no speedup (turning a method off adds a
/// huge penalty to them), so those entries are `NEUTRAL` with the speedup unknown, and the ratio stays in `source`.
pub(super) fn convert_observation(mut record: Record, options: &ImportOptions) -> Result<Entry, Refusal> {
    let mut entry = begin(&mut record, "query_id", options)?;
    entry.base.timestamp = record.take("timestamp");
    entry.opt.strategy = record.take("combo_name");
    entry.principle.transform_type = Some("config_tuning".into());
    entry.config.settings = record.take("flags");
    entry.tags =
        record.copy::<Vec<String>>("vulnerability_types").iter().map(|name| name.to_lowercase()).collect();
    record.take_outcome(&mut entry, ["wall_speedup", "baseline_ms", "combo_ms"]);

    let mut finding = ScannerFinding::default();
    finding.claim = record.take("summary");
    finding.category = record.take("category");
    finding.setting_tested = entry.config.settings.clone();
    finding.baseline_time_ms = entry.outcome.timing.get("original_ms").and_then(Value::as_f64);
    finding.modified_time_ms = entry.outcome.timing.get("optimized_ms").and_then(Value::as_f64);
    finding.applicable_queries = entry.id.iter().cloned().collect();

    if record.get("source") == "stacking" {
        // These were timed with a rewrite. The figure for the settings alone is only in the summary.
        entry.config.impact_combined = entry.outcome.speedup;
        entry.config.impact_additive = finding.claim.as_deref().and_then(settings_alone);
    } else {
        entry.config.impact_additive = entry.outcome.speedup;
    }
    entry.principle.what = finding.claim.clone();
    entry.scanner_finding = Some(finding);
    Ok(record.finish(entry, "scanner_observation"))
}

fn settings_alone(summary: &str) -> Option<f64> {
    summary.split_once("Config alone ")?.1.split_once('x')?.0.parse().ok()
}

pub(super) fn convert_findings(
    mut file: Map<String, Value>,
    options: &ImportOptions,
) -> Vec<Result<Entry, Refusal>> {
    let Some(Value::Array(findings)) = file.shift_remove("findings") else { return Vec::new() };
    let convert = |finding| {
        let mut record = Record::from_value(finding, "a finding")?;
        record.attach("file", file.clone().into());
        convert_finding(record, options)
    };
    findings.into_iter().map(convert).collect()
}

/// A finding is about many queries, so it goes by its own id. It has no timing of its own.
pub(super) fn convert_finding(mut record: Record, options: &ImportOptions) -> Result<Entry, Refusal> {
    let mut entry = begin(&mut record, "id", options)?;
    entry.base.timestamp = record.get("file")["metadata"]["extracted_at"].as_str().map(String::from);
    entry.principle.what = record.copy("claim");
    entry.principle.mechanism = record.take("mechanism");
    entry.principle.supporting_evidence = record.take("evidence_summary");
    entry.principle.confidence = record.take("confidence");
    entry.outcome.status = Some(Status::Neutral);
    entry.tags = vec!["finding".into()];

    let mut finding = ScannerFinding::default();
    finding.claim = record.take("claim");
    finding.category = record.take("category");
    finding.implication = record.take("implication");
    finding.boundaries = record.take("boundaries");
    finding.applicable_queries = record.take("supporting_queries");
    entry.scanner_finding = Some(finding);
    Ok(record.finish(entry, "scanner_finding"))
}
