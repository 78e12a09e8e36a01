//! `afs optimize`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use afs::{Curve, OptimizeOptions, Policy, Result, Weights, Workload};

use crate::Exit;
use crate::application::ApplicationArgs;
use crate::console::Console;
use crate::input::{SQL_LIMIT, file_name, read_text};
use crate::memory::MemoryArgs;
use crate::models::ModelArgs;
use crate::target::TargetArgs;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A file with one statement, or - for standard input
    #[arg(value_name = "QUERY.sql")]
    query: PathBuf,
    /// What to try: index, query_rewrite, settings, statistics, materialized_view, partitioning,
    /// denormalization, light (the first four), all or none
    #[arg(long, value_name = "KIND,...", default_value = "light")]
    kinds: Vec<String>,
    /// Also try this idea: a JSON object with setup, query and settings; repeatable
    #[arg(long = "proposal", value_name = "FILE.json")]
    proposals: Vec<PathBuf>,
    /// The application's other statements, which the winner must not harm: SQL files, folders, server logs or an
    /// export of pg_stat_statements; repeatable [default: the database's pg_stat_statements]
    #[arg(long, value_name = "PATH")]
    workload: Vec<PathBuf>,
    /// The statement never runs with other values, so judge advice on these alone
    #[arg(long)]
    only_these_values: bool,
    /// How long the run may take
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = crate::amounts::duration)]
    time_budget: Duration,
    /// Cut off one run of the statement after this long [default: a quarter of the time budget]
    #[arg(long, value_name = "TIME", value_parser = crate::amounts::duration)]
    statement_timeout: Option<Duration>,
    /// Make no fork: list candidates from the plan and statistics, not measured
    #[arg(long)]
    estimate_only: bool,
    /// Spread trials over this many forks, where each has a machine of its own
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=32))]
    max_forks: u8,
    /// Exit with status 3 when there is a winner, and with 4 when AFS could not tell
    #[arg(long)]
    fail_on_advice: bool,
    /// performance=0.5,storage=0.2,complexity=0.2,risk=0.1, or the four numbers
    #[arg(long, help_heading = "Scoring")]
    weights: Option<Weights>,
    /// interpolated, tiered or linear
    #[arg(long, default_value = "interpolated", help_heading = "Scoring")]
    scorer: Curve,
    /// The most space that the winner may take, such as 100MB
    #[arg(long, value_name = "SIZE", value_parser = crate::amounts::budget, help_heading = "Scoring")]
    storage_budget: Option<u64>,
    #[command(flatten)]
    memory: MemoryArgs,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    application: ApplicationArgs,
    #[command(flatten)]
    models: ModelArgs,
}

impl Args {
    pub(crate) async fn run(self, console: &Console) -> Result<Exit> {
        let sql = read_text(&self.query, SQL_LIMIT).await?;
        let options = self.options().await?.progress(console.progress());
        let result = afs::optimize(&sql, &self.target.target(console), &options).await?;
        console.result(&result, afs_report::text::optimization)?;
        Ok(Exit::of_advice(self.fail_on_advice, result.winner.is_some(), !result.inconclusive.is_empty()))
    }

    async fn options(&self) -> Result<OptimizeOptions> {
        let mut policy = Policy::default().scorer(Arc::new(self.scorer));
        if let Some(weights) = self.weights {
            policy = policy.weights(weights);
        }
        if let Some(bytes) = self.storage_budget {
            policy = policy.storage_budget(bytes);
        }
        let mut options = OptimizeOptions::default()
            .application(self.application.application())
            .params(self.application.params()?)
            .kinds_named(&self.kinds.join(","))?
            .only_these_values(self.only_these_values)
            .workload(self.workload.iter().fold(Workload::default(), Workload::path))
            .policy(policy)
            .squad(self.models.squad()?)
            .show_prompt(self.models.show_prompt)
            .memory(self.memory.named_after(&self.query))
            .time_budget(self.time_budget)
            .estimate_only(self.estimate_only)
            .max_forks(self.max_forks.into());
        if let Some(timeout) = self.statement_timeout {
            options = options.statement_timeout(timeout);
        }
        for path in &self.proposals {
            options = options.proposal_json(file_name(path), &read_text(path, SQL_LIMIT).await?)?;
        }
        Ok(options)
    }
}
