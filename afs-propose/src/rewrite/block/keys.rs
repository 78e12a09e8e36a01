//! What keys say about a block's joins: which rows they tell apart, and how many rows each join finds.

use afs_sql::binder::facts::Facts;
use afs_sql::binder::syntax::{ColumnRef, call, column, equated, free_columns, push_new};
use sqlparser::ast::{Expr, WindowType};

use super::{Block, Join, Source};

impl Block {
    /// The keys by which two joined rows that agree on `known` must be the same row.
    pub fn identifying(&self, known: Vec<ColumnRef>, facts: &Facts) -> Option<Vec<ColumnRef>> {
        let keys = self.identified(known, facts);
        let is_identified = |source: &Source| keys.iter().any(|key| key.alias == source.alias);
        (!keys.is_empty() && self.from.iter().all(is_identified)).then_some(keys)
    }

    /// A key of each table whose row is the same in two joined rows that agree on `known`.
    pub fn identified(&self, mut known: Vec<ColumnRef>, facts: &Facts) -> Vec<ColumnRef> {
        let (mut keys, conditions) = (Vec::<ColumnRef>::new(), self.conditions());
        loop {
            let progress = (known.len(), keys.len());
            for source in &self.from {
                let is_identified = |alias: &String| keys.iter().any(|key| key.alias == *alias);
                if is_identified(&source.alias) {
                    continue;
                }
                // A left join's equalities hold only where it matched, which the rest of its `ON` decides too.
                let is_decided = free_columns(&source.on)
                    .iter()
                    .all(|column| column.alias == source.alias || is_identified(&column.alias));
                let on = source.on.iter().filter(|_| source.join == Join::Left && is_decided);
                for (own, other) in
                    conditions.iter().chain(on).filter_map(|condition| equated(condition, &source.alias))
                {
                    let is_fixed = column(other).map_or_else(
                        || free_columns(other).is_empty(),
                        |other| known.contains(&other) || is_identified(&other.alias),
                    );
                    if is_fixed && facts.compares_alike(&own.expr(), other) {
                        push_new(&mut known, own);
                    }
                }
                keys.extend(facts.key_among(&source.alias, &known).into_iter().flatten());
            }
            if progress == (known.len(), keys.len()) {
                return keys;
            }
        }
    }

    /// Whether it aggregates all its rows into one, which it then keeps.
    pub fn is_total(&self, facts: &Facts) -> bool {
        self.is_grouped(facts) && self.group.is_empty() && self.having.is_empty() && !self.is_limited()
    }

    /// Whether at most one of its rows has any given values, none of them NULL, in these outputs.
    fn is_unique_on(&self, given: &[&Expr], facts: &Facts) -> bool {
        let are_given = |terms: &[Expr]| terms.iter().all(|term| given.contains(&term));
        let numbers_rows = |output: &&Expr| {
            call(output).is_some_and(|call| {
                call.name == "row_number"
                    && matches!(&call.function.over, Some(WindowType::WindowSpec(spec)) if are_given(&spec.partition_by))
            })
        };
        self.row_limit() == Some(1)
            || self.is_grouped(facts) && are_given(&self.group)
            || self.distinct.as_ref().is_some_and(|keys| !keys.is_empty() && are_given(keys))
            || self.is_plain_distinct() && self.items.iter().all(|item| given.contains(&&item.0))
            || given.iter().any(numbers_rows)
            || self.joins_one_row(given.iter().filter_map(|output| column(output)).collect(), facts)
    }

    /// Whether the given columns settle one source's row after another, until none is left.
    fn joins_one_row(&self, given: Vec<ColumnRef>, facts: &Facts) -> bool {
        let (mut open, conditions) = (self.from.iter().collect::<Vec<_>>(), self.conditions());
        loop {
            let is_settled = |source: &&Source| {
                let is_known = |used: Vec<ColumnRef>| {
                    used.iter().all(|used| {
                        used.alias == source.alias || open.iter().all(|open| open.alias != used.alias)
                    })
                };
                let is_left = source.join == Join::Left;
                let mut tests = if is_left { source.on.clone() } else { conditions.clone() };
                let all = tests.len();
                tests.retain(|test| is_known(free_columns(test)));
                // The whole of a left join's `ON` decides whether it gives a row or NULLs.
                (!is_left || tests.len() == all)
                    && is_known(free_columns(&source.factor))
                    && source.is_unique_on(&[source.equated(&tests, facts), given.clone()].concat(), facts)
            };
            let Some(at) = open.iter().position(is_settled) else { return open.is_empty() };
            open.remove(at);
        }
    }
}

impl Source {
    /// Whether at most one of its rows meets these conditions, for each row of whatever else they mention.
    pub fn matches_one(&self, conditions: &[Expr], facts: &Facts) -> bool {
        self.is_unique_on(&self.equated(conditions, facts), facts)
    }

    /// Its columns that these conditions hold to one value.
    pub fn equated(&self, conditions: &[Expr], facts: &Facts) -> Vec<ColumnRef> {
        let equalities = conditions.iter().filter_map(|condition| equated(condition, &self.alias));
        equalities
            .filter_map(|(own, other)| facts.compares_alike(&own.expr(), other).then_some(own))
            .collect()
    }

    /// Whether no two of its rows agree on these columns.
    pub fn is_unique_on(&self, given: &[ColumnRef], facts: &Facts) -> bool {
        let Some(inner) = self.definition(facts).and_then(|query| Block::with_fixed(query, facts)) else {
            return facts.keys(&self.alias).iter().any(|key| key.iter().all(|column| given.contains(column)));
        };
        let fields = facts.relations.get(&self.alias).into_iter().flat_map(|relation| &relation.fields);
        let outputs = fields
            .zip(&inner.items)
            .filter(|(field, _)| given.contains(&ColumnRef::new(&self.alias, &field.name)));
        inner.is_unique_on(&outputs.map(|(_, item)| &item.0).collect::<Vec<_>>(), facts)
    }
}
