//! One module for each command.

use afs::Result;

use crate::Exit;
use crate::console::Console;

#[derive(clap::Subcommand)]
pub(crate) enum Command {}

impl Command {
    pub(crate) async fn run(self, console: &Console) -> Result<Exit> {
        match self {}
    }
}
