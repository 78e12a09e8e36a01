//! One statement's answers on two databases that should hold the same rows.

use afs_core::{Call, Catalog, QueryExecutor, Reach, Result, ResultColumn};

use crate::answer::Layout;
use crate::data::Candidate;
use crate::judge::{Elsewhere, Judge, Side, rows};
use crate::syntax::Shape;
use crate::{DataOutcome, data};

/// Whether two answers agree. The words hold no values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Agreement {
    /// As far as the statement determines them. Columns that only the second has, as under `SELECT *`, are left out.
    Same,
    /// They do not, in this way.
    Different(String),
    /// It is not known, for this reason.
    Unclear(String),
}

/// Compares the rows that a call returns before and after a change. `catalog` and `reach` are from before.
pub async fn compare_across(
    [before, after]: [(&dyn QueryExecutor, &Call); 2],
    catalog: &Catalog,
    reach: &Reach,
) -> Result<Agreement> {
    let (described, now) = (before.0.describe(before.1).await?, after.0.describe(after.1).await?);
    let columns = match places(&described.columns, &now.columns) {
        Ok(columns) => columns,
        Err(how) => return Ok(Agreement::Different(how)),
    };
    let side = |call: &Call| Side { call: call.clone(), parameters: described.parameters.len() };
    let (sql, engine) = (&before.1.statement.sql, before.0.database().engine);
    let judge = Judge {
        session: before.0,
        elsewhere: Some(Elsewhere { session: after.0, columns }),
        original: side(before.1),
        candidate: side(after.1),
        shape: Shape::of(sql, &described.columns, catalog, &reach.volatile_functions, engine),
        layouts: vec![Layout { table: None, columns: described.columns.clone() }],
        setup: &[],
        // No transaction holds the clock still for both.
        varies: true,
        inserts: false,
        deadline: None,
    };
    let found = data::compare(&judge, Candidate::Elsewhere).await?.comparison;
    let how = found.difference.map(|it| match (it.error, it.original_count, it.rewrite_count) {
        (Some(_), ..) => "it fails while it returns its rows".to_owned(),
        (_, old, new) if old != new => format!("it returns {} in place of {old}", rows(new)),
        (_, old, _) => format!("it returns {} as before, with other values or in another order", rows(old)),
    });
    Ok(match (found.outcome, how) {
        (DataOutcome::Equal | DataOutcome::Empty, _) => Agreement::Same,
        (DataOutcome::Different, Some(how)) => Agreement::Different(how),
        (_, Some(how)) => Agreement::Unclear(how + ", which ties might explain"),
        (_, None) => Agreement::Unclear("it was cut off before its rows could be compared".to_owned()),
    })
}

/// Where each of the old columns is among the new, or which one is gone. Joined tables repeat names, so
/// each is first looked for after the one before it.
pub fn places(old: &[ResultColumn], new: &[ResultColumn]) -> Result<Vec<usize>, String> {
    let mut places = Vec::<usize>::new();
    for column in old {
        let from = places.last().map_or(0, |last| last + 1);
        let is_it = |at: &usize| new[*at].name == column.name && !places.contains(at);
        let found = (from..new.len()).chain(0..from).find(is_it);
        places.push(found.ok_or_else(|| format!("it no longer returns the column {}", column.name))?);
    }
    Ok(places)
}
