//! Tiny databases that obey the constraints.
//!
//! A scenario builds rows that a statement should find. Mutations then move a database that gave rows one
//! step at a time, which is where two statements that are nearly the same come apart.

mod copies;
mod inflate;
mod mutate;
mod repair;
mod scenario;

use std::collections::BTreeMap;

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::contrast::Contrast;
use super::reading::Reading;
use super::sample::Sample;
use super::schema::Schema;
use super::values::{MAX_COUNT, NULL, Value, Values};

/// How much more often a field is changed when the two statements treat it differently.
const CONTRAST_WEIGHT: u32 = 12;
const USED_WEIGHT: u32 = 3;

/// What a generator may do beyond inserting rows.
#[derive(Clone, Copy, Default)]
pub(super) struct Freedoms {
    /// Vary the columns that no statement names: a trigger or a function may read them.
    pub every_column: bool,
    /// Update and delete rows after inserting them.
    pub edits: bool,
    /// Refresh the materialized views that both statements read.
    pub refresh: bool,
    /// Spend more of the time on databases large enough to pass a limit.
    pub many_rows: bool,
    /// Make no rows that lead in a circle.
    pub acyclic: bool,
    /// The engine takes a row only after the row that it points at, within one table too.
    pub parents_first: bool,
}

pub(super) struct Generator<'a> {
    schema: &'a Schema,
    reading: &'a Reading,
    values: &'a Values,
    contrast: &'a Contrast,
    freedoms: Freedoms,
    /// The numbers of rows to copy a row to.
    counts: Vec<u64>,
    /// See [`Contrast::rivals`].
    rivals: BTreeMap<usize, usize>,
    /// How often each field is changed. One with no weight keeps its plainest value.
    weights: Vec<u32>,
    /// For each field, the values on which the two statements' predicates disagree.
    suspects: Vec<Vec<Value>>,
    pub rng: ChaCha8Rng,
}

impl<'a> Generator<'a> {
    pub fn new(
        schema: &'a Schema,
        reading: &'a Reading,
        values: &'a Values,
        contrast: &'a Contrast,
        freedoms: Freedoms,
        seed: u64,
    ) -> Self {
        let weight = |field: usize| {
            let stored = &schema.tables[schema.fields[field].table];
            let points = stored.references.iter().any(|key| key.columns.contains(&schema.offset(field)));
            let hidden =
                freedoms.every_column || !stored.table.triggers.is_empty() || stored.table.row_security;
            match () {
                () if contrast.fields.contains(&field) => CONTRAST_WEIGHT,
                () if reading.used.contains(&field) => USED_WEIGHT,
                () => u32::from(hidden || points || stored.has_unknown_key()),
            }
        };
        let (fields, totals) = (0..schema.fields.len(), values.unmet_totals(reading));
        Self {
            schema,
            reading,
            values,
            contrast,
            freedoms,
            counts: Contrast::reachable_counts(reading)
                .into_iter()
                .chain(totals.filter(|it| *it <= MAX_COUNT))
                .collect(),
            rivals: contrast.rivals(reading),
            weights: fields.clone().map(weight).collect(),
            suspects: fields.map(|field| contrast.suspects(reading, values, field)).collect(),
            rng: ChaCha8Rng::seed_from_u64(seed),
        }
    }

    /// From now on, varies the columns that no statement names: the server turns their plain values down.
    pub fn vary_every_column(&mut self) {
        self.weights.iter_mut().for_each(|weight| *weight = (*weight).max(1));
    }

    /// From now on, keeps a recursion from going round for ever.
    pub fn avoid_cycles(&mut self) {
        self.freedoms.acyclic = true;
    }

    /// No rows, and the given or else the plainest parameters.
    pub fn empty(&self) -> Sample {
        let mut sample = Sample::new(self.schema.tables.len());
        let fields = self.schema.tables[self.schema.parameters()].fields.clone();
        let value = |field: usize| {
            self.values.domains[field].given.unwrap_or_else(|| self.values.domains[field].plainest())
        };
        sample.tables[self.schema.parameters()].push(fields.map(value).collect());
        sample
    }

