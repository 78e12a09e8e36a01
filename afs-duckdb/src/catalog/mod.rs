//! DuckDB's catalog as AFS's.

mod inventory;
mod relations;
pub(crate) mod types;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use afs_core::{
    Catalog, Column, ColumnStatistics, Engine, ForeignKey, Index, IndexKey, Result, Settings, Table,
    TableKind, TableName, TypeCategory, UniqueKey,
};
use afs_sql::sqlparser::ast::{Expr, Statement};

pub(crate) use self::inventory::inventory;
use self::relations::Relations;
pub(crate) use self::relations::{Functions, reach};
use crate::ffi::Connection;
use crate::instance::{Instance, records, run};
use crate::library::version_number;
use crate::quoting::{quoted, quoted_table};
use crate::session::Link;
use crate::text::{Tokens, view_query};

const LIMIT: Duration = Duration::from_secs(600);
const OURS: &str = "database_name = current_database()";
/// DuckDB knows only whether a column has a NULL.
const SOME_NULLS: f64 = 0.01;

type Tables = BTreeMap<TableName, Table>;

fn name(schema: &str, name: &str) -> TableName {
    TableName::new(schema.to_ascii_lowercase(), name.to_ascii_lowercase())
}

pub(crate) fn read(link: &mut Link, wanted: Option<&[TableName]>) -> Result<Catalog> {
    let instance = link.instance.clone();
    link.visit(&Settings::new(), LIMIT, false, |connection| {
        let (relations, functions) =
            (Relations::read(connection, &instance)?, Functions::of(&instance, connection)?);
        let mut catalog = Catalog::default();
        (catalog.engine, catalog.version) = (Engine::DuckDb, version_number(&instance.info.version));
        (catalog.functions, catalog.aggregates) =
            (functions.volatility.clone(), functions.aggregates.clone());
        *catalog.set_functions =
            ["unnest", "unlist", "generate_subscripts", "regexp_split_to_table"].map(Into::into).into();
        catalog.search_path.clone_from(&relations.search_path);
        *catalog.taken_names = relations.all.keys().cloned().collect();
        // The settings that hold paths and passwords are of no use to a proposer.
        let settings = "SELECT lower(name), value FROM duckdb_settings()
                        WHERE NOT regexp_matches(name, 'allowed|director|http|password|secret|user')";
        *catalog.settings =
            records(connection, settings)?.into_iter().map(|[name, value]| (name, value)).collect();

        let mut tables = tables(&relations, functions, &instance)?;
        add_constraints(connection, &mut tables)?;
        add_indexes(connection, &mut tables, &mut catalog.taken_names)?;
        if let Some(wanted) = wanted {
            let wanted = wanted.iter().filter_map(|it| relations.resolve(&name(&it.schema, &it.name), None));
            let related = related(&tables, wanted.collect());
            tables.retain(|name, _| related.contains(name));
        }
        add_columns(connection, &relations, &mut tables, &catalog.settings)?;
        for table in tables.values_mut().filter(|table| table.definition.is_none()) {
            add_statistics(connection, &instance.info.name, table)?;
        }
        catalog.tables = tables.into_values().map(Into::into).collect();
        Ok(catalog)
    })
}

/// A view that reads files counts as a table with no constraints: its rows can be anything.
fn tables(relations: &Relations, functions: &Functions, instance: &Instance) -> Result<Tables> {
    let mut tables = Tables::new();
    for (name, relation) in &relations.all {
        let table = tables.entry(name.clone()).or_default();
        (table.name, table.rows) = (name.clone(), relation.rows);
        table.definition = relation.is_view.then(|| view_query(&relation.sql).to_owned());
        if let Some(query) = table.definition.as_ref().filter(|_| !instance.file_views.contains(name)) {
            let mut reads = relations.named_by(query, Some(&name.schema), functions)?.relations;
            reads.remove(name);
            (table.kind, table.reads) = (TableKind::View, reads.into_iter().collect());
        }
    }
    Ok(tables)
}

/// The wanted relations, the tables that point at them, and all that these read or point at.
fn related(tables: &Tables, mut pending: Vec<TableName>) -> BTreeSet<TableName> {
    let points = |table: &&Table| table.foreign_keys.iter().any(|key| pending.contains(&key.references));
    let pointing: Vec<_> = tables.values().filter(points).map(|table| table.name.clone()).collect();
    pending.extend(pointing);
    let mut related = BTreeSet::new();
    while let Some(name) = pending.pop() {
        if let Some(table) = tables.get(&name).filter(|_| related.insert(name.clone())) {
            pending.extend(
                table.reads.iter().chain(table.foreign_keys.iter().map(|key| &key.references)).cloned(),
            );
        }
    }
    related
}

fn add_constraints(connection: &Connection, tables: &mut Tables) -> Result<()> {
    let sql = format!(
        "SELECT schema_name, table_name, constraint_name, constraint_type, expression, referenced_table,
                array_to_string(constraint_column_names, chr(31)), array_to_string(referenced_column_names, chr(31))
         FROM duckdb_constraints() WHERE {OURS} ORDER BY constraint_index"
    );
    let names = |list: &str| list.split('\x1f').map(str::to_ascii_lowercase).collect::<Vec<_>>();
    for [schema, table, constraint, kind, expression, parent, own, theirs] in records(connection, &sql)? {
        let Some(table) = tables.get_mut(&name(&schema, &table)) else { continue };
        match kind.as_str() {
            "PRIMARY KEY" | "UNIQUE" => {
                let mut key = UniqueKey::default();
                (key.name, key.columns, key.primary) = (constraint, names(&own), kind == "PRIMARY KEY");
                table.unique_keys.push(key);
            }
            "FOREIGN KEY" => {
                let mut key = ForeignKey::default();
                (key.name, key.columns, key.validated) = (constraint, names(&own), true);
                // A foreign key cannot leave its schema.
                (key.references, key.referenced_columns) = (name(&schema, &parent), names(&theirs));
                table.foreign_keys.push(key);
            }
            "CHECK" => drop(table.checks.insert(constraint, expression)),
            _ => {}
        }
    }
    Ok(())
}

