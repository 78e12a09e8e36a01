//! Thin clones that the user's own commands make and delete.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use afs_core::{
    Error, ErrorKind, FORMAT_VERSION, Fork, ForkInfo, ForkProvider, ForkRequest, ForkState, Result,
    async_trait,
};
use backon::{ConstantBuilder, Retryable};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::existing::{self, Loan};
use super::journal::JournalEntry;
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

    fn order(&self, entry: JournalEntry<Record>, delete: &str) -> Order {
        Order { entry, delete: Some(delete.to_owned()), limit: self.commands.limit.unwrap_or(USUAL_LIMIT) }
    }

    async fn make(&self, order: &Order, create: &str, request: &ForkRequest) -> Result<LocalFork> {
        let began = Instant::now();
        let clone = order.place(create).await.map_err(|error| error.context("--fork-create"))?;
        existing::create(&self.source, &clone, Loan::OrderedAt(began), request).await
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
        let database = self.source.database_name().to_owned();
        let record = Record { format_version: FORMAT_VERSION, name: name.clone(), database, asked_at };
        let info = record.describe(ForkState::InUse);
        let mut order = self.order(JournalEntry::write(&self.journal, &name, record)?, delete);
        request.progress.step(format!("Making the fork {name}"));
        match self.make(&order, create, request).await {
            Ok(mut fork) => {
                let made = std::mem::replace(&mut fork.info, info);
                (fork.info.bytes, fork.info.warnings, fork.order) = (made.bytes, made.warnings, Some(order));
                Ok(Box::new(fork))
            }
            Err(error) => Err(match order.cancel().await {
                Ok(()) => error,
                Err(left) => left.context(error.message()),
            }),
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
            let info = entry.record.describe(ForkState::Abandoned);
            let Some(delete) = given(&self.commands.delete) else {
                return Err(Error::input(format!("the fork {} was made by a command", info.id))
                    .with_hint("give the --fork-delete that goes with it"));
            };
            outcomes.push(self.order(entry, delete).cancel().await.map(|()| info));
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
}

impl Order {
    async fn run(&self, command: &str) -> Result<String> {
        let Record { name, database, .. } = &self.entry.record;
        let variables = [("AFS_FORK_NAME", name.as_str()), ("AFS_SOURCE_DATABASE", database)];
        shell::run(command, &variables, &self.entry.lock, self.limit).await
    }

    /// Makes the clone, and waits until it takes a connection.
    async fn place(&self, create: &str) -> Result<Postgres> {
        let printed = self.run(create).await?;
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
        let outcome = self.run(delete).await;
        self.delete = None;
        outcome.map(|_| self.entry.strike_out()).map_err(|error| {
            let path = self.entry.path.display();
            error
                .context(format!("the fork {} may be left: --fork-delete", self.entry.record.name))
                .with_hint(format!("run `afs forks clean --fork-delete CMD`, or remove {path} if it is gone"))
        })
    }
}

impl Drop for Order {
    fn drop(&mut self) {
        self.limit = self.limit.min(DROP_LIMIT);
        if let Some(Err(error)) = self.delete.is_some().then(|| finish_blocking(self.cancel())) {
            tracing::warn!(%error, "a fork was left behind");
        }
    }
}
