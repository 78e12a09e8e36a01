//! `afs apply` and `afs rollback`.

use std::path::PathBuf;
use std::time::Duration;

use afs::{Advice, ApplyOptions, ApplyStatus, Framework, Result, Target};
use afs_report::text;

use crate::Exit;
use crate::amounts::duration;
use crate::console::Console;
use crate::input::{JSON_LIMIT, read_text};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    common: RollbackArgs,
    /// Cut off one run of the statement after this long
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = duration)]
    statement_timeout: Duration,
    /// A standby whose scans count before an index is dropped; repeatable
    #[arg(long, value_name = "URL", conflicts_with = "emit")]
    replica: Vec<String>,
    /// Change nothing, and print a migration: sql, django, alembic or rails
    #[arg(long, value_name = "FORMAT")]
    emit: Option<Framework>,
    /// The migration that the emitted one follows: app.0007_name for Django, a revision for Alembic
    #[arg(long, value_name = "MIGRATION", requires = "emit")]
    after: Option<String>,
}

#[derive(clap::Args)]
pub(crate) struct RollbackArgs {
    /// What `afs optimize`, `afs tune` or `afs recommend --measure` saved or printed with --json, or - for standard input
    #[arg(value_name = "RESULT.json")]
    result: PathBuf,
    /// The database, as for psql [default: DATABASE_URL, then the PG* variables]
    #[arg(long, value_name = "URL")]
    db: Option<String>,
    /// Of a result of `afs recommend`, take only the recommendation with this number; repeatable
    #[arg(long, value_name = "N")]
    only: Vec<usize>,
    /// Do not ask. With no terminal and no --yes, the change is only planned
    #[arg(long, short)]
    yes: bool,
    /// Make the checks, show the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Accept a database, or tables, other than those that were measured
    #[arg(long)]
    allow_other_database: bool,
    /// Accept a step that stops a table's reads and writes until it is done
    #[arg(long)]
    allow_blocking: bool,
    /// Accept a change to your functions or policies
    #[arg(long)]
    allow_definitions: bool,
    /// How long to wait for another apply on the same database
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = duration)]
    wait: Duration,
    /// Stop, ready to resume, when one step has waited this long for other sessions
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = duration)]
    deadline: Duration,
    /// How long one attempt waits for a lock that the application would queue behind
    #[arg(long, value_name = "TIME", default_value = "200ms", value_parser = duration)]
    lock_timeout: Duration,
}

impl Args {
    pub(crate) async fn run(self, console: &Console) -> Result<Exit> {
        let advice = self.common.advice().await?;
        if let Some(framework) = self.emit {
            let target = Target::if_named(self.common.db.as_deref());
            let emitted = afs::emit(&advice, target.as_ref(), framework, self.after.as_deref()).await?;
            console.file(&emitted, &emitted.file.text)?;
            return Ok(Exit::Done);
        }
        let options = self.common.options(console).statement_timeout(self.statement_timeout);
        let target = self.replica.iter().fold(self.common.target()?, Target::replica);
        let outcome = afs::apply(&advice, &target, &options).await?;
        console.result(&outcome, |outcome| text::applied(outcome, &self.common.arguments()))?;
        Ok(if outcome.status == ApplyStatus::RolledBack { Exit::Failed } else { Exit::Done })
    }
}

impl RollbackArgs {
    pub(crate) async fn run(self, console: &Console) -> Result<Exit> {
        let outcome = afs::rollback(&self.advice().await?, &self.target()?, &self.options(console)).await?;
        console.result(&outcome, |outcome| text::applied(outcome, &self.arguments()))?;
        Ok(Exit::Done)
    }

    /// What names the same advice again.
    fn arguments(&self) -> String {
        self.only
            .iter()
            .fold(self.result.display().to_string(), |text, number| format!("{text} --only {number}"))
    }

    async fn advice(&self) -> Result<Advice> {
        let json = read_text(&self.result, JSON_LIMIT).await?;
        Advice::chosen_from_json(&json, &self.only).map_err(|error| error.context(self.result.display()))
    }

    fn target(&self) -> Result<Target> {
        // An unset shell variable would otherwise mean whichever database PG* names.
        if self.db.as_deref().is_some_and(|db| db.trim().is_empty()) {
            return Err(afs::Error::input("--db is empty").with_hint("give the database's URL"));
        }
        Ok(Target::new(self.db.as_deref()))
    }

    fn options(&self, console: &Console) -> ApplyOptions {
        ApplyOptions::default()
            .confirm(console.confirm(self.yes))
            .dry_run(self.dry_run)
            .allow_other_database(self.allow_other_database)
            .allow_blocking(self.allow_blocking)
            .allow_definitions(self.allow_definitions)
            .wait(self.wait)
            .deadline(self.deadline)
            .lock_timeout(self.lock_timeout)
            .progress(console.progress())
    }
}
