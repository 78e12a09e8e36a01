//! What the steps above a scan ask of its table: joins, an order, and columns.

use afs_core::{Index, Operator};
use afs_sql::printed::{self, Term, Test};

use super::{Access, Reading};

/// A way in which a table could be looked up from the other side of a join.
pub(crate) struct Join {
    /// Its own terms that equal something on the other side.
    pub equal: Vec<Term>,
    /// Its other conditions, such as a range, which are tested on each pair.
    pub others: Vec<super::Filter>,
    /// The share of the rows that it gives the join which are of any use.
    pub kept: f64,
    /// The share of the whole that the join itself takes.
    pub share: f64,
}

#[derive(Clone)]
pub(crate) struct SortKey {
    pub term: Term,
    pub descending: bool,
    pub nulls_first: bool,
}

/// An order in which a table's rows are wanted.
pub(crate) struct Order {
    pub keys: Vec<SortKey>,
    /// Whether only the first rows are wanted.
    pub limited: bool,
    /// The share of the whole that is spent on getting the rows into this order.
    pub share: f64,
}

impl<'a> Reading<'a> {
    pub fn joins(&self, access: &Access<'a>) -> Vec<Join> {
        let steps = &self.steps;
        let path: Vec<_> = std::iter::once(access.step).chain(steps.ancestors(access.step)).collect();
        let mut joins = Vec::new();
        for (position, &at) in path.iter().enumerate().filter(|(_, at)| steps.is_join(**at)) {
            let node = steps.node(at);
            let (mut equal, mut others) = (Vec::new(), Vec::new());
            for condition in
                node.join_condition.iter().chain(&node.join_filter).flat_map(|c| printed::conditions(c))
            {
                let filter = super::Filter::new(self, access, condition);
                match &filter.search {
                    super::Search::Equal(term) => equal.push(term.clone()),
                    super::Search::None => {}
                    _ => others.push(filter),
                }
            }
            if equal.is_empty() && others.is_empty() {
                continue;
            }
            let own_side = path[position - 1];
            let other_side = steps.inputs(at).find(|input| *input != own_side).unwrap_or(at);
            let stops_early =
                matches!(node.variant.as_deref(), Some("Semi" | "Anti" | "Right Semi" | "Right Anti"));
            // The planner may have put the selective table last; then a later join shows how little is kept.
            let narrows = |up: &&usize| steps.is_join(**up) || steps.is(**up, Operator::Limit);
            let above =
                path[position..].iter().take_while(|up| !steps.operator(**up).is_aggregate()).filter(narrows);
            let later = above.map(|up| steps.rows(*up)).fold(f64::MAX, f64::min);
            let here = if stops_early { steps.rows(other_side) } else { steps.rows(at) };
            // Of two joins that keep equally little in the end, the one that does the narrowing is better.
            let kept = here.min(later * 2.0).min(steps.rows(other_side).max(later) * 4.0)
                / steps.rows(own_side).max(1.0);
            // A side that is read again for each row of the other gains from any index.
            let is_reread = steps.is(at, Operator::NestedLoop) && steps.runs(own_side) > 2.0 * steps.runs(at);
            let kept = if is_reread { kept.min(0.1) } else { kept };
            let hashing = if own_side == access.step { 0.0 } else { steps.own_share(own_side) };
            joins.push(Join { equal, others, kept, share: steps.own_share(at) + hashing });
        }
        joins.sort_by(|a, b| a.kept.total_cmp(&b.kept));
        joins
    }

