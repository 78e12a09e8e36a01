//! The names by which a statement can come to a table.

use std::collections::BTreeSet;
use std::time::Duration;

use afs_core::{QueryExecutor, Result, TableName, quote_literal};

const LIMIT: Duration = Duration::from_secs(30);

/// The names of these tables and of whatever leads to them: their partition trees, views, the functions whose text
/// names one, the tables whose triggers call those, and the tables that they refer to, whose deletes look into them.
pub async fn names_leading_to(session: &dyn QueryExecutor, tables: &[TableName]) -> Result<BTreeSet<String>> {
    let names: Vec<_> = tables.iter().map(|name| quote_literal(&name.to_string())).collect();
    let sql = format!(
        "WITH RECURSIVE own (oid) AS (
             SELECT pg_catalog.to_regclass(name)::oid FROM unnest(ARRAY[{}]::text[]) AS name
         ), near (oid) AS (
             TABLE own
             UNION SELECT next FROM near, LATERAL (
                 SELECT inhparent FROM pg_catalog.pg_inherits WHERE inhrelid = near.oid
                 UNION ALL SELECT ev_class FROM pg_catalog.pg_depend JOIN pg_catalog.pg_rewrite r ON r.oid = objid
                 WHERE (classid, refclassid, refobjid) = ('pg_rewrite'::regclass, 'pg_class'::regclass, near.oid)
             ) AS n (next)
         ), functions AS (
             SELECT p.oid, proname FROM pg_catalog.pg_proc p
             WHERE p.oid >= 16384 AND prolang NOT IN (12, 13) AND EXISTS (
                 SELECT FROM near JOIN pg_catalog.pg_class c USING (oid) WHERE strpos(lower(prosrc), lower(relname)) > 0
                     OR EXISTS (SELECT FROM pg_catalog.pg_depend WHERE (classid, objid, refobjid) = ('pg_proc'::regclass, p.oid, c.oid)))
         )
         SELECT proname FROM functions UNION SELECT relname FROM pg_catalog.pg_class WHERE oid = ANY (ARRAY(
             TABLE near
             UNION SELECT confrelid FROM pg_catalog.pg_constraint JOIN own ON own.oid = conrelid
             UNION SELECT tgrelid FROM pg_catalog.pg_trigger JOIN functions f ON f.oid = tgfoid WHERE NOT tgisinternal))",
        names.join(", ")
    );
    Ok(session.query(&sql, LIMIT).await?.into_iter().flatten().flatten().collect())
}
