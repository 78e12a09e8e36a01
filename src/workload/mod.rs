//! An application's statements: where they come from, which can be measured, and with what values.

#[cfg(feature = "postgres")]
mod cases;
#[cfg(feature = "postgres")]
mod survey;

use std::path::PathBuf;

#[cfg(feature = "postgres")]
pub(crate) use self::survey::{Admitted, BEYOND_TOP, Limits, NO_TABLE, NOT_REACHED, Survey, capture, row};

/// Where the statements come from. With no source given, they come from the database's `pg_stat_statements`.
#[derive(Clone, Debug, Default)]
pub struct Workload {
    paths: Vec<PathBuf>,
    texts: Vec<(String, String)>,
}

impl Workload {
    /// Whether no source was given.
    pub(crate) fn is_empty(&self) -> bool {
        self.paths.is_empty() && self.texts.is_empty()
    }

    /// Adds a file or a folder: SQL, an export of `pg_stat_statements`, or a server log. `-` is standard input.
    #[must_use]
    pub fn path(mut self, path: impl Into<PathBuf>) -> Self {
        self.paths.push(path.into());
        self
    }

    /// Adds SQL text, as if from a file with the stem `name`.
    #[must_use]
    pub fn sql(mut self, name: impl Into<String>, text: impl Into<String>) -> Self {
        self.texts.push((name.into(), text.into()));
        self
    }
}

/// A sentence about some statements, if there are any.
#[cfg(feature = "postgres")]
pub(crate) fn naming(ids: &[impl AsRef<str>], what: &str) -> Option<String> {
    const MOST: usize = 8;
    let more = if ids.len() > MOST { format!(" and {} more", ids.len() - MOST) } else { String::new() };
    let named: Vec<_> = ids.iter().take(MOST).map(AsRef::as_ref).collect();
    (!ids.is_empty()).then(|| format!("{what}: {}{more}.", named.join(", ")))
}
