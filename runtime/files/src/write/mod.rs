//! Writes batches to a file or a stream. A file takes its name only once it is whole.

mod cores;
mod csv;
mod json;
mod parquet;
mod sink;
mod xlsx;

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::ipc::writer::{FileWriter, StreamWriter};
use arrow::util::display::FormatOptions;
use arrow_schema::{ArrowError, Field, Schema, SchemaRef};

use crate::options::{Compression, Options};
use crate::types::distinct_names;
use crate::{Error, Files, Format, NewFile, Result};
use cores::Cores;
use csv::CsvEncoder;
use json::JsonEncoder;
use parquet::{ParquetEncoder, ParquetSettings};
use sink::Sink;
use xlsx::XlsxEncoder;

/// How values are spelled in CSV, and wherever else users see them as text.
pub const TEXT_FORMAT: FormatOptions<'static> = FormatOptions::new()
    .with_display_error(false)
    .with_null("NULL")
    .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.f"))
    .with_timestamp_tz_format(Some("%Y-%m-%d %H:%M:%S%.f%:z"));

type Failure = Box<dyn std::error::Error>;

enum Encoder {
    Parquet(Box<ParquetEncoder>),
    ArrowFile(Box<FileWriter<Sink>>),
    ArrowStream(Box<StreamWriter<Sink>>),
    Csv(CsvEncoder, Sink),
    Json(JsonEncoder, Sink),
    Xlsx(Box<XlsxEncoder>, Sink),
}

/// Dropped before [`Writer::finish`], it leaves a target file as it was.
pub struct Writer {
    name: String,
    schema: SchemaRef,
    encoder: Encoder,
    cores: Cores,
}

impl Files {
    /// Starts a file, in the format that the `format` option or else its extension names.
    pub fn create(&self, location: &str, options: &BTreeMap<String, String>, schema: SchemaRef) -> Result<Writer> {
        let mut options = Options::new(options);
        let format = match options.format()? {
            Some(format) => format,
            None => Format::required_of(location)?,
        };
        let extension = location.rsplit_once('.').map_or("", |(_, extension)| extension);
        let mut compression = Compression::named(extension);
        if format.is_text() {
            let named = |name: &str| match name.to_ascii_lowercase().as_str() {
                "none" | "uncompressed" => Some(None),
                name => Compression::named(name).map(Some),
            };
            compression = options.parsed("compression", "gzip, zstd or none", named)?.unwrap_or(compression);
        } else if compression.is_some() {
            return Err(Error::invalid(format!("{location}: only CSV and JSON files are compressed whole"))
                .with_hint(format!("leave out .{extension}")));
        }
        let is_stream = extension.eq_ignore_ascii_case("arrows");
        Writer::start(location, format, is_stream, options, &schema, || {
            Sink::file(location, self.create_raw(location)?, compression).map_err(|e| Error::io("write", location, &e))
        })
    }
}

impl Writer {
    /// Writes to `file`, which errors call `name`. It is for a task, and so keeps to its own thread.
    pub fn new(name: &str, file: Box<dyn NewFile>, format: Format, schema: SchemaRef) -> Result<Self> {
        let writer =
            Self::start(name, format, false, Options::new(&BTreeMap::new()), &schema, || Ok(Sink::new(name, file)));
        Ok(Self { cores: Cores::One, ..writer? })
    }

    /// Writes to `out`, which errors call `name`. Arrow takes its stream form.
    pub fn stream(name: &str, out: impl Write + Send + 'static, format: Format, schema: SchemaRef) -> Result<Self> {
        let options = Options::new(&BTreeMap::new());
        Self::start(name, format, true, options, &schema, || Ok(Sink::stream(name, out)))
    }

