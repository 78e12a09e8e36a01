//! `SELECT DISTINCT ON (k) ... FROM t ORDER BY k, at DESC` becomes
//! `... FROM (each k) CROSS JOIN LATERAL (SELECT ... FROM t WHERE t.k = k ORDER BY at DESC LIMIT 1)`.
//!
//! The order within a group must be on one table's columns. The values of `k` come from a joined table, from a
//! parent under a validated foreign key, or from the index itself.

use afs_sql::binder::facts::Facts;

use crate::rewrite::block::Block;
use crate::rewrite::patterns::per_group::{First, read_first};
use crate::rewrite::rule::{Finds, Rule, Step};
use crate::rewrite::symptoms::{condenses, when};

pub(super) const RULE: Rule = Rule {
    name: "latest_row_lateral",
    reason: "DISTINCT ON reads every row to keep one of each group; an index can go straight to that one.",
    finds: &[Finds::Block(rewrite)],
    promise: |plan| when(condenses(plan), 0.9),
};

fn rewrite(mut block: Block, facts: &Facts) -> Option<Step> {
    let keys = block.distinct.clone().filter(|keys| !keys.is_empty())?;
    if block.is_grouped(facts) || !block.windows().is_empty() {
        return None;
    }
    let (order, is_alone) = (block.order.clone(), block.from.len() == 1);
    let step =
        read_first(&mut block, &First { keys: &keys, order: &order, rows: 1, with_ties: false }, facts)?;
    if is_alone {
        block.distinct = None;
        block.order.retain(|term| keys.contains(&term.expr));
    }
    Some(Step { sql: block.to_string(), ..step })
}
