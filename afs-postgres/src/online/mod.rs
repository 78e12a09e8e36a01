//! Changes to a live database, one [`Step`] at a time.
//!
//! A step is known to be done by what the catalog holds, never by a note that it was. So after a crash at any
//! point, the same steps can be run or undone again.

mod altered;
mod dropped;
mod lock;
mod patience;
mod presence;
mod step;

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use afs_core::apply::{Action, Blocking};
use afs_core::{
    Application, Database, DatabaseInfo, Error, ErrorKind, Phase, Progress, QueryExecutor, Result, TableName,
    quote_ident,
};

use self::patience::{Obstacle, Wait, Work};
pub use self::presence::Presence;
pub use self::step::{Step, steps};
use self::step::{Subject, oid_of};

/// The time limit of a question to the catalog.
const LIMIT: Duration = Duration::from_secs(30);
/// How long to wait for others when tidying up after the deadline has already passed.
const LAST_TRY: Duration = Duration::from_secs(1);

/// A role's own limits would cut a concurrent build short. The rest make the server notice soon that AFS is
/// gone, and let go of its locks. Each is set only where the server has it.
const SESSION_SETTINGS: &str = "SELECT set_config(name, value, false) FROM (VALUES
    ('statement_timeout', '0'), ('lock_timeout', '0'), ('transaction_timeout', '0'), ('idle_session_timeout', '0'),
    ('idle_in_transaction_session_timeout', '30s'), ('standard_conforming_strings', 'on'),
    ('tcp_keepalives_idle', '10'), ('tcp_keepalives_interval', '5'), ('tcp_keepalives_count', '4'),
    ('client_connection_check_interval', CASE WHEN version() ILIKE '%linux%' THEN '250' ELSE '0' END)
) wanted (name, value) JOIN pg_catalog.pg_settings USING (name)";

/// Records the steps durably. Nothing that it has not recorded is sent to the server.
pub type Record<'a> = &'a (dyn Fn(&[Step]) -> Result<()> + Sync);

/// How long AFS and the application may wait for each other.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OnlineOptions {
    /// How long one attempt waits for a lock that the application would queue behind.
    pub lock_timeout: Duration,
    /// How long one step waits for other sessions in all. Work that is getting on is never cut off.
    pub deadline: Duration,
    /// Where to say what is going on.
    pub progress: Progress,
}

impl Default for OnlineOptions {
    fn default() -> Self {
        let (lock_timeout, deadline) = (Duration::from_millis(200), Duration::from_secs(600));
        Self { lock_timeout, deadline, progress: Progress::default() }
    }
}

/// Two sessions on a primary: one holds the lock and does the work, and one watches it.
pub struct Online {
    worker: Box<dyn QueryExecutor>,
    observer: Box<dyn QueryExecutor>,
    /// The worker's process on the server.
    pid: u32,
    options: OnlineOptions,
}

async fn value(session: &dyn QueryExecutor, sql: &str) -> Result<Option<String>> {
    Ok(session.query(sql, LIMIT).await?.concat().into_iter().next().flatten())
}

impl Online {
    /// Connects, and refuses a server on which the work could not be done safely. It changes nothing.
    pub async fn open(
        writable: &dyn Database,
        source: &dyn Database,
        options: OnlineOptions,
    ) -> Result<Self> {
        let worker = writable.connect(&Application::default()).await?;
        if worker.database().standby {
            return Err(Error::refused("the server is a standby, which takes no changes")
                .with_hint("give the primary's URL"));
        }
        if value(&*worker, "SHOW transaction_read_only").await?.as_deref() != Some("off") {
            return Err(Error::refused("this login's transactions are read-only")
                .with_hint("log in as the tables' owner, without default_transaction_read_only"));
        }
        let observer = source.connect(&Application::default()).await?;
        let mut pids = Vec::new();
        for session in [&worker, &worker, &observer, &observer, &worker] {
            pids.push(value(&**session, "SELECT pg_backend_pid()").await?.and_then(|pid| pid.parse().ok()));
        }
        // A pooler that deals out transactions either reuses the last connection or takes each in turn.
        let steady = pids[0] == pids[1] && pids[0] == pids[4] && pids[2] == pids[3] && pids[0] != pids[2];
        let pid = pids[0].filter(|_| steady).ok_or_else(|| {
            Error::refused(
                "the connection goes through a pooler in transaction mode, which cannot hold a lock",
            )
            .with_hint("connect to the server itself, or through a pool in session mode")
        })?;
        worker.execute(SESSION_SETTINGS, LIMIT).await?;
        Ok(Self { worker, observer, pid, options })
    }

