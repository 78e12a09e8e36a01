//! JSON Schemas (draft 2020-12) of what AFS prints, stores and reads.
//!
//! ```
//! let schema = afs::schema::get("verify")?;
//! assert!(schema["properties"]["verdict"].is_object());
//! # Ok::<(), afs::Error>(())
//! ```

use afs_blackboard::{CheckReport, Entry, ImportReport, Problem, Profile, RunDiff};
use afs_core::{Draft, Error, Optimization, Result, Tuning};
use afs_recommend::{Input, RecommendationResult};
use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, RestrictFormats};
use schemars::{JsonSchema, Schema};
use serde_json::{Value, json};

type Generate = fn() -> Schema;

const FORMATS: &[(&str, Generate)] = &[
    ("optimize", written::<Optimization>),
    ("verify", written::<crate::Verification>),
    ("tune", written::<Tuning>),
    ("check", written::<afs_core::check::Check>),
    ("snapshot", written::<afs_snapshot::Snapshot>),
    ("recommend", written::<RecommendationResult>),
    #[cfg(feature = "postgres")]
    ("apply", written::<crate::Applied>),
    #[cfg(feature = "postgres")]
    ("migration", written::<crate::Migration>),
    ("validate-pitr", written::<crate::PitrValidation>),
    ("decision", written::<crate::Decision>),
    ("forks", written::<crate::ForkList>),
    ("replay", written::<crate::Replay>),
    ("blackboard-import", written::<ImportReport>),
    ("blackboard-check", written::<CheckReport>),
    ("blackboard-diff", written::<RunDiff>),
    // Entries are printed as they were stored, whoever wrote them.
    ("blackboard-query", read::<Matches>),
    ("profile", written::<Profile>),
    ("entry", read::<Entry>),
    ("proposal", proposal),
    ("recommend-input", recommend_input),
];

/// The names that [`get`] takes.
pub fn names() -> impl Iterator<Item = &'static str> {
    FORMATS.iter().map(|(name, _)| *name)
}

/// The schema of this name.
pub fn get(name: &str) -> Result<Value> {
    let (_, generate) = FORMATS.iter().find(|(known, _)| *known == name).ok_or_else(|| {
        Error::input(format!("there is no schema named {name:?}"))
            .with_hint(format!("choose one of {}", Vec::from_iter(names()).join(", ")))
    })?;
    // Unlike `Schema::to_value`, this puts the keywords in their usual order.
    Ok(json!(generate()))
}

/// The entries that a search of the blackboard found.
#[derive(JsonSchema)]
#[allow(dead_code, reason = "the command prints entries one at a time, and never holds them all")]
struct Matches {
    /// The version of this document's shape.
    format_version: u32,
    /// How many there are.
    count: usize,
    /// Each as it is stored.
    entries: Vec<Entry>,
    /// The id of each entry's attempt.
    attempt_ids: Option<Vec<String>>,
    /// For `like`, how like each entry's statement is, from 0 to 1.
    likeness: Option<Vec<f64>>,
    /// The lines that could not be read.
    problems: Vec<Problem>,
}

/// What this release writes: a field that is always there is required.
fn written<T: JsonSchema>() -> Schema {
    schema_of::<T>(SchemaSettings::draft2020_12().for_serialize())
}

/// What others may write: a field that can be left out can be null too.
fn read<T: JsonSchema>() -> Schema {
    schema_of::<T>(SchemaSettings::draft2020_12().with_transform(RecursiveTransform(allow_null)))
}

fn schema_of<T: JsonSchema>(settings: SchemaSettings) -> Schema {
    let settings = settings.with_transform(RecursiveTransform(tidy));
    settings.with_transform(RestrictFormats::default()).into_generator().into_root_schema_for::<T>()
}

/// A proposal file is a [`Draft`] with the liberties that [`Draft::from_json`] allows.
fn proposal() -> Schema {
    let mut schema = read::<Draft>();
    if let Some(properties) = schema.get_mut("properties") {
        properties["setup"]["type"] = json!(["array", "string", "null"]);
        properties["settings"]["additionalProperties"] = json!({ "type": ["string", "number", "boolean"] });
        if let Some(properties) = properties.as_object_mut() {
            properties.retain(|name, _| name != "promise" && name != "notes");
        }
    }
    add_alias(&mut schema, "setup", "sql_commands");
    add_alias(&mut schema, "reason", "rationale");
    schema.insert("title".into(), "Proposal".into());
    schema.insert("anyOf".into(), any_of(&["setup", "sql_commands", "query", "settings"]));
    schema
}

fn recommend_input() -> Schema {
    let mut schema = read::<Input>();
    let parts = [("schema", "schema_metadata"), ("workload", "workload_features")].map(|(name, alias)| {
        add_alias(&mut schema, name, alias);
        json!({ "anyOf": any_of(&[name, alias]) })
    });
    schema.remove("required");
    schema.insert("allOf".into(), json!(parts));
    schema
}

fn add_alias(schema: &mut Schema, name: &str, alias: &str) {
    if let Some(properties) = schema.get_mut("properties") {
        properties[alias] = properties[name].clone();
        properties[alias]["description"] = format!("Another name for `{name}`.").into();
    }
}

fn any_of(fields: &[&str]) -> Value {
    fields.iter().map(|field| json!({ "required": [field] })).collect()
}

fn allow_null(schema: &mut Schema) {
    let required = schema.get("required").and_then(Value::as_array).cloned().unwrap_or_default();
    let Some(Value::Object(properties)) = schema.get_mut("properties") else { return };
    let optional = properties.iter_mut().filter(|(name, _)| !required.contains(&Value::from(name.as_str())));
    for property in optional.filter_map(|(_, property)| property.as_object_mut()) {
        if let Some(reference) = property.shift_remove("$ref") {
            property.insert("anyOf".into(), json!([{ "$ref": reference }, { "type": "null" }]));
        } else if let Some(Value::String(kind)) = property.get("type").cloned() {
            property.insert("type".into(), json!([kind, "null"]));
        }
    }
}

/// Takes out what is about Rust, and what would turn down a later release's new fields.
fn tidy(schema: &mut Schema) {
    let Some(keywords) = schema.as_object_mut() else { return };
    keywords.retain(|keyword, value| {
        keyword != "default" && (keyword != "additionalProperties" || value.as_bool() != Some(false))
    });
    if let Some(Value::String(text)) = keywords.get_mut("description") {
        *text = without_links(text);
    }
    if let Some(version) = keywords.get_mut("properties").and_then(|all| all.get_mut("format_version")) {
        version["description"] = "The version of this format.".into();
    }
}

fn without_links(text: &str) -> String {
    let mut parts = text.split("`](");
    let start = parts.next().unwrap_or_default().to_owned();
    let text =
        parts.fold(start, |text, part| text + "`" + part.split_once(')').map_or(part, |(_, rest)| rest));
    text.replace("[`", "`").replace("`]", "`")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_description_keeps_the_text_of_its_links() {
        let text = "The result of [`apply`](super::apply) (or [`rollback`]).";
        assert_eq!(without_links(text), "The result of `apply` (or `rollback`).");
    }

    #[test]
    fn an_unknown_name_is_answered_with_the_known_ones() {
        assert!(get("result").unwrap_err().hint().is_some_and(|hint| hint.contains("optimize, verify")));
    }
}
