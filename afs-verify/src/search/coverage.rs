//! Where the two statements differ, and which of their predicates some rows have satisfied.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use afs_sql::walk;
use sqlparser::ast::{BinaryOperator, Expr, Statement, Value as Literal};

use super::reading::{Origin, Predicate, Reading, Test};
use super::sample::Sample;
use super::schema::Schema;
use super::values::{NULL, Value, Values};

/// The most pairs of rows that are tried against a join.
const MAX_PAIRS: usize = 400;

/// What only one of the two statements has. Spelling and aliases do not count.
pub(super) struct Contrast {
    pub fields: BTreeSet<usize>,
    hints: Vec<bool>,
    predicates: Vec<bool>,
}

/// For each item, whether the two statements have it a different number of times.
fn unmatched<'a>(items: impl Iterator<Item = (Origin, &'a [usize], &'a Expr)>) -> Vec<bool> {
    let mut balance: BTreeMap<_, i64> = BTreeMap::new();
    let mut keys = Vec::new();
    for (origin, fields, expr) in items {
        let mut shape = expr.clone();
        let _ = walk::edit_expressions(&mut shape, |expr| {
            match expr {
                Expr::Identifier(_) | Expr::CompoundIdentifier(_) => {
                    *expr = Expr::value(Literal::Placeholder("_".into()))
                }
                Expr::Nested(inner) if matches!(**inner, Expr::Value(_)) => *expr = (**inner).clone(),
                _ => {}
            }
            ControlFlow::<()>::Continue(())
        });
        let key = (fields, shape.to_string());
        *balance.entry(key.clone()).or_default() +=
            i64::from(origin == Origin::Original) - i64::from(origin == Origin::Rewrite);
        keys.push(key);
    }
    keys.iter().map(|key| balance[key] != 0).collect()
}

impl Contrast {
    pub fn of(reading: &Reading) -> Self {
        let hints =
            unmatched(reading.hints.iter().map(|hint| (hint.origin, hint.fields.as_slice(), &hint.expr)));
        let predicates =
            unmatched(reading.predicates.iter().map(|own| (own.origin, own.fields.as_slice(), &own.written)));
        let differing = reading.hints.iter().zip(&hints).filter(|(_, differs)| **differs);
        Self { fields: differing.flat_map(|(hint, _)| hint.fields.clone()).collect(), hints, predicates }
    }

    /// The values of a field that one statement's predicates let through and the other's do not.
    pub fn suspects(&self, reading: &Reading, values: &Values, field: usize) -> Vec<Value> {
        let differing = reading.predicates.iter().zip(&self.predicates).filter(|(_, differs)| **differs);
        let tests: Vec<_> = differing
            .filter_map(|(predicate, _)| Some((predicate.origin, predicate.test.as_ref()?.condition)))
            .filter(|(_, condition)| reading.conditions[*condition].fields == [field])
            .collect();
        let passes = |origin: Origin, value: Value| {
            let own = tests.iter().filter(move |(own, _)| *own == origin);
            own.map(move |(_, condition)| values.truths[*condition].holds(&[value]) == Some(true))
        };
        let domain = &values.domains[field];
        let all = || domain.choices.iter().copied().chain(Some(NULL).filter(|&null| domain.allows(null)));
        // The predicates may be joined by AND or by OR. The reading that nearly agrees is the likelier one.
        let by_and = |&value: &Value| {
            passes(Origin::Original, value).all(|is| is) != passes(Origin::Rewrite, value).all(|is| is)
        };
        let by_or = |&value: &Value| {
            passes(Origin::Original, value).any(|is| is) != passes(Origin::Rewrite, value).any(|is| is)
        };
        let readings = [all().filter(by_and).collect::<Vec<_>>(), all().filter(by_or).collect()];
        readings.into_iter().filter(|suspects| !suspects.is_empty()).min_by_key(Vec::len).unwrap_or_default()
    }
}

/// One predicate, however often it is written.
pub(super) struct Part<'a> {
    predicates: Vec<&'a Predicate>,
    /// Whether the statements differ in it, or in something that no row gets to without it.
    decisive: bool,
    pub reached: bool,
    /// Its statement with the predicate made false. If that changes the answer, the predicate held.
    pub probe: Option<String>,
    pub probes_run: u32,
}

impl Part<'_> {
    pub fn origin(&self) -> Origin {
        self.predicates[0].origin
    }
}

pub(super) struct Coverage<'a> {
    reading: &'a Reading,
    pub parts: Vec<Part<'a>>,
}

