//! Rewrite pairs: an original and a rewrite, with the speedup and the validity that another tool claimed.

use super::record::Record;
use super::{ImportOptions, Refusal, worker};
use crate::Entry;

pub(super) fn convert(mut record: Record, options: &ImportOptions) -> Result<Entry, Refusal> {
    let mut entry = record.begin("query_id", options)?;
    entry.base.original_sql = record.take("original_sql");
    entry.opt.worker_id = record.take("worker_id");
    entry.opt.approach = entry.opt.worker_id.map(|_| worker::APPROACH.into());
    entry.opt.optimized_sql = record.take("optimized_sql");
    // `source` is `TOOL:RUN`, and other files know the same attempt by the run alone.
    let source = record.copy::<Option<String>>("source");
    entry.provenance.run_id = source.and_then(|source| source.splitn(2, ':').last().map(String::from));
    if let Some(valid) = record.take::<Option<bool>>("claimed_valid") {
        record.attach("rows_match", valid.into());
    }
    record.take_outcome(&mut entry, ["claimed_speedup", "original_ms", "optimized_ms"]);
    Ok(record.finish(entry, "rewrite_pair"))
}
