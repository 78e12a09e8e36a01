//! Who a private server runs as. PostgreSQL refuses to run as root.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use afs_core::{Error, ErrorKind, Result};

/// The unprivileged account that stands in for root.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Account {
    pub(crate) user: u32,
    pub(crate) group: u32,
}

impl Account {
    /// `None` where this process may run a server as itself.
    pub(crate) fn stand_in() -> Result<Option<Self>> {
        if !is_root() {
            return Ok(None);
        }
        let named = |name| Some(Self { user: id("-u", name)?, group: id("-g", name)? });
        named("postgres").or_else(|| named("nobody")).map(Some).ok_or_else(|| {
            Error::new(ErrorKind::Fork, "PostgreSQL does not run as root, and there is no account to run it")
                .with_hint("add a user named postgres, or run AFS as an ordinary user")
        })
    }

    /// Whether whoever runs the server can enter this folder.
    pub(crate) fn can_reach(folder: &Path) -> bool {
        let open = |folder: &Path| folder.metadata().is_ok_and(|metadata| metadata.mode() & 0o001 != 0);
        !is_root() || folder.canonicalize().is_ok_and(|folder| folder.ancestors().all(open))
    }

    pub(crate) fn apply_to(self, command: &mut Command) {
        command.uid(self.user).gid(self.group);
    }
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

fn id(which: &str, name: &str) -> Option<u32> {
    let output = Command::new("id").args([which, name]).output().ok()?;
    String::from_utf8_lossy(&output.stdout).trim().parse().ok()
}
