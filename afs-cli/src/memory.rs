//! The flags that say where a run's trials are remembered.

use std::path::{Path, PathBuf};

use afs::Memory;

#[derive(clap::Args)]
#[command(next_help_heading = "Blackboard")]
pub(crate) struct MemoryArgs {
    /// Learn from this blackboard, and record the trials on it [default: .afs/blackboard]
    #[arg(long, value_name = "DIR")]
    blackboard: Option<PathBuf>,
    /// File the trials under this name [default: the database's]
    #[arg(long, value_name = "NAME")]
    benchmark: Option<String>,
    /// Read and record nothing; entries hold the SQL with its literals
    #[arg(long)]
    no_blackboard: bool,
}

impl MemoryArgs {
    pub(crate) fn memory(&self) -> Memory {
        let memory = if self.no_blackboard { Memory::off() } else { Memory::default() };
        let memory = self.blackboard.iter().fold(memory, Memory::folder);
        self.benchmark.iter().fold(memory, Memory::benchmark)
    }

    /// Entries are named after the query's file, where it has one.
    pub(crate) fn named_after(&self, query: &Path) -> Memory {
        let stem = query.file_stem().filter(|_| query.is_file() && !query.starts_with("/dev"));
        stem.map(|stem| stem.to_string_lossy()).into_iter().fold(self.memory(), Memory::query_name)
    }
}
