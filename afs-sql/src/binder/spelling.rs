//! The ways in which SQL names a column or a table.

use afs_core::Engine;
use sqlparser::ast::{Expr, Ident, OrderByExpr, OrderByOptions, Value};

/// A name that is quoted only where it has to be.
pub fn spelled(name: &str, engine: Engine) -> Ident {
    if engine.quote_ident(name) == name { Ident::new(name) } else { Ident::with_quote('"', name) }
}

/// `ORDER BY ALL` spelled out, for a query with so many columns.
pub fn by_position(columns: usize, options: &OrderByOptions) -> Vec<OrderByExpr> {
    let position = |at: usize| OrderByExpr {
        expr: Expr::value(Value::Number(at.to_string(), false)),
        options: options.clone(),
        with_fill: None,
    };
    (1..=columns).map(position).collect()
}
