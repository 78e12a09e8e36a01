//! Time zones, and how far their changes of offset can move a boundary.

use afs_core::Catalog;
use afs_sql::binder::syntax::{atom, free_columns, string};
use jiff::civil::{self, Time};
use jiff::tz::TimeZone;
use sqlparser::ast::Expr;

/// No zone has ever moved its clocks by more than a day.
const LARGEST_CHANGE_HOURS: i64 = 24;
/// Past this year, zones repeat the rules that they have by then.
const LAST_YEAR: i16 = 2040;

#[derive(Clone, Debug)]
pub(in crate::rewrite) struct Zone {
    /// Empty when it is only known at run time.
    name: String,
    /// How the statement names it; nothing for the session's own.
    pub sql: Option<String>,
}

impl Zone {
    pub fn session(catalog: &Catalog) -> Self {
        let setting = catalog.settings.iter().find(|(name, _)| name.eq_ignore_ascii_case("timezone"));
        Self { name: setting.map(|(_, zone)| zone.clone()).unwrap_or_default(), sql: None }
    }

    pub fn written(expr: &Expr) -> Option<Self> {
        let zone =
            Self { name: string(expr).unwrap_or_default().to_owned(), sql: Some(atom(expr).to_string()) };
        free_columns(expr).is_empty().then_some(zone)
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.sql == other.sql
    }

    pub fn is_utc(&self) -> bool {
        ["utc", "etc/utc", "gmt", "etc/gmt", "uct", "zulu"].contains(&&*self.name.to_ascii_lowercase())
    }

    pub fn is_fixed(&self) -> bool {
        self.slack_hours(i16::MIN, false) == 0
    }

    /// The largest change of offset from a year on, in hours. With `at_midnight`, only the changes that repeat
    /// or skip a midnight count: no other can put an instant on the wrong side of the start of a day.
    pub fn slack_hours(&self, since: i16, at_midnight: bool) -> i64 {
        if self.is_utc() {
            return 0;
        }
        let Ok(zone) = TimeZone::get(&self.name) else { return LARGEST_CHANGE_HOURS };
        let Ok(start) =
            TimeZone::UTC.to_timestamp(civil::date(since.clamp(1800, LAST_YEAR - 10), 1, 1).into())
        else {
            return LARGEST_CHANGE_HOURS;
        };
        let (mut before, mut slack) = (zone.to_offset(start), 0);
        for change in zone.following(start) {
            let (low, high) = (before.min(change.offset()), before.max(change.offset()));
            let (first, end) = (low.to_datetime(change.timestamp()), high.to_datetime(change.timestamp()));
            if first.year() > LAST_YEAR {
                break;
            }
            let midnight = Time::midnight();
            if !at_midnight
                || first.time() == midnight
                || (first.date() != end.date() && end.time() != midnight)
            {
                slack = slack.max((i64::from(high.seconds() - low.seconds()) + 3599) / 3600);
            }
            before = change.offset();
        }
        slack
    }

    pub fn describe(&self) -> String {
        match &self.sql {
            Some(sql) => format!("time zone {sql}"),
            None => format!("the session's time zone, {},", self.name),
        }
    }

    /// The wall-clock time of an instant here.
    pub fn to_local(&self, instant: &str) -> String {
        self.sql.as_ref().map_or_else(
            || format!("{instant}::timestamp"),
            |zone| format!("({instant} AT TIME ZONE {zone})"),
        )
    }

    /// The instant of a wall-clock `timestamp` here.
    pub fn to_instant(&self, local: &str) -> String {
        self.sql
            .as_ref()
            .map_or_else(|| format!("{local}::timestamptz"), |zone| format!("({local} AT TIME ZONE {zone})"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn slack(name: &str, since: i16, at_midnight: bool) -> i64 {
        Zone { name: name.to_owned(), sql: None }.slack_hours(since, at_midnight)
    }

    #[test]
    fn only_a_change_across_midnight_moves_the_start_of_a_day() {
        assert_eq!(slack("Europe/Berlin", 2020, true), 0);
        assert_eq!(slack("Europe/Berlin", 2020, false), 1);
        // Its clocks go back from 01:00 to 00:00, so midnight comes twice.
        assert_eq!(slack("America/Havana", 2020, true), 1);
        assert_eq!(slack("Pacific/Apia", 2010, true), 24);
        assert_eq!(slack("Etc/UTC", 1900, false), 0);
        assert_eq!(slack("no such zone", 2020, true), 24);
    }
}
