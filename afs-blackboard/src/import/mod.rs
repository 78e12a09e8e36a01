//! Bringing in what other tools wrote.

mod best;
mod files;
mod pair;
mod reconcile;
mod record;
mod scanner;
mod worker;

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::path::Path;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::error::{At, Error, Flaw, Problem, Result};
use crate::head::{self, Identity};
use crate::names::{self, Shelf};
use crate::{Blackboard, Entry, FORMAT_VERSION, json, store};
use record::Record;

/// Entries already in schema 2.0 are written whenever this much is waiting, so a large file needs little memory.
const PENDING_BYTES: usize = 8 << 20;

/// Where to put records that do not say which engine and benchmark they are about.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct ImportOptions {
    engine: Option<String>,
    benchmark: Option<String>,
}

impl ImportOptions {
    /// No engine and no benchmark: the records must name their own.
    pub fn new() -> Self {
        Self::default()
    }

    /// The engine of records that name none.
    pub fn engine(mut self, engine: impl Into<String>) -> Self {
        self.engine = Some(engine.into());
        self
    }

    /// The benchmark of records that name none.
    pub fn benchmark(mut self, benchmark: impl Into<String>) -> Self {
        self.benchmark = Some(benchmark.into());
        self
    }
}

/// What an import did. Every record is counted once, as imported, skipped or a problem.
#[derive(Debug, Clone, Default, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct ImportReport {
    /// The version of this document's shape.
    pub format_version: u32,
    /// Records that gave the blackboard a new attempt, or a new version of one.
    pub imported: usize,
    /// Records of attempts that it already had.
    pub skipped: usize,
    /// How many of the skipped records told more about their attempt, and were merged into its entry.
    pub merged: usize,
    /// Lines and records that could not be used.
    pub problems: Vec<Problem>,
}

impl ImportReport {
    /// Fails if a record was of a newer schema, or if there were problems and no usable record at all.
    pub fn ensure_understood(&self) -> Result<()> {
        if let Some(problem) = self.problems.iter().find(|problem| problem.newer_schema) {
            return Err(Error::NewerSchema(problem.to_string()));
        }
        match self.problems.first() {
            Some(problem) if self.imported + self.skipped == 0 => {
                Err(Error::Invalid(format!("nothing could be imported: {problem}")))
            }
            _ => Ok(()),
        }
    }
}

impl Blackboard {
    /// Imports files, and the `.json` and `.jsonl` files below folders; `-` is standard input.
    ///
    /// Each record's shape is told from its fields. Importing anything twice adds nothing, so an interrupted import
    /// is finished by running it again.
    pub fn import(&self, paths: &[impl AsRef<Path>], options: &ImportOptions) -> Result<ImportReport> {
        options.engine.as_deref().map(names::checked_engine).transpose()?;
        options.benchmark.as_deref().map(|name| names::checked("benchmark", name)).transpose()?;
        let files = files::expand(paths)?;
        let _turn = self.wait_for_other_imports()?;

        let report = ImportReport { format_version: FORMAT_VERSION, ..Default::default() };
        let mut import = Import { board: self, options, targets: BTreeMap::new(), report };
        for path in &files {
            files::read(path, &mut |line, value| import.accept(value, path, line))?;
        }
        for (shelf, target) in import.targets {
            self.append_lines(&shelf, &target.pending)?;
            reconcile::reconcile(self, &shelf, target.converted, &mut import.report)?;
        }
        Ok(import.report)
    }

    /// Two imports at once would each find a record missing, and each add it.
    fn wait_for_other_imports(&self) -> Result<File> {
        crate::create_private_folder(self.folder()).at(self.folder())?;
        let lock = File::open(self.folder()).at(self.folder())?;
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(lock),
                Err(std::fs::TryLockError::Error(error)) => return Err(error).at(self.folder()),
                Err(std::fs::TryLockError::WouldBlock) => self.check_interrupt()?,
            }
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
    }
}

struct Import<'a> {
    board: &'a Blackboard,
    options: &'a ImportOptions,
    targets: BTreeMap<Shelf, Target>,
    report: ImportReport,
}

/// What is bound for one file.
#[derive(Default)]
struct Target {
    /// The attempts and versions that the file has, read when the first schema 2.0 entry needs them.
    held: Option<HashSet<(Identity, u32, bool)>>,
    pending: String,
    /// The lines of entries made from older shapes, which may have to be merged with others.
    converted: Vec<String>,
}

/// Why a record was not converted.
enum Refusal {
    /// The record is unusable; others may be fine.
    Flawed(Flaw),
    /// The import cannot go on.
    Fatal(Error),
}

