//! `SELECT DISTINCT a.* FROM a JOIN b ON c` becomes `SELECT DISTINCT a.* FROM a WHERE EXISTS (SELECT 1 FROM b WHERE c)`,
//! after which the `DISTINCT` can often go.
//!
//! The joined tables must be used only in conditions, and the query must not care about repeated rows.

use afs_sql::binder::facts::Facts;
use afs_sql::binder::syntax::{equated, mentions, parse_expr};

use crate::rewrite::block::{Block, Join};
use crate::rewrite::rule::{Finds, Rule, Step};
use crate::rewrite::symptoms::{condenses, joins, when};

pub(super) const RULE: Rule = Rule {
    name: "join_to_exists",
    reason: "The join repeats rows that are then merged again; EXISTS stops at the first match.",
    finds: &[Finds::Block(rewrite)],
    promise: |plan| when(condenses(plan) && joins(plan), 0.75),
};

fn rewrite(mut block: Block, facts: &Facts) -> Option<Step> {
    if !block.ignores_repeats(facts) || !block.is_flat() {
        return None;
    }
    let (conditions, elsewhere) = (block.conditions(), [block.outputs(), block.left_conditions()].concat());
    let testing =
        block.from.iter().filter(|source| source.join != Join::Left && !mentions(&elsewhere, &source.alias));
    let mut testing: Vec<_> = testing.map(|source| source.alias.clone()).collect();
    let repeats = |alias: &String| {
        let equal: Vec<_> =
            conditions.iter().filter_map(|condition| Some(equated(condition, alias)?.0)).collect();
        let is_joined_to_rest = |key: &Vec<_>| key.iter().all(|column| equal.contains(column));
        !facts.keys(alias).iter().any(is_joined_to_rest)
    };
    // One table that can repeat rows, and those that are joined to it.
    let mut moved = vec![testing.remove(testing.iter().position(repeats)?)];
    let is_linked = |alias: &String, moved: &[String]| {
        conditions.iter().any(|condition| {
            mentions(condition, alias) && moved.iter().any(|other| mentions(condition, other))
        })
    };
    while let Some(next) = testing.iter().position(|alias| is_linked(alias, &moved)) {
        moved.push(testing.remove(next));
    }
    let filters = block.take_conditions(|condition| moved.iter().any(|alias| mentions(condition, alias)));
    // DuckDB would cross the tables that only the moved ones link.
    let is_linked_on = |alias: &&String| !moved.contains(alias) && mentions(&filters, alias);
    if facts.is_duckdb() && block.aliases().iter().filter(is_linked_on).count() > 1 {
        return None;
    }
    let mut test = Block { filters, ..Block::default() };
    for alias in &moved {
        let mut source = block.remove(block.position(alias)?)?;
        block.filters.append(&mut source.on);
        test.from.push(source.joined(Join::Comma, Vec::new()));
    }
    block.filters.push(parse_expr(&format!("EXISTS ({test})"))?);
    (!block.from.is_empty())
        .then(|| Step::new(block, "the joined table gives no column, and repeated rows make no difference"))
}
