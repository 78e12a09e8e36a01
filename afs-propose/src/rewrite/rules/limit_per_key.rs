//! `WHERE k IN (1, 2, 3) ORDER BY at DESC LIMIT 10` takes the first ten rows for each `k` from an index on
//! `(k, at)`, and sorts only those.
//!
//! The limit must be a plain number, and the query must not group or remove duplicates.

use afs_sql::binder::facts::Facts;
use afs_sql::binder::syntax::{column, equated, free_columns, peel};
use sqlparser::ast::{BinaryOperator, Expr, InTarget};

use crate::rewrite::block::Block;
use crate::rewrite::patterns::per_group::{First, read_first};
use crate::rewrite::rule::{Finds, Rule, Step};
use crate::rewrite::symptoms::{sorts, walks_index, when};

pub(super) const RULE: Rule = Rule {
    name: "limit_per_key",
    reason: "An index gives no single order across several keys, but it gives each key's first rows at once.",
    finds: &[Finds::Block(rewrite)],
    promise: |plan| when(sorts(plan) || walks_index(plan), 0.65),
};

fn rewrite(mut block: Block, facts: &Facts) -> Option<Step> {
    let rows = block.row_limit().filter(|rows| *rows >= 1)?;
    if block.is_grouped(facts) || block.distinct.is_some() || !block.windows().is_empty() {
        return None;
    }
    let sorted = column(&block.order.first()?.expr)?;
    let key = block.conditions().iter().find_map(|condition| match condition {
        Expr::In { expr: key, target: InTarget::List(_), negated: false, .. }
        | Expr::AnyOp { left: key, compare_op: BinaryOperator::Eq, .. } => {
            let is_listed = column(key).is_some_and(|key| key.alias == sorted.alias && key != sorted);
            (is_listed && free_columns(condition).len() == 1).then(|| peel(key).clone())
        }
        _ => None,
    })?;
    let is_single =
        |condition: &Expr| equated(condition, &sorted.alias).is_some_and(|(own, _)| own.expr() == key);
    if block.conditions().iter().any(is_single) {
        return None;
    }
    let order = block.order.clone();
    let step = read_first(&mut block, &First { keys: &[key], order: &order, rows, with_ties: false }, facts)?;
    Some(Step { sql: block.to_string(), ..step })
}
