//! Where the two statements differ.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use afs_core::TypeCategory;
use afs_sql::tree::{any_expr, function_name};
use afs_sql::walk;
use sqlparser::ast::{BinaryOperator, Expr, UnaryOperator, Value as Literal};

use super::reading::{Hint, Origin, Reading, compares, is_unknown, slot_of, slots};
use super::schema::Schema;
use super::values::{MAX_COUNT, NULL, Value, Values};

/// Functions that return one of their arguments as it is.
const CHOOSING: [&str; 4] = ["coalesce", "nullif", "greatest", "least"];
/// Types that hold whatever is cast to them, as near as matters.
const WIDE: [&str; 5] = ["bigint", "int8", "numeric", "decimal", "text"];

/// What only one of the two statements has. Spelling and aliases do not count.
pub(super) struct Contrast {
    pub fields: BTreeSet<usize>,
    pub hints: Vec<bool>,
    pub predicates: Vec<bool>,
    /// The fields of each function, operator or cast that the other does not apply.
    pub operations: BTreeSet<Vec<usize>>,
    /// The same for those that a great value can break.
    pub strained: BTreeSet<Vec<usize>>,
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
    pub fn of(schema: &Schema, reading: &Reading) -> Self {
        let hints =
            unmatched(reading.hints.iter().map(|hint| (hint.origin, hint.fields.as_slice(), &hint.expr)));
        let predicates =
            unmatched(reading.predicates.iter().map(|own| (own.origin, own.fields.as_slice(), &own.written)));
        let differing = reading.hints.iter().zip(&hints).filter(|(_, differs)| **differs);
        let fields = differing.flat_map(|(hint, _)| hint.fields.clone()).collect();
        let (mut operations, mut strained) = (BTreeSet::new(), BTreeSet::new());
        for ((fields, _), (origins, has_limits)) in operations_in(reading) {
            // A limit or an offset is its caller's to keep small.
            let reads_rows = fields.iter().any(|&field| schema.fields[field].table != schema.parameters());
            if reads_rows && origins.len() == 1 {
                strained.extend(has_limits.then(|| fields.clone()));
                operations.insert(fields);
            }
        }
        Self { fields, hints, predicates, operations, strained }
    }

    /// The numbers of rows that only one statement speaks of, and that are not scaled down.
    pub fn sizes(reading: &Reading) -> impl Iterator<Item = u64> {
        let is_shared =
            |size| [Origin::Original, Origin::Rewrite].iter().all(|it| reading.sizes.contains(&(size, *it)));
        reading
            .sizes
            .iter()
            .map(|(size, _)| *size)
            .filter(move |size| !is_shared(*size) && !reading.counts.contains(size))
    }

    /// The numbers of rows that matter and can be written out.
    pub fn reachable_counts(reading: &Reading) -> BTreeSet<u64> {
        let all = reading.counts.iter().copied().chain(Self::sizes(reading));
        all.filter(|count| (2..=MAX_COUNT).contains(count)).collect()
    }

    /// Whether the session's time zone can bear on what differs.
    pub fn depends_on_time_zone(&self, schema: &Schema, reading: &Reading) -> bool {
        const WORDS: [&str; 9] = [
            "now(",
            "current_date",
            "current_time",
            "localtime",
            "time zone",
            "timestamptz",
            "timezone(",
            "to_timestamp(",
            "age(",
        ];
        let is_zoned = |field: &usize| schema.fields[*field].column.category == TypeCategory::TimestampTz;
        let differing = reading.hints.iter().zip(&self.hints).filter(|(_, differs)| **differs);
        differing.map(|(hint, _)| hint).any(|hint| {
            let text = hint.expr.to_string().to_lowercase();
            let only_moves = hint.fields.iter().all(is_zoned)
                && !text.contains('\'')
                && !any_expr(&hint.expr, is_operation);
            WORDS.iter().any(|word| text.contains(word)) || hint.fields.iter().any(is_zoned) && !only_moves
        })
    }

    /// The conditions that only one statement has, each with that statement.
    fn conditions(&self, reading: &Reading) -> impl Iterator<Item = (Origin, usize)> {
        let differing = reading.predicates.iter().zip(&self.predicates).filter(|(_, differs)| **differs);
        differing.filter_map(|(predicate, _)| Some((predicate.origin, predicate.test.as_ref()?.condition)))
    }

