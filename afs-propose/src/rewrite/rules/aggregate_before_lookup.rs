//! `SELECT p.name, sum(f.x) FROM f, day, p WHERE ... AND day.year = 2025 GROUP BY p.name` groups `f` and `day`
//! by the key of `p`, and only then looks the names up. `ROLLUP` and its like can follow.
//!
//! Each aggregate must be a `count`, `sum`, `avg`, `min` or `max` that cannot fail. Only its `FILTER`, or the test
//! of a `CASE` around its value, may use the tables that are looked up. Equal keys must be identical.

use afs_sql::binder::facts::Facts;

use crate::rewrite::block::Block;
use crate::rewrite::patterns::partial::{group_early, largest, measured, shrinks, with_filters};
use crate::rewrite::rule::{Finds, Rule, Step};
use crate::rewrite::symptoms::{condenses, joins, when};

pub(super) const RULE: Rule = Rule {
    name: "aggregate_before_lookup",
    reason: "Every row fetches its labels before it is counted; grouped by their keys first, few rows need them.",
    finds: &[Finds::Query(|query, facts| rewrite(Block::with_grouping_sets(query, facts)?, facts))],
    promise: |plan| when(condenses(plan) && joins(plan), 0.58),
};

fn rewrite(block: Block, facts: &Facts) -> Option<Step> {
    let aggregates = block.aggregates(facts);
    if aggregates.is_empty() || facts.can_fail(&aggregates) {
        return None;
    }
    let mut first = measured(&aggregates);
    if first.is_empty() {
        first.push(largest(&block, facts)?);
    }
    let inside = with_filters(&block, &first, facts)?;
    // One table alone is the simpler rule's case.
    if inside.len() == 1
        && !block.has_grouping_sets()
        && super::aggregate_before_join::rewrite(block.clone(), facts).is_some()
    {
        return None;
    }
    let (block, keys) = group_early(block, &inside, facts)?;
    let proof = format!("rows that agree on {} join and group alike", facts.describe_all(&keys));
    shrinks(&inside, &keys, facts).then(|| Step::new(block, proof))
}
