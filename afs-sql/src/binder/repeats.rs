//! Finds the queries whose repeated rows nobody sees: those under `IN` and `EXISTS`, and the branches of a set
//! operation that removes duplicates.

use std::collections::HashSet;

use crate::walk;
use sqlparser::ast::{Expr, InTarget, Query, SetExpr, SetOperator, SetQuantifier, Statement};

use super::own_aliases;
use super::syntax::{GO_ON, any_query};

/// The relations that such queries list.
pub(super) fn read_as_sets(statement: &Statement) -> HashSet<String> {
    let mut found = HashSet::new();
    any_query(statement, |any| {
        query(any, false, &mut found);
        false
    });
    let _ = walk::read_expressions(statement, |expr| {
        if let Expr::Exists { subquery, .. } | Expr::In { target: InTarget::Subquery(subquery), .. } = expr {
            query(subquery, true, &mut found);
        }
        GO_ON
    });
    found
}

fn query(query: &Query, is_set: bool, found: &mut HashSet<String>) {
    body(&query.body, is_set && query.limit_clause.is_none() && query.fetch.is_none(), found);
}

fn body(part: &SetExpr, is_set: bool, found: &mut HashSet<String>) {
    match part {
        SetExpr::Select(select) if is_set => found.extend(own_aliases(&select.from)),
        SetExpr::Query(inner) if is_set => query(inner, true, found),
        SetExpr::SetOperation { left, op, set_quantifier, right } => {
            let is_set = *set_quantifier != SetQuantifier::All || (is_set && *op == SetOperator::Union);
            body(left, is_set, found);
            body(right, is_set, found);
        }
        _ => {}
    }
}
