//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use bytesize::ByteSize;
use clap::{Parser, Subcommand, ValueHint};

use crate::print::Format;

const EXAMPLES: &str = "\
Examples:
  mapfold                                  start the interactive shell
  mapfold -c \"SELECT city, sum(fare) FROM 'trips/*.parquet' GROUP BY city\"
  mapfold -c \"COPY (SELECT * FROM 'trips.csv') TO 'trips.parquet'\"
  mapfold -f report.sql --var city=Oslo --format markdown
  MAPFOLD_TOKEN=... mapfold --connect grpc://127.0.0.1:4100
  mapfold --memory 512MB < nightly.sql > result.csv

Exit status: 0 on success, 1 when a statement or command fails, 2 for wrong usage.";

/// A SQL engine that runs queries as map, combine and reduce stages
///
/// With no statements given, it reads them from standard input, or from you on a terminal.
#[derive(Parser)]
#[command(name = "mapfold", version, after_help = EXAMPLES)]
pub struct Arguments {
    /// Run these statements and exit
    #[arg(short = 'c', long = "command", value_name = "SQL", allow_hyphen_values = true, conflicts_with = "file")]
    pub sql: Option<String>,
    /// Run the statements in a file and exit
    #[arg(short, long, value_hint = ValueHint::FilePath)]
    pub file: Option<PathBuf>,
    /// How to print results [default: table on a terminal, else csv]
    #[arg(long, global = true, ignore_case = true)]
    pub format: Option<Format>,
    /// The value of :NAME in the statements
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = variable)]
    pub variables: Vec<(String, String)>,
    /// Print each statement's time on standard error
    #[arg(long)]
    pub timing: bool,
    /// Memory for all running tasks together, such as 512MB [default: from the machine]
    #[arg(long, global = true, value_name = "SIZE", value_parser = memory)]
    pub memory: Option<ByteSize>,
    /// Tasks that run at once [default: the number of cores]
    #[arg(long, global = true, value_name = "N")]
    pub slots: Option<NonZeroUsize>,
    /// Where tables are kept [default: your data directory]
    #[arg(long, global = true, env = "MAPFOLD_DATA_DIR", value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub data_dir: Option<PathBuf>,
    /// Use a server or cluster, with MAPFOLD_TOKEN, or MAPFOLD_USER and MAPFOLD_PASSWORD
    #[arg(long, global = true, env = "MAPFOLD_URL", value_name = "URL[,URL...]")]
    pub connect: Option<String>,
    #[command(flatten)]
    pub engine: crate::spark::EngineChoice,
    #[command(subcommand)]
    pub command: Option<Command>,
}

#[derive(Subcommand)]
pub enum Command {
    #[command(flatten)]
    Store(crate::store::Command),
    /// List, start and steer jobs
    #[command(subcommand)]
    Job(crate::jobs::Command),
    /// Print the script that lets a shell complete mapfold's arguments
    Completions { shell: clap_complete::Shell },
    /// Runs one of a job's programs for a task
    #[command(hide = true)]
    Keep(crate::streaming::Keep),
    #[command(flatten)]
    Spark(crate::spark::Helper),
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_');
    match text.split_once('=') {
        Some((name, value)) if is_name(name) => Ok((name.to_owned(), value.to_owned())),
        _ => Err("write it as NAME=VALUE, with letters, digits and _ in the name"),
    }
}

pub fn memory(text: &str) -> Result<ByteSize, &'static str> {
    // A bare 512 is far more likely to mean megabytes than bytes.
    let size = text.parse::<ByteSize>().ok().filter(|size| size.0 >= 1_000_000);
    size.ok_or("give a size of at least 1MB with its unit, such as 512MB or 4GB")
}
