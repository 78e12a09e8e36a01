//! One module for each command.

mod blackboard;
mod blackboard_text;

use afs::Result;

use crate::Exit;
use crate::console::Console;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Import, search and export past attempts, and derive engine profiles from them
    Blackboard(blackboard::Arguments),
}

impl Command {
    pub(crate) async fn run(self, console: &Console) -> Result<Exit> {
        match self {
            Self::Blackboard(arguments) => arguments.run(console).await,
        }
    }
}
