//! When two printed values are the same value.

use afs_core::{ResultColumn, TypeCategory};
use xxhash_rust::xxh3::xxh3_64_with_seed;

const DOUBLE_TOLERANCE: f64 = 1e-9;
/// Single-precision sums are added up in single precision, and drift much further.
const SINGLE_TOLERANCE: f64 = 1e-4;
/// A decimal with this many digits after the point came from a division or a float, and was rounded.
const ROUNDED_DIGITS: usize = 9;
/// A division keeps about 16 digits. A decimal this long was rounded by one, if it has a long fraction or another
/// than its partner; and so was a whole number of the second length.
const QUOTIENT_DIGITS: (usize, usize) = (16, 18);
/// The longest printed double that shows no sign of rounding.
const SHORT_BYTES: usize = 12;

/// How the values of a column are compared.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Likeness {
    Exact,
    /// Equal within this relative error.
    Float(f64),
    /// Equal whatever the scale.
    Decimal,
    /// Text with decimals inside: an array or a document.
    Composite,
}

impl Likeness {
    pub fn of(column: &ResultColumn) -> Self {
        let name = column.type_name.as_str();
        match column.category {
            TypeCategory::Float if name == "real" || name == "float" => Self::Float(SINGLE_TOLERANCE),
            TypeCategory::Float => Self::Float(DOUBLE_TOLERANCE),
            TypeCategory::Decimal => Self::Decimal,
            TypeCategory::Json | TypeCategory::Jsonb => Self::Composite,
            TypeCategory::Array if ["numeric[]", "real[]", "double precision[]"].contains(&name) => {
                Self::Composite
            }
            // DuckDB's lists, structs and maps.
            TypeCategory::Array | TypeCategory::Other
                if ["double", "float", "decimal"].iter().any(|inner| {
                    name.starts_with(&format!("{inner}["))
                        || name.contains(&format!(" {}", inner.to_uppercase()))
                }) =>
            {
                Self::Composite
            }
            _ => Self::Exact,
        }
    }

    pub fn same(self, a: Option<&[u8]>, b: Option<&[u8]>) -> bool {
        let (Some(a), Some(b)) = (a, b) else { return a == b };
        a == b
            || match self {
                Self::Exact => false,
                Self::Float(tolerance) => close(a, b, tolerance),
                Self::Decimal => same_decimal(a, b),
                Self::Composite => {
                    let (a, b) = (pieces(a), pieces(b));
                    a.len() == b.len() && a.iter().zip(&b).all(|(a, b)| a == b || same_decimal(a, b))
                }
            }
    }

    /// Folds what has to match exactly into `hash`, and returns a number that sorts like values together.
    pub fn sort_key(self, value: Option<&[u8]>, hash: &mut u64) -> Option<u64> {
        let mut absorb = |bytes: &[u8]| *hash = xxh3_64_with_seed(bytes, *hash);
        let magnitude = match (self, value) {
            (Self::Exact, _) => {
                absorb(value.unwrap_or(b"\0"));
                return None;
            }
            (Self::Composite, Some(text)) => {
                let sum = |sum, piece: &[u8]| {
                    number(piece).map(|number| sum + number).unwrap_or_else(|| {
                        absorb(piece);
                        sum
                    })
                };
                pieces(text).into_iter().fold(0.0, sum)
            }
            _ => value.and_then(number).unwrap_or(f64::NAN),
        };
        // Adding zero turns -0 into 0.
        let bits = (magnitude + 0.0).to_bits();
        Some(if bits >> 63 == 1 { !bits } else { bits | 1 << 63 })
    }
}

fn number(text: &[u8]) -> Option<f64> {
    str::from_utf8(text).ok()?.parse().ok().filter(|number: &f64| number.is_finite())
}

fn close(a: &[u8], b: &[u8], tolerance: f64) -> bool {
    // The floor allows for a sum that cancels to nearly zero.
    let within = |(a, b): (f64, f64)| (a - b).abs() <= tolerance * a.abs().max(b.abs()).max(1e-2);
    // Rounding leaves a double with many digits. Two short ones that are far apart are different numbers,
    // such as seconds since 1970 with and without their fraction.
    let is_short = tolerance <= DOUBLE_TOLERANCE && a.len().max(b.len()) <= SHORT_BYTES;
    let is_apart = |(a, b): (f64, f64)| is_short && (a - b).abs() > 0.05;
    number(a).zip(number(b)).is_some_and(|pair| within(pair) && !is_apart(pair))
}

fn same_decimal(a: &[u8], b: &[u8]) -> bool {
    fn split(text: &[u8]) -> (&[u8], &[u8]) {
        let point = text.iter().position(|&byte| byte == b'.').unwrap_or(text.len());
        let fraction = text.get(point + 1..).unwrap_or_default();
        let digits = fraction.iter().rposition(|&byte| byte != b'0').map_or(0, |last| last + 1);
        (&text[..point], &fraction[..digits])
    }
    let (left, right) = (split(a), split(b));
    let rounded = left.1.len().max(right.1.len()) >= ROUNDED_DIGITS;
    let fraction = left.1.len().max(right.1.len());
    let is_quotient =
        left.0.len() + fraction >= QUOTIENT_DIGITS.0 && (fraction > 3 || left.1.len() != right.1.len());
    let is_cut = (is_quotient || left.0.len() >= QUOTIENT_DIGITS.1) && close(a, b, 1e-14);
    number(a).is_some() && (left == right || is_cut || rounded && close(a, b, DOUBLE_TOLERANCE))
}

/// Cuts text into its numbers and what lies between them. Quoted strings stay whole.
fn pieces(text: &[u8]) -> Vec<&[u8]> {
    let (mut pieces, mut start) = (Vec::new(), 0);
    let (mut quoted, mut escaped, mut in_number) = (false, false, false);
    for (at, &byte) in text.iter().enumerate() {
        let numeric = !quoted && (byte.is_ascii_digit() || byte == b'.' || byte == b'-');
        if numeric != in_number {
            pieces.push(&text[start..at]);
            (start, in_number) = (at, numeric);
        }
        quoted ^= byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
    }
    pieces.push(&text[start..]);
    pieces
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_is_forgiven_and_nothing_else() {
        let double = Likeness::Float(DOUBLE_TOLERANCE);
        for (likeness, a, b, same) in [
            (double, "0.30000000000000004", "0.3", true),
            (double, "5.5e-17", "0", true),
            (double, "1.0001", "1", false),
            (double, "1705363199.5", "1705363199", false),
            (double, "1705363199.0000002", "1705363199", true),
            (double, "Infinity", "1e308", false),
            (Likeness::Decimal, "1.50", "1.5", true),
            (Likeness::Decimal, "100", "1", false),
            (Likeness::Decimal, "0.99999999999999999999", "1", true),
            (Likeness::Decimal, "123456789012345.01", "123456789012345.02", false),
            (Likeness::Decimal, "92233720368547758.1", "92233720368547758.07", true),
            (Likeness::Decimal, "1431655767.33333334", "1431655767.33333333", true),
            (Likeness::Decimal, "9007199254740993", "9007199254740990", false),
            (Likeness::Composite, r#"{"a": 0.30000000000000004}"#, r#"{"a": 0.3}"#, true),
            (Likeness::Composite, r#"{"a": "1.0"}"#, r#"{"a": "1"}"#, false),
            (Likeness::Exact, "1.0", "1", false),
        ] {
            assert_eq!(likeness.same(Some(a.as_bytes()), Some(b.as_bytes())), same, "{a} and {b}");
        }
        assert!(!Likeness::Exact.same(None, Some(b"")));
    }
}
