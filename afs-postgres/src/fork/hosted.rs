//! A fork that is a database on somebody's server: how it is marked as AFS's, held, and dropped.
//!
//! `CREATE DATABASE` takes no comment, and a run can be killed before it writes one. So the statement itself
//! carries a mark: a connection limit, far above any real one, that is computed from the random name. A copy of
//! a fork does not inherit it, and a renamed fork no longer matches it.
//!
//! A fork is in use while a session holds the advisory lock that its name spells.

use std::time::{Duration, Instant};

use afs_core::{Error, ErrorKind, ForkInfo, ForkState, Result, quote_literal};
use serde::{Deserialize, Serialize};

use super::copy::roles;
use super::link::{Link, finish_blocking, refuse_pooler};
use crate::Postgres;
use crate::session::give_way::Mark;

const PREFIX: &str = "afs_fork_";
const DROP_LIMIT: Duration = Duration::from_secs(120);

const CANDIDATES: &str = "
    SELECT datname AS name, oid::int8, datconnlimit AS connection_limit,
           shobj_description(oid, 'pg_database') AS comment,
           CASE WHEN has_database_privilege(oid, 'CONNECT') THEN pg_database_size(oid) END AS bytes
    FROM pg_database WHERE datname ~ '^afs_fork_[0-9a-f]{15}$' AND pg_has_role(datdba, 'USAGE') ORDER BY oid";

const HELD_LOCKS: &str =
    "SELECT (classid::int8 << 32) | objid::int8 FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1";

/// The random number behind a fork's name, lock and mark.
#[derive(Clone, Copy, Debug)]
struct Token(i64);

impl Token {
    fn new() -> Self {
        Self((uuid::Uuid::new_v4().as_u64_pair().1 & ((1 << 60) - 1)).cast_signed())
    }

    fn of(name: &str) -> Option<Self> {
        i64::from_str_radix(name.strip_prefix(PREFIX)?, 16).ok().map(Self)
    }

    fn name(self) -> String {
        format!("{PREFIX}{:015x}", self.0)
    }

    fn connection_limit(self) -> i64 {
        1_000_000_000 + self.0 % 999_999_937
    }

    async fn hold(self, database: &Postgres) -> Result<Link> {
        let link = Link::holding(database).await?;
        link.run(&format!("SELECT pg_advisory_xact_lock_shared({})", self.0)).await?;
        Ok(link)
    }
}

/// A fork's comment. It outlasts an interrupted `DROP DATABASE`, which resets the connection limit.
#[derive(Deserialize, Serialize)]
struct Comment {
    afs_fork: ForkInfo,
    oid: u32,
}

#[derive(Deserialize)]
struct Candidate {
    name: String,
    oid: u32,
    connection_limit: i64,
    comment: Option<String>,
    bytes: Option<u64>,
}

/// A fork's database, from before it exists until it is dropped.
pub(super) struct Hosted {
    /// Another database of the same server, from which this one is made and dropped.
    server: Postgres,
    token: Token,
    lease: Link,
    may_exist: bool,
}

impl Hosted {
    pub(super) async fn reserve(server: &Postgres) -> Result<Self> {
        refuse_pooler(server).await?;
        let token = Token::new();
        Ok(Self { lease: token.hold(server).await?, server: server.clone(), token, may_exist: false })
    }

    pub(super) fn name(&self) -> String {
        self.token.name()
    }

    pub(super) fn database(&self) -> Postgres {
        self.server.with_database(&self.name()).writable()
    }

    /// Makes the database, closed to every other role from its first moment.
    pub(super) async fn create(&mut self, options: &str, info: &ForkInfo) -> Result<()> {
        let (name, limit) = (self.name(), self.token.connection_limit());
        let link = Link::writing(&self.server).await?;
        // The lock lets a clean-up find this session. The server stops copying if this process dies, and shares
        // blocks where its file system can.
        link.run(&format!(
            "SELECT pg_advisory_lock_shared({}); SELECT set_config(name, value, false) FROM pg_settings \
             JOIN (VALUES ('client_connection_check_interval', '100'), ('file_copy_method', 'clone')) AS v (name, value) \
             USING (name) WHERE version() LIKE '%linux%' AND coalesce(value = ANY (enumvals), true)",
            self.token.0
        ))
        .await?;
        self.may_exist = true;
        link.run(&format!(
            "CREATE DATABASE {name} {options} ALLOW_CONNECTIONS false CONNECTION LIMIT {limit}"
        ))
        .await?;
        let oid = link.value(&format!("SELECT oid::int8 FROM pg_database WHERE datname = '{name}'")).await?;
        let comment = serde_json::json!(Comment { afs_fork: info.clone(), oid }).to_string();
        link.run(&format!(
            "COMMENT ON DATABASE {name} IS {}; REVOKE CONNECT ON DATABASE {name} FROM PUBLIC; \
             ALTER DATABASE {name} ALLOW_CONNECTIONS true",
            quote_literal(&comment)
        ))
        .await?;
        if !link.turn().untracked().is_empty() {
            // The fork shares its server's statistics, where its entries would crowd out the application's.
            link.run(&format!("ALTER DATABASE {name} SET pg_stat_statements.track = 'none'")).await?;
        }
        // Held from anywhere else, the lease would keep that database from being a template.
        self.lease = self.token.hold(&self.database()).await?;
        Ok(())
    }

