//! Makes rows obey their checks, unique keys and foreign keys. Whatever slips through, the server rejects.

use std::collections::HashSet;

use rand::RngExt;
use rand::seq::IndexedRandom;

use super::Generator;
use crate::search::sample::{Sample, project};
use crate::search::schema::Reference;
use crate::search::values::{NULL, Value};

/// Mending one table can break another, but seldom for long.
const ROUNDS: usize = 5;

impl Generator<'_> {
    pub(super) fn repair(&mut self, sample: &mut Sample) {
        for _ in 0..ROUNDS {
            let mut settled = true;
            for table in (0..self.schema.parameters()).rev() {
                let mut rows = std::mem::take(&mut sample.tables[table]);
                rows.iter_mut().for_each(|row| self.obey_checks(table, row));
                self.obey_keys(table, &mut rows);
                if self.freedoms.acyclic {
                    rows.retain_mut(|row| self.leads_downhill(table, row));
                }
                sample.tables[table] = rows;
                for reference in &self.schema.tables[table].references {
                    settled &= !self.add_parents(sample, table, reference) || reference.parent < table;
                }
            }
            if settled {
                break;
            }
        }
        for table in (0..self.schema.parameters()).filter(|_| self.freedoms.parents_first) {
            self.put_parents_first(table, &mut sample.tables[table]);
        }
    }

    /// Orders the rows of a table that points at itself, and cuts each circle among them.
    fn put_parents_first(&self, table: usize, rows: &mut Vec<Vec<Value>>) {
        let stored = &self.schema.tables[table];
        let own: Vec<_> = stored.references.iter().filter(|reference| reference.parent == table).collect();
        let mut waiting = if own.is_empty() { Vec::new() } else { std::mem::take(rows) };
        let mut placed = HashSet::new();
        while !waiting.is_empty() {
            let is_ready = |row: &Vec<Value>| {
                let mut keys =
                    own.iter().enumerate().filter_map(|(at, it)| Some((at, project(row, &it.columns)?)));
                keys.all(|key| placed.contains(&key))
            };
            let ready = waiting.iter().position(is_ready);
            let mut row = waiting.remove(ready.unwrap_or(0));
            for &at in own.iter().filter(|_| ready.is_none()).flat_map(|reference| &reference.columns) {
                if self.values.domains[stored.fields.start + at].allows(NULL) {
                    row[at] = NULL;
                }
            }
            let keys =
                own.iter().enumerate().filter_map(|(at, it)| Some((at, project(&row, &it.parent_columns)?)));
            placed.extend(keys);
            rows.push(row);
        }
    }

    fn obey_checks(&mut self, table: usize, row: &mut [Value]) {
        let constraints = self.reading.constraints.iter().filter(|constraint| constraint.table == table);
        let count = constraints.clone().count();
        for constraint in constraints.cycle().take(2 * count) {
            let fields = &self.reading.conditions[constraint.condition].fields;
            let current: Vec<_> = fields.iter().map(|&field| row[self.schema.offset(field)]).collect();
            // A combination that was never tried is sometimes left for the server to judge.
            let holds = self.values.truths[constraint.condition].holds(&current);
            if holds.unwrap_or_else(|| self.chance(0.7)) {
                continue;
            }
            for (&field, &value) in
                fields.iter().zip(self.nearest(constraint.condition, &current, |_| true).unwrap_or_default())
            {
                row[self.schema.offset(field)] = value;
            }
        }
    }

    /// Where a row links two values of one family, makes the link lead to an earlier value or nowhere.
    /// Returns false if it cannot.
    fn leads_downhill(&self, table: usize, row: &mut [Value]) -> bool {
        let domains = &self.values.domains[self.schema.tables[table].fields.clone()];
        (0..row.len()).all(|to| {
            let from = (0..to).rfind(|&from| domains[from].family == domains[to].family);
            let uphill = from.is_some_and(|from| row[from] != NULL && row[to] >= row[from]);
            if uphill {
                row[to] = NULL;
            }
            !uphill || domains[to].allows(NULL)
        })
    }

    /// Gives a row whose key is taken another, or drops it.
    fn obey_keys(&mut self, table: usize, rows: &mut Vec<Vec<Value>>) {
        let stored = &self.schema.tables[table];
        for key in &stored.keys {
            let mut taken = HashSet::new();
            let mut next = 0;
            rows.retain_mut(|row| {
                // The column that matters least is the one to change.
                let position = *key
                    .iter()
                    .min_by_key(|&&at| (self.weights[stored.fields.start + at], self.rng.random::<u8>()))
                    .unwrap_or(&0);
                let domain = &self.values.domains[stored.fields.start + position];
                loop {
                    if project(row, key).is_none_or(|values| taken.insert(values)) {
                        return true;
                    }
                    let other = domain.choices.iter().chain(&domain.spares).nth(next);
                    next += 1;
                    match other {
                        Some(&value) => row[position] = value,
                        None => {
                            next = 0;
                            return false;
                        }
                    }
                }
            });
        }
    }

    /// Adds a parent for each row that has none. Returns whether it added any.
    fn add_parents(&mut self, sample: &mut Sample, table: usize, reference: &Reference) -> bool {
        let keys = |row: &Vec<Value>| project(row, &reference.parent_columns);
        let mut present: HashSet<_> = sample.tables[reference.parent].iter().filter_map(keys).collect();
        let wanted = sample.tables[table].iter().filter_map(|row| project(row, &reference.columns));
        let missing: Vec<_> = wanted.filter(|key| present.insert(key.clone())).collect();
        for key in &missing {
            let mut row = self.row(sample, reference.parent);
            reference.parent_columns.iter().zip(key).for_each(|(&at, &value)| row[at] = value);
            self.point_at_present_rows(sample, reference, &mut row);
            sample.tables[reference.parent].push(row);
        }
        !missing.is_empty()
    }

    /// Keeps a parent that is only there for a key's sake from needing a long line of its own.
    fn point_at_present_rows(&mut self, sample: &Sample, cause: &Reference, row: &mut [Value]) {
        let stored = &self.schema.tables[cause.parent];
        for reference in &stored.references {
            let present = sample.tables[reference.parent].choose(&mut self.rng).cloned();
            let target = present.or_else(|| (reference.parent == cause.parent).then(|| row.to_vec()));
            for (&own, &theirs) in reference.columns.iter().zip(&reference.parent_columns) {
                let field = stored.fields.start + own;
                let nullable = self.values.domains[field].allows(NULL);
                if cause.parent_columns.contains(&own) {
                    continue;
                } else if nullable && (!self.reading.used.contains(&field) || self.chance(0.3)) {
                    row[own] = NULL;
                } else if let Some(target) = &target {
                    row[own] = target[theirs];
                }
            }
        }
    }
}
