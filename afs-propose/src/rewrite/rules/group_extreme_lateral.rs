//! `SELECT k, max(at) FROM t GROUP BY k` is worked out on
//! `(each k) CROSS JOIN LATERAL (SELECT ... WHERE t.k = k ORDER BY at DESC LIMIT 1)`.
//!
//! The only aggregate must be the `min` or `max` of a column. A group of NULLs keeps its row.

use afs_sql::binder::facts::Facts;
use afs_sql::binder::syntax::{call, column};
use sqlparser::ast::{OrderByExpr, OrderByOptions, OrderBySort};

use crate::rewrite::block::Block;
use crate::rewrite::patterns::per_group::{First, read_first};
use crate::rewrite::rule::{Finds, Rule, Step};
use crate::rewrite::symptoms::{condenses, when};

pub(super) const RULE: Rule = Rule {
    name: "group_extreme_lateral",
    reason: "Grouping reads every row to find each group's extreme; an index has it at one end.",
    finds: &[Finds::Block(rewrite)],
    promise: |plan| when(condenses(plan), 0.9),
};

fn rewrite(mut block: Block, facts: &Facts) -> Option<Step> {
    let [aggregate] = block.aggregates(facts).try_into().ok().filter(|_| !block.group.is_empty())?;
    let extreme = call(&aggregate)
        .filter(|call| ["min", "max"].contains(&&*call.name) && call.function.filter.is_none())?;
    let value = column(extreme.args.first()?)?;
    let options = match extreme.name.as_str() {
        "max" => OrderByOptions {
            sort: Some(OrderBySort::Desc),
            nulls_first: (!facts.declared_not_null(&value)).then_some(false),
        },
        _ => OrderByOptions::default(),
    };
    let (keys, order) = (block.group.clone(), [OrderByExpr { expr: value.expr(), options, with_fill: None }]);
    let step =
        read_first(&mut block, &First { keys: &keys, order: &order, rows: 1, with_ties: false }, facts)?;
    Some(Step { sql: block.to_string(), ..step })
}
