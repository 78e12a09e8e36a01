//! The flags that name the source database and say how to fork it.

use std::time::Duration;

use afs::{ForkMethod, Target};

use crate::console::Console;

#[derive(clap::Args)]
#[command(next_help_heading = "Database and fork")]
pub(crate) struct TargetArgs {
    /// The source: a PostgreSQL URL or key=value string, a snapshot, or a DuckDB file [default: DATABASE_URL, then the PG* variables]
    #[arg(long, value_name = "URL")]
    db: Option<String>,
    /// template, copy, existing, command or tiger [default: template for a small, idle database on this machine, else copy]
    #[arg(long, value_name = "METHOD")]
    fork: Option<ForkMethod>,
    /// Copy into this server in place of a private one
    #[arg(long, value_name = "URL")]
    fork_server: Option<String>,
    /// Use this disposable clone of the source as the fork
    #[arg(long, value_name = "URL")]
    fork_db: Option<String>,
    /// A shell command that makes a clone named $AFS_FORK_NAME, and prints its URL
    #[arg(long, value_name = "CMD")]
    fork_create: Option<String>,
    /// A shell command that deletes the clone named $AFS_FORK_NAME
    #[arg(long, value_name = "CMD")]
    fork_delete: Option<String>,
    /// Start a Tiger Cloud fork from: now, last-snapshot, or a time in RFC 3339 [default: now]
    #[arg(long, value_name = "ORIGIN")]
    fork_from: Option<String>,
    /// How long to wait for a Tiger Cloud fork, or for a fork's command [default: 30m]
    #[arg(long, value_name = "TIME", value_parser = crate::amounts::duration)]
    fork_timeout: Option<Duration>,
    /// Scale a snapshot's tables down to this size [default: 2GB]
    #[arg(long, value_name = "SIZE", value_parser = crate::amounts::budget)]
    size_limit: Option<u64>,
    /// Copy rows from another machine, or through a tunnel, a pooler or a container's port, without asking
    #[arg(long, short)]
    yes: bool,
}

impl TargetArgs {
    pub(crate) fn target(&self, console: &Console) -> Target {
        let target = Target::new(self.db.as_deref()).confirm(console.confirm(self.yes));
        let target = self.fork.into_iter().fold(target, Target::fork);
        let target = self.fork_server.iter().fold(target, Target::fork_server);
        let target = self.fork_db.iter().fold(target, Target::fork_db);
        let target = self.fork_create.iter().fold(target, Target::fork_create);
        let target = self.fork_delete.iter().fold(target, Target::fork_delete);
        let target = self.fork_from.iter().fold(target, Target::fork_from);
        let target = self.size_limit.into_iter().fold(target, Target::size_limit);
        self.fork_timeout.into_iter().fold(target, Target::fork_timeout)
    }
}
