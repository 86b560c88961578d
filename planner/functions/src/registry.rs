//! Finds functions by name. Each table is built on first use, once per process.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use datafusion_common::config::ConfigOptions;
use datafusion_expr::{AggregateUDF, ScalarUDF, WindowUDF};

type Table<T> = LazyLock<HashMap<String, Arc<T>>>;

/// The starts of the names of library functions that speak of the library, or need its optimiser.
const UNUSED: [&str; 8] = [
    "arrow_",
    "cast_to_type",
    "try_cast_to_type",
    "file_row_index",
    "input_file_name",
    "union_",
    "version",
    "with_metadata",
];

static SCALARS: Table<ScalarUDF> = LazyLock::new(|| {
    let functions = datafusion_functions::all_default_functions()
        .into_iter()
        .chain(datafusion_functions_nested::all_default_nested_functions())
        .filter(|function| !UNUSED.iter().any(|start| function.name().starts_with(start)))
        .chain(crate::scalars::all());
    by_name(functions, |f| (f.name(), f.aliases()))
});

static AGGREGATES: Table<AggregateUDF> = LazyLock::new(|| {
    let functions = datafusion_functions_aggregate::all_default_aggregate_functions().into_iter();
    by_name(functions.chain(crate::aggregates::all()), |f| (f.name(), f.aliases()))
});

static WINDOWS: Table<WindowUDF> = LazyLock::new(|| {
    let functions = datafusion_functions_window::all_default_window_functions();
    by_name(functions.into_iter(), |f| (f.name(), f.aliases()))
});

/// A later function replaces an earlier one of the same name, under all its aliases.
fn by_name<T>(functions: impl Iterator<Item = Arc<T>>, names: fn(&T) -> (&str, &[String])) -> HashMap<String, Arc<T>> {
    let mut table: HashMap<String, Arc<T>> = HashMap::new();
    for function in functions {
        let (name, aliases) = names(&function);
        if let Some(replaced) = table.get(name).cloned() {
            let (name, aliases) = names(&replaced);
            for alias in aliases.iter().map(String::as_str).chain([name]) {
                table.insert(alias.to_owned(), Arc::clone(&function));
            }
        }
        for alias in aliases {
            table.insert(alias.clone(), Arc::clone(&function));
        }
        table.insert(name.to_owned(), Arc::clone(&function));
    }
    table
}

/// The scalar function with this lower-case name or alias.
pub fn scalar(name: &str) -> Option<Arc<ScalarUDF>> {
    SCALARS.get(name).cloned()
}

/// Like [`scalar`], set up for the time zone in `config`.
pub fn scalar_with(name: &str, config: &ConfigOptions) -> Option<Arc<ScalarUDF>> {
    let function = scalar(name)?;
    let updated = function.inner().with_updated_config(config);
    Some(updated.map_or(function, Arc::new))
}

/// The aggregate function with this lower-case name or alias.
pub fn aggregate(name: &str) -> Option<Arc<AggregateUDF>> {
    AGGREGATES.get(name).cloned()
}

/// The window function with this lower-case name or alias. Aggregates are not listed here.
pub fn window(name: &str) -> Option<Arc<WindowUDF>> {
    WINDOWS.get(name).cloned()
}

pub fn scalar_names() -> impl Iterator<Item = &'static str> {
    SCALARS.keys().map(String::as_str)
}

pub fn aggregate_names() -> impl Iterator<Item = &'static str> {
    AGGREGATES.keys().map(String::as_str)
}

pub fn window_names() -> impl Iterator<Item = &'static str> {
    WINDOWS.keys().map(String::as_str)
}

/// The options under which expressions are planned and evaluated. An unknown zone counts as UTC;
/// `SET timezone` refuses one before it gets here.
pub fn config(time_zone: &str) -> Arc<ConfigOptions> {
    let mut options = ConfigOptions::new();
    options.execution.time_zone = time_zone.parse().or_else(|_| "UTC".parse()).ok();
    Arc::new(options)
}
