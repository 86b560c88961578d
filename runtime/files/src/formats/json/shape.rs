//! Infers the type of JSON values. Where they differ in kind, the type is text.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{ArrayRef, NullArray};
use arrow::json::reader::{ArrayDecoder, DecoderContext, DecoderFactory, Tape, TapeElement};
use arrow_schema::{ArrowError, DataType, Field, FieldRef, Fields};

use super::values::{items, members};
use crate::formats::cells::{Conventions, Dates, Evidence};

/// Values nested deeper than this are kept as JSON text.
const MAX_DEPTH: usize = 32;

/// An object with more keys than this uses them as data, and is kept as JSON text.
const MAX_NESTED_KEYS: usize = 1000;
const MAX_COLUMNS: usize = 10_000;

#[derive(Debug, Default)]
pub(super) enum Shape {
    #[default]
    Null,
    Literal(Evidence),
    String(Evidence),
    List(Box<Shape>),
    Object {
        members: Vec<(String, Shape)>,
        places: HashMap<String, usize>,
    },
    Mixed,
}

impl Shape {
    fn observe(&mut self, tape: &Tape, at: u32, depth: usize) {
        let mut element = tape.get(at);
        let literal = match element {
            TapeElement::Number(text) => Some(tape.get_string(text)),
            TapeElement::True | TapeElement::False => Some("true"),
            // As mapfold itself writes the numbers that JSON lacks.
            TapeElement::String(text) => {
                let is_number = matches!(self, Self::Literal(_) | Self::Null);
                Some(tape.get_string(text))
                    .filter(|text| is_number && matches!(*text, "NaN" | "Infinity" | "-Infinity"))
            }
            _ => None,
        };
        if literal.is_some() {
            element = TapeElement::True;
        }
        if matches!(self, Self::Null) {
            *self = match element {
                TapeElement::Null => Self::Null,
                _ if depth > MAX_DEPTH => Self::Mixed,
                TapeElement::String(_) => Self::String(Evidence::default()),
                TapeElement::StartList(_) => Self::List(Box::default()),
                TapeElement::StartObject(_) => Self::Object { members: Vec::new(), places: HashMap::new() },
                _ => Self::Literal(Evidence::default()),
            };
        }
        match (&mut *self, element, literal) {
            (_, TapeElement::Null, _) => {}
            (Self::Literal(evidence), _, Some(text)) => evidence.observe(text, &Dates::Unmistakable),
            (Self::String(evidence), TapeElement::String(text), _) => evidence.observe_string(tape.get_string(text)),
            (Self::List(shape), TapeElement::StartList(_), _) => {
                items(tape, at).for_each(|item| shape.observe(tape, item, depth + 1))
            }
            (Self::Object { members: known, places }, TapeElement::StartObject(_), _) => {
                for (key, value) in members(tape, at) {
                    let place = places.get(key).copied().unwrap_or_else(|| {
                        places.insert(key.to_owned(), known.len());
                        known.push((key.to_owned(), Self::Null));
                        known.len() - 1
                    });
                    known[place].1.observe(tape, value, depth + 1);
                }
                if known.len() > if depth == 0 { MAX_COLUMNS } else { MAX_NESTED_KEYS } {
                    *self = Self::Mixed;
                }
            }
            _ => *self = Self::Mixed,
        }
    }

    /// The members of rows of this shape. A member that was always null has the type `Null`.
    pub fn columns(&self) -> Result<Fields, String> {
        match self {
            Self::Null => Ok(Fields::empty()),
            Self::Object { members, .. } => {
                Ok(members.iter().map(|(key, shape)| Field::new(key, shape.data_type(), true)).collect())
            }
            _ => Err(format!("its rows have more than {MAX_COLUMNS} different keys")),
        }
    }

    fn data_type(&self) -> DataType {
        let nested = |shape: &Self| match shape.data_type() {
            DataType::Null => DataType::Utf8View,
            other => other,
        };
        match self {
            Self::Null => DataType::Null,
            Self::Literal(evidence) | Self::String(evidence) => {
                evidence.decide(&Conventions::default()).map_or(DataType::Utf8View, |(data_type, _)| data_type)
            }
            Self::List(shape) => DataType::new_list(nested(shape), true),
            Self::Object { members, .. } if !members.is_empty() => {
                DataType::Struct(members.iter().map(|(key, shape)| Field::new(key, nested(shape), true)).collect())
            }
            Self::Object { .. } | Self::Mixed => DataType::Utf8View,
        }
    }
}

/// Stands in for the library's decoder of rows, and only looks at them.
#[derive(Debug, Clone, Default)]
pub(super) struct Observer(Arc<Mutex<Shape>>);

impl Observer {
    pub fn take(&self) -> Shape {
        std::mem::take(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl DecoderFactory for Observer {
    fn make_default_decoder(
        &self,
        _: &DecoderContext,
        _: &FieldRef,
        _: bool,
    ) -> Result<Option<Box<dyn ArrayDecoder>>, ArrowError> {
        Ok(Some(Box::new(self.clone())))
    }
}

impl ArrayDecoder for Observer {
    fn decode(&mut self, tape: &Tape<'_>, rows: &[u32]) -> Result<ArrayRef, ArrowError> {
        let mut shape = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        for &row in rows {
            super::values::require_object(tape, row)?;
            shape.observe(tape, row, 0);
        }
        Ok(Arc::new(NullArray::new(rows.len())))
    }
}
