//! The database that a pipeline works on, and where its forks come from.

mod parts;

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::str::FromStr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use afs_core::{Confirm, Database, Error, ForkProvider, Result};

use self::parts::Parts;
use crate::StateDir;

/// A way of making a fork.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ForkMethod {
    /// `CREATE DATABASE ... TEMPLATE` on the source's server.
    Template,
    /// A logical copy into a private server, or into [`Target::fork_server`].
    Copy,
    /// The disposable clone at [`Target::fork_db`].
    Existing,
    /// Tiger Cloud's fork API, with the keys in the `TIGER_*` variables.
    Tiger,
    /// A thin clone that [`Target::fork_create`] makes and [`Target::fork_delete`] deletes.
    Command,
}

impl FromStr for ForkMethod {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_lowercase().as_str() {
            "template" => Ok(Self::Template),
            "copy" => Ok(Self::Copy),
            "existing" => Ok(Self::Existing),
            "tiger" => Ok(Self::Tiger),
            "command" => Ok(Self::Command),
            _ => Err(Error::input(format!("unknown way of forking {text:?}"))
                .with_hint("use template, copy, existing, command or tiger")),
        }
    }
}

/// A source database, and how to fork it. Nothing is read or contacted until a pipeline runs.
///
/// With no method given, the fork is a template copy where the server is shown to be on this machine, with room
/// to spare and a small, idle database. Otherwise it is a logical copy.
#[derive(Clone, Default)]
pub struct Target {
    db: Option<String>,
    method: Option<ForkMethod>,
    fork_server: Option<String>,
    fork_db: Option<String>,
    fork_create: Option<String>,
    fork_delete: Option<String>,
    fork_from: Option<String>,
    fork_timeout: Option<Duration>,
    size_limit: Option<u64>,
    #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
    replicas: Vec<String>,
    #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
    confirm: Confirm,
    state: StateDir,
    custom: Option<Parts>,
    /// Built on first use, so that every session on the source comes from one pool.
    built: Built,
}

#[derive(Default)]
struct Built(Arc<OnceLock<Parts>>);

/// A clone that is made before the first use gets a pool of its own, as for another runtime.
impl Clone for Built {
    fn clone(&self) -> Self {
        Self(Arc::new((*self.0).clone()))
    }
}

impl Target {
    /// A PostgreSQL database, named as for psql, a snapshot of one, or a DuckDB file. `None` takes `DATABASE_URL`,
    /// then the `PG*` variables.
    ///
    /// A file is a path that ends in `.json`, `.duckdb` or `.ddb`, an existing one with a dot or a slash in it, or any
    /// path after `duckdb:`. It is a snapshot if it ends in `.json` or holds JSON. Its server starts when it is first
    /// needed, and stops when this target and its clones are dropped.
    pub fn new(db: Option<&str>) -> Self {
        Self { db: db.map(str::to_owned), ..Self::default() }
    }

    /// Like [`new`](Self::new), but `None` where neither `db` nor a variable names a database.
    pub fn if_named(db: Option<&str>) -> Option<Self> {
        let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        (db.is_some() || ["DATABASE_URL", "PGDATABASE", "PGSERVICE"].into_iter().any(is_set))
            .then(|| Self::new(db))
    }

    /// Your own database and fork provider. The other options do not apply to them.
    pub fn custom(source: Arc<dyn Database>, forks: Arc<dyn ForkProvider>) -> Self {
        Self { custom: Some(Parts::new(Arc::clone(&source), source, forks)), ..Self::default() }
    }

    /// How to fork.
    #[must_use]
    pub fn fork(self, method: ForkMethod) -> Self {
        Self { method: Some(method), built: Built::default(), ..self }
    }

    /// The server that takes a copy, in place of a private one. It implies [`ForkMethod::Copy`].
    #[must_use]
    pub fn fork_server(self, url: impl Into<String>) -> Self {
        Self { fork_server: Some(url.into()), built: Built::default(), ..self }
    }

    /// A disposable clone of the source. It implies [`ForkMethod::Existing`].
    #[must_use]
    pub fn fork_db(self, url: impl Into<String>) -> Self {
        Self { fork_db: Some(url.into()), built: Built::default(), ..self }
    }

    /// A shell command that makes a clone named `$AFS_FORK_NAME`, and prints its URL. It implies [`ForkMethod::Command`].
    #[must_use]
    pub fn fork_create(self, command: impl Into<String>) -> Self {
        Self { fork_create: Some(command.into()), built: Built::default(), ..self }
    }

