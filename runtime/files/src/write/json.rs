//! Encodes rows as JSON objects, one a line, with or without an array around them.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{Array, AsArray, Float64Array, RecordBatch, StructArray};
use arrow::compute::cast;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};
use arrow_schema::{ArrowError, DataType, Field, FieldRef};

use super::Failure;
use super::cores::Cores;
use crate::Format;

pub(super) struct JsonEncoder {
    is_array: bool,
    started: bool,
    options: EncoderOptions,
}

impl JsonEncoder {
    pub fn new(format: Format) -> Self {
        let options = EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(Floats));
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
#[derive(Debug)]
struct Floats;

struct FloatEncoder<'a> {
    values: Float64Array,
    finite: NullableEncoder<'a>,
}

impl EncoderFactory for Floats {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        static STOCK: std::sync::LazyLock<EncoderOptions> = std::sync::LazyLock::new(EncoderOptions::default);
        if !array.data_type().is_floating() {
            return Ok(None);
        }
        let values = cast(array, &DataType::Float64)?.as_primitive().clone();
        let encoder = FloatEncoder { values, finite: make_encoder(field, array, &STOCK)? };
        Ok(Some(NullableEncoder::new(Box::new(encoder), array.nulls().cloned())))
    }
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
