//! The values that each field can take, and which of them satisfy each condition.
//!
//! Values are proposed here and judged by the server, so no type's or operator's rules are imitated.

mod candidates;
mod clues;
mod documents;
mod edges;
mod server;
mod text;
mod time;
mod truth;

use std::collections::{BTreeMap, BTreeSet, HashSet};

use afs_core::{Column, Result, TypeCategory};

use super::contrast::Contrast;
use super::reading::{Hint, Reading};
use super::schema::{Classes, Schema};
use crate::judge::Judge;
pub(super) use candidates::decimals;
use candidates::{Candidates, List};
pub(super) use clues::cast_bound;
use server::Server;
use truth::Truth;

/// A position in a family's list of values. Fields that are compared with each other share a list, so equal
/// positions are equal values.
pub(super) type Value = u16;
pub(super) const NULL: Value = 0;

/// Stands for the one value of a database that is on no list.
pub(super) const FREE: Value = Value::MAX;

/// The most copies of a row that are written out one by one. More come from a series.
pub(super) const MAX_COUNT: u64 = 130;
/// The spares of a family that matters, where no count calls for more.
const SPARES: usize = 40;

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
    /// Values so great or so long that they are tried one at a time.
    pub extremes: Vec<Value>,
    /// Whether every constant that it meets was tried, with its neighbours.
    is_whole: bool,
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

    pub fn number(&self, value: Value) -> Option<f64> {
        self.text(value)?.parse().ok()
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
        self.extremes.retain(|&value| !forbidden(value));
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
    pub async fn find(
        judge: &Judge<'_>,
        schema: &Schema,
        reading: &Reading,
        contrast: &Contrast,
    ) -> Result<Self> {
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
        for fields in &contrast.operations {
            for &field in fields {
                let candidates = families.entry(classes.root(field)).or_default();
                candidates.add_edges(&schema.fields[field].column, contrast.strained.contains(fields));
            }
        }
        for (fields, clues) in clues::gather(&mut server, schema, reading, given).await? {
            for field in fields {
                families.entry(classes.root(field)).or_default().add(&schema.fields[field].column, &clues);
            }
        }
        let largest = Contrast::reachable_counts(reading).last().map_or(0, |&count| count as usize);
        let sweeps = if contrast.fields.is_empty() { 0 } else { MAX_COUNT as usize };
        let used = BTreeSet::from_iter(reading.used.iter().map(|&field| classes.root(field)));
        let keys = (0..schema.fields.len()).filter(|&field| schema.is_in_key(field));
        let (keys, mut lists) = (BTreeSet::from_iter(keys.map(|field| classes.root(field))), BTreeMap::new());
        for (family, candidates) in families {
            let is_used = used.contains(&family);
            let spares = match keys.contains(&family) {
                true => SPARES + (4 * largest).max(sweeps),
                false => (SPARES + 4 * largest) * usize::from(is_used),
            };
            let run = (largest + 8) * usize::from(is_used);
            lists.insert(family, candidates.into_list(schema.fields[family].column.category, spares, run));
        }

        let mut values = Self { domains: Vec::new(), truths: Vec::new(), used: reading.used.clone() };
        for (field, at) in schema.fields.iter().zip(0..) {
            let List { texts, first_spare, first_extreme, is_whole } = &lists[&classes.root(at)];
            let mut domain = Domain { family: classes.root(at), is_whole: *is_whole, ..Domain::default() };
            domain.texts.push(None);
            domain.allowed.push(!field.column.not_null && server.takes_null(&field.column).await?);
            domain.extend(server.cast(&field.column, texts).await?, *first_spare, *first_extreme);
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
                domain.extend(server.cast(&member.column, &texts).await?, texts.len(), texts.len());
                domain.borrowed.extend(first..domain.texts.len() as Value);
            }
        }
        Ok(borrowed)
    }
}

impl Domain {
    /// Takes more values, the choices first.
    fn extend(&mut self, texts: Vec<Option<String>>, first_spare: usize, first_extreme: usize) {
        let mut seen: HashSet<_> = self.texts.iter().flatten().cloned().collect();
        for (at, text) in texts.into_iter().enumerate() {
            // A short type can turn two values into one.
            if text.as_ref().is_some_and(|text| seen.insert(text.clone())) {
                let list = match at {
                    _ if at < first_spare => &mut self.choices,
                    _ if at < first_extreme => &mut self.spares,
                    _ => &mut self.extremes,
                };
                list.push(self.texts.len() as Value);
            }
            self.allowed.push(text.is_some());
            self.texts.push(text);
        }
    }
}
