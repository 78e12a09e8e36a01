//! From a target's options to the adapters that serve it.

use std::sync::Arc;

use afs_core::{Database, Error, ForkProvider, Result};

#[cfg(feature = "postgres")]
use {crate::snapshot::StandIn, afs_postgres::SnapshotSource, tokio::sync::OnceCell};

use super::{ForkMethod, Target};

/// A source database with its forks.
#[derive(Clone)]
pub(super) struct Parts {
    pub source: Arc<dyn Database>,
    pub writable: Arc<dyn Database>,
    pub forks: Arc<dyn ForkProvider>,
    #[cfg(feature = "postgres")]
    snapshot: Option<Arc<(Arc<SnapshotSource>, OnceCell<StandIn>)>>,
}

impl Parts {
    pub fn new(source: Arc<dyn Database>, writable: Arc<dyn Database>, forks: Arc<dyn ForkProvider>) -> Self {
        Self {
            source,
            writable,
            forks,
            #[cfg(feature = "postgres")]
            snapshot: None,
        }
    }
}

/// A laptop has room for this, with the copies that a run makes of it.
#[cfg(feature = "postgres")]
const SIZE_LIMIT: u64 = 2 << 30;

/// An empty string, such as an unset shell variable, would mean whichever database PG* names.
#[cfg(feature = "postgres")]
fn other(flag: &str, url: &str) -> Result<afs_postgres::Postgres> {
    match url.trim() {
        "" => Err(Error::input(format!("{flag} is empty"))),
        url => afs_postgres::Postgres::new(Some(url)).map_err(|error| error.context(flag)),
    }
}

impl Target {
    pub(super) fn parts(&self) -> Result<&Parts> {
        if let Some(parts) = self.custom.as_ref().or(self.built.0.get()) {
            return Ok(parts);
        }
        let snapshot = self.snapshot_file();
        let parts = match (self.file(), self.method()?) {
            (_, Some(_)) if snapshot.is_some() => {
                return Err(Error::input("a snapshot is filled only on a private server")
                    .with_hint("leave out --fork and the options that go with it"));
            }
            _ if snapshot.is_none() && self.size_limit.is_some() => {
                return Err(Error::input("--size-limit goes with a snapshot as --db"));
            }
            (Some(file), None | Some(ForkMethod::Copy)) if self.fork_server.is_none() => {
                Self::build_file(&file)?
            }
            (Some(_), _) => {
                return Err(Error::input("a DuckDB file is forked only by copying it")
                    .with_hint("leave out --fork and the options that go with it"));
            }
            (None, method) => self.build(method)?,
        };
        Ok(self.built.0.get_or_init(|| parts))
    }

    /// The method that was given or that another option implies.
    pub(crate) fn method(&self) -> Result<Option<ForkMethod>> {
        let options = [
            (self.fork_server.is_some(), ForkMethod::Copy, "--fork-server goes with --fork copy"),
            (self.fork_db.is_some(), ForkMethod::Existing, "--fork-db goes with --fork existing"),
            (self.fork_create.is_some(), ForkMethod::Command, "--fork-create goes with --fork command"),
            (self.fork_delete.is_some(), ForkMethod::Command, "--fork-delete goes with --fork command"),
        ];
        let mut method = self.method;
        for (_, implied, rule) in options.into_iter().filter(|(given, ..)| *given) {
            if *method.get_or_insert(implied) != implied {
                return Err(Error::input(rule).with_hint("choose one way of forking"));
            }
        }
        if method != Some(ForkMethod::Tiger) && self.fork_from.is_some() {
            return Err(Error::input("--fork-from goes with --fork tiger"));
        }
        if !matches!(method, Some(ForkMethod::Tiger | ForkMethod::Command)) && self.fork_timeout.is_some() {
            return Err(Error::input("--fork-timeout goes with --fork tiger or --fork command"));
        }
        Ok(method)
    }

    #[cfg(feature = "duckdb")]
    fn build_file(path: &str) -> Result<Parts> {
        let source = afs_duckdb::DuckDb::new(path);
        let forks = Arc::new(afs_duckdb::FileForks::new(source.clone()));
        Ok(Parts::new(Arc::new(source.clone()), Arc::new(source), forks))
    }

    #[cfg(not(feature = "duckdb"))]
    fn build_file(_: &str) -> Result<Parts> {
        Err(Error::unsupported("DuckDB, without the feature `duckdb`"))
    }

