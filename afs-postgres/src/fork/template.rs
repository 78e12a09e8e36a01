//! Forking with `CREATE DATABASE ... TEMPLATE`, on the source's own server.

use std::path::Path;
use std::time::{Duration, Instant};

use afs_core::{Error, ErrorKind, ForkRequest, Result, quote_ident, quote_literal, units};
use serde::Deserialize;

use super::hosted::Hosted;
use super::link::Link;
use super::settings::StandIn;
use super::survey::Survey;
use super::{Backing, LocalFork, describe, disk, named_relations, seal};
use crate::Postgres;

/// How long sessions get to leave the source. Those of AFS, from this run or another, are known to be brief.
#[derive(Clone, Copy)]
pub(super) struct Patience {
    pub(super) with_afs: Duration,
    pub(super) with_others: Duration,
}

#[derive(Deserialize)]
struct Sessions {
    afs: u32,
    others: u32,
}

/// An error's message reads as the reason why the source cannot be a template.
pub(super) async fn create(
    source: &Postgres,
    request: &ForkRequest,
    reason: &str,
    patience: Patience,
) -> Result<LocalFork> {
    let link = Link::reading(source).await?;
    let survey = Survey::through(&link).await?;
    check_privileges(&link, &survey, request).await?;
    let bytes: u64 = link.value("pg_database_size(current_database())").await?;
    drop(link);
    if let Some(folder) = survey.data_folder.as_ref().filter(|_| source.is_local()) {
        disk::check_room(Path::new(folder), bytes)?;
    }

    let (server, watcher) = neighbour(source, &survey).await?;
    watch(source, &watcher, &survey, patience, true).await?;
    request.progress.step(format!("Forking {} ({})", survey.database, units::size(bytes as f64)));
    let mut hosted = Hosted::reserve(&server).await?;
    let mut info = describe(hosted.name(), "template", reason);
    // The default since 15 writes the whole database to the log, and from there to every standby and archive.
    let strategy = if survey.major >= 15 { "STRATEGY file_copy" } else { "" };
    let options = format!("TEMPLATE {} {strategy}", quote_ident(&survey.database));
    // Waiting for a late arrival to leave, the server would hold off every new connection for five seconds.
    tokio::select! {
        created = hosted.create(&options, &info) => created?,
        busy = watch(source, &watcher, &survey, patience, false) => busy?,
    }
    drop(watcher);

    let database = hosted.database();
    let link = Link::writing(&database).await?;
    info.bytes = Some(bytes);
    info.warnings = seal::seal(&link).await?.warnings;
    seal::shield_server(&link).await?;
    let settings = survey.settings.onto_sibling(&link, &info.id).await;
    info.warnings.extend(settings.warning);
    let stand_in = StandIn { login: survey.login, role: None, settings: settings.by_session };
    Ok(LocalFork { database, stand_in, info, backing: Backing::Hosted(Box::new(hosted)) })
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
                  + (SELECT count(*) FROM pg_prepared_xacts WHERE database = {0}) AS others \
         FROM pg_stat_activity WHERE datname = {0} AND usesysid IS NOT NULL",
        quote_literal(&survey.database)
    );
    let mut idle_at = Instant::now();
    loop {
        source.close_idle();
        watcher.run("SELECT pg_stat_clear_snapshot()").await?;
        let Sessions { afs, others } = watcher.row(&query).await?;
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
