//! Which of the two statements' predicates some rows have satisfied.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use afs_sql::walk;
use sqlparser::ast::{BinaryOperator, Expr, InTarget, Statement, UnaryOperator, Value as Literal};

use super::contrast::Contrast;
use super::reading::{Block, Origin, Predicate, Reading, Test};
use super::sample::Sample;
use super::schema::Schema;
use super::values::{NULL, Values};

/// The most pairs of rows that are tried against a join.
const MAX_PAIRS: usize = 400;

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
    /// The statements that the constraints leave no rows.
    pub void: Vec<Origin>,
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
        let never_holds = |condition: &usize| {
            let truth = &values.truths[*condition];
            truth.forbidden && !(truth.needs_null && reading.pads_with_nulls)
        };
        let void: Vec<&Block> =
            reading.blocks.iter().filter(|block| block.needs.iter().any(never_holds)).collect();
        for (position, (predicate, &differs)) in
            reading.predicates.iter().zip(&contrast.predicates).enumerate()
        {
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
            part.reached |= match predicate.needs {
                Some(condition) => values.truths[condition].forbidden,
                None => matches!(predicate.written, Expr::IsNull(_)),
            };
            part.reached |= void.iter().any(|block| block.predicates.contains(&position));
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
        let void = void.iter().filter(|block| block.is_outermost).map(|block| block.origin).collect();
        Self { reading, parts, void }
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
        let texts: BTreeSet<_> = unreached
            .map(|part| part.predicates[0].written.to_string().replace("subplan_", "SubPlan "))
            .collect();
        texts.into_iter().collect()
    }
}

fn falsified(tree: &Statement, predicate: &Expr) -> String {
    // Rows are taken away all the time, so only a foreign key can keep these from ever holding.
    let wants_no_row = matches!(
        predicate,
        Expr::Exists { negated: true, .. } | Expr::In { target: InTarget::Subquery(_), negated: true, .. }
    );
    let mut tree = tree.clone();
    let _ = walk::edit_expressions(&mut tree, |expr| {
        if expr == predicate && wants_no_row {
            let opposite = Expr::UnaryOp {
                op: UnaryOperator::Not,
                expr: Box::new(Expr::Nested(Box::new(expr.clone()))),
            };
            *expr = Expr::Nested(Box::new(opposite));
        } else if expr == predicate {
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
