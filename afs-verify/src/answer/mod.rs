//! Answers, and whether one of them is an answer that the original statement could have given.

mod expectation;
mod fit;
mod spool;
mod value;

use afs_core::verify::Row;
use afs_core::{Result, ResultColumn, RowSink, TableName};
use xxhash_rust::xxh3::{xxh3_128, xxh3_128_with_seed};

pub(crate) use expectation::{Expectation, Mismatch};
pub(crate) use fit::Flaw;
use spool::Spool;

/// The columns of one part of an answer.
#[derive(Clone, Debug)]
pub(crate) struct Layout {
    /// The table whose rows these are after a write; `None` for the rows that the statement returns.
    pub table: Option<TableName>,
    pub columns: Vec<ResultColumn>,
}

/// Rows in the order of their arrival. Past a few megabytes they are kept in a temporary file.
#[derive(Default)]
pub(crate) struct RowSet {
    spool: Spool,
    pub count: u64,
    sequence: u128,
    bag: u128,
}

impl RowSet {
    fn push(&mut self, record: &[u8]) -> Result<()> {
        let hash = xxh3_128(record);
        self.bag = self.bag.wrapping_add(hash);
        self.sequence = self.sequence.wrapping_add(xxh3_128_with_seed(&hash.to_le_bytes(), self.count));
        self.count += 1;
        self.spool.push(record)
    }

    /// The first rows.
    pub fn head(&self, limit: usize) -> Result<Vec<Row>> {
        let (mut reader, mut record, mut rows) = (self.spool.read()?, Vec::new(), Vec::new());
        while rows.len() < limit && reader.next(&mut record)? {
            rows.push(decode(&record));
        }
        Ok(rows)
    }
}

/// What a statement returned and, after a write, what each table held.
pub(crate) struct Answer {
    pub parts: Vec<RowSet>,
    /// The rows that it returned or changed.
    pub affected: u64,
    record: Vec<u8>,
}

impl Answer {
    pub fn new(parts: usize) -> Self {
        Self { parts: (0..parts).map(|_| RowSet::default()).collect(), affected: 0, record: Vec::new() }
    }

    pub fn affecting(self, affected: u64) -> Self {
        Self { affected, ..self }
    }

    /// A hash of the rows, whatever their order.
    pub fn digest(&self) -> u128 {
        self.parts.iter().fold(0, |digest: u128, part| digest.rotate_left(7) ^ part.bag)
    }

    /// Whether both hold the very same rows and, if that matters, return them in the same order.
    pub fn is_identical(&self, other: &Self, ordered: bool) -> bool {
        self.digest() == other.digest() && (!ordered || self.parts[0].sequence == other.parts[0].sequence)
    }
}

impl RowSink for Answer {
    fn row(&mut self, result: usize, values: &[Option<&str>]) -> Result<()> {
        self.record.clear();
        for value in values {
            encode(&mut self.record, value.map(str::as_bytes));
        }
        self.parts.get_mut(result).map_or(Ok(()), |part| part.push(&self.record))
    }
}

/// Stands where a value's length would.
const NULL: u32 = u32::MAX;

fn encode(record: &mut Vec<u8>, value: Option<&[u8]>) {
    record.extend_from_slice(&value.map_or(NULL, |bytes| bytes.len() as u32).to_le_bytes());
    record.extend_from_slice(value.unwrap_or_default());
}

fn cells(mut record: &[u8]) -> impl Iterator<Item = Option<&[u8]>> {
    std::iter::from_fn(move || {
        let (length, rest) = record.split_first_chunk()?;
        let length = u32::from_le_bytes(*length);
        let (value, rest) = rest.split_at_checked(if length == NULL { 0 } else { length as usize })?;
        record = rest;
        Some((length != NULL).then_some(value))
    })
}

fn decode(record: &[u8]) -> Row {
    cells(record).map(|cell| cell.map(|bytes| String::from_utf8_lossy(bytes).into_owned())).collect()
}
