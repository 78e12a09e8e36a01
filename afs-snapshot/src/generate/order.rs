//! Chance that depends on a row's number alone.

/// Of each run of this many rows, the first few keep their places.
const LANES: u64 = 64;

/// A well-mixed number from two, as in SplitMix64.
pub(super) fn hash(salt: u64, number: u64) -> u64 {
    let mut mixed = salt.wrapping_add(number.wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15));
    mixed = (mixed ^ (mixed >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    mixed ^ (mixed >> 31)
}

/// The same, from 0 up to 1.
pub(super) fn uniform(salt: u64, number: u64) -> f64 {
    (hash(salt, number) >> 11) as f64 / (1_u64 << 53) as f64
}

/// A salt that a name decides, so that a new column changes no other's values.
pub(super) fn salt(outer: u64, name: &str) -> u64 {
    name.bytes().fold(outer, |salt, byte| hash(salt, byte.into()))
}

/// `number * factor / divisor`, rounded down.
pub(super) fn scale(number: u64, factor: u64, divisor: u64) -> u64 {
    match number.checked_mul(factor) {
        Some(product) => product / divisor.max(1),
        None => (u128::from(number) * u128::from(factor) / u128::from(divisor.max(1))) as u64,
    }
}

/// Gives each row a rank of its own, with a chosen correlation between the two: that share of the rows keep their
/// places, and the others are shuffled among themselves.
pub(super) struct Order {
    rows: u64,
    staying: u64,
    moving: u64,
    is_reversed: bool,
    /// Odd factors, each with its inverse.
    keys: [(u64, u64); 3],
}

impl Order {
    pub fn new(rows: u64, correlation: f64, salt: u64) -> Self {
        let staying = ((correlation.abs() * LANES as f64).round() as u64).min(LANES);
        let moving = rows / LANES * (LANES - staying) + (rows % LANES).saturating_sub(staying);
        // Each of Newton's steps doubles the bits that are right.
        let inverse =
            |key: u64| (0..5).fold(key, |it, _| it.wrapping_mul(2_u64.wrapping_sub(key.wrapping_mul(it))));
        let keys = [0, 1, 2].map(|nth| hash(salt, nth) | 1).map(|key| (key, inverse(key)));
        Self { rows, staying, moving, is_reversed: correlation < 0.0, keys }
    }

    pub fn rank(&self, row: u64) -> u64 {
        let rank = self.shuffle(row, false);
        if self.is_reversed { self.rows - 1 - rank } else { rank }
    }

    pub fn row(&self, rank: u64) -> u64 {
        self.shuffle(if self.is_reversed { self.rows - 1 - rank } else { rank }, true)
    }

    /// Each step is one-to-one below a power of two, and is repeated until it lands among the moving rows.
    fn shuffle(&self, place: u64, backward: bool) -> u64 {
        let Some(lane) = (place % LANES).checked_sub(self.staying) else { return place };
        let (width, bits) = (LANES - self.staying, self.moving.next_power_of_two().ilog2().max(2));
        let (mut number, mask) = (place / LANES * width + lane, (1 << bits) - 1);
        let fold = |number: u64| number ^ number >> bits.div_ceil(2);
        loop {
            number = match backward {
                false => self
                    .keys
                    .iter()
                    .fold(number, |it, (key, _)| fold(it.wrapping_add(key >> 7).wrapping_mul(*key) & mask)),
                true => self.keys.iter().rfold(number, |it, (key, inverse)| {
                    fold(it).wrapping_mul(*inverse).wrapping_sub(key >> 7) & mask
                }),
            };
            if number < self.moving {
                return number / width * LANES + self.staying + number % width;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_rank_is_given_once_and_the_correlation_is_met() {
        for rows in [1, 2, 63, 65, 1000, 20_001] {
            for wanted in [0.0, 0.5, -0.8, 1.0] {
                let order = Order::new(rows, wanted, hash(rows, 1));
                let mut ranks = Vec::from_iter((0..rows).map(|row| order.rank(row)));
                let squares: f64 =
                    ranks.iter().zip(0..).map(|(rank, row)| (rank.abs_diff(row) as f64).powi(2)).sum();
                let found = 1.0 - 6.0 * squares / (rows as f64).powi(3);
                assert!(rows < 20_000 || (found - wanted).abs() < 0.03, "{found} for {wanted}");
                assert!(ranks.iter().map(|rank| order.row(*rank)).eq(0..rows));
                ranks.sort_unstable();
                assert!(ranks.into_iter().eq(0..rows));
            }
        }
    }
}
