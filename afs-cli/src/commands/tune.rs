//! `afs tune`.

use std::path::PathBuf;
use std::time::Duration;

use afs::{Error, Objective, Result, TuneOptions, Workload};

use crate::Exit;
use crate::application::RoleArgs;
use crate::console::Console;
use crate::input::{SQL_LIMIT, file_name, read_text};
use crate::memory::MemoryArgs;
use crate::models::ModelArgs;
use crate::target::TargetArgs;

#[derive(clap::Args)]
#[command(mut_arg("show_prompt", |flag| flag.hide(true)))]
pub(crate) struct Args {
    /// SQL files, folders, server logs, or an export of pg_stat_statements; - is standard input
    /// [default: the database's pg_stat_statements]
    #[arg(value_name = "WORKLOAD")]
    sources: Vec<PathBuf>,
    /// What to try: index, query_rewrite, settings, statistics, light (all four) or none. With drop_index, needless indexes are dropped
    #[arg(long, value_name = "KIND,...", default_value = "light")]
    kinds: Vec<String>,
    /// Also try this idea: a JSON object with setup, or with statement (an id), query and settings; repeatable
    #[arg(long = "proposal", value_name = "FILE.json")]
    proposals: Vec<PathBuf>,
    /// The most space that the changes may take together, such as 100MB
    #[arg(long, value_name = "SIZE", value_parser = crate::amounts::budget)]
    storage_budget: Option<u64>,
    /// How long the run may take. Ctrl-C ends the search early with its best set so far
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = crate::amounts::duration)]
    time_budget: Duration,
    /// Cut off one run of a statement after this long [default: up to 10s]
    #[arg(long, value_name = "TIME", value_parser = crate::amounts::duration)]
    statement_timeout: Option<Duration>,
    /// total_time or geometric_mean [default: total_time where calls are known]
    #[arg(long)]
    objective: Option<Objective>,
    /// Measure only the N costliest statements [default: 200, and all in SQL files]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    top: Option<u32>,
    /// Values for statements' parameters: {"ID": [[7, "open"], [9, null]]}
    #[arg(long, value_name = "FILE.json")]
    params: Option<PathBuf>,
    /// The statements never run with other values, so judge advice on theirs alone
    #[arg(long)]
    only_these_values: bool,
    /// A standby whose scans count before an index is dropped; repeatable
    #[arg(long, value_name = "URL")]
    replica: Vec<String>,
    /// Spread the trials of rewrites and settings over this many forks, where each has a machine of its own
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=32))]
    max_forks: u8,
    /// Exit with status 3 when there is advice, and with 4 when AFS could not tell
    #[arg(long)]
    fail_on_advice: bool,
    #[command(flatten)]
    memory: MemoryArgs,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    role: RoleArgs,
    #[command(flatten)]
    models: ModelArgs,
}

impl Args {
    pub(crate) async fn run(self, console: &Console) -> Result<Exit> {
        if self.models.show_prompt {
            return Err(Error::input("a workload's prompts depend on how its search goes")
                .with_hint("run `afs optimize --show-prompt` on one of its statements"));
        }
        let mut options = TuneOptions::default()
            .application(self.role.application())
            .kinds_named(&self.kinds.join(","))?
            .only_these_values(self.only_these_values)
            .squad(self.models.squad()?)
            .memory(self.memory.memory())
            .max_forks(self.max_forks.into())
            .time_budget(self.time_budget)
            .progress(console.progress())
            .stop(console.stop_on_interrupt());
        options = self.storage_budget.into_iter().fold(options, TuneOptions::storage_budget);
        options = self.statement_timeout.into_iter().fold(options, TuneOptions::statement_timeout);
        options = self.objective.into_iter().fold(options, TuneOptions::objective);
        options = self.top.into_iter().fold(options, |options, top| options.top(top as usize));
        if let Some(path) = &self.params {
            options = options.params_json(&read_text(path, SQL_LIMIT).await?)?;
        }
        for path in &self.proposals {
            options = options.proposal_json(file_name(path), &read_text(path, SQL_LIMIT).await?)?;
        }
        let workload = self.sources.into_iter().fold(Workload::default(), Workload::path);
        let target = self.replica.iter().fold(self.target.target(console), afs::Target::replica);
        let result = afs::tune(&workload, &target, &options).await?;
        console.result(&result, afs_report::text::tuning)?;
        Ok(Exit::of_advice(self.fail_on_advice, result.has_advice(), !result.inconclusive.is_empty()))
    }
}
