//! The few fields of a line that scans need, borrowed from its text.
//!
//! Most of a line is SQL and prose that neither a search nor a profile reads. Skipping it, and decoding a field only
//! when it is asked for, is what makes a scan several times faster than loading entries.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use crate::error::Flaw;
use crate::{entry, json, names};

/// The depth at which `serde_json` refuses to load a value.
const MAX_DEPTH: usize = 128;

/// A field's JSON, not yet decoded. It reads as unknown when null, missing or of another type.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(transparent)]
pub(crate) struct Raw<'a>(#[serde(borrow)] Option<&'a RawValue>);

impl<'a> Raw<'a> {
    pub(crate) fn json(self) -> &'a str {
        self.0.map_or("", RawValue::get)
    }

    /// A string's content, or a number's digits. Empty when unknown.
    pub(crate) fn text(self) -> Cow<'a, str> {
        let json = self.json();
        match json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            Some(content) if memchr::memchr(b'\\', content.as_bytes()).is_none() => content.into(),
            Some(_) => match json::parse(json) {
                Ok(Value::String(content)) => content.into(),
                _ => json.into(),
            },
            None => json.into(),
        }
    }

    pub(crate) fn number(self) -> Option<f64> {
        self.json().parse().ok().filter(|number: &f64| number.is_finite())
    }

    pub(crate) fn list(self) -> Vec<Cow<'a, str>> {
        self.decode::<Vec<Raw>>().into_iter().map(Raw::text).collect()
    }

    pub(crate) fn pairs(self) -> Vec<(String, Cow<'a, str>)> {
        self.decode::<BTreeMap<String, Raw>>().into_iter().map(|(name, value)| (name, value.text())).collect()
    }

    fn decode<T: Deserialize<'a> + Default>(self) -> T {
        match self.json() {
            "" | "{}" | "[]" => T::default(),
            json => serde_json::from_str(json).unwrap_or_default(),
        }
    }
}

/// Reads a null section as an empty one.
fn nullable<'de, D: serde::Deserializer<'de>, T: Deserialize<'de> + Default>(from: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or_default())
}

