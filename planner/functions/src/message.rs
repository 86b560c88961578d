//! Words a library error for users, without the library's prefixes and advice to its developers.

use arrow::error::ArrowError;
use datafusion_common::DataFusionError;

/// The cause of an error raised while planning or evaluating an expression.
pub fn message(error: &DataFusionError) -> String {
    match error.find_root() {
        DataFusionError::Plan(text)
        | DataFusionError::Execution(text)
        | DataFusionError::Internal(text)
        | DataFusionError::NotImplemented(text) => text.clone(),
        DataFusionError::ArrowError(error, _) => match error.as_ref() {
            ArrowError::DivideByZero => "division by zero".to_owned(),
            ArrowError::ArithmeticOverflow(text) => format!("overflow: {text}"),
            ArrowError::CastError(text)
            | ArrowError::ComputeError(text)
            | ArrowError::InvalidArgumentError(text)
            | ArrowError::NotYetImplemented(text)
            | ArrowError::ParseError(text) => text.clone(),
            other => other.to_string(),
        },
        other => other.message().into_owned(),
    }
}
