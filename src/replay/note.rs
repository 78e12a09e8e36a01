//! What a replay keeps on the blackboard, so that a later one can resume.

use afs_blackboard::Entry;
use afs_core::DatabaseInfo;
use afs_core::replay::{Found, Recorded};
use serde::{Deserialize, Serialize};

/// What a replay leaves in an entry, under `outcome.validation.replay`.
#[derive(Serialize, Deserialize)]
pub(super) struct Note {
    pub(super) run_id: String,
    pub(super) timestamp: String,
    pub(super) database: String,
    pub(super) server_version: String,
    pub(super) recorded: Recorded,
    pub(super) found: Found,
}

impl Note {
    pub(super) const FIELD: &str = "replay";

    /// The entry's note, if its last replay was on this database and version.
    pub(super) fn of(entry: &Entry, database: &DatabaseInfo) -> Option<Self> {
        let note = Self::deserialize(entry.outcome.validation.get(Self::FIELD)?).ok()?;
        (note.database == database.identity && note.server_version == database.version).then_some(note)
    }
}
