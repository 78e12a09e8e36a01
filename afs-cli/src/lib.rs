//! The `afs` command, as a function that the binary and the Python wheel both call.

pub mod amounts;
mod application;
mod commands;
mod console;
mod escapes;
mod input;
mod mcp;
mod memory;
mod models;
mod secrets;
mod target;

use std::ffi::OsString;
use std::io::IsTerminal;
use std::time::Duration;

use afs::{Error, ErrorKind, Result};
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

use crate::commands::Command;
use crate::console::Console;
use crate::secrets::without_secrets;

/// Makes SQL faster and shows the evidence.
#[derive(Parser)]
#[command(name = "afs", bin_name = "afs", version, max_term_width = 110)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Print one JSON document on standard output
    #[arg(long, global = true)]
    json: bool,
    /// Show no progress
    #[arg(long, short, global = true)]
    quiet: bool,
}

/// How a command ended, as its exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    Done = 0,
    Failed = 1,
    BadInput = 2,
    Finding = 3,
    Inconclusive = 4,
    Interrupted = 130,
}

impl Exit {
    /// Under `--fail-on-advice`, having no advice passes only where nothing was left open.
    pub(crate) fn of_advice(fail_on_advice: bool, has_advice: bool, is_inconclusive: bool) -> Self {
        match fail_on_advice {
            true if has_advice => Self::Finding,
            true if is_inconclusive => Self::Inconclusive,
            _ => Self::Done,
        }
    }
}

/// Runs the command line, whose first item is the program's name, and returns the exit status.
pub fn run(args: impl IntoIterator<Item = impl Into<OsString> + Clone>) -> u8 {
    let args: Vec<OsString> = args.into_iter().map(Into::into).collect();
    let arguments = match Arguments::try_parse_from(&args) {
        Ok(arguments) => arguments,
        Err(usage) => {
            // The complaint quotes the argument, which may hold a password, or be a file's name that a pattern matched.
            let complaint = usage.to_string();
            let safe = without_secrets(complaint.clone(), &args);
            let has_escapes =
                args.iter().any(|arg| arg.to_string_lossy().contains(afs_report::drives_terminal));
            if usage.use_stderr() && (has_escapes || safe != complaint) {
                Console::new(false, true).note(safe.trim_end());
                return Exit::BadInput as u8;
            }
            let _ = usage.print();
            return if usage.use_stderr() { Exit::BadInput } else { Exit::Done } as u8;
        }
    };
    let console = Console::new(arguments.json, arguments.quiet);
    let exit = until_interrupted(arguments.command, &console).unwrap_or_else(|error| {
        console.error(&without_secrets(error.to_string(), &args));
        match error.kind() {
            ErrorKind::Input | ErrorKind::Refused => Exit::BadInput,
            _ => Exit::Failed,
        }
    });
    console.end_progress();
    exit as u8
}

/// A command that has not let go this long after a signal is busy computing, and is ended outright.
const UNRESPONSIVE: Duration = Duration::from_secs(2);

fn until_interrupted(command: Command, console: &Console) -> Result<Exit> {
    let failed = |cause| Error::io("start", cause);
    let runtime = tokio::runtime::Runtime::new().map_err(failed)?;
    afs::run_on_this_thread();
    let exit = runtime.block_on(async {
        let mut interrupt = signal(SignalKind::interrupt()).map_err(failed)?;
        let mut terminate = signal(SignalKind::terminate()).map_err(failed)?;
        let mut hangup =
            (!ignores_hangup()).then(|| signal(SignalKind::hangup())).transpose().map_err(failed)?;
        let ((signalled, heard), listener) = (tokio::sync::oneshot::channel(), console.clone());
        // On another thread, so that it hears a signal whatever the command is doing.
        let watch = tokio::spawn(async move {
            tokio::select! {
                () = async { while interrupt.recv().await.is_some() && listener.request_stop() {} } => {}
                _ = terminate.recv() => {}
                Some(()) = async { hangup.as_mut()?.recv().await } => {}
            }
            let _ = signalled.send(());
            tokio::time::sleep(UNRESPONSIVE).await;
            listener.note("Interrupted. If there was a fork, `afs forks clean` removes it.");
            std::process::exit(Exit::Interrupted as i32);
        });
        // Dropping the command cancels its statement and deletes its forks, which may take longer than the watch.
        let command = std::pin::pin!(command.run(console));
        let exit = tokio::select! {
            exit = command => exit,
            _ = heard => Ok(Exit::Interrupted),
        };
        watch.abort();
        exit
    });
    if matches!(exit, Ok(Exit::Interrupted)) {
        console.note("Interrupted.");
        // A cancel request is sent from a task of its own, which needs a moment.
        runtime.block_on(async { tokio::time::sleep(Duration::from_millis(200)).await });
    }
    // A thread may still be waiting for standard input.
    runtime.shutdown_background();
    exit
}

/// As under `nohup`, which listening for the signal would undo. Only Linux tells without unsafe code.
fn ignores_hangup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    ignored.map_or_else(|| !std::io::stderr().is_terminal(), |signals| signals & 1 != 0)
}
