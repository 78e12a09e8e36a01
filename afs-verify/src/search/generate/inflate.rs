//! A small database with a series added, so that a result or a group passes a large count.

use std::collections::BTreeSet;

use afs_core::TypeCategory;
use rand::seq::{IndexedRandom, IteratorRandom};

use super::Generator;
use crate::search::sample::Sample;
use crate::search::series::{Cell, Series};
use crate::search::values::{NULL, Value};

impl Generator<'_> {
    /// A new database whose sums are their counts, since all that is gathered is one.
    pub fn units(&mut self) -> Sample {
        let (schema, mut sample) = (self.schema, self.empty());
        self.add_scenario(&mut sample, true);
        for &field in self.reading.gathered.iter().filter(|field| !schema.is_in_key(**field)) {
            let rows = sample.tables[schema.fields[field].table].iter_mut();
            rows.for_each(|row| row[schema.offset(field)] = self.values.domains[field].plainest());
        }
        self.finish(sample)
    }

    /// `parent` with copies of one row, and of the rows that hang on it.
    pub fn inflated(&mut self, parent: &Sample, copies: u64) -> Option<Sample> {
        let (schema, domains) = (self.schema, &self.values.domains);
        let gathered =
            self.reading.gathered.iter().copied().choose(&mut self.rng).filter(|_| self.chance(0.5));
        let table = schema.fields[gathered.or_else(|| self.occupied_field(parent))?].table;
        let row = parent.tables[table].choose(&mut self.rng).filter(|_| table != schema.parameters())?;
        let descends = self.chance(0.3);
        let templates = match self.reading.recurses && self.chance(0.7) {
            true => vec![(table, self.link(parent, table, row)?)],
            false => {
                let (rows, renewed) = self.dependants(parent, table, row);
                let cell = |(field, &value): (usize, &Value)| {
                    let family = domains[field].family;
                    let kin = Vec::from_iter(renewed.iter().filter(|(own, _)| *own == family));
                    let Some(rank) = kin.iter().position(|(_, own)| *own == value) else {
                        return Cell::Same(value);
                    };
                    let sign = if descends { -1 } else { 1 };
                    let start = self.outermost(parent, family, sign) - sign * (kin.len() - 1 - rank) as i64;
                    Cell::Renewed { value, start, step: sign * kin.len() as i64 }
                };
                let cells = |(table, row): (usize, &Vec<Value>)| {
                    (table, schema.tables[table].fields.clone().zip(row).map(cell).collect())
                };
                rows.into_iter().map(cells).collect()
            }
        };
        let series = Series { copies, templates, descends, goes_first: self.chance(0.3) };
        Some(Sample { series: Some(series), ..parent.clone() })
    }

    /// The rows that have to be copied with one, and the values that each copy renews, by family.
    #[allow(clippy::type_complexity)]
    fn dependants<'s>(
        &mut self,
        sample: &'s Sample,
        table: usize,
        row: &'s Vec<Value>,
    ) -> (Vec<(usize, &'s Vec<Value>)>, BTreeSet<(usize, Value)>) {
        let (schema, domains, families) = (self.schema, &self.values.domains, self.families_to_renew(table));
        let (mut rows, mut renewed, mut done) = (vec![(table, row)], BTreeSet::new(), 0);
        while let Some(&(own, row)) = rows.get(done) {
            let (stored, start) = (&schema.tables[own], schema.tables[own].fields.start);
            let pair = |at: usize| (domains[start + at].family, row[at]);
            let can_renew = |at: &usize| {
                let points_home =
                    stored.references.iter().any(|key| key.parent == own && key.columns.contains(at));
                row[*at] != NULL
                    && !points_home
                    && Series::can_renew(schema.fields[start + at].column.category)
            };
            renewed.extend(
                (0..row.len()).filter(can_renew).map(pair).filter(|it| done == 0 && families.contains(&it.0)),
            );
            for key in &stored.keys {
                if !key.iter().any(|at| renewed.contains(&pair(*at))) {
                    renewed.extend(key.iter().copied().filter(can_renew).choose(&mut self.rng).map(pair));
                }
            }
            for other in (0..schema.parameters()).filter(|other| *other != table) {
                let holds = |row: &&Vec<Value>| {
                    let mut cells = schema.tables[other].fields.clone().zip(*row);
                    cells.any(|(field, value)| renewed.contains(&(domains[field].family, *value)))
                };
                let new = sample.tables[other].iter().filter(holds).map(|row| (other, row));
                rows.extend(Vec::from_iter(new.filter(|it| !rows.contains(it))));
            }
            done += 1;
        }
        (rows, renewed)
    }

    /// A row whose copies form a chain, each pointing at the one before.
    fn link(&mut self, sample: &Sample, table: usize, row: &[Value]) -> Option<Vec<Cell>> {
        let (fields, domains) = (self.schema.tables[table].fields.clone(), &self.values.domains);
        let is_pair = |&(a, b): &(usize, usize)| {
            a != b
                && domains[a].family == domains[b].family
                && self.schema.fields[a].column.category == TypeCategory::Integer
        };
        let pairs =
            Vec::from_iter(fields.clone().flat_map(|a| fields.clone().map(move |b| (a, b))).filter(is_pair));
        let (head, tail) = *pairs.choose(&mut self.rng)?;
        let (value, start) = (row[head - fields.start], self.outermost(sample, domains[head].family, 1));
        let mut cells = Vec::from_iter(row.iter().copied().map(Cell::Same));
        cells[head - fields.start] = Cell::Renewed { value, start, step: 1 };
        cells[tail - fields.start] = Cell::Renewed { value, start: start - 1, step: 1 };
        Some(cells)
    }

    /// The greatest whole number that a family has in a database, or with a `sign` of -1 the least.
    fn outermost(&self, sample: &Sample, family: usize, sign: i64) -> i64 {
        let kin = (0..self.schema.fields.len()).filter(|&field| self.values.domains[field].family == family);
        let texts = kin.flat_map(|field| {
            sample.column(self.schema, field).filter_map(move |it| sample.text(self.values, field, it))
        });
        let numbers = texts.filter_map(|text| text.parse::<f64>().ok());
        numbers.map(|number| (number * sign as f64).clamp(-1e15, 1e15).ceil() as i64).max().unwrap_or(0)
            * sign
    }
}
