//! Small steps away from a database that gave rows.

use std::collections::{BTreeSet, HashMap};

use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};

use super::Generator;
use crate::search::reading::Test;
use crate::search::sample::{Edit, Sample};
use crate::search::values::{MAX_COUNT, NULL, Value};

/// The most rows that copying may bring a database to.
const MAX_ROWS: usize = 4000;

impl Generator<'_> {
    /// A neighbour of `parent`. `unmet` are conditions that no database has satisfied yet.
    pub fn mutant(&mut self, parent: &Sample, unmet: &[&Test]) -> Sample {
        let mut sample = parent.clone();
        if let Some(count) = self.row_count() {
            self.multiply(&mut sample, count);
            if self.chance(0.5) {
                return self.finish(sample);
            }
        }
        loop {
            self.step(&mut sample, unmet);
            if self.chance(0.55) {
                return self.finish(sample);
            }
        }
    }

    fn step(&mut self, sample: &mut Sample, unmet: &[&Test]) -> Option<()> {
        let Some(field) = self.occupied_field(sample) else {
            self.add_scenario(sample, false);
            return None;
        };
        let (table, at) = (self.schema.fields[field].table, self.schema.offset(field));
        let row = self.rng.random_range(0..sample.tables[table].len());
        let kind = if table == self.schema.parameters() { 0 } else { self.rng.random_range(0..100) };
        match kind {
            0..34 => sample.tables[table][row][at] = self.value(sample, field),
            34..58 => {
                let mut twin = sample.tables[table][row].clone();
                for other in self.schema.tables[table].fields.clone() {
                    if self.chance(if other == field { 0.6 } else { 0.1 }) {
                        twin[self.schema.offset(other)] = self.value(sample, other);
                    }
                }
                sample.tables[table].push(twin);
            }
            58..68 => sample.remove(self.schema, table, row..row + 1),
            68..82 => {
                self.multiply(sample, 1);
                let value = self.value(sample, field);
                sample.tables[table].last_mut()?[at] = value;
            }
            82..86 => {
                let (old, new) = (sample.tables[table][row][at], self.value(sample, field));
                sample.rename(self.schema, self.values, self.values.domains[field].family, old, new);
            }
            86..89 => sample.tables[table].shuffle(&mut self.rng),
            89..93 => self.add_scenario(sample, false),
            93..97 if !unmet.is_empty() => {
                let test = *unmet.choose(&mut self.rng)?;
                self.meet(sample, test);
            }
            _ => {
                let table = self.rng.random_range(0..self.schema.parameters());
                let row = self.row(sample, table);
                sample.tables[table].push(row);
            }
        }
        Some(())
    }

    /// A field of a table that has rows, by weight.
    fn occupied_field(&mut self, sample: &Sample) -> Option<usize> {
        let occupied = |&field: &usize| !sample.tables[self.schema.fields[field].table].is_empty();
        let fields: Vec<_> = (0..self.schema.fields.len()).filter(occupied).collect();
        // A table whose columns go unnamed still has its rows counted.
        fields.choose_weighted(&mut self.rng, |&field| f64::from(self.weights[field]) + 0.05).ok().copied()
    }

    /// Changes some rows so that they satisfy a condition.
    fn meet(&mut self, sample: &mut Sample, test: &Test) -> Option<()> {
        let values = self.values.truths[test.condition].satisfying.choose(&mut self.rng)?;
        let row: usize = self.rng.random_range(0..MAX_ROWS);
        for (&field, &value) in self.reading.conditions[test.condition].fields.iter().zip(values) {
            let rows = &mut sample.tables[self.schema.fields[field].table];
            let row = row.checked_rem(rows.len())?;
            rows[row][self.schema.offset(field)] = value;
        }
        Some(())
    }

    /// Now and then, a number of copies that takes a result to either side of a limit or a count.
    fn row_count(&mut self) -> Option<usize> {
        let counts: Vec<_> = self.reading.counts.range(2..=MAX_COUNT).copied().chain([3]).collect();
        let count = *counts.choose(&mut self.rng)? as usize;
        let share = if self.freedoms.many_rows { 25.0 } else { 3.0 } / count as f64;
        let usual = if self.reading.counts.is_empty() { 0.04 } else { 0.2 };
        self.chance(share.min(usual)).then(|| (count + self.rng.random_range(0..4)).saturating_sub(2).max(1))
    }

    /// Copies one row, or all the rows that hang together, with new values in some families.
    fn multiply(&mut self, sample: &mut Sample, copies: usize) -> Option<()> {
        let (schema, domains) = (self.schema, &self.values.domains);
        let table = schema.fields[self.occupied_field(sample)?].table;
        let renewed = self.families_to_renew(table);
        let holds_renewed = |table: usize| {
            schema.tables[table].fields.clone().any(|field| renewed.contains(&domains[field].family))
        };
        let mut originals = Vec::new();
        if self.chance(0.65) {
            let tables = (0..schema.parameters()).filter(|&table| holds_renewed(table));
            originals.extend(
                tables.flat_map(|table| sample.tables[table].iter().map(move |row| (table, row.clone()))),
            );
        }
        if originals.is_empty() || originals.len() * copies > MAX_ROWS.min(40 + 12 * copies) {
            originals = vec![(table, sample.tables[table].choose(&mut self.rng)?.clone())];
        }
        if table == schema.parameters() || sample.rows() + originals.len() * copies > MAX_ROWS {
            return None;
        }

        let noise = if copies > 1 && self.chance(0.3) { 0.1 } else { 0.0 };
        let mut unused: HashMap<usize, Vec<Value>> = HashMap::new();
        for _ in 0..copies {
            let mut renamed: HashMap<(usize, Value), Value> = HashMap::new();
            for (table, original) in &originals {
                let mut row = original.clone();
                for (field, value) in schema.tables[*table].fields.clone().zip(&mut row) {
                    let family = domains[field].family;
                    if *value != NULL && renewed.contains(&family) {
                        let unused =
                            unused.entry(family).or_insert_with(|| self.unused_values(sample, field));
                        let new = *renamed
                            .entry((family, *value))
                            .or_insert_with(|| unused.pop().unwrap_or(*value));
                        *value = if domains[field].allows(new) { new } else { *value };
                    } else if self.chance(noise) {
                        *value = self.value(sample, field);
                    }
                }
                sample.tables[*table].push(row);
            }
        }
        Some(())
    }

    /// A key of this table, some or all of the other keys, and perhaps what rows are grouped or sorted by.
    fn families_to_renew(&mut self, table: usize) -> BTreeSet<usize> {
        let (schema, domains) = (self.schema, &self.values.domains);
        let keys = *[0.0, 0.4, 1.0].choose(&mut self.rng).unwrap_or(&0.0);
        let others = *[0.0, 0.0, 0.5, 1.0].choose(&mut self.rng).unwrap_or(&0.0);
        let tested = self.reading.predicates.iter().filter_map(|predicate| predicate.test.as_ref());
        let (joins, filters): (Vec<_>, Vec<_>) = tested
            .map(|test| &self.reading.conditions[test.condition])
            .partition(|condition| condition.equality);
        let family_of = |conditions: Vec<&crate::search::reading::Condition>| -> BTreeSet<_> {
            conditions
                .iter()
                .flat_map(|condition| &condition.fields)
                .map(|&field| domains[field].family)
                .collect()
        };
        let (joined, mut filtered) = (family_of(joins), family_of(filters));
        filtered.extend(schema.tables[schema.parameters()].fields.clone().map(|field| domains[field].family));

        let mut chances = std::collections::BTreeMap::new();
        for (field, family) in domains.iter().map(|domain| domain.family).enumerate() {
            let chance = match () {
                () if filtered.contains(&family) => 0.1,
                () if schema.is_in_key(field) || joined.contains(&family) => keys,
                () if self.reading.used.contains(&field) => others,
                () => continue,
            };
            chances.entry(family).and_modify(|known: &mut f64| *known = known.max(chance)).or_insert(chance);
        }
        let mut renewed: BTreeSet<_> = chances
            .into_iter()
            .filter(|(_, chance)| self.chance(*chance))
            .map(|(family, _)| family)
            .collect();
        let own_key = schema.tables[table].keys.first().and_then(|key| key.choose(&mut self.rng));
        renewed.extend(own_key.map(|at| domains[schema.tables[table].fields.start + at].family));
        renewed
    }

    /// Values that the field's family does not have yet, the first to use last.
    fn unused_values(&self, sample: &Sample, field: usize) -> Vec<Value> {
        let domain = &self.values.domains[field];
        let kin =
            (0..self.schema.fields.len()).filter(|&other| self.values.domains[other].family == domain.family);
        let used: BTreeSet<_> = kin.flat_map(|other| sample.column(self.schema, other)).collect();
        let (plain, rest) = domain.choices.split_at(domain.choices.len().min(3));
        plain
            .iter()
            .chain(&domain.spares)
            .chain(rest)
            .rev()
            .copied()
            .filter(|value| !used.contains(value))
            .collect()
    }

    /// An update or a delete, for triggers to keep up with.
    pub(super) fn edit(&mut self, sample: &Sample) -> Option<Edit> {
        let field = self.occupied_field(sample)?;
        let (table, stored) =
            (self.schema.fields[field].table, &self.schema.tables[self.schema.fields[field].table]);
        let at = stored.keys.first().and_then(|key| key.first().copied()).unwrap_or(0);
        let row = sample.tables[table].choose(&mut self.rng).filter(|_| table != self.schema.parameters())?;
        let set = self.chance(0.75).then(|| (field, self.value(sample, field)));
        Some(Edit { matching: (stored.fields.start + at, row[at]), set })
    }
}