    fn start(
        name: &str,
        format: Format,
        is_stream: bool,
        mut options: Options,
        schema: &Schema,
        sink: impl FnOnce() -> Result<Sink>,
    ) -> Result<Self> {
        let given = schema.fields().iter().map(|field| field.name().clone());
        let names = match format {
            Format::Csv | Format::Tsv | Format::Xlsx => given.collect(),
            _ => distinct_names(given),
        };
        let fields = names.into_iter().zip(schema.fields());
        let fields: Vec<Field> =
            fields.map(|(name, field)| Field::new(name, field.data_type().clone(), true)).collect();
        let schema = Arc::new(Schema::new(fields));
        let open = |options: Options| options.finish(format).and_then(|()| sink());
        let failed = |error: Failure| failure(name, error);
        let encoder = match format {
            Format::Parquet => {
                let settings = ParquetSettings::new(&mut options)?;
                Encoder::Parquet(Box::new(ParquetEncoder::new(settings, open(options)?, &schema).map_err(failed)?))
            }
            Format::Arrow if is_stream => {
                let writer = StreamWriter::try_new(open(options)?, &schema);
                Encoder::ArrowStream(Box::new(writer.map_err(|e| failed(e.into()))?))
            }
            Format::Arrow => {
                let writer = FileWriter::try_new(open(options)?, &schema);
                Encoder::ArrowFile(Box::new(writer.map_err(|e| failed(e.into()))?))
            }
            Format::Csv | Format::Tsv => {
                Encoder::Csv(CsvEncoder::new(format, is_stream, &mut options, &schema)?, open(options)?)
            }
            Format::Xlsx => Encoder::Xlsx(
                Box::new(XlsxEncoder::new(&schema, options.text("sheet")).map_err(failed)?),
                open(options)?,
            ),
            Format::Json | Format::JsonLines => Encoder::Json(JsonEncoder::new(format), open(options)?),
            Format::Text => {
                let cause =
                    format!("cannot write {name} as text, which has no way to hold a tab, a line break or NULL");
                return Err(Error::invalid(cause).with_hint("use the format tsv, with the option header false"));
            }
        };
        Ok(Self { name: name.to_owned(), schema, encoder, cores: Cores::All })
    }

    /// Columns are taken by position, and may be dictionaries of the schema's types.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.encode(batch).map_err(|error| failure(&self.name, error))
    }

    fn encode(&mut self, batch: &RecordBatch) -> Result<(), Failure> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let copies_buffers = matches!(self.encoder, Encoder::ArrowFile(_) | Encoder::ArrowStream(_));
        let conform = |(column, field): (&ArrayRef, &Arc<Field>)| {
            let column = cast(column, field.data_type())?;
            Ok(match column.as_string_view_opt() {
                Some(views) if copies_buffers => {
                    let held: usize = views.data_buffers().iter().map(|buffer| buffer.len()).sum();
                    if held > views.total_buffer_bytes_used() { Arc::new(views.gc()) } else { column }
                }
                _ => column,
            })
        };
        let columns = batch.columns().iter().zip(self.schema.fields()).map(conform);
        let batch = RecordBatch::try_new(self.schema.clone(), columns.collect::<Result<_, ArrowError>>()?)?;
        match &mut self.encoder {
            Encoder::Parquet(encoder) => encoder.write(batch, self.cores)?,
            Encoder::ArrowFile(writer) => writer.write(&batch)?,
            Encoder::ArrowStream(writer) => writer.write(&batch)?,
            Encoder::Csv(encoder, sink) => encoder.write(&batch, self.cores, sink)?,
            Encoder::Xlsx(encoder, _) => encoder.write(&batch)?,
            Encoder::Json(encoder, sink) => encoder.write(&batch, self.cores, sink)?,
        }
        Ok(())
    }

    /// Completes the output and puts a file in place. Returns the bytes written, before any
    /// compression of the whole file.
    pub fn finish(self) -> Result<u64> {
        let finish = || -> Result<u64, Failure> {
            let (mut sink, end) = match self.encoder {
                Encoder::Parquet(encoder) => (encoder.finish()?, String::new()),
                Encoder::ArrowFile(writer) => (writer.into_inner()?, String::new()),
                Encoder::ArrowStream(writer) => (writer.into_inner()?, String::new()),
                Encoder::Csv(encoder, sink) => (sink, encoder.finish()),
                Encoder::Xlsx(encoder, mut sink) => encoder.finish(&mut sink).map(|()| (sink, String::new()))?,
                Encoder::Json(encoder, sink) => (sink, encoder.finish().to_owned()),
            };
            sink.write_all(end.as_bytes())?;
            Ok(sink.commit()?)
        };
        finish().map_err(|error| failure(&self.name, error))
    }
}

fn failure(name: &str, error: Failure) -> Error {
    Error::beneath(error.as_ref()).unwrap_or_else(|| Error::invalid(format!("cannot write {name}: {error}")))
}
