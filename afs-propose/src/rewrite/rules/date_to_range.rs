//! `at::date = '2025-03-30'` becomes `at >= '2025-03-30' AND at < '2025-03-31'`, and likewise for `date_trunc`,
//! `extract`, `to_char` and `AT TIME ZONE`.
//!
//! The other side must be the same for every row. Where a time zone's clocks change across a boundary, the range
//! is widened by that much and the original condition stays.

use afs_core::TypeCategory::{self, Date, Timestamp, TimestampTz};
use afs_sql::binder::facts::Facts;
use afs_sql::binder::syntax::{
    Op, any_expr, atom, call, column, comparisons, free_columns, has_subquery, integer, list, memberships,
    peel, string,
};
use afs_sql::binder::types::{Type, internal_name, is_untyped};
use jiff::ToSpan;
use jiff::civil::{self, DateTime};
use sqlparser::ast::Expr;

use crate::rewrite::needs::Need;
use crate::rewrite::patterns::clock::{Literal, Reading, Unit};
use crate::rewrite::patterns::zone::Zone;
use crate::rewrite::rule::{Finds, Rule, Site, Step};
use crate::rewrite::symptoms::{discards_rows, when};

pub(super) const RULE: Rule = Rule {
    name: "date_to_range",
    reason: "A function around a date column hides it from indexes and statistics; a range on the column does not.",
    finds: &[Finds::Condition(rewrite)],
    promise: |plan| when(discards_rows(plan), 0.95),
};

const MAX_ALTERNATIVES: usize = 32;

/// A wall-clock time that the reading is compared with.
enum Moment {
    Known(DateTime),
    /// A `timestamp`. `since` is the earliest year that it can be in.
    Computed {
        sql: String,
        starts: Option<Unit>,
        since: i16,
    },
}

/// Alternatives, each a list of comparisons that must all hold.
type Tests<T> = Vec<Vec<(Op, T)>>;

fn rewrite(condition: &Expr, site: &Site, facts: &Facts) -> Option<Step> {
    readings(condition).into_iter().find_map(|(subject, tests)| {
        let is_fixed = |(_, value): &(Op, &Expr)| site.is_constant(value) && facts.is_repeatable(*value);
        if column(subject).is_some()
            || tests.len() > MAX_ALTERNATIVES
            || !tests.iter().flatten().all(is_fixed)
        {
            return None;
        }
        let mut step = Step::default();
        let (reading, tests) = match Reading::of(subject, facts) {
            Some(mut reading) => {
                let tests = convert(&tests, |value| moment(value, &mut reading, facts))?;
                (reading, tests)
            }
            None => by_field(subject, &tests, site, facts, &mut step)
                .or_else(|| by_text(subject, &tests, facts, &mut step))?,
        };
        ranges(condition, &reading, &tests, step)
            .map(|step| step.needing(Need::lookup(&reading.column, site.siblings, facts)))
    })
}

fn readings(condition: &Expr) -> Vec<(&Expr, Tests<&Expr>)> {
    if let Expr::Between { expr, negated: false, low, high } = condition {
        return vec![(peel(expr), vec![vec![(Op::GtEq, peel(low)), (Op::LtEq, peel(high))]])];
    }
    let ordered = comparisons(condition).into_iter().filter(|(_, op, _)| !matches!(op, Op::Eq | Op::NotEq));
    let listed = memberships(condition)
        .into_iter()
        .map(|(subject, values)| (subject, values.into_iter().map(|value| vec![(Op::Eq, value)]).collect()));
    ordered.map(|(subject, op, value)| (subject, vec![vec![(op, value)]])).chain(listed).collect()
}

fn convert(tests: &Tests<&Expr>, mut moment: impl FnMut(&Expr) -> Option<Moment>) -> Option<Tests<Moment>> {
    tests.iter().map(|all| all.iter().map(|(op, value)| Some((*op, moment(value)?))).collect()).collect()
}

