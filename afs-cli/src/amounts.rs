//! Times and sizes as flags give them.

use std::time::Duration;

/// `90s` or `2m`; a bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).map_err(|cause| cause.to_string()),
        Err(_) => humantime::parse_duration(text).map_err(|cause| cause.to_string()),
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
    fn a_bare_number_is_seconds() {
        assert_eq!(duration("1.5"), Ok(Duration::from_millis(1500)));
        assert_eq!(duration("2m"), Ok(Duration::from_secs(120)));
        assert!(duration("-1").is_err());
    }
}
