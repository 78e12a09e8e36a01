//! A small catalog for the tests.

use afs_core::{Catalog, Column, Table, TableKind, TableName, TypeCategory, UniqueKey, Volatility};

fn table(name: &str, kind: TableKind, parent: Option<&str>) -> Table {
    let mut table = Table::default();
    (table.name, table.kind) = (TableName::new("public", name), kind);
    table.partition_of = parent.map(|parent| TableName::new("public", parent));
    for (name, sql, category) in [
        ("id", "integer", TypeCategory::Integer),
        ("shop_id", "integer", TypeCategory::Integer),
        ("day", "date", TypeCategory::Date),
        ("code", "character varying(20)", TypeCategory::Text),
        ("note", "text", TypeCategory::Text),
        ("spec", "jsonb", TypeCategory::Jsonb),
    ] {
        let mut column = Column::default();
        (column.name, column.base_type, column.category) = (name.to_owned(), sql.to_owned(), category);
        table.columns.push(column);
    }
    let mut key = UniqueKey::default();
    (key.columns, key.primary) = (vec!["id".to_owned()], true);
    table.unique_keys.push(key);
    table
}

/// `sale` and `shop`, and `visit` in two levels of partitions.
pub(crate) fn shop() -> Catalog {
    let mut catalog = Catalog::default();
    catalog.search_path = vec!["public".to_owned()];
    catalog.functions.insert("purge".to_owned(), Volatility::Volatile);
    let tables = [
        table("sale", TableKind::Table, None),
        table("shop", TableKind::Table, None),
        table("visit", TableKind::Partitioned, None),
        table("visit_old", TableKind::Table, Some("visit")),
        table("visit_new", TableKind::Partitioned, Some("visit")),
        table("visit_new_a", TableKind::Table, Some("visit_new")),
    ];
    catalog.tables = tables.map(Into::into).into();
    catalog
}
