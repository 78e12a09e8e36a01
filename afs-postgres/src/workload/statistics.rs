//! `pg_stat_statements`, live or exported.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use afs_core::{Application, Error, Footprint, QueryExecutor, Result, quote_ident};
use afs_sql::Captured;

use super::group::{self, Collector, Sighting};

const LIMIT: Duration = Duration::from_secs(60);
pub(super) const HIDDEN_TEXT: &str = "<insufficient privilege>";
const INSTALL: &str = "add pg_stat_statements to shared_preload_libraries, restart, and run CREATE EXTENSION \
    pg_stat_statements; or give a server log or SQL files";

/// One row of `pg_stat_statements`.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct StatisticsRow {
    /// Its text; absent where that is hidden from this role.
    pub sql: Option<String>,
    /// The role that ran it.
    pub role: Option<String>,
    /// The database that it ran in, where an export names it.
    pub database: Option<String>,
    /// How often it ran.
    pub calls: f64,
    /// Its time over all calls, planning included.
    pub total_ms: Option<f64>,
    /// The rows that it returned or changed over all calls.
    pub rows: Option<f64>,
    /// The shared pages that it looked at over all calls.
    pub pages: Option<f64>,
    /// The part of its time that is planning.
    pub planning_ms: Option<f64>,
    /// Whether it ran inside a function or a trigger.
    pub is_nested: bool,
}

/// What `pg_stat_statements` holds of one database.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Statistics {
    /// Its rows, the costliest first.
    pub rows: Vec<StatisticsRow>,
    /// How often it was full and dropped its rarest entries.
    pub evictions: u64,
    /// The hours since it was reset.
    pub hours: Option<f64>,
}

/// Reads `pg_stat_statements` for the session's database.
pub async fn read_statistics(session: &dyn QueryExecutor) -> Result<Statistics> {
    let installed = "SELECT n.nspname, pg_catalog.to_regclass(pg_catalog.format('%I.pg_stat_statements_info', \
        n.nspname)) FROM pg_catalog.pg_extension e JOIN pg_catalog.pg_namespace n ON n.oid = e.extnamespace \
        WHERE e.extname = 'pg_stat_statements'";
    let found = session.query(installed, LIMIT).await?.pop().unwrap_or_default();
    let [Some(schema), info] = &found[..] else {
        return Err(Error::input("pg_stat_statements is not installed in this database").with_hint(INSTALL));
    };
    // As JSON, because the columns differ between the extension's versions.
    let sql = format!(
        "SELECT j->>'query', r.rolname, j->>'calls', coalesce(j->>'total_exec_time', j->>'total_time')::float8 \
           + coalesce(j->>'total_plan_time', '0')::float8 AS ms, j->>'rows', s.shared_blks_hit + s.shared_blks_read, \
           j->>'total_plan_time', j->>'toplevel' \
         FROM {}.pg_stat_statements s CROSS JOIN pg_catalog.to_jsonb(s) j \
           LEFT JOIN pg_catalog.pg_roles r ON r.oid = s.userid \
         WHERE s.dbid = (SELECT oid FROM pg_catalog.pg_database WHERE datname = pg_catalog.current_database()) \
         ORDER BY ms DESC",
        quote_ident(schema)
    );
    let rows = session.query(&sql, LIMIT).await.map_err(|error| match error.sqlstate() {
        Some("55000") => Error::input(error.message()).with_hint(INSTALL),
        _ => error,
    })?;
    let number = |value: &Option<String>| value.as_ref()?.parse::<f64>().ok();
    let row = |row: Vec<Option<String>>| StatisticsRow {
        sql: row[0].clone().filter(|sql| sql != HIDDEN_TEXT),
        role: row[1].clone(),
        database: None,
        calls: number(&row[2]).unwrap_or(0.0),
        total_ms: number(&row[3]),
        rows: number(&row[4]),
        pages: number(&row[5]),
        planning_ms: number(&row[6]),
        is_nested: row[7].as_deref() == Some("false"),
    };
    let mut statistics = Statistics { rows: rows.into_iter().map(row).collect(), ..Statistics::default() };
    if let Some(info) = info {
        let sql = format!("SELECT dealloc, extract(epoch FROM now() - stats_reset) / 3600 FROM {info}");
        if let Some(row) = session.query(&sql, LIMIT).await?.pop() {
            (statistics.evictions, statistics.hours) =
                (number(&row[0]).unwrap_or(0.0) as u64, number(&row[1]));
        }
    }
    Ok(statistics)
}