    /// For each condition on several fields, one that the other statement has on the same fields in its place.
    pub fn rivals(&self, reading: &Reading) -> BTreeMap<usize, usize> {
        let tests = self.conditions(reading);
        let tests = Vec::from_iter(tests.filter(|(_, at)| reading.conditions[*at].fields.len() > 1));
        let fields = |at: usize| BTreeSet::from_iter(&reading.conditions[at].fields);
        let rival = |&(origin, own): &(Origin, usize)| {
            let other =
                tests.iter().find(|(theirs, other)| *theirs != origin && fields(*other) == fields(own));
            other.map(|(_, other)| (own, *other))
        };
        tests.iter().filter_map(rival).collect()
    }

    /// The values of a field that one statement's predicates let through and the other's do not.
    pub fn suspects(&self, reading: &Reading, values: &Values, field: usize) -> Vec<Value> {
        let tests: Vec<_> = self
            .conditions(reading)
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

/// Whether the statements only hold a few columns against each other, and count to a few. Tiny databases then take
/// every shape that matters, so what never held is what the keys rule out.
pub(super) fn is_structural(reading: &Reading) -> bool {
    const FEW: (usize, u64) = (8, 3);
    let is_plain = |hint: &Hint| {
        let has_constant =
            !hint.fields.is_empty() && any_expr(&hint.expr, |expr| matches!(expr, Expr::Value(_)));
        !has_constant && !any_expr(&hint.expr, |expr| is_operation(expr) || is_unknown(expr))
    };
    // Checks can keep two columns from sharing any of the values that are tried, and a chain of comparisons needs many.
    let is_compared = |field: &usize| reading.links.iter().any(|(own, other)| own == field && other != field);
    let orders = reading.conditions.iter().filter(|it| it.fields.len() > 1 && !it.equality);
    reading.predicates.len() <= FEW.0
        && orders.count() as u64 <= FEW.1
        && !reading
            .hints
            .iter()
            .any(|hint| hint.origin == Origin::Schema && hint.fields.iter().any(is_compared))
        && reading.blocks.iter().all(|block| block.instances.len() as u64 <= FEW.1)
        && reading.counts.iter().all(|count| *count <= FEW.1)
        && reading.hints.iter().filter(|hint| hint.origin != Origin::Schema).all(is_plain)
}

/// Whether an expression works a new value out, or matches a pattern.
fn is_operation(expr: &Expr) -> bool {
    match expr {
        Expr::BinaryOp { op, .. } => !compares(op) && !matches!(op, BinaryOperator::And | BinaryOperator::Or),
        Expr::UnaryOp { op, .. } => *op != UnaryOperator::Not,
        Expr::Function(function) => !CHOOSING.contains(&function_name(function).as_str()),
        _ => matches!(
            expr,
            Expr::Cast { .. }
                | Expr::Extract { .. }
                | Expr::AtTimeZone { .. }
                | Expr::Ceil { .. }
                | Expr::Floor { .. }
                | Expr::Substring { .. }
                | Expr::Position { .. }
                | Expr::Overlay { .. }
                | Expr::Trim { .. }
                | Expr::Collate { .. }
                | Expr::Like { .. }
                | Expr::ILike { .. }
                | Expr::SimilarTo { .. }
        ),
    }
}

/// Each operation by its fields and its text, with the statements that have it, and whether it has limits.
type Operations = BTreeMap<(Vec<usize>, String), (BTreeSet<Origin>, bool)>;

fn operations_in(reading: &Reading) -> Operations {
    let mut found = Operations::new();
    for hint in reading.hints.iter().filter(|hint| hint.origin != Origin::Schema) {
        let _ = walk::read_expressions(&hint.expr, |expr| {
            if is_operation(expr) {
                let mut shape = expr.clone();
                let _ = walk::edit_expressions(&mut shape, |expr| {
                    if let Some(slot) = slot_of(expr) {
                        *expr = Expr::value(Literal::Placeholder(format!("${}", reading.slots[slot].field)));
                    } else if let Expr::Nested(inner) | Expr::Prior(inner) = expr {
                        *expr = (**inner).clone();
                    }
                    ControlFlow::<()>::Continue(())
                });
                let fields = slots(expr).iter().map(|&slot| reading.slots[slot].field).collect();
                let (origins, has_limits) =
                    found.entry((fields, format!("{} {shape}", hint.is_term).to_lowercase())).or_default();
                origins.insert(hint.origin);
                *has_limits = !matches!(expr, Expr::Cast { data_type, .. }
                    if WIDE.contains(&data_type.to_string().to_lowercase().as_str()));
            }
            ControlFlow::<()>::Continue(())
        });
    }
    found
}
