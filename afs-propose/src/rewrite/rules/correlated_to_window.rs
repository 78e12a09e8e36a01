//! `(SELECT sum(x) FROM t WHERE t.k = o.k AND t.at <= o.at)`, where `o` is `t` too, becomes
//! `sum(x) OVER (PARTITION BY k ORDER BY at)`.
//!
//! Each comparison must be between the same column on both sides, and the ordering column must be `NOT NULL`.
//! The window is worked out on the whole table, before the outer query's own conditions.

use afs_sql::binder::facts::Facts;
use afs_sql::binder::syntax::{ColumnRef, Op, call, filtered, list, parse_expr, rename};

use crate::rewrite::block::{Block, Source};
use crate::rewrite::patterns::correlation::{Correlated, correlated, value_or_empty};
use crate::rewrite::rule::{Finds, Rule, Step};
use crate::rewrite::symptoms::{repeats_subplan, when};

pub(super) const RULE: Rule = Rule {
    name: "correlated_to_window",
    reason: "The subquery rereads the earlier rows for each row; a window carries the total along in one pass.",
    finds: &[Finds::Block(rewrite)],
    promise: |plan| when(repeats_subplan(plan), 0.85),
};

fn rewrite(block: Block, facts: &Facts) -> Option<Step> {
    correlated(&block, facts).into_iter().find_map(|subquery| to_window(block.clone(), subquery, facts))
}

fn to_window(
    mut block: Block,
    Correlated { expr, mut inner, links }: Correlated,
    facts: &Facts,
) -> Option<Step> {
    let ([source], alias) = (inner.from.as_slice(), &links[0].outer.alias) else { return None };
    let own = [source.alias.clone()];
    let is_same_table =
        facts.table(&own[0])?.name == facts.table(alias)?.name && !facts.relations.get(alias)?.optional;
    let is_mirrored = links.iter().all(|link| link.outer == ColumnRef::new(alias, &link.inner.name));
    let (partition, order): (Vec<_>, Vec<_>) = links.iter().partition(|link| link.op == Op::Eq);
    let [order] = order.as_slice() else { return None };
    let aggregates = inner.aggregates(facts);
    let is_one_row = inner.group.is_empty() && inner.having.is_empty() && !aggregates.is_empty();
    if !is_same_table || !is_mirrored || !is_one_row || !facts.declared_not_null(&order.outer) {
        return None;
    }
    let frame = match order.op {
        Op::LtEq => "",
        Op::GtEq => "DESC",
        Op::Lt => "GROUPS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING",
        Op::Gt => "DESC GROUPS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING",
        Op::Eq | Op::NotEq => return None,
    };
    let keys = list(partition.iter().map(|link| &link.outer), ", ");
    let window = format!(
        "{} {keys} ORDER BY {} {frame}",
        if keys.is_empty() { "" } else { "PARTITION BY" },
        order.outer
    );
    // A partition brings NULL keys together, where `=` matched none of them.
    let mut conditions = inner.filters.clone();
    for link in partition.iter().filter(|link| !facts.declared_not_null(&link.outer)) {
        conditions.push(parse_expr(&format!("{} IS NOT NULL", link.outer))?);
    }

    block.group_by_dependents(facts);
    let at = block.position(alias)?;
    let mut scan = Block::scan(&block.from[at], &block.used(alias), Vec::new());
    let mut stored = Vec::new();
    for aggregate in aggregates {
        value_or_empty(&aggregate, &order.outer)
            .filter(|_| call(&aggregate).is_some_and(|call| !call.distinct))?;
        let mut running = parse_expr(&format!("{} OVER ({window})", filtered(&aggregate, &conditions)?))?;
        rename(&mut running, &own, std::slice::from_ref(alias));
        stored.push((aggregate, ColumnRef::new(alias, &scan.output(&running)).expr()));
    }
    inner.replace(&stored);
    block.replace(&[(expr, inner.items.pop()?.0)]);
    block.from[at].factor = Source::derived(alias, &scan, &[])?.factor;
    Some(Step::new(
        block,
        format!("both sides read the same table, and {} is NOT NULL", facts.describe(&order.outer)),
    ))
}
