//! Forking by logical copy: the whole schema, and the rows that are needed. The source is only read.

mod destination;
mod relay;
pub(super) mod roles;
mod rows;
mod schema;
mod selection;
mod statistics;

use std::collections::BTreeSet;

use afs_core::{Confirm, Error, ErrorKind, ForkInfo, ForkRequest, Result, quote_ident, quote_literal, units};
use tokio::sync::Mutex;

use self::destination::Destination;
use self::rows::Mover;
use self::schema::Schema;
use self::selection::Selection;
use self::statistics::Statistics;
use super::link::Link;
use super::settings::StandIn;
use super::survey::Survey;
use super::{Backing, LocalFork, describe, disk, seal, shape, some_of};
use crate::{Postgres, Programs};

#[derive(Debug)]
pub(super) struct Copier {
    source: Postgres,
    confirm: Confirm,
    /// The tables that may leave their machine, so that a second fork does not ask again.
    allowed: Mutex<BTreeSet<String>>,
}

/// One copy, once everything has been checked.
struct Job<'a> {
    source: &'a Postgres,
    survey: Survey,
    selection: Selection,
    request: &'a ForkRequest,
    programs: Programs,
}

impl Copier {
    pub(super) fn new(source: Postgres, confirm: Confirm) -> Self {
        Self { source, confirm, allowed: Mutex::default() }
    }

    pub(super) async fn create(
        &self,
        server: Option<&Postgres>,
        request: &ForkRequest,
        reason: &str,
    ) -> Result<LocalFork> {
        let link = Link::reading(&self.source).await?;
        let survey = Survey::through(&link).await?;
        let selection = Selection::read(&link, &survey, request.tables.as_deref()).await?;
        let destination = Destination::check(server, &link, &survey, selection.bytes()).await?;
        let programs = schema::programs_for(survey.major)?;
        // No snapshot is held on the source while somebody makes up their mind.
        link.run("ROLLBACK").await?;
        drop(link);

        let mut info = describe(String::new(), "copy", reason);
        info.bytes = Some(selection.bytes());
        let (backing, database) = destination.open(&survey, &selection, &mut info).await?;
        self.announce(server, &survey, &selection, request).await?;
        let job = Job { source: &self.source, survey, selection, request, programs };
        match job.fill(&database, &mut info, matches!(backing, Backing::Private(_))).await {
            Ok(stand_in) => Ok(LocalFork { database, stand_in, info, backing }),
            // A server that cannot write its log stops, and its clients see only a lost connection.
            Err(_) if matches!(&backing, Backing::Private(server) if server.disk_is_full()) => {
                Err(disk::full())
            }
            Err(error) => Err(error),
        }
    }

    /// Says how much will be copied, and asks first if rows would move between machines.
    async fn announce(
        &self,
        server: Option<&Postgres>,
        survey: &Survey,
        selection: &Selection,
        request: &ForkRequest,
    ) -> Result<()> {
        let names: BTreeSet<_> = selection.tables().map(|table| table.name.clone()).collect();
        let plural = if names.len() == 1 { "" } else { "s" };
        let amount = format!("{} table{plural} ({})", names.len(), units::size(selection.bytes() as f64));
        let place = |server: &Postgres| {
            if server.is_local() { "this machine".to_owned() } else { server.address().0.to_owned() }
        };
        let stays_here = self.source.is_local() && server.is_none_or(Postgres::is_local);
        let mut route = format!("from {}", survey.database);
        if !stays_here {
            route +=
                &format!(" on {} to {}", place(&self.source), server.map_or("this machine".into(), place));
        }
        let mut allowed = self.allowed.lock().await;
        if !stays_here && !names.is_subset(&allowed) {
            let (confirm, question) = (self.confirm.clone(), format!("Copy the rows of {amount} {route}?"));
            if !tokio::task::spawn_blocking(move || confirm.ask(&question)).await.unwrap_or(false) {
                return Err(Error::refused(format!("copying the rows of {amount} {route} needs consent"))
                    .with_hint("pass --yes, give a clone with --fork-db, or use --estimate-only"));
            }
            allowed.extend(names);
        }
        request.progress.note(format!("Copying {amount} {route}."));
        Ok(())
    }
}

