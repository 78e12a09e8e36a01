//! The values that each field can take, and which of them satisfy each condition.
//!
//! Values are proposed here and judged by the server, so no type's or operator's rules are imitated.

mod candidates;
mod clues;
mod documents;
mod server;
mod text;
mod time;

use std::collections::{BTreeMap, BTreeSet, HashSet};

use afs_core::{Column, Result, TypeCategory};

use super::reading::{Hint, Origin, Reading};
use super::schema::{Classes, Schema};
use crate::judge::Judge;
use candidates::Candidates;
use server::Server;

/// A position in a family's list of values. Fields that are compared with each other share a list, so equal
/// positions are equal values.
pub(super) type Value = u16;
pub(super) const NULL: Value = 0;

/// The most rows that are made to get past a limit or a count.
pub(super) const MAX_COUNT: u64 = 1100;
/// The most combinations of values that a condition over several fields is tried on.
const MAX_COMBINATIONS: usize = 2500;

/// What one field can hold.
#[derive(Clone, Default)]
pub(super) struct Domain {
    pub family: usize,
    /// Each value as the server prints it, where it is of the field's type.
    texts: Vec<Option<String>>,
    /// Whether the type and the constraints on this field alone allow each value.
    allowed: Vec<bool>,
    /// The allowed values that are worth trying, the simplest first. NULL is not among them.
    pub choices: Vec<Value>,
    /// Plain values for when many different ones are needed.
    pub spares: Vec<Value>,
    /// Values that were read from the fork's rows.
    pub borrowed: Vec<Value>,
    /// A parameter's given value.
    pub given: Option<Value>,
}

impl Domain {
    pub fn allows(&self, value: Value) -> bool {
        self.allowed.get(usize::from(value)).is_some_and(|allowed| *allowed)
    }

    pub fn text(&self, value: Value) -> Option<&str> {
        self.texts.get(usize::from(value))?.as_deref()
    }

    pub fn plainest(&self) -> Value {
        self.choices.first().copied().unwrap_or(NULL)
    }

    /// The value for a column that nothing reads.
    pub fn idle(&self) -> Value {
        if self.allows(NULL) { NULL } else { self.plainest() }
    }

    /// NULL, and every value of the field's type.
    fn typed(&self) -> Vec<Value> {
        (0..self.texts.len() as Value).filter(|&value| value == NULL || self.text(value).is_some()).collect()
    }

    fn forbid(&mut self, forbidden: impl Fn(Value) -> bool) {
        self.allowed.iter_mut().zip(0..).for_each(|(allowed, value)| *allowed &= !forbidden(value));
        self.choices.retain(|&value| !forbidden(value));
        self.spares.retain(|&value| !forbidden(value));
    }
}

/// Where a condition holds.
#[derive(Default)]
pub(super) struct Truth {
    /// For each of its fields, the values that were tried.
    tried: Vec<Vec<Value>>,
    /// The allowed combinations that make it true, in order.
    pub satisfying: Vec<Vec<Value>>,
    /// Whether only values that the constraints rule out make it true.
    pub forbidden: bool,
}

impl Truth {
    /// Whether it was tried, and nothing satisfied it.
    pub fn is_unsatisfied(&self) -> bool {
        !self.tried.is_empty() && self.satisfying.is_empty()
    }

    /// `None` for a combination that was not tried.
    pub fn holds(&self, values: &[Value]) -> Option<bool> {
        let tried = self.tried.len() == values.len()
            && self.tried.iter().zip(values).all(|(tried, value)| tried.binary_search(value).is_ok());
        tried.then(|| self.satisfying.binary_search_by(|other| other.as_slice().cmp(values)).is_ok())
    }
}

pub(super) struct Values {
    pub domains: Vec<Domain>,
    pub truths: Vec<Truth>,
    /// The fields that a statement mentions.
    pub used: BTreeSet<usize>,
}

/// Whether values of the two columns can be compared as they are.
pub(super) fn alike(a: &Column, b: &Column) -> bool {
    use TypeCategory::{Date, Decimal, Float, Integer, Text, Timestamp, TimestampTz};
    matches!(
        (a.category, b.category),
        (Integer | Decimal | Float, Integer | Decimal | Float)
            | (Date | Timestamp | TimestampTz, Date | Timestamp | TimestampTz)
            | (Text, Text)
    ) || a.base_type == b.base_type
}

