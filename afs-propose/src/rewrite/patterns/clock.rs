//! A date or time column as a condition reads it: moved between time zones, and cut to a unit.

use afs_core::TypeCategory::{self, Date, Timestamp, TimestampTz};
use afs_sql::binder::facts::Facts;
use afs_sql::binder::syntax::{ColumnRef, call, column, peel, string};
use afs_sql::binder::types::Type;
use jiff::ToSpan;
use jiff::civil::{self, DateTime, Time};
use sqlparser::ast::{Expr, Value};

use super::zone::Zone;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::rewrite) enum Unit {
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Quarter,
    Year,
}

impl Unit {
    const ALL: [Self; 8] = [
        Self::Second,
        Self::Minute,
        Self::Hour,
        Self::Day,
        Self::Week,
        Self::Month,
        Self::Quarter,
        Self::Year,
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|unit| unit.name().eq_ignore_ascii_case(name.trim_end_matches(['s', 'S'])))
    }

    pub fn name(self) -> &'static str {
        ["second", "minute", "hour", "day", "week", "month", "quarter", "year"][self as usize]
    }

    pub fn interval(self) -> String {
        if self == Self::Quarter {
            "INTERVAL '3 months'".to_owned()
        } else {
            format!("INTERVAL '1 {}'", self.name())
        }
    }

    /// The start of the period that holds this time, and of the next one.
    pub fn period(self, at: DateTime) -> Option<(DateTime, DateTime)> {
        let clock = |hour, minute, second| at.date().to_datetime(civil::time(hour, minute, second, 0));
        let month = |month| DateTime::from(civil::date(at.year(), month, 1));
        let (start, length) = match self {
            Self::Second => (clock(at.hour(), at.minute(), at.second()), 1.second()),
            Self::Minute => (clock(at.hour(), at.minute(), 0), 1.minute()),
            Self::Hour => (clock(at.hour(), 0, 0), 1.hour()),
            Self::Day => (at.start_of_day(), 1.day()),
            Self::Week => {
                (at.start_of_day().checked_sub(at.weekday().to_monday_zero_offset().days()).ok()?, 1.week())
            }
            Self::Month => (month(at.month()), 1.month()),
            Self::Quarter => (month(at.month() - (at.month() - 1) % 3), 3.months()),
            Self::Year => (month(1), 1.year()),
        };
        Some((start, start.checked_add(length).ok()?))
    }
}

#[derive(Clone, Debug)]
pub(in crate::rewrite) struct Reading {
    pub column: ColumnRef,
    pub stored: TypeCategory,
    /// The zone in which a `timestamp` column is taken to be, before it is moved to another.
    pub stored_in: Option<Zone>,
    /// The zone in which the instant is read off the wall clock.
    pub read_in: Option<Zone>,
    pub unit: Option<Unit>,
    /// The zone in which the result is turned back into an instant.
    pub shown_in: Option<Zone>,
    /// The result's type.
    pub result: TypeCategory,
    /// Every zone that has a say.
    pub zones: Vec<Zone>,
}

impl Reading {
    pub fn of(expr: &Expr, facts: &Facts) -> Option<Self> {
        let session = || Zone::session(facts.catalog);
        if let Some(column) = column(expr) {
            let stored = facts.type_of(expr).filter(Type::is_temporal)?.category;
            let zones = Vec::new();
            return Some(Self {
                column,
                stored,
                stored_in: None,
                read_in: None,
                unit: None,
                shown_in: None,
                result: stored,
                zones,
            });
        }
        match peel(expr) {
            // A precision rounds, which can cross a boundary.
            Expr::Cast { expr, data_type, .. } if !data_type.to_string().contains('(') => {
                Self::of(expr, facts)?.cast(Type::named(&data_type.to_string()).category, session())
            }
            Expr::AtTimeZone { timestamp, time_zone } => {
                Self::of(timestamp, facts)?.moved(time_zone, session())
            }
            other => {
                let call = call(other)?;
                match (call.name.as_str(), call.args.as_slice()) {
                    ("date", [value]) => Self::of(value, facts)?.cast(Date, session()),
                    ("timezone", [zone, value]) => Self::of(value, facts)?.moved(zone, session()),
                    ("date_trunc", [unit, value, zone @ ..]) => {
                        let (reading, unit) = (Self::of(value, facts)?, Unit::named(string(unit)?)?);
                        let zone = match zone {
                            [] if reading.result == Timestamp => return reading.cut(unit),
                            [] => session(),
                            [zone, ..] => Zone::written(zone)?,
                        };
                        Some(
                            reading
                                .cast(TimestampTz, session())?
                                .local(zone.clone())?
                                .cut(unit)?
                                .instant(zone),
                        )
                    }
                    _ => None,
                }
            }
        }
    }

