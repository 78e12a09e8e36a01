//! The record, on disk before each step, from which an apply is resumed or undone.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};

use afs_core::{Change, DatabaseInfo, Error, FORMAT_VERSION, Result};
use afs_postgres::online::{Online, Presence, Step};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

use super::Advice;
use super::neighbours::Neighbour;
use super::validation::Observation;
use crate::StateDir;

const FOLDER: &str = "journal";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Phase {
    Applying,
    /// Applied, and found good.
    Applied,
    /// With the reason, where AFS decided on it by itself.
    RollingBack(Option<String>),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Journal {
    #[serde(skip)]
    pub path: PathBuf,
    format_version: u32,
    run_id: String,
    pub phase: Phase,
    /// The server's time just before the first step.
    pub pitr_timestamp: Option<String>,
    /// How each statement ran before the first step.
    pub baseline: Vec<Option<Observation>>,
    /// How the other reads of the same tables did.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub neighbours: Vec<(Neighbour, Observation)>,
    pub changes: Vec<Change>,
    /// Kept apart from the rest while they run.
    pub steps: Vec<Step>,
}

impl Journal {
    fn read(path: &Path) -> Result<Self> {
        let unreadable = |cause: io::Error| {
            Error::io(format_args!("read the journal {}", path.display()), cause)
                .with_hint("restore it, or remove it and run the result's undo by hand")
        };
        let document: Value =
            fs::read(path).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)).map_err(unreadable)?;
        let version = document["format_version"].as_u64().unwrap_or_default();
        afs_core::refuse_later_format(
            version,
            format_args!("the journal {} has format_version", path.display()),
        )?;
        let mut journal = Self::deserialize(document).map_err(|cause| unreadable(cause.into()))?;
        journal.steps.iter_mut().for_each(Step::renew_undo);
        Ok(Self { path: path.to_owned(), ..journal })
    }

    /// Writes it whole or not at all, and so that it outlasts a power cut.
    pub fn save(&self, steps: &[Step]) -> Result<()> {
        let write = || -> io::Result<()> {
            let mut document = serde_json::to_value(self)?;
            document["steps"] = serde_json::to_value(steps)?;
            let folder = self.path.parent().unwrap_or(Path::new("."));
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            file.write_all(&serde_json::to_vec_pretty(&document)?)?;
            file.as_file().sync_all()?;
            file.persist(&self.path)?;
            File::open(folder)?.sync_all()
        };
        write().map_err(|cause| Error::io(format_args!("write the journal {}", self.path.display()), cause))
    }

    pub fn remove(&self) -> Result<()> {
        fs::remove_file(&self.path)
            .map_err(|cause| Error::io(format_args!("remove {}", self.path.display()), cause))
    }
}

/// The journals of one result on one database. There can be several, because a physical clone of a database
/// has the same identity. The one that counts is the one whose work is really there.
pub(super) struct Shelf {
    state: StateDir,
    run_id: String,
    database_key: String,
    prefix: String,
}

impl Shelf {
    pub fn new(state: &StateDir, advice: &Advice, database: &DatabaseInfo) -> Self {
        let database_key = format!("{:016x}", xxh3_64(database.identity.as_bytes()));
        let result_key = xxh3_64(format!("{}\n{}", advice.run_id, advice.setup.join("\n")).as_bytes());
        let prefix = format!("{database_key}-{result_key:016x}-");
        Self { state: state.clone(), run_id: advice.run_id.clone(), database_key, prefix }
    }

    pub fn folder(&self) -> PathBuf {
        self.state.path().join(FOLDER)
    }

    /// A journal that is not yet on disk, with a token of its own for `steps`.
    pub fn draft(&self, changes: Vec<Change>, steps: impl FnOnce(&[Change], &str) -> Vec<Step>) -> Journal {
        let token = &uuid::Uuid::new_v4().simple().to_string()[..12];
        Journal {
            path: self.folder().join(format!("{}{token}.json", self.prefix)),
            format_version: FORMAT_VERSION,
            run_id: self.run_id.clone(),
            phase: Phase::Applying,
            pitr_timestamp: None,
            baseline: Vec::new(),
            neighbours: Vec::new(),
            steps: steps(&changes, token),
            changes,
        }
    }