/// The value on the same wall clock as the reading.
fn moment(value: &Expr, reading: &mut Reading, facts: &Facts) -> Option<Moment> {
    let category = if is_untyped(value) {
        reading.result
    } else {
        facts.type_of(value).filter(Type::is_temporal)?.category
    };
    let session = Zone::session(facts.catalog);
    // The zone in which the comparison is made, if it is one of instants.
    let zone = reading.shown_in.clone().or_else(|| (category == TimestampTz).then(|| session.clone()));
    if reading.result == TimestampTz && reading.shown_in.is_none() {
        return None;
    }
    reading.zones.extend(zone.clone());
    let on_same_clock = zone.as_ref().is_none_or(|zone| zone.is_same(&session));
    if let Some(literal) = Literal::of(value) {
        let has_offset = category == TimestampTz && !literal.offset.is_empty();
        if if has_offset {
            literal.is_utc() && zone.as_ref().is_some_and(Zone::is_utc)
        } else {
            on_same_clock
        } {
            return Some(Moment::Known(if category == Date {
                literal.at.start_of_day()
            } else {
                literal.at
            }));
        }
    }
    if any_expr(value, |part| {
        matches!(part, Expr::Value(_) | Expr::TypedString(_))
            && part.to_string().to_lowercase().contains("infinity")
    }) {
        return None;
    }
    let typed =
        if is_untyped(value) { format!("{value}::{}", type_name(category)) } else { atom(value).to_string() };
    let sql = match zone {
        Some(zone) if category == TimestampTz => zone.to_local(&typed),
        Some(zone) if !on_same_clock => zone.to_local(&format!("{typed}::timestamptz")),
        _ if category == Date => format!("{typed}::timestamp"),
        _ => typed,
    };
    let cut = call(value).filter(|call| call.name == "date_trunc" && call.args.len() == 2 && on_same_clock);
    let starts = cut
        .and_then(|call| Unit::named(string(call.args[0])?))
        .or((category == Date && on_same_clock).then_some(Unit::Day));
    let reads_clock = any_expr(value, |part| call(part).is_some_and(|call| call.args.is_empty()));
    let is_open = !free_columns(value).is_empty() || has_subquery(value) || value.to_string().contains('$');
    let since = Literal::of(value)
        .map_or(if reads_clock && !is_open { 2000 } else { i16::MIN }, |literal| literal.at.year() - 1);
    Some(Moment::Computed { sql, starts, since })
}

fn type_name(category: TypeCategory) -> &'static str {
    match category {
        Date => "date",
        Timestamp => "timestamp",
        _ => "timestamptz",
    }
}

/// `extract(field FROM value)` in any spelling.
fn field(expr: &Expr) -> Option<(Unit, &Expr)> {
    match peel(expr) {
        Expr::Extract { field, expr, .. } => {
            Some((Unit::named(field.to_string().trim_matches('\''))?, peel(expr)))
        }
        Expr::Cast { expr, data_type, .. } if ["int4", "int8"].contains(&&*internal_name(data_type)) => {
            field(expr)
        }
        other => match call(other).filter(|call| call.name == "date_part")?.args.as_slice() {
            [unit, value] => Some((Unit::named(string(unit)?)?, value)),
            _ => None,
        },
    }
}

fn on_wall_clock(value: &Expr, unit: Unit, facts: &Facts) -> Option<Reading> {
    Reading::of(value, facts)?.cast(Timestamp, Zone::session(facts.catalog))?.cut(unit)
}

/// A year, with any quarter, month and day that are asked for beside it; or a month within a year's bounds.
fn by_field(
    subject: &Expr,
    tests: &Tests<&Expr>,
    site: &Site,
    facts: &Facts,
    step: &mut Step,
) -> Option<(Reading, Tests<Moment>)> {
    let (unit, value) = field(subject)?;
    let start = |year: i64, month: i64, day: i64| {
        let year = i16::try_from(year).ok().filter(|year| (1000..9000).contains(year))?;
        Some(Moment::Known(civil::Date::new(year, month.try_into().ok()?, day.try_into().ok()?).ok()?.into()))
    };
    let is_equality = tests.iter().flatten().all(|test| test.0 == Op::Eq);
    if unit == Unit::Month && is_equality {
        let reading = on_wall_clock(value, unit, facts)?;
        let (year, is_sharp) = site.siblings.iter().find_map(|sibling| whole_year(sibling, &reading))?;
        // Bounds in another zone reach a few hours into the neighbouring years.
        let month = |value: &Expr| integer(value).filter(|month| is_sharp || (2..=11).contains(month));
        return Some((reading, convert(tests, |value| start(year, month(value)?, 1))?));
    }
    let mut beside = |wanted: Unit| {
        let (sibling, number) = site.siblings.iter().filter(|_| is_equality).find_map(|sibling| {
            let asks = |(left, op, right)| {
                (op == Op::Eq && field(left) == Some((wanted, value))).then(|| integer(right))?
            };
            Some((sibling, comparisons(sibling).into_iter().find_map(asks)?))
        })?;
        step.absorbs.push(sibling.clone());
        Some(number)
    };
    let (finest, month, day) = match (unit == Unit::Year).then(|| beside(Unit::Month))? {
        Some(month) => beside(Unit::Day).map_or((Unit::Month, month, 1), |day| (Unit::Day, month, day)),
        None => beside(Unit::Quarter).map_or((Unit::Year, 1, 1), |quarter| {
            (Unit::Quarter, quarter.saturating_mul(3).saturating_sub(2), 1)
        }),
    };
    Some((on_wall_clock(value, finest, facts)?, convert(tests, |year| start(integer(year)?, month, day))?))
}

