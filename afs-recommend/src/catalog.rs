//! The input's tables as the binder, the proposers and the gate know them.

use afs_core::{Column, ForeignKey, Table, TableKind, TableName, TypeCategory, UniqueKey};
use afs_propose::layout::PAGE_BYTES;
use afs_sql::binder::swap_case;
use afs_sql::binder::types::Type;

use crate::schema::{TableInfo, Tables};
use crate::types::Family;

pub(crate) fn table(info: &TableInfo<'_>, tables: &Tables<'_>) -> Table {
    let mut table = Table::default();
    (table.name, table.row_security) = (info.name.clone(), info.input.row_security);
    table.kind = if info.input.partitioned { TableKind::Partitioned } else { TableKind::Table };
    let bytes = info.input.pages.map_or(info.rows * info.row_bytes, |pages| pages * PAGE_BYTES);
    (table.rows, table.bytes) = (Some(info.rows), Some(bytes as u64));
    for source in &info.columns {
        let (mut column, data_type) = (Column::default(), &source.input.data_type);
        column.name = swap_case(&source.name, tables.engine);
        // Nothing is proposed through the gate for Oracle, so the names will do.
        if !tables.is_oracle() {
            (column.type_name, column.base_type) = (data_type.clone(), data_type.clone());
            column.category = match source.family {
                Family::BinaryJson => TypeCategory::Jsonb,
                Family::TextJson => TypeCategory::Json,
                _ => Type::named(data_type).category,
            };
            column.not_null = source.input.nullable == Some(false);
            column.collation.clone_from(&source.input.collation);
            column.compression.clone_from(&source.input.compression_method);
            column.generated = source.input.generated.then(String::new);
        }
        table.columns.push(column);
    }
    for (at, columns) in info.keys.iter().enumerate() {
        let mut key = UniqueKey::default();
        (key.columns, key.primary) = (info.stored(columns), at == 0 && !info.input.primary_key.is_empty());
        table.unique_keys.push(key);
    }
    for reference in &info.references {
        let (parent, mut key) = (&tables.list[reference.table], ForeignKey::default());
        let (own, theirs): (Vec<_>, Vec<_>) = reference.on.iter().copied().unzip();
        (key.columns, key.referenced_columns) = (info.stored(&own), parent.stored(&theirs));
        (key.references, key.validated) = (parent.name.clone(), true);
        table.foreign_keys.push(key);
    }
    table
}

pub(crate) fn view(name: TableName, definition: &str) -> Table {
    let mut view = Table::default();
    (view.name, view.kind, view.definition) = (name, TableKind::View, Some(definition.to_owned()));
    view
}
