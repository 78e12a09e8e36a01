//! `SELECT count(*) FROM a JOIN b ON b.k = a.k JOIN c ON c.k = a.k` joins `(SELECT k, count(*) AS n FROM b GROUP BY k)` and
//! the same for `c`, and adds up the products of the counts. No joined row is then made only to be counted.
//!
//! Tables are counted from the leaves of the join tree inwards. Each must be inner-joined by equalities to one other, and
//! give no column. The aggregates must be counts, sums of exact numbers, or blind to repeats.

use afs_sql::binder::facts::Facts;
use afs_sql::binder::syntax::ColumnRef;

use crate::rewrite::block::Block;
use crate::rewrite::needs::Need;
use crate::rewrite::patterns::counted::{Class, Joins, Node, member};
use crate::rewrite::patterns::partial::largest;
use crate::rewrite::rule::{Finds, Rule, Step};
use crate::rewrite::symptoms::{condenses, multiplies, when};

pub(super) const RULE: Rule = Rule {
    name: "count_through_joins",
    reason: "The joins multiply rows only to count them; each table can be counted by its key, and the counts multiplied.",
    finds: &[Finds::Block(rewrite)],
    promise: |plan| when(condenses(plan) && multiplies(plan), 0.9),
};

fn rewrite(block: Block, facts: &Facts) -> Option<Step> {
    let (root, mut joins, mut needs) = (largest(&block, facts), Joins::of(block, facts)?, Vec::new());
    // Its own counts stay as they are: to group the largest table as well costs more than it saves.
    joins.kept.extend(root.filter(|_| joins.kept.is_empty()));
    while let Some((leaf, parent)) = next_leaf(&joins.nodes, &joins.classes, &joins.kept) {
        let mut leaf = joins.nodes.remove(leaf);
        let link =
            |class: &Class| Some((member(class, &leaf.alias)?.clone(), member(class, &parent)?.clone()));
        let (mut keys, theirs): (Vec<ColumnRef>, Vec<_>) = joins.classes.iter().filter_map(link).unzip();
        joins.classes.iter_mut().for_each(|class| class.retain(|column| column.alias != leaf.alias));
        if facts.key_among(&leaf.alias, &keys).is_none() {
            needs.extend(Need::lookup(&keys[0], &[], facts));
            keys = leaf.count_by(&keys, facts)?;
        }
        let pairs = Vec::from_iter(keys.into_iter().zip(theirs));
        joins.nodes.iter_mut().find(|node| node.alias == parent)?.join(leaf, &pairs)?;
    }
    let proof = "the counted tables give no column, and are joined by equalities alone";
    Some(Step::new(joins.weighed(facts)?, proof).needing(needs))
}

/// A node whose every join could go through one other, and that other's alias.
fn next_leaf(nodes: &[Node], classes: &[Class], kept: &[String]) -> Option<(usize, String)> {
    let joins = |alias: &String| {
        Vec::from_iter(classes.iter().filter(|class| class.len() > 1 && member(class, alias).is_some()))
    };
    nodes.iter().enumerate().filter(|(_, node)| !kept.contains(&node.alias)).find_map(|(at, leaf)| {
        let own = Some(joins(&leaf.alias)).filter(|own| !own.is_empty())?;
        let others = nodes.iter().map(|node| &node.alias).filter(|alias| **alias != leaf.alias);
        let parents = others.filter(|alias| own.iter().all(|class| member(class, alias).is_some()));
        Some((at, parents.max_by_key(|alias| (joins(alias).len(), kept.contains(alias)))?.clone()))
    })
}
