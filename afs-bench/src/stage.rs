//! A proposal's changes, built in a transaction that is still open.

use std::time::{Duration, Instant};

use afs_core::units::milliseconds;
use afs_core::{
    Call, Change, Error, ErrorKind, Object, QueryExecutor, Result, Statement, StatementKind, Storage,
};
use afs_sql::{Mode, Script};

use crate::audit::{Difference, inventory};

/// Changes that are in place, and what building them showed.
#[derive(Clone, Debug, Default)]
pub struct Stage {
    /// How long their setup took.
    pub build_ms: f64,
    /// How long their materialized views took to refresh.
    pub refresh_ms: Option<f64>,
    /// Whether the planner would pass over an index of theirs until it is committed.
    pub has_unusable_index: bool,
    pub(crate) changes: Vec<Change>,
    pub(crate) undo: String,
    /// Whether a second session would have to wait for the transaction.
    pub(crate) locks_readers: bool,
    storage: Option<Storage>,
    before: Vec<Object>,
}

impl Stage {
    /// Opens a transaction and builds the changes in it, then checks what they did and rehearses their undo.
    pub(crate) async fn build(lab: &dyn QueryExecutor, changes: &[Change], limit: Duration) -> Result<Self> {
        let Script { setup, undo, .. } = afs_sql::script(changes, Mode::Transaction);
        let mut stage = Self { changes: changes.to_vec(), undo: undo.join(";\n"), ..Self::default() };
        let before = inventory(lab, changes).await?;
        lab.begin().await?;
        stage.build_ms = run(lab, &setup, limit).await.map_err(|e| e.context("its setup failed"))?;
        let after = inventory(lab, changes).await?;
        let difference = Difference::between(&before, &after);
        difference.check_declared(changes)?;
        check_grants(lab, changes, limit).await?;
        stage.storage = difference.storage();
        stage.has_unusable_index = difference.has_unusable_index();

        lab.begin().await?;
        let refresh = afs_sql::refresh(changes);
        if !refresh.is_empty() {
            stage.refresh_ms = Some(run(lab, &refresh, limit).await?);
        }
        rehearse_undo(lab, changes, &undo, &before, limit).await?;
        lab.rollback().await?;
        Ok(Self { before, ..stage })
    }

    /// The space that they take, where that is known.
    pub fn storage(&self) -> Option<Storage> {
        if self.changes.is_empty() { Some(Storage { bytes: 0, measured: true }) } else { self.storage }
    }

    /// Measures the changes' size again, for an engine that knows it only after a commit.
    pub(crate) async fn weigh_if_unknown(&mut self, lab: &dyn QueryExecutor) -> Result<()> {
        if self.storage.is_none() {
            self.storage = Difference::between(&self.before, &inventory(lab, &self.changes).await?).storage();
        }
        Ok(())
    }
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
