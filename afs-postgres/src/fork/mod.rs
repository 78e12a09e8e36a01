//! Forks that need nothing but PostgreSQL: a template copy, a logical copy, or a clone made elsewhere.

mod command;
mod copy;
mod disk;
mod existing;
mod hosted;
mod journal;
mod link;
mod migration;
mod private;
mod seal;
mod settings;
mod shape;
mod shell;
mod snapshot;
mod survey;
mod template;
#[cfg(test)]
mod tests;
mod twin;

use std::sync::Arc;

use afs_core::check::Step;
use afs_core::{
    Application, Confirm, Database, Error, ErrorKind, Fork, ForkInfo, ForkProvider, ForkRequest, OwnServer,
    Progress, QueryExecutor, Result, TableName, async_trait, quote_literal,
};

pub use self::command::{CommandForks, ForkCommands};
use self::copy::Copier;
use self::existing::Loan;
pub use self::journal::{JournalEntry, warn_if_left};
pub use self::link::finish_blocking;
pub use self::migration::admit_steps;
pub use self::seal::check_isolation;
use self::settings::StandIn;
pub use self::snapshot::{Filled, SnapshotSource, read_definitions, read_snapshot};
use crate::reach::Guard;
use crate::session::ForkPolicy;
use crate::{Postgres, PrivateServer};

/// Extensions that keep rows in tables of their own, which a plain copy would get wrong.
const OWN_STORAGE: &[&str] = &["timescaledb", "citus"];

#[derive(Clone, Debug, Default)]
enum Method {
    #[default]
    Choose,
    Template,
    Copy(Option<Postgres>),
    Existing(Postgres, Loan),
}

/// How [`LocalForks`] makes a fork. The default is a template copy where the server is shown to be on this
/// machine, with room to spare and a small, idle database. Otherwise it is a copy into a private server.
#[derive(Clone, Debug, Default)]
pub struct ForkOptions {
    method: Method,
    confirm: Confirm,
}

impl ForkOptions {
    /// `CREATE DATABASE ... TEMPLATE` on the source's server.
    pub fn template() -> Self {
        Self { method: Method::Template, ..Self::default() }
    }

    /// A copy into a private server on this machine.
    pub fn copy() -> Self {
        Self { method: Method::Copy(None), ..Self::default() }
    }

    /// A copy into a new database on this server.
    pub fn copy_to(server: Postgres) -> Self {
        Self { method: Method::Copy(Some(server)), ..Self::default() }
    }

    /// A clone of the source. It serves one fork at a time, and is given back as it was.
    pub fn existing(clone: Postgres) -> Self {
        Self { method: Method::Existing(clone, Loan::Returned), ..Self::default() }
    }

    /// A clone that the caller has just made and will delete, so that nothing on it is put back.
    pub fn disposable(clone: Postgres) -> Self {
        Self { method: Method::Existing(clone, Loan::New), ..Self::default() }
    }

    /// Who is asked before rows move between machines. By default the answer is no.
    #[must_use]
    pub fn confirm(mut self, confirm: Confirm) -> Self {
        self.confirm = confirm;
        self
    }
}

/// Makes forks of one PostgreSQL database.
#[derive(Debug)]
pub struct LocalForks {
    source: Postgres,
    method: Method,
    copier: Copier,
}

impl LocalForks {
    /// Nothing is contacted until a fork is asked for.
    pub fn new(source: Postgres, options: ForkOptions) -> Self {
        Self { copier: Copier::new(source.clone(), options.confirm), source, method: options.method }
    }

    async fn choose(&self, request: &ForkRequest) -> Result<LocalFork> {
        if !self.source.is_local().await? {
            return self.copier.create(None, request, "the server may be on another machine").await;
        }
        let template = async || template::create(&self.source, request, false).await;
        if template::is_wasteful(&self.source, request).await? {
            let reason = "most of the database's many tables are not needed";
            return match self.copier.create(None, request, reason).await {
                Err(error) => template().await.map_err(|_| error),
                made => made,
            };
        }
        let reason = match template().await {
            Ok(fork) => return Ok(fork),
            Err(error) => format!("no template copy could be made: {}", disk::simplify(error).message()),
        };
        self.copier.create(None, request, &reason).await
    }

    /// The servers that may hold this source's forks.
    fn servers(&self) -> impl Iterator<Item = &Postgres> {
        let other = if let Method::Copy(server) = &self.method { server.as_ref() } else { None };
        other.into_iter().chain([&self.source])
    }
}

#[async_trait]
impl ForkProvider for LocalForks {
    async fn create(&self, request: &ForkRequest) -> Result<Box<dyn Fork>> {
        refuse_earlier_moment(request)?;
        let fork = match &self.method {
            Method::Choose => self.choose(request).await,
            Method::Template => {
                template::create(&self.source, request, true).await.map_err(|error| match error.kind() {
                    ErrorKind::Connection => error,
                    _ => error.context("no template copy can be made"),
                })
            }
            Method::Copy(server) => self.copier.create(server.as_ref(), request, "it was asked for").await,
            Method::Existing(clone, loan) => existing::create(&self.source, clone, *loan, request).await,
        };
        Ok(Box::new(fork.map_err(disk::simplify)?))
    }

