//! Other statements on the rows that a write finds.

use std::ops::ControlFlow;

use afs_core::Engine;
use sqlparser::ast::{
    AssignmentTarget, Expr, FromTable, Ident, Query, Statement, TableFactor, TableWithJoins, Update,
    UpdateTableFromKind, Value, VisitorMut,
};

use crate::tree::uncast;

/// An `UPDATE`, with the name by which its table goes.
fn read(sql: &str) -> Option<(Update, Ident)> {
    let Statement::Update(update) = crate::parse(sql, Engine::PostgreSql).ok()?.pop()? else { return None };
    let TableFactor::Table { name, alias, .. } = &update.table.relation else { return None };
    let table = alias.as_ref().map(|alias| &alias.name).or(name.0.last()?.as_ident())?.clone();
    Some((update, table))
}

fn column(table: &Ident, target: &AssignmentTarget) -> Option<Expr> {
    let AssignmentTarget::ColumnName(column) = target else { return None };
    Some(Expr::CompoundIdentifier(vec![table.clone(), column.0.first()?.as_ident()?.clone()]))
}

fn tables(update: &Update) -> impl Iterator<Item = &TableWithJoins> {
    let others = update
        .from
        .iter()
        .flat_map(|(UpdateTableFromKind::AfterSet(from) | UpdateTableFromKind::BeforeSet(from))| from);
    [&update.table].into_iter().chain(others)
}

fn listed<'a>(tables: impl Iterator<Item = &'a TableWithJoins>) -> String {
    Vec::from_iter(tables.map(ToString::to_string)).join(", ")
}

/// A query for the rows that a statement changes, locks or copies, which a role that may only read can plan.
pub fn as_read(sql: &str) -> Option<String> {
    let query = |from: String, selection: &Option<Expr>| {
        format!(
            "SELECT * FROM {from} WHERE {}",
            selection.as_ref().map_or("true".to_owned(), ToString::to_string)
        )
    };
    struct Unlock;
    impl VisitorMut for Unlock {
        type Break = ();
        fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
            query.locks.clear();
            ControlFlow::Continue(())
        }
    }
    let mut statement = crate::parse(sql, Engine::PostgreSql).ok()?.pop()?;
    let _ = crate::walk::edit(&mut statement, &mut Unlock);
    match statement {
        Statement::Update(update) => Some(query(listed(tables(&update)), &update.selection)),
        Statement::Delete(delete) => {
            let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) = &delete.from;
            Some(query(listed(from.iter().chain(delete.using.iter().flatten())), &delete.selection))
        }
        Statement::Insert(insert) => Some(insert.source?.to_string()),
        Statement::Query(query) => Some(query.to_string()),
        _ => None,
    }
}

/// An `UPDATE` of the same rows that changes no value.
pub fn idle_update(sql: &str) -> Option<String> {
    let (mut update, table) = read(sql)?;
    update.returning = None;
    update.assignments.truncate(1);
    let first = update.assignments.first_mut()?;
    first.value = column(&table, &first.target)?;
    Some(Statement::Update(update).to_string())
}

/// A query that has a row unless the constants which an `UPDATE` sets are all in place. `None` where it sets none.
/// A time or a document counts only where nothing else is set, since later writes change those whatever they do.
pub fn pending_change(sql: &str, params: &[Option<String>]) -> Option<String> {
    let (update, table) = read(sql)?;
    let text = |value: &Value| match value {
        Value::Placeholder(name) => params.get(name[1..].parse::<usize>().ok()?.checked_sub(1)?)?.clone(),
        other => other.clone().into_string(),
    };
    let (mut telling, mut others) = (Vec::new(), Vec::new());
    for assignment in &update.assignments {
        if let Expr::Value(value) = uncast(&assignment.value) {
            let text = text(&value.value).unwrap_or_default();
            let is_time = text.get(4..5) == Some("-") && text.get(7..8) == Some("-");
            if is_time || text.starts_with(['{', '[']) { &mut others } else { &mut telling }.push(assignment);
        }
    }
    let changes = (if telling.is_empty() { others } else { telling })
        .into_iter()
        .filter_map(|it| Some(format!("{} IS DISTINCT FROM {}", column(&table, &it.target)?, it.value)))
        .reduce(|all, next| format!("{all} OR {next}"))?;
    let from = listed(tables(&update));
    let selection = update.selection.map_or("true".to_owned(), |it| it.to_string());
    Some(format!("SELECT 1 FROM {from} WHERE ({selection}) AND ({changes}) LIMIT 1"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_keep_the_rows() {
        let sql = "UPDATE s.a SET n = $1, m = m + 2, at = $3, j = '{}' WHERE id = $2";
        assert_eq!(idle_update(sql).unwrap(), "UPDATE s.a SET n = a.n WHERE id = $2");
        assert_eq!(
            pending_change(sql, &[None, None, Some("2025-01-02 03:04".into())]).unwrap(),
            "SELECT 1 FROM s.a WHERE (id = $2) AND (a.n IS DISTINCT FROM $1) LIMIT 1"
        );
    }
}
