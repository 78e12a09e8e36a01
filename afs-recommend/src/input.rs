//! The schema and workload to analyse, and reading them from JSON.

use std::fmt;

use afs_core::{Engine, Error, Result};
pub use afs_propose::MissingIndex;
use schemars::JsonSchema;
use serde::de::{self, DeserializeOwned, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};

use crate::number;

/// A schema with the statements that ran against it. Unknown JSON fields are ignored.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(expecting = "an object with `schema` and `workload`")]
#[non_exhaustive]
pub struct Input {
    /// Oracle or PostgreSQL. When absent, the column types decide.
    #[serde(default, deserialize_with = "engine", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("examples" = ["oracle", "postgresql"]))]
    pub engine: Option<Engine>,
    /// How long the executions were counted for. A day when absent.
    #[serde(default, deserialize_with = "number::optional_amount")]
    #[schemars(range(min = 0))]
    pub snapshot_duration_hours: Option<f64>,
    /// The schemas in which to look for a table name that several have.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub search_path: Vec<String>,
    /// What the collector could not see, repeated in the result.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub collection_notes: Vec<String>,
    /// What tells the source from other databases.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub database: Option<String>,
    /// Whether the server was built without `lz4`.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_false")]
    pub lacks_lz4: bool,
    /// The tables.
    #[serde(alias = "schema_metadata", alias = "current_schema")]
    pub schema: Schema,
    /// The statements.
    #[serde(alias = "workload_features", alias = "current_workload")]
    pub workload: Workload,
}

impl Input {
    /// Reads an input file's text. An error names the JSON path of the value at fault.
    pub fn from_json(text: &str) -> Result<Self> {
        from_json(text)
    }
}

/// Reads any of this crate's documents. An error names the JSON path of the value at fault.
pub fn from_json<T: DeserializeOwned>(text: &str) -> Result<T> {
    let mut json = serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}'));
    let value = serde_path_to_error::deserialize(&mut json).map_err(|error| {
        let cause = error.inner();
        Error::input(match error.path().to_string().as_str() {
            "." | "?" if !cause.is_data() => format!("not valid JSON: {cause}"),
            path if !cause.is_data() => format!("not valid JSON near {path}: {cause}"),
            "." => cause.to_string(),
            path => format!("{path}: {cause}"),
        })
    })?;
    json.end().map_err(|cause| Error::input(format!("not one JSON document: {cause}")))?;
    Ok(value)
}

/// The tables of a database.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(expecting = "an object with `tables`")]
#[non_exhaustive]
pub struct Schema {
    /// In JSON, a list or an object keyed by table name.
    #[serde(deserialize_with = "list_or_map")]
    #[schemars(schema_with = "list_or_map_schema")]
    pub tables: Vec<Table>,
    /// A statement on one of these counts as a statement on its tables.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub views: Vec<View>,
}

/// A stored query.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(expecting = "a view")]
#[non_exhaustive]
pub struct View {
    /// The view's name.
    pub name: String,
    /// Its schema or owner.
    #[serde(default)]
    pub schema: Option<String>,
    /// Its `SELECT`.
    pub definition: String,
}

/// One table. Names are as the catalog stores them.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(expecting = "a table")]
#[non_exhaustive]
pub struct Table {
    /// The table's name.
    pub name: String,
    /// Its schema or owner.
    #[serde(default)]
    pub schema: Option<String>,
    /// Its rows; absent when it has no statistics.
    #[serde(default, deserialize_with = "number::optional_count")]
    pub num_rows: Option<u64>,
    /// Bytes in an average row, large values included.
    #[serde(default, deserialize_with = "number::optional_amount")]
    #[schemars(range(min = 0))]
    pub avg_row_len: Option<f64>,
    /// Its columns, in order.
    pub columns: Vec<Column>,
    /// Whether the table is stored compressed.
    #[serde(default, deserialize_with = "or_default")]
    pub compression: bool,
    /// The columns of its primary key.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub primary_key: Vec<String>,
    /// The columns of each other unique key.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub unique_keys: Vec<Vec<String>>,
    /// Its references to other tables.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub foreign_keys: Vec<ForeignKey>,
    /// The key columns of each index; absent when unknown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub index_columns: Option<Vec<Vec<String>>>,
    /// Whether row-level security is on.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_false")]
    pub row_security: bool,
    /// Whether it is partitioned.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_false")]
    pub partitioned: bool,
    /// The pages of 8 kB that its rows lie in, without values that are stored apart.
    #[serde(default, deserialize_with = "number::optional_amount", skip_serializing_if = "Option::is_none")]
    pub pages: Option<f64>,
    /// Why it cannot gain a column, where a function counts on those that it has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fixed_columns: Option<String>,
}

