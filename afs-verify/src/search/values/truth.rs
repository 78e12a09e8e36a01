//! Which values satisfy a condition, and whether any can.

use std::collections::HashSet;

use afs_core::{Result, TypeCategory};

use super::server::Server;
use super::{Domain, NULL, Value, Values, clues, text};
use crate::search::reading::{Condition, Form, Hint, Origin, Reading};
use crate::search::schema::Schema;

/// The most combinations of values that a condition over several fields is tried on.
const MAX_COMBINATIONS: usize = 2500;

/// Where a condition holds.
#[derive(Default)]
pub(in crate::search) struct Truth {
    /// For each of its fields, the values that were tried.
    tried: Vec<Vec<Value>>,
    /// The allowed combinations that make it true, in order.
    pub satisfying: Vec<Vec<Value>>,
    /// Whether only values that the types or the constraints rule out make it true.
    pub forbidden: bool,
    /// Whether a NULL makes it true.
    pub needs_null: bool,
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

impl Values {
    /// The thresholds of sums that no one row can pass. As many ones reach them.
    pub fn unmet_totals(&self, reading: &Reading) -> impl Iterator<Item = u64> {
        let is_unmet = |(_, at): &&(u64, usize)| {
            let (truth, fields) = (&self.truths[*at], &reading.conditions[*at].fields);
            let passes =
                truth.satisfying.iter().filter(|values| values.iter().all(|value| *value != NULL)).count();
            let domain = &self.domains[fields[0]];
            passes == 0 || fields.len() == 1 && passes >= domain.choices.len() + domain.spares.len()
        };
        reading.totals.iter().filter(is_unmet).map(|(total, _)| *total).filter(|total| *total > 1)
    }

    pub(super) async fn truth(
        &self,
        server: &mut Server<'_>,
        schema: &Schema,
        reading: &Reading,
        at: usize,
    ) -> Result<Truth> {
        let condition = &reading.conditions[at];
        let domains: Vec<_> = condition.fields.iter().map(|&field| &self.domains[field]).collect();
        let mut tried = match domains[..] {
            [only] => vec![only.typed()],
            _ => combinable(&domains),
        };
        let columns: Vec<_> = condition.fields.iter().map(|&field| &schema.fields[field].column).collect();
        // One zero divisor would fail every part of the query.
        if tried.len() > 1
            && condition.sql.contains(['/', '%'])
            && !condition.sql.to_lowercase().contains("nullif")
        {
            tried
                .iter_mut()
                .zip(&domains)
                .skip(1)
                .for_each(|(tried, domain)| tried.retain(|&it| domain.number(it) != Some(0.0)));
        }
        let Some(mut typed) = server.satisfying(&condition.sql, &columns, &domains, &tried).await? else {
            return Ok(Truth::default());
        };
        typed.sort();
        let is_allowed = |values: &&Vec<Value>| {
            values.iter().zip(&domains).all(|(&value, domain)| domain.allows(value))
                && !self.breaks_constraint(reading, &condition.fields, values)
        };
        let satisfying = Vec::from_iter(typed.iter().filter(is_allowed).cloned());
        let forbidden =
            satisfying.is_empty() && self.would_have_found_one(schema, reading, condition, &typed);
        Ok(Truth {
            tried,
            satisfying,
            forbidden,
            needs_null: typed.iter().any(|values| values.contains(&NULL)),
        })
    }

    /// Whether the values that were tried stand for all. Only those in `refused` satisfy the condition.
    fn would_have_found_one(
        &self,
        schema: &Schema,
        reading: &Reading,
        condition: &Condition,
        refused: &[Vec<Value>],
    ) -> bool {
        // Text has too many shapes for a few refused values to show that a pattern allows none.
        let has_pattern = |lengths_too| {
            let own = |hint: &&Hint| {
                hint.origin == Origin::Schema && hint.fields.iter().any(|it| condition.fields.contains(it))
            };
            reading.hints.iter().filter(own).any(|hint| clues::has_pattern(&hint.expr, lengths_too))
        };
        let (domain, category) =
            (&self.domains[condition.fields[0]], schema.fields[condition.fields[0]].column.category);
        let is_plain = match (condition.form, category) {
            (_, TypeCategory::Boolean | TypeCategory::Enum) => condition.fields.len() == 1,
            (Form::Listed, _) => true,
            (Form::Bounded, TypeCategory::Integer | TypeCategory::Decimal) => {
                refused.is_empty() || !has_pattern(true)
            }
            (Form::Length(length), TypeCategory::Text) => {
                length <= text::LONGEST && (refused.is_empty() || !has_pattern(false))
            }
            _ => false,
        };
        let is_negated_check = || {
            let broken = domain.typed().into_iter().filter(|&value| value != NULL && !domain.allows(value));
            broken.map(|value| vec![value]).eq(refused.iter().filter(|values| values[0] != NULL).cloned())
        };
        let needs_null = refused.iter().all(|values| values.contains(&NULL));
        // A remainder can pick values that lie between all those tried.
        let is_regular = !has_pattern(true) && !condition.sql.contains(" % ");
        is_plain && domain.is_whole || !refused.is_empty() && (needs_null || is_regular || is_negated_check())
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
