//! `afs validate-pitr`.

use afs::Result;

use crate::Exit;
use crate::console::Console;
use crate::target::TargetArgs;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    target: TargetArgs,
}

impl Args {
    pub(crate) async fn run(self, console: &Console) -> Result<Exit> {
        let validation = afs::validate_pitr(&self.target.target(console), &console.progress()).await?;
        console.result(&validation, afs_report::text::pitr)?;
        if validation.passed() {
            return Ok(Exit::Done);
        }
        console.note(&format!("error: {}", validation.error));
        Ok(Exit::Failed)
    }
}
