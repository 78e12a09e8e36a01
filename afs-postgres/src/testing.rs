//! Real databases for tests. Everything here blocks, and panics where a test could not go on.
//!
//! A test process shares one server for each version, and the server goes when the process ends. Roles and
//! `pg_stat_statements` belong to the whole server, so name a role after [`TestDatabase::name`].

use std::io::{Seek, Write};
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock};

use tempfile::TempDir;

use crate::{PrivateServer, Programs, ServerOptions};

/// The newest major version that AFS is tested on.
pub const NEWEST_MAJOR: u32 = 18;

static USUAL: LazyLock<Arc<PrivateServer>> = LazyLock::new(|| start(server_options()));
static NEWEST: LazyLock<Arc<PrivateServer>> =
    LazyLock::new(|| start(server_options().programs(newest_programs())));

/// The options of the shared servers, for a test that needs a server of its own.
pub fn server_options() -> ServerOptions {
    ServerOptions::default()
        .locale("C.UTF-8")
        .setting("shared_preload_libraries", "pg_stat_statements")
        // So that no test evicts the statements of another.
        .setting("pg_stat_statements.max", "100000")
        .setting("max_connections", "300")
}

/// The programs of [`NEWEST_MAJOR`]: those in `AFS_TEST_NEWEST_BINDIR`, or wherever they are found.
pub fn newest_programs() -> Programs {
    let named = std::env::var_os("AFS_TEST_NEWEST_BINDIR");
    named.map_or_else(|| Programs::server(Some(NEWEST_MAJOR)), Programs::at).expect("`make test` installs it")
}

/// Starts a server that several [`TestDatabase`]s can share.
pub fn start(options: ServerOptions) -> Arc<PrivateServer> {
    Arc::new(PrivateServer::start_blocking(options).unwrap_or_else(|error| panic!("{error}")))
}

/// Runs a script in psql. Returns its rows, one a line with `|` between values, or else psql's complaint.
pub fn psql(programs: &Programs, url: &str, sql: &str) -> Result<String, String> {
    let mut script = tempfile::tempfile().expect("a temporary file");
    script.write_all(sql.as_bytes()).and_then(|()| script.rewind()).expect("room for the script");
    let mut command = programs.command("psql");
    command.args(["-XqAtw", "--set=ON_ERROR_STOP=1", "--dbname", url]).env("PGCLIENTENCODING", "UTF8");
    let output = command.stdin(script).output().expect("psql runs");
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end_matches('\n').to_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

/// A database that is dropped with this value.
#[derive(Debug)]
pub struct TestDatabase {
    server: Arc<PrivateServer>,
    name: String,
}

impl TestDatabase {
    /// A new database on the system's PostgreSQL, filled by a psql script.
    pub fn new(setup_sql: &str) -> Self {
        Self::on(&USUAL, setup_sql)
    }

    /// The same on [`NEWEST_MAJOR`].
    pub fn on_newest(setup_sql: &str) -> Self {
        Self::on(&NEWEST, setup_sql)
    }

    /// The same on a server of the test's own.
    pub fn on(server: &Arc<PrivateServer>, setup_sql: &str) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("test_{}", COUNT.fetch_add(1, Ordering::Relaxed));
        let database = Self { server: Arc::clone(server), name };
        let script =
            format!("CREATE DATABASE {0} TEMPLATE template0;\n\\connect {0}\n{setup_sql}", database.name);
        database.on_server(&script).unwrap_or_else(|error| panic!("the setup failed: {error}"));
        database
    }

    /// Its name, which no other database of this process has.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The superuser's URL.
    pub fn url(&self) -> String {
        self.server.url(&self.name)
    }

    /// Another role's URL.
    pub fn url_as(&self, role: &str) -> String {
        self.server.url_as(role, &self.name)
    }

    /// The server that it is on.
    pub fn server(&self) -> &Arc<PrivateServer> {
        &self.server
    }

    /// Runs a script as the superuser. Returns its rows, one a line with `|` between values.
    #[track_caller]
    pub fn psql(&self, sql: &str) -> String {
        match self.try_psql(sql) {
            Ok(rows) => rows,
            Err(error) => panic!("{error}\nin: {sql}"),
        }
    }

    /// Like [`psql`](Self::psql), for a script that may fail.
    pub fn try_psql(&self, sql: &str) -> Result<String, String> {
        psql(self.server.programs(), &self.url(), sql)
    }

    fn on_server(&self, sql: &str) -> Result<String, String> {
        psql(self.server.programs(), &self.server.url("postgres"), sql)
    }
}

