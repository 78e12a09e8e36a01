//! `afs forks list` and `afs forks clean`.

use afs::{ForkInfo, ForkState, Result, units};

use crate::Exit;
use crate::console::Console;
use crate::target::TargetArgs;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the forks that AFS made, and whether a run still uses each
    List(TargetArgs),
    /// Remove the forks that killed runs left behind
    Clean(TargetArgs),
}

impl Args {
    pub(crate) async fn run(self, console: &Console) -> Result<Exit> {
        match self.action {
            Action::List(target) => {
                console
                    .result(&afs::list_forks(&target.target(console)).await?, |list| listed(&list.forks))?;
            }
            Action::Clean(target) => {
                console
                    .result(&afs::clean_forks(&target.target(console)).await?, |list| removed(&list.forks))?;
            }
        }
        Ok(Exit::Done)
    }
}

fn listed(forks: &[ForkInfo]) -> String {
    if forks.is_empty() {
        return "No forks.".to_owned();
    }
    let abandoned = |fork: &ForkInfo| fork.state == ForkState::Abandoned;
    let rows = forks.iter().map(|fork| {
        vec![
            fork.id.clone(),
            fork.method.clone(),
            if abandoned(fork) { "abandoned" } else { "in use" }.to_owned(),
            fork.bytes.map_or("unknown".to_owned(), |bytes| units::size(bytes as f64)),
            fork.created_at.clone().unwrap_or("unknown".to_owned()),
        ]
    });
    let advice =
        if forks.iter().any(abandoned) { "\n\n`afs forks clean` removes the abandoned ones." } else { "" };
    afs_report::table(&["Fork", "Method", "State", "Size", "Made"], rows) + advice
}

fn removed(forks: &[ForkInfo]) -> String {
    let lines: Vec<_> = forks.iter().map(|fork| format!("Removed {} ({}).", fork.id, fork.method)).collect();
    if lines.is_empty() { "No abandoned forks.".to_owned() } else { lines.join("\n") }
}
