//! `afs check`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use afs::{CheckOptions, CheckVerdict, Error, Report, Result, Workload};

use super::report::{self, Format};
use crate::Exit;
use crate::application::{RoleArgs, setting};
use crate::console::Console;
use crate::input::{SQL_LIMIT, read_text};
use crate::memory::MemoryArgs;
use crate::target::TargetArgs;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The migration's files, which run in order as in psql; - is standard input
    #[arg(value_name = "CHANGE.sql")]
    migrations: Vec<PathBuf>,
    /// The application's statements, as for tune; repeatable [default: the database's pg_stat_statements]
    #[arg(long, value_name = "PATH")]
    workload: Vec<PathBuf>,
    /// Compare this setting with today's; repeatable
    #[arg(long, value_name = "NAME=VALUE", value_parser = setting)]
    with: Vec<(String, String)>,
    /// Compare with another database that holds the same rows
    #[arg(long, value_name = "URL")]
    against: Option<String>,
    /// Compare with a copy in a newer PostgreSQL on this machine: its major version, or its programs' folder
    #[arg(long, value_name = "VERSION", conflicts_with = "against")]
    upgrade_to: Option<String>,
    /// Run each file in a transaction, as Prisma, Flyway, goose and dbmate do
    #[arg(long)]
    single_transaction: bool,
    /// Let steps block reads or writes
    #[arg(long)]
    allow_blocking: bool,
    /// The statement of this id is meant to change; repeatable
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    accept: Vec<String>,
    /// Also write the report to this file: Markdown for .md, JUnit for .xml, else HTML; repeatable
    #[arg(long, value_name = "FILE")]
    report: Vec<PathBuf>,
    /// How long the workload may be measured for
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = crate::amounts::duration)]
    time_budget: Duration,
    /// Cut off one run of a statement of the workload after this long
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = crate::amounts::duration)]
    statement_timeout: Duration,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    role: RoleArgs,
    #[command(flatten)]
    memory: MemoryArgs,
}

impl Args {
    pub(crate) async fn run(self, console: &Console) -> Result<Exit> {
        if self.migrations.iter().chain(&self.workload).filter(|file| *file == Path::new("-")).count() > 1 {
            return Err(Error::input("only one file can come from standard input"));
        } else if let Some(file) =
            self.report.iter().find(|file| file.extension().is_some_and(|it| it == "sql"))
        {
            return Err(Error::input(format!("--report would write over {}", file.display()))
                .with_hint("name a file that ends in .md, .xml or .html"));
        } else if self.against.as_ref().is_some_and(|url| url.trim().is_empty()) {
            return Err(Error::input("--against is empty"));
        }
        let target = self.target.target(console);
        let mut options = CheckOptions::default()
            .single_transaction(self.single_transaction)
            .allow_blocking(self.allow_blocking)
            .workload(self.workload.into_iter().fold(Workload::default(), Workload::path))
            .application(self.role.application())
            .time_budget(self.time_budget)
            .statement_timeout(self.statement_timeout)
            .memory(self.memory.memory())
            .progress(console.progress());
        for file in &self.migrations {
            options = options.migration(file.display().to_string(), read_text(file, SQL_LIMIT).await?);
        }
        options = self.with.iter().fold(options, |options, (name, value)| options.with(name, value));
        options = self.against.iter().map(|url| target.beside(url)).fold(options, CheckOptions::against);
        options = self.upgrade_to.into_iter().fold(options, CheckOptions::upgrade_to);
        options = self.accept.into_iter().fold(options, CheckOptions::accept);
        let result = afs::check(&target, &options).await?;
        console.result(&result, afs_report::text::check)?;
        for file in &self.report {
            report::write(file, &Format::of(file).unwrap_or(Format::Html).text(&Report::new(&result)?)?)?;
        }
        Ok(match result.verdict {
            CheckVerdict::Safe => Exit::Done,
            CheckVerdict::Regression | CheckVerdict::Blocking => Exit::Finding,
            CheckVerdict::Inconclusive => Exit::Inconclusive,
        })
    }
}
