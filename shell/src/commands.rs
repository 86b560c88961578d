//! The backslash commands, which work alike in scripts and at the prompt.

use std::path::Path;

use clap::ValueEnum;

use crate::copy::Copy;
use crate::failure::{Failure, Result};
use crate::print::{Format, chart};
use crate::shell::Shell;

#[derive(PartialEq, Eq)]
pub enum Next {
    Continue,
    Quit,
}

/// Each command's name, its argument and what it does.
pub const COMMANDS: &[(&str, &str, &str)] = &[
    ("d", "[NAME]", "list the columns of a table, view or 'file'"),
    ("dt", "", "list the tables and views"),
    ("i", "FILE", "run the statements in a file"),
    ("o", "[FILE]", "send results to a file, or to the screen again"),
    ("copy", "T FROM 'FILE'", "add a local file's rows to a table; or T or (QUERY) TO 'FILE'"),
    ("format", "[NAME]", "print results as table, csv, tsv, json, jsonl, markdown or arrow"),
    ("x", "[on|off]", "print each row of a table as a list of its columns"),
    ("maxrows", "N", "show up to N rows of a table on the screen"),
    ("chart", "", "draw the last result as bars"),
    ("timing", "[on|off]", "print each statement's time"),
    ("jobs", "", "list recent jobs"),
    ("help", "", "show this list"),
    ("q", "", "quit"),
];

impl Shell {
    /// Takes the line after its backslash.
    pub fn run_command(&mut self, line: &str) -> Result<Next> {
        let line = line.trim_end_matches(';');
        let (name, argument) =
            line.split_once(char::is_whitespace).map_or((line, ""), |(name, rest)| (name, rest.trim()));
        let path = || expand_home(argument.trim_matches(['\'', '"']));
        match (name, argument) {
            ("q" | "quit", "") => return Ok(Next::Quit),
            ("help" | "?" | "h", _) => self.output.print_text(&help())?,
            ("d" | "dt", "") => self.run_statement("SHOW TABLES")?,
            ("d", relation) => self.run_statement(&format!("DESCRIBE {relation}"))?,
            ("jobs", "") => self.run_statement(crate::jobs::LIST)?,
            ("i", file) if !file.is_empty() => return self.run_file(&path()),
            ("copy", _) => self.copy(&Copy::parse(argument).ok_or_else(|| misuse(name))?)?,
            ("o", "") => self.output.redirect(None)?,
            ("o", _) => self.output.redirect(Some(&path()))?,
            ("format", "") => self.output.format = None,
            ("format", format) => self.output.format = Some(Format::from_str(format, true).map_err(|_| misuse(name))?),
            ("x", _) => {
                self.output.is_expanded = switch(argument, self.output.is_expanded).ok_or_else(|| misuse(name))?
            }
            ("timing", _) => self.timing = switch(argument, self.timing).ok_or_else(|| misuse(name))?,
            ("maxrows", rows) => {
                self.output.max_rows = rows.parse().ok().filter(|&rows| rows > 0).ok_or_else(|| misuse(name))?
            }
            ("chart", "") => {
                let result = self.last_result.as_ref().ok_or_else(|| Failure::new("there is no result to draw yet"))?;
                self.output.print_text(&chart(result, self.output.width())?)?;
            }
            _ => return Err(misuse(name)),
        }
        Ok(Next::Continue)
    }
}

pub fn expand_home(path: &str) -> std::path::PathBuf {
    match (path.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => Path::new(path).to_owned(),
    }
}

fn switch(argument: &str, now: bool) -> Option<bool> {
    match argument.to_ascii_lowercase().as_str() {
        "" => Some(!now),
        "on" => Some(true),
        "off" => Some(false),
        _ => None,
    }
}

fn misuse(name: &str) -> Failure {
    match COMMANDS.iter().find(|(known, ..)| *known == name) {
        Some((_, argument, purpose)) => Failure::hinted(
            format!("\\{name} is not used that way"),
            format!("\\{name} {argument}: {purpose}").replace(" :", ":"),
        ),
        None => Failure::hinted(format!("there is no command \\{name}"), "\\help lists the commands"),
    }
}

fn help() -> String {
    let lines =
        COMMANDS.iter().map(|(name, argument, purpose)| format!("  {:21}{purpose}\n", format!("\\{name} {argument}")));
    format!(
        "End a statement with a semicolon: SELECT city, count(*) FROM 'trips.csv' GROUP BY city;\n\
         Tab completes, Ctrl-R searches the history, and Ctrl-C cancels.\n\n{}",
        lines.collect::<String>()
    )
}
