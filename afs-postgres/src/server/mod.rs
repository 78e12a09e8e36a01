//! A throwaway PostgreSQL server that belongs to this process.

mod account;
pub(crate) mod home;
pub(crate) mod programs;

use std::ffi::OsStr;
use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use afs_core::{Error, ErrorKind, Result, Settings};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use self::account::Account;
use self::home::Home;
pub use self::programs::Programs;

const POLL: Duration = Duration::from_millis(5);
const START_LIMIT: Duration = Duration::from_secs(120);
const STOP_LIMIT: Duration = Duration::from_secs(10);
const URL_ESCAPES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.');

/// Nothing on a throwaway server has to survive a crash, and nothing may change its statistics unasked.
const DEFAULT_SETTINGS: &[(&str, &str)] = &[
    ("autovacuum", "off"),
    ("fsync", "off"),
    ("full_page_writes", "off"),
    ("synchronous_commit", "off"),
    ("wal_init_zero", "off"),
];

/// How to start a [`PrivateServer`].
#[derive(Clone, Debug, Default)]
pub struct ServerOptions {
    programs: Option<Programs>,
    settings: Settings,
    locale: Option<String>,
    loopback: bool,
    backup: Option<PathBuf>,
    label: String,
    superuser: Option<&'static str>,
}

impl ServerOptions {
    /// The installation to run; by default the first one found.
    #[must_use]
    pub fn programs(mut self, programs: Programs) -> Self {
        self.programs = Some(programs);
        self
    }

    /// A server setting. `fsync` and `autovacuum` are off unless set here.
    #[must_use]
    pub fn setting(mut self, name: &str, value: impl Into<String>) -> Self {
        self.settings.insert(name.to_owned(), value.into());
        self
    }

    /// The default locale of its databases, in place of `C`.
    #[must_use]
    pub fn locale(mut self, locale: &str) -> Self {
        self.locale = Some(locale.to_owned());
        self
    }

    /// Also listens on a free port of 127.0.0.1, for roles that have been given a password.
    #[must_use]
    pub fn loopback(mut self) -> Self {
        self.loopback = true;
        self
    }

    /// Starts from a copy of a base backup of another private server, in place of an empty cluster.
    #[must_use]
    pub fn restore(mut self, backup: impl Into<PathBuf>) -> Self {
        self.backup = Some(backup.into());
        self
    }

    /// The superuser's name, in place of `postgres`.
    #[must_use]
    pub(crate) fn superuser(mut self, name: &'static str) -> Self {
        self.superuser = Some(name);
        self
    }

    /// The major version of the installation that was chosen.
    pub(crate) fn major(&self) -> u32 {
        self.programs.as_ref().map_or(0, Programs::major)
    }

    fn superuser_name(&self) -> &'static str {
        self.superuser.unwrap_or("postgres")
    }

    /// Text that other processes of this user read when they list the private servers.
    #[must_use]
    pub(crate) fn label(mut self, label: String) -> Self {
        self.label = label;
        self
    }
}

/// A server in a temporary folder, reached through a socket that only its owner can open. Its superuser is
/// `postgres`. It is stopped and deleted when this value is dropped, or moments after this process dies.
#[derive(Debug)]
pub struct PrivateServer {
    options: ServerOptions,
    programs: Programs,
    account: Option<Account>,
    port: u16,
    /// `initdb` at first, then the server.
    process: Option<Child>,
    initialised: bool,
    home: Home,
}

impl PrivateServer {
    /// Starts a server and waits until it takes connections.
    pub async fn start(options: ServerOptions) -> Result<Self> {
        let mut server = Self::begin(options)?;
        server.until_ready().await.map(|()| server)
    }

    async fn until_ready(&mut self) -> Result<()> {
        let began = Instant::now();
        while !self.advance(began)? {
            tokio::time::sleep(POLL).await;
        }
        Ok(())
    }

