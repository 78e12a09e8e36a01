//! Applying advice to a live database, and taking it back. Nothing else in AFS changes a source's schema.

mod advice;
mod checks;
mod drops;
mod emit;
mod journal;
mod neighbours;
mod options;
mod synthetic;
mod undo;
mod validation;

use std::collections::BTreeSet;
use std::fmt::Write;
use std::sync::Arc;

pub use afs_core::apply::{Action, Applied, ApplyStatus, Blocking, Handover, Validation};
use afs_core::{Change, Database, Error, ErrorKind, Event, FORMAT_VERSION, Progress, Result, units};
use afs_postgres::online::{self, Online, Step};

pub use self::advice::Advice;
use self::checks::{Survey, same_database};
pub use self::emit::{Migration, emit};
use self::journal::{Journal, Phase, Shelf};
pub use self::options::ApplyOptions;
use self::validation::Validator;
use crate::Target;

const RESUME: &str = "run `afs apply` again to resume, or `afs rollback` to undo what was done";

/// Makes the advice's changes without stopping the application, checks them, and takes them back if they fail
/// or make a statement slower. That outcome is [`ApplyStatus::RolledBack`] with a reason, and not an error.
///
/// After an error, a crash or a dropped future, the same call resumes. After success it does nothing.
pub async fn apply(advice: &Advice, target: &Target, options: &ApplyOptions) -> Result<Applied> {
    let advice = advice.with_real_values(target, options.allow_other_database).await?;
    let mut run = Run::open("apply", &advice, target, options).await?;
    run.apply().await?;
    Ok(run.outcome)
}

/// Takes back what [`apply`] made of this advice, whether it finished or not, and nothing else.
pub async fn rollback(advice: &Advice, target: &Target, options: &ApplyOptions) -> Result<Applied> {
    let mut run = Run::open("rollback", advice, target, options).await?;
    run.rollback().await?;
    Ok(run.outcome)
}

struct Run<'a> {
    advice: &'a Advice,
    target: &'a Target,
    options: &'a ApplyOptions,
    source: Arc<dyn Database>,
    /// Dropped before the session, so that whoever gets the database's lock next finds this one free.
    _lock: Option<std::fs::File>,
    online: Online,
    shelf: Shelf,
    outcome: Applied,
}

impl<'a> Run<'a> {
    async fn open(
        command: &str,
        advice: &'a Advice,
        target: &'a Target,
        options: &'a ApplyOptions,
    ) -> Result<Self> {
        target.require_postgres(command).and(target.refuse_snapshot(command))?;
        let source = target.source()?;
        let online = Online::open(&*target.writable_source()?, &*source, options.online.clone()).await?;
        let shelf = Shelf::new(&options.state, advice, online.database());
        let changes_something = !options.dry_run && !advice.setup.is_empty();
        let lock = if changes_something { Some(shelf.lock(&online, options.wait).await?) } else { None };
        let mut outcome = Applied::default();
        (outcome.format_version, outcome.command) = (FORMAT_VERSION, command.into());
        (outcome.run_id, outcome.database) = (advice.run_id.clone(), online.database().clone());
        Ok(Self { advice, target, options, source, _lock: lock, online, shelf, outcome })
    }