impl Drop for TestDatabase {
    fn drop(&mut self) {
        // Whatever cannot be dropped now goes with the server.
        let _ = self.on_server(&format!("DROP DATABASE IF EXISTS {} WITH (FORCE)", self.name));
    }
}

/// PgBouncer in transaction mode, on a socket of its own.
pub struct Pooler {
    process: Child,
    folder: TempDir,
    programs: Programs,
}

impl Pooler {
    /// Shares at most `size` connections to a database among its clients.
    pub fn before(database: &TestDatabase, size: u32) -> Self {
        let (server, folder) = (database.server(), tempfile::tempdir().expect("a folder"));
        let (here, there) = (folder.path().display(), server.socket_folder());
        let settings = format!(
            "[databases]\nshop = host={} port={} dbname={} user=postgres pool_size={size}\n[pgbouncer]\n\
             unix_socket_dir = {here}\nlisten_port = 6432\nauth_type = any\npool_mode = transaction\n",
            there.display(),
            server.port(),
            database.name()
        );
        let file = folder.path().join("pgbouncer.ini");
        std::fs::write(&file, settings).expect("room for the settings");
        // It refuses to run as root, and has to get at the server's socket.
        let owner = std::fs::metadata(there).expect("the server's folder");
        for path in [folder.path(), &file] {
            chown(path, Some(owner.uid()), Some(owner.gid())).expect("the server's account");
        }
        let mut command = Command::new("pgbouncer");
        command.env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap_or_default()));
        command.arg(file).uid(owner.uid()).gid(owner.gid()).stderr(Stdio::null());
        let process = command.spawn().expect("`make test` installs it");
        let pooler = Self { process, folder, programs: server.programs().clone() };
        wait_until(|| psql(&pooler.programs, &pooler.db(), "").is_ok());
        pooler
    }

    /// The superuser's connection string.
    pub fn db(&self) -> String {
        format!("host={} port=6432 user=postgres dbname=shop", self.folder.path().display())
    }

    /// The prepared statements and settings that the next client would inherit.
    pub fn leftovers(&self) -> String {
        let left = "SELECT name FROM pg_prepared_statements UNION ALL SELECT name FROM pg_settings
                    WHERE source = 'session' AND name NOT IN ('application_name', 'client_encoding')";
        psql(&self.programs, &self.db(), left).expect("the pooler answers")
    }
}

impl Drop for Pooler {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// Polls for up to a minute.
pub fn wait_until(mut done: impl FnMut() -> bool) {
    let began = std::time::Instant::now();
    while !done() {
        assert!(began.elapsed().as_secs() < 60, "waited in vain");
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_versions_serve_databases() {
        let setup = "CREATE TABLE t AS SELECT 1 AS a, 'é' AS b; CREATE EXTENSION pg_stat_statements";
        for database in [TestDatabase::new(setup), TestDatabase::on_newest(setup)] {
            assert_eq!(database.psql("SELECT a, upper(b) FROM t; SHOW autovacuum"), "1|É\noff");
            assert_eq!(
                database.psql("SET timezone = 'Asia/Tokyo'; SELECT count(*) > 0 FROM pg_stat_statements"),
                "t"
            );
            assert!(database.try_psql("SELECT nothing").unwrap_err().contains("does not exist"));
        }
    }

    #[test]
    fn a_server_goes_with_its_value() {
        let server = start(ServerOptions::default());
        let (folder, url, programs) =
            (server.folder().to_owned(), server.url("postgres"), server.programs().clone());
        assert_eq!(psql(&programs, &url, "SHOW listen_addresses").as_deref(), Ok(""));
        drop(server);
        assert!(!folder.exists());
        assert!(psql(&programs, &url, "SELECT 1").is_err());
    }

    #[test]
    fn a_server_that_cannot_start_says_why() {
        let error =
            PrivateServer::start_blocking(ServerOptions::default().setting("work_mem", "lots")).unwrap_err();
        assert!(error.message().contains(r#"invalid value for parameter "work_mem""#), "{error}");
    }
}