    /// A database that owes nothing to earlier ones.
    pub fn fresh(&mut self) -> Sample {
        let mut sample = self.empty();
        if self.reading.goals.is_empty() || self.chance(0.1) {
            for table in 0..self.schema.parameters() {
                for _ in 0..self.rng.random_range(0..4) {
                    let row = self.row(&sample, table);
                    sample.tables[table].push(row);
                }
            }
        } else {
            let free_parameters = sample.parameters().is_empty() || self.chance(0.6);
            self.add_scenario(&mut sample, free_parameters);
            while self.chance(0.3) {
                self.add_scenario(&mut sample, false);
            }
            // A group may have to pass several thresholds before anything shows.
            while !self.reading.counting.is_empty() && self.chance(0.45) {
                self.grow(&mut sample);
            }
        }
        self.finish(sample)
    }

    fn finish(&mut self, mut sample: Sample) -> Sample {
        self.repair(&mut sample);
        sample.refreshed = self.freedoms.refresh && self.chance(0.7);
        sample.edit = if self.freedoms.edits && self.chance(0.5) { self.edit(&sample) } else { None };
        sample
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.rng.random_bool(probability.clamp(0.0, 1.0))
    }

    /// One of the values, more often an early one.
    fn skewed(&mut self, values: &[Value]) -> Option<Value> {
        let position: f64 = self.rng.random();
        let power = if self.chance(0.35) { 6 } else { 2 };
        values.get((position.powi(power) * values.len() as f64) as usize).copied()
    }

    fn row(&mut self, sample: &Sample, table: usize) -> Vec<Value> {
        self.schema.tables[table].fields.clone().map(|field| self.value(sample, field)).collect()
    }

    /// A value for a field: NULL, one that the database already has, or any other.
    fn value(&mut self, sample: &Sample, field: usize) -> Value {
        let domain = &self.values.domains[field];
        if self.weights[field] == 0 {
            return domain.idle();
        }
        if domain.allows(NULL) && self.chance(0.12) {
            return NULL;
        }
        if !self.suspects[field].is_empty() && self.chance(0.25) {
            return self.suspects[field].choose(&mut self.rng).copied().unwrap_or(NULL);
        }
        let present = if self.chance(0.35) { self.present(sample, field) } else { None };
        present.or_else(|| self.skewed(&domain.choices)).unwrap_or(NULL)
    }

    /// A value that the field's family has somewhere in the database.
    fn present(&mut self, sample: &Sample, field: usize) -> Option<Value> {
        let domain = &self.values.domains[field];
        let kin = (0..self.schema.fields.len()).filter(|&other| {
            self.values.domains[other].family == domain.family
                && !sample.tables[self.schema.fields[other].table].is_empty()
        });
        let other = *kin.collect::<Vec<_>>().choose(&mut self.rng)?;
        let value =
            sample.tables[self.schema.fields[other].table].choose(&mut self.rng)?[self.schema.offset(other)];
        (value != NULL && domain.allows(value)).then_some(value)
    }

    /// The satisfying combination that changes the fewest of `current` and that `usable` accepts.
    fn nearest(
        &mut self,
        condition: usize,
        current: &[Value],
        usable: impl Fn(&[Value]) -> bool,
    ) -> Option<&'a [Value]> {
        let distance = |values: &[Value]| values.iter().zip(current).filter(|(a, b)| a != b).count();
        let satisfying = self.values.truths[condition].satisfying.iter().map(Vec::as_slice);
        let mut usable: Vec<_> = satisfying.filter(|values| usable(values)).collect();
        let least = usable.iter().map(|values| distance(values)).min()?;
        usable.retain(|values| distance(values) == least);
        usable.choose(&mut self.rng).copied()
    }
}
