//! `FROM a LEFT JOIN b ON ..., c WHERE c.id = a.c_id` becomes `FROM a JOIN c ON ... LEFT JOIN b ON ...`. DuckDB does
//! not move a join across an outer one, so `c` could not thin `a` out before.
//!
//! The moved tables' conditions must use no left-joined table.

use afs_sql::binder::syntax::{free_columns, has_subquery, mentions};
use sqlparser::ast::Expr;

use crate::rewrite::block::{Block, Join};
use crate::rewrite::rule::{Finds, Rule, Step};
use crate::rewrite::symptoms::{keeps_unmatched, when};

pub(super) const RULE: Rule = Rule {
    name: "left_join_last",
    reason: "The left join is made for every row, before the inner joins throw most of them away.",
    finds: &[Finds::Query(|query, facts| rewrite(Block::with_grouping_sets(query, facts)?))],
    promise: |plan| when(keeps_unmatched(plan), 0.75),
};

fn rewrite(mut block: Block) -> Option<Step> {
    let first_left =
        block.from.iter().position(|source| source.join == Join::Left).filter(|_| block.is_flat())?;
    let mut placed = first_left;
    // An inner join's condition may stand anywhere after its tables.
    let mut conditions = Vec::new();
    for source in block.from[first_left..].iter_mut().filter(|source| source.join != Join::Left) {
        conditions.append(&mut source.on);
    }
    conditions.append(&mut block.filters);
    loop {
        let before = block.aliases()[..placed].to_vec();
        let joins_here = |condition: &Expr, alias: &String| {
            let columns = free_columns(condition);
            mentions(condition, alias)
                && !has_subquery(condition)
                && columns.iter().any(|column| before.contains(&column.alias))
                && columns.iter().all(|column| column.alias == *alias || before.contains(&column.alias))
        };
        let can_move = |at: &usize| {
            let source = &block.from[*at];
            source.join != Join::Left
                && conditions.iter().any(|condition| joins_here(condition, &source.alias))
        };
        let Some(at) = (placed..block.from.len()).find(can_move) else { break };
        let source = block.from.remove(at);
        let on = conditions.extract_if(.., |condition| joins_here(&*condition, &source.alias)).collect();
        block.from.insert(placed, source.joined(Join::Inner, on));
        placed += 1;
    }
    block.filters = conditions;
    (placed > first_left).then(|| Step::new(block, "the inner joins use no column of the left-joined tables"))
}