/// One column.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(expecting = "a column")]
#[non_exhaustive]
pub struct Column {
    /// The column's name.
    pub name: String,
    /// Its type, as the engine writes it.
    pub data_type: String,
    /// Whether it allows nulls; absent when unknown.
    #[serde(default)]
    pub nullable: Option<bool>,
    /// Bytes in an average stored value.
    #[serde(default, deserialize_with = "number::optional_amount")]
    #[schemars(range(min = 0))]
    pub avg_size: Option<f64>,
    /// The same before compression.
    #[serde(default, deserialize_with = "number::optional_amount", skip_serializing_if = "Option::is_none")]
    pub raw_size: Option<f64>,
    /// The standard deviation of the stored sizes.
    #[serde(default, deserialize_with = "number::optional_amount", skip_serializing_if = "Option::is_none")]
    pub size_deviation: Option<f64>,
    /// The keys in an average document, at any depth.
    #[serde(default, deserialize_with = "number::optional_amount", skip_serializing_if = "Option::is_none")]
    pub json_keys: Option<f64>,
    /// How many different values it has.
    #[serde(default, deserialize_with = "number::optional_amount", skip_serializing_if = "Option::is_none")]
    pub distinct: Option<f64>,
    /// Whether a text column holds JSON. When absent, the workload's use of it decides.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub holds_json: Option<bool>,
    /// The top-level fields that most of its documents have.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<Field>,
    /// The compression method set on the column, such as `lz4`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compression_method: Option<String>,
    /// Its collation, where that is not the type's default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collation: Option<String>,
    /// Whether the database computes it.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_false")]
    pub generated: bool,
}

/// A scalar field of a JSON document.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Field {
    /// The keys that lead to it from the top of the document.
    pub path: Vec<String>,
    /// Whether it holds numbers.
    #[serde(default, deserialize_with = "or_default")]
    pub numeric: bool,
    /// The bytes that it would take in an average row, as a column of text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub avg_size: Option<u32>,
}

/// A reference to another table's key.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ForeignKey {
    /// The referring columns.
    pub columns: Vec<String>,
    /// The schema of the table referred to.
    #[serde(default)]
    pub referenced_schema: Option<String>,
    /// The table referred to.
    pub referenced_table: String,
    /// Its columns, in the order of `columns`.
    pub referenced_columns: Vec<String>,
}

/// The statements that ran during the snapshot.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(expecting = "an object with `queries`")]
#[non_exhaustive]
pub struct Workload {
    /// One entry for each distinct statement.
    pub queries: Vec<Query>,
    /// Checked but not used: shares are taken over the statements that could be analysed.
    #[serde(default, deserialize_with = "number::optional_count", skip_serializing_if = "Option::is_none")]
    pub total_executions: Option<u64>,
    /// Checked but not used.
    #[serde(default, deserialize_with = "number::optional_count", skip_serializing_if = "Option::is_none")]
    pub unique_patterns: Option<u64>,
}

