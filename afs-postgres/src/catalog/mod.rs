//! The catalog and the inventory. The server builds each as JSON in the shape of the core types.
//!
//! A catalog's SQL is spelled for the login role's search path, since that role runs what is made from it.

mod types;

use std::collections::{BTreeSet, HashMap};

use afs_core::{Catalog, Object, Result, Settings, Shared, Table, TableKind, TableName, quote_literal};
use serde::Deserialize;

pub(crate) use self::types::Types;
use crate::session::{Acting, CATALOG_LIMIT, Session};

const USER_RELATIONS: &str = "n.nspname !~ '^pg_' AND n.nspname <> 'information_schema' AND NOT EXISTS (
    SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')";

const HAS_TIMESCALEDB: &str = "SELECT to_json(EXISTS (
    SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE (nspname, relname) = ('timescaledb_information', 'hypertables')
      AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')))";
const HYPERTABLES: &str = "SELECT to_json(ARRAY(
    SELECT json_build_object('schema', hypertable_schema, 'name', hypertable_name)
    FROM timescaledb_information.hypertables))";
/// Where TimescaleDB keeps the hypertables that it does not list: those of continuous aggregates and compression.
const TIMESCALEDB_SCHEMA: &str = "_timescaledb_internal";

#[derive(Deserialize)]
struct ApplicationView {
    search_path: Vec<String>,
    role: Option<String>,
    settings: Settings,
    /// The tables that row-level security filters.
    filtered: BTreeSet<u32>,
}

#[derive(Deserialize)]
struct Relation {
    oid: u32,
    column_types: Vec<u32>,
    table: Table,
}

pub(crate) fn oid_array<'a>(oids: impl IntoIterator<Item = &'a u32>) -> String {
    format!("'{{{}}}'::oid[]", oids.into_iter().map(u32::to_string).collect::<Vec<_>>().join(","))
}

pub(crate) fn name_array<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    format!(
        "ARRAY[{}]::name[]",
        names.into_iter().map(|name| quote_literal(name)).collect::<Vec<_>>().join(",")
    )
}

pub(crate) async fn catalog(session: &Session, tables: Option<&[TableName]>) -> Result<Catalog> {
    let scope = session.scope(Acting::Application(&Settings::new()), CATALOG_LIMIT).await?;
    let view: ApplicationView = scope.run(1, scope.json(include_str!("application.sql"))).await?;
    drop(scope);

    let named = tables.map_or_else(|| USER_RELATIONS.into(), |tables| named(tables, &view.search_path));
    let scope = session.scope(Acting::Login, CATALOG_LIMIT).await?;
    let work = async {
        let oids: Vec<u32> = scope.json(&include_str!("related.sql").replace("{named}", &named)).await?;
        let about = |sql: &str| sql.replace("{oids}", &oid_array(&oids));
        let mut catalog: Catalog = scope.json(&about(include_str!("database.sql"))).await?;
        catalog.has_own_path = catalog.search_path != view.search_path;
        if catalog.has_own_path {
            let sql = include_str!("hidden.sql").replace("{path}", &name_array(&view.search_path));
            catalog.hidden_from_login = scope.json(&sql).await?;
        }
        let relations: Vec<Relation> = scope.json(&about(include_str!("tables.sql"))).await?;
        let types: BTreeSet<u32> = relations.iter().flat_map(|found| found.column_types.clone()).collect();
        let hypertables: BTreeSet<TableName> =
            if scope.json(HAS_TIMESCALEDB).await? { scope.json(HYPERTABLES).await? } else { BTreeSet::new() };
        Ok((catalog, relations, hypertables, Types::load(&scope, &Vec::from_iter(types)).await?))
    };
    let (mut catalog, relations, hypertables, types) = scope.run(7, work).await?;
    let is_installed = catalog.extensions.contains_key("timescaledb");
    let is_hypertable =
        |name: &TableName| hypertables.contains(name) || is_installed && name.schema == TIMESCALEDB_SCHEMA;

    for Relation { oid, column_types, mut table } in relations {
        table.row_security = view.filtered.contains(&oid);
        table.columns.iter_mut().zip(column_types).for_each(|(column, oid)| types.describe(column, oid));
        table.hypertable =
            is_hypertable(&table.name) && table.kind == TableKind::Table && table.inherits.is_empty();
        if table.inherits.first().is_some_and(is_hypertable) {
            table.partition_of = table.inherits.pop();
        }
        catalog.tables.push(table.into());
    }
    total_heirs(&mut catalog);
    total_partitions(&mut catalog.tables);
    catalog.tables.iter_mut().for_each(|table| count_distinct(table));
    (catalog.search_path, catalog.role, catalog.settings) =
        (view.search_path, view.role, view.settings.into());
    Ok(catalog)
}

