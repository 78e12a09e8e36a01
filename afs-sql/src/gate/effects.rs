//! Keeps side effects out of the expressions and queries that a proposal holds.

use std::collections::BTreeSet;

use afs_core::{Error, Result, StatementKind, TableName, Volatility};

use super::Gate;
use crate::cursor::Cursor;
use crate::lexer::{Token, TokenKind, span, tokenize};
use crate::pasted::{excerpt, kind_of};
use crate::text::statements;
use crate::writes::writes;

/// The starts of names of functions that act or run SQL, refused even where the catalog says nothing of them.
const ACTING_FUNCTIONS: &str = "dblink lo_create lo_export lo_import lo_unlink nextval setval set_config \
    pg_advisory pg_cancel pg_create pg_drop pg_file pg_ls pg_notify pg_promote pg_read pg_reload pg_sleep \
    pg_stat_reset pg_switch pg_terminate pg_try_advisory query_to_xml";
/// Those of them whose effects end with a fork.
const CONFINED_FUNCTIONS: &str =
    "lo_create lo_unlink nextval setval pg_advisory pg_notify pg_sleep pg_try_advisory";
/// More that reach past a fork. A proposal cannot call them either, since the catalog has them as volatile.
const SERVER_FUNCTIONS: &str = "pg_backup_ pg_copy_ pg_log_ pg_logical_ pg_replication_origin_ \
    pg_replication_slot_advance pg_rotate_ pg_start_backup pg_stat_file pg_stat_statements_reset \
    pg_stop_backup pg_wal_replay_";
/// These run SQL that is given as text. They are matched whole, since a column may be called `ts_status`.
const TEXT_RUNNERS: [&str; 2] = ["ts_rewrite", "ts_stat"];

/// Refuses a statement that calls a built-in function whose effects reach past a fork, to its server or machine.
/// This is for statements that come from another program; a person's own run as they are.
pub fn check_stays_on_fork(sql: &str) -> Result<()> {
    let tokens = tokenize(sql)?;
    if (0..tokens.len()).any(|at| has_escapes(&tokens, at)) {
        return Err(Error::refused("a name with Unicode escapes is not allowed here"));
    }
    match tokens.iter().filter_map(Token::name).find(|name| acts_beyond_a_fork(name)) {
        Some(name) => Err(Error::refused(format!("{name} is not allowed here: it can act outside the fork"))),
        None => Ok(()),
    }
}

pub(crate) fn acts_beyond_a_fork(function: &str) -> bool {
    let is_among = |list: &str| list.split(' ').any(|start| function.starts_with(start));
    (is_among(ACTING_FUNCTIONS) && !is_among(CONFINED_FUNCTIONS))
        || is_among(SERVER_FUNCTIONS)
        || TEXT_RUNNERS.contains(&function)
}

/// Whether the token is the quoted part of `U&"..."`, which can spell any name.
fn has_escapes(tokens: &[Token], at: usize) -> bool {
    tokens[at].kind == TokenKind::QuotedName && at > 1 && tokens[at - 2].is("u") && tokens[at - 1].is("&")
}

/// Equal counts are not enough: `) (` would close a bracket that is printed around the text.
fn brackets_match(tokens: &[Token]) -> bool {
    let mut awaited = Vec::new();
    for token in tokens {
        if token.is_any(&["(", "["]) {
            awaited.push(if token.is("(") { ")" } else { "]" });
        } else if token.is_any(&[")", "]"]) && !awaited.pop().is_some_and(|closing| token.is(closing)) {
            return false;
        }
    }
    awaited.is_empty()
}

