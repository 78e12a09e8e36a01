//! From values to places along an axis, and the round values to label it with.

const MOST_TICKS: usize = 6;
/// Keeps marks clear of the ends, as a share of the range.
const MARGIN: f64 = 0.05;

pub(super) struct Scale {
    logarithmic: bool,
    low: f64,
    high: f64,
}

impl Scale {
    /// Exactly as wide as its values.
    pub fn linear(values: impl Iterator<Item = f64>) -> Self {
        let (low, high) = extent(values);
        Self { logarithmic: false, low, high: if high > low { high } else { low + 1.0 } }
    }

    /// It spans a factor of two at least, so that noise does not look like a difference.
    pub fn logarithmic(values: impl Iterator<Item = f64>) -> Self {
        let (low, high) = extent(values.map(f64::log10));
        let margin = (MARGIN * (high - low)).max((2_f64.log10() - (high - low)) / 2.0);
        Self { logarithmic: true, low: low - margin, high: high + margin }
    }

    /// A value's place, from 0 to 100.
    pub fn percent(&self, value: f64) -> f64 {
        let value = if self.logarithmic { value.log10() } else { value };
        let percent = 100.0 * (value - self.low) / (self.high - self.low);
        if percent.is_nan() { 0.0 } else { percent.clamp(0.0, 100.0) }
    }

    pub fn ticks(&self) -> Vec<f64> {
        if !self.logarithmic {
            return even_ticks(self.low, self.high);
        }
        let (low, high) = (10_f64.powf(self.low), 10_f64.powf(self.high));
        let multiples = |factors: &[f64]| -> Vec<f64> {
            let decades = (self.low.floor() as i32..=self.high.ceil() as i32).map(|power| 10_f64.powi(power));
            let all = decades.flat_map(|decade| factors.iter().map(move |factor| factor * decade));
            all.filter(|tick| (low..=high).contains(tick)).collect()
        };
        match multiples(&[1.0, 2.0, 5.0]) {
            fine if fine.len() < 3 => even_ticks(low, high),
            fine if fine.len() <= MOST_TICKS => fine,
            _ if multiples(&[1.0, 3.0]).len() <= MOST_TICKS => multiples(&[1.0, 3.0]),
            _ => {
                let coarse = multiples(&[1.0]);
                coarse.iter().copied().step_by(coarse.len().div_ceil(MOST_TICKS).max(1)).collect()
            }
        }
    }
}

fn extent(values: impl Iterator<Item = f64>) -> (f64, f64) {
    let finite = values.filter(|value| value.is_finite()).map(|value| (value, value));
    finite.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or((0.0, 0.0))
}

fn even_ticks(low: f64, high: f64) -> Vec<f64> {
    let least = (high - low) / (MOST_TICKS - 1) as f64;
    let decade = 10_f64.powf(least.log10().floor());
    let step = [1.0, 2.0, 5.0]
        .into_iter()
        .map(|factor| factor * decade)
        .find(|step| *step >= least)
        .unwrap_or(10.0 * decade);
    let ticks = (0..MOST_TICKS).map(|n| ((low / step).ceil() + n as f64) * step);
    ticks.filter(|tick| *tick <= high).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_are_round_and_few() {
        let ticks = |values: &[f64]| Scale::logarithmic(values.iter().copied()).ticks();
        assert_eq!(ticks(&[0.8, 5400.0]), [1.0, 10.0, 100.0, 1000.0]);
        assert_eq!(ticks(&[1.0, 9.9]), [1.0, 2.0, 5.0, 10.0]);
        assert_eq!(ticks(&[50.0, 52.0]), [40.0, 50.0, 60.0, 70.0]);
        assert_eq!(Scale::linear([0.0, 100.0].into_iter()).ticks(), [0.0, 20.0, 40.0, 60.0, 80.0, 100.0]);
    }

    #[test]
    fn any_values_have_a_place() {
        for values in
            [&[][..], &[0.0], &[-1.0, f64::NAN], &[f64::MIN_POSITIVE, f64::MAX], &[f64::MIN, f64::MAX]]
        {
            for scale in [Scale::logarithmic(values.iter().copied()), Scale::linear(values.iter().copied())] {
                assert!(values.iter().all(|value| (0.0..=100.0).contains(&scale.percent(*value))));
                assert!(scale.ticks().len() <= MOST_TICKS);
            }
        }
    }
}
