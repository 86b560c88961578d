//! Functions of text.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringViewArray, StringViewBuilder, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use datafusion_common::{Result, exec_err};
use md5::{Digest, Md5};
use sha2::Sha256;

use super::{Call, Function, Types, takes};

pub(super) fn functions() -> Vec<Function> {
    use DataType::{Boolean, Int64, Utf8View};
    vec![
        Function::new("substring", |t| takes(t, &[Utf8View, Int64, Int64], 1, Utf8View), substring),
        Function::new("md5", digest_types, digest::<Md5>),
        Function::new("sha256", digest_types, digest::<Sha256>),
        Function::new(
            "error",
            |t| takes(t, &[Utf8View], 0, Boolean),
            |call| match call.args[0].array.as_string_view().iter().flatten().next() {
                Some(message) => exec_err!("{message}"),
                None => Ok(new_null_array(call.output, call.rows)),
            },
        ),
    ]
}

fn digest_types(given: &[DataType]) -> Types {
    let of = |input| takes(given, &[input], 0, DataType::Utf8View);
    of(DataType::Utf8View).or_else(|| of(DataType::BinaryView))
}

fn digest<D: Digest>(call: &Call) -> Result<ArrayRef> {
    let digit = |value: u8| char::from(b"0123456789abcdef"[usize::from(value)]);
    let hex =
        |bytes: &[u8]| D::digest(bytes).iter().flat_map(|byte| [byte >> 4, byte & 15]).map(digit).collect::<String>();
    let values = cast(&call.args[0].array, &DataType::BinaryView)?;
    Ok(Arc::new(values.as_binary_view().iter().map(|bytes| bytes.map(hex)).collect::<StringViewArray>()))
}

/// A negative start counts from the end, and a negative length reaches backwards.
fn substring(call: &Call) -> Result<ArrayRef> {
    let texts = call.column(0)?;
    let number = |index: usize, row: usize| {
        let Some(arg) = call.args.get(index) else { return Some(i64::from(u32::MAX)) };
        let (numbers, row) = (arg.array.as_primitive::<Int64Type>(), if arg.constant { 0 } else { row });
        numbers.is_valid(row).then(|| numbers.value(row))
    };
    let mut parts = StringViewBuilder::with_capacity(call.rows);
    for (row, text) in texts.as_string_view().iter().enumerate() {
        let (Some(text), Some(start), Some(length)) = (text, number(1, row), number(2, row)) else {
            parts.append_null();
            continue;
        };
        let ascii = text.is_ascii();
        let count = if ascii { text.len() } else { text.chars().count() } as i64;
        let from = if start < 0 { count + start } else { start - 1 };
        let to = from.saturating_add(length);
        let [from, to] = [from.min(to), from.max(to)].map(|at| match at.clamp(0, count) as usize {
            at if ascii => at,
            at => text.char_indices().nth(at).map_or(text.len(), |(byte, _)| byte),
        });
        parts.append_value(&text[from..to]);
    }
    Ok(Arc::new(parts.finish()))
}
