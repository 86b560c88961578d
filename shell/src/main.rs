//! The `mapfold` binary. Results go to standard output, and all else to standard error.

mod arguments;
mod commands;
mod failure;
mod interrupt;
mod print;
mod progress;
mod repl;
mod script;
mod shell;
mod store;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use mapfold_server::{Engine, EngineConfig, STACK_BYTES};

use arguments::{Arguments, Command};
use failure::{Failure, Result};
use interrupt::Interrupts;
use shell::Shell;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let mut arguments = Arguments::parse();
    let outcome = match arguments.command.take() {
        Some(_) if arguments.sql.is_some() || arguments.file.is_some() => misuse("-c and -f do not go with a command"),
        Some(command) => run_command(command, &arguments),
        None if arguments.connect.is_some() => {
            misuse("SQL runs only on the embedded engine: leave out --connect and unset MAPFOLD_URL")
        }
        None => {
            let thread = std::thread::Builder::new().name("shell".into()).stack_size(STACK_BYTES);
            let running = thread.spawn(move || run_statements(arguments)).map_err(|e| Failure::io("start", "a thread", &e));
            running.and_then(|running| running.join().unwrap_or_else(|_| Err(Failure::new("mapfold has a bug"))))
        }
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

fn run_command(command: Command, arguments: &Arguments) -> Result {
    match command {
        Command::Store(command) => {
            let target = match &arguments.connect {
                Some(urls) => store::Target::Cluster(urls.clone()),
                None => store::Target::Embedded(engine_config(arguments)?.data_dir),
            };
            store::run(command, &target).map_err(|error| Failure::new(error.to_string()))
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "mapfold", &mut script);
            io::stdout().write_all(&script).map_err(|e| Failure::io("write", print::STDOUT, &e))
        }
    }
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

fn run_statements(arguments: Arguments) -> Result {
    let config = engine_config(&arguments)?;
    let history = config.data_dir.join("history");
    let is_interactive = arguments.sql.is_none() && arguments.file.is_none() && io::stdin().is_terminal();
    let engine = Engine::start(config)?;
    let mut session = engine.session();
    for (name, value) in &arguments.variables {
        session.set_variable(name, value);
    }
    let canceller = session.watch();
    let interrupts = Interrupts::watch(is_interactive, move || canceller.cancel())?;
    let mut shell = Shell::new(session, interrupts.clone(), &arguments);
    let outcome = match (&arguments.sql, &arguments.file) {
        _ if is_interactive => repl::run(&mut shell, &history),
        (Some(sql), _) => shell.run_script(sql.as_bytes(), None).map(drop),
        (_, Some(file)) => shell.run_file(file).map(drop),
        (None, None) => shell.run_script(io::stdin(), Some("standard input")).map(drop),
    };
    drop((shell, engine));
    interrupts.die_if_stopped();
    outcome
}
