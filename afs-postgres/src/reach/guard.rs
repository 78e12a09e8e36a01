//! Refusing, before it runs, whatever could leave a fork by a way that could not be cut.

use std::collections::HashSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use afs_core::{Call, Error, ErrorKind, ForkRequest, Result};
use serde::Deserialize;

use super::{Origin, READ, Search, Words, search};
use crate::Postgres;
use crate::catalog::name_array;
use crate::session::{Session, Signature, Turn};

/// The functions of the user's event triggers that DDL with these words could fire.
const EVENT_TRIGGERS: &str = "SELECT to_json(ARRAY(
    SELECT evtfoid::int8 FROM pg_event_trigger t
    WHERE evtenabled <> 'D'
      AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = t.tableoid AND objid = t.oid AND deptype = 'e')
      AND (evttags IS NULL OR EXISTS (
          SELECT FROM unnest(evttags) tag WHERE string_to_array(lower(tag), ' ')::name[] <@ {words}))))";

/// A way out of a database.
#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Exit {
    pub what: String,
    functions: Vec<u32>,
    relations: Vec<u32>,
    /// Whether its relations are harmless to read.
    pub is_queue: bool,
}

/// With no exits, it passes everything and asks the server nothing.
#[derive(Default)]
pub(crate) struct Guard {
    exits: Vec<Exit>,
    hint: &'static str,
    /// By their words, since generated inserts differ only in their values.
    passed: Mutex<HashSet<Words>>,
}

impl Guard {
    pub fn new(mut exits: Vec<Exit>, hint: &'static str) -> Self {
        // No statement leads to a subscription.
        exits.retain(|exit| !(exit.functions.is_empty() && exit.relations.is_empty()));
        Self { exits, hint, passed: Mutex::default() }
    }

    /// For a template copy of its database, whose objects keep their numbers.
    pub fn renewed(&self) -> Self {
        Self::new(self.exits.clone(), self.hint)
    }

    /// Refuses a request for which a fork of `database` would be of no use.
    pub async fn admit(&self, database: &Postgres, request: &ForkRequest) -> Result<()> {
        if self.exits.is_empty() {
            return Ok(());
        }
        let session = Session::open(database, &request.application).await?;
        let mut refusal = Ok(());
        for call in &request.calls {
            // Whatever else is wrong with a statement is found when it runs.
            let Ok(signature) = session.read_signature(call).await else { continue };
            match self.check_call(&session, call, &signature, request.generates_rows).await {
                Ok(()) if request.generates_rows => {}
                Err(error) if error.kind() == ErrorKind::Refused && !request.generates_rows => {
                    refusal = Err(error)
                }
                outcome => return outcome,
            }
        }
        refusal
    }

    pub async fn check_call(
        &self,
        session: &Session,
        call: &Call,
        signature: &Signature,
        generates_rows: bool,
    ) -> Result<()> {
        if self.exits.is_empty() {
            return Ok(());
        }
        let subject =
            if generates_rows { "the statement, or a row generated to test it," } else { "the statement" };
        self.judge(subject, &search(session, call, signature, generates_rows).await?)
    }

    pub fn has_passed(&self, sql: &str) -> bool {
        self.exits.is_empty() || Words::of(sql).is_some_and(|words| self.passed().contains(&words))
    }

    /// For SQL that AFS wrote or gated.
    pub async fn check_script(&self, turn: &Turn, sql: &str) -> Result<()> {
        if self.has_passed(sql) {
            return Ok(());
        }
        let (mut search, words) = (Search::default(), Words::of(sql));
        search.reach.complete = true;
        search.pending_texts.insert((Origin::Script, sql.to_owned()));
        let mut subject = "SQL that AFS has to run";
        if let Some(ddl) = words.as_ref().filter(|words| words.is_ddl()) {
            search.pending_triggers =
                turn.json(&EVENT_TRIGGERS.replace("{words}", &name_array(&ddl.names))).await?;
            subject = "a change to the schema, or an event trigger on it,";
        }
        self.judge(subject, &search.finish(turn).await?)?;
        self.passed().extend(words);
        Ok(())
    }

    fn passed(&self) -> MutexGuard<'_, HashSet<Words>> {
        self.passed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn judge(&self, subject: &str, search: &Search) -> Result<()> {
        let is_reached = |exit: &&Exit| {
            let is_used = |(oid, writes): &(u32, _)| {
                exit.relations.contains(oid) && !(exit.is_queue && *writes == READ)
            };
            exit.functions.iter().any(|oid| search.functions.contains(oid))
                || search.visited.iter().any(is_used)
        };
        let how = match (self.exits.iter().find(is_reached), self.exits.first()) {
            (Some(exit), _) => format!("can reach {}", exit.what),
            (None, Some(exit)) if !search.reach.complete => {
                format!("runs code that AFS cannot follow, and so might reach {}", exit.what)
            }
            (None, _) => return Ok(()),
        };
        Err(Error::refused(format!(
            "{subject} {how}, which acts outside the fork and which this role cannot cut off"
        ))
        .with_hint(self.hint))
    }
}
