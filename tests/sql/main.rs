//! Runs every `.slt` file in this folder in three set-ups, and checks errors, limits and plans.
//! `SLT=joins cargo test --test sql` runs only the files whose name has that in it.

mod errors;
mod limits;
mod plans;

use std::path::Path;

use arrow::array::{ArrayRef, RecordBatch};
use mapfold_server::{Engine, EngineConfig, Error, Outcome, STACK_BYTES, Scatter, Session};
use sqllogictest::{DB, DBOutput, DefaultColumnType, Runner};

#[test]
fn files_by_default() {
    run_files(|config| config);
}

/// Many tasks and reducers for a few rows, with every task encoded and decoded.
#[test]
fn files_scattered() {
    run_files(|config| EngineConfig { scatter: Some(Scatter { tasks: 5, partitions: 7, batch_rows: 3 }), ..config });
}

#[test]
fn files_in_tiny_memory() {
    run_files(|config| EngineConfig { memory: 64 << 10, ..config });
}

fn run_files(set_up: fn(EngineConfig) -> EngineConfig) {
    let wanted = std::env::var("SLT").unwrap_or_default();
    let files =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("sql").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let files: Vec<_> = files.filter(|file| file.extension().is_some_and(|end| end == "slt")).collect();
    let mut failures = Vec::new();
    for file in files.iter().filter(|file| file.file_name().unwrap().to_string_lossy().contains(&wanted)) {
        with_engine(set_up, |engine| {
            let mut runner = Runner::new(|| async { Ok(Connection(engine.session())) });
            for record in sqllogictest::parse_file(file).unwrap() {
                failures.extend(runner.run(record).err().map(|error| error.display(false).to_string()));
            }
        });
    }
    assert!(!files.is_empty() && failures.is_empty(), "{} failed:\n{}", failures.len(), failures.join("\n"));
}

/// Gives `test` an engine with no tables, on a thread with the stack that a session needs.
fn with_engine(set_up: fn(EngineConfig) -> EngineConfig, test: impl FnOnce(&Engine) + Send) {
    let folder = tempfile::tempdir().unwrap();
    let (data_dir, spill_dir) = (folder.path().join("data"), folder.path().to_owned());
    let config = set_up(EngineConfig { memory: 1 << 30, slots: 2, data_dir, spill_dir, scatter: None });
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
        thread.spawn_scoped(scope, || test(&Engine::start(config).unwrap())).unwrap();
    });
}

fn with_session(test: impl FnOnce(&mut Connection) + Send) {
    with_engine(|config| config, |engine| test(&mut Connection(engine.session())));
}

struct Connection(Session);

impl Connection {
    /// The result as text; EXPLAIN gives a row for each line.
    fn rows(&mut self, sql: &str) -> Result<Option<Vec<Vec<String>>>, Error> {
        Ok(match self.0.execute(sql)? {
            Outcome::Rows(batches) => {
                Some(batches.map(|batch| Ok(texts(&batch?))).collect::<Result<Vec<_>, Error>>()?.concat())
            }
            Outcome::Text(text) => Some(text.lines().map(|line| vec![line.to_owned()]).collect()),
            Outcome::Done | Outcome::Changed(_) => None,
        })
    }

    fn text(&mut self, sql: &str) -> String {
        let rows = self.rows(sql).unwrap_or_else(|error| panic!("{sql:.200}: {error}")).unwrap_or_default();
        rows.iter().map(|row| row.join(" ")).collect::<Vec<_>>().join("\n")
    }

    fn error(&mut self, sql: &str) -> Error {
        self.rows(sql).err().unwrap_or_else(|| panic!("{sql:.200}: no error"))
    }
}

impl DB for Connection {
    type Error = Error;
    type ColumnType = DefaultColumnType;

    fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Error> {
        Ok(match self.rows(sql)? {
            Some(rows) => {
                DBOutput::Rows { types: vec![DefaultColumnType::Any; rows.first().map_or(0, Vec::len)], rows }
            }
            None => DBOutput::StatementComplete(0),
        })
    }
}

/// Values read as a cast to VARCHAR writes them.
fn texts(batch: &RecordBatch) -> Vec<Vec<String>> {
    let column = |array: &ArrayRef| mapfold_functions::to_text(array, "UTC").unwrap();
    let columns: Vec<Vec<String>> = (batch.columns().iter().map(column))
        .map(|texts| {
            texts
                .iter()
                .map(|text| text.map_or("NULL", |text| if text.is_empty() { "(empty)" } else { text }).to_owned())
                .collect()
        })
        .collect();
    (0..batch.num_rows()).map(|row| columns.iter().map(|column| column[row].clone()).collect()).collect()
}
