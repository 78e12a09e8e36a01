use std::fmt;

use serde_json::Value;

use crate::field::Field;

/// How an attempt ended.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// At least twice as fast.
    Win,
    /// At least 1.1 times as fast.
    Improved,
    /// No change that can be told from noise, or none measured.
    Neutral,
    /// Below 0.95 times the original's speed.
    Regression,
    /// It returned other rows.
    Fail,
    /// It did not run.
    Error,
    /// A status of some other tool, kept as it is spelled.
    Other(String),
}

pub(crate) const KNOWN: [Status; 6] =
    [Status::Win, Status::Improved, Status::Neutral, Status::Regression, Status::Fail, Status::Error];

impl Status {
    /// The status of an attempt that ran and returned the right rows.
    pub fn of_speedup(speedup: Option<f64>) -> Self {
        match speedup {
            Some(speedup) if speedup >= 2.0 => Self::Win,
            Some(speedup) if speedup >= 1.1 => Self::Improved,
            Some(speedup) if speedup < 0.95 => Self::Regression,
            _ => Self::Neutral,
        }
    }

    /// The status as it is written.
    pub fn as_str(&self) -> &str {
        match self {
            Self::Win => "WIN",
            Self::Improved => "IMPROVED",
            Self::Neutral => "NEUTRAL",
            Self::Regression => "REGRESSION",
            Self::Fail => "FAIL",
            Self::Error => "ERROR",
            Self::Other(name) => name,
        }
    }

    /// Whether the attempt made the query faster.
    pub fn is_gain(&self) -> bool {
        matches!(self, Self::Win | Self::Improved)
    }

    /// One of the six statuses, in any case.
    pub(crate) fn known(name: &str) -> Option<Self> {
        KNOWN.into_iter().find(|status| status.as_str().eq_ignore_ascii_case(name.trim()))
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl serde::Serialize for Status {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl Field for Option<Status> {
    fn read(value: Value) -> Result<Self, Value> {
        let as_spelled = |name: String| {
            Status::known(&name).filter(|status| status.as_str() == name).unwrap_or(Status::Other(name))
        };
        Ok(Option::<String>::read(value)?.map(as_spelled))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_threshold_belongs_to_the_status_above_it() {
        let statuses = [2.0, 1.999, 1.1, 1.099, 0.95, 0.949].map(|speedup| Status::of_speedup(Some(speedup)));
        let expected = ["WIN", "IMPROVED", "IMPROVED", "NEUTRAL", "NEUTRAL", "REGRESSION"];
        assert_eq!(statuses.map(|status| status.to_string()), expected);
        assert_eq!(Status::of_speedup(None), Status::Neutral);
    }
}
