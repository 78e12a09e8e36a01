//! A filled server's files, kept for the next run.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use afs_core::{Error, Result};
use serde::{Deserialize, Serialize};

use super::fill::Outcome;
use crate::PrivateServer;
use crate::fork::disk;

/// Written last, so that files without it count for nothing.
#[derive(Serialize, Deserialize)]
struct About {
    /// All that the rows depend on.
    key: String,
    outcome: Outcome,
}

/// The place of one snapshot file's rows. Another run that wants them waits until this is dropped.
pub(super) struct Kept {
    folder: PathBuf,
    _lock: File,
}

impl Kept {
    pub async fn open(folder: PathBuf) -> Result<Self> {
        let open = move || -> std::io::Result<Self> {
            fs::create_dir_all(&folder)?;
            let lock = File::create(folder.join("lock"))?;
            lock.lock().map(|()| Self { folder, _lock: lock })
        };
        let failed =
            |cause: &dyn std::fmt::Display| Error::io("open the folder of the snapshot's rows", cause);
        tokio::task::spawn_blocking(open)
            .await
            .map_err(|cause| failed(&cause))?
            .map_err(|cause| failed(&cause))
    }

    pub fn data(&self) -> PathBuf {
        self.folder.join("data")
    }

    /// How the fill went, if it is the one that is wanted.
    pub fn find(&self, key: &str) -> Option<Outcome> {
        let about: About = serde_json::from_slice(&fs::read(self.folder.join("about.json")).ok()?).ok()?;
        (about.key == key).then_some(about.outcome)
    }

    /// Takes the place of whatever was kept.
    pub async fn save(
        &self,
        server: &mut PrivateServer,
        bytes: u64,
        key: String,
        outcome: &Outcome,
    ) -> Result<()> {
        let about = self.folder.join("about.json");
        let gone = |path: &Path, removed: std::io::Result<()>| {
            removed.or_else(|cause| if path.exists() { Err(cause) } else { Ok(()) })
        };
        let failed = |cause| Error::io(format_args!("write to {}", self.folder.display()), cause);
        gone(&about, fs::remove_file(&about))
            .and_then(|()| gone(&self.data(), fs::remove_dir_all(self.data())))
            .map_err(failed)?;
        disk::check_room(&self.folder, bytes)?;
        server.back_up(&self.data()).await?;
        fs::write(about, serde_json::json!(About { key, outcome: outcome.clone() }).to_string())
            .map_err(failed)
    }
}
