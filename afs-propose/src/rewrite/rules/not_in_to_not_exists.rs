//! `x NOT IN (SELECT y FROM t)` becomes `NOT EXISTS (SELECT 1 FROM t WHERE x = y)`.
//!
//! That is exact where neither side can be NULL. Otherwise, in a `WHERE` or `ON` and for one column, tests are
//! added that keep `NOT IN`'s answer: nothing passes a list with a NULL, and a NULL passes only an empty list.

use afs_core::TypeCategory;
use afs_sql::binder::facts::Facts;
use afs_sql::binder::syntax::{
    ColumnRef, atom, column, conjuncts, free_columns, has_subquery, list, negated, parse_expr, peel,
};
use sqlparser::ast::{BinaryOperator, Expr, InTarget, Query};

use crate::rewrite::block::{Block, Source};
use crate::rewrite::needs::Need;
use crate::rewrite::rule::{Finds, Rule, Site, Step};
use crate::rewrite::symptoms::{runs_subplan, when};

pub(super) const RULE: Rule = Rule {
    name: "not_in_to_not_exists",
    reason: "NOT IN cannot become a join, and past work_mem it rereads its whole list for each row; NOT EXISTS can.",
    finds: &[
        Finds::Condition(|condition, site, facts| rewrite(condition, Some(site), facts)),
        Finds::Value(|value, facts| rewrite(value, None, facts)),
    ],
    promise: |plan| when(runs_subplan(plan), 0.95),
};

/// The two sides of `x IN (query)`, or with `negative` of `x NOT IN (query)`.
fn sides(expr: &Expr, negative: bool) -> Option<(&Expr, &Query)> {
    let (subject, set) = match peel(expr) {
        Expr::In { expr, target: InTarget::Subquery(query), negated, .. } if *negated == negative => {
            return Some((peel(expr), query));
        }
        Expr::AnyOp { left, compare_op: BinaryOperator::Eq, right, .. } if !negative => (left, right),
        Expr::AllOp { left, compare_op: BinaryOperator::NotEq, right } if negative => (left, right),
        other => return sides(negated(other)?, !negative),
    };
    match peel(set) {
        Expr::Subquery(query) => Some((peel(subject), query)),
        _ => None,
    }
}

fn rewrite(expr: &Expr, site: Option<&Site>, facts: &Facts) -> Option<Step> {
    // `NOT (x IN (query) AND x IS NOT NULL)`, as Django excludes on a nullable column, lets every NULL pass.
    let both = negated(expr).map(conjuncts).unwrap_or_default();
    let ((subject, query), null_passes) = match both.as_slice() {
        [test, Expr::IsNotNull(tested)] => {
            (sides(test, false).filter(|sides| sides.0 == peel(tested))?, true)
        }
        _ => (sides(expr, true)?, false),
    };
    let subjects = if let Expr::Tuple(values) = subject { values.iter().collect() } else { vec![subject] };
    // Outside a condition, an expression may be a grouping key or hold an aggregate, and cannot move inside.
    let can_move = |subject: &&Expr| {
        column(subject).is_some()
            || (site.is_some() && !free_columns(*subject).is_empty() && !has_subquery(*subject))
    };
    let subjects: Vec<_> =
        subjects.iter().all(can_move).then(|| subjects.iter().copied().map(atom).collect())?;
    let (rows, listed) = listing(query, facts).filter(|(_, listed)| listed.len() == subjects.len())?;
    let no_row = |conditions: Vec<String>| {
        let mut rows = rows.clone();
        rows.filters.extend(conditions.iter().map(|sql| parse_expr(sql)).collect::<Option<Vec<_>>>()?);
        Some(format!("NOT EXISTS ({rows})"))
    };
    let mut terms =
        vec![no_row(subjects.iter().zip(&listed).map(|(x, y)| format!("{x} = {}", y.column)).collect())?];

    let siblings = site.map_or(&[][..], |site| site.siblings);
    let subject_is_full = subjects.iter().all(|subject| facts.not_null(subject, siblings));
    let list_is_full = listed.iter().all(|listed| listed.not_null);
    let needs = listed.first().and_then(|listed| Need::lookup(&listed.column, &rows.filters, facts));
    if subject_is_full && list_is_full {
        let proof = format!(
            "{} and the values that it is compared with are never NULL",
            facts.describe_all(&free_columns(&subjects))
        );
        return Some(Step::new(&terms[0], proof).needing(needs));
    }
    let ([x], [y], Some(_)) = (subjects.as_slice(), listed.as_slice(), site) else { return None };
    // `IS NULL` looks inside a composite value.
    if facts.type_of(x)?.category == TypeCategory::Other || !facts.is_repeatable(query) {
        return None;
    }
    if !list_is_full {
        let no_null = no_row(vec![format!("{} IS NULL", y.column)])?;
        terms.push(if null_passes { format!("({x} IS NULL OR {no_null})") } else { no_null });
    }
    if !subject_is_full && !null_passes {
        terms.push(format!("({x} IS NOT NULL OR {})", no_row(Vec::new())?));
    }
    Some(
        Step::new(list(terms, " AND "), "NULLs on either side are tested for, as NOT IN would")
            .needing(needs),
    )
}

struct Listed {
    column: ColumnRef,
    not_null: bool,
}

/// The subquery's rows in a form that takes more conditions, and its columns there.
fn listing(query: &Query, facts: &Facts) -> Option<(Block, Vec<Listed>)> {
    let block = Block::of(query, facts);
    let is_plain = |block: &&Block| {
        let only_merges = block.aggregates(facts).is_empty()
            && block.having.is_empty()
            && block.distinct.iter().all(Vec::is_empty);
        only_merges && !block.is_limited() && block.windows().is_empty() && block.with.is_none()
    };
    let not_null = |block: &Block, at: usize| {
        block.items.get(at).is_some_and(|item| facts.not_null(&item.0, &block.conditions()))
    };
    if let Some(block) = block.as_ref().filter(is_plain)
        && let Some(columns) = block.items.iter().map(|item| column(&item.0)).collect::<Option<Vec<_>>>()
    {
        let listed = columns
            .into_iter()
            .enumerate()
            .map(|(at, column)| Listed { column, not_null: not_null(block, at) });
        return Some((Block { group: Vec::new(), ..block.clone().for_existence() }, listed.collect()));
    }
    // A join may run its inner side again for each outer row, and must find the same rows each time.
    if !facts.is_repeatable(query) {
        return None;
    }
    let alias = facts.fresh("listed");
    let names = afs_sql::binder::output_names(&query.body)?;
    let listed = names.iter().enumerate().map(|(at, name)| Listed {
        column: ColumnRef::new(&alias, name),
        not_null: block.as_ref().is_some_and(|block| not_null(block, at)),
    });
    Some((Block::scan(&Source::derived(&alias, query, &[])?, &[], Vec::new()), listed.collect()))
}
