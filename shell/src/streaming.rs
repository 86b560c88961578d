//! `mapfold job run`, and the hidden command through which a task starts the job's programs.

use std::io::Read;
use std::num::NonZeroUsize;
use std::path::Path;
use std::process::ExitCode;

use clap::Args;
use mapfold_server::streaming::{self, Attachment, JobRequest, MAX_ATTACHED_BYTES, MAX_REDUCERS};

use crate::failure::{Failure, Result, tell};
use crate::shell::Shell;

const ABOUT_PROGRAMS: &str = "\
Each CMD runs under `sh -c`, reads lines on standard input and writes lines on standard output. A line's key
is what comes before its first tab. A reducer gets its lines sorted by key, and then by value.

Example:
  mapfold fs put books /books
  mapfold job run --input /books --output /counts --mapper \"tr -s ' ' '\\n'\" --reducer 'uniq -c'
  mapfold fs cat '/counts/*'";

#[derive(Args)]
#[command(after_help = ABOUT_PROGRAMS)]
pub struct Run {
    /// A file, folder or glob in the block store, or a URL; may be repeated
    #[arg(long, required = true, value_name = "PATH")]
    input: Vec<String>,
    /// The folder to make in the block store
    #[arg(long, value_name = "PATH")]
    output: String,
    /// The program that gets the input's lines
    #[arg(long, value_name = "CMD")]
    mapper: String,
    /// The program that gets each map's sorted output, to shrink it before the shuffle
    #[arg(long, value_name = "CMD")]
    combiner: Option<String>,
    /// The program that gets all the lines of each of its keys
    #[arg(long, value_name = "CMD")]
    reducer: Option<String>,
    /// How many reduce tasks, and so parts [default: from the size of the maps' output; 0 for a mapper alone]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(..=i64::from(MAX_REDUCERS)))]
    reducers: Option<u16>,
    /// A local file, or one at a URL, to put in the programs' working folder; may be repeated
    #[arg(long, value_name = "FILE")]
    file: Vec<String>,
    /// A variable for the programs; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    env: Vec<(String, String)>,
    /// text, or a table's format, whose rows come as fields between tabs [default: text, but for Parquet, Arrow and Excel]
    #[arg(long, value_name = "FORMAT")]
    input_format: Option<String>,
    /// An option of the input's format, such as encoding=latin1; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    input_option: Vec<(String, String)>,
    /// text, or a table's format, with the columns key and value
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    output_format: String,
    /// Replace the output folder, once the job has succeeded
    #[arg(long)]
    overwrite: bool,
    /// The most maps that run at once
    #[arg(long, value_name = "N")]
    max_maps: Option<NonZeroUsize>,
    /// Skip and save up to this many records that crash the mapper
    #[arg(long, value_name = "N")]
    max_bad_records: Option<u64>,
    /// The job's pool or queue
    #[arg(long, value_name = "NAME")]
    pool: Option<String>,
    /// The job's priority, from very_low to very_high
    #[arg(long, value_name = "LEVEL")]
    priority: Option<String>,
}

#[derive(Args)]
pub struct Keep {
    #[arg(long)]
    system_user: Option<String>,
    command: String,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.split_once('=').filter(|(name, _)| !name.is_empty());
    parts.map(|(name, value)| (name.into(), value.into())).ok_or("write it as NAME=VALUE")
}

impl Run {
    pub fn run(&self, shell: &mut Shell) -> Result {
        let settings = [
            ("max_maps", self.max_maps.map(|count| count.to_string())),
            ("max_bad_records", self.max_bad_records.map(|count| count.to_string())),
            ("pool", self.pool.clone()),
            ("priority", self.priority.clone()),
        ];
        for (name, value) in settings.into_iter().filter_map(|(name, value)| Some((name, value?))) {
            shell.connection.execute(&format!("SET {name} = '{}'", value.replace('\'', "''")))?;
        }
        for (name, value) in &self.env {
            shell.connection.set_variable(&Attachment::Value(name).variable(), &Attachment::text(value.as_bytes()))?;
        }
        let (stored_files, local): (Vec<_>, Vec<_>) = self.file.iter().cloned().partition(|file| file.contains("://"));
        let request = JobRequest {
            mapper: self.mapper.clone(),
            combiner: self.combiner.clone(),
            reducer: self.reducer.clone(),
            inputs: self.input.clone(),
            output: self.output.clone(),
            reducers: self.reducers,
            input_format: self.input_format.clone(),
            input_options: self.input_option.iter().cloned().collect(),
            output_format: self.output_format.clone(),
            overwrite: self.overwrite,
            attached_files: attach(&local, shell)?,
            stored_files,
            environment: self.env.iter().map(|(name, _)| name.clone()).collect(),
        };
        shell.run_statement(&request.statement())
    }
}

/// Sends local files to the session, and returns their names.
fn attach(paths: &[String], shell: &mut Shell) -> Result<Vec<String>> {
    let (mut names, mut room) = (Vec::new(), MAX_ATTACHED_BYTES);
    for path in paths {
        let mut content = Vec::new();
        let read = std::fs::File::open(path).and_then(|file| file.take(room + 1).read_to_end(&mut content));
        let bytes = read.map_err(|error| Failure::io("read", path, &error))?;
        room = room.checked_sub(bytes as u64).ok_or_else(|| {
            let message = format!("with {path}, the local files to ship are over {} MiB", MAX_ATTACHED_BYTES >> 20);
            Failure::hinted(message, "store it with `mapfold fs put`, and ship it with --file mfs:///PATH")
        })?;
        let name = Path::new(path).file_name().unwrap_or_default().to_string_lossy().into_owned();
        shell.connection.set_variable(&Attachment::File(&name).variable(), &Attachment::text(&content))?;
        names.push(name);
    }
    Ok(names)
}

impl Keep {
    /// Its status and its words stand for the program's.
    pub fn run(&self) -> ExitCode {
        const CANNOT_RUN: u8 = 126;
        let status = streaming::keep(&self.command, self.system_user.as_deref());
        status.inspect_err(|error| tell(&format!("{error}\n"))).unwrap_or(CANNOT_RUN).into()
    }
}
