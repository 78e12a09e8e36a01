//! The private server that a snapshot fills.
//!
//! Anyone may have written the file. Its SQL therefore never runs in a session that logged in as a superuser, from
//! which even a function's body could take that role back. The superuser acts only on names, before that SQL is
//! there, and then gives up its login.

use afs_core::{Error, OwnServer, Result, quote_ident, quote_literal};
use afs_snapshot::{Server, Snapshot};

use crate::fork::copy::destination::{database_options, private_options};
use crate::fork::link::Link;
use crate::fork::settings::stored;
use crate::{Postgres, PrivateServer, ServerOptions};

/// Owns the schema. The source's owners are its members.
pub(super) const OWNER: &str = "afs_owner";
/// May take on every other role, and make forks.
const LOGIN: &str = "afs_login";

/// Extensions that only a superuser may install, and that reach nothing outside the database. The server itself
/// knows the others that are safe.
const SELF_CONTAINED: &[&str] = &[
    "autoinc",
    "bloom",
    "earthdistance",
    "hypopg",
    "insert_username",
    "moddatetime",
    "pg_stat_statements",
    "postgis",
    "vector",
];
/// What a file may say of the server's size, and the most that it may ask for.
const CAPACITY: &[(&str, u32)] =
    &[("shared_buffers", 262_144), ("max_worker_processes", 64), ("max_locks_per_transaction", 4096)];
/// The built-in roles that give no power over the server.
const HARMLESS_ROLES: &[&str] = &["pg_read_all_data", "pg_write_all_data"];

pub(super) fn options(server: &Server, own: &OwnServer) -> Result<ServerOptions> {
    let size = |(name, most): &(&str, u32)| {
        Some(((*name).to_owned(), server.capacity.get(*name)?.min(most).to_string()))
    };
    // The log is copied with the rows, and none of it is needed.
    let settings =
        CAPACITY.iter().filter_map(size).chain([("max_wal_size".into(), "128MB".into())]).collect();
    private_options(server.major, settings, own)
}

/// Another name than the source's keeps what is measured here apart on the blackboard.
fn database_name(snapshot: &Snapshot) -> String {
    let name = &snapshot.database.name;
    format!("{}_snapshot", &name[..name.floor_char_boundary(50)])
}

/// The database, as its only login has it.
pub(super) fn database(server: &PrivateServer, snapshot: &Snapshot) -> Result<Postgres> {
    Postgres::isolated(&server.url_as(LOGIN, &database_name(snapshot)))
}

/// Makes the roles and the empty database. Returns warnings.
pub(super) async fn prepare(private: &PrivateServer, snapshot: &Snapshot) -> Result<Vec<String>> {
    let (server, name, mut warnings) = (&snapshot.server, database_name(snapshot), Vec::new());
    let lobby = Postgres::isolated(&private.url("postgres"))?;
    let link = Link::writing(&lobby).await?;
    link.run(&format!("CREATE ROLE {OWNER}; CREATE ROLE {LOGIN} LOGIN CREATEDB BYPASSRLS IN ROLE {OWNER}"))
        .await?;
    for role in &server.roles {
        let (bypass, owner) = (
            if role.bypasses_security { "BYPASSRLS" } else { "" },
            role.is_owner.then(|| format!("IN ROLE {OWNER}")),
        );
        let create = format!(
            "CREATE ROLE {} {bypass} {} ROLE {LOGIN}",
            quote_ident(&role.name),
            owner.unwrap_or_default()
        );
        link.run(&create)
            .await
            .map_err(|error| Error::input(format!("one of its roles cannot be made: {}", error.message())))?;
    }
    for role in &server.roles {
        let is_safe = |group: &&String| {
            HARMLESS_ROLES.contains(&&***group) || server.roles.iter().any(|it| it.name == **group)
        };
        for group in role.member_of.iter().filter(is_safe) {
            link.run(&format!("GRANT {} TO {}", quote_ident(group), quote_ident(&role.name))).await?;
        }
    }

    let create = async |locale: &afs_core::Settings| {
        let options = database_options(locale, private.programs().major());
        link.run(&format!("CREATE DATABASE {} OWNER {OWNER} {options}", quote_ident(&name))).await
    };
    if create(&server.locale).await.is_err() {
        create(&["LC_COLLATE", "LC_CTYPE"].map(|option| (option.to_owned(), "C.UTF-8".to_owned())).into())
            .await?;
        warnings.push(
            "This machine lacks the source's locale, so text sorts by C.UTF-8, which is quicker.".to_owned(),
        );
    }
    let inside = Link::writing(&lobby.with_database(&name)).await?;
    for (extension, schema) in server.extensions.iter().filter(|(name, _)| SELF_CONTAINED.contains(&&**name))
    {
        let (extension, schema) = (quote_ident(extension), quote_ident(schema));
        // The schema's own statement will fail too, and is reported.
        let _ = inside.run(&format!("CREATE SCHEMA {schema} AUTHORIZATION {OWNER}")).await;
        let _ = inside.run(&format!("CREATE EXTENSION {extension} SCHEMA {schema} CASCADE")).await;
    }
    // What a migration makes is the owners' too.
    for kind in ["TABLES", "SEQUENCES", "SCHEMAS"] {
        inside
            .run(&format!("ALTER DEFAULT PRIVILEGES FOR ROLE {LOGIN} GRANT ALL ON {kind} TO {OWNER}"))
            .await?;
    }

    let own =
        server.roles.iter().flat_map(|role| role.settings.iter().map(|setting| (Some(&role.name), setting)));
    for (role, (setting, value)) in
        Vec::from_iter(server.settings.iter().map(|setting| (None, setting)).chain(own))
    {
        let is_open = format!(
            "EXISTS (SELECT FROM pg_settings WHERE name = {} AND context = 'user')",
            quote_literal(setting)
        );
        if link.value(&is_open).await?
            && link.run(&stored(&name, &(role.cloned(), setting.clone()), value)).await.is_err()
        {
            warnings.push(format!("The fork could not take the source's {setting}."));
        }
    }
    link.run("ALTER ROLE CURRENT_USER NOLOGIN").await?;
    Ok(warnings)
}
