//! New constraints that the application's own rows have broken. A write that passed on a few values may fail on the next.

use std::collections::BTreeSet;

use afs_bench::or_nothing;
use afs_core::check::Check;
use afs_core::{Application, ErrorKind, QueryExecutor, Result, StatementKind, Table, quote_ident};

use super::checker::Checker;
use crate::workload::{Admitted, naming};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rule {
    /// What follows `FROM the_table AS own` in a query for the rows that break it.
    breach: String,
    columns: Vec<String>,
    /// Whether it is tested when a row's other columns change.
    is_check: bool,
}

/// Each with what to call it.
fn rules(table: &Table) -> Vec<(String, Rule)> {
    let listed = |alias: &str, columns: &[String]| {
        Vec::from_iter(columns.iter().map(|name| format!("{alias}.{}", quote_ident(name)))).join(", ")
    };
    let on = |columns: &[String], rest: String| {
        let breach = format!("WHERE ({}) IS NOT NULL {rest}", listed("own", columns));
        Rule { breach, columns: columns.to_vec(), is_check: false }
    };
    let check = |sql: &str| {
        let columns = afs_sql::names_in(sql).unwrap_or_default();
        Rule { breach: format!("WHERE NOT ({sql})"), columns, is_check: true }
    };
    let mut rules =
        Vec::from_iter(table.checks.iter().map(|(name, sql)| (format!("check {name}"), check(sql))));
    for column in table.columns.iter().filter(|column| column.not_null) {
        let sql = format!("{} IS NOT NULL", quote_ident(&column.name));
        rules.push((format!("NOT NULL on {}", column.name), check(&sql)));
    }
    for key in &table.unique_keys {
        let rest = format!("GROUP BY {} HAVING count(*) > 1", listed("own", &key.columns));
        rules.push((format!("unique key {}", key.name), on(&key.columns, rest)));
    }
    for key in &table.foreign_keys {
        let (own, theirs) = (listed("own", &key.columns), listed("other", &key.referenced_columns));
        let rest =
            format!("AND NOT EXISTS (SELECT FROM {} AS other WHERE ({theirs}) = ({own}))", key.references);
        rules.push((format!("foreign key {}", key.name), on(&key.columns, rest)));
    }
    rules.iter_mut().for_each(|(_, rule)| rule.columns.retain(|name| table.column(name).is_some()));
    rules
}

/// Whether a write may store a value of its own in one of a table's columns.
fn may_store(write: &Admitted, table: &Table, columns: &[String]) -> bool {
    let statement = &write.call.statement;
    let named = match statement.kind {
        StatementKind::Update => afs_sql::updated_columns(&statement.sql),
        _ => afs_sql::names_in(&statement.sql).unwrap_or_default(),
    };
    // It writes through a function, or fills the columns by their places.
    let names_none = !named.iter().any(|name| table.column(name).is_some());
    names_none || !write.reach.bodies.is_empty() || named.iter().any(|name| columns.contains(name))
}

impl Checker<'_> {
    pub async fn name_broken_rules(&mut self, queue: &[&Admitted], result: &mut Check) -> Result<()> {
        let [before, after] = self.bench.sides(&Application::default()).await?;
        for name in &self.touched.narrowed {
            let writes = Vec::from_iter(queue.iter().filter(|it| {
                it.call.statement.kind != StatementKind::Delete
                    && it.reach.written.contains(name)
                    && !self.options.accepted.contains(&it.entry.id)
            }));
            let Some(old) = writes.iter().find_map(|it| it.catalog.table(name)) else { continue };
            let catalog =
                or_nothing(after.catalog(Some(std::slice::from_ref(name))).await)?.unwrap_or_default();
            let known = BTreeSet::from_iter(rules(old).into_iter().map(|(_, rule)| rule));
            for (what, rule) in catalog.table(name).map(rules).unwrap_or_default() {
                let is_broken = async |side: &dyn QueryExecutor| {
                    let sql = format!("SELECT 1 FROM {name} AS own {} LIMIT 1", rule.breach);
                    match side.query(&sql, self.options.statement_timeout).await {
                        Err(error) if error.kind() == ErrorKind::Timeout => Ok(true),
                        // Its column may be new.
                        rows => or_nothing(rows).map(|rows| rows.is_some_and(|rows| !rows.is_empty())),
                    }
                };
                if known.contains(&rule) {
                    continue;
                }
                let is_broken_now = is_broken(after).await?;
                if is_broken_now || is_broken(before).await? {
                    let at_risk = writes
                        .iter()
                        .filter(|it| is_broken_now && rule.is_check || may_store(it, old, &rule.columns));
                    let why = format!(
                        "Today's rows of {name} break the new {what}, so these can fail on such values"
                    );
                    result.inconclusive.extend(naming(&Vec::from_iter(at_risk.map(|it| &it.entry.id)), &why));
                }
            }
        }
        Ok(())
    }
}
