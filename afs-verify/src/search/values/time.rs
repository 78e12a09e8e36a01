//! Moments on either side of a constant, and at the edges of days, months, years and time zones.

use afs_core::TypeCategory;
use jiff::civil::{Date, DateTime, Time, date};
use jiff::{Span, ToSpan};

use super::candidates::Candidates;
use super::clues::Clues;

/// A Monday.
const BASE: Date = date(2024, 1, 15);

pub(super) fn ordinary(category: TypeCategory) -> Vec<String> {
    let days = [
        "2024-01-15",
        "2024-01-16",
        "2024-01-14",
        "2024-01-31",
        "2024-02-29",
        "2023-01-15",
        "2024-12-30",
        "2024-03-01",
        "2023-12-31",
        "2024-01-20",
    ];
    let moments = [
        "2024-01-15 00:00:00",
        "2024-01-15 12:00:00",
        "2024-01-16 00:00:00",
        "2024-01-15 23:59:59.5",
        "2024-01-16 03:30:00",
        "2024-01-15 12:00:30",
        "2024-01-31 22:00:00",
        "2024-03-10 06:30:00",
        "2024-03-30 12:00:00",
    ];
    let moments = moments.iter().filter(|_| category != TypeCategory::Date);
    let midnights = days.iter().map(|day| format!("{day} 00:00:00"));
    moments.map(|moment| (*moment).to_owned()).chain(midnights).collect()
}

pub(super) fn spare(n: usize) -> Option<String> {
    Some(format!("{} 00:00:00", date(2024, 4, 1).checked_add((n as i64).days()).ok()?))
}

pub(super) fn moved(text: &str, days: i64) -> Option<String> {
    let (moment, offset) = moment(text)?;
    let moved = moment.checked_add(days.days()).ok()?;
    Some(format!("{} {}{offset}", moved.date(), moved.time()))
}

/// The days on which the year, the month and the week around a moment turn, by either reckoning of weeks.
fn turns(moment: DateTime) -> impl Iterator<Item = DateTime> {
    let day = moment.start_of_day();
    let years = [day.first_of_year(), day.last_of_year()]
        .into_iter()
        .flat_map(|end| [-3, -1, 0, 1, 3].map(|by| (end, by)));
    let near = [-1, 1, 2, 3, 6, 7, -6, -7].map(|by| (day, by));
    years
        .chain(near)
        .chain([(day.last_of_month(), 0)])
        .map(|(from, by): (_, i64)| from.saturating_add(by.days()))
}

/// A moment and its offset from UTC as written. A year or a month stands for its start.
fn moment(text: &str) -> Option<(DateTime, &str)> {
    let offset =
        text.get(16..).and_then(|rest| rest.find(['+', '-', 'Z', ' '])).map_or(text.len(), |at| at + 16);
    let (local, offset) = text.split_at(offset);
    let padded = match local.len() {
        4 if local.parse().is_ok_and(|year: u16| (1900..2200).contains(&year)) => format!("{local}-01-01"),
        6 => format!("{local}01"),
        7 => format!("{local}-01"),
        _ => local.trim_end_matches('%').to_owned(),
    };
    Some((padded.parse().ok()?, offset))
}

/// An interval as the server prints it.
fn span(text: &str) -> Option<Span> {
    let words = text
        .trim_start_matches('-')
        .split(' ')
        .map(|word| if word.starts_with("mon") { "months" } else { word });
    words.collect::<Vec<_>>().join(" ").parse().ok()
}

