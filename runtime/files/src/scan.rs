//! Reads one split, and gives what its file holds the dataset's columns and types.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, StringViewArray, UInt32Array, new_null_array};
use arrow::compute::{CastOptions, cast_with_options, take};
use arrow_schema::{ArrowError, DataType, Field, FieldRef, Schema, SchemaRef};

use crate::error::contain;
use crate::formats::{Decoder, Wanted};
use crate::{BadRecords, Bound, Error, Files, Reader, Result, Split, folders};

#[derive(Clone)]
pub struct Request {
    /// Indexes into the dataset's schema, in any order. With none, batches only count rows.
    pub columns: Vec<usize>,
    pub bounds: Vec<Bound>,
    pub batch_rows: usize,
    /// Wide rows come in smaller batches, of about this size.
    pub batch_bytes: usize,
    /// Offered each CSV row that has the wrong width or a wanted value that does not fit its
    /// type, and each such or malformed line of JSON Lines.
    pub bad_records: Option<BadRecords>,
    /// Where a time without an offset is, if its column is one of instants.
    pub time_zone: Arc<str>,
}

/// Batches with the requested columns, none of them empty.
///
/// A string column may come as `Dictionary(Int32, Utf8View)` instead of `Utf8View`. Its values
/// are then one shared array, free of NULLs, for the whole split, and every key is within it,
/// even under a NULL.
pub type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

impl Files {
    /// Each split's batches in turn. A few small distant ones are opened ahead, which starts their downloads.
    pub fn read_each<'a>(
        &'a self,
        reader: &'a Reader,
        splits: &'a [Split],
        request: &'a Request,
    ) -> impl Iterator<Item = (&'a Split, Result<Batches>)> {
        const AHEAD_SPLITS: usize = 8;
        const AHEAD_BYTES: u64 = 16 << 20;
        let (mut unopened, mut open) = (splits.iter().peekable(), VecDeque::<(&Split, _)>::new());
        std::iter::from_fn(move || {
            while let Some(split) = unopened.next_if(|next| {
                let held = || open.iter().map(|(split, _)| split.bytes).sum::<u64>() + next.bytes;
                open.is_empty() || (self.is_distant(&next.file) && open.len() < AHEAD_SPLITS && held() <= AHEAD_BYTES)
            }) {
                open.push_back((split, self.read(reader, split, request)));
            }
            open.pop_front()
        })
    }

    pub fn read(&self, reader: &Reader, split: &Split, request: &Request) -> Result<Batches> {
        let (path, zone) = (&split.file.path, &request.time_zone);
        let field = |column: usize| reader.schema.fields()[column].clone();
        let in_folder = |column: usize| reader.folder_columns.contains(&column);
        let mut wanted = Wanted {
            fields: Vec::new(),
            bounds: Vec::new(),
            batch_rows: request.batch_rows.max(1),
            batch_bytes: request.batch_bytes.max(1),
            bad_records: request.bad_records.clone(),
        };
        for bound in &request.bounds {
            if !in_folder(bound.column) {
                wanted.bounds.push((field(bound.column), bound.clone()));
                continue;
            }
            let value = folder_value(path, &field(bound.column), zone)?;
            if value.is_null(0) || bound.excludes(&value, &value, false) {
                return Ok(Box::new(std::iter::empty()));
            }
        }
        let mut origins = Vec::new();
        for &column in &request.columns {
            let field = field(column);
            origins.push(if in_folder(column) {
                Origin::Folder(folder_value(path, &field, zone)?)
            } else if let Some(index) = wanted.fields.iter().position(|other| other.name() == field.name()) {
                Origin::File(index)
            } else {
                wanted.fields.push(field_in_zone(&field, zone));
                Origin::File(wanted.fields.len() - 1)
            });
        }
        let fields: Vec<FieldRef> = request.columns.iter().map(|&column| field(column)).collect();
        Ok(Box::new(Scan {
            decoder: Some(contain(path, || reader.settings.decoder(self, split, wanted))?),
            path: path.clone(),
            zone: zone.clone(),
            origins,
            schema: Arc::new(Schema::new(fields.clone())),
            fields,
        }))
    }
}

