//! Disk space: checked beforehand where the disk is ours to see, and reported in one way when it runs out.

use std::path::Path;

use afs_core::{Error, ErrorKind, Result, units};

use super::survey::Survey;

/// Room for the write-ahead log, and for the indexes that trials build.
const SPARE_BYTES: u64 = 64 << 20;
const NEXT_STEP: &str = "free some space, or put the fork elsewhere: TMPDIR with --fork copy, --fork-server URL \
                         or --fork-db URL; --estimate-only needs no fork";

/// Checks the disks of a server that is on this machine, and says whether they could be seen.
pub(super) fn check_server(server: &Survey, bytes: u64) -> Result<bool> {
    let Some(data) = server.data_folder.as_deref().map(Path::new) else { return Ok(false) };
    // In a container that shares this machine's network, the path may mean another folder.
    let mut is_seen = !matches!(data.join("postmaster.pid").try_exists(), Ok(false));
    for tablespace in &server.tablespaces {
        is_seen = is_seen && check_room(&data.join(tablespace), bytes)?;
    }
    Ok(is_seen)
}

/// Says whether the folder could be seen.
pub(super) fn check_room(folder: &Path, bytes: u64) -> Result<bool> {
    let Ok(disk) = rustix::fs::statvfs(folder) else { return Ok(false) };
    let (free, needed) = (disk.f_bavail.saturating_mul(disk.f_frsize), bytes + bytes / 5 + SPARE_BYTES);
    if free >= needed {
        return Ok(true);
    }
    let [free, needed] = [free, needed].map(|bytes| units::size(bytes as f64));
    let message = format!(
        "not enough disk space: the fork needs about {needed}, and {} has {free} free",
        folder.display()
    );
    Err(Error::new(ErrorKind::Fork, message).with_hint(NEXT_STEP))
}

pub(super) fn reports_full(text: &str) -> bool {
    text.contains("No space left on device") || text.contains("Disk quota exceeded")
}

pub(super) fn full() -> Error {
    Error::new(ErrorKind::Fork, "the disk filled up while the fork was being made, so the fork was deleted")
        .with_sqlstate("53100")
        .with_hint(NEXT_STEP)
}

/// Whichever step met the full disk, the cause is the same.
pub(super) fn simplify(error: Error) -> Error {
    if error.sqlstate() == Some("53100") || reports_full(error.message()) { full() } else { error }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fork_that_cannot_fit_is_refused_with_both_sizes() {
        let error = check_room(&std::env::temp_dir(), 1 << 60).unwrap_err();
        assert!(error.message().starts_with("not enough disk space: the fork needs about"), "{error}");
        assert!(check_room(&std::env::temp_dir(), 0).unwrap());
    }

    #[test]
    fn a_full_disk_reads_the_same_from_any_step() {
        let from_server = Error::new(ErrorKind::Database, "could not extend file").with_sqlstate("53100");
        let from_program = Error::io("write the schema", "No space left on device (os error 28)");
        assert_eq!(simplify(from_server).to_string(), simplify(from_program).to_string());
        assert_eq!(simplify(Error::input("other")).message(), "other");
    }
}
