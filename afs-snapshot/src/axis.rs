//! Numbers, dates and times as whole numbers of their smallest step, which are called ticks here.

use std::fmt::Write;

use jiff::civil::{Date, DateTime, date};
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp, ToSpan};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) const SECOND: i64 = 1_000_000;
pub(crate) const HOUR: i64 = 3600 * SECOND;
pub(crate) const DAY: i64 = 24 * HOUR;
const EPOCH: DateTime = date(1970, 1, 1).at(0, 0, 0, 0);
/// The first day of the year 1, and the last of 9999.
const DAYS: (i64, i64) = (-719_162, 2_932_896);
/// More would not fit a tick.
const MOST_DECIMALS: u8 = 18;

/// A type whose values lie on a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Axis {
    /// With this many decimals.
    Number(u8),
    /// In days.
    Date,
    /// In microseconds, at UTC.
    Timestamp,
    /// A time of day or an interval, in seconds.
    Clock,
}

fn moment(microseconds: i64) -> DateTime {
    let within = microseconds.clamp(DAYS.0 * DAY, (DAYS.1 + 1) * DAY - 1);
    EPOCH.saturating_add(SignedDuration::from_micros(within))
}

impl Axis {
    /// The ticks of a day, on an axis that has dates.
    pub(crate) fn day(self) -> Option<i64> {
        match self {
            Self::Date => Some(1),
            Self::Timestamp => Some(DAY),
            _ => None,
        }
    }

    /// Microseconds as ticks, on an axis that has dates.
    pub(crate) fn of_time(self, microseconds: i64) -> Option<i64> {
        Some(microseconds.div_euclid(DAY / self.day()?))
    }

    pub(crate) fn parse(self, text: &str) -> Option<i64> {
        match self {
            Self::Number(decimals) => {
                let unit = 10_i64.pow(decimals.min(MOST_DECIMALS).into());
                let real = || text.parse::<f64>().ok().filter(|it| it.is_finite());
                let whole = text.parse::<i64>().ok().map(|it| it.saturating_mul(unit));
                whole.or_else(|| Some((real()? * unit as f64).round() as i64))
            }
            Self::Date => Some(text.parse::<Date>().ok()?.duration_since(EPOCH.date()).as_hours() / 24),
            Self::Timestamp => {
                let zoned = text.parse::<Timestamp>().map(|it| Offset::UTC.to_datetime(it));
                Some(zoned.or_else(|_| text.parse()).ok()?.duration_since(EPOCH).as_micros() as i64)
            }
            Self::Clock => seconds(text),
        }
    }

    pub(crate) fn write(self, ticks: i64, text: &mut String) {
        let (sign, size) = (if ticks < 0 { "-" } else { "" }, ticks.unsigned_abs());
        let _ = match self {
            Self::Number(0) => write!(text, "{ticks}"),
            Self::Number(decimals) => {
                let width = usize::from(decimals.min(MOST_DECIMALS));
                let unit = 10_u64.pow(width as u32);
                write!(text, "{sign}{}.{:0width$}", size / unit, size % unit)
            }
            Self::Date => write!(text, "{}", moment(ticks.saturating_mul(DAY)).date()),
            Self::Timestamp => write!(text, "{}Z", moment(ticks)),
            Self::Clock => write!(text, "{sign}{:02}:{:02}:{:02}", size / 3600, size / 60 % 60, size % 60),
        };
    }

    pub(crate) fn print(self, ticks: i64) -> String {
        let mut text = String::new();
        self.write(ticks, &mut text);
        text
    }

    /// The round value at or below this one, and the next: one significant digit, or the start of a month.
    pub(crate) fn round(self, ticks: i64) -> (i64, i64) {
        if let Some(day) = self.day() {
            let first = moment(ticks.saturating_mul(DAY / day)).first_of_month().start_of_day();
            let days = |time: DateTime| (time.duration_since(EPOCH).as_hours() + 1).div_euclid(24) * day;
            return (days(first), days(first.saturating_add(1.month())));
        }
        let size = if ticks < 0 { !ticks } else { ticks };
        // Single digits would be the values themselves.
        let step = 10_i64.pow(size.max(10).ilog10());
        let (low, high) = (size / step * step, (size / step * step).saturating_add(step));
        if ticks < 0 { (-high, -low) } else { (low, high) }
    }
}

/// Reads `1 year 2 mons 3 days 04:05:06`, of which a time of day is the last part.
fn seconds(text: &str) -> Option<i64> {
    let (mut total, mut words) = (0.0, text.split(' '));
    while let Some(word) = words.next() {
        total += if word.contains(':') {
            let clock = word.trim_start_matches(['+', '-']).split(['+', '-']).next()?;
            let sum: Option<f64> = clock
                .split(':')
                .zip([3600.0, 60.0, 1.0])
                .map(|(part, unit)| Some(part.parse::<f64>().ok()? * unit))
                .sum();
            if word.starts_with('-') { -sum? } else { sum? }
        } else {
            let days = match words.next()?.trim_end_matches('s') {
                "year" => 360.0,
                "mon" => 30.0,
                _ => 1.0,
            };
            word.parse::<f64>().ok()? * days * 86_400.0
        };
    }
    Some(total as i64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_as_the_server_prints_them_and_rounded_outward() {
        for (axis, text, printed, low, high) in [
            (Axis::Number(0), "987654321", "987654321", "900000000", "1000000000"),
            (Axis::Number(0), "7", "7", "0", "10"),
            (Axis::Number(0), "-10", "-10", "-10", "0"),
            (Axis::Number(2), "-0.5", "-0.50", "-0.50", "-0.40"),
            (Axis::Date, "1969-06-05", "1969-06-05", "1969-06-01", "1969-07-01"),
            (
                Axis::Timestamp,
                "2025-03-01 00:30:00+01",
                "2025-02-28T23:30:00Z",
                "2025-02-01T00:00:00Z",
                "2025-03-01T00:00:00Z",
            ),
            (Axis::Clock, "1 day -01:00:00.5", "22:59:59", "22:13:20", "25:00:00"),
        ] {
            let ticks = axis.parse(text).unwrap();
            let (from, to) = axis.round(ticks);
            assert_eq!([ticks, from, to].map(|it| axis.print(it)), [printed, low, high]);
        }
        let last = Axis::Timestamp.parse("9999-12-31 23:59:59+00").unwrap();
        assert!(Axis::Timestamp.round(last).1 > last);
        assert_eq!(Axis::Number(2).parse("NaN").or(Axis::Date.parse("infinity")), None);
    }
}
