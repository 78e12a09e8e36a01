//! `row_number() OVER (PARTITION BY k ORDER BY at DESC)`, of which only the first few are kept, is worked out on
//! `(each k) CROSS JOIN LATERAL (SELECT ... WHERE t.k = k ORDER BY at DESC LIMIT n)`.
//!
//! It must be the query's only window, and its reader must keep only low numbers. `rank()` keeps its ties.

use afs_sql::binder::facts::Facts;
use afs_sql::binder::syntax::{Op, call, column, comparisons, integer, parse_expr, peel};
use sqlparser::ast::{Expr, Query, WindowType};

use crate::rewrite::patterns::feed::Feed;
use crate::rewrite::patterns::per_group::{First, read_first};
use crate::rewrite::rule::{Finds, Rule, Step};
use crate::rewrite::symptoms::{condenses, when};

pub(super) const RULE: Rule = Rule {
    name: "top_rows_lateral",
    reason: "The window numbers every row to keep a few of each group; an index can go straight to those.",
    finds: &[Finds::Query(rewrite)],
    promise: |plan| when(condenses(plan), 0.9),
};

/// The version that brought `FETCH FIRST ... WITH TIES`.
const WITH_TIES_SINCE: u32 = 130_000;

fn rewrite(query: &Query, facts: &Facts) -> Option<Step> {
    Feed::all(query, facts).into_iter().find_map(|mut feed| {
        let [window] = feed.inner.windows().try_into().ok()?;
        let ranking =
            call(&window).filter(|_| !feed.inner.is_grouped(facts) && feed.inner.distinct.is_none())?;
        let Some(WindowType::WindowSpec(spec)) = &ranking.function.over else { return None };
        let is_number =
            |expr: &Expr| column(expr).is_some_and(|column| feed.behind(&column, facts) == Some(&window));
        let rows = feed
            .conditions
            .iter()
            .filter_map(|condition| highest_kept(condition, is_number))
            .min()
            .filter(|rows| *rows >= 1)?;
        let with_ties = match (ranking.name.as_str(), rows) {
            ("row_number", _) => false,
            ("rank", _) | ("dense_rank", 1) if facts.catalog.version >= WITH_TIES_SINCE => true,
            _ => return None,
        };
        let keys: Vec<_> = spec.partition_by.iter().map(|key| peel(key).clone()).collect();
        let is_alone = feed.inner.from.len() == 1;
        let step = read_first(
            &mut feed.inner,
            &First { keys: &keys, order: &spec.order_by, rows, with_ties },
            facts,
        )?;
        if is_alone && rows == 1 {
            feed.inner.replace(&[(window.clone(), parse_expr("1::bigint")?)]);
        }
        Some(Step { sql: feed.put_back(query)?, ..step })
    })
}

fn highest_kept(condition: &Expr, is_number: impl Fn(&Expr) -> bool) -> Option<i64> {
    if let Expr::Between { expr, negated: false, high, .. } = condition {
        return integer(high).filter(|_| is_number(expr));
    }
    comparisons(condition).into_iter().filter(|(subject, ..)| is_number(subject)).find_map(
        |(_, op, limit)| match op {
            Op::Eq | Op::LtEq => integer(limit),
            Op::Lt => integer(limit)?.checked_sub(1),
            _ => None,
        },
    )
}
