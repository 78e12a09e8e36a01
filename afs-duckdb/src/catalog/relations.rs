//! The database's relations and functions, and which of them a statement reaches.

use std::collections::{BTreeMap, BTreeSet};

use afs_core::{Call, Reach, Result, Shared, TableName, Volatility};

use super::{LIMIT, OURS};
use crate::ffi::Connection;
use crate::instance::{Instance, records};
use crate::session::Link;
use crate::text::{Tokens, view_query};

pub(super) struct Relation {
    pub(super) is_view: bool,
    /// Its `CREATE` statement.
    pub(super) sql: String,
    pub(super) rows: Option<f64>,
}

/// Names are in lower case throughout, because DuckDB ignores case.
pub(super) struct Relations {
    pub(super) all: BTreeMap<TableName, Relation>,
    pub(super) search_path: Vec<String>,
    database: String,
}

impl Relations {
    pub(super) fn read(connection: &Connection, instance: &Instance) -> Result<Self> {
        let sql = format!(
            "SELECT schema_name, table_name, sql, estimated_size FROM duckdb_tables() WHERE {OURS}
             UNION ALL SELECT schema_name, view_name, sql, NULL FROM duckdb_views() WHERE {OURS} AND NOT internal"
        );
        let relation = |[schema, name, sql, rows]: [String; 4]| {
            (super::name(&schema, &name), Relation { is_view: rows.is_empty(), sql, rows: rows.parse().ok() })
        };
        let all = records(connection, &sql)?.into_iter().map(relation).collect();
        let mut search_path =
            records::<1>(connection, "SELECT lower(unnest(current_schemas(false)))")?.concat();
        if !search_path.iter().any(|schema| schema == "main") {
            search_path.push("main".to_owned());
        }
        Ok(Self { all, search_path, database: instance.info.name.to_ascii_lowercase() })
    }

    /// A view's names are looked up in its own schema first, which is `home`.
    pub(super) fn resolve(&self, name: &TableName, home: Option<&String>) -> Option<TableName> {
        let is_open = name.schema.is_empty() || name.schema == self.database;
        let path = home.into_iter().chain(&self.search_path).filter(|_| is_open);
        let mut tried = std::iter::once(&name.schema).chain(path).map(|it| TableName::new(it, &name.name));
        tried.find(|name| self.all.contains_key(name))
    }

    /// What some SQL names, and the macros that it calls. Views are not opened.
    pub(super) fn named_by(&self, sql: &str, home: Option<&String>, functions: &Functions) -> Result<Named> {
        let (mut named, mut pending) = (Named::default(), vec![sql]);
        while let Some(sql) = pending.pop() {
            let tokens = Tokens::of(sql)?;
            named.relations.extend(tokens.relations().filter_map(|name| self.resolve(&name, home)));
            named.samples |= tokens.samples();
            let mut names =
                tokens.relations().flat_map(|name| [name.schema, name.name]).chain(tokens.calls());
            named.system |= names.any(|name| Reach::is_system_name(&name));
            for call in tokens.calls().filter(|call| named.calls.insert(call.clone())) {
                pending.extend(functions.macros.get(&call).map(String::as_str));
            }
        }
        Ok(named)
    }
}

#[derive(Default)]
pub(super) struct Named {
    pub(super) relations: BTreeSet<TableName>,
    calls: BTreeSet<String>,
    samples: bool,
    system: bool,
}

/// Listing these takes DuckDB longer than the rest of a catalog, and no proposal changes them.
#[derive(Default)]
pub(crate) struct Functions {
    pub(super) volatility: Shared<BTreeMap<String, Volatility>>,
    pub(super) aggregates: Shared<BTreeSet<String>>,
    /// The bodies of users' macros.
    macros: BTreeMap<String, String>,
}

impl Functions {
    pub(super) fn of<'a>(instance: &'a Instance, connection: &Connection) -> Result<&'a Self> {
        if let Some(known) = instance.functions.get() {
            return Ok(known);
        }
        // DuckDB does not mark `age(x)`, nor its own macros such as `ago`, as reading the clock.
        let sql = "SELECT DISTINCT lower(function_name), function_type,
                          CASE WHEN has_side_effects THEN 'VOLATILE'
                               WHEN function_name = 'age' OR regexp_matches(macro_definition, 'current_(timestamp|date)')
                               THEN 'CONSISTENT_WITHIN_QUERY' ELSE stability END,
                          CASE WHEN NOT internal THEN macro_definition END
                   FROM duckdb_functions() ORDER BY ALL";
        let mut functions = Self::default();
        for [name, kind, stability, body] in records(connection, sql)? {
            let volatility = match stability.as_str() {
                "VOLATILE" => Volatility::Volatile,
                // A user's macro can hide anything from a rule.
                _ if !body.is_empty() => Volatility::Volatile,
                "CONSISTENT_WITHIN_QUERY" => Volatility::Stable,
                _ => Volatility::Immutable,
            };
            let known = functions.volatility.entry(name.clone()).or_insert(volatility);
            *known = volatility.max(*known);
            functions.aggregates.extend((kind == "aggregate").then(|| name.clone()));
            if !body.is_empty() {
                functions.macros.entry(name).or_default().extend([&body, "\n"]);
            }
        }
        Ok(instance.functions.get_or_init(|| functions))
    }
}

/// A name that only looks like a relation's adds that relation, which does no harm. The plan would not do: DuckDB
/// leaves out of it a table whose statistics rule out every row.
pub(crate) fn reach(link: &mut Link, call: &Call) -> Result<Reach> {
    let instance = link.instance.clone();
    link.visit(&call.settings, LIMIT, false, |connection| {
        let (relations, functions) =
            (Relations::read(connection, &instance)?, Functions::of(&instance, connection)?);
        let mut all = Named::default();
        let mut pending = vec![(call.statement.sql.as_str(), None::<&TableName>)];
        while let Some((sql, view)) = pending.pop() {
            let mut named = relations.named_by(sql, view.map(|view| &view.schema), functions)?;
            // A view over files counts as a table, whatever else it reads. What it draws at random still counts.
            if view.is_some_and(|view| instance.file_views.contains(view)) {
                named.relations.clear();
            }
            for (name, relation) in
                named.relations.iter().filter_map(|name| relations.all.get_key_value(name))
            {
                if all.relations.insert(name.clone()) && relation.is_view {
                    pending.push((view_query(&relation.sql), Some(name)));
                }
            }
            all.calls.extend(named.calls);
            all.samples |= named.samples;
            all.system |= named.system;
        }
        let mut reach = Reach::default();
        let tokens = Tokens::of(&call.statement.sql)?;
        reach.written = tokens.written().filter_map(|name| relations.resolve(&name, None)).collect();
        reach.tables = all.relations.into_iter().collect();
        reach.complete = !all.calls.contains("query_table");
        reach.reads_system = all.system;
        let looks_up = |name: &&String| functions.macros.contains_key(*name) || Reach::is_system_name(name);
        reach.lookup_functions = all.calls.iter().filter(looks_up).cloned().collect();
        // A macro's body has been read, so only what it calls counts.
        let draws = |name: &String| {
            functions.volatility.get(name) == Some(&Volatility::Volatile)
                && !functions.macros.contains_key(name)
        };
        reach.volatile_functions = all.calls.into_iter().filter(draws).collect();
        reach.volatile_functions.extend(all.samples.then(|| "sample".to_owned()));
        Ok(reach)
    })
}