pub(super) fn add_moments(candidates: &mut Candidates, category: TypeCategory, clues: &Clues) {
    let tick = if category == TypeCategory::Date { 1.day() } else { 1.microsecond() };
    let print = |moment: DateTime, suffix: &str| format!("{} {}{suffix}", moment.date(), moment.time());
    let around = |moment: DateTime| [moment, moment.saturating_sub(tick), moment.saturating_add(tick)];
    let numbers: Vec<i64> = clues.constants.iter().filter_map(|constant| constant.parse().ok()).collect();
    let mut spans: Vec<_> = clues.constants.iter().filter_map(|constant| span(constant)).collect();
    spans.extend(numbers.iter().filter(|days| (1..1000).contains(*days)).take(2).map(|days| days.days()));
    let is_zone = |text: &&String| {
        text.contains('/') && text.starts_with(char::is_alphabetic) || text.eq_ignore_ascii_case("utc")
    };
    let zones: Vec<_> = clues.constants.iter().filter(is_zone).map(|zone| format!(" {zone}")).collect();

    let mut anchors: Vec<_> = clues.constants.iter().filter_map(|constant| moment(constant)).collect();
    for &(anchor, offset) in &anchors {
        candidates.exact.push(print(anchor, offset));
        let day = anchor.start_of_day();
        let next_day = day.saturating_add(1.day());
        let ends =
            [1.month(), 1.year(), 1.week(), 3.months(), 1.hour()].map(|length| anchor.saturating_add(length));
        let suffixes =
            zones.iter().map(String::as_str).chain([offset]).chain(Some("").filter(|_| !offset.is_empty()));
        for suffix in suffixes {
            let near = around(anchor)
                .into_iter()
                .chain(around(next_day))
                .chain([day, day.saturating_add(12.hours())]);
            candidates.near.extend(near.map(|moment| print(moment, suffix)));
        }
        candidates.near.extend(
            ends[..2].iter().flat_map(|&end| [end, end.saturating_sub(tick)]).map(|end| print(end, offset)),
        );
        candidates.far.extend(
            ends[2..].iter().flat_map(|&end| [end, end.saturating_sub(tick)]).map(|end| print(end, offset)),
        );
        let shifts = [-1, -5, -13, -24, 1, 5, 19, 29].map(|hours: i64| anchor.saturating_add(hours.hours()));
        // A day short of forty years, leap days have put a count of days ahead of the calendar's age.
        let birthday = next_day.saturating_sub(40.years());
        let starts = [day.first_of_month(), day.first_of_year(), day.saturating_sub(1.year()), birthday];
        candidates.far.extend(shifts.into_iter().chain(starts).map(|moment| print(moment, offset)));
    }
    for &(anchor, offset) in anchors.iter().take(2) {
        candidates.edges.extend(turns(anchor).map(|moment| print(moment, offset)));
    }
    if anchors.is_empty() {
        anchors.push((BASE.into(), ""));
    }
    for (&(anchor, offset), span) in
        anchors.iter().take(3).flat_map(|anchor| spans.iter().map(move |span| (anchor, *span)))
    {
        let shifted = [anchor.saturating_add(span), anchor.saturating_sub(span)];
        // Adding months takes the last days of a long one to the same day.
        let late =
            shifted.into_iter().flat_map(|moment| [1, 2, 3].map(|by: i64| moment.saturating_add(by.days())));
        candidates.edges.extend(late.filter(|_| span.get_months() != 0).map(|moment| print(moment, offset)));
        candidates.near.extend(shifted.into_iter().flat_map(around).map(|moment| print(moment, offset)));
    }

    for age in numbers.iter().filter(|age| (2..=120).contains(*age)).take(2) {
        let birthday = anchors[0].0.saturating_sub(age.years());
        candidates.far.extend(around(birthday).map(|moment| print(moment, "")));
    }

    // A small number may be a month, a day of the month or of the week, an hour, or seconds since 1970.
    let year = anchors[0].0.year();
    for number in numbers
        .iter()
        .take(4)
        .flat_map(|&number| [number, number.saturating_add(1), number.saturating_sub(1)])
    {
        let small = i8::try_from(number).unwrap_or(-1);
        let days = [Date::new(year, small, 1), Date::new(year + 1, small, 28), Date::new(year, 1, small)];
        let weekday = (0..8).contains(&small).then(|| BASE.saturating_add((number - 1).days()));
        let days = days.into_iter().flatten().chain(weekday).map(DateTime::from);
        let hours = [0, 59].map(|minute| Time::new(small, minute, 0, 0)).into_iter().flatten();
        candidates
            .far
            .extend(days.chain(hours.map(|time| BASE.to_datetime(time))).map(|moment| print(moment, "")));
        let epoch = jiff::Timestamp::from_second(number).ok().filter(|_| number > 100_000_000);
        candidates.near.extend(epoch.map(|moment| moment.to_string()));
    }
}

pub(super) fn add_durations(candidates: &mut Candidates, category: TypeCategory, clues: &Clues) {
    for constant in &clues.constants {
        if category == TypeCategory::Time {
            let Ok(time) = constant.parse::<Time>() else { continue };
            candidates.exact.push(time.to_string());
            candidates.near.extend(
                [time.wrapping_sub(1.second()), time.wrapping_add(1.second())].map(|time| time.to_string()),
            );
        } else if span(constant).is_some() || constant.parse::<u32>().is_ok() {
            candidates.exact.push(constant.clone());
            candidates.near.extend(["+1", "-1"].map(|step| format!("{constant} {step} millisecond")));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn constants_are_read_as_the_server_prints_them() {
        assert_eq!(
            moment("2025-03-10 08:00:00.5-05"),
            Some((date(2025, 3, 10).at(8, 0, 0, 500_000_000), "-05"))
        );
        assert_eq!(moment("2025-03"), Some((date(2025, 3, 1).into(), "")));
        assert_eq!(moment("1995"), Some((date(1995, 1, 1).into(), "")));
        assert_eq!(moment("pending"), None);
        for (text, expected) in
            [("1 mon", 1.month()), ("3 mons", 3.months()), ("1 month", 1.month()), ("02:00:00", 2.hours())]
        {
            assert_eq!(span(text).map(Span::fieldwise), Some(expected.fieldwise()), "{text}");
        }
    }
}
