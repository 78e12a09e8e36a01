//! Forks that are copies of the database's file.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use afs_core::{
    Application, Database, Error, ErrorKind, Fork, ForkInfo, ForkProvider, ForkRequest, ForkState,
    QueryExecutor, Result, async_trait,
};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::instance::Instance;
use crate::session::Session;
use crate::{DuckDb, off_thread};

const PREFIX: &str = ".afs-fork-";
/// Proves that AFS made the folder, and is locked for as long as its run lives.
const MARKER: &str = "afs-fork.json";
/// A copy can be cancelled after each piece of this size.
const PIECE_BYTES: u64 = 64 << 20;

#[derive(Serialize, Deserialize)]
struct Marker {
    source: PathBuf,
    created_at: String,
}

/// Copies the file into a private folder beside it, where a file system such as XFS or Btrfs shares the blocks. If
/// no folder can be made there, the copy goes into the system's temporary folder.
#[derive(Clone, Debug)]
pub struct FileForks {
    source: DuckDb,
}

struct FileFork {
    instance: Arc<Instance>,
    info: ForkInfo,
    folder: TempDir,
    _marker: File,
}

impl FileForks {
    /// Forks of this source.
    pub fn new(source: DuckDb) -> Self {
        Self { source }
    }

    fn homes(source: &Path) -> Vec<PathBuf> {
        let mut homes: Vec<_> = source.parent().map(Path::to_owned).into_iter().collect();
        homes.extend(fs::canonicalize(std::env::temp_dir()));
        homes.dedup();
        homes
    }

    /// This source's forks, with their folders.
    fn found(&self) -> Vec<(PathBuf, ForkInfo)> {
        let source = self.source.path();
        let read = |folder: PathBuf| {
            let file = File::open(folder.join(MARKER)).ok()?;
            let marker = serde_json::from_reader::<_, Marker>(&file).ok().filter(|it| it.source == source)?;
            let mut info = describe(&folder, marker);
            info.state = if file.try_lock_shared().is_ok() { ForkState::Abandoned } else { ForkState::InUse };
            Some((folder, info))
        };
        let entries = Self::homes(&source).into_iter().flat_map(fs::read_dir).flatten().flatten();
        let ours = entries.filter(|entry| {
            entry.file_name().to_string_lossy().starts_with(PREFIX)
                && entry.file_type().is_ok_and(|it| it.is_dir())
        });
        let mut found: Vec<_> = ours.filter_map(|entry| read(entry.path())).collect();
        found.sort_by(|a, b| a.1.created_at.cmp(&b.1.created_at));
        found
    }
}

fn describe(folder: &Path, marker: Marker) -> ForkInfo {
    let mut info = ForkInfo::default();
    (info.id, info.method) = (folder.display().to_string(), "file".to_owned());
    "a DuckDB database is forked by copying its file".clone_into(&mut info.reason);
    let copy = marker.source.file_name().map(|name| folder.join(name));
    info.bytes = copy.and_then(|copy| Some(copy.metadata().ok()?.len()));
    info.created_at = Some(marker.created_at);
    info
}

fn new_folder(source: &Path, marker: &Marker) -> io::Result<(TempDir, File)> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(PREFIX);
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    let mut folder = Err(io::Error::from(io::ErrorKind::NotFound));
    for home in FileForks::homes(source) {
        folder = folder.or_else(|_| builder.tempdir_in(home));
    }
    let folder = folder?;
    let file = File::create_new(folder.path().join(MARKER))?;
    file.lock()?;
    serde_json::to_writer(&file, marker)?;
    fs::write(folder.path().join(".gitignore"), "*\n")?;
    Ok((folder, file))
}

/// On Linux this is `copy_file_range`, which shares blocks where it can.
async fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let files = Arc::new((File::open(from)?, File::create_new(to)?));
    loop {
        let files = Arc::clone(&files);
        let piece = move || io::copy(&mut (&files.0).take(PIECE_BYTES), &mut &files.1);
        if tokio::task::spawn_blocking(piece).await?? == 0 {
            return Ok(());
        }
    }
}

#[async_trait]
impl ForkProvider for FileForks {
    async fn create(&self, request: &ForkRequest) -> Result<Box<dyn Fork>> {
        if request.at.is_some() {
            return Err(Error::unsupported("a DuckDB file as it was at an earlier time"));
        }
        let (source, path) = (self.source.clone(), self.source.path());
        let no_writers = off_thread(move || source.instance()).await?;
        request.progress.step("Copying the database's file");
        let failed = |cause: io::Error| {
            Error::new(ErrorKind::Fork, format!("could not copy {}: {cause}", path.display()))
                .with_hint("a fork needs room for the whole file, beside it or else in TMPDIR")
        };
        let marker = Marker { source: path.clone(), created_at: jiff::Timestamp::now().to_string() };
        let (folder, locked) = new_folder(&path, &marker).map_err(failed)?;
        // The file's name is the database's, which statements may use.
        let target = folder.path().join(path.file_name().unwrap_or_default());
        // The log goes first, because closing the database's file releases this process's lock on it.
        let log = path.with_added_extension("wal");
        if log.exists() {
            copy(&log, &target.with_added_extension("wal")).await.map_err(failed)?;
        }
        copy(&path, &target).await.map_err(failed)?;
        drop(no_writers);
        let instance = Arc::new(off_thread(move || Instance::disposable(&target)).await?);
        Ok(Box::new(FileFork { instance, info: describe(folder.path(), marker), folder, _marker: locked }))
    }

    async fn list(&self) -> Result<Vec<ForkInfo>> {
        Ok(self.found().into_iter().map(|(_, info)| info).collect())
    }

    async fn clean(&self) -> Result<Vec<ForkInfo>> {
        let abandoned = self.found().into_iter().filter(|(_, info)| info.state == ForkState::Abandoned);
        let remove = |(folder, info): (PathBuf, ForkInfo)| match fs::remove_dir_all(folder) {
            Ok(()) => Ok(info),
            Err(cause) => Err(not_removed(&info, &cause)),
        };
        abandoned.map(remove).collect()
    }
}

fn not_removed(fork: &ForkInfo, cause: &io::Error) -> Error {
    Error::new(ErrorKind::Fork, format!("could not remove {}: {cause}", fork.id))
}

#[async_trait]
impl Database for FileFork {
    async fn connect(&self, application: &Application) -> Result<Box<dyn QueryExecutor>> {
        Ok(Box::new(Session::open(Arc::clone(&self.instance), application).await?))
    }
}

#[async_trait]
impl Fork for FileFork {
    fn info(&self) -> &ForkInfo {
        &self.info
    }

    async fn delete(self: Box<Self>) -> Result<()> {
        let Self { instance, info, folder, _marker } = *self;
        off_thread(move || {
            drop(instance);
            folder.close().map_err(|cause| not_removed(&info, &cause))
        })
        .await
    }
}