/// What the database's other sessions are running, or ran last. Drivers that write values into the text show them here.
pub async fn read_running(session: &dyn QueryExecutor) -> Result<BTreeSet<String>> {
    /// A busy server is looked at this often, with this pause.
    const LOOKS: (usize, Duration) = (20, Duration::from_millis(15));
    const RUNNING: &str = "SELECT query FROM pg_catalog.pg_stat_activity WHERE datname = pg_catalog.current_database() \
        AND backend_type = 'client backend' AND pid <> pg_catalog.pg_backend_pid() AND application_name <> 'afs'";
    let mut texts = BTreeSet::new();
    for _ in 0..LOOKS.0 {
        let known = texts.len();
        texts.extend(session.query(RUNNING, LIMIT).await?.into_iter().flatten().flatten());
        if texts.len() == known {
            break;
        }
        tokio::time::sleep(LOOKS.1).await;
    }
    Ok(texts)
}

impl Collector {
    /// Adds what [`read_statistics`] gave.
    pub fn add_statistics(&mut self, statistics: Statistics) {
        if statistics.evictions > 0 {
            self.capture.warnings.push(format!(
                "pg_stat_statements was full {} times and evicted entries, so statements that run seldom are \
                 missing. Raise pg_stat_statements.max, or turn pg_stat_statements.track_utility off.",
                statistics.evictions
            ));
        }
        let hidden = statistics.rows.iter().filter(|row| row.sql.is_none() && !row.is_nested).count();
        if hidden > 0 {
            self.capture.warnings.push(format!(
                "{hidden} entries of other roles have hidden text. Grant pg_read_all_stats to see them."
            ));
        }
        let (mut cursors, mut fetches) = (HashMap::new(), Vec::new());
        // A statement that was planned and never finished has an entry with no calls.
        for row in statistics.rows.into_iter().filter(|row| row.calls > 0.0) {
            if row.sql.as_ref().is_some_and(|sql| crate::own::is_own(sql, Some(row.calls))) {
                self.count(crate::own::REASON, 1);
                continue;
            } else if row.is_nested {
                self.capture.nested.extend(row.sql);
                continue;
            }
            let mut application = Application::default();
            application.role.clone_from(&row.role);
            let sighting = |statement| Sighting {
                statement,
                application: &application,
                database: row.database.as_deref(),
                file: None,
                calls: row.calls,
                ms: row.total_ms,
                rows: row.rows,
            };
            match row.sql.as_ref().map(|sql| afs_sql::read_captured(sql, &[]).pop()) {
                None => self.ignore(group::HIDDEN, row.total_ms),
                Some(Some(Captured::Work(statement) | Captured::Prepare(_, statement))) => {
                    let key = self.add(sighting(statement));
                    let ms = row.total_ms.map(|ms| ms - row.planning_ms.unwrap_or(0.0));
                    let [rows, pages, ms] = [row.rows, row.pages, ms].map(|all| Some(all? / row.calls));
                    self.record(&key, Footprint { rows, pages, ms });
                }
                Some(Some(Captured::Declare(name, query))) => {
                    cursors.entry((row.role.clone(), name)).or_insert(self.add(sighting(query)));
                }
                Some(Some(Captured::Fetch(name))) => fetches.push(((row.role, name), row.total_ms, row.rows)),
                Some(Some(Captured::Truncated)) => self.ignore(group::TRUNCATED, row.total_ms),
                Some(Some(Captured::OverLimit)) => self.ignore(group::OVER_LIMIT, row.total_ms),
                Some(Some(Captured::Unparsable) | None) => self.ignore(group::UNPARSABLE, row.total_ms),
                Some(Some(_)) => self.ignore(group::UTILITY, row.total_ms),
            }
        }
        for (cursor, ms, rows) in fetches {
            match cursors.get(&cursor) {
                Some(key) => self.extend(key, ms, rows),
                None => self.ignore(group::NO_QUERY, ms),
            }
        }
    }
}