/// The year that `column BETWEEN low AND high` stays in, and whether its bounds are on the reading's own clock.
fn whole_year(condition: &Expr, reading: &Reading) -> Option<(i64, bool)> {
    let Expr::Between { expr, negated: false, low, high } = condition else { return None };
    let (low, high) = (Literal::of(low)?, Literal::of(high)?);
    let is_naive = |bound: &Literal| bound.category != Some(TimestampTz) && reading.stored != TimestampTz;
    let is_sharp = [&low, &high].iter().all(|bound| {
        if reading.stored == TimestampTz {
            bound.is_utc() && bound.category.is_none_or(|category| category == TimestampTz)
        } else {
            is_naive(bound)
        }
    });
    let is_one_year = column(expr).as_ref() == Some(&reading.column) && low.at.year() == high.at.year();
    is_one_year.then(|| (low.at.year().into(), is_sharp && reading.zones.iter().all(Zone::is_utc)))
}

fn by_text(
    subject: &Expr,
    tests: &Tests<&Expr>,
    facts: &Facts,
    step: &mut Step,
) -> Option<(Reading, Tests<Moment>)> {
    let call = call(subject)
        .filter(|call| call.name == "to_char" && tests.iter().flatten().all(|test| test.0 == Op::Eq))?;
    let [value, format] = call.args.as_slice() else { return None };
    let (unit, rest) = match string(format)?.to_ascii_uppercase().as_str() {
        "YYYY" => (Unit::Year, "-01-01"),
        "YYYY-MM" => (Unit::Month, "-01"),
        "YYYY-MM-DD" => (Unit::Day, ""),
        _ => return None,
    };
    let day = |text: &Expr| {
        let text = format!("{}{rest}", string(text)?);
        let day = text
            .parse::<civil::Date>()
            .ok()
            .filter(|day| day.to_string() == text && (1000..9000).contains(&day.year()))?;
        Some(Moment::Known(day.into()))
    };
    step.assumption =
        Some("to_char prints a year BC like the same year AD, so the range assumes that no date is BC.");
    Some((on_wall_clock(value, unit, facts)?, convert(tests, day)?))
}

fn ranges(condition: &Expr, reading: &Reading, tests: &Tests<Moment>, mut step: Step) -> Option<Step> {
    let since = tests.iter().flatten().map(|(_, moment)| match moment {
        Moment::Known(at) => at.year() - 1,
        Moment::Computed { since, .. } => *since,
    });
    let (since, by_days) = (since.min()?, reading.unit >= Some(Unit::Day));
    let slack = reading.zones.iter().map(|zone| zone.slack_hours(since, by_days)).max().unwrap_or(0);
    // Each zone that is crossed can add its own error.
    let slack =
        if reading.zones.iter().all(|zone| zone.is_same(&reading.zones[0])) { slack } else { 2 * slack };
    let mut alternatives = Vec::new();
    for all in tests {
        let limits: Vec<_> =
            all.iter().map(|(op, moment)| limits(*op, moment, reading.unit, slack)).collect::<Option<_>>()?;
        let limits = limits
            .iter()
            .flatten()
            .map(|(op, moment)| format!("{} {op} {}", reading.column, stored(moment, reading)));
        alternatives.push(list(limits, " AND "));
    }
    step.sql = if let [only] = alternatives.as_slice() {
        only.clone()
    } else {
        format!("(({}))", list(&alternatives, ") OR ("))
    };
    step.proof.push(format!(
        "the column is a {}, and a period is all the times from its start up to the next one's",
        type_name(reading.stored)
    ));
    if slack > 0 {
        step.sql = format!("{} AND {condition}", step.sql);
        step.absorbs.clear();
        step.proof.push(format!(
            "the range is {slack} h wider for changes of the clocks, and the original condition stays"
        ));
    } else {
        let change = if by_days { "does not change its clocks across midnight" } else { "keeps one offset" };
        step.proof
            .extend(reading.zones.iter().map(|zone| format!("{} {change} at these dates", zone.describe())));
    }
    Some(step)
}

