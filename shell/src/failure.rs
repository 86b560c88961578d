//! What went wrong, printed with its place underlined and its fix.

use std::fmt::Write as _;
use std::io::{self, Write};

use console::{measure_text_width, style};
use mapfold_client::Position;
use mapfold_sql::ScriptStatement;

use crate::print::harmless;

pub type Result<T = (), E = Failure> = std::result::Result<T, E>;

/// Of a longer line, only so many characters on either side of the place are shown.
const CONTEXT_CHARACTERS: usize = 60;

#[derive(Debug)]
pub enum Failure {
    Error(Box<Report>),
    /// Whoever read the output has gone, which is no fault.
    OutputClosed,
}

#[derive(Debug, Default)]
pub struct Report {
    message: String,
    hint: Option<String>,
    /// Within the statement.
    position: Option<Position>,
    /// The lines that show where the statement is.
    place: Option<String>,
}

impl Failure {
    pub fn new(message: impl Into<String>) -> Self {
        Self::Error(Box::new(Report { message: message.into(), ..Report::default() }))
    }

    pub fn hinted(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::Error(Box::new(Report { message: message.into(), hint: Some(hint.into()), ..Report::default() }))
    }

    pub fn io(verb: &str, what: impl std::fmt::Display, error: &io::Error) -> Self {
        mapfold_files::Error::io(verb, &what.to_string(), error).into()
    }

    /// Says where the failing statement is, unless a script that it ran has said so already.
    pub fn within(mut self, statement: &ScriptStatement, script: Option<&str>) -> Self {
        if let Self::Error(report) = &mut self
            && report.place.is_none()
        {
            report.place = match report.position {
                Some(position) => Some(underline(statement, position, script)),
                None => script.map(|script| format!(" --> {}:{}\n", harmless(script), statement.line)),
            };
        }
        self
    }

    /// For a statement that the user did not write.
    pub fn without_position(mut self) -> Self {
        if let Self::Error(report) = &mut self {
            report.position = None;
        }
        self
    }

    pub fn report(&self) {
        let Self::Error(report) = self else { return };
        let lines = |text: &str| text.lines().map(harmless).collect::<Vec<_>>().join("\n");
        let mut text = format!("{} {}\n", style("error:").for_stderr().red().bold(), lines(&report.message));
        text.extend(report.place.as_deref());
        if let Some(hint) = &report.hint {
            _ = writeln!(text, "{} {}", style("hint:").for_stderr().cyan().bold(), lines(hint));
        }
        tell(&text);
    }
}

/// Writes to standard error. If that fails, there is nowhere left to say so.
pub fn tell(text: &str) {
    _ = io::stderr().write_all(text.as_bytes());
}

fn underline(statement: &ScriptStatement, position: Position, script: Option<&str>) -> String {
    let index = position.line.saturating_sub(1);
    let line = statement.line.saturating_add(index);
    let column = position.column.saturating_add(if index == 0 { statement.column - 1 } else { 0 });
    let place = match script {
        Some(script) => format!("{}:{line}:{column}", harmless(script)),
        None => format!("line {line}, column {column}"),
    };

    let source = statement.text.lines().nth(index as usize).unwrap_or_default();
    let source: Vec<char> = source.chars().map(|c| if c == '\t' { ' ' } else { c }).collect();
    let start = (position.column.saturating_sub(1) as usize).min(source.len());
    let end =
        if position.end_line == position.line { position.end_column.saturating_sub(1) as usize } else { usize::MAX };
    let end = end.clamp(start, source.len().min(start + CONTEXT_CHARACTERS));
    let (from, to) = (start.saturating_sub(CONTEXT_CHARACTERS), source.len().min(end + CONTEXT_CHARACTERS));
    let text = |range: std::ops::Range<usize>| harmless(&String::from_iter(&source[range])).into_owned();
    let dots = |is_cut: bool| if is_cut { "..." } else { "" };
    let (before, marked) = (format!("{}{}", dots(from > 0), text(from..start)), text(start..end));
    let marks = style("^".repeat(measure_text_width(&marked).max(1))).for_stderr().red().bold();
    let (margin, indent) = (" ".repeat(line.to_string().len()), " ".repeat(measure_text_width(&before)));
    let after = text(end..to) + dots(to < source.len());
    format!("{margin}--> {place}\n{line} | {before}{marked}{after}\n{margin} | {indent}{marks}\n")
}

impl From<mapfold_client::Error> for Failure {
    fn from(mapfold_client::Error { message, hint, position, .. }: mapfold_client::Error) -> Self {
        Self::Error(Box::new(Report { message, hint, position, place: None }))
    }
}

impl From<mapfold_server::Error> for Failure {
    fn from(error: mapfold_server::Error) -> Self {
        mapfold_client::Error::from(error).into()
    }
}

impl From<mapfold_files::Error> for Failure {
    fn from(error: mapfold_files::Error) -> Self {
        match error.kind {
            mapfold_files::ErrorKind::Io(io::ErrorKind::BrokenPipe) => Self::OutputClosed,
            _ => Self::Error(Box::new(Report { message: error.message, hint: error.hint, ..Report::default() })),
        }
    }
}

impl From<arrow::error::ArrowError> for Failure {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::new(format!("cannot print the result: {error}"))
    }
}