impl Job<'_> {
    /// Fills the empty database.
    async fn fill(self, database: &Postgres, info: &mut ForkInfo, private: bool) -> Result<StandIn> {
        let Self { survey, selection, request, .. } = &self;
        let fork = Link::writing(database).await?;
        let there = Survey::through(&fork).await?;
        let source = Link::reading(self.source).await?;
        rows::lock(&source, selection).await?;

        request.progress.step("Copying the schema");
        // Only a superuser can hand objects to their owners. Another role keeps them, and so needs other roles
        // only for the application's grants and for policies.
        let grants = there.superuser || request.application.role.is_some();
        let options: &[&str] = match (there.superuser, grants) {
            (true, _) => &[],
            (false, true) => &["--no-owner"],
            (false, false) => &["--no-owner", "--no-privileges"],
        };
        if grants || source.value("EXISTS (SELECT FROM pg_policy WHERE polroles <> '{0}')").await? {
            roles::carry(&source, &fork, &there, &request.application).await?;
        }
        if private {
            fork.run(&format!("ALTER DATABASE {} OWNER TO {}", there.database, quote_ident(&survey.owner)))
                .await?;
        }
        let mut schema = Schema::dump(self.programs.clone(), &source).await?;
        let wanted = shape::read(&source, &selection.in_catalog()).await?;
        let statistics = Statistics::read(&source, selection).await?;
        schema.restore("pre-data", database, options).await?;
        let present = shape::read(&fork, &selection.in_catalog()).await?;
        require(wanted.keys().filter(|name| !present.contains_key(*name)).cloned().collect(), &schema)?;
        // Loading rows runs check constraints, and building indexes runs their expressions.
        let sealed = seal::seal(&fork).await?;
        info.warnings.extend(sealed.warnings);

        let search_path =
            source.value::<String>("SELECT reset_val FROM pg_settings WHERE name = 'search_path'").await?;
        fork.run(&format!("SELECT set_config('search_path', {}, false)", quote_literal(&search_path)))
            .await?;
        let progress = &request.progress;
        let mover = Mover {
            source: &source,
            fork: &fork,
            encoding: &survey.encoding,
            superuser: there.superuser,
            progress,
        };
        let views = mover.move_all(selection).await?;
        source.run("ROLLBACK").await?;
        drop(source);
        info.warnings.extend(compute(&fork, views.iter().map(|view| view.name.clone()).collect()).await?);
        fork.run("SET search_path = pg_catalog, pg_temp").await?;

        progress.step("Building the copy's indexes");
        schema.restore("post-data", database, options).await?;
        if sealed.has_cuts {
            seal::silence_event_triggers(&fork).await?;
        }
        require(shape::differing(&wanted, &shape::read(&fork, &selection.in_catalog()).await?), &schema)?;
        info.warnings.extend(statistics.write(&fork, selection, there.superuser).await?);
        info.warnings.extend(self.withhold_unreadable(&fork).await?);
        let settings = survey.settings.onto_stranger(&fork, &there.database).await?;
        info.warnings.extend(settings.warning);
        if let Some(first) = schema.failures.first() {
            info.warnings.push(format!(
                "Some of the schema, outside the copied tables, could not be restored ({first})."
            ));
        }
        let role = if there.superuser { survey.stand_in(&fork).await? } else { None };
        Ok(StandIn { role, login: survey.login.clone(), settings: settings.by_session })
    }

    /// Left in place and empty, such a table would give wrong answers where it should give an error.
    async fn withhold_unreadable(&self, fork: &Link) -> Result<Option<String>> {
        let names = &self.selection.unreadable;
        for name in names {
            let drop = |kind| format!("DROP {kind} IF EXISTS {name} CASCADE");
            if fork.run(&drop("TABLE")).await.is_err() {
                fork.run(&drop("MATERIALIZED VIEW")).await?;
            }
        }
        Ok((!names.is_empty())
            .then(|| format!("The fork lacks {}, which the role may not read.", some_of(names))))
    }
}

/// Refuses a copy in which these relations are not as they are at the source.
fn require(faulty: Vec<String>, schema: &Schema) -> Result<()> {
    if faulty.is_empty() {
        return Ok(());
    }
    let cause = schema.failures.first().map_or("the source's schema changed meanwhile", String::as_str);
    Err(Error::new(ErrorKind::Fork, format!("{} could not be copied whole: {cause}", some_of(&faulty)))
        .with_hint("use --fork template, or --fork-db with a clone"))
}

/// Fills materialized views whose rows could not be copied. One may read another, so those that fail go again.
async fn compute(fork: &Link, views: Vec<String>) -> Result<Option<String>> {
    let mut waiting = views.clone();
    while !waiting.is_empty() {
        let (count, mut failure) = (waiting.len(), Ok(()));
        for view in std::mem::take(&mut waiting) {
            if let Err(error) = fork.run(&format!("REFRESH MATERIALIZED VIEW {view}")).await {
                failure = Err(error);
                waiting.push(view);
            }
        }
        if waiting.len() == count {
            failure?;
        }
    }
    Ok((!views.is_empty())
        .then(|| format!("{} was computed afresh, and may be staler at the source.", some_of(&views))))
}
