//! What every format provides: a [`Source`] for each file while planning, and a [`Decoder`] for
//! each split in a task.

pub(crate) mod parquet;
mod views;

use std::ops::Range;

use arrow::array::ArrayRef;
use arrow_schema::{Field, FieldRef, Fields};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::error::contain;
use crate::options::Options;
use crate::system::Input;
use crate::types::{position, widen};
use crate::{Bound, ColumnStatistics, Error, FileInfo, Files, Format, Result, Split};

/// A format with its reading options.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Settings {
    Parquet,
}

/// Which piece of its file a split is.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Part {
    RowGroup { index: usize, rows: Range<u64> },
}

/// One file, inspected.
pub(crate) trait Source: Send + Sync {
    fn rows(&self) -> u64;
    fn has_column(&self, name: &str) -> bool;
    fn splits(&self, columns: &[FieldRef], split_bytes: u64) -> Vec<Split>;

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
        let (seen, drawn, total) = (
            self.distinct as f64,
            self.rows.max(1) as f64,
            total_rows as f64,
        );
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
            *(if shown(middle, drawn) < seen {
                &mut low
            } else {
                &mut high
            }) = middle;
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

impl Settings {
    pub fn new(format: Format, _options: &mut Options) -> Result<Self> {
        match format {
            Format::Parquet => Ok(Self::Parquet),
            other => Err(Error::invalid(format!(
                "{} files cannot be read",
                other.name()
            ))),
        }
    }

    pub fn format(&self) -> Format {
        match self {
            Self::Parquet => Format::Parquet,
        }
    }

    /// Looks into each file. Unless columns are `declared`, also returns those of all the files.
    pub fn inspect(
        &mut self,
        files: &Files,
        listed: &[FileInfo],
        declared: Option<&[Field]>,
    ) -> Result<(Sources, Vec<Field>)> {
        match self {
            Self::Parquet => {
                let sources = each_file(files, listed, |input| {
                    parquet::ParquetFile::open(files, input)
                })?;
                let fields = union(
                    listed,
                    sources.iter().map(|source| source.fields()),
                    declared,
                )?;
                Ok((boxed(sources), fields))
            }
        }
    }

    pub fn decoder(
        &self,
        files: &Files,
        split: &Split,
        wanted: Wanted,
    ) -> Result<Box<dyn Decoder>> {
        let input = files.input(&split.file)?;
        match &split.part {
            Part::RowGroup { index, rows } => {
                parquet::decoder(files, input, *index, rows.clone(), &wanted)
            }
        }
    }
}

fn boxed(sources: Vec<impl Source + 'static>) -> Sources {
    sources
        .into_iter()
        .map(|source| Box::new(source) as _)
        .collect()
}

/// Inspects files on all cores, and reports the first of them that fails.
fn each_file<T: Send>(
    files: &Files,
    listed: &[FileInfo],
    inspect: impl Fn(Input) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let one = |file: &FileInfo| contain(&file.path, || inspect(files.input(file)?));
    match listed {
        [file] => Ok(vec![one(file)?]),
        _ => listed
            .par_iter()
            .map(one)
            .collect::<Vec<_>>()
            .into_iter()
            .collect(),
    }
}

/// The columns of all files, matched by name, each with a type that holds every file's values.
fn union<'a>(
    listed: &[FileInfo],
    schemas: impl Iterator<Item = &'a Fields>,
    declared: Option<&[Field]>,
) -> Result<Vec<Field>> {
    if let Some(declared) = declared {
        return Ok(declared.to_vec());
    }
    let mut all: Vec<(Field, &str)> = Vec::new();
    let mut previous = None;
    for (file, fields) in listed.iter().zip(schemas) {
        if previous.replace(fields) == Some(fields) {
            continue;
        }
        let earlier = all.len();
        for field in fields {
            let names = all[..earlier]
                .iter()
                .map(|(known, _)| known.name().as_str());
            let Some(index) = position(names, field.name()) else {
                all.push((field.as_ref().clone(), &file.path));
                continue;
            };
            let (known, first_path) = &mut all[index];
            let wider = widen(known.data_type(), field.data_type()).ok_or_else(|| {
                Error::invalid(format!(
                    "column {} is {} in {first_path} but {} in {}",
                    field.name(), known.data_type(), field.data_type(), file.path
                ))
                .with_hint("declare the type to read it as, with CREATE EXTERNAL TABLE name (column TYPE, ...)")
            })?;
            known.set_data_type(wider);
        }
    }
    Ok(all.into_iter().map(|(field, _)| field).collect())
}
