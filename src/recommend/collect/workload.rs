//! The statements that ran, from `pg_stat_statements`.

use std::collections::HashSet;

use afs_core::{Call, Error, ErrorKind, QueryExecutor, Result, Statement, StatementKind};
use afs_postgres::workload::{Collector, read_statistics};
use afs_recommend::{Input, Query};
use serde_json::Value;

use super::LIMIT;

/// Only the costliest statements are planned. The joins of the others get an even share of their time.
const MOST_PLANS: usize = 200;
/// All that a join's share needs of a plan.
const PLAN_FIELDS: [&str; 5] = ["Node Type", "Parent Relationship", "Relation Name", "Total Cost", "Plans"];
const TURN_ON: &str = "add pg_stat_statements to shared_preload_libraries, restart the server, run CREATE \
    EXTENSION pg_stat_statements in this database, and let the application run for a day";

pub(super) async fn read(session: &dyn QueryExecutor, input: &mut Input) -> Result<()> {
    let statistics = read_statistics(session).await.map_err(|error| match error.kind() {
        ErrorKind::Input => error.with_hint(TURN_ON),
        _ => error,
    })?;
    input.snapshot_duration_hours = statistics.hours.filter(|hours| *hours > 0.0);
    if input.snapshot_duration_hours.is_none() {
        input
            .collection_notes
            .push("pg_stat_statements does not say when it was reset; a day is assumed.".to_owned());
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

    // One name for all, since `pg_stat_statements` keeps an entry for each.
    let (mut plans, name) = (0, format!("afs_call_{}", uuid::Uuid::new_v4().simple()));
    for entry in capture.entries.iter().filter(|entry| entry.calls > 0.0) {
        let Some(statement) = entry.samples.first() else { continue };
        let mut query = Query::default();
        query.query_id = Some(entry.id.clone());
        query.sql_text.clone_from(&statement.sql);
        query.executions = entry.calls as u64;
        query.avg_elapsed_time_ms = entry.total_ms.unwrap_or(0.0) / entry.calls;
        query.avg_rows = entry.rows.map(|rows| rows / entry.calls);
        if plans < MOST_PLANS && statement.kind == StatementKind::Select {
            plans += 1;
            let plan = generic_plan(session, statement, &name).await;
            query.plan =
                plan.inspect_err(|error| tracing::debug!(id = entry.id, %error, "no plan")).ok().flatten();
        }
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

/// The plan for no particular parameters, if it has a join. The statement does not run.
async fn generic_plan(
    session: &dyn QueryExecutor,
    statement: &Statement,
    name: &str,
) -> Result<Option<Value>> {
    // Any role can put text in the statistics. The server describes only what is a single statement.
    let parameters = session.describe(&Call::new(statement.clone(), LIMIT)).await?.parameters;
    let list =
        |items: Vec<&str>| if items.is_empty() { String::new() } else { format!("({})", items.join(", ")) };
    let types = list(parameters.iter().map(|parameter| parameter.type_name.as_str()).collect());
    let script = format!(
        "SET LOCAL plan_cache_mode = force_generic_plan; PREPARE {name}{types} AS {}\n;\
         EXPLAIN (FORMAT JSON) EXECUTE {name}{}; DEALLOCATE {name}",
        statement.sql,
        list(vec!["NULL"; parameters.len()])
    );
    let rows = session.query(&script, LIMIT).await;
    if rows.is_err() {
        // A prepared statement outlives the rollback, if it came to exist.
        let _ = session.query(&format!("DEALLOCATE {name}"), LIMIT).await;
    }
    let text = rows?.into_iter().flatten().flatten().next().unwrap_or_default();
    let mut explained: Value =
        serde_json::from_str(&text).map_err(|cause| Error::io("read a plan", cause))?;
    let mut plan = explained.pointer_mut("/0/Plan").map(Value::take).unwrap_or_default();
    Ok(trim(&mut plan).then_some(plan))
}

/// Drops what is not needed, and says whether the plan has a join.
fn trim(step: &mut Value) -> bool {
    let Some(fields) = step.as_object_mut() else { return false };
    let mut joins = fields.contains_key("Join Type");
    fields.retain(|name, _| PLAN_FIELDS.contains(&name.as_str()));
    for below in fields.get_mut("Plans").and_then(Value::as_array_mut).into_iter().flatten() {
        joins |= trim(below);
    }
    joins
}
