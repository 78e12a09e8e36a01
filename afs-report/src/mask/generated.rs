//! Answers on generated rows. The server's own tables cannot be emptied, so even these may hold real values.

use std::collections::BTreeSet;

use super::{TELLING_CHARS, literals};

/// Words that a server prints of its own accord.
const PRINTED: &str = "true false null nan infinity empty years mons days";

/// All that such an answer should be made of.
pub(crate) struct Generated {
    /// In lower case.
    text: String,
    /// The values that stand in the statements, the rows and the parameters.
    values: BTreeSet<String>,
    is_all_that_was_read: bool,
}

impl Generated {
    /// `sql` is the statements and the rows' script.
    pub fn new(sql: &[&str], params: &[Option<String>], is_all_that_was_read: bool) -> Self {
        let params: Vec<_> = params.iter().flatten().map(|value| value.to_lowercase()).collect();
        let text = format!("{} {} {PRINTED}", sql.join(" ").to_lowercase(), params.join(" "));
        let values = sql.iter().flat_map(|sql| literals(sql)).chain(params).collect();
        Self { text, values, is_all_that_was_read }
    }

    /// Whether a value of an answer is known to come from the generated rows. A number may have been worked out
    /// from them only if nothing else was read, and a word from elsewhere shows that something was.
    pub fn explains(&self, value: &str) -> bool {
        let value = value.to_lowercase();
        let mut words = value.split(|c: char| !c.is_alphabetic());
        self.values.contains(&value)
            || self.is_all_that_was_read
                && words.all(|word| word.len() < TELLING_CHARS || self.text.contains(word))
    }
}
