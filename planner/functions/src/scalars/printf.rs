//! `printf('%5.2f', x)` and `format('{:5.2f}', x)`, which differ only in how a field is written.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray, StringViewArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};
use datafusion_common::{Result, exec_err};
use regex::{Captures, Regex};

use super::{Call, Function, Types, text};

/// Each matches a doubled sign, a field, or a sign that begins neither.
static PRINTF: LazyLock<Regex> = LazyLock::new(|| syntax("%%|%", "[-+0,]*", "[sdif]", "|%"));
static FORMAT: LazyLock<Regex> = LazyLock::new(|| syntax(r"\{\{|\}\}|\{:?", "[<>+0,]*", ",?[sdf]?", r"\}|[{}]"));

fn syntax(start: &str, flags: &str, kind: &str, end: &str) -> Regex {
    let field = format!(r"(?<flags>{flags})(?<width>[0-9]{{1,3}})?,?(?:\.(?<places>[0-9]{{1,2}}))?(?<kind>{kind})");
    Regex::new(&format!("{start}{field}{end}")).expect("the pattern is a constant")
}

pub(super) fn functions() -> Vec<Function> {
    vec![
        Function::new("printf", types, |call| formatted(call, &PRINTF)),
        Function::new("format", types, |call| formatted(call, &FORMAT)),
    ]
}

fn types(given: &[DataType]) -> Types {
    let template = given.first().filter(|template| template.is_string() || template.is_null());
    template.map(|_| ([&[DataType::Utf8View], &given[1..]].concat(), DataType::Utf8View))
}

fn formatted(call: &Call, syntax: &Regex) -> Result<ArrayRef> {
    let template = call.word(0)?;
    let (mut texts, mut done, mut next) = (vec![Some(String::new()); call.rows], 0, 1..call.args.len());
    let append =
        |texts: &mut [Option<String>], piece: &str| texts.iter_mut().flatten().for_each(|text| text.push_str(piece));
    for field in syntax.captures_iter(template) {
        let whole = field.get_match();
        append(&mut texts, &template[done..whole.start()]);
        done = whole.end();
        if field.name("kind").is_none() && whole.len() == 2 {
            append(&mut texts, &whole.as_str()[1..]);
            continue;
        }
        let Some(argument) = field.name("kind").and_then(|_| next.next()) else {
            return exec_err!("the format '{template}' has a field that is not understood or has no argument");
        };
        for (text, value) in texts.iter_mut().zip(shown(&call.column(argument)?, &field, call)?) {
            *text = text.take().zip(value).map(|(text, value)| text + &value);
        }
    }
    append(&mut texts, &template[done..]);
    Ok(Arc::new(texts.into_iter().collect::<StringViewArray>()))
}

fn shown(values: &ArrayRef, field: &Captures, call: &Call) -> Result<Vec<Option<String>>> {
    let number = |name: &str| field.name(name).and_then(|digits| digits.as_str().parse::<usize>().ok());
    let (flags, kind, is_number) = (&field["flags"], &field["kind"], values.data_type().is_numeric());
    let is_whole = values.data_type().is_integer() || matches!(values.data_type(), DataType::Decimal128(_, 0));
    let texts: Vec<Option<String>> = match (kind.trim_start_matches(','), number("places")) {
        ("f", places) if is_number => {
            let (floats, places) = (cast(values, &DataType::Float64)?, places.unwrap_or(6));
            floats.as_primitive::<Float64Type>().iter().map(|value| Some(format!("{:.places$}", value?))).collect()
        }
        (kind, None) if is_whole || matches!(kind, "s" | "") => {
            text::of(values, call.zone()?)?.iter().map(|text| text.map(str::to_owned)).collect()
        }
        _ => return exec_err!("the field {} cannot show a {}", &field[0], crate::type_name(values.data_type())),
    };
    let width = number("width").unwrap_or(0);
    let on_left = flags.contains(['-', '<']) || (field[0].starts_with('{') && !is_number && !flags.contains('>'));
    let laid_out = |mut text: String| {
        if is_number && flags.contains('+') && !text.starts_with('-') {
            text.insert(0, '+');
        }
        let sign = usize::from(is_number && text.starts_with(['-', '+']));
        if is_number && field[0].contains(',') {
            let point = text.find(['.', 'e']).unwrap_or(text.len());
            (sign + 1..point).rev().skip(2).step_by(3).for_each(|place| text.insert(place, ','));
        }
        if is_number && flags.contains('0') && !on_left {
            text.insert_str(sign, &"0".repeat(width.saturating_sub(text.len())));
        }
        if on_left { format!("{text:<width$}") } else { format!("{text:>width$}") }
    };
    Ok(texts.into_iter().map(|text| text.map(laid_out)).collect())
}
