//! Both statements with their limits and counts made small.
//!
//! No tiny database gets past `OFFSET 10000`. The scaled statements keep the order and the sums of those
//! numbers, so they show what the real ones would do on more rows. They are evidence, and the start of a witness.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use afs_sql::tree::any_expr;
use afs_sql::walk;
use sqlparser::ast::{Expr, InTarget, Query, Statement, Value, VisitMut, VisitorMut};

use super::reading::Reading;

/// Counts up to this are easy to reach as they are.
pub(super) const SMALL: u64 = 8;

/// `None` when there is nothing to scale.
pub(super) fn scaled(trees: [&Statement; 2], reading: &Reading) -> Option<[String; 2]> {
    reading.counts.last().filter(|&&largest| largest > SMALL)?;
    let mut scaler = Scaler { small: small_counts(&reading.counts), counting: &reading.counting };
    let texts = trees.map(|tree| {
        let mut tree = tree.clone();
        let _ = walk::edit(&mut tree, &mut scaler);
        tree.to_string()
    });
    (texts != trees.map(Statement::to_string)).then_some(texts)
}

pub(super) fn small_counts(counts: &BTreeSet<u64>) -> BTreeMap<u64, u64> {
    let mut small: BTreeMap<u64, u64> = BTreeMap::new();
    for &count in counts {
        let next = small.values().next_back().map_or(2, |last| (last + 1).max(2));
        let follows = count.checked_sub(1).is_some_and(|before| small.contains_key(&before));
        let sum = small.iter().find_map(|(part, scaled)| Some(scaled + small.get(&(count - part))?));
        small.insert(
            count,
            if count <= 2 { count } else { sum.filter(|_| !follows).map_or(next, |sum| sum.max(next)) },
        );
    }
    small
}

struct Scaler<'a> {
    small: BTreeMap<u64, u64>,
    counting: &'a [Expr],
}

impl Scaler<'_> {
    /// A subquery's numbers are its own.
    fn scale_bounds(&self, predicate: &mut Expr) {
        match predicate {
            _ if !any_expr(predicate, |expr| matches!(expr, Expr::Subquery(_))) => self.scale(predicate),
            Expr::BinaryOp { left: a, right: b, .. } | Expr::Between { low: a, high: b, .. } => {
                self.scale_bounds(a);
                self.scale_bounds(b);
            }
            Expr::In { target: InTarget::List(list), .. } => self.scale(list),
            _ => {}
        }
    }

    fn scale(&self, node: &mut impl VisitMut) {
        let _ = walk::edit_expressions(node, |expr| {
            if let Expr::Value(value) = expr
                && let Some(small) =
                    value.to_string().parse().ok().and_then(|count: u64| self.small.get(&count))
            {
                value.value = Value::Number(small.to_string(), false);
            }
            ControlFlow::<()>::Continue(())
        });
    }
}

impl VisitorMut for Scaler<'_> {
    type Break = ();

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        self.scale(&mut query.limit_clause);
        self.scale(&mut query.fetch);
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if self.counting.contains(expr) {
            self.scale_bounds(expr);
        }
        ControlFlow::Continue(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn order_neighbours_and_sums_survive() {
        let small = small_counts(&BTreeSet::from([1, 20, 10_000, 10_001, 10_020]));
        assert_eq!(small.into_values().collect::<Vec<_>>(), [1, 2, 3, 4, 5]);
    }
}
