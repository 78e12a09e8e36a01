//! Databases of up to some hundreds of rows: enough to pass a count, or to try many values at once.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use rand::RngExt;
use rand::seq::{IndexedRandom, IteratorRandom};

use super::Generator;
use crate::search::sample::Sample;
use crate::search::values::{MAX_COUNT, NULL, Value};

/// The most rows that copying may bring a database to.
const MAX_ROWS: usize = 1000;
/// The most rows that a join of copies may come to, since no database should take long.
const MAX_JOINED: f64 = 30_000.0;
/// How many of a field's first values a sweep draws from. A few collide, and many reach far.
const POOLS: [usize; 6] = [5, 8, 16, 48, usize::MAX, usize::MAX];

impl Generator<'_> {
    /// Takes a group or a result to either side of a limit or a count.
    pub(super) fn grow(&mut self, sample: &mut Sample) -> Option<()> {
        let count = self.counts.iter().copied().chain([3]).choose(&mut self.rng)? as usize;
        if !self.chance(if self.freedoms.many_rows { 125.0 } else { 15.0 } / count as f64) {
            return None;
        }
        let copies = (count + [0, 1, 1, 2, 3].choose(&mut self.rng)?).saturating_sub(2).max(1);
        let mut grown = sample.clone();
        match !self.reading.gathered.is_empty() && self.chance(0.5) {
            true => self.fill_group(&mut grown, copies),
            false => self.multiply(&mut grown, copies),
        }?;
        self.is_quick(&grown).then(|| *sample = grown)
    }

    /// `parent` with many copies of its rows, which hold all sorts of values where the statements differ.
    pub fn sweep(&mut self, parent: &Sample) -> Option<Sample> {
        let (schema, contrast) = (self.schema, self.contrast);
        let mut fields = contrast.operations.iter().choose(&mut self.rng).cloned().unwrap_or_default();
        let share =
            if fields.is_empty() || self.chance(0.5) { 4.0 / contrast.fields.len() as f64 } else { 0.0 };
        fields.extend(contrast.fields.iter().filter(|_| self.chance(share)).copied().collect::<Vec<_>>());
        fields.retain(|&field| schema.fields[field].table != schema.parameters());
        let (size, left_out) = (*POOLS.choose(&mut self.rng)?, *[0.0, 0.0, 0.3].choose(&mut self.rng)?);
        // Where the original fails on one value, the whole database shows nothing.
        let has_zero = self.chance(0.3);
        let mut pools = BTreeMap::new();
        for &field in &fields {
            let domain = &self.values.domains[field];
            let first = domain.choices.iter().take(size).copied();
            let pool =
                first.filter(|&it| (has_zero || domain.number(it) != Some(0.0)) && !self.chance(left_out));
            pools.insert(field, pool.collect());
        }
        let table = schema.fields[*fields.choose(&mut self.rng)?].table;
        [MAX_COUNT as usize, 40, 10].into_iter().find_map(|copies| {
            let mut sample = parent.clone();
            self.copy(&mut sample, table, copies, &pools)?;
            Some(self.finish(sample)).filter(|sample| self.is_quick(sample))
        })
    }

    /// Gives a row twins. In each field that is gathered they keep its value, take the least, or all differ.
    fn fill_group(&mut self, sample: &mut Sample, copies: usize) -> Option<()> {
        let (schema, gathered) = (self.schema, &self.reading.gathered);
        let field = match self.chance(0.8) {
            true => *gathered.iter().choose(&mut self.rng)?,
            false => self.occupied_field(sample)?,
        };
        let table = Some(schema.fields[field].table).filter(|table| *table != schema.parameters())?;
        let mut twins = vec![sample.tables[table].choose(&mut self.rng)?.clone(); copies];
        let keys =
            Vec::from_iter(schema.tables[table].keys.iter().filter_map(|key| key.choose(&mut self.rng)));
        for (at, field) in schema.tables[table].fields.clone().enumerate() {
            let (domain, own) = (&self.values.domains[field], twins[0][at]);
            let size = |value: &&Value| domain.number(**value).map_or(u64::MAX, |it| (it.abs() * 1e3) as u64);
            let kind = match () {
                () if keys.contains(&&at) => 0,
                () if gathered.contains(&field) => self.rng.random_range(0..7),
                () => continue,
            };
            let mut values = match kind {
                0 | 1 => self.unused_values(sample, field, Some(own)),
                2 => self.unused_values(sample, field, None),
                3 => vec![*domain.choices.iter().min_by_key(size)?; copies],
                _ => continue,
            };
            twins.iter_mut().for_each(|twin| twin[at] = values.pop().unwrap_or(own));
        }
        sample.tables[table].extend(twins);
        Some(())
    }

    /// Copies one row, or all the rows that hang together, with new values in some families.
    pub(super) fn multiply(&mut self, sample: &mut Sample, copies: usize) -> Option<()> {
        let table = self.schema.fields[self.occupied_field(sample)?].table;
        self.copy(sample, table, copies, &BTreeMap::new())
    }

    /// The same for a row of one table. Fields that have a pool draw from it.
    fn copy(
        &mut self,
        sample: &mut Sample,
        table: usize,
        copies: usize,
        pools: &BTreeMap<usize, Vec<Value>>,
    ) -> Option<()> {
        let (schema, domains) = (self.schema, &self.values.domains);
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

        let noise = if copies > 1 && pools.is_empty() && self.chance(0.3) { 0.1 } else { 0.0 };
        let mut unused: HashMap<usize, Vec<Value>> = HashMap::new();
        for _ in 0..copies {
            let mut renamed: HashMap<(usize, Value), Value> = HashMap::new();
            for (table, original) in &originals {
                let mut row = original.clone();
                for (field, value) in schema.tables[*table].fields.clone().zip(&mut row) {
                    let family = domains[field].family;
                    if let Some(pool) = pools.get(&field) {
                        *value = pool.choose(&mut self.rng).copied().unwrap_or(*value);
                    } else if *value != NULL && renewed.contains(&family) {
                        let unused = unused
                            .entry(family)
                            .or_insert_with(|| self.unused_values(sample, field, Some(*value)));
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
    pub(super) fn families_to_renew(&mut self, table: usize) -> BTreeSet<usize> {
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

    /// Values that the field's family does not have yet, the first to use last. The first pass the tests that `like`
    /// passes.
    fn unused_values(&self, sample: &Sample, field: usize, like: Option<Value>) -> Vec<Value> {
        let (domain, domains) = (&self.values.domains[field], &self.values.domains);
        let kin = (0..self.schema.fields.len()).filter(|&other| domains[other].family == domain.family);
        let used: BTreeSet<_> = kin.flat_map(|other| sample.column(self.schema, other)).collect();
        let (plain, rest) = domain.choices.split_at(domain.choices.len().min(3));
        let all = plain.iter().chain(&domain.spares).chain(rest).rev().copied();
        let mut unused = Vec::from_iter(all.filter(|value| !used.contains(value)));
        let tests = self.reading.conditions.iter().zip(&self.values.truths);
        let own = tests
            .filter(|(test, _)| matches!(test.fields[..], [only] if domains[only].family == domain.family));
        let passed = Vec::from_iter(
            own.map(|(_, truth)| truth).filter(|it| like.is_some_and(|like| it.holds(&[like]) == Some(true))),
        );
        unused
            .sort_by_cached_key(|value| passed.iter().filter(|it| it.holds(&[*value]) == Some(true)).count());
        unused
    }

    /// Whether no `FROM` can multiply these rows into very many. The clock may not decide that.
    fn is_quick(&self, sample: &Sample) -> bool {
        sample.rows() <= 12
            || self
                .reading
                .blocks
                .iter()
                .all(|block| self.joined(sample, block.instances.clone()) <= MAX_JOINED)
    }

    fn joined(&self, sample: &Sample, instances: Range<usize>) -> f64 {
        let (reading, mut waiting) = (self.reading, Vec::from_iter(instances.clone()));
        let commonest = |field: usize| {
            let mut counts = HashMap::<Value, usize>::new();
            sample.column(self.schema, field).for_each(|value| *counts.entry(value).or_default() += 1);
            counts.into_values().max().unwrap_or(0)
        };
        let mut rows = 1.0;
        while !waiting.is_empty() {
            let is_joined = |instance: usize| instances.contains(&instance) && !waiting.contains(&instance);
            let pairs = reading
                .joins
                .iter()
                .flat_map(|&[a, b]| [[a, b], [b, a]])
                .map(|pair| pair.map(|it| reading.slots[it]));
            let next =
                pairs.filter(|[own, other]| waiting.contains(&own.instance) && is_joined(other.instance));
            let all = (sample.tables[reading.instances[waiting[0]].table].len(), waiting[0]);
            let (partners, instance) =
                next.map(|[own, _]| (commonest(own.field), own.instance)).min().unwrap_or(all);
            waiting.retain(|other| *other != instance);
            rows *= partners.max(1) as f64;
        }
        rows
    }
}
