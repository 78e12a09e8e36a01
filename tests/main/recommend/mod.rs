//! Collecting from a real PostgreSQL, and applying what is recommended to it.

mod collect;
mod measure;
mod strategies;

use afs::Target;
use afs::recommend::Input;

async fn collect_from(url: &str) -> Input {
    let mut input = afs::recommend::collect(&Target::new(Some(url))).await.unwrap();
    // A few seconds of statements stand for a few minutes.
    input.snapshot_duration_hours = Some(0.05);
    input
}
