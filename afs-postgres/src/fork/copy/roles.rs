//! The roles that a copy's owners, grants and policies name. A dump holds none of them.
//!
//! None can log in, and no password is read. A role that the fork's server already has is left as it is.

use afs_core::{Application, Result, quote_ident, quote_literal};
use serde::Deserialize;

use crate::fork::link::{Link, text_array};
use crate::fork::survey::Survey;

/// The comment on a role that AFS made. The role's number follows, so that a restored copy of it is not AFS's.
const MARK: &str = "Made by AFS for its forks, and dropped with the last of them: ";

#[derive(Deserialize)]
struct Role {
    name: String,
    superuser: bool,
    bypasses_security: bool,
    inherits: bool,
    /// Each with whether its privileges are inherited, on versions that record that by grant.
    member_of: Vec<(String, Option<bool>)>,
}

/// Makes the roles that are missing on the fork's server: those in use, or `all`, since a migration may name any.
pub(super) async fn carry(
    source: &Link,
    fork: &Link,
    there: &Survey,
    application: &Application,
    all: bool,
) -> Result<()> {
    let query = format!(
        "WITH RECURSIVE wanted (oid) AS (
             SELECT r.oid FROM pg_roles r, pg_database d
             WHERE d.datname = current_database()
               AND ({all} OR r.oid IN (10, d.datdba) OR r.rolname = current_user OR r.rolname = ANY ({})
                    OR r.oid IN (SELECT refobjid FROM pg_shdepend WHERE dbid = d.oid))
             UNION SELECT roleid FROM pg_auth_members JOIN wanted ON member = wanted.oid)
         SELECT rolname AS name, rolsuper AS superuser, rolbypassrls AS bypasses_security, rolinherit AS inherits,
                ARRAY(SELECT json_build_array(pg_get_userbyid(roleid), to_json(m) -> 'inherit_option')
                      FROM pg_auth_members m WHERE member = r.oid) AS member_of
         FROM pg_roles r JOIN wanted USING (oid) WHERE rolname !~ '^pg_' ORDER BY rolname",
        text_array(&application.role)
    );
    let mut made = Vec::new();
    for role in source.rows::<Role>(&query).await? {
        if create(fork, &role, there.superuser).await? {
            made.push(role);
        }
    }
    let ours: Vec<String> = fork.column(&made_by_afs("rolname")).await?;
    for role in &made {
        // Nobody gains the privileges of a role that was there before, nor any over the server's files.
        let harmless = ["pg_read_all_data", "pg_write_all_data"];
        let granted =
            |group: &String| ours.contains(group) || (there.superuser && harmless.contains(&group.as_str()));
        for (group, inherit) in role.member_of.iter().filter(|(group, _)| granted(group)) {
            let option =
                inherit.filter(|_| there.major >= 16).map(|inherit| format!("WITH INHERIT {inherit}"));
            let (group, member) = (quote_ident(group), quote_ident(&role.name));
            fork.run(&format!("GRANT {group} TO {member} {}", option.unwrap_or_default())).await?;
        }
    }
    Ok(())
}

/// Says whether it made the role.
async fn create(fork: &Link, role: &Role, as_superuser: bool) -> Result<bool> {
    let flags = [
        (role.superuser && as_superuser, "SUPERUSER"),
        (role.bypasses_security && as_superuser, "BYPASSRLS"),
        (!role.inherits, "NOINHERIT"),
        // Only a member may act as the role.
        (!as_superuser, "ROLE CURRENT_USER"),
    ];
    let flags: Vec<_> = flags.into_iter().filter_map(|(set, flag)| set.then_some(flag)).collect();
    let (name, literal) = (quote_ident(&role.name), quote_literal(&role.name));
    if fork.value(&format!("EXISTS (SELECT FROM pg_roles WHERE rolname = {literal})")).await? {
        return Ok(false);
    }
    let mark = format!(
        "BEGIN EXECUTE format('COMMENT ON ROLE %I IS %L', {literal}, \
         '{MARK}' || (SELECT oid FROM pg_roles WHERE rolname = {literal})); END"
    );
    match fork
        .run(&format!("CREATE ROLE {name} NOLOGIN {}; DO {}", flags.join(" "), quote_literal(&mark)))
        .await
    {
        Ok(()) => Ok(true),
        // Another run made it first.
        Err(error) if matches!(error.sqlstate(), Some("42710" | "23505")) => Ok(false),
        Err(error) => Err(error
            .context(format!("the copy needs the role {name} on the fork's server"))
            .with_hint("create it there, or give --fork-server a role with CREATEROLE")),
    }
}

/// Drops the roles that AFS made, once no fork is left on the server. One that has been put to other use stays.
pub(in crate::fork) async fn drop_unused(server: &Link) -> Result<()> {
    let query = made_by_afs("format('DROP ROLE %I', rolname)")
        + " AND NOT rolcanlogin AND NOT EXISTS (SELECT FROM pg_database WHERE datname ~ '^afs_fork_[0-9a-f]{15}$')";
    for statement in server.column::<String>(&query).await? {
        if let Err(error) = server.run(&statement).await {
            tracing::debug!(%error, "a role that AFS made stays");
        }
    }
    Ok(())
}

fn made_by_afs(column: &str) -> String {
    format!("SELECT {column} FROM pg_roles WHERE shobj_description(oid, 'pg_authid') = '{MARK}' || oid")
}