impl<'a> Coverage<'a> {
    pub fn new(
        reading: &'a Reading,
        values: &Values,
        contrast: &Contrast,
        trees: [Option<&Statement>; 2],
    ) -> Self {
        let mut parts: Vec<Part> = Vec::new();
        let mut known: BTreeMap<_, usize> = BTreeMap::new();
        for (predicate, &differs) in reading.predicates.iter().zip(&contrast.predicates) {
            let at = *known.entry((predicate.origin, predicate.written.to_string())).or_insert(parts.len());
            if at == parts.len() {
                parts.push(Part {
                    predicates: Vec::new(),
                    decisive: false,
                    reached: false,
                    probe: None,
                    probes_run: 0,
                });
            }
            let part = &mut parts[at];
            part.predicates.push(predicate);
            part.decisive |= differs
                || predicate.guards.clone().is_some_and(|hints| contrast.hints[hints].contains(&true));
            // What the constraints rule out has been dealt with. NULL is tried in every column that takes it.
            part.reached |= match &predicate.test {
                Some(test) => values.truths[test.condition].forbidden,
                None => matches!(predicate.written, Expr::IsNull(_)),
            };
        }
        // A long list of alternatives would cost a copy of the statement for each.
        for part in parts
            .iter_mut()
            .filter(|part| part.predicates.iter().all(|predicate| predicate.test.is_none()))
            .take(200)
        {
            let tree = trees[usize::from(part.origin() == Origin::Rewrite)];
            part.probe = tree.map(|tree| falsified(tree, &part.predicates[0].written));
        }
        Self { reading, parts }
    }

    /// Marks what these rows satisfy. Returns whether any of it is new.
    pub fn observe(&mut self, schema: &Schema, values: &Values, sample: &Sample) -> bool {
        let mut new = false;
        for part in self.parts.iter_mut().filter(|part| !part.reached) {
            let mut tests = part.predicates.iter().filter_map(|predicate| predicate.test.as_ref());
            part.reached = tests.any(|test| is_satisfied(self.reading, schema, values, sample, test));
            new |= part.reached;
        }
        new
    }

    /// Gives a probe to each predicate that the rows alone have not shown to hold.
    pub fn probe_the_rest(&mut self, trees: [Option<&Statement>; 2]) {
        for part in self.parts.iter_mut().filter(|part| !part.reached && part.probe.is_none()).take(50) {
            let tree = trees[usize::from(part.origin() == Origin::Rewrite)];
            part.probe = tree.map(|tree| falsified(tree, &part.predicates[0].written));
        }
    }

    pub fn unmet(&self) -> Vec<&'a Test> {
        let unreached = self.parts.iter().filter(|part| !part.reached);
        unreached.flat_map(|part| &part.predicates).filter_map(|predicate| predicate.test.as_ref()).collect()
    }

    /// The predicates that never held; with `decisive`, only those that hide a difference between the texts.
    pub fn never_reached(&self, decisive: bool) -> Vec<String> {
        let unreached = self.parts.iter().filter(|part| !part.reached && (part.decisive || !decisive));
        let texts: BTreeSet<_> = unreached.map(|part| part.predicates[0].written.to_string()).collect();
        texts.into_iter().collect()
    }
}

fn falsified(tree: &Statement, predicate: &Expr) -> String {
    let mut tree = tree.clone();
    let _ = walk::edit_expressions(&mut tree, |expr| {
        if expr == predicate {
            // The predicate stays, so that its parameters keep their types.
            let left = Box::new(Expr::Nested(Box::new(expr.clone())));
            let right = Box::new(Expr::value(Literal::Boolean(false)));
            *expr = Expr::Nested(Box::new(Expr::BinaryOp { left, op: BinaryOperator::And, right }));
        }
        ControlFlow::<()>::Continue(())
    });
    tree.to_string()
}

fn is_satisfied(reading: &Reading, schema: &Schema, values: &Values, sample: &Sample, test: &Test) -> bool {
    let slots: Vec<_> = test.slots.iter().map(|&slot| reading.slots[slot]).collect();
    let instances: Vec<_> =
        slots.iter().map(|slot| slot.instance).collect::<BTreeSet<_>>().into_iter().collect();
    let tables: Vec<_> =
        instances.iter().map(|&instance| &sample.tables[reading.instances[instance].table]).collect();
    let combinations = tables.iter().fold(1usize, |product, rows| product.saturating_mul(rows.len()));
    (0..combinations.min(MAX_PAIRS)).any(|mut combination| {
        let mut rows = Vec::new();
        for table in &tables {
            rows.push(&table[combination % table.len()]);
            combination /= table.len();
        }
        let value = |slot: &super::reading::Slot| {
            rows[instances.partition_point(|&other| other < slot.instance)][schema.offset(slot.field)]
        };
        let held: Vec<_> = slots.iter().map(value).collect();
        if reading.conditions[test.condition].equality {
            held[0] != NULL && held[0] == held[1]
        } else {
            values.truths[test.condition].holds(&held) == Some(true)
        }
    })
}
