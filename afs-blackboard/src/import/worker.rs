//! Worker entries: one record for each rewrite that a worker of a run tried.

use super::record::Record;
use super::{ImportOptions, Refusal};
use crate::Entry;

pub(super) const APPROACH: &str = "4w_worker";

pub(super) fn convert(mut record: Record, options: &ImportOptions) -> Result<Entry, Refusal> {
    let mut entry = record.begin("query_id", options)?;
    entry.base.original_sql = record.take("original_sql");
    entry.base.fingerprint = record.take("query_fingerprint");
    entry.base.timestamp = record.take("timestamp");

    entry.opt.approach = Some(APPROACH.into());
    entry.opt.worker_id = record.take("worker_id");
    entry.opt.strategy = record.take("strategy");
    entry.opt.iteration = record.take("iteration");
    entry.opt.optimized_sql = record.take("optimized_sql");
    entry.opt.examples_used = record.take("examples_used");

    let mut either = |one, other| record.take::<Option<String>>(one).or_else(|| record.take(other));
    entry.principle.what = either("what_worked", "what_failed");
    entry.principle.why = either("why_it_worked", "why_it_failed");
    // Only winners name a principle. It is then the first of their transforms, so that stands for losers too.
    let first_applied = record.copy::<Vec<String>>("transforms_applied").into_iter().next();
    entry.principle.transform_type = record.take::<Option<String>>("principle").or(first_applied);
    entry.semantics.business_intent = record.take("query_intent");

    record.take_outcome(&mut entry, ["speedup", "original_ms", "optimized_ms"]);
    entry.provenance.run_id = record.take("run_name");
    entry.provenance.model = record.take("model");
    entry.provenance.reviewed = record.take("reviewed");
    Ok(record.finish(entry, "worker_entry"))
}
