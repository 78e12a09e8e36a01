//! Turns a statement's equalities, or the joins that the input lists for it, into facts and dimensions.

use std::collections::BTreeMap;

use afs_sql::usage::Usage;

use super::{JoinKey, JoinUse, TableUse, plan, sort_unique};
use crate::input::Query;
use crate::schema::{ColumnId, TableId, Tables};

type Pairs = Vec<(ColumnId, ColumnId)>;

pub(super) fn resolve(
    reading: &Usage,
    query: &Query,
    plan: Option<&afs_core::Plan>,
    unknown_tables: usize,
    tables: &Tables<'_>,
) -> Vec<JoinUse> {
    let mut between: BTreeMap<(usize, usize), Pairs> = BTreeMap::new();
    for &(a, b) in &reading.equalities {
        let (a, b) = (a.min(b), a.max(b));
        between.entry((a.0, b.0)).or_default().push((a.1, b.1));
    }
    let even_share = 1.0 / (reading.occurrences.len() + unknown_tables).max(2) as f64;
    let join = |a: &TableUse, b: &TableUse, on: Pairs| {
        let key = JoinKey::between(a.table, b.table, on, tables)?;
        let (fact, dimension) = if key.fact == a.table { (a, b) } else { (b, a) };
        let planned = plan.and_then(|plan| plan::share(plan, &tables.list[key.dimension].name.name));
        let (fact_key, dimension_key) = (key.fact_columns(), key.dimension_columns());
        let mut columns: Vec<_> =
            dimension.read.iter().copied().filter(|id| !dimension_key.contains(id)).collect();
        sort_unique(&mut columns);
        let from_dimension =
            !dimension.looked_up.is_empty() || fact.looked_up.iter().any(|id| fact_key.contains(id));
        let parent = &tables.list[key.dimension];
        let on_parent_key = parent.is_unique_on(&dimension_key)
            || (!dimension_key.is_empty() && parent.row_key == dimension_key);
        let takes_child_data = fact.read.iter().any(|id| !fact_key.contains(id));
        let fetches_children =
            from_dimension && on_parent_key && takes_child_data && !reading.aggregates && !reading.writes;
        // A table cannot stand in for itself, nor a copy for the table that is being written.
        (a.table != b.table && !dimension.changes_rows()).then(|| JoinUse {
            key,
            columns,
            listed: Vec::new(),
            share: planned.unwrap_or(even_share),
            share_is_guessed: planned.is_none(),
            from_dimension,
            fetches_children,
        })
    };

    let occurrences = &reading.occurrences;
    let mut joins: Vec<_> =
        between.into_iter().filter_map(|((a, b), on)| join(&occurrences[a], &occurrences[b], on)).collect();
    for listed in &query.joins {
        let (Some(left), Some(right)) = (tables.named(&listed.left_table), tables.named(&listed.right_table))
        else {
            continue;
        };
        let is_pair = |key: &JoinKey| [(left, right), (right, left)].contains(&(key.fact, key.dimension));
        if !joins.iter().any(|join| is_pair(&join.key)) {
            let mention = |table| occurrences.iter().find(|used| used.table == table);
            let sides = mention(left).zip(mention(right));
            joins.extend(sides.and_then(|(a, b)| join(a, b, likely_columns(left, right, tables))));
        }
        for join in joins.iter_mut().filter(|join| is_pair(&join.key)) {
            if let Some(share) = listed.time_share {
                (join.share, join.share_is_guessed) = (share, false);
            }
            if join.key.dimension == right {
                let (dimension, key) = (&tables.list[right], join.key.dimension_columns());
                let known = listed.columns_fetched.iter().filter_map(|name| dimension.column_named(name));
                join.columns.extend(known.filter(|id| !key.contains(id)));
                sort_unique(&mut join.columns);
                join.listed.clone_from(&listed.columns_fetched);
            }
        }
    }

    // The same join twice in one statement is still one statement that has it.
    joins.sort_by(|a, b| a.key.cmp(&b.key));
    joins.dedup_by(|again, first| {
        let same = again.key == first.key;
        if same {
            first.columns.append(&mut again.columns);
            sort_unique(&mut first.columns);
        }
        same
    });
    joins.shrink_to_fit();
    joins
}

impl JoinKey {
    /// The dimension is a side that has at most one match for a row of the other. Of two such, it is the one with a
    /// declared key, then the one referred to, then the smaller.
    fn between(a: TableId, b: TableId, mut on: Pairs, tables: &Tables<'_>) -> Option<Self> {
        sort_unique(&mut on);
        let mut reversed: Pairs = on.iter().map(|&(a, b)| (b, a)).collect();
        reversed.sort_unstable();
        let ways = [Self { fact: a, dimension: b, on }, Self { fact: b, dimension: a, on: reversed }];
        let rank = |key: &Self| {
            let dimension = &tables.list[key.dimension];
            (
                !dimension.is_unique_on(&key.dimension_columns()),
                !key.is_declared(tables),
                dimension.input.num_rows,
                key.dimension,
            )
        };
        // A listed join whose columns are unknown gets no SQL, only a request for them.
        ways.into_iter().filter(|key| key.on.is_empty() || key.is_to_one(tables)).min_by_key(rank)
    }

    /// A key that the join completes with a value or a third table does not count: a copy cannot depend on those.
    fn is_to_one(&self, tables: &Tables<'_>) -> bool {
        let (dimension, columns) = (&tables.list[self.dimension], self.dimension_columns());
        // Where the input says nothing of keys or indexes, a column that is named like the key is taken for it.
        let is_guessed = dimension.keys.is_empty()
            && dimension.input.index_columns.is_none()
            && dimension.row_key.first().is_some_and(|key| columns.contains(key))
            && !dimension.references.iter().any(|key| key.table == self.fact);
        dimension.is_unique_on(&columns) || self.is_declared(tables) || is_guessed
    }

    /// Whether a foreign key backs it.
    pub(crate) fn is_declared(&self, tables: &Tables<'_>) -> bool {
        tables.list[self.fact].references.iter().any(|key| key.table == self.dimension && key.on == self.on)
    }
}

/// The columns of a join that the text does not show: a foreign key's, or a key that both tables have.
fn likely_columns(a: TableId, b: TableId, tables: &Tables<'_>) -> Pairs {
    let declared =
        |from: TableId, to| Some(tables.list[from].references.iter().find(|key| key.table == to)?.on.clone());
    let same_name = |from: TableId, to: TableId| {
        let (from, to) = (&tables.list[from], &tables.list[to]);
        let pairs = to.row_key.iter().map(|&id| Some((from.column(&to.columns[id].name)?, id)));
        // Two tables that each have an `ID` are not joined on it.
        pairs
            .collect::<Option<Pairs>>()
            .filter(|pairs| pairs.iter().any(|pair| !from.row_key.contains(&pair.0)))
    };
    let reverse = |pairs: Pairs| pairs.into_iter().map(|(b, a)| (a, b)).collect();
    let declared = declared(a, b).or_else(|| declared(b, a).map(reverse));
    declared.or_else(|| same_name(a, b)).or_else(|| same_name(b, a).map(reverse)).unwrap_or_default()
}