impl From<Flaw> for Refusal {
    fn from(flaw: Flaw) -> Self {
        Self::Flawed(flaw)
    }
}

/// A bad name or entry spoils one record, and anything else the import.
impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        match error {
            Error::Invalid(message) => Self::Flawed(Flaw::Broken(message)),
            other => Self::Fatal(other),
        }
    }
}

impl Import<'_> {
    fn accept(&mut self, value: Result<Value, Flaw>, path: &Path, line: u64) -> Result<()> {
        self.board.check_interrupt()?;
        let outcomes = match value {
            Ok(Value::Array(items)) => {
                return items.into_iter().try_for_each(|item| self.accept(Ok(item), path, line));
            }
            Ok(Value::Object(fields)) => self.accept_object(fields),
            Ok(_) => vec![Err(unknown_shape().into())],
            Err(flaw) => vec![Err(flaw.into())],
        };
        for refusal in outcomes.into_iter().filter_map(Result::err) {
            match refusal {
                Refusal::Flawed(flaw) => self.report.problems.push(flaw.at(path, line)),
                Refusal::Fatal(Error::Invalid(why)) => {
                    return Err(Error::Invalid(format!("{}: {why}", path.display())));
                }
                Refusal::Fatal(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn accept_object(&mut self, fields: Map<String, Value>) -> Vec<Result<(), Refusal>> {
        let declared = fields.get("version").and_then(|version| version.get("schema_version"));
        if let Some(Err(flaw)) =
            declared.or(fields.get("schema_version")).map(|v| head::check_schema(&json::plain(v)))
        {
            return vec![Err(flaw.into())];
        }
        let has = |name: &str| fields.contains_key(name);
        let options = self.options;
        let converted = if has("base") || has("outcome") || declared.is_some() {
            return vec![self.accept_entry(fields)];
        } else if fields.get("queries").is_some_and(Value::is_object) {
            best::convert(fields, options)
        } else if fields.get("findings").is_some_and(Value::is_array) {
            scanner::convert_findings(fields, options)
        } else if has("claim") {
            vec![scanner::convert_finding(Record::new(fields), options)]
        } else if has("flags") {
            vec![scanner::convert_observation(Record::new(fields), options)]
        } else if has("query_id") && has("claimed_speedup") {
            vec![pair::convert(Record::new(fields), options)]
        } else if has("query_id") && ["worker_id", "run_name", "status", "speedup"].into_iter().any(has) {
            vec![worker::convert(Record::new(fields), options)]
        } else {
            vec![Err(unknown_shape().into())]
        };
        converted.into_iter().map(|entry| self.accept_converted(&entry?)).collect()
    }

    fn accept_converted(&mut self, entry: &Entry) -> Result<(), Refusal> {
        let line = store::line_of(entry)?;
        self.targets.entry(store::shelf_of(entry)?).or_default().converted.push(line);
        Ok(())
    }

    /// An entry of schema 2.0 is written as it came, but for an engine or benchmark that it lacks.
    fn accept_entry(&mut self, fields: Map<String, Value>) -> Result<(), Refusal> {
        let mut entry = Entry::from_json(fields.into())?;
        let given = |own: Option<String>, option: &Option<String>| {
            own.filter(|own| !own.is_empty()).or(option.clone())
        };
        let of_settings = names::engine_of_settings(entry.config.settings.keys()).map(String::from);
        entry.base.engine = given(entry.base.engine.take(), &of_settings.or(self.options.engine.clone()));
        entry.base.benchmark = given(entry.base.benchmark.take(), &self.options.benchmark);
        let (shelf, line) = (store::shelf_of(&entry)?, store::new_line_of(&entry)?);
        let key = head::read(&line, |head| (head.identity(), head.entry_version(), head.is_retired()))?;

        let target = self.targets.entry(shelf.clone()).or_default();
        let held = match &mut target.held {
            Some(held) => held,
            unread => {
                let scan =
                    self.board.scan(&self.board.path(&shelf), |(), head| head.is_retired())?.understood()?;
                unread
                    .insert(scan.lines.iter().map(|line| (line.identity, line.version, line.value)).collect())
            }
        };
        if !held.insert(key) {
            self.report.skipped += 1;
            return Ok(());
        }
        self.report.imported += 1;
        target.pending.extend([&line, "\n"]);
        if target.pending.len() > PENDING_BYTES {
            self.board.append_lines(&shelf, &std::mem::take(&mut target.pending))?;
        }
        Ok(())
    }
}

fn unknown_shape() -> Flaw {
    Flaw::Broken(
        "not a schema 2.0 entry, a worker entry, a rewrite pair, a best-per-query file, a scanner observation or a scanner finding"
            .into(),
    )
}
