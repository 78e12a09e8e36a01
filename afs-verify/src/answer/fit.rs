//! Whether some rows fit the rows that were expected.

use afs_core::{Result, ResultColumn};
use xxhash_rust::xxh3::xxh3_128;

use super::spool::Sorter;
use super::value::Likeness;
use super::{Row, RowSet, cells, decode, encode};

/// How many unmatched rows get a second chance. Rounding can sort a few rows away from their partners.
const STRAYS: usize = 1000;
const STRAY_BYTES: usize = 8 << 20;

/// Which positions an expected row may take.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Order {
    /// Any.
    Any,
    /// Only its own.
    Strict,
    /// Those of the rows that it ties with. After its columns each row has its rank, then the `OFFSET`; the
    /// rows before the offset and the ties after the limit are there too.
    Ranked,
}

/// How rows fail to fit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Flaw {
    Count,
    Values,
    Order,
}

/// Rows that found no partner.
#[derive(Default)]
pub(super) struct Strays {
    pub expected: Vec<Row>,
    pub actual: Vec<Row>,
}

/// A comparison on some of the columns.
pub(super) struct Fit<'a> {
    pub expected: &'a RowSet,
    pub columns: &'a [ResultColumn],
    pub compared: &'a [bool],
    pub order: Order,
}

impl Fit<'_> {
    /// Whether each actual row has an expected row of its own. The caller compares the counts.
    pub fn holds(&self, actual: &RowSet) -> Result<bool> {
        let alike = self.order == Order::Any
            && self.expected.count == actual.count
            && self.digest(self.expected)? == self.digest(actual)?;
        Ok(alike || self.strays(actual)?.actual.is_empty())
    }

    fn chosen<'r>(&self, record: &'r [u8]) -> impl Iterator<Item = Option<&'r [u8]>> {
        cells(record).zip(self.compared).filter_map(|(cell, compared)| compared.then_some(cell))
    }

    fn digest(&self, rows: &RowSet) -> Result<u128> {
        let (mut reader, mut record, mut chosen) = (rows.spool.read()?, Vec::new(), Vec::new());
        let mut digest = 0u128;
        while reader.next(&mut record)? {
            chosen.clear();
            self.chosen(&record).for_each(|cell| encode(&mut chosen, cell));
            digest = digest.wrapping_add(xxh3_128(&chosen));
        }
        Ok(digest)
    }

    /// Sorts both sides and walks them together.
    pub fn strays(&self, actual: &RowSet) -> Result<Strays> {
        let compared = self.columns.iter().zip(self.compared).filter(|(_, compared)| **compared);
        let likeness: Vec<_> = compared.map(|(column, _)| Likeness::of(column)).collect();
        let key_length = 8 * (2 + likeness.iter().filter(|&&like| like != Likeness::Exact).count());
        let same = |a: &[u8], b: &[u8]| {
            let pairs = self.chosen(&a[key_length..]).zip(self.chosen(&b[key_length..]));
            a[..16] == b[..16] && pairs.zip(&likeness).all(|((a, b), like)| like.same(a, b))
        };

        let (mut left, mut right) = self.sorters(actual, &likeness)?;
        let (mut left, mut right) = (left.sorted()?, right.sorted()?);
        let (mut wanted, mut got) = (left.next()?, right.next()?);
        let (mut missing, mut extra) = (Kept::default(), Kept::default());
        while wanted.is_some() || got.is_some() {
            match (&wanted, &got) {
                (Some(a), Some(b)) if same(a, b) => (wanted, got) = (left.next()?, right.next()?),
                (Some(a), b) if b.as_ref().is_none_or(|b| a < b) => {
                    missing.keep(std::mem::replace(&mut wanted, left.next()?));
                }
                _ => extra.keep(std::mem::replace(&mut got, right.next()?)),
            }
        }
        if !extra.overflowed {
            extra.records.retain(|b| {
                let partner = missing.records.iter().position(|a| same(a, b));
                partner.map(|at| missing.records.remove(at)).is_none()
            });
        }
        let row =
            |record: &Vec<u8>| decode(&record[key_length..]).into_iter().take(self.columns.len()).collect();
        let rows = |kept: Kept| kept.records.iter().map(row).collect();
        Ok(Strays { expected: rows(missing), actual: rows(extra) })
    }

    /// Each side's rows behind a key: the group of positions, a hash of the exact values, then the numbers.
    fn sorters(&self, actual: &RowSet, likeness: &[Likeness]) -> Result<(Sorter, Sorter)> {
        let mut keyed = Vec::new();
        let mut add = |sorter: &mut Sorter, group: u64, record: &[u8]| {
            let mut hash = 0;
            keyed.clear();
            keyed.extend_from_slice(&group.to_be_bytes());
            keyed.extend_from_slice(&[0; 8]);
            for (cell, like) in self.chosen(record).zip(likeness) {
                keyed.extend(like.sort_key(cell, &mut hash).into_iter().flat_map(u64::to_be_bytes));
            }
            keyed[8..16].copy_from_slice(&hash.to_be_bytes());
            keyed.extend_from_slice(record);
            sorter.push(&keyed)
        };
        let trailing = |record: &[u8], nth: usize| {
            let cell = cells(record).nth(self.columns.len() + nth).flatten();
            cell.and_then(|text| str::from_utf8(text).ok()?.parse().ok()).unwrap_or(0u64)
        };

        let (mut left, mut right) = (Sorter::default(), Sorter::default());
        let (mut expected, mut actual) = (self.expected.spool.read()?, actual.spool.read()?);
        let (mut record, mut position) = (Vec::new(), 0);
        while expected.next(&mut record)? {
            let (group, offset) = match self.order {
                Order::Any => (0, 0),
                Order::Strict => (position, 0),
                Order::Ranked => (trailing(&record, 0), trailing(&record, 1)),
            };
            add(&mut left, group, &record)?;
            if position >= offset && actual.next(&mut record)? {
                add(&mut right, group, &record)?;
            }
            position += 1;
        }
        while actual.next(&mut record)? {
            add(&mut right, if self.order == Order::Any { 0 } else { u64::MAX }, &record)?;
        }
        Ok((left, right))
    }
}

#[derive(Default)]
struct Kept {
    records: Vec<Vec<u8>>,
    bytes: usize,
    overflowed: bool,
}

impl Kept {
    fn keep(&mut self, record: Option<Vec<u8>>) {
        self.overflowed |= self.records.len() >= STRAYS || self.bytes >= STRAY_BYTES;
        if let Some(record) = record.filter(|_| !self.overflowed) {
            self.bytes += record.len();
            self.records.push(record);
        }
    }
}
