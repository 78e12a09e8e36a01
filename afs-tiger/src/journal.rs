//! The record of every fork that was asked for. Forks are billed while they exist, so each is written down first.
//!
//! A fork is one file, locked for as long as its run lives.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use afs_core::{Error, FORMAT_VERSION, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// It holds no key and no password.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Record {
    pub(crate) format_version: u32,
    pub(crate) api: String,
    pub(crate) project: String,
    /// The service that was forked.
    pub(crate) parent: String,
    /// Random, so that it names one fork.
    pub(crate) name: String,
    pub(crate) asked_at: Timestamp,
}

#[derive(Debug)]
pub(crate) struct Entry {
    pub(crate) record: Record,
    /// Whether another run holds it.
    pub(crate) in_use: bool,
    path: PathBuf,
    _lock: File,
}

impl Entry {
    /// Returns once the record is on disk.
    pub(crate) fn write(folder: &Path, record: Record) -> Result<Self> {
        let path = folder.join(format!("{}.json", record.name));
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
        Ok(Self { record, in_use: false, path, _lock: lock })
    }

    pub(crate) fn all(folder: &Path) -> Result<Vec<Self>> {
        let mut entries = Vec::new();
        let paths = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        for path in paths.filter(|path| path.extension().is_some_and(|extension| extension == "json")) {
            let unreadable = |cause: &dyn std::fmt::Display| {
                Error::io(format_args!("read {}", path.display()), cause)
                    .with_hint("delete the fork of that name in Tiger Cloud's console, then this file")
            };
            let file = match File::open(&path) {
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => continue,
                opened => opened.map_err(|cause| unreadable(&cause))?,
            };
            let document: Value =
                serde_json::from_reader(io::BufReader::new(&file)).map_err(|cause| unreadable(&cause))?;
            let version = document["format_version"].as_u64().unwrap_or_default();
            if version > u64::from(FORMAT_VERSION) {
                return Err(Error::input(format!(
                    "{} has format_version {version}, and this AFS reads {FORMAT_VERSION}",
                    path.display()
                ))
                .with_hint("use the AFS that wrote it, or a later one"));
            }
            let record = Record::deserialize(document).map_err(|cause| unreadable(&cause))?;
            entries.push(Self { record, in_use: file.try_lock_shared().is_err(), path, _lock: file });
        }
        entries.sort_by_key(|entry| entry.record.asked_at);
        Ok(entries)
    }

    /// For a fork that is known not to exist.
    pub(crate) fn strike_out(&self) {
        if let Err(error) = fs::remove_file(&self.path) {
            tracing::debug!(%error, "a fork's record stays");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_releases_record_is_read() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/stored/v1/tiger");
        let entries = Entry::all(&folder).unwrap();
        let Record { project, parent, name, .. } = &entries[0].record;
        assert_eq!((project.as_str(), parent.as_str()), ("project", "library"));
        assert_eq!(entries[0].path, folder.join(format!("{name}.json")));
    }

    #[test]
    fn a_later_format_is_refused_whatever_its_shape() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("fork.json"), r#"{"format_version": 99}"#).unwrap();
        assert!(Entry::all(folder.path()).unwrap_err().message().contains("format_version 99"));
    }
}