    async fn list(&self) -> Result<Vec<ForkInfo>> {
        let mut forks = private::list(&survey::Survey::of(&self.source).await?.key);
        for server in self.servers() {
            let found = hosted::list(server).await?;
            let new: Vec<_> =
                found.into_iter().filter(|fork| forks.iter().all(|seen| seen.id != fork.id)).collect();
            forks.extend(new);
        }
        Ok(forks)
    }

    async fn clean(&self) -> Result<Vec<ForkInfo>> {
        let mut forks = private::clean()?;
        for server in self.servers() {
            forks.extend(hosted::clean(server).await?);
        }
        Ok(forks)
    }
}

/// What a fork lives in. Each deletes or gives back what it holds when it is dropped.
enum Backing {
    Hosted(Box<hosted::Hosted>),
    Private(Arc<PrivateServer>),
    Borrowed(Box<existing::Borrowed>),
}

struct LocalFork {
    database: Postgres,
    stand_in: StandIn,
    source: Postgres,
    info: ForkInfo,
    backing: Backing,
    /// What deletes a clone that a command made. It is dropped last, after the connections.
    order: Option<command::Order>,
}

impl LocalFork {
    fn new(
        source: &Postgres,
        database: &Postgres,
        stand_in: StandIn,
        guard: Guard,
        info: ForkInfo,
        backing: Backing,
    ) -> Self {
        let client = source.client_settings();
        let ledger = if let Backing::Borrowed(clone) = &backing { clone.ledger.clone() } else { None };
        let policy = ForkPolicy { settings: stand_in.settings_of(&stand_in.login, client), guard, ledger };
        Self {
            database: database.as_fork(policy),
            stand_in,
            source: source.clone(),
            info,
            backing,
            order: None,
        }
    }

    /// Refuses a request that could only be served by reaching outside.
    async fn admit(self, request: &ForkRequest) -> Result<Self> {
        let mut request = request.clone();
        request.application = self.stand_in.dress(&request.application, self.source.client_settings());
        self.database.policy().guard.admit(&self.database, &request).await?;
        Ok(self)
    }
}

#[async_trait]
impl Database for LocalFork {
    async fn connect(&self, application: &Application) -> Result<Box<dyn QueryExecutor>> {
        self.database.connect(&self.stand_in.dress(application, self.source.client_settings())).await
    }
}

#[async_trait]
impl Fork for LocalFork {
    fn info(&self) -> &ForkInfo {
        &self.info
    }

    async fn twin(&mut self, server: Option<&OwnServer>) -> Result<Box<dyn Fork>> {
        let twin = match server {
            Some(server) => self.twin_apart(server).await,
            None => self.twin_beside().await,
        };
        Ok(Box::new(twin.map_err(disk::simplify)?))
    }

    async fn migrate(&self, steps: &mut [Step], progress: &Progress) -> Result<()> {
        if matches!(&self.backing, Backing::Borrowed(clone) if clone.ledger.is_some()) {
            return Err(Error::refused("a migration would stay on the clone"));
        }
        migration::run(self, steps, progress).await
    }

    async fn delete(mut self: Box<Self>) -> Result<()> {
        self.database.close_idle();
        match &mut self.backing {
            Backing::Hosted(database) => database.delete().await?,
            Backing::Borrowed(clone) => clone.give_back().await?,
            Backing::Private(_) => {}
        }
        if let Some(order) = &mut self.order { order.cancel().await } else { Ok(()) }
    }
}

fn refuse_earlier_moment(request: &ForkRequest) -> Result<()> {
    match request.at {
        Some(_) => {
            Err(Error::unsupported("a fork of an earlier moment")
                .with_hint("--fork tiger can go back in time"))
        }
        None => Ok(()),
    }
}

fn describe(id: String, method: &str, reason: &str) -> ForkInfo {
    let mut info = ForkInfo::default();
    (info.id, info.method, info.reason) = (id, method.to_owned(), reason.to_owned());
    info.created_at = Some(format!("{:.0}", jiff::Timestamp::now()));
    info
}

/// Whether the row `c` of `pg_class` is a relation that a user made.
const USER_RELATION: &str = "c.oid >= 16384 AND c.relkind IN ('r', 'p', 'v', 'm', 'f') AND c.relpersistence <> 't' \
    AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')";

/// A query for the `pg_class` rows of these user relations, or of all. A name with no schema matches in any.
fn named_relations(tables: Option<&[TableName]>) -> String {
    let filter = tables.map_or_else(String::new, |tables| {
        format!(
            "AND EXISTS (SELECT FROM json_to_recordset({}) AS t (schema text, name text) \
             WHERE t.name = c.relname AND t.schema IN ('', n.nspname))",
            quote_literal(&serde_json::json!(tables).to_string())
        )
    });
    format!(
        "SELECT c.* FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE {USER_RELATION} {filter}"
    )
}

fn version_warning(source: u32, fork: u32) -> Option<String> {
    (source != fork)
        .then(|| format!("The fork runs PostgreSQL {fork} and the source {source}, so plans may differ."))
}

/// The first few of a list, for a message.
fn some_of(names: &[String]) -> String {
    match names.split_at_checked(3) {
        Some((first, rest)) if !rest.is_empty() => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}