/// The condition that picks these relations. A bare name matches in every schema of the search path.
fn named(tables: &[TableName], search_path: &[String]) -> String {
    let (schemas, names): (Vec<_>, Vec<_>) = tables
        .iter()
        .flat_map(|table| {
            let schemas =
                if table.schema.is_empty() { search_path } else { std::slice::from_ref(&table.schema) };
            schemas.iter().map(|schema| (schema, &table.name))
        })
        .unzip();
    format!(
        "(n.nspname, c.relname) IN (SELECT * FROM unnest({}, {}))",
        name_array(schemas),
        name_array(names)
    )
}

/// SQL for the oids of these relations and of all below them. A bare name matches in every schema.
fn with_heirs(relations: &[TableName]) -> String {
    format!(
        "ARRAY(WITH RECURSIVE tree (oid) AS (
             SELECT c.oid FROM unnest({}, {}) named (schema, name) JOIN pg_class c ON c.relname = named.name
             WHERE named.schema IN ('', (SELECT nspname FROM pg_namespace WHERE oid = c.relnamespace))
             UNION SELECT unnest(ARRAY(SELECT inhrelid FROM pg_inherits WHERE inhparent = tree.oid)) FROM tree)
         SELECT oid FROM tree)",
        name_array(relations.iter().map(|relation| &relation.schema)),
        name_array(relations.iter().map(|relation| &relation.name))
    )
}

/// Autovacuum keeps no figures for a partitioned table, so its partitions' are added up.
fn total_partitions(tables: &mut [Shared<Table>]) {
    let places: HashMap<_, _> =
        tables.iter().enumerate().map(|(at, table)| (table.name.clone(), at)).collect();
    let parent = |table: &Table| places.get(table.partition_of.as_ref()?).copied();
    let mut counted: HashMap<usize, f64> = HashMap::new();
    for leaf in 0..tables.len() {
        let Table { kind, rows, bytes, modified_since_analyze: modified, .. } = *tables[leaf];
        let mut above = parent(&tables[leaf]).filter(|_| kind != TableKind::Partitioned);
        while let Some(at) = above {
            if let Some(rows) = rows {
                *counted.entry(at).or_default() += rows;
            }
            let table = &mut tables[at];
            table.bytes = table.bytes.map(|sum| sum + bytes.unwrap_or(0));
            table.modified_since_analyze =
                table.modified_since_analyze.map(|sum| sum + modified.unwrap_or(0));
            above = parent(table);
        }
    }
    counted.into_iter().for_each(|(at, rows)| tables[at].rows = Some(rows));
}

/// A scan of a table reads its heirs' rows too, and its statistics describe them all.
fn total_heirs(catalog: &mut Catalog) {
    let mut below: HashMap<TableName, f64> = HashMap::new();
    for heir in catalog.tables.iter().filter(|table| !table.inherits.is_empty()) {
        let above: BTreeSet<_> = catalog.lineage(heir).into_iter().skip(1).map(|table| &table.name).collect();
        for (name, rows) in above.into_iter().filter_map(|name| Some((name, heir.rows?))) {
            *below.entry(name.clone()).or_default() += rows;
        }
    }
    for table in &mut catalog.tables {
        table.rows = below.get(&table.name).map(|rows| rows + table.rows.unwrap_or(0.0)).or(table.rows);
    }
}

/// The server gives a count that grows with the table as a negative share of its rows.
fn count_distinct(table: &mut Table) {
    for statistics in table.columns.iter_mut().filter_map(|column| column.statistics.as_mut()) {
        if let Some(share) = statistics.distinct.filter(|distinct| *distinct < 0.0) {
            statistics.distinct = table.rows.map(|rows| (-share * rows).round());
        }
    }
}

pub(crate) async fn inventory(session: &Session, relations: Option<&[TableName]>) -> Result<Vec<Object>> {
    let (listed, rest) = match relations {
        Some(relations) => (format!("c.oid = ANY ({})", with_heirs(relations)), include_str!("rest.sql")),
        None => ("true".to_owned(), ""),
    };
    let sql = include_str!("inventory.sql").replace("{is_whole}", &relations.is_none().to_string());
    let sql = sql.replace("{rest}", rest).replace("{listed}", &listed);
    let scope = session.scope(Acting::Login, CATALOG_LIMIT).await?;
    let mut objects: Vec<Object> = scope.run(1, scope.json(&sql)).await?;
    objects.sort_by(|a, b| (a.kind, &a.name, &a.table).cmp(&(b.kind, &b.name, &b.table)));
    Ok(objects)
}
