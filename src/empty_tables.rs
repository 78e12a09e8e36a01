//! Tables with no rows, on which every plan is fast and no advice can show a gain.

use std::collections::BTreeSet;
use std::time::Duration;

use afs_bench::or_nothing;
use afs_core::{Evidence, Operator, QueryExecutor, Reach, Result, TableKind, TableName};

const LIMIT: Duration = Duration::from_secs(10);

/// Names those that these statements read, as a reason why having no advice shows nothing. The session is on a
/// fork, in no transaction.
pub(crate) async fn empty_tables(
    session: &dyn QueryExecutor,
    statements: &[(&Evidence, &Reach)],
) -> Result<Option<String>> {
    let tables: BTreeSet<_> = statements.iter().flat_map(|(evidence, reach)| read(evidence, reach)).collect();
    let mut empty = Vec::new();
    for table in tables {
        empty.extend(is_empty(session, table).await?.then(|| table.to_string()));
    }
    Ok((!empty.is_empty()).then(|| {
        format!("No gain can show on an empty table, and there are no rows in {}.", empty.join(", "))
    }))
}

pub(crate) async fn is_empty(session: &dyn QueryExecutor, table: &TableName) -> Result<bool> {
    let rows = or_nothing(session.query(&format!("SELECT 1 FROM {table} LIMIT 1"), LIMIT).await)?;
    Ok(rows.is_some_and(|rows| rows.is_empty()))
}

fn read<'e>(evidence: &'e Evidence, reach: &'e Reach) -> Vec<&'e TableName> {
    let scans = evidence.plan.nodes().filter(|node| node.operator() != Operator::ModifyTable);
    let mut names: Vec<_> = scans.filter_map(|node| node.table.as_ref()).collect();
    // A function can hide a scan, and a planner can leave them all out.
    if (names.is_empty() || reach.hides_plans) && !evidence.statement.kind.is_write() {
        names.extend(&reach.tables);
    }
    let tables = names.into_iter().filter_map(|name| evidence.catalog.table(name));
    let stored = tables.filter(|table| !matches!(table.kind, TableKind::View | TableKind::Foreign));
    let whole = stored.filter_map(|table| evidence.catalog.lineage(evidence.catalog.root(table)).pop());
    whole.map(|table| &table.name).collect()
}
