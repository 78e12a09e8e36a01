//! Writing a selection for other tools.

use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::str::FromStr;

use crate::columns::Column;
use crate::error::{At, Error, Result};
use crate::{Selection, masked, store};

/// What to export as.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Flat columns, with their types.
    #[cfg(feature = "arrow")]
    Parquet,
    /// The same columns as text. A cell that a spreadsheet would take for a formula starts with an added `'`.
    Csv,
    /// The entries themselves, one on each line, as import reads them.
    Jsonl,
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.to_lowercase().as_str() {
            #[cfg(feature = "arrow")]
            "parquet" | "pq" => Ok(Self::Parquet),
            #[cfg(not(feature = "arrow"))]
            "parquet" | "pq" => Err(Error::Invalid("Parquet needs the `arrow` feature of this crate".into())),
            "csv" => Ok(Self::Csv),
            "jsonl" | "ndjson" => Ok(Self::Jsonl),
            _ => Err(Error::Invalid(format!("{name:?} is not an export format; use parquet, csv or jsonl"))),
        }
    }
}

impl Format {
    /// The format that a file's extension names.
    pub fn of_path(path: &Path) -> Result<Self> {
        match path.extension() {
            Some(extension) => extension.to_string_lossy().parse(),
            None => Err(Error::Invalid(format!(
                "{} has no extension; end it in .parquet, .csv or .jsonl, or name the format",
                path.display()
            ))),
        }
    }
}

impl Selection {
    /// Writes the entries to a file, [masked](crate::Entry::masked). If that fails, a file that was there is left as it was.
    pub fn export(&self, path: &Path, format: Format) -> Result<()> {
        let folder = std::path::absolute(path).ok().and_then(|path| path.parent()?.canonicalize().ok());
        let in_board = folder.is_some() && folder == self.board().folder().canonicalize().ok();
        if in_board && path.extension().is_some_and(|extension| extension == "jsonl") {
            let message =
                format!("{} would be one of the blackboard's own files; export elsewhere", path.display());
            return Err(Error::Invalid(message));
        }
        // A device or a pipe is written to, never replaced.
        if path.metadata().is_ok_and(|existing| !existing.is_file()) {
            return self.write_named(std::fs::File::create(path).at(path)?, format, path);
        }
        store::replace_file(path, false, |file| self.write_named(file, format, path))
    }

    /// Writes the entries to a stream.
    pub fn write(&self, out: impl Write + Send, format: Format) -> Result<()> {
        self.write_named(out, format, Path::new("output"))
    }

    fn write_named(&self, out: impl Write + Send, format: Format, name: &Path) -> Result<()> {
        let mut out = BufWriter::new(out);
        match format {
            #[cfg(feature = "arrow")]
            Format::Parquet => {
                let written = self.write_parquet(&mut out);
                self.board().check_interrupt()?;
                written.map_err(io::Error::other).at(name)?;
            }
            Format::Csv => self.write_csv(&mut out, name)?,
            Format::Jsonl => {
                let mut lines = self.read(|line| Ok(masked::line(line)?.into_owned()));
                lines.try_for_each(|line| writeln!(out, "{}", line?).at(name))?;
            }
        }
        out.flush().at(name)
    }

    fn write_csv(&self, out: impl Write, name: &Path) -> Result<()> {
        let io_error = |error: csv::Error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error,
            other => io::Error::other(format!("{other:?}")),
        };
        let mut writer = csv::Writer::from_writer(out);
        writer.write_record(self.columns().iter().map(|(name, _)| name)).map_err(io_error).at(name)?;
        for row in self.rows() {
            let row = row?;
            let cells = self.columns().iter().map(|(_, column)| match column {
                Column::Text(get) | Column::Time(get) => get(&row).map(|text| inert(&text)),
                Column::Names(get) => Some(inert(&get(&row).join(","))),
                Column::Sentences(get) => Some(get(&row))
                    .filter(|all| !all.is_empty())
                    .map(|all| serde_json::json!(all).to_string()),
                Column::Float(get) => get(&row).map(|number| format!("{number:?}")),
                Column::Integer(get) => get(&row).map(|number| number.to_string()),
                Column::Flag(get) => get(&row).map(|flag| flag.to_string()),
            });
            writer.write_record(cells.map(Option::unwrap_or_default)).map_err(io_error).at(name)?;
        }
        writer.flush().at(name)
    }
}

/// Keeps a spreadsheet from running text as a formula.
fn inert(text: &str) -> String {
    if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text.to_owned() }
}
