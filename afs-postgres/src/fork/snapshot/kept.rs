//! A filled server's files, kept for the next run.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use afs_core::{Error, Result};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::fill::Outcome;
use crate::PrivateServer;
use crate::fork::disk;

const ABOUT: &str = "about.json";

/// Written last, so that files without it count for nothing.
#[derive(Serialize, Deserialize)]
struct About {
    /// All that the rows depend on.
    key: String,
    /// The snapshot's.
    file: PathBuf,
    outcome: Outcome,
}

fn about(folder: &Path) -> Option<About> {
    serde_json::from_slice(&fs::read(folder.join(ABOUT)).ok()?).ok()
}

/// The place of one snapshot file's rows. Another run that wants them waits until this is dropped.
pub(super) struct Kept {
    folder: PathBuf,
    file: PathBuf,
    _lock: File,
}

impl Kept {
    /// `all` holds the rows of every snapshot. Those whose files are gone are deleted.
    pub async fn open(all: PathBuf, file: &Path) -> Result<Self> {
        let file = file.canonicalize().unwrap_or_default();
        let folder = all.join(format!("{:016x}", xxh3_64(file.as_os_str().as_encoded_bytes())));
        let open = move || -> std::io::Result<Self> {
            fs::create_dir_all(&folder)?;
            for other in fs::read_dir(all)?.flatten().map(|entry| entry.path()) {
                if about(&other).is_some_and(|it| !it.file.exists()) {
                    let _ = fs::remove_dir_all(other);
                }
            }
            let lock = File::create(folder.join("lock"))?;
            lock.lock().map(|()| Self { folder, file, _lock: lock })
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
        about(&self.folder).filter(|it| it.key == key).map(|it| it.outcome)
    }

    /// Takes the place of whatever was kept.
    pub async fn save(
        &self,
        server: &mut PrivateServer,
        bytes: u64,
        key: String,
        outcome: &Outcome,
    ) -> Result<()> {
        let about = self.folder.join(ABOUT);
        let gone = |path: &Path, removed: std::io::Result<()>| {
            removed.or_else(|cause| if path.exists() { Err(cause) } else { Ok(()) })
        };
        let failed = |cause| Error::io(format_args!("write to {}", self.folder.display()), cause);
        gone(&about, fs::remove_file(&about))
            .and_then(|()| gone(&self.data(), fs::remove_dir_all(self.data())))
            .map_err(failed)?;
        disk::check_room(&self.folder, bytes)?;
        server.back_up(&self.data()).await?;
        let text = serde_json::to_string(&About { key, file: self.file.clone(), outcome: outcome.clone() });
        fs::write(about, text.unwrap_or_default()).map_err(failed)
    }
}
