//! `SELECT DISTINCT id, ...` becomes `SELECT id, ...`, and `count(DISTINCT id)` becomes `count(id)`.
//!
//! The distinct columns must identify a row of every table, through unique keys that are `NOT NULL` and not
//! deferrable, and through the join's equalities. Statistics that merely look unique count for nothing.

use afs_sql::binder::facts::Facts;
use afs_sql::binder::syntax::{ColumnRef, call, column, equated, free_columns, push_new};
use sqlparser::ast::{Expr, FunctionArguments};

use crate::rewrite::block::{Block, Join};
use crate::rewrite::rule::{Finds, Rule, Step};
use crate::rewrite::symptoms::{condenses, when};

pub(super) const RULE: Rule = Rule {
    name: "needless_distinct",
    reason: "DISTINCT sorts or hashes rows that keys already keep apart.",
    finds: &[Finds::Block(rewrite)],
    promise: |plan| when(condenses(plan), 0.85),
};

fn rewrite(mut block: Block, facts: &Facts) -> Option<Step> {
    let proof = |keys: Vec<ColumnRef>| {
        format!("unique keys that are NOT NULL tell the rows apart: {}", facts.describe_all(&keys))
    };
    if block.is_plain_distinct() && !block.is_grouped(facts) {
        let keys =
            identifying(&block, block.items.iter().filter_map(|item| column(&item.0)).collect(), facts)?;
        block.distinct = None;
        return Some(Step::new(block, proof(keys)));
    }
    block.aggregates(facts).into_iter().find_map(|aggregate| {
        let counted = call(&aggregate).filter(|call| call.distinct && call.name == "count")?;
        let known = counted.args.iter().copied().chain(&block.group).filter_map(column).collect();
        let keys = identifying(&block, known, facts)?;
        let mut plain = counted.function.clone();
        if let FunctionArguments::List(arguments) = &mut plain.args {
            arguments.duplicate_treatment = None;
        }
        block.replace(&[(aggregate.clone(), Expr::Function(plain))]);
        Some(Step::new(&block, proof(keys)))
    })
}

/// The keys by which two joined rows that agree on `known` must be the same row.
fn identifying(block: &Block, mut known: Vec<ColumnRef>, facts: &Facts) -> Option<Vec<ColumnRef>> {
    let (mut keys, mut identified, conditions) = (Vec::new(), Vec::new(), block.conditions());
    loop {
        let progress = (known.len(), identified.len());
        for source in
            block.from.iter().filter(|source| !identified.contains(&&source.alias)).collect::<Vec<_>>()
        {
            let is_known = |column: &ColumnRef, known: &[ColumnRef]| {
                known.contains(column) || identified.contains(&&column.alias)
            };
            // A left join's equalities hold only where it matched, which the rest of its `ON` decides too.
            let is_decided = free_columns(&source.on)
                .iter()
                .all(|column| column.alias == source.alias || identified.contains(&&column.alias));
            let on = source.on.iter().filter(|_| source.join == Join::Left && is_decided);
            for (own, other) in
                conditions.iter().chain(on).filter_map(|condition| equated(condition, &source.alias))
            {
                let is_fixed = column(other)
                    .map_or_else(|| free_columns(other).is_empty(), |other| is_known(&other, &known));
                if is_fixed && facts.compares_alike(&own.expr(), other) {
                    push_new(&mut known, own);
                }
            }
            if let Some(key) = facts.key_among(&source.alias, &known) {
                keys.extend(key);
                identified.push(&source.alias);
            }
        }
        if progress == (known.len(), identified.len()) {
            return (!keys.is_empty() && identified.len() == block.from.len()).then_some(keys);
        }
    }
}
