//! Finding the private servers that hold forks, or that a killed run left behind.

use afs_core::{ForkInfo, ForkState, Result};
use serde::{Deserialize, Serialize};

use crate::server::home::Found;

/// What a private server's folder says about the fork in it.
#[derive(Default, Deserialize, Serialize)]
pub(super) struct Label {
    pub(super) source: String,
    pub(super) fork: ForkInfo,
}

/// The live servers that hold forks of this source, and every abandoned server.
pub(super) fn list(source: &str) -> Vec<ForkInfo> {
    let servers = Found::all().into_iter().map(|server| read(&server));
    servers
        .filter(|label| label.source == source || label.fork.state == ForkState::Abandoned)
        .map(|label| label.fork)
        .collect()
}

pub(super) fn clean() -> Result<Vec<ForkInfo>> {
    let abandoned = Found::all().into_iter().filter(|server| server.abandoned);
    abandoned.map(|server| server.remove().map(|()| read(&server).fork)).collect()
}

fn read(server: &Found) -> Label {
    let mut label: Label = serde_json::from_str(&server.label).unwrap_or_default();
    label.fork.id = server.path.display().to_string();
    label.fork.state = if server.abandoned { ForkState::Abandoned } else { ForkState::InUse };
    if label.fork.method.is_empty() {
        label.fork.method = "private server".to_owned();
    }
    label
}