impl Values {
    /// Call this while the tables still hold their rows: it borrows values that it cannot make up.
    pub async fn find(judge: &Judge<'_>, schema: &Schema, reading: &Reading) -> Result<Self> {
        let mut server = Server::new(judge);
        let mut classes = Classes::new(schema.fields.len());
        let compared =
            reading.links.iter().filter(|(a, b)| alike(&schema.fields[*a].column, &schema.fields[*b].column));
        compared.copied().chain(schema.references()).for_each(|(a, b)| classes.join(a, b));

        let given = &judge.original.call.statement.params;
        let mut families: BTreeMap<usize, Candidates> = BTreeMap::new();
        for (field, at) in schema.fields.iter().zip(0..) {
            families.entry(classes.root(at)).or_default().add_ordinary(&field.column);
        }
        let parameters = schema.tables[schema.parameters()].fields.clone();
        for (field, value) in parameters.clone().zip(given) {
            families.entry(classes.root(field)).or_default().exact.extend(value.clone());
        }
        for (fields, clues) in clues::gather(&mut server, schema, reading, given).await? {
            for field in fields {
                families.entry(classes.root(field)).or_default().add(&schema.fields[field].column, &clues);
            }
        }
        let largest = reading.counts.range(..=MAX_COUNT).next_back().map_or(0, |&count| count as usize);
        let lists: BTreeMap<_, _> = families
            .into_iter()
            .map(|(family, candidates)| {
                let mut members = (0..schema.fields.len()).filter(|&field| classes.root(field) == family);
                let matters = members.any(|field| reading.used.contains(&field) || schema.is_in_key(field));
                let spares = if matters { 40 + (4 * largest).min(2 * MAX_COUNT as usize) } else { 0 };
                (family, candidates.into_list(&schema.fields[family].column, spares))
            })
            .collect();

        let mut values = Self { domains: Vec::new(), truths: Vec::new(), used: reading.used.clone() };
        for (field, at) in schema.fields.iter().zip(0..) {
            let (texts, first_spare) = &lists[&classes.root(at)];
            let mut domain = Domain { family: classes.root(at), ..Domain::default() };
            domain.texts.push(None);
            domain.allowed.push(!field.column.not_null && server.takes_null(&field.column).await?);
            domain.extend(server.cast(&field.column, texts).await?, *first_spare);
            if let Some(given) = parameters.contains(&at).then(|| given.get(at - parameters.start)).flatten()
            {
                let position = |given| texts.iter().position(|text| text == given).map(|at| at as Value + 1);
                domain.given = given.as_ref().map_or(Some(NULL), position);
            }
            // A NULL parameter is nearly always a caller's mistake, unless a statement provides for it.
            let provided_for = |hint: &Hint| hint.fields.contains(&at) && clues::handles_null(&hint.expr);
            if parameters.contains(&at)
                && domain.given != Some(NULL)
                && !reading.hints.iter().any(provided_for)
            {
                domain.forbid(|value| value == NULL);
            }
            values.domains.push(domain);
        }

        values.apply_constraints(&mut server, schema, reading).await?;
        if values.borrow(&mut server, schema, reading).await? {
            values.apply_constraints(&mut server, schema, reading).await?;
        }
        for at in 0..reading.conditions.len() {
            if !reading.conditions[at].equality && !reading.constraints.iter().any(|own| own.condition == at)
            {
                values.truths[at] = values.truth(&mut server, schema, reading, at).await?;
            }
        }
        Ok(values)
    }

    /// Strikes out the values that a constraint on one field refuses, then tries the others' combinations.
    async fn apply_constraints(
        &mut self,
        server: &mut Server<'_>,
        schema: &Schema,
        reading: &Reading,
    ) -> Result<()> {
        self.truths = reading.conditions.iter().map(|_| Truth::default()).collect();
        let mut conditions: Vec<_> =
            reading.constraints.iter().map(|constraint| constraint.condition).collect();
        conditions.sort_by_key(|&at| reading.conditions[at].fields.len());
        for at in conditions {
            let truth = self.truth(server, schema, reading, at).await?;
            if let [field] = reading.conditions[at].fields[..] {
                self.domains[field].forbid(|value| truth.holds(&[value]) == Some(false));
            }
            self.truths[at] = truth;
        }
        // A key can take only what its parent can.
        for (own, parent) in schema.references() {
            let parent = self.domains[parent].clone();
            self.domains[own].forbid(|value| value != NULL && !parent.allows(value));
        }
        Ok(())
    }

