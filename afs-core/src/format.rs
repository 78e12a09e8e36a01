//! The version of what AFS stores.

use std::fmt::Display;

use crate::{Error, Result};

/// The version of the JSON documents that AFS writes.
pub const FORMAT_VERSION: u32 = 1;

/// Refuses a document that a later AFS wrote. The message begins with `lead` and the version.
pub fn refuse_later_format(version: u64, lead: impl Display) -> Result<()> {
    if version > u64::from(FORMAT_VERSION) {
        return Err(Error::input(format!("{lead} {version}, and this AFS reads {FORMAT_VERSION}"))
            .with_hint("use the AFS that wrote it, or a later one"));
    }
    Ok(())
}
