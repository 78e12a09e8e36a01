//! A private server's folder, and the three ways in which it goes away: with its owner's value, through a
//! janitor process when the owner is killed, and through `afs forks clean` when the janitor is killed too.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use afs_core::{Error, Result};

use super::account::Account;

const PREFIX: &str = "afs-server-";

/// Locked for as long as the owner lives. It holds the folder's own path, then the owner's label.
const OWNER_FILE: &str = "owner";

/// A socket's whole path has to fit in about 100 bytes.
const LONGEST_BASE: usize = 60;

/// Reads process groups, one a line, until the owner's end of the pipe closes, however the owner ended.
/// Then it stops the last group and deletes the folder.
const JANITOR: &str = r#"
trap '' HUP INT TERM
while read -r line; do group=$line; done
tries=0
while [ -n "$group" ] && [ $tries -lt 100 ] && kill -s QUIT -- "-$group"; do
    sleep 0.1
    [ -e "$1/data/postmaster.pid" ] || break
    tries=$((tries + 1))
done
rm -rf -- "$1"
"#;

/// A folder that only this user and the server's account can enter.
#[derive(Debug)]
pub(crate) struct Home {
    path: PathBuf,
    janitor: Child,
    _owner_lock: File,
}

impl Home {
    pub(crate) fn create(account: Option<Account>, label: &str) -> Result<Self> {
        let base = base_folder();
        Self::create_in(&base, account, label).map_err(|cause| {
            Error::io(format!("make a folder for a private server in {}", base.display()), cause)
                .with_hint("set TMPDIR to a folder with free space")
        })
    }

    fn create_in(base: &Path, account: Option<Account>, label: &str) -> io::Result<Self> {
        let private = Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix(PREFIX).permissions(private.clone()).tempdir_in(base)?;
        let mut owner_lock = File::create(folder.path().join(OWNER_FILE))?;
        owner_lock.lock()?;
        write!(owner_lock, "{}\n{label}", folder.path().display())?;
        for name in ["data", "run"] {
            let inner = folder.path().join(name);
            fs::create_dir(&inner)?;
            fs::set_permissions(&inner, private.clone())?;
            chown(&inner, account.map(|account| account.user), account.map(|account| account.group))?;
        }
        if let Some(account) = account {
            chown(folder.path(), None, Some(account.group))?;
            fs::set_permissions(folder.path(), Permissions::from_mode(0o710))?;
        }
        Ok(Self { janitor: janitor(folder.path(), None)?, path: folder.keep(), _owner_lock: owner_lock })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Tells the janitor which process group now works in the folder.
    pub(crate) fn occupy(&mut self, group: Option<u32>) {
        let line = group.map(|group| group.to_string()).unwrap_or_default() + "\n";
        if let Some(Err(error)) = self.janitor.stdin.as_mut().map(|pipe| pipe.write_all(line.as_bytes())) {
            tracing::warn!(%error, "the private server's janitor is gone");
        }
    }
}

impl Drop for Home {
    fn drop(&mut self) {
        // The janitor is not waited out: a forked copy of this process may hold its pipe open.
        if let Err(error) = fs::remove_dir_all(&self.path) {
            tracing::warn!(%error, path = %self.path.display(), "could not delete a private server's folder");
        }
        let _ = self.janitor.kill();
        let _ = self.janitor.wait();
    }
}

/// A private server's folder, as another process finds it.
#[derive(Debug)]
pub(crate) struct Found {
    pub(crate) path: PathBuf,
    pub(crate) label: String,
    pub(crate) abandoned: bool,
}

impl Found {
    /// This user's private servers.
    pub(crate) fn all() -> Vec<Self> {
        let mut bases: Vec<_> = bases().into_iter().filter_map(|base| base.canonicalize().ok()).collect();
        bases.dedup();
        let entries = bases.into_iter().filter_map(|base| base.read_dir().ok()).flatten().flatten();
        entries
            .filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX))
            .filter_map(|entry| Self::read(entry.path()))
            .collect()
    }

    fn read(path: PathBuf) -> Option<Self> {
        let metadata = path.symlink_metadata().ok()?;
        if !metadata.is_dir() || metadata.uid() != rustix::process::geteuid().as_raw() {
            return None;
        }
        let owner = File::open(path.join(OWNER_FILE)).ok()?;
        let text = io::read_to_string(&owner).ok()?;
        // A copy that somebody made of the folder names the original, and is theirs.
        let label = text.strip_prefix(&format!("{}\n", path.display()))?.to_owned();
        Some(Self { label, abandoned: owner.try_lock_shared().is_ok(), path })
    }

    /// Stops the server if it still runs, and deletes its folder.
    pub(crate) fn remove(&self) -> Result<()> {
        self.try_remove().map_err(|cause| Error::io(format!("delete {}", self.path.display()), cause))
    }

    fn try_remove(&self) -> io::Result<()> {
        if let Some(server) = self.live_server() {
            // Run as the server's account, the janitor can signal nothing that the server could not.
            let data = self.path.join("data").symlink_metadata()?;
            let account = Account { user: data.uid(), group: data.gid() };
            let mut janitor = janitor(&self.path, Some(account))?;
            janitor.stdin.take().map(|mut pipe| writeln!(pipe, "{server}")).transpose()?;
            janitor.wait()?;
        }
        fs::remove_dir_all(&self.path).or_else(|error| if self.path.exists() { Err(error) } else { Ok(()) })
    }

    /// After a restart the recorded process may be a stranger. It is the server only if its socket answers.
    fn live_server(&self) -> Option<u32> {
        let mut sockets = self.path.join("run").read_dir().ok()?.flatten();
        sockets.find(|socket| UnixStream::connect(socket.path()).is_ok())?;
        fs::read_to_string(self.path.join("data/postmaster.pid")).ok()?.lines().next()?.parse().ok()
    }
}

/// Where a new private server's files go.
pub(crate) fn base_folder() -> PathBuf {
    let [chosen, usual] = bases().map(|base| base.canonicalize().unwrap_or(base));
    if chosen.as_os_str().len() <= LONGEST_BASE && Account::can_reach(&chosen) { chosen } else { usual }
}

fn bases() -> [PathBuf; 2] {
    [std::env::temp_dir(), PathBuf::from("/tmp")]
}

fn janitor(folder: &Path, account: Option<Account>) -> io::Result<Child> {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", JANITOR, "afs-janitor"]).arg(folder).current_dir("/").process_group(0);
    if let Some(account) = account.filter(|_| rustix::process::geteuid().is_root()) {
        account.apply_to(&mut command);
    }
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
}
