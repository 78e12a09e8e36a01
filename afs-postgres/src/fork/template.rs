//! Forking with `CREATE DATABASE ... TEMPLATE`, on the source's own server.

use std::time::{Duration, Instant};

use afs_core::{Error, ErrorKind, ForkRequest, Result, quote_ident, quote_literal, units};
use serde::Deserialize;

use super::hosted::Hosted;
use super::link::Link;
use super::seal::Tenure;
use super::settings::StandIn;
use super::survey::Survey;
use super::{Backing, LocalFork, describe, disk, named_relations, seal};
use crate::Postgres;

/// Disks copy some 300 MB a second, and new connections to the source wait meanwhile.
const LARGEST_UNASKED: u64 = 256 << 20;

/// Each table is several files to copy and delete. With more, starting a private server is about as quick.
const MOST_TABLES_UNASKED: usize = 1000;

/// How long sessions get to leave the source. Those of AFS, from this run or another, are known to be brief.
#[derive(Clone, Copy)]
struct Patience {
    with_afs: Duration,
    with_others: Duration,
    /// How long a new connection may be held off.
    for_arrivals: Duration,
}

/// With a copy to fall back on, a busy source is not worth waiting for, and nobody waits for long.
const UNASKED: Patience = Patience {
    with_afs: Duration::from_secs(1),
    with_others: Duration::from_millis(100),
    for_arrivals: Duration::from_millis(400),
};
const ASKED: Patience = Patience {
    with_afs: Duration::from_secs(5),
    with_others: Duration::from_secs(2),
    for_arrivals: Duration::MAX,
};

#[derive(Deserialize)]
struct Sessions {
    afs: u32,
    others: u32,
    arrivals: u32,
}

/// Whether a template would spend its time on tables that the request does not need.
pub(super) async fn is_wasteful(source: &Postgres, request: &ForkRequest) -> Result<bool> {
    let Some(tables) = &request.tables else { return Ok(false) };
    let query = format!(
        "SELECT count(*) > greatest({MOST_TABLES_UNASKED}, 2 * count(*) FILTER (
             WHERE coalesce(pg_partition_root(oid), oid) IN (SELECT oid FROM ({}) named)))
         FROM ({}) c WHERE relkind <> 'v'",
        named_relations(Some(tables)),
        named_relations(None)
    );
    Link::reading(source).await?.value(&query).await
}

/// An error's message reads as the reason why the source cannot be a template.
pub(super) async fn create(
    source: &Postgres,
    request: &ForkRequest,
    is_asked_for: bool,
) -> Result<LocalFork> {
    let (reason, patience) = match is_asked_for {
        true => ("it was asked for", ASKED),
        false => ("the server is on this machine, and the database is small and idle", UNASKED),
    };
    let is_local = source.is_local().await?;
    let link = Link::reading(source).await?;
    let survey = Survey::through(&link).await?;
    check_privileges(&link, &survey, request).await?;
    let bytes: u64 = link.value("pg_database_size(current_database())").await?;
    drop(link);
    if !is_asked_for && bytes > LARGEST_UNASKED {
        let size = units::size(bytes as f64);
        return Err(unfit(format!("new connections would have to wait while all {size} are copied")));
    }
    let has_room = is_local && disk::check_server(&survey, bytes)?;
    if !is_asked_for && !has_room {
        return Err(unfit("the server's data folder cannot be seen, so its free space is unknown".into()));
    }

    let (server, watcher) = neighbour(source, &survey).await?;
    watch(source, &watcher, &survey, patience, true).await?;
    request.progress.step(format!("Forking {} ({})", survey.database, units::size(bytes as f64)));
    let mut hosted = Hosted::reserve(&server).await?;
    let mut info = describe(hosted.name(), "template", reason);
    let options = survey.as_template();
    // Waiting for a late arrival to leave, the server would hold off every new connection for five seconds.
    tokio::select! {
        created = hosted.create(&options, &info) => created?,
        busy = watch(source, &watcher, &survey, patience, false) => busy?,
    }
    drop(watcher);

    let database = hosted.database();
    let link = Link::writing(&database).await?;
    info.bytes = Some(bytes);
    let sealed = seal::seal(&link, Tenure::Made).await?;
    info.warnings = sealed.warnings;
    seal::shield_server(&link).await?;
    let settings = survey.settings.onto_sibling(&link, &info.id).await;
    info.warnings.extend(settings.warning);
    let stand_in = StandIn { login: survey.login, role: None, settings: settings.by_session };
    let backing = Backing::Hosted(Box::new(hosted));
    LocalFork::new(source, &database, stand_in, sealed.guard, info, backing).admit(request).await
}

