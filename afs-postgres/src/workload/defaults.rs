//! A setting as the default of a workload's sessions.

use std::collections::BTreeSet;
use std::time::Duration;

use afs_core::{QueryExecutor, Result, quote_ident, quote_literal};

const LIMIT: Duration = Duration::from_secs(10);

/// The statements that make it so for these roles in the session's database, or else for that whole database; and
/// those that put back what was set there.
pub async fn default_setting(
    session: &dyn QueryExecutor,
    roles: Option<BTreeSet<String>>,
    name: &str,
    value: &str,
) -> Result<(Vec<String>, Vec<String>)> {
    let sql = format!(
        "SELECT role.rolname, role.rolcanlogin, (
            SELECT pg_catalog.substr(item, pg_catalog.strpos(item, '=') + 1)
            FROM pg_catalog.pg_db_role_setting own JOIN pg_catalog.pg_database db ON db.oid = own.setdatabase,
                pg_catalog.unnest(own.setconfig) item
            WHERE own.setrole = role.oid AND db.datname = pg_catalog.current_database()
                AND pg_catalog.split_part(item, '=', 1) = {})
        FROM (SELECT oid, rolname, rolcanlogin FROM pg_catalog.pg_roles UNION ALL SELECT 0, NULL, false) role",
        quote_literal(name)
    );
    let (rows, database) = (session.query(&sql, LIMIT).await?, quote_ident(&session.database().name));
    let row = |role: Option<&String>| rows.iter().find(|row| row[0].as_ref() == role);
    // A role's defaults apply when it logs in, and not when it is taken on.
    let logs_in = |role: &String| {
        row(Some(role)).is_some_and(|row| row[1].as_deref().is_some_and(|it| it.starts_with('t')))
    };
    let holders = match &roles {
        Some(roles) if roles.iter().all(logs_in) => roles.iter().map(Some).collect(),
        _ => vec![None],
    };
    let scripts = |role: Option<&String>| {
        let alter = match role {
            Some(role) => format!("ALTER ROLE {} IN DATABASE {database}", quote_ident(role)),
            None => format!("ALTER DATABASE {database}"),
        };
        let set = |value: &str| format!("{alter} SET {name} = {}", quote_literal(value));
        let earlier = row(role).and_then(|row| row[2].as_deref());
        (set(value), earlier.map_or(format!("{alter} RESET {name}"), set))
    };
    Ok(holders.into_iter().map(scripts).unzip())
}