/// The limits on the uncut wall-clock time. With slack they are only implied by the comparison.
fn limits(op: Op, moment: &Moment, unit: Option<Unit>, slack: i64) -> Option<Vec<(Op, Moment)>> {
    let computed = |sql: String| Moment::Computed { sql, starts: None, since: 0 };
    let shifted = |moment: &Moment, hours: i64| match moment {
        Moment::Known(at) => at.checked_add(hours.hours()).ok().map(Moment::Known),
        Moment::Computed { sql, .. } if hours == 0 => Some(computed(sql.clone())),
        Moment::Computed { sql, .. } => Some(computed(format!(
            "({sql} {} INTERVAL '{} hours')",
            if hours < 0 { '-' } else { '+' },
            hours.abs()
        ))),
    };
    // The start of the moment's period, the first start that is not before the moment, and the next start.
    let (floor, ceiling, next) = match (moment, unit) {
        (_, None) if slack == 0 => return Some(vec![(op, shifted(moment, 0)?)]),
        (_, None) => (shifted(moment, 0)?, shifted(moment, 0)?, shifted(moment, 1)?),
        (Moment::Known(at), Some(unit)) => {
            let (start, next) = unit.period(*at)?;
            (
                Moment::Known(start),
                Moment::Known(if start == *at { start } else { next }),
                Moment::Known(next),
            )
        }
        (Moment::Computed { sql, starts, .. }, Some(unit)) => {
            let after = |start: &str| computed(format!("({start} + {})", unit.interval()));
            let cut = |sql: &str| format!("date_trunc('{}', {sql})", unit.name());
            if starts.is_some_and(|starts| starts == unit || (starts > unit && unit != Unit::Week)) {
                (computed(sql.clone()), computed(sql.clone()), after(sql))
            } else {
                (
                    computed(cut(sql)),
                    after(&cut(&format!("{sql} - INTERVAL '1 microsecond'"))),
                    after(&cut(sql)),
                )
            }
        }
    };
    let (low, high) = (shifted(&floor, -slack)?, shifted(&next, slack)?);
    Some(match op {
        Op::Eq if slack > 0 => vec![(Op::GtEq, low), (Op::Lt, high)],
        Op::Gt | Op::GtEq if slack > 0 => vec![(Op::GtEq, low)],
        Op::Lt | Op::LtEq if slack > 0 => vec![(Op::Lt, high)],
        Op::Eq => vec![(Op::GtEq, ceiling), (Op::Lt, next)],
        Op::GtEq | Op::Lt => vec![(op, ceiling)],
        Op::Gt => vec![(Op::GtEq, next)],
        Op::LtEq => vec![(Op::Lt, next)],
        Op::NotEq => return None,
    })
}

/// A wall-clock time in the column's own type: under row-level security, no other comparison can use an index.
fn stored(moment: &Moment, reading: &Reading) -> String {
    let local = match moment {
        Moment::Known(at) => {
            let is_midnight = *at == at.start_of_day();
            let text =
                if is_midnight { at.date().to_string() } else { format!("{} {}", at.date(), at.time()) };
            match &reading.read_in {
                None if is_midnight && reading.stored == Date => return format!("DATE '{text}'"),
                Some(Zone { sql: None, .. }) if reading.stored_in.is_none() => {
                    return format!("TIMESTAMPTZ '{text}'");
                }
                _ => format!("TIMESTAMP '{text}'"),
            }
        }
        Moment::Computed { sql, .. } => sql.clone(),
    };
    let instant = reading.read_in.as_ref().map_or_else(|| local.clone(), |zone| zone.to_instant(&local));
    reading.stored_in.as_ref().map_or_else(|| instant.clone(), |zone| zone.to_local(&instant))
}
