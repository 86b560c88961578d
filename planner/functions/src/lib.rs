//! The functions, casts and arithmetic of mapfold's SQL. An expression crosses processes as
//! function names and argument types, so every function in a plan is found again by its `name()`.

mod aggregates;
mod message;
mod registry;
mod scalars;
pub mod types;

pub use message::message;
pub use registry::{aggregate, aggregate_names, config, scalar, scalar_names, scalar_with, window, window_names};
pub use scalars::{can_cast, to_text};
pub use types::{common_type, type_name};

/// The operator that a function of two arguments stands for, to print it as one.
pub fn infix(name: &str) -> Option<&'static str> {
    Some(match name {
        "add" => "+",
        "subtract" => "-",
        "multiply" => "*",
        "divide" => "/",
        "floor_divide" => "//",
        "modulo" => "%",
        _ => return None,
    })
}

/// The keyword of a function that is a cast. Its second argument is a NULL of the target type.
pub fn cast_target(name: &str) -> Option<&'static str> {
    match name {
        "cast" => Some("CAST"),
        "try_cast" => Some("TRY_CAST"),
        _ => None,
    }
}
