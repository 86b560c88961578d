//! Arrow IPC: the file form, which is split between its batches, and the stream form.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::ipc::reader::{FileDecoder, StreamDecoder, read_footer_length};
use arrow::ipc::{Block, convert, root_as_footer};
use arrow_schema::{ArrowError, FieldRef, Fields, SchemaRef};

use super::text::BLOCK_BYTES;
use super::{Decoded, Decoder, Part, Source, Wanted};
use crate::system::Input;
use crate::types::{field_position, logical_fields};
use crate::{Error, FileInfo, Result, Split};

const MAGIC: &[u8] = b"ARROW1";
const TRAILER_BYTES: usize = 10;

fn damaged(input: &Input, error: &ArrowError) -> Error {
    Error::damaged(input.path(), "an Arrow file", error)
}

fn malformed(what: impl ToString) -> ArrowError {
    ArrowError::IpcError(what.to_string())
}

fn read(input: &Input, offset: u64, length: usize) -> Result<Buffer, ArrowError> {
    input.read(offset, length).map(Buffer::from).map_err(|error| ArrowError::ExternalError(Box::new(error)))
}

fn extent(block: &Block) -> Range<u64> {
    let start = block.offset().max(0) as u64;
    start..start.saturating_add(block.metaDataLength().max(0) as u64).saturating_add(block.bodyLength().max(0) as u64)
}

fn read_block(input: &Input, block: &Block) -> Result<Buffer, ArrowError> {
    let range = extent(block);
    read(input, range.start, (range.end - range.start) as usize)
}

enum Batches {
    File { decoder: FileDecoder, dictionaries: Vec<Block>, blocks: std::vec::IntoIter<Block> },
    Stream { decoder: Box<StreamDecoder>, offset: u64, ready: Buffer },
}

impl Batches {
    fn open(input: &Input) -> Result<(Self, SchemaRef), ArrowError> {
        if read(input, 0, MAGIC.len())?.as_slice() != MAGIC {
            let mut probe = Self::stream();
            probe.next(input)?;
            let Self::Stream { decoder, .. } = probe else { unreachable!() };
            return Ok((Self::stream(), decoder.schema().ok_or_else(|| malformed("it has no schema"))?));
        }
        let trailer_start = input.size().saturating_sub(TRAILER_BYTES as u64);
        let trailer = read(input, trailer_start, TRAILER_BYTES)?;
        let length = read_footer_length(trailer.as_slice().try_into().map_err(malformed)?)?;
        let footer = read(input, trailer_start.saturating_sub(length as u64), length)?;
        let footer = root_as_footer(&footer).map_err(|_| malformed("its footer cannot be read"))?;
        let schema =
            Arc::new(convert::try_fb_to_schema(footer.schema().ok_or_else(|| malformed("it has no schema"))?)?);
        let blocks: Vec<Block> = footer.recordBatches().iter().flatten().copied().collect();
        let dictionaries = footer.dictionaries().iter().flatten().copied().collect();
        let decoder = FileDecoder::new(schema.clone(), footer.version());
        Ok((Self::File { decoder, dictionaries, blocks: blocks.into_iter() }, schema))
    }

    fn stream() -> Self {
        Self::Stream { decoder: Box::default(), offset: 0, ready: Buffer::default() }
    }

    fn next(&mut self, input: &Input) -> Result<Option<RecordBatch>, ArrowError> {
        match self {
            Self::File { decoder, dictionaries, blocks } => {
                for block in dictionaries.drain(..) {
                    decoder.read_dictionary(&block, &read_block(input, &block)?)?;
                }
                let Some(block) = blocks.next() else { return Ok(None) };
                let batch = decoder.read_record_batch(&block, &read_block(input, &block)?)?;
                batch.map(Some).ok_or_else(|| malformed("a batch is missing"))
            }
            Self::Stream { decoder, offset, ready } => loop {
                if let Some(batch) = decoder.decode(ready)? {
                    return Ok(Some(batch));
                }
                let length = (input.size() - *offset).min(BLOCK_BYTES as u64);
                if length == 0 {
                    return decoder.finish().map(|()| None);
                }
                *ready = read(input, *offset, length as usize)?;
                *offset += length;
            },
        }
    }
}

pub(crate) struct ArrowFile {
    info: Arc<FileInfo>,
    fields: Fields,
    /// Where each batch is. A stream counts as one.
    batches: Vec<Range<u64>>,
    rows_per_byte: f64,
}

