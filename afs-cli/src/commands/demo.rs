//! `afs demo`.

use afs::{OptimizeOptions, Result};

use crate::Exit;
use crate::console::Console;

pub(crate) async fn run(console: &Console) -> Result<Exit> {
    let result = afs::demo(&OptimizeOptions::default().progress(console.progress())).await?;
    console.result(&result, afs_report::optimization)?;
    Ok(Exit::Done)
}
