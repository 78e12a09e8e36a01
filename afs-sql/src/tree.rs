//! Reading the parts of a syntax tree.

use std::ops::ControlFlow;

use afs_core::TableName;
use sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, ObjectName, OrderByExpr,
    OrderByKind, Query, SelectItem, Visit,
};

use crate::walk;

/// A name as the catalog stores it.
pub fn folded(name: &Ident) -> String {
    if name.quote_style.is_some() { name.value.clone() } else { name.value.to_ascii_lowercase() }
}

/// The last two parts of a name. The schema is empty where it has only one.
pub fn table_name(name: &ObjectName) -> TableName {
    let mut parts = name.0.iter().rev().filter_map(|part| part.as_ident()).map(folded);
    let name = parts.next().unwrap_or_default();
    TableName::new(parts.next().unwrap_or_default(), name)
}

/// A function's name without its schema.
pub fn function_name(function: &Function) -> String {
    table_name(&function.name).name
}

/// The arguments of a call that are given by position.
pub fn arguments(function: &Function) -> impl Iterator<Item = &Expr> {
    let list = match &function.args {
        FunctionArguments::List(list) => list.args.as_slice(),
        _ => &[],
    };
    list.iter().filter_map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
        _ => None,
    })
}

/// The expression inside any brackets.
pub fn peel(mut expr: &Expr) -> &Expr {
    while let Expr::Nested(inner) = expr {
        expr = inner;
    }
    expr
}

/// The expression inside any brackets and casts.
pub fn uncast(mut expr: &Expr) -> &Expr {
    while let Expr::Nested(inner) | Expr::Cast { expr: inner, .. } = expr {
        expr = inner;
    }
    expr
}

/// The expression of an output column; none for `*`.
pub fn output(item: &SelectItem) -> Option<&Expr> {
    match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
        _ => None,
    }
}

/// The keys of a query's `ORDER BY`.
pub fn sort_keys(query: &Query) -> &[OrderByExpr] {
    match query.order_by.as_ref().map(|order| &order.kind) {
        Some(OrderByKind::Expressions(keys)) => keys,
        _ => &[],
    }
}

/// Whether any expression inside passes the test.
pub fn any_expr(node: &impl Visit, test: impl Fn(&Expr) -> bool) -> bool {
    let each = |expr: &Expr| if test(expr) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
    walk::read_expressions(node, each).is_break()
}
