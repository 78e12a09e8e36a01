//! A proposal as a person or a model writes it in JSON.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::{Draft, Error, Result};

/// Other fields, such as a claimed gain, are passed over.
#[derive(Deserialize)]
struct Written {
    #[serde(alias = "sql_commands")]
    setup: Option<Statements>,
    query: Option<String>,
    settings: Option<BTreeMap<String, Value>>,
    #[serde(alias = "rationale")]
    reason: Option<String>,
    transforms: Option<Vec<String>>,
    statement: Option<Value>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "setup must be a statement or a list of statements")]
enum Statements {
    One(String),
    Many(Vec<String>),
}

impl Draft {
    /// Reads a JSON object with any of `setup` (or `sql_commands`), `query`, `settings` and `reason`.
    pub fn from_json(json: &str) -> Result<Self> {
        Self::with_statement_from_json(json).map(|(_, draft)| draft)
    }

    /// The same with its `statement`, which is the id of the one that it is for in a workload.
    #[doc(hidden)]
    pub fn with_statement_from_json(json: &str) -> Result<(Option<String>, Self)> {
        let unreadable = |cause: String| {
            Error::input(cause)
                .with_hint(r#"write {"setup": ["CREATE INDEX ..."], "query": "...", "settings": {...}}"#)
        };
        let json = json.trim_start_matches('\u{feff}');
        if !json.trim_start().starts_with('{') {
            return Err(unreadable("a proposal is one JSON object".to_owned()));
        }
        let written: Written = serde_json::from_str(json).map_err(|cause| unreadable(cause.to_string()))?;
        let setup = match written.setup {
            Some(Statements::One(statement)) => vec![statement],
            Some(Statements::Many(statements)) => statements,
            None => Vec::new(),
        };
        let query = written.query.filter(|query| !query.trim().is_empty());
        let mut draft = Self { setup, query, reason: written.reason.unwrap_or_default(), ..Self::default() };
        draft.transforms = written.transforms.unwrap_or_default();
        for (name, value) in written.settings.unwrap_or_default() {
            let text = match value {
                Value::String(text) => text,
                Value::Bool(on) => if on { "on" } else { "off" }.to_owned(),
                Value::Number(number) => number.to_string(),
                _ => {
                    return Err(unreadable(format!(
                        "the setting {name} must be text, a number or a boolean"
                    )));
                }
            };
            draft.settings.insert(name, text);
        }
        if draft.setup.is_empty() && draft.query.is_none() && draft.settings.is_empty() {
            return Err(unreadable("it has no setup, query or settings".to_owned()));
        }
        Ok((written.statement.map(|id| id.as_str().map_or_else(|| id.to_string(), str::to_owned)), draft))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_spellings_and_bare_values_are_read() {
        let draft = Draft::from_json(
            r#"{"sql_commands": "ANALYZE t", "query": null, "settings": {"jit": false, "geqo_effort": 3}}"#,
        );
        let draft = draft.unwrap();
        assert_eq!(draft.setup, ["ANALYZE t"]);
        assert_eq!(Vec::from_iter(draft.settings.values()), ["3", "off"]);
    }

    #[test]
    fn a_file_that_proposes_nothing_is_refused() {
        for json in
            ["", "[]", "{}", r#"{"setpu": ["ANALYZE t"]}"#, r#"{"setup": 3}"#, r#"{"settings": {"a": []}}"#]
        {
            assert!(Draft::from_json(json).unwrap_err().hint().is_some(), "{json}");
        }
    }
}
