//! `to_tsvector(body) @@ q` becomes `to_tsvector('english', body) @@ q`, which can be indexed.
//!
//! The configuration is the one that the application's session uses by default.

use afs_core::quote_literal;
use afs_sql::binder::facts::Facts;
use afs_sql::binder::syntax::{call, parse_expr, replace_here};
use sqlparser::ast::{BinaryOperator, Expr};

use crate::rewrite::rule::{Finds, Rule, Site, Step};
use crate::rewrite::symptoms::{discards_rows, when};

pub(super) const RULE: Rule = Rule {
    name: "name_text_search_config",
    reason: "to_tsvector can be indexed only when it names its configuration.",
    finds: &[Finds::Condition(rewrite)],
    promise: |plan| when(discards_rows(plan), 0.9),
};

fn rewrite(condition: &Expr, site: &Site, facts: &Facts) -> Option<Step> {
    let Expr::BinaryOp { op: BinaryOperator::AtAt, .. } = condition else { return None };
    let config = facts.catalog.settings.get("default_text_search_config")?;
    let config = quote_literal(config.trim_start_matches("pg_catalog."));
    let mut named = condition.clone();
    replace_here(&mut named, |expr| {
        match call(expr).filter(|call| call.name == "to_tsvector")?.args.as_slice() {
            [document] if !site.is_constant(document) => {
                parse_expr(&format!("to_tsvector({config}, {document})"))
            }
            _ => None,
        }
    });
    (named != *condition)
        .then(|| Step::new(named, format!("the session's default_text_search_config is {config}")))
}
