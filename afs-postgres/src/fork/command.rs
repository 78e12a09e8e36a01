//! Thin clones that the user's own commands make and delete.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use afs_core::{
    Error, ErrorKind, FORMAT_VERSION, Fork, ForkInfo, ForkProvider, ForkRequest, ForkState, Progress, Result,
    async_trait,
};
use backon::{ConstantBuilder, Retryable};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::existing::{self, Loan};
use super::journal::{JournalEntry, warn_if_left};
use super::link::finish_blocking;
use super::{LocalFork, describe, shell};
use crate::Postgres;

const USUAL_LIMIT: Duration = Duration::from_mins(30);
/// Somebody is waiting at a terminal. What is not done by then stays in the journal.
const DROP_LIMIT: Duration = Duration::from_secs(15);
/// A clone may still be starting when its address is printed.
const CONNECTING: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(500)).with_max_times(40);
const STARTING_UP: &str = "57P03";

/// The shell commands behind [`CommandForks`]. Each gets `AFS_FORK_NAME` and `AFS_SOURCE_DATABASE` in its environment.
#[derive(Clone, Default)]
pub struct ForkCommands {
    /// Makes a clone and prints its URL.
    pub create: Option<String>,
    /// Deletes that clone.
    pub delete: Option<String>,
    /// How long each may take; 30 minutes by default.
    pub limit: Option<Duration>,
}

/// The commands are not recorded: they may hold keys, and a file must not decide what AFS runs.
#[derive(Deserialize, Serialize)]
struct Record {
    format_version: u32,
    name: String,
    /// The source's host and port.
    server: String,
    database: String,
    asked_at: Timestamp,
}

impl Record {
    fn describe(&self, state: ForkState) -> ForkInfo {
        let mut info = describe(self.name.clone(), "command", "it was asked for");
        (info.state, info.created_at) = (state, Some(format!("{:.0}", self.asked_at)));
        info
    }
}

/// Makes forks of one database with the user's commands.
pub struct CommandForks {
    source: Postgres,
    commands: ForkCommands,
    journal: PathBuf,
}

impl CommandForks {
    /// `journal` is the folder in which each fork is recorded before it is made.
    pub fn new(source: Postgres, commands: ForkCommands, journal: impl Into<PathBuf>) -> Self {
        Self { source, commands, journal: journal.into() }
    }

    fn order(&self, entry: JournalEntry<Record>, delete: &str, progress: Progress) -> Order {
        let limit = self.commands.limit.unwrap_or(USUAL_LIMIT);
        Order { entry, delete: Some(delete.to_owned()), limit, may_yet_come: false, progress }
    }

    async fn make(&self, order: &mut Order, create: &str, request: &ForkRequest) -> Result<LocalFork> {
        let clone = order.place(create).await.map_err(|error| error.context("--fork-create"))?;
        existing::create(&self.source, &clone, Loan::Ordered, request).await
    }

    async fn delete(&self, entry: JournalEntry<Record>) -> Result<ForkInfo> {
        let Record { name, server, database, .. } = &entry.record;
        let info = entry.record.describe(ForkState::Abandoned);
        // Which of several hosts is the source shows only on connecting.
        drop(self.source.link().await);
        // Another source's command would find nothing to delete, and succeed.
        let is_own = *server == self.source.endpoint() && database == self.source.database_name();
        let Some(delete) = given(&self.commands.delete).filter(|_| is_own) else {
            return Err(Error::input(format!(
                "the fork {name} of {database} at {server} was made by a command"
            ))
            .with_hint("give that --db, and the --fork-delete that goes with it"));
        };
        self.order(entry, delete, Progress::default()).cancel().await.map(|()| info)
    }
}

fn given(command: &Option<String>) -> Option<&str> {
    command.as_deref().filter(|it| !it.trim().is_empty())
}

