//! `--engine spark`, and the hidden commands that Spark runs.

use bytesize::ByteSize;
use clap::{Args, Subcommand, ValueEnum};
use mapfold_server::spark::{SparkOptions, spark_clean, spark_task};
use mapfold_server::{Engine, EngineConfig};

use crate::failure::{Failure, Result};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Kind {
    Embedded,
    Spark,
}

#[derive(Args)]
#[command(next_help_heading = "Spark")]
pub struct EngineChoice {
    /// What runs the tasks: threads of this process, or Spark's executors
    #[arg(long, global = true, default_value = "embedded", requires_if("spark", "shuffle"))]
    engine: Kind,
    /// Where tasks leave their outputs: s3://, hdfs://, or a folder that all executors have mounted
    #[arg(long, global = true, env = "MAPFOLD_SHUFFLE", value_name = "LOCATION")]
    shuffle: Option<String>,
    /// A setting for spark-submit, such as spark.master=yarn; may be repeated
    #[arg(long, global = true, value_name = "NAME=VALUE")]
    spark_conf: Vec<String>,
    /// The memory of each task on an executor
    #[arg(long, global = true, value_name = "SIZE", default_value = "1GB", value_parser = crate::arguments::memory)]
    task_memory: ByteSize,
}

#[derive(Subcommand)]
pub enum Helper {
    /// One task on an executor
    #[command(hide = true)]
    SparkTask,
    /// Removes what a killed engine left
    #[command(hide = true)]
    SparkClean { folders: Vec<String> },
}

impl EngineChoice {
    pub fn is_spark(&self) -> bool {
        self.engine == Kind::Spark
    }

    pub fn start(&self, config: EngineConfig) -> Result<Engine> {
        let Some(shuffle) = self.shuffle.clone().filter(|_| self.is_spark()) else { return Ok(Engine::start(config)?) };
        let arguments = self.spark_conf.iter().flat_map(|setting| ["--conf".into(), setting.clone()]).collect();
        Ok(Engine::on_spark(config, &SparkOptions { shuffle, arguments, task_memory: self.task_memory.0 })?)
    }
}

impl Helper {
    pub fn run(&self) -> Result {
        match self {
            Self::SparkTask => spark_task().map_err(|error| Failure::io("run", "a task", &error)),
            Self::SparkClean { folders } => {
                spark_clean(folders).map_err(|error| Failure::io("remove", "a folder", &error))
            }
        }
    }
}