async fn check_privileges(link: &Link, survey: &Survey, request: &ForkRequest) -> Result<()> {
    let role = quote_ident(&survey.login);
    if survey.standby {
        return Err(unfit("the source is a standby".into()));
    }
    if !survey.creates_databases {
        return Err(unfit(format!("the role {role} lacks CREATEDB")));
    }
    if !survey.may_be_template {
        return Err(unfit(format!("the role {role} does not own the database")));
    }
    let foreign: Option<String> = link
        .value(&format!(
            "SELECT c.oid::regclass::text FROM ({}) c WHERE c.relkind IN ('r', 'p', 'm') \
             AND NOT pg_has_role(c.relowner, 'USAGE') LIMIT 1",
            named_relations(request.tables.as_deref())
        ))
        .await?;
    foreign.map_or(Ok(()), |table| {
        Err(unfit(format!("the role {role} does not own {table}, so it could not index it")))
    })
}

/// Another database of the server, since a session on the source keeps it from being copied.
async fn neighbour(source: &Postgres, survey: &Survey) -> Result<(Postgres, Link)> {
    for name in ["postgres", "template1"].into_iter().filter(|name| *name != survey.database) {
        let server = source.with_database(name);
        match Link::holding(&server).await {
            Ok(link) => return Ok((server, link)),
            Err(error) => tracing::debug!(%error, name, "no way in through this database"),
        }
    }
    Err(unfit("the role can connect to neither the database postgres nor template1".into()))
}

/// Fails once the source has been busy for too long. With `until_idle`, returns as soon as it is not.
async fn watch(
    source: &Postgres,
    watcher: &Link,
    survey: &Survey,
    patience: Patience,
    until_idle: bool,
) -> Result<()> {
    let query = format!(
        "SELECT count(*) FILTER (WHERE application_name = 'afs') AS afs, \
                count(*) FILTER (WHERE application_name IS DISTINCT FROM 'afs') \
                  + (SELECT count(*) FROM pg_prepared_xacts WHERE database = {0}) AS others, \
                (SELECT count(*) FROM pg_locks l JOIN pg_database d ON (d.tableoid, d.oid) = (l.classid, l.objid) \
                 WHERE d.datname = {0} AND NOT l.granted AND l.mode = 'RowExclusiveLock') AS arrivals \
         FROM pg_stat_activity WHERE datname = {0} AND usesysid IS NOT NULL",
        quote_literal(&survey.database)
    );
    let (mut idle_at, mut open_at) = (Instant::now(), Instant::now());
    loop {
        source.close_idle();
        watcher.run("SELECT pg_stat_clear_snapshot()").await?;
        let Sessions { afs, others, arrivals } = watcher.row(&query).await?;
        if arrivals == 0 {
            open_at = Instant::now();
        } else if open_at.elapsed() > patience.for_arrivals {
            return Err(unfit("a new connection to the source was waiting for it".into()));
        }
        match afs + others {
            0 if until_idle => return Ok(()),
            0 => idle_at = Instant::now(),
            count
                if idle_at.elapsed() > if others > 0 { patience.with_others } else { patience.with_afs } =>
            {
                let sessions =
                    if count == 1 { "another session".into() } else { format!("{count} other sessions") };
                let error = Error::new(ErrorKind::Fork, format!("the source is in use by {sessions}"));
                return Err(error.with_sqlstate("55006").with_hint("close them, or use --fork copy"));
            }
            _ => {}
        }
        tokio::time::sleep(Duration::from_millis(if until_idle { 5 } else { 50 })).await;
    }
}

fn unfit(why: String) -> Error {
    Error::new(ErrorKind::Fork, why).with_hint("use --fork copy, which only reads the source")
}
