//! One module for each command.

mod apply;
mod blackboard;
mod blackboard_text;
mod check;
mod completions;
mod demo;
mod fingerprint;
mod forks;
mod optimize;
mod recommend;
mod replay;
mod report;
mod schema;
mod snapshot;
mod tune;
mod validate_pitr;
mod verify;

use afs::Result;

use crate::Exit;
use crate::console::Console;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Start a private PostgreSQL, fill a small shop and optimise a slow query in it
    Demo,
    /// Make one statement faster: try ideas on a fork, check the answers, and print the winner
    Optimize(Box<optimize::Args>),
    /// Make a whole workload faster: choose the changes that help most, and slow nothing
    Tune(Box<tune::Args>),
    /// Try a migration, a setting or an upgrade on a fork, and say what it slows, breaks or blocks
    Check(Box<check::Args>),
    /// Describe a database without its rows' values, in one file that --db then takes
    Snapshot(snapshot::Args),
    /// Find patterns in how a workload uses its schema, and recommend changes
    Recommend(Box<recommend::Arguments>),
    /// Check that a rewrite keeps the answer, and find the rows on which it does not
    Verify(verify::Args),
    /// Make a result's changes on the live database, check them, and undo them if they hurt
    Apply(apply::Args),
    /// Take back what `afs apply` made
    Rollback(apply::RollbackArgs),
    /// Turn a result into one self-contained page, or Markdown, that holds no table's rows
    Report(report::Args),
    /// Import, search, replay and export past attempts, and derive engine profiles from them
    Blackboard(blackboard::Arguments),
    /// Print the name that a statement shares with all that differ from it only in values and spelling
    Fingerprint(fingerprint::Args),
    /// Serve optimize, verify, tune, check, snapshot, recommend and blackboard search to other agents, over MCP
    Mcp(crate::mcp::Args),
    /// Print a script that completes commands and flags in a shell
    Completions(completions::Args),
    /// Print the JSON Schema of a result, or of a file that AFS reads
    Schema(schema::Args),
    /// List forks, or remove those that killed runs left behind
    Forks(forks::Args),
    /// Check that Tiger Cloud can fork the database as it was a moment ago
    ValidatePitr(validate_pitr::Args),
}

impl Command {
    pub(crate) async fn run(self, console: &Console) -> Result<Exit> {
        match self {
            Self::Demo => demo::run(console).await,
            Self::Optimize(arguments) => arguments.run(console).await,
            Self::Recommend(arguments) => arguments.run(console).await,
            Self::Tune(arguments) => arguments.run(console).await,
            Self::Check(arguments) => arguments.run(console).await,
            Self::Snapshot(arguments) => arguments.run(console).await,
            Self::Verify(arguments) => arguments.run(console).await,
            Self::Apply(arguments) => arguments.run(console).await,
            Self::Rollback(arguments) => arguments.run(console).await,
            Self::Report(arguments) => arguments.run(console).await,
            Self::Completions(arguments) => arguments.run(console),
            Self::Schema(arguments) => arguments.run(console),
            Self::Blackboard(arguments) => arguments.run(console).await,
            Self::Fingerprint(arguments) => arguments.run(console).await,
            Self::Mcp(arguments) => arguments.run().await,
            Self::Forks(arguments) => arguments.run(console).await,
            Self::ValidatePitr(arguments) => arguments.run(console).await,
        }
    }
}
