//! Checking that every line can be read.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::path::Path;

use schemars::JsonSchema;
use serde::Serialize;

use crate::error::{At, Flaw, Problem, Result};
use crate::head::Head;
use crate::names::{self, Shelf};
use crate::scan::Standing;
use crate::{Blackboard, FORMAT_VERSION, lines};

/// What a blackboard holds, and what is wrong with it.
#[derive(Debug, Clone, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct CheckReport {
    /// The version of this document's shape.
    pub format_version: u32,
    /// Whether there are no problems.
    pub ok: bool,
    /// Current entries in all files.
    pub entries: usize,
    /// Each file.
    pub files: Vec<FileSummary>,
    /// Lines that cannot be read, hold a measurement that is none, are in the wrong file, or contradict another.
    pub problems: Vec<Problem>,
}

/// What one file holds.
#[derive(Debug, Clone, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct FileSummary {
    /// Its path.
    pub file: String,
    /// Its engine.
    pub engine: String,
    /// Its benchmark.
    pub benchmark: String,
    /// Current entries.
    pub entries: usize,
    /// Earlier versions and retired records.
    pub superseded: usize,
}

impl Blackboard {
    /// Reads every line of every file, and changes nothing.
    pub fn check(&self) -> Result<CheckReport> {
        let (mut files, mut problems) = (Vec::new(), Vec::new());
        for (shelf, path) in self.files(None, None)? {
            let mut scan = self.scan(&path, |(), head| (is_misplaced(head, &shelf), head.misfit()))?;
            let mut faults = BTreeMap::new();
            for line in &scan.lines {
                let misplaced =
                    "the entry names another engine or benchmark than its file; import the file to place it";
                let misfit = line.value.1.clone().filter(|_| line.standing == Standing::Current);
                faults.extend(
                    line.value.0.then(|| misplaced.to_owned()).or(misfit).map(|fault| (line.offset, fault)),
                );
            }
            let contradicted = scan.lines.iter().filter(|line| line.standing == Standing::Contradicted);
            let message = "ignored: another line gives the same attempt and `entry_version` with other content; \
                           append the right one with a higher version";
            let unsettled = unsettled_attempts(&scan.lines);
            let offsets = contradicted.filter(|line| unsettled.contains(&(line.identity, line.version)));
            faults.extend(offsets.map(|line| (line.offset, message.to_owned())));
            scan.problems.extend(problems_at(&path, faults)?);

            scan.problems.sort_by_key(|problem| problem.line);
            problems.extend(scan.problems);
            let entries = scan.lines.iter().filter(|line| line.standing == Standing::Current).count();
            files.push(FileSummary {
                file: path.display().to_string(),
                engine: shelf.engine,
                benchmark: shelf.benchmark,
                entries,
                superseded: scan.lines.len() - entries,
            });
        }
        let entries = files.iter().map(|file| file.entries).sum();
        Ok(CheckReport { format_version: FORMAT_VERSION, ok: problems.is_empty(), entries, files, problems })
    }
}

/// A contradiction stops mattering once a higher version has been appended.
fn unsettled_attempts<T>(lines: &[crate::scan::Line<T>]) -> HashSet<(crate::head::Identity, u32)> {
    let current = lines.iter().filter(|line| line.standing == Standing::Current);
    current.map(|line| (line.identity, line.version)).collect()
}

fn is_misplaced(head: &Head, shelf: &Shelf) -> bool {
    let (engine, benchmark) = (head.base.engine.text(), head.base.benchmark.text());
    (!engine.is_empty() && names::canonical_engine(&engine) != shelf.engine)
        || (!benchmark.is_empty() && benchmark != shelf.benchmark)
}

/// A scan keeps offsets, not line numbers, so these are counted only when there is something to report.
fn problems_at(path: &Path, mut faults: BTreeMap<u64, String>) -> Result<Vec<Problem>> {
    let Some(&last) = faults.keys().last() else { return Ok(Vec::new()) };
    let file = File::open(path).at(path)?;
    let mut lines = lines::range(&file, 0, last).at(path)?;
    let mut problems = Vec::new();
    for number in 1.. {
        problems.extend(faults.remove(&lines.offset).map(|fault| Flaw::Broken(fault).at(path, number)));
        if !lines.advance().at(path)? {
            break;
        }
    }
    Ok(problems)
}
