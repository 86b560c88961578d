//! Columns and parameters, as drivers are told of them.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, TimeUnit};
use arrow::ipc::writer::IpcWriteOptions;
use arrow_flight::{IpcMessage, SchemaAsIpc};
use bytes::Bytes;
use mapfold_client::Result;
use mapfold_client::frames::plain_schema;
use mapfold_functions::type_name;

pub(super) fn encoded(schema: &Schema) -> Result<Bytes> {
    Ok(IpcMessage::try_from(SchemaAsIpc::new(schema, &IpcWriteOptions::default()))?.0)
}

fn annotated(schema: &Schema, facts: impl Fn(&DataType) -> Vec<(&'static str, String)>) -> Schema {
    let annotate = |field: &FieldRef| {
        let facts = facts(field.data_type()).into_iter().map(|(key, value)| (format!("ARROW:FLIGHT:SQL:{key}"), value));
        field.as_ref().clone().with_metadata(facts.collect::<std::collections::HashMap<_, _>>())
    };
    Schema::new(plain_schema(schema).fields().iter().map(annotate).collect::<Fields>())
}

/// JDBC takes a decimal's size from here, and not from its type.
fn size(of: &DataType) -> Vec<(&'static str, String)> {
    match of {
        DataType::Decimal128(digits, scale) => vec![("PRECISION", digits.to_string()), ("SCALE", scale.to_string())],
        _ => Vec::new(),
    }
}

pub(super) fn of_result(columns: &Schema) -> Schema {
    annotated(columns, size)
}

pub(super) fn of_table(columns: &Schema) -> Schema {
    annotated(columns, |of| [size(of), vec![("TYPE_NAME", type_name(of))]].concat())
}

pub(super) fn of_parameters(types: &[DataType]) -> Schema {
    let field = |(place, of)| Field::new(format!("${}", place + 1), bindable(of), true);
    plain_schema(&Schema::new(types.iter().enumerate().map(field).collect::<Fields>()))
}

/// JDBC puts a value into whatever type it is told, unchecked. It would cut an integer to fit, and
/// write milliseconds on the clock where microseconds since an instant belong.
fn bindable(wanted: &DataType) -> DataType {
    use DataType::*;
    match wanted {
        Int8 | Int16 | Int32 | UInt8 | UInt16 | UInt32 => Int64,
        UInt64 => Decimal128(20, 0),
        Timestamp(..) => Timestamp(TimeUnit::Millisecond, None),
        Time32(_) | Time64(_) => Time32(TimeUnit::Millisecond),
        Interval(_) | Duration(_) => Utf8,
        List(item) => List(Arc::new(Field::new_list_field(bindable(item.data_type()), true))),
        other => other.clone(),
    }
}
