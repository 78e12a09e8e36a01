//! One module for each command.

mod blackboard;
mod blackboard_text;
mod forks;
mod validate_pitr;

use afs::Result;

use crate::Exit;
use crate::console::Console;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Import, search and export past attempts, and derive engine profiles from them
    Blackboard(blackboard::Arguments),
    /// List forks, or remove those that killed runs left behind
    Forks(forks::Args),
    /// Check that Tiger Cloud can fork the database as it was a moment ago
    ValidatePitr(validate_pitr::Args),
}

impl Command {
    pub(crate) async fn run(self, console: &Console) -> Result<Exit> {
        match self {
            Self::Blackboard(arguments) => arguments.run(console).await,
            Self::Forks(arguments) => arguments.run(console).await,
            Self::ValidatePitr(arguments) => arguments.run(console).await,
        }
    }
}
