//! A proposal's changes, built in a transaction that is still open.

use std::time::{Duration, Instant};

use afs_core::{
    Call, Change, Error, ErrorKind, Object, QueryExecutor, Result, Statement, StatementKind, Storage,
};
use afs_sql::{Mode, Script};

use crate::audit::{Difference, inventory};
use crate::sampling::milliseconds;

/// Where the control runs while the changes are in place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Control {
    /// In the same session, because nothing was built. Two sessions can differ in speed by luck.
    Same,
    /// In a second session, which reads the same pages and does not see the changes.
    Beside,
    /// In the same session after the undo, in a savepoint: a second session's write would wait for the lock.
    Undone,
    /// On a second fork.
    Apart,
}

pub(crate) struct Stage {
    pub(crate) changes: Vec<Change>,
    pub(crate) script: Script,
    pub(crate) control: Control,
    pub(crate) build_ms: f64,
    pub(crate) refresh_ms: Option<f64>,
    pub(crate) storage: Option<Storage>,
    /// Rolling back will not make the fork as the source is.
    pub(crate) spoils_fork: bool,
    pub(crate) has_unusable_index: bool,
    before: Vec<Object>,
}

impl Stage {
    /// Opens a transaction and builds the changes in it, then checks what they did and rehearses their undo.
    pub(crate) async fn build(lab: &dyn QueryExecutor, changes: &[Change], limit: Duration) -> Result<Self> {
        let mut stage = Self {
            changes: changes.to_vec(),
            script: afs_sql::script(changes, Mode::Transaction),
            control: Control::Same,
            build_ms: 0.0,
            refresh_ms: None,
            storage: Some(Storage { bytes: 0, measured: true }),
            spoils_fork: false,
            has_unusable_index: false,
            before: Vec::new(),
        };
        if changes.is_empty() {
            return Ok(stage);
        }
        let before = inventory(lab, changes).await?;
        lab.begin().await?;
        stage.build_ms =
            run(lab, &stage.script.setup, limit).await.map_err(|e| e.context("its setup failed"))?;
        let after = inventory(lab, changes).await?;
        let difference = Difference::between(&before, &after);
        difference.check_declared(changes)?;
        check_grants(lab, changes, limit).await?;
        stage.storage = difference.storage();
        stage.has_unusable_index = difference.has_unusable_index();

        lab.begin().await?;
        let refresh = refresh_statements(changes);
        if !refresh.is_empty() {
            stage.refresh_ms = Some(run(lab, &refresh, limit).await?);
        }
        rehearse_undo(lab, changes, &stage.script.undo, &before, limit).await?;
        lab.rollback().await?;
        Ok(Self { before, ..stage })
    }

    /// Measures the changes' size again, for an engine that knows it only after a commit.
    pub(crate) async fn weigh_if_unknown(&mut self, lab: &dyn QueryExecutor) -> Result<()> {
        if self.storage.is_none() {
            self.storage = Difference::between(&self.before, &inventory(lab, &self.changes).await?).storage();
        }
        Ok(())
    }
}

/// The statements that bring a proposal's materialized views and summary tables up to date.
pub fn refresh_statements(changes: &[Change]) -> Vec<String> {
    afs_sql::refresh(changes)
}

/// A view is filled by its owner, so the application may read one only if it could run the query and see as much.
async fn check_grants(lab: &dyn QueryExecutor, changes: &[Change], limit: Duration) -> Result<()> {
    for change in changes {
        let Change::MaterializedView { query, reader: Some(role), .. } = change else { continue };
        let call = Call::new(Statement::new(query, StatementKind::Select), limit);
        let objection = format!("its view would show {role} more than it may read");
        lab.explain(&call).await.map_err(|error| error.context(&objection))?;
        let reach = lab.reach(&call).await?;
        let catalog = lab.catalog(Some(&reach.tables)).await?;
        let is_filtered = |name| catalog.table(name).is_some_and(|table| table.row_security);
        if !reach.complete || reach.tables.iter().any(is_filtered) {
            return Err(Error::refused(objection + ", through row-level security or a function"));
        }
    }
    Ok(())
}

async fn rehearse_undo(
    lab: &dyn QueryExecutor,
    changes: &[Change],
    undo: &[String],
    first: &[Object],
    limit: Duration,
) -> Result<()> {
    run(lab, undo, limit).await.map_err(|error| error.context("its undo failed"))?;
    match Difference::between(first, &inventory(lab, changes).await?).example() {
        Some(name) => Err(Error::new(ErrorKind::Database, format!("its undo did not bring back {name}"))),
        None => Ok(()),
    }
}

async fn run(lab: &dyn QueryExecutor, statements: &[String], limit: Duration) -> Result<f64> {
    let started = Instant::now();
    for sql in statements {
        lab.execute(sql, limit.saturating_sub(started.elapsed()).max(Duration::from_secs(1))).await?;
    }
    Ok(milliseconds(started.elapsed()))
}
