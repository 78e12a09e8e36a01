//! Forking by logical copy: the schema and the rows that are needed. The source is only read.

pub(super) mod destination;
mod relay;
pub(super) mod roles;
pub(super) mod rows;
pub(super) mod schema;
mod selection;
mod statistics;
mod unrelated;

use std::collections::BTreeSet;
use std::future::pending;
use std::sync::atomic::AtomicBool;

use afs_core::{
    Confirm, Error, ErrorKind, ForkInfo, ForkRequest, OwnServer, Result, quote_ident, quote_literal, units,
};
use tokio::sync::Mutex;

use self::destination::Destination;
use self::rows::Mover;
use self::schema::Schema;
use self::selection::Selection;
use self::statistics::Statistics;
use super::link::Link;
use super::seal::{Sealed, Tenure};
use super::settings::StandIn;
use super::survey::Survey;
use super::{Backing, LocalFork, describe, disk, seal, shape, some_of};
use crate::reach::Guard;
use crate::session::give_way::{LOCK_NOT_AVAILABLE, Mark, Retries, gave_way};
use crate::{Postgres, Programs};

#[derive(Debug)]
pub(super) struct Copier {
    source: Postgres,
    confirm: Confirm,
    /// The tables that may leave their machine, so that a second fork does not ask again.
    allowed: Mutex<BTreeSet<String>>,
    own_server: OwnServer,
}

/// One copy, once everything has been checked.
struct Job<'a> {
    source: &'a Postgres,
    survey: Survey,
    selection: Selection,
    request: &'a ForkRequest,
    programs: Programs,
    /// The empty database, and what is known of its server.
    database: &'a Postgres,
    fork: Link,
    there: Survey,
    is_private: bool,
}

/// A copy that has all that it needs from the source.
struct Taken {
    schema: Schema,
    wanted: shape::Shapes,
    statistics: Statistics,
    sealed: Sealed,
    /// The materialized views that are still to be computed.
    views: Vec<String>,
}

impl Copier {
    pub(super) fn new(source: Postgres, confirm: Confirm) -> Self {
        Self { source, confirm, allowed: Mutex::default(), own_server: OwnServer::default() }
    }

    /// Says how a private server is to differ from the source's.
    pub(super) fn onto(self, own_server: OwnServer) -> Self {
        Self { own_server, ..self }
    }

    pub(super) async fn create(
        &self,
        server: Option<&Postgres>,
        request: &ForkRequest,
        reason: &str,
    ) -> Result<LocalFork> {
        let mut retries = Retries::new();
        loop {
            // The schema has probably changed by then, so each try starts from nothing.
            match Box::pin(self.attempt(server, request, reason)).await {
                Err(error) if error.sqlstate() == Some(LOCK_NOT_AVAILABLE) => {
                    request.progress.note("Giving way to a session that locks a table of the source. The copy will start again.");
                    retries.pause().await.map_err(|error| error.with_kind(ErrorKind::Fork))?;
                }
                outcome => return outcome,
            }
        }
    }

    async fn attempt(
        &self,
        server: Option<&Postgres>,
        request: &ForkRequest,
        reason: &str,
    ) -> Result<LocalFork> {
        let from = place(&self.source).await?;
        let link = Link::reading(&self.source).await?;
        let survey = Survey::through(&link).await?;
        let selection = Selection::read(&link, &survey, request.tables.as_deref()).await?;
        let destination =
            Destination::check(server, &link, &survey, selection.bytes(), &self.own_server).await?;
        let programs = schema::programs_for(survey.major)?;
        // No snapshot is held on the source while somebody makes up their mind.
        link.run("ROLLBACK").await?;
        drop(link);

        let mut info = describe(String::new(), "copy", reason);
        info.bytes = Some(selection.bytes());
        let route = self.ask(from, server, &survey, &selection).await?;
        let (backing, database) = destination.open(&survey, &selection, &mut info).await?;
        request.progress.note(format!("Copying {route}."));
        let fork = Link::writing(&database).await?;
        let (there, is_private) = (Survey::through(&fork).await?, matches!(backing, Backing::Private(_)));
        let job = Job {
            source: &self.source,
            survey,
            selection,
            request,
            programs,
            database: &database,
            fork,
            there,
            is_private,
        };
        match job.fill(&mut info).await {
            Ok((stand_in, guard)) => {
                LocalFork::new(&self.source, &database, stand_in, guard, info, backing).admit(request).await
            }
            // A server that cannot write its log stops, and its clients see only a lost connection.
            Err(_) if matches!(&backing, Backing::Private(server) if server.disk_is_full()) => {
                Err(disk::full())
            }
            Err(error) => Err(error),
        }
    }

