//! Bisection for the value at which a number changes the original's answer.
//!
//! A threshold that is worked out from other rows, such as a share of a sum, is no constant to try the neighbours of.
//! A rewrite with another threshold gives itself away on one side of the original's.

use afs_core::{Column, TypeCategory};

use super::sample::Sample;
use super::values::decimals;

/// The original's rows, and their digest.
pub(super) type Seen = (u64, u128);

pub(super) struct Bracket {
    sample: Sample,
    decimals: i32,
    /// Each in units of the last decimal.
    ends: [(i64, Option<Seen>); 2],
}

impl Bracket {
    /// The number is the sample's free value.
    pub fn new(sample: Sample, column: &Column, ends: [f64; 2]) -> Self {
        let scale = decimals(&column.base_type);
        let decimals =
            if column.category == TypeCategory::Decimal { scale.unwrap_or(2).clamp(0, 4) } else { 0 };
        Self {
            sample,
            decimals,
            ends: ends.map(|end| ((end.clamp(-1e12, 1e12) * 10_f64.powi(decimals)) as i64, None)),
        }
    }

    /// An end that has not been tried, or else the middle: by magnitude while the ends are far apart.
    fn point(&self) -> i64 {
        let [(a, _), (b, _)] = self.ends;
        let middle = || {
            let middle = (((a as f64).asinh() + (b as f64).asinh()) / 2.0).sinh() as i64;
            middle.max(a.min(b) + 1).min(a.max(b) - 1)
        };
        self.ends.iter().find(|(_, seen)| seen.is_none()).map_or_else(middle, |(end, _)| *end)
    }

    pub fn next(&self) -> Sample {
        let number = self.point() as f64 / 10_f64.powi(self.decimals);
        Sample { free: Some(format!("{number:.*}", self.decimals as usize)), ..self.sample.clone() }
    }

    /// Takes in the answer on [`next`](Self::next). `None` when there is no more to find.
    pub fn narrowed(mut self, seen: Seen) -> Option<Self> {
        let side = match self.ends.map(|(_, seen)| seen) {
            [None, _] => 0,
            [_, None] => 1,
            [Some(a), Some(b)] if a.0 != b.0 || a.0 != seen.0 => usize::from(seen.0 != a.0),
            // An answer that changes with every value has no threshold to find.
            known => known.iter().position(|known| *known == Some(seen))?,
        };
        self.ends[side] = (self.point(), Some(seen));
        let [(a, low), (b, high)] = self.ends;
        (low != high && a.abs_diff(b) > 1).then_some(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_sides_of_a_threshold_are_tried() {
        let (mut bracket, mut tried) =
            (Some(Bracket::new(Sample::default(), &Column::default(), [1e6, -3.0])), Vec::new());
        while let Some(open) = bracket {
            let number: i64 = open.next().free.unwrap().parse().unwrap();
            tried.push(number);
            bracket = open.narrowed((u64::from(number > 4321), number as u128));
        }
        assert!(tried.contains(&4321) && tried.contains(&4322) && tried.len() < 22, "{tried:?}");
    }
}
