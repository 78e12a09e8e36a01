//! `WHERE c ORDER BY id LIMIT 10` becomes `WHERE c ORDER BY id + 0 LIMIT 10`, so that the planner finds the rows
//! by `c` and sorts them, and does not walk the index on `id`. Other types, `min` and `max` get a subquery with
//! `OFFSET 0`.
//!
//! The order is the same, so there is no condition.

use afs_core::TypeCategory::{Date, Decimal, Integer};
use afs_sql::binder::facts::Facts;
use afs_sql::binder::syntax::{call, column, parse_expr};

use crate::rewrite::block::{Block, Source};
use crate::rewrite::needs::plain_keys;
use crate::rewrite::rule::{Finds, Rule, Step};
use crate::rewrite::symptoms::{walks_index, when};

pub(super) const RULE: Rule = Rule {
    name: "limit_without_index_walk",
    reason: "The planner walks an index in sort order, expecting early matches that are not there; filtering first avoids that.",
    finds: &[Finds::Block(rewrite)],
    promise: |plan| when(walks_index(plan), 0.7),
};

fn rewrite(mut block: Block, facts: &Facts) -> Option<Step> {
    let aggregates = block.aggregates(facts);
    let sorted = match aggregates.first() {
        Some(aggregate) => {
            column(call(aggregate).filter(|call| ["min", "max"].contains(&&*call.name))?.args.first()?)?
        }
        None => column(&block.order.first().filter(|_| block.is_limited())?.expr)?,
    };
    let mut indexed = facts.table(&sorted.alias)?.indexes.iter().flat_map(plain_keys);
    if !block.group.is_empty()
        || block.conditions().is_empty()
        || !indexed.any(|key| key.column.as_ref() == Some(&sorted.name))
    {
        return None;
    }
    let takes_zero = matches!(facts.type_of(&sorted.expr())?.category, Integer | Decimal | Date);
    if takes_zero && aggregates.is_empty() && block.distinct.is_none() {
        block.order[0].expr = parse_expr(&format!("{sorted} + 0"))?;
        return Some(Step::new(block, format!("adding 0 to {} keeps its order", facts.describe(&sorted))));
    }
    let alias = facts.fresh("matched");
    let (rows, mut rest) = block.split(&alias, facts);
    rest.from.push(Source::derived(&alias, &format!("{rows} OFFSET 0"), &[])?);
    Some(Step::new(rest, "OFFSET 0 drops no row"))
}
