//! Using a disposable clone that was made elsewhere. AFS did not make it, so AFS gives it back as it was.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use afs_core::{Error, ErrorKind, ForkRequest, Result};
use serde::Deserialize;

use super::link::{Link, finish_blocking};
use super::seal::Tenure;
use super::settings::StandIn;
use super::survey::Survey;
use super::{Backing, LocalFork, describe, named_relations, seal, shape, some_of};
use crate::Postgres;
use crate::session::Ledger;

/// Held on a clone by the one run that uses it.
const CLONE_LOCK: i64 = 0x0061_6673_636c_6f6e;

/// A physical clone shares these with its source, and so does a standby with its primary.
const LINEAGE: &str = "SELECT s.system_identifier || '/' || d.oid || '/' || c.timeline_id \
    FROM pg_control_system() s, pg_control_checkpoint() c, pg_database d WHERE d.datname = current_database()";

/// Where a clone comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Loan {
    /// It is given back as it was.
    Returned,
    /// A service has just made it, and will delete it.
    New,
    /// A command has named it, perhaps by mistake, and perhaps on a shared server. Another will delete it.
    Ordered,
}

/// A clone that one run has to itself.
pub(super) struct Borrowed {
    database: Postgres,
    lease: Option<Link>,
    /// Absent where the clone is deleted after the run, so that nothing has to be put back.
    pub(super) ledger: Option<Arc<Ledger>>,
    /// What it had before the run.
    found: Vec<Thing>,
    /// Unseals it, from last to first.
    undo: Vec<String>,
}

/// A row of [`THINGS`].
#[derive(PartialEq, Eq, Hash, Deserialize)]
struct Thing {
    name: String,
    remove: String,
    restore: Option<String>,
}

const THINGS: &str = include_str!("existing.sql");

pub(super) async fn create(
    source: &Postgres,
    clone: &Postgres,
    loan: Loan,
    request: &ForkRequest,
) -> Result<LocalFork> {
    let in_clone = |error: Error| error.context("the fork's database");
    let at_source = Link::reading(source).await?;
    let survey = Survey::through(&at_source).await?;
    let lease = Link::holding(clone).await.map_err(in_clone)?;
    let there = Survey::through(&lease).await?;
    refuse_source(&at_source, &lease, &there).await?;
    if survey.standby && survey.database == there.database && loan != Loan::New {
        refuse_primary(&at_source, &lease).await?;
    }

    let relations = named_relations(request.tables.as_deref());
    let wanted = shape::read(&at_source, &relations).await?;
    drop(at_source);
    let found = shape::read(&lease, &relations).await?;
    let missing: Vec<_> = wanted.keys().filter(|name| !found.contains_key(*name)).cloned().collect();
    if !missing.is_empty() && (request.tables.is_some() || found.is_empty()) && request.at.is_none() {
        return Err(Error::input(format!(
            "the fork's database is no clone of the source: it lacks {}",
            some_of(&missing)
        ))
        .with_hint("give a recent clone"));
    }
    take_turn(&lease).await?;

    let (database, is_disposable) = (clone.writable(), loan != Loan::Returned);
    let link = Link::sharing(&database).await?;
    let ledger = (!is_disposable).then(|| Arc::new(Ledger::new()));
    let things = link.rows(THINGS).await?;
    let mut borrowed =
        Borrowed { database: database.clone(), lease: Some(lease), ledger, found: things, undo: Vec::new() };
    let tenure = if is_disposable { Tenure::Disposable } else { Tenure::Borrowed(&mut borrowed.undo) };
    let sealed = seal::seal(&link, tenure).await?;
    if loan == Loan::Ordered {
        seal::shield_server(&link).await?;
    }
    let settings = survey.settings.onto_stranger(&link, None).await?;

    let mut info = describe(there.database.clone(), "existing", "the clone was given with --fork-db");
    info.created_at = None;
    info.bytes = link.value("pg_database_size(current_database())").await?;
    info.warnings = sealed.warnings;
    info.warnings.extend(settings.warning);
    info.warnings.extend(super::version_warning(survey.major, there.major));
    let unlike = shape::differing(&wanted, &found);
    if !unlike.is_empty() {
        info.warnings.push(format!(
            "The fork's columns, indexes or constraints differ from the source's on {}.",
            some_of(&unlike)
        ));
    }
    let stand_in = StandIn {
        role: survey.stand_in(&link).await?,
        login: survey.login.clone(),
        settings: settings.by_session,
    };
    if stand_in.role.is_none() && survey.login != there.login && request.application.role.is_none() {
        info.warnings.push(format!(
            "Statements run as {} on the fork, and as {} on the source.",
            there.login, survey.login
        ));
    }
    let backing = Backing::Borrowed(Box::new(borrowed));
    LocalFork::new(source, &database, stand_in, sealed.guard, info, backing).admit(request).await
}

