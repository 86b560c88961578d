//! An engine in a folder of its own, and results as text.

use std::fs::File;
use std::path::PathBuf;

use arrow::array::RecordBatch;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use mapfold_server::{Engine, EngineConfig, Error, Outcome, Scatter, Session};
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;
use tempfile::TempDir;

pub const PLENTY: u64 = 1 << 30;

pub struct Bench {
    pub session: Session,
    folder: TempDir,
}

impl Bench {
    pub fn new(memory: u64, scatter: Option<Scatter>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (data_dir, spill_dir) = (folder.path().join("data"), folder.path().join("spill"));
        std::fs::create_dir(&spill_dir).unwrap();
        let engine = Engine::start(EngineConfig { memory, slots: 2, data_dir, spill_dir, scatter }).unwrap();
        Self { session: engine.session(), folder }
    }

    /// Returns the file's path.
    pub fn parquet(&self, name: &str, batch: &RecordBatch, properties: WriterProperties) -> PathBuf {
        let path = self.folder.path().join(name).with_extension("parquet");
        let mut writer = ArrowWriter::try_new(File::create(&path).unwrap(), batch.schema(), Some(properties)).unwrap();
        writer.write(batch).unwrap();
        writer.close().unwrap();
        path
    }

    pub fn try_rows(&mut self, sql: &str) -> Result<Vec<Vec<String>>, Error> {
        let Outcome::Rows(rows) = self.session.execute(sql)? else { panic!("{sql} gives no rows") };
        Ok(cells(&rows.collect::<Result<Vec<_>, _>>()?))
    }

    /// Each row as its values with spaces between.
    pub fn lines(&mut self, sql: &str) -> Vec<String> {
        self.try_rows(sql).unwrap_or_else(|error| panic!("{sql}: {error}")).iter().map(|row| row.join(" ")).collect()
    }

    pub fn explain(&mut self, sql: &str) -> String {
        let Outcome::Text(text) = self.session.execute(sql).unwrap() else { panic!("{sql} explains nothing") };
        text
    }

    pub fn analyze(&mut self, sql: &str) -> String {
        self.explain(&format!("EXPLAIN ANALYZE {sql}"))
    }

    pub fn has_spill_files(&self) -> bool {
        self.folder.path().join("spill").read_dir().unwrap().next().is_some()
    }
}

pub fn cells(batches: &[RecordBatch]) -> Vec<Vec<String>> {
    let options = FormatOptions::new().with_null("NULL");
    let mut rows = Vec::new();
    for batch in batches {
        let columns: Vec<_> =
            batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options).unwrap()).collect();
        rows.extend(
            (0..batch.num_rows()).map(|row| columns.iter().map(|column| column.value(row).to_string()).collect()),
        );
    }
    rows
}

/// The number before `noun` in each line of an EXPLAIN ANALYZE that has it.
pub fn figures(report: &str, noun: &str) -> Vec<u64> {
    let figure = |line: &str| line.split_once(noun)?.0.split_whitespace().next_back()?.replace(',', "").parse().ok();
    report.lines().filter_map(figure).collect()
}