    #[cfg(feature = "postgres")]
    fn build(&self, method: Option<ForkMethod>) -> Result<Parts> {
        use afs_postgres::{CommandForks, ForkCommands, ForkOptions, LocalForks, Postgres};

        if let Some(file) = self.snapshot_file() {
            let (limit, folder) = (self.size_limit.unwrap_or(SIZE_LIMIT), self.state.folder("snapshots")?);
            let source = Arc::new(SnapshotSource::new(file.into(), limit, folder));
            let parts = Parts::new(source.clone(), source.clone(), source.clone());
            return Ok(Parts { snapshot: Some(Arc::new((source, OnceCell::new()))), ..parts });
        }
        let source = Postgres::new(self.db.as_deref())?;
        let local = |options: ForkOptions| -> Arc<dyn ForkProvider> {
            Arc::new(LocalForks::new(source.clone(), options.confirm(self.confirm.clone())))
        };
        let forks = match (method, &self.fork_server, &self.fork_db) {
            (None, ..) => local(ForkOptions::default()),
            (Some(ForkMethod::Template), ..) => local(ForkOptions::template()),
            (Some(ForkMethod::Copy), None, _) => local(ForkOptions::copy()),
            (Some(ForkMethod::Copy), Some(url), _) => {
                local(ForkOptions::copy_to(other("--fork-server", url)?))
            }
            (Some(ForkMethod::Existing), _, Some(url)) => {
                local(ForkOptions::existing(other("--fork-db", url)?))
            }
            (Some(ForkMethod::Existing), _, None) => {
                return Err(
                    Error::input("--fork existing needs a clone").with_hint("give its URL with --fork-db")
                );
            }
            (Some(ForkMethod::Command), ..) => {
                let (create, delete) = (self.fork_create.clone(), self.fork_delete.clone());
                let commands = ForkCommands { create, delete, limit: self.fork_timeout };
                Arc::new(CommandForks::new(
                    source.clone(),
                    commands,
                    self.state.folder(super::COMMAND_JOURNAL)?,
                ))
            }
            #[cfg(feature = "tiger")]
            (Some(ForkMethod::Tiger), ..) => self.tiger(source.clone())?,
            #[cfg(not(feature = "tiger"))]
            (Some(ForkMethod::Tiger), ..) => {
                return Err(Error::unsupported("Tiger Cloud, without the feature `tiger`"));
            }
        };
        Ok(Parts::new(Arc::new(source.clone()), Arc::new(source.writable()), forks))
    }

    /// The source as a server of PostgreSQL's, which `what` needs.
    #[cfg(feature = "postgres")]
    pub(crate) fn server(&self, what: &str) -> Result<afs_postgres::Postgres> {
        self.require_postgres(what).and(self.refuse_snapshot(what))?;
        match self.custom {
            Some(_) => Err(Error::unsupported(&format!("{what} of a custom target"))),
            None => afs_postgres::Postgres::new(self.db.as_deref()),
        }
    }

    /// Where the source is a snapshot, its rows, which are made now if they were not yet.
    #[cfg(feature = "postgres")]
    pub(crate) async fn stand_in(&self, progress: &afs_core::Progress) -> Result<Option<&StandIn>> {
        let Some((source, stand_in)) = self.parts()?.snapshot.as_deref() else { return Ok(None) };
        let open = async || StandIn::new(source.open(progress).await?.clone(), &**source).await;
        stand_in.get_or_try_init(|| Box::pin(open())).await.map(Some)
    }

    /// The source's indexes, with their scans there and on its replicas.
    #[cfg(feature = "postgres")]
    pub(crate) async fn index_usage(&self) -> Result<afs_postgres::indexes::IndexUsage> {
        let mut replicas = Vec::<Arc<dyn Database>>::new();
        for url in &self.replicas {
            replicas.push(Arc::new(other("--replica", url)?));
        }
        let mut usage = afs_postgres::indexes::IndexUsage::read(&*self.source()?, &replicas).await?;
        if self.snapshot_file().is_some() {
            let warning = "A snapshot holds no counters, so only duplicate and redundant indexes are found.";
            (usage.observed, usage.ages, usage.warnings) =
                (Default::default(), Vec::new(), vec![warning.to_owned()]);
        }
        Ok(usage)
    }

    #[cfg(not(feature = "postgres"))]
    fn build(&self, _: Option<ForkMethod>) -> Result<Parts> {
        Err(Error::unsupported("PostgreSQL, without the feature `postgres`"))
    }

    #[cfg(feature = "tiger")]
    fn tiger(&self, source: afs_postgres::Postgres) -> Result<Arc<dyn ForkProvider>> {
        let mut options = afs_tiger::TigerOptions::from_env()?;
        if let Some(origin) = &self.fork_from {
            options = options.origin(origin.parse()?);
        }
        if let Some(timeout) = self.fork_timeout {
            options = options.ready_timeout(timeout);
        }
        Ok(Arc::new(afs_tiger::TigerForks::new(source, options, self.state.folder(super::TIGER_JOURNAL)?)?))
    }
}
