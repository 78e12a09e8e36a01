//! The numbers of rows that a statement's text speaks of.

use std::ops::ControlFlow;

use afs_sql::tree::{any_expr, arguments, folded, function_name, output, peel, uncast};
use afs_sql::walk;
use sqlparser::ast::{BinaryOperator, Cte, Expr, Function, SelectItem, SetExpr, Visit};

use super::{COUNT, HEAP, Reader, is_named, slots, unknown};
use crate::search::large::MAX_SERIES;
use crate::search::values::cast_bound;

const COUNTING: &[&str] = &["count", "row_number", "rank", "dense_rank", "ntile"];

/// Whether a call's value is a number of rows. A sum of ones and zeros is.
pub(super) fn is_count(function: &Function) -> bool {
    let is_tally = |expr: &Expr| ["0", "1", "NULL"].contains(&uncast(expr).to_string().as_str());
    let adds_ones = |expr: &Expr| match peel(expr) {
        Expr::Case { conditions, else_result, .. } => {
            conditions.iter().map(|when| &when.result).chain(else_result.as_deref()).all(is_tally)
        }
        Expr::Cast { expr, .. } if matches!(peel(expr), Expr::BinaryOp { op, .. } if super::forms::compares(op)) => {
            true
        }
        expr => is_tally(expr),
    };
    let name = function_name(function);
    COUNTING.contains(&name.as_str()) || name == "sum" && arguments(function).all(adds_ones)
}

/// Whether a resolved predicate's numbers are numbers of rows, and no factors of one.
pub(super) fn is_plain_count(resolved: &Expr) -> bool {
    use BinaryOperator::{Divide, Modulo, Multiply};
    any_expr(resolved, |expr| is_named(expr, COUNT))
        && !any_expr(resolved, |expr| matches!(expr, Expr::BinaryOp { op: Multiply | Divide | Modulo, .. }))
}

pub(super) fn whole_numbers(node: &impl Visit) -> Vec<u64> {
    let mut numbers = Vec::new();
    let _ = walk::read_expressions(node, |expr| {
        if let Expr::Value(value) = expr {
            numbers.extend(value.to_string().parse::<u64>());
        }
        ControlFlow::<()>::Continue(())
    });
    numbers
}

/// The columns in which a recursion over tables counts its steps: those that it starts at a number.
pub(super) fn counters(cte: &Cte) -> Vec<String> {
    let SetExpr::SetOperation { left, .. } = &*cte.query.body else { return Vec::new() };
    let start = left.as_select().filter(|select| !select.from.is_empty());
    let name = |(at, item): (usize, &SelectItem)| {
        uncast(output(item)?).to_string().parse::<u8>().ok()?;
        match (cte.alias.columns.get(at), item) {
            (Some(column), _) => Some(folded(&column.name)),
            (None, SelectItem::ExprWithAlias { alias, .. }) => Some(folded(alias)),
            _ => None,
        }
    };
    start.into_iter().flat_map(|select| select.projection.iter().enumerate()).filter_map(name).collect()
}

impl Reader<'_> {
    pub(super) fn note_sizes(&mut self, node: &impl Visit) {
        self.reading.sizes.extend(whole_numbers(node).into_iter().map(|size| (size, self.origin)));
    }

    /// Notes the bounds that a resolved expression sets on a count, or on what grows with one.
    pub(super) fn note_bounds(&mut self, resolved: &Expr) {
        // A mean's threshold is no number of rows, and nor is a factor.
        let is_mean = !slots(resolved).is_empty()
            && any_expr(resolved, |it| matches!(it, Expr::BinaryOp { op: BinaryOperator::Divide, .. }));
        if !is_mean && any_expr(resolved, |expr| is_named(expr, COUNT) || is_named(expr, HEAP)) {
            let mut bounds = resolved.clone();
            let _ = walk::edit_expressions(&mut bounds, |expr| {
                if matches!(expr, Expr::BinaryOp { op: BinaryOperator::Multiply, .. }) {
                    *expr = unknown();
                }
                ControlFlow::<()>::Continue(())
            });
            self.note_sizes(&bounds);
            let _ = walk::read_expressions(resolved, |expr| {
                self.reading.sizes.extend(
                    cast_bound(expr).filter(|size| *size <= MAX_SERIES).map(|size| (size, self.origin)),
                );
                ControlFlow::<()>::Continue(())
            });
        }
    }
}
