//! `FROM a_view` becomes `FROM (the view's query)`, so that another rule can work inside it.
//!
//! None of its tables may have row-level security, which would then apply as a different role.

use afs_sql::binder::facts::Facts;
use afs_sql::binder::syntax::{aliases_within, base_name};

use crate::rewrite::block::{Block, Source};
use crate::rewrite::rule::{Finds, Rule, Step};

pub(super) const RULE: Rule = Rule {
    name: "expand_view",
    reason: "The slow part is inside a view, which is written out here; the same change can be made in the view.",
    finds: &[Finds::Block(rewrite)],
    promise: |_| 0.0,
};

fn rewrite(mut block: Block, facts: &Facts) -> Option<Step> {
    let is_secured = |alias: &String| facts.table(alias).is_some_and(|table| table.row_security);
    let (source, view) = block.from.iter_mut().find_map(|source| {
        let view = facts.relations.get(&source.alias)?.view.as_deref()?;
        (!aliases_within(view).iter().any(is_secured)).then_some((source, view))
    })?;
    source.factor = Source::derived(&source.alias, view, &[])?.factor;
    let proof = format!(
        "the view read as {} keeps its definition, and its tables have no row-level security",
        base_name(&source.alias)
    );
    Some(Step::new(block, proof))
}
