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
    /// [default: markdown for a file that ends in .md, junit for .xml, else html]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    /// Hide every literal and comment too, in SQL and in prose
    #[arg(long)]
    redact: bool,
}

#[derive(Clone, Copy, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Format {
    Html,
    // A file's extension is read as a format.
    #[value(alias = "md")]
    Markdown,
    #[value(alias = "xml")]
    Junit,
}

impl Format {
    pub(super) fn of(file: &Path) -> Option<Self> {
        clap::ValueEnum::from_str(file.extension()?.to_str()?, true).ok()
    }

    pub(super) fn text(self, report: &Report) -> Result<String> {
        match self {
            Self::Html => Ok(report.to_html()),
            Self::Markdown => Ok(report.to_markdown()),
            Self::Junit => report.to_junit(),
        }
    }
}

pub(super) fn write(file: &Path, text: &str) -> Result<()> {
    std::fs::write(file, text).map_err(|cause| Error::io(format_args!("write {}", file.display()), cause))
}

impl Args {
    pub(crate) async fn run(self, console: &Console) -> Result<Exit> {
        let json = read_text(&self.result, JSON_LIMIT).await?;
        let report = Report::from_json(&json).map_err(|error| error.context(self.result.display()))?;
        let output = self.output.filter(|path| path != Path::new("-"));
        let named = output.as_deref().and_then(Format::of);
        let format = self.format.or(named).unwrap_or(Format::Html);
        let text = format.text(&report.redact(self.redact))?;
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
        write(&path, &text)?;
        outcome["file"] = path.display().to_string().into();
        console.result(&outcome, |_| format!("Wrote {}", path.display()))?;
        Ok(Exit::Done)
    }
}
