//! What is on the other end of a connection.

use afs_core::{DatabaseInfo, Error, ErrorKind, Result};
use serde::Deserialize;

use super::{CATALOG_LIMIT, Link};

const OLDEST_VERSION: u32 = 140_000;

const FACTS: &str = "SELECT pg_catalog.json_build_object(
    'info', pg_catalog.json_build_object(
        'version', pg_catalog.split_part(pg_catalog.current_setting('server_version'), ' ', 1),
        'name', pg_catalog.current_database(),
        'standby', pg_catalog.pg_is_in_recovery(),
        'identity', {cluster} || '/' || d.oid),
    'version', pg_catalog.current_setting('server_version_num')::int,
    'read_only', pg_catalog.current_setting('transaction_read_only')::bool,
    'sql_ascii', pg_catalog.getdatabaseencoding() = 'SQL_ASCII',
    'is_tracked', coalesce(pg_catalog.current_setting('pg_stat_statements.track', true) <> 'none', false),
    'superuser', pg_catalog.current_setting('is_superuser')::bool,
    'linux', pg_catalog.version() ILIKE '%linux%')
FROM pg_catalog.pg_database d WHERE d.datname = pg_catalog.current_database()";

const MAY_STOP_TRACKING: &str =
    "SELECT pg_catalog.to_json(pg_catalog.has_parameter_privilege('pg_stat_statements.track', 'SET'))";

#[derive(Deserialize)]
pub(crate) struct Server {
    /// Its identity is the cluster's and the database's numbers, which a standby or a physical clone shares.
    pub info: DatabaseInfo,
    pub version: u32,
    pub read_only: bool,
    /// Whether the server can notice, in the middle of a statement, that its client has gone.
    pub linux: bool,
    /// Whether `pg_stat_statements` counts what this login sends, and cannot be told not to.
    pub is_tracked: bool,
    superuser: bool,
    sql_ascii: bool,
}

impl Server {
    pub async fn ask(link: &Link) -> Result<Self> {
        let turn = link.turn().await?;
        let ask = async {
            let cluster = "(SELECT system_identifier::text FROM pg_catalog.pg_control_system())";
            match turn.json::<Self>(&FACTS.replace("{cluster}", cluster)).await {
                // Some managed services keep the control file to themselves.
                Err(error) if error.sqlstate() == Some("42501") => {
                    turn.json(&FACTS.replace("{cluster}", "d.datname::text")).await
                }
                answer => answer,
            }
        };
        let mut server = turn.run(CATALOG_LIMIT, ask).await?;
        if server.version < OLDEST_VERSION {
            let message = format!("the server runs PostgreSQL {}", server.info.version);
            return Err(
                Error::new(ErrorKind::Unsupported, message).with_hint("AFS needs version 14 or later")
            );
        }
        link.set_sql_ascii(server.sql_ascii);
        // From 15, the right to set it can be granted.
        let may_stop = server.is_tracked
            && (server.superuser
                || server.version >= 150_000
                    && turn.run(CATALOG_LIMIT, turn.json(MAY_STOP_TRACKING)).await?);
        link.set_may_stop_tracking(may_stop);
        server.is_tracked &= !may_stop;
        Ok(server)
    }
}
