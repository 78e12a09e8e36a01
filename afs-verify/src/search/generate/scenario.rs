//! Rows that a statement should find.

use std::collections::BTreeMap;

use rand::seq::{IndexedRandom, SliceRandom};

use super::Generator;
use crate::search::reading::{Goal, Test};
use crate::search::sample::Sample;
use crate::search::schema::Classes;
use crate::search::values::{NULL, Value, Values};

/// How often conditions over several fields are gone through, since mending one can break another.
const ROUNDS: usize = 4;

/// One way of meeting a goal.
#[derive(Default)]
struct Wishes<'a> {
    instances: Vec<usize>,
    tests: Vec<&'a Test>,
}

/// Slots that must hold the same value.
#[derive(Default)]
struct Class {
    fields: Vec<usize>,
    /// The values that the conditions on it alone leave; `None` when there are no such conditions.
    options: Option<Vec<Value>>,
    value: Value,
}

impl<'a> Generator<'a> {
    /// Adds a row for each table that one of the statements reads, such that its predicates hold.
    pub(super) fn add_scenario(&mut self, sample: &mut Sample, free_parameters: bool) {
        let Some(goal) = self.reading.goals.choose(&mut self.rng) else { return };
        let mut wishes = Wishes { instances: vec![0], tests: Vec::new() };
        self.wish(goal, &mut wishes);
        let reading = self.reading;
        let present = |&slot: &usize| wishes.instances.contains(&reading.slots[slot].instance);
        let mut tests: Vec<_> =
            wishes.tests.iter().copied().filter(|test| test.slots.iter().all(present)).collect();
        tests.shuffle(&mut self.rng);
        if self.chance(0.15) {
            tests.pop();
        }
        let (equalities, tests): (Vec<_>, Vec<_>) =
            tests.into_iter().partition(|test| reading.conditions[test.condition].equality);

        let mut same = Classes::new(reading.slots.len());
        equalities.iter().for_each(|test| same.join(test.slots[0], test.slots[1]));
        let instances = self.distinct_rows(&wishes.instances, &mut same);
        let mut classes: BTreeMap<usize, Class> = BTreeMap::new();
        for slot in instances.iter().flat_map(|&instance| self.slots(instance)) {
            classes.entry(same.root(slot)).or_default().fields.push(reading.slots[slot].field);
        }
        if !free_parameters {
            for (slot, &value) in sample.parameters().iter().enumerate() {
                classes.entry(same.root(slot)).or_default().options = Some(vec![value]);
            }
        }
        for test in tests.iter().filter(|test| test.slots.len() == 1) {
            self.narrow(classes.entry(same.root(test.slots[0])).or_default(), test.condition);
        }
        let mut taken = Vec::new();
        for class in classes.values_mut() {
            class.value = self.class_value(sample, class, &taken);
            taken.extend(class.fields.first().map(|&field| (self.values.domains[field].family, class.value)));
        }
        let parts_ways = self.chance(0.5);
        for test in tests.iter().filter(|test| test.slots.len() > 1).cycle().take(ROUNDS * tests.len()) {
            let roots: Vec<_> = test.slots.iter().map(|&slot| same.root(slot)).collect();
            let rival = self.rivals.get(&test.condition).copied().filter(|_| parts_ways);
            if rival.is_none() || !self.satisfy(test.condition, rival, &roots, &mut classes) {
                self.satisfy(test.condition, None, &roots, &mut classes);
            }
        }

        sample.tables[self.schema.parameters()].clear();
        for instance in instances {
            let row = self.slots(instance).map(|slot| classes[&same.root(slot)].value).collect();
            sample.tables[reading.instances[instance].table].push(row);
        }
    }

    fn wish(&mut self, goal: &'a Goal, wishes: &mut Wishes<'a>) {
        match goal {
            Goal::All(goals) => goals.iter().for_each(|goal| self.wish(goal, wishes)),
            Goal::Any(goals) => {
                // Two branches at once is where a rewritten OR counts a row twice.
                let count = if self.chance(0.25) { 2 } else { 1 };
                for goal in goals.sample(&mut self.rng, count).collect::<Vec<_>>() {
                    self.wish(goal, wishes);
                }
            }
            Goal::Maybe(probability, goal) if self.chance(*probability) => self.wish(goal, wishes),
            Goal::Row(instance) if !wishes.instances.contains(instance) => wishes.instances.push(*instance),
            Goal::Holds(test) => wishes.tests.push(test),
            _ => {}
        }
    }

    fn slots(&self, instance: usize) -> std::ops::Range<usize> {
        let instance = &self.reading.instances[instance];
        instance.first_slot..instance.first_slot + self.schema.tables[instance.table].fields.len()
    }

