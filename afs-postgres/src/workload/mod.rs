//! What an application runs, from `pg_stat_statements`, server logs and SQL files.

mod around;
mod auto_explain;
mod defaults;
mod download;
mod export;
mod format;
mod group;
mod hypothetical;
mod log;
mod records;
mod script;
#[cfg(test)]
mod shapes;
mod statistics;
mod stderr;
#[cfg(test)]
mod tests;
mod writes;

use std::collections::BTreeMap;

use afs_core::{Application, Footprint, Statement};

pub use self::around::names_leading_to;
pub use self::defaults::default_setting;
pub use self::format::read_pasted_log;
pub use self::group::Collector;
pub use self::hypothetical::Hypothetical;
pub use self::statistics::{Statistics, StatisticsRow, read_running, read_statistics};
pub use self::writes::{TableActivity, WriteTrace, make_room_on_pages, read_activity, trace_write};

/// Like statements that one role ran under one search path.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Entry {
    /// A file's stem, or else a name that stays the same from run to run.
    pub id: String,
    /// Who ran it.
    pub application: Application,
    /// A few different calls, with their values where those are known. There is at least one.
    pub samples: Vec<Statement>,
    /// The share of the calls that each sample stands for.
    pub shares: Vec<f64>,
    /// The literals that were the same in every call.
    pub constants: Vec<String>,
    /// How often it came up.
    pub calls: f64,
    /// Whether that is how often it really ran, which a plain file does not tell.
    pub counted: bool,
    /// Its time over all calls, where that was recorded.
    pub total_ms: Option<f64>,
    /// Its rows over all calls, where they were recorded.
    pub rows: Option<f64>,
    /// The mean call of its first sample's text, as far as that was recorded.
    pub recorded: Footprint,
    /// Calls of it with their literals, which sessions were seen to run.
    pub observed: Vec<String>,
    /// Whether the statistics hold its text twice for one role, as they do for tables of one name in two schemas.
    pub has_twin: bool,
    /// Why it cannot be tuned.
    pub skipped: Option<String>,
}

/// Everything that some sources held.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Capture {
    /// The statements: those of files in their order, then the others, the costliest first.
    pub entries: Vec<Entry>,
    /// What the statistics show of the statements inside functions and triggers, the costliest first.
    pub nested: Vec<String>,
    /// How many records gave no entry, by the reason.
    pub ignored: BTreeMap<String, u64>,
    /// The time of the records that held work for this database and gave no entry.
    pub ignored_ms: f64,
    /// Ways in which the sources are lopsided.
    pub warnings: Vec<String>,
}
