//! A snapshot file as a source: a private server full of generated rows, and template copies of those.

mod fill;
mod kept;
mod server;
mod take;

use std::path::PathBuf;
use std::sync::Arc;

use afs_core::check::Step;
use afs_core::{
    Application, Database, Error, Fork, ForkInfo, ForkProvider, ForkRequest, OwnServer, Progress,
    QueryExecutor, Result, Synthetic, async_trait, units,
};
use afs_snapshot::Snapshot;
use jiff::{SignedDuration, Timestamp};
use tokio::sync::OnceCell;
use xxhash_rust::xxh3::xxh3_64;

use self::fill::Outcome;
use self::kept::Kept;
pub use self::take::read_definitions;
use super::{LocalFork, disk, private, refuse_earlier_moment, template, version_warning};
use crate::server::home::base_folder;
use crate::{Postgres, PrivateServer};

/// Recent times move on in steps of this many hours, so that kept rows serve for a working day's half.
const CLOCK_STEP_HOURS: i64 = 6;

/// What is to be filled.
struct Recipe {
    snapshot: Snapshot,
    scale: f64,
    shift: SignedDuration,
    digest: u64,
    file: PathBuf,
    /// Where its rows are kept between runs.
    folder: PathBuf,
}

/// A private server that holds a snapshot's rows.
pub struct Filled {
    recipe: Arc<Recipe>,
    database: Postgres,
    outcome: Outcome,
    _server: PrivateServer,
}

/// A snapshot file, which is read and filled when it is first needed.
pub struct SnapshotSource {
    file: PathBuf,
    size_limit: u64,
    folder: PathBuf,
    filled: OnceCell<Arc<Filled>>,
}

/// Reads a snapshot's file, and returns a digest of its text too.
pub fn read_snapshot(file: &std::path::Path) -> Result<(Snapshot, u64)> {
    let name = file.display().to_string();
    let unreadable = |cause| Error::input(format!("could not read the snapshot {name}: {cause}"));
    if file.metadata().map_err(unreadable)?.len() > Snapshot::MAX_BYTES {
        return Err(Error::input(format!(
            "{name} is larger than a snapshot may be, {}",
            units::size(Snapshot::MAX_BYTES as f64)
        )));
    }
    let bytes = std::fs::read(file).map_err(unreadable)?;
    Ok((Snapshot::from_json(&String::from_utf8_lossy(&bytes), &name)?, xxh3_64(&bytes)))
}

impl SnapshotSource {
    /// Its tables take no more than `size_limit`, and are kept in `folder`.
    pub fn new(file: PathBuf, size_limit: u64, folder: PathBuf) -> Self {
        Self { file, size_limit, folder, filled: OnceCell::new() }
    }

    /// Starts its server, unless that runs already.
    pub async fn open(&self, progress: &Progress) -> Result<&Arc<Filled>> {
        let open = async || {
            let (snapshot, digest) = read_snapshot(&self.file)?;
            let taken: Timestamp = snapshot.taken_at.parse().unwrap_or_else(|_| Timestamp::now());
            let age =
                if snapshot.follows_clock() { Timestamp::now().duration_since(taken).as_hours() } else { 0 };
            let recipe = Recipe {
                scale: snapshot.scale_for(self.size_limit)?,
                shift: SignedDuration::from_hours(age / CLOCK_STEP_HOURS * CLOCK_STEP_HOURS),
                folder: self.folder.clone(),
                file: self.file.clone(),
                snapshot,
                digest,
            };
            let started = Filled::start(recipe.into(), &OwnServer::default(), progress).await;
            started.map_err(|error| disk::simplify(error).context(self.file.display()))
        };
        self.filled.get_or_try_init(|| Box::pin(open())).await
    }
}

