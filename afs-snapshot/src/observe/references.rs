//! What a table's rows point at, by a constraint or by habit.

use afs_core::{Column, ForeignKey, Result, Rows, Table, quote_ident};

use super::cells::Tally;
use super::conditions::Wanted;
use super::sample::Sampler;
use super::{Observer, rounded};
use crate::{Cell, Form, Reference, TableShape};

impl Observer<'_> {
    /// As yet without their fan-outs.
    pub(super) async fn references(
        &self,
        table: &Table,
        shape: &TableShape,
        wanted: &Wanted,
        sampler: &Sampler<'_>,
    ) -> Result<Vec<Reference>> {
        let mut found = Vec::new();
        for ForeignKey { columns, references, referenced_columns, .. } in &table.foreign_keys {
            let Some(parent) = self.catalog.table(references).map(|it| self.catalog.root(it)) else {
                continue;
            };
            let (columns, referenced) = (columns.clone(), referenced_columns.clone());
            let declared = Reference {
                columns,
                table: parent.name.clone(),
                referenced,
                is_declared: true,
                ..Reference::default()
            };
            // A row has its parent's tenant, though no constraint says so, and statements count on that.
            let may_be_shared = |column: &&Column| {
                let varies =
                    shape.position(&column.name).is_some_and(|at| shape.columns[at].values.distinct() > 1.0);
                let is_key = column.name.to_lowercase().ends_with("id")
                    && table.primary_key() != Some(std::slice::from_ref(&column.name));
                varies
                    && is_key
                    && declared.columns.len() == 1
                    && !declared.columns.iter().chain(&declared.referenced).any(|it| *it == column.name)
                    && parent.column(&column.name).is_some_and(|it| it.base_type == column.base_type)
            };
            let mut wider = Reference { is_declared: false, ..declared.clone() };
            for column in Vec::from_iter(table.columns.iter().filter(may_be_shared)) {
                let [own, theirs, shared] =
                    [&declared.columns[0], &declared.referenced[0], &column.name].map(|it| quote_ident(it));
                if sampler.agrees(&parent.name, [&own, &theirs], &shared).await? {
                    wider.columns.push(column.name.clone());
                    wider.referenced.push(column.name.clone());
                }
            }
            found.extend(
                (wider.columns.len() > declared.columns.len()).then_some(wider).into_iter().chain([declared]),
            );
        }
        Ok([found, wanted.joins.clone()].concat())
    }

    pub(super) fn fan_out(&self, mut reference: Reference, shape: &TableShape, rows: &Rows) -> Reference {
        let positions = shape.positions(&reference.columns).unwrap_or_default();
        let mut values = positions
            .iter()
            .map(|at| &shape.columns[*at].values)
            .max_by_key(|it| it.distinct() as u64)
            .cloned()
            .unwrap_or_default();
        if positions.len() > 1 {
            let key = |row: &Vec<Option<String>>| {
                Some(positions.iter().map(|at| row[*at].as_deref()).collect::<Option<Vec<_>>>()?.join("\0"))
            };
            let keys = Vec::from_iter(rows.iter().map(key));
            let at_least = Tally { distinct: Some(values.distinct()), ..self.tally(shape.rows) };
            let tallied = |tally: Tally| {
                tally.unordered(Form::Uuid, &Vec::from_iter(keys.iter().map(Option::as_deref))).0
            };
            values = std::cmp::max_by_key(tallied(at_least), tallied(self.tally(shape.rows)), |it| {
                it.distinct() as u64
            });
            reference.keys.clone_from(&values.cells);
        }
        reference.fan_out = rounded(
            shape.rows * values.cells.iter().map(Cell::share).sum::<f64>() / values.distinct().max(1.0),
        );
        reference
    }
}