impl ArrowFile {
    pub fn open(input: Input) -> Result<Self> {
        let inspect = || {
            let (mut reader, schema) = Batches::open(&input)?;
            let batches: Vec<Range<u64>> = match &reader {
                Batches::File { blocks, .. } => blocks.as_slice().iter().map(extent).collect(),
                Batches::Stream { .. } => std::iter::once(0..input.size()).collect(),
            };
            if batches.iter().any(|batch| batch.end > input.size()) {
                return Err(malformed("it points past its own end"));
            }
            let first = reader.next(&input)?;
            let rows_per_byte = first.map_or(0.0, |batch| {
                let bytes = match reader {
                    Batches::File { .. } => batches[0].end - batches[0].start,
                    Batches::Stream { offset, ready, .. } => offset - ready.len() as u64,
                };
                batch.num_rows() as f64 / bytes.max(1) as f64
            });
            Ok(Self { info: input.info.clone(), fields: logical_fields(schema.fields()), batches, rows_per_byte })
        };
        inspect().map_err(|error| damaged(&input, &error))
    }

    fn rows_in(&self, bytes: u64) -> u64 {
        (bytes as f64 * self.rows_per_byte).round() as u64
    }
}

impl Source for ArrowFile {
    fn rows(&self) -> u64 {
        self.rows_in(self.batches.iter().map(|batch| batch.end - batch.start).sum())
    }

    fn fields(&self) -> &Fields {
        &self.fields
    }

    fn splits(&self, _columns: &[FieldRef], split_bytes: u64) -> Vec<Split> {
        let mut first = 0;
        let runs = self.batches.chunk_by(|a, b| a.start / split_bytes == b.start / split_bytes);
        runs.map(|run| {
            let bytes = run.iter().map(|batch| batch.end - batch.start).sum();
            first += run.len();
            Split {
                file: self.info.as_ref().clone(),
                part: Part::Batches(first - run.len()..first),
                range: run[0].start..run[0].start + bytes,
                bytes,
                rows: self.rows_in(bytes),
            }
        })
        .collect()
    }
}

pub(crate) struct ArrowDecoder {
    input: Input,
    batches: Batches,
    /// The place of each wanted column in a decoded batch.
    places: Vec<Option<usize>>,
    wanted: Wanted,
    /// What is left of the latest stored batch, and how many of its rows to give at a time.
    left: Option<(RecordBatch, usize)>,
}

impl ArrowDecoder {
    pub fn new(input: Input, range: Range<usize>, wanted: Wanted) -> Result<Self> {
        let (mut batches, schema) = Batches::open(&input).map_err(|error| damaged(&input, &error))?;
        let fields = logical_fields(schema.fields());
        let mut places: Vec<Option<usize>> =
            wanted.fields.iter().map(|field| field_position(&fields, field.name())).collect();
        if let Batches::File { decoder, dictionaries, blocks } = batches {
            let mut projection: Vec<usize> = places.iter().flatten().copied().collect();
            projection.sort_unstable();
            projection.dedup();
            places.iter_mut().flatten().for_each(|place| *place = projection.partition_point(|other| other < place));
            let blocks: Vec<Block> = blocks.take(range.end).skip(range.start).collect();
            batches = Batches::File {
                decoder: decoder.with_projection(projection),
                dictionaries,
                blocks: blocks.into_iter(),
            };
        }
        Ok(Self { input, batches, places, wanted, left: None })
    }
}

impl Decoder for ArrowDecoder {
    fn next(&mut self) -> Result<Option<Decoded>> {
        let (batch, step) = match self.left.take() {
            Some(left) => left,
            None => {
                let next = self.batches.next(&self.input).map_err(|error| damaged(&self.input, &error))?;
                let Some(batch) = next else { return Ok(None) };
                let columns = self.places.iter().flatten().map(|&place| batch.column(place).to_data());
                let bytes: usize = columns.map(|column| column.get_slice_memory_size().unwrap_or(0)).sum();
                let step = self.wanted.rows_per_batch((bytes / batch.num_rows().max(1)) as u64);
                (batch, step)
            }
        };
        let rows = step.min(batch.num_rows());
        let columns = self.places.iter().map(|place| place.map(|place| batch.column(place).slice(0, rows))).collect();
        self.left = (rows < batch.num_rows()).then(|| (batch.slice(rows, batch.num_rows() - rows), step));
        Ok(Some(Decoded { columns, rows }))
    }
}
