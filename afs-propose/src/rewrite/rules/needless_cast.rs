//! `id::text = '42'` becomes `id = 42`, and `COALESCE(state, 0) = 3` becomes `state = 3`.
//!
//! A literal must be spelled exactly as the column's type prints it, and a default must fail the comparison.

use afs_core::TypeCategory::{Enum, Integer, Text, Uuid};
use afs_sql::binder::facts::Facts;
use afs_sql::binder::syntax::{ColumnRef, Op, call, column, comparisons, integer, list, memberships, string};
use sqlparser::ast::Expr;

use crate::rewrite::needs::Need;
use crate::rewrite::rule::{Finds, Rule, Site, Step};
use crate::rewrite::symptoms::{discards_rows, when};

pub(super) const RULE: Rule = Rule {
    name: "needless_cast",
    reason: "A cast or a default around a column hides it from indexes, and changes nothing here.",
    finds: &[Finds::Condition(rewrite)],
    promise: |plan| when(discards_rows(plan), 0.9),
};

fn rewrite(condition: &Expr, site: &Site, facts: &Facts) -> Option<Step> {
    let listed = memberships(condition).into_iter().map(|(subject, values)| (subject, Op::Eq, values));
    let compared = comparisons(condition).into_iter().map(|(subject, op, value)| (subject, op, vec![value]));
    listed.chain(compared).find_map(|(subject, op, values)| {
        let (column, _) = unwrapped(subject, op, values.first()?, facts)?;
        let values: Vec<_> = values
            .iter()
            .map(|value| Some(unwrapped(subject, op, value, facts)?.1))
            .collect::<Option<_>>()?;
        let sql = match values.as_slice() {
            [value] => format!("{column} {op} {value}"),
            _ => format!("{column} IN ({})", list(values, ", ")),
        };
        let proof =
            format!("the same values of {} pass with and without the wrapping", facts.describe(&column));
        Some(Step::new(sql, proof).needing(Need::lookup(&column, site.siblings, facts)))
    })
}

/// The column inside `subject`, and the value to compare that with.
fn unwrapped(subject: &Expr, op: Op, value: &Expr, facts: &Facts) -> Option<(ColumnRef, String)> {
    if let Expr::Cast { expr, data_type, .. } = subject {
        let (column, from) = (column(expr)?, facts.type_of(expr)?.category);
        let to = facts.type_of(subject).filter(|_| !data_type.to_string().contains('('))?;
        if from == Integer && ["int8", "numeric"].contains(&&*to.name) {
            return Some((
                column,
                integer(value).filter(|_| to.name == "numeric" || op == Op::Eq)?.to_string(),
            ));
        }
        let text = string(value).filter(|_| op == Op::Eq && ["text", "varchar"].contains(&&*to.name))?;
        let is_uuid = text.len() == 36
            && text.char_indices().all(|(at, c)| {
                if [8, 13, 18, 23].contains(&at) { c == '-' } else { matches!(c, '0'..='9' | 'a'..='f') }
            });
        let is_label = || {
            facts
                .field(&column)
                .and_then(|field| field.origin)
                .is_some_and(|(_, stored)| stored.labels.iter().any(|label| label == text))
        };
        let value = match from {
            Integer => {
                text.parse::<i64>().ok().map(|number| number.to_string()).filter(|printed| printed == text)?
            }
            Uuid if is_uuid => afs_core::quote_literal(text),
            Enum if is_label() => afs_core::quote_literal(text),
            _ => return None,
        };
        return Some((column, value));
    }
    let call = call(subject).filter(|call| call.name == "coalesce")?;
    let [wrapped, default] = call.args.as_slice() else { return None };
    let ty = facts.type_of(wrapped).filter(|ty| ty.exact && ty.name != "bpchar")?;
    let default_fails = match ty.category {
        Integer => {
            let (default, value) = (integer(default)?, integer(value)?);
            ![
                default == value,
                default != value,
                default < value,
                default <= value,
                default > value,
                default >= value,
            ][op as usize]
        }
        Text | Enum => op == Op::Eq && string(default)? != string(value)?,
        _ => false,
    };
    default_fails.then_some((column(wrapped)?, value.to_string()))
}
