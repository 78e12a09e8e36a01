//! The allow-list that every proposal passes before any of it runs.
//!
//! No setup statement runs as it came in. Each is read into a [`Change`], and what runs is printed from that.

mod columns;
mod definitions;
mod effects;
mod index;
mod maintenance;
mod migration;
mod search_path;
mod settings;
mod statistics;
#[cfg(test)]
mod tests;
mod view;
mod warnings;

pub(crate) use self::effects::acts_beyond_a_fork;
pub use self::effects::check_stays_on_fork;
pub use self::settings::{acts_beyond_the_plan, engine_of_setting, is_planner_setting, methods_turned_off};

use afs_core::{
    Catalog, Change, Draft, Engine, Error, ErrorKind, Proposal, Result, Settings, Statement, Synthetic,
    Table, TableName,
};

use crate::cursor::Cursor;
use crate::lexer::{Token, span, tokenize};
use crate::names::MAX_NAME_BYTES;
use crate::pasted::excerpt;
use crate::script::{Mode, script};
use crate::text::statements;

/// Enough for an index on some thousand partitions.
const MAX_STATEMENTS: usize = 10_000;
/// Extensions that only add ways to index.
const EXTENSIONS: &[&str] = &["pg_trgm", "btree_gin", "btree_gist", "bloom"];
const ALLOWED: &str = "a proposal may create indexes, statistics and materialized views, add columns, run \
    ANALYZE and VACUUM, set planner and memory settings, and change functions and policies in ways that keep their meaning";
const ALLOWED_ON_DUCKDB: &str = "on DuckDB a proposal may rewrite the query, store a result with CREATE TABLE ... AS, \
    and set optimizer settings";

/// Classifies a draft for `statement`, and prints its setup and undo. Whatever is outside the allow-list is
/// an error of kind [`ErrorKind::Refused`] that names it. The id and the proposer are left empty.
pub fn gate(draft: &Draft, statement: &Statement, catalog: &Catalog) -> Result<Proposal> {
    classify(draft, statement, catalog).map_err(|error| error.with_kind(ErrorKind::Refused))
}

fn classify(draft: &Draft, statement: &Statement, catalog: &Catalog) -> Result<Proposal> {
    let original = tokenize(&statement.sql)?;
    let mut gate = Gate {
        catalog,
        original: &original,
        changes: Vec::new(),
        settings: Settings::new(),
        pieces: index::Pieces::default(),
        added_columns: Vec::new(),
        warnings: Vec::new(),
        marked: Vec::new(),
        has_proof: draft.proof.is_some(),
        difference: draft.difference.clone(),
    };
    for (name, value) in &draft.settings {
        if gate.is_checked_threshold(name, value, draft) {
            gate.settings.insert(name.clone(), value.clone());
        } else {
            gate.set(name, value)?;
        }
    }
    let is_made_up = |sql: &str| sql.contains(Synthetic::STAND_IN_KEY);
    if draft.setup.iter().chain(&draft.query).any(|sql| is_made_up(sql)) && !is_made_up(&statement.sql) {
        return Err(Error::refused("it holds a key of JSON that the snapshot hides")
            .with_hint("give `afs snapshot` the statement in a SQL file, or the column in --keep-values"));
    }
    gate.setup(&draft.setup)?;

    let mut proposal = Proposal::default();
    if let Some(query) = draft.query.as_ref().filter(|query| !query.trim().is_empty()) {
        proposal.query = Some(gate.rewrite(query)?);
        proposal.proof = draft.proof.clone();
    }
    if gate.check_definitions()? && proposal.query.is_none() {
        proposal.proof = Some(draft.proof.clone().unwrap_or_default());
    }
    // A search has to run the whole migration on each of its databases, which a busy machine has no time for.
    let is_partitioning = |change: &Change| matches!(change, Change::Partitioning { .. });
    if gate.changes.iter().any(is_partitioning)
        && gate.changes.iter().all(|change| is_partitioning(change) || change.is_companion())
        && proposal.query.is_none()
        && !statement.kind.is_write()
    {
        proposal.proof = Some(vec!["the migration moves every row, and the statement only reads".to_owned()]);
    }
    gate.join_partitions()?;
    gate.frame_own_columns();
    // DuckDB gathers a table's statistics as it is filled.
    if !gate.is_duckdb() {
        gate.analyze_last();
    }
    (proposal.warnings, proposal.notes) = warnings::review(&gate, &statement.sql, &draft.notes);
    let printed = script(&gate.changes, Mode::Online);
    (proposal.setup, proposal.undo) = (printed.setup, printed.undo);
    (proposal.changes, proposal.settings) = (gate.changes, gate.settings);
    (proposal.reason, proposal.difference) = (draft.reason.clone(), gate.difference);
    proposal.transforms = draft.transforms.clone();
    proposal.kind = Some(*proposal.kinds().last().ok_or_else(|| {
        Error::refused("the proposal changes nothing").with_hint("give it `setup`, `query` or `settings`")
    })?);
    Ok(proposal)
}