fn add_indexes(connection: &Connection, tables: &mut Tables, taken: &mut BTreeSet<TableName>) -> Result<()> {
    let sql = format!("SELECT schema_name, table_name, index_name, sql FROM duckdb_indexes() WHERE {OURS}");
    for [schema, table, index_name, sql] in records(connection, &sql)? {
        taken.insert(name(&schema, &index_name));
        let parsed = afs_sql::parse(&sql, Engine::DuckDb).ok().and_then(|mut statements| statements.pop());
        let (Some(table), Some(Statement::CreateIndex(create))) =
            (tables.get_mut(&name(&schema, &table)), parsed)
        else {
            continue;
        };
        let mut index = Index::default();
        (index.name, index.table) = (index_name.to_ascii_lowercase(), table.name.clone());
        (index.method, index.unique) = ("art".to_owned(), create.unique);
        let mut plain = Vec::new();
        for expr in create.columns.iter().map(|key| &key.column.expr) {
            let mut key = IndexKey::default();
            key.expression = expr.to_string();
            if let Expr::Identifier(column) = expr {
                key.column = Some(column.value.to_ascii_lowercase());
            }
            plain.extend(key.column.clone());
            index.keys.push(key);
        }
        if index.unique && plain.len() == index.keys.len() {
            let mut key = UniqueKey::default();
            (key.name, key.columns) = (index.name.clone(), plain);
            table.unique_keys.push(key);
        }
        table.indexes.push(index);
    }
    Ok(())
}

fn add_columns(
    connection: &Connection,
    relations: &Relations,
    tables: &mut Tables,
    settings: &Settings,
) -> Result<()> {
    let sql = format!(
        "SELECT schema_name, table_name, column_name, data_type, CAST(is_nullable AS VARCHAR), column_default
         FROM duckdb_columns() WHERE {OURS} AND NOT internal ORDER BY column_index"
    );
    for [schema, table, column_name, kind, nullable, default] in records(connection, &sql)? {
        let Some(table) = tables.get_mut(&name(&schema, &table)) else { continue };
        let mut column = Column::default();
        (column.name, column.type_name) = (column_name.to_ascii_lowercase(), types::normal(&kind));
        column.base_type.clone_from(&column.type_name);
        let element = types::element(&column.base_type);
        (column.category, column.element) =
            (types::category(&column.base_type), element.map(types::category));
        column.labels = types::labels(element.unwrap_or(&column.base_type));
        column.not_null = nullable == "false";
        column.default = Some(default).filter(|default| !default.is_empty());
        table.columns.push(column);
    }
    let by_default = settings.get("default_collation").filter(|collation| !collation.is_empty());
    for (name, table) in tables.iter_mut() {
        let stored = relations.all.get(name).filter(|relation| !relation.is_view);
        let clauses = stored.map(|it| Tokens::of(&it.sql)).transpose()?.map(|it| it.column_clauses());
        let clauses = clauses.into_iter().flatten().chain(std::iter::repeat((None, false)));
        for (column, (collation, generated)) in table.columns.iter_mut().zip(clauses) {
            if column.category == TypeCategory::Text {
                column.nondeterministic = collation.as_ref().or(by_default).is_some();
                (column.sorts_by_bytes, column.collation) = (!column.nondeterministic, collation);
            }
            column.generated = column.default.take_if(|_| generated);
        }
    }
    Ok(())
}

/// `stats()` answers from the planner's statistics. DuckDB 1 gives text, and DuckDB 2 a struct.
fn add_statistics(connection: &Connection, database: &str, table: &mut Table) -> Result<()> {
    let mut stored: Vec<_> = table.columns.iter_mut().filter(|column| column.generated.is_none()).collect();
    let asked: Vec<_> =
        stored.iter().map(|it| format!("CAST(stats({}) AS VARCHAR)", quoted(&it.name))).collect();
    let sql = format!("SELECT {} FROM {} LIMIT 1", asked.join(", "), quoted_table(database, &table.name));
    for (column, text) in stored.iter_mut().zip(run(connection, &sql)?.concat()) {
        let text = text.unwrap_or_default().to_lowercase().replace('\'', "").replace('_', " ");
        let after = |label: &str| Some(text.rsplit_once(label)?.1.split([',', ']', '}']).next()?.to_owned());
        let mut statistics = ColumnStatistics::default();
        statistics.distinct =
            after("approx unique: ").and_then(|count| count.parse().ok()).filter(|it| *it > 0.0);
        statistics.null_fraction = if text.contains("has null: true") { SOME_NULLS } else { 0.0 };
        use TypeCategory::{Date, Decimal, Float, Integer, Timestamp, TimestampTz};
        if matches!(column.category, Integer | Decimal | Float | Date | Timestamp | TimestampTz) {
            statistics.histogram =
                after("min: ").into_iter().chain(after("max: ")).filter(|it| it != "null").collect();
        }
        column.statistics = Some(statistics);
    }
    Ok(())
}
