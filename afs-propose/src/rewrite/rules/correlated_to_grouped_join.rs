//! `(SELECT avg(x) FROM t WHERE t.k = o.k)` becomes a column of
//! `LEFT JOIN (SELECT k, avg(x) FROM t GROUP BY k) g ON g.k = o.k`. Subqueries over the same rows share one join.
//!
//! The subquery must depend on the outer row only by equalities between columns that compare alike, and must
//! not be able to fail on groups that it never saw. A count of no rows stays 0.

use afs_sql::binder::facts::Facts;
use afs_sql::binder::syntax::{ColumnRef, Op, column, free_columns, parse_expr, push_new};

use crate::rewrite::block::{Block, Join, Source};
use crate::rewrite::patterns::correlation::{Correlated, Link, correlated, value_or_empty};
use crate::rewrite::patterns::shared_scan::{add_aggregates, aligned, shared};
use crate::rewrite::rule::{Finds, Rule, Step};
use crate::rewrite::symptoms::{repeats_subplan, when};

pub(super) const RULE: Rule = Rule {
    name: "correlated_to_grouped_join",
    reason: "The subquery runs again for each row; grouping works out every value once.",
    finds: &[Finds::Block(rewrite)],
    promise: |plan| when(repeats_subplan(plan), 0.85),
};

fn rewrite(mut block: Block, facts: &Facts) -> Option<Step> {
    let mut candidates =
        correlated(&block, facts).into_iter().filter(|candidate| is_groupable(candidate, facts));
    let first = candidates.next()?;
    let mut members: Vec<_> = candidates.filter_map(|other| beside(&first, other, facts)).collect();
    let links = first.links.clone();
    members.insert(0, first);

    let alias = facts.fresh("grouped");
    let mut scan = shared(&members.iter().map(|member| &member.inner).collect::<Vec<_>>())?;
    let mut on = Vec::new();
    for Link { inner, outer, .. } in &links {
        push_new(&mut scan.group, inner.expr());
        on.push(parse_expr(&format!("{} = {outer}", ColumnRef::new(&alias, &scan.output(&inner.expr()))))?);
    }
    let mut values = Vec::new();
    for Correlated { expr, mut inner, .. } in members {
        if inner.group.is_empty() {
            let stored = add_aggregates(&mut scan, &inner, facts)?.into_iter();
            let stored = stored.map(|(aggregate, name)| {
                Some((value_or_empty(&aggregate, &ColumnRef::new(&alias, &name))?, aggregate))
            });
            inner.replace(&stored.map(|pair| pair.map(|(new, old)| (old, new))).collect::<Option<Vec<_>>>()?);
            values.push((expr, inner.items.pop()?.0));
        } else {
            // With a `GROUP BY` of its own it gave NULL on no rows, as the left join does.
            scan.having = inner.having;
            values.push((expr, ColumnRef::new(&alias, &scan.output(&inner.items.pop()?.0)).expr()));
        }
    }
    block.replace(&values);
    block.from.push(Source::derived(&alias, &scan, &[])?.joined(Join::Left, on));
    let keys: Vec<_> = links.into_iter().map(|link| link.inner).collect();
    Some(Step::new(
        block,
        format!(
            "the subquery depends on the outer row only by equality on {}, and keeps its value on no rows",
            facts.describe_all(&keys)
        ),
    ))
}

fn is_groupable(Correlated { inner, links, .. }: &Correlated, facts: &Facts) -> bool {
    let aggregates = inner.aggregates(facts);
    let is_link = |key| links.iter().any(|link| column(key).as_ref() == Some(&link.inner));
    let is_own = |column: &ColumnRef| inner.position(&column.alias).is_some();
    let has_one_row = match inner.group.as_slice() {
        [] => inner.having.is_empty(),
        keys => {
            keys.iter().all(is_link)
                && !facts.can_fail(&inner.outputs())
                && free_columns(&inner.outputs()).iter().all(is_own)
        }
    };
    has_one_row
        && links.iter().all(|link| link.op == Op::Eq)
        && !aggregates.is_empty()
        && aggregates.iter().all(|aggregate| value_or_empty(aggregate, &links[0].inner).is_some())
}

/// `other` under `first`'s relation names, if it groups the same rows in the same way.
fn beside(first: &Correlated, mut other: Correlated, facts: &Facts) -> Option<Correlated> {
    let inner = aligned(&first.inner, &other.inner, facts)?;
    for link in &mut other.links {
        link.inner.alias.clone_from(&first.inner.from[other.inner.position(&link.inner.alias)?].alias);
    }
    let has_same_links =
        other.links.len() == first.links.len() && other.links.iter().all(|link| first.links.contains(link));
    let is_alike = match (first.inner.group.is_empty(), inner.group.is_empty()) {
        (true, true) => true,
        (false, false) => (&inner.filters, &inner.having) == (&first.inner.filters, &first.inner.having),
        _ => false,
    };
    (has_same_links && is_alike).then_some(Correlated { inner, ..other })
}
