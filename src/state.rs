//! The folder in which results, journals and the blackboard are kept.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use afs_core::{Error, Result};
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

    /// Makes a folder inside it. What AFS keeps holds SQL with its literals, so a new state folder is
    /// hidden from git.
    pub fn folder(&self, name: &str) -> Result<PathBuf> {
        let folder = self.0.join(name);
        let is_new = fs::read_dir(&self.0).map_or(true, |mut entries| entries.next().is_none());
        let failed = |cause| Error::io(format_args!("make {}", folder.display()), cause);
        fs::create_dir_all(&folder).map_err(failed)?;
        let ignore = self.0.join(".gitignore");
        if (is_new || self.0.ends_with(".afs")) && !ignore.exists() {
            fs::write(ignore, "*\n").map_err(failed)?;
        }
        Ok(folder)
    }

    /// Where the run of this name is saved.
    pub fn run_path(&self, run_id: &str) -> PathBuf {
        self.0.join("runs").join(format!("{run_id}.json"))
    }

    /// Saves a result at [`run_path`](Self::run_path), whole or not at all.
    pub fn save_run(&self, run_id: &str, result: &impl Serialize) -> Result<PathBuf> {
        let (folder, path) = (self.folder("runs")?, self.run_path(run_id));
        let write = || -> std::io::Result<()> {
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            writeln!(file, "{}", serde_json::to_string_pretty(result)?)?;
            file.persist(&path)?;
            Ok(())
        };
        write().map_err(|cause| Error::io(format_args!("write {}", path.display()), cause))?;
        Ok(path)
    }

    /// A name for a new run, which sorts by time.
    pub fn new_run_id() -> String {
        let random = uuid::Uuid::new_v4().simple().to_string();
        format!("{}-{}", jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S"), &random[..6])
    }
}