    /// Adds real values to the fields that have too few, and to those of a constraint that nothing satisfies.
    async fn borrow(&mut self, server: &mut Server<'_>, schema: &Schema, reading: &Reading) -> Result<bool> {
        let few = |&field: &usize| {
            let category = schema.fields[field].column.category;
            self.domains[field].choices.len() < 2
                && !matches!(category, TypeCategory::Boolean | TypeCategory::Enum)
        };
        let mut wanted: BTreeSet<_> =
            (0..schema.tables[schema.parameters()].fields.start).filter(few).collect();
        for constraint in &reading.constraints {
            if self.truths[constraint.condition].satisfying.is_empty() {
                wanted.extend(&reading.conditions[constraint.condition].fields);
            }
        }
        let mut borrowed = false;
        for field in wanted {
            let own = &schema.fields[field];
            let texts = server.real_values(&schema.tables[own.table].table.name, &own.column).await?;
            borrowed |= !texts.is_empty();
            let family = self.domains[field].family;
            for (domain, member) in
                self.domains.iter_mut().zip(&schema.fields).filter(|(domain, _)| domain.family == family)
            {
                let first = domain.texts.len() as Value;
                domain.extend(server.cast(&member.column, &texts).await?, texts.len());
                domain.borrowed.extend(first..domain.texts.len() as Value);
            }
        }
        Ok(borrowed)
    }

    async fn truth(
        &self,
        server: &mut Server<'_>,
        schema: &Schema,
        reading: &Reading,
        at: usize,
    ) -> Result<Truth> {
        let condition = &reading.conditions[at];
        let domains: Vec<_> = condition.fields.iter().map(|&field| &self.domains[field]).collect();
        let tried = match domains[..] {
            [only] => vec![only.typed()],
            _ => combinable(&domains),
        };
        let columns: Vec<_> = condition.fields.iter().map(|&field| &schema.fields[field].column).collect();
        let Some(mut satisfying) = server.satisfying(&condition.sql, &columns, &domains, &tried).await?
        else {
            return Ok(Truth::default());
        };
        let possible = !satisfying.is_empty();
        let only_null = satisfying.iter().all(|values| values.contains(&NULL));
        satisfying.retain(|values| {
            values.iter().zip(&domains).all(|(&value, domain)| domain.allows(value))
                && !self.breaks_constraint(reading, &condition.fields, values)
        });
        satisfying.sort();
        // Text has too many shapes for a few refused values to show that a pattern allows none.
        let patterned = |hint: &&Hint| hint.origin == Origin::Schema && clues::has_pattern(&hint.expr);
        let unsure = reading
            .hints
            .iter()
            .filter(patterned)
            .any(|hint| hint.fields.iter().any(|field| condition.fields.contains(field)));
        let forbidden = possible && satisfying.is_empty() && (only_null || !unsure);
        Ok(Truth { tried, satisfying, forbidden })
    }

    fn breaks_constraint(&self, reading: &Reading, fields: &[usize], values: &[Value]) -> bool {
        reading.constraints.iter().any(|constraint| {
            let own = &reading.conditions[constraint.condition].fields;
            let value = |field| fields.iter().position(|other| other == field).map(|at| values[at]);
            own.len() > 1
                && own
                    .iter()
                    .map(value)
                    .collect::<Option<Vec<_>>>()
                    .is_some_and(|values| self.truths[constraint.condition].holds(&values) == Some(false))
        })
    }
}

impl Domain {
    /// Takes more values, of which those from `first_spare` on are spares.
    fn extend(&mut self, texts: Vec<Option<String>>, first_spare: usize) {
        let mut seen: HashSet<_> = self.texts.iter().flatten().cloned().collect();
        for (at, text) in texts.into_iter().enumerate() {
            // A short type can turn two values into one.
            if text.as_ref().is_some_and(|text| seen.insert(text.clone())) {
                let list = if at < first_spare { &mut self.choices } else { &mut self.spares };
                list.push(self.texts.len() as Value);
            }
            self.allowed.push(text.is_some());
            self.texts.push(text);
        }
    }
}

/// As many of each field's first values as can be tried in every combination.
fn combinable(domains: &[&Domain]) -> Vec<Vec<Value>> {
    let lists: Vec<Vec<Value>> = domains
        .iter()
        .map(|domain| {
            let preferred = domain.given.iter().chain(&domain.borrowed).chain(domain.choices.first());
            let mut seen = HashSet::new();
            let all = preferred.chain(&[NULL]).chain(&domain.choices).copied();
            all.filter(|&value| (value == NULL || domain.allows(value)) && seen.insert(value)).collect()
        })
        .collect();
    let combinations =
        |cap: usize| lists.iter().fold(1usize, |product, list| product.saturating_mul(list.len().min(cap)));
    let cap = (1..=MAX_COMBINATIONS / 8)
        .take_while(|&cap| combinations(cap) <= MAX_COMBINATIONS)
        .last()
        .unwrap_or(1);
    let first = |mut list: Vec<Value>| {
        list.truncate(cap);
        list.sort_unstable();
        list
    };
    lists.iter().cloned().map(first).collect()
}
