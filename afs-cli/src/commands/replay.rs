//! `afs blackboard replay`.

use std::time::Duration;

use afs::blackboard::Blackboard;
use afs::{ReplayOptions, Result};

use super::blackboard::Conditions;
use crate::Exit;
use crate::application::RoleArgs;
use crate::console::Console;
use crate::target::TargetArgs;

#[derive(clap::Args)]
pub(super) struct Args {
    /// When to give up on one attempt; one run of a statement gets a quarter of it
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = crate::amounts::duration)]
    time_limit: Duration,
    /// How long the search for a counterexample to one rewrite may take before it is inconclusive
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = crate::amounts::duration)]
    search_budget: Duration,
    /// Pass over the attempts that were already replayed on this database and version
    #[arg(long)]
    resume: bool,
    #[command(flatten)]
    conditions: Conditions,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    who: RoleArgs,
}

impl Args {
    pub(super) async fn run(self, board: &Blackboard, console: &Console) -> Result<Exit> {
        let options = ReplayOptions::default()
            .filter(self.conditions.filter())
            .application(self.who.application())
            .time_limit(self.time_limit)
            .search_budget(self.search_budget)
            .resume(self.resume)
            .progress(console.progress());
        let result = afs::replay(board, &self.target.target(console), &options).await?;
        console.result(&result, afs_report::text::replay)?;
        Ok(Exit::Done)
    }
}
