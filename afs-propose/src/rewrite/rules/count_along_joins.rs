//! `SELECT count(*) FROM a JOIN b ON b.k = a.k JOIN c ON c.k = a.k` counts `a JOIN b` by `k`, joins `c` to those counts, and
//! adds them up. Each table is so reduced to the keys that those before it have left, and no join multiplies rows.
//!
//! The tables are inner-joined by equalities, and those that are counted give no column. The aggregates must be counts,
//! sums of exact numbers, or blind to repeats.

use afs_sql::binder::facts::Facts;
use afs_sql::binder::syntax::ColumnRef;

use crate::rewrite::block::Block;
use crate::rewrite::patterns::counted::{Class, Joins, Node, member};
use crate::rewrite::rule::{Finds, Rule, Step};
use crate::rewrite::symptoms::{condenses, joins, multiplies, when};

pub(super) const RULE: Rule = Rule {
    name: "count_along_joins",
    reason: "The joins multiply rows only to count them; the rows so far can be counted by their key before each join.",
    finds: &[Finds::Block(rewrite)],
    promise: |plan| when(condenses(plan) && joins(plan), if multiplies(plan) { 0.92 } else { 0.4 }),
};

/// The share of a table's rows that conditions of its own are taken to leave.
const FILTERED: f64 = 0.3;

/// Some classes, by their positions.
type Link = Vec<usize>;

fn rewrite(block: Block, facts: &Facts) -> Option<Step> {
    let mut joins = Joins::of(block, facts)?;
    let (mut waiting, classes, kept) =
        (std::mem::take(&mut joins.nodes), std::mem::take(&mut joins.classes), &joins.kept);
    let order = |node: &Node| (kept.contains(&node.alias), expected_rows(node, &classes, facts));
    let mut joined = waiting.remove((0..waiting.len()).min_by_key(|at| order(&waiting[*at]))?);
    // For each class, its column among what has been joined; and the links on which those rows are unique.
    let mut columns = Vec::from_iter(classes.iter().map(|class| member(class, &joined.alias).cloned()));
    let (mut unique, mut may_count) = (keys(&joined, &classes, facts), !kept.contains(&joined.alias));
    while !waiting.is_empty() {
        let link = |node: &Node| {
            Link::from_iter(
                (0..classes.len())
                    .filter(|at| columns[*at].is_some() && member(&classes[*at], &node.alias).is_some()),
            )
        };
        // Whether each row so far meets at most one of its rows, and each of those at most one so far.
        let fans = |node: &Node| {
            [&keys(node, &classes, facts), &unique]
                .map(|keys| keys.iter().any(|key| key.iter().all(|at| link(node).contains(at))))
        };
        let rank = |node: &Node| (order(node).0, fans(node).map(|is_one| !is_one), order(node).1);
        let linked = (0..waiting.len()).filter(|at| !link(&waiting[*at]).is_empty());
        let next = linked.min_by_key(|at| rank(&waiting[*at]))?;
        let (link, [is_lookup, mut is_unique]) = (link(&waiting[next]), fans(&waiting[next]));
        if may_count && !is_lookup && !is_unique {
            let is_needed =
                |at: &usize| waiting.iter().any(|node| member(&classes[*at], &node.alias).is_some());
            let needed =
                Link::from_iter((0..classes.len()).filter(|at| columns[*at].is_some()).filter(is_needed));
            let counted = joined
                .count_by(&Vec::from_iter(needed.iter().filter_map(|at| columns[*at].clone())), facts)?;
            columns.fill(None);
            needed.iter().zip(counted).for_each(|(at, column)| columns[*at] = Some(column));
            (is_unique, unique) = (needed == link, vec![needed]);
        }
        let node = waiting.remove(next);
        unique.retain(|_| is_lookup);
        unique.extend(keys(&node, &classes, facts).into_iter().filter(|_| is_unique));
        may_count &= !kept.contains(&node.alias);
        let mut pairs = Vec::new();
        for (class, column) in classes.iter().zip(&mut columns) {
            match (member(class, &node.alias).cloned(), &column) {
                (Some(own), Some(known)) => pairs.push((own, known.clone())),
                (own, None) => *column = own,
                (None, _) => {}
            }
        }
        joined.join(node, &pairs)?;
    }
    joins.nodes.push(joined);
    Some(Step::new(
        joins.weighed(facts)?,
        "the counted tables give no column, and are joined by equalities alone",
    ))
}

/// A table's keys that consist of joined columns. They only decide where to count.
fn keys(node: &Node, classes: &[Class], facts: &Facts) -> Vec<Link> {
    let class = |column: &ColumnRef| classes.iter().position(|class| class.contains(column));
    facts.keys(&node.alias).iter().filter_map(|key| key.iter().map(class).collect()).collect()
}

/// How many of a table's rows may be left to join.
fn expected_rows(node: &Node, classes: &[Class], facts: &Facts) -> u64 {
    let joined = classes.iter().filter_map(|class| facts.field(member(class, &node.alias)?)?.origin);
    let with_keys: f64 =
        joined.filter_map(|(_, column)| Some(1.0 - column.statistics.as_ref()?.null_fraction)).product();
    let rows = facts.table(&node.alias).and_then(|table| table.rows).unwrap_or(f64::MAX);
    (rows * with_keys * if node.rows.filters.is_empty() { 1.0 } else { FILTERED }) as u64
}
