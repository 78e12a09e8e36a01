//! Forks that need nothing but PostgreSQL: a template copy, a logical copy, or a clone made elsewhere.

mod copy;
mod disk;
mod existing;
mod hosted;
mod link;
mod private;
mod seal;
mod settings;
mod shape;
mod survey;
mod template;
#[cfg(test)]
mod tests;

use std::time::Duration;

use afs_core::{
    Application, Confirm, Database, Error, ErrorKind, Fork, ForkInfo, ForkProvider, ForkRequest,
    QueryExecutor, Result, TableName, async_trait, quote_literal,
};

use self::copy::Copier;
pub use self::link::finish_blocking;
use self::template::Patience;
use crate::{Postgres, PrivateServer};

/// With a copy to fall back on, a busy source is not worth waiting for.
const BRIEF: Patience =
    Patience { with_afs: Duration::from_secs(1), with_others: Duration::from_millis(100) };
const FULL: Patience = Patience { with_afs: Duration::from_secs(5), with_others: Duration::from_secs(2) };

#[derive(Clone, Debug, Default)]
enum Method {
    #[default]
    Choose,
    Template,
    Copy(Option<Postgres>),
    Existing(Postgres),
}

/// How [`LocalForks`] makes a fork. The default is a template copy where the server is on this machine and
/// allows it, and otherwise a copy into a private server.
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

    /// A disposable clone of the source. It serves one fork at a time, and is never dropped.
    pub fn existing(clone: Postgres) -> Self {
        Self { method: Method::Existing(clone), ..Self::default() }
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
        let reason = if self.source.is_local() {
            let reason = "the server is on this machine and the database is idle";
            match template::create(&self.source, request, reason, BRIEF).await {
                Ok(fork) => return Ok(fork),
                Err(error) => format!("no template copy could be made: {}", disk::simplify(error).message()),
            }
        } else {
            "the server is on another machine".to_owned()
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
        if request.at.is_some() {
            return Err(Error::unsupported("a fork of an earlier moment")
                .with_hint("--fork tiger can go back in time"));
        }
        let fork = match &self.method {
            Method::Choose => self.choose(request).await,
            Method::Template => template::create(&self.source, request, "it was asked for", FULL)
                .await
                .map_err(|error| match error.kind() {
                    ErrorKind::Connection => error,
                    _ => error.context("no template copy can be made"),
                }),
            Method::Copy(server) => self.copier.create(server.as_ref(), request, "it was asked for").await,
            Method::Existing(clone) => existing::create(&self.source, clone, request).await,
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
    Private(Box<PrivateServer>),
    Borrowed(Box<existing::Borrowed>),
}

struct LocalFork {
    database: Postgres,
    stand_in: settings::StandIn,
    info: ForkInfo,
    backing: Backing,
}

#[async_trait]
impl Database for LocalFork {
    async fn connect(&self, application: &Application) -> Result<Box<dyn QueryExecutor>> {
        self.database.connect(&self.stand_in.dress(application)).await
    }
}

#[async_trait]
impl Fork for LocalFork {
    fn info(&self) -> &ForkInfo {
        &self.info
    }

    async fn delete(mut self: Box<Self>) -> Result<()> {
        self.database.close_idle();
        match &mut self.backing {
            Backing::Hosted(database) => database.delete().await,
            Backing::Borrowed(clone) => clone.give_back().await,
            Backing::Private(_) => Ok(()),
        }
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
