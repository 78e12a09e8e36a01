//! Every user object, with its size.

use afs_core::{Object, ObjectKind, Result, Settings, TableName};

use super::{LIMIT, OURS};
use crate::ffi::Connection;
use crate::instance::records;
use crate::quoting::{literal, quoted_table};
use crate::session::Link;

/// DuckDB gives no index's size. All of them together are the blocks that no table holds.
const ALL_INDEXES: &str = "(the blocks of all indexes)";

pub(crate) fn inventory(link: &mut Link) -> Result<Vec<Object>> {
    // What is not committed has no blocks and no statistics, and another session's planner may already use it.
    let committed = objects(&link.instance.connect()?)?;
    let database = link.instance.info.name.clone();
    link.visit(&Settings::new(), LIMIT, false, |connection| {
        let mut objects = objects(connection)?;
        let number = |sql: &str| Ok(records::<1>(connection, sql)?.concat().concat().parse::<u64>().unwrap_or(0));
        let of_file = |column| number(&format!("SELECT {column} FROM pragma_database_size() WHERE {OURS}"));
        let (block_bytes, mut unclaimed): (u64, u64) = (of_file("block_size")?, of_file("used_blocks")?);
        for object in &mut objects {
            object.usable = committed.iter().any(|it| it.kind == object.kind && it.name == object.name);
            if !object.usable {
                object.bytes = None;
            } else if object.kind == ObjectKind::Table {
                let blocks: Result<u64> = number(&format!(
                    "SELECT count(DISTINCT id) FROM (SELECT unnest(list_append(additional_block_ids, block_id)) AS id
                     FROM pragma_storage_info({})) WHERE id >= 0",
                    literal(&quoted_table(&database, &object.name))
                ));
                let blocks = blocks?;
                (object.bytes, unclaimed) = (Some(blocks * block_bytes), unclaimed.saturating_sub(blocks));
            }
        }
        let mut indexes = Object::new(ObjectKind::Index, TableName::new("", ALL_INDEXES));
        indexes.bytes = Some(unclaimed * block_bytes);
        objects.push(indexes);
        Ok(objects)
    })
}

fn objects(connection: &Connection) -> Result<Vec<Object>> {
    // A sequence's own definition changes as it is drawn from.
    let sql = format!(
        "SELECT 'table', schema_name, table_name, '', sql FROM duckdb_tables() WHERE {OURS}
         UNION ALL SELECT 'view', schema_name, view_name, '', sql FROM duckdb_views() WHERE {OURS} AND NOT internal
         UNION ALL SELECT 'index', schema_name, index_name, table_name, sql FROM duckdb_indexes() WHERE {OURS}
         UNION ALL SELECT 'sequence', schema_name, sequence_name, '', '' FROM duckdb_sequences() WHERE {OURS}
         ORDER BY ALL"
    );
    let object = |[kind, schema, name, table, definition]: [String; 5]| {
        let kind = match kind.as_str() {
            "table" => ObjectKind::Table,
            "view" => ObjectKind::View,
            "index" => ObjectKind::Index,
            _ => ObjectKind::Sequence,
        };
        let mut object = Object::new(kind, super::name(&schema, &name));
        object.table = (!table.is_empty()).then(|| super::name(&schema, &table));
        object.definition = definition;
        object
    };
    Ok(records(connection, &sql)?.into_iter().map(object).collect())
}
