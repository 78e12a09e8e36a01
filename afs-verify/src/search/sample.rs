//! One generated database, and the SQL that builds it.

use std::collections::HashSet;
use std::ops::Range;

use afs_core::{Engine, NewRows, Sandbox, quote_ident};

use super::schema::Schema;
use super::series::Series;
use super::values::{FREE, NULL, Value, Values};

/// An update, or else a delete, of the rows in which a field has a value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Edit {
    pub matching: (usize, Value),
    pub set: Option<(usize, Value)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Sample {
    /// The rows of each table in the schema, and last the one row of parameters.
    pub tables: Vec<Vec<Vec<Value>>>,
    /// What is done to the rows once they are in.
    pub edit: Option<Edit>,
    /// Whether the materialized views that both statements read are then refreshed.
    pub refreshed: bool,
    /// The text of [`FREE`].
    pub free: Option<String>,
    /// Many more rows, like some of these.
    pub series: Option<Series>,
    /// Whether it was given an extreme value.
    pub is_strained: bool,
}

/// A row's values at these positions, unless one is NULL.
pub(super) fn project(row: &[Value], positions: &[usize]) -> Option<Vec<Value>> {
    positions.iter().map(|&at| Some(row[at]).filter(|&value| value != NULL)).collect()
}

impl Sample {
    pub fn new(tables: usize) -> Self {
        Self { tables: vec![Vec::new(); tables], ..Self::default() }
    }

    pub fn text<'a>(&'a self, values: &'a Values, field: usize, value: Value) -> Option<&'a str> {
        if value == FREE { self.free.as_deref() } else { values.domains[field].text(value) }
    }

    pub fn rows(&self) -> usize {
        self.tables.iter().map(Vec::len).sum::<usize>().saturating_sub(1)
            + self.series.as_ref().map_or(0, Series::rows)
    }

    pub fn parameters(&self) -> &[Value] {
        self.tables.last().and_then(|rows| rows.first()).map_or(&[], Vec::as_slice)
    }

    pub fn column(&self, schema: &Schema, field: usize) -> impl Iterator<Item = Value> {
        let at = schema.offset(field);
        self.tables[schema.fields[field].table].iter().map(move |row| row[at])
    }

    /// Removes rows, and every row that is then left without its parent.
    pub fn remove(&mut self, schema: &Schema, table: usize, rows: Range<usize>) {
        let mut removed = vec![(table, self.tables[table].drain(rows).collect::<Vec<_>>())];
        while let Some((parent, rows)) = removed.pop() {
            for (child, stored) in schema.tables.iter().enumerate() {
                for reference in stored.references.iter().filter(|reference| reference.parent == parent) {
                    let gone: HashSet<_> =
                        rows.iter().filter_map(|row| project(row, &reference.parent_columns)).collect();
                    let orphaned = |row: &mut Vec<Value>| {
                        project(row, &reference.columns).is_some_and(|key| gone.contains(&key))
                    };
                    let orphans: Vec<_> = self.tables[child].extract_if(.., orphaned).collect();
                    removed.extend((!orphans.is_empty()).then_some((child, orphans)));
                }
            }
        }
    }

    /// Changes a value wherever its family has it, so that what joined still joins.
    pub fn rename(&mut self, schema: &Schema, values: &Values, family: usize, old: Value, new: Value) {
        let kin = values
            .domains
            .iter()
            .zip(0..)
            .filter(|(domain, _)| domain.family == family && domain.allows(new));
        for (_, field) in kin {
            let cells =
                self.tables[schema.fields[field].table].iter_mut().map(|row| &mut row[schema.offset(field)]);
            cells.filter(|cell| **cell == old).for_each(|cell| *cell = new);
        }
    }

    pub fn params(&self, schema: &Schema, values: &Values) -> Vec<Option<String>> {
        let fields = schema.tables[schema.parameters()].fields.clone();
        fields
            .zip(self.parameters())
            .map(|(field, &value)| self.text(values, field, value).map(str::to_owned))
            .collect()
    }

    pub fn has_real_values(&self, schema: &Schema, values: &Values) -> bool {
        let borrowed = |field: usize, value| values.domains[field].borrowed.contains(&value);
        (0..schema.fields.len()).any(|field| self.column(schema, field).any(|value| borrowed(field, value)))
            || self
                .edit
                .iter()
                .flat_map(|edit| edit.set.iter().chain([&edit.matching]))
                .any(|&(field, value)| borrowed(field, value))
    }

    /// The fields of a table that an insert names. A column is left to its default where that is NULL too, or where
    /// no value could be found.
    pub fn needed(&self, schema: &Schema, values: &Values, table: usize) -> Vec<usize> {
        let is_needed = |&field: &usize| {
            let (column, domain) = (&schema.fields[field].column, &values.domains[field]);
            let has_default =
                column.default.is_some() || column.identity || column.type_name != column.base_type;
            self.column(schema, field).any(|value| value != NULL) || has_default && domain.allows(NULL)
        };
        schema.tables[table].fields.clone().filter(is_needed).collect()
    }

    /// The inserts, then the edit.
    pub fn statements(
        &self,
        schema: &Schema,
        values: &Values,
        sandbox: &dyn Sandbox,
        engine: Engine,
    ) -> Vec<String> {
        let filled = (0..schema.parameters()).filter(|&table| !self.tables[table].is_empty());
        let new_rows = |table: usize| {
            let fields = self.needed(schema, values, table);
            let texts = |row: &Vec<Value>| {
                fields.iter().map(|&field| self.text(values, field, row[schema.offset(field)])).collect()
            };
            let columns = fields.iter().map(|&field| &schema.fields[field].column).collect();
            NewRows::new(&schema.tables[table].table, columns, self.tables[table].iter().map(texts).collect())
        };
        let with_series = |series: &Series, table: usize| {
            let mut parts = [
                sandbox.insert(&[new_rows(table)], false),
                series.inserts(self, schema, values, table, sandbox, engine),
            ];
            parts.rotate_left(usize::from(series.goes_first));
            parts.concat()
        };
        let mut statements = match &self.series {
            Some(series) => filled.flat_map(|table| with_series(series, table)).collect(),
            None => sandbox.insert(&Vec::from_iter(filled.map(new_rows)), schema.cyclic),
        };
        if let Some(edit) = &self.edit {
            let equals = |(field, value): (usize, Value)| {
                let column = &schema.fields[field].column;
                format!(
                    "{} = {}",
                    quote_ident(&column.name),
                    sandbox.literal(column, self.text(values, field, value))
                )
            };
            let (table, filter) =
                (&schema.tables[schema.fields[edit.matching.0].table].table.name, equals(edit.matching));
            statements.push(match edit.set {
                Some(set) => format!("UPDATE {table} SET {} WHERE {filter}", equals(set)),
                None => format!("DELETE FROM {table} WHERE {filter}"),
            });
        }
        statements
    }
}
