//! The interactive shell. A statement that fails or is cancelled leaves it running.

mod complete;
pub mod words;

use std::borrow::Cow;
use std::cell::RefCell;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use console::style;
use rustix::termios::{OptionalActions, tcgetattr, tcsetattr};
use rustyline::completion::{Completer, Pair};
use rustyline::error::ReadlineError;
use rustyline::highlight::{CmdKind, Highlighter};
use rustyline::history::FileHistory;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Behavior, CompletionType, Config, Context, Editor, Helper, Hinter};

use crate::commands::Next;
use crate::failure::{Failure, Result, tell};
use crate::shell::Shell;
use words::{Kind, is_keyword, tokens};

const PROMPT: &str = "mapfold> ";
const HISTORY_ENTRIES: usize = 10_000;

#[derive(Helper, Hinter)]
struct Assistant<'a>(&'a RefCell<&'a mut Shell>);

pub fn run(shell: &mut Shell, history: &Path) -> Result {
    // A signal that stops the shell takes standard input away before the editor can restore it.
    let terminal = io::stdin().as_fd().try_clone_to_owned().ok().zip(tcgetattr(io::stdin()).ok());
    let outcome = converse(&RefCell::new(shell), history);
    if let Some((terminal, settings)) = terminal {
        _ = tcsetattr(terminal, OptionalActions::Now, &settings);
    }
    outcome.map_err(|error| Failure::new(format!("cannot read the terminal: {error}")))
}

fn converse<'a>(shell: &'a RefCell<&'a mut Shell>, history: &Path) -> rustyline::Result<()> {
    // With results going to a file or a pipe, the prompt must not.
    let behavior = if shell.borrow().output.width().is_some() { Behavior::Stdio } else { Behavior::PreferTerm };
    let config =
        Config::builder().max_history_size(HISTORY_ENTRIES)?.completion_type(CompletionType::List).behavior(behavior);
    let mut editor: Editor<Assistant, FileHistory> = Editor::with_config(config.history_ignore_space(true).build())?;
    editor.set_helper(Some(Assistant(shell)));
    // There is none on the first run.
    _ = editor.load_history(history);
    let mut keeps_history = true;
    tell(concat!("mapfold ", env!("CARGO_PKG_VERSION"), ". End statements with ; and type \\help for help.\n"));
    loop {
        let input = editor.readline(PROMPT);
        if !shell.borrow().interrupts.resume() {
            return Ok(());
        }
        let input = match input {
            Ok(input) if is_farewell(&input) => return Ok(()),
            Ok(input) => input,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(error),
        };
        if editor.add_history_entry(&input)? && keeps_history {
            let folder = history.parent().map_or(Ok(()), std::fs::create_dir_all);
            if let Err(error) = folder.map_err(ReadlineError::from).and_then(|()| editor.append_history(history)) {
                tell(&format!("warning: cannot keep the history in {}: {error}\n", history.display()));
                keeps_history = false;
            }
        }
        let outcome = shell.borrow_mut().run_script(input.as_bytes(), None);
        match outcome {
            _ if !shell.borrow().interrupts.resume() => return Ok(()),
            Ok(Next::Continue) => {}
            Ok(Next::Quit) | Err(Failure::OutputClosed) => return Ok(()),
            Err(failure) => failure.report(),
        }
    }
}

fn is_farewell(input: &str) -> bool {
    ["exit", "quit"].iter().any(|word| input.trim().trim_end_matches(';').eq_ignore_ascii_case(word))
}

impl Validator for Assistant<'_> {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        let mut splitter = mapfold_sql::Splitter::default();
        for line in context.input().split('\n') {
            if !(splitter.is_idle() && line.trim_start().starts_with('\\')) {
                splitter.push(line);
                splitter.push("\n");
            }
        }
        let is_whole = splitter.is_idle() || is_farewell(context.input());
        Ok(if is_whole { ValidationResult::Valid(None) } else { ValidationResult::Incomplete })
    }
}

impl Highlighter for Assistant<'_> {
    fn highlight<'l>(&self, line: &'l str, _: usize) -> Cow<'l, str> {
        let paint = |(kind, text)| match kind {
            Kind::Word if is_keyword(text) => style(text).green().bold().to_string(),
            Kind::Text => style(text).yellow().to_string(),
            Kind::Number => style(text).cyan().to_string(),
            Kind::Comment => style(text).dim().to_string(),
            _ => text.to_owned(),
        };
        tokens(line).map(paint).collect()
    }

    fn highlight_char(&self, _: &str, _: usize, kind: CmdKind) -> bool {
        kind != CmdKind::MoveCursor
    }
}

impl Completer for Assistant<'_> {
    type Candidate = Pair;

    fn complete(&self, line: &str, cursor: usize, _: &Context<'_>) -> rustyline::Result<(usize, Vec<Pair>)> {
        let (start, found) = complete::complete(&mut self.0.borrow_mut().connection, line, cursor);
        let pair =
            |replacement: String| Pair { display: crate::print::harmless(&replacement).into_owned(), replacement };
        Ok((start, found.into_iter().map(pair).collect()))
    }
}
