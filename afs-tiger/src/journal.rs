//! What is written down of a fork before it is asked for.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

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

pub(crate) type Entry = afs_postgres::JournalEntry<Record>;

#[test]
fn the_first_releases_record_is_read() {
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/stored/v1/tiger");
    let Record { project, parent, name, .. } = &Entry::all(&folder).unwrap()[0].record;
    assert_eq!((project.as_str(), parent.as_str()), ("project", "library"));
    assert!(folder.join(format!("{name}.json")).exists());
}
