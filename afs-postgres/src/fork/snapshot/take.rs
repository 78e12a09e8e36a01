//! What a snapshot takes from the source's catalog: the server, the schema and the tables' sizes.

use afs_core::{Error, Result, Settings, quote_ident};
use afs_snapshot::{Role, Snapshot, Storage};

use crate::Postgres;
use crate::fork::copy::destination::START_SETTINGS;
use crate::fork::copy::schema::{Schema, programs_for};
use crate::fork::link::{Link, text_array};
use crate::fork::survey::Survey;
use crate::fork::{OWN_STORAGE, named_relations};
use crate::session::give_way::{LOCK_NOT_AVAILABLE, Retries};

const EXTENSIONS: &str = "SELECT json_build_array(extname, nspname) FROM pg_extension e JOIN pg_namespace n ON n.oid = extnamespace ORDER BY e.oid";

/// The statements of a dump that only steer its restore, or that lead to other servers, whose addresses they hold.
const LEFT_OUT: &[&str] = &[
    "SET ",
    "RESET ",
    "SELECT ",
    "CREATE SERVER ",
    "CREATE FOREIGN ",
    "ALTER FOREIGN ",
    "CREATE EVENT TRIGGER ",
    "ALTER EVENT TRIGGER ",
];

/// Fills in the snapshot's server and schema, with the roles that are `named` too, and returns its tables' storage.
pub async fn read_definitions(
    source: &Postgres,
    named: &[String],
    snapshot: &mut Snapshot,
) -> Result<Vec<Storage>> {
    let mut retries = Retries::new();
    loop {
        match read(source, named, snapshot).await {
            Err(error) if error.sqlstate() == Some(LOCK_NOT_AVAILABLE) => retries.pause().await?,
            outcome => return outcome,
        }
    }
}

async fn read(source: &Postgres, named: &[String], snapshot: &mut Snapshot) -> Result<Vec<Storage>> {
    let link = Link::reading(source).await?;
    let (survey, server) = (Survey::through(&link).await?, &mut snapshot.server);
    server.extensions = link.column(EXTENSIONS).await?;
    if let Some((name, _)) = server.extensions.iter().find(|(name, _)| OWN_STORAGE.contains(&name.as_str())) {
        return Err(Error::refused(format!("no snapshot can describe the tables of {name}"))
            .with_hint("measure on a clone, with --fork tiger, --fork command or --fork-db"));
    }
    (server.major, server.locale) = (survey.major, survey.locale_options());
    let capacity: Settings = link.value(START_SETTINGS).await?;
    server.capacity =
        capacity.into_iter().filter_map(|(name, size)| Some((name, size.parse().ok()?))).collect();
    server.settings = survey.settings.of_server(source.client_settings());
    server.roles = link.rows::<Role>(&roles(&text_array(named))).await?;
    server.roles.iter_mut().for_each(|role| role.settings = survey.settings.of_role(&role.name));

    let relations = named_relations(None);
    let views = format!(
        "SELECT nspname AS schema, relname AS name FROM ({relations}) c JOIN pg_namespace n ON n.oid = relnamespace \
         WHERE relkind = 'm' AND relispopulated ORDER BY c.oid"
    );
    snapshot.schema.materialized_views = link.rows(&views).await?;
    // Its locks go with the savepoint.
    link.run("SAVEPOINT sizes").await?;
    let storage =
        link.rows(&format!("WITH user_relation AS ({relations})\n{}", include_str!("storage.sql"))).await?;
    link.run("ROLLBACK TO sizes").await?;
    let mut dump = Schema::dump(programs_for(survey.major)?, &link, &[]).await?;
    link.run("ROLLBACK").await?;
    for (section, statements) in
        [("pre-data", &mut snapshot.schema.before_rows), ("post-data", &mut snapshot.schema.after_rows)]
    {
        let steps = afs_sql::migration::read_steps("the schema", &dump.script(section).await?)?;
        statements.extend(
            steps
                .into_iter()
                .map(|step| afs_sql::migration::without_passwords(&step.sql))
                .filter(|sql| !LEFT_OUT.iter().any(|it| sql.starts_with(it))),
        );
    }
    let Snapshot { schema, server, .. } = snapshot;
    let is_kept = |sql: &String| {
        server
            .roles
            .iter()
            .any(|role| !role.is_owner && sql.ends_with(&format!(" OWNER TO {}", quote_ident(&role.name))))
    };
    for statements in [&mut schema.before_rows, &mut schema.after_rows] {
        schema.owners.extend(
            statements
                .extract_if(.., |sql| sql.starts_with("ALTER ") && sql.contains(" OWNER TO "))
                .filter(is_kept),
        );
    }
    Ok(storage)
}

fn roles(named: &str) -> String {
    format!(
        "WITH RECURSIVE here AS (SELECT oid, datdba FROM pg_database WHERE datname = current_database()),
         wanted (oid) AS (
             SELECT r.oid FROM pg_roles r, here
             WHERE r.oid IN (10, datdba) OR rolname = ANY ({named})
                OR r.oid IN (SELECT refobjid FROM pg_shdepend WHERE dbid = here.oid)
             UNION SELECT CASE wanted.oid WHEN member THEN roleid ELSE member END FROM pg_auth_members
                   JOIN wanted ON wanted.oid = member OR wanted.oid = roleid AND roleid >= 16384)
         SELECT rolname AS name, rolsuper OR r.oid IN (SELECT relowner FROM pg_class WHERE oid >= 16384 AND relkind IN ('r', 'p')) AS is_owner,
                rolsuper OR rolbypassrls AS bypasses_security, '{{}}'::json AS settings,
                ARRAY(SELECT pg_get_userbyid(roleid) FROM pg_auth_members WHERE member = r.oid ORDER BY 1) AS member_of
         FROM pg_roles r JOIN wanted USING (oid) WHERE rolname !~ '^pg_' ORDER BY rolname"
    )
}
