//! Figures as people read them.

use std::time::Duration;

/// Bytes in a megabyte, as PostgreSQL counts it.
pub const MB: f64 = 1_048_576.0;

/// A duration in milliseconds.
pub fn milliseconds(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1000.0
}

/// Milliseconds as a duration; less than none is none.
pub fn duration(ms: f64) -> Duration {
    Duration::try_from_secs_f64(ms.max(0.0) / 1000.0).unwrap_or(Duration::MAX)
}

/// A time given in milliseconds, such as `0.42 ms` or `2.30 s`.
pub fn time(ms: f64) -> String {
    if ms >= 1000.0 { format!("{} s", figure(ms / 1000.0)) } else { format!("{} ms", figure(ms)) }
}

/// A size given in bytes, such as `16 kB` or `12.9 MB`.
pub fn size(bytes: f64) -> String {
    match bytes.abs() {
        size if size >= 1024.0 * MB => format!("{} GB", figure(bytes / MB / 1024.0)),
        size if size >= MB => format!("{} MB", figure(bytes / MB)),
        _ => format!("{:.0} kB", bytes / 1024.0),
    }
}

/// A speedup, such as `1.35x` or `212x`.
pub fn times(ratio: f64) -> String {
    format!("{}x", figure(ratio))
}

fn figure(value: f64) -> String {
    let decimals = usize::from(value.abs() < 100.0) + usize::from(value.abs() < 10.0);
    format!("{value:.decimals$}")
}
