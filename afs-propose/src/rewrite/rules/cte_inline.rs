//! A CTE that is `MATERIALIZED`, or stored because it is read twice, becomes `NOT MATERIALIZED`, so that each
//! reader's conditions reach its tables.
//!
//! It must not write or recurse, and must give the same rows each time. No condition may be able to fail on the
//! rows that the CTE used to keep from it.

use afs_sql::binder::facts::Facts;
use afs_sql::binder::syntax::{any_query, fold};
use sqlparser::ast::{CteAsMaterialized, Query, SetExpr};

use crate::rewrite::rule::{Finds, Rule, Step};
use crate::rewrite::symptoms::{stores_cte, when};

pub(super) const RULE: Rule = Rule {
    name: "cte_inline",
    reason: "The CTE is stored whole before it is filtered; inlined, its readers' conditions can use indexes.",
    finds: &[Finds::Query(rewrite)],
    promise: |plan| when(stores_cte(plan), 0.7),
};

fn rewrite(query: &Query, facts: &Facts) -> Option<Step> {
    let risks_error = |query: &Query| {
        query
            .body
            .as_select()
            .is_some_and(|select| facts.can_fail(&select.selection) || facts.can_fail(&select.from))
    };
    if any_query(query, risks_error) {
        return None;
    }
    let mut query = query.clone();
    let cte = query.with.as_mut().filter(|with| !with.recursive)?.cte_tables.iter_mut().find(|cte| {
        let is_stored = match cte.materialized {
            None => facts.readers(&fold(&cte.alias.name)) > 1,
            Some(choice) => choice == CteAsMaterialized::Materialized,
        };
        let only_reads = matches!(*cte.query.body, SetExpr::Select(_) | SetExpr::SetOperation { .. });
        is_stored && only_reads && facts.is_repeatable(&cte.query) && !facts.can_fail(&cte.query)
    })?;
    cte.materialized = Some(CteAsMaterialized::NotMaterialized);
    let proof = format!("{} gives the same rows whenever it is read", cte.alias.name);
    Some(Step::new(query, proof))
}
