//! The folder in which results, journals and the blackboard are kept.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use afs_blackboard::{close_folder, create_private_folder, keep_out_of_git};
use afs_core::{Error, Optimization, Result, Tuning};
use serde::Serialize;

/// The folder that holds what AFS remembers; `.afs` in the working folder by default.
#[derive(Clone, Debug)]
pub struct StateDir(PathBuf);

impl Default for StateDir {
    fn default() -> Self {
        Self::new(".afs")
    }
}

impl StateDir {
    /// A state folder at this path. It is made when first written to.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Makes a folder inside it. What AFS keeps holds SQL and rows, so it is its owner's alone, and a new state
    /// folder is hidden from git.
    pub(crate) fn folder(&self, name: &str) -> Result<PathBuf> {
        let folder = self.0.join(name);
        let is_new = fs::read_dir(&self.0).map_or(true, |mut entries| entries.next().is_none());
        let failed = |cause| Error::io(format_args!("make {}", folder.display()), cause);
        create_private_folder(&folder).map_err(failed)?;
        // A state folder of another name may hold the user's files too, so there only AFS's part is closed.
        close_folder(&folder);
        if is_new {
            keep_out_of_git(&self.0).map_err(failed)?;
        }
        Ok(folder)
    }

    /// Saves a result under `runs`, and returns its path. `optimize`, `tune` and `check` save their own.
    pub fn keep(&self, result: &impl Serialize) -> Result<PathBuf> {
        let path = self.run_path(&Self::new_run_id());
        self.write_run(&path, result).map(|()| path)
    }

    fn run_path(&self, run_id: &str) -> PathBuf {
        self.0.join("runs").join(format!("{run_id}.json"))
    }

    /// Saves a result under `runs`, whole or not at all. If that fails the result still stands, with a warning.
    pub(crate) fn save(&self, result: &mut impl Saved) {
        let path = self.run_path(result.run_id());
        *result.saved_to() = Some(path.display().to_string());
        if let Err(error) = self.write_run(&path, &*result) {
            *result.saved_to() = None;
            result.warn(format!("The result was not saved: {}", error.message()));
        }
    }

    fn write_run(&self, path: &Path, result: &impl Serialize) -> Result<()> {
        let folder = self.folder("runs")?;
        let write = || -> std::io::Result<()> {
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            writeln!(file, "{}", serde_json::to_string_pretty(result)?)?;
            file.persist(path)?;
            Ok(())
        };
        write().map_err(|cause| Error::io(format_args!("write {}", path.display()), cause))
    }

    /// A name for a new run, which sorts by time.
    pub(crate) fn new_run_id() -> String {
        let random = uuid::Uuid::new_v4().simple().to_string();
        format!("{}-{}", jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S"), &random[..6])
    }
}

/// A result that is kept, and says where.
pub(crate) trait Saved: Serialize {
    fn run_id(&self) -> &str;
    fn saved_to(&mut self) -> &mut Option<String>;
    fn warn(&mut self, warning: String);
}

macro_rules! saved {
    ($result:ty) => {
        impl Saved for $result {
            fn run_id(&self) -> &str {
                &self.run_id
            }

            fn saved_to(&mut self) -> &mut Option<String> {
                &mut self.saved_to
            }

            fn warn(&mut self, warning: String) {
                self.warnings.push(warning);
            }
        }
    };
}

saved!(Optimization);
saved!(Tuning);
saved!(afs_core::check::Check);
