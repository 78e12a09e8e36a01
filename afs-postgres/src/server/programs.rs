//! Finding the PostgreSQL programs, which most systems keep off `PATH`.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use afs_core::{Error, ErrorKind, Result};

use super::account::Account;

/// Names the folder to look in first.
const BINDIR_VARIABLE: &str = "AFS_PG_BINDIR";

/// Folders whose entries, where they start with the prefix, hold a `bin` folder for one version.
const VERSIONED_FOLDERS: &[(&str, &str)] = &[
    ("/usr/lib/postgresql", ""),
    ("/usr", "pgsql-"),
    ("/usr/lib", "postgresql"),
    ("/opt/homebrew/opt", "postgresql"),
    ("/usr/local/opt", "postgresql"),
    ("/Applications/Postgres.app/Contents/Versions", ""),
    ("/var/cache/afs", "postgres-"),
];

/// One installation's programs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Programs {
    folder: PathBuf,
    major: u32,
}

impl Programs {
    /// The programs in one folder.
    pub fn at(folder: impl Into<PathBuf>) -> Result<Self> {
        let folder = folder.into();
        let major = major_version(&folder.join("pg_dump")).ok_or_else(|| {
            Error::new(ErrorKind::Io, format!("{} holds no PostgreSQL programs that run", folder.display()))
                .with_hint("name the folder that holds pg_dump, initdb and postgres")
        })?;
        Ok(Self { folder, major })
    }

    /// An installation that can run a server: of this major version, or else the first one found.
    pub fn server(major: Option<u32>) -> Result<Self> {
        let found: Vec<_> = Self::installed()?
            .into_iter()
            .filter(|programs| programs.path("initdb").is_file() && programs.path("postgres").is_file())
            .filter(|programs| major.is_none_or(|major| major == programs.major))
            .collect();
        let usable = found.iter().find(|programs| Account::can_reach(&programs.folder));
        usable.or(found.first()).cloned().ok_or_else(|| missing("server", major))
    }

    /// The installation that a user named by its major version or its folder, which may be no older than `least`.
    pub fn named(version: &str, least: u32) -> Result<Self> {
        let found = version.parse().map_or_else(|_| Self::at(version), |major| Self::server(Some(major)));
        match found.map_err(|error| error.with_kind(ErrorKind::Input))? {
            found if found.major < least => {
                Err(Error::input(format!("PostgreSQL {} is older than the source's {least}", found.major)))
            }
            found => Ok(found),
        }
    }

    /// The installations that this machine has, in order of preference.
    pub(crate) fn installed() -> Result<Vec<Self>> {
        let chosen = env::var_os(BINDIR_VARIABLE).filter(|folder| !folder.is_empty());
        let chosen = chosen.map(Self::at).transpose().map_err(|error| error.context(BINDIR_VARIABLE))?;
        let mut found: Vec<_> = chosen.into_iter().collect();
        for folder in candidate_folders() {
            if found.iter().all(|known| known.folder != folder) {
                found.extend(Self::at(folder));
            }
        }
        Ok(found)
    }

    /// Their major version, such as 15.
    pub fn major(&self) -> u32 {
        self.major
    }

    /// Where one of them is.
    pub fn path(&self, program: &str) -> PathBuf {
        self.folder.join(program)
    }

    /// A command for one of them, which the caller's own `PG*` variables do not steer.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.path(program));
        for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PG")) {
            command.env_remove(name);
        }
        command
    }
}

/// The error for an installation that is not there.
pub(crate) fn missing(part: &str, major: Option<u32>) -> Error {
    let (version, suffix) = major.map(|major| (format!(" {major}"), format!("-{major}"))).unwrap_or_default();
    Error::new(ErrorKind::Fork, format!("the PostgreSQL{version} {part} programs are not installed here"))
        .with_hint(format!(
            "install them (Debian: apt install postgresql{suffix}), or set {BINDIR_VARIABLE} to their folder"
        ))
}

fn candidate_folders() -> Vec<PathBuf> {
    let on_path = ["initdb", "pg_dump"].into_iter().filter_map(|name| which::which_all(name).ok()).flatten();
    // Debian's programs on PATH are links to a wrapper, which has no pg_dump beside it and so drops out.
    let on_path = on_path.filter_map(|program| Some(program.canonicalize().ok()?.parent()?.to_owned()));
    let cache = env::home_dir().map(|home| (home.join(".cache/afs"), "postgres-"));
    let parents = VERSIONED_FOLDERS.iter().map(|&(parent, prefix)| (PathBuf::from(parent), prefix));
    let versioned = parents.chain(cache).flat_map(|(parent, prefix)| {
        let entries = parent.read_dir().into_iter().flatten().flatten();
        let mut folders: Vec<_> = entries
            .filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix))
            .map(|entry| entry.path().join("bin"))
            .collect();
        folders.sort_by(|a, b| b.cmp(a));
        folders
    });
    let configured = output_of("pg_config", "--bindir").map(PathBuf::from);
    on_path.chain(configured).chain(versioned).collect()
}

/// Reads `pg_dump (PostgreSQL) 15.4 (Debian 15.4-1)` or `pg_dump (PostgreSQL) 19beta1`.
fn major_version(program: &Path) -> Option<u32> {
    let banner = output_of(program, "--version")?;
    banner.split_whitespace().nth(2)?.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

fn output_of(program: impl AsRef<OsStr>, argument: &str) -> Option<String> {
    let output =
        Command::new(program).arg(argument).output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
