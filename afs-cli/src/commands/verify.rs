//! `afs verify`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use afs::{Error, Result, Verdict, VerifyOptions};

use crate::Exit;
use crate::application::ApplicationArgs;
use crate::console::Console;
use crate::input::{SQL_LIMIT, read_text};
use crate::target::TargetArgs;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The file with the original statement; - reads standard input
    original: PathBuf,
    /// The file with the rewrite
    rewrite: PathBuf,
    /// Use no database: run this file of SQL on a private server, and verify there
    #[arg(long, value_name = "FILE.sql", conflicts_with_all = ["db", "fork", "fork_server", "fork_db", "fork_create", "fork_delete", "fork_from"])]
    schema: Option<PathBuf>,
    /// The seed of the search
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// How many databases to generate [default: by the statements' size]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    databases: Option<u64>,
    /// When a search that has not tried them all ends as inconclusive
    #[arg(long, value_name = "TIME", default_value = "20s", value_parser = crate::amounts::duration)]
    time_budget: Duration,
    /// The time limit of one statement on the real rows
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = crate::amounts::duration)]
    statement_timeout: Duration,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    application: ApplicationArgs,
}

impl Args {
    pub(crate) async fn run(self, console: &Console) -> Result<Exit> {
        let files = [&self.original, &self.rewrite].into_iter().chain(&self.schema);
        if files.filter(|file| *file == Path::new("-")).count() > 1 {
            return Err(Error::input("only one file can come from standard input"));
        }
        let original = read_text(&self.original, SQL_LIMIT).await?;
        let rewrite = read_text(&self.rewrite, SQL_LIMIT).await?;
        let options = VerifyOptions::default()
            .application(self.application.application())
            .params(self.application.params()?)
            .seed(self.seed)
            .time_budget(self.time_budget)
            .statement_timeout(self.statement_timeout)
            .progress(console.progress());
        let options = self.databases.into_iter().fold(options, VerifyOptions::databases);
        let result = match &self.schema {
            Some(file) => {
                afs::verify_on_schema(&original, &rewrite, &read_text(file, SQL_LIMIT).await?, &options)
                    .await?
            }
            None => afs::verify(&original, &rewrite, &self.target.target(console), &options).await?,
        };
        console.kept_result(&result, afs_report::text::verification)?;
        Ok(match result.finding.verdict {
            Verdict::Proven | Verdict::Tested => Exit::Done,
            Verdict::Different => Exit::Finding,
            Verdict::Inconclusive => Exit::Inconclusive,
        })
    }
}
