//! Makes an input from a live PostgreSQL database, by reading only.

mod plans;
mod samples;
mod tables;
mod workload;

use std::time::Duration;

use afs_core::{Application, Engine, Result};
use afs_recommend::Input;

use crate::Target;

const LIMIT: Duration = Duration::from_secs(60);

/// Reads the target's catalog, column statistics, TOAST sizes and `pg_stat_statements`.
///
/// A role with `pg_read_all_stats` and `SELECT` on the tables sees everything; the input's notes say what a
/// lesser one missed. No value from a table is kept: only sizes, and the names of fields that most documents
/// have.
pub async fn collect(target: &Target) -> Result<Input> {
    target.require_postgres("recommend --db").and(target.refuse_snapshot("recommend"))?;
    let session = target.source()?.connect(&Application::default()).await?;
    let mut input = Input::default();
    (input.engine, input.database) = (Some(Engine::PostgreSql), Some(session.database().identity.clone()));
    workload::read(&*session, &mut input).await?;
    let catalog = session.catalog(None).await?;
    tables::read(&*session, &catalog, &mut input).await?;
    workload::drop_catalog_queries(&mut input);
    plans::read(&*session, &catalog, &mut input).await?;
    Ok(input)
}
