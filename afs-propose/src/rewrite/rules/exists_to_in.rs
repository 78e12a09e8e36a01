//! `EXISTS (SELECT 1 FROM t WHERE t.k = o.k)` becomes `o.k IN (SELECT k FROM t)`, and `NOT EXISTS` becomes
//! `(o.k IN (...)) IS NOT TRUE`. DuckDB then skips collecting the outer keys and joining them into the subquery.
//!
//! The subquery must depend on the outer row only by one equality, and be unable to fail. `IN` gives NULL where
//! `EXISTS` gave false, so this is only for `WHERE` and `ON`.

use afs_sql::binder::facts::Facts;
use sqlparser::ast::Expr;

use crate::rewrite::patterns::membership::{existence, listed};
use crate::rewrite::rule::{Finds, Rule, Site, Step};
use crate::rewrite::symptoms::{runs_subplan, when};

pub(super) const RULE: Rule = Rule {
    name: "exists_to_in",
    reason: "The outer keys are collected and joined into the subquery; a plain list needs neither step.",
    finds: &[Finds::Condition(rewrite)],
    promise: |plan| when(runs_subplan(plan), 0.7),
};

fn rewrite(condition: &Expr, _: &Site, facts: &Facts) -> Option<Step> {
    let (query, is_negated) = existence(condition)?;
    let (subject, list) = listed(query, facts)?;
    let test = format!("{subject} IN ({list})");
    let proof =
        format!("the subquery depends on the outer row only by equality on {}", facts.describe(&subject));
    Some(Step::new(if is_negated { format!("({test}) IS NOT TRUE") } else { test }, proof))
}
