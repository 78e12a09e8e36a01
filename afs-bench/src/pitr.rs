//! Checks that a provider can fork a database as it was at a given moment.
//!
//! Two empty tables are made on the source, one before that moment and one after. A true fork of the moment has
//! the first and lacks the second. The second's absence alone would prove nothing: an old or empty fork lacks it too.

use std::time::{Duration, Instant};

use afs_core::{
    Application, Database, Error, ErrorKind, FORMAT_VERSION, Fork, ForkProvider, ForkRequest, Phase,
    PitrValidation, Progress, QueryExecutor, Result,
};
use jiff::{SignedDuration, Timestamp};

const STATEMENT_LIMIT: Duration = Duration::from_secs(60);
const FORK_TARGET_MS: u64 = 10_000;

/// Runs the check. Sessions on `source` must be able to write.
pub async fn validate(
    source: &dyn Database,
    forks: &dyn ForkProvider,
    progress: &Progress,
) -> PitrValidation {
    let mut found = PitrValidation::default();
    (found.format_version, found.command) = (FORMAT_VERSION, "validate-pitr".to_owned());
    let markers = Markers { session: None, made: Vec::new() };
    let mut check =
        Check { source, forks, progress, found, markers, earlier_forks: None, leftovers: Vec::new() };
    let failure = check.run().await.err();
    check.clean_up().await;
    let errors: Vec<_> = failure.iter().chain(&check.leftovers).map(Error::to_string).collect();
    (check.found.cleanup_ok, check.found.error) = (check.leftovers.is_empty(), errors.join("\n"));
    check.found
}

struct Check<'a> {
    source: &'a dyn Database,
    forks: &'a dyn ForkProvider,
    progress: &'a Progress,
    found: PitrValidation,
    markers: Markers,
    /// Those that were there before, which are not this check's to answer for.
    earlier_forks: Option<Vec<String>>,
    leftovers: Vec<Error>,
}

