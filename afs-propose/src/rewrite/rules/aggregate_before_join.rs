//! `SELECT d.name, sum(f.x) FROM f JOIN d ON ... GROUP BY d.name` joins
//! `(SELECT d_id, sum(x) FROM f GROUP BY d_id)` in place of `f`, and adds the partial sums up.
//!
//! Each aggregate must be a `count`, `sum`, `avg`, `min` or `max` of that one table, with a known type, unable to
//! fail. The table is grouped by all its other columns that the query uses, whose equal values must be identical.

use afs_sql::binder::facts::Facts;
use afs_sql::binder::syntax::{ColumnRef, free_columns, has_subquery, only_mentions};
use sqlparser::ast::Expr;

use crate::rewrite::block::{Block, Join, Source};
use crate::rewrite::patterns::partial::{Partial, SHRINKAGE};
use crate::rewrite::rule::{Finds, Rule, Step};
use crate::rewrite::symptoms::{condenses, joins, when};

pub(super) const RULE: Rule = Rule {
    name: "aggregate_before_join",
    reason: "Every row is joined before it is counted; grouping first leaves few rows to join.",
    finds: &[Finds::Block(rewrite)],
    promise: |plan| when(condenses(plan) && joins(plan), 0.55),
};

pub(super) fn rewrite(mut block: Block, facts: &Facts) -> Option<Step> {
    let aggregates = block.aggregates(facts);
    let size = |source: &&Source| facts.table(&source.alias).map(|table| table.rows.unwrap_or(0.0) as u64);
    let alias = match free_columns(&aggregates).into_iter().next() {
        Some(column) => column.alias,
        None => block.from.iter().max_by_key(size)?.alias.clone(),
    };
    let at = block
        .position(&alias)
        .filter(|_| facts.table(&alias).is_some() && block.from.len() > 1 && block.is_flat())?;
    let is_own = free_columns(&aggregates).iter().all(|column| column.alias == alias);
    if aggregates.is_empty() || !is_own || facts.can_fail(&aggregates) || has_subquery(&aggregates) {
        return None;
    }
    block.group_by_dependents(facts);
    let filters = block.take_conditions_of(at, |condition| only_mentions(condition, &alias));
    let keys = block.without(&aggregates).used(&alias);
    let is_exact = keys.iter().all(|key| facts.is_exact(&key.expr()));
    if keys.is_empty()
        || !is_exact
        || facts.key_among(&alias, &keys).is_some()
        || !facts.has_groups_of(SHRINKAGE, &keys)
    {
        return None;
    }
    let mut partial = Block {
        group: keys.iter().map(ColumnRef::expr).collect(),
        ..Block::scan(&block.from[at], &keys, filters)
    };
    let is_left = block.from[at].join == Join::Left;
    let mut totals =
        Partial { block: &mut partial, alias: &alias, inside: std::slice::from_ref(&alias), is_left };
    let combine = |aggregate: Expr| Some((aggregate.clone(), totals.combined(&aggregate, facts)?));
    block.replace(&aggregates.into_iter().map(combine).collect::<Option<Vec<_>>>()?);
    block.from[at].factor = Source::derived(&alias, &partial, &[])?.factor;
    Some(Step::new(block, format!("rows that agree on {} join and group alike", facts.describe_all(&keys))))
}
