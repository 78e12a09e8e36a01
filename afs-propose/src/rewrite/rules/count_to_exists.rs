//! `(SELECT count(*) FROM t WHERE c) > 0` becomes `EXISTS (SELECT 1 FROM t WHERE c)`. So do
//! `SELECT count(*) > 0 FROM t`, and a `HAVING` on the count of a left-joined table.
//!
//! The count must be used for nothing but one comparison with a number.

use afs_sql::binder::facts::Facts;
use afs_sql::binder::syntax::{
    Op, call, column, comparisons, equated, find_here, free_columns, integer, parse_expr, peel,
};
use sqlparser::ast::Expr;

use crate::rewrite::block::{Block, Join};
use crate::rewrite::rule::{Finds, Rule, Step};
use crate::rewrite::symptoms::{condenses, when};

pub(super) const RULE: Rule = Rule {
    name: "count_to_exists",
    reason: "Counting reads every match, where finding one is enough.",
    finds: &[
        Finds::Condition(|condition, _, facts| subquery(condition, true, facts)),
        Finds::Value(|value, facts| subquery(value, false, facts)),
        Finds::Block(whole_query),
        Finds::Block(having),
    ],
    promise: |plan| when(condenses(plan), 0.9),
};

const PROOF: &str = "the count is only compared with a constant";

/// Whether the count is above `rows`, or with `!more` whether it is not.
#[derive(Clone, Copy)]
struct Test {
    more: bool,
    rows: i64,
}

fn tests(expr: &Expr) -> impl Iterator<Item = (&Expr, Test)> {
    comparisons(expr).into_iter().filter_map(|(count, op, number)| {
        let (more, rows) = match (op, integer(number)?) {
            (Op::Gt, rows) | (Op::NotEq, rows @ 0) => (true, rows),
            (Op::LtEq, rows) | (Op::Eq, rows @ 0) => (false, rows),
            (Op::GtEq | Op::Lt, rows) => (op == Op::GtEq, rows.checked_sub(1)?),
            _ => return None,
        };
        (rows >= 0).then_some((count, Test { more, rows }))
    })
}

/// The test, made on the rows that `count` would have counted.
fn exists(mut rows: Block, count: &Expr, test: Test, facts: &Facts) -> Option<String> {
    let count = call(count).filter(|call| call.name == "count" && call.function.over.is_none())?;
    if (count.distinct && test.rows > 0) || count.function.filter.is_some() {
        return None;
    }
    for counted in count.args.iter().filter(|counted| integer(counted).is_none()) {
        let counted = column(counted).filter(|_| {
            facts.type_of(counted).is_some_and(|ty| ty.category != afs_core::TypeCategory::Other)
        })?;
        let is_declared = rows.aliases() == [counted.alias.clone()] && facts.declared_not_null(&counted);
        if !is_declared && !facts.not_null(&counted.expr(), &rows.conditions()) {
            rows.filters.push(parse_expr(&format!("{counted} IS NOT NULL"))?);
        }
    }
    let offset = if test.rows > 0 { format!("OFFSET {}", test.rows) } else { String::new() };
    Some(format!("{}EXISTS ({} {offset})", if test.more { "" } else { "NOT " }, rows.for_existence()))
}

fn subquery(expr: &Expr, null_is_false: bool, facts: &Facts) -> Option<Step> {
    tests(expr).find_map(|(count, test)| {
        let defaulted = call(count).filter(|call| {
            call.name == "coalesce" && call.args.len() == 2 && integer(call.args[1]) == Some(0)
        });
        let Expr::Subquery(query) = defaulted.as_ref().map_or(count, |call| call.args[0]) else {
            return None;
        };
        let mut rows = Block::of(query, facts)?.single_row().filter(|rows| rows.having.is_empty())?;
        // Grouped by a column that is held to one value, it gives NULL in place of 0.
        let (conditions, own) = (rows.conditions(), rows.aliases());
        let is_held = |key: &Expr| {
            let equalities = column(key).into_iter().flat_map(|key| {
                conditions.iter().filter_map(move |condition| equated(condition, &key.alias))
            });
            equalities.into_iter().any(|(column, value)| {
                column.expr() == *key
                    && facts.compares_alike(key, value)
                    && free_columns(value).iter().all(|other| !own.contains(&other.alias))
            })
        };
        let gives_zero = rows.group.is_empty() || defaulted.is_some() || (null_is_false && test.more);
        let [(count, _)] = std::mem::take(&mut rows.items).try_into().ok()?;
        (gives_zero && std::mem::take(&mut rows.group).iter().all(is_held)).then_some(())?;
        Some(Step::new(exists(rows, &count, test, facts)?, PROOF))
    })
}

fn whole_query(mut block: Block, facts: &Facts) -> Option<Step> {
    let [count] = block.aggregates(facts).try_into().ok()?;
    let is_test = |expr: &Expr| tests(expr).any(|(subject, _)| *subject == count);
    let [comparison] = find_here(&block.outputs(), is_test).try_into().ok()?;
    if !block.group.is_empty()
        || !block.having.is_empty()
        || !block.without(std::slice::from_ref(&comparison)).aggregates(facts).is_empty()
    {
        return None;
    }
    let rows = Block {
        from: std::mem::take(&mut block.from),
        filters: std::mem::take(&mut block.filters),
        ..Block::default()
    };
    let test = parse_expr(&exists(rows, &count, tests(&comparison).next()?.1, facts)?)?;
    block.replace(&[(comparison, test)]);
    Some(Step::new(block, PROOF))
}

fn having(block: Block, facts: &Facts) -> Option<Step> {
    (0..block.having.len()).find_map(|term| {
        let mut block = block.clone();
        let condition = block.having.remove(term);
        let (count, test) = tests(peel(&condition)).next().filter(|(_, test)| test.rows == 0)?;
        let alias = column(call(count)?.args.first()?)?.alias;
        let at = block.position(&alias).filter(|at| block.from[*at].join == Join::Left)?;
        let child = block.remove(at)?;
        let is_fixed = free_columns(&child.on)
            .iter()
            .all(|other| other.alias == alias || block.is_fixed_in_group(other, facts));
        let is_flat = free_columns(&child.factor).is_empty();
        if block.group.is_empty()
            || !is_fixed
            || !is_flat
            || !block.used(&alias).is_empty()
            || !block.ignores_repeats(facts)
        {
            return None;
        }
        block.filters.push(parse_expr(&exists(
            Block::scan(&child, &[], child.on.clone()),
            count,
            test,
            facts,
        )?)?);
        Some(Step::new(block, "the joined table is only counted, and all the rows of a group join it alike"))
    })
}
