//! Running a user's command for one fork.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::sync::LazyLock;
use std::time::Duration;

use afs_core::{Error, ErrorKind, Result, units};
use regex::Regex;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};

/// The outer shell keeps the journal's lock, which is its standard input, for as long as the command runs. So a fork
/// that is still being made is not cleaned after a `kill -9`, and a server that the command starts holds no lock.
/// With those signals ignored, a prompt at the terminal fails and does not hang.
const WRAPPER: &str = r#"trap '' TTIN TTOU; sh -c "$1" </dev/null; exit $?"#;
/// Only the end of an output matters.
const TAIL_BYTES: u64 = 64 << 10;
const QUOTED_LINES: usize = 5;

/// Ends the command and its children, unless it has been waited for.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(group) = self.0.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

/// Returns the end of what it printed. The command's text is in no error, since it may hold a key.
pub(super) async fn run(
    command: &str,
    variables: &[(&str, &str)],
    lock: &File,
    limit: Duration,
) -> Result<String> {
    let work = async {
        // A pipe would stay open for as long as a server that the command starts.
        let (output, errors) = (tempfile::tempfile()?, tempfile::tempfile()?);
        let mut shell = Command::new("sh");
        shell.args(["-c", WRAPPER, "afs-fork", command]).envs(variables.iter().copied()).process_group(0);
        shell.stdin(lock.try_clone()?).stdout(output.try_clone()?).stderr(errors.try_clone()?);
        let mut running = Running(shell.spawn()?);
        let status = tokio::time::timeout(limit, running.0.wait()).await.ok().transpose()?;
        io::Result::Ok((status, tail(output)?, tail(errors)?))
    };
    let (status, output, errors) = work.await.map_err(|cause| Error::io("run it", cause))?;
    let what = match status {
        Some(status) if status.success() => return Ok(output),
        Some(status) => format!("it failed ({status})"),
        None => format!("it was stopped after {}", units::time(units::milliseconds(limit))),
    };
    // Under `set -x`, a line that begins with a plus is a command with its variables' values.
    let is_message = |line: &&str| !line.is_empty() && !line.starts_with('+');
    let lines = Vec::from_iter(errors.lines().map(str::trim).filter(is_message));
    let quoted = lines[lines.len().saturating_sub(QUOTED_LINES)..].iter().map(|line| without_secrets(line));
    Err(Error::new(ErrorKind::Fork, quoted.fold(what, |message, line| format!("{message}\n  {line}"))))
}

fn tail(mut file: File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
    file.take(TAIL_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Cuts a line short where a login, a password or a key may follow.
fn without_secrets(line: &str) -> String {
    static SECRET: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?i)(://).*@.*|((?:pass|pwd|secret|token|key|authorization)\w*["']?\s*[=:]|--[\w-]*(?:pass\w*|secret|token|key)|bearer).*"#)
            .expect("the pattern is fixed")
    });
    SECRET.replace(line, "${1}${2}...").into_owned()
}

#[test]
fn a_quoted_line_keeps_its_cause_and_loses_its_secrets() {
    for (line, shown) in [
        ("cannot reach postgres://me:hunter2@clone/shop", "cannot reach postgres://..."),
        ("bad DB_PASS=hunter2", "bad DB_PASS=..."),
        ("> Authorization: Basic hunter2", "> Authorization:..."),
        ("failed: lab create --api-key hunter2", "failed: lab create --api-key..."),
        (r#"{"password": "hunter2"}"#, r#"{"password":..."#),
        ("password authentication failed", "password authentication failed"),
    ] {
        assert_eq!(without_secrets(line), shown);
    }
}
