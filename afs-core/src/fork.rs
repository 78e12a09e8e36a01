//! Disposable copies of a source database.

use std::collections::BTreeMap;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::check::Step;
use crate::{Application, Call, Database, DatabaseInfo, Error, Progress, Result, Settings, TableName};

/// What a fork has to hold.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ForkRequest {
    /// The relations whose rows are needed; `None` for all. A provider may copy more.
    pub tables: Option<Vec<TableName>>,
    /// Who will run statements on it.
    pub application: Application,
    /// The statements that it is for, where they are known. A provider refuses beforehand if none of them could
    /// run without reaching outside the fork.
    pub calls: Vec<Call>,
    /// Whether the fork is of use only if every call can run, and on generated rows too.
    pub generates_rows: bool,
    /// The moment to go back to, in RFC 3339; `None` for now.
    pub at: Option<String>,
    /// Where to say what is being copied.
    pub progress: Progress,
}

/// A server that is started for one fork alone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OwnServer {
    /// What it starts with, beyond the source's settings.
    pub settings: Settings,
    /// A major version, or the folder of its programs; by default the source's.
    pub version: Option<String>,
}

/// Whether anything still uses a fork.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ForkState {
    /// The run that made it is alive.
    #[default]
    InUse,
    /// The run that made it is gone.
    Abandoned,
}

/// A fork as people see it. It holds no password.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct ForkInfo {
    /// Its name at its provider.
    pub id: String,
    /// How it was made, such as `template`.
    pub method: String,
    /// Why it was made that way.
    pub reason: String,
    /// When it was made, in RFC 3339.
    pub created_at: Option<String>,
    /// Its size.
    pub bytes: Option<u64>,
    /// Whether anything still uses it.
    pub state: ForkState,
    /// Ways in which it differs from the source.
    pub warnings: Vec<String>,
    /// Present where its rows were generated from a snapshot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub synthetic: Option<Synthetic>,
}

/// What a fork's generated rows stand for, and how well.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Synthetic {
    /// The database that the snapshot was taken of.
    pub source: DatabaseInfo,
    /// When, in RFC 3339.
    pub taken_at: String,
    /// The share of their rows that the large tables have. Below 1, sizes and build times are scaled up from it.
    pub scale: f64,
    /// The ids of the statements that get the source's scans and joins.
    pub reproduced: Vec<String>,
    /// Those that do not.
    pub not_reproduced: Vec<String>,
    /// The tables that could not be filled, each with the reason.
    pub unfilled: BTreeMap<String, String>,
}

impl Synthetic {
    /// How the stand-in for a key of JSON begins.
    pub const STAND_IN_KEY: &str = "afs_key_";
}

/// A live fork. Nothing run on it reaches outside it. Dropping it deletes it where that can be done at
/// once; otherwise [`ForkProvider::clean`] finds it later.
#[async_trait]
pub trait Fork: Database {
    /// What it is.
    fn info(&self) -> &ForkInfo;

    /// A second fork with the very same rows, beside this one or on a server of its own. The caller holds no
    /// session on this one meanwhile.
    async fn twin(&mut self, _server: Option<&OwnServer>) -> Result<Box<dyn Fork>> {
        Err(Error::unsupported("a copy of a fork"))
    }

    /// Runs the user's own statements for good, and notes in each step what it took and locked.
    async fn migrate(&self, _steps: &mut [Step], _progress: &Progress) -> Result<()> {
        Err(Error::unsupported("running a migration on a fork"))
    }

    /// Deletes it, ending any session that is still on it.
    async fn delete(self: Box<Self>) -> Result<()>;
}

/// Makes forks of one source.
#[async_trait]
pub trait ForkProvider: Send + Sync {
    /// Makes a fork, with the source's statistics and planner settings. The caller holds no session on the
    /// source meanwhile. A failure leaves nothing behind. A provider that cannot go back in time, or make
    /// one more fork, answers [`ErrorKind::Unsupported`](crate::ErrorKind::Unsupported).
    async fn create(&self, request: &ForkRequest) -> Result<Box<dyn Fork>>;

    /// Whether each fork has a machine of its own, so that trials on several can be timed at once.
    fn separate_machines(&self) -> bool {
        false
    }

    /// Whether it takes [`ForkRequest::at`].
    fn goes_back_in_time(&self) -> bool {
        false
    }

    /// The forks that AFS can prove it made.
    async fn list(&self) -> Result<Vec<ForkInfo>>;

    /// Deletes the abandoned forks, and returns them.
    async fn clean(&self) -> Result<Vec<ForkInfo>>;
}
