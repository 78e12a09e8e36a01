//! One generated database, and the SQL that builds it.

use std::collections::HashSet;
use std::ops::Range;

use afs_core::{NewRows, Sandbox, quote_ident};

use super::schema::Schema;
use super::values::{NULL, Value, Values};

/// An update, or else a delete, of the rows in which a field has a value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Edit {
    pub matching: (usize, Value),
    pub set: Option<(usize, Value)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Sample {
    /// The rows of each table in the schema, and last the one row of parameters.
    pub tables: Vec<Vec<Vec<Value>>>,
    /// What is done to the rows once they are in.
    pub edit: Option<Edit>,
    /// Whether the materialized views that both statements read are then refreshed.
    pub refreshed: bool,
}

/// A row's values at these positions, unless one is NULL.
pub(super) fn project(row: &[Value], positions: &[usize]) -> Option<Vec<Value>> {
    positions.iter().map(|&at| Some(row[at]).filter(|&value| value != NULL)).collect()
}

impl Sample {
    pub fn new(tables: usize) -> Self {
        Self { tables: vec![Vec::new(); tables], edit: None, refreshed: false }
    }

    pub fn rows(&self) -> usize {
        self.tables.iter().map(Vec::len).sum::<usize>().saturating_sub(1)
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
            .map(|(field, &value)| values.domains[field].text(value).map(str::to_owned))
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

    /// The inserts, then the edit.
    pub fn statements(&self, schema: &Schema, values: &Values, sandbox: &dyn Sandbox) -> Vec<String> {
        let filled = schema.tables[..schema.parameters()]
            .iter()
            .zip(&self.tables)
            .filter(|(_, rows)| !rows.is_empty());
        let tables = filled.map(|(stored, rows)| {
            // A column is left to its default where that is NULL too, or where no value could be found.
            let needed = |&field: &usize| {
                let (column, domain) = (&schema.fields[field].column, &values.domains[field]);
                let has_default =
                    column.default.is_some() || column.identity || column.type_name != column.base_type;
                self.column(schema, field).any(|value| value != NULL) || has_default && domain.allows(NULL)
            };
            let fields: Vec<_> = stored.fields.clone().filter(needed).collect();
            let texts = |row: &Vec<Value>| {
                fields.iter().map(|&field| values.domains[field].text(row[schema.offset(field)])).collect()
            };
            let columns = fields.iter().map(|&field| &schema.fields[field].column).collect();
            NewRows::new(&stored.table, columns, rows.iter().map(texts).collect())
        });
        let mut statements = sandbox.insert(&tables.collect::<Vec<_>>(), schema.cyclic);
        if let Some(edit) = &self.edit {
            let equals = |(field, value): (usize, Value)| {
                let column = &schema.fields[field].column;
                format!(
                    "{} = {}",
                    quote_ident(&column.name),
                    sandbox.literal(column, values.domains[field].text(value))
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
