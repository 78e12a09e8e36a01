//! The source's schema, dumped once and restored in two halves, before and after the rows.

use std::fs::File;
use std::io::Seek;
use std::process::{Output, Stdio};

use afs_core::{Error, ErrorKind, Result};
use tokio::net::UnixListener;
use tokio::process::Command;

use super::relay;
use crate::fork::disk;
use crate::fork::link::Link;
use crate::server::home::Home;
use crate::server::programs::missing;
use crate::{Postgres, Programs};

/// Dropping a restored subscription would delete the source's replication slot on its publisher.
const DUMP_OPTIONS: &str = "--schema-only --format=custom --compress=0 --encoding=UTF8 --no-subscriptions \
    --no-publications --no-security-labels --no-comments --no-password --username=afs --dbname=source --port=5432";

pub(in crate::fork) struct Schema {
    programs: Programs,
    /// It has no name, so nothing can leave it behind.
    archive: File,
    /// What could not be restored.
    pub(super) failures: Vec<String>,
}

/// pg_dump refuses a newer server, and the nearer its version the likelier its output is to be understood.
pub(in crate::fork) fn programs_for(source_major: u32) -> Result<Programs> {
    let able = Programs::installed()?.into_iter().filter(|programs| programs.major() >= source_major);
    able.min_by_key(Programs::major).ok_or_else(|| missing("client", Some(source_major)))
}

impl Schema {
    pub(in crate::fork) async fn dump(programs: Programs, source: &Link, left_out: &[u32]) -> Result<Self> {
        let failed = |cause| Error::io("run pg_dump", cause);
        let archive = tempfile::tempfile().map_err(failed)?;
        let folder = Home::create(None, "")?;
        let listener = UnixListener::bind(folder.path().join(".s.PGSQL.5432")).map_err(failed)?;
        let mut command = Command::from(programs.command("pg_dump"));
        command.args(DUMP_OPTIONS.split_whitespace()).arg("--host").arg(folder.path());
        command.args(["--exclude-table", relay::LEFT_OUT]);
        command.stdin(Stdio::null()).stdout(archive.try_clone().map_err(failed)?);
        let mut finished = Box::pin(finish(command));
        let output = tokio::select! {
            output = &mut finished => output,
            accepted = listener.accept() => {
                relay::serve(accepted.map_err(failed)?.0, source, left_out).await.map_err(|error| error.context("could not read the source's schema"))?;
                finished.await
            }
        };
        let output = output.map_err(failed)?;
        if !output.status.success() {
            return Err(failed(std::io::Error::other(String::from_utf8_lossy(&output.stderr).trim())));
        }
        Ok(Self { programs, archive, failures: Vec::new() })
    }

    /// One half as SQL.
    pub(in crate::fork) async fn script(&mut self, section: &str) -> Result<String> {
        let failed = |cause| Error::io("run pg_restore", cause);
        self.archive.rewind().map_err(failed)?;
        let mut command = Command::from(self.programs.command("pg_restore"));
        command.args(["--section", section, "--no-tablespaces", "--file=-"]);
        command.stdin(self.archive.try_clone().map_err(failed)?).stdout(Stdio::piped());
        let output = finish(command).await.map_err(failed)?;
        match output.status.success() {
            true => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
            false => Err(failed(std::io::Error::other(String::from_utf8_lossy(&output.stderr).trim()))),
        }
    }

    /// Goes on past an object that cannot be made. Whether that object matters is judged afterwards.
    pub(super) async fn restore(&mut self, section: &str, fork: &Postgres, options: &[&str]) -> Result<()> {
        let failed = |cause| Error::io("run pg_restore", cause);
        self.archive.rewind().map_err(failed)?;
        let mut command = Command::from(self.programs.command("pg_restore"));
        command.args(["--section", section, "--no-tablespaces", "--no-password", "--dbname="]).args(options);
        command.envs(fork.libpq_environment()).env("LC_ALL", "C");
        command.env("PGOPTIONS", "-c default_transaction_read_only=off -c maintenance_work_mem=256MB");
        command.stdin(self.archive.try_clone().map_err(failed)?).stdout(Stdio::null());
        let output = finish(command).await.map_err(failed)?;
        let complaints = String::from_utf8_lossy(&output.stderr);
        if disk::reports_full(&complaints) {
            return Err(disk::full());
        }
        if !output.status.success() && !complaints.contains("errors ignored on restore") {
            return Err(Error::new(
                ErrorKind::Fork,
                format!("the schema could not be restored: {}", complaints.trim()),
            ));
        }
        let errors =
            complaints.lines().filter_map(|line| line.split_once("ERROR:")).map(|(_, cause)| cause.trim());
        // A newer pg_restore sets this on servers that do not have it.
        self.failures
            .extend(errors.filter(|cause| !cause.contains("\"transaction_timeout\"")).map(str::to_owned));
        Ok(())
    }
}

async fn finish(mut command: Command) -> std::io::Result<Output> {
    command.stderr(Stdio::piped()).kill_on_drop(true).process_group(0).spawn()?.wait_with_output().await
}