    /// Makes another from this one, which `options` name as the template. Gives `info` the new one's name.
    pub(super) async fn copy(&mut self, options: &str, info: &mut ForkInfo) -> Result<Self> {
        let mut copy = Self::reserve(&self.server).await?;
        info.id = copy.name();
        self.lease = self.token.hold(&self.server).await?;
        copy.create(options, info).await?;
        self.lease = self.token.hold(&self.database()).await?;
        Ok(copy)
    }

    pub(super) async fn delete(&mut self) -> Result<()> {
        let outcome = if self.may_exist { drop_database(&self.server, self.token).await } else { Ok(()) };
        self.may_exist = false;
        outcome
    }
}

impl Drop for Hosted {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.may_exist.then(|| finish_blocking(self.delete())) {
            tracing::warn!(%error, "a fork was left behind");
        }
    }
}

async fn drop_database(server: &Postgres, token: Token) -> Result<()> {
    let name = token.name();
    let work = async {
        let link = Link::writing(server).await?;
        // A `CREATE DATABASE` that is still running would otherwise finish after the drop.
        link.end_sessions(Mark(token.0)).await?;
        // FORCE is refused while a session that this role may not end is there, such as autovacuum's.
        if link.run(&format!("DROP DATABASE IF EXISTS {name} WITH (FORCE)")).await.is_err() {
            link.run(&format!("DROP DATABASE IF EXISTS {name}")).await?;
        }
        roles::drop_unused(&link).await
    };
    let late = || Err(Error::new(ErrorKind::Timeout, "the server did not answer"));
    tokio::time::timeout(DROP_LIMIT, work).await.unwrap_or_else(|_| late()).map_err(|cause| {
        let error = cause.context(format!("could not drop the fork {name}"));
        error.with_kind(ErrorKind::Fork).with_hint("run `afs forks clean` once the server is well")
    })
}

/// The forks on this server that the login role owns.
pub(super) async fn list(server: &Postgres) -> Result<Vec<ForkInfo>> {
    let link = Link::holding(server).await?;
    // The lock is taken before the database exists, so read in this order a new fork never looks abandoned.
    let candidates: Vec<Candidate> = link.rows(CANDIDATES).await?;
    // A run that has just been killed holds its lock until the server notices.
    let began = Instant::now();
    let mut held: Vec<i64> = link.column(HELD_LOCKS).await?;
    while candidates.iter().any(|fork| Token::of(&fork.name).is_some_and(|token| held.contains(&token.0)))
        && began.elapsed() < Duration::from_millis(200)
    {
        tokio::time::sleep(Duration::from_millis(50)).await;
        held = link.column(HELD_LOCKS).await?;
    }
    Ok(candidates.into_iter().filter_map(|candidate| candidate.proven(&held)).collect())
}

/// Drops the abandoned ones.
pub(super) async fn clean(server: &Postgres) -> Result<Vec<ForkInfo>> {
    let mut forks = list(server).await?;
    forks.retain(|fork| fork.state == ForkState::Abandoned);
    let link = Link::holding(server).await?;
    // A standby only mirrors its primary's forks, and cannot see who holds them.
    if link.value("pg_is_in_recovery()").await? {
        return Ok(Vec::new());
    }
    for token in forks.iter().filter_map(|fork| Token::of(&fork.id)) {
        refuse_pooler(server).await?;
        drop_database(server, token).await?;
    }
    Ok(forks)
}

impl Candidate {
    fn proven(self, held: &[i64]) -> Option<ForkInfo> {
        let token = Token::of(&self.name)?;
        let mut info = match self.comment {
            Some(comment) => {
                let Comment { afs_fork, oid } = serde_json::from_str(&comment).ok()?;
                (oid == self.oid && afs_fork.id == self.name).then_some(afs_fork)?
            }
            None if self.connection_limit == token.connection_limit() => {
                super::describe(self.name, "unfinished", "")
            }
            None => return None,
        };
        info.bytes = self.bytes;
        info.state = if held.contains(&token.0) { ForkState::InUse } else { ForkState::Abandoned };
        Some(info)
    }
}
