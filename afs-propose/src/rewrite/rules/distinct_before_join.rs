//! `SELECT DISTINCT p.name FROM f, day, p WHERE ...` removes the duplicates of `f` and `day` by the key of `p`,
//! and only then looks the names up. So does a branch of `UNION`, `INTERSECT` or `EXCEPT`, or a list for `IN`.
//!
//! Repeated rows must make no difference, and equal keys must be identical.

use afs_sql::binder::facts::Facts;

use crate::rewrite::block::Block;
use crate::rewrite::patterns::partial::{group_early, largest, shrinks, with_filters};
use crate::rewrite::rule::{Finds, Rule, Step};
use crate::rewrite::symptoms::{condenses, joins, when};

pub(super) const RULE: Rule = Rule {
    name: "distinct_before_join",
    reason: "Duplicates are joined before they are removed; removed first, they leave few rows to join.",
    finds: &[Finds::Block(rewrite)],
    promise: |plan| when(condenses(plan) && joins(plan), 0.5),
};

fn rewrite(block: Block, facts: &Facts) -> Option<Step> {
    if !block.hides_repeats(facts) || !block.aggregates(facts).is_empty() {
        return None;
    }
    // Once it is grouped, the large table is a subquery, and a lesser one must not take its place.
    let is_stored = |alias: &String| facts.table(alias).is_some();
    let first = largest(&block, facts).filter(|_| block.aliases().iter().all(is_stored))?;
    let inside = with_filters(&block, &[first], facts)?;
    let (block, keys) = group_early(block, &inside, facts)?;
    let proof =
        format!("rows that agree on {} join alike, and repeats are removed", facts.describe_all(&keys));
    shrinks(&inside, &keys, facts).then(|| Step::new(block, proof))
}
