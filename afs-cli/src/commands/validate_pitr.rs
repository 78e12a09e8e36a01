//! `afs validate-pitr`.

use afs::{PitrValidation, Result, units};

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
        console.result(&validation, summary)?;
        if validation.passed() {
            return Ok(Exit::Done);
        }
        console.note(&format!("error: {}", validation.error));
        Ok(Exit::Failed)
    }
}

fn summary(validation: &PitrValidation) -> String {
    let speed = if validation.fork_create_under_10s { "within" } else { "over" };
    let fork = validation.fork_create_duration_ms.map_or("not made".to_owned(), |ms| {
        format!("made in {} (measured), {speed} the 10 s target", units::time(ms as f64))
    });
    let recovery = match &validation.pitr_timestamp {
        Some(moment) if validation.rollback_ok => {
            format!("a fork of {moment} has what came before and nothing after")
        }
        Some(moment) => format!("FAILED for {moment}"),
        None => "not tried".to_owned(),
    };
    let cleanup = if validation.cleanup_ok { "nothing is left" } else { "FAILED" };
    format!("Fork:      {fork}\nRecovery:  {recovery}\nClean-up:  {cleanup}")
}
