//! Records that need not fit in memory, and their sorting.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::ops::Range;

use afs_core::{Error, Result};

const SPOOL_BYTES: usize = if cfg!(test) { 1 << 8 } else { 1 << 20 };
const RUN_BYTES: usize = if cfg!(test) { 1 << 11 } else { 16 << 20 };

fn failed(cause: io::Error) -> Error {
    Error::io("keep a large result in a temporary file", cause)
        .with_hint("free some space, or point TMPDIR at a larger disk")
}

/// Records that are written once and then read in order, by one reader at a time.
#[derive(Default)]
pub(super) struct Spool {
    file: Option<File>,
    tail: Vec<u8>,
}

impl Spool {
    pub fn push(&mut self, record: &[u8]) -> Result<()> {
        self.tail.extend_from_slice(&(record.len() as u32).to_le_bytes());
        self.tail.extend_from_slice(record);
        if self.tail.len() >= SPOOL_BYTES {
            self.flush().map_err(failed)?;
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        file.write_all(&std::mem::take(&mut self.tail))
    }

    pub fn read(&self) -> Result<Reader<'_>> {
        let Some(mut file) = self.file.as_ref() else { return Ok(Reader(Box::new(self.tail.as_slice()))) };
        file.rewind().map_err(failed)?;
        Ok(Reader(Box::new(BufReader::new(file).chain(self.tail.as_slice()))))
    }
}

pub(super) struct Reader<'a>(Box<dyn BufRead + 'a>);

impl Reader<'_> {
    /// Reads the next record; false at the end.
    pub fn next(&mut self, record: &mut Vec<u8>) -> Result<bool> {
        if self.0.fill_buf().map_err(failed)?.is_empty() {
            return Ok(false);
        }
        let mut length = [0; 4];
        self.0.read_exact(&mut length).map_err(failed)?;
        record.resize(u32::from_le_bytes(length) as usize, 0);
        self.0.read_exact(record).map_err(failed)?;
        Ok(true)
    }
}

/// An external merge sort, by bytes.
#[derive(Default)]
pub(super) struct Sorter {
    runs: Vec<Spool>,
    /// The next run's records, end to end.
    pending: Vec<u8>,
    places: Vec<Place>,
}

/// A pending record. Its first bytes settle nearly every comparison, with no visit to the record itself.
struct Place {
    start: u128,
    range: Range<usize>,
}

impl Sorter {
    pub fn push(&mut self, record: &[u8]) -> Result<()> {
        let (mut start, at) = ([0; 16], self.pending.len());
        start.iter_mut().zip(record).for_each(|(to, from)| *to = *from);
        self.places.push(Place { start: u128::from_be_bytes(start), range: at..at + record.len() });
        self.pending.extend_from_slice(record);
        if self.pending.len() + size_of_val(&self.places[..]) >= RUN_BYTES {
            self.end_run()?;
        }
        Ok(())
    }

    fn end_run(&mut self) -> Result<()> {
        let record = |place: &Place| &self.pending[place.range.clone()];
        self.places.sort_unstable_by(|a, b| a.start.cmp(&b.start).then_with(|| record(a).cmp(record(b))));
        let mut run = Spool::default();
        self.places.drain(..).try_for_each(|place| run.push(record(&place)))?;
        self.pending.clear();
        if run.file.is_some() {
            run.flush().map_err(failed)?;
        }
        self.runs.push(run);
        Ok(())
    }

    pub fn sorted(&mut self) -> Result<Merge<'_>> {
        self.end_run()?;
        (self.pending, self.places) = Default::default();
        let readers = self.runs.iter().map(Spool::read).collect::<Result<_>>()?;
        let mut merge = Merge { readers, heads: BinaryHeap::new() };
        (0..self.runs.len()).try_for_each(|run| merge.refill(run))?;
        Ok(merge)
    }
}

pub(super) struct Merge<'a> {
    readers: Vec<Reader<'a>>,
    heads: BinaryHeap<Reverse<(Vec<u8>, usize)>>,
}

impl Merge<'_> {
    fn refill(&mut self, run: usize) -> Result<()> {
        let mut record = Vec::new();
        if self.readers[run].next(&mut record)? {
            self.heads.push(Reverse((record, run)));
        }
        Ok(())
    }

    pub fn next(&mut self) -> Result<Option<Vec<u8>>> {
        let Some(Reverse((record, run))) = self.heads.pop() else { return Ok(None) };
        self.refill(run)?;
        Ok(Some(record))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn sorting_on_disk_agrees_with_sorting_in_memory(
            mut records in prop::collection::vec(prop::collection::vec(prop_oneof![9 => Just(0), 1 => any::<u8>()], 0..30), 0..200),
        ) {
            let mut sorter = Sorter::default();
            records.iter().for_each(|record| sorter.push(record).unwrap());
            let mut merge = sorter.sorted().unwrap();
            let sorted: Vec<_> = std::iter::from_fn(|| merge.next().unwrap()).collect();
            records.sort();
            prop_assert_eq!(sorted, records);
        }
    }
}
