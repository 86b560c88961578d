//! Flight's session options, which are the settings of `SET`. The library has no types for them.

use std::collections::BTreeMap;

use super::catalog::{CATALOG, SCHEMA};
use crate::Session;

/// Options that drivers set for a connection, each with the only value that it can have.
const FIXED: [(&str, &str); 2] = [("catalog", CATALOG), ("schema", SCHEMA)];

const INVALID_NAME: i32 = 1;
const INVALID_VALUE: i32 = 2;

/// `SetSessionOptionsRequest` and `GetSessionOptionsResult`.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Options {
    #[prost(btree_map = "string, message", tag = "1")]
    by_name: BTreeMap<String, Value>,
}

/// Nothing asks for the default.
#[derive(Clone, PartialEq, prost::Message)]
struct Value {
    #[prost(oneof = "Kind", tags = "1, 2, 3, 4, 5")]
    kind: Option<Kind>,
}

#[derive(Clone, PartialEq, prost::Oneof)]
enum Kind {
    #[prost(string, tag = "1")]
    Text(String),
    #[prost(bool, tag = "2")]
    Truth(bool),
    #[prost(sfixed64, tag = "3")]
    Integer(i64),
    #[prost(double, tag = "4")]
    Double(f64),
    #[prost(bytes, tag = "5")]
    List(Vec<u8>),
}

/// `SetSessionOptionsResult`.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Refusals {
    #[prost(btree_map = "string, message", tag = "1")]
    by_name: BTreeMap<String, Refusal>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Refusal {
    #[prost(int32, tag = "1")]
    reason: i32,
}

pub(super) fn get(session: &Session) -> Options {
    let all = session.options().into_iter().chain(FIXED.map(|(name, value)| (name, Some(value.into()))));
    Options {
        by_name: all.filter_map(|(name, text)| Some((name.into(), Value { kind: Some(Kind::Text(text?)) }))).collect(),
    }
}

pub(super) fn set(session: &mut Session, wanted: Options) -> Refusals {
    let refusal = |(name, value): (String, Value)| {
        let reason = set_one(session, &name.to_lowercase(), value).err()?;
        Some((name, Refusal { reason }))
    };
    Refusals { by_name: wanted.by_name.into_iter().filter_map(refusal).collect() }
}

fn set_one(session: &mut Session, name: &str, value: Value) -> Result<(), i32> {
    let text = match value.kind {
        None => None,
        Some(Kind::Text(text)) => Some(text),
        Some(Kind::Truth(truth)) => Some(truth.to_string()),
        Some(Kind::Integer(number)) => Some(number.to_string()),
        Some(Kind::Double(number)) => Some(number.to_string()),
        Some(Kind::List(_)) => return Err(INVALID_VALUE),
    };
    if let Some((_, only)) = FIXED.iter().find(|(fixed, _)| *fixed == name) {
        return text.is_none_or(|text| text.eq_ignore_ascii_case(only)).then_some(()).ok_or(INVALID_VALUE);
    }
    let (name, _) = session.options().into_iter().find(|(known, _)| *known == name).ok_or(INVALID_NAME)?;
    let outcome = match text {
        None => session.execute(&format!("RESET {name}")),
        Some(text) => session.execute_with_text(&format!("SET {name} = ?"), &text),
    };
    outcome.map(drop).map_err(|_| INVALID_VALUE)
}