    /// A shell command that deletes the clone named `$AFS_FORK_NAME`. It implies [`ForkMethod::Command`].
    #[must_use]
    pub fn fork_delete(self, command: impl Into<String>) -> Self {
        Self { fork_delete: Some(command.into()), built: Built::default(), ..self }
    }

    /// What a Tiger Cloud fork starts from: `now`, `last-snapshot`, or a time in RFC 3339.
    #[must_use]
    pub fn fork_from(self, origin: impl Into<String>) -> Self {
        Self { fork_from: Some(origin.into()), built: Built::default(), ..self }
    }

    /// How long to wait for a Tiger Cloud fork to get ready, or for a fork's command; 30 minutes by default.
    #[must_use]
    pub fn fork_timeout(self, timeout: Duration) -> Self {
        Self { fork_timeout: Some(timeout), built: Built::default(), ..self }
    }

    /// The most that a snapshot's tables and indexes may take; 2 GB by default. Larger ones are scaled down.
    #[must_use]
    pub fn size_limit(self, bytes: u64) -> Self {
        Self { size_limit: Some(bytes), built: Built::default(), ..self }
    }

    /// Adds a standby of the source, whose scans count before `tune` or `apply` drops an index. It is only read.
    #[must_use]
    pub fn replica(mut self, url: impl Into<String>) -> Self {
        self.replicas.push(url.into());
        self
    }

    /// Who is asked before a copy moves rows between machines, or through a tunnel, a pooler or a container's
    /// port. By default the answer is no.
    #[must_use]
    pub fn confirm(self, confirm: Confirm) -> Self {
        Self { confirm, built: Built::default(), ..self }
    }

    /// Where the forks of Tiger Cloud and of commands are journalled, and a snapshot's rows are kept; `.afs` by default.
    #[must_use]
    pub fn state_dir(self, state: StateDir) -> Self {
        Self { state, built: Built::default(), ..self }
    }

    /// The same target, with the same pool, for a run's own thread.
    pub(crate) fn shared(&self) -> Self {
        Self { built: Built(Arc::clone(&self.built.0)), ..self.clone() }
    }

    /// Fails where the source is a DuckDB file. `what` is the command, such as `tune`.
    pub(crate) fn require_postgres(&self, what: &str) -> Result<()> {
        match self.file() {
            None => Ok(()),
            Some(file) => Err(Error::input(format!(
                "{what} works only on PostgreSQL, and {file} is a DuckDB file"
            ))
            .with_hint(
                "optimize, tune, verify, forks and blackboard replay take one; run their advice in DuckDB yourself",
            )),
        }
    }

    /// Fails where the source is a snapshot, which `what` cannot take.
    pub(crate) fn refuse_snapshot(&self, what: &str) -> Result<()> {
        self.snapshot_file().map_or(Ok(()), |file| {
            Err(Error::input(format!("{what} needs the database itself, and {file} is a snapshot"))
                .with_hint("give its URL; optimize, tune, check and verify take a snapshot"))
        })
    }

    /// The DuckDB file that is the source, if it is one.
    fn file(&self) -> Option<String> {
        self.path().filter(|path| !is_json(path))
    }

    fn snapshot_file(&self) -> Option<String> {
        self.path().filter(|path| is_json(path))
    }

    fn path(&self) -> Option<String> {
        let db = self
            .db
            .clone()
            .or_else(|| std::env::var("DATABASE_URL").ok())
            .filter(|_| self.custom.is_none())?;
        let db = db.trim();
        // SQLAlchemy's URLs have three slashes before a relative path.
        if let Some(path) = db.strip_prefix("duckdb:///").or(db.strip_prefix("duckdb:")) {
            return Some(path.to_owned());
        }
        let is_url = db.contains("://");
        let named_so = !db.contains('=')
            && [".duckdb", ".ddb", ".json"].iter().any(|end| db.to_lowercase().ends_with(end));
        (!is_url && (named_so || db.contains(['.', '/']) && Path::new(db).is_file())).then(|| db.to_owned())
    }

    /// The source, whose sessions only read.
    pub(crate) fn source(&self) -> Result<Arc<dyn Database>> {
        Ok(Arc::clone(&self.parts()?.source))
    }

    /// The source, for the few pipelines that change it.
    pub(crate) fn writable_source(&self) -> Result<Arc<dyn Database>> {
        self.refuse_snapshot("a change")?;
        Ok(Arc::clone(&self.parts()?.writable))
    }

    pub(crate) fn forks(&self) -> Result<Arc<dyn ForkProvider>> {
        Ok(Arc::clone(&self.parts()?.forks))
    }

