//! Small steps away from a database that gave rows.

use afs_core::TypeCategory;
use rand::RngExt;
use rand::seq::{IndexedRandom, IteratorRandom, SliceRandom};

use super::Generator;
use crate::search::bracket::Bracket;
use crate::search::reading::Test;
use crate::search::sample::{Edit, Sample};
use crate::search::values::{FREE, Value};

impl Generator<'_> {
    /// A neighbour of `parent`. `unmet` are conditions that no database has satisfied yet.
    pub fn mutant(&mut self, parent: &Sample, unmet: &[&Test]) -> Sample {
        let mut sample = parent.clone();
        if self.chance(if self.counts.is_empty() { 0.04 } else { 0.2 })
            && self.grow(&mut sample).is_some()
            && self.chance(0.5)
        {
            return self.finish(sample);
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
    pub(super) fn occupied_field(&mut self, sample: &Sample) -> Option<usize> {
        let occupied = |&field: &usize| !sample.tables[self.schema.fields[field].table].is_empty();
        let fields: Vec<_> = (0..self.schema.fields.len()).filter(occupied).collect();
        // A table whose columns go unnamed still has its rows counted.
        fields.choose_weighted(&mut self.rng, |&field| f64::from(self.weights[field]) + 0.05).ok().copied()
    }

    /// Changes some rows so that they satisfy a condition.
    fn meet(&mut self, sample: &mut Sample, test: &Test) -> Option<()> {
        let values = self.values.truths[test.condition].satisfying.choose(&mut self.rng)?;
        let row: usize = self.rng.random_range(0..usize::from(u16::MAX));
        for (&field, &value) in self.reading.conditions[test.condition].fields.iter().zip(values) {
            let rows = &mut sample.tables[self.schema.fields[field].table];
            let row = row.checked_rem(rows.len())?;
            rows[row][self.schema.offset(field)] = value;
        }
        Some(())
    }

    /// `parent` with an extreme in the fields of an operation that only one statement has.
    pub fn strained(&mut self, parent: &Sample) -> Option<Sample> {
        let (schema, mut sample) = (self.schema, Sample { is_strained: true, ..parent.clone() });
        let mut fields = self.contrast.strained.iter().choose(&mut self.rng)?.clone();
        fields.shuffle(&mut self.rng);
        // Extremes of both signs would cancel in a sum of floats, by an amount that depends on their order.
        let (is_low, row) = (self.chance(0.25), self.rng.random_range(0..usize::from(u16::MAX)));
        let (is_end, count) = (self.chance(0.5), if self.chance(0.5) { 1 } else { fields.len() });
        let place: f64 = self.rng.random();
        for (turn, &field) in fields.iter().take(count).enumerate() {
            let (table, at, domain) =
                (schema.fields[field].table, schema.offset(field), &self.values.domains[field]);
            let mut ends = self.ends(field, is_low);
            ends.truncate(if is_end { ends.len() } else { (ends.len() as f64 * place) as usize + 1 });
            let (mut value, row) = (ends.pop()?, row.checked_rem(sample.tables[table].len())?);
            let neighbour = ends.pop().filter(|_| self.chance(0.6)).unwrap_or(value);
            if turn > 0 && self.chance(0.5) {
                value = neighbour;
            }
            let old = sample.tables[table][row][at];
            if self.chance(0.4) {
                sample.rename(schema, self.values, domain.family, old, value);
            }
            sample.tables[table][row][at] = value;
            if table != schema.parameters() && self.chance(0.35) {
                let mut twin = sample.tables[table][row].clone();
                twin[at] = neighbour;
                sample.tables[table].push(twin);
            }
        }
        Some(self.finish(sample))
    }

    /// A field's extremes and its outermost other value, on one side, the outermost last.
    fn ends(&self, field: usize, is_low: bool) -> Vec<Value> {
        let domain = &self.values.domains[field];
        let size = |value: Value| match self.schema.fields[field].column.category {
            TypeCategory::Text | TypeCategory::Json | TypeCategory::Jsonb => {
                domain.text(value).map_or(0, str::len) as f64
            }
            _ => domain.number(value).unwrap_or(0.0) * if is_low { -1.0 } else { 1.0 },
        };
        let outermost = domain.choices.iter().copied().max_by(|a, b| size(*a).total_cmp(&size(*b)));
        let mut ends =
            Vec::from_iter(domain.extremes.iter().copied().filter(|it| size(*it) > 0.0).chain(outermost));
        ends.sort_by(|a, b| size(*a).total_cmp(&size(*b)));
        ends
    }

    /// A number of `parent`'s that may cross a threshold on its way to a far value.
    pub fn bracket(&mut self, parent: &Sample) -> Option<Bracket> {
        const FAR: [f64; 6] = [0.0, 100.0, 1e4, 1e6, 1e6, -100.0];
        let schema = self.schema;
        let is_free = |field: &&usize| {
            let (own, at) = (&schema.fields[**field], schema.offset(**field));
            matches!(own.column.category, TypeCategory::Integer | TypeCategory::Decimal | TypeCategory::Float)
                && !schema.is_in_key(**field)
                && !schema.tables[own.table].references.iter().any(|key| key.columns.contains(&at))
        };
        let fields = Vec::from_iter(self.reading.measured.iter().filter(is_free).copied());
        let field = *fields.choose_weighted(&mut self.rng, |&field| self.weights[field].pow(2) + 1).ok()?;
        let (table, at, domain) =
            (schema.fields[field].table, schema.offset(field), &self.values.domains[field]);
        let mut sample = parent.free.is_none().then(|| parent.clone())?;
        let row = (0..sample.tables[table].len()).choose(&mut self.rng)?;
        let (old, others) = (sample.tables[table][row][at], self.rng.random_range(0..4));
        // The other rows stay, move with it, or leave a sum to it.
        for cell in sample.tables[table].iter_mut().map(|cells| &mut cells[at]) {
            match others {
                1 if *cell == old => *cell = FREE,
                2 | 3 => *cell = domain.plainest(),
                _ => {}
            }
        }
        sample.tables[table][row][at] = FREE;
        let far = match self.chance(0.3) {
            true => {
                let is_low = self.chance(0.5);
                domain.number(*self.ends(field, is_low).first()?)?
            }
            false => *FAR.choose(&mut self.rng)?,
        };
        Some(Bracket::new(sample, &schema.fields[field].column, [far, domain.number(old)?]))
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
