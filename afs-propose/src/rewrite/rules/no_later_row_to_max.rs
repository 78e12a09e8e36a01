//! `NOT EXISTS (SELECT 1 FROM t WHERE t.k = o.k AND t.at > o.at)`, where `o` is `t` too, becomes
//! `o.at = (SELECT max(at) FROM t WHERE t.k = o.k)`, which other rules take further.
//!
//! The columns must be `NOT NULL` and the subquery must have no other condition, so that it sees the row itself.

use afs_core::TypeCategory::{Decimal, Float, Integer};
use afs_sql::binder::facts::Facts;
use afs_sql::binder::syntax::{Op, column, comparisons, negated, parse_expr};
use sqlparser::ast::Expr;

use crate::rewrite::block::Block;
use crate::rewrite::rule::{Finds, Rule, Site, Step};
use crate::rewrite::symptoms::{joins, when};

pub(super) const RULE: Rule = Rule {
    name: "no_later_row_to_max",
    reason: "Looking for a later row compares each row with its whole group; the group's extreme is found once.",
    finds: &[Finds::Condition(rewrite)],
    promise: |plan| when(joins(plan), 0.4),
};

fn rewrite(condition: &Expr, _: &Site, facts: &Facts) -> Option<Step> {
    let ((Expr::Exists { subquery, negated: true }, _)
    | (_, Some(Expr::Exists { subquery, negated: false }))) = (condition, negated(condition))
    else {
        return None;
    };
    let mut rows = Block::of(subquery, facts).filter(|rows| !rows.is_grouped(facts))?.single_row()?;
    let [source] = rows.from.as_slice() else { return None };
    let table = facts.table(&source.alias)?;
    let mirrored = |condition: &Expr| {
        comparisons(condition).into_iter().find_map(|(left, op, right)| {
            let (inner, outer) = (column(left).filter(|inner| inner.alias == source.alias)?, column(right)?);
            let is_mirrored = outer.alias != inner.alias
                && outer.name == inner.name
                && facts.table(&outer.alias)?.name == table.name;
            (is_mirrored && facts.not_null(right, &[])).then_some((inner, op, outer))
        })
    };
    let links: Vec<_> = rows.filters.iter().map(mirrored).collect::<Option<_>>()?;
    let [at] = (0..links.len()).filter(|at| links[*at].1 != Op::Eq).collect::<Vec<_>>().try_into().ok()?;
    let (inner, op, outer) = &links[at];
    let has_extreme = facts
        .type_of(&inner.expr())
        .is_some_and(|ty| ty.is_temporal() || matches!(ty.category, Integer | Decimal | Float));
    let extreme = match op {
        Op::Gt => "max",
        Op::Lt => "min",
        _ => return None,
    };
    rows.filters.remove(at);
    rows.items = vec![(parse_expr(&format!("{extreme}({inner})"))?, extreme.to_owned())];
    let columns: Vec<_> = links.iter().map(|link| link.2.clone()).collect();
    (has_extreme && columns.iter().all(|column| column.alias == outer.alias)).then(|| {
        Step::new(
            format!("{outer} = ({rows})"),
            format!("both sides read the same table, and no NULL is in {}", facts.describe_all(&columns)),
        )
    })
}