/// What has been let through so far.
struct Gate<'g> {
    catalog: &'g Catalog,
    /// The user's own statement.
    original: &'g [Token<'g>],
    changes: Vec<Change>,
    settings: Settings,
    pieces: index::Pieces,
    added_columns: Vec<(TableName, String)>,
    warnings: Vec<String>,
    /// The functions that become `STABLE`.
    marked: Vec<&'g afs_core::Routine>,
    /// Whether one of AFS's rules vouches for the draft.
    has_proof: bool,
    difference: Option<String>,
}

impl<'g> Gate<'g> {
    fn setup(&mut self, entries: &[String]) -> Result<()> {
        let tokenized = entries.iter().map(|sql| tokenize(sql)).collect::<Result<Vec<_>>>()?;
        let mut all = Vec::new();
        for (sql, tokens) in entries.iter().zip(&tokenized) {
            self.check_spelling(tokens)?;
            all.extend(statements(tokens).into_iter().map(|tokens| (sql.as_str(), Cursor(tokens))));
        }
        if all.len() > MAX_STATEMENTS {
            return Err(Error::refused(format!("the setup has more than {MAX_STATEMENTS} statements")));
        }
        let cursors: Vec<_> = all.iter().map(|(_, words)| *words).collect();
        let mut at = 0;
        while let Some((sql, words)) = all.get(at) {
            at += match if self.is_duckdb() { None } else { self.migration(&cursors[at..])? } {
                Some(length) => length,
                None => self.statement(sql, *words).map(|()| 1)?,
            };
        }
        Ok(())
    }

    fn statement(&mut self, sql: &str, whole: Cursor) -> Result<()> {
        let mut words = whole;
        let read = if !self.is_duckdb() && self.is_path_framing(whole) {
            Ok(())
        } else if words.eat("set") {
            let _scope = self.is_duckdb() && words.eat("global");
            words.setting().ok_or(Rejection::Unlisted).and_then(|(name, value)| Ok(self.set(&name, &value)?))
        } else if self.is_duckdb() {
            require(words.eat("create table")).and_then(|()| self.view(sql, words))
        } else if words.eat("create index") {
            self.index(words, false)
        } else if words.eat("create unique index") {
            self.index(words, true)
        } else if words.eat("alter index") {
            self.attach(words)
        } else if words.eat("create extension") {
            self.extension(words)
        } else if words.eat("analyze") || words.eat("analyse") {
            self.analyze(words)
        } else if words.eat("vacuum") {
            self.vacuum(words)
        } else if words.eat("alter policy") {
            self.alter_policy(sql, words)
        } else if words.eat("drop policy") {
            self.drop_policy(words)
        } else if words.eat("alter function") {
            self.alter_function(words)
        } else if words.eat("create or replace function") {
            self.replace_function(whole, words)
        } else if words.eat("create statistics") {
            self.extended_statistics(words)
        } else if words.eat("alter table") {
            self.alter_table(words)
        } else if words.eat("update") {
            self.fill_columns(words)
        } else if words.eat("create materialized view") {
            self.view(sql, words)
        } else if words.eat("grant select on") {
            self.grant(words)
        } else if words.eat("refresh materialized view") {
            self.refresh(words)
        } else {
            // The printed script has its own transactions.
            require(
                (words.eat("begin") || words.eat("start transaction") || words.eat("commit"))
                    && words.is_done(),
            )
        };
        read.map_err(|rejection| match rejection {
            // A function that is called for its effect says more than the SELECT around it.
            Rejection::Unlisted => {
                self.check_calls(whole.0, &[]).err().unwrap_or_else(|| self.not_allowed(sql, whole.0))
            }
            Rejection::Because(error) => error,
        })
    }

