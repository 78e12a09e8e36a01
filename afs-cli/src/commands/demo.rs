//! `afs demo`.

use afs::{Memory, OptimizeOptions, Result};

use crate::Exit;
use crate::console::Console;

pub(crate) async fn run(console: &Console) -> Result<Exit> {
    // Its trials must not be taken for lessons about a database of the user's that is also named shop.
    let options = OptimizeOptions::default().memory(Memory::default().benchmark("demo"));
    let result = afs::demo(&options.progress(console.progress())).await?;
    console.result(&result, afs_report::text::optimization)?;
    Ok(Exit::Done)
}