    /// Asks for consent if rows might move between machines. Returns how much goes from where to where.
    async fn ask(
        &self,
        from: Option<String>,
        server: Option<&Postgres>,
        survey: &Survey,
        selection: &Selection,
    ) -> Result<String> {
        let names: BTreeSet<_> = selection.tables().map(|table| table.name.clone()).collect();
        let plural = if names.len() == 1 { "" } else { "s" };
        let amount = format!("{} table{plural} ({})", names.len(), units::size(selection.bytes() as f64));
        let to = match server {
            Some(server) => place(server).await?,
            None => None,
        };
        let stays_here = from.is_none() && to.is_none();
        let mut route = format!("from {}", survey.database);
        if !stays_here {
            let [from, to] = [from, to].map(|place| place.unwrap_or("this machine".into()));
            route += &format!(" on {from} to {to}");
        }
        let mut allowed = self.allowed.lock().await;
        if !stays_here && !names.is_subset(&allowed) {
            let (confirm, question) = (self.confirm.clone(), format!("Copy the rows of {amount} {route}?"));
            if !tokio::task::spawn_blocking(move || confirm.ask(&question)).await.unwrap_or(false) {
                return Err(Error::refused(format!("copying the rows of {amount} {route} needs consent"))
                    .with_hint("a tunnel, a pooler or a container counts as another machine: pass --yes, give a clone with --fork-db, or use --estimate-only"));
            }
            allowed.extend(names);
        }
        Ok(format!("{amount} {route}"))
    }
}

/// Where a server is; `None` for this machine.
async fn place(server: &Postgres) -> Result<Option<String>> {
    Ok((!server.is_local().await?).then(|| server.endpoint()))
}

