//! A rough outline of relations, to see whether a fork has what its source has. It counts parts, because their
//! definitions print differently from one version to the next.

use std::collections::BTreeMap;

use afs_core::Result;

use super::link::Link;

/// Outlines by quoted name.
pub(super) type Shapes = BTreeMap<String, String>;

/// `relations` is a query for rows of `pg_class`.
pub(super) async fn read(link: &Link, relations: &str) -> Result<Shapes> {
    link.value(&format!(
        "SELECT coalesce(json_object_agg(c.oid::regclass::text, concat_ws(' ', c.relkind, c.relrowsecurity,
             (SELECT count(*) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
             (SELECT count(*) FROM pg_index WHERE indrelid = c.oid AND indisvalid),
             (SELECT count(*) FROM pg_constraint
              WHERE conrelid = c.oid AND conparentid = 0 AND contype IN ('c', 'f', 'p', 'u', 'x')),
             (SELECT count(*) FROM pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal AND tgparentid = 0),
             (SELECT count(*) FROM pg_rewrite WHERE ev_class = c.oid),
             (SELECT count(*) FROM pg_policy WHERE polrelid = c.oid))), '{{}}')
         FROM ({relations}) c"
    ))
    .await
}

/// The names in `wanted` that `found` lacks or has otherwise.
pub(super) fn differing(wanted: &Shapes, found: &Shapes) -> Vec<String> {
    wanted
        .iter()
        .filter(|(name, shape)| found.get(*name) != Some(shape))
        .map(|(name, _)| name.clone())
        .collect()
}
