//! The terminal: results go to standard output, everything else to standard error.

use std::io::{self, IsTerminal, Write};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use afs::{Confirm, Error, Event, Progress, Result, StateDir, Stop};
use afs_report::printable;
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

use crate::escapes::spelled_out;

#[derive(Clone)]
pub(crate) struct Console {
    json: bool,
    quiet: bool,
    /// Standard input is a person's.
    can_ask: bool,
    spinner: ProgressBar,
    /// Set by a command that can end early with a result.
    stop: Arc<OnceLock<Stop>>,
}

impl Console {
    pub(crate) fn new(json: bool, quiet: bool) -> Self {
        let spinner = if quiet { ProgressBar::hidden() } else { ProgressBar::new_spinner() };
        if let Ok(style) = ProgressStyle::with_template("{spinner} {elapsed:>3} {wide_msg}") {
            spinner.set_style(style);
        }
        Self { json, quiet, can_ask: io::stdin().is_terminal(), spinner, stop: Arc::default() }
    }

    /// For a command whose standard input carries a protocol.
    pub(crate) fn unattended() -> Self {
        Self { can_ask: false, ..Self::new(true, true) }
    }

    /// Has the first Ctrl-C request this stop, in place of ending the command.
    pub(crate) fn stop_on_interrupt(&self) -> Stop {
        self.stop.get_or_init(Stop::default).clone()
    }

    /// Requests that stop, and returns whether it was still to be requested.
    pub(crate) fn request_stop(&self) -> bool {
        let Some(stop) = self.stop.get().filter(|stop| !stop.is_requested()) else { return false };
        self.note("Stopping, and checking the best so far. Press Ctrl-C again to give it up.");
        stop.request();
        true
    }

    pub(crate) fn is_json(&self) -> bool {
        self.json
    }

    /// Prints a result: as JSON under `--json`, else as the given text.
    pub(crate) fn result<T: Serialize>(&self, result: &T, text: impl FnOnce(&T) -> String) -> Result<()> {
        self.end_progress();
        let output = if self.json {
            spelled_out(serde_json::to_string_pretty(result).map_err(|cause| Error::io("write JSON", cause))?)
        } else {
            printable(text(result).trim_end())
        };
        print(&(output + "\n"))
    }

    /// Like [`result`](Self::result), and keeps it in the state folder too. It stands even if that fails.
    pub(crate) fn kept_result<T: Serialize>(
        &self,
        result: &T,
        text: impl FnOnce(&T) -> String,
    ) -> Result<()> {
        let kept = StateDir::default().keep(result);
        self.result(result, text)?;
        match kept {
            Ok(_) if self.quiet => {}
            Ok(path) => self.note(&format!("Saved as {}", path.display())),
            Err(error) => self.note(&format!("The result was not saved: {}", error.message())),
        }
        Ok(())
    }

    /// Like [`result`](Self::result), for text that is to be saved: off a terminal, no character is escaped.
    pub(crate) fn file<T: Serialize>(&self, result: &T, contents: &str) -> Result<()> {
        if self.json || io::stdout().is_terminal() {
            return self.result(result, |_| contents.to_owned());
        }
        print(contents)
    }

    /// Steps show beside a spinner on a terminal, and a line each in a log.
    pub(crate) fn progress(&self) -> Progress {
        if self.quiet {
            return Progress::default();
        }
        let (console, last) = (self.clone(), Mutex::new(String::new()));
        let is_repeat = move |message: &str| {
            last.lock().is_ok_and(|mut last| std::mem::replace(&mut *last, message.to_owned()) == message)
        };
        Progress::new(move |event| match event {
            Event::Step { message } if !console.spinner.is_hidden() => {
                console.spinner.enable_steady_tick(Duration::from_millis(200));
                console.spinner.set_message(printable(message).replace('\n', " "));
            }
            Event::Step { message } if is_repeat(message) => {}
            Event::Step { message } | Event::Note { message } => console.note(message),
            _ => {}
        })
    }

    /// Yes under `--yes`, else the user's answer, and no where there is no terminal to ask at.
    pub(crate) fn confirm(&self, yes: bool) -> Confirm {
        if yes {
            return Confirm::yes();
        }
        if !self.can_ask {
            return Confirm::default();
        }
        let spinner = self.spinner.clone();
        Confirm::new(move |question| {
            spinner.suspend(|| {
                let _ = write!(io::stderr(), "{} [y/N] ", printable(question));
                let mut answer = String::new();
                io::stdin().read_line(&mut answer).is_ok()
                    && matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")
            })
        })
    }

    pub(crate) fn note(&self, message: &str) {
        let _ = self.spinner.suspend(|| writeln!(io::stderr(), "{}", printable(message)));
    }

    pub(crate) fn error(&self, error: &str) {
        self.end_progress();
        self.note(&format!("error: {error}"));
    }

    pub(crate) fn end_progress(&self) {
        self.spinner.finish_and_clear();
    }
}

/// A reader that has had enough, as `head` does, is no failure.
fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => Err(Error::io("write the result", cause)),
        _ => Ok(()),
    }
}
