//! A table's distinct values, found by jumping from each to the next in an index.

use afs_sql::binder::facts::Facts;
use afs_sql::binder::syntax::{ColumnRef, all_of, list, parse_expr, quoted};
use sqlparser::ast::Expr;

use crate::rewrite::block::Source;
use crate::rewrite::needs::plain_keys;

/// A query for each distinct value of `keys` among the rows that meet `filters`. One key may be NULL; several
/// may not, because a comparison of rows cannot step over a NULL.
pub(in crate::rewrite) fn distinct_values(
    source: &Source,
    keys: &[ColumnRef],
    filters: &[Expr],
    facts: &Facts,
) -> Option<String> {
    let keys = in_index_order(keys, facts);
    let nullable: Vec<_> = keys.iter().filter(|key| !facts.not_null(&key.expr(), filters)).collect();
    if !facts.is_repeatable(&filters.to_vec()) || (keys.len() > 1 && !nullable.is_empty()) {
        return None;
    }
    let walk = facts.fresh_cte("distinct_values");
    let (last, next) = (facts.fresh("previous"), facts.fresh("following"));
    let of = |alias: &str| list(keys.iter().map(|key| ColumnRef::new(alias, &key.name)), ", ");
    let own = of(&source.alias);
    let first = |condition: Option<String>| {
        let condition =
            condition.map(|sql| parse_expr(&sql)).map_or(Some(None), |parsed| parsed.map(Some))?;
        let conditions = all_of(filters.iter().chain(&condition));
        let keyword = if conditions.is_empty() { "" } else { "WHERE" };
        Some(format!("(SELECT {own} FROM {} {keyword} {conditions} ORDER BY {own} LIMIT 1)", source.factor))
    };
    let start = first(nullable.first().map(|key| format!("{key} IS NOT NULL")))?;
    let step = first(Some(if keys.len() == 1 {
        format!("{own} > {}", of(&last))
    } else {
        format!("({own}) > ({})", of(&last))
    }))?;
    let nulls = match nullable.first() {
        Some(key) => format!("UNION ALL {}", first(Some(format!("{key} IS NULL")))?),
        None => String::new(),
    };
    let found = facts.fresh(&walk);
    Some(format!(
        "WITH RECURSIVE {walk} AS ({start} UNION ALL SELECT {} FROM {walk} AS {} CROSS JOIN LATERAL {step} AS {}) \
         SELECT {} FROM {walk} AS {} {nulls}",
        of(&next),
        quoted(&last),
        quoted(&next),
        of(&found),
        quoted(&found),
    ))
}

/// The keys in the order of an index that holds them all, if there is one.
fn in_index_order(keys: &[ColumnRef], facts: &Facts) -> Vec<ColumnRef> {
    let indexes =
        keys.first().and_then(|key| facts.table(&key.alias)).into_iter().flat_map(|table| &table.indexes);
    let mut orders = indexes.map(|index| {
        let wanted = |name: &String| keys.iter().find(|key| key.name == *name).cloned();
        plain_keys(index).iter().filter_map(|key| wanted(key.column.as_ref()?)).collect::<Vec<_>>()
    });
    orders
        .find(|order| order.len() == keys.len() && keys.iter().all(|key| order.contains(key)))
        .unwrap_or_else(|| keys.to_vec())
}
