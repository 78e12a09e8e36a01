//! Several `SELECT count(*) FROM t WHERE ...`, as subqueries, CTEs or branches of a `UNION`, become one
//! `SELECT count(*) FILTER (WHERE ...), ... FROM t` that they all read.
//!
//! They must aggregate the same `FROM` without grouping, use no outer column, and be unable to fail.

use afs_sql::binder::facts::Facts;
use afs_sql::binder::syntax::{
    ColumnRef, GO_ON, all_of, any_of, any_query, has_subquery, parse_expr, push_new,
};
use afs_sql::walk;
use std::ops::ControlFlow;

use sqlparser::ast::{Expr, Query, VisitorMut};

use crate::rewrite::block::{Block, Source};
use crate::rewrite::patterns::cte::{define_first, is_movable};
use crate::rewrite::patterns::shared_scan::{add_aggregates, aligned, shared};
use crate::rewrite::rule::{Finds, Rule, Step};
use crate::rewrite::symptoms::{condenses, when};

pub(super) const RULE: Rule = Rule {
    name: "single_pass_filter",
    reason: "The same table is scanned for each total; FILTER gets them all from one scan.",
    finds: &[Finds::Query(rewrite)],
    promise: |plan| when(condenses(plan), 0.7),
};

fn rewrite(query: &Query, facts: &Facts) -> Option<Step> {
    let mut totals = Vec::new();
    any_query(query, |inner| {
        totals.extend(total(inner, facts).map(|block| (inner.clone(), block)));
        false
    });
    let members = totals.iter().find_map(|(_, first)| {
        let members: Vec<_> =
            totals.iter().filter_map(|(query, other)| Some((query, aligned(first, other, facts)?))).collect();
        (members.len() > 1).then_some(members)
    })?;
    let name = facts.fresh_cte("totals");
    let mut scan = shared(&members.iter().map(|member| &member.1).collect::<Vec<_>>())?;
    let wanted = wanted_by_any(members.iter().map(|member| &member.1), &scan);
    let mut readers = Vec::new();
    for (original, mut block) in members {
        let alias = facts.fresh(&name);
        let stored = add_aggregates(&mut scan, &block, facts)?.into_iter();
        block.replace(
            &stored
                .map(|(aggregate, column)| (aggregate, ColumnRef::new(&alias, &column).expr()))
                .collect::<Vec<_>>(),
        );
        let from = vec![Source::named(&alias, &name)?];
        readers.push((original, Block { items: block.items, from, ..Block::default() }.query()?));
    }
    let mut query = query.clone();
    let _ = walk::edit(&mut query, &mut Replace(readers));
    scan.filters.extend(wanted);
    let query = define_first(query, &format!("{name} AS ({scan})"))?;
    Some(Step::new(query, "each total keeps its own conditions, over the same rows"))
}

/// A condition that keeps the scan to the rows that some total counts. Nothing if one of them counts all.
fn wanted_by_any<'b>(totals: impl Iterator<Item = &'b Block>, scan: &Block) -> Option<Expr> {
    let mut wanted = Vec::new();
    for total in totals {
        let own = total.filters.iter().filter(|filter| !scan.filters.contains(filter));
        push_new(&mut wanted, parse_expr(&all_of(own))?);
    }
    parse_expr(&any_of(&wanted))
}

/// A query for one row of totals, which can move to the front of any `WITH`.
fn total(query: &Query, facts: &Facts) -> Option<Block> {
    let block = Block::of(query, facts)?.single_row()?;
    let aggregates = block.aggregates(facts);
    let is_total = block.group.is_empty()
        && block.having.is_empty()
        && !aggregates.is_empty()
        && !has_subquery(&block.outputs());
    (is_total && is_movable(query, facts) && !facts.can_fail(&[aggregates, block.conditions()].concat()))
        .then_some(block)
}

struct Replace<'q>(Vec<(&'q Query, Query)>);

impl VisitorMut for Replace<'_> {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        if let Some((_, new)) = self.0.iter().find(|(old, _)| *old == query) {
            query.clone_from(new);
        }
        GO_ON
    }
}
