//! A CTE that is read once `WHERE year = 2024` and once `WHERE year = 2025` gets `WHERE year = 2024 OR year = 2025`,
//! in each branch if it is a union. A reader's join to a filtered table counts as `key IN (SELECT ...)`. The
//! originals stay where they are.
//!
//! Every reader must have such a condition. Its columns must be keys of every grouping, window and `DISTINCT ON`
//! inside, so that whole groups go and none changes. There must be no `LIMIT` inside.

use afs_sql::binder::facts::Facts;
use afs_sql::binder::syntax::{
    ColumnRef, all_of, any_of, column, conjuncts, equated, free_columns, parse_expr, same, substitute,
};
use sqlparser::ast::{Expr, Query, SetExpr};

use crate::rewrite::block::Block;
use crate::rewrite::patterns::cte::{Reader, with_readers};
use crate::rewrite::patterns::feed::{is_copyable, joined_filter};
use crate::rewrite::rule::{Finds, Rule, Step};
use crate::rewrite::symptoms::{stores_cte, when};

pub(super) const RULE: Rule = Rule {
    name: "filter_shared_cte",
    reason: "The CTE is stored whole, though its readers use a part of it; it can keep only what one of them wants.",
    finds: &[Finds::Query(rewrite)],
    promise: |plan| when(stores_cte(plan), 0.68),
};

fn rewrite(query: &Query, facts: &Facts) -> Option<Step> {
    let mut shared = with_readers(query, facts).into_iter().filter(|(_, readers)| readers.len() > 1);
    shared.find_map(|(at, readers)| {
        let mut query = query.clone();
        let cte = query.with.as_mut()?.cte_tables.get_mut(at)?;
        let proof =
            format!("the new conditions remove only whole groups that no reader of {} uses", cte.alias.name);
        narrow(&mut cte.query, &readers, facts).then(|| Step::new(query, proof))
    })
}

/// Whether any branch gained a condition.
fn narrow(query: &mut Query, readers: &[Reader], facts: &Facts) -> bool {
    fn branches(body: &mut SetExpr, readers: &[Reader], facts: &Facts) -> bool {
        match body {
            SetExpr::Query(query) => narrow(query, readers, facts),
            SetExpr::SetOperation { left, right, .. } => {
                branches(left, readers, facts) | branches(right, readers, facts)
            }
            _ => false,
        }
    }
    if query.limit_clause.is_some() || query.fetch.is_some() {
        return false;
    }
    match Block::of(query, facts) {
        Some(branch) => narrowed(branch, readers, facts).map(|new| *query = new).is_some(),
        None => branches(&mut query.body, readers, facts),
    }
}

fn narrowed(mut branch: Block, readers: &[Reader], facts: &Facts) -> Option<Query> {
    let mut wanted: Vec<Expr> = Vec::new();
    for reader in readers {
        let all = parse_expr(&all_of(&wants(reader, &branch, facts)))?;
        if !wanted.iter().any(|other| same(other, &all)) {
            wanted.push(all);
        }
    }
    let mut new = conjuncts(&parse_expr(&any_of(&wanted))?);
    new.retain(|new| !branch.filters.iter().any(|old| same(old, new)));
    (!new.is_empty()).then_some(())?;
    branch.filters.extend(new);
    branch.query()
}

/// A reader's conditions, in terms of a branch's own columns.
fn wants(reader: &Reader, branch: &Block, facts: &Facts) -> Vec<Expr> {
    let behind = |outer: &ColumnRef| {
        let fields = &facts.relations.get(&outer.alias)?.fields;
        let (key, _) = branch.items.get(fields.iter().position(|field| field.name == outer.name)?)?;
        // A union may have converted the column.
        let is_unchanged = facts.type_of(key)? == facts.type_of(&outer.expr())?;
        (is_unchanged && branch.can_filter_early(key, facts)).then(|| key.clone())
    };
    let own = |condition: &Expr| {
        let is_pushable = is_copyable(condition, &reader.alias, facts)
            && free_columns(condition).iter().all(|column| behind(column).is_some());
        let mut pushed = is_pushable.then(|| condition.clone())?;
        substitute(&mut pushed, behind);
        Some(pushed)
    };
    let joined = |condition: &Expr| {
        let (key, other) = equated(condition, &reader.alias)?;
        joined_filter(&behind(&key)?, column(other)?, &reader.block, facts)
    };
    reader.conditions().iter().filter_map(|condition| own(condition).or_else(|| joined(condition))).collect()
}
