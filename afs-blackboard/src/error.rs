use std::fmt;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Serialize;

/// The result of a blackboard operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a blackboard operation failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A name, an entry or an option cannot be used.
    #[error("{0}")]
    Invalid(String),
    /// An entry is of a later major schema, whose meaning this release cannot know.
    #[error("{0}")]
    NewerSchema(String),
    /// The folder that was to be read is not there.
    #[error("there is no blackboard in {}", .0.display())]
    Missing(PathBuf),
    /// A file could not be read or written.
    #[error("{}: {cause}", path.display())]
    Io {
        /// The file or folder.
        path: PathBuf,
        /// What the operating system said.
        cause: std::io::Error,
    },
    /// The flag given to [`Blackboard::interruptible`](crate::Blackboard::interruptible) was set.
    #[error("interrupted")]
    Interrupted,
}

/// A line or record that could not be used. The rest of its file is still read.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Problem {
    /// The file, as it is shown to people.
    pub file: String,
    /// The line, counted from 1.
    pub line: u64,
    /// What is wrong with it.
    pub message: String,
    /// Whether the line is sound, but of a later major schema.
    pub newer_schema: bool,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}: {}", self.file, self.line, self.message)
    }
}

/// What is wrong with a line, before it is known where the line is.
#[derive(Debug)]
pub(crate) enum Flaw {
    Broken(String),
    NewerSchema(String),
}

impl Flaw {
    pub(crate) fn at(self, file: &Path, line: u64) -> Problem {
        let newer_schema = matches!(self, Self::NewerSchema(_));
        Problem {
            file: file.display().to_string(),
            line,
            message: Error::from(self).to_string(),
            newer_schema,
        }
    }
}

impl From<Flaw> for Error {
    fn from(flaw: Flaw) -> Self {
        match flaw {
            Flaw::Broken(message) => Self::Invalid(message),
            Flaw::NewerSchema(version) => Self::NewerSchema(format!(
                "schema version {} is newer than the {} that this release reads; upgrade AFS",
                version.escape_debug(),
                crate::entry::SCHEMA_VERSION
            )),
        }
    }
}

/// Names the file in an I/O error.
pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T>;
}

impl<T> At<T> for std::io::Result<T> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Io { path: path.to_owned(), cause })
    }
}

impl From<Error> for afs_core::Error {
    fn from(error: Error) -> Self {
        let kind = match error {
            Error::Missing(_) => {
                return Self::input(error.to_string())
                    .with_hint("name its folder; a run or an import starts one");
            }
            Error::Invalid(_) | Error::NewerSchema(_) => afs_core::ErrorKind::Input,
            Error::Io { .. } | Error::Interrupted => afs_core::ErrorKind::Io,
        };
        Self::new(kind, error.to_string())
    }
}
