//! Errors in words for the person who wrote the statement.

use datafusion_common::DataFusionError;
use sqlparser::parser::ParserError;
use sqlparser::tokenizer::Span;

pub(crate) type Result<T, E = SqlError> = std::result::Result<T, E>;

/// Why a statement cannot be planned. It displays as its message alone.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct SqlError {
    pub message: String,
    pub position: Option<Position>,
    pub hint: Option<String>,
}

/// A stretch of the statement's text. Lines and columns count from 1, columns in characters, and
/// the end is exclusive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub line: u32,
    pub column: u32,
    pub end_line: u32,
    pub end_column: u32,
}

impl SqlError {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), position: None, hint: None }
    }

    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    pub(crate) fn unsupported(what: impl std::fmt::Display) -> Self {
        Self::new(format!("{what} is not supported"))
    }

    pub(crate) fn too_deep() -> Self {
        Self::new(format!("the statement is nested too deeply: the limit is {} levels", crate::MAX_DEPTH))
    }

    /// Sets the position, unless a narrower one is already known.
    pub(crate) fn at(mut self, span: Span) -> Self {
        if self.position.is_none() && span.start.line > 0 {
            self.position = Some(Position {
                line: span.start.line as u32,
                column: span.start.column as u32,
                end_line: span.end.line as u32,
                end_column: span.end.column as u32,
            });
        }
        self
    }

    /// Hints at the candidates that `name` may be a misspelling of.
    pub(crate) fn suggest<S: AsRef<str>>(self, name: &str, candidates: impl IntoIterator<Item = S>) -> Self {
        let name = name.to_lowercase();
        let mut near: Vec<(usize, String)> = candidates
            .into_iter()
            .filter_map(|candidate| {
                let lower = candidate.as_ref().to_lowercase();
                let distance = strsim::osa_distance(&name, &lower);
                let close = distance <= name.len().div_ceil(3).min(3) && distance < name.len();
                let part = name.len() >= 3 && lower.contains(&name);
                (close || part).then(|| (distance, format!("\"{}\"", candidate.as_ref())))
            })
            .collect();
        near.sort();
        near.dedup();
        let Some(&(best, _)) = near.first() else {
            return self;
        };
        let nearest = near.into_iter().take_while(|(distance, _)| *distance == best);
        let names: Vec<String> = nearest.take(3).map(|(_, name)| name).collect();
        self.with_hint(format!("did you mean {}?", names.join(" or ")))
    }
}

impl From<DataFusionError> for SqlError {
    fn from(error: DataFusionError) -> Self {
        Self::new(mapfold_functions::message(&error))
    }
}

impl From<SqlError> for DataFusionError {
    fn from(error: SqlError) -> Self {
        Self::Plan(error.message)
    }
}

impl From<ParserError> for SqlError {
    fn from(error: ParserError) -> Self {
        let (ParserError::ParserError(text) | ParserError::TokenizerError(text)) = error else {
            return Self::too_deep();
        };
        // The parser gives its position only as the end of its message.
        let located = text.rsplit_once(" at Line: ").and_then(|(text, place)| {
            let (line, column) = place.split_once(", Column: ")?;
            Some((text, line.parse().ok()?, column.parse::<u32>().ok()?))
        });
        let words = located.map_or(text.as_str(), |(text, ..)| text);
        let words = words
            .replacen("Expected: ", "expected ", 1)
            .replacen("found: EOF", "found the end of the statement", 1)
            .replacen("found: ", "found ", 1);
        Self {
            message: format!("syntax error: {words}"),
            position: located.map(|(_, line, column)| Position {
                line,
                column,
                end_line: line,
                end_column: column + 1,
            }),
            hint: None,
        }
    }
}

/// Refuses the first of these clauses that is present. What is parsed is obeyed or refused.
pub(crate) fn refuse(clauses: &[(bool, &str)]) -> Result<()> {
    match clauses.iter().find(|(present, _)| *present) {
        Some((_, clause)) => Err(SqlError::unsupported(clause)),
        None => Ok(()),
    }
}
