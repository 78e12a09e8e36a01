//! Whose fault a failure is.

use afs_core::{Error, ErrorKind, Result};

/// The server's code for a full disk.
pub const DISK_FULL: &str = "53100";

/// Whether something outside the statement ended it: the network, an administrator, or another session's locks.
pub fn is_interruption(error: &Error) -> bool {
    error.kind() == ErrorKind::Connection
        || error.kind() != ErrorKind::Timeout
            && matches!(error.sqlstate(), Some("57014" | "40001" | "40P01" | "55P03"))
}

/// Whether a failure is the statement's own, so that the run can go on without it.
pub fn is_statements_fault(error: &Error) -> bool {
    !matches!(error.kind(), ErrorKind::Connection | ErrorKind::Fork | ErrorKind::Io)
        && error.sqlstate() != Some(DISK_FULL)
}

/// `None` in place of a failure that is the statement's own.
pub fn or_nothing<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if is_statements_fault(&error) => Ok(None),
        other => other.map(Some),
    }
}

/// `None` where the work was cut off.
pub fn within_limit<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::Timeout => Ok(None),
        other => other.map(Some),
    }
}