    /// Makes one row of two uses of a table that agree on a key, and sometimes of two that need not.
    fn distinct_rows(&mut self, instances: &[usize], same: &mut Classes) -> Vec<usize> {
        let sharing = if self.chance(0.3) { 0.7 } else { 0.0 };
        let mut distinct: Vec<usize> = Vec::new();
        for &instance in instances {
            let own = &self.reading.instances[instance];
            let shares = self.chance(sharing);
            let twin = distinct.iter().copied().find(|&other| {
                let other = &self.reading.instances[other];
                let agree = |&at: &usize| same.root(own.first_slot + at) == same.root(other.first_slot + at);
                other.table == own.table
                    && (shares || self.schema.tables[own.table].keys.iter().any(|key| key.iter().all(agree)))
            });
            match twin {
                Some(twin) => self.slots(twin).zip(self.slots(instance)).for_each(|(a, b)| same.join(a, b)),
                None => distinct.push(instance),
            }
        }
        distinct
    }

    fn fits(&self, class: &Class, value: Value) -> bool {
        class.fields.iter().all(|&field| self.values.domains[field].allows(value))
            && class
                .options
                .as_ref()
                .map_or(value != NULL || class.fields.len() == 1, |options| options.contains(&value))
    }

    /// Leaves a class the values that satisfy a condition, unless there would be none.
    fn narrow(&self, class: &mut Class, condition: usize) {
        let satisfying = self.values.truths[condition].satisfying.iter().map(|values| values[0]);
        let mut options: Vec<_> = satisfying.filter(|&value| self.fits(class, value)).collect();
        let is_ordinary = |value: &Value| {
            let domain = class.fields.first().map(|&field| &self.values.domains[field]);
            domain.is_none_or(|it| {
                [&it.spares, &it.extremes].iter().all(|rare| rare.binary_search(value).is_err())
            })
        };
        if options.iter().any(is_ordinary) {
            options.retain(is_ordinary);
        }
        if !options.is_empty() {
            class.options = Some(options);
        }
    }

    fn class_value(&mut self, sample: &Sample, class: &Class, taken: &[(usize, Value)]) -> Value {
        let Some(&field) = class.fields.iter().max_by_key(|&&field| self.weights[field]) else { return NULL };
        if let Some(options) = &class.options {
            let suspects: Vec<_> =
                options.iter().copied().filter(|value| self.suspects[field].contains(value)).collect();
            let from = if !suspects.is_empty() && self.chance(0.4) { &suspects } else { options };
            return from.choose(&mut self.rng).copied().unwrap_or(NULL);
        }
        // A key that is already there would cost the new row its place.
        let domain = &self.values.domains[field];
        let keys: Vec<_> =
            class.fields.iter().copied().filter(|&field| self.schema.is_in_key(field)).collect();
        if !keys.is_empty() && self.chance(0.75) {
            let is_new = |&value: &Value| {
                let holds = |&key: &usize| sample.column(self.schema, key).any(|other| other == value);
                self.fits(class, value) && !taken.contains(&(domain.family, value)) && !keys.iter().any(holds)
            };
            let new: Vec<_> =
                domain.choices.iter().chain(&domain.spares).copied().filter(is_new).take(4).collect();
            if let Some(&value) = new.choose(&mut self.rng) {
                return value;
            }
        }
        let tries: Vec<_> =
            (0..if class.fields.len() == 1 { 1 } else { 4 }).map(|_| self.value(sample, field)).collect();
        tries
            .into_iter()
            .chain(domain.choices.iter().copied())
            .find(|&value| self.fits(class, value))
            .unwrap_or(NULL)
    }

    /// Makes a condition hold, and its rival fail. Returns whether it could.
    fn satisfy(
        &mut self,
        condition: usize,
        rival: Option<usize>,
        roots: &[usize],
        classes: &mut BTreeMap<usize, Class>,
    ) -> bool {
        let (conditions, Values { domains, truths, .. }) = (&self.reading.conditions, self.values);
        let fails = |rival: usize, values: &[Value]| {
            let (own, theirs) = (&conditions[condition].fields, &conditions[rival].fields);
            let of = |field| own.iter().position(|it| it == field).map_or(NULL, |at| values[at]);
            let values = if own == theirs { values.to_vec() } else { theirs.iter().map(of).collect() };
            if conditions[rival].equality {
                values[0] != values[1]
            } else {
                truths[rival].holds(&values) == Some(false)
            }
        };
        let current: Vec<_> = roots.iter().map(|root| classes[root].value).collect();
        if truths[condition].holds(&current) == Some(true) && rival.is_none_or(|rival| fails(rival, &current))
        {
            return true;
        }
        let fits = |(root, value): (&usize, &Value)| {
            let class = &classes[root];
            class.fields.iter().all(|&field| domains[field].allows(*value))
                && class.options.as_ref().is_none_or(|options| options.binary_search(value).is_ok())
        };
        let usable = |values: &[Value]| {
            roots.iter().zip(values).all(fits) && rival.is_none_or(|rival| fails(rival, values))
        };
        let found = self.nearest(condition, &current, usable);
        for (root, &value) in roots.iter().zip(found.unwrap_or_default()) {
            classes.entry(*root).or_default().value = value;
        }
        found.is_some()
    }
}