impl Job<'_> {
    /// Only a superuser can hand objects to their owners. Another role keeps them, and so needs other roles only
    /// for the application's grants and for policies.
    fn carries_grants(&self) -> bool {
        self.there.superuser || self.request.application.role.is_some()
    }

    fn restore_options(&self) -> &'static [&'static str] {
        match (self.there.superuser, self.carries_grants()) {
            (true, _) => &[],
            (false, true) => &["--no-owner"],
            (false, false) => &["--no-owner", "--no-privileges"],
        }
    }

    /// Reads the source in one transaction, which ends as soon as anybody waits for it.
    async fn take_giving_way(&mut self) -> Result<Taken> {
        let locked = Link::reading_after(self.source, &rows::locks(&self.selection)).await;
        // A table that has gone since it was chosen.
        let source = locked.map_err(|error| {
            if matches!(error.sqlstate(), Some("42P01" | "3F000")) { gave_way() } else { error }
        })?;
        let (mark, is_watched, database) = (Mark::new(), AtomicBool::default(), self.source);
        source.run(&format!("SELECT {}", mark.take())).await?;
        // Between its other statements, for a pool or a role that has no second connection to give.
        let look = async {
            match mark.until_awaited(source.turn(), &AtomicBool::default()).await {
                // The work has failed, and will say why.
                Err(error) if error.sqlstate() == Some("25P02") => pending().await,
                outcome => outcome,
            }
        };
        let watcher = tokio::select! {
            biased;
            taken = Box::pin(self.take(&source, &is_watched)) => {
                let taken = taken?;
                source.run("ROLLBACK").await?;
                return Ok(taken);
            }
            watcher = mark.watch(database, &is_watched) => Some(watcher),
            looked = look => looked.map(|()| None)?,
        };
        // A process that is sending rows down a slow line does not notice a cancel.
        let ended = match watcher {
            Some(watcher) => watcher.batch(&mark.terminate()).await,
            None => source.run("ROLLBACK").await,
        };
        if let Err(error) = ended {
            tracing::debug!(%error, "the copy's transaction ends with its connection");
        }
        Err(gave_way())
    }

    async fn take(&mut self, source: &Link, is_watched: &AtomicBool) -> Result<Taken> {
        // A migration may have added a column before the locks were taken.
        self.selection = Selection::read(source, &self.survey, self.request.tables.as_deref()).await?;
        let Self { survey, selection, request, database, fork, there, .. } = &*self;
        request.progress.step("Copying the schema");
        if self.carries_grants()
            || source.value("EXISTS (SELECT FROM pg_policy WHERE polroles <> '{0}')").await?
        {
            roles::carry(
                source,
                fork,
                there,
                &request.application,
                self.is_private && request.tables.is_none(),
            )
            .await?;
        }
        if self.is_private {
            fork.run(&format!("ALTER DATABASE {} OWNER TO {}", there.database, quote_ident(&survey.owner)))
                .await?;
        }
        let left_out = unrelated::find(source, selection, request).await?;
        let mut schema = Schema::dump(self.programs.clone(), source, &left_out).await?;
        let wanted = shape::read(source, &selection.in_catalog()).await?;
        let statistics = Statistics::read(source, selection).await?;
        schema.restore("pre-data", database, self.restore_options()).await?;
        let present = shape::read(fork, &selection.in_catalog()).await?;
        require(wanted.keys().filter(|name| !present.contains_key(*name)).cloned().collect(), &schema)?;
        // Loading rows runs check constraints, and building indexes runs their expressions.
        let sealed = seal::seal(fork, Tenure::Made).await?;

        let search_path =
            source.value::<String>("SELECT reset_val FROM pg_settings WHERE name = 'search_path'").await?;
        fork.run(&format!("SELECT set_config('search_path', {}, false)", quote_literal(&search_path)))
            .await?;
        let progress = &request.progress;
        let mover = Mover {
            source,
            fork,
            encoding: &survey.encoding,
            superuser: there.superuser,
            is_watched,
            progress,
        };
        let views = mover.move_all(selection).await?.iter().map(|view| view.name.clone()).collect();
        Ok(Taken { schema, wanted, statistics, sealed, views })
    }

    /// Fills the empty database.
    async fn fill(mut self, info: &mut ForkInfo) -> Result<(StandIn, Guard)> {
        let Taken { mut schema, wanted, statistics, sealed, views } = self.take_giving_way().await?;
        let Self { survey, selection, request, database, fork, there, .. } = &self;
        info.warnings.extend(sealed.warnings);
        for view in &views {
            fork.attend(sealed.guard.check_script(fork.turn(), &format!("REFRESH MATERIALIZED VIEW {view}")))
                .await?;
        }
        info.warnings.extend(compute(fork, views).await?);
        fork.run("SET search_path = pg_catalog, pg_temp").await?;

        request.progress.step("Building the copy's indexes");
        schema.restore("post-data", database, self.restore_options()).await?;
        if sealed.has_cuts {
            fork.run(&seal::event_triggers(fork).await?.0).await?;
        }
        require(shape::differing(&wanted, &shape::read(fork, &selection.in_catalog()).await?), &schema)?;
        info.warnings.extend(statistics.write(fork, selection, there.superuser).await?);
        info.warnings.extend(self.withhold_unreadable(fork).await?);
        let settings = survey.settings.onto_stranger(fork, Some(&there.database)).await?;
        info.warnings.extend(settings.warning);
        if let Some(first) = schema.failures.first() {
            info.warnings.push(format!(
                "Some of the schema, outside the copied tables, could not be restored ({first})."
            ));
        }
        let role = if there.superuser { survey.stand_in(fork).await? } else { None };
        Ok((StandIn { role, login: survey.login.clone(), settings: settings.by_session }, sealed.guard))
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
pub(super) async fn compute(fork: &Link, views: Vec<String>) -> Result<Option<String>> {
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