macro_rules! borrowed {
    ($($name:ident { $($field:ident),* $(; $($section:ident: $type:ident),*)? })*) => {$(
        #[derive(Default, Deserialize)]
        pub(crate) struct $name<'a> {
            $(#[serde(borrow, default)] pub(crate) $field: Raw<'a>,)*
            $($(#[serde(borrow, default, deserialize_with = "nullable")] pub(crate) $section: $type<'a>,)*)?
        }
    )*};
}

borrowed! {
    Head {
        id, tags;
        base: Base, opt: Opt, principle: Principle, config: Config, scanner_finding: Finding, outcome: Outcome,
        provenance: Provenance, version: Version
    }
    Base { query_id, engine, benchmark, fingerprint, timestamp }
    Opt { worker_id, iteration, optimized_sql }
    Principle { transform_type, gap_exploited }
    Config { settings, impact_additive, impact_combined }
    Finding { category, setting_tested }
    Outcome { status, speedup; validation: Validation }
    Validation { rows_match, checksum_match; trial: Trial, source: Source }
    Trial { setup, status, transforms }
    Source { transforms, transforms_applied, imported_records }
    Provenance { run_id }
    Version { schema_version, entry_version, superseded_by, status }
}

/// Every part of a [`Head`] that must be an object or null.
const SECTIONS: [&str; 11] = [
    "/base",
    "/opt",
    "/principle",
    "/config",
    "/scanner_finding",
    "/outcome",
    "/outcome/validation",
    "/outcome/validation/trial",
    "/outcome/validation/source",
    "/provenance",
    "/version",
];

/// Checks that a line is an entry that this release can read, and shows its head to `visit`.
pub(crate) fn read<T>(line: &str, visit: impl FnOnce(&Head) -> T) -> Result<T, Flaw> {
    // Skipping ignores depth, so a line that might be too deep to load takes the slow way, which finds out.
    let brackets = |bracket| memchr::memchr_iter(bracket, line.as_bytes()).count();
    if line.starts_with('{') && brackets(b'{') + brackets(b'[') < MAX_DEPTH {
        if let Ok(head) = serde_json::from_str::<Head>(line) {
            return head.check().map(|()| visit(&head));
        }
        if let Ok(head) = serde_json::from_str::<Head>(&json::standardize(line)) {
            return head.check().map(|()| visit(&head));
        }
    }
    let mut value = json::parse(line).map_err(|error| json::broken(&error))?;
    if !value.is_object() {
        return Err(Flaw::Broken("an entry must be a JSON object".into()));
    }
    for pointer in SECTIONS {
        if let Some(section) = value.pointer_mut(pointer).filter(|section| !section.is_object()) {
            *section = Value::Null;
        }
    }
    let regular = value.to_string();
    let head: Head = serde_json::from_str(&regular).map_err(|error| json::broken(&error))?;
    head.check().map(|()| visit(&head))
}

/// Refuses a schema whose major version is later than ours.
pub(crate) fn check_schema(version: &str) -> Result<(), Flaw> {
    let major = version.trim().trim_start_matches(['v', 'V']).split('.').next().unwrap_or_default();
    match major.parse::<u64>() {
        Ok(3..) => Err(Flaw::NewerSchema(version.to_owned())),
        _ => Ok(()),
    }
}

impl<'a> Head<'a> {
    fn check(&self) -> Result<(), Flaw> {
        check_schema(&self.version.schema_version.text())?;
        if self.query().is_empty() {
            return Err(Flaw::Broken(
                "the entry has no `id`; records of older shapes go through `afs blackboard import`".into(),
            ));
        }
        Ok(())
    }

    pub(crate) fn query(&self) -> Cow<'a, str> {
        Some(self.id.text()).filter(|id| !id.is_empty()).unwrap_or_else(|| self.base.query_id.text())
    }

    /// The time is no part of it, so an attempt is the same however often it is imported.
    pub(crate) fn identity(&self) -> Identity {
        let mut identity = self
            .worker_identity()
            .and(&names::canonical_engine(&self.base.engine.text()))
            .and(&self.base.benchmark.text())
            .and(&self.opt.iteration.text())
            .and(&self.opt.optimized_sql.text());
        for (name, value) in self.settings() {
            identity = identity.and(&name).and(&value);
        }
        let setup = self.outcome.validation.trial.setup.list();
        setup.iter().fold(identity.and("setup"), |identity, statement| identity.and(statement))
    }

    /// The query, run and worker: all that the poorest record of an attempt knows.
    pub(crate) fn worker_identity(&self) -> Identity {
        Identity::default()
            .and(&names::canonical_query(&self.query()))
            .and(&self.provenance.run_id.text())
            .and(&self.opt.worker_id.text())
    }

    /// The settings that the attempt ran under, in order of name.
    fn settings(&self) -> Vec<(String, Cow<'a, str>)> {
        Some(self.config.settings.pairs())
            .filter(|settings| !settings.is_empty())
            .unwrap_or_else(|| self.scanner_finding.setting_tested.pairs())
    }

    pub(crate) fn entry_version(&self) -> u32 {
        self.version.entry_version.text().parse::<f64>().map_or(1, |version| version as u32)
    }

    pub(crate) fn is_retired(&self) -> bool {
        let status = self.version.status.text();
        !self.version.superseded_by.text().is_empty()
            || ["superseded", "deprecated", "retired"].iter().any(|name| status.eq_ignore_ascii_case(name))
    }

    pub(crate) fn transform_lists(&self) -> [Raw<'a>; 3] {
        let Validation { source, trial, .. } = &self.outcome.validation;
        [source.transforms_applied, source.transforms, trial.transforms]
    }

    /// As [`Entry::transforms`](crate::Entry::transforms).
    pub(crate) fn transforms(&self) -> Vec<Cow<'a, str>> {
        let applied = self.transform_lists().into_iter().flat_map(Raw::list);
        entry::distinct([self.principle.transform_type.text()].into_iter().chain(applied))
    }
}

/// A 128-bit hash of a sequence of texts. It is stored in `superseded_by`, so its recipe must not change.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Identity(u64, u64);

impl Identity {
    pub(crate) fn and(self, part: &str) -> Self {
        let hash = xxh3_128_with_seed(part.as_bytes(), self.0);
        Self((hash >> 64) as u64 ^ self.1, hash as u64)
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}{:016x}", self.0, self.1)
    }
}
