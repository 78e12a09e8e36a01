//! `afs fingerprint`.

use afs::{Error, FORMAT_VERSION, Result};
use serde_json::json;

use crate::Exit;
use crate::console::Console;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The statement, its file, or - for standard input
    sql: String,
}

impl Args {
    pub(crate) async fn run(self, console: &Console) -> Result<Exit> {
        let read = tokio::task::spawn_blocking(move || crate::input::statement(&self.sql));
        let fingerprint =
            afs::fingerprint(&read.await.map_err(|cause| Error::io("read the statement", cause))??);
        console.result(&json!({ "format_version": FORMAT_VERSION, "fingerprint": fingerprint }), |_| {
            fingerprint.clone()
        })?;
        Ok(Exit::Done)
    }
}
