//! Entries as Arrow batches and Parquet.

use std::io::Write;
use std::sync::Arc;

use arrow_array::builder::{ListBuilder, StringBuilder};
use arrow_array::{
    ArrayRef, BooleanArray, Float64Array, Int64Array, RecordBatch, RecordBatchReader, StringArray,
    TimestampMicrosecondArray,
};
use arrow_schema::{ArrowError, Field, Schema, SchemaRef};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use crate::Selection;
use crate::columns::{Column, Row};
use crate::error::Result;

const BATCH_ROWS: usize = 2048;
/// A batch ends early at this size, which keeps a text column far from Arrow's limit of 2 GB.
const BATCH_BYTES: usize = 16 << 20;
/// The writer holds a row group in memory until it ends.
const ROW_GROUP_BYTES: usize = 32 << 20;

/// A selection's entries as Arrow batches of flat columns, read as they are asked for.
pub struct Batches {
    columns: &'static [(&'static str, Column)],
    schema: SchemaRef,
    rows: Box<dyn Iterator<Item = Result<Row>> + Send>,
}

impl Selection {
    /// The entries as Arrow batches.
    pub fn batches(&self) -> Batches {
        let columns = self.columns();
        let fields = columns
            .iter()
            .map(|(name, column)| Field::new(*name, array(column, &[]).data_type().clone(), true));
        Batches {
            columns,
            schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())),
            rows: Box::new(self.rows()),
        }
    }

    pub(crate) fn write_parquet(&self, out: impl Write + Send) -> parquet::errors::Result<()> {
        let batches = self.batches();
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        let mut writer = ArrowWriter::try_new(out, batches.schema(), Some(properties))?;
        for batch in batches {
            writer.write(&batch?)?;
            if writer.memory_size() > ROW_GROUP_BYTES {
                writer.flush()?;
            }
        }
        writer.close().map(drop)
    }
}

impl Iterator for Batches {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        let (mut rows, mut bytes) = (Vec::new(), 0);
        while rows.len() < BATCH_ROWS && bytes < BATCH_BYTES {
            match self.rows.next() {
                Some(Ok(row)) => {
                    bytes += row.bytes;
                    rows.push(row);
                }
                Some(Err(error)) => return Some(Err(ArrowError::ExternalError(error.into()))),
                None => break,
            }
        }
        let arrays = self.columns.iter().map(|(_, column)| array(column, &rows));
        (!rows.is_empty()).then(|| RecordBatch::try_new(self.schema(), arrays.collect()))
    }
}

impl RecordBatchReader for Batches {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}

fn array(column: &Column, rows: &[Row]) -> ArrayRef {
    match column {
        Column::Text(get) => Arc::new(rows.iter().map(get).collect::<StringArray>()),
        Column::Float(get) => Arc::new(rows.iter().map(get).collect::<Float64Array>()),
        Column::Integer(get) => Arc::new(rows.iter().map(get).collect::<Int64Array>()),
        Column::Flag(get) => Arc::new(rows.iter().map(get).collect::<BooleanArray>()),
        Column::Names(get) | Column::Sentences(get) => {
            let mut lists = ListBuilder::new(StringBuilder::new());
            lists.extend(rows.iter().map(|row| Some(get(row).into_iter().map(Some))));
            Arc::new(lists.finish())
        }
        Column::Time(get) => {
            let times = rows.iter().map(|row| Some(instant(get(row)?.trim())?.as_microsecond()));
            Arc::new(times.collect::<TimestampMicrosecondArray>().with_timezone("UTC"))
        }
    }
}

/// A time that names no zone is taken as UTC.
fn instant(text: &str) -> Option<Timestamp> {
    text.parse().or_else(|_| Offset::UTC.to_timestamp(text.parse::<DateTime>()?)).ok()
}
