//! Describing tables from small samples.
//!
//! A value reaches a shape only through [`Observer::known`] or a kept column. Everything else becomes a count.

mod cells;
mod conditions;
mod forms;
mod references;
mod sample;
mod table;

use std::collections::{BTreeMap, BTreeSet};

use afs_core::{Catalog, Error, QueryExecutor, Result, Table, TableKind, TableName, quote_ident};
use serde::Deserialize;

use self::conditions::Wanted;
use crate::TableShape;
use crate::literal::{COMMONPLACE, elements, literals};

/// How a table is stored, with its partitions.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Storage {
    /// The table.
    pub name: TableName,
    /// Its pages.
    pub pages: f64,
    /// Those that it had at its last `ANALYZE` or `VACUUM`.
    pub counted_pages: f64,
    /// Those that are visible to all.
    pub visible_pages: f64,
    /// Its size, with its indexes.
    pub bytes: u64,
    /// Why this role cannot sample it.
    pub obstacle: Option<String>,
    /// The names of its exclusion constraints' indexes.
    pub exclusions: Vec<String>,
}

/// Learns which literals and conditions matter, and then describes tables.
pub struct Observer<'a> {
    catalog: &'a Catalog,
    /// The strings that stand in the schema or in the user's own SQL.
    known: BTreeSet<String>,
    kept: BTreeSet<(TableName, String)>,
    wanted: BTreeMap<TableName, Wanted>,
    /// In microseconds since 1970.
    now: i64,
}

impl<'a> Observer<'a> {
    /// For all of a database's tables, as of `now`.
    pub fn new(catalog: &'a Catalog, now: jiff::Timestamp) -> Self {
        let known = COMMONPLACE.map(str::to_owned).into();
        let mut observer = Self {
            catalog,
            known,
            kept: BTreeSet::new(),
            wanted: BTreeMap::new(),
            now: now.as_microsecond(),
        };
        catalog.relations().for_each(|table| observer.read_definition(table));
        observer
    }

    /// Lets the literals of some SQL appear, with those of the bodies, arrays and JSON in it.
    pub fn allow(&mut self, sql: &str) {
        for literal in afs_sql::parameters::literals(sql) {
            self.known.extend(literals(&literal));
            self.allow_value(literal);
        }
    }

    /// Lets a value appear that the user wrote.
    pub fn allow_value(&mut self, value: String) {
        self.known.extend(elements(&value).into_iter().flatten());
        // The keys and strings of JSON, and the steps of a JSON path.
        if value.starts_with(['{', '[', '$']) {
            self.known.extend(value.split(['"', '.', ' ', '[']).map(str::to_owned));
        }
        self.known.insert(value);
    }

    /// Whether a string may appear.
    pub fn knows(&self, value: &str) -> bool {
        self.known.contains(value)
    }

    /// Lets the commonest values of `table.column` appear, and returns its full name.
    pub fn keep(&mut self, name: &str) -> Result<String> {
        let columns =
            self.catalog.relations().flat_map(|table| table.columns.iter().map(move |it| (table, &it.name)));
        let is_meant = |(table, column): &(&Table, &String)| {
            let parts = [&table.name.schema, &table.name.name, *column];
            let spell = |from: usize, part: fn(&str) -> String| {
                Vec::from_iter(parts[from..].iter().map(|it| part(it))).join(".")
            };
            (0..2).any(|from| {
                spell(from, quote_ident) == name || spell(from, str::to_owned).eq_ignore_ascii_case(name)
            })
        };
        let hint = "name it as table.column, or schema.table.column";
        match Vec::from_iter(columns.filter(|(table, _)| is_described(table)).filter(is_meant))[..] {
            [(table, column)] => {
                self.kept.insert((table.name.clone(), column.clone()));
                Ok(format!("{}.{}", table.name, quote_ident(column)))
            }
            [] => {
                Err(Error::input(format!("there is no column {name} whose values could be kept"))
                    .with_hint(hint))
            }
            _ => Err(Error::input(format!("several columns are named {name}")).with_hint(hint)),
        }
    }

    /// Samples a table. `None` for a relation that is no table, or is a partition.
    pub async fn describe(
        &self,
        session: &dyn QueryExecutor,
        storage: &Storage,
        warnings: &mut Vec<String>,
    ) -> Result<Option<TableShape>> {
        let Some(table) = self.catalog.table(&storage.name).filter(|table| is_described(table)) else {
            return Ok(None);
        };
        let unfilled = |why: &str| TableShape {
            name: table.name.clone(),
            unfilled: Some(why.to_owned()),
            ..TableShape::default()
        };
        Ok(Some(match &storage.obstacle {
            Some(why) => unfilled(why),
            None => match self.shape(session, table, storage, warnings).await {
                // The server's own words could quote a row.
                Err(error) if is_its_own_fault(&error) => unfilled(&format!(
                    "it could not be sampled (SQLSTATE {})",
                    error.sqlstate().unwrap_or_default()
                )),
                shape => shape?,
            },
        }))
    }
}

fn is_described(table: &Table) -> bool {
    matches!(table.kind, TableKind::Table | TableKind::Partitioned) && table.partition_of.is_none()
}

/// Whether a query failed and its session did not.
pub(crate) fn is_its_own_fault(error: &Error) -> bool {
    error.sqlstate().is_some() && error.kind() != afs_core::ErrorKind::Connection
}

/// To three significant digits, which tell no exact count and keep the file short.
fn rounded(number: f64) -> f64 {
    format!("{number:.2e}").parse().unwrap_or(0.0)
}
