//! A set of files seen as one table: what the planner asks before any task runs.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow_schema::{Field, FieldRef, Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use crate::formats::{Part, Settings, Source, all_at_once};
use crate::options::Options;
use crate::types::{logical_type, position};
use crate::{Error, ErrorKind, FileInfo, Files, Format, Result, folders};

/// Files as they were when listed. Cheap to clone.
#[derive(Clone)]
pub struct Dataset {
    reader: Reader,
    files: Arc<[FileInfo]>,
    sources: Arc<[Box<dyn Source>]>,
    is_distant: bool,
}

/// All that a task needs, beside a [`Split`], to read it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Reader {
    pub(crate) settings: Settings,
    pub(crate) schema: SchemaRef,
    /// The columns whose values are in folder names.
    pub(crate) folder_columns: Vec<usize>,
}

/// A piece of one file, for one task.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Split {
    pub(crate) file: FileInfo,
    pub(crate) part: Part,
    pub(crate) range: Range<u64>,
    pub(crate) bytes: u64,
    pub(crate) rows: u64,
}

/// For estimates only: files can lie.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Statistics {
    pub rows: u64,
    pub columns: Vec<ColumnStatistics>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct ColumnStatistics {
    /// The lowest and highest value: numbers by value, dates in days, times in their unit.
    pub range: Option<(f64, f64)>,
    pub nulls: Option<u64>,
    pub distinct: Option<u64>,
    /// Once decoded.
    pub bytes_per_row: f64,
}

impl Files {
    /// Opens a file, a glob or a folder. Its columns are `declared`, or else those of the files.
    pub fn open(
        &self,
        location: &str,
        options: &BTreeMap<String, String>,
        declared: Option<SchemaRef>,
    ) -> Result<Dataset> {
        self.open_all(&[location], |location| self.list(location), options, declared)
    }

    /// Opens several locations, whose files `list` gives, as one table. A file that two of them name is read once.
    pub fn open_all(
        &self,
        locations: &[impl AsRef<str>],
        list: impl Fn(&str) -> Result<Vec<FileInfo>>,
        options: &BTreeMap<String, String>,
        declared: Option<SchemaRef>,
    ) -> Result<Dataset> {
        let locations: Vec<&str> = locations.iter().map(AsRef::as_ref).collect();
        let mut files = Vec::new();
        for location in &locations {
            let mut listed = list(location)?;
            if listed.is_empty() && locations.len() > 1 {
                return Err(no_files(location));
            }

            files.append(&mut listed);
        }
        let mut seen = std::collections::HashSet::new();
        files.retain(|file| seen.insert(file.path.clone()));
        let location = &locations.join(", ");
        let mut options = Options::new(options);
        let format = match (options.format()?, files.is_empty()) {
            (Some(format), true) if declared.is_some() => format,
            (_, true) => return Err(no_files(location)),
            (Some(format), false) => format,
            (None, false) => shared_format(location, &files)?,
        };
        let dataset = self.assemble(files, format, options, declared)?;
        dataset.check_columns_exist(location)?;
        Ok(dataset)
    }

    /// Opens exactly these files, which may be none, as a table with a known schema.
    pub fn open_files(&self, files: Vec<FileInfo>, format: Format, schema: SchemaRef) -> Result<Dataset> {
        self.assemble(files, format, Options::new(&BTreeMap::new()), Some(schema))
    }

    fn assemble(
        &self,
        files: Vec<FileInfo>,
        format: Format,
        mut options: Options,
        declared: Option<SchemaRef>,
    ) -> Result<Dataset> {
        let use_folders = options.flag("hive_partitioning")?.unwrap_or(true);
        let settings = Settings::new(format, &mut options)?;
        options.finish(format)?;

        let mut keys = if use_folders { folders::columns(&files) } else { Vec::new() };
        let is_key = |keys: &[Field], name: &str| position(keys.iter().map(|key| key.name().as_str()), name).is_some();
        let declared: Option<Vec<Field>> = declared.map(|schema| {
            schema.fields().iter().map(|f| Field::new(f.name(), logical_type(f.data_type()), true)).collect()
        });
        let in_files: Option<Vec<Field>> =
            declared.as_ref().map(|all| all.iter().filter(|f| !is_key(&keys, f.name())).cloned().collect());
        let (sources, found) = settings.inspect(self, &files, in_files.as_deref())?;

        // A column inside the files wins over a folder of the same name.
        keys.retain(|key| !sources.iter().any(|source| source.has_column(key.name())));
        let fields = declared.unwrap_or_else(|| found.into_iter().chain(keys.iter().cloned()).collect());
        let folder_columns = (0..fields.len()).filter(|&i| is_key(&keys, fields[i].name())).collect();
        let reader = Reader { settings, schema: Arc::new(Schema::new(fields)), folder_columns };
        let is_distant = files.iter().any(|file| self.is_distant(file));
        Ok(Dataset { reader, files: files.into(), sources: sources.into(), is_distant })
    }
}

fn no_files(location: &str) -> Error {
    Error {
        kind: ErrorKind::Io(std::io::ErrorKind::NotFound),
        message: format!("no files match {location}"),
        hint: None,
    }
}

fn shared_format(location: &str, files: &[FileInfo]) -> Result<Format> {
    let format = Format::required_of(&files[0].path)?;
    match files.iter().find(|file| Format::of_path(&file.path).map(Format::name) != Some(format.name())) {
        None => Ok(format),
        Some(other) => Err(Error::invalid(format!(
            "{location} holds files of different kinds: {} and {}",
            files[0].path, other.path
        ))
        .with_hint("pick one kind with a pattern, such as 'folder/**/*.parquet'")),
    }
}