fn refuse(what: &str) -> Result<()> {
    Err(Error::refused(format!(
        "the fork's database {what}, and trials change the database that they run on"
    ))
    .with_hint("give a disposable clone, or use --fork copy"))
}

/// Addresses prove nothing, and a true clone has its source's identifiers. But only the source itself can see a
/// lock that was taken on the source.
async fn refuse_source(at_source: &Link, at_clone: &Link, clone: &Survey) -> Result<()> {
    let key = uuid::Uuid::new_v4().as_u64_pair().1.cast_signed();
    at_source.run(&format!("SELECT pg_advisory_xact_lock('{key}'::int8)")).await?;
    if !at_clone.value::<bool>(&format!("pg_try_advisory_xact_lock('{key}'::int8)")).await? {
        return refuse("is the source itself");
    }
    if clone.standby {
        return refuse("is a read-only standby");
    }
    let publishes =
        "EXISTS (SELECT FROM pg_replication_slots WHERE database = current_database() AND active)";
    if at_clone.value(publishes).await? { refuse("is being replicated to another database") } else { Ok(()) }
}

/// For a source that is a standby.
async fn refuse_primary(at_source: &Link, at_clone: &Link) -> Result<()> {
    let feeds_standbys: bool = at_clone.value("EXISTS (SELECT FROM pg_stat_replication)").await?;
    let (ours, theirs): (String, String) = (at_source.value(LINEAGE).await?, at_clone.value(LINEAGE).await?);
    let same_cluster = ours.split('/').next() == theirs.split('/').next();
    if ours == theirs || (same_cluster && feeds_standbys) {
        return refuse("looks like the primary that the source follows");
    }
    Ok(())
}

async fn take_turn(lease: &Link) -> Result<()> {
    // The run before may have let go only a moment ago.
    let began = Instant::now();
    while !lease.value::<bool>(&format!("pg_try_advisory_xact_lock({CLONE_LOCK})")).await? {
        if began.elapsed() > Duration::from_millis(300) {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "the fork's database is already in use as a fork",
            )
            .with_hint("wait for that run, or give another clone"));
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}

impl Borrowed {
    /// Ends this run's transactions, removes what they committed, and unseals the clone.
    pub(super) async fn give_back(&mut self) -> Result<()> {
        let outcome = match &self.ledger {
            Some(ledger) => self.put_back(ledger).await,
            None => Ok(()),
        };
        self.lease = None;
        outcome.map_err(|error| error.context("the clone could not be put back as it was"))
    }

    async fn put_back(&self, ledger: &Ledger) -> Result<()> {
        let link = Link::sharing(&self.database).await?;
        link.end_sessions(ledger.mark).await?;
        let (now, names): (Vec<Thing>, _) = (link.rows(THINGS).await?, ledger.names().clone());
        let (had, has): (HashSet<_>, HashSet<_>) = (self.found.iter().collect(), now.iter().collect());
        // What another client has made meanwhile stays.
        let is_ours = |thing: &&Thing| names.contains(&thing.name);
        let made = now.iter().filter(is_ours).filter(|thing| !had.contains(thing));
        let lost = self.found.iter().filter(is_ours).filter(|thing| !has.contains(thing));
        let steps: Vec<_> = made
            .map(|thing| &thing.remove)
            .chain(lost.filter_map(|thing| thing.restore.as_ref()))
            .chain(self.undo.iter().rev())
            .collect();
        let mut outcome = Ok(());
        for step in steps {
            outcome = outcome.and(link.run(step).await);
        }
        outcome
    }
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.lease.is_some().then(|| finish_blocking(self.give_back())) {
            tracing::warn!(%error, "the clone was left changed");
        }
    }
}
