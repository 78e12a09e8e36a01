//! The blackboard: an append-only record of optimisation attempts, and the engine profiles derived from it.
//!
//! A [`Blackboard`] is a folder with one JSONL file for each engine and benchmark. Lines are never changed.
//! To correct an attempt, append it again with a higher `entry_version`; readers keep the highest.
//!
//! ```
//! use afs_blackboard::{Blackboard, Entry, Filter, Status};
//!
//! # let folder = tempfile::tempdir()?;
//! let board = Blackboard::new(folder.path());
//! let mut entry = Entry::new("duckdb", "sales", "query_7");
//! entry.outcome.speedup = Some(3.5);
//! entry.outcome.status = Some(Status::Win);
//! board.append(&entry)?;
//!
//! let found = board.query(&Filter::new().query("Q07").min_speedup(2.0))?;
//! assert_eq!(found.to_vec()?, [entry]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod check;
mod columns;
mod diff;
mod entry;
mod error;
mod export;
mod field;
mod head;
mod import;
mod json;
mod lines;
mod masked;
mod names;
mod originals;
mod private;
mod profile;
mod rank;
mod scan;
mod search;
mod skim;
mod status;
mod store;
mod tagger;

#[cfg(feature = "arrow")]
mod arrow;

#[cfg(feature = "arrow")]
pub use arrow::Batches;
pub use check::{CheckReport, FileSummary};
pub use diff::{QueryChange, QueryDiff, RunDiff};
pub use entry::{
    Base, Config, Entry, Opt, Outcome, Principle, Provenance, ScannerFinding, Semantics, Version,
};
pub use error::{Error, Problem, Result};
pub use export::Format;
pub use import::{ImportOptions, ImportReport};
pub use names::{benchmark_for_database, check_benchmark};
pub use originals::fingerprint;
pub use private::{close_folder, create_private_folder, keep_out_of_git, private_file};
pub use profile::{Evidence, Gap, Profile, Strength, StrengthEvidence, Tally};
pub use search::{Filter, Selection};
pub use status::Status;
pub use store::Blackboard;
pub use tagger::tags_for;

/// The version of the JSON that profiles and reports are written in.
const FORMAT_VERSION: u32 = 1;
