//! The tables, their keys and their sizes.

use std::collections::HashMap;

use afs_core::{self as core, Catalog, Error, ErrorKind, QueryExecutor, Result, TableKind, TableName};
use afs_recommend::{Column, ForeignKey, Input, Table, View};
use serde::Deserialize;

use super::{LIMIT, samples};

const ROW_HEADER_BYTES: f64 = 24.0;

const HAS_LZ4: &str = "SELECT name FROM pg_catalog.pg_settings WHERE name = 'default_toast_compression' AND 'lz4' = ANY (enumvals)";
/// What the catalog leaves out, summed over a table's partitions.
const STORAGE: &str = "
    SELECT json_build_object(
        'name', json_build_object('schema', n.nspname, 'name', c.relname),
        'row_security', c.relrowsecurity, 'live_rows', parts.live_rows, 'toast_bytes', parts.toast_bytes, 'pages', parts.pages,
        'compression', (
            SELECT coalesce(json_object_agg(attname, CASE to_jsonb(a) ->> 'attcompression'
                WHEN 'l' THEN 'lz4' WHEN 'p' THEN 'pglz'
                ELSE nullif(current_setting('default_toast_compression', true), 'pglz') END), '{}')
            FROM pg_catalog.pg_attribute a WHERE attrelid = c.oid AND attnum > 0 AND attlen < 0 AND NOT attisdropped))
    FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace,
    LATERAL (
        SELECT coalesce(sum(pg_stat_get_live_tuples(p.oid)), 0) AS live_rows, coalesce(sum(pg_relation_size(p.oid)), 0) / 8192 AS pages,
               coalesce(sum(pg_relation_size(nullif(p.reltoastrelid, 0))), 0) AS toast_bytes
        FROM pg_catalog.pg_class p
        WHERE p.oid = ANY (c.oid || ARRAY(SELECT relid::oid FROM pg_partition_tree(c.oid)))) parts
    WHERE c.relkind IN ('r', 'p') AND NOT c.relispartition AND n.nspname !~ '^(pg_|information_schema$)'";

#[derive(Default, Deserialize)]
struct Storage {
    name: TableName,
    row_security: bool,
    live_rows: f64,
    toast_bytes: f64,
    pages: f64,
    compression: HashMap<String, Option<String>>,
}

pub(super) async fn read(session: &dyn QueryExecutor, catalog: &Catalog, input: &mut Input) -> Result<()> {
    input.lacks_lz4 = session.query(HAS_LZ4, LIMIT).await?.is_empty();
    let mut storage = HashMap::new();
    for row in session.query(STORAGE, LIMIT).await?.into_iter().flatten().flatten() {
        let row: Storage =
            serde_json::from_str(&row).map_err(|cause| Error::io("read the tables' sizes", cause))?;
        storage.insert(row.name.clone(), row);
    }
    input.search_path.clone_from(&catalog.search_path);

    let (mut unread, mut inherited) = (Vec::new(), Vec::new());
    for relation in &catalog.tables {
        if let (TableKind::View, Some(definition)) = (relation.kind, &relation.definition) {
            let mut view = View::default();
            (view.name, view.schema) = (relation.name.name.clone(), Some(relation.name.schema.clone()));
            view.definition.clone_from(definition);
            input.schema.views.push(view);
        }
        let Some(storage) = storage.get(&relation.name) else { continue };
        if relation.partition_of.is_some() {
            continue;
        }
        if relation.has_heirs || relation.hypertable {
            inherited.push(relation.name.to_string());
            continue;
        }
        let mut table = describe(relation, storage);
        table.fixed_columns = afs_sql::index_limits::counts_on_columns(relation, catalog);
        let rows = table.num_rows.unwrap_or(0) as f64;
        let sampled = match samples::read(session, relation, &mut table).await {
            Err(error) if error.kind() == ErrorKind::Connection => return Err(error),
            outcome => outcome.unwrap_or(false),
        };
        let toast_per_row = if rows > 0.0 { storage.toast_bytes / rows } else { 0.0 };
        if !sampled && rows > 0.0 {
            unread.push(relation.name.to_string());
            size_from_toast(relation, &mut table, toast_per_row);
        }
        let columns: Option<f64> = table.columns.iter().map(|column| column.avg_size).sum();
        let on_disk = relation.bytes.filter(|_| rows > 0.0).map(|bytes| bytes as f64 / rows);
        table.avg_row_len = columns.map(|bytes| bytes + ROW_HEADER_BYTES).or(on_disk).map(f64::round);
        input.schema.tables.push(table);
    }

    let notes = [
        (unread, "No rows could be sampled, so large values are sized by TOAST alone; grant SELECT on"),
        (inherited, "Triggers would miss the rows of inheriting tables, so nothing is advised for"),
    ];
    let notes = notes.into_iter().filter(|(tables, _)| !tables.is_empty());
    input.collection_notes.extend(notes.map(|(tables, note)| format!("{note}: {}.", tables.join(", "))));
    Ok(())
}

fn describe(relation: &core::Table, storage: &Storage) -> Table {
    let mut table = Table::default();
    (table.name, table.schema) = (relation.name.name.clone(), Some(relation.name.schema.clone()));
    // A table that was never analysed still has a count of its live rows.
    table.num_rows = Some(relation.rows.filter(|rows| *rows > 0.0).unwrap_or(storage.live_rows) as u64);
    (table.row_security, table.pages) = (storage.row_security, Some(storage.pages));
    table.partitioned = relation.kind == TableKind::Partitioned;
    table.primary_key = relation.primary_key().unwrap_or_default().to_vec();
    table.unique_keys =
        relation.unique_keys.iter().filter(|key| !key.primary).map(|key| key.columns.clone()).collect();
    let whole = relation.indexes.iter().filter(|index| index.predicate.is_none());
    let leading = whole.map(|index| index.keys.iter().map_while(|key| key.column.clone()).collect());
    table.index_columns = Some(leading.collect());
    for source in relation.foreign_keys.iter().filter(|key| key.validated) {
        let mut key = ForeignKey::default();
        (key.columns, key.referenced_columns) = (source.columns.clone(), source.referenced_columns.clone());
        (key.referenced_schema, key.referenced_table) =
            (Some(source.references.schema.clone()), source.references.name.clone());
        table.foreign_keys.push(key);
    }
    for source in &relation.columns {
        let mut column = Column::default();
        // Not a domain: a copy of the column must be able to hold NULL.
        (column.name, column.data_type) = (source.name.clone(), source.base_type.clone());
        column.nullable = Some(!source.not_null);
        column.avg_size = source
            .statistics
            .as_ref()
            .map(|known| (f64::from(known.width) * (1.0 - known.null_fraction)).ceil());
        column.compression_method = storage.compression.get(&source.name).cloned().flatten();
        column.collation.clone_from(&source.collation);
        column.distinct = source.statistics.as_ref().and_then(|known| known.distinct);
        column.generated = source.generated.is_some();
        table.columns.push(column);
    }
    table
}

/// `pg_stats` counts only the pointer of a value that is out of line. The TOAST table has the rest, but does
/// not say whose it is, so it sizes a column only where no other could be large.
fn size_from_toast(relation: &core::Table, table: &mut Table, toast_per_row: f64) {
    let mut large =
        relation.columns.iter().zip(&mut table.columns).filter(|(source, _)| samples::can_be_large(source));
    if let (Some((_, only)), None) = (large.next(), large.next())
        && toast_per_row > 0.0
    {
        only.avg_size = Some((only.avg_size.unwrap_or(0.0) + toast_per_row).round());
    }
}
