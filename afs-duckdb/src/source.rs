//! The user's database file, which is only ever read.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use afs_core::{Application, Database, Error, ErrorKind, QueryExecutor, Result, async_trait};

use crate::instance::Instance;
use crate::off_thread;
use crate::session::Session;

/// A DuckDB file. It is opened read-only, and only while a session is on it or it is being copied.
#[derive(Clone, Debug)]
pub struct DuckDb {
    path: PathBuf,
    open: Arc<Mutex<Weak<Instance>>>,
}

impl DuckDb {
    /// The file at this path. Nothing is read yet.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), open: Arc::default() }
    }

    /// The file's path without links. It need not exist any more.
    pub(crate) fn path(&self) -> PathBuf {
        fs::canonicalize(&self.path).or_else(|_| std::path::absolute(&self.path)).unwrap_or(self.path.clone())
    }

    /// While it is held, DuckDB's lock keeps other processes from writing to the file.
    pub(crate) fn instance(&self) -> Result<Arc<Instance>> {
        let mut open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(instance) = open.upgrade() {
            return Ok(instance);
        }
        let path = self.path();
        check(&path)?;
        let instance = Arc::new(Instance::read_only(&path)?);
        *open = Arc::downgrade(&instance);
        Ok(instance)
    }
}

#[async_trait]
impl Database for DuckDb {
    async fn connect(&self, application: &Application) -> Result<Box<dyn QueryExecutor>> {
        let source = self.clone();
        Ok(Box::new(Session::open(off_thread(move || source.instance()).await?, application).await?))
    }
}

/// DuckDB itself would take a CSV or Parquet file for a database, and want an extension for SQLite's.
fn check(path: &Path) -> Result<()> {
    let shown = path.display();
    if is_written_here(path) {
        return Err(Error::new(
            ErrorKind::Connection,
            format!("{shown} is open for writing in this process"),
        )
        .with_hint("close that connection first, or open it with read_only=True"));
    }
    let mut header = Vec::new();
    match File::open(path).and_then(|file| file.take(12).read_to_end(&mut header)) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
            Err(Error::input(format!("there is no file {shown}")).with_hint("check the path given to --db"))
        }
        Err(cause) => Err(Error::input(format!("could not read {shown}: {cause}"))),
        Ok(_) if header.get(8..) == Some(b"DUCK") => Ok(()),
        Ok(_) => Err(Error::input(format!("{shown} is not a DuckDB database"))
            .with_hint("for Parquet or CSV files, make a database that holds a view over them")),
    }
}

/// DuckDB's lock belongs to the process, so it keeps no notebook's own connection and AFS apart. Worse, AFS would
/// release it by closing the file. Linux shows a descriptor's mode as the mode of its link.
fn is_written_here(path: &Path) -> bool {
    fs::read_dir("/proc/self/fd").into_iter().flatten().flatten().any(|descriptor| {
        fs::read_link(descriptor.path()).is_ok_and(|target| target == path)
            && descriptor.metadata().is_ok_and(|link| !link.permissions().readonly())
    })
}
