//! `LEFT JOIN b ON c WHERE b.id IS NULL` becomes `WHERE NOT EXISTS (SELECT 1 FROM b WHERE c)`.
//!
//! The tested column must be `NOT NULL`, and nothing else may use the table.

use afs_sql::binder::facts::Facts;
use afs_sql::binder::syntax::{column, parse_expr};
use sqlparser::ast::Expr;

use crate::rewrite::block::{Block, Join};
use crate::rewrite::rule::{Finds, Rule, Step};
use crate::rewrite::symptoms::{discards_rows, joins, when};

pub(super) const RULE: Rule = Rule {
    name: "left_join_to_not_exists",
    reason: "The left join makes every match only to throw it away; NOT EXISTS stops at the first.",
    finds: &[Finds::Block(rewrite)],
    promise: |plan| when(joins(plan) && discards_rows(plan), 0.6),
};

fn rewrite(block: Block, facts: &Facts) -> Option<Step> {
    (0..block.filters.len()).find_map(|term| {
        let Expr::IsNull(tested) = &block.filters[term] else { return None };
        let is_scalar = facts.type_of(tested)?.category != afs_core::TypeCategory::Other;
        let tested = column(tested)
            .filter(|tested| is_scalar && facts.declared_not_null(tested) && block.is_flat())?;
        let mut block = block.clone();
        let joined =
            block.remove(block.position(&tested.alias).filter(|at| block.from[*at].join == Join::Left)?)?;
        block.filters.remove(term);
        block.used(&tested.alias).is_empty().then_some(())?;
        block.filters.insert(
            term,
            parse_expr(&format!("NOT EXISTS ({})", Block::scan(&joined, &[], joined.on.clone())))?,
        );
        Some(Step::new(
            block,
            format!("{} is NOT NULL, so it is NULL only where nothing matched", facts.describe(&tested)),
        ))
    })
}