/// One statement with its counters.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(expecting = "a query")]
#[non_exhaustive]
pub struct Query {
    /// Its name in reports. Its position when absent.
    #[serde(default)]
    pub query_id: Option<String>,
    /// Its text.
    pub sql_text: String,
    /// How often it ran during the snapshot.
    #[serde(deserialize_with = "number::count")]
    pub executions: u64,
    /// Its mean time.
    #[serde(deserialize_with = "number::amount")]
    #[schemars(range(min = 0))]
    pub avg_elapsed_time_ms: f64,
    /// The mean rows that it writes or returns.
    #[serde(default, deserialize_with = "number::optional_amount", skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub avg_rows: Option<f64>,
    /// The mean pages that it looks at.
    #[serde(default, deserialize_with = "number::optional_amount", skip_serializing_if = "Option::is_none")]
    pub avg_pages: Option<f64>,
    /// Its tables, besides those that the text names.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub tables: Vec<String>,
    /// How many joins it has. Counted in the text when absent or zero.
    #[serde(default, deserialize_with = "number::optional_count", skip_serializing_if = "Option::is_none")]
    pub join_count: Option<u64>,
    /// Its joins. Read from the text when absent.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub joins: Vec<Join>,
    /// The fraction of a document that this update changes.
    #[serde(
        default,
        deserialize_with = "number::optional_fraction",
        skip_serializing_if = "Option::is_none"
    )]
    #[schemars(range(min = 0, max = 1))]
    pub update_selectivity: Option<f64>,
    /// Its plan from `EXPLAIN (FORMAT JSON)`, which tells where its time goes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plan: Option<serde_json::Value>,
    /// The index that its plan most plainly lacks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub missing_index: Option<MissingIndex>,
    /// Other texts with the same answer.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub rewrites: Vec<Rewrite>,
}

/// Another text for a statement, with the same parameters.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Rewrite {
    /// The text.
    pub sql: String,
    /// The rules that made it.
    pub transforms: Vec<String>,
    /// Its plan from `EXPLAIN (FORMAT JSON)`.
    pub plan: serde_json::Value,
}

/// A join between two tables of a statement.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(expecting = "a join")]
#[non_exhaustive]
pub struct Join {
    /// One side.
    pub left_table: String,
    /// The other side.
    pub right_table: String,
    /// The columns taken from `right_table`.
    #[serde(default, deserialize_with = "or_default")]
    pub columns_fetched: Vec<String>,
    /// The fraction of the statement's time that this join takes.
    #[serde(
        default,
        deserialize_with = "number::optional_fraction",
        skip_serializing_if = "Option::is_none"
    )]
    #[schemars(range(min = 0, max = 1))]
    pub time_share: Option<f64>,
}

fn engine<'de, D: Deserializer<'de>>(json: D) -> Result<Option<Engine>, D::Error> {
    let Some(name) = Option::<String>::deserialize(json)? else { return Ok(None) };
    match name.to_ascii_lowercase().as_str() {
        "oracle" => Ok(Some(Engine::Oracle)),
        "postgresql" | "postgres" => Ok(Some(Engine::PostgreSql)),
        _ => Err(de::Error::unknown_variant(&name, &["oracle", "postgresql"])),
    }
}

fn is_false(flag: &bool) -> bool {
    !flag
}

/// Python writes `None` for a list or flag that was never filled in.
fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(json: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(json)?.unwrap_or_default())
}

fn list_or_map_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
    let table = generator.subschema_for::<Table>();
    schemars::json_schema!({ "type": ["array", "object"], "items": table, "additionalProperties": table })
}

fn list_or_map<'de, D: Deserializer<'de>>(json: D) -> Result<Vec<Table>, D::Error> {
    struct Tables;

    impl<'de> Visitor<'de> for Tables {
        type Value = Vec<Table>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a list of tables, or an object of them by name")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Vec<Table>, A::Error> {
            Vec::deserialize(de::value::SeqAccessDeserializer::new(list))
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Vec<Table>, A::Error> {
            std::iter::from_fn(|| map.next_entry::<String, Table>().transpose())
                .map(|entry| entry.map(|(_, table)| table))
                .collect()
        }
    }

    json.deserialize_any(Tables)
}
