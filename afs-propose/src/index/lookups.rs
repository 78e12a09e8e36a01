//! The one index that a plan most plainly lacks, for callers that estimate and do not build.

use afs_core::{Change, Evidence, Index, Operator};
use afs_sql::index_limits::new_failure;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use afs_sql::printed;

use super::{draft, keys, ranked};
use crate::holds_varying_value;
use crate::reading::{Access, Reading};

/// An index that is likely to save less of a statement's time is left to a trial.
const LEAST_WORTH: f64 = 0.5;

/// An index that a statement lacks, with how it would be used.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct MissingIndex {
    /// The index.
    pub index: Index,
    /// Its estimated size.
    pub bytes: u64,
    /// The fraction of the statement's time that goes on the steps which it replaces.
    pub time_share: f64,
    /// How often one call searches it.
    pub searches: u32,
    /// The rows that one call finds through it.
    pub rows: u32,
    /// The same for the index that it goes through today, where it uses one.
    pub rows_today: Option<u32>,
}

/// The likeliest plain index for a statement, if one is likely to save most of its time. Its calls read `pages`.
pub fn likeliest_index(evidence: &Evidence, pages: Option<f64>) -> Option<MissingIndex> {
    let candidates = ranked(evidence, &evidence.plan, &[]);
    let best = candidates.iter().find(|it| {
        matches!(&it.indexes[..], [only] if only.index.method == "btree")
            && !it.is_refinement
            && it.worth() >= LEAST_WORTH
    })?;
    let reading = Reading::new(&evidence.plan, &evidence.catalog);
    let (steps, table) = (&reading.steps, &best.indexes[0].index.table);
    let accesses = reading.accesses.iter().filter(|access| access.table.name == *table);
    let access = accesses.max_by(|a, b| reading.share(a).total_cmp(&reading.share(b)))?;
    let above =
        |wanted: &[Operator]| steps.ancestors(access.step).find(|at| wanted.contains(&steps.operator(*at)));
    let is_scanned = |access: &Access| access.scans[0].operator() == Operator::SeqScan;
    // Walking a table in order helps only if the larger ones can be looked up from it.
    let can_follow = |other: &Access| other.table_rows <= access.table_rows || !is_scanned(other);
    (!best.stops_early || reading.accesses.iter().all(can_follow)).then_some(())?;
    let searches = steps.runs(access.step).max(best.probes);
    let found = access.table_rows * best.selectivity;
    // Rows that the other conditions reject are walked past.
    let walked = |limit: usize| steps.rows(limit) * (found / steps.rows(access.step).max(1.0)).max(1.0);
    let wanted = above(&[Operator::Limit]).filter(|_| best.stops_early).map_or(found, walked);
    let conditions = printed::conditions(access.scans[0].index_condition.as_deref().unwrap_or_default());
    let mut narrowing = reading.filters(access);
    narrowing.retain(|filter| conditions.iter().any(|it| it.whole.sql == filter.condition.whole.sql));
    let today = searches * access.table_rows * narrowing.iter().map(|it| it.selectivity).product::<f64>();
    // A walk that a limit ends is judged by the pages that calls really read.
    let today = pages.filter(|_| best.stops_early).map_or(today, |pages| today.min(pages));
    // Each row of such a walk is then looked up in the other tables.
    let joined = if best.stops_early { reading.accesses.len() as f64 } else { 1.0 };
    // Workers are not started for a few rows.
    let workers = above(&[Operator::Gather, Operator::GatherMerge]).map_or(0.0, |at| steps.own_share(at));
    let draft = draft(best, &evidence.catalog, None);
    let changes = afs_sql::gate(&draft, &evidence.statement, &evidence.catalog).ok()?.changes;
    let Change::Index(index) = changes.first().filter(|it| holds_varying_value(it, evidence).is_none())?
    else {
        return None;
    };
    new_failure(&changes, &evidence.catalog).is_none().then(|| MissingIndex {
        index: index.clone(),
        bytes: draft.estimated_bytes.unwrap_or(0),
        time_share: (best.share + workers).min(1.0),
        searches: searches.ceil() as u32,
        rows: (searches * found.min(wanted).max(1.0) * joined).ceil() as u32,
        rows_today: (!is_scanned(access)).then_some(today.ceil() as u32),
    })
}

/// Whether `index` does all that `other` would.
pub fn serves(index: &Index, other: &Index) -> bool {
    index.table == other.table && keys::covers(index, other, 0)
}
