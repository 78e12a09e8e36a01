//! `SELECT a, sum(CASE WHEN d = 1 THEN x END), sum(CASE WHEN d = 2 THEN x END), ... FROM t GROUP BY a` reads
//! `(SELECT a, d, sum(x) FROM t GROUP BY a, d)`, so that each test is made once for a group and not for every row.
//! Likewise with `FILTER`.
//!
//! Each aggregate must be a `count`, `sum`, `avg`, `min` or `max` that cannot fail. Equal keys must be identical.

use afs_sql::binder::facts::Facts;
use afs_sql::binder::syntax::free_columns;

use crate::rewrite::block::Block;
use crate::rewrite::patterns::partial::{SHRINKAGE, group_before_tests, is_regrouping, test_of};
use crate::rewrite::rule::{Finds, Rule, Step};
use crate::rewrite::symptoms::{condenses, when};

pub(super) const RULE: Rule = Rule {
    name: "pivot_from_groups",
    reason: "Every row is tested for each column of the pivot; grouped first, few rows are.",
    finds: &[Finds::Block(rewrite)],
    promise: |plan| when(condenses(plan), 0.45),
};

/// Fewer tests cost less than the key that they add to the grouping.
const LEAST_TESTS: usize = 4;

fn rewrite(block: Block, facts: &Facts) -> Option<Step> {
    let aggregates = block.aggregates(facts);
    let tested = Vec::from_iter(aggregates.iter().filter_map(test_of).map(free_columns));
    let is_pivot =
        tested.len() >= LEAST_TESTS && tested.iter().flatten().all(|it| Some(it) == tested[0].first());
    if !is_pivot || is_regrouping(&block, facts) || facts.can_fail(&aggregates) {
        return None;
    }
    facts.has_groups_of(SHRINKAGE, tested[0].get(..1)?).then_some(())?;
    let (block, keys) = group_before_tests(block, facts)?;
    Some(Step::new(block, format!("rows that agree on {} pass the same tests", facts.describe_all(&keys))))
}
