//! The few fields of a line that scans need, borrowed from its text.

use std::borrow::Cow;
use std::fmt;

use xxhash_rust::xxh3::xxh3_128_with_seed;

use crate::error::Flaw;
use crate::skim::{Raw, Skimmer};
use crate::{Status, entry, json, names};

/// Declares the fields to pick from an object, and after a semicolon the objects within it to pick from.
macro_rules! borrowed {
    ($($name:ident { $($field:ident),* $(; $($section:ident: $type:ident),*)? })*) => {$(
        #[derive(Default)]
        pub(crate) struct $name<'a> {
            $(pub(crate) $field: Raw<'a>,)*
            $($(pub(crate) $section: $type<'a>,)*)?
        }

        impl<'a> $name<'a> {
            fn pick(&mut self, from: &mut Skimmer<'a>) -> Option<()> {
                from.fields(|name, field| match &*name {
                    $(stringify!($field) => field.value().map(|raw| self.$field = raw),)*
                    $($(stringify!($section) => self.$section.pick(field),)*)?
                    _ => field.value().map(drop),
                })
            }
        }
    )*};
}

borrowed! {
    Head {
        id, tags;
        base: Base, opt: Opt, principle: Principle, config: Config, scanner_finding: Finding, outcome: Outcome,
        provenance: Provenance, version: Version
    }
    Base { query_id, engine, benchmark, original_sql, fingerprint, timestamp }
    Opt { worker_id, iteration, optimized_sql }
    Principle { transform_type, gap_exploited }
    Config { settings, impact_additive, impact_combined }
    Finding { category, setting_tested }
    Outcome { status, speedup; timing: Timing, validation: Validation }
    Timing { original_ms, optimized_ms }
    Validation { rows_match, checksum_match; trial: Trial, source: Source }
    Trial { setup, status, transforms }
    Source { transforms, transforms_applied, imported_records }
    Provenance { run_id }
    Version { schema_version, entry_version, superseded_by, status }
}

/// Checks that a line is an entry that this release can read, and shows its head to `visit`.
pub(crate) fn read<T>(line: &str, visit: impl FnOnce(&Head) -> T) -> Result<T, Flaw> {
    let mut head = Head::default();
    if Skimmer::line(line, |line| head.pick(line)).is_some() {
        return head.check().map(|()| visit(&head));
    }
    // The line is broken, and a full parse says how, or else it is spaced with tabs.
    let compact = json::parse(line).map_err(|error| json::broken(&error))?.to_string();
    let mut head = Head::default();
    Skimmer::line(&compact, |line| head.pick(line))
        .ok_or_else(|| Flaw::Broken("an entry must be a JSON object".into()))?;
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
            .and(&self.opt.optimized_sql.spelling());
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
    fn settings(&self) -> Vec<(Cow<'a, str>, Cow<'a, str>)> {
        Some(self.config.settings.pairs())
            .filter(|settings| !settings.is_empty())
            .unwrap_or_else(|| self.scanner_finding.setting_tested.pairs())
    }

    pub(crate) fn has_wrong_rows(&self) -> bool {
        let Validation { rows_match, checksum_match, .. } = &self.outcome.validation;
        rows_match.flag() == Some(false) || checksum_match.flag() == Some(false)
    }

    /// The status as it is written, but that another tool may have called an attempt with other rows a gain.
    pub(crate) fn status(&self) -> Cow<'a, str> {
        let status = self.outcome.status.text();
        let is_false = self.has_wrong_rows() && Status::known(&status).is_some_and(|it| it != Status::Error);
        if is_false { "FAIL".into() } else { status }
    }

    /// An attempt that failed or gave other rows has none. Older tools write 0 for one that they never measured.
    pub(crate) fn speedup(&self) -> Option<f64> {
        let has_failed =
            matches!(Status::known(&self.outcome.status.text()), Some(Status::Fail | Status::Error));
        self.outcome
            .speedup
            .number()
            .filter(|speedup| *speedup > 0.0 && !has_failed && !self.has_wrong_rows())
    }

    /// What is wrong with a measurement, which a reader would take for unknown.
    pub(crate) fn misfit(&self) -> Option<String> {
        let Outcome { speedup, timing, validation, .. } = &self.outcome;
        let figures = [
            ("outcome.speedup", speedup),
            ("outcome.timing.original_ms", &timing.original_ms),
            ("outcome.timing.optimized_ms", &timing.optimized_ms),
            ("config.impact_additive", &self.config.impact_additive),
            ("config.impact_combined", &self.config.impact_combined),
            ("version.entry_version", &self.version.entry_version),
        ];
        let flags = [
            ("outcome.validation.rows_match", &validation.rows_match),
            ("outcome.validation.checksum_match", &validation.checksum_match),
        ];
        let figures =
            figures.map(|(name, raw)| (name, raw, raw.number() >= Some(0.0), "a number of 0 or more"));
        let flags = flags.map(|(name, raw)| (name, raw, raw.flag().is_some(), "true or false"));
        let (name, raw, _, wanted) =
            figures.into_iter().chain(flags).find(|(_, raw, fits, _)| !fits && !raw.text().is_empty())?;
        Some(format!("`{name}` must be {wanted}, or null, and is {:.40}", raw.json()))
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