    /// The journal that has left most in this database. One that only set about a drop seems to have made it, if a
    /// later one did, so the latest counts among equals.
    pub async fn find(&self, online: &Online) -> Result<Option<Journal>> {
        let entries = match fs::read_dir(self.folder()) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
            entries => {
                entries.map_err(|cause| Error::io(format_args!("read {}", self.folder().display()), cause))?
            }
        };
        let (mut found, mut most) = (None, (0, None));
        for entry in entries.flatten() {
            if !entry.file_name().to_string_lossy().starts_with(&self.prefix) {
                continue;
            }
            let (journal, mut present) = (Journal::read(&entry.path())?, 0);
            for step in &journal.steps {
                present +=
                    usize::from(matches!(online.presence(step).await?, Presence::Ours | Presence::Begun));
            }
            let claim = (present, journal.pitr_timestamp.clone());
            if present > 0 && claim > most {
                (found, most) = (Some(journal), claim);
            }
        }
        Ok(found)
    }

    /// Whether another choice among this result's changes is in place.
    pub async fn has_other_choice(&self, online: &Online) -> Result<bool> {
        let files = fs::read_dir(self.folder()).into_iter().flatten().flatten();
        let here = files.filter(|file| file.file_name().to_string_lossy().starts_with(&self.database_key));
        let journals = here.filter_map(|file| Journal::read(&file.path()).ok());
        for step in Vec::from_iter(journals.filter(|it| it.run_id == self.run_id).flat_map(|it| it.steps)) {
            if online.presence(&step).await? == Presence::Ours {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Takes the database's lock, and returns a file to hold meanwhile. The file names the session that has the
    /// lock, so if the file is free, that session's process is dead and the session can be ended.
    pub async fn lock(&self, online: &Online, patience: std::time::Duration) -> Result<File> {
        let path = self.state.folder(FOLDER)?.join(format!("{}.lock", self.database_key));
        let failed = |cause| Error::io(format_args!("write {}", path.display()), cause);
        let mut file = afs_blackboard::private_file(&self.folder())
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(&path)
            .map_err(failed)?;
        if file.try_lock().is_ok() {
            let mut earlier = String::new();
            file.read_to_string(&mut earlier).map_err(failed)?;
            online.end_orphan(&earlier).await?;
            file.unlock().map_err(failed)?;
        }
        online.lock(patience).await?;
        if file.try_lock().is_ok() {
            let backend = online.backend().await?;
            file.set_len(0).and_then(|()| file.rewind()).map_err(failed)?;
            file.write_all(backend.as_bytes()).map_err(failed)?;
        }
        Ok(file)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(name: &str) -> PathBuf {
        Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored/v1").join(name)
    }

    fn stored_journal(stage: &str) -> PathBuf {
        stored("journals").join(stage).read_dir().unwrap().next().unwrap().unwrap().path()
    }

    #[test]
    fn the_first_releases_journals_are_found_by_name_and_read() {
        let advice =
            Advice::from_json(&fs::read_to_string(stored("results/optimize.json")).unwrap()).unwrap();
        let shelf = Shelf::new(&StateDir::default(), &advice, &advice.database);
        for (stage, phase) in [
            ("interrupted", Phase::Applying),
            ("applied", Phase::Applied),
            ("rolling-back", Phase::RollingBack(None)),
        ] {
            let path = stored_journal(stage);
            assert!(path.file_name().unwrap().to_string_lossy().starts_with(&shelf.prefix), "{stage}");
            let journal = Journal::read(&path).unwrap();
            assert_eq!((&journal.phase, &journal.changes, journal.steps.len()), (&phase, &advice.changes, 4));
        }
    }

    #[test]
    fn a_later_format_is_refused_whatever_its_shape() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(file.path(), r#"{"format_version": 99, "phase": 1}"#).unwrap();
        assert!(Journal::read(file.path()).unwrap_err().message().contains("format_version 99"));
    }
}
