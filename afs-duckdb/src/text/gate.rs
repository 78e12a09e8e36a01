//! Which statements may run.

use afs_core::{Error, Result};

use super::{Tokens, WRITES};
use crate::error::ONLY_THROUGH_VIEWS;

const QUERIES: &[&str] = &["select", "with", "values", "table", "from", "pivot", "unpivot"];
const DEFINITIONS: &[&str] = &["create", "drop", "alter", "analyze"];
/// Functions that write files, change the whole instance, or run text that this gate cannot see.
const FORBIDDEN: &[&str] = &[
    "add_grammar_extension",
    "checkpoint",
    "create_external_resource",
    "destroy_external_resource",
    "enable_logging",
    "enable_profiling",
    "force_checkpoint",
    "json_execute_serialized_sql",
    "query",
    "register_external_resource",
    "register_external_resource_type",
];

impl Tokens {
    /// Lets through one query or change of rows.
    pub(crate) fn allow_call(&self) -> Result<()> {
        self.allow(&[QUERIES, WRITES].concat())?;
        if self.has(&["returning"]) {
            return Err(Error::unsupported("RETURNING on DuckDB").with_hint("leave the clause out"));
        }
        match self.files() {
            Some(_) => Err(Error::refused("the statement reads a file").with_hint(ONLY_THROUGH_VIEWS)),
            None => Ok(()),
        }
    }

    /// Lets through what changes only the database itself.
    pub(crate) fn allow_setup(&self) -> Result<()> {
        if (1..5).any(|at| self.is(0, &["create"]) && self.is(at, &["secret"])) {
            return Err(Error::refused("CREATE SECRET is not allowed"));
        }
        self.allow(&[QUERIES, WRITES, DEFINITIONS].concat())
    }

    /// A read-only database still runs `COPY TO`, and a file that a view may read can be overwritten.
    fn allow(&self, first_words: &[&str]) -> Result<()> {
        let first = self.places().find(|at| !self.is(*at, &["("])).unwrap_or_default();
        if !self.is(first, first_words) {
            let word = self.name(first).unwrap_or_default().to_uppercase();
            return Err(Error::input(format!("a statement that starts with {word:?} is not run"))
                .with_hint("give one SELECT, INSERT, UPDATE, DELETE or MERGE"));
        }
        if self.places().any(|at| self.follows(at, &[";"]) && !self.is(at, &[";"])) {
            return Err(Error::input("the text holds several statements").with_hint("give one at a time"));
        }
        let copies = self.places().any(|at| self.is(at, &["copy"]) && self.follows(at, &["(", ")"]));
        if copies && self.has(&["to"]) {
            return Err(Error::refused("COPY is not allowed: it writes outside the database"));
        }
        match self.calls().find(|name| FORBIDDEN.contains(&name.as_str())) {
            Some(name) => {
                Err(Error::refused(format!("{name}() is not allowed: it can act outside the database")))
            }
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_that_only_look_dangerous_pass() {
        for sql in ["SELECT max(copy), query FROM t -- query(1)", "FROM t SELECT 'COPY t TO x'; -- end"] {
            Tokens::of(sql).unwrap().allow_call().unwrap();
        }
    }
}
