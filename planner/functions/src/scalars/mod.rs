//! mapfold's own scalar functions: those that the library lacks, or answers otherwise than DuckDB.
//! Each is a name, a rule for its types and a kernel.

mod arithmetic;
mod calendar;
mod cast;
mod days;
mod intervals;
mod math;
mod patterns;
mod printf;
mod strings;
mod text;

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{Array, ArrayRef, AsArray, Datum, UInt32Array, new_null_array};
use arrow::compute::take;
use arrow::datatypes::DataType;
use datafusion_common::config::ConfigOptions;
use datafusion_common::{Result, ScalarValue, plan_datafusion_err};
use datafusion_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};

pub(crate) use arithmetic::overflow;
pub use cast::can_cast;
pub use text::to_text;

/// The types that the arguments must be cast to, and that of the result.
pub(crate) type Types = Option<(Vec<DataType>, DataType)>;

pub(crate) fn all() -> impl Iterator<Item = Arc<ScalarUDF>> {
    let lists = [
        arithmetic::functions(),
        calendar::functions(),
        cast::functions(),
        math::functions(),
        patterns::functions(),
        printf::functions(),
        strings::functions(),
    ];
    lists.into_iter().flatten().map(|function| Arc::new(ScalarUDF::new_from_impl(function)))
}

/// Any NULL argument makes the result NULL, the NULL that names a cast's type aside.
#[derive(Debug)]
struct Function {
    name: &'static str,
    types: fn(&[DataType]) -> Types,
    kernel: fn(&Call) -> Result<ArrayRef>,
    signature: Signature,
}

impl Function {
    fn new(name: &'static str, types: fn(&[DataType]) -> Types, kernel: fn(&Call) -> Result<ArrayRef>) -> Self {
        Self { name, types, kernel, signature: Signature::user_defined(Volatility::Immutable) }
    }

    fn resolve(&self, given: &[DataType]) -> Result<(Vec<DataType>, DataType)> {
        (self.types)(given).ok_or_else(|| plan_datafusion_err!("wrong types for {}", self.name))
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        Ok(self.resolve(given)?.0)
    }

    fn return_type(&self, given: &[DataType]) -> Result<DataType> {
        Ok(self.resolve(given)?.1)
    }

    fn is_strict(&self) -> bool {
        true
    }

    fn invoke_with_args(&self, input: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let argument = |value: &ColumnarValue| match value {
            ColumnarValue::Array(array) => Ok(Arg { array: Arc::clone(array), constant: false }),
            ColumnarValue::Scalar(value) => Ok(Arg { array: value.to_array()?, constant: true }),
        };
        let args = input.args.iter().map(argument).collect::<Result<Vec<_>>>()?;
        let output = input.return_field.data_type();
        let rows = args.iter().find(|arg| !arg.constant).map(|arg| arg.array.len());
        // A constant that fails must not fail a query in which no row reaches it.
        if input.number_rows == 0 {
            return Ok(ColumnarValue::Array(new_null_array(output, 0)));
        }
        let call = Call { args, rows: rows.unwrap_or(1), output, config: &input.config_options };
        let values = if crate::cast_target(self.name).is_some() { &call.args[..1] } else { &call.args };
        let result = if values.iter().any(|arg| arg.constant && arg.array.logical_null_count() > 0) {
            new_null_array(output, call.rows)
        } else {
            (self.kernel)(&call)?
        };
        Ok(match rows {
            Some(_) => ColumnarValue::Array(result),
            None => ColumnarValue::Scalar(ScalarValue::try_from_array(&result, 0)?),
        })
    }
}

struct Call<'a> {
    args: Vec<Arg>,
    rows: usize,
    output: &'a DataType,
    config: &'a ConfigOptions,
}

/// A column, or a constant as one row that is not NULL.
struct Arg {
    array: ArrayRef,
    constant: bool,
}

impl Datum for Arg {
    fn get(&self) -> (&dyn Array, bool) {
        (&self.array, self.constant)
    }
}

impl Call<'_> {
    /// An argument with a value for every row.
    fn column(&self, index: usize) -> Result<ArrayRef> {
        let arg = &self.args[index];
        if arg.array.len() == self.rows {
            return Ok(Arc::clone(&arg.array));
        }
        Ok(take(&arg.array, &UInt32Array::from_value(0, self.rows), None)?)
    }

    /// A text argument that chooses what the function does.
    fn word(&self, index: usize) -> Result<&str> {
        let arg = &self.args[index];
        if !arg.constant {
            return Err(plan_datafusion_err!("a date part, format or pattern must be a constant"));
        }
        Ok(arg.array.as_string_view().value(0))
    }

    fn zone_name(&self) -> String {
        self.config.execution.time_zone.as_ref().map_or("UTC".to_owned(), ToString::to_string)
    }

    fn zone(&self) -> Result<Tz> {
        Ok(self.zone_name().parse()?)
    }
}

/// The types of a function with one form, whose last `optional` arguments may be left out.
pub(crate) fn takes(given: &[DataType], wanted: &[DataType], optional: usize, output: DataType) -> Types {
    let fits = |(given, wanted): (&DataType, &DataType)| match wanted {
        DataType::Int64 => given.is_integer() || matches!(given, DataType::Decimal128(_, 0)),
        DataType::Float64 => given.is_numeric(),
        DataType::Timestamp(..) => matches!(given, DataType::Date32 | DataType::Timestamp(..)),
        _ => crate::common_type(given, wanted).as_ref() == Some(wanted),
    };
    let counted = (wanted.len() - optional..=wanted.len()).contains(&given.len());
    let typed = given.iter().zip(wanted).all(|pair| pair.0.is_null() || fits(pair));
    (counted && typed).then(|| (wanted[..given.len()].to_vec(), output))
}