    /// The same source, copied into a private server. `None` where another way of forking was given.
    #[cfg(feature = "postgres")]
    pub(crate) fn on_private_server(&self) -> Option<Self> {
        if self.snapshot_file().is_some() {
            return Some(self.clone());
        }
        let may = matches!(self.method(), Ok(None | Some(ForkMethod::Copy))) && self.fork_server.is_none();
        may.then(|| self.clone().fork(ForkMethod::Copy))
    }

    /// Whether one command makes the forks of both. It is not told which server it is to clone.
    #[cfg(feature = "postgres")]
    pub(crate) fn shares_clones_with(&self, other: &Self) -> bool {
        self.fork_create.is_some() && self.fork_create == other.fork_create
    }

    /// Another database, which is forked in the same way.
    #[must_use]
    pub fn beside(&self, db: &str) -> Self {
        Self { db: Some(db.to_owned()), custom: None, built: Built::default(), ..self.clone() }
    }

    /// The same source, forked by Tiger Cloud unless another method was given.
    pub(crate) fn or_tiger(&self) -> Self {
        let tiger = self.clone().fork(ForkMethod::Tiger);
        if self.method.is_none() && tiger.method().is_ok() { tiger } else { self.clone() }
    }

    /// Each target under which an earlier run may have left forks, whatever method this one was given.
    pub(crate) fn with_every_provider(&self) -> Vec<Self> {
        let plain = Self {
            db: self.db.clone(),
            state: self.state.clone(),
            custom: self.custom.clone(),
            ..Self::default()
        };
        let may_have_left = |method, journal| {
            let records = self.state.path().join(journal).read_dir();
            let is_used = self.method == Some(method) || records.is_ok_and(|mut it| it.next().is_some());
            is_used && self.custom.is_none() && self.path().is_none()
        };
        let tiger =
            may_have_left(ForkMethod::Tiger, TIGER_JOURNAL).then(|| plain.clone().fork(ForkMethod::Tiger));
        let command = may_have_left(ForkMethod::Command, COMMAND_JOURNAL).then(|| Self {
            fork_delete: self.fork_delete.clone(),
            fork_timeout: self.fork_timeout,
            ..plain.clone().fork(ForkMethod::Command)
        });
        let local = Self { fork_server: self.fork_server.clone(), fork_db: self.fork_db.clone(), ..plain };
        tiger.into_iter().chain(command).chain([local]).collect()
    }
}

/// A DuckDB file begins with a checksum and its own name, so never with a brace and a quote.
fn is_json(path: &str) -> bool {
    let mut start = Vec::new();
    let _ = File::open(path).and_then(|file| file.take(64).read_to_end(&mut start));
    let start = String::from_utf8_lossy(&start).replace(|c: char| c.is_whitespace() || c == '\u{feff}', "");
    path.to_lowercase().ends_with(".json")
        || start == "{"
        || start.starts_with("{\"") && !start.contains("DUCK")
}

// The folders, within the state folder, in which forks are recorded.
const TIGER_JOURNAL: &str = "tiger";
const COMMAND_JOURNAL: &str = "clones";

/// URLs may hold passwords, so they are left out.
impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Target").field("method", &self.method).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_told_from_servers() {
        for (db, file) in [
            ("shop.duckdb", Some("shop.duckdb")),
            ("duckdb:shop", Some("shop")),
            ("duckdb:////data/shop", Some("/data/shop")),
            ("Cargo.toml", Some("Cargo.toml")),
            ("Makefile", None),
            ("shop.eu", None),
            ("shop.JSON", None),
            ("dbname=shop.duckdb", None),
            ("postgresql://localhost/shop.duckdb", None),
        ] {
            assert_eq!(Target::new(Some(db)).file().as_deref(), file, "{db}");
        }
    }

    #[test]
    fn an_option_implies_its_method_and_clashes_with_the_others() {
        let target = Target::new(Some("shop"));
        assert_eq!(target.method().unwrap(), None);
        assert_eq!(target.clone().fork_db("clone").method().unwrap(), Some(ForkMethod::Existing));
        assert_eq!(target.clone().fork_server("spare").method().unwrap(), Some(ForkMethod::Copy));
        for clash in [
            target.clone().fork_db("clone").fork_server("spare"),
            target.clone().fork(ForkMethod::Template).fork_db("clone"),
            target.clone().fork(ForkMethod::Existing),
            target.clone().fork_db(" "),
            target.clone().fork_db("clone").fork_delete("true"),
            target.fork_from("now"),
        ] {
            assert_eq!(clash.forks().err().map(|error| error.kind()), Some(afs_core::ErrorKind::Input));
        }
    }
}
