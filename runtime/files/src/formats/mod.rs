//! What every format provides: a [`Source`] for each file while planning, and a [`Decoder`] for
//! each split in a task.

mod cells;
mod csv;
mod ipc;
mod json;
mod lines;
pub(crate) mod parquet;
pub(crate) mod skipping;
mod text;
mod views;
pub(crate) mod xlsx;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow_schema::{DataType, Field, FieldRef, Fields};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::error::contain;
use crate::options::Options;
use crate::system::Input;
use crate::types::{field_position, position, widen};
use crate::{Bound, ColumnStatistics, Error, FileInfo, Files, Format, Result, Split};
use text::{Text, TextOptions};

/// A format with its reading options.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Settings {
    Parquet,
    Csv(csv::CsvOptions),
    Json(Format, TextOptions),
    Lines(TextOptions),
    Arrow,
}

/// Which piece of its file a split is.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Part {
    RowGroup { index: usize, rows: Range<u64> },
    Csv { layout: Arc<csv::Layout>, range: Range<u64> },
    Json { layout: Arc<json::Layout>, range: Range<u64> },
    Lines { fields: Fields, range: Range<u64> },
    Batches(Range<usize>),
}

/// One file, inspected.
pub(crate) trait Source: Send + Sync {
    fn rows(&self) -> u64;
    fn fields(&self) -> &Fields;
    fn splits(&self, columns: &[FieldRef], split_bytes: u64) -> Vec<Split>;

    fn has_column(&self, name: &str) -> bool {
        field_position(self.fields(), name).is_some()
    }

    /// All but the distinct count.
    fn statistics(&self, _column: &Field) -> ColumnStatistics {
        ColumnStatistics::default()
    }

    fn sample_distinct(&self, _column: &Field) -> Option<DistinctSample> {
        None
    }
}

/// The number of different values among some of a column's rows.
#[derive(Debug, Clone, Copy)]
pub(crate) struct DistinctSample {
    pub distinct: u64,
    pub rows: u64,
    /// Other rows of the file are known to hold other values.
    pub clustered: bool,
}

impl DistinctSample {
    pub fn extrapolate(self, total_rows: u64, clustered: bool) -> u64 {
        let (seen, drawn, total) = (self.distinct as f64, self.rows.max(1) as f64, total_rows as f64);
        if self.distinct == 0 || drawn >= total {
            return self.distinct;
        }
        if clustered || self.clustered {
            return (seen * total / drawn) as u64;
        }
        // Find the number of equally likely values from which so many draws would show `seen`.
        let shown = |values: f64, draws: f64| -values * (-draws / values).exp_m1();
        let (mut low, mut high) = (seen, total);
        for _ in 0..40 {
            let middle = (low * high).sqrt();
            *(if shown(middle, drawn) < seen { &mut low } else { &mut high }) = middle;
        }
        low.round() as u64
    }
}

/// What a task wants from a file.
pub(crate) struct Wanted {
    pub fields: Vec<FieldRef>,
    pub bounds: Vec<(FieldRef, Bound)>,
    pub batch_rows: usize,
    pub batch_bytes: usize,
    pub bad_records: Option<skipping::BadRecords>,
}

impl Wanted {
    pub fn rows_per_batch(&self, bytes_per_row: u64) -> usize {
        (self.batch_bytes / bytes_per_row.max(1) as usize).clamp(1, self.batch_rows)
    }
}

/// Some rows of the wanted columns, in the file's own types. A column it lacks is `None`.
pub(crate) struct Decoded {
    pub columns: Vec<Option<ArrayRef>>,
    pub rows: usize,
}

pub(crate) trait Decoder: Send {
    fn next(&mut self) -> Result<Option<Decoded>>;

    /// Whether its dictionary arrays keep the promise made by [`crate::Batches`].
    fn shares_dictionaries(&self) -> bool {
        false
    }
}

type Sources = Vec<Box<dyn Source>>;

/// Types come from this much of a text file, which is all of most that are written by hand.
const SAMPLE_BYTES: u64 = 2 << 20;

/// Many files share four such samples, but each gets at least this much.
const MIN_SAMPLE_BYTES: u64 = 64 << 10;

impl Settings {
    pub fn new(format: Format, options: &mut Options) -> Result<Self> {
        Ok(match format {
            Format::Parquet => Self::Parquet,
            Format::Csv | Format::Tsv => Self::Csv(csv::CsvOptions::new(format, options)?),
            Format::Json | Format::JsonLines => Self::Json(format, TextOptions::new(options, json::MAX_RECORD_BYTES)?),
            Format::Text => Self::Lines(TextOptions::new(options, lines::MAX_RECORD_BYTES)?),
            Format::Arrow => Self::Arrow,
            Format::Xlsx => Self::Csv(csv::CsvOptions::for_workbook(options)?),
        })
    }

    pub fn format(&self) -> Format {
        match self {
            Self::Parquet => Format::Parquet,
            Self::Csv(options) => options.format,
            Self::Json(format, _) => *format,
            Self::Lines(_) => Format::Text,
            Self::Arrow => Format::Arrow,
        }
    }

