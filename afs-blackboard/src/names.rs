//! Names of engines, benchmarks and queries.

use std::borrow::Cow;

use crate::error::{Error, Result};

/// Two such names and the suffix still fit in a file name.
const MAX_NAME_BYTES: usize = 120;

/// The engine and benchmark that one file holds. Both are safe as parts of a file name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Shelf {
    pub(crate) engine: String,
    pub(crate) benchmark: String,
}

impl Shelf {
    pub(crate) fn new(engine: &str, benchmark: &str) -> Result<Self> {
        Ok(Self { engine: checked_engine(engine)?, benchmark: checked("benchmark", benchmark)?.to_owned() })
    }

    pub(crate) fn from_file_name(name: &str) -> Option<Self> {
        let (engine, benchmark) = name.strip_suffix(".jsonl")?.split_once('_')?;
        Self::new(engine, benchmark).ok()
    }

    pub(crate) fn file_name(&self) -> String {
        format!("{}_{}.jsonl", self.engine, self.benchmark)
    }
}

pub(crate) fn checked_engine(name: &str) -> Result<String> {
    Ok(canonical_engine(checked("engine", name)?).into_owned())
}

/// An engine's one spelling. It has no underscore, because the first in a file's name ends the engine.
pub(crate) fn canonical_engine(name: &str) -> Cow<'_, str> {
    if matches!(name, "postgresql" | "duckdb") {
        return name.into();
    }
    match name.to_lowercase().replace('_', "-") {
        name if name == "postgres" || name == "pg" => "postgresql".into(),
        name => name.into(),
    }
}

/// The engine that has these settings, if they tell.
pub(crate) fn engine_of_settings(names: impl IntoIterator<Item = impl AsRef<str>>) -> Option<&'static str> {
    names
        .into_iter()
        .find_map(|name| afs_sql::engine_of_setting(&name.as_ref().to_lowercase()))
        .map(|it| it.name())
}

pub(crate) fn checked<'a>(what: &str, name: &'a str) -> Result<&'a str> {
    if name.trim().is_empty()
        || name.len() > MAX_NAME_BYTES
        || name.starts_with('.')
        || name.contains(is_unsafe)
    {
        return Err(Error::Invalid(format!(
            "{name:?} cannot name {} {what}: the name becomes part of a file's name, so it must have 1 to \
             {MAX_NAME_BYTES} bytes, no leading dot, and no slash, colon or control character",
            if what == "engine" { "an" } else { "a" }
        )));
    }
    Ok(name)
}

fn is_unsafe(character: char) -> bool {
    matches!(character, '/' | '\\' | ':') || character.is_control()
}

/// Fails if `name` cannot be a benchmark's, because it could not be part of a file's name.
pub fn check_benchmark(name: &str) -> Result<()> {
    checked("benchmark", name).map(drop)
}

/// The benchmark name for a database: its own, with `_` for whatever a file's name cannot hold.
pub fn benchmark_for_database(database: &str) -> String {
    let mut name = database.replace(is_unsafe, "_");
    if name.starts_with('.') || name.trim().is_empty() {
        name.insert(0, '_');
    }
    name.truncate(name.floor_char_boundary(MAX_NAME_BYTES));
    name
}

/// A query's one spelling: `q88` for `Q88`, `q088` and `query_88`. A suffix stays, so `q23a` is not `q23`.
pub(crate) fn canonical_query(id: &str) -> Cow<'_, str> {
    if matches!(id.as_bytes(), [b'q', b'1'..=b'9', rest @ ..] if rest.iter().all(u8::is_ascii_digit)) {
        return id.into();
    }
    let id = id.trim().to_lowercase();
    let unprefixed = id.strip_prefix("query").or_else(|| id.strip_prefix('q'));
    let numbered = unprefixed.map_or(id.as_str(), |rest| rest.trim_start_matches(['_', '-', ' ']));
    let digits = numbered.bytes().take_while(u8::is_ascii_digit).count();
    // Without the prefix, only a bare number is a query's number: `2024_report` is a name.
    if digits == 0 || (unprefixed.is_none() && digits < numbered.len()) {
        return id.into();
    }
    let zeros = numbered[..digits - 1].bytes().take_while(|&digit| digit == b'0').count();
    ["q", &numbered[zeros..]].concat().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_a_query_meet_and_suffixes_stay() {
        for id in ["q88", "Q88", "q088", "query_88", "Query-088", "88"] {
            assert_eq!(canonical_query(id), "q88");
        }
        let others =
            ["q23a", "query013_agg", "q000", "quarterly", "2024_report", "SF-001"].map(canonical_query);
        assert_eq!(others, ["q23a", "q13_agg", "q0", "quarterly", "2024_report", "sf-001"]);
    }

    #[test]
    fn any_database_gets_a_usable_benchmark_name() {
        for database in ["../up", "", " ", "a\nb", "c:\\d", &"é".repeat(200)] {
            assert!(checked("benchmark", &benchmark_for_database(database)).is_ok(), "{database}");
        }
        assert_eq!(benchmark_for_database("Shop_prod v2"), "Shop_prod v2");
    }
}
