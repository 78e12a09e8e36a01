//! A CTE with all of its readers, and adding a CTE.

use afs_sql::binder::facts::Facts;
use afs_sql::binder::syntax::{aliases_within, any_query, fold, free_columns, parse_query};
use sqlparser::ast::{Cte, Expr, Query};

use crate::rewrite::block::{Block, Join};

/// One place where a CTE is read.
pub(in crate::rewrite) struct Reader {
    pub block: Block,
    /// What the block calls the CTE.
    pub alias: String,
}

impl Reader {
    /// A row of the CTE that fails one of these has no effect here.
    pub fn conditions(&self) -> Vec<Expr> {
        match self.block.from.iter().find(|source| source.alias == self.alias) {
            Some(source) if source.join == Join::Left => source.on.clone(),
            _ => self.block.conditions(),
        }
    }
}

/// Each CTE of this query whose readers are all understood, with its place in the `WITH`.
pub(in crate::rewrite) fn with_readers(query: &Query, facts: &Facts) -> Vec<(usize, Vec<Reader>)> {
    let ctes = query.with.iter().filter(|with| !with.recursive).flat_map(|with| &with.cte_tables);
    ctes.enumerate().filter_map(|(at, cte)| Some((at, readers(query, cte, facts)?))).collect()
}

fn readers(query: &Query, cte: &Cte, facts: &Facts) -> Option<Vec<Reader>> {
    let name = Some(fold(&cte.alias.name)).filter(|name| !facts.repeated_ctes.contains(name))?;
    let reads =
        |alias: &String| facts.relations.get(alias).is_some_and(|read| read.cte.as_ref() == Some(&name));
    let mut readers = Vec::new();
    any_query(query, |candidate| {
        if let Some(block) = Block::with_grouping_sets(candidate, facts) {
            let aliases = block.aliases().into_iter().filter(reads);
            readers.extend(aliases.map(|alias| Reader { block: block.clone(), alias }));
        }
        false
    });
    (readers.len() == facts.readers(&name) && !readers.is_empty()).then_some(readers)
}

/// Whether a query means the same at the front of any `WITH`.
pub(in crate::rewrite) fn is_movable(query: &Query, facts: &Facts) -> bool {
    let reads_cte = |alias: &String| facts.relations.get(alias).is_none_or(|relation| relation.cte.is_some());
    free_columns(query).is_empty() && !aliases_within(query).iter().any(reads_cte)
}

/// The query with one more CTE, given as `name AS (...)`, in front of its own.
pub(in crate::rewrite) fn define_first(mut query: Query, cte: &str) -> Option<Query> {
    let mut with = parse_query(&format!("WITH {cte} SELECT 1"))?.with?;
    if let Some(own) = query.with.take() {
        (!own.recursive).then(|| with.cte_tables.extend(own.cte_tables))?;
    }
    query.with = Some(with);
    Some(query)
}
