//! Decoders that take the place of the library's where those would lose something in silence:
//! 1.5 cut to a whole number, a time cut to a date, a key that the sample did not show.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, StringViewBuilder, StructArray};
use arrow::buffer::NullBuffer;
use arrow::json::reader::{ArrayDecoder, DecoderContext, DecoderFactory, Tape, TapeElement};
use arrow_schema::{ArrowError, DataType, FieldRef, Fields};

use crate::Error;
use crate::formats::cells::{self, Cells, Spelling};
use crate::formats::text::{SAMPLE_HINT, excerpt};
use crate::types::field_position;

/// The tape's first element is a null, which stands for a missing member.
const MISSING: u32 = 0;

/// The values within the list or object that starts at `at`. Keys count as values.
pub(super) fn items<'a>(tape: &'a Tape, at: u32) -> impl Iterator<Item = u32> + 'a {
    let end = match tape.get(at) {
        TapeElement::StartList(end) | TapeElement::StartObject(end) => end,
        _ => at,
    };
    std::iter::successors(Some(at + 1).filter(|&first| first < end), move |&item| {
        tape.next(item, "value").ok().filter(|&next| next < end)
    })
}

pub(super) fn members<'a>(tape: &'a Tape, at: u32) -> impl Iterator<Item = (&'a str, u32)> + 'a {
    let mut items = items(tape, at);
    std::iter::from_fn(move || match tape.get(items.next()?) {
        TapeElement::String(key) => Some((tape.get_string(key), items.next()?)),
        _ => None,
    })
}

fn refusal(message: String, hint: &str) -> ArrowError {
    ArrowError::ExternalError(Box::new(Error::invalid(message).with_hint(hint)))
}

pub(super) fn require_object(tape: &Tape, row: u32) -> Result<(), ArrowError> {
    match tape.get(row) {
        TapeElement::StartObject(_) => Ok(()),
        _ => Err(refusal(
            format!("{} is not an object", excerpt(&render(tape, row))),
            "a JSON file must hold objects, one after another or in one array",
        )),
    }
}

/// The JSON text of a value. It takes no stack, however deep the value is.
fn render(tape: &Tape, at: u32) -> String {
    let mut out = String::new();
    // For each open list or object: whether it is an object, and its keys and values so far.
    let mut open: Vec<(bool, usize)> = Vec::new();
    for element in (at..tape.next(at, "value").unwrap_or(at)).map(|at| tape.get(at)) {
        if let TapeElement::EndList(_) | TapeElement::EndObject(_) = element {
            out.push(if open.pop().is_some_and(|(is_object, _)| is_object) { '}' } else { ']' });
            continue;
        }
        if let Some((is_object, count)) = open.last_mut() {
            if *count > 0 {
                out.push(if *is_object && *count % 2 == 1 { ':' } else { ',' });
            }
            *count += 1;
        }
        match element {
            TapeElement::StartList(_) | TapeElement::StartObject(_) => {
                let is_object = matches!(element, TapeElement::StartObject(_));
                open.push((is_object, 0));
                out.push(if is_object { '{' } else { '[' });
            }
            TapeElement::String(text) => out.push_str(&serde_json::Value::from(tape.get_string(text)).to_string()),
            _ => out.push_str(scalar(tape, element).unwrap_or("null")),
        }
    }
    out
}

fn scalar<'a>(tape: &Tape<'a>, element: TapeElement) -> Option<&'a str> {
    match element {
        TapeElement::Null => None,
        TapeElement::String(text) | TapeElement::Number(text) => Some(tape.get_string(text)),
        TapeElement::True => Some("true"),
        TapeElement::False => Some("false"),
        _ => Some("a list or an object"),
    }
}

#[derive(Debug)]
pub(super) struct Decoders {
    /// The keys of a row that the sample showed, each with its place among the wanted fields.
    pub keys: Vec<(String, Option<usize>)>,
    pub inferred: bool,
}

impl DecoderFactory for Decoders {
    fn make_default_decoder(
        &self,
        context: &DecoderContext,
        field: &FieldRef,
        is_nullable: bool,
    ) -> Result<Option<Box<dyn ArrayDecoder>>, ArrowError> {
        let inferred = self.inferred;
        Ok(Some(match field.data_type() {
            DataType::Utf8View => Box::new(Strings),
            DataType::Struct(fields) => {
                let is_row = !is_nullable && field.name().is_empty();
                let places = self.keys.iter().filter(|_| is_row).cloned().collect();
                let children =
                    fields.iter().map(|child| context.make_decoder(child, true)).collect::<Result<_, _>>()?;
                Box::new(Objects { fields: fields.clone(), children, places, order: Vec::new(), is_row, inferred })
            }
            data_type if cells::is_parsed(data_type) => Box::new(Scalars { field: field.clone(), inferred }),
            _ => return Ok(None),
        }))
    }
}

