//! Taking a change back, on request or because it failed its checks.

use afs_core::{Catalog, Error, ErrorKind, Result};
use afs_postgres::online::{self, Presence, Step};

use super::checks::{Survey, same_database};
use super::journal::{Journal, Phase};
use super::{ApplyStatus, Run, Unfinished};

impl Run<'_> {
    pub(super) async fn rollback(&mut self) -> Result<()> {
        if let Some(mut journal) = self.shelf.find(&self.online).await? {
            return self.undo_with_consent(&mut journal).await;
        }
        same_database(self.advice, self.online.database(), self.options.allow_other_database)?;
        if self.shelf.has_other_choice(&self.online).await? {
            return Err(Error::refused("what is in place is another choice among this result's changes")
                .with_hint("give the same `--only` as when it was applied"));
        }
        let steps = online::steps(&self.advice.changes, &Catalog::default(), "none");
        if let Some(stranger) = self.stranger(&steps).await? {
            let folder = self.shelf.folder();
            return Err(Error::refused(format!("{stranger}, but no journal in {} shows that an apply of this result did that", folder.display()))
                .with_hint("run this in the folder where it was applied; or, if you are sure, run the result's undo yourself"));
        }
        self.outcome.status = ApplyStatus::RolledBack;
        self.outcome.reason = Some("there was nothing to undo".into());
        self.warn_of_lasting_effects(&steps);
        Ok(())
    }

    /// A sign that the advice was followed by other means, so that "rolled back" would be untrue.
    async fn stranger(&self, steps: &[Step]) -> Result<Option<String>> {
        for step in steps.iter().filter(|step| step.table().is_some()) {
            if self.online.presence(step).await? == Presence::Taken {
                return Ok(step.creates().map(|name| format!("{name} exists")));
            }
        }
        let nameless = steps.iter().any(|step| step.undo.is_some() && step.creates().is_none());
        if nameless && self.advice.database.identity == self.online.database().identity {
            return Ok(Survey::take(self.advice, &*self.source).await?.differences.into_iter().next());
        }
        Ok(None)
    }

    pub(super) async fn undo_with_consent(&mut self, journal: &mut Journal) -> Result<()> {
        for step in journal.steps.iter().rev() {
            if let Some(undo) = self.online.planned_undo(step).await? {
                self.list(step, &undo);
            }
        }
        if !self.consent("Roll back").await? {
            return Ok(());
        }
        if self.outcome.command == "rollback" && self.advice.statements.iter().any(|one| one.is_rewritten()) {
            self.outcome
                .warnings
                .push("Put the application's original text and settings back yourself.".into());
        }
        let reason = match &journal.phase {
            Phase::RollingBack(reason) => reason.clone(),
            _ => None,
        };
        self.undo(journal, reason).await
    }

    pub(super) async fn undo(&mut self, journal: &mut Journal, reason: Option<String>) -> Result<()> {
        if let Some(reason) = &reason {
            self.progress().note(format!("Rolling back, because {reason}."));
        }
        journal.phase = Phase::RollingBack(reason.clone());
        let mut steps = std::mem::take(&mut journal.steps);
        let notice = Unfinished(self.progress(), "run `afs rollback` to finish undoing it");
        let undone = match journal.save(&steps) {
            Ok(()) => self.online.undo(&mut steps, &|steps| journal.save(steps)).await,
            Err(error) => Err(error),
        };
        std::mem::forget(notice);
        let left = undone.map_err(|error| undo_failed(error, reason.as_deref(), journal))?;
        journal.remove()?;
        self.outcome.warnings.retain(|warning| !left.contains(warning));
        self.outcome.warnings.extend(left);
        self.outcome.reason = reason;
        self.note_journal(journal, ApplyStatus::RolledBack);
        Ok(())
    }
}

/// A restore loses every later write, so it is only ever advice.
fn undo_failed(error: Error, reason: Option<&str>, journal: &Journal) -> Error {
    let at = journal.pitr_timestamp.as_deref().unwrap_or("an unknown time");
    // The server's hint for an object that others depend on is to drop them all.
    let hint = error.hint().filter(|_| error.sqlstate() != Some("2BP01"));
    let first = hint.map_or_else(|| "remove the cause".into(), |hint| hint.trim_end_matches('.').to_owned());
    let hint = format!(
        "{first}, then run `afs rollback` again.\n\
         As a last resort, restore to {at}, just before the change; that loses all later writes. On Tiger Cloud, \
         fork from then and inspect the fork first:\n  tiger service fork SERVICE_ID --to-timestamp {at} --no-set-default\n\
         A provider's window for point-in-time recovery may be as short as 24 hours."
    );
    let doing =
        reason.map_or_else(|| "the undo failed".into(), |reason| format!("{reason}; then the undo failed"));
    error.context(doing).with_kind(ErrorKind::Database).with_hint(hint)
}
