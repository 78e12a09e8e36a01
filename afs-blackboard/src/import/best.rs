//! The best-per-query file: for each query its best rewrite in full, and the figures of all attempts.

use serde_json::{Map, Value};

use super::record::Record;
use super::{ImportOptions, Refusal, worker};
use crate::error::Flaw;
use crate::{Entry, names};

type Fields = Map<String, Value>;

pub(super) fn convert(mut file: Fields, options: &ImportOptions) -> Vec<Result<Entry, Refusal>> {
    let Some(Value::Object(queries)) = file.shift_remove("queries") else { return Vec::new() };
    let options = placed(&file, options);
    // The file's totals, principles and anti-patterns belong to no attempt, and go with the first.
    let mut scalars = file.clone();
    scalars.retain(|_, value| !value.is_array() && !value.is_object());
    let mut header = Some(file);

    let mut entries = Vec::new();
    for (id, query) in queries {
        let Value::Object(query) = query else {
            entries.push(Err(Flaw::Broken(format!("query {id:?} is not a JSON object")).into()));
            continue;
        };
        for attempt in attempts(&id, query) {
            entries.push(attempt.map_err(Refusal::from).and_then(|mut record| {
                record.attach("file", header.take().unwrap_or_else(|| scalars.clone()).into());
                convert_attempt(record, &options)
            }));
        }
    }
    entries
}

/// The file names its engine, and its dataset as `ENGINE_BENCHMARK`.
fn placed(file: &Fields, options: &ImportOptions) -> ImportOptions {
    let text = |name| file.get(name).and_then(Value::as_str).filter(|text| !text.is_empty());
    let of_dataset = text("dataset").and_then(|dataset| dataset.split_once('_')).map(|(engine, _)| engine);
    let of_dataset =
        of_dataset.filter(|engine| ["postgresql", "duckdb"].contains(&&*names::canonical_engine(engine)));
    let engine = text("engine").or(of_dataset).map(String::from).or_else(|| options.engine.clone());
    let prefix = format!("{}_", engine.as_deref().unwrap_or_default());
    let of_dataset =
        text("dataset").map(|dataset| dataset.strip_prefix(&prefix).unwrap_or(dataset).to_owned());
    ImportOptions { engine, benchmark: options.benchmark.clone().or(of_dataset) }
}

/// One record for each attempt at a query, each with the query's id and SQL.
///
/// The best rewrite's SQL and reasoning go to the attempt that its provenance names. Its figures often come from a
/// later timing, so they stay under `best` and the attempt keeps its own. If no attempt is named, it is one itself.
fn attempts(id: &str, mut best: Fields) -> Vec<Result<Record, Flaw>> {
    let mut listed = match best.get_mut("all_attempts") {
        Some(Value::Array(listed)) => std::mem::take(listed),
        _ => Vec::new(),
    };
    best.retain(|name, value| name != "all_attempts" || !crate::json::is_blank(value));
    let query_id = best.shift_remove("query_id").filter(|id| !id.is_null()).unwrap_or_else(|| id.into());
    let original_sql = best.shift_remove("original_sql");

    let provenance = best.get("provenance").and_then(Value::as_object).cloned().unwrap_or_default();
    let agrees = |attempt: &Value, name: &str| attempt[name] == *provenance.get(name).unwrap_or(&Value::Null);
    let same_worker =
        |attempt: &Value| attempt.is_object() && agrees(attempt, "run") && agrees(attempt, "worker_id");
    let named = listed
        .iter()
        .position(|attempt| same_worker(attempt) && agrees(attempt, "iteration"))
        .or_else(|| {
            listed.iter().position(|attempt| same_worker(attempt) && !provenance.contains_key("iteration"))
        });
    match named.and_then(|at| listed[at].as_object_mut()) {
        Some(attempt) => {
            for name in ["optimized_sql", "changes_description"] {
                if let (false, Some(value)) = (attempt.contains_key(name), best.get(name)) {
                    attempt.insert(name.into(), value.clone());
                    best.shift_remove(name);
                }
            }
            attempt.insert("best".into(), best.into());
        }
        None => {
            best.extend(provenance);
            listed.push(best.into());
        }
    }
    let with_query = |mut attempt: Value| {
        if let Some(fields) = attempt.as_object_mut() {
            fields.entry("query_id").or_insert(query_id.clone());
            fields.entry("original_sql").or_insert(original_sql.clone().into());
        }
        Record::from_value(attempt, &format!("an attempt at query {id:?}"))
    };
    listed.into_iter().map(with_query).collect()
}

fn convert_attempt(mut record: Record, options: &ImportOptions) -> Result<Entry, Refusal> {
    let mut entry = record.begin("query_id", options)?;
    entry.base.original_sql = record.take("original_sql");

    entry.opt.worker_id = record.take("worker_id");
    entry.opt.approach = entry.opt.worker_id.map(|_| worker::APPROACH.into());
    entry.opt.strategy = record.take("strategy");
    entry.opt.iteration = record.take("iteration");
    entry.opt.optimized_sql = record.take("optimized_sql");

    entry.principle.what = record.take("changes_description");
    let first_applied = record.copy::<Vec<String>>("transforms").into_iter().next();
    let of_best = record.get("best")["principle"].as_str().filter(|name| !name.is_empty()).map(String::from);
    entry.principle.transform_type = record.take::<Option<String>>("principle").or(first_applied).or(of_best);

    let speedup = if record.get("speedup").is_null() { "best_speedup" } else { "speedup" };
    record.take_outcome(&mut entry, [speedup, "original_ms", "optimized_ms"]);
    entry.provenance.run_id = record.take("run");
    entry.provenance.model = record.take("model");
    Ok(record.finish(entry, "best_per_query"))
}