    fn is_duckdb(&self) -> bool {
        self.catalog.engine == Engine::DuckDb
    }

    fn not_allowed(&self, sql: &str, tokens: &[Token]) -> Error {
        refusal(sql, tokens).with_hint(if self.is_duckdb() { ALLOWED_ON_DUCKDB } else { ALLOWED })
    }

    fn extension(&mut self, mut words: Cursor) -> Read {
        words.eat("if not exists");
        let name = words.name().listed()?;
        require(words.is_done() && EXTENSIONS.contains(&name.as_str()))?;
        if !self.catalog.extensions.contains_key(&name) {
            self.add(Change::Extension { name });
        }
        Ok(())
    }

    fn add(&mut self, change: Change) {
        if !self.changes.contains(&change) {
            self.changes.push(change);
        }
    }

    /// A table that exists and that the statement reaches.
    fn table(&self, name: &TableName) -> Result<&'g Table> {
        self.catalog.table(name).ok_or_else(|| {
            Error::refused(format!("{name} is not among the tables that the statement reaches"))
                .with_hint("check the table's name and schema")
        })
    }

    /// The full name of a table, or of a view that this proposal makes.
    fn relation(&self, name: &TableName) -> Result<TableName> {
        self.own_view(name).map_or_else(|| Ok(self.table(name)?.name.clone()), Ok)
    }
}

/// Why a statement was not let through.
enum Rejection {
    /// It has no form that is on the list.
    Unlisted,
    Because(Error),
}

type Read<T = ()> = Result<T, Rejection>;

impl From<Error> for Rejection {
    fn from(error: Error) -> Self {
        Self::Because(error)
    }
}

trait Listed<T> {
    /// The part of a statement that its listed form has here.
    fn listed(self) -> Read<T>;
}

impl<T> Listed<T> for Option<T> {
    fn listed(self) -> Read<T> {
        self.ok_or(Rejection::Unlisted)
    }
}

fn require(listed: bool) -> Read {
    listed.then_some(()).listed()
}

/// The server would shorten a long name, and the new object could then be mistaken for another.
fn check_name(name: &str) -> Result<()> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES {
        return Err(Error::refused(format!("a name takes 1 to {MAX_NAME_BYTES} bytes: {:?}", excerpt(name))));
    }
    Ok(())
}

fn refusal(sql: &str, tokens: &[Token]) -> Error {
    let mut words = Cursor(tokens);
    let verb = words.take().map(|token| excerpt(token.text).to_uppercase()).unwrap_or_default();
    words.eat("or replace");
    let has = |word: &str| tokens.iter().any(|token| token.is(word));
    let name = match (verb.as_str(), words.name()) {
        ("ALTER", Some(object)) if object == "table" && has("drop") => "ALTER TABLE ... DROP".to_owned(),
        ("CREATE" | "ALTER" | "DROP" | "SET", Some(object)) => {
            format!("{verb} {}", excerpt(&object).to_uppercase())
        }
        ("COPY", _) if has("program") => "COPY ... PROGRAM".to_owned(),
        ("DO", _) => "a DO block".to_owned(),
        _ => verb,
    };
    Error::refused(format!("{name} is not allowed in a proposal: {}", excerpt(span(sql, tokens))))
}
