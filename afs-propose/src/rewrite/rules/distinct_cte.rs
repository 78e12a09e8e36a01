//! `WITH pair AS (SELECT a.k, a.x, b.x AS y FROM a JOIN b ...) ... WHERE k IN (SELECT k FROM pair)` keeps only
//! `SELECT DISTINCT a.k` in the CTE.
//!
//! Repeated rows must make no difference to any reader, and equal values of the columns that they use must be
//! identical. The CTE must be a join that does not group, number or limit its rows.

use afs_sql::binder::facts::Facts;
use sqlparser::ast::Query;

use crate::rewrite::block::Block;
use crate::rewrite::patterns::cte::with_readers;
use crate::rewrite::rule::{Finds, Rule, Step};
use crate::rewrite::symptoms::{joins, when};

pub(super) const RULE: Rule = Rule {
    name: "distinct_cte",
    reason: "The CTE's readers only ask which values it holds, so it need not keep every joined row.",
    finds: &[Finds::Query(rewrite)],
    promise: |plan| when(joins(plan), 0.65),
};

fn rewrite(query: &Query, facts: &Facts) -> Option<Step> {
    with_readers(query, facts).into_iter().find_map(|(at, readers)| {
        let mut query = query.clone();
        let cte = query.with.as_mut()?.cte_tables.get_mut(at).filter(|cte| cte.alias.columns.is_empty())?;
        let mut rows = Block::of(&cte.query, facts)?;
        let is_plain_join = rows.from.len() > 1
            && rows.distinct.is_none()
            && rows.order.is_empty()
            && rows.windows().is_empty()
            && !rows.is_limited()
            && !rows.is_grouped(facts);
        if !is_plain_join || !readers.iter().all(|reader| reader.block.hides_repeats(facts)) {
            return None;
        }
        let used: Vec<_> = readers.iter().flat_map(|reader| reader.block.used(&reader.alias)).collect();
        rows.items.retain(|(_, name)| used.iter().any(|column| column.name == *name));
        if rows.items.is_empty() || !rows.items.iter().all(|(expr, _)| facts.is_exact(expr)) {
            return None;
        }
        rows.distinct = Some(Vec::new());
        *cte.query = rows.query()?;
        let proof = format!("repeated rows make no difference to any reader of {}", cte.alias.name);
        Some(Step::new(query, proof))
    })
}
