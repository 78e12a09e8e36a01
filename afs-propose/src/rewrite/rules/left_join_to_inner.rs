//! `LEFT JOIN b ON ... JOIN c ON c.id = b.c_id` becomes `JOIN b ON ...`, which DuckDB is free to reorder.
//!
//! A condition of `WHERE` or of an inner join must fail wherever a column of `b` is NULL.

use afs_sql::binder::facts::Facts;

use crate::rewrite::block::{Block, Join};
use crate::rewrite::rule::{Finds, Rule, Step};
use crate::rewrite::symptoms::{keeps_unmatched, when};

pub(super) const RULE: Rule = Rule {
    name: "left_join_to_inner",
    reason: "The rows that the left join adds are thrown away later, and it fixes the order of the joins.",
    finds: &[Finds::Query(|query, facts| rewrite(Block::with_grouping_sets(query, facts)?, facts))],
    promise: |plan| when(keeps_unmatched(plan), 0.8),
};

fn rewrite(mut block: Block, facts: &Facts) -> Option<Step> {
    let conditions = block.conditions();
    let (at, tested) =
        (0..block.from.len()).filter(|at| block.from[*at].join == Join::Left).find_map(|at| {
            let mut used = block.used(&block.from[at].alias).into_iter();
            Some((at, used.find(|column| facts.not_null(&column.expr(), &conditions))?))
        })?;
    block.from[at].join = Join::Inner;
    Some(Step::new(block, format!("no row passes where {} is NULL", facts.describe(&tested))))
}
