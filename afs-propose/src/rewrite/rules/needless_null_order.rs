//! `ORDER BY at DESC NULLS LAST LIMIT 10` becomes `ORDER BY at DESC LIMIT 10`, which an ordinary index gives.
//!
//! The column must never be NULL in the rows that are sorted.

use afs_sql::binder::facts::Facts;
use afs_sql::binder::syntax::column;

use crate::rewrite::block::Block;
use crate::rewrite::needs::{is_descending, plain_keys};
use crate::rewrite::rule::{Finds, Rule, Step};
use crate::rewrite::symptoms::{sorts, when};

pub(super) const RULE: Rule = Rule {
    name: "needless_null_order",
    reason: "The place asked for NULLs keeps the index from giving the order, and there are no NULLs.",
    finds: &[Finds::Block(rewrite)],
    promise: |plan| when(sorts(plan), 0.85),
};

fn rewrite(mut block: Block, facts: &Facts) -> Option<Step> {
    let (conditions, mut columns) = (block.conditions(), Vec::new());
    for term in block.order.iter_mut().filter(|term| term.options.nulls_first == Some(!is_descending(term))) {
        let Some(sorted) = column(&term.expr).filter(|_| facts.not_null(&term.expr, &conditions)) else {
            continue;
        };
        let Some((table, stored)) = facts.field(&sorted).and_then(|field| field.origin) else { continue };
        let mut keys =
            table.indexes.iter().flat_map(plain_keys).filter(|key| key.column.as_ref() == Some(&stored.name));
        if keys.any(|key| key.descending == key.nulls_first) {
            term.options.nulls_first = None;
            columns.push(sorted);
        }
    }
    (!columns.is_empty()).then(|| Step::new(block, format!("no NULL is in {}", facts.describe_all(&columns))))
}