    /// The database that it is on.
    pub fn database(&self) -> &DatabaseInfo {
        self.worker.database()
    }

    /// The server's time, in RFC 3339.
    pub async fn now(&self) -> Result<String> {
        let sql = r#"SELECT to_char(clock_timestamp() AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"')"#;
        Ok(value(&*self.worker, sql).await?.unwrap_or_default())
    }

    /// Notes what a step made, if a crash or a later step has not let that be noted yet.
    async fn claim(&self, steps: &mut [Step], at: usize, record: Record<'_>) -> Result<()> {
        let step = &mut steps[at];
        if !step.proof.done {
            step.proof.made = self.find(step).await?.0;
            step.proof.attached = self.attached(step).await?;
            step.proof.done = true;
            record(steps)?;
        }
        Ok(())
    }

    /// Runs those of some steps that are not yet done. The caller has recorded them all.
    pub async fn apply(&self, steps: &mut [Step], some: Range<usize>, record: Record<'_>) -> Result<()> {
        for at in some {
            if self.is_pending(&steps[at]).await? {
                let step = steps[at].clone();
                self.options.progress.enter(Phase::Applying).step(format!(
                    "Step {} of {}: {}",
                    at + 1,
                    steps.len(),
                    headline(&step.action)
                ));
                let mut announce = |transaction| {
                    let proof = &mut steps[at].proof;
                    (proof.transaction, proof.made, proof.done) = (Some(transaction), Vec::new(), false);
                    record(steps)
                };
                self.run(&step, &mut announce)
                    .await
                    .map_err(|error| error.context(headline(&step.action)))?;
            }
            self.claim(steps, at, record).await?;
        }
        Ok(())
    }

    async fn run(&self, step: &Step, announce: &mut (dyn FnMut(String) -> Result<()> + Send)) -> Result<()> {
        let wait = &mut Wait::up_to(self.options.deadline);
        let work = work(step, &step.action, step.guard());
        match (&step.subject, &step.table) {
            (Subject::Index { name, draft, build }, Some(table)) => {
                self.build_draft(step, table, draft, build, wait).await?;
                let rename = format!("ALTER INDEX {draft} RENAME TO {}", quote_ident(&name.name));
                self.transact(&Work { sql: &rename, blocking: Blocking::Nothing, ..work }, wait, announce)
                    .await
            }
            (Subject::DroppedIndex { .. }, Some(table)) if work.blocking == Blocking::Nothing => {
                self.give_way(table, Obstacle::Anyone, wait).await?;
                // It runs in no transaction of AFS's.
                announce(String::new())?;
                self.watched(work.sql, wait).await
            }
            (Subject::Vacuum, _) => {
                announce(String::new())?;
                self.watched(work.sql, wait).await
            }
            _ => self.transact(&work, wait, announce).await,
        }
    }

    async fn build_draft(
        &self,
        step: &Step,
        table: &TableName,
        draft: &TableName,
        build: &str,
        wait: &mut Wait,
    ) -> Result<()> {
        let mut is_built = self.validity(draft).await? == Some(true);
        while !is_built {
            self.drop_draft(step, draft, wait).await?;
            let built = if step.action.blocking == Blocking::WritesByChunk {
                self.by_chunk(build, table, wait).await
            } else {
                self.give_way(table, Obstacle::WritersAndSnapshots, wait).await?;
                self.watched(build, wait).await.map(|()| true)
            };
            is_built = match built {
                Err(error) if error.kind() == ErrorKind::Timeout => {
                    return Err(match self.drop_draft(step, draft, &mut Wait::up_to(LAST_TRY)).await {
                        Ok(()) => error,
                        Err(_) => error
                            .context(format_args!("the unfinished index {draft} stays until the next run")),
                    });
                }
                built => built?,
            };
        }
        Ok(())
    }

    async fn drop_draft(&self, step: &Step, draft: &TableName, wait: &mut Wait) -> Result<()> {
        let drop = step.drop_draft(draft);
        match (self.validity(draft).await?, drop.blocking) {
            (None, _) => Ok(()),
            (_, Blocking::Nothing) => self.watched(&drop.sql, wait).await,
            _ => self.transact(&work(step, &drop, String::new()), wait, &mut |_| Ok(())).await,
        }
    }