    pub fn cast(self, to: TypeCategory, session: Zone) -> Option<Self> {
        match (self.result, to) {
            (from, to) if from == to => Some(self),
            (TimestampTz, Date | Timestamp) => self.local(session.clone())?.cast(to, session),
            (Timestamp, Date) => Some(Self { result: Date, ..self.cut(Unit::Day)? }),
            (Date, Timestamp) => Some(Self { result: Timestamp, ..self }),
            (Date | Timestamp, TimestampTz) => Some(self.instant(session)),
            _ => None,
        }
    }

    fn moved(self, zone: &Expr, session: Zone) -> Option<Self> {
        let zone = Zone::written(zone)?;
        if self.result == Timestamp {
            Some(self.instant(zone))
        } else {
            self.cast(TimestampTz, session)?.local(zone)
        }
    }

    fn instant(mut self, zone: Zone) -> Self {
        self.zones.push(zone.clone());
        Self { shown_in: Some(zone), result: TimestampTz, ..self }
    }

    fn local(mut self, zone: Zone) -> Option<Self> {
        self.zones.push(zone.clone());
        match self.shown_in.take() {
            Some(shown) if shown.is_same(&zone) => {}
            Some(shown) if shown.is_fixed() && self.unit.is_none() && self.read_in.is_none() => {
                (self.stored_in, self.read_in) = (Some(shown), Some(zone));
            }
            Some(_) => return None,
            None => self.read_in = Some(zone),
        }
        Some(Self { result: Timestamp, ..self })
    }

    pub fn cut(self, unit: Unit) -> Option<Self> {
        // Weeks run across the ends of months and years.
        let nests = self.unit.is_none_or(|earlier| earlier.min(unit) != Unit::Week || earlier == unit);
        nests.then(|| Self { unit: self.unit.max(Some(unit)), ..self })
    }
}

/// A date or time written out in ISO form.
pub(in crate::rewrite) struct Literal {
    pub at: DateTime,
    /// What follows the time, such as `+00`.
    pub offset: String,
    /// Nothing where it takes the type of what it is compared with.
    pub category: Option<TypeCategory>,
}

impl Literal {
    pub fn of(expr: &Expr) -> Option<Self> {
        let (literal, data_type) = match peel(expr) {
            Expr::Value(literal) => (literal, None),
            Expr::TypedString(typed) => (&typed.value, Some(&typed.data_type)),
            Expr::Cast { expr, data_type, .. } => match peel(expr) {
                Expr::Value(literal) => (literal, Some(data_type)),
                _ => return None,
            },
            _ => return None,
        };
        let Value::SingleQuotedString(text) = &literal.value else { return None };
        let (date, rest) = text.split_at_checked(10)?;
        let rest = rest.trim_start_matches([' ', 'T']);
        let (time, offset) =
            rest.split_at(rest.find(|c: char| !matches!(c, '0'..='9' | ':' | '.')).unwrap_or(rest.len()));
        let time = if time.is_empty() {
            Time::midnight()
        } else {
            time.parse().ok().filter(|_| time.contains(':') && !time.contains(":60"))?
        };
        let at = civil::Date::strptime("%Y-%m-%d", date).ok()?.to_datetime(time);
        let is_plain = offset.trim().bytes().all(|byte| b"+-:0123456789Z".contains(&byte))
            && at.subsec_nanosecond() % 1000 == 0
            && (1000..9000).contains(&at.year())
            && data_type.is_none_or(|data_type| !data_type.to_string().contains('('));
        let category = data_type.map(|data_type| Type::named(&data_type.to_string()).category);
        is_plain.then(|| Self { at, offset: offset.trim().to_owned(), category })
    }

    pub fn is_utc(&self) -> bool {
        ["Z", "+00", "+0000", "+00:00"].contains(&&*self.offset)
    }
}