/// Takes any value: strings as they are, and the rest as JSON text.
struct Strings;

impl ArrayDecoder for Strings {
    fn decode(&mut self, tape: &Tape<'_>, rows: &[u32]) -> Result<ArrayRef, ArrowError> {
        let mut strings = StringViewBuilder::with_capacity(rows.len());
        for &row in rows {
            match tape.get(row) {
                TapeElement::StartList(_) | TapeElement::StartObject(_) => strings.append_value(render(tape, row)),
                element => strings.append_option(scalar(tape, element)),
            }
        }
        Ok(Arc::new(strings.finish()))
    }
}

struct Scalars {
    field: FieldRef,
    inferred: bool,
}

impl Cells for (&Tape<'_>, &[u32]) {
    fn rows(&self) -> usize {
        self.1.len()
    }

    fn stored(&self, _: usize) -> (&[u8], usize) {
        (&[], 0)
    }

    fn value(&self, row: usize) -> Option<&str> {
        scalar(self.0, self.0.get(self.1[row]))
    }
}

fn misfit(tape: &Tape, at: u32, column: &str, type_name: &str, inferred: bool) -> ArrowError {
    let message = format!("{column} holds {}, which does not fit its type, {type_name}", excerpt(&render(tape, at)));
    refusal(message, if inferred { SAMPLE_HINT } else { "declare the column as VARCHAR to take any value" })
}

impl ArrayDecoder for Scalars {
    fn decode(&mut self, tape: &Tape<'_>, rows: &[u32]) -> Result<ArrayRef, ArrowError> {
        let data_type = self.field.data_type();
        cells::parse(&(tape, rows), data_type, &Spelling { inferred: self.inferred, ..Spelling::default() }).map_err(
            |row| {
                misfit(
                    tape,
                    rows[row],
                    &format!("column {}", self.field.name()),
                    &cells::type_name(data_type),
                    self.inferred,
                )
            },
        )
    }
}

/// Matches keys to fields in any letter case.
struct Objects {
    fields: Fields,
    children: Vec<Box<dyn ArrayDecoder>>,
    /// The field of each key met so far, if it is wanted.
    places: HashMap<String, Option<usize>>,
    /// The keys of the last object, whose order the next most likely shares.
    order: Vec<(String, Option<usize>)>,
    is_row: bool,
    inferred: bool,
}

impl Objects {
    fn place(&mut self, index: usize, key: &str) -> Result<Option<usize>, ArrowError> {
        if let Some((_, place)) = self.order.get(index).filter(|(expected, _)| expected == key) {
            return Ok(*place);
        }
        let place = match self.places.get(key) {
            Some(&place) => place,
            None => match field_position(&self.fields, key) {
                None if self.inferred => return Err(refusal(format!("the key {} is new", excerpt(key)), SAMPLE_HINT)),
                None => None,
                Some(place) => *self.places.entry(key.to_owned()).or_insert(Some(place)),
            },
        };
        self.order.truncate(index);
        self.order.push((key.to_owned(), place));
        Ok(place)
    }
}

impl ArrayDecoder for Objects {
    fn decode(&mut self, tape: &Tape<'_>, rows: &[u32]) -> Result<ArrayRef, ArrowError> {
        let mut values = vec![vec![MISSING; rows.len()]; self.fields.len()];
        for (row, &at) in rows.iter().enumerate() {
            match tape.get(at) {
                _ if self.is_row => require_object(tape, at)?,
                TapeElement::StartObject(_) | TapeElement::Null => {}
                _ => return Err(misfit(tape, at, "a column", "STRUCT", self.inferred)),
            }
            for (index, (key, value)) in members(tape, at).enumerate() {
                if let Some(place) = self.place(index, key)? {
                    values[place][row] = value;
                }
            }
        }
        let columns = self.children.iter_mut().zip(&values).map(|(child, values)| child.decode(tape, values));
        let nulls: NullBuffer = rows.iter().map(|&at| !matches!(tape.get(at), TapeElement::Null)).collect();
        let nulls = Some(nulls).filter(|nulls| nulls.null_count() > 0);
        Ok(Arc::new(StructArray::try_new_with_length(
            self.fields.clone(),
            columns.collect::<Result<_, _>>()?,
            nulls,
            rows.len(),
        )?))
    }
}
