//! `afs completions`.

use afs::{FORMAT_VERSION, Result};
use clap::CommandFactory;
use serde_json::json;

use crate::console::Console;
use crate::{Arguments, Exit};

#[derive(clap::Args)]
#[command(after_help = "For example, in ~/.bashrc: source <(afs completions bash)")]
pub(crate) struct Args {
    shell: clap_complete::Shell,
}

impl Args {
    pub(crate) fn run(self, console: &Console) -> Result<Exit> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Arguments::command(), "afs", &mut script);
        let text = String::from_utf8_lossy(&script);
        console.file(
            &json!({ "format_version": FORMAT_VERSION, "command": "completions", "text": text }),
            &text,
        )?;
        Ok(Exit::Done)
    }
}
