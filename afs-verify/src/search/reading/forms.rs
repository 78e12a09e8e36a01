//! Predicates so plain that a few values show whether they can hold.

use afs_sql::tree::{arguments, function_name, peel, uncast};
use sqlparser::ast::{BinaryOperator, Expr, InTarget, UnaryOperator};

use super::slot_of;

/// How a condition on one field is written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::search) enum Form {
    /// It names the values that satisfy it, or holds the field against itself.
    Listed,
    /// It holds the field against numbers.
    Bounded,
    /// It holds the field's length against numbers, of which this is the greatest.
    Length(u64),
    Other,
}

pub(in crate::search) fn compares(operator: &BinaryOperator) -> bool {
    use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    matches!(operator, Eq | NotEq | Lt | LtEq | Gt | GtEq)
}

pub(in crate::search) fn is_length(expr: &Expr) -> bool {
    matches!(peel(expr), Expr::Function(function)
        if ["length", "char_length", "character_length"].contains(&function_name(function).as_str()))
}

fn is_literal(expr: &Expr) -> bool {
    match uncast(expr) {
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => is_literal(expr),
        Expr::Value(value) => !value.to_string().starts_with('$'),
        _ => false,
    }
}

/// What a predicate holds against literals, and whether it asks for equality.
fn subject(predicate: &Expr) -> Option<(&Expr, bool)> {
    match peel(predicate) {
        Expr::BinaryOp { left, op, right } if compares(op) => {
            let (subject, other) = if is_literal(left) { (right, left) } else { (left, right) };
            is_literal(other).then(|| (peel(subject), *op == BinaryOperator::Eq))
        }
        Expr::Between { expr, low, high, .. } if is_literal(low) && is_literal(high) => {
            Some((peel(expr), false))
        }
        Expr::In { expr, target: InTarget::List(list), negated, .. } if list.iter().all(is_literal) => {
            Some((peel(expr), !negated))
        }
        _ => None,
    }
}

impl Form {
    pub(super) fn of(resolved: &Expr) -> Self {
        let is_field = |expr: &Expr| slot_of(peel(expr)).is_some();
        match subject(resolved) {
            None if matches!(peel(resolved), Expr::BinaryOp { left, op, right }
                if compares(op) && is_field(left) && peel(left) == peel(right)) =>
            {
                Self::Listed
            }
            Some((field, true)) if is_field(field) => Self::Listed,
            Some((field, false)) if is_field(field) => Self::Bounded,
            Some((length @ Expr::Function(call), _))
                if is_length(length) && arguments(call).all(is_field) =>
            {
                Self::Length(super::counts::whole_numbers(resolved).into_iter().max().unwrap_or(0))
            }
            _ => Self::Other,
        }
    }
}

/// The aggregate that a predicate, as written, holds against one literal.
pub(super) fn bounded_aggregate(written: &Expr) -> Option<String> {
    match (subject(written)?, peel(written)) {
        ((Expr::Function(function), false), Expr::BinaryOp { .. }) => Some(function_name(function)),
        _ => None,
    }
}
