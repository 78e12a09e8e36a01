//! Reading the input's numbers, and writing numbers for people.

use std::fmt;

use serde::de::{Deserializer, Error, Unexpected, Visitor};

/// Far past any real counter, and small enough that no product of inputs is infinite.
const LARGEST: f64 = 1e18;

/// The numbers that one field accepts.
#[derive(Clone, Copy)]
struct Range {
    expected: &'static str,
    most: f64,
    whole: bool,
}

const COUNT: Range = Range { expected: "a whole number from 0 to 1e18", most: LARGEST, whole: true };
const AMOUNT: Range = Range { expected: "a number from 0 to 1e18", most: LARGEST, whole: false };
const FRACTION: Range = Range { expected: "a number from 0 to 1", most: 1.0, whole: false };

impl Range {
    fn check<E: Error>(self, value: f64, shown: Unexpected<'_>) -> Result<Option<f64>, E> {
        if (0.0..=self.most).contains(&value) && (!self.whole || value.fract() == 0.0) {
            Ok(Some(value))
        } else {
            Err(E::invalid_value(shown, &self))
        }
    }

    fn required<'de, D: Deserializer<'de>>(self, json: D) -> Result<f64, D::Error> {
        json.deserialize_any(self)?.ok_or_else(|| D::Error::invalid_type(Unexpected::Unit, &self))
    }
}

impl Visitor<'_> for Range {
    type Value = Option<f64>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.expected)
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<Option<f64>, E> {
        self.check(value as f64, Unexpected::Unsigned(value))
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<Option<f64>, E> {
        self.check(value as f64, Unexpected::Signed(value))
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<Option<f64>, E> {
        self.check(value, Unexpected::Float(value))
    }

    fn visit_unit<E: Error>(self) -> Result<Option<f64>, E> {
        Ok(None)
    }
}

pub(crate) fn count<'de, D: Deserializer<'de>>(json: D) -> Result<u64, D::Error> {
    Ok(COUNT.required(json)? as u64)
}

pub(crate) fn amount<'de, D: Deserializer<'de>>(json: D) -> Result<f64, D::Error> {
    AMOUNT.required(json)
}

pub(crate) fn optional_count<'de, D: Deserializer<'de>>(json: D) -> Result<Option<u64>, D::Error> {
    Ok(json.deserialize_any(COUNT)?.map(|value| value as u64))
}

pub(crate) fn optional_amount<'de, D: Deserializer<'de>>(json: D) -> Result<Option<f64>, D::Error> {
    json.deserialize_any(AMOUNT)
}

pub(crate) fn optional_fraction<'de, D: Deserializer<'de>>(json: D) -> Result<Option<f64>, D::Error> {
    json.deserialize_any(FRACTION)
}

/// `part / whole`, and nothing of nothing is nothing.
pub(crate) fn share(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

/// A sum that starts from positive zero, which `Iterator::sum` does not.
pub(crate) fn total(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().fold(0.0, |sum, value| sum + value)
}

/// Drops binary noise, so that 0.2 + 0.1 is not over a threshold of 0.3.
pub(crate) fn tidy(value: f64) -> f64 {
    (value * 1e9).round() / 1e9
}

/// Milliseconds in the unit that suits them, such as `4.2 min`.
pub fn duration(ms: f64) -> String {
    let units = [(3_600_000.0, "h"), (60_000.0, "min"), (1_000.0, "s")];
    match units.into_iter().find(|(size, _)| ms.abs() >= *size) {
        Some((size, unit)) => format!("{:.1} {unit}", ms / size),
        None => format!("{ms:.0} ms"),
    }
}
