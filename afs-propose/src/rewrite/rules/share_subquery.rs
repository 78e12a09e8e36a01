//! The same subquery in several `FROM`s becomes one `MATERIALIZED` CTE.
//!
//! It must group its rows, use no outer column or CTE, give the same rows each time, and be unable to fail on rows
//! that its readers' conditions kept from it.

use std::ops::ControlFlow;

use afs_sql::binder::facts::Facts;
use afs_sql::binder::syntax::{GO_ON, same};
use afs_sql::walk;
use sqlparser::ast::{Query, TableFactor, Visitor, VisitorMut};

use crate::rewrite::block::{Block, Source};
use crate::rewrite::patterns::cte::{define_first, is_movable};
use crate::rewrite::rule::{Finds, Rule, Step};
use crate::rewrite::symptoms::{condenses, when};

pub(super) const RULE: Rule = Rule {
    name: "share_subquery",
    reason: "The same subquery is worked out more than once; stored, it is worked out once.",
    finds: &[Finds::Query(rewrite)],
    promise: |plan| when(condenses(plan), 0.7),
};

fn rewrite(query: &Query, facts: &Facts) -> Option<Step> {
    let mut found = Subqueries(Vec::new());
    let _ = walk::read(query, &mut found);
    // The same text can mean a table in one place and a CTE in another.
    found.0.retain(|subquery| is_movable(subquery, facts));
    let can_share = |subquery: &&Query| {
        let is_costly =
            |rows: Block| rows.order.is_empty() && (rows.is_grouped(facts) || rows.distinct.is_some());
        Block::with_grouping_sets(subquery, facts).is_some_and(is_costly)
            && facts.is_repeatable(*subquery)
            && !facts.can_fail(*subquery)
    };
    let is_repeated = |one: &&Query| found.0.iter().filter(|other| same(*one, other)).count() > 1;
    let shared = found.0.iter().filter(can_share).find(is_repeated)?;
    let copies: Vec<_> = found.0.iter().filter(|other| same(shared, other)).collect();
    let name = facts.fresh_cte("shared");
    let mut query = query.clone();
    let _ = walk::edit(&mut query, &mut Replace { copies, name: &name });
    let query = define_first(query, &format!("{name} AS MATERIALIZED ({shared})"))?;
    Some(Step::new(query, "the subqueries are the same, and use nothing from around them"))
}

/// A subquery that keeps its own column names, and what its reader calls it.
fn subquery(factor: &TableFactor) -> Option<(&Query, &str)> {
    match factor {
        TableFactor::Derived { subquery, alias: Some(alias), .. } if alias.columns.is_empty() => {
            Some((subquery, &alias.name.value))
        }
        _ => None,
    }
}

struct Subqueries(Vec<Query>);

impl Visitor for Subqueries {
    type Break = ();

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        self.0.extend(subquery(factor).map(|(query, _)| query.clone()));
        GO_ON
    }
}

struct Replace<'r> {
    copies: Vec<&'r Query>,
    name: &'r str,
}

impl VisitorMut for Replace<'_> {
    type Break = ();

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<()> {
        let copy = subquery(factor).filter(|(query, _)| self.copies.contains(query));
        if let Some(reader) = copy.and_then(|(_, alias)| Source::named(alias, self.name)) {
            *factor = reader.factor;
        }
        GO_ON
    }
}
