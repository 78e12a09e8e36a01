//! The statements that ran, from `pg_stat_statements`.

use std::collections::HashSet;

use afs_core::{ErrorKind, QueryExecutor, Result};
use afs_postgres::workload::{Collector, read_statistics};
use afs_recommend::{Input, Query};

const TURN_ON: &str = "add pg_stat_statements to shared_preload_libraries, restart the server, run CREATE \
    EXTENSION pg_stat_statements in this database, and let the application run for a day";

pub(super) async fn read(session: &dyn QueryExecutor, input: &mut Input) -> Result<()> {
    let statistics = read_statistics(session).await.map_err(|error| match error.kind() {
        ErrorKind::Input => error.with_hint(TURN_ON),
        _ => error,
    })?;
    input.snapshot_duration_hours = statistics.hours.filter(|hours| *hours > 0.0);
    if input.snapshot_duration_hours.is_none() {
        input.collection_notes.push("pg_stat_statements does not say when it was reset.".to_owned());
    }
    let mut collector = Collector::default();
    collector.add_statistics(statistics);
    let capture = collector.finish(&session.database().name);
    input.collection_notes.extend(capture.warnings);
    let ignored = capture
        .ignored
        .iter()
        .map(|(reason, count)| format!("Left out of the workload: {count} ({reason})."));
    input.collection_notes.extend(ignored);

    for entry in capture.entries.iter().filter(|entry| entry.calls > 0.0) {
        let Some(statement) = entry.samples.first() else { continue };
        let mut query = Query::default();
        query.query_id = Some(entry.id.clone());
        query.sql_text.clone_from(&statement.sql);
        query.executions = entry.calls as u64;
        query.avg_elapsed_time_ms = entry.total_ms.unwrap_or(0.0) / entry.calls;
        query.avg_rows = entry.rows.map(|rows| rows / entry.calls);
        query.avg_pages = entry.recorded.pages;
        input.workload.queries.push(query);
    }
    Ok(())
}

/// Leaves out monitoring, which would each be listed for its unknown tables.
pub(super) fn drop_catalog_queries(input: &mut Input) {
    let tables = input.schema.tables.iter().map(|table| table.name.as_str());
    let own: HashSet<&str> = tables.chain(input.schema.views.iter().map(|view| view.name.as_str())).collect();
    let is_about_catalog = |query: &Query| {
        let names = afs_sql::names_in(&query.sql_text).unwrap_or_default();
        names.iter().any(|name| name.starts_with("pg_") || name == "information_schema")
            && !names.iter().any(|name| own.contains(name.as_str()))
    };
    let before = input.workload.queries.len();
    input.workload.queries.retain(|query| !is_about_catalog(query));
    let dropped = before - input.workload.queries.len();
    if dropped > 0 {
        input
            .collection_notes
            .push(format!("Left out of the workload: {dropped} (only about the server itself)."));
    }
}
