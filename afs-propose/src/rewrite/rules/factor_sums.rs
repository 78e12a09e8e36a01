//! `SELECT k, sum(price * (1 - rate)) FROM t GROUP BY k` reads `(SELECT k, rate, sum(price) AS total FROM t GROUP BY k, rate)`,
//! and multiplies once for each of those groups.
//!
//! The product must be of type `numeric`, which is exact, and the columns that are taken out must have few values. The other
//! aggregates must be a `count`, `sum`, `avg`, `min` or `max`. Equal keys must be identical.

use afs_sql::binder::facts::Facts;
use afs_sql::binder::syntax::{
    ColumnRef, atom, call, free_columns, has_subquery, list, parse_expr, peel, push_new,
};
use sqlparser::ast::{BinaryOperator, Expr};

use crate::rewrite::block::{Block, Join, Source};
use crate::rewrite::patterns::partial::{Partial, is_within};
use crate::rewrite::rule::{Finds, Rule, Step};
use crate::rewrite::symptoms::{mostly_aggregates, when};

pub(super) const RULE: Rule = Rule {
    name: "factor_sums",
    reason: "Each row is multiplied by a factor that has few values; the rows can be added up for each value first.",
    finds: &[Finds::Block(rewrite)],
    promise: |plan| when(mostly_aggregates(plan), 0.5),
};

/// Hashing on more columns pays only where this many rows then share one multiplication.
const ROWS_FOR_EACH: f64 = 100.0;

fn factors(product: &Expr) -> Vec<&Expr> {
    match peel(product) {
        Expr::BinaryOp { left, op: BinaryOperator::Multiply, right } => {
            [factors(left), factors(right)].concat()
        }
        factor => vec![factor],
    }
}

fn rewrite(mut block: Block, facts: &Facts) -> Option<Step> {
    let (aggregates, aliases) = (block.aggregates(facts), block.aliases());
    (block.is_flat()
        && !has_subquery(&[block.outputs(), aggregates.clone()].concat())
        && aggregates.iter().all(|aggregate| is_within(aggregate, &aliases))
        && facts.is_repeatable(&aggregates))
    .then_some(())?;
    block.group_by_dependents(facts);
    let mut partial = Block::default();
    (partial.from, partial.filters) = (std::mem::take(&mut block.from), std::mem::take(&mut block.filters));
    let (alias, mut taken_out) = (facts.fresh("grouped"), Vec::<ColumnRef>::new());
    let is_of = |value: &Expr, types: &[&str]| {
        facts.type_of(value).is_some_and(|ty| types.contains(&ty.name.as_str()))
    };
    let mut pairs = Vec::new();
    for aggregate in aggregates {
        let summed =
            call(&aggregate).filter(|it| it.name == "sum" && !it.distinct && it.function.filter.is_none());
        let all = summed.and_then(|it| it.args.first().copied()).map(factors).unwrap_or_default();
        let is_rare = |factor: &&Expr| {
            let columns = free_columns(*factor);
            // A string may stand for infinity, which does not multiply a sum as it does its terms.
            !columns.is_empty()
                && !factor.to_string().contains('\'')
                && facts.has_groups_of(ROWS_FOR_EACH, &columns)
        };
        let (mut rare, mut rest): (Vec<_>, Vec<_>) = all.iter().copied().partition(is_rare);
        if let Some(first) = rare.iter().position(|it| is_of(it, &["numeric"])).filter(|_| rest.is_empty()) {
            rest.push(rare.remove(first));
        }
        // With at most one whole number in it, no part of the product can overflow or be rounded.
        let is_exact = all.iter().all(|it| is_of(it, &["numeric", "int2", "int4", "int8"]))
            && all.iter().filter(|it| !is_of(it, &["numeric"])).count() <= 1;
        let total = if is_exact && !rare.is_empty() && !rest.is_empty() {
            let product = |factors: &[&Expr]| list(factors.iter().copied().map(atom), " * ");
            let part =
                ColumnRef::new(&alias, &partial.output(&parse_expr(&format!("sum({})", product(&rest)))?));
            rare.iter()
                .flat_map(|factor| free_columns(*factor))
                .for_each(|column| _ = push_new(&mut taken_out, column));
            parse_expr(&format!("sum({part} * {})", product(&rare)))?
        } else {
            Partial { block: &mut partial, alias: &alias, inside: &aliases, is_left: false }
                .combined(&aggregate, facts)?
        };
        pairs.push((aggregate, total));
    }
    (!taken_out.is_empty()).then_some(())?;
    block.replace(&pairs);
    let keys = block.read_through(&aliases, &mut partial, &alias);
    (keys.iter().all(|key| facts.is_exact(&key.expr())) && facts.has_groups_of(ROWS_FOR_EACH, &keys))
        .then_some(())?;
    partial.group = keys.iter().map(ColumnRef::expr).collect();
    block.from.push(Source::derived(&alias, &partial, &[])?.joined(Join::Comma, Vec::new()));
    Some(Step::new(
        block,
        format!(
            "sums and products of type numeric are exact, and so is equality on {}",
            facts.describe_all(&taken_out)
        ),
    ))
}
