//! `JOIN (SELECT k, sum(x) FROM t GROUP BY k) g ON g.k = o.id WHERE o.y = 1` gets
//! `WHERE k IN (SELECT id FROM o WHERE y = 1)` inside the subquery. A `MATERIALIZED` CTE also gets its one
//! reader's own conditions. The originals stay where they are.
//!
//! The column must be a key of every grouping, window and `DISTINCT ON` inside, so that whole groups go and
//! none changes. There must be no `LIMIT` inside.

use afs_sql::binder::facts::Facts;
use afs_sql::binder::syntax::{ColumnRef, column, equated, free_columns, same, substitute};
use sqlparser::ast::{Expr, Query};

use crate::rewrite::needs::Need;
use crate::rewrite::patterns::feed::{Feed, is_copyable, joined_filter};
use crate::rewrite::rule::{Finds, Rule, Step};
use crate::rewrite::symptoms::{condenses, stores_cte, when};

pub(super) const RULE: Rule = Rule {
    name: "push_filter",
    reason: "The subquery is worked out for every key, though few are used; the filter can go inside it.",
    finds: &[Finds::Query(rewrite)],
    promise: |plan| when(condenses(plan) || stores_cte(plan), 0.7),
};

fn rewrite(query: &Query, facts: &Facts) -> Option<Step> {
    Feed::all(query, facts).into_iter().find_map(|mut feed| {
        let pushed = feed
            .conditions
            .iter()
            .filter_map(|condition| own(condition, &feed, facts).or_else(|| joined(condition, &feed, facts)));
        let pushed: Vec<_> =
            pushed.filter(|new| !feed.inner.filters.iter().any(|old| same(old, new))).collect();
        let key = free_columns(pushed.first()?).into_iter().next()?;
        let need = Need::lookup(&key, &feed.inner.filters, facts);
        feed.inner.filters.extend(pushed);
        let proof = format!(
            "a condition on {} removes only whole groups that the reader drops anyway",
            facts.describe(&key)
        );
        Some(Step::new(feed.put_back(query)?, proof).needing(need))
    })
}

/// The inner column behind one of the reader's, if filtering on it early changes no other row.
fn pushable(outer: &ColumnRef, feed: &Feed, facts: &Facts) -> Option<Expr> {
    feed.behind(outer, facts).filter(|key| feed.inner.can_filter_early(key, facts)).cloned()
}

/// The planner pushes such a condition by itself into anything but a stored CTE.
fn own(condition: &Expr, feed: &Feed, facts: &Facts) -> Option<Expr> {
    let is_pushable = free_columns(condition).iter().all(|column| pushable(column, feed, facts).is_some());
    let mut pushed = (feed.is_materialized && is_pushable && is_copyable(condition, &feed.alias, facts))
        .then(|| condition.clone())?;
    substitute(&mut pushed, |column| pushable(column, feed, facts));
    Some(pushed)
}

fn joined(condition: &Expr, feed: &Feed, facts: &Facts) -> Option<Expr> {
    let inner = &feed.inner;
    let is_fenced = feed.is_materialized
        || inner.is_grouped(facts)
        || inner.distinct.is_some()
        || !inner.windows().is_empty();
    let (own, other) = equated(condition, &feed.alias).filter(|_| is_fenced)?;
    joined_filter(&pushable(&own, feed, facts)?, column(other)?, &feed.reader, facts)
}