impl Dataset {
    /// Strings are `Utf8View`, decimals `Decimal128`, and every column is nullable.
    pub fn schema(&self) -> SchemaRef {
        self.reader.schema()
    }

    pub fn reader(&self) -> Reader {
        self.reader.clone()
    }

    pub fn files(&self) -> &[FileInfo] {
        &self.files
    }

    /// Pieces in file order, each with at most about `split_bytes` of the wanted columns where
    /// the format can be cut.
    pub fn splits(&self, columns: &[usize], split_bytes: u64) -> Result<Vec<Split>> {
        let fields: Vec<FieldRef> = columns.iter().map(|&i| self.reader.schema.fields()[i].clone()).collect();
        Ok(self.sources.iter().flat_map(|source| source.splits(&fields, split_bytes.max(1))).collect())
    }

    pub fn statistics(&self) -> Statistics {
        let rows = self.sources.iter().fold(0u64, |sum, source| sum.saturating_add(source.rows()));
        let column = |&(index, field): &(usize, &FieldRef)| {
            let mut statistics = if self.reader.folder_columns.contains(&index) {
                let values = self.files.iter().map(|file| folders::value(&file.path, field.name()));
                let distinct = values.collect::<std::collections::HashSet<_>>().len() as u64;
                ColumnStatistics { distinct: Some(distinct), ..ColumnStatistics::default() }
            } else {
                self.merged_statistics(field, rows)
            };
            let least = field.data_type().primitive_width().map_or(16.0, |width| width as f64);
            statistics.bytes_per_row = statistics.bytes_per_row.max(least);
            statistics
        };
        let fields: Vec<_> = self.reader.schema.fields().iter().enumerate().collect();
        let columns = if self.is_distant { all_at_once(&fields, column) } else { fields.iter().map(column).collect() };
        Statistics { rows, columns }
    }

    fn merged_statistics(&self, field: &Field, rows: u64) -> ColumnStatistics {
        let mut merged = ColumnStatistics { nulls: Some(0), ..ColumnStatistics::default() };
        let mut ranges = Vec::new();
        for source in self.sources.iter().filter(|source| source.rows() > 0) {
            let one = source.statistics(field);
            if one.nulls != Some(source.rows()) {
                ranges.push(one.range);
            }
            merged.nulls = merged.nulls.zip(one.nulls).map(|(a, b)| a.saturating_add(b));
            merged.bytes_per_row += one.bytes_per_row * source.rows() as f64 / rows as f64;
        }
        let ranges: Vec<(f64, f64)> = ranges.into_iter().collect::<Option<_>>().unwrap_or_default();
        merged.range = ranges.iter().copied().reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        let largest = self.sources.iter().max_by_key(|source| source.rows());
        merged.distinct = largest.and_then(|source| source.sample_distinct(field)).map(|sample| {
            let files_are_clustered = matches!(ranges[..], [first, .., last] if first.1 < last.0);
            let estimate = sample.extrapolate(rows.saturating_sub(merged.nulls.unwrap_or(0)), files_are_clustered);
            match merged.range {
                Some((low, high)) if field.data_type().is_integer() => estimate.min((high - low + 1.0) as u64).max(1),
                _ => estimate,
            }
        });
        merged
    }

    /// A column that no file has would read as NULLs, and is most likely misspelt.
    fn check_columns_exist(&self, location: &str) -> Result<()> {
        let fields = self.reader.schema.fields();
        if fields.is_empty() {
            return Err(Error::invalid(format!("{location} is empty: it has no columns")));
        }
        if self.sources.iter().all(|source| source.rows() == 0) {
            return Ok(());
        }
        let missing = fields.iter().enumerate().find(|(index, field)| {
            !self.reader.folder_columns.contains(index)
                && !self.sources.iter().any(|source| source.has_column(field.name()))
        });
        match missing {
            Some((_, field)) => Err(Error::invalid(format!("{location} has no column named {}", field.name()))
                .with_hint("columns are matched by name; leave out the column list to take the file's own")),
            None => Ok(()),
        }
    }
}

impl std::fmt::Debug for Dataset {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Dataset({} {} files)", self.files.len(), self.reader.format().name())
    }
}

impl Reader {
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    pub fn format(&self) -> Format {
        self.settings.format()
    }
}

impl Split {
    pub fn file(&self) -> &FileInfo {
        &self.file
    }

    /// Roughly where in the file the split lies, for placing its task near the data.
    pub fn range(&self) -> Range<u64> {
        self.range.clone()
    }

    /// The stored bytes that reading the wanted columns takes.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Cuts a Parquet split after so many of its rows, and returns the rest.
    pub fn split_off(&mut self, rows: u64) -> Option<Self> {
        let Part::RowGroup { index, rows: own } = &mut self.part else { return None };
        if !(1..self.rows).contains(&rows) {
            return None;
        }
        let (middle, bytes) =
            (own.start + rows, (u128::from(self.bytes) * u128::from(rows) / u128::from(self.rows)) as u64);
        let part = Part::RowGroup { index: *index, rows: middle..std::mem::replace(&mut own.end, middle) };
        let rest = Self { part, bytes: self.bytes - bytes, rows: self.rows - rows, ..self.clone() };
        (self.bytes, self.rows) = (bytes, rows);
        Some(rest)
    }

    /// Exact for Parquet, an estimate otherwise.
    pub fn rows(&self) -> u64 {
        self.rows
    }
}
