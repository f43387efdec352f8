//! One Parquet file, written a row at a time. It appears whole or not at all.

use std::io;
use std::path::Path;
use std::sync::Arc;

use parquet::basic::Compression;
use parquet::column::writer::ColumnWriter;
use parquet::data_type::ByteArray;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use crate::{Error, Folder, NewFile, Result};

/// These bound the memory of a row group.
const GROUP_ROWS: usize = 1 << 17;
const GROUP_TEXT_BYTES: usize = 16 << 20;

impl From<ParquetError> for Error {
    fn from(error: ParquetError) -> Self {
        Self::Io(match error {
            ParquetError::External(cause) => cause.downcast().map_or_else(io::Error::other, |cause| *cause),
            other => io::Error::other(other),
        })
    }
}

/// A value, whose variant is its column's type.
#[derive(Clone, Copy)]
pub(super) enum Cell<'a> {
    /// A time, a duration or a count. Spark refuses nanosecond timestamps, and is slow on unsigned integers.
    Int(Option<u64>),
    /// An id, which can need all 64 bits.
    Id(Option<u64>),
    Float(Option<f64>),
    Bool(bool),
    Text(Option<&'a str>),
}

pub(super) type Row<'a> = [(&'static str, Cell<'a>)];

#[derive(Default)]
struct Column {
    /// 1 for each row that has a value, else 0.
    present: Vec<i16>,
    /// The values, or the bits of floats, or the ends of texts.
    numbers: Vec<i64>,
    text: Vec<u8>,
}

impl Column {
    fn push(&mut self, cell: Cell<'_>) {
        let number = match cell {
            Cell::Int(value) => value.map(|value| value.min(i64::MAX as u64) as i64),
            Cell::Id(value) => value.map(|value| value as i64),
            Cell::Float(value) => value.map(|value| value.to_bits() as i64),
            Cell::Bool(value) => Some(value.into()),
            Cell::Text(text) => text.map(|text| {
                self.text.extend_from_slice(text.as_bytes());
                self.text.len() as i64
            }),
        };
        self.present.push(number.is_some().into());
        self.numbers.extend(number);
    }

    fn write(self, writer: &mut ColumnWriter<'_>) -> parquet::errors::Result<usize> {
        let (present, numbers) = (Some(&self.present[..]), self.numbers.iter());
        match writer {
            ColumnWriter::Int64ColumnWriter(writer) => writer.write_batch(&self.numbers, present, None),
            ColumnWriter::DoubleColumnWriter(writer) => {
                writer.write_batch(&numbers.map(|&bits| f64::from_bits(bits as u64)).collect::<Vec<_>>(), present, None)
            }
            ColumnWriter::BoolColumnWriter(writer) => {
                writer.write_batch(&numbers.map(|&value| value != 0).collect::<Vec<_>>(), present, None)
            }
            ColumnWriter::ByteArrayColumnWriter(writer) => {
                let (text, mut start) = (ByteArray::from(self.text), 0);
                let next = |&end: &i64| {
                    let from = std::mem::replace(&mut start, end as usize);
                    text.slice(from, start - from)
                };
                writer.write_batch(&numbers.map(next).collect::<Vec<_>>(), present, None)
            }
            _ => unreachable!("no cell has another type"),
        }
    }
}

pub(super) struct Table {
    writer: SerializedFileWriter<Box<dyn NewFile>>,
    columns: Vec<Column>,
}

impl Table {
    /// Starts a file with the columns of `sample`, which is not written.
    pub(super) fn create(folder: &dyn Folder, path: &Path, sample: &[&Row<'_>]) -> Result<Self> {
        let declare = |(name, cell): &(&str, Cell<'_>)| match cell {
            Cell::Int(_) => format!("optional int64 {name};"),
            Cell::Id(_) => format!("optional int64 {name} (INTEGER(64, false));"),
            Cell::Float(_) => format!("optional double {name};"),
            Cell::Bool(_) => format!("optional boolean {name};"),
            Cell::Text(_) => format!("optional binary {name} (STRING);"),
        };
        let declarations: Vec<_> = sample.iter().copied().flatten().map(declare).collect();
        let schema = parse_message_type(&format!("message steptrace {{ {} }}", declarations.concat()))?;
        let file = folder.create(path)?;
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        let writer = SerializedFileWriter::new(file, Arc::new(schema), Arc::new(properties))?;
        Ok(Self { writer, columns: declarations.iter().map(|_| Column::default()).collect() })
    }

    /// Adds a row that is given in parts.
    pub(super) fn push(&mut self, row: &[&Row<'_>]) -> Result<()> {
        let mut text_bytes = 0;
        for (column, &(_, cell)) in self.columns.iter_mut().zip(row.iter().copied().flatten()) {
            column.push(cell);
            text_bytes += column.text.len();
        }
        if self.columns[0].present.len() >= GROUP_ROWS || text_bytes >= GROUP_TEXT_BYTES {
            self.write_group()?;
        }
        Ok(())
    }

    fn write_group(&mut self) -> Result<()> {
        let mut group = self.writer.next_row_group()?;
        for column in &mut self.columns {
            let mut writer = group.next_column()?.expect("the schema has each column");
            std::mem::take(column).write(writer.untyped())?;
            writer.close()?;
        }
        Ok(group.close().map(drop)?)
    }

    pub(super) fn finish(mut self) -> Result<()> {
        if !self.columns[0].present.is_empty() {
            self.write_group()?;
        }
        Ok(self.writer.into_inner()?.finish()?)
    }
}
