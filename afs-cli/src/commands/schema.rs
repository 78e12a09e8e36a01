//! `afs schema`.

use afs::Result;
use clap::builder::PossibleValuesParser;

use crate::Exit;
use crate::console::Console;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The format
    #[arg(value_parser = PossibleValuesParser::new(afs::schema::names()))]
    name: String,
}

impl Args {
    pub(crate) fn run(self, console: &Console) -> Result<Exit> {
        console.result(&afs::schema::get(&self.name)?, |schema| format!("{schema:#}"))?;
        Ok(Exit::Done)
    }
}