    fn progress(&self) -> &'a Progress {
        &self.options.online.progress
    }

    async fn apply(&mut self) -> Result<()> {
        for one in self.advice.statements.iter().filter(|one| one.is_rewritten()) {
            let mut handover = Handover::default();
            (handover.id, handover.query) = (one.id.clone(), one.handed_over().cloned());
            handover.settings = one.settings.clone();
            self.outcome.handover.push(handover);
        }

        let mut earlier = self.shelf.find(&self.online).await?;
        // An index that is half dropped cannot be kept, so a rollback that was cut short is finished first.
        if let Some(mut journal) = earlier.take_if(|journal| matches!(journal.phase, Phase::RollingBack(_))) {
            self.outcome.warnings.push("A rollback of this result was cut short, and comes first.".into());
            self.undo_with_consent(&mut journal).await?;
            if self.outcome.status == ApplyStatus::Planned || self.outcome.reason.is_some() {
                return Ok(());
            }
            self.outcome.status = ApplyStatus::Planned;
        }
        let Some((mut journal, is_new)) = self.plan(earlier).await? else { return Ok(()) };
        if journal.phase == Phase::Applied && self.outcome.steps.is_empty() {
            self.outcome.reason = Some("it was already applied".into());
            self.note_journal(&journal, ApplyStatus::Applied);
            return Ok(());
        }
        if !self.options.dry_run
            && !self.options.allow_definitions
            && journal.steps.iter().any(Step::is_definition)
        {
            return Err(Error::refused("this changes functions or policies of yours")
                .with_hint("read the plan with --dry-run, and add --allow-definitions"));
        }
        if !self.consent("Apply").await? {
            return Ok(());
        }

        let (statements, timeout) = (&self.advice.statements, self.options.timeout);
        let source = self.source.clone();
        let validator = Validator { source: &*source, statements, timeout, progress: self.progress() };
        if is_new {
            journal.baseline = validator.baseline(&mut self.outcome.warnings).await?;
            journal.neighbours = validator
                .watch(&self.advice.neighbours, &journal.changes, &mut self.outcome.warnings)
                .await?;
            // The question and the baseline may both have taken a while.
            Survey::take(self.advice, &*source).await?.same_tables(self.options.allow_other_database)?;
            journal.pitr_timestamp = Some(self.online.now().await?);
        }
        journal.phase = Phase::Applying;
        journal.save(&journal.steps)?;

        let notice = Unfinished(self.progress(), RESUME);
        let objection = self.carry_out(&mut journal, &validator).await;
        std::mem::forget(notice);
        match objection {
            Ok(None) => self.succeed(&mut journal),
            Ok(Some(reason)) => self.undo(&mut journal, Some(reason)).await,
            // What stopped the work would stop its undo too, and the journal allows either later.
            Err(error)
                if matches!(error.kind(), ErrorKind::Connection | ErrorKind::Timeout | ErrorKind::Io) =>
            {
                Err(error.with_hint(RESUME))
            }
            Err(error) => {
                self.outcome.warnings.extend(error.hint().map(|hint| format!("Next: {hint}")));
                self.undo(&mut journal, Some(error.message().to_owned())).await
            }
        }
    }

    /// Makes every check, and lists the steps that remain. Returns the journal, and whether it is new.
    async fn plan(&mut self, earlier: Option<Journal>) -> Result<Option<(Journal, bool)>> {
        let (advice, allowed) = (self.advice, self.options.allow_other_database);
        self.outcome.warnings.extend(same_database(
            advice,
            self.online.database(),
            allowed || earlier.is_some(),
        )?);
        let survey = Survey::take(advice, &*self.source).await?;
        let is_new = earlier.is_none();
        let mut journal = match earlier {
            Some(journal) => journal,
            None if advice.setup.is_empty() => {
                advice.statements.iter().try_for_each(|one| one.gate(&[], &survey.catalog))?;
                self.outcome.reason = Some("the advice changes nothing in the database".into());
                return Ok(None);
            }
            None => {
                let mut changes = advice
                    .gate(&survey.catalog)
                    .or_else(|error| survey.same_tables(allowed).and(Err(error)))?;
                changes.extend(self.plan_drops(&changes, &survey.catalog).await?);
                self.shelf.draft(changes, |changes, token| online::steps(changes, &survey.catalog, token))
            }
        };
        // Of the setup, only views matter to the advised text, which may read them.
        let is_view = |change: &&Change| matches!(change, Change::MaterializedView { .. });
        let views: Vec<_> = journal.changes.iter().filter(is_view).cloned().collect();
        let views = afs_sql::script(&views, afs_sql::Mode::Online).setup;
        advice.statements.iter().try_for_each(|one| one.gate(&views, &survey.catalog))?;
        self.online.check(&mut journal.steps).await?;
        if is_new {
            self.outcome.warnings.extend(survey.same_tables(allowed)?);
        }

        self.outcome.steps.clear();
        for step in &journal.steps {
            if self.online.is_pending(step).await? {
                self.list(step, &step.action);
            }
        }
        self.outcome.warnings.extend(advice.warnings.iter().cloned());
        self.warn_of_lasting_effects(&journal.steps);
        Ok(Some((journal, is_new)))
    }

    fn warn_of_lasting_effects(&mut self, steps: &[Step]) {
        let effects = BTreeSet::from_iter(steps.iter().filter_map(Step::lasting_effect));
        self.outcome.warnings.extend(effects.into_iter().map(str::to_owned));
    }

    fn list(&mut self, step: &Step, action: &Action) {
        self.outcome.steps.push(action.clone());
        if let Some(table) = step.table().filter(|_| action.blocking == Blocking::Throughout) {
            let time = self.advice.build_ms.map_or_else(
                || "for a time that was not measured".into(),
                |ms| format!("and the setup took {} on the fork", units::time(ms)),
            );
            self.outcome.warnings.push(format!(
                "Reads and writes of {table} wait until its rows are rewritten, {time}. So may writes to the \
                 tables that it refers to. A REPEATABLE READ transaction from before then sees it empty."
            ));
        }
    }

    /// Shows the plan and asks. Without a yes, the outcome says why nothing was done.
    async fn consent(&mut self, verb: &str) -> Result<bool> {
        if self.options.dry_run {
            self.outcome.reason = Some("this was a dry run".into());
            return Ok(false);
        }
        let Applied { steps, warnings, database, .. } = &self.outcome;
        if !self.options.allow_blocking && steps.iter().any(|step| step.blocking == Blocking::Throughout) {
            let how_long: Vec<_> =
                warnings.iter().filter(|line| line.starts_with("Reads and writes")).cloned().collect();
            return Err(Error::refused(format!(
                "this change blocks the application. {}",
                how_long.join(" ")
            ))
            .with_hint("see the plan with --dry-run, choose a quiet moment, and add --allow-blocking"));
        }
        let mut question = String::new();
        for line in steps.iter().map(|step| format!("{};", step.sql)).chain(warnings.iter().cloned()) {
            let _ = writeln!(question, "{line}");
        }
        let _ = write!(question, "{verb} this on database {}?", database.name);
        let confirm = self.options.confirm.clone();
        let agreed = tokio::task::spawn_blocking(move || confirm.ask(&question)).await.unwrap_or(false);
        if !agreed {
            self.outcome.reason = Some("it was not confirmed; add --yes to go ahead".into());
        }
        Ok(agreed)
    }

    /// Runs the steps and the checks that follow them. Returns the reason to take the change back, if any.
    async fn carry_out(
        &mut self,
        journal: &mut Journal,
        validator: &Validator<'_>,
    ) -> Result<Option<String>> {
        let mut steps = std::mem::take(&mut journal.steps);
        let (all, record) = (steps.len(), |steps: &[Step]| journal.save(steps));
        // Nothing is dropped until all that is new is in place.
        let first_drop = steps.iter().position(|step| step.drops().is_some()).unwrap_or(all);
        let work = async {
            self.online.apply(&mut steps, 0..first_drop, &record).await?;
            let flaw = self.online.flaw(&steps).await?;
            if flaw.is_none() {
                self.check_drops(&steps[first_drop..]).await?;
                self.online.apply(&mut steps, first_drop..all, &record).await?;
            }
            Ok::<_, Error>(flaw)
        };
        let flaw = work.await;
        journal.steps = steps;
        if let Some(flaw) = flaw? {
            return Ok(Some(flaw));
        }
        let findings = validator.validate(journal).await?;
        self.outcome.validation = findings.validations;
        self.outcome.warnings.extend(findings.warnings);
        Ok(findings.objection)
    }

    fn succeed(&mut self, journal: &mut Journal) -> Result<()> {
        journal.phase = Phase::Applied;
        journal.save(&journal.steps).map_err(|error| error.with_hint(RESUME))?;
        self.note_journal(journal, ApplyStatus::Applied);
        let run_id = self.advice.run_id.clone();
        self.progress().send(&Event::OptimizationApplied { run_id: run_id.clone() });
        self.progress().send(&Event::TaskCompleted { run_id });
        self.outcome.events = vec!["optimization_applied".into(), "task_completed".into()];
        Ok(())
    }

    fn note_journal(&mut self, journal: &Journal, status: ApplyStatus) {
        self.outcome.status = status;
        self.outcome.pitr_timestamp.clone_from(&journal.pitr_timestamp);
        self.outcome.journal = (status == ApplyStatus::Applied).then(|| journal.path.display().to_string());
    }
}

/// Says what to do next if the future is dropped while this lives, as on Ctrl-C.
struct Unfinished<'a>(&'a Progress, &'a str);

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        self.0.note(format!("The change is unfinished: {}.", self.1));
    }
}
