//! `mapfold job`: lists, starts and steers jobs.

use clap::Subcommand;

use crate::connection::Connection;
use crate::failure::{Failure, Result};
use crate::shell::Shell;

pub const LIST: &str = "SELECT * FROM system.jobs ORDER BY id";

#[derive(Subcommand)]
pub enum Command {
    /// Run your own programs as a mapper, combiner and reducer
    Run(Box<crate::streaming::Run>),
    /// List the running and recent jobs
    List,
    /// Show one job
    Status { id: u64 },
    /// Stop a job
    Kill { id: u64 },
    /// Change a job's priority
    Priority {
        id: u64,
        #[arg(value_parser = ["very_low", "low", "normal", "high", "very_high"])]
        level: String,
    },
    /// Leave a statement running on a server, and print its job's id
    Submit {
        /// The statement, after any that set it up, such as SET pool = 'etl';
        #[arg(allow_hyphen_values = true)]
        sql: String,
    },
}

pub fn run(command: &Command, mut shell: Shell) -> Result {
    match command {
        Command::Run(job) => job.run(&mut shell),
        Command::List => shell.run_statement(LIST),
        Command::Status { id } => {
            shell.output.is_expanded = shell.output.width().is_some();
            shell.run_statement(&format!("SELECT * FROM system.jobs WHERE id = {id}"))?;
            match shell.last_result {
                Some(result) if result.total > 0 => Ok(()),
                _ => Err(Failure::hinted(format!("there is no job {id}"), "list the jobs with `mapfold job list`")),
            }
        }
        Command::Kill { id } => shell.connection.kill_job(*id),
        Command::Priority { id, level } => shell.connection.set_job_priority(*id, level),
        Command::Submit { sql } => {
            let Connection::Remote(mut client) = shell.connection else {
                return Err(Failure::hinted(
                    "a job of the embedded engine ends with its process",
                    "submit it to a server with --connect, or run it with -c",
                ));
            };
            let mut statements = mapfold_sql::split(sql);
            let last = statements.pop().ok_or_else(|| Failure::new("there is no statement to submit"))?;
            for statement in &statements {
                client.execute(&statement.text).map_err(|error| Failure::from(error).within(statement, None))?;
            }
            let job = client.submit(&last.text).map_err(|error| Failure::from(error).within(&last, None))?;
            job.map_or(Ok(()), |job| shell.output.print_text(&job.to_string()))
        }
    }
}
