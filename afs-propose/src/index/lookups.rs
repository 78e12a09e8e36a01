//! The one index that a plan most plainly lacks, for callers that estimate and do not build.

use afs_core::{Draft, Evidence, Index, Operator};

use super::{draft, keys, ranked};
use crate::reading::Reading;

/// An index that is likely to save less of a statement's time is left to a trial.
const LEAST_WORTH: f64 = 0.5;

/// How a statement would find its rows with a new B-tree.
pub struct Lookups {
    /// What builds the index, with a guess at its size.
    pub draft: Draft,
    /// The share of the statement's time that goes on the steps which it replaces.
    pub share: f64,
    /// How often one call searches it.
    pub searches: f64,
    /// The rows that one call finds through it.
    pub rows: f64,
}

/// The likeliest plain index for a statement, if one is likely to save most of its time.
pub fn likeliest_index(evidence: &Evidence) -> Option<Lookups> {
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
    // Walking a small table in order helps only if the larger ones can be looked up from it, which the plan cannot show.
    (!best.stops_early || reading.accesses.iter().all(|other| other.table_rows <= access.table_rows))
        .then_some(())?;
    let searches = steps.runs(access.step).max(best.probes);
    let found = access.table_rows * best.selectivity;
    let wanted =
        above(&[Operator::Limit]).filter(|_| best.stops_early).map_or(found, |limit| steps.rows(limit));
    // Workers are not started for a few rows.
    let workers = above(&[Operator::Gather, Operator::GatherMerge]).map_or(0.0, |at| steps.own_share(at));
    Some(Lookups {
        draft: draft(best, &evidence.catalog, None),
        share: (best.share + workers).min(1.0),
        searches,
        rows: searches * found.min(wanted).max(1.0),
    })
}

/// Whether `index` does all that `other` would.
pub fn serves(index: &Index, other: &Index) -> bool {
    index.table == other.table && keys::covers(index, other, 0)
}
