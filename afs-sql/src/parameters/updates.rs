//! Other statements on the rows that an `UPDATE` finds.

use afs_core::Engine;
use sqlparser::ast::{AssignmentTarget, Expr, Ident, Statement, TableFactor, Update, UpdateTableFromKind};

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
pub fn pending_change(sql: &str) -> Option<String> {
    let (update, table) = read(sql)?;
    let constant = update.assignments.iter().filter(|it| matches!(uncast(&it.value), Expr::Value(_)));
    let changes = constant
        .filter_map(|it| Some(format!("{} IS DISTINCT FROM {}", column(&table, &it.target)?, it.value)))
        .reduce(|all, next| format!("{all} OR {next}"))?;
    let others = update
        .from
        .iter()
        .flat_map(|(UpdateTableFromKind::AfterSet(from) | UpdateTableFromKind::BeforeSet(from))| from);
    let from = Vec::from_iter([&update.table].into_iter().chain(others).map(ToString::to_string)).join(", ");
    let selection = update.selection.map_or("true".to_owned(), |it| it.to_string());
    Some(format!("SELECT 1 FROM {from} WHERE ({selection}) AND ({changes}) LIMIT 1"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_keep_the_rows() {
        let sql = "UPDATE s.a SET n = $1, m = m + 2 WHERE id = $2";
        assert_eq!(idle_update(sql).unwrap(), "UPDATE s.a SET n = a.n WHERE id = $2");
        assert_eq!(
            pending_change(sql).unwrap(),
            "SELECT 1 FROM s.a WHERE (id = $2) AND (a.n IS DISTINCT FROM $1) LIMIT 1"
        );
    }
}
