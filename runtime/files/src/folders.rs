//! Columns spelled in folder names, as in `trips/year=2024/city=Oslo/part-0.parquet`.

use arrow_schema::{DataType, Field};
use chrono::NaiveDate;

use crate::FileInfo;

fn pairs(path: &str) -> impl DoubleEndedIterator<Item = (&str, &str)> {
    let folders = path.rsplit_once('/').map_or("", |(folders, _)| folders);
    folders.split('/').filter_map(|folder| folder.split_once('=')).filter(|(key, _)| !key.is_empty())
}

/// What the file's folders say of `key`; `None` is NULL.
pub(crate) fn value(path: &str, key: &str) -> Option<String> {
    let (_, value) = pairs(path).rfind(|(other, _)| unescape(other).eq_ignore_ascii_case(key))?;
    (!matches!(value, "__HIVE_DEFAULT_PARTITION__" | "NULL")).then(|| unescape(value))
}

fn unescape(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// A column for each key, of the narrowest type that spells every value as its folder does.
pub(crate) fn columns(files: &[FileInfo]) -> Vec<Field> {
    let mut keys: Vec<String> = Vec::new();
    for (key, _) in files.iter().flat_map(|file| pairs(&file.path)) {
        let key = unescape(key);
        if !keys.iter().any(|known| known.eq_ignore_ascii_case(&key)) {
            keys.push(key);
        }
    }
    let column = |key: String| {
        let values: Vec<String> = files.iter().filter_map(|file| value(&file.path, &key)).collect();
        let data_type = if values.iter().all(|v| v.parse::<i64>().is_ok_and(|n| n.to_string() == *v)) {
            DataType::Int64
        } else if values.iter().all(|v| v.parse::<NaiveDate>().is_ok_and(|d| d.to_string() == *v)) {
            DataType::Date32
        } else {
            DataType::Utf8View
        };
        Field::new(key, data_type, true)
    };
    keys.into_iter().map(column).collect()
}