    pub fn order(&self, access: &Access<'a>) -> Option<Order> {
        let steps = &self.steps;
        let is_limited = |from: usize| {
            let streams = |up: &usize| {
                let node = steps.node(*up);
                !matches!(node.operator(), Operator::Sort | Operator::Hash)
                    && (!node.operator().is_aggregate() || node.variant.as_deref() == Some("Sorted"))
            };
            steps.ancestors(from).take_while(streams).any(|up| steps.is(up, Operator::Limit))
        };
        let own_prefix = |keys: Vec<SortKey>| -> Vec<_> {
            keys.into_iter().take_while(|key| self.is_own(access, &key.term)).collect()
        };
        let mut grouped = None;
        for at in std::iter::once(access.step).chain(steps.ancestors(access.step)) {
            let node = steps.node(at);
            let (keys, limited) = if !node.sort_keys.is_empty() {
                (own_prefix(node.sort_keys.iter().map(|key| sort_key(key)).collect()), is_limited(at))
            } else if !node.group_keys.is_empty() {
                grouped = grouped.or(Some(at));
                continue;
            } else if node.operator().is_aggregate() && grouped.is_none() {
                // A lone min() or max() is the first row in that order.
                let extremes = node.output.iter().flat_map(|output| printed::extremes(output));
                let only_extremes = |output: &String| {
                    printed::term(output)
                        .words
                        .iter()
                        .all(|word| !self.catalog.aggregates.contains(word) || word == "min" || word == "max")
                };
                let first = extremes.take(1).filter(|_| node.output.iter().all(only_extremes));
                (
                    own_prefix(
                        first
                            .map(|(term, _)| SortKey { term, descending: false, nulls_first: false })
                            .collect(),
                    ),
                    true,
                )
            } else if node.operator() == Operator::Limit && grouped.is_none() {
                (self.walked_index(access).map(walked_keys).unwrap_or_default(), true)
            } else {
                continue;
            };
            if !keys.is_empty() && (grouped.is_none() || limited) {
                return Some(Order { keys, limited, share: steps.own_share(at) });
            }
            break;
        }
        let at = grouped?;
        let wanted = &steps.node(at).group_keys;
        let keys = own_prefix(wanted.iter().map(|key| sort_key(key)).collect());
        (keys.len() == wanted.len()).then(|| Order {
            keys,
            limited: is_limited(at),
            share: steps.own_share(at),
        })
    }

    /// The index whose order a scan follows.
    pub(super) fn walked_index(&self, access: &Access<'a>) -> Option<&'a Index> {
        let scan = access.scans[0];
        let table = self.catalog.table(scan.table.as_ref()?)?;
        table.indexes.iter().find(|index| Some(&index.name) == scan.index.as_ref())
    }

    /// The columns that the statement reads from this table. A scan's own output may list them all.
    pub fn needed_columns(&self, access: &Access<'a>) -> Vec<String> {
        let mut needed = Vec::new();
        for at in self.steps.all() {
            let node = self.steps.node(at);
            let is_padded = at > 0 && node.table.is_some() && node.operator().is_scan();
            let output = if is_padded { &[] } else { node.output.as_slice() };
            let conditions = [&node.filter, &node.index_condition, &node.join_condition, &node.join_filter];
            let texts = output
                .iter()
                .chain(&node.sort_keys)
                .chain(&node.group_keys)
                .chain(conditions.into_iter().flatten());
            for column in texts.flat_map(|text| printed::term(text).columns) {
                if self.owns(access, &column) && !needed.contains(&column.name) {
                    needed.push(column.name);
                }
            }
        }
        needed
    }

    /// The terms of this table that a join compares for equality.
    pub fn join_terms(&self, access: &Access<'a>, join: usize) -> Vec<Term> {
        let node = self.steps.node(join);
        let conditions =
            node.join_condition.iter().chain(&node.join_filter).flat_map(|text| printed::conditions(text));
        let sides = conditions.flat_map(|condition| match condition.test {
            Test::Compare { left, operator, right, .. } if operator == "=" => [left, right].concat(),
            _ => Vec::new(),
        });
        sides.filter(|term| self.is_own(access, term)).collect()
    }
}

fn sort_key(text: &str) -> SortKey {
    let (term, descending, nulls_first) = printed::sort_key(text);
    SortKey { term, descending, nulls_first }
}

fn walked_keys(index: &Index) -> Vec<SortKey> {
    let key = |key: &afs_core::IndexKey| SortKey {
        term: printed::term(&key.expression),
        descending: key.descending,
        nulls_first: key.nulls_first,
    };
    index.keys.iter().map(key).collect()
}
