//! Runs every `.slt` file in this folder in four set-ups, and checks errors, limits and plans.
//! `SLT=joins cargo test --test sql` runs only the files whose name has that in it.

mod cluster;
mod errors;
mod limits;
mod plans;

use std::path::{Path, PathBuf};

use arrow::array::{ArrayRef, RecordBatch};
use mapfold_server::{Engine, EngineConfig, Error, Outcome, STACK_BYTES, Scatter, Session};
use sqllogictest::{DB, DBOutput, DefaultColumnType, Runner};

type Lines = Vec<Vec<String>>;

#[test]
fn files_by_default() {
    run_embedded(|config| config);
}

/// Many tasks and reducers for a few rows, with every task encoded and decoded.
#[test]
fn files_scattered() {
    run_embedded(|config| EngineConfig { scatter: Some(Scatter { tasks: 5, partitions: 7, batch_rows: 3 }), ..config });
}

#[test]
fn files_in_tiny_memory() {
    run_embedded(|config| EngineConfig { memory: 64 << 10, ..config });
}

fn run_embedded(set_up: fn(EngineConfig) -> EngineConfig) {
    for_each_file(|file, failures| {
        with_engine(set_up, |engine| run_file(file, || Connection(engine.session()), failures))
    });
}

fn for_each_file(run: impl Fn(&Path, &mut Vec<String>)) {
    let wanted = std::env::var("SLT").unwrap_or_default();
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/sql");
    let is_wanted = |file: &PathBuf| {
        file.file_name().unwrap().to_str().is_some_and(|name| name.ends_with(".slt") && name.contains(&wanted))
    };
    let files: Vec<PathBuf> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(is_wanted).collect();
    let mut failures = Vec::new();
    files.iter().for_each(|file| run(file, &mut failures));
    assert!(!files.is_empty() && failures.is_empty(), "{} failed:\n{}", failures.len(), failures.join("\n"));
}

fn run_file<D: DB + Send>(file: &Path, connect: impl Fn() -> D, failures: &mut Vec<String>) {
    let mut runner = Runner::new(|| async { Ok(connect()) });
    for record in sqllogictest::parse_file(file).unwrap() {
        failures.extend(runner.run(record).err().map(|error| error.display(false).to_string()));
    }
}

/// Gives `test` an engine with no tables, on a thread with the stack that a session needs.
fn with_engine(set_up: fn(EngineConfig) -> EngineConfig, test: impl FnOnce(&Engine) + Send) {
    let folder = tempfile::tempdir().unwrap();
    let (data_dir, spill_dir) = (folder.path().join("data"), folder.path().to_owned());
    let defaults = EngineConfig::from_env().unwrap();
    let config = set_up(EngineConfig { memory: 1 << 30, slots: 2, data_dir, spill_dir, ..defaults });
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
    fn rows(&mut self, sql: &str) -> Result<Option<Lines>, Error> {
        Ok(match self.0.execute(sql)? {
            Outcome::Rows(batches) => Some(texts(batches)?),
            Outcome::Text(text) => Some(text.lines().map(|line| vec![line.to_owned()]).collect()),
            _ => None,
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
        self.rows(sql).map(output)
    }
}

fn output(rows: Option<Lines>) -> DBOutput<DefaultColumnType> {
    match rows {
        Some(rows) => DBOutput::Rows { types: vec![DefaultColumnType::Any; rows.first().map_or(0, Vec::len)], rows },
        None => DBOutput::StatementComplete(0),
    }
}

/// Values read as a cast to VARCHAR writes them.
fn texts<E>(batches: impl Iterator<Item = Result<RecordBatch, E>>) -> Result<Lines, E> {
    let shown =
        |text: Option<&str>| text.map_or("NULL", |text| if text.is_empty() { "(empty)" } else { text }).to_owned();
    let column = |array: &ArrayRef| mapfold_functions::to_text(array, "UTC").unwrap().iter().map(shown).collect();
    let mut rows = Lines::new();
    for batch in batches {
        let batch = batch?;
        let columns: Lines = batch.columns().iter().map(column).collect();
        rows.extend((0..batch.num_rows()).map(|row| columns.iter().map(|column| column[row].clone()).collect()));
    }
    Ok(rows)
}