#[async_trait]
impl ForkProvider for CommandForks {
    async fn create(&self, request: &ForkRequest) -> Result<Box<dyn Fork>> {
        let (Some(create), Some(delete)) = (given(&self.commands.create), given(&self.commands.delete))
        else {
            return Err(Error::input("--fork command needs both --fork-create and --fork-delete"));
        };
        super::refuse_earlier_moment(request)?;
        // Nothing is paid for on behalf of a source that cannot be reached.
        drop(self.source.link().await?);
        self.source.close_idle();
        // Letters and digits alone make a name for a database, a branch, a cluster and a dataset alike.
        let (asked_at, random) = (Timestamp::now(), uuid::Uuid::new_v4().simple().to_string());
        let name = format!("afs{}{}", asked_at.strftime("%Y%m%d%H%M%S"), &random[20..]);
        let (server, database) = (self.source.endpoint(), self.source.database_name().to_owned());
        let record =
            Record { format_version: FORMAT_VERSION, name: name.clone(), server, database, asked_at };
        let info = record.describe(ForkState::InUse);
        let mut order =
            self.order(JournalEntry::write(&self.journal, &name, record)?, delete, request.progress.clone());
        request.progress.step(format!("Making the fork {name}"));
        match self.make(&mut order, create, request).await {
            Ok(mut fork) => {
                let made = std::mem::replace(&mut fork.info, info);
                (fork.info.bytes, fork.info.warnings, fork.order) = (made.bytes, made.warnings, Some(order));
                Ok(Box::new(fork))
            }
            Err(error) => {
                warn_if_left(&request.progress, order.cancel().await);
                Err(error)
            }
        }
    }

    /// Only the user knows, and says so by asking for more than one.
    fn separate_machines(&self) -> bool {
        true
    }

    async fn list(&self) -> Result<Vec<ForkInfo>> {
        let entries = JournalEntry::<Record>::all(&self.journal)?;
        let state = |in_use| if in_use { ForkState::InUse } else { ForkState::Abandoned };
        Ok(entries.iter().map(|entry| entry.record.describe(state(entry.in_use))).collect())
    }

    async fn clean(&self) -> Result<Vec<ForkInfo>> {
        let mut outcomes = Vec::new();
        for entry in JournalEntry::<Record>::all(&self.journal)?.into_iter().filter(|entry| !entry.in_use) {
            outcomes.push(self.delete(entry).await);
        }
        outcomes.into_iter().collect()
    }
}

/// One clone, from the moment that it is written down until it is known to be gone.
pub(super) struct Order {
    entry: JournalEntry<Record>,
    /// Absent once it has been run.
    delete: Option<String>,
    limit: Duration,
    /// The create command was cut short, and what it asked for may still be on its way.
    may_yet_come: bool,
    progress: Progress,
}

impl Order {
    async fn run(&self, command: &str) -> Result<String> {
        let Record { name, database, .. } = &self.entry.record;
        let variables = [("AFS_FORK_NAME", name.as_str()), ("AFS_SOURCE_DATABASE", database)];
        shell::run(command, &variables, &self.entry.lock, self.limit).await
    }

    /// Makes the clone, and waits until it takes a connection.
    async fn place(&mut self, create: &str) -> Result<Postgres> {
        self.may_yet_come = true;
        let (began, printed) = (Instant::now(), self.run(create).await);
        self.may_yet_come = printed.is_err() && began.elapsed() >= self.limit;
        let printed = printed?;
        // Any other text would be taken for a database's name on the usual server.
        let is_address = |line: &&str| {
            let is_pair = |word: &str| word.starts_with("host=");
            line.starts_with("postgres://")
                || line.starts_with("postgresql://")
                || line.split(' ').any(is_pair)
        };
        let address = printed.lines().map(str::trim).rfind(is_address).ok_or_else(|| {
            Error::input("it printed no URL")
                .with_hint("print postgresql://..., or host=... dbname=..., on a line of its own")
        })?;
        let clone = Postgres::new(Some(address))?;
        let is_early = |error: &Error| {
            error.kind() == ErrorKind::Connection && error.sqlstate().is_none_or(|code| code == STARTING_UP)
        };
        (|| clone.link()).retry(CONNECTING).when(is_early).await?;
        clone.close_idle();
        Ok(clone)
    }

    pub(super) async fn cancel(&mut self) -> Result<()> {
        let Some(delete) = &self.delete else { return Ok(()) };
        let outcome = self.run(delete).await.map_err(|error| error.context("--fork-delete"));
        self.delete = None;
        let error = match outcome {
            Err(error) => error,
            Ok(_) if self.may_yet_come => Error::new(ErrorKind::Fork, "it was still being made"),
            Ok(_) => {
                self.entry.strike_out();
                return Ok(());
            }
        };
        let path = self.entry.path.display();
        Err(error
            .context(format!("the fork {} may be left", self.entry.record.name))
            .with_hint(format!("run `afs forks clean --fork-delete CMD`, or remove {path} if it is gone")))
    }
}

impl Drop for Order {
    fn drop(&mut self) {
        self.limit = self.limit.min(DROP_LIMIT);
        if self.delete.is_some() {
            let outcome = finish_blocking(self.cancel());
            warn_if_left(&self.progress, outcome);
        }
    }
}
