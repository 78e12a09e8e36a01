//! How the catalog shows the state of something that a step alters, and does not make.

use afs_core::{Change, quote_literal};

use super::step::{Subject, oid_of};

pub(super) fn altered(change: &Change) -> Subject {
    let table = change.table().map(oid_of).unwrap_or_default();
    let state = match change {
        Change::Function { name, arguments, .. } => format!(
            "SELECT md5(pg_catalog.pg_get_functiondef(oid)), xmin FROM pg_catalog.pg_proc
             WHERE oid = pg_catalog.to_regprocedure({})",
            quote_literal(&format!("{name}({arguments})"))
        ),
        // Policies work together, so a change to any is one to all.
        Change::Policies { .. } => format!(
            "SELECT md5(string_agg(concat_ws(' ', oid, polname, polroles, pg_catalog.pg_get_expr(polqual, polrelid),
                                             pg_catalog.pg_get_expr(polwithcheck, polrelid)), ' ') OVER whole), xmin
             FROM pg_catalog.pg_policy WHERE polrelid = {table}
             WINDOW whole AS (ORDER BY oid ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)"
        ),
        Change::DistinctValues { column, .. } => format!(
            "SELECT concat(attoptions), xmin FROM pg_catalog.pg_attribute WHERE attrelid = {table} AND attname = {}",
            quote_literal(column)
        ),
        Change::Compression { column, .. } => format!(
            "SELECT concat(attcompression, '.'), xmin FROM pg_catalog.pg_attribute WHERE attrelid = {table} AND attname = {}",
            quote_literal(column)
        ),
        _ => format!(
            "SELECT concat(ARRAY(SELECT it FROM unnest(reloptions) it WHERE it LIKE 'autovacuum%' ORDER BY it)), xmin
             FROM pg_catalog.pg_class WHERE oid = {table}"
        ),
    };
    let is_definition = change.kind() == Some(afs_core::Kind::Definition);
    Subject::Altered { what: format!("the {}", afs_sql::describe(change)), state, is_definition }
}
