//! `SELECT a, b, sum(x) FROM t GROUP BY ROLLUP (a, b)` reads `(SELECT a, b, sum(x) FROM t GROUP BY a, b)`, so that
//! the subtotals are made from groups and not from rows. Likewise `CUBE` and `GROUPING SETS`.
//!
//! Each aggregate must be a `count`, `sum`, `avg`, `min` or `max`. Equal keys must be identical.

use afs_sql::binder::facts::Facts;
use sqlparser::ast::Query;

use crate::rewrite::block::Block;
use crate::rewrite::patterns::partial::{group_early, is_regrouping};
use crate::rewrite::rule::{Finds, Rule, Step};
use crate::rewrite::symptoms::{condenses, when};

pub(super) const RULE: Rule = Rule {
    name: "rollup_from_groups",
    reason: "Every row is added to each level of subtotals; the upper levels can be made from the lowest.",
    finds: &[Finds::Query(rewrite)],
    promise: |plan| when(condenses(plan), 0.57),
};

fn rewrite(query: &Query, facts: &Facts) -> Option<Step> {
    let block = Block::with_grouping_sets(query, facts).filter(Block::has_grouping_sets)?;
    (!is_regrouping(&block, facts)).then_some(())?;
    let all = block.aliases();
    let (block, keys) = group_early(block, &all, facts)?;
    let proof =
        format!("rows that agree on {} fall in the same group at every level", facts.describe_all(&keys));
    Some(Step::new(block, proof))
}
