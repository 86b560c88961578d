//! Formats and the options that users give them. An option that would be ignored is refused.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Format {
    Parquet,
    Csv,
    Tsv,
    /// Written as one array of objects. Reading takes either JSON form under either name.
    Json,
    JsonLines,
    Arrow,
    Xlsx,
    /// Lines with tabs between their fields, and nothing else.
    Text,
}

/// The delimiters that a CSV file may use without an option to say so.
pub(crate) const DELIMITERS: &[u8] = b",;\t|";

const FORMAT_HINT: &str = "name the format (parquet, csv, tsv, json, jsonl, arrow, xlsx or text) with STORED AS, \
                           or give the file that extension";

impl Format {
    /// The format with this name or file extension, in any letter case.
    pub fn named(name: &str) -> Option<Self> {
        Some(match name.to_ascii_lowercase().as_str() {
            "parquet" | "parq" | "pq" => Self::Parquet,
            "csv" | "txt" | "psv" => Self::Csv,
            "tsv" | "tab" => Self::Tsv,
            "json" => Self::Json,
            "jsonl" | "ndjson" => Self::JsonLines,
            "arrow" | "arrows" | "feather" | "ipc" => Self::Arrow,
            "xlsx" => Self::Xlsx,
            "text" => Self::Text,
            _ => return None,
        })
    }

    /// The format that a path's extension names, looking past `.gz` and `.zst`. Hadoop's names for the
    /// parts of a job's output, such as `part-00000` and `part-r-00000`, stand for text.
    pub fn of_path(path: &str) -> Option<Self> {
        let name = path.rsplit('/').next()?;
        let Some((stem, extension)) = name.rsplit_once('.') else {
            let number = ["part-m-", "part-r-", "part-"].iter().find_map(|start| name.strip_prefix(start))?;
            return number.parse::<u32>().ok().map(|_| Self::Text);
        };
        match Compression::named(extension) {
            Some(_) => Self::of_path(stem),
            None => Self::named(extension),
        }
    }

    pub(crate) fn required_of(path: &str) -> Result<Self> {
        Self::of_path(path).ok_or_else(|| {
            Error::invalid(format!("cannot tell the format of {path} from its name")).with_hint(FORMAT_HINT)
        })
    }

    pub fn is_text(self) -> bool {
        matches!(self, Self::Csv | Self::Tsv | Self::Json | Self::JsonLines | Self::Text)
    }

    pub(crate) fn delimiter(self) -> u8 {
        if self == Self::Tsv { b'\t' } else { b',' }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Parquet => "Parquet",
            Self::Csv | Self::Tsv => "CSV",
            Self::Json | Self::JsonLines => "JSON",
            Self::Arrow => "Arrow",
            Self::Xlsx => "xlsx",
            Self::Text => "text",
        }
    }
}

/// Compression of a whole text file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Compression {
    Gzip,
    Zstd,
}

impl Compression {
    pub fn named(name: &str) -> Option<Self> {
        match name.to_ascii_lowercase().as_str() {
            "gz" | "gzip" => Some(Self::Gzip),
            "zst" | "zstd" => Some(Self::Zstd),
            _ => None,
        }
    }
}

/// Options not yet taken by the code that understands them.
pub(crate) struct Options {
    left: BTreeMap<String, String>,
    known: Vec<&'static str>,
}

impl Options {
    pub fn new(given: &BTreeMap<String, String>) -> Self {
        let standard = |key: &str| match key.to_ascii_lowercase().trim_start_matches("format.") {
            "delim" | "sep" | "separator" => "delimiter".to_owned(),
            "has_header" => "header".to_owned(),
            "nullstr" | "null_value" => "null".to_owned(),
            "dateformat" => "date_format".to_owned(),
            other => other.to_owned(),
        };
        let left = given.iter().map(|(key, value)| (standard(key), value.clone())).collect();
        Self { left, known: Vec::new() }
    }

    pub fn text(&mut self, key: &'static str) -> Option<String> {
        self.known.push(key);
        self.left.remove(key)
    }

    pub fn parsed<T>(
        &mut self,
        key: &'static str,
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let Some(value) = self.text(key) else {
            return Ok(None);
        };
        match parse(&value) {
            Some(parsed) => Ok(Some(parsed)),
            None => Err(Error::invalid(format!("the option {key} must be {expected}, not '{value}'"))),
        }
    }

    pub fn flag(&mut self, key: &'static str) -> Result<Option<bool>> {
        self.parsed(key, "true or false", |value| match value.to_ascii_lowercase().as_str() {
            "true" | "1" | "on" | "yes" | "" => Some(true),
            "false" | "0" | "off" | "no" => Some(false),
            _ => None,
        })
    }

    pub fn count(&mut self, key: &'static str) -> Result<Option<usize>> {
        self.parsed(key, "a whole number", |value| value.parse().ok())
    }

    pub fn character(&mut self, key: &'static str) -> Result<Option<u8>> {
        self.parsed(key, "one ASCII character", |value| match value.as_bytes() {
            b"\\t" | b"tab" => Some(b'\t'),
            [b'\n' | b'\r'] => None,
            [byte] => Some(*byte),
            _ => None,
        })
    }

    pub fn format(&mut self) -> Result<Option<Format>> {
        self.parsed("format", "parquet, csv, tsv, json, jsonl, arrow, xlsx or text", Format::named)
    }

    /// Refuses whatever nobody took.
    pub fn finish(mut self, format: Format) -> Result<()> {
        let Some(key) = self.left.keys().next() else {
            return Ok(());
        };
        self.known.sort_unstable();
        Err(Error::invalid(format!("{} files have no option '{key}'", format.name()))
            .with_hint(format!("the options are {}", self.known.join(", "))))
    }
}
