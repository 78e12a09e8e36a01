//! The record of forks that somebody else makes. They may be billed while they exist, so each is written down first.
//!
//! A fork is one file, locked for as long as its run lives.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use afs_core::{Error, Progress, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// One fork's record, which has a `format_version` and holds no key or password.
#[derive(Debug)]
pub struct JournalEntry<R> {
    /// What its provider needs to find it.
    pub record: R,
    /// Whether another run holds it.
    pub in_use: bool,
    pub(super) path: PathBuf,
    pub(super) lock: File,
}

impl<R: Serialize + DeserializeOwned> JournalEntry<R> {
    /// Returns once the record is on disk. `name` begins with the time, so that names sort by it.
    pub fn write(folder: &Path, name: &str, record: R) -> Result<Self> {
        let path = folder.join(format!("{name}.json"));
        let write = || -> io::Result<File> {
            fs::create_dir_all(folder)?;
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            file.as_file().lock()?;
            writeln!(file, "{}", serde_json::to_string_pretty(&record)?)?;
            file.as_file().sync_all()?;
            let file = file.persist(&path)?;
            File::open(folder)?.sync_all()?;
            Ok(file)
        };
        let lock = write().map_err(|cause| {
            Error::io(format_args!("write {}", path.display()), cause)
                .with_hint("no fork is made until it can be recorded")
        })?;
        Ok(Self { record, in_use: false, path, lock })
    }

    /// The oldest first.
    pub fn all(folder: &Path) -> Result<Vec<Self>> {
        let mut entries = Vec::new();
        let paths = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        for path in paths.filter(|path| path.extension().is_some_and(|extension| extension == "json")) {
            let unreadable = |cause: &dyn std::fmt::Display| {
                Error::io(format_args!("read {}", path.display()), cause)
                    .with_hint("delete the fork of that name yourself, then this file")
            };
            let file = match File::open(&path) {
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => continue,
                opened => opened.map_err(|cause| unreadable(&cause))?,
            };
            let document: Value =
                serde_json::from_reader(io::BufReader::new(&file)).map_err(|cause| unreadable(&cause))?;
            let version = document["format_version"].as_u64().unwrap_or_default();
            afs_core::refuse_later_format(version, format_args!("{} has format_version", path.display()))?;
            let record = R::deserialize(document).map_err(|cause| unreadable(&cause))?;
            entries.push(Self { record, in_use: file.try_lock_shared().is_err(), path, lock: file });
        }
        entries.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(entries)
    }

    /// For a fork that is known not to exist.
    pub fn strike_out(&self) {
        if let Err(error) = fs::remove_file(&self.path) {
            tracing::debug!(%error, "a fork's record stays");
        }
    }
}

/// Tells of a delete that failed, in a run that ends with no result to hold a warning.
pub fn warn_if_left(progress: &Progress, deleted: Result<()>) {
    if let Err(error) = deleted {
        progress.note(format!("Warning: {}\nhint: {}", error.message(), error.hint().unwrap_or_default()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_format_is_refused_whatever_its_shape() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("fork.json"), r#"{"format_version": 99}"#).unwrap();
        assert!(
            JournalEntry::<Value>::all(folder.path()).unwrap_err().message().contains("format_version 99")
        );
    }
}