impl Check<'_> {
    async fn run(&mut self) -> Result<()> {
        if !self.forks.goes_back_in_time() {
            return Err(Error::unsupported("a fork of an earlier moment").with_hint("use --fork tiger"));
        }
        self.progress.enter(Phase::Reading).step("Signing in");
        self.earlier_forks = Some(self.forks.list().await?.into_iter().map(|fork| fork.id).collect());
        // A source that cannot take the tables is found out before any fork is paid for.
        let began = self.server_time().await?;
        let stem = format!("afs_tmp_validation_{}", began.as_microsecond());
        let (earlier, later) = (format!("{stem}_before"), format!("{stem}_after"));
        self.progress.note(format!(
            "Making the empty tables {earlier} and {later} on the source, to drop at the end."
        ));
        self.mark(&earlier).await?;
        // Providers may keep only whole seconds, so the moment is one, with a clear second on its later side.
        let moment =
            Timestamp::from_second(self.server_time().await?.as_second() + 1).map_err(unreadable_time)?;

        self.time_ordinary_fork().await?;

        while self.server_time().await? <= moment + SignedDuration::from_secs(1) {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        self.mark(&later).await?;
        self.found.pitr_timestamp = Some(moment.to_string());
        let fork =
            self.fork(Some(moment)).await.map_err(|error| error.context(format!("the fork of {moment}")))?;
        let objects = async { fork.connect(&Application::default()).await?.inventory().await }.await;
        self.delete(fork).await;
        let objects = objects?;
        let has = |table: &str| objects.iter().any(|object| object.name.name == table);
        let fault = match (has(&earlier), has(&later)) {
            (true, false) => {
                self.found.rollback_ok = true;
                return Ok(());
            }
            (_, true) => "has a table that was made after it: the provider did not go back in time",
            (false, false) => "lacks a table that was made before it: it is older, or of another database",
        };
        Err(Error::new(ErrorKind::Fork, format!("the fork of {moment} {fault}")))
    }

    async fn time_ordinary_fork(&mut self) -> Result<()> {
        let began = Instant::now();
        let fork = self.fork(None).await?;
        let ms = u64::try_from(began.elapsed().as_millis()).unwrap_or(u64::MAX);
        (self.found.fork_create_duration_ms, self.found.fork_create_under_10s) =
            (Some(ms), ms <= FORK_TARGET_MS);
        let answer =
            async { fork.connect(&Application::default()).await?.query("SELECT 1", STATEMENT_LIMIT).await }
                .await;
        self.delete(fork).await;
        answer.map(drop).map_err(|error| error.context("the fork does not answer"))
    }

    async fn fork(&self, at: Option<Timestamp>) -> Result<Box<dyn Fork>> {
        let mut request = ForkRequest::default();
        (request.at, request.progress) = (at.map(|at| at.to_string()), self.progress.clone());
        request.tables = Some(Vec::new());
        request.progress.enter(Phase::Forking);
        self.forks.create(&request).await
    }

    async fn delete(&mut self, fork: Box<dyn Fork>) {
        self.progress.enter(Phase::CleaningUp).step("Deleting the fork");
        self.leftovers.extend(fork.delete().await.err());
    }

    async fn server_time(&self) -> Result<Timestamp> {
        let session = self.source.connect(&Application::default()).await?;
        let rows = session
            .query("SELECT CAST(extract(epoch FROM now()) * 1000000 AS bigint)", STATEMENT_LIMIT)
            .await?;
        let text = rows.into_iter().flatten().flatten().next().unwrap_or_default();
        Timestamp::from_microsecond(text.parse().map_err(unreadable_time)?).map_err(unreadable_time)
    }

    async fn mark(&mut self, table: &str) -> Result<()> {
        // Forks take minutes, in which an idle connection may have been cut.
        let session = self.markers.session.insert(self.source.connect(&Application::default()).await?);
        self.markers.made.push(table.to_owned());
        let made = session.execute(&format!("CREATE TABLE {table} (id integer)"), STATEMENT_LIMIT).await;
        // Where the server turned it down there is nothing to drop. A lost answer may hide a table.
        if made.as_ref().is_err_and(|error| matches!(error.kind(), ErrorKind::Database | ErrorKind::Input)) {
            self.markers.made.pop();
        }
        made.map_err(|error| error.context("could not make a table on the source"))
    }

    async fn clean_up(&mut self) {
        if !self.markers.made.is_empty() {
            let sql = self.markers.drop_sql();
            let dropped = async {
                self.source.connect(&Application::default()).await?.execute(&sql, STATEMENT_LIMIT).await
            }
            .await;
            self.markers.made.clear();
            self.leftovers.extend(
                dropped.err().map(|error| error.context("tables are left on the source").with_hint(sql)),
            );
        }
        let Some(earlier) = &self.earlier_forks else { return };
        match self.forks.list().await {
            Ok(forks) => {
                let left = forks.iter().filter(|fork| {
                    fork.state == afs_core::ForkState::Abandoned && !earlier.contains(&fork.id)
                });
                self.leftovers.extend(left.map(|fork| {
                    Error::new(ErrorKind::Fork, format!("the fork {} is left", fork.id))
                        .with_hint("run `afs forks clean`")
                }));
            }
            Err(error) => self.leftovers.push(error.context("could not see whether a fork is left")),
        }
    }
}

/// The tables on the source. If the check is cancelled, a task of their own drops them.
struct Markers {
    session: Option<Box<dyn QueryExecutor>>,
    made: Vec<String>,
}

impl Markers {
    fn drop_sql(&self) -> String {
        self.made.iter().map(|table| format!("DROP TABLE IF EXISTS {table};")).collect::<Vec<_>>().join(" ")
    }
}

impl Drop for Markers {
    fn drop(&mut self) {
        let session = self.session.take().filter(|_| !self.made.is_empty());
        if let (Some(session), Ok(runtime)) = (session, tokio::runtime::Handle::try_current()) {
            let sql = self.drop_sql();
            runtime.spawn(async move { session.execute(&sql, STATEMENT_LIMIT).await });
        }
    }
}

fn unreadable_time(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Database, format!("could not read the server's clock: {cause}"))
}
