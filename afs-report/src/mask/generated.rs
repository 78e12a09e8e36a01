//! Answers on generated rows. The server's own tables cannot be emptied, so even these may hold real values.

use afs_sql::{Piece, pieces};

use super::TELLING_CHARS;

/// How the names of the server's own tables, views and functions begin.
const SYSTEM_PREFIXES: [&str; 3] = ["pg_", "information_schema", "duckdb_"];
/// Words that a server prints of its own accord.
const PRINTED: &str = "true false null nan infinity empty years mons days";

/// All that such an answer should be made of.
pub(crate) struct Generated {
    /// In lower case.
    text: String,
    reads_system: bool,
}

impl Generated {
    /// `given` is the rows' SQL and the parameters' values.
    pub fn new<'a>(statements: [&'a String; 2], given: impl Iterator<Item = &'a String>) -> Self {
        let is_system = |(piece, name): (Piece, &str)| {
            let name = name.trim_start_matches('"').to_lowercase();
            matches!(piece, Piece::Word | Piece::QuotedName)
                && SYSTEM_PREFIXES.iter().any(|prefix| name.starts_with(*prefix))
        };
        let reads_system = statements.iter().any(|sql| pieces(sql).any(is_system));
        let texts: Vec<&str> = statements.into_iter().chain(given).map(String::as_str).collect();
        Self { text: format!("{} {PRINTED}", texts.join(" ")).to_lowercase(), reads_system }
    }

    /// Whether a value of an answer has no word from elsewhere, such as from behind a view.
    pub fn explains(&self, value: &str) -> bool {
        let value = value.to_lowercase();
        let mut words = value.split(|c: char| !c.is_alphabetic());
        !self.reads_system && words.all(|word| word.len() < TELLING_CHARS || self.text.contains(word))
    }
}
