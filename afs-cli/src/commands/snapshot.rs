//! `afs snapshot`.

use std::path::PathBuf;

use afs::{Result, SnapshotOptions, Target, Workload};

use crate::Exit;
use crate::application::RoleArgs;
use crate::console::Console;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// SQL files, folders, server logs, or an export of pg_stat_statements; - is standard input
    /// [default: the database's pg_stat_statements]
    #[arg(value_name = "WORKLOAD")]
    sources: Vec<PathBuf>,
    /// The database to describe; a role that may only read will do [default: DATABASE_URL, then the PG* variables]
    #[arg(long, value_name = "URL")]
    db: Option<String>,
    /// The file to write
    #[arg(long, short, value_name = "FILE", required_unless_present = "show")]
    output: Option<PathBuf>,
    /// Let the file hold this column's commonest values; repeatable
    #[arg(long, value_name = "TABLE.COLUMN", value_delimiter = ',')]
    keep_values: Vec<String>,
    /// List every value, condition and statement in a snapshot, in place of taking one
    #[arg(long, value_name = "FILE", conflicts_with_all = ["sources", "db", "output", "keep_values"])]
    show: Option<PathBuf>,
    #[command(flatten)]
    role: RoleArgs,
}

impl Args {
    pub(crate) async fn run(self, console: &Console) -> Result<Exit> {
        let (in_full, file) = (self.show.is_some(), self.show.or(self.output).unwrap_or_default());
        let snapshot = if in_full {
            afs::snapshot::read(&file)?
        } else {
            afs::snapshot::check_output(&file)?;
            let options =
                SnapshotOptions::default().application(self.role.application()).progress(console.progress());
            let options = self.keep_values.into_iter().fold(options, SnapshotOptions::keep_values);
            let workload = self.sources.into_iter().fold(Workload::default(), Workload::path);
            let snapshot = afs::snapshot(&workload, &Target::new(self.db.as_deref()), &options).await?;
            afs::snapshot::write(&snapshot, &file).map(|()| snapshot)?
        };
        console
            .result(&snapshot, |it| afs_report::text::snapshot(it, &file.display().to_string(), in_full))?;
        Ok(Exit::Done)
    }
}