    /// What would take the step's work back, as things stand.
    pub async fn planned_undo(&self, step: &Step) -> Result<Option<Action>> {
        Ok(match (&step.subject, self.presence(step).await?) {
            (Subject::Index { draft, .. }, Presence::Begun) => Some(step.drop_draft(draft)),
            (Subject::DroppedIndex { .. }, Presence::Begun) => step.undo.clone(),
            (Subject::Index { name, .. } | Subject::PartitionedIndex { name }, Presence::Ours) => {
                // An index that is attached goes with the whole, which is an earlier step.
                let attached =
                    format!("SELECT 1 FROM pg_catalog.pg_inherits WHERE inhrelid = {}", oid_of(name));
                let alone = value(&*self.worker, &attached).await?.is_none();
                step.undo.clone().filter(|_| alone)
            }
            (_, Presence::Ours) => {
                let mut undo = step.undo.clone();
                if let (Some(undo), Some(query)) = (&mut undo, step.later_targets()) {
                    let kept = self.worker.query(&query, LIMIT).await?.into_iter().flatten().flatten();
                    undo.sql.extend(kept.map(|sql| format!(";\n{sql}")));
                }
                undo
            }
            _ => None,
        })
    }

    /// Takes back what the steps made, the last first, and returns a sentence for each thing that it left.
    pub async fn undo(&self, steps: &mut [Step], record: Record<'_>) -> Result<Vec<String>> {
        let mut left = Vec::new();
        // Where one step would stop, it is better that none is undone.
        for at in 0..steps.len() {
            if self.presence(&steps[at]).await? == Presence::Ours {
                self.claim(steps, at, record).await?;
            }
        }
        for step in &*steps {
            let guard = step.undo_guard(steps);
            if !guard.is_empty()
                && let Some(undo) = self.planned_undo(step).await?
            {
                self.worker.execute(&guard, LIMIT).await.map_err(|error| error.context(headline(&undo)))?;
            }
        }
        for at in (0..steps.len()).rev() {
            let Some(undo) = self.planned_undo(&steps[at]).await? else {
                left.extend(steps[at].altered_since());
                continue;
            };
            if let Some((extension, joined)) =
                steps[at].creates().zip(self.joined_extension(&steps[at]).await?)
            {
                left.push(format!("The {extension} was left, since this would go with it: {joined}."));
                continue;
            }
            self.options.progress.enter(Phase::Undoing).step(format!("Undoing: {}", headline(&undo)));
            match self.take_back(&steps[at], &undo, steps[at].undo_guard(steps)).await {
                Err(error) if error.sqlstate() == Some("2BP01") && steps[at].table.is_none() => {
                    left.push(format!("Left in place, since others now use it: {}.", error.message()));
                }
                undone => undone.map_err(|error| error.context(headline(&undo)))?,
            }
        }
        for step in steps.iter().filter(|step| step.table.is_some()) {
            let (Some(name), presence) = (step.creates(), self.presence(step).await?) else { continue };
            match presence {
                Presence::Ours => {
                    left.push(format!("{name} was left: it is now part of somebody else's index."))
                }
                Presence::Taken => {
                    left.push(format!("{name} was left: it is not the one that this apply made."))
                }
                _ => {}
            }
        }
        let begun = steps.iter().filter(|step| step.proof.transaction.is_some());
        left.extend(
            BTreeSet::from_iter(begun.filter_map(Step::lasting_effect)).into_iter().map(str::to_owned),
        );
        Ok(left)
    }

    async fn take_back(&self, step: &Step, undo: &Action, guard: String) -> Result<()> {
        let wait = &mut Wait::up_to(self.options.deadline);
        if let Subject::DroppedIndex { index, draft } = &step.subject {
            return self.rebuild(step, index, draft).await;
        }
        let (Subject::Index { .. }, Some(table), Blocking::Nothing) =
            (&step.subject, &step.table, undo.blocking)
        else {
            return self.transact(&work(step, undo, guard), wait, &mut |_| Ok(())).await;
        };
        self.give_way(table, Obstacle::Anyone, wait).await?;
        // The name may have changed hands during the wait.
        if self.planned_undo(step).await?.as_ref() == Some(undo) {
            self.watched(&undo.sql, wait).await?;
        }
        Ok(())
    }
}

fn work<'a>(step: &'a Step, action: &'a Action, guard: String) -> Work<'a> {
    let lockable = !matches!(step.subject, Subject::View { .. });
    Work { sql: &action.sql, blocking: action.blocking, table: step.table.as_ref(), lockable, guard }
}

fn headline(action: &Action) -> String {
    let mut lines = action.sql.lines();
    let first = lines.next().unwrap_or_default();
    if lines.next().is_some() { format!("{first} ...") } else { first.to_owned() }
}