    /// Looks into each file. Unless columns are `declared`, also returns those of all the files.
    pub fn inspect(
        &self,
        files: &Files,
        listed: &[FileInfo],
        declared: Option<&[Field]>,
    ) -> Result<(Sources, Vec<Field>)> {
        let budget = (4 * SAMPLE_BYTES / listed.len().max(1) as u64).clamp(MIN_SAMPLE_BYTES, SAMPLE_BYTES);
        let sources = match self {
            Self::Parquet => boxed(each_file(files, listed, |input| parquet::ParquetFile::open(files, input))?),
            Self::Csv(options) => {
                let sampled = each_file(files, listed, |input| csv::Sampled::new(input, options, declared, budget))?;
                boxed(csv::decide(sampled, options, declared)?)
            }
            Self::Json(_, options) => {
                boxed(each_file(files, listed, |input| json::JsonFile::open(input, options, declared, budget))?)
            }
            Self::Lines(options) => {
                boxed(each_file(files, listed, |input| lines::LinesFile::open(input, options, declared))?)
            }
            Self::Arrow => boxed(each_file(files, listed, ipc::ArrowFile::open)?),
        };
        let fields = match declared {
            Some(declared) => declared.to_vec(),
            None => union(
                listed,
                sources.iter().map(|source| source.fields()),
                matches!(self, Self::Csv(_) | Self::Json(..)),
            )?,
        };
        Ok((sources, fields))
    }

    pub fn decoder(&self, files: &Files, split: &Split, wanted: Wanted) -> Result<Box<dyn Decoder>> {
        let input = files.input(&split.file)?;
        if *self != Self::Parquet {
            input.expect(std::slice::from_ref(&split.range));
        }
        Ok(match (self, &split.part) {
            (Self::Parquet, Part::RowGroup { index, rows }) => {
                parquet::decoder(files, input, *index, rows.clone(), &wanted)?
            }
            (Self::Csv(options), Part::Csv { layout, range }) => {
                let text = options.open(input)?;
                Box::new(csv::CsvDecoder::new(text, options, layout.clone(), range.clone(), wanted)?)
            }
            (Self::Json(_, options), Part::Json { layout, range }) => {
                Box::new(json::JsonDecoder::new(Text::open(input, options)?, options, layout, range.clone(), wanted)?)
            }
            (Self::Lines(options), Part::Lines { fields, range }) => Box::new(lines::LinesDecoder::new(
                Text::open(input, options)?,
                options,
                fields,
                range.clone(),
                &wanted,
            )?),
            (Self::Arrow, Part::Batches(range)) => Box::new(ipc::ArrowDecoder::new(input, range.clone(), wanted)?),
            _ => unreachable!("a split is read by the reader of its own dataset"),
        })
    }
}

fn boxed(sources: Vec<impl Source + 'static>) -> Sources {
    sources.into_iter().map(|source| Box::new(source) as _).collect()
}

/// Inspects files on all cores, or many at once if they are distant, and reports the first of them that fails.
fn each_file<T: Send>(
    files: &Files,
    listed: &[FileInfo],
    inspect: impl Fn(Input) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let one = |file: &FileInfo| contain(&file.path, || inspect(files.input(file)?));
    match listed {
        [file] => Ok(vec![one(file)?]),
        [first, ..] if files.is_distant(first) => all_at_once(listed, one).into_iter().collect(),
        _ => listed.par_iter().map(one).collect::<Vec<_>>().into_iter().collect(),
    }
}

/// For work on distant files, which is mostly waiting for them.
pub(crate) fn all_at_once<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    const MAX_THREADS: usize = 32;
    match rayon::ThreadPoolBuilder::new().num_threads(items.len().clamp(1, MAX_THREADS)).build() {
        Ok(threads) => threads.install(|| items.par_iter().with_max_len(1).map(&work).collect()),
        Err(_) => items.iter().map(work).collect(),
    }
}

/// The columns of all files, matched by name, each with a type that holds every file's values.
fn union<'a>(listed: &[FileInfo], schemas: impl Iterator<Item = &'a Fields>, is_text: bool) -> Result<Vec<Field>> {
    let mut all: Vec<(Field, &str)> = Vec::new();
    let mut previous = None;
    for (file, fields) in listed.iter().zip(schemas) {
        if previous.replace(fields) == Some(fields) {
            continue;
        }
        let earlier = all.len();
        for field in fields {
            let names = all[..earlier].iter().map(|(known, _)| known.name().as_str());
            let Some(index) = position(names, field.name()) else {
                all.push((field.as_ref().clone(), &file.path));
                continue;
            };
            let (known, first_path) = &mut all[index];
            let wider = widen(known.data_type(), field.data_type()).or(is_text.then_some(DataType::Utf8View));
            let wider = wider.ok_or_else(|| {
                Error::invalid(format!(
                    "column {} is {} in {first_path} but {} in {}",
                    field.name(),
                    known.data_type(),
                    field.data_type(),
                    file.path
                ))
                .with_hint("declare the type to read it as, with CREATE EXTERNAL TABLE name (column TYPE, ...)")
            })?;
            known.set_data_type(wider);
        }
    }
    let typed = |field: Field| match field.data_type() {
        DataType::Null if is_text => field.with_data_type(DataType::Utf8View),
        _ => field,
    };
    Ok(all.into_iter().map(|(field, _)| typed(field)).collect())
}