impl Filled {
    async fn start(recipe: Arc<Recipe>, own: &OwnServer, progress: &Progress) -> Result<Arc<Self>> {
        let Recipe { snapshot, scale, shift, digest, file, folder } = &*recipe;
        let (options, bytes) = (server::options(&snapshot.server, own)?, snapshot.bytes_at(*scale));
        disk::check_room(&base_folder(), bytes)?;
        let major = options.major();
        let key = format!("{digest:x} {scale} {shift} {major} {}", env!("CARGO_PKG_VERSION"));
        let kept = Kept::open(folder.clone(), file).await?;
        if let Some(outcome) = kept.find(&key) {
            progress.step("Starting a server on the rows that were kept");
            // Files that are damaged are made again.
            if let Ok(server) = PrivateServer::start(options.clone().restore(kept.data())).await {
                let database = server::database(&server, snapshot)?;
                return Ok(Arc::new(Self { recipe, database, outcome, _server: server }));
            }
        }
        progress
            .note(format!("Filling a private server with {} of synthetic rows.", units::size(bytes as f64)));
        let mut server = PrivateServer::start(options).await?;
        let (warnings, database) =
            (server::prepare(&server, snapshot).await?, server::database(&server, snapshot)?);
        let mut outcome = fill::fill(&database, snapshot, *scale, *shift, progress).await?;
        outcome.warnings.extend(
            warnings
                .into_iter()
                .chain(version_warning(snapshot.server.major, major).filter(|_| own.version.is_none())),
        );
        database.close_idle();
        if *own == OwnServer::default() {
            progress.step("Keeping the rows for the next run");
            let failure = kept.save(&mut server, bytes, key, &outcome).await.err();
            outcome.warnings.extend(
                failure.map(|error| format!("The rows were not kept for the next run: {}.", error.message())),
            );
        }
        Ok(Arc::new(Self { recipe, database, outcome, _server: server }))
    }

    /// What it was filled from.
    pub fn snapshot(&self) -> &Snapshot {
        &self.recipe.snapshot
    }

    /// Ways in which it differs from the source.
    pub fn warnings(&self) -> &[String] {
        &self.outcome.warnings
    }

    /// Why a table or a partition could not be filled, where it could not.
    pub fn unfilled(&self, table: &str) -> Option<&String> {
        self.outcome.unfilled.get(self.outcome.partitions.get(table).map_or(table, |whole| whole))
    }

    /// What its rows stand for, but for the plans.
    pub fn synthetic(&self) -> Synthetic {
        let (mut synthetic, snapshot) = (Synthetic::default(), self.snapshot());
        (synthetic.source, synthetic.taken_at) = (snapshot.database.clone(), snapshot.taken_at.clone());
        (synthetic.scale, synthetic.unfilled) = (self.recipe.scale, self.outcome.unfilled.clone());
        synthetic
    }

    async fn fork(self: &Arc<Self>, request: &ForkRequest) -> Result<Box<dyn Fork>> {
        let mut fork = template::create(&self.database, request, true).await.map_err(disk::simplify)?;
        (fork.info.method, fork.info.reason) =
            ("snapshot".to_owned(), "synthetic rows on a private server".to_owned());
        fork.info.synthetic = Some(self.synthetic());
        Ok(Box::new(SnapshotFork { fork, filled: self.clone() }))
    }
}

#[async_trait]
impl Database for SnapshotSource {
    async fn connect(&self, application: &Application) -> Result<Box<dyn QueryExecutor>> {
        self.open(&Progress::default()).await?.database.connect(application).await
    }
}

#[async_trait]
impl ForkProvider for SnapshotSource {
    async fn create(&self, request: &ForkRequest) -> Result<Box<dyn Fork>> {
        refuse_earlier_moment(request)?;
        self.open(&request.progress).await?.fork(request).await
    }

    async fn list(&self) -> Result<Vec<ForkInfo>> {
        Ok(private::list(&self.file.display().to_string()))
    }

    async fn clean(&self) -> Result<Vec<ForkInfo>> {
        private::clean()
    }
}

struct SnapshotFork {
    fork: LocalFork,
    /// Its server, which outlives it.
    filled: Arc<Filled>,
}

#[async_trait]
impl Database for SnapshotFork {
    async fn connect(&self, application: &Application) -> Result<Box<dyn QueryExecutor>> {
        self.fork.connect(application).await
    }
}

#[async_trait]
impl Fork for SnapshotFork {
    fn info(&self) -> &ForkInfo {
        self.fork.info()
    }

    /// A copy into another server would be entered as its superuser, so that server is filled from the file too.
    async fn twin(&mut self, server: Option<&OwnServer>) -> Result<Box<dyn Fork>> {
        match server {
            Some(own) => {
                Filled::start(self.filled.recipe.clone(), own, &Progress::default())
                    .await?
                    .fork(&ForkRequest::default())
                    .await
            }
            None => Ok(Box::new(Self {
                fork: self.fork.twin_beside().await.map_err(disk::simplify)?,
                filled: self.filled.clone(),
            })),
        }
    }

    async fn migrate(&self, steps: &mut [Step], progress: &Progress) -> Result<()> {
        self.fork.migrate(steps, progress).await
    }

    async fn delete(self: Box<Self>) -> Result<()> {
        let Self { fork, filled: _server } = *self;
        Box::new(fork).delete().await
    }
}
