//! A CTE that groups, and that a nested loop works out again for each outer row, becomes `MATERIALIZED`.
//!
//! It must not be able to fail on the rows that its reader's conditions used to keep from it.

use afs_sql::binder::facts::Facts;
use afs_sql::binder::syntax::fold;
use sqlparser::ast::{CteAsMaterialized, Query};

use crate::rewrite::block::Block;
use crate::rewrite::rule::{Finds, Rule, Step};
use crate::rewrite::symptoms::{regroups, when};

pub(super) const RULE: Rule = Rule {
    name: "cte_materialize",
    reason: "The CTE is worked out again for each row of a nested loop; stored, it is worked out once.",
    finds: &[Finds::Query(rewrite)],
    promise: |plan| when(regroups(plan), 0.7),
};

fn rewrite(query: &Query, facts: &Facts) -> Option<Step> {
    let mut query = query.clone();
    let cte = query.with.as_mut().filter(|with| !with.recursive)?.cte_tables.iter_mut().find(|cte| {
        let is_inlined = match cte.materialized {
            None => facts.readers(&fold(&cte.alias.name)) == 1,
            Some(choice) => choice == CteAsMaterialized::NotMaterialized,
        };
        let is_costly =
            |block: Block| block.is_grouped(facts) || block.distinct.is_some() || !block.windows().is_empty();
        is_inlined && Block::of(&cte.query, facts).is_some_and(is_costly) && !facts.can_fail(&cte.query)
    })?;
    cte.materialized = Some(CteAsMaterialized::Materialized);
    let proof = format!("{} calls no volatile function", cte.alias.name);
    Some(Step::new(query, proof))
}
