//! `'red' = ANY (tags)` becomes `tags @> ARRAY['red']::text[]`, which a GIN index can answer.
//!
//! The value must be a literal or a parameter that the element type holds unchanged.

use afs_core::TypeCategory::{Array, Enum, Integer, Text, Uuid};
use afs_sql::binder::facts::Facts;
use afs_sql::binder::syntax::{column, integer, peel, string};
use afs_sql::binder::types::{Type, is_untyped};
use sqlparser::ast::{BinaryOperator, Expr};

use crate::rewrite::rule::{Finds, Rule, Site, Step};
use crate::rewrite::symptoms::{discards_rows, when};

pub(super) const RULE: Rule = Rule {
    name: "any_to_contains",
    reason: "No index answers = ANY on an array column, but a GIN index answers @>.",
    finds: &[Finds::Condition(rewrite)],
    promise: |plan| when(discards_rows(plan), 0.9),
};

fn rewrite(condition: &Expr, _: &Site, facts: &Facts) -> Option<Step> {
    let Expr::AnyOp { left, compare_op: BinaryOperator::Eq, right, .. } = condition else { return None };
    let (value, array) = (peel(left), column(right)?);
    let (_, stored) = facts.field(&array)?.origin.filter(|(_, stored)| stored.category == Array)?;
    let declared = stored.base_type.strip_suffix("[]")?;
    let element = Type::named(declared).name;
    let (fits, element) = match stored.element? {
        // The short name has no length, to which a cast would cut the value.
        Text if ["text", "varchar"].contains(&&*element) => (string(value).is_some(), &*element),
        Integer => {
            let bits = if element == "int2" {
                15
            } else if element == "int4" {
                31
            } else {
                63
            };
            (integer(value).is_some_and(|number| number.unsigned_abs() < 1 << bits), declared)
        }
        Uuid | Enum => (false, declared),
        _ => return None,
    };
    let proof = format!("the value is one of {}'s element type", facts.describe(&array));
    (fits || is_untyped(value)).then(|| Step::new(format!("{array} @> ARRAY[{value}]::{element}[]"), proof))
}
