//! `cents / 100 = 7` becomes `cents >= 700 AND cents < 800`, and `at + INTERVAL '2 hours' > now()` becomes
//! `at > now() - INTERVAL '2 hours'`.
//!
//! The arithmetic must be exact: no floats, no months, and no days where a time zone can change their length.

use afs_core::TypeCategory::{Date, Decimal, Integer, Timestamp, TimestampTz};
use afs_sql::binder::facts::Facts;
use afs_sql::binder::syntax::{ColumnRef, Op, atom, column, comparisons, integer, list, peel, string};
use afs_sql::binder::types::{Type, internal_name, is_untyped};
use sqlparser::ast::{BinaryOperator, Expr};

use crate::rewrite::needs::Need;
use crate::rewrite::patterns::clock::Unit;
use crate::rewrite::patterns::zone::Zone;
use crate::rewrite::rule::{Finds, Rule, Site, Step};
use crate::rewrite::symptoms::{discards_rows, when};

pub(super) const RULE: Rule = Rule {
    name: "arithmetic_to_range",
    reason: "Arithmetic on a column hides it from indexes and statistics; on the constant it does not.",
    finds: &[Finds::Condition(rewrite)],
    promise: |plan| when(discards_rows(plan), 0.9),
};

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Plus,
    Minus,
    SubtractedFrom,
    Times,
    Over,
}

fn rewrite(condition: &Expr, site: &Site, facts: &Facts) -> Option<Step> {
    let readings = match condition {
        Expr::Between { expr, negated: false, low, high } => {
            vec![(peel(expr), vec![(Op::GtEq, peel(low)), (Op::LtEq, peel(high))])]
        }
        other => {
            comparisons(other).into_iter().map(|(subject, op, value)| (subject, vec![(op, value)])).collect()
        }
    };
    readings.into_iter().find_map(|(subject, tests)| {
        let (column, form, operand) = split(subject, site)?;
        let ty = facts.type_of(&column.expr())?;
        let solve = |&(op, value): &(Op, &Expr)| {
            (op != Op::NotEq && site.is_constant(value)).then_some(())?;
            if ty.is_temporal() {
                shift_time(&ty, form, operand, value, facts).map(|bound| {
                    format!(
                        "{column} {} {bound}",
                        if form == Form::SubtractedFrom { op.flipped() } else { op }
                    )
                })
            } else {
                solve_number(&column, &ty, (form, operand), (op, value), facts)
            }
        };
        let solved: Vec<_> = tests.iter().map(solve).collect::<Option<_>>()?;
        let proof =
            format!("{} is a {}, on which this arithmetic is exact", facts.describe(&column), ty.name);
        Some(Step::new(list(solved, " AND "), proof).needing(Need::lookup(&column, site.siblings, facts)))
    })
}

fn split<'e>(subject: &'e Expr, site: &Site) -> Option<(ColumnRef, Form, &'e Expr)> {
    let Expr::BinaryOp { left, op, right } = subject else { return None };
    let is_first = site.is_constant(right);
    let (varying, operand) = if is_first { (left, right) } else { (right, left) };
    let form = match (op, is_first) {
        (BinaryOperator::Plus, _) => Form::Plus,
        (BinaryOperator::Multiply, _) => Form::Times,
        (BinaryOperator::Minus, true) => Form::Minus,
        (BinaryOperator::Minus, false) => Form::SubtractedFrom,
        (BinaryOperator::Divide, true) => Form::Over,
        _ => return None,
    };
    (site.is_constant(operand) && !site.is_constant(varying)).then_some((
        column(varying)?,
        form,
        peel(operand),
    ))
}

