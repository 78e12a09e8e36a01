//! What only a few rows can tell: the stored size of large values, and the shape of documents.

use afs_core::{self as core, Error, QueryExecutor, Result, TypeCategory, quote_ident};
use afs_recommend::{Field, Table};
use serde::Deserialize;

use super::LIMIT;

const ROWS: u32 = 200;
/// With fewer documents, a key that most of them share could still be someone's data.
const FEWEST_DOCUMENTS: u32 = 20;
const MOST_FIELDS: u32 = 20;
/// Larger documents are measured but not opened.
const LARGEST_OPENED_BYTES: u32 = 100_000;

#[derive(Deserialize)]
struct Sample {
    rows: u64,
    bytes: Option<f64>,
    raw: Option<f64>,
    deviation: Option<f64>,
    keys: Option<f64>,
    holds_json: Option<bool>,
    fields: Option<Vec<Field>>,
}

pub(super) fn can_be_large(column: &core::Column) -> bool {
    use TypeCategory::{Bytes, Json, Jsonb};
    matches!(column.category, Json | Jsonb | Bytes) || is_free_text(column) || column.base_type == "xml"
}

fn is_free_text(column: &core::Column) -> bool {
    matches!(column.base_type.as_str(), "text" | "character varying")
}

/// Fills in the table's large columns. False if it has some and no row could be seen.
pub(super) async fn read(
    session: &dyn QueryExecutor,
    relation: &core::Table,
    table: &mut Table,
) -> Result<bool> {
    let rows = table.num_rows.unwrap_or(0) as f64;
    let large: Vec<_> = relation
        .columns
        .iter()
        .zip(&mut table.columns)
        .filter(|(source, _)| can_be_large(source) || source.category == TypeCategory::Text)
        .collect();
    if large.is_empty() || rows == 0.0 {
        return Ok(true);
    }
    // Twice the pages that should be needed, so that the sample is spread over the table and seldom short.
    let percentage = (100.0 * 2.0 * f64::from(ROWS) / rows).min(100.0);
    let pages = relation.bytes.unwrap_or(0) as f64 / 8192.0;
    let percentage = percentage.max((100.0 * 30.0 / pages.max(1.0)).min(100.0));
    let names: Vec<_> = large.iter().map(|(source, _)| quote_ident(&source.name)).collect();
    let measures: Vec<_> =
        large.iter().zip(&names).map(|((source, _), name)| measure(source, name)).collect();
    let sql = format!(
        "WITH sample AS MATERIALIZED (SELECT {} FROM {} TABLESAMPLE SYSTEM ({percentage:.9}) ORDER BY random() LIMIT {ROWS})
         SELECT {} FROM sample s",
        names.join(", "),
        relation.name,
        measures.join(", ")
    );
    let answers = session.query(&sql, LIMIT).await?.into_iter().flatten().flatten();
    let tenths = |bytes: f64| (bytes * 10.0).round() / 10.0;
    for ((_, column), answer) in large.into_iter().zip(answers) {
        let sample: Sample =
            serde_json::from_str(&answer).map_err(|cause| Error::io("read a sample", cause))?;
        if sample.rows == 0 {
            return Ok(false);
        }
        column.avg_size = Some(tenths(sample.bytes.unwrap_or(0.0)));
        (column.raw_size, column.size_deviation) = (sample.raw.map(f64::round), sample.deviation.map(tenths));
        (column.holds_json, column.json_keys) = (sample.holds_json, sample.keys.map(f64::round));
        column.fields = sample.fields.unwrap_or_default();
    }
    Ok(true)
}

/// `pg_column_size` gives a value's stored size without fetching it.
fn measure(column: &core::Column, name: &str) -> String {
    let shape = match column.category {
        _ if is_free_text(column) => {
            format!(
                ", 'holds_json', bool_and(left(s.{name}, 40) COLLATE \"C\" ~ '^[[:space:]]*[{{][[:space:]]*[\"}}]')"
            )
        }
        TypeCategory::Json | TypeCategory::Jsonb => {
            let json = if column.category == TypeCategory::Json { "json" } else { "jsonb" };
            format!(
                ", 'keys', avg(CASE WHEN pg_column_size(s.{name}) < {LARGEST_OPENED_BYTES}
                                   THEN cardinality(string_to_array(s.{name}::text COLLATE \"C\", ':')) END),
                 'fields', (
                   WITH opened AS MATERIALIZED (
                       SELECT o.{name} AS document FROM sample o
                       WHERE CASE WHEN pg_column_size(o.{name}) < {LARGEST_OPENED_BYTES} THEN {json}_typeof(o.{name}) = 'object' END)
                   SELECT json_agg(json_build_object('path', ARRAY[key], 'numeric', numbers, 'avg_size', bytes)) FROM (
                       SELECT key, bool_and({json}_typeof(value) = 'number') AS numbers,
                       (sum(1 + octet_length(btrim(value::text, '\"'))) / (SELECT count(*) FROM sample)::float8)::int AS bytes FROM opened, {json}_each(document)
                       WHERE {json}_typeof(value) IN ('string', 'number', 'boolean') GROUP BY key
                       HAVING count(*) >= {FEWEST_DOCUMENTS} AND count(*) * 2 > (SELECT count(*) FROM opened)
                          AND avg(length(value::text)) < 200
                       ORDER BY count(*) DESC, key LIMIT {MOST_FIELDS}) common)"
            )
        }
        _ => String::new(),
    };
    let (size, raw) = (
        format!("coalesce(pg_column_size(s.{name}), 0)"),
        match column.category {
            TypeCategory::Text | TypeCategory::Bytes => format!("octet_length(s.{name})"),
            _ => format!(
                "CASE WHEN pg_column_size(s.{name}) < {LARGEST_OPENED_BYTES} THEN octet_length(s.{name}::text) ELSE pg_column_size(s.{name}) END"
            ),
        },
    );
    format!(
        "json_build_object('rows', count(*), 'bytes', avg({size}), 'deviation', stddev_pop({size}), 'raw', avg(coalesce({raw}, 0)){shape})"
    )
}
