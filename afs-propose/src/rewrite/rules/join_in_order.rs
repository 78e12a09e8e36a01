//! `FROM sale, shop, day WHERE ... AND day.year = 2025` becomes `FROM day JOIN sale ON ... JOIN shop ON ...`, under
//! `join_collapse_limit = 1`. The planner then keeps that order, and has far less to plan.
//!
//! It starts from the smallest table that has a condition of its own. Each next one is joined to those before it; the
//! ones with conditions come first, and otherwise the written order stays. All must be inner-joined, and no
//! condition may be able to fail.

use afs_sql::binder::facts::Facts;
use afs_sql::binder::syntax::{free_columns, has_subquery, mentions, only_mentions};
use sqlparser::ast::Expr;

use crate::rewrite::block::{Block, Join, Source};
use crate::rewrite::patterns::partial::is_within;
use crate::rewrite::rule::{Finds, Rule, Step};
use crate::rewrite::symptoms::{joins, when};

pub(super) const RULE: Rule = Rule {
    name: "join_in_order",
    reason: "The planner's order of the joins rests on estimates; this one starts from the conditions, and is quick to plan.",
    finds: &[Finds::Block(rewrite)],
    promise: |plan| when(joins(plan), 0.2),
};

/// The planner is seldom wrong about fewer.
const LEAST_TABLES: usize = 4;

fn rewrite(mut block: Block, facts: &Facts) -> Option<Step> {
    let is_inner = block.is_flat() && block.from.iter().all(|source| source.join != Join::Left);
    (is_inner && block.from.len() >= LEAST_TABLES).then_some(())?;
    let (written, conditions) = (block.from.clone(), block.conditions());
    (!facts.can_fail(&conditions)).then_some(())?;
    let is_filtered = |source: &Source| conditions.iter().any(|test| only_mentions(test, &source.alias));
    let rows =
        |source: &Source| facts.table(&source.alias).and_then(|table| table.rows).unwrap_or(f64::MAX) as u64;
    let mut waiting = written.clone();
    let first = (0..waiting.len()).min_by_key(|at| (!is_filtered(&waiting[*at]), rows(&waiting[*at])))?;
    (block.from, block.filters) =
        (vec![waiting.remove(first).joined(Join::Comma, Vec::new())], conditions.clone());
    while !waiting.is_empty() {
        let before = block.aliases();
        let links = |test: &Expr, source: &Source| {
            let is_link = mentions(test, &source.alias)
                && free_columns(test).iter().any(|it| before.contains(&it.alias));
            is_link
                && is_within(test, &[&before[..], std::slice::from_ref(&source.alias)].concat())
                && !has_subquery(test)
        };
        let linked =
            (0..waiting.len()).filter(|at| block.filters.iter().any(|test| links(test, &waiting[*at])));
        let next = waiting.remove(linked.min_by_key(|at| !is_filtered(&waiting[*at]))?);
        let on = block.filters.extract_if(.., |test| links(test, &next)).collect();
        block.from.push(next.joined(Join::Inner, on));
    }
    let is_as_written =
        written.iter().zip(&block.from).all(|(old, new)| (&old.alias, old.join) == (&new.alias, new.join));
    let setting = Some(("join_collapse_limit".to_owned(), "1".to_owned()));
    (!is_as_written)
        .then(|| Step { setting, ..Step::new(block, "inner joins give the same rows in any order") })
}
