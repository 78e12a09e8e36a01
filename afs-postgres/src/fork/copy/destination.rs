//! The empty database that a copy goes into, on a private server or on one that the user named.

use afs_core::{Error, ErrorKind, ForkInfo, OwnServer, Result, Settings, quote_ident, quote_literal};

use super::selection::Selection;
use crate::fork::hosted::Hosted;
use crate::fork::link::Link;
use crate::fork::private::Label;
use crate::fork::survey::Survey;
use crate::fork::{Backing, disk, seal, version_warning};
use crate::server::home::base_folder;
use crate::{Postgres, PrivateServer, Programs, ServerOptions};

/// Not `postgres`: on a managed source that is an ordinary role, and it has to be one on the copy too.
const PRIVATE_SUPERUSER: &str = "afs_fork_owner";
const PRIVATE_DATABASE: &str = "afs_fork";

/// A new cluster's own size.
const CLUSTER_BYTES: u64 = 48 << 20;

/// The source's settings that cannot change once a server runs. Its cache is matched up to 2 GB.
pub(in crate::fork) const START_SETTINGS: &str = "
    SELECT json_object_agg(name, CASE name WHEN 'shared_buffers' THEN least(setting::int8, 262144)
                                           WHEN 'max_locks_per_transaction' THEN greatest(setting::int8, 256)
                                           ELSE setting::int8 END::text)
    FROM pg_settings WHERE name IN ('shared_buffers', 'max_worker_processes', 'max_locks_per_transaction')";

/// A server that has been found able to take the copy.
pub(super) enum Destination {
    Private(ServerOptions),
    Named(Postgres),
}

impl Destination {
    /// Checks version, privileges and disk space. Nothing is made yet.
    pub(super) async fn check(
        server: Option<&Postgres>,
        source: &Link,
        survey: &Survey,
        bytes: u64,
        own: &OwnServer,
    ) -> Result<Self> {
        let Some(server) = server else {
            let options = private_options(survey.major, source.value(START_SETTINGS).await?, own)?;
            disk::check_room(&base_folder(), bytes + CLUSTER_BYTES)?;
            return Ok(Self::Private(options));
        };
        let there = Survey::of(server).await.map_err(|error| error.context("the fork's server"))?;
        let unfit = |why: String, next: &str| Err(Error::new(ErrorKind::Fork, why).with_hint(next));
        if there.major < survey.major {
            let why = format!(
                "the fork's server runs PostgreSQL {}, which is older than the source's {}",
                there.major, survey.major
            );
            return unfit(why, "give --fork-server a server of the source's version");
        }
        if there.standby {
            return unfit("the fork's server is a read-only standby".into(), "give --fork-server a primary");
        }
        if !there.creates_databases {
            let role = quote_ident(&there.login);
            return unfit(
                format!("the role {role} may not create databases on the fork's server"),
                &format!("ALTER ROLE {role} CREATEDB"),
            );
        }
        if server.is_local().await? {
            disk::check_server(&there, bytes)?;
        }
        Ok(Self::Named(server.clone()))
    }

    /// Checks extensions and locale, and makes the database. Completes `info`.
    pub(super) async fn open(
        self,
        survey: &Survey,
        selection: &Selection,
        info: &mut ForkInfo,
    ) -> Result<(Backing, Postgres)> {
        match self {
            Self::Private(options) => {
                let label = Label { source: survey.key.clone(), fork: info.clone() };
                let server =
                    PrivateServer::start(options.label(serde_json::json!(label).to_string())).await?;
                info.id = server.folder().display().to_string();
                let lobby = Postgres::isolated(&server.url("postgres"))?;
                let link = Link::writing(&lobby).await?;
                let options = prepare(&link, survey, selection, info).await?;
                link.run(&format!("CREATE DATABASE {PRIVATE_DATABASE} {options}"))
                    .await
                    .map_err(blame_locale)?;
                Ok((Backing::Private(server.into()), lobby.with_database(PRIVATE_DATABASE).writable()))
            }
            Self::Named(server) => {
                let mut hosted = Hosted::reserve(&server).await?;
                info.id = hosted.name();
                let options = prepare(&Link::reading(&server).await?, survey, selection, info).await?;
                hosted.create(&options, info).await.map_err(blame_locale)?;
                let database = hosted.database();
                seal::shield_server(&Link::writing(&database).await?).await?;
                Ok((Backing::Hosted(Box::new(hosted)), database))
            }
        }
    }
}

/// Returns the options of a `CREATE DATABASE` whose text sorts as the source's does.
async fn prepare(
    server: &Link,
    survey: &Survey,
    selection: &Selection,
    info: &mut ForkInfo,
) -> Result<String> {
    let major = Survey::through(server).await?.major;
    info.warnings.extend(version_warning(survey.major, major));
    info.warnings.extend(selection.check_extensions(server).await?);
    Ok(database_options(&survey.locale_options(), major))
}

/// A server of the source's `major` version or else the next newer one, which starts with the source's `settings`.
pub(in crate::fork) fn private_options(
    major: u32,
    settings: Settings,
    own: &OwnServer,
) -> Result<ServerOptions> {
    let newer = || (1..8).find_map(|later| Programs::server(Some(major.saturating_add(later))).ok());
    let programs = match &own.version {
        Some(version) => Programs::named(version, major)?,
        None => Programs::server(Some(major)).or_else(|error| newer().ok_or(error))?,
    };
    let options = ServerOptions::default().programs(programs).superuser(PRIVATE_SUPERUSER);
    let options = options.setting("wal_level", "minimal").setting("max_wal_senders", "0");
    Ok(settings
        .iter()
        .chain(&own.settings)
        .fold(options, |options, (name, value)| options.setting(name, value)))
}

/// Those of a [locale's options](Survey::locale_options) that a server of this version takes.
pub(in crate::fork) fn database_options(locale: &Settings, major: u32) -> String {
    let names = ["ENCODING", "LC_COLLATE", "LC_CTYPE", "ICU_LOCALE", "BUILTIN_LOCALE", "ICU_RULES"];
    let names = names.into_iter().chain((major >= 15).then_some("LOCALE_PROVIDER"));
    let options = names.filter_map(|name| Some(format!(" {name} {}", quote_literal(locale.get(name)?))));
    format!("TEMPLATE template0{}", options.collect::<String>())
}

fn blame_locale(error: Error) -> Error {
    match error.sqlstate() {
        Some("42809" | "22023" | "0A000") => error
            .context("the fork's server lacks the source's locale, so text would sort differently")
            .with_kind(ErrorKind::Fork)
            .with_hint("install the locale (Debian: apt install locales-all), or use --fork-server"),
        _ => error,
    }
}