fn solve_number(
    column: &ColumnRef,
    ty: &Type,
    (form, operand): (Form, &Expr),
    (op, value): (Op, &Expr),
    facts: &Facts,
) -> Option<String> {
    let operand_type = facts.type_of(operand)?.category;
    if form == Form::Over && operand_type == Decimal {
        // Only a division by a power of ten is never rounded.
        let divisor =
            ["10.0", "100.0", "1000.0"].into_iter().find(|divisor| *divisor == operand.to_string())?;
        let is_number = matches!(value, Expr::Value(_)) && !is_untyped(value);
        return (is_number && ["int2", "int4"].contains(&&*ty.name)).then(|| match integer(value) {
            Some(whole) => format!("{column} {op} {whole}{}", &divisor[1..divisor.len() - 2]),
            None => format!("{column} {op} {value} * {divisor}"),
        });
    }
    let (by, target) =
        (i128::from(integer(operand).filter(|_| operand_type == Integer)?), i128::from(integer(value)?));
    // The least value of the column for which the arithmetic gives at least `result`.
    let least: fn(i128, i128) -> i128 = match (form, ty.category) {
        (Form::Plus, Integer | Decimal) => return Some(format!("{column} {op} {}", target - by)),
        (Form::Minus, Integer | Decimal) => return Some(format!("{column} {op} {}", target + by)),
        (Form::SubtractedFrom, Integer) => return Some(format!("{column} {} {}", op.flipped(), by - target)),
        (Form::Times, Integer) if by > 0 => |result, by| -(-result).div_euclid(by),
        // Division rounds toward zero.
        (Form::Over, Integer) if by > 0 => {
            |result, by| if result > 0 { result * by } else { (result - 1) * by + 1 }
        }
        _ => return None,
    };
    let (first, past) = (least(target, by), least(target + 1, by));
    Some(match op {
        Op::GtEq | Op::Lt => format!("{column} {op} {first}"),
        Op::Gt => format!("{column} >= {past}"),
        Op::LtEq => format!("{column} < {past}"),
        _ => format!("{column} >= {first} AND {column} < {past}"),
    })
}

/// The bound on a date or time column.
fn shift_time(ty: &Type, form: Form, operand: &Expr, value: &Expr, facts: &Facts) -> Option<String> {
    let (moment, amount, sign) = match form {
        Form::Plus => (value, operand, '-'),
        Form::Minus => (value, operand, '+'),
        Form::SubtractedFrom => (operand, value, '-'),
        Form::Times | Form::Over => return None,
    };
    let other = facts.type_of(moment).filter(Type::is_temporal).map(|other| other.category);
    if ty.category == Date && facts.type_of(amount).is_some_and(|ty| ty.name == "int4") {
        let days = integer(amount).filter(|days| days.abs() < 100_000)?;
        return (other == Some(Date)).then(|| {
            format!(
                "{} {sign} {}",
                atom(moment),
                if days < 0 { format!("({days})") } else { days.to_string() }
            )
        });
    }
    let (seconds, counts_days) = duration(amount)?;
    let is_steady = Zone::session(facts.catalog).is_fixed();
    let moment = match (ty.category, other) {
        (Date, Some(Date)) if form == Form::SubtractedFrom => return None,
        (TimestampTz, Some(TimestampTz)) | (Date | Timestamp, Some(Date | Timestamp)) => {
            atom(moment).to_string()
        }
        (Date | Timestamp, Some(TimestampTz)) if is_steady => format!("{}::timestamp", atom(moment)),
        (TimestampTz, _) if other.is_some() || is_untyped(moment) => format!("{}::timestamptz", atom(moment)),
        (Timestamp, None) if is_untyped(moment) => format!("{moment}::timestamp"),
        _ => return None,
    };
    if ty.category != TimestampTz || !counts_days || is_steady {
        return Some(format!("{moment} {sign} {}", atom(amount)));
    }
    // A difference of two instants counts each day as 24 hours, but adding a day follows the calendar.
    (form == Form::SubtractedFrom).then(|| format!("{moment} - INTERVAL '{seconds} seconds'"))
}

/// An interval literal's length in seconds, and whether it has days in it.
fn duration(expr: &Expr) -> Option<(i64, bool)> {
    let text = match expr {
        Expr::Interval(interval) if interval.last_field.is_none() => {
            format!("{} {}", string(&interval.value)?, list(&interval.leading_field, ""))
        }
        Expr::Cast { expr, data_type, .. } if internal_name(data_type) == "interval" => {
            string(expr)?.to_owned()
        }
        _ => return None,
    };
    let words: Vec<_> = text.split_whitespace().collect();
    words.chunks(2).try_fold((0, false), |(seconds, counts_days), pair| {
        let [count, unit] = pair else { return None };
        let unit = Unit::named(unit)?;
        let length = [1, 60, 3600, 86_400, 604_800].get(unit as usize)?;
        Some((seconds + i64::from(count.parse::<u32>().ok()?) * length, counts_days || unit >= Unit::Day))
    })
}
