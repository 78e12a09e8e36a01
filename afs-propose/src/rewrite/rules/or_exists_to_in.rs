//! `EXISTS (SELECT 1 FROM a WHERE a.k = o.k) OR EXISTS (SELECT 1 FROM b WHERE b.k = o.k)` becomes
//! `o.k IN (SELECT k FROM a UNION ALL SELECT k FROM b)`, which can be a join.
//!
//! Each subquery must depend on the outer row only by one equality, with the same column, and be unable to fail.
//! `IN` gives NULL where `EXISTS` gave false, so this is only for `WHERE` and `ON`, and not under `NOT`.

use afs_sql::binder::facts::Facts;
use afs_sql::binder::syntax::{disjuncts, list};
use sqlparser::ast::Expr;

use crate::rewrite::patterns::membership::{existence, listed};
use crate::rewrite::rule::{Finds, Rule, Site, Step};
use crate::rewrite::symptoms::{runs_subplan, when};

pub(super) const RULE: Rule = Rule {
    name: "or_exists_to_in",
    reason: "Under OR, each EXISTS is tested on every row; one list of all their keys can be joined.",
    finds: &[Finds::Condition(rewrite)],
    promise: |plan| when(runs_subplan(plan), 0.8),
};

fn rewrite(condition: &Expr, _: &Site, facts: &Facts) -> Option<Step> {
    let lists = disjuncts(condition).into_iter().map(|arm| match existence(&arm)? {
        (query, false) => listed(query, facts),
        (_, true) => None,
    });
    let (subjects, lists): (Vec<_>, Vec<_>) = lists.collect::<Option<_>>()?;
    let subject = subjects.first().filter(|first| lists.len() > 1 && subjects.iter().all(|s| s == *first))?;
    let proof =
        format!("each subquery depends on the outer row only by equality on {}", facts.describe(subject));
    Some(Step::new(format!("{subject} IN ({})", list(lists, " UNION ALL ")), proof))
}
