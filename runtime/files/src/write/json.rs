//! Encodes rows as JSON objects, one a line, with or without an array around them.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{Array, AsArray, Float64Array, RecordBatch, StructArray};
use arrow::compute::cast;
use arrow::datatypes::Int64Type;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};
use arrow::util::display::ArrayFormatter;
use arrow_schema::{ArrowError, DataType, Field, FieldRef};

use super::cores::Cores;
use super::{Failure, TEXT_FORMAT};
use crate::Format;

pub(super) struct JsonEncoder {
    is_array: bool,
    started: bool,
    options: EncoderOptions,
}

impl JsonEncoder {
    pub fn new(format: Format) -> Self {
        let options = EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(Oddities));
        Self { is_array: format == Format::Json, started: false, options }
    }

    pub fn write(&mut self, batch: &RecordBatch, cores: Cores, out: &mut impl Write) -> Result<(), Failure> {
        for text in cores.map_rows(batch, |rows| self.encode(rows)) {
            let mut text = text?;
            if self.is_array && !std::mem::replace(&mut self.started, true) {
                text[0] = b'[';
            }
            out.write_all(&text)?;
        }
        Ok(())
    }

    /// In an array, each row comes after a comma.
    fn encode(&self, batch: RecordBatch) -> Result<Vec<u8>, ArrowError> {
        let rows = StructArray::from(batch);
        let field = Arc::new(Field::new("", rows.data_type().clone(), false));
        let mut encoder = make_encoder(&field, &rows, &self.options)?;
        let mut out = Vec::new();
        for row in 0..rows.len() {
            if self.is_array {
                out.extend(b",\n");
            }
            encoder.encode(row, &mut out);
            if !self.is_array {
                out.push(b'\n');
            }
        }
        Ok(out)
    }

    pub fn finish(self) -> &'static str {
        match (self.is_array, self.started) {
            (false, _) => "",
            (true, false) => "[]\n",
            (true, true) => "\n]\n",
        }
    }
}

/// JSON has no NaN or infinity. They are written as text, where the library would write `null`.
/// A time beyond the calendar is refused, where it would write its error message as the value.
#[derive(Debug)]
struct Oddities;

struct FloatEncoder<'a> {
    values: Float64Array,
    finite: NullableEncoder<'a>,
}

impl EncoderFactory for Oddities {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        static STOCK: std::sync::LazyLock<EncoderOptions> = std::sync::LazyLock::new(EncoderOptions::default);
        if !array.data_type().is_floating() {
            return check_times(array).map(|()| None);
        }
        let values = cast(array, &DataType::Float64)?.as_primitive().clone();
        let encoder = FloatEncoder { values, finite: make_encoder(field, array, &STOCK)? };
        Ok(Some(NullableEncoder::new(Box::new(encoder), array.nulls().cloned())))
    }
}

fn check_times(array: &dyn Array) -> Result<(), ArrowError> {
    if !array.data_type().is_temporal() || matches!(array.data_type(), DataType::Interval(_)) {
        return Ok(());
    }
    let (numbers, formatter) = (cast(array, &DataType::Int64)?, ArrayFormatter::try_new(array, &TEXT_FORMAT)?);
    let rows = numbers.as_primitive::<Int64Type>().iter().enumerate().filter_map(|(row, time)| Some((time?, row)));
    let (earliest, latest) =
        rows.fold((None, None), |(low, high), it| (low.min(Some(it)).or(Some(it)), high.max(Some(it))));
    earliest.into_iter().chain(latest).try_for_each(|(_, row)| formatter.value(row).try_to_string().map(drop))
}

impl Encoder for FloatEncoder<'_> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        match self.values.value(row) {
            f64::INFINITY => out.extend(b"\"Infinity\""),
            f64::NEG_INFINITY => out.extend(b"\"-Infinity\""),
            value if value.is_nan() => out.extend(b"\"NaN\""),
            _ => self.finite.encode(row, out),
        }
    }
}
