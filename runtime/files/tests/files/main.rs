//! Files on a real disk, written and read through the crate's public interface.

mod confined;
mod csv;
mod folders;
mod json;
mod lines;
mod parquet;
mod skipping;
mod writing;
mod xlsx;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::util::display::ArrayFormatter;
use mapfold_files::{Bound, Dataset, Error, Files, Request, Result, TEXT_FORMAT};
use tempfile::TempDir;

type Pairs<'a> = &'a [(&'a str, &'a str)];

fn options(pairs: Pairs) -> BTreeMap<String, String> {
    pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

fn schema(columns: &[(&str, DataType)]) -> SchemaRef {
    Arc::new(Schema::new(columns.iter().map(|(name, of)| Field::new(*name, of.clone(), true)).collect::<Vec<_>>()))
}

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().to_owned()
    }

    fn put(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        std::fs::create_dir_all(self.0.path().join(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
        self.path(name)
    }

    fn write(&self, name: &str, given: Pairs, batch: &RecordBatch) -> String {
        let mut writer = Files::default().create(&self.path(name), &options(given), batch.schema()).unwrap();
        writer.write(batch).unwrap();
        writer.finish().unwrap();
        self.path(name)
    }
}

fn request(columns: &[usize]) -> Request {
    Request {
        columns: columns.to_vec(),
        bounds: Vec::new(),
        batch_rows: 1000,
        batch_bytes: 1 << 20,
        bad_records: None,
        time_zone: "UTC".into(),
    }
}

/// The batches of every split. Splits and the reader cross the wire first, as on a cluster.
fn batches(dataset: &Dataset, columns: &[usize], bounds: &[Bound], split_bytes: u64) -> Result<Vec<RecordBatch>> {
    let sent = postcard::to_stdvec(&(dataset.reader(), dataset.splits(columns, split_bytes)?)).unwrap();
    let (reader, splits): (_, Vec<_>) = postcard::from_bytes(&sent).unwrap();
    let request = Request { bounds: bounds.to_vec(), ..request(columns) };
    let (files, mut all) = (Files::default(), Vec::new());
    for split in splits {
        all.extend(files.read(&reader, &split, &request)?.collect::<Result<Vec<_>>>()?);
    }
    assert!(all.iter().all(|batch| (1..=1000).contains(&batch.num_rows())));
    Ok(all)
}

fn whole(dataset: &Dataset, split_bytes: u64) -> Result<RecordBatch> {
    let schema = dataset.schema();
    let plain = |batch: RecordBatch| {
        batch.columns().iter().for_each(|column| column.to_data().validate_full().unwrap());
        let columns =
            batch.columns().iter().zip(schema.fields()).map(|(column, field)| cast(column, field.data_type()).unwrap());
        RecordBatch::try_new(schema.clone(), columns.collect()).unwrap()
    };
    let columns: Vec<usize> = (0..schema.fields().len()).collect();
    let all: Vec<RecordBatch> = batches(dataset, &columns, &[], split_bytes)?.into_iter().map(plain).collect();
    Ok(concat_batches(&schema, &all).unwrap())
}

/// Reads as one split and as many, which must agree, as must a count of the rows.
fn read(location: &str, given: Pairs, declared: Option<SchemaRef>) -> Result<RecordBatch> {
    let dataset = Files::default().open(location, &options(given), declared)?;
    let one = whole(&dataset, u64::MAX)?;
    let size: u64 = dataset.files().iter().map(|file| file.size).sum();
    for split_bytes in [size / 150, size / 7] {
        assert_eq!(whole(&dataset, split_bytes).unwrap(), one, "in splits of {split_bytes} bytes");
    }
    let counted: usize = batches(&dataset, &[], &[], size / 3).unwrap().iter().map(RecordBatch::num_rows).sum();
    assert_eq!(counted, one.num_rows());
    Ok(one)
}

/// Columns with their types, then the rows, with `|` between values.
fn show(batch: &RecordBatch) -> String {
    let schema = batch.schema();
    let heads: Vec<String> =
        schema.fields().iter().map(|field| format!("{}:{}", field.name(), field.data_type())).collect();
    let columns: Vec<_> =
        batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &TEXT_FORMAT).unwrap()).collect();
    let row = |row| columns.iter().map(|column| column.value(row).to_string()).collect::<Vec<_>>().join("|");
    let lines: Vec<String> = [heads.join(" ")].into_iter().chain((0..batch.num_rows()).map(row)).collect();
    lines.join("\n").replace("Utf8View", "Text")
}

fn shown(name: &str, content: impl AsRef<[u8]>, given: Pairs) -> String {
    show(&read(&Folder::new().put(name, content), given, None).unwrap())
}

#[track_caller]
fn assert_says(error: Error, parts: &[&str]) {
    let said = format!("{}; hint: {}", error.message, error.hint.unwrap_or_default());
    for part in parts {
        assert!(said.contains(part), "no {part:?} in: {said}");
    }
}

#[track_caller]
fn assert_refused(name: &str, content: impl AsRef<[u8]>, given: Pairs, parts: &[&str]) {
    let error = read(&Folder::new().put(name, content), given, None).map(|batch| show(&batch)).unwrap_err();
    assert!(error.message.contains(name), "{error}");
    assert_says(error, parts);
}