impl Gate<'_> {
    /// Refuses text that psql or the server would cut into other tokens than these.
    pub(super) fn check_spelling(&self, tokens: &[Token]) -> Result<()> {
        if !brackets_match(tokens) || tokens.iter().any(|token| token.is(";") && token.depth > 0) {
            return Err(Error::refused("the proposal's brackets do not match"));
        }
        let old_escapes =
            self.catalog.settings.get("standard_conforming_strings").is_some_and(|on| on == "off");
        for (at, token) in tokens.iter().enumerate() {
            let what = match token.kind {
                TokenKind::Command => "a psql command",
                _ if token.text.contains('\0') => "a NUL character",
                TokenKind::Word if token.text.contains(crate::pasted::is_typographic) => {
                    "a typographic quote or space"
                }
                _ if has_escapes(tokens, at) => "a name with Unicode escapes",
                TokenKind::String if old_escapes && token.text.contains("\\'") => {
                    "a backslash before a quote"
                }
                _ => continue,
            };
            return Err(Error::refused(format!(
                "{what} is not allowed in a proposal: {}",
                excerpt(token.text)
            )));
        }
        Ok(())
    }

    /// Refuses volatile functions, but for the very calls that are in `excused`.
    pub(super) fn check_calls(&self, tokens: &[Token], excused: &[Token]) -> Result<()> {
        let excused: BTreeSet<_> = self.volatile_calls(excused).map(|(_, call)| call).collect();
        match self.volatile_calls(tokens).find(|(_, call)| !excused.contains(call)) {
            Some((name, _)) => Err(Error::refused(format!(
                "the function {name} is not allowed in a proposal: it can have side effects"
            ))
            .with_hint("call only stable and immutable functions, and what the statement itself calls")),
            None => Ok(()),
        }
    }

    /// Each call's function, and its text in one spelling.
    fn volatile_calls<'t>(&'t self, tokens: &'t [Token]) -> impl Iterator<Item = (String, Vec<String>)> + 't {
        tokens.iter().enumerate().filter_map(move |(at, token)| {
            let name = token.name()?;
            let acts = match self.catalog.functions.get(&name) {
                Some(Volatility::Volatile) => true,
                _ => ACTING_FUNCTIONS.split(' ').any(|start| name.starts_with(start)),
            };
            acts.then_some(())?;
            // `x.f` is another way to write `f(x)`.
            let as_field =
                at > 1 && tokens[at - 1].is(".") && (tokens[at - 2].is(")") || !self.is_known(&name));
            let arguments = Cursor(&tokens[at + 1..]).group().map(|inside| inside.0);
            let arguments = arguments.or_else(|| as_field.then(|| &tokens[at - 2..at]))?;
            let spelled = arguments.iter().map(|token| token.name().unwrap_or_else(|| token.text.to_owned()));
            Some((name.clone(), std::iter::once(name).chain(spelled).collect()))
        })
    }

    fn is_known(&self, name: &str) -> bool {
        self.catalog.tables.iter().any(|table| table.name.name == name || table.column(name).is_some())
    }

    /// Checks a piece of SQL that a change keeps as text.
    pub(super) fn check_inert(&self, piece: Cursor) -> Result<()> {
        if let Some(write) = writes(piece.0).next() {
            return Err(Error::refused(format!("{} is not allowed inside a proposal's setup", write.verb)));
        }
        if let Some(parameter) = piece.0.iter().find(|token| token.kind == TokenKind::Parameter) {
            return Err(Error::refused(format!(
                "a proposal's setup cannot use the parameter {}",
                parameter.text
            )));
        }
        self.check_calls(piece.0, &[])
    }

    /// The rewritten statement, which may do nothing that the user's own does not.
    pub(super) fn rewrite(&mut self, sql: &str) -> Result<String> {
        let tokens = tokenize(sql)?;
        self.check_spelling(&tokens)?;
        let mut found = None;
        for tokens in statements(&tokens) {
            let mut words = Cursor(tokens);
            if let Some((name, value)) = words.eat("set").then(|| words.setting()).flatten() {
                self.set(&name, &value)?;
            } else if found.is_some() {
                return Err(self.not_allowed(sql, tokens).context("the query holds a second statement"));
            } else {
                found = Some(tokens);
            }
        }
        let tokens = found.ok_or_else(|| Error::refused("the proposal's query holds no statement"))?;
        let kind = kind_of(tokens).map_err(|error| match tokens[0].is_any(&["select", "with"]) {
            true => error,
            false => self.not_allowed(sql, tokens),
        })?;
        let full = |name: &TableName| self.catalog.table(name).map_or(name, |table| &table.name).clone();
        let own: Vec<_> = writes(self.original).map(|write| (write.verb, full(&write.table))).collect();
        if let Some(write) = writes(tokens).find(|write| !own.contains(&(write.verb, full(&write.table)))) {
            return Err(Error::refused(format!(
                "{} on {} is not allowed in the rewrite: the statement itself does not do that",
                write.verb, write.table
            )));
        }
        let own_kind = kind_of(self.original).unwrap_or(kind);
        if kind != own_kind {
            return Err(Error::refused(if own_kind == StatementKind::Select {
                "FOR UPDATE and FOR SHARE are not allowed in the rewrite: the statement itself locks no rows"
            } else {
                "the rewrite does not change or lock rows as the statement does"
            }));
        }
        let highest = |tokens: &[Token]| tokens.iter().filter_map(Token::parameter).max();
        if let Some(number) = highest(tokens).filter(|number| Some(*number) > highest(self.original)) {
            return Err(Error::refused(format!(
                "the rewrite uses ${number}, which the statement does not have"
            )));
        }
        self.check_calls(tokens, self.original)?;
        Ok(span(sql, tokens).to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_bracket_closes_the_last_one_opened() {
        for (sql, matched) in [("f(a[1], ')')", true), ("a) OR (b", false), ("f(a]", false), ("f(a", false)] {
            assert_eq!(brackets_match(&crate::lexer::tokenize(sql).unwrap()), matched, "{sql}");
        }
    }
}
