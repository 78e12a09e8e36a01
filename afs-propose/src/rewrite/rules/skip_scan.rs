//! `SELECT DISTINCT k FROM t` becomes a recursive query that jumps from each value of `k` to the next in an
//! index. So do `GROUP BY k` and `count(DISTINCT k)`.
//!
//! The query must not care how often a value comes, and equal values must be identical. NULL is kept.

use afs_sql::binder::facts::Facts;
use afs_sql::binder::syntax::{call, column};

use crate::rewrite::block::{Block, Source};
use crate::rewrite::needs::Need;
use crate::rewrite::patterns::distinct_values::distinct_values;
use crate::rewrite::rule::{Finds, Rule, Step};
use crate::rewrite::symptoms::{condenses, when};

pub(super) const RULE: Rule = Rule {
    name: "skip_scan",
    reason: "Every row is read to find a few distinct values; an index can jump from each to the next.",
    finds: &[Finds::Block(rewrite)],
    promise: |plan| when(condenses(plan), 0.85),
};

/// A jump costs about as much as reading this many rows in sequence.
const JUMP_COST: f64 = 30.0;
const MAX_KEYS: usize = 3;

fn rewrite(mut block: Block, facts: &Facts) -> Option<Step> {
    let [source] = block.from.clone().try_into().ok().filter(|_| block.ignores_repeats(facts))?;
    let filters = std::mem::take(&mut block.filters);
    let keys = block.used(&source.alias);
    // The planner already finds a plain `min` or `max` at the end of an index.
    let only_counts =
        block.aggregates(facts).iter().all(|aggregate| call(aggregate).is_some_and(|call| call.distinct));
    let is_unique =
        facts.keys(&source.alias).iter().any(|key| key.iter().all(|column| keys.contains(column)));
    let is_exact = keys.iter().all(|key| facts.is_exact(&key.expr()));
    if !(1..=MAX_KEYS).contains(&keys.len())
        || !only_counts
        || is_unique
        || !is_exact
        || !facts.has_groups_of(JUMP_COST, &keys)
    {
        return None;
    }
    let need = Need::ordered(&source.alias, &keys, &[], &filters, facts)?;
    block.from =
        vec![Source::derived(&source.alias, &distinct_values(&source, &keys, &filters, facts)?, &[])?];
    if block.is_plain_distinct()
        && !block.is_grouped(facts)
        && keys.iter().all(|key| block.items.iter().any(|item| column(&item.0).as_ref() == Some(key)))
    {
        block.distinct = None;
    }
    Some(
        Step::new(block, format!("only the distinct values of {} matter", facts.describe_all(&keys)))
            .needing([need]),
    )
}