    /// Stops in order, has its files copied to a new folder for [`ServerOptions::restore`], and starts again.
    pub(crate) async fn back_up(&mut self, folder: &Path) -> Result<()> {
        let failed = |cause| Error::io("copy the server's files", cause);
        if let Some(process) = &mut self.process {
            kill_process(Pid::from_child(process), Signal::INT).map_err(|cause| failed(cause.into()))?;
            while process.try_wait().map_err(failed)?.is_none() {
                tokio::time::sleep(POLL).await;
            }
        }
        let mut copy = tokio::process::Command::new("cp");
        let copied =
            copy.arg("-R").arg("--").arg(self.data_folder()).arg(folder).kill_on_drop(true).output().await;
        self.run_server().map_err(cannot_start)?;
        self.until_ready().await?;
        match copied.map_err(failed)? {
            output if output.status.success() => Ok(()),
            output => Err(failed(io::Error::other(String::from_utf8_lossy(&output.stderr).trim()))),
        }
    }

    /// Like [`start`](Self::start), for callers with no runtime.
    pub fn start_blocking(options: ServerOptions) -> Result<Self> {
        let (mut server, began) = (Self::begin(options)?, Instant::now());
        while !server.advance(began)? {
            thread::sleep(POLL);
        }
        Ok(server)
    }

    /// The superuser's URL for one of its databases. `postgres` always exists.
    pub fn url(&self, database: &str) -> String {
        self.url_as(self.options.superuser_name(), database)
    }

    /// Another role's URL. The socket asks for no password.
    pub fn url_as(&self, role: &str, database: &str) -> String {
        let escape = |text: &str| utf8_percent_encode(text, URL_ESCAPES).to_string();
        let (host, port) = (escape(&self.socket_folder().to_string_lossy()), self.port);
        format!("postgresql:///{}?host={host}&port={port}&user={}", escape(database), escape(role))
    }

    /// Its port, which also names its socket.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The folder that holds its socket.
    pub fn socket_folder(&self) -> PathBuf {
        self.home.path().join("run")
    }

    /// Its data directory.
    pub fn data_folder(&self) -> PathBuf {
        self.home.path().join("data")
    }

    /// The installation that it runs.
    pub fn programs(&self) -> &Programs {
        &self.programs
    }

    pub(crate) fn folder(&self) -> &Path {
        self.home.path()
    }

    pub(crate) fn disk_is_full(&self) -> bool {
        let no_room = rustix::fs::statvfs(self.folder()).is_ok_and(|disk| disk.f_bavail == 0);
        no_room || self.log().contains("No space left on device")
    }

    fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.folder().join("log")).unwrap_or_default()).into_owned()
    }

    fn begin(options: ServerOptions) -> Result<Self> {
        let programs = options.programs.clone().map_or_else(|| Programs::server(None), Ok)?;
        let folder = programs.path("");
        if !Account::can_reach(&folder) {
            let message =
                format!("PostgreSQL cannot run as root, and only root can read {}", folder.display());
            return Err(Error::new(ErrorKind::Fork, message)
                .with_hint("install it where every user can read it, or run AFS as an ordinary user"));
        }
        let port = if options.loopback { free_port().map_err(cannot_start)? } else { 5432 };
        let account = Account::stand_in()?;
        let home = Home::create(account, &options.label)?;
        let mut server = Self { options, programs, account, port, process: None, initialised: false, home };
        match server.options.backup.clone() {
            Some(backup) => server.copy_backup(&backup).and_then(|()| server.run_server()),
            None => server.run_initdb(),
        }
        .map_err(cannot_start)?;
        Ok(server)
    }

    /// Takes the next step, if one is due, and says whether the server is ready.
    fn advance(&mut self, began: Instant) -> Result<bool> {
        let exit = self.process.as_mut().map(Child::try_wait).transpose().map_err(cannot_start)?.flatten();
        match exit {
            Some(exit) if exit.success() && !self.initialised => self.run_server().map_err(cannot_start)?,
            Some(_) => return Err(self.failure("stopped while starting")),
            None if began.elapsed() > START_LIMIT => return Err(self.failure("did not start in time")),
            None => {}
        }
        let state = fs::read_to_string(self.data_folder().join("postmaster.pid")).unwrap_or_default();
        Ok(self.initialised && matches!(state.lines().nth(7).map(str::trim), Some("ready" | "standby")))
    }

    fn run_initdb(&mut self) -> io::Result<()> {
        let locale = format!("--locale={}", self.options.locale.as_deref().unwrap_or("C"));
        let fixed = "--encoding=UTF8 --lc-messages=C --no-sync --no-instructions \
                     --auth-local=trust --auth-host=scram-sha-256";
        self.spawn(
            "initdb",
            fixed.split(' ').chain([locale.as_str(), "--username", self.options.superuser_name()]),
        )
    }

    fn copy_backup(&self, backup: &Path) -> io::Result<()> {
        let data = self.data_folder();
        let mut copied = Command::new("cp").arg("-R").arg(backup.join(".")).arg(&data).status()?.success();
        if let Some(Account { user, group }) = self.account {
            copied &=
                Command::new("chown").args(["-R", &format!("{user}:{group}")]).arg(&data).status()?.success();
        }
        if copied { Ok(()) } else { Err(io::Error::other(format!("{} cannot be copied", backup.display()))) }
    }

    fn run_server(&mut self) -> io::Result<()> {
        let defaults = DEFAULT_SETTINGS.iter().map(|&(name, value)| (name.to_owned(), value.to_owned()));
        let mut settings: Settings = defaults.chain(self.options.settings.clone()).collect();
        settings
            .insert("listen_addresses".into(), if self.options.loopback { "127.0.0.1" } else { "" }.into());
        settings.insert("port".into(), self.port.to_string());
        settings.insert("unix_socket_directories".into(), format!("\"{}\"", self.socket_folder().display()));
        self.initialised = true;
        self.spawn("postgres", settings.iter().map(|(name, value)| format!("--{name}={value}")))
    }

    fn spawn(&mut self, program: &str, arguments: impl Iterator<Item = impl AsRef<OsStr>>) -> io::Result<()> {
        let log = File::create(self.folder().join("log"))?;
        let mut command = Command::new(self.programs.path(program));
        // The caller's environment may hold passwords, and SQL can read the server's.
        let kept = ["PATH", "LD_LIBRARY_PATH", "LOCPATH", "LOCALE_ARCHIVE"];
        command.env_clear().envs(kept.into_iter().filter_map(|name| Some((name, env::var_os(name)?))));
        command.env("PGDATA", self.data_folder()).env("TZ", "UTC").env("LC_ALL", "C");
        // In a group of its own, it is spared the terminal's Ctrl-C and stopped in order.
        command.args(arguments).current_dir(self.socket_folder()).process_group(0);
        if let Some(account) = self.account {
            account.apply_to(&mut command);
        }
        let process = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).spawn()?;
        self.home.occupy(Some(process.id()));
        self.process = Some(process);
        Ok(())
    }

    fn failure(&self, what: &str) -> Error {
        let log = self.log();
        let fatal = |line: &&str| ["FATAL", "PANIC", "error"].iter().any(|word| line.contains(word));
        let cause = log.lines().find(fatal).or(log.lines().last()).unwrap_or("it left no message");
        Error::new(ErrorKind::Fork, format!("the private PostgreSQL server {what}: {cause}"))
    }
}

impl Drop for PrivateServer {
    fn drop(&mut self) {
        let Some(process) = &mut self.process else { return };
        let began = Instant::now();
        // The signal is repeated because a program that has only just started may not yet listen for it.
        while matches!(process.try_wait(), Ok(None)) {
            let signal = if began.elapsed() < STOP_LIMIT { Signal::QUIT } else { Signal::KILL };
            if kill_process_group(Pid::from_child(process), signal).is_err() {
                break;
            }
            thread::sleep(POLL);
        }
        self.home.occupy(None);
    }
}

fn free_port() -> io::Result<u16> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port())
}

fn cannot_start(cause: io::Error) -> Error {
    Error::io("start a private PostgreSQL server", cause)
}
