//! `SELECT d.name, sum(f.x) FROM f JOIN d ON ... GROUP BY d.name` joins
//! `(SELECT d_id, sum(x) FROM f GROUP BY d_id)` in place of `f`, and adds the partial sums up.
//!
//! Each aggregate must be a `count`, `sum`, `avg`, `min` or `max` of that one table, with a known type, unable to
//! fail. The table is grouped by all its other columns that the query uses, whose equal values must be identical.

use sqlparser::ast::Expr;

use crate::rewrite::block::{Block, Join, Source};
use crate::rewrite::facts::Facts;
use crate::rewrite::rule::{Finds, Rule, Step};
use crate::rewrite::symptoms::{condenses, joins, when};
use crate::rewrite::syntax::{
    ColumnRef, call, column, free_columns, has_subquery, only_mentions, parse_expr,
};

pub(super) const RULE: Rule = Rule {
    name: "aggregate_before_join",
    reason: "Every row is joined before it is counted; grouping first leaves few rows to join.",
    finds: &[Finds::Block(rewrite)],
    promise: |plan| when(condenses(plan) && joins(plan), 0.55),
};

/// Grouping twice pays only where the first grouping shrinks the table this much.
const SHRINKAGE: f64 = 4.0;

fn rewrite(mut block: Block, facts: &Facts) -> Option<Step> {
    let aggregates = block.aggregates(facts);
    let size = |source: &&Source| facts.table(&source.alias).map(|table| table.rows.unwrap_or(0.0) as u64);
    let alias = match free_columns(&aggregates).into_iter().next() {
        Some(column) => column.alias,
        None => block.from.iter().max_by_key(size)?.alias.clone(),
    };
    let at = block
        .position(&alias)
        .filter(|_| facts.table(&alias).is_some() && block.from.len() > 1 && block.is_flat())?;
    let is_own = free_columns(&aggregates).iter().all(|column| column.alias == alias);
    if aggregates.is_empty() || !is_own || facts.can_fail(&aggregates) || has_subquery(&aggregates) {
        return None;
    }
    block.group_by_dependents(facts);
    let filters = block.take_conditions_of(at, |condition| only_mentions(condition, &alias));
    let keys = block.without(&aggregates).used(&alias);
    let is_exact = keys.iter().all(|key| facts.is_exact(&key.expr()));
    if keys.is_empty()
        || !is_exact
        || facts.key_among(&alias, &keys).is_some()
        || !facts.has_groups_of(SHRINKAGE, &keys)
    {
        return None;
    }
    let mut partial = Block {
        group: keys.iter().map(ColumnRef::expr).collect(),
        ..Block::scan(&block.from[at], &keys, filters)
    };
    let is_left = block.from[at].join == Join::Left;
    let combine =
        |aggregate: Expr| Some((aggregate.clone(), combined(&aggregate, &mut partial, is_left, facts)?));
    block.replace(&aggregates.into_iter().map(combine).collect::<Option<Vec<_>>>()?);
    block.from[at].factor = Source::derived(&alias, &partial, &[])?.factor;
    Some(Step::new(block, format!("rows that agree on {} join and group alike", facts.describe_all(&keys))))
}

/// The aggregate in terms of partial ones, which are added to `partial`.
fn combined(aggregate: &Expr, partial: &mut Block, is_left: bool, facts: &Facts) -> Option<Expr> {
    let call = call(aggregate).filter(|call| !call.distinct && call.args.len() <= 1)?;
    // The blank row of a left join must add nothing, unless it is `count(*)`.
    if is_left && (call.function.filter.is_some() || call.args.iter().any(|arg| column(arg).is_none())) {
        return None;
    }
    let alias = partial.from[0].alias.clone();
    let mut part = |name: &str| {
        let name = sqlparser::ast::ObjectName::from(sqlparser::ast::Ident::new(name));
        ColumnRef::new(
            &alias,
            &partial.output(&Expr::Function(sqlparser::ast::Function { name, ..call.function.clone() })),
        )
    };
    let ty = call.args.first().and_then(|arg| facts.type_of(arg)).map(|ty| ty.name);
    parse_expr(&match (call.name.as_str(), ty.as_deref()) {
        ("count", _) if is_left && call.args.is_empty() => {
            format!("COALESCE(sum(COALESCE({}, 1)), 0)::bigint", part("count"))
        }
        ("count", _) => format!("COALESCE(sum({}), 0)::bigint", part("count")),
        ("sum", Some("int2" | "int4")) => format!("sum({})::bigint", part("sum")),
        ("sum", Some("int8" | "numeric" | "float8")) => format!("sum({})", part("sum")),
        ("avg", Some("int2" | "int4" | "int8" | "numeric")) => {
            format!("sum({}) / NULLIF(sum({}), 0)", part("sum"), part("count"))
        }
        (extreme @ ("min" | "max"), _) => format!("{extreme}({})", part(extreme)),
        _ => return None,
    })
}
