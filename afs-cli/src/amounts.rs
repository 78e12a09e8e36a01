//! Times and sizes as flags give them.

use std::time::Duration;

/// `90s` or `2m`; a bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).map_err(|cause| cause.to_string()),
        Err(_) => humantime::parse_duration(text).map_err(|_| "write a time such as 90s or 2m".to_owned()),
    }
}

/// `100MB`, counted in powers of two as PostgreSQL does.
pub fn size(text: &str) -> Result<u64, String> {
    let lower = text.trim().to_lowercase();
    let number = lower.trim_end_matches(char::is_alphabetic);
    let unit = lower[number.len()..].trim_end_matches('b').trim_end_matches('i');
    let binary = if unit.is_empty() { number.trim().to_owned() } else { format!("{number}{unit}ib") };
    binary
        .parse()
        .map(|size: bytesize::ByteSize| size.as_u64())
        .map_err(|_| "write a size such as 100MB".to_owned())
}

/// Like [`size`]. A bare number of bytes that is less than one page has most likely lost its unit.
pub(crate) fn budget(text: &str) -> Result<u64, String> {
    match text.trim().parse::<u64>() {
        Ok(bytes @ 1..8192) => Err(format!("that is {bytes} bytes; write its unit, such as {bytes}MB")),
        _ => size(text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_megabyte_is_two_to_the_twentieth() {
        for text in ["100MB", "100 mb", "100MiB", "100M", "104857600"] {
            assert_eq!(size(text), Ok(100 << 20), "{text}");
        }
        assert!(size("lots").is_err());
    }

    #[test]
    fn a_small_budget_needs_its_unit() {
        assert!(budget("100").is_err());
        assert_eq!(["0", "100B", "1048576"].map(budget), [Ok(0), Ok(100), Ok(1 << 20)]);
    }

    #[test]
    fn a_bare_number_is_seconds() {
        assert_eq!(duration("1.5"), Ok(Duration::from_millis(1500)));
        assert_eq!(duration("2m"), Ok(Duration::from_secs(120)));
        assert!(duration("-1").is_err());
    }
}
