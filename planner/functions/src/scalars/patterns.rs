//! Functions of a constant regular expression that the library lacks.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, ListBuilder, StringViewArray, StringViewBuilder};
use arrow::datatypes::{DataType, Int64Type};
use datafusion_common::{Result, exec_datafusion_err, exec_err};
use regex::Regex;

use super::{Call, Function, takes};

pub(super) fn functions() -> Vec<Function> {
    use DataType::{Int64, Utf8View};
    fn list() -> DataType {
        DataType::new_list(Utf8View, true)
    }
    vec![
        Function::new("regexp_extract", |t| takes(t, &[Utf8View, Utf8View, Int64], 1, Utf8View), extract),
        Function::new("regexp_extract_all", |t| takes(t, &[Utf8View, Utf8View, Int64], 1, list()), extract_all),
        Function::new(
            "regexp_split_to_array",
            |t| takes(t, &[Utf8View, Utf8View], 0, list()),
            |call| {
                let (pattern, _) = compiled(call)?;
                lists(call, |text, parts| parts.extend(pattern.split(text).map(Some)))
            },
        ),
    ]
}

/// The pattern, and the number of the group that is wanted.
fn compiled(call: &Call) -> Result<(Regex, usize)> {
    let pattern = Regex::new(call.word(1)?).map_err(|error| exec_datafusion_err!("{error}"))?;
    let Some(arg) = call.args.get(2) else { return Ok((pattern, 0)) };
    match usize::try_from(arg.array.as_primitive::<Int64Type>().value(0)) {
        Ok(group) if arg.constant && group < pattern.captures_len() => Ok((pattern, group)),
        _ => exec_err!("the group must be a constant from 0 to {}", pattern.captures_len() - 1),
    }
}

fn extract(call: &Call) -> Result<ArrayRef> {
    let (pattern, group) = compiled(call)?;
    let mut places = pattern.capture_locations();
    let mut found = |text: &str| match group {
        0 => pattern.find(text).map(|found| (found.start(), found.end())),
        _ => pattern.captures_read(&mut places, text).and_then(|_| places.get(group)),
    };
    let texts = call.args[0].array.as_string_view().iter();
    let parts = texts.map(|text| text.map(|text| found(text).map_or("", |(start, end)| &text[start..end])));
    Ok(Arc::new(parts.collect::<StringViewArray>()))
}

fn extract_all(call: &Call) -> Result<ArrayRef> {
    let (pattern, group) = compiled(call)?;
    lists(call, |text, parts| parts.extend(pattern.captures_iter(text).map(|found| Some(found.get(group)?.as_str()))))
}

fn lists(call: &Call, fill: impl Fn(&str, &mut StringViewBuilder)) -> Result<ArrayRef> {
    let mut lists = ListBuilder::new(StringViewBuilder::new());
    for text in call.args[0].array.as_string_view() {
        text.inspect(|text| fill(text, lists.values()));
        lists.append(text.is_some());
    }
    Ok(Arc::new(lists.finish()))
}
