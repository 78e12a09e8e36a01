//! `afs report`.

use std::path::{Path, PathBuf};

use afs::{Error, FORMAT_VERSION, Report, Result};
use serde_json::json;

use crate::Exit;
use crate::console::Console;
use crate::input::{JSON_LIMIT, read_text};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// What another command saved or printed with --json, or - for standard input
    #[arg(value_name = "RESULT.json")]
    result: PathBuf,
    /// The file to write [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// [default: markdown for a file that ends in .md, else html]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    /// Hide every literal and comment too, in SQL and in prose
    #[arg(long)]
    redact: bool,
}

#[derive(Clone, Copy, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    Html,
    // A file's extension is read as a format.
    #[value(alias = "md")]
    Markdown,
}

impl Args {
    pub(crate) async fn run(self, console: &Console) -> Result<Exit> {
        let json = read_text(&self.result, JSON_LIMIT).await?;
        let report = Report::from_json(&json).map_err(|error| error.context(self.result.display()))?;
        let output = self.output.filter(|path| path != Path::new("-"));
        let named = output
            .as_ref()
            .and_then(|path| clap::ValueEnum::from_str(path.extension()?.to_str()?, true).ok());
        let format = self.format.or(named).unwrap_or(Format::Html);
        let text = match format {
            Format::Html => report.redact(self.redact).to_html(),
            Format::Markdown => report.redact(self.redact).to_markdown(),
        };
        let mut outcome = json!({ "format_version": FORMAT_VERSION, "command": "report", "format": format });
        let Some(path) = output else {
            outcome["text"] = text.as_str().into();
            return console.file(&outcome, &text).map(|()| Exit::Done);
        };
        if path.canonicalize().is_ok_and(|path| Some(path) == self.result.canonicalize().ok()) {
            return Err(Error::input(format!("{} is the result itself", path.display()))
                .with_hint("write the report to another file"));
        }
        if self.format.or(named).is_none() && path.extension().is_some_and(|extension| extension != "htm") {
            console.note("The report is HTML, whatever its name; the other format is markdown.");
        }
        std::fs::write(&path, text)
            .map_err(|cause| Error::io(format_args!("write {}", path.display()), cause))?;
        outcome["file"] = path.display().to_string().into();
        console.result(&outcome, |_| format!("Wrote {}", path.display()))?;
        Ok(Exit::Done)
    }
}
