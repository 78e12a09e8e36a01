//! The values at which a type's operations break, whatever the statement's constants.

use afs_core::{Column, TypeCategory};

use super::candidates::whole_digits;

/// Digits that run together, negative divisors, halves, and what rounds twice or has no short binary form.
const NUMBERS: &str = "11 -2 12 -3 23 -10 -7 -100 111 6 9 99 101 1000 -1000";
const FRACTIONS: &str = "-0.5 1.5 0.445 -1.5 1.005 0.1 0.9999 0.123456789123 0.0000001";
/// Letters whose cases do not pair off, more bytes than letters, blanks, escapes, and numbers' other spellings.
const TEXTS: [&str; 22] = [
    "aa", "11", "É", "σ", "ς", "ß", "İ", "😀", "e\u{301}", " ", "a  b", "a\t", "a\nb", "a\\b", "a'b", "a\"b",
    "_", "Z", "-1", "1.5", "a-b", "a.b.c",
];
/// Weeks that belong to another year, months of each length, leap days, days whose digits run together, the turns of
/// centuries and of the clock's seconds.
const DAYS: &str = "2024-01-01 2024-12-31 2025-01-01 2021-01-03 2020-12-31 2021-01-04 2023-01-01 2024-01-21 2024-01-22 \
    2024-01-29 2024-01-30 2024-02-01 2024-02-28 2023-02-28 2023-03-01 2024-03-31 2024-04-01 2024-04-30 2024-06-30 \
    2024-07-01 2024-01-11 2024-11-01 2025-01-15 2025-02-28 1999-12-31 1969-12-31 2038-01-20 2124-01-15";
/// The last moments of a day and a year, half a second, and the hours in which clocks are put forward and back.
const MOMENTS: [&str; 8] = [
    "2024-01-15 23:59:59.999999",
    "2024-12-31 23:59:59.999999",
    "2024-01-15 12:00:00.5",
    "2024-01-15 12:59:59",
    "2024-03-09 12:00:00",
    "2024-03-31 01:30:00",
    "2024-10-26 12:00:00",
    "2024-11-03 01:30:00",
];
const INTERVALS: [&str; 5] = ["30 days", "24:00:00", "1 year", "-00:00:01", "00:00:00.5"];
/// The ends of each integer type with their neighbours, the roots of those ends, and the first integers that each
/// float cannot hold.
const EXTREMES: &str = "32767 32768 -32768 -32769 46341 16777216 16777217 2147483646 2147483647 2147483648 -2147483648 \
    -2147483649 3037000500 9007199254740992 9007199254740993 9223372036854775806 9223372036854775807 -9223372036854775808";

/// What text or a document holds where it is read as a number.
pub(super) const SPELLED: [&str; 5] = ["1.5", "32768", "16777217", "2147483648", "9007199254740993"];

fn words(list: &str) -> impl Iterator<Item = String> {
    list.split_whitespace().map(str::to_owned)
}

/// Values that are awkward and make nothing fail, so that many can share a database.
pub(super) fn awkward(category: TypeCategory) -> Vec<String> {
    use TypeCategory as Type;
    let days = || words(DAYS).map(|day| day + " 00:00:00");
    match category {
        Type::Integer => words(NUMBERS).collect(),
        Type::Decimal => words(NUMBERS).chain(words(FRACTIONS)).collect(),
        // Sums of these are exact, so their order cannot matter.
        Type::Float => words(NUMBERS).chain(words("-0.5 1.5")).collect(),
        Type::Text => TEXTS.map(str::to_owned).into(),
        Type::Date => days().collect(),
        Type::Timestamp | Type::TimestampTz => days().chain(MOMENTS.map(str::to_owned)).collect(),
        Type::Interval => INTERVALS.map(str::to_owned).into(),
        Type::Uuid => vec!["abcdef00-0000-4000-8000-000000000001".to_owned()],
        _ => Vec::new(),
    }
}

/// Values that can make either statement fail, and are tried one at a time.
pub(super) fn extremes(column: &Column) -> Vec<String> {
    match column.category {
        TypeCategory::Integer => words(EXTREMES).collect(),
        TypeCategory::Decimal => {
            let greatest =
                whole_digits(&column.base_type).map(|digits| "9".repeat(digits.clamp(1, 100) as usize));
            words(EXTREMES).chain(greatest.into_iter().flat_map(|end| [format!("-{end}"), end])).collect()
        }
        // Greater ones would swallow the other terms of a sum.
        TypeCategory::Float => {
            words("16777216 16777217 2147483648").filter(|_| column.base_type != "real").collect()
        }
        TypeCategory::Text => [299, 300].map(|length| "a".repeat(length)).into(),
        _ => Vec::new(),
    }
}
