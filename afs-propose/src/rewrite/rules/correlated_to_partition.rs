//! `FROM t, day WHERE c AND t.x > (SELECT avg(x) FROM t u, day WHERE c AND u.k = t.k)` reads the tables once, as
//! `(SELECT ..., avg(x) OVER (PARTITION BY k) FROM t, day WHERE c)`.
//!
//! The outer query must inner-join the same tables under all of the subquery's conditions, so that each of its
//! rows is in the group that it asks about. The window is worked out before its other conditions.

use afs_sql::binder::facts::Facts;
use afs_sql::binder::syntax::{
    ColumnRef, Op, call, comparisons, filtered, has_subquery, list, parse_expr, rename,
};
use sqlparser::ast::Expr;

use crate::rewrite::block::{Block, Join, Source};
use crate::rewrite::patterns::correlation::{Correlated, correlated, value_or_empty};
use crate::rewrite::rule::{Finds, Rule, Step};
use crate::rewrite::symptoms::{repeats_subplan, when};

pub(super) const RULE: Rule = Rule {
    name: "correlated_to_partition",
    reason: "The subquery reads the outer query's own rows a second time; a window totals them in the same pass.",
    finds: &[Finds::Block(rewrite)],
    promise: |plan| when(repeats_subplan(plan), 0.8),
};

fn rewrite(block: Block, facts: &Facts) -> Option<Step> {
    let mut subqueries = correlated(&block, facts).into_iter().filter(|_| block.is_flat());
    subqueries.find_map(|subquery| to_window(block.clone(), subquery, facts))
}

/// For each of the subquery's relations, one of the outer query's that has the same rows.
fn twins(inner: &Block, outer: &Block, facts: &Facts) -> Option<Vec<String>> {
    let identity = |source: &Source| {
        let relation =
            facts.relations.get(&source.alias).filter(|it| !it.arbitrary && source.join != Join::Left)?;
        let cte = relation.cte.as_ref().filter(|name| !facts.repeated_ctes.contains(*name));
        let table = relation.table.map(|table| &table.name);
        (cte.is_some() || table.is_some()).then_some((cte, table))
    };
    let mut twins = Vec::new();
    for source in &inner.from {
        let wanted = Some(identity(source)?);
        let twin = outer.from.iter().find(|it| identity(it) == wanted && !twins.contains(&it.alias))?;
        twins.push(twin.alias.clone());
    }
    Some(twins)
}

fn to_window(
    mut block: Block,
    Correlated { expr, mut inner, links }: Correlated,
    facts: &Facts,
) -> Option<Step> {
    let (own, twins) = (inner.aliases(), twins(&inner, &block, facts)?);
    let outside = |mut expr: Expr| {
        rename(&mut expr, &own, &twins);
        expr
    };
    let conditions = block.conditions();
    let holds = |test: &Expr| {
        let flipped = comparisons(test).pop();
        conditions
            .iter()
            .any(|held| held == test || flipped.is_some_and(|it| comparisons(held).first() == Some(&it)))
    };
    let shared: Vec<_> = inner.conditions().into_iter().map(outside).collect();
    let aggregates = inner.aggregates(facts);
    let is_one_row = inner.group.is_empty() && inner.having.is_empty() && !aggregates.is_empty();
    if !is_one_row || has_subquery(&shared) || has_subquery(&aggregates) || !shared.iter().all(holds) {
        return None;
    }
    let (mut keys, mut present) = (Vec::new(), Vec::new());
    for link in &links {
        let key = outside(link.inner.expr());
        let is_own_group =
            key == link.outer.expr() || holds(&parse_expr(&format!("{key} = {}", link.outer))?);
        (link.op == Op::Eq && is_own_group).then_some(())?;
        // A partition brings NULL keys together, where `=` matched none of them.
        if !facts.not_null(&key, &conditions) {
            present.push(parse_expr(&format!("{key} IS NOT NULL"))?);
        }
        keys.push(key);
    }

    block.group_by_dependents(facts);
    let (alias, mut scan, mut stored) = (facts.fresh("totalled"), Block::default(), Vec::new());
    for aggregate in aggregates {
        value_or_empty(&aggregate, &links[0].outer)
            .filter(|_| call(&aggregate).is_some_and(|it| !it.distinct))?;
        let total = filtered(&outside(aggregate.clone()), &present)?;
        let window = parse_expr(&format!("{total} OVER (PARTITION BY {})", list(&keys, ", ")))?;
        stored.push((aggregate, ColumnRef::new(&alias, &scan.output(&window)).expr()));
    }
    inner.replace(&stored);
    block.replace(&[(expr, inner.items.pop()?.0)]);
    block.take_conditions(|condition| shared.contains(condition));
    scan.filters = shared;
    block.move_sources(&twins, &mut scan);
    block.read_through(&twins, &mut scan, &alias);
    block.from.insert(0, Source::derived(&alias, &scan, &[])?.joined(Join::Comma, Vec::new()));
    let proof =
        "the outer query reads the same tables under the same conditions, so each row is in its own group";
    Some(Step::new(block, proof))
}