fn field_in_zone(field: &FieldRef, zone: &Arc<str>) -> FieldRef {
    Arc::new(field.as_ref().clone().with_data_type(in_zone(field.data_type(), zone)))
}

/// The same type with its instants labelled with `zone`, in which local times are then read.
fn in_zone(of: &DataType, zone: &Arc<str>) -> DataType {
    match of {
        DataType::Timestamp(unit, Some(_)) => DataType::Timestamp(*unit, Some(zone.clone())),
        DataType::List(item) => DataType::List(field_in_zone(item, zone)),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(|field| field_in_zone(field, zone)).collect()),
        other => other.clone(),
    }
}

fn folder_value(path: &str, field: &Field, zone: &Arc<str>) -> Result<ArrayRef> {
    let text = StringViewArray::from(vec![folders::value(path, field.name())]);
    convert(Arc::new(text), field.data_type(), zone).map_err(|error| mismatch(path, field, &error))
}

fn convert(array: ArrayRef, to: &DataType, zone: &Arc<str>) -> Result<ArrayRef, ArrowError> {
    if array.data_type() == to {
        return Ok(array);
    }
    if let Some(intervals) = crate::formats::parquet::intervals::restore(&array, to) {
        return Ok(intervals);
    }
    let options = CastOptions { safe: false, ..CastOptions::default() };
    cast_with_options(&cast_with_options(&array, &in_zone(to, zone), &options)?, to, &options)
}

fn mismatch(path: &str, field: &Field, error: &ArrowError) -> Error {
    Error::invalid(format!("{path}: column {} cannot be read as {}: {error}", field.name(), field.data_type()))
}

enum Origin {
    File(usize),
    Folder(ArrayRef),
}

struct Scan {
    /// Gone after the last batch or the first error.
    decoder: Option<Box<dyn Decoder>>,
    path: String,
    zone: Arc<str>,
    origins: Vec<Origin>,
    fields: Vec<FieldRef>,
    /// That of the latest batch.
    schema: SchemaRef,
}

impl Scan {
    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let Some(decoder) = &mut self.decoder else {
            return Ok(None);
        };
        let decoded = loop {
            match contain(&self.path, || decoder.next())? {
                None => return Ok(None),
                Some(decoded) if decoded.rows > 0 => break decoded,
                Some(_) => {}
            }
        };
        let keeps_dictionaries = decoder.shares_dictionaries();
        let column = |(origin, field): (&Origin, &FieldRef)| {
            let wanted = field.data_type();
            match origin {
                Origin::Folder(value) => take(value, &UInt32Array::from_value(0, decoded.rows), None),
                Origin::File(index) => match &decoded.columns[*index] {
                    None => Ok(new_null_array(wanted, decoded.rows)),
                    Some(array) => match array.data_type() {
                        DataType::Dictionary(_, values) if keeps_dictionaries && **values == *wanted => {
                            Ok(array.clone())
                        }
                        _ => convert(array.clone(), wanted, &self.zone),
                    },
                },
            }
            .map_err(|error| mismatch(&self.path, field, &error))
        };
        let columns: Vec<ArrayRef> = self.origins.iter().zip(&self.fields).map(column).collect::<Result<_>>()?;
        if columns.iter().zip(self.schema.fields()).any(|(array, field)| array.data_type() != field.data_type()) {
            let retyped =
                |(array, field): (&ArrayRef, &FieldRef)| Field::new(field.name(), array.data_type().clone(), true);
            self.schema = Arc::new(Schema::new(columns.iter().zip(&self.fields).map(retyped).collect::<Vec<_>>()));
        }
        let options = RecordBatchOptions::new().with_row_count(Some(decoded.rows));
        RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)
            .map(Some)
            .map_err(|error| Error::invalid(format!("{} is damaged: {error}", self.path)))
    }
}

impl Iterator for Scan {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = self.next_batch().transpose();
        if !matches!(next, Some(Ok(_))) {
            self.decoder = None;
        }
        next
    }
}
