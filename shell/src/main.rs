//! The `mapfold` binary. Results go to standard output, and all else to standard error.

mod arguments;
mod commands;
mod connection;
mod copy;
mod failure;
mod interrupt;
mod jobs;
mod memory;
mod print;
mod progress;
mod repl;
mod script;
mod shell;
mod spark;
mod store;
mod streaming;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use mapfold_client::{Client, Login};
use mapfold_server::{EngineConfig, STACK_BYTES};

use arguments::{Arguments, Command};
use connection::Connection;
use failure::{Failure, Result};
use interrupt::Interrupts;
use shell::Shell;

fn main() -> ExitCode {
    let mut arguments = Arguments::parse();
    if !matches!(arguments.command, Some(Command::Keep(_))) {
        memory::release_when_idle();
    }
    let outcome = match arguments.command.take() {
        Some(_) if arguments.sql.is_some() || arguments.file.is_some() => misuse("-c and -f do not go with a command"),
        Some(Command::Keep(keep)) => return keep.run(),
        Some(Command::Spark(helper)) => helper.run(),
        Some(Command::Store(_)) if arguments.engine.is_spark() => {
            misuse("--engine spark runs only statements and jobs")
        }
        Some(Command::Store(command)) => run_on_store(command, &arguments),
        Some(Command::Completions { shell }) => print_completions(shell),
        Some(Command::Job(command)) => on_deep_stack(move || run_in_session(&arguments, Some(command))),
        None => on_deep_stack(move || run_in_session(&arguments, None)),
    };
    match outcome {
        Ok(()) | Err(Failure::OutputClosed) => ExitCode::SUCCESS,
        Err(failure) => {
            failure.report();
            ExitCode::FAILURE
        }
    }
}

fn misuse(message: &str) -> ! {
    Arguments::command().error(ErrorKind::ArgumentConflict, message).exit()
}

fn on_deep_stack(work: impl FnOnce() -> Result + Send + 'static) -> Result {
    let thread = std::thread::Builder::new().name("shell".into()).stack_size(STACK_BYTES).spawn(work);
    thread
        .map_err(|e| Failure::io("start", "a thread", &e))?
        .join()
        .unwrap_or_else(|_| Err(Failure::new("internal error")))
}

fn run_on_store(command: store::Command, arguments: &Arguments) -> Result {
    let target = match &arguments.connect {
        Some(urls) => store::Target::Cluster(urls.clone()),
        None => store::Target::Embedded(engine_config(arguments)?.data_dir),
    };
    let limits = store::Limits { memory: arguments.memory, slots: arguments.slots };
    store::run(command, &target, limits).map_err(|error| Failure::new(error.to_string()))
}

fn print_completions(shell: clap_complete::Shell) -> Result {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "mapfold", &mut script);
    io::stdout().write_all(&script).map_err(|e| Failure::io("write", print::STDOUT, &e))
}

fn engine_config(arguments: &Arguments) -> Result<EngineConfig> {
    let defaults = EngineConfig::from_env()?;
    Ok(EngineConfig {
        memory: arguments.memory.map_or(defaults.memory, |size| size.0 as _),
        slots: arguments.slots.map_or(defaults.slots, |slots| slots.get()),
        data_dir: arguments.data_dir.clone().unwrap_or(defaults.data_dir.clone()),
        ..defaults
    })
}

fn run_in_session(arguments: &Arguments, job_command: Option<jobs::Command>) -> Result {
    let config = engine_config(arguments)?;
    let history = config.data_dir.join("history");
    let mut connection = match &arguments.connect {
        Some(_) if arguments.engine.is_spark() => misuse("--engine spark does not go with --connect or MAPFOLD_URL"),
        Some(_) if arguments.memory.is_some() || arguments.slots.is_some() => {
            misuse("--memory and --slots are the server's to set: leave them out, or --connect and MAPFOLD_URL")
        }
        Some(urls) => Connection::Remote(Box::new(Client::connect_as(urls, Login::from_env()?)?)),
        None => Connection::Embedded(Box::new(arguments.engine.start(config)?.session())),
    };
    arguments.variables.iter().try_for_each(|(name, value)| connection.set_variable(name, value))?;
    let is_interactive =
        job_command.is_none() && arguments.sql.is_none() && arguments.file.is_none() && io::stdin().is_terminal();
    let watch = connection.watch();
    let interrupts = Interrupts::watch(is_interactive, move || watch.cancel())?;
    let mut shell = Shell::new(connection, interrupts.clone(), arguments, is_interactive);
    // The shell, and with it the engine, is dropped before a signal ends the program.
    let run = move || match (job_command, &arguments.sql, &arguments.file) {
        (Some(command), ..) => jobs::run(&command, shell),
        _ if is_interactive => repl::run(&mut shell, &history),
        (_, Some(sql), _) => shell.run_script(sql.as_bytes(), None).map(drop),
        (_, _, Some(file)) => shell.run_file(file).map(drop),
        _ => shell.run_script(io::stdin(), Some("standard input")).map(drop),
    };
    let outcome = run();
    interrupts.die_if_stopped();
    outcome
}
