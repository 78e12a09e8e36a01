//! Several aggregating queries over the same tables, worked out in one pass.

use afs_sql::binder::facts::Facts;
use afs_sql::binder::syntax::{filtered, has_subquery, rename};
use sqlparser::ast::Expr;

use crate::rewrite::block::Block;

/// `other` under `first`'s relation names, if the two have the same `FROM` and no subqueries in `WHERE`.
pub(in crate::rewrite) fn aligned(first: &Block, other: &Block, facts: &Facts) -> Option<Block> {
    let mut query = other.query().filter(|_| first.from.len() == other.from.len())?;
    rename(&mut query, &other.aliases(), &first.aliases());
    let other = Block::of(&query, facts)?;
    let same_from = first
        .from
        .iter()
        .zip(&other.from)
        .all(|(a, b)| (&a.factor, a.join, &a.on) == (&b.factor, b.join, &b.on));
    (same_from && !has_subquery(&first.filters) && !has_subquery(&other.filters)).then_some(other)
}

/// One scan with the conditions that all the aligned blocks share.
pub(in crate::rewrite) fn shared(blocks: &[&Block]) -> Option<Block> {
    let first = blocks.first()?;
    let filters =
        first.filters.iter().filter(|filter| blocks.iter().all(|block| block.filters.contains(filter)));
    Some(Block { from: first.from.clone(), filters: filters.cloned().collect(), ..Block::default() })
}

/// Adds a block's aggregates to the scan, each under that block's other conditions, and gives their names.
pub(in crate::rewrite) fn add_aggregates(
    scan: &mut Block,
    block: &Block,
    facts: &Facts,
) -> Option<Vec<(Expr, String)>> {
    let own: Vec<_> = block.filters.iter().filter(|filter| !scan.filters.contains(filter)).cloned().collect();
    let add = |aggregate: Expr| Some((scan.output(&filtered(&aggregate, &own)?), aggregate));
    block
        .aggregates(facts)
        .into_iter()
        .map(add)
        .map(|added| added.map(|(name, aggregate)| (aggregate, name)))
        .collect()
}
